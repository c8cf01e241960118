//! What a declaration's relations see in the place of each argument.

use bytemuck::Pod;

use super::exact::{Exact, with_integers};
use crate::kernel::PointerTable;
use crate::memory::{Buffer, View, ViewMut};

/// The expansion calls `measure` and `describe` on it. Where `T` is not `Measured`, the methods of
/// [`Opaque`] are found in their place.
pub struct Measure<'a, T>(pub &'a T);

pub trait Measured {
    type Seen: Copy;

    fn seen(&self) -> Self::Seen;

    /// What follows the argument's name in a refusal.
    fn text(&self) -> String;
}

impl<T: Measured> Measure<'_, T> {
    #[inline]
    pub fn measure(self) -> T::Seen {
        self.0.seen()
    }

    pub fn describe(self) -> String {
        self.0.text()
    }
}

pub trait Opaque<'a, T>: Sized {
    fn measure(self) -> Hidden<'a, T>;

    fn describe(self) -> String {
        "is as given".into()
    }
}

impl<'a, T> Opaque<'a, T> for Measure<'a, T> {
    #[inline]
    fn measure(self) -> Hidden<'a, T> {
        Hidden(self.0)
    }
}

/// It keeps a struct's fields, whose own arithmetic could wrap, out of a relation's direct reach.
pub struct Hidden<'a, T>(&'a T);

impl<T> Hidden<'_, T> {
    #[inline]
    pub fn number<N: Into<Exact>>(&self, read: impl FnOnce(&T) -> N) -> Exact {
        read(self.0).into()
    }
}

macro_rules! scalars {
    ($seen:ty: $($scalar:ident)*) => {$(
        impl Measured for $scalar {
            type Seen = $seen;

            #[inline]
            fn seen(&self) -> $seen {
                (*self).into()
            }

            fn text(&self) -> String {
                format!("is {self}")
            }
        }
    )*};
}

with_integers!(scalars!(Exact:));
scalars!(Self: f32 f64 bool);

#[derive(Clone, Copy, Default)]
pub struct Slice {
    is_given: bool,
    address: u64,
    len: usize,
}

impl Slice {
    #[inline]
    pub fn len(self) -> Exact {
        self.len.into()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn is_aligned(self, bytes: impl Into<Exact>) -> bool {
        Exact::from(self.address).is_multiple_of(bytes)
    }

    #[inline]
    pub fn is_some(self) -> bool {
        self.is_given
    }

    #[inline]
    pub fn is_none(self) -> bool {
        !self.is_given
    }
}

macro_rules! views {
    ($($view:ident)*) => {$(
        impl<T: Pod> Measured for $view<'_, T> {
            type Seen = Slice;

            #[inline]
            fn seen(&self) -> Slice {
                Slice { is_given: true, address: self.as_raw(), len: self.len() }
            }

            fn text(&self) -> String {
                format!("has {} elements at {:#x}", self.len(), self.as_raw())
            }
        }
    )*};
}

views!(View ViewMut);

impl<V: Measured<Seen = Slice>> Measured for Option<V> {
    type Seen = Slice;

    #[inline]
    fn seen(&self) -> Slice {
        self.as_ref().map(V::seen).unwrap_or_default()
    }

    fn text(&self) -> String {
        self.as_ref().map_or_else(|| "is `None`".into(), V::text)
    }
}

#[derive(Clone, Copy)]
pub struct Table {
    len: usize,
    min_len: usize,
}

impl Table {
    #[inline]
    pub fn len(self) -> Exact {
        self.len.into()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn min_len(self) -> Exact {
        self.min_len.into()
    }
}

macro_rules! tables {
    ($($table:ty),*) => {$(
        impl<T: Pod> Measured for $table {
            type Seen = Table;

            #[inline]
            fn seen(&self) -> Table {
                Table { len: self.len(), min_len: self.min_len() }
            }

            fn text(&self) -> String {
                format!("has {} slots and a `min_len` of {}", self.len(), self.min_len())
            }
        }
    )*};
}

tables!(&PointerTable<T>, &mut PointerTable<T>);
