//! The host's time for a launch with many buffers, on many streams in turn that share the inputs.

use std::array;

use anyhow::Result;
use cuda_safe::KernelArg;
use cuda_safe::prelude::*;

use super::launch::{BYTES, PTX, THREADS};
use crate::row::{Api, Bound, OURS, RAW, RAW_AGAIN, Row};
use crate::trial::{Figures, Trial, micros_per_call};
use crate::{data, raw};

pub const ROWS: &[Row] = &[Row {
    name: "launch_streams",
    unit: "us",
    contenders: &[OURS, RAW, RAW_AGAIN],
    against: RAW,
    bound: Bound::AtMost(1.40),
    run: launch_streams,
}];

const STREAMS: usize = 64;
const INPUTS: usize = 15;
const CALLS: u32 = 5 * STREAMS as u32;

fn launch_streams(trial: &Trial) -> Result<Figures> {
    let (driver, loader) = (cuda_safe::try_driver()?, Stream::new(trial.context)?);
    let kernel = Module::from_ptx(trial.context, PTX)?.get_function("sum_of_15")?;
    let words: [_; INPUTS] = array::from_fn(|_| data::random(BYTES));
    let sum = |at: usize| words.iter().fold(0_u32, |sum, words| sum.wrapping_add(words[at]));
    let expected: Vec<_> = (0..THREADS as usize).map(sum).collect();
    let inputs = words.iter().map(|words| DeviceBuffer::from_slice(&loader, words));
    let inputs = inputs.collect::<CudaResult<Vec<_>>>()?;
    loader.synchronize()?;
    let lane = |_| {
        let stream = Stream::new(trial.context)?;
        Ok((DeviceBuffer::<u32>::alloc(&stream, expected.len())?, stream))
    };
    let mut lanes = (0..STREAMS).map(lane).collect::<CudaResult<Vec<_>>>()?;

    trial.measure(|who| {
        for (output, stream) in &mut lanes {
            stream.fill(output, 0).and_then(|()| stream.synchronize())?;
        }
        let mut next = 0;
        let micros = micros_per_call(CALLS, || {
            let (output, stream) = &mut lanes[next % STREAMS];
            next += 1;
            let output = Use::write(output);
            let uses: [_; INPUTS + 1] =
                array::from_fn(|at| inputs.get(at).map_or(output, Use::read));
            // SAFETY: each thread reads a word of each input, and writes one of this stream's output.
            unsafe {
                if who.api == Api::Ours {
                    let args = uses.each_ref().map(|used| used as &dyn KernelArg);
                    return stream.launch(&kernel, Launch::new(1, THREADS), &args[..]);
                }
                let args = uses.map(|used| used.as_raw());
                raw::launch(driver, stream.as_raw(), kernel.as_raw(), (1, THREADS), args)
            }
        })?;
        lanes
            .iter()
            .try_for_each(|(output, stream)| data::check_device(stream, output, &expected))?;
        Ok(micros)
    })
}
