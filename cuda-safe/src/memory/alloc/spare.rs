//! A stream's cache of dropped blocks, which its next allocations of the same sizes take with no
//! driver call. An allocation that finds none frees them all, so the pool never grows for want of them.

use std::mem;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cuda_sys::CUdeviceptr;

use super::frees::{Dropped, Frees};
use crate::order::{Pending, Queue};
use crate::sync::{Mutex, lock};

const MOST_BLOCKS: usize = 16;
const MOST_BYTES: usize = 32 << 20;
/// No stream keeps more once this much that was dropped is not back in the pool.
const MOST_IN_CONTEXT: usize = 256 << 20;

/// It belongs to its stream, and gives its blocks to the pool when the stream's last handle goes.
pub(super) struct Spare {
    /// Each with its last uses, which are all on this stream.
    blocks: Mutex<Vec<(Dropped, Pending)>>,
    frees: Arc<Frees>,
}

impl Spare {
    /// A block of just this size, and its last uses. If there is none, the others are given up.
    #[inline]
    pub(super) fn take(
        queue: &Queue,
        frees: &Arc<Frees>,
        bytes: usize,
    ) -> Option<(CUdeviceptr, Pending)> {
        let new =
            || queue.locals.insert(Self { blocks: Mutex::default(), frees: Arc::clone(frees) });
        let spare = queue.locals.get().unwrap_or_else(new);
        let mut blocks = lock(&spare.blocks);
        let Some(index) = blocks.iter().rposition(|(block, _)| block.bytes == bytes) else {
            drop(blocks);
            spare.empty();
            return None;
        };
        let (block, uses) = blocks.swap_remove(index);
        frees.pool.dropped_bytes.fetch_sub(bytes, Relaxed);
        Some((block.address, uses))
    }

    /// Keeps a block that this stream allocated, or else gives its `uses` back.
    #[inline]
    pub(super) fn keep(queue: &Queue, block: Dropped, uses: Pending) -> Result<(), Pending> {
        let Some(spare) = queue.locals.get::<Self>().filter(|_| uses.is_all_on(queue)) else {
            return Err(uses);
        };
        let mut blocks = lock(&spare.blocks);
        let bytes = block.bytes + blocks.iter().map(|(kept, _)| kept.bytes).sum::<usize>();
        let in_context = spare.frees.pool.dropped_bytes.load(Relaxed);
        if blocks.len() == MOST_BLOCKS || bytes > MOST_BYTES || in_context > MOST_IN_CONTEXT {
            return Err(uses);
        }
        blocks.push((block, uses));
        Ok(())
    }

    /// Empties the stream's cache, if it has one for these frees' pool.
    pub(super) fn give_up(queue: &Queue, frees: &Frees) {
        let spare = queue.locals.get::<Self>().filter(|spare| ptr::eq(&*spare.frees, frees));
        spare.into_iter().for_each(Self::empty);
    }

    fn empty(&self) {
        let blocks = mem::take(&mut *lock(&self.blocks));
        blocks.into_iter().for_each(|(block, uses)| self.frees.free_later(block, uses));
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        self.empty();
    }
}
