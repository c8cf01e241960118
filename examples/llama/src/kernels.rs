//! The declarations of `kernels.cu`.

use anyhow::{Result, ensure};
use cuda_safe::dnn::{DnnHandle, bf16};
use cuda_safe::prelude::*;
use cuda_safe::{CudaSource, PointerTable, SmVersion};

/// A projection takes its inputs this many at a time.
pub const CHUNK: usize = 64;

/// What a projection does with its results.
pub const SET: u32 = 0;
pub const ADD: u32 = 1;
pub const GATE: u32 = 2;

fn starting(launch: Launch<'static>, early: bool) -> Launch<'static> {
    if early { launch.early_start() } else { launch }
}

// Where a kernel may start early, all its threads wait before they read or write global memory.
kernel! {
    // SAFETY: block b clamps tokens[b], reads that row of the table, and writes row b of hidden.
    pub unsafe fn embed(hidden: &mut [f32], table: &[bf16], tokens: &[u32], rows: u32, width: u32)
    where hidden.len() >= tokens.len() * width, table.len() >= rows * width, rows > 0, width < 1 << 30;
    launch Launch::new(tokens.len(), 1024);

    // SAFETY: it reads whole rows of w and x, and the gains, 16 bytes at a time. Rows beyond the last are
    // clamped. Each element of y has one thread.
    pub unsafe fn project(
        y: &mut [f32], w: &[bf16], x: &[f32], gains: Option<&[bf16]>, epsilon: f32,
        batch: u32, outputs: u32, inputs: u32, mode: u32
    )
    with(early: bool)
    where y.len() >= batch * outputs, x.len() >= batch * inputs, gains.is_none() || gains.len() >= inputs,
        w.len() >= outputs * inputs * if mode == GATE { 2 } else { 1 }, mode <= GATE,
        inputs > 0, inputs < 1 << 30, inputs.is_multiple_of(CHUNK),
        w.is_aligned(16), x.is_aligned(16), gains.is_aligned(16);
    launch starting(Launch::new((batch.div_ceil(8), outputs.div_ceil(if mode == GATE { 8 } else { 16 })), 256), early);

    // SAFETY: a block reads its slot's row of qkv, and writes its own head of out. It stays within the whole
    // tokens that the slot's cache has, reading all but the last, of which one block writes each head.
    // Only an `Engine` fills the table, with virtual buffers, which start at pages.
    pub unsafe fn attend(
        out: &mut [f32], caches: &mut PointerTable<bf16>, qkv: &[f32], frequencies: &[f32],
        heads: u32, key_heads: u32, head_size: u32, width: u32, offset: u32
    )
    with(early: bool)
    where head_size == 64 || head_size == 128, key_heads > 0, heads.is_multiple_of(key_heads), heads < 1 << 20,
        out.len() >= caches.len() * heads * head_size, frequencies.len() * 2 >= head_size,
        qkv.len() >= caches.len() * (heads + key_heads * 2) * head_size,
        offset + key_heads * 2 * head_size <= width, width.is_multiple_of(8), offset.is_multiple_of(8);
    launch starting(Launch::new((heads, caches.len()), 512), early);

    // SAFETY: block b reads row b of the logits, and writes tokens[b] and seeds[b].
    pub unsafe fn sample(tokens: &mut [u32], seeds: &mut [u64], logits: &[f32], vocabulary: u32, temperature: f32)
    with(early: bool)
    where seeds.len() >= tokens.len(), logits.len() >= tokens.len() * vocabulary, vocabulary < 1 << 30;
    launch starting(Launch::new(tokens.len(), 1024), early)
}

pub struct Kernels {
    pub embed: embed,
    pub project: project,
    pub attend: attend,
    pub sample: sample,
    /// Whether each may start while the last one ends.
    pub can_start_early: bool,
}

impl Kernels {
    pub fn load(dnn: &DnnHandle) -> Result<Self> {
        let gpu = dnn.sm_version();
        ensure!(gpu >= SmVersion::new(8, 0), "bf16 needs a GPU from Ampere on, and this is {gpu}");
        let source = CudaSource::new(include_str!("kernels.cu")).name("kernels.cu");
        let module = dnn.ptx_cache().load_cuda(dnn.context(), &source)?;
        Ok(Self {
            embed: embed::load(&module)?,
            project: project::load(&module)?,
            attend: attend::load(&module)?,
            sample: sample::load(&module)?,
            can_start_early: gpu >= SmVersion::new(9, 0),
        })
    }
}
