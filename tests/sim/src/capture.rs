//! Stream capture, and the calls that ruin it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use cuda_sys::{
    CUgraph, CUgraphNode, CUresult, CUstreamCaptureMode as Mode, CUstreamCaptureStatus,
    CUstreamUpdateCaptureDependencies_flags,
};

use crate::abi::{Out, array};
use crate::entry::thread;
use crate::graph::{Graph, Node, Work};
use crate::state::{Id, State};
use crate::status::*;

const GLOBAL: Mode = Mode::CU_STREAM_CAPTURE_MODE_GLOBAL;
const RELAXED: Mode = Mode::CU_STREAM_CAPTURE_MODE_RELAXED;

thread_local! {
    static THREAD_MODE: Cell<Mode> = const { Cell::new(GLOBAL) };
}

pub struct Capture {
    origin: Id,
    /// The streams that are in it, the origin among them.
    streams: BTreeMap<Id, Position>,
    mode: Mode,
    thread: u64,
    ruined: bool,
    pub graph: Graph,
    /// The handles that a caller was last shown.
    shown: Vec<usize>,
}

/// Where a stream stands in a capture. An event that is recorded there keeps a copy.
#[derive(Clone)]
pub struct Position {
    /// The handle that the capture's graph will have.
    capture: Id,
    /// The nodes that the next one depends on.
    nodes: Vec<usize>,
    /// Its own stream, and those that it has waited for, directly or not.
    streams: BTreeSet<Id>,
}

impl Capture {
    fn intact(&self) -> Status {
        require(!self.ruined, CAPTURE_INVALIDATED)
    }

    /// Moves `stream` behind `position`, bringing it into the capture if need be.
    fn follow(&mut self, stream: Id, position: &Position) {
        let own = self.streams.entry(stream).or_insert_with(|| position.clone());
        own.streams.extend(position.streams.iter().chain([&stream]));
        for node in &position.nodes {
            if !own.nodes.contains(node) {
                own.nodes.push(*node);
            }
        }
    }

    /// A stream that the origin hasn't waited for, or not for all of whose nodes.
    fn unjoined(&self) -> Option<Id> {
        let end = &self.streams[&self.origin];
        let mut joined = vec![false; self.graph.nodes.len()];
        end.nodes.iter().for_each(|&index| joined[index] = true);
        for (index, node) in self.graph.nodes.iter().enumerate().rev() {
            if joined[index] {
                node.after.iter().for_each(|&index| joined[index] = true);
            }
        }
        let loose = self.streams.iter().find(|(stream, position)| {
            !end.streams.contains(stream) || position.nodes.iter().any(|&index| !joined[index])
        });
        loose.map(|(&stream, _)| stream)
    }
}

impl State {
    fn capture_of(&self, stream: Id) -> Option<&Capture> {
        self.captures.values().find(|capture| capture.streams.contains_key(&stream))
    }

    pub fn is_capturing(&self, stream: Id) -> bool {
        self.capture_of(stream).is_some()
    }

    /// Where `stream` stands in its capture, which must be intact, if it is in one.
    pub fn position(&self, stream: Id) -> Status<Option<Position>> {
        let Some(capture) = self.capture_of(stream) else { return Ok(None) };
        capture.intact().map(|()| Some(capture.streams[&stream].clone()))
    }

    /// Adds a node to the capture that `stream` is in.
    pub fn capture(&mut self, stream: Id, work: Work) -> Status {
        let id = self.new_id();
        for capture in self.captures.values_mut() {
            if let Some(position) = capture.streams.get_mut(&stream) {
                require(!capture.ruined, CAPTURE_INVALIDATED)?;
                let after = std::mem::replace(&mut position.nodes, vec![capture.graph.nodes.len()]);
                capture.graph.nodes.push(Node { id, work, after });
                return Ok(());
            }
        }
        Err(ILLEGAL_STATE)
    }

    /// A wait by `stream` on an event that was recorded in a capture, at `position`.
    pub fn join_capture(&mut self, stream: Id, position: &Position) -> Status {
        let Some(origin) = self.captures.get(&position.capture).map(|capture| capture.origin)
        else {
            return self.referee.refuse(CAPTURED_EVENT, "the event's capture has ended");
        };
        if self.streams[&stream].legacy {
            return self.ruin_captures(CAPTURE_IMPLICIT, |member, _| member == origin);
        }
        if self.capture_of(stream).is_some_and(|own| own.origin != origin) {
            return self
                .ruin_captures(CAPTURE_MERGE, |member, _| [stream, origin].contains(&member));
        }
        let capture = self.referee.find(&mut self.captures, "capture", position.capture)?;
        capture.intact().map(|()| capture.follow(stream, position))
    }

    /// Refuses the host's query of, or wait for, an event that was recorded at `position`.
    pub fn refuse_captured_event<T>(&mut self, event: Id, position: &Position) -> Status<T> {
        let origin = self.captures.get(&position.capture).map(|capture| capture.origin);
        self.ruin_captures(CAPTURED_EVENT, |member, _| Some(member) == origin)?;
        self.referee.refuse(CAPTURED_EVENT, format!("event {event} is from a capture"))
    }

    /// Takes a stream that is being destroyed out of its capture, which can no longer succeed.
    pub fn abandon_capture(&mut self, stream: Id) {
        self.captures.retain(|_, capture| {
            if capture.streams.remove(&stream).is_some() {
                capture.ruined = true;
                self.referee.report(format!("stream {stream} was destroyed during its capture"));
            }
            capture.origin != stream
        });
    }

    /// If `hit` picks a stream of any capture, ruins those captures and refuses the call.
    pub fn ruin_captures(
        &mut self,
        status: CUresult,
        hit: impl Fn(Id, &Capture) -> bool,
    ) -> Status {
        let mut outcome = Ok(());
        for capture in self.captures.values_mut() {
            if let Some(stream) = capture.streams.keys().find(|&&stream| hit(stream, capture)) {
                let problem = format!("forbidden during the capture of stream {stream}");
                outcome = self.referee.refuse(status, problem);
                capture.ruined = true;
            }
        }
        outcome
    }

    /// Refuses a call that can't be captured, if `stream` is in a capture.
    pub fn not_capturing(&mut self, stream: Id) -> Status {
        self.ruin_captures(CAPTURE_UNSUPPORTED, |member, _| member == stream)
    }

    /// Refuses an allocation, a free, a query or a wait, where the modes of the calling thread and
    /// of a capture forbid those.
    pub fn forbidden_in_capture(&mut self) -> Status {
        let (mode, caller) = (THREAD_MODE.get(), thread());
        self.ruin_captures(CAPTURE_UNSUPPORTED, |_, capture| {
            if capture.thread == caller {
                mode != RELAXED && capture.mode != RELAXED
            } else {
                mode == GLOBAL && capture.mode == GLOBAL
            }
        })
    }

    pub unsafe fn cuThreadExchangeStreamCaptureMode(&self, mode: *mut Mode) -> Status {
        // SAFETY: the caller passes null, or a mode to exchange.
        let mode = unsafe { mode.as_mut() }.ok_or(INVALID_VALUE)?;
        valid(mode.0 <= RELAXED.0).map(|()| *mode = THREAD_MODE.replace(*mode))
    }

    pub fn cuStreamBeginCapture_v2(&mut self, stream: Id, mode: Mode) -> Status {
        let (origin, _) = self.stream(stream)?;
        valid(mode.0 <= RELAXED.0)?;
        require(!self.streams[&origin].legacy, CAPTURE_UNSUPPORTED)?;
        require(!self.is_capturing(origin), ILLEGAL_STATE)?;
        let (id, graph) = (self.new_id(), Graph::default());
        let start = Position { capture: id, nodes: Vec::new(), streams: [origin].into() };
        let streams = [(origin, start)].into();
        let capture = Capture {
            origin,
            streams,
            mode,
            thread: thread(),
            ruined: false,
            graph,
            shown: Vec::new(),
        };
        self.captures.insert(id, capture);
        Ok(())
    }

    pub fn cuStreamEndCapture(&mut self, stream: Id, out: Out<CUgraph>) -> Status {
        let (stream, _) = self.stream(stream)?;
        self.ruin_captures(CAPTURE_UNMATCHED, |member, capture| {
            member == stream && capture.origin != stream
        })?;
        self.ruin_captures(CAPTURE_WRONG_THREAD, |member, capture| {
            member == stream && capture.mode != RELAXED && capture.thread != thread()
        })?;
        let mut ending = self.captures.extract_if(.., |_, capture| capture.origin == stream);
        let (id, capture) = ending.next().ok_or(ILLEGAL_STATE)?;
        let outcome = capture.intact().and_then(|()| match capture.unjoined() {
            Some(loose) => {
                let problem = format!("stream {loose} wasn't joined back to stream {stream}");
                self.referee.refuse(CAPTURE_UNJOINED, problem)
            }
            None => Ok(()),
        });
        if outcome.is_err() {
            return out.put(Id::NULL.raw()).and(outcome);
        }
        self.add_graph(id, capture.graph);
        out.put(id.raw())
    }

    /// Only a stream that is in a capture is modelled.
    pub fn cuStreamGetCaptureInfo_v2(
        &mut self,
        stream: Id,
        status: Out<CUstreamCaptureStatus>,
        id: Out<u64>,
        graph: Out<CUgraph>,
        after: Out<*const CUgraphNode>,
        count: Out<usize>,
    ) -> Status {
        let (own, _) = self.stream(stream)?;
        let position = self.position(own)?.ok_or(NOT_SUPPORTED)?;
        let capture = self.referee.find(&mut self.captures, "capture", position.capture)?;
        let handle = |&index: &usize| capture.graph.nodes[index].id;
        self.nodes
            .extend(position.nodes.iter().map(|index| (handle(index), (position.capture, *index))));
        capture.shown = position.nodes.iter().map(|index| handle(index).0).collect();
        after.put(capture.shown.as_ptr().cast()).and(count.put(capture.shown.len()))?;
        id.put(position.capture.0 as u64).and(graph.put(position.capture.raw()))?;
        self.cuStreamIsCapturing(stream, status)
    }

    pub unsafe fn cuStreamUpdateCaptureDependencies(
        &mut self,
        stream: Id,
        after: *mut CUgraphNode,
        count: usize,
        flags: u32,
    ) -> Status {
        let set = CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES;
        require(flags == set.0, NOT_SUPPORTED)?;
        let (stream, _) = self.stream(stream)?;
        let mut position = self.position(stream)?.ok_or(ILLEGAL_STATE)?;
        let index = |node: &CUgraphNode| match self.nodes.get(&Id(node.addr())) {
            Some(&(graph, index)) if graph == position.capture => Ok(index),
            _ => Err(INVALID_VALUE),
        };
        // SAFETY: the caller vouches for the list.
        position.nodes =
            unsafe { array(after, count) }?.iter().map(index).collect::<Status<_>>()?;
        let capture = self.referee.find(&mut self.captures, "capture", position.capture)?;
        capture.streams.insert(stream, position);
        Ok(())
    }

    pub fn cuStreamIsCapturing(&mut self, stream: Id, out: Out<CUstreamCaptureStatus>) -> Status {
        let (stream, _) = self.stream(stream)?;
        out.put(match self.capture_of(stream).map(|capture| capture.ruined) {
            None => CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE,
            Some(false) => CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE,
            Some(true) => CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_INVALIDATED,
        })
    }
}
