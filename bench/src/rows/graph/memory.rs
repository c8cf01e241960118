//! The device memory of a captured forward pass that drops its temporaries.

use std::time::Instant;

use anyhow::Result;
use cuda_safe::prelude::*;

use crate::data::{self, MIB};
use crate::raw::{self, RawGraph, call};
use crate::row::Api;
use crate::rows::launch::{BYTES, PTX, THREADS};
use crate::trial::{Figures, Trial};

const LAYERS: usize = 32;
/// The words of one column of 5,120 `bf16` tokens.
const COLUMN: usize = 5120 / 2;
const HIDDEN: usize = 4096;
/// The columns of each result in a layer's two halves, as in Llama-3.1-8B, before the residual sum.
const HALVES: [[usize; 4]; 2] = [[HIDDEN, 6144, HIDDEN, HIDDEN], [HIDDEN, 28672, 14336, HIDDEN]];

/// `sum(a, b, words)` makes a tensor, and `free` ends one. Each operation doubles the leading words,
/// and a half's last adds its input, so a half multiplies them by 17.
fn forward<T>(
    input: T,
    mut sum: impl FnMut(&T, &T, usize) -> CudaResult<T>,
    mut free: impl FnMut(T) -> CudaResult<()>,
) -> CudaResult<T> {
    let mut x = input;
    for [first, rest @ ..] in HALVES.into_iter().cycle().take(2 * LAYERS) {
        let mut y = sum(&x, &x, first * COLUMN)?;
        for columns in rest {
            let next = sum(&y, &y, columns * COLUMN)?;
            free(std::mem::replace(&mut y, next))?;
        }
        let next = sum(&x, &y, HIDDEN * COLUMN)?;
        free(y).and_then(|()| free(std::mem::replace(&mut x, next)))?;
    }
    Ok(x)
}

/// The driver keeps its graphs' memory for later ones, so each contender has one turn.
pub fn graph_memory(trial: &Trial) -> Result<Figures> {
    let (driver, context) = (cuda_safe::try_driver()?, trial.context);
    let (stream, add) =
        (Stream::new(context)?, Module::from_ptx(context, PTX)?.get_function("add")?);
    let words = data::random(BYTES);
    let factor = 17_u32.wrapping_pow(2 * LAYERS as u32).wrapping_mul(2);
    let expected: Vec<_> = words.iter().map(|word| word.wrapping_mul(factor)).collect();
    let (input, mut out) =
        (DeviceBuffer::from_slice(&stream, &words)?, DeviceBuffer::alloc(&stream, words.len())?);
    let free = || context.trim().and_then(|()| context.memory_info()).map(|info| info.free);

    trial.measure_once(|who| {
        let (before, start) = (out.fill(0).and_then(|()| free())?, Instant::now());
        let held = if who.api == Api::Ours {
            let graph = stream.capture(|s| {
                let sum = |a: &DeviceBuffer<u32>, b: &DeviceBuffer<u32>, len| {
                    let mut sum = DeviceBuffer::alloc(s, len)?;
                    // SAFETY: each buffer has a word for each thread.
                    unsafe { s.launch(&add, Launch::new(1, THREADS), (a, b, &mut sum)) }
                        .map(|()| sum)
                };
                let last = forward(sum(&input, &input, HIDDEN * COLUMN)?, sum, |_| Ok(()))?;
                s.copy(&mut out, &last.slice(..words.len())?)
            })?;
            let exec = graph.instantiate()?;
            stream.replay(&exec).and_then(|()| stream.synchronize())?;
            before - free()?
        } else {
            let raw = stream.as_raw();
            // SAFETY: each block has a word for each thread, and is freed once, after its uses.
            unsafe {
                let graph = RawGraph::capture(&stream, || {
                    let sum = |&a: &u64, &b: &u64, len: usize| {
                        let mut sum = 0;
                        call!(driver.cuMemAllocAsync(&mut sum, len * size_of::<u32>(), raw))?;
                        raw::launch(driver, raw, add.as_raw(), (1, THREADS), [a, b, sum])
                            .map(|()| sum)
                    };
                    let (input, free) =
                        (input.as_raw(), |block| call!(driver.cuMemFreeAsync(block, raw)));
                    let last = forward(sum(&input, &input, HIDDEN * COLUMN)?, sum, free)?;
                    call!(driver.cuMemcpyDtoDAsync_v2(out.as_raw(), last, BYTES, raw))
                        .and_then(|()| free(last))
                })?;
                graph.launch(&stream).and_then(|()| stream.synchronize())?;
                before - free()?
            }
        };
        eprintln!("{}: from the capture to the drop took {:.0?}", who.name, start.elapsed());
        data::check_device(&stream, &out, &expected).map(|()| held as f64 / MIB as f64)
    })
}
