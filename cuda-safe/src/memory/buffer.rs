//! What every buffer and view can do.

use std::ops::RangeBounds;

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;

use super::argument::Implies;
use super::{ChunksMut, KernelArg, Part, Spanned, View, ViewMut};
use crate::context::Context;
use crate::error::CudaResult;
use crate::order::{Access, Use};

/// Elements that the GPU can read: a buffer of any kind, or a view of one. It is sealed.
pub trait Buffer: Spanned + for<'a> Implies<&'a Self, Is: KernelArg> {
    /// The type of its elements.
    type Elem: Pod;

    /// The number of its elements.
    #[inline]
    fn len(&self) -> usize {
        self.span().extent.len
    }

    /// Whether it has no elements.
    #[inline]
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its device address. Work that uses this goes through [`enqueue`](crate::Stream::enqueue).
    #[inline]
    fn as_raw(&self) -> CUdeviceptr {
        self.span().extent.address
    }

    /// The context that it belongs to.
    fn context(&self) -> &Context {
        self.span().resource.context()
    }

    /// A view of all of it.
    fn as_view(&self) -> View<'_, Self::Elem> {
        View::borrowing(self.span())
    }

    /// A view of some of its elements.
    fn slice(&self, range: impl RangeBounds<usize>) -> CudaResult<View<'_, Self::Elem>> {
        self.as_view().into_slice(range)
    }

    /// A view of its bytes as another type, whose size and alignment must suit them.
    fn cast<U: Pod>(&self) -> CudaResult<View<'_, U>> {
        self.as_view().into_cast()
    }

    /// Waits for the work that writes it, and copies it to the host.
    fn to_vec(&self) -> CudaResult<Vec<Self::Elem>> {
        self.context().blocking(|stream| stream.copy_to_vec(self))
    }

    /// Waits for all the work that uses it, on any stream.
    fn synchronize(&self) -> CudaResult<()> {
        self.span().used::<Self::Elem>(Access::Write).wait()
    }
}

/// Elements that the GPU can also write. It is sealed.
pub trait BufferMut: Buffer + Writable {
    /// A writable view of all of it.
    fn as_view_mut(&mut self) -> ViewMut<'_, Self::Elem> {
        ViewMut::new(View::borrowing(self.span()))
    }

    /// A writable view of some of its elements.
    fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> CudaResult<ViewMut<'_, Self::Elem>> {
        self.as_view_mut().into_slice(range)
    }

    /// Writable views of the elements before `index`, and of the rest. Work on one is
    /// independent of work on the other.
    fn split_at_mut(&mut self, index: usize) -> CudaResult<Halves<'_, Self::Elem>> {
        let mut front = self.as_view_mut();
        front.split_off(index).map(|back| (front, back))
    }

    /// Writable views of `len` elements each, or fewer for the last. Work on one is independent of
    /// work on the others. A `len` of 0 is refused.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn run(streams: &[Stream; 8], x: &mut DeviceBuffer<f32>) -> CudaResult<()> {
    /// for (stream, mut eighth) in streams.iter().zip(x.chunks_mut(x.len().div_ceil(8))?) {
    ///     stream.fill(&mut eighth, 1.0)?; // all eight can run at once
    /// }
    /// # Ok(()) }
    /// ```
    fn chunks_mut(&mut self, len: usize) -> CudaResult<ChunksMut<'_, Self::Elem>> {
        Ok(self.as_view_mut().into_chunks(len)?)
    }

    /// Turns it into a [`Part`] that owns the memory, to split among threads or tensors.
    fn into_part(self) -> Part<Self::Elem>
    where
        Self: Sized + 'static,
    {
        ViewMut::new(View::owning(self.span()))
    }

    /// A writable view of its bytes as another type, whose size and alignment must suit them.
    fn cast_mut<U: Pod>(&mut self) -> CudaResult<ViewMut<'_, U>> {
        self.as_view_mut().into_cast()
    }

    /// Sets every element, and waits for that. [`Stream::fill`](crate::Stream::fill) doesn't wait.
    fn fill(&mut self, value: Self::Elem) -> CudaResult<()> {
        self.context().clone().blocking(|stream| stream.fill(self, value))
    }
}

type Halves<'a, T> = (ViewMut<'a, T>, ViewMut<'a, T>);

/// Seals [`BufferMut`], and marks the buffers that have it.
pub trait Writable: for<'a> Implies<&'a mut Self, Is: KernelArg> {}

impl<B: Buffer + Writable> BufferMut for B {}

impl<'a> Use<'a> {
    /// Declares that work reads `buffer`.
    #[inline]
    pub fn read<B: Buffer + ?Sized>(buffer: &'a B) -> Self {
        buffer.span().used::<B::Elem>(Access::Read)
    }

    /// Declares that work writes `buffer`, and perhaps reads it.
    #[inline]
    pub fn write<B: BufferMut + ?Sized>(buffer: &'a mut B) -> Self {
        buffer.span().used::<B::Elem>(Access::Write)
    }
}
