//! Drops that come at a time when the driver can't be called, or a lock is held.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};

use super::{Job, is_forked};
use crate::error::{CudaResult, ErrorCode};

struct Drops {
    is_restricted: Cell<bool>,
    deferrals: Cell<usize>,
    deferred: RefCell<ManuallyDrop<Vec<Job>>>,
}

impl Drops {
    const fn new() -> Self {
        let deferred = RefCell::new(ManuallyDrop::new(Vec::new()));
        Self { is_restricted: Cell::new(false), deferrals: Cell::new(0), deferred }
    }

    #[inline]
    fn must_defer(&self) -> bool {
        self.is_restricted.get() || self.deferrals.get() > 0
    }
}

// It has no destructor, so it can be used from other thread-locals' destructors.
#[cfg(not(all(test, cuda_safe_loom)))]
thread_local!(static DROPS: Drops = const { Drops::new() });
#[cfg(all(test, cuda_safe_loom))]
loom::thread_local!(static DROPS: Drops = Drops::new());

#[inline]
pub(super) fn is_restricted() -> bool {
    DROPS.with(|drops| drops.is_restricted.get())
}

/// While it lives, this thread's calls to the crate fail and its drops are put off.
pub(crate) struct Restriction(PhantomData<*const ()>);

impl Restriction {
    pub(crate) fn begin() -> Self {
        DROPS.with(|drops| drops.is_restricted.set(true));
        Self(PhantomData)
    }
}

impl Drop for Restriction {
    fn drop(&mut self) {
        DROPS.with(|drops| drops.is_restricted.set(false));
    }
}

/// While it lives, this thread's drops are put off. The outermost one runs them when it ends.
pub(crate) struct DeferDrops(PhantomData<*const ()>);

impl DeferDrops {
    #[inline]
    pub(crate) fn begin() -> Self {
        DROPS.with(|drops| drops.deferrals.update(|count| count + 1));
        Self(PhantomData)
    }
}

impl Drop for DeferDrops {
    #[inline]
    fn drop(&mut self) {
        let is_due = DROPS.with(|drops| {
            drops.deferrals.update(|count| count - 1);
            !drops.deferred.borrow().is_empty() && !drops.must_defer()
        });
        if is_due {
            take_deferred().into_iter().for_each(|run| run());
        }
    }
}

/// The drops that this thread has put off.
#[cold]
pub(super) fn take_deferred() -> Vec<Job> {
    DROPS.with(|drops| mem::take(&mut **drops.deferred.borrow_mut()))
}

/// Runs a destructor's body: now if it may, later if drops are being put off, never after a fork.
#[inline]
pub(crate) fn when_allowed(body: impl FnOnce() + Send + 'static) {
    if is_forked() {
        mem::forget(body);
    } else if DROPS.with(Drops::must_defer) {
        DROPS.with(|drops| drops.deferred.borrow_mut().push(Box::new(body)));
    } else {
        body();
    }
}

/// Runs a step of cleaning up, logs its failure, and says whether it worked.
#[inline]
pub(crate) fn quietly(doing: &str, step: impl FnOnce() -> CudaResult<()>) -> bool {
    let outcome = step();
    // At exit the driver may have shut down first, and has then freed everything.
    if let Err(error) = &outcome
        && error.driver_code() != Some(ErrorCode::Deinitialized)
    {
        log::warn!(target: "cuda_safe", "{doing} failed: {error:?}");
    }
    outcome.is_ok()
}
