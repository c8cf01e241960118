//! A double-buffered pipeline: one chunk goes up while another is computed and a third comes down.
//!
//! Run it with `cargo run --release --example pipeline`. It has no events. Each buffer knows who
//! used it last, so the GPU waits just where a stage needs another's result, or its room.

mod common;

use std::process::ExitCode;

use common::scale::{self, Scale};
use common::{Outcome, Steps};
use cuda_safe::prelude::*;

const CHUNKS: usize = 32;

/// Room for one chunk on the GPU, before the kernel and after it.
struct Slot {
    x: DeviceBuffer<f32>,
    y: DeviceBuffer<f32>,
}

/// Queues `output = input * factor`, chunk by chunk. It doesn't wait.
fn queue(
    [upload, compute, download]: [&Stream; 3],
    (scale, factor): (&Scale, f32),
    slots: &mut [Slot; 2],
    output: &mut PinnedBuffer<f32>,
    input: &PinnedBuffer<f32>,
) -> CudaResult<()> {
    for chunk in 0..CHUNKS {
        let Slot { x, y } = &mut slots[chunk % 2];
        let (len, part) = (x.len(), chunk * x.len()..(chunk + 1) * x.len());
        upload.copy(x, &input.slice(part.clone())?)?; // After the kernel that last read `x`.
        scale.launch(compute, &mut *y, x, factor, len)?; // After that, and the last download of `y`.
        download.copy(&mut output.slice_mut(part)?, y)?; // After that kernel.
    }
    Ok(())
}

fn pipeline(steps: &mut Steps) -> Outcome {
    let context = Context::primary(&Device::best()?)?;
    let (a, b, c) = (Stream::new(&context)?, Stream::new(&context)?, Stream::new(&context)?);
    let scale = scale::load(&context)?;

    let len = if steps.on_simulator() { 1 << 12 } else { 1 << 21 };
    let numbers = scale::numbers(CHUNKS * len);
    let input = PinnedBuffer::from_slice(&context, &numbers)?;
    let mut output = PinnedBuffer::zeroed(&context, input.len())?;
    let buffer = || DeviceBuffer::alloc(&a, len);
    let mut slots = [Slot { x: buffer()?, y: buffer()? }, Slot { x: buffer()?, y: buffer()? }];
    steps.done(format_args!("Made {CHUNKS} chunks of {len} floats, in pinned memory"));

    for (how, streams, factor) in [
        ("once to warm up", [&a, &b, &c], 2.0),
        ("on one stream", [&a, &a, &a], 3.0),
        ("on three streams", [&a, &b, &c], 5.0),
    ] {
        queue(streams, (&scale, factor), &mut slots, &mut output, &input)?;
        let scaled = output.read()?; // The host's only wait.
        steps.done(format_args!("Ran the pipeline {how}"));
        scale::check(&scaled, &numbers, factor)?;
        steps.done("  and checked every element");
    }

    println!("\nAll results are right.");
    Ok(())
}

fn main() -> ExitCode {
    common::run(pipeline, scale::stand_in)
}
