//! Work that ended without its results, as an aborted collective does. The driver reports such work
//! as a success, and later work carries its output anywhere, to other GPUs too. So from then on
//! every call fails that would show the caller a result, or tell that work has ended.
//!
//! Our own waits go on working, so memory is still freed.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use crate::error::{CudaError, CudaResult};
use crate::util::lock;

static IS_POISONED: AtomicBool = AtomicBool::new(false);
static FIRST: Mutex<Option<CudaError>> = Mutex::new(None);
static LOOK: OnceLock<fn()> = OnceLock::new();

/// Has `look` called before a result is shown, to find a failure that nobody has noticed yet.
#[cfg(feature = "nccl")]
pub(crate) fn before_each_result(look: fn()) {
    LOOK.get_or_init(|| look);
}

/// Comes before the work is told to end. `None` clears it.
#[cfg(feature = "nccl")]
pub(crate) fn set_poison(error: Option<CudaError>) {
    let mut first = lock(&FIRST);
    *first = error.map(|error| first.take().unwrap_or(error));
    IS_POISONED.store(first.is_some(), SeqCst);
}

/// Comes after a wait whose end the caller will learn of.
#[inline]
pub(crate) fn ensure_unpoisoned() -> CudaResult<()> {
    #[cold]
    fn first() -> CudaResult<()> {
        lock(&FIRST).clone().map_or(Ok(()), Err)
    }
    if cfg!(feature = "nccl")
        && let Some(look) = LOOK.get()
    {
        look();
    }
    if cfg!(feature = "nccl") && IS_POISONED.load(SeqCst) { first() } else { Ok(()) }
}
