//! Steps of 2 ms whose results are in new buffers, and are used while the next step is made.

use std::time::{Duration, Instant};

use anyhow::Result;
use cuda_safe::prelude::*;

use super::alloc::KeepingPool;
use crate::data;
use crate::raw::call;
use crate::row::{Api, Bound, OURS, RAW, RAW_AGAIN, Row};
use crate::slow::{SlowAdd, WORDS, plus};
use crate::trial::{Figures, Trial};

const PREFETCH: Row = Row {
    name: "prefetch_fresh",
    unit: "ms",
    contenders: &[OURS, RAW, RAW_AGAIN],
    against: RAW,
    bound: Bound::AtMost(1.10),
    run: |trial| measure(trial, Stages::prefetch_ours, Stages::prefetch_raw),
};
pub const ROWS: &[Row] = &[
    PREFETCH,
    Row {
        name: "read_behind",
        run: |trial| measure(trial, Stages::read_ours, Stages::read_raw),
        ..PREFETCH
    },
];

const STEPS: u32 = 20;
const MILLISECONDS: u64 = 2;
const BYTES: usize = WORDS * size_of::<u32>();

/// It gives each step's words: the input's, plus the step's number.
type Turn = fn(&mut Stages) -> CudaResult<Vec<Vec<u32>>>;

struct Stages {
    producer: Stream,
    consumer: Stream,
    kernel: SlowAdd,
    input: DeviceBuffer<u32>,
    /// What the consumer writes, for each step.
    outputs: Vec<PinnedBuffer<u32>>,
    /// For raw alone: the ends of the last two steps.
    events: [Event; 2],
    pool: KeepingPool,
}

fn measure(trial: &Trial, ours: Turn, raw: Turn) -> Result<Figures> {
    let (context, producer) = (trial.context, Stream::new(trial.context)?);
    let mut stages = Stages {
        input: DeviceBuffer::alloc(&producer, WORDS)?,
        producer,
        consumer: Stream::new(context)?,
        kernel: SlowAdd::new(context, MILLISECONDS)?,
        outputs: (0..STEPS)
            .map(|_| PinnedBuffer::alloc(context, WORDS))
            .collect::<Result<_, _>>()?,
        events: [Event::new(context)?, Event::new(context)?],
        pool: KeepingPool::new(context)?,
    };
    trial.measure(|who| {
        let words = data::random(BYTES);
        stages.producer.copy(&mut stages.input, &words)?;
        let start = Instant::now();
        let results = if who.api == Api::Ours { ours } else { raw }(&mut stages);
        let millis = start.elapsed().as_secs_f64() * 1e3;
        context.synchronize()?;
        let expected: Vec<_> = (0..STEPS).map(|step| plus(&words, step)).collect();
        data::check(&results?.concat(), &expected.concat()).map(|()| millis)
    })
}

fn work_on_the_host() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(MILLISECONDS) {}
}

impl Stages {
    fn produce_ours(&self, step: u32) -> CudaResult<DeviceBuffer<u32>> {
        let mut new = DeviceBuffer::alloc(&self.producer, WORDS)?;
        let ends = [Use::read(&self.input), Use::write(&mut new)];
        // SAFETY: both have the words.
        unsafe { self.kernel.ours(&self.producer, ends, step) }.map(|()| new)
    }

    /// The caller frees the address, after the event of this step.
    fn produce_raw(&self, step: u32) -> CudaResult<u64> {
        let (driver, stream, mut new) = (cuda_safe::try_driver()?, self.producer.as_raw(), 0);
        // SAFETY: the memory has the words, and is used on the stream that allocated it.
        unsafe {
            call!(driver.cuMemAllocFromPoolAsync(&mut new, BYTES, self.pool.as_raw(), stream))?;
            self.kernel.raw(&self.producer, [self.input.as_raw(), new], step)?;
            call!(driver.cuEventRecord(self.events[step as usize % 2].as_raw(), stream))?;
        }
        Ok(new)
    }

    /// Runs raw's steps. `consume` queues a step's use on the consumer, and waits for it.
    fn steps_raw(&self, mut consume: impl FnMut(usize, u64) -> CudaResult<()>) -> CudaResult<()> {
        let (driver, stream) = (cuda_safe::try_driver()?, self.consumer.as_raw());
        let mut next = self.produce_raw(0)?;
        for step in 0..STEPS {
            let this = next;
            if step + 1 < STEPS {
                next = self.produce_raw(step + 1)?;
            }
            let step = step as usize;
            // SAFETY: the consumer follows the step's event, and the free follows its use.
            unsafe {
                call!(driver.cuStreamWaitEvent(stream, self.events[step % 2].as_raw(), 0))?;
                consume(step, this)?;
                call!(driver.cuMemFreeAsync(this, stream))?;
            }
        }
        Ok(())
    }

    fn outputs(&self) -> CudaResult<Vec<Vec<u32>>> {
        self.outputs.iter().map(|output| Ok(output.read()?.to_vec())).collect()
    }

    fn prefetch_ours(&mut self) -> CudaResult<Vec<Vec<u32>>> {
        let mut next = Some(self.produce_ours(0)?);
        for step in 0..STEPS {
            let after = (step + 1 < STEPS).then(|| self.produce_ours(step + 1)).transpose()?;
            let this = std::mem::replace(&mut next, after).expect("a step");
            let ends = [Use::read(&this), Use::write(&mut self.outputs[step as usize])];
            // SAFETY: both have the words.
            unsafe { self.kernel.ours(&self.consumer, ends, 0) }?;
            self.consumer.synchronize()?;
        }
        self.outputs()
    }

    fn prefetch_raw(&mut self) -> CudaResult<Vec<Vec<u32>>> {
        let driver = cuda_safe::try_driver()?;
        // SAFETY: both have the words, and nothing else uses the output until the wait.
        self.steps_raw(|step, this| unsafe {
            self.kernel.raw(&self.consumer, [this, self.outputs[step].as_raw()], 0)?;
            call!(driver.cuStreamSynchronize(self.consumer.as_raw()))
        })?;
        self.outputs()
    }

    fn read_ours(&mut self) -> CudaResult<Vec<Vec<u32>>> {
        let mut next = Some(self.produce_ours(0)?);
        let step = |step| {
            let after = (step + 1 < STEPS).then(|| self.produce_ours(step + 1)).transpose()?;
            let words = std::mem::replace(&mut next, after).expect("a step").to_vec();
            work_on_the_host();
            words
        };
        (0..STEPS).map(step).collect()
    }

    fn read_raw(&mut self) -> CudaResult<Vec<Vec<u32>>> {
        let (driver, stream) = (cuda_safe::try_driver()?, self.consumer.as_raw());
        let mut results = vec![vec![0; WORDS]; STEPS as usize];
        // SAFETY: both have the words, and the vector is left alone until the wait.
        self.steps_raw(|step, this| unsafe {
            let host = results[step].as_mut_ptr().cast();
            call!(driver.cuMemcpyDtoHAsync_v2(host, this, BYTES, stream))?;
            call!(driver.cuStreamSynchronize(stream)).map(|()| work_on_the_host())
        })?;
        Ok(results)
    }
}
