//! A double-buffered pipeline on three streams: each chunk goes up, through a kernel, and down.

use std::time::Instant;

use anyhow::{Result, ensure};
use cuda_safe::prelude::*;

use crate::data::{self, MIB};
use crate::raw::{self, call};
use crate::row::{Api, Bound, OURS, RAW, RAW_AGAIN, Row};
use crate::trial::{Figures, Trial};

pub const ROWS: &[Row] = &[Row {
    name: "pipeline",
    unit: "ms",
    contenders: &[OURS, RAW, RAW_AGAIN],
    against: RAW,
    bound: Bound::AtMost(1.05),
    run: pipeline,
}];

const PTX: &str = include_str!("../../ptx/pipeline.ptx");
const CHUNKS: usize = 64;
const BYTES: usize = 32 * MIB;
const WORDS: usize = BYTES / size_of::<u32>();
const SLOTS: usize = 2;
/// Chunks cycle through this many inputs, so a slot never gets the same one twice running.
const INPUTS: usize = 3;
/// A contender's first turn is checked whole, and later ones at this stride in every chunk.
const STRIDE: usize = 4099;

fn pipeline(trial: &Trial) -> Result<Figures> {
    let (mut pipeline, mut checked_whole) = (Pipeline::new(trial.context)?, Vec::new());
    trial.measure(|who| {
        // With a new salt, no turn can pass on the results of an earlier one.
        let (salt, start) = (u64::from(fastrand::u32(..)), Instant::now());
        let queued = match who.api {
            Api::Ours => pipeline.queue_ours(salt),
            _ => pipeline.queue_raw(salt),
        };
        pipeline.streams.iter().try_for_each(Stream::synchronize)?;
        let millis = start.elapsed().as_secs_f64() * 1e3;
        queued?;
        if checked_whole.contains(&who.api) {
            pipeline.check(salt, STRIDE)?;
        } else {
            pipeline.check(salt, 1)?;
            checked_whole.push(who.api);
        }
        Ok(millis)
    })
}

struct Pipeline {
    streams: [Stream; 3],
    kernel: Function,
    /// A block for each multiprocessor, so that all run at once.
    shape: (u32, u32),
    inputs: Vec<PinnedBuffer<u32>>,
    slots: Vec<Slot>,
    outputs: Vec<PinnedBuffer<u32>>,
}

struct Slot {
    before: DeviceBuffer<u32>,
    after: DeviceBuffer<u32>,
    /// For raw alone: the ends of the slot's last upload, kernel and download.
    events: [Event; 3],
}

impl Pipeline {
    fn new(context: &Context) -> Result<Self> {
        let streams = [Stream::new(context)?, Stream::new(context)?, Stream::new(context)?];
        let slot = |_| {
            Ok(Slot {
                before: DeviceBuffer::alloc(&streams[0], WORDS)?,
                after: DeviceBuffer::alloc(&streams[0], WORDS)?,
                events: [Event::new(context)?, Event::new(context)?, Event::new(context)?],
            })
        };
        let slots = (0..SLOTS).map(slot).collect::<CudaResult<_>>()?;
        streams[0].synchronize()?;
        let input = |_| PinnedBuffer::from_slice(context, &data::random(BYTES));
        let output = |_| PinnedBuffer::alloc(context, WORDS);
        Ok(Self {
            kernel: Module::from_ptx(context, PTX)?.get_function("slow_add")?,
            shape: (context.device().info()?.multiprocessors, 1024),
            inputs: (0..INPUTS).map(input).collect::<CudaResult<_>>()?,
            outputs: (0..CHUNKS).map(output).collect::<CudaResult<_>>()?,
            streams,
            slots,
        })
    }

    fn queue_ours(&mut self, salt: u64) -> CudaResult<()> {
        let ([up, compute, down], (grid, block)) = (&self.streams, self.shape);
        for (chunk, output) in self.outputs.iter_mut().enumerate() {
            let Slot { before, after, .. } = &mut self.slots[chunk % SLOTS];
            up.copy(before, &self.inputs[chunk % INPUTS])?;
            let args = (&*before, &mut *after, WORDS as u64, salt + chunk as u64);
            // SAFETY: the kernel reads `WORDS` words of `before`, and writes as many of `after`.
            unsafe { compute.launch(&self.kernel, Launch::new(grid, block), args) }?;
            down.copy(output, after)?;
        }
        Ok(())
    }

    fn queue_raw(&mut self, salt: u64) -> CudaResult<()> {
        let (driver, kernel) = (cuda_safe::try_driver()?, self.kernel.as_raw());
        let [up, compute, down] = self.streams.each_ref().map(Stream::as_raw);
        for (chunk, output) in self.outputs.iter().enumerate() {
            let slot = &self.slots[chunk % SLOTS];
            let [uploaded, computed, downloaded] = slot.events.each_ref().map(Event::as_raw);
            let (before, after) = (slot.before.as_raw(), slot.after.as_raw());
            let input = raw::host_pointer(&self.inputs[chunk % INPUTS]);
            let output = raw::host_pointer(output);
            let args = [before, after, WORDS as u64, salt + chunk as u64];
            // SAFETY: every buffer holds `BYTES` bytes, each use waits for those that it conflicts
            // with, and the turn waits for all three streams.
            unsafe {
                call!(driver.cuStreamWaitEvent(up, computed, 0))?;
                call!(driver.cuMemcpyHtoDAsync_v2(before, input, BYTES, up))?;
                call!(driver.cuEventRecord(uploaded, up))?;

                call!(driver.cuStreamWaitEvent(compute, uploaded, 0))?;
                call!(driver.cuStreamWaitEvent(compute, downloaded, 0))?;
                raw::launch(driver, compute, kernel, self.shape, args)?;
                call!(driver.cuEventRecord(computed, compute))?;

                call!(driver.cuStreamWaitEvent(down, computed, 0))?;
                call!(driver.cuMemcpyDtoHAsync_v2(output, after, BYTES, down))?;
                call!(driver.cuEventRecord(downloaded, down))?;
            }
        }
        Ok(())
    }

    fn check(&self, salt: u64, stride: usize) -> Result<()> {
        for (chunk, output) in self.outputs.iter().enumerate() {
            let (input, output) = (self.inputs[chunk % INPUTS].read()?, output.read()?);
            let added = (salt + chunk as u64) as u32;
            let pairs = input.iter().zip(output.iter()).step_by(stride);
            let wrong = pairs.filter(|&(from, to)| from.wrapping_add(added) != *to).count();
            ensure!(wrong == 0, "wrong result: at least {wrong} words of chunk {chunk}");
        }
        Ok(())
    }
}
