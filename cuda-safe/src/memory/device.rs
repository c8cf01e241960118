//! Owned device memory.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;

use super::alloc::Allocation;
use super::span::Extent;
use super::{Buffer, MemoryPool, Span, Spanned, Writable, bytes_of};
use crate::error::{CudaResult, Kept};
use crate::order::{self, Op, Resource, if_capturing};
use crate::stream::Stream;

/// Elements in the GPU's memory. Most of its methods are those of [`Buffer`] and
/// [`BufferMut`](super::BufferMut).
///
/// Any stream of its context may use it, from any thread. Dropping it doesn't wait: the memory
/// goes back to the context's pool after the work that uses it.
///
/// Elements are plain data, so none of these compiles:
///
/// ```compile_fail,E0277
/// fn strings(_: cuda_safe::DeviceBuffer<String>) {}
/// ```
/// ```compile_fail,E0277
/// fn references(_: cuda_safe::DeviceBuffer<&'static u32>) {}
/// ```
/// ```compile_fail,E0277
/// fn flags(_: cuda_safe::DeviceBuffer<bool>) {}
/// ```
#[doc(alias = "cuMemFree", alias = "cuMemFreeAsync")]
pub struct DeviceBuffer<T: Pod> {
    resource: Arc<dyn Resource>,
    extent: Extent,
    elements: PhantomData<T>,
}

impl<T: Pod> DeviceBuffer<T> {
    /// `len` elements with unspecified values, allocated in the order of `stream`.
    #[doc(alias = "cuMemAlloc", alias = "cuMemAllocAsync")]
    #[inline]
    pub fn alloc(stream: &Stream, len: usize) -> CudaResult<Self> {
        let (bytes, place) = (bytes_of::<T>(len)?, (&stream.queue, stream.context()));
        match if_capturing(|capture| capture.allocate(place, bytes)).transpose()?.flatten() {
            Some((resource, address)) => {
                Ok(Self { resource, extent: Extent { address, len }, elements: PhantomData })
            }
            None => Ok(Self::new(Allocation::new(stream, bytes)?, len)),
        }
    }

    /// As [`alloc`](Self::alloc), but never one of a capture's temporaries.
    pub(crate) fn alloc_ordinary(stream: &Stream, len: usize) -> CudaResult<Self> {
        Ok(Self::new(Allocation::new(stream, bytes_of::<T>(len)?)?, len))
    }

    /// As [`alloc`](Self::alloc), from a pool of your own.
    #[doc(alias = "cuMemAllocFromPoolAsync")]
    pub fn alloc_in(pool: &MemoryPool, stream: &Stream, len: usize) -> CudaResult<Self> {
        Ok(Self::new(Allocation::new_in(pool, stream, bytes_of::<T>(len)?)?, len))
    }

    /// `len` elements, cleared in the order of `stream`. In a capture they are clear before the first
    /// replay, and are cleared again by each.
    pub fn zeroed(stream: &Stream, len: usize) -> CudaResult<Self> {
        let mut buffer = Self::alloc(stream, len)?;
        // A capture clears its own memory, when it ends.
        if stream.is_capturing() && buffer.is_ordinary() {
            Stream::new(stream.context())?.fill_as(Op::Housekeeping, &mut buffer, T::zeroed())?;
        }
        stream.fill(&mut buffer, T::zeroed())?;
        Ok(buffer)
    }

    /// A copy of `host`. Up to 64 KiB it is only queued, and beyond that it waits for `stream`, as a
    /// [copy](Stream::copy) does.
    pub fn from_slice(stream: &Stream, host: &[T]) -> CudaResult<Self> {
        let mut buffer = Self::alloc(stream, host.len())?;
        stream.copy(&mut buffer, host)?;
        Ok(buffer)
    }

    /// Takes over memory that is ready once the work now queued on `stream` has run. After an
    /// error it is still the caller's.
    ///
    /// # Safety
    ///
    /// `address` came from `cuMemAlloc`, a pool or [`into_raw`](Self::into_raw), in the stream's
    /// context, and holds `len` elements. Nothing else will use or free it.
    pub unsafe fn from_raw(stream: &Stream, address: CUdeviceptr, len: usize) -> CudaResult<Self> {
        Extent::checked::<T>(address, len)?;
        Ok(Self::new(Allocation::adopt(stream, address, len * size_of::<T>())?, len))
    }

    /// Waits for the work that uses the memory, and hands it to the caller, who frees it with
    /// `cuMemFree` or `cuMemFreeAsync` while the context lives. An empty buffer gives 0. The elements of
    /// one that was allocated in a capture may be moved for this, so use the address that it gives.
    pub fn into_raw(mut self) -> Result<CUdeviceptr, Kept<Self>> {
        self.hand_over().map_err(|error| Kept::new(self, error))
    }

    fn hand_over(&mut self) -> CudaResult<CUdeviceptr> {
        order::disown(&mut self.resource)?;
        if self.is_ordinary() {
            return Ok(self.extent.address);
        }
        let moved = self.context().blocking(|stream| {
            let mut moved = Self::alloc(stream, self.len())?;
            stream.copy(&mut moved, self).map(|()| moved)
        });
        moved?.hand_over()
    }

    /// The caller's pool that its memory came from, if any.
    #[cfg(unix)]
    pub(super) fn pool(&self) -> Option<&MemoryPool> {
        (&*self.resource as &dyn Any).downcast_ref::<Allocation>()?.pool()
    }

    /// Whether the driver's allocator gave its memory, and not a capture.
    fn is_ordinary(&self) -> bool {
        (&*self.resource as &dyn Any).is::<Allocation>()
    }

    #[inline]
    fn new(allocation: Allocation, len: usize) -> Self {
        let extent = Extent { address: allocation.address, len };
        Self { resource: Arc::new(allocation), extent, elements: PhantomData }
    }
}

impl<T: Pod> Spanned for DeviceBuffer<T> {
    #[inline]
    fn span(&self) -> Span<'_> {
        Span { resource: &self.resource, extent: self.extent }
    }
}

impl<T: Pod> Buffer for DeviceBuffer<T> {
    type Elem = T;
}

impl<T: Pod> Writable for DeviceBuffer<T> {}

impl<T: Pod> fmt::Debug for DeviceBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.span().describe::<T>("DeviceBuffer", f)
    }
}
