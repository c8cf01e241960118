//! One decoding step for every slot, as a graph.

use anyhow::Result;
use cuda_safe::PointerTable;
use cuda_safe::dnn::{DnnHandle, bf16};
use cuda_safe::nccl::{Communicator, Reduction};
use cuda_safe::prelude::*;

use crate::Weights;
use crate::kernels::{ADD, GATE, Kernels, SET};
use crate::weights::Matrix;

/// What a step takes and gives, for each slot.
pub(crate) struct Slots {
    /// A step takes each one's last token as the newest, and fills it in.
    pub caches: PointerTable<bf16>,
    /// A step replaces each with the next.
    pub tokens: DeviceBuffer<u32>,
    pub seeds: DeviceBuffer<u64>,
    pub logits: DeviceBuffer<f32>,
}

pub(crate) fn capture(
    dnn: &DnnHandle,
    (weights, frequencies): (&Weights, &DeviceBuffer<f32>),
    Slots { caches, tokens, seeds, logits }: &mut Slots,
    temperature: f32,
    world: Option<&Communicator>,
) -> Result<GraphExec> {
    let Kernels { embed, project, attend, sample, can_start_early } = Kernels::load(dnn)?;
    let (stream, Weights { config, share, .. }) = (dnn.stream(), weights);
    let (batch, early, [queries, keys]) =
        (tokens.len(), can_start_early && world.is_none(), weights.widths());
    let new = |width| DeviceBuffer::<f32>::zeroed(stream, batch * width);
    let (mut hidden, mut qkv) = (new(config.hidden_size)?, new(queries + 2 * keys)?);
    let (mut attended, mut inner) = (new(queries)?, new(share.inner.len())?);

    let project = |y: &mut DeviceBuffer<f32>,
                   w: &Matrix,
                   x: &DeviceBuffer<f32>,
                   gains: Option<&Matrix>,
                   mode| {
        let [batch, outputs, inputs] = [batch, y.len() / batch, x.len() / batch].map(|n| n as u32);
        project.launch(
            stream,
            y,
            w,
            x,
            gains,
            config.rms_norm_eps,
            batch,
            outputs,
            inputs,
            mode,
            early,
        )
    };
    // Each rank has a part of the sum, and the first has the residual too.
    let add = |hidden: &mut DeviceBuffer<f32>, w: &Matrix, x: &DeviceBuffer<f32>| {
        project(
            hidden,
            w,
            x,
            None,
            if world.is_none_or(|world| world.rank() == 0) { ADD } else { SET },
        )?;
        world.map_or(Ok(()), |world| world.all_reduce_in_place(stream, hidden, Reduction::Sum))?;
        anyhow::Ok(())
    };
    let [heads, key_heads, size, width] =
        [share.heads.len(), share.key_heads.len(), config.head_size(), weights.cache_width()]
            .map(|n| n as u32);

    let (graph, ()) = stream.capture_with(|_| {
        let vocabulary = config.vocab_size as u32;
        embed.launch(
            stream,
            &mut hidden,
            &weights.embeddings,
            &*tokens,
            vocabulary,
            config.hidden_size as u32,
        )?;
        for (layer, offset) in weights.layers.iter().zip((0..).step_by(2 * keys)) {
            project(&mut qkv, &layer.qkv, &hidden, Some(&layer.attention_gains), SET)?;
            attend.launch(
                stream,
                &mut attended,
                caches,
                &qkv,
                frequencies,
                heads,
                key_heads,
                size,
                width,
                offset,
                early,
            )?;
            add(&mut hidden, &layer.mix, &attended)?;
            project(&mut inner, &layer.gate_up, &hidden, Some(&layer.mlp_gains), GATE)?;
            add(&mut hidden, &layer.down, &inner)?;
        }
        let head = weights.head.as_ref().unwrap_or(&weights.embeddings);
        project(logits, head, &hidden, Some(&weights.last_gains), SET)?;
        sample.launch(stream, &mut *tokens, seeds, &*logits, vocabulary, temperature, early)?;
        // GPUs of different kinds could settle a near tie differently.
        anyhow::Ok(world.map_or(Ok(()), |world| world.broadcast_in_place(stream, tokens, 0))?)
    })?;
    Ok(graph.instantiate()?)
}
