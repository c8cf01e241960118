//! Copies of the operands whose strides follow their length or their batch.
//!
//! The strides of tokens and heads are part of a plan. Where heads lie outside tokens, or tokens
//! outside sequences, each new size would therefore compile a kernel. A copy with no gaps doesn't.

use super::per_sequence;
use super::request::{Checked, PACK, Strided};
use crate::dnn::DnnResult;
use crate::dnn::kernels::{ATTENTION_REPACK, Kernels};
use crate::dnn::shape::MAX;
use crate::memory::{DeviceBuffer, View};
use crate::order::Use;
use crate::stream::Stream;

/// A stride of this many heads, or of a greater power of 2, is worth a plan of its own.
const LEAST_ROOM: usize = 1024;

impl Checked {
    /// The same attention, with the layouts in which cuDNN gets the operands. One query is always
    /// copied, and a page's size doesn't change.
    pub(super) fn repacked(&self) -> Self {
        let query = if self.query.shape[1] == 1 { self.query } else { self.query.steady() };
        let key = if self.columns.is_some() { self.key } else { self.key.steady() };
        Self { query, key, ..*self }
    }
}

impl Strided {
    fn steady(self) -> Self {
        let Self { shape: [batch, tokens, heads, size], strides: [sequence, token, head], .. } =
            self;
        let is_round = |stride: usize| {
            stride.is_multiple_of(size)
                && (stride / size).is_power_of_two()
                && stride / size >= LEAST_ROOM
        };
        let is_steady = |stride, outer| stride <= outer || is_round(stride);
        if is_steady(head, token) && (batch == 1 || sequence == 0 || is_steady(token, sequence)) {
            return self;
        }
        let one = tokens * heads * size;
        let (sequence, span) = if sequence == 0 { (0, one) } else { (one, batch * one) };
        // Only sequences that overlap can be too large without gaps.
        if span > MAX {
            self
        } else {
            Self { strides: [sequence, heads * size, size], span, ..self }
        }
    }
}

/// A copy of `operand` in the layout `to`, unless that is the one that it has. Tokens beyond the
/// `lengths` are left out.
///
/// # Safety
///
/// The operand is at a multiple of 16 bytes and has the layout `from`, and `to` was made from that.
/// There is a length for each sequence, or none.
pub(super) unsafe fn repack(
    (stream, kernels): (&Stream, &mut Kernels),
    operand: Use<'_>,
    [from, to]: [Strided; 2],
    lengths: Option<&View<'_, u32>>,
) -> DnnResult<Option<DeviceBuffer<u16>>> {
    if from.strides == to.strides {
        return Ok(None);
    }
    let ([batch, tokens, heads, size], [sequence, token, head]) = (from.shape, from.strides);
    let (batch, lengths) = if sequence == 0 { (1, None) } else { (batch, lengths) };
    let kernel = kernels.get(stream.context(), ATTENTION_REPACK, &[])?;
    let shape = [tokens, heads, size / PACK, sequence / PACK, token / PACK, head / PACK];
    let mut copy = DeviceBuffer::alloc(stream, to.span)?;
    let (launch, shape) =
        (per_sequence(batch, tokens * heads * size / PACK), shape.map(|n| n as u32));
    // SAFETY: the kernel reads within the operand's shape, and the copy has room for all of it.
    unsafe { stream.launch(kernel, launch, (&mut copy, operand, lengths, shape)) }?;
    Ok(Some(copy))
}
