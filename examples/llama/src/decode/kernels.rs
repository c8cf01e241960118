//! The declarations of `kernels.cu`.

use anyhow::{Result, ensure};
use cuda_safe::dnn::{DnnHandle, bf16};
use cuda_safe::prelude::*;
use cuda_safe::{CudaSource, Exact, PointerTable, SmVersion};

use crate::config::CHUNK;

fn starting(launch: Launch<'static>, early: bool) -> Launch<'static> {
    if early { launch.early_start() } else { launch }
}

/// A block for each 8 slots and each `height` outputs. It has more than 4 warps if its rows give each
/// 256 columns, and a large GPU can still run all blocks at once.
fn tiles([batch, outputs, inputs]: [Exact; 3], height: u32, early: bool) -> Launch<'static> {
    let tiles = outputs.div_ceil(height);
    let warps = (inputs / 256).min(Exact::from(2048) / tiles.max(1)).get::<u32>().clamp(4, 16);
    starting(Launch::new((batch.div_ceil(8), tiles), 32_u32 << warps.ilog2()), early)
}

// With an early start, a kernel writes only after its wait. Before that it reads weights, gains, frequencies,
// the table and the caches' earlier tokens. These kernels are private to the step's graph, which writes none
// of those, and a replay starts when the work before it has ended.
kernel! {
    // SAFETY: block b clamps tokens[b], reads that row of the table, and writes row b of hidden.
    pub unsafe fn embed(hidden: &mut [f32], table: &[bf16], tokens: &[u32], rows: u32, width: u32)
    where hidden.len() >= tokens.len() * width, table.len() >= rows * width, rows > 0, width < 1 << 30;
    launch Launch::new(tokens.len(), 1024);

    // SAFETY: it reads whole rows of w and x, 16 bytes at a time. A block has 16 of the gains, and each
    // element of the outputs has one thread.
    pub unsafe fn add(
        hidden: &mut [f32], gained: &mut [bf16], squares: &mut [f32], gains: &[bf16], w: &[bf16], x: &[bf16],
        batch: u32, outputs: u32, inputs: u32, accumulates: bool
    )
    with(early: bool)
    where hidden.len() >= batch * outputs, gained.len() >= batch * outputs, squares.len() * 16 >= batch * outputs,
        gains.len() >= outputs, outputs.is_multiple_of(16), w.len() >= outputs * inputs, x.len() >= batch * inputs,
        inputs < 1 << 30, inputs.is_multiple_of(CHUNK), w.is_aligned(16), x.is_aligned(16);
    launch tiles([batch, outputs, inputs], 16, early);

    // SAFETY: it reads whole rows of w, gained and squares, and clamps the rows beyond the last. Each element
    // of y has one thread.
    pub unsafe fn project(
        y: &mut [f32], w: &[bf16], gained: &[bf16], squares: &[f32], epsilon: f32, batch: u32, outputs: u32, inputs: u32
    )
    with(early: bool)
    where y.len() >= batch * outputs, w.len() >= outputs * inputs, gained.len() >= batch * inputs,
        squares.len() * 16 >= batch * inputs,
        inputs < 1 << 30, inputs.is_multiple_of(CHUNK), w.is_aligned(16), gained.is_aligned(16);
    launch tiles([batch, outputs, inputs], 16, early);

    // SAFETY: as for `project`, with two rows of w for each output.
    pub unsafe fn gate(
        y: &mut [bf16], w: &[bf16], gained: &[bf16], squares: &[f32], epsilon: f32, batch: u32, outputs: u32, inputs: u32
    )
    with(early: bool)
    where y.len() >= batch * outputs, w.len() >= outputs * 2 * inputs, gained.len() >= batch * inputs,
        squares.len() * 16 >= batch * inputs,
        inputs < 1 << 30, inputs.is_multiple_of(CHUNK), w.is_aligned(16), gained.is_aligned(16);
    launch tiles([batch, outputs, inputs], 8, early);

    // SAFETY: a block reads its slot's row of qkv, and writes its own partial. The last of a head's to arrive
    // writes that head of out. It stays within the whole tokens that the slot's cache has, reading all but the
    // last, of which one block writes each head. The arrivals start as zeros, and only an `Engine` fills the
    // table, with virtual buffers, which start at pages.
    pub unsafe fn attend(
        out: &mut [bf16], partials: &mut [f32], arrivals: &mut [u32], caches: &mut PointerTable<bf16>, qkv: &[f32],
        frequencies: &[f32], heads: u32, key_heads: u32, head_size: u32, width: u32, offset: u32
    )
    with(shares: usize, early: bool)
    where head_size == 64 || head_size == 128, key_heads > 0, heads.is_multiple_of(key_heads), heads < 1 << 20,
        out.len() >= caches.len() * heads * head_size, arrivals.len() >= caches.len() * heads,
        partials.len() >= caches.len() * heads * shares * (head_size + 2), frequencies.len() * 2 >= head_size,
        qkv.len() >= caches.len() * (heads + key_heads * 2) * head_size,
        offset + key_heads * 2 * head_size <= width, width.is_multiple_of(8), offset.is_multiple_of(8);
    launch starting(Launch::new((heads, caches.len(), shares), 512), early);

    // SAFETY: block b reads row b of the logits, and writes tokens[b] and seeds[b].
    pub unsafe fn sample(tokens: &mut [u32], seeds: &mut [u64], logits: &[f32], vocabulary: u32, temperature: f32)
    with(early: bool)
    where seeds.len() >= tokens.len(), logits.len() >= tokens.len() * vocabulary, vocabulary < 1 << 30;
    launch starting(Launch::new(tokens.len(), 1024), early)
}

pub struct Kernels {
    pub embed: embed,
    pub add: add,
    pub project: project,
    pub gate: gate,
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
            add: add::load(&module)?,
            project: project::load(&module)?,
            gate: gate::load(&module)?,
            attend: attend::load(&module)?,
            sample: sample::load(&module)?,
            can_start_early: gpu >= SmVersion::new(9, 0),
        })
    }
}
