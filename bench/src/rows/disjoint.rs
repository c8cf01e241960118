//! Eight streams, each with five kernels of 1 ms on its own part of the same memory.

use std::iter::zip;
use std::time::Instant;

use anyhow::Result;
use cuda_safe::VirtualMemoryPool;
use cuda_safe::prelude::*;

use crate::data;
use crate::raw::{PAGE, RawGraph};
use crate::row::{Api, Bound, OURS, RAW, RAW_AGAIN, Row};
use crate::slow::{SlowAdd, WORDS, plus};
use crate::trial::{Figures, Trial};

const PARTS: Row = Row {
    name: "disjoint_parts",
    unit: "ms",
    contenders: &[OURS, RAW, RAW_AGAIN],
    against: RAW,
    bound: Bound::AtMost(1.10),
    run: parts,
};
pub const ROWS: &[Row] = &[PARTS, Row { name: "disjoint_slots", run: slots, ..PARTS }];

const STREAMS: usize = 8;
const KERNELS: u32 = 5;
const BYTES: usize = WORDS * size_of::<u32>();

fn streams(trial: &Trial) -> CudaResult<Vec<Stream>> {
    (0..STREAMS).map(|_| Stream::new(trial.context)).collect()
}

/// The time of `queue`, and of the work that it queues.
fn timed(streams: &[Stream], queue: impl FnOnce() -> CudaResult<()>) -> CudaResult<f64> {
    let (start, queued) = (Instant::now(), queue());
    streams.iter().try_for_each(Stream::synchronize).and(queued)?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

/// Adds one to the words, five times.
fn queue(kernel: &SlowAdd, api: Api, stream: &Stream, part: &mut ViewMut<u32>) -> CudaResult<()> {
    let part = Use::write(part);
    // SAFETY: the part has the words, and only this stream uses it until the turn has waited.
    (0..KERNELS).try_for_each(|_| unsafe {
        match api {
            Api::Ours => kernel.ours(stream, [part; 2], 1),
            _ => kernel.raw(stream, [part.as_raw(); 2], 1),
        }
    })
}

fn parts(trial: &Trial) -> Result<Figures> {
    let (streams, kernel) = (streams(trial)?, SlowAdd::new(trial.context, 1)?);
    trial.measure(|who| {
        let words = data::random(STREAMS * BYTES);
        let mut buffer = DeviceBuffer::from_slice(&streams[0], &words)?;
        streams[0].synchronize()?;
        let millis = timed(&streams, || {
            zip(&streams, buffer.chunks_mut(WORDS)?)
                .try_for_each(|(stream, mut part)| queue(&kernel, who.api, stream, &mut part))
        })?;
        data::check(&buffer.to_vec()?, &plus(&words, KERNELS)).map(|()| millis)
    })
}

fn slots(trial: &Trial) -> Result<Figures> {
    let (streams, kernel) = (streams(trial)?, SlowAdd::new(trial.context, 1)?);
    let mut pool = VirtualMemoryPool::new(trial.context, STREAMS * PAGE)?;
    pool.back(0, STREAMS * PAGE)?;
    trial.prepare_thread(RAW)?;
    let mut graphs = Vec::new();
    for (slot, stream) in streams.iter().enumerate() {
        let part = &mut pool.view_mut(slot * PAGE, BYTES)?;
        let ours = stream.capture(|s| queue(&kernel, Api::Ours, s, part))?.instantiate()?;
        graphs.push((ours, RawGraph::capture(stream, || queue(&kernel, Api::Raw, stream, part))?));
    }
    trial.measure(|who| {
        let words = data::random(BYTES);
        for (slot, stream) in streams.iter().enumerate() {
            stream.copy(&mut pool.view_mut(slot * PAGE, BYTES)?, &words)?;
        }
        let millis = timed(&streams, || {
            zip(&streams, &graphs).try_for_each(|(stream, (ours, raw))| match who.api {
                Api::Ours => stream.replay(ours),
                // SAFETY: the kernel and the slot are alive, and only this stream uses the slot.
                _ => unsafe { raw.launch(stream) },
            })
        })?;
        for slot in 0..STREAMS {
            data::check(&pool.view(slot * PAGE, BYTES)?.to_vec()?, &plus(&words, KERNELS))?;
        }
        Ok(millis)
    })
}
