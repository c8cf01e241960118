//! The pipeline. A lane is a thread with two slots: while the GPU has one slot, the thread has the
//! other. Lanes take pieces of the copy from one queue.
//!
//! They also share one stream. The GPU writes at less than half its rate to memory that a core has
//! in its own cache, as it has the slot that it last read. On a stream of the lane's own, that slot
//! would be written at once. Here it waits behind the other lanes' pieces, and meanwhile reading
//! the lane's other slot evicts it.
//!
//! The whole copy is one use of the device's memory, made on an internal stream whose turn is held
//! until every lane has ended. So under that turn nothing allocates, retires, or takes the turn of
//! a stream that the caller's memory can name.

use std::ops::RangeInclusive;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::{iter, thread};

use super::{Staging, stores};
use crate::context::Context;
use crate::device::process::ensure_usable;
use crate::error::CudaResult;
use crate::memory::PinnedBuffer;
use crate::memory::end::{End, Place, Source, Target};
use crate::stream::{IdleStreams, Stream, Use};
use crate::util::lock;

pub(super) const SLOT: usize = 2 << 20;
/// For all of a context's copies together, which bounds the slots at 128 MiB.
pub(super) const MAX_LANES: usize = 32;

/// Between copies the slots wait in the context's cache of pinned blocks.
#[derive(Default)]
struct Shared {
    settings: Mutex<Staging>,
    busy: Mutex<usize>,
    freed: Condvar,
    streams: IdleStreams,
}

impl Context {
    /// How it copies between plain slices and the device.
    pub fn staging(&self) -> CudaResult<Staging> {
        ensure_usable().map(|()| *lock(&self.local::<Shared>().settings))
    }

    /// Sets that, for the copies that start from now on.
    pub fn set_staging(&self, staging: Staging) -> CudaResult<()> {
        ensure_usable().map(|()| *lock(&self.local::<Shared>().settings) = staging)
    }
}

type Slots = [PinnedBuffer<u8>; 2];

pub(super) struct Lanes<'a> {
    caller: &'a Stream,
    lanes: Vec<Slots>,
    /// How many of the context's lanes these count as.
    share: usize,
    shared: Arc<Shared>,
}

impl<'a> Lanes<'a> {
    /// As many of `wanted` as other copies have left, if that is enough.
    pub(super) fn try_take(
        caller: &'a Stream,
        wanted: RangeInclusive<usize>,
    ) -> CudaResult<Option<Self>> {
        let shared = caller.context().local::<Shared>();
        let share = {
            let mut busy = lock(&shared.busy);
            let share = (MAX_LANES - *busy).min(*wanted.end());
            if share < *wanted.start() {
                return Ok(None);
            }
            *busy += share;
            share
        };
        let mut taken = Self { caller, lanes: Vec::new(), share, shared };
        for _ in 0..share {
            let slot = || PinnedBuffer::alloc(caller.context(), SLOT);
            taken.lanes.push([slot()?, slot()?]);
        }
        Ok(Some(taken))
    }

    /// From one to `most`, waiting for other copies if need be.
    pub(super) fn take(caller: &'a Stream, most: usize) -> CudaResult<Self> {
        loop {
            if let Some(lanes) = Self::try_take(caller, 1..=most)? {
                return Ok(lanes);
            }
            let shared = caller.context().local::<Shared>();
            let full = shared.freed.wait_while(lock(&shared.busy), |busy| *busy == MAX_LANES);
            drop(full.unwrap_or_else(PoisonError::into_inner));
        }
    }

    /// Writes all of `used`, which is at `to`, with what `read` gives for each offset.
    pub(super) fn upload(
        self,
        used: Use<'_>,
        to: Place,
        read: impl Fn(usize, &mut [u8]) -> CudaResult<()> + Sync,
    ) -> CudaResult<()> {
        self.run(used, (0..used.bytes).step_by(SLOT), |stream, slots, offsets| {
            for (turn, offset) in offsets.enumerate() {
                let (slot, bytes) = (&mut slots[turn % 2], SLOT.min(used.bytes - offset));
                read(offset, &mut slot.write()?[..bytes])?;
                // SAFETY: the piece is within `used`, which `run` has to itself until this ends.
                unsafe { stream.queue_copy(&End::bare(to, offset), &slot.source(), bytes) }?;
                stream.mark()?;
            }
            Ok(())
        })
    }

    /// Fills `host` with all of `used`, which is at `from`.
    pub(super) fn download(self, used: Use<'_>, from: Place, host: &mut [u8]) -> CudaResult<()> {
        self.run(used, host.chunks_mut(SLOT).enumerate(), |stream, slots, pieces| {
            let mut arriving: Option<&mut [u8]> = None;
            loop {
                slots.swap(0, 1);
                let [next_slot, last_slot] = slots;
                let next = pieces.next();
                if let Some((index, piece)) = &next {
                    let source = End::bare(from, index * SLOT);
                    // SAFETY: the piece is within `used`, which `run` keeps writers from.
                    unsafe { stream.queue_copy(&next_slot.target(), &source, piece.len()) }?;
                    stream.mark()?;
                }
                if let Some(piece) = arriving {
                    stores::copy_past_cache(piece, &last_slot.read()?[..piece.len()]);
                }
                let Some((_, piece)) = next else { return Ok(()) };
                arriving = Some(piece);
            }
        })
    }

    /// Runs `work` on every lane. When it returns, no thread or transfer is left running.
    fn run<P>(
        mut self,
        used: Use<'_>,
        pieces: impl Iterator<Item = P> + Send,
        work: impl Fn(&Stream, &mut Slots, &mut dyn Iterator<Item = P>) -> CudaResult<()> + Sync,
    ) -> CudaResult<()> {
        self.caller.synchronize()?;
        let queue = Mutex::new(Ok(pieces));
        let stream = self.shared.streams.take(self.caller.context())?;
        let serve = |slots: &mut Slots| {
            let mut pieces = iter::from_fn(|| lock(&queue).as_mut().ok()?.next());
            if let Err(error) = work(&stream, slots, &mut pieces) {
                let mut queue = lock(&queue);
                // The first error stops the others, and is the one that is reported.
                if queue.is_ok() {
                    *queue = Err(error);
                }
            }
        };
        let finished = self.caller.context().blocking(|holder| {
            holder.submit(iter::once(used), |_| {
                holder.synchronize()?;
                thread::scope(|scope| {
                    let mut lanes = self.lanes.iter_mut();
                    let own = lanes.next();
                    for lane in lanes {
                        // If the system has no thread to give, the other lanes take its pieces.
                        let thread = thread::Builder::new().name("cuda-safe-copy".into());
                        _ = thread.spawn_scoped(scope, || serve(lane));
                    }
                    own.map(serve);
                });
                stream.finish_with_slices()
            })
        });
        self.shared.streams.put_back(stream);
        queue.into_inner().unwrap_or_else(PoisonError::into_inner).and(finished)
    }
}

impl Drop for Lanes<'_> {
    fn drop(&mut self) {
        // The slots go back to the cache before another copy can take their share.
        self.lanes.clear();
        *lock(&self.shared.busy) -= self.share;
        self.shared.freed.notify_all();
    }
}
