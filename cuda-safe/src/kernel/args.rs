//! The list of a kernel's arguments.

use std::ffi::c_void;

use crate::memory::{ArgUses, ArgValue, Buffer, KernelArg, View, ViewMut};

/// The arguments of a kernel: a tuple of up to 32 or, for more or for a number that is known only
/// at run time, a `&[&dyn KernelArg]`. It is sealed.
///
/// Each is a [`KernelArg`]. In a tuple it can also be an `Option` of `&buffer`, `&mut buffer` or a
/// view, where `None` is a null pointer. `Kinds` says which are options, and is inferred: a function
/// that passes such tuples on is generic over it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of a kernel's arguments",
    note = "write a tuple, such as `(&mut y, &x, 2.0_f32)`, or `(&mut y,)` for one argument"
)]
pub trait KernelArgs<Kinds = <Self as List>::NoOptions>: List + Pack<Kinds> {}

impl<Kinds, A: List + Pack<Kinds>> KernelArgs<Kinds> for A {}

pub trait List {
    type NoOptions;
}

pub trait Pack<Kinds> {
    /// Gives `take` the arguments in the driver's form.
    fn pack<'a, R>(&'a self, take: impl FnOnce(Packed<'_, 'a>) -> R) -> R;
}

/// The pointers are to values that live as long as it does.
pub struct Packed<'p, 'a> {
    pub(super) pointers: &'p mut [*mut c_void],
    pub(super) sizes: &'p [usize],
    pub(super) uses: &'p mut ArgUses<'a>,
}

/// One element of a tuple. An impl of `KernelArg` for options would collide with the one over every
/// plain value, so they are another `Kind`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be passed to a kernel",
    note = "a kernel takes plain values (`bytemuck::Pod` or `bool`), `&buffer`, `&mut buffer` and views"
)]
pub trait Element<Kind> {
    fn pass<'a>(&'a self, uses: &mut ArgUses<'a>) -> ArgValue<'a>;
}

pub struct Given;
pub struct Nullable;

impl<A: KernelArg + ?Sized> Element<Given> for A {
    #[inline]
    fn pass<'a>(&'a self, uses: &mut ArgUses<'a>) -> ArgValue<'a> {
        self.uses(uses);
        self.value()
    }
}

impl<P: Pointer + KernelArg> Element<Nullable> for Option<P> {
    #[inline]
    fn pass<'a>(&'a self, uses: &mut ArgUses<'a>) -> ArgValue<'a> {
        self.as_ref().map_or(ArgValue::address(0), |pointer| pointer.pass(uses))
    }
}

/// An argument whose value is an address.
pub trait Pointer {}

impl<B: Buffer + ?Sized> Pointer for &B {}
impl<B: Buffer + ?Sized> Pointer for &mut B {}
impl<T> Pointer for View<'_, T> {}
impl<T> Pointer for ViewMut<'_, T> {}

#[inline]
fn pointer(value: &ArgValue<'_>) -> *mut c_void {
    value.bytes().as_ptr().cast_mut().cast()
}

#[inline]
fn size(value: &ArgValue<'_>) -> usize {
    value.bytes().len()
}

impl List for &[&dyn KernelArg] {
    type NoOptions = Given;
}

impl Pack<Given> for &[&dyn KernelArg] {
    fn pack<'a, R>(&'a self, take: impl FnOnce(Packed<'_, 'a>) -> R) -> R {
        let uses = &mut ArgUses::new();
        let values: Vec<_> = self.iter().map(|&arg| arg.pass(uses)).collect();
        let pointers = &mut values.iter().map(pointer).collect::<Vec<_>>();
        take(Packed { pointers, sizes: &values.iter().map(size).collect::<Vec<_>>(), uses })
    }
}

macro_rules! given {
    ($any:ident) => {
        Given
    };
}

macro_rules! tuples {
    (@impl $($arg:ident $kind:ident)*) => {
        impl<$($arg),*> List for ($($arg,)*) {
            type NoOptions = ($(given!($arg),)*);
        }

        impl<$($arg: Element<$kind>, $kind),*> Pack<($($kind,)*)> for ($($arg,)*) {
            #[inline]
            #[allow(non_snake_case)]
            fn pack<'a, Out>(&'a self, take: impl FnOnce(Packed<'_, 'a>) -> Out) -> Out {
                let (($($arg,)*), uses) = (self, &mut ArgUses::new());
                let ($($arg,)*) = ($($arg.pass(uses),)*);
                take(Packed { pointers: &mut [$(pointer(&$arg)),*], sizes: &[$(size(&$arg)),*], uses })
            }
        }
    };
    () => { tuples!(@impl); };
    ($arg:ident $kind:ident $($rest:ident)*) => {
        tuples!(@impl $arg $kind $($rest)*);
        tuples!($($rest)*);
    };
}

tuples!(
    A1 K1 A2 K2 A3 K3 A4 K4 A5 K5 A6 K6 A7 K7 A8 K8 A9 K9 A10 K10 A11 K11 A12 K12 A13 K13 A14 K14
    A15 K15 A16 K16 A17 K17 A18 K18 A19 K19 A20 K20 A21 K21 A22 K22 A23 K23 A24 K24 A25 K25 A26 K26
    A27 K27 A28 K28 A29 K29 A30 K30 A31 K31 A32 K32
);
