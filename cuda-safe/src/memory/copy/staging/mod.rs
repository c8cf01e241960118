//! Copies in which the host takes part.
//!
//! The GPU is never given a caller's slice: it copies to and from memory of ours, which the
//! host fills or empties. So whatever the driver answers, the slice is free when the call returns.

mod file;
mod outbox;
mod pipeline;
mod slots;
mod stores;

use std::num::NonZero;
use std::sync::Mutex;
use std::{iter, slice, thread};

use super::end::{End, Place};
use super::rows::{Piece, Rows, Shape, issue_rows};
use crate::context::Context;
use crate::error::CudaResult;
use crate::order::{Op, Use, refuse_in_capture};
use crate::runtime::{ensure_unpoisoned, ensure_usable};
use crate::stream::Stream;
use crate::util::lock;
use pipeline::{Steps, Way};

/// From this size on, a copy doesn't fit the cores' own caches, and gains by passing them by. An
/// upload gains as soon as it is too large to be queued, since only the GPU reads what it stores.
const PAST_CACHE_FROM: usize = 2 << 20;
/// With fewer cores than this, more threads don't gain.
const FEWEST_THAT_GAIN: usize = 4;
const DEFAULT_MOST: usize = 16;
const MOST_THREADS: usize = 32;
/// A smaller copy has ended before a helper wakes.
const LOWEST_THRESHOLD: usize = 2 << 20;

/// How a context copies between plain slices and the device.
///
/// ```no_run
/// # use cuda_safe::{Staging, prelude::*};
/// # fn run(ctx: &Context) -> CudaResult<()> {
/// ctx.set_staging(Staging::new().threads(8))
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Staging {
    threads: usize,
    threshold: usize,
}

impl Staging {
    /// The most bytes of a plain slice that a [copy](Stream::copy) to the device takes without
    /// waiting for its stream.
    pub const MAX_QUEUED_UPLOAD: usize = 64 << 10;

    /// The default: from 2 MiB on, a thread for each available core, up to 16. With fewer than four
    /// cores, the caller's thread makes every copy.
    pub fn new() -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let threads = if cores < FEWEST_THAT_GAIN { 0 } else { cores.min(DEFAULT_MOST) };
        Self { threads, threshold: LOWEST_THRESHOLD }
    }

    /// The threads that copies may use together, their callers' included: 32 at most. With none,
    /// the caller's thread makes every copy, with 2 MiB of pinned memory at most.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: threads.min(MOST_THREADS), ..self }
    }

    /// The size in bytes from which a copy uses threads, in either direction: 2 MiB at least.
    pub fn threshold(self, bytes: usize) -> Self {
        Self { threshold: bytes.max(LOWEST_THRESHOLD), ..self }
    }
}

impl Default for Staging {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Default)]
struct Settings(Mutex<Staging>);

impl Context {
    /// How it copies between plain slices and the device.
    pub fn staging(&self) -> CudaResult<Staging> {
        ensure_usable().map(|()| *lock(&self.local::<Settings>().0))
    }

    /// Sets that, for the copies that start from now on.
    pub fn set_staging(&self, staging: Staging) -> CudaResult<()> {
        ensure_usable().map(|()| *lock(&self.local::<Settings>().0) = staging)
    }
}

impl Stream {
    /// Makes a copy that has a slice at one end, or the host's memory at both, and waits for it
    /// unless it is a small upload.
    ///
    /// # Safety
    ///
    /// Each end holds its `rows` of the `shape`, which is not empty, and is borrowed by the caller.
    #[inline(never)]
    pub(super) unsafe fn copy_by_host(
        &self,
        to: &End,
        from: &End,
        [target, source]: [Rows; 2],
        shape: Shape,
    ) -> CudaResult<()> {
        refuse_in_capture("a copy of a plain slice, or within the host's memory,")?;
        let bytes = shape.bytes();
        let is_upload = matches!(to.place, Place::Device(_));
        let is_queued = is_upload && bytes <= Staging::MAX_QUEUED_UPLOAD;
        let is_cached = if is_upload { is_queued } else { bytes < PAST_CACHE_FROM };
        let copy = if is_cached { stores::copy } else { stores::copy_past_cache };
        // SAFETY: the rows are the caller's or a slot's, and no other thread or work has them now.
        let copy_rows = |to: Rows, from: Rows, shape @ Shape([width, ..]): Shape| unsafe {
            for (to, from) in iter::zip(to.on_host(shape), from.on_host(shape)) {
                copy(
                    slice::from_raw_parts_mut(to.cast(), width),
                    slice::from_raw_parts(from, width),
                );
            }
        };
        if let Some(used) = to.used.filter(|_| is_queued) {
            ensure_usable()?;
            // SAFETY: the buffer's rows are within its use.
            return unsafe {
                self.queue_upload(used, (target, shape), |slot| copy_rows(slot, source, shape))
            };
        }
        self.wait_for_earlier(to.uses_with(from))?;
        let way = match (to.place, from.place) {
            (Place::Device(_), _) => Way::Up,
            (_, Place::Device(_)) => Way::Down,
            _ => {
                return self.submit(Op::Staged, to.uses_with(from), |_| {
                    // The operation must not count as ended until the host has made the copy.
                    self.queue.wait_within_turn()?;
                    copy_rows(target, source, shape);
                    self.queue.present().saw_end();
                    ensure_unpoisoned()
                });
            }
        };
        // A piece goes from the source to its slot, and from there to the target.
        let hop = |is_first, slot, Piece { corner, shape }| match Rows::packed(slot, shape) {
            slot if is_first => [slot, source.at(corner)],
            slot => [target.at(corner), slot],
        };
        let host = |piece: Piece, slot: &mut [u8]| {
            let [to, from] = hop(is_upload, Place::Host(slot.as_mut_ptr()), piece);
            copy_rows(to, from, piece.shape);
            Ok(())
        };
        // SAFETY: the piece fits its slot, and the buffer's rows are within its use.
        let gpu = |driver: &_, piece: Piece, slot| unsafe {
            issue_rows(driver, hop(!is_upload, slot, piece), piece.shape, self.as_raw())
        };
        let (threads, steps) = (self.threads_for(bytes)?, Steps { host: &host, gpu: &gpu });
        self.pipeline(to.uses_with(from), (way, shape, threads), steps)?;
        ensure_unpoisoned()
    }

    /// The threads that the context's settings give a copy of this size.
    fn threads_for(&self, bytes: usize) -> CudaResult<usize> {
        let staging = (bytes >= LOWEST_THRESHOLD).then(|| self.context().staging()).transpose()?;
        Ok(staging
            .filter(|staging| bytes >= staging.threshold)
            .map_or(0, |staging| staging.threads))
    }

    /// Waits for the stream and for what the uses must follow, so that the copy itself, which holds
    /// the stream's turn and its slots, need not wait for long.
    fn wait_for_earlier<'u>(
        &self,
        mut uses: impl Iterator<Item = Use<'u>> + Clone,
    ) -> CudaResult<()> {
        ensure_usable()?;
        uses.clone().try_for_each(|used| used.admit(self.context()))?;
        self.queue.drain()?;
        uses.try_for_each(|used| used.wait())
    }
}
