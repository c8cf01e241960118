//! A run of elements in some memory, and the checked arithmetic on it.

use std::any::type_name;
use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use cuda_sys::CUdeviceptr;

use crate::error::{CudaResult, refuse};
use crate::order::{Access, Resource, Use};

/// What the driver aligns every allocation to.
const DRIVER_ALIGNMENT: usize = 256;

/// Seals [`Buffer`](super::Buffer), and is all that an implementation has to give.
pub trait Spanned {
    fn span(&self) -> Span<'_>;
}

#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub(crate) resource: &'a Arc<dyn Resource>,
    pub(crate) extent: Extent,
}

/// Its size in bytes fits an `isize`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) address: CUdeviceptr,
    pub(crate) len: usize,
}

impl<'a> Span<'a> {
    #[inline]
    pub(crate) fn new(resource: &'a Arc<dyn Resource>, address: CUdeviceptr, len: usize) -> Self {
        Self { resource, extent: Extent { address, len } }
    }

    #[inline]
    pub(crate) fn used<T>(self, access: Access) -> Use<'a> {
        let Extent { address, len } = self.extent;
        Use::new(self.resource, access, (address, len * size_of::<T>()))
    }

    pub(crate) fn describe<T>(self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Extent { address, len } = self.extent;
        write!(f, "{name}([{}; {len}] at {address:#x})", type_name::<T>())
    }
}

impl Extent {
    pub(super) fn slice<T>(self, range: impl RangeBounds<usize>) -> CudaResult<Self> {
        // A wider type, so that `..=usize::MAX` is reported as it was meant.
        let start = match range.start_bound() {
            Bound::Included(&start) => start as u128,
            Bound::Excluded(&start) => start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => self.len as u128,
        };
        if start > end || end > self.len as u128 {
            refuse!(InvalidValue, "the range {start}..{end} is not within {} elements", self.len);
        }
        let address = self.address + (start as usize * size_of::<T>()) as CUdeviceptr;
        Ok(Self { address, len: (end - start) as usize })
    }

    pub(super) fn cast<T, U>(self) -> CudaResult<Self> {
        let (bytes, size, name) = (self.len * size_of::<T>(), size_of::<U>(), type_name::<U>());
        let len = match (size == size_of::<T>(), bytes.is_multiple_of(size)) {
            (true, _) => self.len,
            (false, true) => bytes.checked_div(size).unwrap_or(0),
            (false, false) => {
                refuse!(
                    InvalidValue,
                    "{bytes} bytes are not a whole number of {size}-byte `{name}`"
                )
            }
        };
        Self::checked::<U>(self.address, len)
    }

    /// The extent of `len` elements at an address that is not known to suit them.
    pub(super) fn checked<T>(address: CUdeviceptr, len: usize) -> CudaResult<Self> {
        let (bytes, align) = (size_in_bytes::<T>(len)?, align_of::<T>());
        if bytes > 0 && (address == 0 || address.checked_add(bytes as CUdeviceptr).is_none()) {
            refuse!(
                InvalidValue,
                "there can't be {bytes} bytes at the address {address:#x}: it is null, or they \
                 pass the end of the address space"
            );
        }
        if bytes > 0 && !address.is_multiple_of(align as CUdeviceptr) {
            let name = type_name::<T>();
            refuse!(InvalidValue, "`{name}` needs an address aligned to {align}, not {address:#x}");
        }
        Ok(Self { address, len })
    }
}

#[inline]
fn size_in_bytes<T>(len: usize) -> CudaResult<usize> {
    match len.checked_mul(size_of::<T>()) {
        Some(bytes) if isize::try_from(bytes).is_ok() => Ok(bytes),
        _ => refuse!(
            InvalidValue,
            "{len} elements of {} bytes are more than an address space holds",
            size_of::<T>()
        ),
    }
}

/// The size of an allocation of `len` elements.
#[inline]
pub(crate) fn bytes_of<T>(len: usize) -> CudaResult<usize> {
    if align_of::<T>() > DRIVER_ALIGNMENT {
        let (name, align) = (type_name::<T>(), align_of::<T>());
        refuse!(
            InvalidValue,
            "`{name}` needs alignment {align}, and the driver promises only {DRIVER_ALIGNMENT}"
        );
    }
    size_in_bytes::<T>(len)
}
