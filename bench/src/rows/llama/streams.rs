//! Eight sequences on a stream each, in a decoder of SmolLM2-135M's shape that is all `DnnHandle`.

use std::time::Instant;

use anyhow::{Result, ensure};
use cuda_safe::VirtualMemoryPool;
use cuda_safe::dnn::{
    Activation, Attention, DnnHandle, Epilogue, Gated, Gemm, IndexedRows, Norm, NormTerms, Rotary,
    Sequences, bf16,
};
use cuda_safe::prelude::*;

use super::noise;
use crate::data::MIB;
use crate::row::{Contender, OURS};
use crate::trial::{Figures, Trial};

/// Each sequence has a buffer and a handle of its own, where ours share a pool and a handle.
pub const APART: Contender = Contender { name: "apart", ..OURS };
pub const APART_AGAIN: Contender = Contender { name: "apart_again", ..OURS };

const SEQUENCES: usize = 8;
const STEPS: usize = 8;
const TOKENS: usize = 512;
const LAYERS: usize = 30;
const WIDTH: usize = 576;
const INNER: usize = 1536;
const VOCABULARY: usize = 49_152;
const HEADS: usize = 9;
const KEY_HEADS: usize = 3;
const SIZE: usize = 64;
/// A token's keys and values in one layer.
const ROW: usize = 2 * KEY_HEADS * SIZE;
const CACHE: usize = LAYERS * TOKENS * ROW;
const SLOT: usize = (2 * CACHE).next_multiple_of(2 * MIB);

type Matrix = DeviceBuffer<bf16>;

struct Model {
    /// The queries, keys and values; the mix of the heads; the gate and what it gates; and down.
    layers: Vec<[Matrix; 4]>,
    embeddings: Matrix,
    frequencies: DeviceBuffer<f32>,
    position: DeviceBuffer<i32>,
    length: DeviceBuffer<u32>,
}

impl Model {
    fn new(stream: &Stream) -> Result<Self> {
        let matrix = |rows| Matrix::from_slice(stream, &noise(rows * WIDTH));
        let layer =
            |_| Ok([matrix(WIDTH + ROW)?, matrix(WIDTH)?, matrix(2 * INNER)?, matrix(INNER)?]);
        let frequencies = (0..SIZE).step_by(2).map(|at| 1e5_f32.powf(-(at as f32) / SIZE as f32));
        Ok(Self {
            layers: (0..LAYERS).map(layer).collect::<Result<_>>()?,
            embeddings: matrix(VOCABULARY)?,
            frequencies: DeviceBuffer::from_slice(stream, &Vec::from_iter(frequencies))?,
            position: DeviceBuffer::from_slice(stream, &[TOKENS as i32 - 1])?,
            length: DeviceBuffer::from_slice(stream, &[TOKENS as u32])?,
        })
    }

    /// Queues the decoding of `token` as the cache's last, and gives its logits.
    fn step(&self, dnn: &mut DnnHandle, cache: &mut ViewMut<bf16>, token: usize) -> Result<Matrix> {
        let stream = dnn.stream().clone();
        let new = |len| Matrix::alloc(&stream, len);
        let linear = |dnn: &mut DnnHandle, w: &Matrix, x: &Matrix| {
            let mut y = new(w.len() / x.len())?;
            let gemm = Gemm::new(1, y.len(), x.len()).transpose_b(true);
            dnn.blas_mut().gemm(&gemm, &mut y, x, w, Epilogue::new())?;
            anyhow::Ok(y)
        };
        let (mut hidden, mut update) = (Matrix::zeroed(&stream, WIDTH)?, new(WIDTH)?);
        let mut normed_linear = |dnn: &mut DnnHandle, w, update: &Matrix| {
            let mut x = new(WIDTH)?;
            dnn.norm(&Norm::rms(1, WIDTH), &mut x, update, NormTerms::new().residual(&mut hidden))?;
            linear(dnn, w, &x)
        };
        let rotary = Rotary::new(1, HEADS + KEY_HEADS, SIZE).token_stride(WIDTH + ROW);
        let attention = Attention::new([1, 1, HEADS, SIZE], [1, TOKENS, KEY_HEADS, SIZE]);
        let attention = attention.key_strides([TOKENS * ROW, ROW, SIZE]);
        let swiglu = Gated::new(Activation::Silu, 1, INNER).input_stride(2 * INNER);

        stream.copy(&mut update, &self.embeddings.slice(token * WIDTH..(token + 1) * WIDTH)?)?;
        for ([qkv, mix, gate_up, down], mut keys) in
            self.layers.iter().zip(cache.chunks_mut(TOKENS * ROW)?)
        {
            let (mut qkv, mut attended) = (normed_linear(dnn, qkv, &update)?, new(WIDTH)?);
            dnn.rotary(&rotary, &mut qkv, &self.position, &self.frequencies)?;
            dnn.scatter(
                &IndexedRows::new(1, TOKENS, ROW),
                &mut keys,
                &qkv.slice(WIDTH..)?,
                &self.position,
            )?;
            let (query, values) = (qkv.slice(..WIDTH)?, keys.slice(ROW / 2..)?);
            let sequences = Sequences::new().key_lengths(&self.length);
            dnn.attention(&attention, &mut attended, &query, &keys, &values, sequences)?;
            update = linear(dnn, mix, &attended)?;

            let (both, mut inner) = (normed_linear(dnn, gate_up, &update)?, new(INNER)?);
            dnn.gated(&swiglu, &mut inner, &both, &both.slice(INNER..)?)?;
            update = linear(dnn, down, &inner)?;
        }
        normed_linear(dnn, &self.embeddings, &update)
    }
}

pub fn run(trial: &Trial) -> Result<Figures> {
    let mut shared = DnnHandle::new(trial.context)?;
    let (model, mut pool) =
        (Model::new(shared.stream())?, VirtualMemoryPool::new(trial.context, SEQUENCES * SLOT)?);
    pool.back(0, SEQUENCES * SLOT)?;
    let mut sequences = Vec::new();
    for number in 0..SEQUENCES {
        let mut own = DnnHandle::new(trial.context)?;
        let stream = own.stream().clone();
        shared.set_stream(&stream)?;
        let (mut buffer, mut slot) =
            (Matrix::from_slice(&stream, &noise(CACHE))?, pool.view_mut(number * SLOT, 2 * CACHE)?);
        stream.copy(&mut slot, &buffer)?;
        let expected = model.step(&mut own, &mut buffer.as_view_mut(), number)?.to_vec()?;
        let capture = |dnn, cache| {
            let (graph, logits) = stream.capture_with(|_| model.step(dnn, cache, number))?;
            anyhow::Ok((graph.instantiate()?, logits))
        };
        let graphs =
            [capture(&mut shared, &mut slot)?, capture(&mut own, &mut buffer.as_view_mut())?];
        sequences.push((stream, graphs, expected));
    }

    trial.measure(|who| {
        let side = usize::from(who != OURS);
        for (stream, graphs, _) in &mut sequences {
            stream.fill(&mut graphs[side].1, bf16::NAN).and_then(|()| stream.synchronize())?;
        }
        let start = Instant::now();
        for (stream, graphs, _) in sequences.iter().cycle().take(STEPS * SEQUENCES) {
            stream.replay(&graphs[side].0)?;
        }
        sequences.iter().try_for_each(|(stream, ..)| stream.synchronize())?;
        let seconds = start.elapsed().as_secs_f64();
        for (_, graphs, expected) in &sequences {
            ensure!(
                graphs[side].1.to_vec()? == *expected,
                "wrong result: not the logits of a sequence alone"
            );
        }
        Ok((STEPS * SEQUENCES) as f64 / seconds)
    })
}
