//! The one copy path.

use bytemuck::Pod;
use cuda_sys::{CUstream, Driver};

use super::end::{CopySource, CopyTarget, End, Place};
use crate::context::SMALLEST_PAGE;
use crate::device::process::{ensure_usable, twice};
use crate::error::{CudaResult, ErrorCode, call, refuse};
use crate::stream::{Stream, refuse_in_capture};

impl Stream {
    /// Copies all of `from` over all of `to`, which must be as long and not overlap it.
    ///
    /// With device memory at one end and a buffer or view at the other, it only queues the copy.
    /// With a plain slice at either end, or host memory at both, it waits for the stream and the
    /// copy: it is done with the slice when it returns, whatever it returns. A large slice goes
    /// through pinned memory on several threads: see [`Staging`](crate::Staging).
    ///
    /// Between two buffers on devices, a [`DeviceBuffer`](crate::DeviceBuffer) may be of any context
    /// or GPU, and the copy is ordered with the work on both sides. To capture such a copy, its
    /// context must have [granted access](crate::Context::grant_peer_access).
    #[doc(alias = "cuMemcpyAsync", alias = "cuMemcpyPeerAsync", alias = "memcpy")]
    #[inline]
    pub fn copy<T: Pod>(
        &self,
        to: &mut (impl CopyTarget<T> + ?Sized),
        from: &(impl CopySource<T> + ?Sized),
    ) -> CudaResult<()> {
        let (to, from) = (to.target(), from.source());
        let bytes = checked_bytes::<T>(&to, &from)?;
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the lengths agree, and `transfer` sees to an end that has no record, which it
        // refuses in a capture.
        self.transfer(&to, &from, || unsafe {
            if self.try_staged(&to, &from, bytes)? {
                return Ok(());
            }
            // A copy into ordinary memory has as a rule ended when the driver returns.
            let poll = move || if to.used.is_none() { self.poll_work() } else { Ok(()) };
            self.queue_copy_then(&to, &from, bytes, poll)
        })
    }

    /// Runs `queue`, which queues a copy between the two, and waits if either needs that.
    #[inline(always)]
    pub(super) fn transfer(
        &self,
        to: &End,
        from: &End,
        queue: impl FnOnce() -> CudaResult<()>,
    ) -> CudaResult<()> {
        let waits = to.is_on_host_with(from) || to.used.is_none() || from.used.is_none();
        if waits {
            self.wait_for_earlier(to, from)?;
        }
        let queued = queue();
        if waits { queued.and(self.finish_with_slices()) } else { queued }
    }

    /// The driver would wait for these inside the copy, while we hold the stream's turn.
    fn wait_for_earlier(&self, to: &End, from: &End) -> CudaResult<()> {
        ensure_usable()?;
        refuse_in_capture("a copy of a plain slice, or within the host's memory,")?;
        self.drain()?;
        to.uses_with(from).try_for_each(|used| self.wait_for_others(used))
    }

    /// # Safety
    ///
    /// Both ends hold `bytes` bytes. One that has no record is left alone until the copy ends.
    #[inline]
    pub(super) unsafe fn queue_copy(&self, to: &End, from: &End, bytes: usize) -> CudaResult<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: our contract includes that one.
        unsafe { self.queue_copy_then(to, from, bytes, || Ok(())) }
    }

    /// As [`queue_copy`](Self::queue_copy) of some bytes, with `then` as the last of its work
    /// unless it is between contexts.
    #[inline]
    unsafe fn queue_copy_then(
        &self,
        to: &End,
        from: &End,
        bytes: usize,
        then: impl FnOnce() -> CudaResult<()>,
    ) -> CudaResult<()> {
        if let Some(uses) = self.far_ends(to, from) {
            // SAFETY: our contract includes that one.
            return unsafe { self.copy_afar(uses, bytes) };
        }
        // With no context current, the driver refuses a copy that reaches over two mappings.
        let may_span =
            |end: &End| end.place.unified() % SMALLEST_PAGE + bytes as u64 > SMALLEST_PAGE;
        self.submit_unbound(
            may_span(to) || may_span(from),
            to.uses_with(from),
            #[inline(always)]
            move |driver| {
                // SAFETY: the stream is behind the records' uses, and our caller vouches for the rest.
                unsafe { issue(driver, to.place, from.place, bytes, self.as_raw()) }?;
                then()
            },
        )
    }

    /// Returns only once the stream's work has ended or been stopped by a fault.
    pub(super) fn finish_with_slices(&self) -> CudaResult<()> {
        let Err(error) = self.drain() else { return Ok(()) };
        let ended = twice(|| self.drain()).or_else(|_| self.context().synchronize());
        if ended.is_err_and(|error| !error.is_fatal() && error.code() != ErrorCode::Deinitialized) {
            // Returning would hand back a slice that the GPU may still write.
            eprintln!("cuda-safe: a copy of borrowed host memory can't be waited for: {error}");
            std::process::abort();
        }
        Err(error)
    }
}

/// The size of a copy whose ends agree and don't overlap.
#[inline(always)]
pub(super) fn checked_bytes<T>(to: &End, from: &End) -> CudaResult<usize> {
    if to.len != from.len {
        let (from, to) = (from.len, to.len);
        refuse!(InvalidValue, "can't copy {from} elements into a target of {to}");
    }
    ensure_apart(to, from).map(|()| to.len * size_of::<T>())
}

#[inline]
pub(super) fn ensure_apart(to: &End, from: &End) -> CudaResult<()> {
    if let (Some(to), Some(from)) = (&to.used, &from.used)
        && to.overlaps(from)
    {
        refuse!(InvalidValue, "the copy's {} bytes overlap: {to:?} and {from:?}", to.bytes);
    }
    Ok(())
}

/// # Safety
///
/// The contract is the driver's.
#[inline]
pub(super) unsafe fn issue(
    driver: &Driver,
    to: Place,
    from: Place,
    bytes: usize,
    stream: CUstream,
) -> CudaResult<()> {
    use Place::{Device, Host};
    // SAFETY: the caller keeps the driver's contract.
    unsafe {
        match (to, from) {
            (Device(to), Device(from)) => {
                call!(driver.cuMemcpyDtoDAsync_v2(to, from, bytes, stream))
            }
            (Device(to), Host(from)) => {
                call!(driver.cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, stream))
            }
            (Host(to), Device(from)) => {
                call!(driver.cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, stream))
            }
            (Host(_), Host(_)) => {
                call!(driver.cuMemcpyAsync(to.unified(), from.unified(), bytes, stream))
            }
        }
    }
}
