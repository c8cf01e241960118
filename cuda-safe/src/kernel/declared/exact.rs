//! Whole numbers whose arithmetic is right, or is known to have failed.

use std::cell::Cell;
use std::cmp::Ordering;
use std::convert::Infallible;
use std::{fmt, ops};

use crate::kernel::Dim3;

pub(super) const NO_VALUE: &str = "divides by zero, or makes a number that is out of range";

// Whether some arithmetic of the expression that is being evaluated had no result.
thread_local!(static HAS_FAILED: Cell<bool> = const { Cell::new(false) });

/// The value of an expression, unless any of its arithmetic had no result.
#[inline(always)]
pub(super) fn evaluate<R>(expression: impl FnOnce() -> R) -> Option<R> {
    let outer = HAS_FAILED.replace(false);
    let value = expression();
    (!HAS_FAILED.replace(outer)).then_some(value)
}

#[inline]
fn or_fail<T: Default>(result: Option<T>) -> T {
    result.unwrap_or_else(|| {
        HAS_FAILED.set(true);
        T::default()
    })
}

/// A length or an integer argument, as the relations and the geometry of a
/// [declared kernel](crate::kernel!) see it.
///
/// It has `+`, `-`, `*`, `/` and `%` with any integer type, and comparisons where it is on the left.
/// It has 128 bits and a sign, and never wraps: a result that doesn't exist, or doesn't fit where it
/// is put, refuses the call. It goes as it is into [`Launch::new`](crate::Launch::new) and
/// [`Launch::elements`](crate::Launch::elements), and by [`get`](Self::get) anywhere else.
#[derive(Clone, Copy, Debug)]
pub struct Exact(i128);

impl Exact {
    /// It as an ordinary integer. If it doesn't fit, the call is refused.
    #[inline]
    pub fn get<T: TryFrom<i128> + Default>(self) -> T {
        or_fail(self.0.try_into().ok())
    }

    /// The quotient, rounded up.
    #[inline]
    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        let (quotient, rest) = (self / divisor, self % divisor);
        quotient + u8::from(rest != 0 && (rest > 0) == (divisor > 0))
    }

    /// The least multiple of `step` that is no less.
    #[inline]
    pub fn next_multiple_of(self, step: impl Into<Self>) -> Self {
        let step = step.into();
        self.div_ceil(step) * step
    }

    /// Whether `step` divides it. Only 0 is a multiple of 0.
    #[inline]
    pub fn is_multiple_of(self, step: impl Into<Self>) -> bool {
        let step = step.into();
        if step == 0 { self == 0 } else { self % step == 0 }
    }

    /// Whether it is 1, 2, 4 or the like.
    #[inline]
    pub fn is_power_of_two(self) -> bool {
        u128::try_from(self.0).is_ok_and(u128::is_power_of_two)
    }

    /// The lesser of the two.
    #[inline]
    pub fn min(self, other: impl Into<Self>) -> Self {
        Self(self.0.min(other.into().0))
    }

    /// The greater of the two.
    #[inline]
    pub fn max(self, other: impl Into<Self>) -> Self {
        Self(self.0.max(other.into().0))
    }
}

impl<T: Into<Exact> + Copy> PartialEq<T> for Exact {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        self.0 == (*other).into().0
    }
}

impl<T: Into<Exact> + Copy> PartialOrd<T> for Exact {
    #[inline]
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        Some(self.0.cmp(&(*other).into().0))
    }
}

impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Gives a macro the integer types after its own arguments.
macro_rules! with_integers {
    ($then:ident!($($argument:tt)*)) => {
        $then!($($argument)* u8 u16 u32 u64 usize i8 i16 i32 i64 isize);
    };
}

pub(super) use with_integers;

macro_rules! conversions {
    ($($integer:ident)*) => {$(
        impl From<$integer> for Exact {
            #[inline]
            fn from(number: $integer) -> Self {
                Self(number as i128)
            }
        }
    )*};
}

macro_rules! operator {
    ($trait:ident $method:ident $checked:ident: $($integer:ident)*) => {
        impl<T: Into<Exact>> ops::$trait<T> for Exact {
            type Output = Self;

            #[inline]
            fn $method(self, other: T) -> Self {
                Self(or_fail(self.0.$checked(other.into().0)))
            }
        }
        $(impl ops::$trait<Exact> for $integer {
            type Output = Exact;

            #[inline]
            fn $method(self, other: Exact) -> Exact {
                Exact::from(self).$method(other)
            }
        })*
    };
}

with_integers!(conversions!());
with_integers!(operator!(Add add checked_add:));
with_integers!(operator!(Sub sub checked_sub:));
with_integers!(operator!(Mul mul checked_mul:));
with_integers!(operator!(Div div checked_div:));
with_integers!(operator!(Rem rem checked_rem:));

/// For `Launch::elements`. A negative number refuses the call.
#[expect(clippy::infallible_try_from, reason = "`From` would get in the way of callers' inference")]
impl TryFrom<Exact> for u64 {
    type Error = Infallible;

    #[inline]
    fn try_from(number: Exact) -> Result<Self, Infallible> {
        Ok(number.get())
    }
}

impl From<Exact> for Dim3 {
    #[inline]
    fn from(x: Exact) -> Self {
        x.get::<u32>().into()
    }
}

macro_rules! extents {
    ($(($($axis:ident: $type:ty),*))*) => {$(
        impl From<($($type),*)> for Dim3 {
            #[inline]
            fn from(($($axis),*): ($($type),*)) -> Self {
                ($(Exact::from($axis).get::<u32>()),*).into()
            }
        }
    )*};
}

extents! {
    (x: Exact, y: Exact) (x: Exact, y: u32) (x: u32, y: Exact)
    (x: Exact, y: Exact, z: Exact) (x: Exact, y: Exact, z: u32) (x: Exact, y: u32, z: Exact)
    (x: u32, y: Exact, z: Exact) (x: Exact, y: u32, z: u32) (x: u32, y: Exact, z: u32)
    (x: u32, y: u32, z: Exact)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_is_upwards_whatever_the_signs() {
        for (number, divisor) in (-7..=7).flat_map(|n| [-3, -1, 1, 3].map(|d| (n, d))) {
            let right = (f64::from(number) / f64::from(divisor)).ceil() as i32;
            assert_eq!(evaluate(|| Exact::from(number).div_ceil(divisor).get()), Some(right));
        }
    }

    #[test]
    fn a_failure_anywhere_fails_the_whole_expression_and_no_later_one() {
        let most = Exact::from(u64::MAX);
        assert_eq!(evaluate(|| most * most != 1), None);
        assert_eq!(evaluate(|| most / 0 < 5), None);
        assert_eq!(evaluate(|| (most + 1).get::<u64>()), None);
        assert_eq!(evaluate(|| 2 * most - most == u64::MAX), Some(true));
    }
}
