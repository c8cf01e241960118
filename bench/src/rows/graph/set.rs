//! New arguments for one of a graph's many kernel nodes.

use std::ptr;
use std::time::Instant;

use anyhow::Result;
use cuda_safe::prelude::*;
use cuda_safe::sys::CUDA_KERNEL_NODE_PARAMS_v1;
use cuda_safe::{GraphBuilder, Task};

use crate::data;
use crate::raw::call;
use crate::row::Api;
use crate::rows::launch::{BYTES, PTX, THREADS};
use crate::trial::{Figures, Trial, micros_per_call};

const NODES: usize = 10_000;
const CALLS: u32 = 200;

/// The nodes are a chain, and each adds one to a buffer. Every call gives some node the other of two
/// buffers, which thousands of its neighbours use too. Raw changes an instance of the same graph.
pub fn graph_set(trial: &Trial) -> Result<Figures> {
    let (driver, stream) = (cuda_safe::try_driver()?, Stream::new(trial.context)?);
    let kernel = Module::from_ptx(trial.context, PTX)?.get_function("increment")?;
    let words = data::random(BYTES);
    let mut buffers =
        [DeviceBuffer::from_slice(&stream, &words)?, DeviceBuffer::from_slice(&stream, &words)?];
    // SAFETY: each buffer has a word for each thread.
    let task = |buffer: &mut DeviceBuffer<u32>| unsafe {
        Task::launch(&kernel, Launch::new(1, THREADS), (buffer,))
    };

    let (mut builder, mut nodes, start) =
        (GraphBuilder::new(trial.context)?, Vec::new(), Instant::now());
    for place in 0..NODES {
        nodes.push(builder.add(task(&mut buffers[place % 2])?, &nodes[place.saturating_sub(1)..])?);
        if [NODES / 10, NODES].contains(&nodes.len()) {
            eprintln!("building {} nodes took {:.1?}", nodes.len(), start.elapsed());
        }
    }
    let graph = builder.build();
    let sides = Vec::from_iter((0..NODES).map(|place| place % 2));
    let mut instances = [(graph.instantiate()?, sides.clone()), (graph.instantiate()?, sides)];

    let mut place = 0;
    trial.measure(|who| {
        let (exec, sides) = &mut instances[usize::from(who.api == Api::Raw)];
        let micros = micros_per_call(CALLS, || {
            place = (place + 3571) % NODES;
            sides[place] ^= 1;
            let (node, buffer) = (nodes[place], &mut buffers[sides[place]]);
            if who.api == Api::Ours {
                return exec.set(node, task(buffer)?);
            }
            let mut address = buffer.as_raw();
            let described = CUDA_KERNEL_NODE_PARAMS_v1 {
                func: kernel.as_raw(),
                gridDimX: 1,
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: THREADS,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: 0,
                kernelParams: &mut (&raw mut address).cast(),
                extra: ptr::null_mut(),
            };
            // SAFETY: the instance's replays already count as writing both buffers.
            unsafe {
                call!(driver.cuGraphExecKernelNodeSetParams(
                    exec.as_raw(),
                    node.as_raw(),
                    &described
                ))
            }
        })?;
        buffers.iter_mut().try_for_each(|buffer| stream.copy(buffer, &words))?;
        stream.replay(exec)?;
        for (side, buffer) in buffers.iter().enumerate() {
            let count = sides.iter().filter(|&&other| other == side).count() as u32;
            data::check_device(
                &stream,
                buffer,
                &Vec::from_iter(words.iter().map(|word| word.wrapping_add(count))),
            )?;
        }
        Ok(micros)
    })
}
