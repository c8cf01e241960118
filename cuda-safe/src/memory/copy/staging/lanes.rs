//! The pipeline. A lane is a thread with two slots: while the GPU has one slot, the thread has the
//! other. Lanes take pieces of the copy from one queue.
//!
//! They also share one stream. The GPU writes at less than half its rate to memory that a core has
//! in its own cache, as it has the slot that it last read. On a stream of the lane's own, that slot
//! would be written at once. Here it waits behind the other lanes' pieces, and meanwhile reading
//! the lane's other slot evicts it.
//!
//! The whole copy is one operation of the caller's stream, which holds the turn until every lane
//! has ended. The lanes call the driver directly.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::{iter, slice, thread};

use cuda_sys::Driver;
use smallvec::SmallVec;

use crate::context::{Block, BlockKind, RawEvent};
use crate::error::{CudaResult, ErrorCode};
use crate::memory::alloc::{host_pointer, obtain_block, release_of};
use crate::memory::copy::end::Place;
use crate::memory::copy::rows::{Piece, Rows, Shape, issue_rows};
use crate::order::{Access, Op, Pending, Use};
use crate::stream::Stream;
use crate::util::lock;

/// The slot of a copy on several threads.
pub(super) const SLOT: usize = 2 << 20;
/// For all of a context's copies together, which bounds those slots at 128 MiB.
pub(super) const MAX_LANES: usize = 32;
/// A copy on its caller's thread has the first of these slots if it fits one, and else the second.
const OWN_SLOTS: [usize; 2] = [64 << 10, 1 << 20];
/// Smaller pieces than this lose more by their calls than they gain by overlapping.
const SMALLEST_PIECE: usize = 256 << 10;

/// How many of the context's [`MAX_LANES`] are in use.
#[derive(Default)]
struct Busy(AtomicUsize);

/// Between copies their slots wait with the context's dropped blocks.
pub(super) struct Lanes<'a> {
    stream: &'a Stream,
    /// Two slots each.
    blocks: SmallVec<[Block; 1]>,
    piece_bytes: usize,
    /// How many of the context's lanes these count as.
    share: usize,
    /// The copy, once it has begun.
    work: Pending,
}

/// One thread's part in a copy.
struct Lane<'a> {
    stream: &'a Stream,
    driver: &'a Driver,
    block: Block,
    /// For each slot, the end of its last transfer. A copy of one piece waits for the stream instead.
    events: Option<[RawEvent; 2]>,
}

impl<'a> Lanes<'a> {
    /// Up to `threads` of the lanes that other copies have left, or else one of the caller's own.
    pub(super) fn take(stream: &'a Stream, threads: usize, bytes: usize) -> CudaResult<Self> {
        let wanted = threads.min(bytes.div_ceil(SLOT));
        if wanted > 0 {
            let share = |busy| wanted.min(MAX_LANES - busy);
            let (Ok(busy) | Err(busy)) =
                (stream.context().local::<Busy>().0)
                    .fetch_update(Relaxed, Relaxed, |busy| Some(busy + share(busy)));
            let mut lanes = Self::new(stream, SLOT, share(busy));
            match (0..lanes.share).try_for_each(|_| lanes.add(BlockKind::SharedSlots, SLOT)) {
                Err(error) if error.code() != ErrorCode::OutOfMemory => return Err(error),
                _ if !lanes.blocks.is_empty() => return Ok(lanes),
                _ => {}
            }
        }
        let slot = OWN_SLOTS[usize::from(bytes > OWN_SLOTS[0])];
        let mut lanes = Self::new(stream, (bytes / 8).max(SMALLEST_PIECE).min(slot) & !0xfff, 0);
        lanes.add(BlockKind::OwnSlots, slot).map(|()| lanes)
    }

    fn new(stream: &'a Stream, piece_bytes: usize, share: usize) -> Self {
        Self { stream, blocks: SmallVec::new(), piece_bytes, share, work: Pending::default() }
    }

    fn add(&mut self, kind: BlockKind, slot: usize) -> CudaResult<()> {
        let (context, bytes) = (self.stream.context(), 2 * slot);
        let obtain = || obtain_block(context, kind, bytes);
        self.blocks.push(context.allocate(bytes, "pinned host memory", obtain)?.0);
        Ok(())
    }

    /// Writes `to` with what `fill` packs into a slot for each piece.
    ///
    /// # Safety
    ///
    /// The rows of the shape, which is not empty, are within `used`.
    pub(super) unsafe fn upload(
        self,
        used: Use<'_>,
        to: Rows,
        shape: Shape,
        fill: impl Fn(Piece, &mut [u8]) -> CudaResult<()> + Sync,
    ) -> CudaResult<()> {
        self.run(used, shape, |lane, pieces| {
            for (count, piece) in pieces.enumerate() {
                let slot = count % 2;
                if count >= 2 {
                    lane.wait(slot)?;
                }
                fill(piece, lane.bytes(slot, piece))?;
                // SAFETY: the piece is within `used`, which the copy has to itself.
                unsafe {
                    lane.transfer(slot, [to.at(piece.corner), lane.rows(slot, piece)], piece)
                }?;
            }
            Ok(())
        })
    }

    /// Gives `empty` each piece of `from`, packed into a slot.
    ///
    /// # Safety
    ///
    /// As for [`upload`](Self::upload).
    pub(super) unsafe fn download(
        self,
        used: Use<'_>,
        from: Rows,
        shape: Shape,
        empty: impl Fn(Piece, &mut [u8]) + Sync,
    ) -> CudaResult<()> {
        self.run(used, shape, |lane, pieces| {
            let (mut arriving, mut slot) = (None, 0);
            loop {
                let next = pieces.next();
                if let Some(piece) = next {
                    let ends = [lane.rows(slot, piece), from.at(piece.corner)];
                    // SAFETY: the piece is within `used`, which the copy keeps writers from.
                    unsafe { lane.transfer(slot, ends, piece) }?;
                }
                slot ^= 1;
                if let Some(piece) = arriving {
                    lane.wait(slot)?;
                    empty(piece, lane.bytes(slot, piece));
                }
                arriving = next;
                if next.is_none() {
                    return Ok(());
                }
            }
        })
    }

    /// Runs `work` on every lane. When it returns, no thread is left running.
    fn run(
        mut self,
        used: Use<'_>,
        shape: Shape,
        work: impl Fn(&mut Lane, &mut dyn Iterator<Item = Piece>) -> CudaResult<()> + Sync,
    ) -> CudaResult<()> {
        let (stream, context) = (self.stream, self.stream.context().raw());
        let is_one_piece = shape.bytes() <= self.piece_bytes;
        let queue = Mutex::new(Ok(shape.pieces(self.piece_bytes)));
        let try_serve = |block| {
            let driver = &*context.enter()?;
            let events = || Ok([RawEvent::new(context)?, RawEvent::new(context)?]);
            let events = (!is_one_piece).then::<CudaResult<_>, _>(events).transpose()?;
            let mut pieces = iter::from_fn(|| lock(&queue).as_mut().ok()?.next());
            work(&mut Lane { stream, driver, block, events }, &mut pieces)
        };
        // The first error stops the others, and is the one that is reported.
        let serve = |block| {
            if let Err(error) = try_serve(block)
                && let queue @ Ok(_) = &mut *lock(&queue)
            {
                *queue = Err(error);
            }
        };
        stream
            .submit(Op::Plain, iter::once(used), |_| {
                let copy = stream.queue.present();
                self.work = copy.clone().into();
                match &self.blocks[..] {
                    &[only] => serve(only),
                    blocks => thread::scope(|scope| {
                        for &block in &blocks[1..] {
                            // If the system has no thread to give, the other lanes take its pieces.
                            let thread = thread::Builder::new().name("cuda-safe-copy".into());
                            _ = thread.spawn_scoped(scope, move || serve(block));
                        }
                        serve(blocks[0]);
                    }),
                }
                // A download that went well has waited for each of its transfers.
                if used.access == Access::Write || lock(&queue).is_err() {
                    stream.queue.wait_within_turn()?;
                }
                copy.saw_end();
                Ok(())
            })
            .and(queue.into_inner().unwrap_or_else(PoisonError::into_inner).map(drop))
    }
}

impl Drop for Lanes<'_> {
    fn drop(&mut self) {
        let context = self.stream.context();
        for &block in &self.blocks {
            // SAFETY: the block is ours, and only the copy uses it.
            context.retire(self.work.clone(), unsafe { release_of(block, None) });
        }
        if self.share > 0 {
            context.local::<Busy>().0.fetch_sub(self.share, Relaxed);
        }
    }
}

impl Lane<'_> {
    fn start(&self, slot: usize) -> *mut u8 {
        host_pointer(self.block.address).wrapping_add(slot * self.block.bytes / 2)
    }

    fn rows(&self, slot: usize, piece: Piece) -> Rows {
        Rows::packed(Place::Host(self.start(slot)), piece.shape)
    }

    /// The slot has no transfer that has not been waited for.
    fn bytes(&mut self, slot: usize, piece: Piece) -> &mut [u8] {
        // SAFETY: a piece fits a slot, whose bytes are initialised and this lane's alone.
        unsafe { slice::from_raw_parts_mut(self.start(slot), piece.shape.bytes()) }
    }

    /// # Safety
    ///
    /// One end is the slot, and the stream may use the other.
    unsafe fn transfer(&self, slot: usize, ends: [Rows; 2], piece: Piece) -> CudaResult<()> {
        let (driver, stream) = (self.driver, self.stream.as_raw());
        // SAFETY: the caller vouches for the ends, and the stream is alive.
        unsafe {
            issue_rows(driver, ends, piece.shape, stream)?;
            self.events.iter().try_for_each(|events| events[slot].record(driver, stream))
        }
    }

    fn wait(&self, slot: usize) -> CudaResult<()> {
        match &self.events {
            Some(events) => events[slot].synchronize(),
            None => self.stream.queue.wait_within_turn(),
        }
    }
}
