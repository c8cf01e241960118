//! Holds the process's exit until the watchdogs have left NCCL, which crashes if it is closing a
//! communicator while its own destructors run.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::link::GRACE;
use crate::runtime::is_forked;

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static HOLDS: AtomicUsize = AtomicUsize::new(0);

/// While one lives the exit waits, for [`GRACE`] at most.
pub(super) struct Hold(());

impl Hold {
    pub(super) fn new() -> Self {
        HOLDS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        HOLDS.fetch_sub(1, SeqCst);
    }
}

pub(super) fn is_exiting() -> bool {
    IS_EXITING.load(SeqCst)
}

/// Comes after NCCL has started, since the hooks that are registered last run first.
pub(super) fn register() {
    extern "C" fn wait() {
        let start = Instant::now();
        IS_EXITING.store(true, SeqCst);
        while HOLDS.load(SeqCst) > 0 && !is_forked() && start.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(1));
        }
    }
    static ONCE: Once = Once::new();
    // SAFETY: the hook touches only statics that have no destructors.
    ONCE.call_once(|| _ = unsafe { libc::atexit(wait) });
}
