//! Copies of the operands that are not aligned well enough for cuDNN.
//!
//! It is told each tensor's alignment, but some engines ignore that: on an H100, pooling in NHWC
//! faults on an address that is not a multiple of 16.

use std::{array, iter};

use super::DnnResult;
use super::plan::{Each, Operands};
use super::queue::Queue;
use crate::memory::{Buffer, DeviceBuffer, Span, Spanned, Writable, buffer_argument};
use crate::order::Use;

const ALIGNMENT: u64 = 16;

/// The bytes of an operand, as an end of a copy.
struct Bytes<'a>(Use<'a>);

impl Spanned for Bytes<'_> {
    fn span(&self) -> Span<'_> {
        Span::new(self.0.resource, self.0.address, self.0.bytes)
    }
}

impl Buffer for Bytes<'_> {
    type Elem = u8;
}

impl Writable for Bytes<'_> {}

buffer_argument!(for Bytes<'_>);

impl Queue {
    /// Calls `queue` with aligned operands. What it queues must write all of the output, and read
    /// none of it.
    pub(super) fn with_aligned(
        &mut self,
        operands: Operands<'_>,
        queue: impl FnOnce(&mut Self, Operands<'_>) -> DnnResult<()>,
    ) -> DnnResult<()> {
        let misaligned = operands.0.map(|used| used.filter(|used| used.address % ALIGNMENT != 0));
        if misaligned.iter().all(Option::is_none) {
            return queue(self, operands);
        }
        operands.refuse_overlap()?;
        let mut copies = Each::<Option<DeviceBuffer<u8>>>::default();
        for (place, (used, copy)) in iter::zip(misaligned, &mut copies).enumerate() {
            let Some(used) = used else { continue };
            // A copy would take another context's memory, which the operation refuses.
            used.admit(self.stream.context())?;
            let copy = copy.insert(DeviceBuffer::alloc(&self.stream, used.bytes)?);
            if place > 0 {
                self.stream.copy(copy, &Bytes(used))?;
            }
        }
        let stand_in = |place: usize| {
            let used = operands.0[place]?;
            let copy = copies[place].as_ref().map(Use::read);
            Some(copy.map_or(used, |copy| Use { access: used.access, ..copy }))
        };
        queue(self, Operands(array::from_fn(stand_in)))?;
        if let (Some(output), Some(copy)) = (misaligned[0], &copies[0]) {
            self.stream.copy(&mut Bytes(output), copy)?;
        }
        Ok(())
    }
}
