//! Tensor maps, by which the Tensor Memory Accelerator copies boxes of a tensor.

mod blackwell;
mod builder;
mod kinds;
mod rules;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use cuda_sys::{CUdeviceptr, CUtensorMap};

pub use builder::TensorMapBuilder;
pub use kinds::{Interleave, L2Promotion, Swizzle, TensorElement};

use crate::memory::{ArgUses, ArgValue, KernelArg};
use crate::order::{Access, Resource, Use};

/// A description of a tensor in a buffer, for a kernel's `cp.async.bulk.tensor`. It needs CUDA 12.0
/// and compute capability 9.0.
///
/// `&map` goes into a launch by value, as a `const __grid_constant__ CUtensorMap`, and counts as a
/// read of the bytes that the tensor spans. The map keeps the buffer's memory alive, as a graph does. It doesn't borrow
/// it, so a launch is refused if that memory has since been unmapped, or is asleep or closed.
///
/// ```no_run
/// use cuda_safe::{Swizzle, TensorElement, TensorMapBuilder, prelude::*};
/// # fn run(stream: &Stream, blur: &Function) -> CudaResult<()> {
/// let x = DeviceBuffer::<f32>::zeroed(stream, 480 * 640)?;
/// let mut y = DeviceBuffer::<f32>::alloc(stream, 480 * 640)?;
/// // 480 rows of 640, in tiles of 16 rows of 32.
/// let tiles = TensorMapBuilder::tiled(TensorElement::F32, &[640, 480], &[32, 16])
///     .swizzle(Swizzle::Bytes128);
/// let (from, mut to) = (tiles.encode(&x)?, tiles.encode_mut(&mut y)?);
/// // SAFETY: `blur` loads tiles through its first argument, and stores through its second.
/// unsafe { stream.launch(blur, Launch::new((20, 30), 128), (&from, &mut to)) }
/// # }
/// ```
#[derive(Clone)]
#[doc(alias = "CUtensorMap", alias = "tma")]
pub struct TensorMap {
    raw: CUtensorMap,
    resource: Arc<dyn Resource>,
    address: CUdeviceptr,
    bytes: usize,
}

/// A [`TensorMap`] that kernels can also store through: `&mut map` counts as a write.
#[derive(Clone, Debug)]
pub struct TensorMapMut(TensorMap);

impl TensorMap {
    /// The driver's encoding. A kernel that reads a copy of it from memory declares the buffer with
    /// [`Launch::uses`](super::Launch::uses).
    pub fn as_raw(&self) -> &CUtensorMap {
        &self.raw
    }
}

macro_rules! map_arguments {
    ($($access:ident for $argument:ty),*) => {$(
        // SAFETY: the map reaches only the bytes that it spans.
        unsafe impl KernelArg for $argument {
            #[inline]
            fn value(&self) -> ArgValue<'_> {
                ArgValue::borrowed(&self.raw.opaque)
            }

            #[inline]
            fn uses<'a>(&'a self, uses: &mut ArgUses<'a>) {
                let used = Use::new(&self.resource, Access::$access, (self.address, self.bytes));
                uses.has_maps = true;
                uses.add(Use { is_stored: true, ..used });
            }
        }
    )*};
}

map_arguments!(Read for &TensorMap, Read for &TensorMapMut, Write for &mut TensorMapMut);

impl Deref for TensorMapMut {
    type Target = TensorMap;

    #[inline]
    fn deref(&self) -> &TensorMap {
        &self.0
    }
}

impl fmt::Debug for TensorMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorMap({} bytes at {:#x})", self.bytes, self.address)
    }
}
