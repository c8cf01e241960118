//! The pipeline. A copy is cut into pieces, which go round a ring of pinned slots. Each piece has
//! two steps, the host's and the GPU's. In an upload the host fills a slot and the GPU then reads
//! it, and in a download the GPU goes first. A slot is used again when both are done with it.
//!
//! Any thread may take the host's step, but only the caller's calls the driver. Threads that meet
//! at the driver's lock go to sleep there, and each piece then costs a wake-up, some 20 µs.
//!
//! The whole copy is one operation of the caller's stream, which holds the turn until it has ended.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};
use std::{slice, thread};

use cuda_sys::Driver;
use smallvec::SmallVec;

use super::slots::Slots;
use crate::context::RawEvent;
use crate::error::{CudaError, CudaResult};
use crate::memory::copy::end::Place;
use crate::memory::copy::rows::{Piece, Pieces, Shape};
use crate::order::{Op, Use};
use crate::runtime::with_help;
use crate::stream::Stream;

/// Smaller pieces lose more by their calls than they gain by overlapping.
const SMALLEST_PIECE: usize = 256 << 10;
/// A thread alone waits for the GPU during its first or last piece, so those are kept short.
const FEWEST_PIECES: usize = 8;
/// One for the thread, and one for the GPU.
const SLOTS_A_THREAD: usize = 2;
/// Waking threads takes time in proportion to their number, and their work in inverse proportion.
/// So a copy has as many as the square root of its size in this unit.
const THREAD_UNIT: usize = 128 << 10;
/// A thread that has waited this long for another, as for a slow disk, sleeps between looks.
const PATIENCE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Up,
    Down,
}

/// Fills or empties a slot, in which the piece is packed.
type HostStep<'a> = dyn Fn(Piece, &mut [u8]) -> CudaResult<()> + Sync + 'a;
/// Queues the transfers from or to a slot on the copy's stream.
type GpuStep<'a> = dyn Fn(&Driver, Piece, Place) -> CudaResult<()> + 'a;

/// What is done with each piece.
pub(super) struct Steps<'a> {
    pub(super) host: &'a HostStep<'a>,
    pub(super) gpu: &'a GpuStep<'a>,
}

/// What the threads of a copy share.
struct Ring<'a> {
    slots: &'a Slots<'a>,
    pieces: Pieces,
    piece_bytes: usize,
    host: &'a HostStep<'a>,
    /// How many pieces the host may be ahead of the GPU: a whole ring in an upload, else none.
    host_lead: usize,
    /// How many pieces threads have taken, and how many the GPU is known to be done with.
    taken: AtomicUsize,
    transferred: AtomicUsize,
    /// For each slot, one more than the last piece there that the host is done with.
    handled: SmallVec<[AtomicUsize; 16]>,
    is_stopped: AtomicBool,
    /// The first failure of a host's step.
    failure: OnceLock<CudaError>,
}

impl Stream {
    /// Takes the `steps` for each piece of the shape, which is not empty, on up to `threads`
    /// threads, as one operation. On return no thread is left working on it.
    pub(super) fn pipeline<'u>(
        &self,
        uses: impl Iterator<Item = Use<'u>>,
        (way, shape, threads): (Way, Shape, usize),
        steps: Steps<'_>,
    ) -> CudaResult<()> {
        let bytes = shape.bytes();
        let mut slots = Slots::take(self.context(), threads, bytes)?;
        let wanted = threads.min((bytes / THREAD_UNIT).isqrt()).max(1);
        let piece_bytes = piece_bytes(way, bytes, wanted, &slots);
        let (pieces, ring_len) = (shape.pieces(piece_bytes), slots.bytes() / piece_bytes);
        let helpers = wanted.min(ring_len).min(pieces.len()) - 1;
        self.submit(Op::Staged, uses, |driver| {
            let copy = self.queue.present();
            slots.work = copy.clone().into();
            let ring = Ring {
                slots: &slots,
                pieces,
                piece_bytes,
                host: steps.host,
                host_lead: if way == Way::Up { ring_len } else { 0 },
                taken: AtomicUsize::new(0),
                transferred: AtomicUsize::new(0),
                handled: (0..ring_len).map(|_| AtomicUsize::new(0)).collect(),
                is_stopped: AtomicBool::new(false),
                failure: OnceLock::new(),
            };
            let drive = || ring.drive((self, driver), helpers > 0, steps.gpu);
            let outcome = match helpers {
                0 => drive(),
                _ => with_help(helpers, threads, &|may_go_on| ring.help(may_go_on), drive),
            };
            let outcome = ring.failure.into_inner().map_or(outcome, Err);
            // A download that went well has waited for each of its transfers.
            if way == Way::Up || outcome.is_err() {
                self.queue.wait_within_turn()?;
            }
            copy.saw_end();
            outcome
        })
    }
}

/// A power of two, so that slots fill a block.
fn piece_bytes(way: Way, bytes: usize, threads: usize, slots: &Slots) -> usize {
    let fewest_slots = SLOTS_A_THREAD * threads;
    // Short pieces start the GPU sooner, and those of an upload are joined again.
    let fewest_pieces = FEWEST_PIECES.max(fewest_slots << usize::from(way == Way::Up));
    let most = (bytes / fewest_pieces).min(slots.bytes() / fewest_slots);
    1 << most.max(SMALLEST_PIECE).min(slots.block_bytes).ilog2()
}

impl Ring<'_> {
    /// The caller's part: it keeps the GPU busy, and takes the host's step in between.
    fn drive(
        &self,
        (stream, driver): (&Stream, &Driver),
        has_helpers: bool,
        queue: &GpuStep<'_>,
    ) -> CudaResult<()> {
        // The other threads would else wait for this one.
        scopeguard::defer!(self.is_stopped.store(true, Relaxed));
        let (count, ring_len, awaited) = (self.pieces.len(), self.handled.len(), self.awaited());
        let (mut events, mut queued, mut idle) = (Vec::<RawEvent>::new(), 0, Idle::default());
        while !self.is_stopped.load(Relaxed) && queued.min(self.taken.load(Relaxed)) < count {
            let ready = self.ready_for_gpu(queued);
            if !ready.is_empty() {
                let _alone = stream.queue.alone();
                queue(driver, self.pieces.joined(ready.clone()), Place::Host(self.slot(queued)))?;
                // For a copy of one piece, the stream can be waited for instead.
                if queued < awaited && count > 1 {
                    if queued < ring_len {
                        events.push(RawEvent::new(stream.context().raw())?);
                    }
                    // SAFETY: the stream is alive.
                    unsafe { events[queued % ring_len].record(driver, stream.as_raw()) }?;
                }
                queued = ready.end;
            }
            let transferred = self.transferred.load(Relaxed);
            let is_awaited = transferred < queued.min(awaited);
            let oldest = events.get(transferred % ring_len).filter(|_| is_awaited);
            if has_helpers && oldest.map_or(Ok(false), RawEvent::is_complete)? {
                self.transferred.store(transferred + 1, Release);
            } else if ready.is_empty() && !self.take_a_piece() {
                if !is_awaited {
                    idle.pause();
                    continue;
                }
                oldest.map_or_else(|| stream.queue.wait_within_turn(), RawEvent::synchronize)?;
                self.transferred.store(transferred + 1, Release);
            }
            idle = Idle::default();
        }
        Ok(())
    }

    /// How many of the transfers, from the first on, a host's step has to wait for.
    fn awaited(&self) -> usize {
        self.pieces.len().saturating_sub(self.host_lead)
    }

    /// The pieces from `first` on that can be queued now, as one. Each transfer costs the GPU some
    /// microseconds, so neighbours in a block go together unless each needs an event.
    fn ready_for_gpu(&self, first: usize) -> Range<usize> {
        let (ring_len, in_a_block) =
            (self.handled.len(), self.slots.block_bytes / self.piece_bytes);
        let may_join = first >= self.awaited() && self.pieces.are_joinable();
        let end = (first + 1).next_multiple_of(if may_join { in_a_block } else { 1 });
        let gpu_lead = ring_len - self.host_lead;
        let is_ready =
            |&piece: &usize| self.handled[piece % ring_len].load(Acquire) + gpu_lead > piece;
        first..first + (first..end.min(self.pieces.len())).take_while(is_ready).count()
    }

    /// A helper's part. It says whether any piece is left.
    fn help(&self, may_go_on: &dyn Fn() -> bool) -> bool {
        scopeguard::defer_on_unwind!(self.is_stopped.store(true, Relaxed));
        let mut idle = Idle::default();
        let has_more =
            || !self.is_stopped.load(Relaxed) && self.taken.load(Relaxed) < self.pieces.len();
        while has_more() && may_go_on() {
            if self.take_a_piece() { idle = Idle::default() } else { idle.pause() }
        }
        has_more()
    }

    /// Takes the host's step for the next piece, if its slot is ready for that.
    fn take_a_piece(&self) -> bool {
        let ready = self.pieces.len().min(self.transferred.load(Acquire) + self.host_lead);
        let next = |taken| (taken < ready).then_some(taken + 1);
        let Ok(index) = self.taken.fetch_update(Relaxed, Relaxed, next) else { return false };
        let piece = self.pieces.get(index);
        // SAFETY: a piece fits a slot, whose bytes are initialised. The GPU is done with the slot,
        // and neither it nor another thread has it again until it is marked as handled.
        let slot = unsafe { slice::from_raw_parts_mut(self.slot(index), piece.shape.bytes()) };
        match (self.host)(piece, slot) {
            Ok(()) => self.handled[index % self.handled.len()].store(index + 1, Release),
            Err(error) => {
                _ = self.failure.set(error);
                self.is_stopped.store(true, Relaxed);
            }
        }
        true
    }

    fn slot(&self, piece: usize) -> *mut u8 {
        self.slots.at(piece % self.handled.len() * self.piece_bytes)
    }
}

/// Since when a thread has had nothing to do.
#[derive(Default)]
struct Idle(Option<Instant>);

impl Idle {
    fn pause(&mut self) {
        if self.0.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
            thread::yield_now();
        } else {
            thread::sleep(PATIENCE / 16);
        }
    }
}
