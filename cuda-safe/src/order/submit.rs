//! Queuing one operation.

use std::borrow::{Borrow, BorrowMut};
use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cuda_sys::Driver;

use super::capture::{is_capturing, with_capture};
use super::record::{Admitted, Records, State};
use super::{Access, Pending, Point, Queue, Timeline, Use};
use crate::context::Context;
use crate::error::{CudaError, CudaResult, ErrorCode, Obstacle, refuse};
use crate::runtime::DeferDrops;
use crate::sync::{MutexGuard, lock, try_lock};

/// A stream remembers its waits for this many other streams.
const MOST_FOLLOWED: usize = if cfg!(test) { 1 } else { 1024 };
/// After this many uses that were already ordered, the driver is asked whether that work has ended.
const REPEATS_BEFORE_ASKING: u32 = 64;

/// What kind of operation is queued.
#[derive(Clone, Copy)]
pub(crate) enum Op<'a> {
    /// Work whose driver calls need the context current.
    Plain,
    /// A launch or a copy, for which the stream alone may do.
    Bare,
    /// Work that may hold the stream up for long: a host closure, a wait or a replay.
    Blocking,
    /// A copy in which the host takes part. Its work waits, so it is left to be [`Queue::alone`] for
    /// each of its calls.
    Staged,
    /// An allocation or the like, which stays out of this thread's capture.
    Housekeeping,
    /// Likewise, but refused with `NotReady` unless the stream is ours, no thread has its turn, and
    /// it already follows this work.
    Behind(&'a Pending),
}

/// What the turn's lock guards. Its lists are kept so that an operation need not allocate.
#[derive(Default)]
pub(super) struct TurnState {
    followed: Followed,
    /// Those of the present operation.
    pub(super) uses: Vec<Admitted>,
    /// Whether the last operation is to be marked before the next.
    wants_mark: bool,
}

#[derive(Default)]
struct Followed {
    /// For other timelines, by id, the last operation that this stream has waited for.
    numbers: BTreeMap<u64, u64>,
    repeats: u32,
    /// The other streams' operations that the present one conflicts with.
    conflicts: Vec<Point>,
}

/// The right to queue one operation.
pub(super) struct Turn<'a> {
    timeline: &'a Arc<Timeline>,
    pub(super) state: MutexGuard<'a, TurnState>,
    /// The operation's number, once it has been admitted.
    number: Option<u64>,
}

impl Queue {
    /// Checks that `context` may make the `uses`, puts the stream behind the earlier ones that they
    /// conflict with, notes them, and calls `work` to queue the operation. A refusal changes nothing.
    #[inline(always)]
    pub(crate) fn submit<'u, R>(
        self: &Arc<Self>,
        context: &Context,
        op: Op<'_>,
        uses: impl Iterator<Item: Borrow<Use<'u>>>,
        work: impl FnOnce(&Driver) -> CudaResult<R>,
    ) -> CudaResult<R> {
        let is_housekeeping = matches!(op, Op::Housekeeping | Op::Behind(_));
        let driver = match op {
            _ if is_housekeeping => context.raw().enter_relaxed(),
            Op::Bare => context.raw().enter_unless(self.timeline.is_ordinary()),
            _ => context.raw().enter(),
        }?;
        let _drops = DeferDrops::begin();
        if is_capturing() && !is_housekeeping {
            return self.submit_captured(context, uses.map(|used| *used.borrow()).collect(), work);
        }
        let mut turn = self.take_turn(&driver, op)?;

        let mut records = Records::lock();
        for used in uses {
            turn.state.uses.push(records.admit(context, used.borrow())?);
        }
        let wanted_mark = !is_housekeeping && mem::take(&mut turn.state.wants_mark);
        let number = turn.begin(records);
        if !is_housekeeping {
            self.last_work.store(number, Relaxed);
            self.timeline.mark_in_advance(wanted_mark || matches!(op, Op::Blocking))?;
        }
        if !turn.state.followed.conflicts.is_empty() && turn.follow_conflicts()? {
            // Only now may the records forget the uses that this one has been put behind.
            turn.note(Records::lock(), number);
        }
        let _alone = if matches!(op, Op::Staged) { None } else { self.timeline.alone() };
        work(&driver)
    }

    #[cold]
    fn submit_captured<R>(
        self: &Arc<Self>,
        context: &Context,
        uses: Vec<Use<'_>>,
        work: impl FnOnce(&Driver) -> CudaResult<R>,
    ) -> CudaResult<R> {
        let (mut work, mut result) = (Some(work), None);
        let mut once = |driver: &Driver| {
            result = work.take().map(|work| work(driver)).transpose()?;
            Ok(())
        };
        with_capture(|capture| capture.submit((self, context), &uses, &mut once))?;
        result.ok_or_else(|| CudaError::new(ErrorCode::IllegalState, "the capture skipped work"))
    }

    #[inline(always)]
    pub(super) fn take_turn(&self, driver: &Driver, op: Op<'_>) -> CudaResult<Turn<'_>> {
        let timeline = &self.timeline;
        let state = if let Op::Behind(work) = op {
            let follows = |all: &Followed| work.points().iter().all(|p| all.has(timeline, p));
            match try_lock(&self.turn) {
                Some(state) if timeline.is_owned() && follows(&state.followed) => state,
                _ => refuse!(NotReady, "the stream would have to wait"),
            }
        } else {
            self.ensure_no_foreign_capture(driver)?;
            lock(&self.turn)
        };
        if self.is_captured() {
            let message = "the stream is in a capture that this work isn't part of";
            return Err(CudaError::obstructed(Obstacle::StreamIsCaptured, message));
        }
        Ok(Turn { timeline, state, number: None })
    }

    /// The operation whose `work` calls this.
    pub(crate) fn present(&self) -> Point {
        Point { lane: Arc::clone(&self.timeline), number: self.timeline.last() + 1 }
    }

    /// Waits for all that is on the stream, from the `work` of an operation that isn't captured.
    /// That operation has not ended until its [`present`](Self::present) point is told so.
    pub(crate) fn wait_within_turn(&self) -> CudaResult<()> {
        self.timeline.synchronize(self.timeline.last())
    }
}

impl Followed {
    #[cold]
    fn note_anew(
        &mut self,
        State { history, credit, .. }: &mut State,
        (bytes, access): (&Range<usize>, Access),
        (own, number): (&Arc<Timeline>, u64),
    ) {
        history.conflicts(bytes, access, |point| {
            if !Arc::ptr_eq(own, &point.lane) && !point.has_ended() {
                self.conflicts.push(point.clone());
                if !self.has(own, point) {
                    credit.note_hand_over();
                }
            }
        });
        history.note(bytes, access, (own, number), |point: &_| self.has(own, point));
    }

    /// Whether the next operation of `own` is sure to run after `point`.
    #[inline]
    fn has(&self, own: &Arc<Timeline>, point: &Point) -> bool {
        Arc::ptr_eq(own, &point.lane)
            || point.has_ended()
            || self.numbers.get(&point.lane.id).is_some_and(|&number| number >= point.number)
    }
}

impl Turn<'_> {
    /// Gives the admitted operation its number, and notes it.
    #[inline]
    fn begin(&mut self, records: Records) -> u64 {
        let number = *self.number.insert(self.timeline.last() + 1);
        self.note(records, number);
        number
    }

    /// As [`begin`](Self::begin), beside other turns. It says whether a mark is wanted first.
    pub(super) fn begin_among(&mut self, records: &mut Records) -> bool {
        let wanted_mark = mem::take(&mut self.state.wants_mark);
        let number = *self.number.insert(self.timeline.last() + 1);
        self.note(records, number);
        wanted_mark
    }

    /// Follows the conflicts, but on the streams whose turns this thread has, only as far as the
    /// operation before the present one.
    pub(super) fn follow_all_but(&mut self, is_held: impl Fn(&Timeline) -> bool) -> CudaResult<()> {
        for point in self.state.followed.conflicts.iter_mut().filter(|point| is_held(&point.lane)) {
            point.number = point.number.min(point.lane.last());
        }
        // The records are not told: noting again would put these uses after the other streams'.
        self.follow_conflicts().map(drop)
    }

    /// Notes the uses in their records, and gathers their conflicts.
    #[inline(never)]
    fn note(&mut self, mut records: impl BorrowMut<Records>, number: u64) {
        let records = records.borrow_mut();
        let (own, TurnState { followed, uses, wants_mark }) = (self.timeline, &mut *self.state);
        for Admitted { record, bytes, access } in uses.iter() {
            // SAFETY: the list is emptied when the turn ends, and until then `submit` has the uses.
            let state = records.open(unsafe { &**record });
            if !state.history.renew(bytes, *access, (own, number)) {
                followed.note_anew(state, (bytes, *access), (own, number));
            }
            *wants_mark |= state.credit.spend();
        }
    }

    /// Makes the stream wait, on the device, for its conflicts. It says whether any needed that.
    #[inline(never)]
    fn follow_conflicts(&mut self) -> CudaResult<bool> {
        let (own, followed, mut waited) = (self.timeline, &mut self.state.followed, false);
        if followed.numbers.len() > MOST_FOLLOWED {
            followed.numbers.clear();
        }
        for point in Pending::from_iter(&followed.conflicts).points() {
            if followed.has(own, point) {
                // Work that nobody waits for on the host would otherwise be met here for ever.
                followed.repeats += 1;
                if followed.repeats % REPEATS_BEFORE_ASKING == 0 {
                    followed.repeats = 0;
                    point.poll();
                }
            } else if let Some((marked, event)) = point.mark()? {
                own.mark(own.last())?;
                let (driver, _alone) = (own.context.enter()?, own.alone());
                // SAFETY: the turn's holder keeps the stream alive.
                unsafe { event.precede(&driver, own.as_raw()) }?;
                followed.numbers.insert(point.lane.id, marked);
                [own, &point.lane].iter().for_each(|stream| stream.credit.note_hand_over());
                waited = true;
            }
        }
        Ok(waited)
    }
}

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.state.uses.clear();
        if !self.state.followed.conflicts.is_empty() {
            self.state.followed.conflicts.clear();
        }
        if let Some(number) = self.number {
            // If neither works, whoever needs the operation is told that it can't be waited for.
            if !self.timeline.is_owned() && self.timeline.mark(number).is_err() {
                _ = self.timeline.synchronize(number);
            }
            self.timeline.note_queued(number);
        }
    }
}
