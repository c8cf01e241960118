//! Allocating from one of the driver's pools, and freeing into it.
//!
//! A free is queued on a stream only where it then waits for nothing but the block's own uses.
//! Otherwise the block waits on the host, until its uses end or its stream next allocates.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cuda_sys::{CUdeviceptr, Driver};

use super::spare::Spare;
use crate::context::{Cache, Context, Patience, RawContext, RawPool};
use crate::error::{CudaResult, Obstacle, call};
use crate::order::{Effort, Op, Pending, Point, Queue, Use, Waiting};
use crate::runtime::quietly;
use crate::stream::Stream;
use crate::sync::{Mutex, lock};

/// Memory whose buffer is gone.
#[derive(Clone, Copy)]
pub(super) struct Dropped {
    pub(super) address: CUdeviceptr,
    /// What it counts for in the pool's `dropped_bytes`. It is 0 if another pool may have given it.
    pub(super) bytes: usize,
}

/// It holds no `Context`.
pub(super) struct Frees {
    pub(super) pool: Arc<RawPool>,
    context: Arc<RawContext>,
    /// It takes the frees of memory whose work has ended, and the allocations of streams that are
    /// being captured. It is never given anything that waits.
    idle: Arc<Queue>,
    waiting: Waiting<Dropped>,
    /// The last free that was queued on each other stream.
    queued: Mutex<Queued>,
}

#[derive(Default)]
struct Queued {
    points: Vec<Point>,
    /// The list is pruned when it is this long.
    limit: usize,
}

impl Frees {
    pub(super) fn new(context: &Context, pool: Arc<RawPool>, idle: Arc<Queue>) -> Arc<Self> {
        let (waiting, queued) = Default::default();
        context.add_cache(Self { pool, context: Arc::clone(context.raw()), idle, waiting, queued })
    }

    /// Those of the context's own pool.
    #[inline]
    pub(super) fn of(context: &Context) -> CudaResult<&Arc<Self>> {
        if let Some(frees) = context.locals().get() {
            return Ok(frees);
        }
        let (pool, idle) = (context.required_pool()?, Queue::create(context, 0)?);
        Ok(context.locals().insert(Self::new(context, Arc::clone(pool), idle)))
    }

    /// Those of a new pool in the same context.
    pub(super) fn sibling(&self, context: &Context, pool: Arc<RawPool>) -> Arc<Self> {
        Self::new(context, pool, Arc::clone(&self.idle))
    }

    /// One attempt at new memory, and the work after which it is ready.
    pub(super) fn allocate(
        &self,
        stream: &Stream,
        bytes: usize,
    ) -> CudaResult<(CUdeviceptr, Pending)> {
        let (context, own) = (stream.context(), &stream.queue);
        // The pool can reuse these at once for this stream, and so need not grow.
        let mut behind = self.waiting.take_behind(own);
        for block in self.waiting.take_ended(Effort::Some) {
            self.free(context, block, Pending::default(), Some(own));
        }
        let mut allocate_on = |queue: &Arc<Queue>| {
            queue.submit(context, Op::Housekeeping, iter::empty::<Use>(), |driver| {
                if Arc::ptr_eq(queue, own) {
                    behind.drain(..).for_each(|(_, block)| self.free_on(driver, queue, block));
                }
                let (pool, mut address) = (self.pool.as_raw(), 0);
                // SAFETY: the pool and the stream are alive, and the call writes one address.
                unsafe {
                    call!(driver.cuMemAllocFromPoolAsync(&mut address, bytes, pool, queue.as_raw()))
                }?;
                Ok((address, queue.present().into()))
            })
        };
        let outcome = match allocate_on(own) {
            Err(error) if error.is(Obstacle::StreamIsCaptured) => allocate_on(&self.idle),
            outcome => outcome,
        };
        behind.into_iter().for_each(|(uses, block)| self.free_later(block, uses));
        outcome
    }

    /// Takes note of a buffer's drop. The block must then go to a stream's [`Spare`], or to
    /// [`free`](Self::free).
    #[inline]
    pub(super) fn note_dropped(&self, address: CUdeviceptr, bytes: usize) -> Dropped {
        self.pool.dropped_bytes.fetch_add(bytes, Relaxed);
        Dropped { address, bytes }
    }

    /// Frees the block once its `uses` have ended. `home` is the stream that would reuse it first.
    pub(super) fn free(
        &self,
        context: &Context,
        block: Dropped,
        uses: Pending,
        home: Option<&Arc<Queue>>,
    ) {
        let free_on = |queue: &Arc<Queue>| {
            let free = |driver: &Driver| {
                self.free_on(driver, queue, block);
                Ok(())
            };
            // A peer's stream would take the block for one of its own pool's.
            queue.is_in(context)
                && queue.submit(context, Op::Behind(&uses), iter::empty::<Use>(), free).is_ok()
        };
        if uses.points().iter().filter_map(Point::queue_that_it_ends).any(|queue| free_on(&queue)) {
            return;
        }
        if !uses.poll() {
            self.waiting.push(uses, block);
        } else if !home.is_some_and(|home| home.is_known_idle() && free_on(home)) {
            self.free_idle(block);
        }
    }

    /// As [`free`](Self::free), for a block that has waited already and can wait for an allocation.
    pub(super) fn free_later(&self, block: Dropped, uses: Pending) {
        self.waiting.push(uses, block);
    }

    /// Frees in the present operation of a stream that is behind all the block's uses.
    fn free_on(&self, driver: &Driver, queue: &Queue, block: Dropped) {
        quietly("freeing device memory", || self.queue_free(driver, queue, block));
        let Queued { points, limit } = &mut *lock(&self.queued);
        points.push(queue.present());
        if points.len() > *limit {
            *points = Pending::from_iter(&*points).points().to_vec();
            *limit = 2 * points.len() + 16;
        }
    }

    fn free_idle(&self, block: Dropped) {
        let free = || self.queue_free(&*self.context.enter_relaxed()?, &self.idle, block);
        quietly("freeing device memory", free);
    }

    fn queue_free(&self, driver: &Driver, queue: &Queue, block: Dropped) -> CudaResult<()> {
        // SAFETY: the block's buffer is gone, and our callers have put the stream behind its uses.
        unsafe { call!(driver.cuMemFreeAsync(block.address, queue.as_raw())) }?;
        self.pool.dropped_bytes.fetch_sub(block.bytes, Relaxed);
        Ok(())
    }

    /// All that must end before the pool has every dropped block back.
    pub(super) fn work(&self) -> Pending {
        let (waiting, queued) = (self.waiting.work(), lock(&self.queued));
        waiting.points().iter().chain(&queued.points).collect()
    }
}

impl Cache for Frees {
    fn collect(&self, patience: Patience) -> CudaResult<()> {
        let waited = if patience == Patience::MayWait { self.work().wait() } else { Ok(()) };
        self.waiting.take_ended(Effort::All).into_iter().for_each(|block| self.free_idle(block));
        waited.and(self.idle.synchronize())
    }

    fn trim(&self, context: &Context, patience: Patience) -> CudaResult<()> {
        context.queues().iter().for_each(|queue| Spare::give_up(queue, self));
        self.collect(patience).and(self.pool.trim_to(0))
    }
}

impl Drop for Frees {
    fn drop(&mut self) {
        quietly("waiting for a pool's frees", || self.collect(Patience::MayWait));
    }
}
