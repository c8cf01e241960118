//! A stream that can still be given work.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, MutexGuard, PoisonError, RwLock, Weak};

use cuda_sys::{CUstream, CUstream_flags, CUstreamCaptureStatus, Driver};

use super::marking::Credit;
use super::streams::Streams;
use super::submit::TurnState;
use super::{Op, Pending, Point, Record, Resource, Timeline, resource};
use crate::context::{self, Context, Cost, GreenContext, RawGreen, Share};
use crate::error::{CudaError, CudaResult, Obstacle, call};
use crate::runtime::{ensure_usable, when_allowed};
use crate::sync::Mutex;
use crate::util::Locals;

/// Its drop destroys the stream. Unless that is a green context's, it holds no `Context`.
pub(crate) struct Queue {
    pub(super) timeline: Arc<Timeline>,
    /// Held while an operation is queued, so that the numbers are in the driver's order.
    pub(super) turn: Mutex<TurnState>,
    /// The last operation that wasn't housekeeping.
    pub(super) last_work: AtomicU64,
    /// Set under the turn. While it is, there is no turn to be had.
    captured: AtomicBool,
    /// Shared by the calls that would ruin a capture, so that none begins under them.
    observers: RwLock<()>,
    /// Its green context, which its work uses, and so does a graph that is captured here.
    pub(crate) green: Option<Arc<dyn Resource>>,
    pub(crate) locals: Locals,
    streams: Weak<Streams>,
}

impl Queue {
    pub(crate) fn create(context: &Context, priority: i32) -> CudaResult<Arc<Self>> {
        let (current, mut raw) = (context.raw().enter_relaxed()?, ptr::null_mut());
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
        // SAFETY: the call writes one handle, which the queue takes over.
        unsafe { call!(current.cuStreamCreateWithPriority(&mut raw, flags, priority)) }?;
        Ok(Self::wrap(context, raw, true, None))
    }

    pub(crate) fn create_on(green: &GreenContext, priority: i32) -> CudaResult<Arc<Self>> {
        let ((stream, raw), part) = (green.create_stream(priority)?, green.clone());
        let release = context::Release::dropping(Cost::Nothing, Arc::clone(&raw));
        let used = resource(green.context(), Record::default(), move |context, work| {
            context.retire(work, release);
            drop(part);
        });
        let share = Some(green.share().clone());
        Ok(Self::new(green.context(), (stream, true), share, Some((raw, used))))
    }

    /// `raw` is a stream of `context`, which outlives the queue unless it is `owned`.
    pub(crate) fn wrap(
        context: &Context,
        raw: CUstream,
        owned: bool,
        share: Option<Share>,
    ) -> Arc<Self> {
        Self::new(context, (raw, owned), share, None)
    }

    fn new(
        context: &Context,
        handle: (CUstream, bool),
        share: Option<Share>,
        green: Option<(Arc<RawGreen>, Arc<dyn Resource>)>,
    ) -> Arc<Self> {
        let (streams, (raw_green, green)) = (context.streams(), green.unzip());
        let credit = Credit::new(&streams.has_shared);
        let queue = Arc::new_cyclic(|queue| Self {
            timeline: Timeline::new(
                context.raw(),
                handle,
                (raw_green, share),
                queue.clone(),
                credit,
            )
            .into(),
            turn: Mutex::default(),
            last_work: AtomicU64::new(0),
            captured: AtomicBool::new(false),
            observers: RwLock::default(),
            green,
            locals: Locals::default(),
            streams: Arc::downgrade(streams),
        });
        streams.add(&queue);
        queue
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> CUstream {
        self.timeline.as_raw()
    }

    /// Its green context's, if it has one, ours or not.
    pub(crate) fn share(&self) -> Option<&Share> {
        self.timeline.share.as_ref()
    }

    /// To be held for a driver call on the stream, unless a turn's `work` makes that.
    pub(crate) fn alone(&self) -> Option<MutexGuard<'_, ()>> {
        self.timeline.alone()
    }

    /// Whether it is ours, and so alive for as long as this is.
    #[cfg(feature = "dlpack")]
    pub(crate) fn is_owned(&self) -> bool {
        self.timeline.is_owned()
    }

    pub(crate) fn is_in(&self, context: &Context) -> bool {
        Arc::ptr_eq(&self.timeline.context, context.raw())
    }

    /// The last operation that has been queued whole.
    pub(crate) fn last(&self) -> Point {
        Point { lane: Arc::clone(&self.timeline), number: self.timeline.last() }
    }

    /// Whether the host knows that it has nothing left but allocations and frees.
    pub(crate) fn is_known_idle(&self) -> bool {
        self.timeline.has_ended(self.last_work.load(Relaxed))
    }

    /// From here on the stream counts as borrowed.
    pub(crate) fn give_away(&self) -> CudaResult<()> {
        let _turn = self.take_turn(&*self.timeline.context.enter()?, Op::Housekeeping)?;
        self.timeline.give_up().map(drop)
    }

    /// Waits for all that is on the stream, whoever queued it.
    pub(crate) fn synchronize(&self) -> CudaResult<()> {
        self.observe(|| self.timeline.synchronize(self.timeline.last()))
    }

    pub(crate) fn is_idle(&self) -> CudaResult<bool> {
        self.observe(|| self.timeline.query())
    }

    /// Waits for what this crate has queued, with no call if that is known to have ended.
    #[inline]
    pub(crate) fn drain(&self) -> CudaResult<()> {
        if self.timeline.has_ended(self.timeline.last()) {
            return Ok(());
        }
        // A captured stream can't be waited for, but has a mark.
        match self.synchronize() {
            Err(error) if error.is(Obstacle::WouldRuinCapture) => self.last().wait(),
            outcome => outcome,
        }
    }

    fn observe<R>(&self, work: impl FnOnce() -> CudaResult<R>) -> CudaResult<R> {
        ensure_usable()?;
        let _observer = self.observers.read().unwrap_or_else(PoisonError::into_inner);
        if self.is_captured() {
            let message = "a stream can't be waited for while it is captured";
            return Err(CudaError::obstructed(Obstacle::WouldRuinCapture, message));
        }
        if !self.timeline.is_owned() {
            self.ensure_no_foreign_capture(&*self.timeline.context.enter()?)?;
        }
        work()
    }

    /// Closes the stream to other threads, and lets `begin` put it into a capture.
    pub(crate) fn begin_capture(
        &self,
        driver: &Driver,
        begin: impl FnOnce() -> CudaResult<()>,
    ) -> CudaResult<()> {
        let _observers = self.observers.write().unwrap_or_else(PoisonError::into_inner);
        let _turn = self.take_turn(driver, Op::Housekeeping)?;
        self.timeline.mark(self.timeline.last())?;
        let _alone = self.alone();
        begin()?;
        self.captured.store(true, Release);
        Ok(())
    }

    pub(crate) fn end_capture(&self) {
        self.captured.store(false, Release);
    }

    #[inline]
    pub(super) fn is_captured(&self) -> bool {
        self.captured.load(Acquire)
    }

    /// Work that someone else's graph swallowed would run later, unseen by the records.
    #[inline]
    pub(super) fn ensure_no_foreign_capture(&self, driver: &Driver) -> CudaResult<()> {
        if self.has_foreign_capture(driver)? {
            let message = "the owner of this borrowed stream is capturing it: use `join_capture`";
            return Err(CudaError::obstructed(Obstacle::WouldRuinCapture, message));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn has_foreign_capture(&self, driver: &Driver) -> CudaResult<bool> {
        Ok(!self.timeline.is_owned() && !self.is_captured() && self.driver_is_capturing(driver)?)
    }

    #[inline(never)]
    pub(crate) fn driver_is_capturing(&self, driver: &Driver) -> CudaResult<bool> {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let _alone = self.alone();
        // SAFETY: the stream is alive, and the call writes one integer.
        unsafe { call!(driver.cuStreamIsCapturing(self.as_raw(), &mut status)) }?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let (last, green, streams) = (self.last(), self.green.take(), self.streams.clone());
        let locals = std::mem::take(&mut self.locals);
        when_allowed(move || {
            if last.lane.is_owned()
                && let Ok(raw_green) = last.lane.give_up()
            {
                last.lane.destroy_stream(raw_green);
            }
            drop(locals);
            green.inspect(|green| {
                green.record().0.inherit(Record::ALL, &Pending::from_iter([&last]))
            });
            streams.upgrade().inspect(|streams| streams.remove(last));
        });
    }
}
