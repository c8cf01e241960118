//! Reserved addresses, and the account of what is mapped at them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use cuda_sys::{CUdeviceptr, Driver};

use super::physical::Physical;
use super::{some_pages, whole_pages};
use crate::context::{Context, Patience, RawContext};
use crate::error::{CudaError, CudaResult, ErrorCode, Kept, call, refuse};
use crate::order::Pending;
use crate::util::lock;

/// Device addresses with no memory behind them until some is [mapped](Self::map). Its mappings keep
/// it alive.
///
/// ```no_run
/// # use cuda_safe::prelude::*;
/// use cuda_safe::{MemoryAccess, PhysicalMemoryHandle, VirtualAddressRange};
/// # fn main() -> CudaResult<()> {
/// # let ctx = Context::primary(&Device::get(0)?)?;
/// let page = PhysicalMemoryHandle::granularity(&ctx.device())?;
/// let range = VirtualAddressRange::reserve(&ctx, 1024 * page)?;
/// let memory = PhysicalMemoryHandle::new(&ctx, page)?;
/// let mut mapping = range.map(3 * page, &memory, MemoryAccess::ReadWrite)?;
/// mapping.cast_mut::<f32>()?.fill(1.5)?;
/// # Ok(()) }
/// ```
#[doc(alias = "cuMemAddressFree")]
pub struct VirtualAddressRange {
    pub(super) reservation: Arc<Reservation>,
    pub(super) context: Context,
}

/// It holds no `Context`, so a retired mapping can keep it.
pub(super) struct Reservation {
    pub(super) address: CUdeviceptr,
    bytes: usize,
    pub(super) page: usize,
    context: Arc<RawContext>,
    owned: bool,
    places: Mutex<Places>,
}

#[derive(Default)]
struct Places {
    by_offset: BTreeMap<usize, Occupant>,
    ever_mapped: u64,
}

struct Occupant {
    place: Place,
    physical: Arc<Physical>,
    leaving: Option<Arc<Leaving>>,
}

/// The state of a mapping that its owner has let go.
pub(super) struct Leaving {
    /// The work that must end before it is unmapped.
    pub(super) after: Pending,
    /// If it may be revived, what its owner needs to decide that.
    #[cfg_attr(not(feature = "elastic"), expect(dead_code))]
    pub(super) receipt: Option<u64>,
}

/// Names one mapping, even after another has taken its offset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) offset: usize,
    pub(super) bytes: usize,
    serial: u64,
}

impl VirtualAddressRange {
    /// Reserves `bytes` of addresses: a multiple of the
    /// [granularity](super::PhysicalMemoryHandle::granularity).
    #[doc(alias = "cuMemAddressReserve")]
    pub fn reserve(context: &Context, bytes: usize) -> CudaResult<Self> {
        let page = context.raw().page()?;
        some_pages("a range", bytes, page)?;
        let (driver, mut address) = (context.raw().enter_relaxed()?, 0);
        // SAFETY: the call writes one address.
        unsafe { call!(driver.cuMemAddressReserve(&mut address, bytes, 0, 0, 0)) }
            .map_err(|error| error.during(format_args!("reserving {bytes} bytes of addresses")))?;
        Ok(Self::new(context, address, bytes, page))
    }

    /// Takes over a reservation, to free it when nothing needs it. After an error it is still the
    /// caller's.
    ///
    /// # Safety
    ///
    /// `address` and `bytes` are those of one `cuMemAddressReserve`. Nothing is mapped there, and
    /// nothing else will map or free it.
    pub unsafe fn from_raw(
        context: &Context,
        address: CUdeviceptr,
        bytes: usize,
    ) -> CudaResult<Self> {
        Ok(Self::new(context, address, bytes, context.raw().page()?))
    }

    /// Hands the reservation to the caller. It fails while a mapping is in it, and a dropped one
    /// may stay until [`Context::trim`].
    pub fn into_raw(mut self) -> Result<CUdeviceptr, Kept<Self>> {
        let Some(reservation) = Arc::get_mut(&mut self.reservation) else {
            let error = CudaError::new(
                ErrorCode::IllegalState,
                "the range still has mappings: drop them first",
            );
            return Err(Kept::new(self, error));
        };
        reservation.owned = false;
        Ok(reservation.address)
    }

    /// Its first address.
    pub fn as_raw(&self) -> CUdeviceptr {
        self.reservation.address
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.reservation.bytes
    }

    fn new(context: &Context, address: CUdeviceptr, bytes: usize, page: usize) -> Self {
        let (raw, places) = (Arc::clone(context.raw()), Mutex::default());
        let reservation = Reservation { address, bytes, page, context: raw, owned: true, places };
        Self { reservation: Arc::new(reservation), context: context.clone() }
    }
}

impl Places {
    /// Gives the new place, and any occupant that had the offset.
    fn occupy(&mut self, offset: usize, physical: Arc<Physical>) -> (Place, Option<Occupant>) {
        self.ever_mapped += 1;
        let place = Place { offset, bytes: physical.bytes, serial: self.ever_mapped };
        (place, self.by_offset.insert(offset, Occupant { place, physical, leaving: None }))
    }
}

impl Reservation {
    /// Maps all of `physical`, first seeing off any dropped mapping that is in the way.
    pub(super) fn map(
        &self,
        offset: usize,
        physical: &Arc<Physical>,
        patience: Patience,
    ) -> CudaResult<Place> {
        let bytes = physical.bytes;
        whole_pages("an offset", offset, self.page)?;
        let Some(end) = offset.checked_add(bytes).filter(|&end| end <= self.bytes) else {
            refuse!(InvalidValue, "{bytes} bytes at {offset} don't fit a range of {}", self.bytes);
        };
        let driver = self.context.enter_relaxed()?;
        loop {
            let mut places = lock(&self.places);
            let last = places.by_offset.range(..end).next_back().map(|(_, occupant)| occupant);
            let Some(occupant) = last.filter(|last| last.place.offset + last.place.bytes > offset)
            else {
                let address = self.address + offset as CUdeviceptr;
                // SAFETY: the addresses are ours, and nothing is mapped at them.
                unsafe { physical.map_at(&driver, address) }?;
                return Ok(places.occupy(offset, Arc::clone(physical)).0);
            };
            let (place, Some(leaving)) = (occupant.place, occupant.leaving.clone()) else {
                let Place { offset: other, bytes: size, .. } = occupant.place;
                refuse!(
                    InvalidValue,
                    "{bytes} bytes at {offset} overlap the {size} mapped at {other}"
                );
            };
            drop(places);
            if patience == Patience::None && !leaving.after.poll() {
                refuse!(NotReady, "work still uses the former mapping at {}", place.offset);
            }
            leaving.after.wait()?;
            // SAFETY: its mapping has been dropped, and its work has ended.
            unsafe { self.unmap(&driver, place) }?;
        }
    }

    /// Notes that mappings have been let go, unless they are gone already.
    pub(super) fn leave(&self, left: &[Place], leaving: Leaving) {
        let (leaving, mut places) = (Arc::new(leaving), lock(&self.places));
        for place in left {
            let occupant =
                places.by_offset.get_mut(&place.offset).filter(|other| other.place == *place);
            occupant.into_iter().for_each(|occupant| occupant.leaving = Some(Arc::clone(&leaving)));
        }
    }

    /// Takes back the mapping at `offset`, if it is leaving and `accept` agrees to its receipt. Its
    /// former place then names nothing.
    #[cfg(feature = "elastic")]
    pub(super) fn revive(
        &self,
        offset: usize,
        accept: impl FnOnce(u64) -> bool,
    ) -> Option<(Place, Arc<Physical>)> {
        let mut places = lock(&self.places);
        let occupant = places.by_offset.get(&offset)?;
        let physical =
            accept(occupant.leaving.as_ref()?.receipt?).then(|| Arc::clone(&occupant.physical))?;
        let (place, former) = places.occupy(offset, Arc::clone(&physical));
        drop((places, former));
        Some((place, physical))
    }

    /// Unmaps a place, unless that has been done.
    ///
    /// # Safety
    ///
    /// No work uses the mapping, or ever will.
    pub(super) unsafe fn unmap(&self, driver: &Driver, place: Place) -> CudaResult<()> {
        let mut places = lock(&self.places);
        if let Some(ours) = places.by_offset.get(&place.offset).filter(|it| it.place == place) {
            let address = self.address + place.offset as CUdeviceptr;
            // SAFETY: this is one whole mapping of ours, and the caller vouches that it is idle.
            unsafe { ours.physical.unmap_at(driver, address) }?;
            let occupant = places.by_offset.remove(&place.offset);
            // It may be the last holder of its memory and its streams.
            drop(places);
            drop(occupant);
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.owned {
            let Self { address, bytes, .. } = *self;
            // SAFETY: the addresses are ours, and every mapping holds `self` until it is unmapped.
            self.context.on_drop("freeing reserved addresses", move |driver| unsafe {
                call!(driver.cuMemAddressFree(address, bytes))
            });
        }
    }
}

impl fmt::Debug for VirtualAddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "VirtualAddressRange({} bytes at {:#x})", self.size(), self.as_raw())
    }
}
