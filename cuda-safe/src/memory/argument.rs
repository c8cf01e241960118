//! Values and memory as the arguments of a kernel.

use std::fmt;

use bytemuck::{NoUninit, Pod};
use smallvec::SmallVec;

use super::{Buffer, BufferMut, DeviceBuffer, ManagedBuffer, PinnedBuffer, View, ViewMut};
use crate::error::{CudaResult, refuse};
use crate::order::{Access, Use, have_aliases};

/// One argument of a kernel: its bytes, and the memory that the kernel reaches through them.
///
/// | Argument | The kernel gets | And may |
/// |---|---|---|
/// | A [`Pod`] value, or a `bool` | Its bytes | |
/// | `&buffer`, a [`View`] | The address | Read it |
/// | `&mut buffer`, a [`ViewMut`] | The address | Read and write it |
/// | A [`Use`] | The address | Do as it says |
/// | `&map`, `&mut map` | The [`TensorMap`](crate::TensorMap) | Read, or also write, its buffer |
/// | `&table`, `&mut table` | The address of the [`PointerTable`](crate::PointerTable) | Read, or also write, its buffers |
///
/// A launch also takes an `Option` of a buffer or view, where `None` is a null pointer.
///
/// A type of your own can be an argument too, such as a struct that holds pointers:
///
/// ```
/// use cuda_safe::{ArgUses, ArgValue, KernelArg, prelude::*};
///
/// /// `struct Matrix { float* data; size_t rows, columns; };`
/// struct Matrix {
///     data: DeviceBuffer<f32>,
///     shape: [u64; 2],
/// }
///
/// // SAFETY: its one pointer is to `data`, which is declared as written.
/// unsafe impl KernelArg for &mut Matrix {
///     fn value(&self) -> ArgValue<'_> {
///         ArgValue::new([self.data.as_raw(), self.shape[0], self.shape[1]])
///     }
///
///     fn uses<'a>(&'a self, uses: &mut ArgUses<'a>) {
///         uses.write(&self.data);
///     }
/// }
/// ```
///
/// # Safety
///
/// [`uses`](Self::uses) declares all the memory of this crate's that a kernel may reach through
/// [`value`](Self::value), and as written if the kernel may write it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be passed to a kernel",
    note = "a kernel takes plain values (`bytemuck::Pod` or `bool`), `&buffer`, `&mut buffer` and views",
    note = "copy the host's data to a `DeviceBuffer` first, or implement `KernelArg` for a type of your own"
)]
pub unsafe trait KernelArg {
    /// The bytes of the kernel's parameter.
    fn value(&self) -> ArgValue<'_>;

    /// Declares the memory behind the pointers in the value.
    fn uses<'a>(&'a self, uses: &mut ArgUses<'a>);
}

/// The bytes of one [`KernelArg`].
#[derive(Debug)]
pub struct ArgValue<'a>(Bytes<'a>);

#[derive(Debug)]
enum Bytes<'a> {
    Borrowed(&'a [u8]),
    Address(u64),
    Owned(SmallVec<[u8; 128]>),
}

impl<'a> ArgValue<'a> {
    /// A value that is made for the launch. One of up to 128 bytes needs no allocation.
    #[inline]
    pub fn new(value: impl NoUninit) -> Self {
        Self(Bytes::Owned(SmallVec::from_slice(bytemuck::bytes_of(&value))))
    }

    /// A value that the argument holds.
    #[inline]
    pub fn borrowed(value: &'a impl NoUninit) -> Self {
        Self(Bytes::Borrowed(bytemuck::bytes_of(value)))
    }

    #[inline]
    pub(crate) fn address(address: u64) -> Self {
        Self(Bytes::Address(address))
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        match &self.0 {
            Bytes::Borrowed(bytes) => bytes,
            Bytes::Address(address) => bytemuck::bytes_of(address),
            Bytes::Owned(bytes) => bytes,
        }
    }
}

/// The memory that a launch uses, to which each [`KernelArg`] adds its own.
pub struct ArgUses<'a> {
    pub(crate) list: SmallVec<[Use<'a>; 32]>,
    /// Some of it is a table, whose buffers are not in the list.
    pub(crate) has_tables: bool,
    /// Some of it comes from a tensor map, which doesn't borrow its buffer.
    pub(crate) has_maps: bool,
}

impl<'a> ArgUses<'a> {
    #[inline]
    pub(crate) fn new() -> Self {
        Self { list: SmallVec::new(), has_tables: false, has_maps: false }
    }

    /// The kernel reads `buffer`.
    #[inline]
    pub fn read(&mut self, buffer: &'a (impl Buffer + ?Sized)) {
        self.add(Use::read(buffer));
    }

    /// The kernel writes `buffer`, and perhaps reads it.
    #[inline]
    pub fn write(&mut self, buffer: &'a (impl BufferMut + ?Sized)) {
        self.add(Use { access: Access::Write, ..Use::read(buffer) });
    }

    #[inline]
    pub(crate) fn add(&mut self, used: Use<'a>) {
        self.list.push(used);
    }

    /// Refuses what the borrow checker would, if a tensor map borrowed its buffer, and if no memory
    /// had two addresses.
    #[inline]
    pub(crate) fn ensure_no_race(&self) -> CudaResult<()> {
        if self.has_maps || have_aliases() { self.compare_all() } else { Ok(()) }
    }

    #[inline(never)]
    fn compare_all(&self) -> CudaResult<()> {
        for (place, used) in self.list.iter().enumerate() {
            if self.list[..place].iter().any(|other| used.races_with(other)) {
                refuse!(
                    InvalidValue,
                    "a launch would race with itself: a tensor map or a second mapping overlaps \
                     another of its arguments at {:#x}, and one of the two is written",
                    used.address
                );
            }
        }
        Ok(())
    }
}

impl fmt::Debug for ArgUses<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.list.fmt(f)
    }
}

// SAFETY: a plain value is no use of memory.
#[diagnostic::do_not_recommend]
unsafe impl<T: NoUninit> KernelArg for T {
    #[inline]
    fn value(&self) -> ArgValue<'_> {
        ArgValue::borrowed(self)
    }

    #[inline]
    fn uses<'a>(&'a self, _: &mut ArgUses<'a>) {}
}

// SAFETY: the address is that of the use.
unsafe impl KernelArg for Use<'_> {
    #[inline]
    fn value(&self) -> ArgValue<'_> {
        ArgValue::address(self.address)
    }

    #[inline]
    fn uses<'a>(&'a self, uses: &mut ArgUses<'a>) {
        uses.add(*self);
    }
}

/// Makes `&buffer` and `&mut buffer` arguments. One impl over every `Buffer` would collide with the
/// one over every plain value, so generic code learns of these by [`Implies`].
macro_rules! buffer_argument {
    ($(<$element:ident>)? for $buffer:ty) => {
        $crate::memory::buffer_argument!(read $(<$element>)? for &$buffer);
        $crate::memory::buffer_argument!(write $(<$element>)? for &mut $buffer);
    };
    ($access:ident $(<$element:ident>)? for $argument:ty) => {
        // SAFETY: the address is that of the buffer that it declares.
        unsafe impl $(<$element: Pod>)? $crate::memory::KernelArg for $argument {
            #[inline]
            fn value(&self) -> $crate::memory::ArgValue<'_> {
                $crate::memory::ArgValue::address(self.as_raw())
            }

            #[inline]
            fn uses<'a>(&'a self, uses: &mut $crate::memory::ArgUses<'a>) {
                use $crate::memory::Itself as _;
                uses.$access(self.itself());
            }
        }
    };
}

pub(crate) use buffer_argument;

/// Lets a method call find the buffer behind any references.
pub(crate) trait Itself: Buffer {
    #[inline]
    fn itself(&self) -> &Self {
        self
    }
}

impl<B: Buffer> Itself for B {}

buffer_argument!(<T> for DeviceBuffer<T>);
buffer_argument!(<T> for PinnedBuffer<T>);
buffer_argument!(<T> for ManagedBuffer<T>);
buffer_argument!(<T> for ViewMut<'_, T>);
buffer_argument!(write <T> for ViewMut<'_, T>);
buffer_argument!(read <T> for View<'_, T>);
buffer_argument!(read <T> for &View<'_, T>);

/// As a supertrait, `Implies<T, Is: Bound>` gives every user of the trait the bound `T: Bound`,
/// which a `where` clause on the trait would make each of them repeat.
pub trait Implies<T>: Same<T, Is = T> {}

pub trait Same<T> {
    type Is;
}

impl<S: ?Sized, T> Implies<T> for S {}

impl<S: ?Sized, T> Same<T> for S {
    type Is = T;
}
