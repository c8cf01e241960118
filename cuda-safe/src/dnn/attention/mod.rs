//! Scaled dot-product attention.

mod repack;
mod request;
mod rounded;

pub(super) use request::PACK;
pub use request::{Attention, Mask, Sequences};
pub(super) use rounded::{Form, Rounded};

use super::cudnn::AttentionArguments;
use super::kernels::{ATTENTION_END, ATTENTION_START};
use super::operand::refuse_sharing;
use super::plan::Operands;
use super::{DnnElement, DnnHandle, DnnResult, bf16, f16};
use crate::kernel::Launch;
use crate::memory::{Buffer, BufferMut, DeviceBuffer};
use crate::order::Use;
use repack::repack;
use request::Checked;

/// What an [attention](DnnHandle::attention) takes: [`f16`](struct@f16) or [`bf16`]. It is sealed.
pub trait AttentionElement: DnnElement {}

impl AttentionElement for f16 {}
impl AttentionElement for bf16 {}

impl DnnHandle {
    /// Queues `output = softmax(scale × query × keyᵀ) × value` for each sequence and head, over the
    /// keys that each query sees. A query that sees none gives zeros. The output has no gaps.
    ///
    /// ```no_run
    /// # use cuda_safe::{DeviceBuffer, dnn::*};
    /// # fn step(dnn: &mut DnnHandle, [mut out, q, k, v]: [DeviceBuffer<bf16>; 4], lengths: DeviceBuffer<u32>) -> DnnResult<()> {
    /// // The next token of 4 sequences, whose caches have room for 2,048 each.
    /// let decode = Attention::new([4, 1, 32, 64], [4, 2048, 8, 64]);
    /// dnn.attention(&decode, &mut out, &q, &k, &v, Sequences::new().key_lengths(&lengths))?;
    /// # Ok(()) }
    /// ```
    ///
    /// It needs cuDNN 9.14, NVRTC and a GPU from Ampere on. Batches and lengths are rounded up to a
    /// few plans, and the first use of each compiles a kernel.
    #[doc(alias = "sdpa", alias = "scaled_dot_product_attention", alias = "flash_attention")]
    pub fn attention<T: AttentionElement>(
        &mut self,
        attention: &Attention,
        output: &mut impl BufferMut<Elem = T>,
        query: &impl Buffer<Elem = T>,
        key: &impl Buffer<Elem = T>,
        value: &impl Buffer<Elem = T>,
        sequences: Sequences<'_>,
    ) -> DnnResult<()> {
        let mut run = || {
            let lengths = [output.len(), query.len(), key.len(), value.len()];
            let checked = attention.check(lengths, &sequences)?;
            if output.is_empty() {
                return Ok(());
            }
            if checked.key.span == 0 || checked.window.unwrap_or(checked.keys) == 0 {
                return Ok(self.stream().fill(output, T::zeroed())?);
            }
            let (query, key, value) = (
                query.slice(..checked.query.span)?,
                key.slice(..checked.key.span)?,
                value.slice(..checked.key.span)?,
            );
            let [output, query, key, value] =
                [Use::write(output), Use::read(&query), Use::read(&key), Use::read(&value)]
                    .map(Some);
            refuse_sharing(&[
                ("output", output),
                ("query", query),
                ("key", key),
                ("value", value),
            ])?;
            let operands = Operands([output, query, key, value, None]);
            // SAFETY: the buffers have been checked against the shapes, none of which is empty.
            unsafe { self.attend::<T>(&checked, operands, &sequences) }
        };
        run().map_err(|error| error.during(attention))
    }

    /// # Safety
    ///
    /// The operands and the sequences are those that were checked, and have queries and keys.
    unsafe fn attend<T: AttentionElement>(
        &mut self,
        given: &Checked,
        operands: Operands<'_>,
        sequences: &Sequences<'_>,
    ) -> DnnResult<()> {
        let (gpu, Self { blas, cudnn, .. }) = (self.sm_version(), self);
        let (checked, limit) = (&given.repacked(), blas.queue.workspace_limit);
        let exact = Rounded::exact(given, sequences.has_lengths());
        let rounded = exact.map_or_else(|| Rounded::new(checked, limit), Ok)?;
        cudnn.admit_attention(blas.stream().context(), gpu, rounded.form)?;
        let window = checked.window.unwrap_or(0) as i32;
        let arguments = AttentionArguments::new(rounded, checked.scale, window);
        let kernels = &mut blas.kernels;
        blas.queue.with_aligned(operands, |queue, operands| {
            if rounded.form == Form::Exact {
                // SAFETY: the plan has the operands' own shapes.
                return unsafe { cudnn.attend(queue, T::TYPE, operands, arguments) };
            }
            let Operands([Some(output), Some(query), Some(key), Some(value), _]) = operands else {
                unreachable!()
            };
            let (stream, places) = (queue.stream.clone(), rounded.places());
            let start = kernels.get(stream.context(), ATTENTION_START, &[])?.clone();
            let end = kernels.get(stream.context(), ATTENTION_END, &[])?.clone();
            let Sequences { query_lengths, key_lengths, page_table } = sequences;
            let mut copy = |operand, layouts, lengths: &Option<_>| {
                // SAFETY: the operands are aligned, and they and the lengths have been checked.
                unsafe { repack((&stream, kernels), operand, layouts, lengths.as_ref()) }
            };
            let copies = [
                copy(query, [given.query, checked.query], query_lengths)?,
                copy(key, [given.key, checked.key], key_lengths)?,
                copy(value, [given.key, checked.key], key_lengths)?,
            ];
            let [query, key, value] = [(0, query), (1, key), (2, value)]
                .map(|(place, operand)| copies[place].as_ref().map_or(operand, Use::read));

            let ([whole, queries, heads, head_size], padded) =
                (checked.query.shape, rounded.query[0]);
            let (token, is_decoding) = (heads * head_size, rounded.form == Form::Decode);
            let (mut scratch, at) =
                (DeviceBuffer::<u8>::alloc(&stream, places.end as usize)?, places.for_kernels());
            for first in (0..whole).step_by(padded) {
                let batch = padded.min(whole - first);
                let (output, query) = (
                    skip(output, first * queries * token),
                    skip(query, first * checked.query.strides[0]),
                );
                let earlier_keys =
                    if page_table.is_some() { 0 } else { first * checked.key.strides[0] };
                let [key, value] = [key, value].map(|operand| Some(skip(operand, earlier_keys)));
                let [query_lengths, key_lengths, page_table] =
                    [query_lengths, key_lengths, page_table].map(|list| {
                        list.as_ref()
                            .map(|list| list.slice(first * (list.len() / whole)..))
                            .transpose()
                    });
                let lists = [query_lengths?, key_lengths?, page_table?];
                let [query_lengths, key_lengths, page_table] = lists.each_ref().map(Option::as_ref);

                let launch = per_sequence(padded, rounded.entries().max(token / PACK));
                let shape = kernel_shape(checked, &rounded, batch);
                let args = (&mut scratch, query, query_lengths, key_lengths, page_table, shape, at);
                // SAFETY: the kernel fills the scratch memory's places, and reads within the shapes.
                unsafe { stream.launch(&start, launch, args) }?;

                // When decoding cuDNN writes zeros for every empty sequence, those of the padding too.
                let results = is_decoding && padded > batch;
                let results = results.then(|| DeviceBuffer::<T>::alloc(&stream, padded * token));
                let mut results = results.transpose()?;
                let written = results.as_mut().map_or(output, Use::write);
                let operands =
                    Operands([Some(written), Some(query), key, value, Some(Use::read(&scratch))]);
                // SAFETY: what the kernel has written keeps cuDNN inside the operands.
                unsafe { cudnn.attend(queue, T::TYPE, operands, arguments) }?;

                let may_skip = sequences.has_lengths() || checked.causal && queries > checked.keys;
                if results.is_some() || may_skip && !is_decoding {
                    let args = (output, results.as_ref(), &scratch, shape, at);
                    // SAFETY: the kernel stays within the output's shape, which the results have too.
                    unsafe {
                        stream.launch(&end, per_sequence(batch, queries * token / PACK), args)
                    }?;
                }
            }
            Ok(())
        })
    }
}

/// An operand without its first `elements`.
fn skip(operand: Use<'_>, elements: usize) -> Use<'_> {
    let bytes = elements * size_of::<f16>();
    Use { address: operand.address + bytes as u64, bytes: operand.bytes - bytes, ..operand }
}

/// A row of blocks for each sequence, whose threads stride over `items`.
fn per_sequence(batch: usize, items: usize) -> Launch<'static> {
    let blocks = items.div_ceil(256).min(1024_usize.div_ceil(batch));
    Launch::new((blocks as u32, batch as u32), 256)
}

/// The `Shape` of `attention.cu`, for `batch` of the sequences.
fn kernel_shape(checked: &Checked, rounded: &Rounded, batch: usize) -> [u32; 17] {
    let Checked { query, key, keys, columns, causal, window, .. } = *checked;
    let ([_, queries, heads, head_size], [pages, page_size, ..]) = (query.shape, key.shape);
    let [[query_sequence, query_token, query_head], [key_page, key_token, _]] =
        [query.strides, key.strides].map(|strides| strides.map(|stride| stride / PACK));
    let is_decoding = rounded.form == Form::Decode;
    [
        batch,
        queries,
        heads,
        head_size / PACK,
        query_sequence,
        query_token,
        query_head,
        pages,
        page_size,
        columns.unwrap_or(1),
        key_page,
        key_token,
        causal.into(),
        is_decoding.into(),
        window.filter(|_| is_decoding).unwrap_or(keys),
        rounded.entries(),
        rounded.run.unwrap_or(1),
    ]
    .map(|number| number as u32)
}
