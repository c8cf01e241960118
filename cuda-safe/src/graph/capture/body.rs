//! Capturing the body of a condition, on a stream of its own.
//!
//! The condition's node is ordered with every other step, so the work in it needs no edges.

use std::any::Any;
use std::ptr;

use scopeguard::ScopeGuard;

use super::{RELAXED, State, Step, append, position};
use crate::error::{CudaError, CudaResult, ErrorCode, call, refuse};
use crate::graph::Claim;
use crate::graph::condition::Condition;
use crate::order::{Access, Op, if_capturing};
use crate::stream::Stream;

pub(super) struct Body {
    pub(super) stream: Stream,
    /// That of the outermost condition, which all the work in it counts as.
    pub(super) step: Step,
    /// When it began, by the arena's count.
    pub(super) since: usize,
}

pub(in crate::graph) fn ensure_takes_a_condition(stream: &Stream) -> CudaResult<()> {
    if !stream.is_capturing() {
        refuse!(IllegalState, "only a graph can test a condition on the device: capture this call");
    }
    if stream.queue.share().is_some() {
        refuse!(
            NotSupported,
            "a green context's stream can't have a condition, since the body would not stay \
             within the green context"
        );
    }
    Ok(())
}

pub(in crate::graph) fn conditional(
    stream: &Stream,
    condition: &Condition,
    work: impl FnOnce(&Stream) -> CudaResult<()>,
) -> CudaResult<()> {
    let inside = Stream::new(stream.context())?;
    // SAFETY: the graph is this thread's capture.
    let handle = stream.submit(Op::Plain, [].into_iter(), |driver| unsafe {
        condition.new_handle(driver, position(driver, stream)?.0)
    })?;
    // An early end fails the capture, since the graph would have half of the condition.
    let depth = scopeguard::guard(with_state(|state| Ok(state.bodies.len()))?, |depth| {
        let error =
            CudaError::new(ErrorCode::StreamCaptureInvalidated, "a condition's body failed");
        _ = with_state(|state| {
            state.broken.get_or_insert(error);
            state.end_bodies(depth)
        });
    });
    condition.set(stream, handle)?;
    with_state(|state| {
        let mut body = ptr::null_mut();
        let barrier = vec![Claim::of_anything(Access::Write)];
        // SAFETY: the graph is this thread's capture, and the stream is alive.
        let step = state.step(stream, (&[], barrier, None), &mut |driver| unsafe {
            let (graph, after) = position(driver, stream)?;
            let node;
            (node, body) = condition.add_node(driver, (graph, &after), handle)?;
            append(driver, stream, node)
        })?;
        let (driver, raw) = (stream.context().raw().enter_relaxed()?, inside.as_raw());
        // SAFETY: the body is empty, and `end_bodies` ends its capture.
        inside.queue.begin_capture(&driver, || unsafe {
            call!(driver.cuStreamBeginCaptureToGraph(
                raw,
                body,
                ptr::null(),
                ptr::null(),
                0,
                RELAXED
            ))
        })?;
        let since = state.arena.now();
        state.bodies.push(Body { stream: inside.clone(), step, since });
        Ok(())
    })?;
    work(&inside)?;
    if condition.is_loop() {
        condition.set(&inside, handle)?;
    }
    with_state(|state| state.end_bodies(*depth))?;
    ScopeGuard::into_inner(depth);
    Ok(())
}

fn with_state<R>(work: impl FnOnce(&mut State) -> CudaResult<R>) -> CudaResult<R> {
    let lost = || Err(CudaError::new(ErrorCode::IllegalState, "the capture's state is lost"));
    if_capturing(|capture| (capture as &mut dyn Any).downcast_mut().map_or_else(lost, work))
        .unwrap_or_else(lost)
}

impl State {
    /// Ends the innermost bodies, until `depth` are left.
    pub(super) fn end_bodies(&mut self, depth: usize) -> CudaResult<()> {
        let ends = self.bodies.drain(depth.min(self.bodies.len())..).rev().map(
            |Body { stream, .. }| {
                let driver = stream.context().raw().enter_relaxed()?;
                // SAFETY: the stream is alive, and the call writes a handle that the node owns.
                let ended = unsafe {
                    call!(driver.cuStreamEndCapture(stream.as_raw(), &mut ptr::null_mut()))
                };
                stream.queue.end_capture();
                ended
            },
        );
        ends.fold(Ok(()), Result::and)
    }
}
