//! The pinned memory of one copy. Between copies it waits with the context's dropped blocks.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;

use crate::context::{Block, BlockKind, Context};
use crate::error::CudaResult;
use crate::memory::alloc::{host_pointer, obtain_block, release_of};
use crate::order::Pending;

/// A copy on several threads has up to one of these for each.
const SHARED_BLOCK: usize = 4 << 20;
/// For all of a context's copies together, which bounds those blocks at 128 MiB.
const MOST_SHARED: usize = 32;
/// Any other copy has the first of these if it fits that, and else the second.
const OWN_BLOCKS: [usize; 2] = [128 << 10, 2 << 20];

/// How many of the context's [`MOST_SHARED`] blocks are in use.
#[derive(Default)]
struct Busy(AtomicUsize);

pub(super) struct Slots<'a> {
    context: &'a Context,
    blocks: SmallVec<[Block; 1]>,
    /// What is used of each: a power of two.
    pub(super) block_bytes: usize,
    /// How many of the context's shared blocks these count as.
    share: usize,
    /// The copy, once it has begun.
    pub(super) work: Pending,
}

impl<'a> Slots<'a> {
    /// Up to half of the shared blocks that other copies have left, or else one of the caller's own.
    pub(super) fn take(context: &'a Context, threads: usize, bytes: usize) -> CudaResult<Self> {
        let wanted = threads.min(bytes.div_ceil(SHARED_BLOCK));
        if wanted > 0 {
            let share = |busy: usize| wanted.min((MOST_SHARED - busy).div_ceil(2));
            let (Ok(busy) | Err(busy)) =
                (context.local::<Busy>().0)
                    .fetch_update(Relaxed, Relaxed, |busy| Some(busy + share(busy)));
            let mut slots = Self::new(context, SHARED_BLOCK, share(busy));
            match (0..slots.share).try_for_each(|_| slots.add(BlockKind::SharedSlots)) {
                Err(error) if !error.is_shortage() => return Err(error),
                _ if !slots.blocks.is_empty() => return Ok(slots),
                _ => {}
            }
        }
        let mut slots = Self::new(context, OWN_BLOCKS[usize::from(bytes > OWN_BLOCKS[0])], 0);
        slots.add(BlockKind::OwnSlots).map(|()| slots)
    }

    fn new(context: &'a Context, block_bytes: usize, share: usize) -> Self {
        Self { context, blocks: SmallVec::new(), block_bytes, share, work: Pending::default() }
    }

    fn add(&mut self, kind: BlockKind) -> CudaResult<()> {
        let (context, bytes) = (self.context, self.block_bytes);
        let obtain = || obtain_block(context, kind, bytes);
        context
            .allocate(bytes, "pinned host memory", obtain)
            .map(|(block, _)| self.blocks.push(block))
    }

    pub(super) fn bytes(&self) -> usize {
        self.blocks.len() * self.block_bytes
    }

    /// The byte at this place, if the blocks are laid end to end.
    pub(super) fn at(&self, place: usize) -> *mut u8 {
        let block = self.blocks[place / self.block_bytes];
        host_pointer(block.address).wrapping_add(place % self.block_bytes)
    }
}

impl Drop for Slots<'_> {
    fn drop(&mut self) {
        for &block in &self.blocks {
            // SAFETY: the block is ours, and only the copy uses it.
            self.context.retire(self.work.clone(), unsafe { release_of(block, None) });
        }
        if self.share > 0 {
            self.context.local::<Busy>().0.fetch_sub(self.share, Relaxed);
        }
    }
}
