//! A stream as a numbered sequence of operations, and the events that mark places in it.

use std::collections::VecDeque;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, PoisonError, RwLock};

use cuda_sys::{CUevent, CUevent_flags, CUevent_st, CUstream, CUstream_flags, CUstream_st};

use super::Turn;
use super::green::RawGreen;
use super::spare::Spare;
use crate::context::{Fence, RawContext};
use crate::device::process::ensure_usable;
use crate::error::{CudaResult, call, is_ready, refuse};
use crate::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use crate::sync::{Mutex, lock};
use crate::util::Handle;

/// A stream keeps this many events before it looks for a finished one to reuse.
const MARKS_BEFORE_REUSE: usize = 32;

/// The number of an operation in its stream, from 1. Ticket 0 has always ended.
pub(crate) type Ticket = u64;

/// It holds no `Context`, so records and retired items can keep it.
pub(crate) struct Timeline {
    handle: Handle<CUstream_st>,
    pub(super) context: Arc<RawContext>,
    /// Its place among all streams, by age.
    pub(super) serial: u64,
    owned: AtomicBool,
    /// Set under the turn. While it is, there is no turn to be had, and the last ticket is marked.
    capturing: AtomicBool,
    /// Shared by the calls that would ruin a capture, so that none begins under them.
    observers: RwLock<()>,
    /// Held while an operation is queued, so that tickets are in the driver's order.
    pub(super) turn: Mutex<Vec<Spare>>,
    /// The size of those blocks. It changes under the turn.
    pub(super) spare_bytes: AtomicUsize,
    /// Held while uses are noted in the stream's [leases](super::lease), and while one is ended.
    pub(super) leases: Mutex<()>,
    /// The last operation that the driver has been given whole.
    pub(super) queued: AtomicU64,
    /// The last operation that the host knows to have ended.
    ended: AtomicU64,
    /// The last operation that freed memory into the context's pool.
    pub(super) last_free: AtomicU64,
    pub(super) known_to_pool: AtomicBool,
    /// Whether it has ever been asked for a block, and so has a use for one.
    pub(super) allocates: AtomicBool,
    marks: Mutex<Marks>,
    /// A stream must be destroyed before its green context is.
    green: Option<Arc<RawGreen>>,
}

#[derive(Default)]
struct Marks {
    /// Each event was recorded after its ticket's operation. Tickets rise.
    recorded: VecDeque<(Ticket, Handle<CUevent_st>)>,
    spare: Vec<Handle<CUevent_st>>,
}

impl Timeline {
    pub(super) fn create(context: &Arc<RawContext>, priority: i32) -> CudaResult<Arc<Self>> {
        let (current, mut raw) = (context.enter_relaxed()?, ptr::null_mut());
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
        // SAFETY: the call writes one handle, which the timeline takes over.
        unsafe { call!(current.cuStreamCreateWithPriority(&mut raw, flags, priority)) }?;
        Ok(Self::wrap(context, None, raw, true))
    }

    pub(super) fn wrap(
        context: &Arc<RawContext>,
        green: Option<Arc<RawGreen>>,
        raw: CUstream,
        owned: bool,
    ) -> Arc<Self> {
        static CREATED: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        Arc::new(Self {
            handle: Handle::new(raw),
            context: Arc::clone(context),
            serial: CREATED.fetch_add(1, Relaxed),
            owned: AtomicBool::new(owned),
            capturing: AtomicBool::new(false),
            observers: RwLock::default(),
            turn: Mutex::default(),
            spare_bytes: AtomicUsize::new(0),
            leases: Mutex::default(),
            queued: AtomicU64::new(0),
            ended: AtomicU64::new(0),
            last_free: AtomicU64::new(0),
            known_to_pool: AtomicBool::new(false),
            allocates: AtomicBool::new(false),
            marks: Mutex::default(),
            green,
        })
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> CUstream {
        self.handle.get()
    }

    #[inline]
    pub(crate) fn is_in(&self, context: &Arc<RawContext>) -> bool {
        Arc::ptr_eq(&self.context, context)
    }

    /// Whether the handle is good for as long as the timeline lives.
    #[inline]
    pub(crate) fn is_owned(&self) -> bool {
        self.owned.load(Relaxed)
    }

    /// Whether its handle alone names its context to the driver.
    #[inline]
    pub(super) fn is_ordinary(&self) -> bool {
        self.is_owned() & self.green.is_none()
    }

    /// Gives the handle up, once all that is queued can be waited for without it.
    pub(super) fn disown(self: &Arc<Self>) -> CudaResult<()> {
        let driver = self.context.enter_relaxed()?;
        let mut turn = Turn::take(self)?;
        turn.free_spare(&driver)?;
        turn.mark()?;
        self.owned.store(false, Relaxed);
        Ok(())
    }

    #[inline]
    pub(super) fn has_ended(&self, ticket: Ticket) -> bool {
        ticket <= self.ended.load(Acquire)
    }

    pub(super) fn saw_end(&self, ticket: Ticket) {
        self.ended.fetch_max(ticket, Release);
    }

    /// The last operation that has been queued whole.
    pub(super) fn last(self: &Arc<Self>) -> Point {
        Point { stream: Arc::clone(self), ticket: self.queued.load(Acquire) }
    }

    #[inline]
    pub(super) fn is_capturing(&self) -> bool {
        self.capturing.load(Acquire)
    }

    /// Counts the stream as capturing from the end of the turn that `begin` gives.
    pub(super) fn begin_capture<'a>(
        &self,
        begin: impl FnOnce() -> CudaResult<Turn<'a>>,
    ) -> CudaResult<()> {
        let _observers = self.observers.write().unwrap_or_else(PoisonError::into_inner);
        begin().map(|_turn| self.capturing.store(true, Release))
    }

    pub(super) fn end_capture(&self) {
        self.capturing.store(false, Release);
    }

    /// Runs a query of the stream or a wait for it, unless it is being captured.
    pub(super) fn observe<R>(&self, work: impl FnOnce() -> CudaResult<R>) -> CudaResult<R> {
        ensure_usable()?;
        let _observer = self.observers.read().unwrap_or_else(PoisonError::into_inner);
        if self.is_capturing() {
            refuse!(StreamCaptureUnsupported, "a stream can't be waited for while it is captured");
        }
        work()
    }

    /// Waits for all that went through this timeline, with no call if that is known to have ended.
    #[inline]
    pub(super) fn drain(&self) -> CudaResult<()> {
        let last = self.queued.load(Acquire);
        if self.has_ended(last) {
            return Ok(());
        }
        self.observe(|| self.synchronize()).or_else(|error| match error.call() {
            None => self.wait(last),
            Some(_) => Err(error),
        })
    }

    /// Waits for the stream. The caller vouches for the handle: it holds the `Stream`.
    pub(super) fn synchronize(&self) -> CudaResult<()> {
        self.synchronize_through(self.queued.load(Acquire))
    }

    fn synchronize_through(&self, ticket: Ticket) -> CudaResult<()> {
        let is_ready = self.context.ready(self.is_ordinary()).is_some();
        let current = if is_ready { self.context.relax() } else { self.context.enter_relaxed() }?;
        // SAFETY: the stream is alive.
        unsafe { call!(current.cuStreamSynchronize(self.as_raw())) }?;
        self.saw_end(ticket);
        Ok(())
    }

    /// Notes the end of the operation that holds the turn, whose work calls this last, if it has
    /// come. The turn keeps captures from beginning, and any later ticket from ending first.
    #[inline]
    pub(super) fn poll_turn(&self) -> CudaResult<()> {
        let current = self.context.relax()?;
        // SAFETY: the stream is alive.
        if is_ready(unsafe { current.cuStreamQuery(self.as_raw()) }, "cuStreamQuery")? {
            self.ended.store(self.queued.load(Relaxed) + 1, Release);
        }
        Ok(())
    }

    /// Records an event after the operation that holds the turn.
    pub(super) fn mark(&self, ticket: Ticket) -> CudaResult<()> {
        self.record(&mut lock(&self.marks), ticket).map(drop)
    }

    /// As [`mark`](Self::mark), for a turn that is ending and can't fail.
    #[inline(never)]
    pub(super) fn mark_now(&self, ticket: Ticket) {
        // Our own stream can be marked later. A borrowed one may be gone by then, and if it can't
        // be waited for either, `mark_for` reports that to whoever needs this ticket.
        if !self.has_ended(ticket) && self.mark(ticket).is_err() && !self.is_owned() {
            _ = self.synchronize_through(ticket);
        }
    }

    /// The earliest event that follows `ticket`, recorded now if there is none, and the ticket
    /// that it stands for. `None` if the operation has ended. It must have been queued whole.
    pub(super) fn mark_for(&self, ticket: Ticket) -> CudaResult<Option<(Ticket, CUevent)>> {
        let mut marks = lock(&self.marks);
        if self.has_ended(ticket) {
            return Ok(None);
        }
        let index = marks.recorded.partition_point(|&(marked, _)| marked < ticket);
        if let Some(&(marked, event)) = marks.recorded.get(index) {
            return Ok(Some((marked, event.get())));
        }
        if !self.is_owned() {
            refuse!(IllegalState, "work on a borrowed stream can't be shown to have ended");
        }
        let last = self.queued.load(Acquire);
        Ok(Some((last, self.record(&mut marks, last)?)))
    }

    fn record(&self, marks: &mut Marks, ticket: Ticket) -> CudaResult<CUevent> {
        let current = self.context.enter_relaxed()?;
        if let Some(&(oldest, event)) = marks.recorded.front() {
            let crowded = marks.recorded.len() >= MARKS_BEFORE_REUSE;
            if self.has_ended(oldest) || (crowded && self.query(oldest, event.get())?) {
                marks.recorded.pop_front();
                marks.spare.push(event);
            }
        }
        let mut event = marks.spare.pop().map_or(ptr::null_mut(), Handle::get);
        if event.is_null() {
            let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
            // SAFETY: the call writes one handle, which `marks` keeps either way.
            unsafe { call!(current.cuEventCreate(&mut event, flags)) }?;
        }
        // SAFETY: the event and the stream are alive. A thread that still holds this event for
        // its earlier ticket now waits for a later one, which is only longer.
        unsafe { call!(current.cuEventRecord(event, self.as_raw())) }
            .inspect_err(|_| marks.spare.push(Handle::new(event)))?;
        marks.recorded.push_back((ticket, Handle::new(event)));
        Ok(event)
    }

    fn query(&self, marked: Ticket, event: CUevent) -> CudaResult<bool> {
        let current = self.context.enter_relaxed()?;
        // SAFETY: events live as long as their timeline.
        let ready = is_ready(unsafe { current.cuEventQuery(event) }, "cuEventQuery")?;
        if ready {
            self.saw_end(marked);
        }
        Ok(ready)
    }

    /// Whether the operation has ended, asking the driver if need be. It never waits.
    pub(crate) fn poll(&self, ticket: Ticket) -> bool {
        let ask = || match self.mark_for(ticket)? {
            Some((marked, event)) => self.query(marked, event),
            None => Ok(true),
        };
        self.has_ended(ticket) || (ticket <= self.queued.load(Acquire) && ask().unwrap_or(false))
    }

    /// Waits for the thread that is giving the operation to the driver. The caller holds no turn.
    pub(super) fn wait_until_queued(&self, ticket: Ticket) {
        if ticket > self.queued.load(Acquire) {
            drop(lock(&self.turn));
        }
    }

    /// Waits on the host for the operation.
    pub(crate) fn wait(&self, ticket: Ticket) -> CudaResult<()> {
        ensure_usable()?;
        self.wait_until_queued(ticket);
        if let Some((marked, event)) = self.mark_for(ticket)? {
            let current = self.context.enter_relaxed()?;
            // SAFETY: events live as long as their timeline.
            unsafe { call!(current.cuEventSynchronize(event)) }?;
            self.saw_end(marked);
        }
        Ok(())
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // The driver keeps a destroyed event or stream until its work ends, and doesn't wait.
        let marks = self.marks.get_mut().unwrap_or_else(|poison| poison.into_inner());
        for event in marks.recorded.drain(..).map(|(_, event)| event).chain(marks.spare.drain(..)) {
            // SAFETY: the event is ours, and whoever uses one holds its timeline.
            self.context.on_drop("destroying an event", move |driver| unsafe {
                call!(driver.cuEventDestroy_v2(event.get()))
            });
        }
        if self.is_owned() {
            let stream = self.handle;
            // SAFETY: the stream is ours, and whoever uses it holds its timeline.
            self.context.on_drop("destroying a stream", move |driver| unsafe {
                call!(driver.cuStreamDestroy_v2(stream.get()))
            });
        }
    }
}

/// One operation of one stream.
#[derive(Clone)]
pub(crate) struct Point {
    pub(crate) stream: Arc<Timeline>,
    pub(crate) ticket: Ticket,
}

impl Point {
    #[inline]
    pub(super) fn is_on(&self, stream: &Arc<Timeline>) -> bool {
        Arc::ptr_eq(&self.stream, stream)
    }

    /// Whether it is known to have ended, without asking the driver.
    #[cfg(feature = "elastic")]
    pub(crate) fn has_ended(&self) -> bool {
        self.stream.has_ended(self.ticket)
    }

    /// Whether its thread is still giving it to the driver.
    pub(super) fn is_being_queued(&self) -> bool {
        self.ticket > self.stream.queued.load(Acquire)
    }
}

impl Fence for Vec<Point> {
    fn has_passed(&self) -> bool {
        // Every stream is asked, since asking marks it.
        self.iter().filter(|point| !point.stream.poll(point.ticket)).count() == 0
    }

    fn wait(&self) -> CudaResult<()> {
        self.iter().try_for_each(|point| point.stream.wait(point.ticket))
    }
}
