//! Small tools that every layer uses.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// Locks without regard to poison: what our locks guard is whole wherever a caller's code runs.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// At most one value of each type, by which a higher layer keeps its state in a lower one's object.
/// Reading takes no lock.
#[derive(Default)]
pub(crate) struct Locals(OnceLock<Box<(Box<dyn Any + Send + Sync>, Locals)>>);

// The values are ours, and like what our locks guard they are whole wherever a caller's code runs.
impl UnwindSafe for Locals {}
impl RefUnwindSafe for Locals {}

impl Locals {
    #[inline]
    pub(crate) fn get<T: Any>(&self) -> Option<&T> {
        let (first, rest) = &**self.0.get()?;
        first.downcast_ref().or_else(|| rest.get())
    }

    /// The `T` that is there, or else `value`, which is put there.
    #[cold]
    pub(crate) fn insert<T: Any + Send + Sync>(&self, value: T) -> &T {
        let (mut locals, mut value) = (self, Some(Box::new(value) as Box<dyn Any + Send + Sync>));
        loop {
            let node = || Box::new((value.take().unwrap_or(Box::new(())), Self::default()));
            let (first, rest) = &**locals.0.get_or_init(node);
            match first.downcast_ref() {
                Some(found) => return found,
                None => locals = rest,
            }
        }
    }
}

/// One of the driver's handles, which are pointers in C but names to us.
#[derive(Debug)]
pub(crate) struct Handle<T>(*mut T);

// SAFETY: a handle is never dereferenced, and the driver takes it from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    pub(crate) fn new(raw: *mut T) -> Self {
        Self(raw)
    }

    #[inline]
    pub(crate) fn get(self) -> *mut T {
        self.0
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Handle<T> {}

impl<T> Hash for Handle<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

/// Defines an enum whose variants stand for constants of one of the driver's.
macro_rules! driver_enum {
    ($(#[$meta:meta])* $name:ident: $raw:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $constant:ident,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)*
        }

        impl From<$name> for cuda_sys::$raw {
            fn from(value: $name) -> Self {
                match value {
                    $($name::$variant => Self::$constant,)*
                }
            }
        }

        impl TryFrom<cuda_sys::$raw> for $name {
            type Error = $crate::error::CudaError;

            fn try_from(raw: cuda_sys::$raw) -> Result<Self, Self::Error> {
                match raw {
                    $(cuda_sys::$raw::$constant => Ok(Self::$variant),)*
                    _ => $crate::error::refuse!(NotSupported, "{raw:?} has no name in cuda-safe"),
                }
            }
        }
    };
}

pub(crate) use driver_enum;

/// The text that the driver left in a buffer.
pub(crate) fn c_text(buffer: &[u8]) -> String {
    let end = buffer.iter().position(|&byte| byte == 0).unwrap_or(buffer.len());
    String::from_utf8_lossy(&buffer[..end]).trim_end().to_owned()
}
