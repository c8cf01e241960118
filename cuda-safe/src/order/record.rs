//! Who used some memory last, and which of its bytes the host holds.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use super::capture::if_capturing;
use super::marking::RecordCredit;
use super::{Access, History, Pending, Timeline, Use};
use crate::context::Context;
use crate::error::{CudaResult, refuse};
use crate::runtime::{DeferDrops, ensure_unpoisoned, ensure_usable, is_forked};
use crate::sync::{Mutex, MutexGuard, lock};

#[cfg(not(all(test, cuda_safe_loom)))]
static RECORDS: Mutex<()> = Mutex::new(());
#[cfg(all(test, cuda_safe_loom))]
loom::lazy_static!(static ref RECORDS: Mutex<()> = Mutex::new(()););

/// The lock of every record. One lock costs an operation less than one for each buffer would, and
/// makes it atomic.
pub(super) struct Records {
    _lock: MutexGuard<'static, ()>,
    /// A record may be the last holder of a timeline.
    _drops: DeferDrops,
}

impl Records {
    #[inline]
    pub(super) fn lock() -> Self {
        Self { _drops: DeferDrops::begin(), _lock: lock(&RECORDS) }
    }

    #[inline]
    pub(super) fn open<'a>(&'a mut self, record: &'a Record) -> &'a mut State {
        // SAFETY: the lock keeps other threads from every record, and its borrow this thread.
        unsafe { &mut *record.0.get() }
    }

    /// Refuses a use that work in `context` may not make now.
    #[inline(always)]
    pub(super) fn admit(&mut self, context: &Context, used: &Use<'_>) -> CudaResult<Admitted> {
        let (record, origin) = used.resource.admit(context, used)?;
        let (state, bytes) = (self.open(record), used.bytes_from(origin));
        if !state.holds.is_empty() {
            ensure_not_held(&state.holds, &bytes, used.access)?;
        }
        let access = state.effective(used.access);
        Ok(Admitted { record: ptr::from_ref(record), bytes, access })
    }
}

/// A use that may be made, with no borrow of its record.
pub(super) struct Admitted {
    pub(super) record: *const Record,
    pub(super) bytes: Range<usize>,
    pub(super) access: Access,
}

// SAFETY: a record is `Sync`.
unsafe impl Send for Admitted {}

/// Its bytes are numbered by [`Use::locate`].
#[derive(Default)]
pub(crate) struct Record(UnsafeCell<State>);

// SAFETY: a shared record is reached only through `Records`, and its state is `Send`.
unsafe impl Sync for Record {}

#[derive(Default)]
pub(super) struct State {
    pub(super) history: History<Arc<Timeline>>,
    pub(super) credit: RecordCredit,
    /// The host's guards.
    holds: Vec<(Range<usize>, Access)>,
    every_use_writes: bool,
}

fn conflict(one: &(Range<usize>, Access), bytes: &Range<usize>, access: Access) -> bool {
    one.0.start.max(bytes.start) < one.0.end.min(bytes.end) && one.1.max(access) == Access::Write
}

#[cold]
fn ensure_not_held(
    holds: &[(Range<usize>, Access)],
    bytes: &Range<usize>,
    access: Access,
) -> CudaResult<()> {
    if holds.iter().any(|hold| conflict(hold, bytes, access)) {
        refuse!(
            IllegalState,
            "the host holds a guard on this memory: drop the guard first (after a forgotten one, take \
             and drop a `write` guard)"
        );
    }
    Ok(())
}

impl State {
    #[inline]
    fn effective(&self, access: Access) -> Access {
        if self.every_use_writes { Access::Write } else { access }
    }

    #[inline]
    fn pending(&self, bytes: &Range<usize>, access: Access) -> Pending {
        Pending::gather(|add| self.history.conflicts(bytes, self.effective(access), add))
    }

    #[inline]
    fn inherit(&mut self, bytes: &Range<usize>, work: &Pending) {
        for point in work.points() {
            self.history.note(bytes, Access::Write, (&point.lane, point.number), |_: &_| false);
        }
    }
}

impl Record {
    /// Every byte that a record can have.
    pub(crate) const ALL: Range<usize> = 0..usize::MAX;

    /// The record of memory that has just these bytes, and is ready once `work` has run.
    #[inline]
    pub(crate) fn ready_after(bytes: Range<usize>, work: &Pending) -> Self {
        let mut state = State { history: History::within(bytes.clone()), ..State::default() };
        state.inherit(&bytes, work);
        Self(UnsafeCell::new(state))
    }

    /// Puts every later use of `bytes` behind `work` too.
    pub(crate) fn inherit(&self, bytes: Range<usize>, work: &Pending) {
        Records::lock().open(self).inherit(&bytes, work);
    }

    /// All the work that uses `bytes`.
    pub(crate) fn pending(&self, bytes: Range<usize>) -> Pending {
        Records::lock().open(self).pending(&bytes, Access::Write)
    }

    /// All the work that uses memory which is being dropped.
    #[inline]
    pub(crate) fn last_uses(&mut self) -> Pending {
        self.0.get_mut().pending(&Self::ALL, Access::Write)
    }

    /// From now on every use counts as a write, and so follows all those before it.
    pub(crate) fn count_every_use_as_a_write(&self) {
        Records::lock().open(self).every_use_writes = true;
    }

    /// What an `access` counts as.
    pub(crate) fn effective(&self, access: Access) -> Access {
        Records::lock().open(self).effective(access)
    }
}

impl Use<'_> {
    /// Waits on the host for the work that this use must follow.
    pub(crate) fn wait(&self) -> CudaResult<()> {
        self.change_and_wait(|_, _| ())
    }

    /// Lets the host make this use: conflicting work is refused from now until
    /// [`release`](Self::release), and earlier work is waited for. The caller's borrow shows that
    /// any conflicting hold is one that was forgotten.
    pub(crate) fn hold(&self) -> CudaResult<()> {
        let mut is_held = false;
        let waited = self.change_and_wait(|state, bytes| {
            state.holds.retain(|hold| !conflict(hold, bytes, self.access));
            state.holds.push((bytes.clone(), self.access));
            is_held = true;
        });
        waited.inspect_err(|_| _ = is_held.then(|| self.release()))
    }

    pub(crate) fn release(&self) {
        if !is_forked() {
            let ((record, bytes), mut records) = (self.locate(), Records::lock());
            let (holds, ours) = (&mut records.open(record).holds, (bytes, self.access));
            holds.iter().position(|hold| *hold == ours).map(|at| holds.swap_remove(at));
        }
    }

    /// Readies these bytes to be used in parts, so that no part waits for another's first use.
    pub(crate) fn prepare_split(&self) {
        if ensure_usable().is_ok() {
            let (record, bytes) = self.locate();
            let pending = record.pending(bytes);
            pending.points().iter().for_each(|point| point.lane.mark_for_split(point.number));
        }
    }

    fn change_and_wait(&self, change: impl FnOnce(&mut State, &Range<usize>)) -> CudaResult<()> {
        ensure_usable()?;
        if_capturing(|capture| capture.ensure_unused(*self)).unwrap_or(Ok(()))?;
        let ((record, bytes), mut records) = (self.locate(), Records::lock());
        let state = records.open(record);
        change(state, &bytes);
        let pending = state.pending(&bytes, self.access);
        if !pending.points().is_empty() {
            state.credit.note_hand_over();
        }
        drop(records);
        pending.points().iter().for_each(|point| point.lane.credit.note_hand_over());
        pending.wait().and_then(|()| ensure_unpoisoned())
    }
}
