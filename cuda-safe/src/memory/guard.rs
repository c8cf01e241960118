//! The host's access to memory that the GPU can also reach.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;

use bytemuck::Pod;

use super::Span;
use super::alloc::HostBlock;
use crate::error::{CudaResult, refuse};
use crate::order::{Access, Use};

/// The host's shared access to a buffer or view, as a slice. While it lives, work that would write
/// those elements is refused.
pub struct ReadGuard<'a, T> {
    elements: Elements<'a, T>,
    borrow: PhantomData<&'a [T]>,
}

/// The host's sole access to a buffer or view, as a slice. While it lives, work that would use
/// those elements is refused.
pub struct WriteGuard<'a, T> {
    elements: Elements<'a, T>,
    borrow: PhantomData<&'a mut [T]>,
}

// Like the slices that they stand for.
impl<T: RefUnwindSafe> UnwindSafe for ReadGuard<'_, T> {}
impl<T: RefUnwindSafe> RefUnwindSafe for ReadGuard<'_, T> {}
impl<T: RefUnwindSafe> RefUnwindSafe for WriteGuard<'_, T> {}

/// A hold on some bytes, and their elements. A reference in their place would be promised to the
/// compiler until the end of any function that took the guard, even one that dropped it.
struct Elements<'a, T> {
    slice: NonNull<[T]>,
    used: Use<'a>,
}

// SAFETY: the guard's `borrow` says on which threads the elements may be used.
unsafe impl<T> Send for Elements<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Elements<'_, T> {}

impl<'a, T> Elements<'a, T> {
    fn hold(span: Span<'a>, access: Access) -> CudaResult<Self> {
        let (used, len) = (span.used::<T>(access), span.extent.len);
        let Some(memory) = (&**span.resource as &dyn Any).downcast_ref::<HostBlock>() else {
            refuse!(
                NotSupported,
                "a guard needs pinned or managed memory: copy device memory to the host, as by \
                 `to_vec`"
            );
        };
        used.hold()?;
        let start = NonNull::new(memory.host(used.address).cast()).filter(|_| used.bytes > 0);
        let slice = NonNull::slice_from_raw_parts(start.unwrap_or(NonNull::dangling()), len);
        Ok(Self { slice, used })
    }

    fn get(&self) -> &[T] {
        // SAFETY: the elements are initialised, and the hold keeps every writer away.
        unsafe { self.slice.as_ref() }
    }
}

impl<T> Drop for Elements<'_, T> {
    fn drop(&mut self) {
        self.used.release();
    }
}

impl<'a, T: Pod> ReadGuard<'a, T> {
    pub(super) fn new(span: Span<'a>) -> CudaResult<Self> {
        Ok(Self { elements: Elements::hold(span, Access::Read)?, borrow: PhantomData })
    }
}

impl<'a, T: Pod> WriteGuard<'a, T> {
    /// The span comes from a buffer that is borrowed mutably for `'a`.
    pub(super) fn new(span: Span<'a>) -> CudaResult<Self> {
        Ok(Self { elements: Elements::hold(span, Access::Write)?, borrow: PhantomData })
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.elements.get()
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.elements.get()
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the borrow keeps the rest of the host away, and the hold the GPU.
        unsafe { self.elements.slice.as_mut() }
    }
}

impl<T: fmt::Debug> fmt::Debug for ReadGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: fmt::Debug> fmt::Debug for WriteGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
