//! Times candidate plans.
//!
//! They run on scratch buffers, since the caller's may be the sum of what is written to them. They
//! are replayed from a graph, since a small kernel takes less time than the call that queues it.

use std::thread;
use std::time::Duration;

use super::DnnResult;
use super::plan::{Each, Operands, Plan};
use crate::context::Context;
use crate::error::{CudaError, CudaResult};
use crate::memory::DeviceBuffer;
use crate::order::Use;
use crate::stream::{Event, Stream};

const RUNS_IN_A_GRAPH: usize = 8;
const REPLAYS: usize = 4;
/// These bytes make a normal number of every type.
const FILLER: u8 = 0x3c;

/// Sorts the plans by their times. Those that fail come last, so that their error is met again.
///
/// # Safety
///
/// The plans are for the operands' lengths.
pub(super) unsafe fn fastest_first<P: Plan>(
    context: &Context,
    plans: Vec<P>,
    operands: Operands<'_>,
    scalars: P::Scalars,
) -> DnnResult<Vec<P>> {
    let sizes = operands.0.map(|used| Some(used?.bytes));
    let sort = move || {
        let workspace = plans.iter().map(Plan::workspace_bytes).max().unwrap_or(0);
        let (mut bench, mut timed) = (Bench::new(context, sizes, workspace)?, Vec::new());
        for plan in plans {
            // SAFETY: the scratch buffers have the operands' lengths, and the greatest alignment.
            match unsafe { bench.time(&plan, scalars) } {
                Err(error) if error.is_fatal() => return Err(error),
                time => timed.push((time.unwrap_or(Duration::MAX), plan)),
            }
        }
        timed.sort_by_key(|(time, _)| *time);
        log::debug!(target: "cuda_safe", "plans took {:?}", Vec::from_iter(timed.iter().map(|t| t.0)));
        Ok(timed.into_iter().map(|(_, plan)| plan).collect())
    };
    // On a thread of its own, since all that this one queues may be going into a capture.
    let sorted = thread::scope(|scope| {
        let tuner = thread::Builder::new().name("cuda-safe-tune".into()).spawn_scoped(scope, sort);
        let tuner =
            tuner.map_err(|error| CudaError::io(error, "starting a thread to time plans"))?;
        tuner.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    Ok(sorted?)
}

struct Bench {
    stream: Stream,
    events: [Event; 2],
    buffers: Each<Option<DeviceBuffer<u8>>>,
    workspace: DeviceBuffer<u8>,
    best: Duration,
}

impl Bench {
    fn new(context: &Context, sizes: Each<Option<usize>>, workspace: usize) -> CudaResult<Self> {
        let (stream, mut buffers) = (Stream::new(context)?, Each::default());
        for (slot, bytes) in buffers.iter_mut().zip(sizes) {
            if let Some(bytes) = bytes {
                stream.fill(Option::insert(slot, DeviceBuffer::alloc(&stream, bytes)?), FILLER)?;
            }
        }
        let events = [Event::with_timing(context)?, Event::with_timing(context)?];
        let workspace = DeviceBuffer::alloc(&stream, workspace)?;
        Ok(Self { stream, events, buffers, workspace, best: Duration::MAX })
    }

    /// # Safety
    ///
    /// The plan is for the buffers' lengths.
    unsafe fn time<P: Plan>(&mut self, plan: &P, scalars: P::Scalars) -> CudaResult<Duration> {
        let [output, inputs @ ..] = &mut self.buffers;
        let [a, b, c, d] = inputs.each_ref().map(|input| input.as_ref().map(Use::read));
        let operands = Operands([output.as_mut().map(Use::write), a, b, c, d]);
        let (stream, workspace) = (&self.stream, Use::write(&mut self.workspace));
        // SAFETY: the caller vouches for the buffers, and the workspace suits the neediest plan.
        let run = || unsafe { plan.submit(stream, operands, Some(workspace), scalars) };
        // The first run loads its kernels.
        run()?;
        let graph = stream.capture(|_| Ok((0..RUNS_IN_A_GRAPH).try_for_each(|_| run())?))?;
        let (graph, [start, end], mut least) = (graph.instantiate()?, &self.events, Duration::MAX);
        stream.upload_graph(&graph)?;
        for replay in 0..REPLAYS {
            stream.record(start)?;
            stream.replay(&graph)?;
            stream.record(end)?;
            least = least.min(end.elapsed_since(start)?);
            if replay > 0 && least / 2 > self.best {
                break;
            }
        }
        self.best = self.best.min(least);
        Ok(least / RUNS_IN_A_GRAPH as u32)
    }
}
