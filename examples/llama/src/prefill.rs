//! A prompt's keys and values, from NVIDIA's libraries.

use anyhow::Result;
use cuda_safe::VirtualBuffer;
use cuda_safe::dnn::{
    Activation, Attention, DnnHandle, Epilogue, Gated, Gemm, IndexedRows, Mask, Norm, NormTerms,
    Rotary, Sequences, bf16,
};
use cuda_safe::nccl::{Communicator, Reduction};
use cuda_safe::prelude::*;

use crate::Weights;
use crate::weights::Matrix;

/// Queues the work that fills `cache`, which is as long as the `ids` need.
pub(crate) fn prefill(
    dnn: &mut DnnHandle,
    (weights, frequencies): (&Weights, &DeviceBuffer<f32>),
    cache: &mut VirtualBuffer<bf16>,
    ids: &[u32],
    world: Option<&Communicator>,
) -> Result<()> {
    let (stream, tokens, Weights { config, share, .. }) =
        (dnn.stream().clone(), ids.len(), weights);
    let (width, inner_width, size) = (config.hidden_size, share.inner.len(), config.head_size());
    let ([queries, keys], heads, key_heads) =
        (weights.widths(), share.heads.len(), share.key_heads.len());
    let row = queries + 2 * keys;
    let new = |width| Matrix::alloc(&stream, tokens * width);
    let (mut x, mut update, mut qkv, mut attended) =
        (new(width)?, new(width)?, new(row)?, new(queries)?);
    let (mut gate_up, mut inner) = (new(2 * inner_width)?, new(inner_width)?);
    let mut hidden = Matrix::zeroed(&stream, tokens * width)?;
    let positions = DeviceBuffer::from_slice(&stream, &Vec::from_iter(0..tokens as i32))?;

    let norm = Norm::rms(tokens, width).epsilon(config.rms_norm_eps);
    let rotary = Rotary::new(tokens, heads + key_heads, size).token_stride(row);
    let strides = [tokens * row, row, size];
    let attention = Attention::new([1, tokens, heads, size], [1, tokens, key_heads, size]);
    let attention = attention.mask(Mask::Causal).query_strides(strides).key_strides(strides);
    let swiglu = Gated::new(Activation::Silu, tokens, inner_width).input_stride(2 * inner_width);
    let linear = |dnn: &mut DnnHandle, y: &mut Matrix, w: &Matrix, x: &Matrix| {
        let gemm = Gemm::new(tokens, y.len() / tokens, x.len() / tokens).transpose_b(true);
        dnn.blas_mut().gemm(&gemm, y, x, w, Epilogue::new())
    };
    let sum = |part: &mut Matrix| {
        world.map_or(Ok(()), |world| world.all_reduce_in_place(&stream, part, Reduction::Sum))
    };

    let (ids, lookup) = (
        DeviceBuffer::from_slice(&stream, ids)?,
        IndexedRows::new(tokens, config.vocab_size, width),
    );
    dnn.gather(&lookup, &mut update, &weights.embeddings, &ids.cast()?)?;
    for (number, layer) in weights.layers.iter().enumerate() {
        // Each norm first adds the last update to the hidden state.
        dnn.norm(
            &norm,
            &mut x,
            &update,
            NormTerms::new().weight(&layer.attention_gains).residual(&mut hidden),
        )?;
        linear(dnn, &mut qkv, &layer.qkv, &x)?;
        dnn.rotary(&rotary, &mut qkv, &positions, frequencies)?;
        let (k, v) = (qkv.slice(queries..)?, qkv.slice(queries + keys..)?);
        let mut place = cache.slice_mut(number * 2 * keys..)?;
        stream.copy_2d(&mut place, weights.cache_width(), &k, row, (2 * keys, tokens))?;
        if number + 1 == weights.layers.len() {
            break;
        }
        dnn.attention(&attention, &mut attended, &qkv, &k, &v, Sequences::new())?;
        linear(dnn, &mut update, &layer.mix, &attended)?;
        sum(&mut update)?;

        dnn.norm(
            &norm,
            &mut x,
            &update,
            NormTerms::new().weight(&layer.mlp_gains).residual(&mut hidden),
        )?;
        linear(dnn, &mut gate_up, &layer.gate_up, &x)?;
        dnn.gated(&swiglu, &mut inner, &gate_up, &gate_up.slice(inner_width..)?)?;
        linear(dnn, &mut update, &layer.down, &inner)?;
        sum(&mut update)?;
    }
    Ok(())
}
