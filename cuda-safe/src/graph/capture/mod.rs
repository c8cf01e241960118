//! Capturing a thread's work into a graph.
//!
//! Captured work is ordered against other captured work by [`Hazards`], and against everything else
//! when the graph is replayed.

mod body;
mod position;

use std::collections::HashMap;
use std::sync::Arc;
use std::{iter, mem, ptr};

use cuda_sys::{CUdeviceptr, CUevent, CUevent_record_flags, CUstreamCaptureMode, Driver};

use self::body::Body;
pub(super) use self::body::{conditional, ensure_takes_a_condition};
pub(super) use self::position::{append, position};
use super::temporaries::Arena;
use super::{Claim, Graph, GraphId, Hazards, Parts, RawGraph, Steps, Temporaries};
use crate::context::{Context, RawEvent};
use crate::error::{CudaError, CudaResult, call, refuse};
use crate::kernel::arguments_with_tables;
use crate::order::refuse_in_capture;
use crate::order::{Access, Capture, CaptureCount, CaptureScope, Footprint, Queue, Resource, Use};
use crate::runtime::quietly;
use crate::stream::Stream;

/// The place of a stream in [`State::streams`], and of an event in [`State::marks`].
type Step = (usize, u64);

/// Where a stream joins the graph.
const START: Step = (0, 0);

const RELAXED: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

struct State {
    /// The stream that began it, and then those that have been drawn in. Empty once it has ended.
    streams: Vec<Stream>,
    /// One at the start, and one after each operation.
    marks: Vec<RawEvent>,
    hazards: Hazards,
    /// Where the caller's events have been recorded in this capture.
    events: HashMap<CUevent, Step>,
    footprint: Footprint,
    arena: Arena,
    /// The conditions whose bodies are being captured, the innermost last.
    bodies: Vec<Body>,
    /// A failure after which the graph might lack an edge.
    broken: Option<CudaError>,
    _count: CaptureCount,
}

/// Captures all that this thread queues during `work`.
pub(super) fn capture<T, E: From<CudaError>>(
    stream: &Stream,
    temporaries: &Temporaries,
    work: impl FnOnce(&Stream) -> Result<T, E>,
) -> Result<(Graph, T), E> {
    let scope = CaptureScope::begin(begin(stream, temporaries)?);
    let value = work(stream)?;
    Ok((finish(stream, scope)?, value))
}

fn begin(stream: &Stream, temporaries: &Temporaries) -> CudaResult<State> {
    refuse_in_capture("another capture")?;
    let (context, raw) = (stream.context(), stream.as_raw());
    if context != temporaries.context() {
        refuse!(InvalidContext, "a capture in {context:?} can't use {temporaries:?}");
    }
    let (driver, start) = (context.raw().enter_relaxed()?, RawEvent::new(context.raw())?);
    let (_count, arena) = (context.count_capture(), Arena::new(temporaries));
    // SAFETY: the stream is alive, and the state's `end` or its drop ends the capture.
    enlist(stream, &driver, || unsafe { call!(driver.cuStreamBeginCapture_v2(raw, RELAXED)) })?;
    let (hazards, events, footprint, bodies, broken) = Default::default();
    let (streams, marks) = (vec![stream.clone()], vec![start]);
    let state = State { streams, marks, hazards, events, footprint, arena, bodies, broken, _count };
    state.set_mark(&driver, START).map(|()| state)
}

fn finish(stream: &Stream, scope: CaptureScope) -> CudaResult<Graph> {
    let Some(mut state) = scope.end::<State>() else {
        refuse!(IllegalState, "the capture's state is lost");
    };
    let (raw, footprint) = state.end().map_err(|error| error.during("ending the capture"))?;
    let (id, context) = (GraphId::new(), stream.context().clone());
    Ok(Graph(Arc::new(Parts { raw, id, footprint, plan: None, context })))
}

fn enlist(
    stream: &Stream,
    driver: &Driver,
    begin: impl FnOnce() -> CudaResult<()>,
) -> CudaResult<()> {
    if stream.is_legacy() {
        refuse!(StreamCaptureUnsupported, "the legacy default stream can't be captured");
    }
    stream.queue.begin_capture(driver, begin)
}

impl State {
    /// Captures one operation, behind the steps that its claims conflict with and behind `after`.
    fn step(
        &mut self,
        stream: &Stream,
        (uses, claims, after): (&[Use<'_>], Vec<Claim>, Option<Step>),
        work: &mut dyn FnMut(&Driver) -> CudaResult<()>,
    ) -> CudaResult<Step> {
        let (context, driver) = (stream.context(), stream.context().raw().enter_relaxed()?);
        uses.iter()
            .filter(|used| !self.arena.has(used))
            .try_for_each(|used| used.resource.admit(context, used).map(drop))?;
        if let Some(&Body { stream: ref inside, step, .. }) = self.bodies.last() {
            if !Arc::ptr_eq(&inside.queue, &stream.queue) {
                refuse!(
                    StreamCaptureUnsupported,
                    "a condition's body must use the stream that it is given, and no other"
                );
            }
            self.note(uses, &claims, step);
            return work(&driver).map(|()| step);
        }
        let lane = self.join(&driver, stream)?;
        let mut earlier = self.hazards.conflicts(&claims, Steps::from_iter(after)).into_iter();
        earlier.try_for_each(|earlier| self.add_edge(&driver, earlier, lane))?;
        let step = self.new_mark(lane)?;
        let green = stream.queue.green.iter().map(|green| Use::whole(green, Access::Read));
        green.for_each(|used| self.footprint.add(used));
        self.note(uses, &claims, step);
        scopeguard::defer! {
            let set = self.set_mark(&driver, step);
            self.broken = self.broken.take().or(set.err());
        }
        let _alone = stream.queue.alone();
        work(&driver).map(|()| step)
    }

    fn note(&mut self, uses: &[Use<'_>], claims: &[Claim], (lane, number): Step) {
        for used in uses {
            if self.arena.has(used) { self.arena.note(used) } else { self.footprint.add(*used) }
        }
        self.hazards.note(claims, lane, number);
    }

    fn ensure_outside_bodies(&self) -> CudaResult<()> {
        if !self.bodies.is_empty() {
            refuse!(StreamCaptureUnsupported, "a condition's body can't use an event");
        }
        Ok(())
    }

    fn new_mark(&mut self, lane: usize) -> CudaResult<Step> {
        self.marks.push(RawEvent::new(self.streams[0].context().raw())?);
        Ok((lane, self.marks.len() as u64 - 1))
    }

    fn set_mark(&self, driver: &Driver, (lane, mark): Step) -> CudaResult<()> {
        let _alone = self.streams[lane].queue.alone();
        // SAFETY: the capture keeps the stream alive.
        unsafe { self.marks[mark as usize].record(driver, self.streams[lane].as_raw()) }
    }

    fn add_edge(&self, driver: &Driver, (from, mark): Step, to: usize) -> CudaResult<()> {
        if from == to {
            return Ok(());
        }
        let _alone = self.streams[to].queue.alone();
        // SAFETY: the capture keeps the stream alive.
        unsafe { self.marks[mark as usize].precede(driver, self.streams[to].as_raw()) }
    }

    /// The stream's lane, which is new if this is its first operation.
    fn join(&mut self, driver: &Driver, stream: &Stream) -> CudaResult<usize> {
        let is_it = |other: &Stream| Arc::ptr_eq(&other.queue, &stream.queue);
        if let Some(lane) = self.streams.iter().position(is_it) {
            return Ok(lane);
        }
        let context = self.streams[0].context();
        if stream.context() != context {
            refuse!(InvalidContext, "a capture in {context:?} can't take {stream:?}");
        }
        let start = &self.marks[START.1 as usize];
        // SAFETY: the stream is alive.
        enlist(stream, driver, || unsafe { start.precede(driver, stream.as_raw()) })?;
        self.streams.push(stream.clone());
        Ok(self.streams.len() - 1)
    }

    /// Joins every stream back, and takes them all out of the capture. If the driver won't end it,
    /// that is logged, and the streams are leaked, still refusing work, which it would swallow.
    fn end(&mut self) -> CudaResult<(RawGraph, Footprint)> {
        let (origin, mut graph) = (self.streams[0].clone(), ptr::null_mut());
        let mut is_open = true;
        let ended = origin.context().raw().enter_relaxed().and_then(|driver| {
            for lane in 1..self.streams.len() {
                let joined = self.new_mark(lane).and_then(|last| {
                    self.set_mark(&driver, last)?;
                    self.add_edge(&driver, last, START.0)
                });
                self.broken = self.broken.take().or(joined.err());
            }
            let alone = origin.queue.alone();
            // SAFETY: the stream is alive, and the call writes one handle.
            let ended = unsafe { call!(driver.cuStreamEndCapture(origin.as_raw(), &mut graph)) };
            drop(alone);
            is_open = ended.is_err() && origin.queue.driver_is_capturing(&driver).unwrap_or(true);
            ended
        });
        let streams = mem::take(&mut self.streams);
        if is_open {
            quietly("ending a capture", || ended.clone());
            streams.into_iter().for_each(|stream| mem::forget(stream.queue));
        } else {
            streams.iter().for_each(|stream| stream.queue.end_capture());
        }
        // SAFETY: the capture has given us the graph.
        let graph = ended.map(|()| unsafe { RawGraph::new(origin.context(), graph) });
        let mut footprint = mem::take(&mut self.footprint);
        let settled = self.arena.finish(&origin, &mut footprint);
        let graph = self.broken.take().map_or(graph, Err)?;
        settled.map(|()| (graph, footprint))
    }
}

/// Ends a capture whose closure failed or panicked.
impl Drop for State {
    fn drop(&mut self) {
        if !self.streams.is_empty() {
            _ = self.end();
        }
    }
}

impl Capture for State {
    fn submit(
        &mut self,
        (queue, context): (&Arc<Queue>, &Context),
        uses: &[Use<'_>],
        work: &mut dyn FnMut(&Driver) -> CudaResult<()>,
    ) -> CudaResult<()> {
        let (stream, claims) =
            (Stream::of(context, Arc::clone(queue)), Claim::all(uses.iter().copied()));
        self.step(&stream, (uses, claims, None), work)?;
        self.footprint.table_launches.extend(arguments_with_tables(uses.iter().copied()));
        Ok(())
    }

    fn owns(&self, used: &Use<'_>) -> bool {
        self.arena.has(used)
    }

    fn allocate(
        &mut self,
        (queue, context): (&Arc<Queue>, &Context),
        bytes: usize,
    ) -> CudaResult<Option<(Arc<dyn Resource>, CUdeviceptr)>> {
        let (stream, since) = (Stream::of(context, Arc::clone(queue)), self.bodies.last());
        self.arena.allocate((&stream, bytes), &mut self.hazards, since.map_or(0, |body| body.since))
    }

    fn note_priority(&mut self) {
        self.footprint.has_priorities = true;
    }

    fn record(&mut self, stream: (&Arc<Queue>, &Context), event: &Arc<RawEvent>) -> CudaResult<()> {
        self.ensure_outside_bodies()?;
        let stream = Stream::of(stream.1, Arc::clone(stream.0));
        let as_a_node = CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL.0;
        // SAFETY: the graph keeps the event alive.
        let step =
            self.step(&stream, (&[], Claim::all(iter::empty()), None), &mut |driver| unsafe {
                call!(driver.cuEventRecordWithFlags(event.as_raw(), stream.as_raw(), as_a_node))
            })?;
        self.footprint.recorded.push(Arc::clone(event));
        self.events.insert(event.as_raw(), step);
        Ok(())
    }

    fn wait(&mut self, stream: (&Arc<Queue>, &Context), event: &Arc<RawEvent>) -> CudaResult<()> {
        self.ensure_outside_bodies()?;
        let stream = Stream::of(stream.1, Arc::clone(stream.0));
        match self.events.get(&event.as_raw()) {
            Some(&recorded) => {
                _ = self.step(&stream, (&[], vec![], Some(recorded)), &mut |_| Ok(()))?
            }
            None => self.footprint.awaited.push(Arc::clone(event)),
        }
        Ok(())
    }

    fn ensure_unused(&self, used: Use<'_>) -> CudaResult<()> {
        if !self
            .hazards
            .conflicts(&[Claim::of(Use { access: Access::Write, ..used })], Steps::new())
            .is_empty()
        {
            refuse!(
                StreamCaptureUnsupported,
                "the host can't reach or wait for memory that this capture has used: replay first"
            );
        }
        Ok(())
    }

    fn ensure_unrecorded(&self, event: &RawEvent) -> CudaResult<()> {
        if self.events.contains_key(&event.as_raw()) {
            refuse!(CapturedEvent, "this capture records the event: replay first");
        }
        Ok(())
    }
}
