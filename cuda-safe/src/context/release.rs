//! Giving the driver back what no work uses any more. Some frees make the driver wait for every
//! running kernel, so those are put off until a trim, within limits. No drop ever makes one.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use cuda_sys::{CUdeviceptr, Driver};

use super::RawContext;
use crate::error::CudaResult;
use crate::runtime::{FREES, quietly};
use crate::sync::{Mutex, lock};

/// What may be put off. Beyond these limits a thread of ours frees all the code, or the oldest
/// blocks, starting with the mapped ones.
const MOST_ITEMS: usize = 1024;
pub(crate) const MOST_BLOCK_BYTES: usize = 512 << 20;
const MOST_CODE_BYTES: usize = 64 << 20;

/// Memory from the driver that another allocation of its kind can reuse.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub(crate) kind: BlockKind,
    pub(crate) address: CUdeviceptr,
    pub(crate) bytes: usize,
    /// It is pinned memory that is mapped like virtual memory, whose free holds nothing up.
    pub(crate) is_mapped: bool,
}

impl Block {
    pub(crate) fn new(kind: BlockKind, address: CUdeviceptr, bytes: usize) -> Self {
        Self { kind, address, bytes, is_mapped: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockKind {
    Pinned,
    WriteCombined,
    /// Pinned, for the slots of a copy on several threads. No buffer ever gets it.
    SharedSlots,
    /// Likewise, for a copy on its caller's thread.
    OwnSlots,
    /// The caller's own, pinned in place. It is never reused, but counts towards the limit.
    Registered,
    /// Likewise never reused.
    Managed,
    /// Device memory from outside a pool.
    Plain,
}

/// What a free costs.
#[derive(Clone, Copy)]
pub(crate) enum Cost {
    Nothing,
    /// The driver waits for all running kernels, and gets about this many bytes back.
    Stall(usize),
    /// A stall, which reusing the block avoids.
    StallOrReuse(Block),
}

type Free = Box<dyn Fn(&Driver) -> CudaResult<()> + Send + Sync>;

/// A free that is still to be made. It must hold no `Context`, or the context would never end.
pub(crate) struct Release {
    cost: Cost,
    free: Free,
}

impl Release {
    pub(crate) fn new(
        cost: Cost,
        free: impl Fn(&Driver) -> CudaResult<()> + Send + Sync + 'static,
    ) -> Self {
        Self { cost, free: Box::new(free) }
    }

    /// A free that can't fail. It runs with the context current.
    pub(crate) fn once(cost: Cost, free: impl FnOnce() + Send + 'static) -> Self {
        let free = std::sync::Mutex::new(Some(free));
        Self::new(cost, move |_| {
            crate::util::lock(&free).take().into_iter().for_each(|free| free());
            Ok(())
        })
    }

    /// The free that is the drop of `value`.
    pub(crate) fn dropping(cost: Cost, value: impl Send + 'static) -> Self {
        Self::once(cost, move || drop(value))
    }

    fn bytes(&self) -> usize {
        match self.cost {
            Cost::Nothing => 0,
            Cost::Stall(bytes) | Cost::StallOrReuse(Block { bytes, .. }) => bytes,
        }
    }

    pub(crate) fn block(&self) -> Option<Block> {
        match self.cost {
            Cost::StallOrReuse(block) => Some(block),
            _ => None,
        }
    }
}

/// A context's frees that could wait.
pub(crate) struct PutOff {
    context: Arc<RawContext>,
    kept: Mutex<Kept>,
    /// What is over the limits.
    excess: Arc<Backlog>,
}

#[derive(Default)]
struct Kept {
    blocks: List,
    code: List,
}

/// Oldest first.
#[derive(Default)]
struct List {
    items: VecDeque<Release>,
    bytes: usize,
}

impl List {
    fn push(&mut self, item: Release) {
        self.bytes += item.bytes();
        self.items.push_back(item);
    }

    fn remove(&mut self, index: usize) -> Option<Release> {
        self.items.remove(index).inspect(|item| self.bytes -= item.bytes())
    }

    fn is_over(&self, most_bytes: usize) -> bool {
        self.bytes > most_bytes || self.items.len() > MOST_ITEMS
    }
}

impl PutOff {
    pub(super) fn new(context: &Arc<RawContext>) -> Arc<Self> {
        let (kept, excess) = Default::default();
        Arc::new(Self { context: Arc::clone(context), kept, excess })
    }

    /// Makes a free whose work has ended, or puts it off. It never waits.
    pub(crate) fn release(&self, item: Release) -> CudaResult<()> {
        match item.cost {
            Cost::Nothing => return self.excess.free(&self.context, item),
            _ if item.bytes() > MOST_BLOCK_BYTES => self.excess.hand_over(&self.context, [item]),
            Cost::StallOrReuse(_) => {
                let blocks = &mut lock(&self.kept).blocks;
                blocks.push(item);
                while blocks.is_over(MOST_BLOCK_BYTES) {
                    let is_mapped = |item: &Release| item.block().is_some_and(|it| it.is_mapped);
                    let mapped = blocks.items.iter().position(is_mapped);
                    let oldest = mapped.filter(|_| blocks.bytes > MOST_BLOCK_BYTES).unwrap_or(0);
                    self.excess.hand_over(&self.context, blocks.remove(oldest));
                }
            }
            // Modules share the driver's pages, so their sizes are right only when all go together.
            Cost::Stall(_) => {
                let code = &mut lock(&self.kept).code;
                code.push(item);
                if code.is_over(MOST_CODE_BYTES) {
                    self.excess.hand_over(&self.context, mem::take(code).items);
                }
            }
        }
        Ok(())
    }

    /// Takes the newest block that holds `bytes` and is at most a quarter larger.
    pub(crate) fn reuse(&self, kind: BlockKind, bytes: usize) -> Option<Block> {
        let fits = |block: Block| {
            block.kind == kind && block.bytes >= bytes && block.bytes - bytes <= bytes / 4
        };
        let blocks = &mut lock(&self.kept).blocks;
        let index = blocks.items.iter().rposition(|item| item.block().is_some_and(fits))?;
        blocks.remove(index)?.block()
    }

    /// The bytes of the blocks of these kinds.
    pub(crate) fn bytes(&self, kinds: &[BlockKind]) -> usize {
        let kept = lock(&self.kept);
        let blocks = kept.blocks.items.iter().filter_map(Release::block);
        blocks.filter(|block| kinds.contains(&block.kind)).map(|block| block.bytes).sum()
    }

    /// Frees what is over the limits. Whoever is about to take more from the driver calls this, so
    /// that the excess can't outgrow the thread. A failure is logged.
    pub(crate) fn free_excess(&self) {
        _ = self.excess.clear();
    }

    pub(super) fn free_all(&self) -> CudaResult<()> {
        let Kept { blocks, code } = mem::take(&mut *lock(&self.kept));
        let failed = mem::take(&mut *lock(&self.excess.failed));
        self.excess.add(&self.context, failed.into_iter().chain(blocks.items).chain(code.items));
        self.excess.clear()
    }
}

/// Frees that a thread of ours is to make. It keeps the context only while it has some.
#[derive(Default)]
struct Backlog {
    items: Mutex<Vec<(Arc<RawContext>, Release)>>,
    /// Held while frees are made, so that a trim returns only after those that the thread took.
    freeing: Mutex<()>,
    /// The driver refused these. A trim tries them again.
    failed: Mutex<Vec<Release>>,
}

impl Backlog {
    fn add(&self, context: &Arc<RawContext>, items: impl IntoIterator<Item = Release>) {
        lock(&self.items).extend(items.into_iter().map(|item| (Arc::clone(context), item)));
    }

    /// If the system has no thread to give, they wait for a trim.
    fn hand_over(
        self: &Arc<Self>,
        context: &Arc<RawContext>,
        items: impl IntoIterator<Item = Release>,
    ) {
        self.add(context, items);
        let backlog = Arc::clone(self);
        _ = FREES.start().map(|()| FREES.send(Box::new(move || _ = backlog.clear())));
    }

    fn clear(&self) -> CudaResult<()> {
        let _freeing = lock(&self.freeing);
        let items = mem::take(&mut *lock(&self.items));
        items.into_iter().map(|(context, item)| self.free(&context, item)).fold(Ok(()), Result::and)
    }

    fn free(&self, context: &RawContext, item: Release) -> CudaResult<()> {
        let outcome = context.enter_relaxed().and_then(|driver| (item.free)(&driver));
        if !quietly("freeing what was dropped", || outcome.clone()) {
            lock(&self.failed).push(item);
        }
        outcome
    }
}

/// What could not be freed at the context's end is leaked, with all that it holds.
impl Drop for Backlog {
    fn drop(&mut self) {
        lock(&self.failed).drain(..).for_each(mem::forget);
    }
}
