//! Work that ended without its results, as an aborted collective does. The driver reports such work
//! as a success, and later work carries its output anywhere, to other GPUs too. So from then on
//! every call fails that would show the caller a result, or tell that work has ended.
//!
//! Our own waits go on working, so memory is still freed.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::error::{CudaError, CudaResult};
use crate::util::lock;

static IS_POISONED: AtomicBool = AtomicBool::new(false);
static FIRST: Mutex<Option<CudaError>> = Mutex::new(None);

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
    if cfg!(feature = "nccl") && IS_POISONED.load(SeqCst) { first() } else { Ok(()) }
}
