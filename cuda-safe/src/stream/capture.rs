//! The state of a capture: while a thread has one, all that it queues goes into a graph.
//!
//! Captured work doesn't run, so it takes no ticket and enters no record. It is ordered against
//! other captured work by [`Hazards`], and against everything else when the graph is replayed.

use std::cell::Cell;
use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

use cuda_sys::{CUevent, CUevent_flags, CUstream, CUstreamCaptureMode, Driver};

use super::event::RawEvent;
use super::{Access, Footprint, Hazards, RawGraph, Record, Step, Stream, Use};
use crate::context::CaptureCount;
use crate::device::process::twice;
use crate::error::{CudaError, CudaResult, call, refuse};

thread_local! {
    // Neither has a destructor, so both can be used from other thread-locals' destructors.
    static CAPTURING: Cell<bool> = const { Cell::new(false) };
    static STATE: Cell<ManuallyDrop<Option<Box<Capture>>>> =
        const { Cell::new(ManuallyDrop::new(None)) };
}

pub(super) struct Capture {
    origin: Stream,
    /// The other streams that have been drawn in.
    joined: Vec<Stream>,
    /// The graph's beginning, which a stream waits for to join.
    start: Rc<Mark>,
    hazards: Hazards<Rc<Mark>>,
    /// Where the caller's events have been recorded in this capture.
    pub(super) events: HashMap<CUevent, Rc<Mark>>,
    pub(super) footprint: Footprint,
    /// A failure after which the graph might lack an edge.
    broken: Option<CudaError>,
    _count: CaptureCount,
}

/// A place in a captured stream.
pub(super) struct Mark {
    stream: CUstream,
    event: RawEvent,
}

impl Mark {
    fn new(stream: &Stream) -> CudaResult<Rc<Self>> {
        let event = RawEvent::new(stream.context(), CUevent_flags::CU_EVENT_DISABLE_TIMING.0)?;
        Ok(Rc::new(Self { stream: stream.as_raw(), event }))
    }

    fn set(&self, driver: &Driver) -> CudaResult<()> {
        // SAFETY: the capture keeps the stream alive.
        twice(|| unsafe { call!(driver.cuEventRecord(self.event.as_raw(), self.stream)) })
    }

    pub(super) fn precede(&self, driver: &Driver, later: &Stream) -> CudaResult<()> {
        if self.stream == later.as_raw() {
            return Ok(());
        }
        // SAFETY: the event and the stream are alive.
        twice(|| unsafe { call!(driver.cuStreamWaitEvent(later.as_raw(), self.event.as_raw(), 0)) })
    }
}

impl Step for Rc<Mark> {
    fn is_behind(&self, earlier: &Self) -> bool {
        self.stream == earlier.stream
    }
}

#[inline]
pub(crate) fn is_capturing() -> bool {
    CAPTURING.get()
}

/// Refuses `what` on a thread that is capturing.
#[inline]
pub(crate) fn refuse_in_capture(what: &str) -> CudaResult<()> {
    if is_capturing() {
        refuse!(StreamCaptureUnsupported, "{what} can't be captured: do it outside the capture");
    }
    Ok(())
}

/// Refuses a wait for memory that this thread's capture has used: that work hasn't been queued.
pub(super) fn refuse_if_captured(record: &Record) -> CudaResult<()> {
    if_capturing(|capture| {
        if capture.footprint.uses().any(|used| ptr::eq(used.resource.record(), record)) {
            refuse!(
                StreamCaptureUnsupported,
                "the host can't reach or wait for memory that this capture has used: replay first"
            );
        }
        Ok(())
    })
}

/// Runs `work` on this thread's capture, if there is one.
#[inline]
pub(super) fn if_capturing(work: impl FnOnce(&mut Capture) -> CudaResult<()>) -> CudaResult<()> {
    if is_capturing() { with_capture(work) } else { Ok(()) }
}

#[cold]
pub(super) fn with_capture<R>(work: impl FnOnce(&mut Capture) -> CudaResult<R>) -> CudaResult<R> {
    struct Lent(Option<Box<Capture>>);
    impl Drop for Lent {
        fn drop(&mut self) {
            STATE.set(ManuallyDrop::new(self.0.take()));
        }
    }
    match &mut Lent(take_state()).0 {
        Some(capture) => work(capture),
        None => {
            refuse!(NotPermitted, "cuda-safe can't be called from inside work that it captures")
        }
    }
}

fn take_state() -> Option<Box<Capture>> {
    ManuallyDrop::into_inner(STATE.take())
}

impl Capture {
    /// The captured form of [`Stream::submit`].
    pub(super) fn submit<'u, R>(
        &mut self,
        stream: &Stream,
        uses: impl Iterator<Item = Use<'u>>,
        work: impl FnOnce(&Driver) -> CudaResult<R>,
    ) -> CudaResult<R> {
        self.step(stream, uses, work).map(|(result, _)| result)
    }

    /// As [`submit`](Self::submit), and gives the place after the work.
    pub(super) fn step<'u, R>(
        &mut self,
        stream: &Stream,
        mut uses: impl Iterator<Item = Use<'u>>,
        work: impl FnOnce(&Driver) -> CudaResult<R>,
    ) -> CudaResult<(R, Rc<Mark>)> {
        /// Sets the mark however the work ends.
        struct After<'a>(&'a Mark, &'a Driver, &'a mut Option<CudaError>);
        impl Drop for After<'_> {
            fn drop(&mut self) {
                *self.2 = self.2.take().or(self.0.set(self.1).err());
            }
        }
        let driver = stream.context().raw().enter_relaxed()?;
        let mark = self.order(&driver, stream, &mut uses)?;
        let _after = After(&mark, &driver, &mut self.broken);
        Ok((work(&driver)?, Rc::clone(&mark)))
    }

    /// Puts the stream behind what the uses conflict with, and notes them under a mark that is
    /// still to be set. It is compiled once, not for each launch in a program.
    fn order(
        &mut self,
        driver: &Driver,
        stream: &Stream,
        uses: &mut dyn Iterator<Item = Use<'_>>,
    ) -> CudaResult<Rc<Mark>> {
        self.join(driver, stream)?;
        if let Some(green) = &stream.green {
            self.footprint.add(Use::whole(green, Access::Read));
        }
        let uses: Vec<_> = uses.collect();
        for &used in &uses {
            used.resource.admit(stream.context(), used.access)?;
            self.hazards.conflicts(used).try_for_each(|mark| mark.precede(driver, stream))?;
        }
        let mark = Mark::new(stream)?;
        for used in uses {
            self.footprint.add(used);
            self.hazards.note(used, &mark);
        }
        Ok(mark)
    }

    fn join(&mut self, driver: &Driver, stream: &Stream) -> CudaResult<()> {
        let is_it = |other: &Stream| Arc::ptr_eq(&other.timeline, &stream.timeline);
        if is_it(&self.origin) || self.joined.iter().any(is_it) {
            return Ok(());
        }
        if stream.context != self.origin.context {
            refuse!(InvalidContext, "a capture in {:?} can't take {stream:?}", self.origin.context);
        }
        stream.enlist(driver, || self.start.precede(driver, stream))?;
        self.joined.push(stream.clone());
        Ok(())
    }

    /// Joins every stream back, and takes them all out of the capture, whatever fails.
    fn end(mut self) -> CudaResult<(RawGraph, Footprint)> {
        let driver = twice(|| self.origin.context.raw().enter_relaxed())?;
        for stream in &self.joined {
            let join_back = || {
                let end = Mark::new(stream)?;
                end.set(&driver).and_then(|()| end.precede(&driver, &self.origin))
            };
            self.broken = self.broken.take().or(twice(join_back).err());
        }
        let mut graph = ptr::null_mut();
        // SAFETY: the stream is alive, and the call writes one handle.
        let mut end =
            || unsafe { call!(driver.cuStreamEndCapture(self.origin.as_raw(), &mut graph)) };
        let ended = end().or_else(|error| match self.origin.driver_is_capturing(&driver) {
            Ok(false) => Err(error),
            _ => end(),
        });
        self.joined.iter().chain([&self.origin]).for_each(|stream| stream.timeline.end_capture());
        // SAFETY: the capture has given us the graph.
        let graph = ended.map(|()| unsafe { RawGraph::new(&self.origin.context, graph) });
        Ok((self.broken.map_or(graph, Err)?, self.footprint))
    }
}

impl Stream {
    /// Captures all that this thread queues during `work`.
    pub(crate) fn capture_raw(
        &self,
        work: impl FnOnce(&Self) -> CudaResult<()>,
    ) -> CudaResult<(RawGraph, Footprint)> {
        /// Ends the capture if `work` fails or panics.
        struct Abandon;
        impl Drop for Abandon {
            fn drop(&mut self) {
                CAPTURING.set(false);
                drop(take_state().map(|capture| capture.end()));
            }
        }
        refuse_in_capture("another capture")?;
        let driver = self.context.raw().enter_relaxed()?;
        let (start, count) = (Mark::new(self)?, self.context.count_capture());
        let relaxed = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is alive, and `Abandon` or the last line ends the capture.
        self.enlist(&driver, || unsafe {
            call!(driver.cuStreamBeginCapture_v2(self.as_raw(), relaxed))
        })?;
        STATE.set(ManuallyDrop::new(Some(Box::new(Capture {
            origin: self.clone(),
            joined: Vec::new(),
            start: Rc::clone(&start),
            hazards: Hazards::new(),
            events: HashMap::new(),
            footprint: Footprint::default(),
            broken: None,
            _count: count,
        }))));
        CAPTURING.set(true);
        let _abandon = Abandon;
        start.set(&driver)?;
        drop(driver);
        work(self)?;
        CAPTURING.set(false);
        match take_state() {
            Some(capture) => capture.end().map_err(|error| error.during("ending the capture")),
            None => refuse!(IllegalState, "the capture's state is lost"),
        }
    }

    /// Closes the stream to other threads, and lets `begin` put it into a capture.
    fn enlist(&self, driver: &Driver, begin: impl FnOnce() -> CudaResult<()>) -> CudaResult<()> {
        if self.is_legacy() {
            refuse!(StreamCaptureUnsupported, "the legacy default stream can't be captured");
        }
        self.timeline.begin_capture(|| {
            let mut turn = self.take_turn(driver)?;
            // Outsiders will need an event for its earlier work, and can't record one later.
            turn.free_spare(driver).and_then(|()| turn.mark()).and_then(|()| begin())?;
            Ok(turn)
        })
    }
}
