//! One decoding step for every slot, as a graph.

mod kernels;

use anyhow::Result;
use cuda_safe::PointerTable;
use cuda_safe::dnn::{DnnHandle, bf16};
use cuda_safe::nccl::{Communicator, Reduction};
use cuda_safe::prelude::*;

use self::kernels::Kernels;
use crate::Weights;
use crate::weights::{Layer, Matrix};

/// What a step takes and gives, for each slot.
pub(crate) struct Slots {
    /// A step takes each one's last token as the newest, and fills it in.
    pub caches: PointerTable<bf16>,
    /// A step replaces each with the next.
    pub tokens: DeviceBuffer<u32>,
    pub seeds: DeviceBuffer<u64>,
    pub logits: DeviceBuffer<f32>,
}

/// The hidden state, and the first half of its next norm: see `add` in `kernels.cu`.
struct State {
    hidden: DeviceBuffer<f32>,
    gained: Matrix,
    squares: DeviceBuffer<f32>,
}

pub(crate) fn capture(
    dnn: &DnnHandle,
    (weights, frequencies): (&Weights, &DeviceBuffer<f32>),
    Slots { caches, tokens, seeds, logits }: &mut Slots,
    temperature: f32,
    world: Option<&Communicator>,
) -> Result<GraphExec> {
    let Kernels { embed, add, project, gate, attend, sample, can_start_early } =
        Kernels::load(dnn)?;
    let (s, Weights { config, share, layers, .. }) = (dnn.stream(), weights);
    let (slots, [queries, keys]) = (tokens.len(), weights.widths());
    let (early, epsilon) = (can_start_early && world.is_none(), config.rms_norm_eps);
    // With this many blocks for each head, one long sequence fills the GPU.
    let shares =
        (dnn.context().device().info()?.multiprocessors as usize / share.heads.len()).max(1);

    let (floats, halves) =
        (|n| DeviceBuffer::zeroed(s, slots * n), |n| Matrix::zeroed(s, slots * n));
    let width = config.hidden_size;
    let mut state =
        State { hidden: floats(width)?, gained: halves(width)?, squares: floats(width / 16)? };
    let (mut qkv, mut attended) = (floats(queries + 2 * keys)?, halves(queries)?);
    let mut inner = halves(share.inner.len())?;
    let mut partials = floats(share.heads.len() * shares * (config.head_size() + 2))?;
    let mut arrivals = DeviceBuffer::zeroed(s, slots * share.heads.len())?;

    let [batch, width, vocabulary, inner_width] =
        [slots, width, config.vocab_size, share.inner.len()].map(|n| n as u32);
    let [heads, key_heads, size, cache_width] =
        [share.heads.len(), share.key_heads.len(), config.head_size(), weights.cache_width()]
            .map(|n| n as u32);
    let project = |y: &mut DeviceBuffer<f32>, w: &Matrix, State { gained, squares, .. }: &State| {
        let outputs = (y.len() / slots) as u32;
        project.launch(s, y, w, gained, squares, epsilon, batch, outputs, width, early)
    };
    let add = |state: &mut State, gains: &Matrix, w: &Matrix, x: &Matrix, keeps| {
        let (State { hidden, gained, squares }, n) = (state, (x.len() / slots) as u32);
        add.launch(s, hidden, gained, squares, gains, w, x, batch, width, n, keeps, early)
    };
    let nothing = halves(0)?;
    let start_norm =
        |state: &mut State, gains: &Matrix| add(state, gains, &nothing, &nothing, true);
    // Each rank has a part of the sum, and the first has the residual too.
    let update = |state: &mut State, gains: &Matrix, w: &Matrix, x: &Matrix| {
        add(state, gains, w, x, world.is_none_or(|world| world.rank() == 0))?;
        if let Some(world) = world {
            world.all_reduce_in_place(s, &mut state.hidden, Reduction::Sum)?;
            start_norm(state, gains)?;
        }
        anyhow::Ok(())
    };
    let first_gains =
        |layer| layers.get(layer).map_or(&weights.last_gains, |it: &Layer| &it.attention_gains);

    let (graph, ()) = s.capture_with(|_| {
        embed.launch(s, &mut state.hidden, &weights.embeddings, &*tokens, vocabulary, width)?;
        start_norm(&mut state, first_gains(0))?;
        for (number, layer) in layers.iter().enumerate() {
            project(&mut qkv, &layer.qkv, &state)?;
            let (out, offset) = (&mut attended, (number * 2 * keys) as u32);
            #[rustfmt::skip]
            attend.launch(
                s, out, &mut partials, &mut arrivals, caches, &qkv, frequencies,
                heads, key_heads, size, cache_width, offset, shares, early,
            )?;
            update(&mut state, &layer.mlp_gains, &layer.mix, &attended)?;

            let (y, w, State { gained, squares, .. }) = (&mut inner, &layer.gate_up, &state);
            gate.launch(s, y, w, gained, squares, epsilon, batch, inner_width, width, early)?;
            update(&mut state, first_gains(number + 1), &layer.down, &inner)?;
        }
        project(logits, weights.head.as_ref().unwrap_or(&weights.embeddings), &state)?;
        sample.launch(s, &mut *tokens, seeds, &*logits, vocabulary, temperature, early)?;
        // GPUs of different kinds could settle a near tie differently.
        anyhow::Ok(world.map_or(Ok(()), |world| world.broadcast_in_place(s, tokens, 0))?)
    })?;
    Ok(graph.instantiate()?)
}
