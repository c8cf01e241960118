//! Small uploads, which don't wait for their stream. Their bytes are packed one after another into
//! blocks of the stream's, and a block is used again when its last upload has ended.
//!
//! The blocks are not pinned. The driver then puts the bytes among the stream's commands, which saves
//! a hand-over to the copy engine and back. It doesn't promise to, so they are kept all the same.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::{iter, mem};

use crate::context::{Cache, Cost, Patience, Release};
use crate::error::CudaResult;
use crate::memory::copy::end::Place;
use crate::memory::copy::rows::{Rows, Shape, issue_rows};
use crate::memory::copy::transfer::op_for;
use crate::order::{Op, Pending, Point, Retired, Use};
use crate::stream::Stream;
use crate::util::lock;

const BLOCK: usize = 128 << 10;
/// When a stream has this many full blocks, its next upload waits for the oldest. The driver
/// itself would wait at 4 MiB, while we hold the stream's turn.
const MOST_BLOCKS: usize = 24;

/// A stream's blocks, oldest first. A thread takes one out while it fills it or waits for it.
struct Outbox {
    batches: Mutex<VecDeque<Batch>>,
    retired: Arc<Retired>,
}

/// A block, and the uploads in it.
struct Batch {
    block: Vec<u8>,
    filled: usize,
    /// The last of them.
    work: Pending,
}

impl Stream {
    /// Queues an upload of what `fill` packs into the rows that it is given.
    ///
    /// # Safety
    ///
    /// The rows of the shape are within `used`. It is not empty, and is small enough to be queued.
    pub(super) unsafe fn queue_upload(
        &self,
        used: Use<'_>,
        (to, shape): (Rows, Shape),
        fill: impl FnOnce(Rows),
    ) -> CudaResult<()> {
        let (context, locals, bytes) = (self.context(), &self.queue.locals, shape.bytes());
        let outbox: &Arc<Outbox> = locals.get().unwrap_or_else(|| {
            let retired = Arc::clone(context.retired());
            locals.insert(context.add_cache(Outbox { batches: Mutex::default(), retired }))
        });
        let mut batch = outbox.take(bytes)?;
        let start = batch.block.as_mut_ptr().wrapping_add(batch.filled);
        let from = Rows::packed(Place::Host(start), shape);
        fill(from);
        let op =
            if shape.0[0] == bytes { op_for([to.first, from.first], bytes) } else { Op::Plain };
        let outcome = self.submit(op, iter::once(used), |driver| {
            batch.filled += bytes;
            batch.work = self.queue.present().into();
            // SAFETY: the caller vouches for the target, and the source stays until `work` ends.
            let copy = || unsafe { issue_rows(driver, [to, from], shape, self.as_raw()) };
            context.raw().or_when_current(copy)
        });
        lock(&outbox.batches).push_back(batch);
        outcome
    }
}

impl Outbox {
    /// A block with room for `bytes`.
    fn take(&self, bytes: usize) -> CudaResult<Batch> {
        let mut batches = lock(&self.batches);
        if let Some(mut newest) = batches.pop_back() {
            let has_room = newest.filled + bytes <= BLOCK;
            // Asking marks the stream, so a later wait for a full block is for that block alone.
            if newest.has_ended() || !has_room && newest.work.poll() {
                // The GPU has caught up, and one block will do.
                let spare = (!batches.is_empty()).then(|| mem::take(&mut *batches));
                drop(batches);
                spare.into_iter().flatten().for_each(|batch| self.retire(batch));
                newest.filled = 0;
                return Ok(newest);
            }
            if has_room {
                return Ok(newest);
            }
            batches.push_back(newest);
        }
        let is_full = batches.len() >= MOST_BLOCKS;
        let is_due = batches.front().is_some_and(|oldest| is_full || oldest.work.poll());
        let oldest = is_due.then(|| batches.pop_front()).flatten();
        drop(batches);
        let block = match oldest {
            Some(oldest) => match oldest.work.wait() {
                Ok(()) => oldest.block,
                Err(error) => {
                    lock(&self.batches).push_front(oldest);
                    return Err(error);
                }
            },
            None => vec![0; BLOCK],
        };
        Ok(Batch { block, filled: 0, work: Pending::default() })
    }

    fn retire(&self, Batch { block, work, .. }: Batch) {
        self.retired.retire(work, Release::dropping(Cost::Nothing, block));
    }
}

impl Batch {
    /// Whether that is known without asking the driver.
    fn has_ended(&self) -> bool {
        self.work.points().iter().all(Point::has_ended)
    }
}

impl Cache for Outbox {
    /// A block with work is in use, and so isn't waited for.
    fn collect(&self, _: Patience) -> CudaResult<()> {
        let oldest_if_ended = || {
            let mut batches = lock(&self.batches);
            batches.front()?.work.poll().then(|| batches.pop_front())?
        };
        iter::from_fn(oldest_if_ended).for_each(|batch| self.retire(batch));
        Ok(())
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        let batches = mem::take(&mut *lock(&self.batches));
        batches.into_iter().for_each(|batch| self.retire(batch));
    }
}
