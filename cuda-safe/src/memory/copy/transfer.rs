//! The one copy path.

use bytemuck::Pod;
use cuda_sys::{CUstream, Driver};

use super::end::{CopySource, CopyTarget, End, Place, Source};
use super::rows::{Rows, Shape};
use crate::context::SMALLEST_PAGE;
use crate::error::{CudaResult, call, refuse};
use crate::memory::Buffer;
use crate::order::Op;
use crate::stream::Stream;

impl Stream {
    /// Copies all of `from` over all of `to`, which must be as long and not overlap it.
    ///
    /// With device memory at one end and a buffer or view at the other, it only queues the copy.
    /// So it does from a plain slice of up to [64 KiB](crate::Staging::MAX_QUEUED_UPLOAD) to the
    /// device, once it has taken the bytes. It waits only if some MiB of those are still queued here.
    ///
    /// With any other plain slice, or host memory at both ends, it waits for the stream and the copy.
    /// A slice goes through pinned memory of ours, on several threads if it is large: see
    /// [`Staging`](crate::Staging). The call is done with it on return, whatever it returns.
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
        // SAFETY: both ends are borrowed.
        unsafe { self.copy_between::<T>(&to.target(), &from.source()) }
    }

    /// # Safety
    ///
    /// The ends are of `T`s, and the caller has borrowed them.
    #[inline(always)]
    unsafe fn copy_between<T>(&self, to: &End, from: &End) -> CudaResult<()> {
        let bytes = checked_bytes::<T>(to, from)?;
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: both ends hold the bytes, and only buffers are left to `queue_copy`.
        unsafe {
            if to.needs_the_host(from) {
                let shape = Shape::row(bytes);
                let rows = [to.place, from.place].map(|first| Rows::packed(first, shape));
                return self.copy_by_host(to, from, rows, shape);
            }
            self.queue_copy(to, from, bytes)
        }
    }

    /// Copies all of `from` into a new `Vec`, whose memory is written only once.
    pub(in crate::memory) fn copy_to_vec<B: Buffer + ?Sized>(
        &self,
        from: &B,
    ) -> CudaResult<Vec<B::Elem>> {
        let (mut host, len) = (Vec::<B::Elem>::new(), from.len());
        if host.try_reserve_exact(len).is_err() {
            refuse!(OutOfMemory, "the host has no room for {len} elements");
        }
        let (to, from) = (End::slice(&raw mut host.spare_capacity_mut()[..len]), from.source());
        // SAFETY: the room is ours and is only written. A copy that works writes all of it.
        unsafe {
            self.copy_between::<B::Elem>(&to, &from)?;
            host.set_len(len);
        }
        Ok(host)
    }

    /// # Safety
    ///
    /// Both ends hold `bytes` bytes. One that has no record is left alone until the copy ends.
    #[inline]
    pub(super) unsafe fn queue_copy(&self, to: &End, from: &End, bytes: usize) -> CudaResult<()> {
        if bytes == 0 {
            return Ok(());
        }
        if let Some(uses) = self.far_ends(to, from) {
            // SAFETY: our contract includes that one.
            return unsafe { self.copy_afar(uses, bytes) };
        }
        let (op, uses) = (op_for([to.place, from.place], bytes), to.used.iter().chain(&from.used));
        self.queue.submit(self.context(), op, uses, |driver| {
            // SAFETY: the stream is behind the records' uses, and our caller vouches for the rest.
            let copy = || unsafe { issue(driver, to.place, from.place, bytes, self.as_raw()) };
            self.context().raw().or_when_current(copy)
        })
    }
}

/// With no context current, the driver refuses a copy that reaches over two mappings.
#[inline]
pub(super) fn op_for(ends: [Place; 2], bytes: usize) -> Op<'static> {
    let may_span = |end: Place| end.unified() % SMALLEST_PAGE + bytes as u64 > SMALLEST_PAGE;
    if may_span(ends[0]) || may_span(ends[1]) { Op::Plain } else { Op::Bare }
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
