//! Replaying a graph of many kernels, each on a buffer of its own, and waiting for it.

mod memory;
mod set;

use anyhow::Result;
use cuda_safe::prelude::*;

use super::launch::{BYTES, PTX, THREADS};
use crate::data;
use crate::raw::{self, RawGraph, call};
use crate::row::{Api, Bound, OURS, OURS_CURRENT, RAW, RAW_AGAIN, Row};
use crate::trial::{Figures, Trial, micros_per_call};

pub const ROWS: &[Row] = &[
    Row {
        name: "graph_replay",
        unit: "us",
        contenders: &[OURS, OURS_CURRENT, RAW, RAW_AGAIN],
        against: RAW,
        bound: Bound::AtMost(1.05),
        run: graph_replay,
    },
    Row {
        name: "graph_memory",
        unit: "MiB",
        contenders: &[OURS, RAW],
        against: RAW,
        bound: Bound::AtMost(1.25),
        run: memory::graph_memory,
    },
    Row {
        name: "graph_set",
        unit: "us",
        contenders: &[OURS, RAW, RAW_AGAIN],
        against: RAW,
        bound: Bound::AtMost(5.0),
        run: set::graph_set,
    },
];

const KERNELS: usize = 100;
const CALLS: u32 = 30;

/// Each kernel adds one to its buffer, so the buffers must have counted every replay.
fn graph_replay(trial: &Trial) -> Result<Figures> {
    let (driver, stream) = (cuda_safe::try_driver()?, Stream::new(trial.context)?);
    let kernel = Module::from_ptx(trial.context, PTX)?.get_function("increment")?;
    let starts: Vec<_> = (0..KERNELS).map(|_| data::random(BYTES)).collect();
    let upload = |words: &Vec<u32>| DeviceBuffer::from_slice(&stream, words);
    let mut buffers = starts.iter().map(upload).collect::<CudaResult<Vec<_>>>()?;

    let ours = stream.capture(|stream| {
        // SAFETY: each buffer has a word for each thread.
        let launch = |buffer| unsafe { stream.launch(&kernel, Launch::new(1, THREADS), (buffer,)) };
        buffers.iter_mut().try_for_each(launch)
    })?;
    let ours = ours.instantiate()?;
    trial.prepare_thread(RAW)?;
    let raw = RawGraph::capture(&stream, || {
        // SAFETY: each buffer has a word for each thread.
        buffers.iter().try_for_each(|buffer| unsafe {
            raw::launch(driver, stream.as_raw(), kernel.as_raw(), (1, THREADS), [buffer.as_raw()])
        })
    })?;

    let mut replays = 0_u32;
    trial.measure(|who| {
        let micros = micros_per_call(CALLS, || {
            replays += 1;
            if who.api == Api::Ours {
                return stream.replay(&ours).and_then(|()| stream.synchronize());
            }
            // SAFETY: the kernel and the buffers are alive, and only this stream uses them.
            unsafe {
                raw.launch(&stream)?;
                call!(driver.cuStreamSynchronize(stream.as_raw()))
            }
        })?;
        for (buffer, start) in buffers.iter().zip(&starts) {
            let expected: Vec<_> = start.iter().map(|word| word.wrapping_add(replays)).collect();
            data::check_device(&stream, buffer, &expected)?;
        }
        Ok(micros)
    })
}
