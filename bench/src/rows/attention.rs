//! Causal attention with a Llama's heads, beside PyTorch's fastest. Both sides replay a graph.

use anyhow::{Result, ensure};
use cuda_safe::Library;
use cuda_safe::dnn::{Attention, DnnHandle, Mask, Sequences, bf16};
use cuda_safe::prelude::*;

use crate::row::{Bound, OURS, Row};
use crate::torch::{TORCH, TORCH_AGAIN, Torch, seconds_per_call};
use crate::trial::{Figures, Trial};

const KEYS: usize = 4096;
const HEADS: usize = 32;
const KEY_HEADS: usize = 8;
const SIZE: usize = 128;

const PREFILL: Row = Row {
    name: "attention",
    unit: "TFLOP/s",
    contenders: &[OURS, TORCH, TORCH_AGAIN],
    against: TORCH,
    bound: Bound::AtLeast(0.95),
    // Two products, of which the mask leaves half.
    run: |trial| rate(trial, [4, KEYS], 10, (2 * HEADS * KEYS * KEYS * SIZE) as f64 / 1e12),
};

pub const ROWS: &[Row] = &[
    PREFILL,
    Row {
        name: "attention_decode",
        unit: "GB/s",
        bound: Bound::AtLeast(0.90),
        // The bytes of the keys and the values.
        run: |trial| rate(trial, [32, 1], 100, (2 * KEY_HEADS * KEYS * SIZE * 2) as f64 / 1e9),
        ..PREFILL
    },
];

/// `work` is that of one sequence.
fn rate(trial: &Trial, [batch, queries]: [usize; 2], calls: u32, work: f64) -> Result<Figures> {
    eprintln!("ours is on {}", Library::Cudnn.load()?);
    let sizes =
        [batch, queries, KEYS, HEADS, KEY_HEADS, SIZE, calls as usize].map(|n| n.to_string());
    let script = include_str!("../../attention.py");
    let mut torch = Torch::start_script(script, &sizes.each_ref().map(String::as_str))?;
    let (mut dnn, mut random) = (DnnHandle::new(trial.context)?, fastrand::Rng::new());
    let (query, key) = ([batch, queries, HEADS, SIZE], [batch, KEYS, KEY_HEADS, SIZE]);
    let [q, k, v] = [query, key, key].map(|shape| {
        let values = (0..shape.iter().product()).map(|_: usize| random.f32() * 2.0 - 1.0);
        Vec::from_iter(values.map(bf16::from_f32))
    });
    let (stream, expected) = (dnn.stream().clone(), last_head(&q, &k, &v));
    let upload = |values| DeviceBuffer::from_slice(&stream, values);
    let (q, k, v) = (upload(&q)?, upload(&k)?, upload(&v)?);
    let (mut output, mut got) = (DeviceBuffer::alloc(&stream, q.len())?, vec![bf16::NAN; SIZE]);
    // A decoder's lengths change with each step, so they are on the device.
    let lengths = DeviceBuffer::from_slice(&stream, &vec![KEYS as u32; batch])?;
    let sequences =
        if queries == 1 { Sequences::new().key_lengths(&lengths) } else { Sequences::new() };
    let attention = Attention::new(query, key).mask(Mask::Causal);
    let graph =
        stream.capture(|_| Ok(dnn.attention(&attention, &mut output, &q, &k, &v, sequences)?))?;
    let graph = graph.instantiate()?;

    trial.measure(|who| {
        if who != OURS {
            return Ok(batch as f64 * work / torch.turn()?);
        }
        stream.fill(&mut output, bf16::NAN)?;
        let seconds = seconds_per_call(&stream, calls, || Ok(stream.replay(&graph)?))?;
        stream.copy(&mut got, &output.slice(q.len() - SIZE..)?)?;
        let squares: f64 =
            got.iter().zip(expected).map(|(got, it)| (got.to_f64() - it).powi(2)).sum();
        let error = (squares / expected.iter().map(|it| it * it).sum::<f64>()).sqrt();
        ensure!(error < 2e-2, "wrong result: the relative error is {error:.1e}");
        Ok(batch as f64 * work / seconds)
    })
}

/// The output of the last query's last head.
fn last_head(q: &[bf16], k: &[bf16], v: &[bf16]) -> [f64; SIZE] {
    let [keys, values] = [k, v].map(|all| all.rchunks(SIZE).step_by(KEY_HEADS).take(KEYS));
    let (query, mut sums, mut total) = (&q[q.len() - SIZE..], [0.0; SIZE], 0.0);
    for (key, value) in keys.zip(values) {
        let score: f64 = query.iter().zip(key).map(|(q, k)| q.to_f64() * k.to_f64()).sum();
        let power = (score / (SIZE as f64).sqrt()).exp();
        sums.iter_mut().zip(value).for_each(|(sum, value)| *sum += power * value.to_f64());
        total += power;
    }
    sums.map(|sum| sum / total)
}
