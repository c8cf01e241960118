//! Large copies of ordinary host memory, by way of pinned slots that several threads fill.
//!
//! The driver stages such a copy on one thread, which manages a fraction of the link's rate.

mod file;
mod lanes;
mod stores;

use std::num::NonZero;
use std::{ptr, slice, thread};

use cuda_sys::{CUmemorytype, CUpointer_attribute, CUresult};

use super::end::{End, Place};
use crate::context::Context;
use crate::error::{CudaResult, ErrorCode};
use crate::stream::Stream;
use lanes::{Lanes, MAX_LANES, SLOT};

/// With fewer threads than this the driver's own copy can be the faster.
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
    /// available core, up to 16. With fewer than four cores, every copy is left to the driver.
    pub fn new() -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let threads = if cores < FEWEST_THAT_GAIN { 0 } else { cores.min(DEFAULT_MOST) };
        Self { threads, uploads_from: 8 << 20, downloads_from: 32 << 20 }
    }

    /// The threads that one copy may use, its caller's included: 32 at most, each with 4 MiB of
    /// pinned memory. With none, every copy is left to the driver.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: threads.min(MAX_LANES), ..self }
    }

    /// The size in bytes from which a copy is staged, in either direction: 2 MiB at least.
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

impl Stream {
    /// Makes a whole copy through the slots, and says so, if it is one that gains by that.
    ///
    /// # Safety
    ///
    /// Both ends hold `bytes` bytes, and one that has no record is borrowed by the caller.
    #[inline]
    pub(super) unsafe fn try_staged(&self, to: &End, from: &End, bytes: usize) -> CudaResult<bool> {
        if bytes < SLOT {
            return Ok(false);
        }
        match ((to.place, to.used), (from.place, from.used)) {
            ((Place::Device(_), Some(used)), (Place::Host(host), None)) => {
                let lanes = self.lanes_for(host, bytes, |staging| staging.uploads_from)?;
                let Some(lanes) = lanes else { return Ok(false) };
                // SAFETY: the caller has borrowed the slice.
                let host = unsafe { slice::from_raw_parts(host, bytes) };
                lanes.upload(used, to.place, |offset, slot| {
                    stores::copy_past_cache(slot, &host[offset..][..slot.len()]);
                    Ok(())
                })
            }
            ((Place::Host(host), None), (Place::Device(_), Some(used))) => {
                let lanes = self.lanes_for(host, bytes, |staging| staging.downloads_from)?;
                let Some(lanes) = lanes else { return Ok(false) };
                // SAFETY: the caller has borrowed the slice mutably.
                lanes.download(used, from.place, unsafe { slice::from_raw_parts_mut(host, bytes) })
            }
            _ => return Ok(false),
        }
        .map(|()| true)
    }

    fn lanes_for(
        &self,
        host: *mut u8,
        bytes: usize,
        threshold: fn(Staging) -> usize,
    ) -> CudaResult<Option<Lanes<'_>>> {
        let staging @ Staging { threads, .. } = self.context().staging()?;
        if threads == 0 || bytes < threshold(staging) || is_pinned(self.context(), host)? {
            return Ok(None);
        }
        let wanted = threads.min(bytes.div_ceil(SLOT));
        match Lanes::try_take(self, wanted.min(FEWEST_THAT_GAIN)..=wanted) {
            Err(error) if error.code() == ErrorCode::OutOfMemory => Ok(None),
            lanes => lanes,
        }
    }
}

/// Whether the driver knows the memory, and so reaches it with no staging.
fn is_pinned(context: &Context, host: *mut u8) -> CudaResult<bool> {
    let (driver, mut kind) = (context.raw().enter_relaxed()?, CUmemorytype(0));
    let (which, out) =
        (CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, ptr::from_mut(&mut kind));
    // SAFETY: this attribute is a `CUmemorytype`, and the address is only looked up.
    let status = unsafe { driver.cuPointerGetAttribute(out.cast(), which, host.addr() as u64) };
    Ok(status == CUresult::CUDA_SUCCESS)
}
