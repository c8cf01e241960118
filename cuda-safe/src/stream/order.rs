//! The ordering core: every operation that queues work passes through [`Stream::submit`].
//!
//! # Invariants
//!
//! 1. A stream's operations are queued one at a time, under its turn, and numbered in that order.
//! 2. A use enters a record only once its stream is behind every earlier use that it conflicts
//!    with. So waiting for what a record names waits for all uses before those too.
//! 3. Uses are recorded before the work is queued, and the ticket counts as queued however the
//!    turn ends. A failure leaves a record that says too much, never too little.
//! 4. No one waits on the device for a ticket that is still being queued. A thread that meets one
//!    gives its turn up, and starts again holding the rival's turn as well. That makes an
//!    operation atomic across all its records, without holding their locks.
//! 5. Turns are taken oldest stream first, and before any record's lock or any stream's marks. A
//!    stream's `leases` come after a record's lock.
//! 6. Captured work takes no turn and enters no record: a replay is one use of all that it touches.

use std::sync::Arc;

use cuda_sys::{CUstream, CUstreamCaptureStatus, Driver};

use super::capture::{is_capturing, with_capture};
use super::record::{Claim, Record};
use super::spare::Spare;
use super::timeline::{Point, Timeline};
use super::{Stream, Turn, Use};
use crate::device::process::{Restriction, RunDeferred};
use crate::error::{CudaResult, ErrorCode, call, refuse};
use crate::sync::{MutexGuard, lock};
use crate::util::rarely;

type OtherTurns<'a> = Vec<MutexGuard<'a, Vec<Spare>>>;

impl Stream {
    /// Queues work of your own, such as a C library's, in order with everything else.
    ///
    /// It checks that this stream may make the `uses`, puts it behind their earlier uses on other
    /// streams, calls `work` with the context current, and records the uses, all atomically
    /// against other threads. They are recorded even if `work` fails or panics. Inside `work`,
    /// calls to this crate fail, and drops take effect afterwards. In a [capture](Self::capture),
    /// the work goes into the graph, which keeps the memory.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// /// A safe wrapper around a raw call.
    /// fn set_bytes(stream: &Stream, buffer: &mut DeviceBuffer<u8>, byte: u8) -> CudaResult<()> {
    ///     let (driver, len, target) = (cuda_safe::try_driver()?, buffer.len(), Use::write(buffer));
    ///     // SAFETY: the call writes the buffer and nothing else, on the stream that it is given.
    ///     let status = unsafe {
    ///         stream.enqueue(&[target], |raw| driver.cuMemsetD8Async(target.as_raw(), byte, len, raw))
    ///     }?;
    ///     cuda_safe::check(status, "cuMemsetD8Async")
    /// }
    /// ```
    ///
    /// # Safety
    ///
    /// The work touches this crate's memory only as `uses` declares, and it is all on the given
    /// stream, or joined back to it, when `work` returns. `work` does not wait for another thread
    /// that uses this stream, or that makes a use which conflicts with these. In a capture, all
    /// else that the work needs outlives the graph's replays.
    pub unsafe fn enqueue<R>(
        &self,
        uses: &[Use<'_>],
        work: impl FnOnce(CUstream) -> R,
    ) -> CudaResult<R> {
        let _afterwards = RunDeferred;
        let result = self.submit(uses.iter().copied(), |_| {
            let _restriction = Restriction::begin();
            Ok(work(self.as_raw()))
        })?;
        self.check_queued(|| "the work of an `enqueue`").map(|()| result)
    }

    /// [`enqueue`](Self::enqueue) for our own work, which needs no restriction.
    #[inline(never)]
    pub(crate) fn submit<'u, R>(
        &self,
        uses: impl Iterator<Item = Use<'u>> + Clone,
        work: impl FnOnce(&Driver) -> CudaResult<R>,
    ) -> CudaResult<R> {
        let driver = self.context.raw().enter()?;
        if is_capturing() {
            return with_capture(|capture| capture.submit(self, uses, work));
        }
        self.submit_now(&driver, uses, work)
    }

    /// [`submit`](Self::submit) for a launch, a copy or a future. Unless it `needs_context`, the
    /// driver can queue it with none current. A push costs a sixth of a launch when threads contend.
    ///
    /// Between the driver's calls, each instruction here costs more than twice what it does in a
    /// loop. So the usual case is inlined whole, and all else is kept out of it.
    #[inline(always)]
    pub(crate) fn submit_unbound<'u, R>(
        &self,
        needs_context: bool,
        uses: impl Iterator<Item = Use<'u>> + Clone,
        work: impl FnOnce(&Driver) -> CudaResult<R>,
    ) -> CudaResult<R> {
        match self.context.raw().ready(self.timeline.is_ordinary() & !needs_context) {
            Some(driver) if !is_capturing() => self.submit_now(driver, uses, work),
            _ => rarely(|| self.submit(uses, work)),
        }
    }

    /// Counts what others have queued here as making the `uses`, whether or not this thread is
    /// capturing other streams.
    #[cfg(feature = "dlpack")]
    pub(crate) fn catch_up<'u>(
        &self,
        uses: impl Iterator<Item = Use<'u>> + Clone,
    ) -> CudaResult<()> {
        self.submit_now(&*self.context.raw().enter_relaxed()?, uses, |_| Ok(()))
    }

    #[inline(always)]
    fn submit_now<'u, R>(
        &self,
        driver: &Driver,
        uses: impl Iterator<Item = Use<'u>> + Clone,
        work: impl FnOnce(&Driver) -> CudaResult<R>,
    ) -> CudaResult<R> {
        let turn = self.take_turn(driver)?;
        if self.note_leased(&turn, uses.clone())? {
            return work(driver);
        }
        rarely(move || {
            let mut crowded = Vec::new();
            let turn = self.claim_all(turn, driver, uses, &mut crowded)?;
            let outcome = work(driver);
            drop(turn);
            crowded.into_iter().for_each(Record::prune);
            outcome
        })
    }

    /// Asks, from the end of an operation's own `work`, whether it has ended. If so, a
    /// [`drain`](Self::drain) after it makes no call, and the query costs less than that wait.
    ///
    /// # Safety
    ///
    /// It is the last call of work that is submitted to this stream outside a capture.
    #[inline]
    pub(crate) unsafe fn poll_work(&self) -> CudaResult<()> {
        self.timeline.poll_turn()
    }

    /// Waits on the host for the work that a use must follow, unless this stream follows it already.
    #[inline]
    pub(crate) fn wait_for_others(&self, Use { resource, access, .. }: Use<'_>) -> CudaResult<()> {
        let record = resource.admit(&self.context, access)?;
        if record.lease.covers(&self.timeline, access) { Ok(()) } else { record.wait(access) }
    }

    /// Queues a call that uses no record and must stay out of every capture, such as an allocation.
    #[inline]
    pub(crate) fn housekeep<R>(
        &self,
        work: impl FnOnce(&Driver, &mut Turn<'_>) -> CudaResult<R>,
    ) -> CudaResult<R> {
        let driver = self.context.raw().enter_relaxed()?;
        match self.take_turn(&driver) {
            Err(error) if error.code() == ErrorCode::StreamCaptureWrongThread => {
                work(&driver, &mut Turn::take(&self.context.side_stream()?)?)
            }
            turn => work(&driver, &mut turn?),
        }
    }

    /// Puts one of our own streams behind work that no record of its memory names.
    #[cfg(feature = "elastic")]
    pub(crate) fn follow(&self, earlier: &[Point]) -> CudaResult<()> {
        if earlier.is_empty() {
            return Ok(());
        }
        earlier.iter().for_each(|point| point.stream.wait_until_queued(point.ticket));
        self.housekeep(|driver, turn| {
            earlier.iter().try_for_each(|point| turn.follow(driver, point))
        })
    }

    /// The end of all that has been queued here, by anyone, outside a capture.
    pub(crate) fn position(&self) -> CudaResult<Point> {
        match self.take_turn(&*self.context.raw().enter()?) {
            Err(error) if error.code() == ErrorCode::StreamCaptureWrongThread => {
                Ok(self.timeline.last())
            }
            turn => Ok(turn?.point()),
        }
    }

    #[inline(always)]
    pub(super) fn take_turn(&self, driver: &Driver) -> CudaResult<Turn<'_>> {
        // Work that someone else's graph swallowed would run later, unseen by the records.
        let may_be_foreign = !self.timeline.is_owned() && !self.timeline.is_capturing();
        if may_be_foreign && self.driver_is_capturing(driver)? {
            refuse!(StreamCaptureUnsupported, "the owner of this borrowed stream is capturing it");
        }
        Turn::take(&self.timeline)
    }

    /// Notes the uses that this stream's leases cover, and says whether that is all of them.
    #[inline(always)]
    fn note_leased<'u>(
        &self,
        turn: &Turn<'_>,
        uses: impl Iterator<Item = Use<'u>>,
    ) -> CudaResult<bool> {
        let (_leases, mut all) = (lock(&self.timeline.leases), true);
        for Use { resource, access, .. } in uses {
            all &= resource.admit(&self.context, access)?.lease.note(turn, access);
        }
        Ok(all)
    }

    /// Enters the uses in their records, or stops at streams that are racing for one of them.
    #[inline]
    fn claim<'u>(
        &self,
        driver: &Driver,
        turn: &mut Turn<'_>,
        uses: impl Iterator<Item = Use<'u>>,
        held: &[Arc<Timeline>],
        crowded: &mut Vec<&'u Record>,
    ) -> CudaResult<Vec<Arc<Timeline>>> {
        for Use { resource, access, .. } in uses {
            let record = resource.admit(&self.context, access)?;
            // With no rivals held, this is still the turn in which the leases were noted.
            if held.is_empty() && record.lease.covers(turn.stream, access) {
                continue;
            }
            let mut overtaken = false;
            loop {
                let earlier = match record.claim(turn, access)? {
                    Claim::Made => break,
                    Claim::Crowded => break crowded.push(record),
                    Claim::After(earlier) => earlier,
                };
                let is_held = |point: &Point| held.iter().any(|stream| point.is_on(stream));
                let rivals: Vec<_> = (earlier.iter())
                    .filter(|point| (overtaken || point.is_being_queued()) && !is_held(point))
                    .map(|point| Arc::clone(&point.stream))
                    .collect();
                if !rivals.is_empty() {
                    return Ok(rivals);
                }
                earlier.iter().try_for_each(|point| turn.follow(driver, point))?;
                overtaken = true;
            }
        }
        Ok(Vec::new())
    }

    /// Enters the other uses, and gives the turn to queue them in. Against rivals it starts again
    /// with their turns too. Each round holds more of them, so it ends.
    fn claim_all<'s, 'u>(
        &'s self,
        turn: Turn<'s>,
        driver: &Driver,
        uses: impl Iterator<Item = Use<'u>> + Clone,
        crowded: &mut Vec<&'u Record>,
    ) -> CudaResult<Turn<'s>> {
        // These may be their streams' last holders, so after an error the turn ends first.
        let mut held = Vec::new();
        let mut turn = turn;
        let mut rivals = self.claim(driver, &mut turn, uses.clone(), &[], crowded)?;
        while !rivals.is_empty() {
            drop(turn);
            held.append(&mut rivals);
            oldest_first(&mut held);
            let guards;
            (turn, guards) = self.take_turn_among(&held)?;
            rivals = self.claim(driver, &mut turn, uses.clone(), &held, crowded)?;
            drop(guards);
        }
        turn.behind.0.extend(held.into_iter().map(|stream| Point { stream, ticket: 0 }));
        Ok(turn)
    }

    /// Its own turn and the `others`', which are [`oldest_first`].
    fn take_turn_among<'o>(
        &self,
        others: &'o [Arc<Timeline>],
    ) -> CudaResult<(Turn<'_>, OtherTurns<'o>)> {
        let ours = others.partition_point(|other| other.serial < self.timeline.serial);
        let mut guards: Vec<_> = others[..ours].iter().map(|other| lock(&other.turn)).collect();
        let turn = Turn::take(&self.timeline)?;
        guards.extend(others[ours..].iter().map(|other| lock(&other.turn)));
        Ok((turn, guards))
    }

    #[inline(never)]
    pub(super) fn driver_is_capturing(&self, driver: &Driver) -> CudaResult<bool> {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is alive, and the call writes one integer.
        unsafe { call!(driver.cuStreamIsCapturing(self.as_raw(), &mut status)) }?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }
}

/// It stands apart from its generic caller, so that each launch in a program doesn't compile a sort.
fn oldest_first(streams: &mut Vec<Arc<Timeline>>) {
    streams.sort_unstable_by_key(|stream| stream.serial);
    streams.dedup_by_key(|stream| stream.serial);
}
