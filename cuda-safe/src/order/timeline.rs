//! A stream as others see it: a numbered sequence of operations, and events that mark some of them.

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, MutexGuard, PoisonError, Weak};

use cuda_sys::{CUstream, CUstream_st};

use super::history::{Lane, Step};
use super::marking::{Credit, note_wait};
use super::streams::Streams;
use super::{Queue, foreign};
use crate::context::{RawContext, RawEvent, RawGreen, Share};
use crate::error::{CudaResult, call, is_ready, refuse};
use crate::runtime::ensure_usable;
use crate::sync::{Condvar, Mutex, lock};
use crate::util::Handle;

/// A stream keeps this many events before it asks whether the oldest can be reused.
const MARKS_BEFORE_REUSE: usize = if cfg!(test) { 1 } else { 32 };

/// One operation of one stream. Number 0 has always ended.
pub(crate) type Point = Step<Arc<Timeline>>;

/// It outlives its stream, and holds no `Context`, so records and retired items can keep it.
pub(crate) struct Timeline {
    /// No other timeline ever has it.
    pub(super) id: u64,
    pub(super) context: Arc<RawContext>,
    pub(super) queue: Weak<Queue>,
    pub(super) credit: Credit,
    handle: Handle<CUstream_st>,
    /// Whether the handle is ours, and so can be marked at any time. It falls under `marks`.
    owned: AtomicBool,
    pub(super) share: Option<Share>,
    /// Set if it stands for all the [foreign] work of this context's streams, and has no handle.
    all_of: Option<Weak<Streams>>,
    /// Twice the last operation that the driver has been given whole, and one more while a thread
    /// waits for the next.
    queued: AtomicU64,
    next_queued: (Mutex<()>, Condvar),
    /// The last operation that has a mark.
    marked: AtomicU64,
    /// The last operation that the host knows to have ended.
    ended: AtomicU64,
    marks: Mutex<Marks>,
}

struct Marks {
    /// Each event was recorded after the operation of that number. The numbers rise.
    events: VecDeque<(u64, Arc<RawEvent>)>,
    /// A stream must be destroyed before its green context is.
    green: Option<Arc<RawGreen>>,
}

impl Timeline {
    pub(super) fn new(
        context: &Arc<RawContext>,
        (raw, owned): (CUstream, bool),
        (green, share): (Option<Arc<RawGreen>>, Option<Share>),
        queue: Weak<Queue>,
        credit: Credit,
    ) -> Self {
        static CREATED: AtomicU64 = AtomicU64::new(1);
        let (queued, next_queued, marked, ended) = Default::default();
        Self {
            id: CREATED.fetch_add(1, Relaxed),
            context: Arc::clone(context),
            handle: Handle::new(raw),
            owned: AtomicBool::new(owned),
            share,
            all_of: None,
            marks: Mutex::new(Marks { events: VecDeque::new(), green }),
            queue,
            credit,
            queued,
            next_queued,
            marked,
            ended,
        }
    }

    pub(super) fn of_all(context: &Arc<RawContext>, streams: &Arc<Streams>) -> Self {
        let credit = Credit::new(&streams.has_shared);
        let mut all =
            Self::new(context, (std::ptr::null_mut(), false), (None, None), Weak::new(), credit);
        all.all_of = Some(Arc::downgrade(streams));
        all
    }

    /// Counts the foreign work that has been queued so far as one more operation.
    pub(super) fn add_foreign(self: &Arc<Self>) -> Point {
        Point { lane: Arc::clone(self), number: (self.queued.fetch_add(2, AcqRel) >> 1) + 1 }
    }

    #[inline]
    pub(super) fn as_raw(&self) -> CUstream {
        self.handle.get()
    }

    #[inline]
    pub(super) fn is_owned(&self) -> bool {
        self.owned.load(Relaxed)
    }

    /// Whether its handle alone names its context to the driver.
    #[inline]
    pub(super) fn is_ordinary(&self) -> bool {
        self.is_owned() & self.share.is_none()
    }

    #[inline]
    pub(super) fn alone(&self) -> Option<MutexGuard<'_, ()>> {
        self.share.as_ref().and_then(Share::alone)
    }

    #[inline]
    pub(super) fn last(&self) -> u64 {
        self.queued.load(Acquire) >> 1
    }

    #[inline]
    pub(super) fn note_queued(&self, number: u64) {
        if self.queued.swap(number << 1, AcqRel) & 1 != 0 {
            let _sleepers = lock(&self.next_queued.0);
            self.next_queued.1.notify_all();
        }
    }

    fn wait_until_queued(&self, number: u64) {
        if number > self.last() {
            let mut sleeping = lock(&self.next_queued.0);
            while number > self.queued.fetch_or(1, AcqRel) >> 1 {
                sleeping =
                    self.next_queued.1.wait(sleeping).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    #[inline]
    pub(super) fn has_ended(&self, number: u64) -> bool {
        number <= self.ended.load(Acquire)
    }

    pub(super) fn saw_end(&self, number: u64) {
        self.ended.fetch_max(number, Release);
    }

    /// Whether nobody would need a new mark to wait for the operation.
    #[inline]
    pub(super) fn is_marked(&self, number: u64) -> bool {
        number <= self.marked.load(Acquire) || self.has_ended(number)
    }

    /// The earliest mark from the operation on, made now if there is none. `None` if the operation
    /// has ended. It has been queued whole.
    pub(super) fn mark_for(&self, number: u64) -> CudaResult<Option<(u64, Arc<RawEvent>)>> {
        let events = &mut lock(&self.marks).events;
        if self.has_ended(number) {
            return Ok(None);
        }
        if let Some(mark) = events.get(events.partition_point(|&(marked, _)| marked < number)) {
            return Ok(Some(mark.clone()));
        }
        if !self.is_owned() && self.all_of.is_none() {
            refuse!(IllegalState, "work on a borrowed stream can't be shown to have ended");
        }
        self.record(events, self.last()).map(|()| events.back().cloned())
    }

    /// Marks the operation, which is the last. The caller holds the turn, or the only handle.
    pub(super) fn mark(&self, number: u64) -> CudaResult<()> {
        let events = &mut lock(&self.marks).events;
        if self.is_marked(number) { Ok(()) } else { self.record(events, number) }
    }

    fn record(&self, events: &mut VecDeque<(u64, Arc<RawEvent>)>, number: u64) -> CudaResult<()> {
        let driver = self.context.enter_relaxed()?;
        if let Some((oldest, event)) = events.front()
            && events.len() >= MARKS_BEFORE_REUSE
            && !self.has_ended(*oldest)
            && event.is_complete()?
        {
            self.saw_end(*oldest);
        }
        let finished = events.front().is_some_and(|&(oldest, _)| self.has_ended(oldest));
        // An event that another thread still holds must go on meaning what it did.
        let event = match finished.then(|| events.pop_front()).flatten() {
            Some((_, event)) if Arc::strong_count(&event) == 1 => event,
            _ => Arc::new(RawEvent::new(&self.context)?),
        };
        let _alone = self.alone();
        match self.all_of.as_ref().map(Weak::upgrade) {
            // SAFETY: our callers have shown that the stream is alive.
            None => unsafe { event.record(&driver, self.as_raw()) },
            Some(streams) => {
                foreign::record_all((&self.context, streams.as_deref()), &driver, &event)
            }
        }?;
        events.push_back((number, event));
        self.marked.store(number, Release);
        Ok(())
    }

    /// Waits for the stream, and so for the operation. The caller holds the stream's `Queue`.
    pub(super) fn synchronize(&self, number: u64) -> CudaResult<()> {
        let driver = self.context.enter_unless(self.is_ordinary())?.relaxed()?;
        note_wait();
        if self.share.is_some() {
            let (event, alone) = (RawEvent::new(&self.context)?, self.alone());
            // SAFETY: the stream is alive.
            let recorded = unsafe { event.record(&driver, self.as_raw()) };
            drop(alone);
            return recorded.and_then(|()| event.synchronize()).map(|()| self.saw_end(number));
        }
        // SAFETY: the stream is alive.
        let wait = || unsafe { call!(driver.cuStreamSynchronize(self.as_raw())) };
        self.context.or_when_current(wait).map(|()| self.saw_end(number))
    }

    /// Whether the stream has no work left. The caller holds the stream's `Queue`.
    pub(super) fn query(&self) -> CudaResult<bool> {
        let (driver, last, _alone) = (self.context.enter_relaxed()?, self.last(), self.alone());
        // SAFETY: the stream is alive.
        let is_idle = is_ready(unsafe { driver.cuStreamQuery(self.as_raw()) }, "cuStreamQuery")?;
        self.saw_end(if is_idle { last } else { 0 });
        Ok(is_idle)
    }

    /// Marks the last operation and lets go of the handle, which is then the caller's.
    pub(super) fn give_up(&self) -> CudaResult<Option<Arc<RawGreen>>> {
        self.mark(self.last())?;
        let mut marks = lock(&self.marks);
        self.owned.store(false, Relaxed);
        Ok(marks.green.take())
    }

    /// The driver keeps a destroyed stream until its work ends, and doesn't wait for that.
    pub(super) fn destroy_stream(&self, green: Option<Arc<RawGreen>>) {
        let (stream, green, share) = (self.handle, ManuallyDrop::new(green), self.share.clone());
        self.context.on_drop("destroying a stream", move |driver| {
            let alone = share.as_ref().and_then(Share::alone);
            // SAFETY: the stream was ours, and nothing can reach it any more.
            unsafe { call!(driver.cuStreamDestroy_v2(stream.get())) }?;
            drop((alone, ManuallyDrop::into_inner(green)));
            Ok(())
        });
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // Only a stream that could not be marked when its last handle was dropped is still here.
        if self.is_owned() && !crate::runtime::is_forked() {
            self.destroy_stream(lock(&self.marks).green.take());
        }
    }
}

impl Lane for Arc<Timeline> {
    #[inline]
    fn key(&self) -> usize {
        Arc::as_ptr(self).addr()
    }

    fn is_over(&self, number: u64) -> bool {
        self.has_ended(number)
    }

    /// All the operations since the last mark would share the next one.
    fn round_up(&self, number: u64) -> u64 {
        if self.is_marked(number) { number } else { self.last().max(number) }
    }
}

impl Point {
    /// Whether it is known to have ended, without asking the driver.
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.lane.has_ended(self.number)
    }

    /// Notes that the host has learnt of its end in some other way.
    pub(crate) fn saw_end(&self) {
        self.lane.saw_end(self.number);
    }

    /// Its stream, if that can still be given work, and a wait for all of that stream's work would
    /// be no longer than a wait for this.
    pub(crate) fn queue_that_it_ends(&self) -> Option<Arc<Queue>> {
        let is_last = !self.lane.is_marked(self.number) || self.number == self.lane.last();
        self.lane.queue.upgrade().filter(|_| is_last)
    }

    /// Its mark. The thread that is still queuing the operation is waited for.
    pub(super) fn mark(&self) -> CudaResult<Option<(u64, Arc<RawEvent>)>> {
        self.lane.wait_until_queued(self.number);
        self.lane.mark_for(self.number)
    }

    /// Whether it has ended, asking the driver if need be. It never waits.
    pub(super) fn poll(&self) -> bool {
        if !self.has_ended()
            && self.number <= self.lane.last()
            && (self.lane.all_of.is_none() || self.lane.is_marked(self.number))
            && let Ok(Some((marked, event))) = self.mark()
            && event.is_complete().unwrap_or(false)
        {
            self.lane.saw_end(marked);
        }
        self.has_ended()
    }

    /// Waits for it on the host.
    pub(super) fn wait(&self) -> CudaResult<()> {
        ensure_usable()?;
        note_wait();
        let Some((marked, event)) = self.mark()? else { return Ok(()) };
        event.synchronize().map(|()| self.lane.saw_end(marked))
    }
}
