//! Buffers that end where their mapping does.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;

use crate::error::CudaResult;
use crate::memory::buffer_argument;
use crate::memory::{Buffer, Span, Spanned, Writable, bytes_of};
use crate::stream::Stream;
use crate::vmm::{Mapping, MemoryAccess, PhysicalMemoryHandle, VirtualAddressRange};

/// A stand-in for a [`DeviceBuffer`](crate::DeviceBuffer) whose last byte is followed by an
/// unmapped page. A kernel that runs past its end faults, where it would have spoilt a neighbour.
///
/// ```no_run
/// # use cuda_safe::{debug::GuardedBuffer, prelude::*};
/// # fn run(stream: &Stream, suspect: &Function) -> CudaResult<()> {
/// let mut y = GuardedBuffer::<f32>::zeroed(stream, 1000)?;
/// // SAFETY: at worst `suspect` runs a little past the end, which faults.
/// unsafe { stream.launch(suspect, Launch::elements(1000), (&mut y, 1000_u32)) }?;
/// y.synchronize() // an illegal address, if it did
/// # }
/// ```
///
/// Each takes whole pages, of 2 MiB on an H100. Its start is aligned only as well as its size in
/// bytes is, so a kernel that loads 16 bytes at once needs a size that is a multiple of 16.
pub struct GuardedBuffer<T: Pod> {
    /// It keeps the range, and so the guard page, reserved.
    mapping: Mapping,
    address: CUdeviceptr,
    len: usize,
    elements: PhantomData<T>,
}

impl<T: Pod> GuardedBuffer<T> {
    /// `len` elements with unspecified values, in the context of `stream`.
    pub fn alloc(stream: &Stream, len: usize) -> CudaResult<Self> {
        let (context, bytes) = (stream.context(), bytes_of::<T>(len)?);
        let page = context.raw().page()?;
        let backed = bytes.max(1).next_multiple_of(page);
        let memory = PhysicalMemoryHandle::new(context, backed)?;
        let range = VirtualAddressRange::reserve(context, backed + page)?;
        let mapping = range.map(0, &memory, MemoryAccess::ReadWrite)?;
        let address = mapping.as_raw() + (backed - bytes) as CUdeviceptr;
        Ok(Self { mapping, address, len, elements: PhantomData })
    }

    /// `len` elements, cleared in the order of `stream`.
    pub fn zeroed(stream: &Stream, len: usize) -> CudaResult<Self> {
        let mut buffer = Self::alloc(stream, len)?;
        stream.fill(&mut buffer, T::zeroed())?;
        Ok(buffer)
    }

    /// A copy of `host`. A large one waits for `stream`, as a [copy](Stream::copy) does.
    pub fn from_slice(stream: &Stream, host: &[T]) -> CudaResult<Self> {
        let mut buffer = Self::alloc(stream, host.len())?;
        stream.copy(&mut buffer, host)?;
        Ok(buffer)
    }
}

impl<T: Pod> Spanned for GuardedBuffer<T> {
    fn span(&self) -> Span<'_> {
        Span::new(self.mapping.span().resource, self.address, self.len)
    }
}

impl<T: Pod> Buffer for GuardedBuffer<T> {
    type Elem = T;
}

impl<T: Pod> Writable for GuardedBuffer<T> {}

buffer_argument!(<T> for GuardedBuffer<T>);

impl<T: Pod> fmt::Debug for GuardedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.span().describe::<T>("GuardedBuffer", f)
    }
}
