//! Rotary position embedding.

use super::error::invalid;
use super::kernels::{ROTARY, packed, shared_out};
use super::operand::{Rows, check_len, refuse_sharing};
use super::{BlasHandle, DnnElement, DnnHandle, DnnResult};
use crate::memory::{Buffer, BufferMut};
use crate::order::Use;

/// Which elements of a head are turned together, as pair `i`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum RotaryLayout {
    /// `i` and `i + pairs`, as in GPT-NeoX, and in Llama's weights for `transformers`.
    #[default]
    Halves,
    /// `2 i` and `2 i + 1`, as in GPT-J.
    Interleaved,
}

/// The shape of a [rotary embedding](DnnHandle::rotary).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "RoPE")]
#[must_use]
pub struct Rotary {
    tokens: usize,
    heads: usize,
    head_size: usize,
    rotated: usize,
    layout: RotaryLayout,
    token_stride: Option<usize>,
}

impl Rotary {
    /// The elements are `[tokens, heads, head_size]`. The tokens may be of several sequences.
    pub fn new(tokens: usize, heads: usize, head_size: usize) -> Self {
        let (rotated, layout, token_stride) = (head_size, RotaryLayout::default(), None);
        Self { tokens, heads, head_size, rotated, layout, token_stride }
    }

    /// Which elements are pairs. The default is [`RotaryLayout::Halves`].
    pub fn layout(self, layout: RotaryLayout) -> Self {
        Self { layout, ..self }
    }

    /// Turns only this many elements at the start of each head. The default is all.
    pub fn rotated(self, rotated: usize) -> Self {
        Self { rotated, ..self }
    }

    /// The elements from one token to the next. The buffer may then go on after the last. By default
    /// there are no gaps.
    pub fn token_stride(self, stride: usize) -> Self {
        Self { token_stride: Some(stride), ..self }
    }

    /// The usual frequency of each pair `i`, which is `base` to the power of `−2 i / rotated`. A model
    /// that stretches its context changes these before it uploads them.
    pub fn frequencies(&self, base: f64) -> impl ExactSizeIterator<Item = f32> + use<> {
        let rotated = self.rotated as f64;
        (0..self.rotated / 2).map(move |pair| base.powf(-2.0 * pair as f64 / rotated) as f32)
    }
}

impl DnnHandle {
    /// Queues a turn of each pair of `data`, in place, by its token's position × its frequency, in
    /// radians. The positions are read on the device, so one graph serves every step. They index
    /// nothing, so any value is safe, and a negative one turns back.
    ///
    /// ```no_run
    /// # use cuda_safe::{dnn::*, prelude::*};
    /// # fn run(dnn: &mut DnnHandle, qkv: &mut DeviceBuffer<bf16>, positions: &DeviceBuffer<i32>) -> DnnResult<()> {
    /// // Each token has 32 heads of queries, 8 of keys and 8 of values. The last are left alone.
    /// let rotary = Rotary::new(positions.len(), 32 + 8, 128).token_stride(48 * 128);
    /// let frequencies = Vec::from_iter(rotary.frequencies(500_000.0));
    /// dnn.rotary(&rotary, qkv, positions, &DeviceBuffer::from_slice(dnn.stream(), &frequencies)?)
    /// # }
    /// ```
    pub fn rotary<T: DnnElement>(
        &mut self,
        rotary: &Rotary,
        data: &mut impl BufferMut<Elem = T>,
        positions: &impl Buffer<Elem = i32>,
        frequencies: &impl Buffer<Elem = f32>,
    ) -> DnnResult<()> {
        let mut run = || {
            let Rotary { tokens, heads, head_size, rotated, layout, token_stride } = *rotary;
            if rotated > head_size || !rotated.is_multiple_of(2) {
                invalid!("{rotated} elements of a head of {head_size} can't be turned in pairs");
            }
            let (pairs, width) = (rotated / 2, heads.saturating_mul(head_size));
            let operand = Rows("data", ["tokens", "heads × head size"], [tokens, width]);
            let stride = operand.check_strided(token_stride, data.len())?;
            check_len("list of positions", positions.len(), ("tokens", tokens))?;
            check_len("list of frequencies", frequencies.len(), ("pairs", pairs))?;
            if [tokens, heads, pairs].contains(&0) {
                return Ok(());
            }
            let uses = [Use::write(data), Use::read(positions), Use::read(frequencies)];
            let [data, positions, frequencies] = uses;
            refuse_sharing(&[
                ("data", Some(data)),
                ("positions", Some(positions)),
                ("frequencies", Some(frequencies)),
            ])?;
            let BlasHandle { kernels, queue, .. } = &mut self.blas;
            let kernel = kernels.get(queue.stream.context(), ROTARY, &[T::CPP])?;
            let launch = shared_out(tokens * heads, pairs, packed::<T>());
            let shape = [tokens, stride, heads, head_size, pairs].map(|size| size as u64);
            let interleaved = i32::from(layout == RotaryLayout::Interleaved);
            let args = (data, positions, frequencies, interleaved, shape);
            // SAFETY: the kernel touches those heads, a position for each token, and a frequency for
            // each pair.
            Ok(unsafe { queue.stream.launch(kernel, launch, args) }?)
        };
        run().map_err(|error| error.during(rotary))
    }
}
