//! What can stand at either end of a copy.

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;

use crate::memory::{Buffer, BufferMut, Span};
use crate::order::{Access, Use};

/// What [`copy`](crate::Stream::copy) can read: a buffer, a view, a slice, a `Vec` or an array. It is sealed.
pub trait CopySource<T>: Source<T> {}

/// What [`copy`](crate::Stream::copy) can write: a buffer, a writable view, a slice, a `Vec` or an array. It is
/// sealed.
pub trait CopyTarget<T>: Target<T> {}

impl<T, S: Source<T> + ?Sized> CopySource<T> for S {}
impl<T, S: Target<T> + ?Sized> CopyTarget<T> for S {}

pub trait Source<T> {
    fn source(&self) -> End<'_>;
}

pub trait Target<T> {
    fn target(&mut self) -> End<'_>;
}

/// One end of a copy.
#[derive(Clone, Copy)]
pub struct End<'a> {
    pub(super) place: Place,
    pub(super) len: usize,
    /// A plain slice has none.
    pub(super) used: Option<Use<'a>>,
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    Host(*mut u8),
    Device(CUdeviceptr),
}

// SAFETY: it only names memory, and whoever follows the pointer answers for that.
unsafe impl Send for Place {}
// SAFETY: as for `Send`.
unsafe impl Sync for Place {}

impl Place {
    pub(super) fn after(self, bytes: usize) -> Self {
        match self {
            Self::Host(host) => Self::Host(host.wrapping_add(bytes)),
            Self::Device(address) => Self::Device(address + bytes as CUdeviceptr),
        }
    }

    /// The address for a call that works out where the memory is.
    #[inline]
    pub(super) fn unified(self) -> CUdeviceptr {
        match self {
            Self::Host(host) => host.expose_provenance() as CUdeviceptr,
            Self::Device(address) => address,
        }
    }
}

impl<'a> End<'a> {
    #[inline]
    fn buffer<T>(span: Span<'a>, access: Access) -> Self {
        let (address, len) = (span.extent.address, span.extent.len);
        let place = span.resource.on_host(address).map_or(Place::Device(address), Place::Host);
        Self { place, len, used: Some(span.used::<T>(access)) }
    }

    /// Whether a copy between the two stays in the host's memory.
    #[inline]
    pub(super) fn is_on_host_with(&self, other: &Self) -> bool {
        matches!((self.place, other.place), (Place::Host(_), Place::Host(_)))
    }

    /// Whether the host takes part in a copy between the two.
    #[inline]
    pub(super) fn needs_the_host(&self, other: &Self) -> bool {
        self.is_on_host_with(other) || self.used.is_none() || other.used.is_none()
    }

    /// The uses that a copy between the two makes.
    #[inline]
    pub(super) fn uses_with<'e>(
        &'e self,
        other: &'e Self,
    ) -> impl Iterator<Item = Use<'a>> + Clone {
        self.used.iter().chain(&other.used).copied()
    }

    #[inline]
    pub(super) fn slice<T>(elements: *mut [T]) -> Self {
        let place = Place::Host(elements.cast());
        Self { place, len: elements.len(), used: None }
    }
}

impl<B: Buffer + ?Sized> Source<B::Elem> for B {
    #[inline]
    fn source(&self) -> End<'_> {
        End::buffer::<B::Elem>(self.span(), Access::Read)
    }
}

impl<B: BufferMut + ?Sized> Target<B::Elem> for B {
    #[inline]
    fn target(&mut self) -> End<'_> {
        End::buffer::<B::Elem>(self.span(), Access::Write)
    }
}

macro_rules! slice_ends {
    ($([$($generics:tt)*] $host:ty,)*) => {$(
        impl<T: Pod, $($generics)*> Source<T> for $host {
            #[inline]
            fn source(&self) -> End<'_> {
                End::slice((&raw const self[..]).cast_mut())
            }
        }

        impl<T: Pod, $($generics)*> Target<T> for $host {
            #[inline]
            fn target(&mut self) -> End<'_> {
                End::slice(&raw mut self[..])
            }
        }
    )*};
}

slice_ends!([] [T], [] Vec<T>, [const N: usize] [T; N],);
