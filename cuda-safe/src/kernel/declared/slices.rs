//! What can be given for a declared kernel's `&[T]` or `&mut [T]`.

use bytemuck::Pod;

use crate::memory::{Buffer, BufferMut, View, ViewMut};

/// An argument for a [declared kernel](crate::kernel!)'s `&[T]`: a reference to any buffer, or a view.
/// Another crate's tensor becomes one by giving a view of its elements.
#[diagnostic::on_unimplemented(
    message = "the kernel reads `{T}` elements here, and `{Self}` is no buffer or view of them",
    label = "expected something like `&DeviceBuffer<{T}>`",
    note = "pass `&buffer` or a view; the host's data must first be copied, as by `DeviceBuffer::from_slice`"
)]
pub trait SliceArg<T> {
    /// Its elements.
    fn to_view(&self) -> View<'_, T>;
}

/// An argument for a [declared kernel](crate::kernel!)'s `&mut [T]`: `&mut` any buffer that can be
/// written, or a [`ViewMut`].
#[diagnostic::on_unimplemented(
    message = "the kernel writes `{T}` elements here, and `{Self}` is no writable buffer or view of them",
    label = "expected something like `&mut DeviceBuffer<{T}>`",
    note = "pass `&mut buffer`, or a view from `slice_mut`"
)]
pub trait SliceArgMut<T> {
    /// Its elements.
    fn to_view_mut(&mut self) -> ViewMut<'_, T>;
}

impl<T: Pod> SliceArg<T> for View<'_, T> {
    #[inline]
    fn to_view(&self) -> View<'_, T> {
        self.as_view()
    }
}

impl<T: Pod> SliceArg<T> for ViewMut<'_, T> {
    #[inline]
    fn to_view(&self) -> View<'_, T> {
        self.as_view()
    }
}

impl<T: Pod> SliceArgMut<T> for ViewMut<'_, T> {
    #[inline]
    fn to_view_mut(&mut self) -> ViewMut<'_, T> {
        self.as_view_mut()
    }
}

#[diagnostic::do_not_recommend]
impl<T, B: Buffer<Elem = T> + ?Sized> SliceArg<T> for &B {
    #[inline]
    fn to_view(&self) -> View<'_, T> {
        self.as_view()
    }
}

#[diagnostic::do_not_recommend]
impl<T, B: Buffer<Elem = T> + ?Sized> SliceArg<T> for &mut B {
    #[inline]
    fn to_view(&self) -> View<'_, T> {
        self.as_view()
    }
}

#[diagnostic::do_not_recommend]
impl<T, B: BufferMut<Elem = T> + ?Sized> SliceArgMut<T> for &mut B {
    #[inline]
    fn to_view_mut(&mut self) -> ViewMut<'_, T> {
        self.as_view_mut()
    }
}

#[inline]
pub fn read<T>(given: &mut impl SliceArg<T>) -> View<'_, T> {
    given.to_view()
}

#[inline]
pub fn write<T>(given: &mut impl SliceArgMut<T>) -> ViewMut<'_, T> {
    given.to_view_mut()
}

#[inline]
pub fn read_if_given<T>(given: &mut Option<impl SliceArg<T>>) -> Option<View<'_, T>> {
    given.as_mut().map(read)
}

#[inline]
pub fn write_if_given<T>(given: &mut Option<impl SliceArgMut<T>>) -> Option<ViewMut<'_, T>> {
    given.as_mut().map(write)
}
