//! Runs of elements, whatever memory they are in.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;

use super::span::Extent;
use super::{Buffer, ReadGuard, Span, Spanned, Writable, WriteGuard};
use crate::error::CudaResult;
use crate::order::{Record, Resource, resource};
use crate::stream::Stream;

/// Elements of device, pinned, mapped or foreign memory, to read: the GPU's `&[T]`.
///
/// Work on a view waits only for other work on the same bytes, and may outlast the view.
#[derive(Clone)]
pub struct View<'a, T> {
    resource: Cow<'a, Arc<dyn Resource>>,
    extent: Extent,
    elements: PhantomData<&'a [T]>,
}

/// Elements of device, pinned, mapped or foreign memory, to write: the GPU's `&mut [T]`.
///
/// Work on a view waits only for other work on the same bytes, and may outlast the view.
#[derive(Debug)]
pub struct ViewMut<'a, T>(pub(super) View<'a, T>);

impl<'a, T: Pod> View<'a, T> {
    /// Views device memory that someone else owns, and that is ready once the work now queued on
    /// `stream` has run.
    ///
    /// # Safety
    ///
    /// `address` holds `len` elements that the stream's context can read. They stay allocated, and
    /// nothing else writes them, until the work that uses the view has ended, replays included.
    /// [`Buffer::synchronize`] waits for that work. To make the owner's stream wait instead,
    /// [`enqueue`](Stream::enqueue) a use on it. A view that was made by another call to this
    /// function counts as something else.
    pub unsafe fn from_raw_parts(
        stream: &Stream,
        address: CUdeviceptr,
        len: usize,
    ) -> CudaResult<Self> {
        let extent = Extent::checked::<T>(address, len)?;
        let record = Record::ready_after(Record::ALL, &stream.queued_work()?);
        let resource = resource(stream.context(), record, |_, _| ());
        Ok(Self { resource: Cow::Owned(resource), extent, elements: PhantomData })
    }

    /// As [`slice`](Buffer::slice), for as long as this view could have lived.
    pub fn into_slice(self, range: impl RangeBounds<usize>) -> CudaResult<Self> {
        Ok(Self { extent: self.extent.slice::<T>(range)?, ..self })
    }

    /// As [`cast`](Buffer::cast), for as long as this view could have lived.
    pub fn into_cast<U: Pod>(self) -> CudaResult<View<'a, U>> {
        let extent = self.extent.cast::<T, U>()?;
        Ok(View { resource: self.resource, extent, elements: PhantomData })
    }

    /// Waits for the work that writes it, and lets the host read it. Only pinned and managed memory
    /// can be reached in this way.
    pub fn read(&self) -> CudaResult<ReadGuard<'_, T>> {
        ReadGuard::new(self.span())
    }

    pub(crate) fn owning(Span { resource, extent }: Span<'_>) -> Self {
        Self { resource: Cow::Owned(Arc::clone(resource)), extent, elements: PhantomData }
    }

    #[inline]
    pub(crate) fn borrowing(Span { resource, extent }: Span<'a>) -> Self {
        Self { resource: Cow::Borrowed(resource), extent, elements: PhantomData }
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    /// As [`View::from_raw_parts`], for memory to write.
    ///
    /// # Safety
    ///
    /// As there, and the stream's context can write the elements, and nothing else reads them.
    pub unsafe fn from_raw_parts(
        stream: &Stream,
        address: CUdeviceptr,
        len: usize,
    ) -> CudaResult<Self> {
        // SAFETY: our contract includes that one.
        unsafe { View::from_raw_parts(stream, address, len) }.map(Self)
    }

    /// As [`slice_mut`](super::BufferMut::slice_mut), for as long as this view could have lived.
    pub fn into_slice(self, range: impl RangeBounds<usize>) -> CudaResult<Self> {
        self.0.into_slice(range).map(Self)
    }

    /// As [`cast_mut`](super::BufferMut::cast_mut), for as long as this view could have lived.
    pub fn into_cast<U: Pod>(self) -> CudaResult<ViewMut<'a, U>> {
        self.0.into_cast().map(ViewMut)
    }

    /// As [`View::read`].
    pub fn read(&self) -> CudaResult<ReadGuard<'_, T>> {
        self.0.read()
    }

    /// Waits for the work that uses it, and lets the host read and write it. Only pinned and
    /// managed memory can be reached in this way.
    pub fn write(&mut self) -> CudaResult<WriteGuard<'_, T>> {
        WriteGuard::new(self.span())
    }

    /// Gives up the right to write. The view that is left can be cloned.
    pub fn into_shared(self) -> View<'a, T> {
        self.0
    }

    #[inline]
    pub(crate) fn new(view: View<'a, T>) -> Self {
        Self(view)
    }
}

impl<T> Spanned for View<'_, T> {
    #[inline]
    fn span(&self) -> Span<'_> {
        Span { resource: &self.resource, extent: self.extent }
    }
}

impl<T> Spanned for ViewMut<'_, T> {
    #[inline]
    fn span(&self) -> Span<'_> {
        self.0.span()
    }
}

impl<T: Pod> Buffer for View<'_, T> {
    type Elem = T;
}

impl<T: Pod> Buffer for ViewMut<'_, T> {
    type Elem = T;
}

impl<T: Pod> Writable for ViewMut<'_, T> {}

impl<T> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.span().describe::<T>("View", f)
    }
}
