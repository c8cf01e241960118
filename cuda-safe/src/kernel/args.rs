//! What can be passed to a kernel.

use std::ffi::c_void;

use bytemuck::Pod;

use super::{TensorMap, TensorMapMut};
use crate::memory::{DeviceBuffer, ManagedBuffer, PinnedBuffer, View, ViewMut};
use crate::order::{Access, Use};
use crate::vmm::Mapping;
#[cfg(feature = "elastic")]
use crate::vmm::VirtualBuffer;

/// One argument of a kernel. It is sealed, and is one of:
///
/// - a [`Pod`] value, passed as its bytes;
/// - `&buffer` or `&view`, passed as its address, which the kernel only reads;
/// - `&mut buffer` or `&mut view`, which the kernel may also write;
/// - a [`Use`], which says the same of a buffer whose type is generic;
/// - `&map` or `&mut map`, a [`TensorMap`] passed by value, which says the same of its buffer.
pub trait KernelArg: ToArg {}

/// The arguments of a kernel: a tuple of up to 24 [`KernelArg`]s or, for more or for a number that
/// is known only at run time, a `&[&dyn KernelArg]`. It is sealed.
pub trait KernelArgs: ToArgs {}

impl<A: ToArg + ?Sized> KernelArg for A {}
impl<A: ToArgs> KernelArgs for A {}

pub trait ToArg {
    fn to_arg(&self) -> Arg<'_>;
}

pub trait ToArgs {
    /// Gives the arguments, and the array of pointers to their values that the driver takes.
    fn with<R>(&self, take: impl FnOnce(&[Arg<'_>], &mut [*mut c_void]) -> R) -> R;
}

#[derive(Clone, Copy)]
pub enum Arg<'a> {
    Value(&'a [u8]),
    Memory(Use<'a>),
    Map { map: &'a TensorMap, writes: bool },
}

impl<'a> Arg<'a> {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Value(bytes) => bytes,
            Self::Memory(used) => bytemuck::bytes_of(&used.address),
            Self::Map { map, .. } => map.encoded(),
        }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.bytes().len()
    }

    #[inline]
    pub(crate) fn used(&self) -> Option<Use<'a>> {
        match *self {
            Self::Value(_) => None,
            Self::Memory(used) => Some(used),
            Self::Map { map, writes } => Some(map.used(writes)),
        }
    }

    #[inline]
    fn pointer(&self) -> *mut c_void {
        self.bytes().as_ptr().cast_mut().cast()
    }
}

impl<T: Pod> ToArg for T {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg::Value(bytemuck::bytes_of(self))
    }
}

impl ToArg for Use<'_> {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg::Memory(*self)
    }
}

impl ToArg for &TensorMap {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg::Map { map: self, writes: false }
    }
}

impl ToArg for &TensorMapMut {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg::Map { map: self, writes: false }
    }
}

impl ToArg for &mut TensorMapMut {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg::Map { map: self, writes: true }
    }
}

/// One impl over every `Buffer` would collide with the one over every `Pod`.
macro_rules! memory_args {
    ($access:ident: $($(<$element:ident>)? for $argument:ty),*) => {$(
        impl $(<$element: Pod>)? ToArg for $argument {
            #[inline]
            fn to_arg(&self) -> Arg<'_> {
                Arg::Memory(Use { access: Access::$access, ..Use::read(&**self) })
            }
        }
    )*};
}

memory_args!(Read: <T> for &DeviceBuffer<T>, <T> for &PinnedBuffer<T>, for &Mapping);
memory_args!(Read: <T> for &View<'_, T>, <T> for &ViewMut<'_, T>, <T> for &ManagedBuffer<T>);
memory_args!(Write: <T> for &mut DeviceBuffer<T>, <T> for &mut PinnedBuffer<T>, for &mut Mapping);
memory_args!(Write: <T> for &mut ViewMut<'_, T>, <T> for &mut ManagedBuffer<T>);
#[cfg(feature = "elastic")]
memory_args!(Read: <T> for &VirtualBuffer<T>);
#[cfg(feature = "elastic")]
memory_args!(Write: <T> for &mut VirtualBuffer<T>);

impl ToArgs for &[&dyn KernelArg] {
    fn with<R>(&self, take: impl FnOnce(&[Arg<'_>], &mut [*mut c_void]) -> R) -> R {
        let args: Vec<_> = self.iter().map(|&arg| arg.to_arg()).collect();
        take(&args, &mut args.iter().map(Arg::pointer).collect::<Vec<_>>())
    }
}

impl ToArgs for () {
    #[inline]
    fn with<R>(&self, take: impl FnOnce(&[Arg<'_>], &mut [*mut c_void]) -> R) -> R {
        take(&[], &mut [])
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: KernelArg, $($rest: KernelArg),*> ToArgs for ($first, $($rest),*) {
            #[inline]
            #[allow(non_snake_case)]
            fn with<Out>(&self, take: impl FnOnce(&[Arg<'_>], &mut [*mut c_void]) -> Out) -> Out {
                let ($first, $($rest),*) = self;
                let args = [$first.to_arg(), $($rest.to_arg()),*];
                take(&args, &mut args.each_ref().map(Arg::pointer))
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P Q R S T U V W X);
