//! What has been dropped while work may still use it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{Effort, Pending, Waiting};
use crate::context::{Cache, Context, MOST_BLOCK_BYTES, Patience, PutOff, Release};
use crate::error::CudaResult;
use crate::runtime::{ensure_usable, quietly};

/// An owner that can't hold its context holds this, to retire things when it is dropped.
pub(crate) struct Retired {
    waiting: Waiting<Release>,
    /// The bytes of the blocks among those.
    block_bytes: AtomicUsize,
    put_off: Arc<PutOff>,
}

fn block_bytes(item: &Release) -> usize {
    item.block().map_or(0, |block| block.bytes)
}

impl Retired {
    /// As [`Context::retire`].
    pub(crate) fn retire(&self, work: Pending, item: Release) {
        _ = self.release(Effort::Some);
        if work.poll() {
            _ = self.put_off.release(item);
            return;
        }
        self.block_bytes.fetch_add(block_bytes(&item), Relaxed);
        self.waiting.push(work, item);
    }

    fn release(&self, effort: Effort) -> CudaResult<()> {
        let ended = self.waiting.take_ended(effort).into_iter();
        let ended =
            ended.inspect(|item| _ = self.block_bytes.fetch_sub(block_bytes(item), Relaxed));
        ended.map(|item| self.put_off.release(item)).fold(Ok(()), Result::and)
    }
}

impl Cache for Retired {
    fn collect(&self, patience: Patience) -> CudaResult<()> {
        let waited =
            if patience == Patience::MayWait { self.waiting.work().wait() } else { Ok(()) };
        waited.and(self.release(Effort::All))
    }
}

impl Drop for Retired {
    fn drop(&mut self) {
        quietly("waiting for the work on what was dropped", || self.waiting.work().wait());
        _ = self.release(Effort::All);
    }
}

impl Context {
    /// Makes a free once `work` has ended: now, or at a later drop, allocation or trim.
    pub(crate) fn retire(&self, work: Pending, item: Release) {
        self.retired().retire(work, item);
    }

    /// Holds back a host that is about to pin more memory, while it is far ahead of the GPU with the
    /// blocks that it has dropped.
    pub(crate) fn wait_for_dropped_blocks(&self) -> CudaResult<()> {
        ensure_usable()?;
        let retired = self.retired();
        while retired.block_bytes.load(Relaxed) > MOST_BLOCK_BYTES
            && let Some(work) = retired.waiting.oldest(|item| block_bytes(item) > 0)
        {
            work.wait()?;
            self.collect(Effort::All);
        }
        Ok(())
    }

    /// Makes the frees whose work has ended. A failure is logged.
    #[inline]
    pub(crate) fn collect(&self, effort: Effort) {
        _ = self.retired().release(effort);
    }

    /// Runs an allocation of `bytes` of `what`, which gets the room of all that has been dropped.
    #[inline]
    pub(crate) fn allocate<R>(
        &self,
        bytes: usize,
        what: &str,
        attempt: impl FnMut() -> CudaResult<R>,
    ) -> CudaResult<R> {
        ensure_usable()?;
        self.streams().mark_foreign_work();
        self.collect(Effort::Some);
        self.reclaiming_for(bytes, what, attempt)
    }

    pub(crate) fn retired(&self) -> &Arc<Retired> {
        self.locals().get().unwrap_or_else(|| {
            let ((waiting, block_bytes), put_off) =
                (Default::default(), Arc::clone(self.put_off()));
            self.locals().insert(self.add_cache(Retired { waiting, block_bytes, put_off }))
        })
    }
}
