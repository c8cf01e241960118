//! Copies in which the host takes part.
//!
//! The GPU is never given a caller's slice: it copies to and from pinned slots of ours, which the
//! host fills or empties. So whatever the driver answers, the slice is free when the call returns.

mod file;
mod lanes;
mod stores;

use std::num::NonZero;
use std::sync::Mutex;
use std::{iter, slice, thread};

use super::end::{End, Place};
use super::rows::{Piece, Rows, Shape};
use crate::context::Context;
use crate::error::CudaResult;
use crate::order::{Op, Use, refuse_in_capture};
use crate::runtime::ensure_usable;
use crate::stream::Stream;
use crate::util::lock;
use lanes::{Lanes, MAX_LANES, SLOT};

/// From this size on, a copy doesn't fit the cores' own caches, and gains by passing them by.
const PAST_CACHE_FROM: usize = 2 << 20;
/// An upload gains sooner, since only the GPU reads what it stores.
const UPLOADS_PAST_CACHE_FROM: usize = 512 << 10;
/// With fewer cores than this, more threads don't gain.
const FEWEST_THAT_GAIN: usize = 4;
const DEFAULT_MOST: usize = 16;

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
    uploads_from: usize,
    downloads_from: usize,
}

impl Staging {
    /// The default: for uploads from 8 MiB on and downloads from 32 MiB on, a thread for each
    /// available core, up to 16. With fewer than four cores, the caller's thread makes every copy.
    pub fn new() -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let threads = if cores < FEWEST_THAT_GAIN { 0 } else { cores.min(DEFAULT_MOST) };
        Self { threads, uploads_from: 8 << 20, downloads_from: 32 << 20 }
    }

    /// The threads that one copy may use, its caller's included: 32 at most, each with 4 MiB of
    /// pinned memory. With none, the caller's thread makes every copy, with 2 MiB at most.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: threads.min(MAX_LANES), ..self }
    }

    /// The size in bytes from which a copy uses threads, in either direction: 2 MiB at least.
    pub fn threshold(self, bytes: usize) -> Self {
        let bytes = bytes.max(SLOT);
        Self { uploads_from: bytes, downloads_from: bytes, ..self }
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
    /// Makes a copy that has a slice at one end, or the host's memory at both, and waits for it.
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
        self.wait_for_earlier(to.uses_with(from))?;
        let bytes = shape.bytes();
        let is_upload = matches!(to.place, Place::Device(_));
        let cached_below = if is_upload { UPLOADS_PAST_CACHE_FROM } else { PAST_CACHE_FROM };
        let copy =
            if bytes < cached_below { <[u8]>::copy_from_slice } else { stores::copy_past_cache };
        // SAFETY: the rows are the caller's or a slot's, and no other thread or work has them now.
        let copy_rows = |to: Rows, from: Rows, shape @ Shape([width, ..]): Shape| unsafe {
            for (to, from) in iter::zip(to.on_host(shape), from.on_host(shape)) {
                copy(slice::from_raw_parts_mut(to, width), slice::from_raw_parts(from, width));
            }
        };
        let lanes = |threshold: fn(Staging) -> usize| {
            let staging = if bytes < SLOT { None } else { Some(self.context().staging()?) };
            let staging = staging.filter(|&staging| bytes >= threshold(staging));
            Lanes::take(self, staging.map_or(0, |staging| staging.threads), bytes)
        };
        let packed = |slot: &mut [u8], piece: Piece| {
            Rows::packed(Place::Host(slot.as_mut_ptr()), piece.shape)
        };
        // SAFETY: the buffer's rows are within its use.
        unsafe {
            match ((to.place, to.used), (from.place, from.used)) {
                ((Place::Device(_), Some(used)), _) => lanes(|staging| staging.uploads_from)?
                    .upload(used, target, shape, |piece, slot| {
                        copy_rows(packed(slot, piece), source.at(piece.corner), piece.shape);
                        Ok(())
                    }),
                (_, (Place::Device(_), Some(used))) => lanes(|staging| staging.downloads_from)?
                    .download(used, source, shape, |piece, slot| {
                        copy_rows(target.at(piece.corner), packed(slot, piece), piece.shape);
                    }),
                _ => self.submit(Op::Plain, to.uses_with(from), |_| {
                    // The operation must not count as ended until the host has made the copy.
                    self.queue.wait_within_turn()?;
                    copy_rows(target, source, shape);
                    self.queue.present().saw_end();
                    Ok(())
                }),
            }
        }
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
