//! The locks and atomics of the ordering core, which the model check replaces with loom's. Any lock
//! that is held around one of these must be one too.

use std::sync::TryLockError;

#[cfg(not(all(test, cuda_safe_loom)))]
pub(crate) use {
    crate::util::lock,
    std::sync::{Mutex, MutexGuard, atomic},
    std::thread::yield_now,
};

#[cfg(all(test, cuda_safe_loom))]
pub(crate) use loom::{
    sync::{Mutex, MutexGuard, atomic},
    thread::yield_now,
};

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

/// Waits for something that another thread is about to do, and doesn't announce.
pub(crate) fn wait_until(condition: impl Fn() -> bool) {
    let mut rounds = 0_u32;
    while !condition() {
        rounds = rounds.saturating_add(1);
        if cfg!(test) || rounds < 200 {
            yield_now();
        } else {
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
    }
}
