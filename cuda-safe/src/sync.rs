//! The locks of the ordering core, which the model check replaces with loom's. Any lock
//! that is held around one of these must be one too.

use std::sync::TryLockError;

#[cfg(not(all(test, cuda_safe_loom)))]
pub(crate) use {
    crate::util::lock,
    std::sync::{Condvar, Mutex, MutexGuard},
};

#[cfg(all(test, cuda_safe_loom))]
pub(crate) use loom::sync::{Condvar, Mutex, MutexGuard};

#[cfg(all(test, cuda_safe_loom))]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

/// As [`lock`], unless another thread has it.
#[inline]
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poison)) => Some(poison.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}
