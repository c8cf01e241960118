//! Owned page-locked host memory.

use std::alloc::Layout;
use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, mem, ptr};

use bytemuck::Pod;

use super::alloc::HostBlock;
use super::span::Extent;
use super::{Buffer, ReadGuard, Span, Spanned, Writable, WriteGuard, bytes_of};
use crate::context::{Block, BlockKind, Context};
use crate::error::{CudaResult, Kept, refuse};
use crate::order::{self, Resource};

/// Elements in page-locked host memory, which copies reach at the link's full rate and without
/// making the host wait. Streams of any context may use it, and kernels can take it as an argument.
///
/// The host reaches it through [`read`](Self::read) and [`write`](Self::write), which wait for
/// the work that uses it. A view's guards wait only for the work on
/// that view. Dropping it doesn't wait: the context keeps the block for a later buffer.
#[doc(alias = "cuMemFreeHost")]
pub struct PinnedBuffer<T: Pod> {
    resource: Arc<dyn Resource>,
    extent: Extent,
    elements: PhantomData<T>,
}

impl<T: Pod> PinnedBuffer<T> {
    /// `len` elements with unspecified values.
    #[doc(alias = "cuMemHostAlloc", alias = "cuMemAllocHost")]
    pub fn alloc(context: &Context, len: usize) -> CudaResult<Self> {
        Ok(Self::obtain(context, BlockKind::Pinned, len)?.0)
    }

    /// `len` cleared elements.
    pub fn zeroed(context: &Context, len: usize) -> CudaResult<Self> {
        let (mut buffer, cleared) = Self::obtain(context, BlockKind::Pinned, len)?;
        if !cleared {
            bytemuck::fill_zeroes(&mut buffer.write()?);
        }
        Ok(buffer)
    }

    /// A copy of `host`.
    pub fn from_slice(context: &Context, host: &[T]) -> CudaResult<Self> {
        let mut buffer = Self::alloc(context, host.len())?;
        buffer.write()?.copy_from_slice(host);
        Ok(buffer)
    }

    /// As [`alloc`](Self::alloc), in memory that the host's caches don't hold. It suits data that
    /// the host only writes, in order: reading it is very slow.
    pub fn write_combined(context: &Context, len: usize) -> CudaResult<Self> {
        Ok(Self::obtain(context, BlockKind::WriteCombined, len)?.0)
    }

    /// Pins a vector's elements where they are. That costs more than one copy of them, so it pays
    /// only for memory that is copied often. [`into_vec`](Self::into_vec) gives it back.
    #[doc(alias = "cuMemHostRegister")]
    pub fn from_vec(context: &Context, mut host: Vec<T>) -> Result<Self, Kept<Vec<T>>> {
        let (len, bytes) = (host.len(), size_of_val(&*host));
        if bytes == 0 {
            return Ok(Self::new(HostBlock::new(context, None), len));
        }
        // SAFETY: the block frees the vector's memory, and only once that is unpinned.
        match unsafe { HostBlock::register(context, host.as_mut_ptr().cast(), bytes) } {
            Ok(mut memory) => {
                memory.heap = Layout::array::<T>(host.capacity()).ok();
                mem::forget(host);
                Ok(Self::new(memory, len))
            }
            Err(error) => Err(Kept::new(host, error)),
        }
    }

    /// Waits for the work that uses it, and gives its elements as a vector: the very one that
    /// [`from_vec`](Self::from_vec) took, or else a copy. The driver may wait for running kernels
    /// before it unpins a vector, and that is refused while a graph holds it.
    #[doc(alias = "cuMemHostUnregister")]
    pub fn into_vec(mut self) -> Result<Vec<T>, Kept<Self>> {
        let (host, len) = (self.host().cast(), self.len());
        let vector = match self.memory().and_then(|memory| memory.heap) {
            None => self.read().map(|elements| elements.to_vec()),
            Some(layout) => order::sole(&mut self.resource)
                .and_then(|sole| {
                    (sole as &mut dyn Any).downcast_mut().map_or(Ok(()), HostBlock::unregister)
                })
                // SAFETY: these are the parts of the vector, which the block no longer frees.
                .map(|()| unsafe {
                    Vec::from_raw_parts(host, len, layout.size() / size_of::<T>())
                }),
        };
        vector.map_err(|error| Kept::new(self, error))
    }

    /// Waits for the work that writes it, and lets the host read it. Memory that the capture in
    /// progress has used is refused.
    pub fn read(&self) -> CudaResult<ReadGuard<'_, T>> {
        ReadGuard::new(self.span())
    }

    /// Waits for the work that uses it, and lets the host read and write it. It fails as
    /// [`read`](Self::read) does.
    pub fn write(&mut self) -> CudaResult<WriteGuard<'_, T>> {
        WriteGuard::new(self.span())
    }

    /// Takes over pinned memory. After an error it is still the caller's.
    ///
    /// # Safety
    ///
    /// `host` holds `len` initialised elements, and came from `cuMemHostAlloc` in `context`, with
    /// just the flags `PORTABLE` and `DEVICEMAP`, as that of [`into_raw`](Self::into_raw) does. No work is
    /// using it, and nothing else will use or free it.
    pub unsafe fn from_raw(context: &Context, host: *mut T, len: usize) -> CudaResult<Self> {
        let Extent { address, .. } = Extent::checked::<T>(host.expose_provenance() as _, len)?;
        let block = Block::new(BlockKind::Pinned, address, len * size_of::<T>());
        Ok(Self::new(HostBlock::new(context, (!host.is_null()).then_some(block)), len))
    }

    /// Waits for the work that uses the memory, and hands it to the caller, who frees it with
    /// `cuMemFreeHost` while the context lives. An empty buffer gives null. The elements of a buffer
    /// of 2 MiB or more may be moved for this, so use the address that it gives. A buffer from
    /// [`from_vec`](Self::from_vec) is refused, and so is one that something else still holds.
    pub fn into_raw(mut self) -> Result<*mut T, Kept<Self>> {
        self.hand_over().map(|host| host.cast()).map_err(|error| Kept::new(self, error))
    }

    fn hand_over(&mut self) -> CudaResult<*mut u8> {
        let host = self.host();
        if self.memory().is_some_and(|memory| memory.heap.is_some()) {
            refuse!(
                InvalidValue,
                "the buffer was made from a `Vec`, so `cuMemFreeHost` can't free it: use \
                 `into_vec`"
            );
        }
        let sole = order::sole(&mut self.resource)?;
        match (sole as &dyn Any).downcast_ref() {
            Some(memory @ &HostBlock { block: Some(block), .. }) if block.is_mapped => {
                return memory.copy_out(block);
            }
            _ => sole.disown(),
        }
        Ok(host)
    }

    /// A buffer, and whether it is known to be clear.
    fn obtain(context: &Context, kind: BlockKind, len: usize) -> CudaResult<(Self, bool)> {
        let (memory, cleared) = HostBlock::obtain(context, kind, bytes_of::<T>(len)?)?;
        Ok((Self::new(memory, len), cleared))
    }

    fn new(memory: HostBlock, len: usize) -> Self {
        let extent = Extent { address: memory.address, len };
        Self { resource: Arc::new(memory), extent, elements: PhantomData }
    }

    fn memory(&self) -> Option<&HostBlock> {
        (&*self.resource as &dyn Any).downcast_ref()
    }

    fn host(&self) -> *mut u8 {
        self.resource.on_host(self.extent.address).unwrap_or(ptr::null_mut())
    }
}

impl<T: Pod> Spanned for PinnedBuffer<T> {
    #[inline]
    fn span(&self) -> Span<'_> {
        Span { resource: &self.resource, extent: self.extent }
    }
}

impl<T: Pod> Buffer for PinnedBuffer<T> {
    type Elem = T;
}

impl<T: Pod> Writable for PinnedBuffer<T> {}

impl<T: Pod> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.span().describe::<T>("PinnedBuffer", f)
    }
}
