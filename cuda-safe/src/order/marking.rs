//! When to mark a stream before anyone has asked. No result depends on it, only how long waits are.
//!
//! A mark after every operation would slow launches down. A mark that is made when another stream
//! needs it stands for all that has been queued since. So a stream is marked before an operation
//! that may hold it up for long, and after one that uses memory which has changed streams lately.
//! New memory has no such past, so a stream that has handed memory over lately gets some marks too.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use super::Timeline;
use crate::error::CudaResult;

/// A hand-over earns this many marks. A new stream starts with them.
const MARKS: u32 = 16;
/// The first marks are spent on the next operations. These last ones are kept for operations that
/// begin a burst: those that follow a wait by their thread, or its use of another stream.
const KEPT_FOR_BURSTS: u32 = 8;

/// Memory that has been handed over earns a mark after each of this many uses.
const MARKED_USES: u16 = 256;

// The timeline that this thread queued on last, or 0 if it has waited since.
thread_local!(static LAST_USED: Cell<u64> = const { Cell::new(0) });

/// The marks that a stream may still make in advance.
pub(super) struct Credit {
    marks: AtomicU32,
    /// Whether any stream of the context has handed memory over. Until then, none makes an event.
    has_shared: Arc<AtomicBool>,
}

impl Credit {
    pub(super) fn new(has_shared: &Arc<AtomicBool>) -> Self {
        Self { marks: AtomicU32::new(MARKS), has_shared: Arc::clone(has_shared) }
    }

    /// The stream's work was waited for, or waited for another's.
    pub(super) fn note_hand_over(&self) {
        self.marks.store(MARKS, Relaxed);
        self.has_shared.store(true, Relaxed);
    }

    /// Takes one mark, if more than `kept` are left.
    fn spend(&self, kept: u32) -> bool {
        self.marks.fetch_update(Relaxed, Relaxed, |left| (left > kept).then(|| left - 1)).is_ok()
    }
}

/// The marks that one record's uses may still ask for.
#[derive(Default)]
pub(super) struct RecordCredit(u16);

impl RecordCredit {
    pub(super) fn note_hand_over(&mut self) {
        self.0 = MARKED_USES;
    }

    #[inline]
    pub(super) fn spend(&mut self) -> bool {
        self.0.checked_sub(1).map(|left| self.0 = left).is_some()
    }
}

/// Ends this thread's burst.
pub(crate) fn note_wait() {
    LAST_USED.set(0);
}

impl Timeline {
    /// Comes before each operation of the caller's, under the turn.
    #[inline]
    pub(super) fn mark_in_advance(&self, is_needed: bool) -> CudaResult<()> {
        let kept = if LAST_USED.replace(self.id) == self.id { KEPT_FOR_BURSTS } else { 0 };
        if is_needed {
            return self.mark(self.last());
        }
        if self.credit.marks.load(Relaxed) > kept { self.spend_a_mark(kept) } else { Ok(()) }
    }

    #[cold]
    fn spend_a_mark(&self, kept: u32) -> CudaResult<()> {
        if self.is_marked(self.last()) || !self.credit.spend(kept) {
            return Ok(());
        }
        // A query is no event, and is as good if the work has ended.
        if self.credit.has_shared.load(Relaxed) {
            self.mark(self.last())
        } else {
            self.query().map(drop)
        }
    }

    /// Memory that the operation used is being split, most likely for other streams.
    pub(super) fn mark_for_split(&self, number: u64) {
        if number <= self.last() && !self.is_marked(number) && self.credit.spend(0) {
            _ = self.mark_for(number);
        }
    }
}
