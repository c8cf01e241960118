//! Copies under the driver's names. Each is [`Stream::copy`], with its checks and its ordering.
//!
//! ```no_run
//! use cuda_safe::{copy, prelude::*};
//! # fn main() -> CudaResult<()> {
//! # let stream = Stream::new(&Context::primary(&Device::get(0)?)?)?;
//! let mut device = DeviceBuffer::alloc(&stream, 3)?;
//! copy::copy_htod(&mut device, &[1, 2, 3])?;
//!
//! let mut last = PinnedBuffer::zeroed(stream.context(), 1)?;
//! copy::copy_dtoh_region_async(&mut last, 0, &device, 2, 1, &stream)?;
//! assert_eq!(*last.read()?, [3]);
//! # Ok(()) }
//! ```
//!
//! The blocking forms run on a stream of the context's own, and wait only for the work that uses
//! their buffers. Offsets and lengths count elements.

use std::ops::Range;

use bytemuck::Pod;

use super::end::{End, Source, Target};
use super::transfer::checked_bytes;
use crate::error::{CudaResult, refuse};
use crate::memory::{Buffer, BufferMut, PinnedBuffer};
use crate::order::refuse_in_capture;
use crate::stream::Stream;

/// Copies a slice to the device, and waits for it.
#[doc(alias = "cuMemcpyHtoD")]
pub fn copy_htod<T: Pod>(to: &mut impl BufferMut<Elem = T>, from: &[T]) -> CudaResult<()> {
    to.context().clone().blocking(|stream| stream.copy(to, from))
}

/// Copies from the device to a slice, and waits for it.
#[doc(alias = "cuMemcpyDtoH")]
pub fn copy_dtoh<T: Pod>(to: &mut [T], from: &impl Buffer<Elem = T>) -> CudaResult<()> {
    from.context().blocking(|stream| stream.copy(to, from))
}

/// Copies on the device, and waits for it.
#[doc(alias = "cuMemcpyDtoD")]
pub fn copy_dtod<T: Pod>(
    to: &mut impl BufferMut<Elem = T>,
    from: &impl Buffer<Elem = T>,
) -> CudaResult<()> {
    from.context().blocking(|stream| stream.copy(to, from))
}

/// Queues a copy from pinned memory to the device.
#[doc(alias = "cuMemcpyHtoDAsync")]
pub fn copy_htod_async<T: Pod>(
    to: &mut impl BufferMut<Elem = T>,
    from: &PinnedBuffer<T>,
    stream: &Stream,
) -> CudaResult<()> {
    stream.copy(to, from)
}

/// Queues a copy from the device to pinned memory.
#[doc(alias = "cuMemcpyDtoHAsync")]
pub fn copy_dtoh_async<T: Pod>(
    to: &mut PinnedBuffer<T>,
    from: &impl Buffer<Elem = T>,
    stream: &Stream,
) -> CudaResult<()> {
    stream.copy(to, from)
}

/// Queues a copy on the device.
#[doc(alias = "cuMemcpyDtoDAsync")]
pub fn copy_dtod_async<T: Pod>(
    to: &mut impl BufferMut<Elem = T>,
    from: &impl Buffer<Elem = T>,
    stream: &Stream,
) -> CudaResult<()> {
    stream.copy(to, from)
}

/// Queues a copy of `len` elements from pinned memory to the device.
pub fn copy_htod_region_async<T: Pod>(
    to: &mut impl BufferMut<Elem = T>,
    to_offset: usize,
    from: &PinnedBuffer<T>,
    from_offset: usize,
    len: usize,
    stream: &Stream,
) -> CudaResult<()> {
    copy_dtod_region_async(to, to_offset, from, from_offset, len, stream)
}

/// Queues a copy of `len` elements from the device to pinned memory.
pub fn copy_dtoh_region_async<T: Pod>(
    to: &mut PinnedBuffer<T>,
    to_offset: usize,
    from: &impl Buffer<Elem = T>,
    from_offset: usize,
    len: usize,
    stream: &Stream,
) -> CudaResult<()> {
    copy_dtod_region_async(to, to_offset, from, from_offset, len, stream)
}

/// Queues a copy of `len` elements on the device.
pub fn copy_dtod_region_async<T: Pod>(
    to: &mut impl BufferMut<Elem = T>,
    to_offset: usize,
    from: &impl Buffer<Elem = T>,
    from_offset: usize,
    len: usize,
    stream: &Stream,
) -> CudaResult<()> {
    stream
        .copy(&mut to.slice_mut(region(to_offset, len)?)?, &from.slice(region(from_offset, len)?)?)
}

/// Queues a copy from a slice to the device. The driver may wait for the stream unless the slice
/// is pinned.
///
/// # Safety
///
/// The slice stays allocated, and nothing writes it, until the copy has ended.
pub unsafe fn copy_htod_async_raw<T: Pod>(
    to: &mut impl BufferMut<Elem = T>,
    from: &[T],
    stream: &Stream,
) -> CudaResult<()> {
    // SAFETY: the caller vouches for the slice.
    unsafe { queue_raw::<T>(stream, to.target(), from.source()) }
}

/// Queues a copy from the device to a slice. The driver may wait for the stream unless the slice
/// is pinned.
///
/// # Safety
///
/// The slice stays allocated, and nothing uses it, until the copy has ended.
pub unsafe fn copy_dtoh_async_raw<T: Pod>(
    to: &mut [T],
    from: &impl Buffer<Elem = T>,
    stream: &Stream,
) -> CudaResult<()> {
    // SAFETY: the caller vouches for the slice.
    unsafe { queue_raw::<T>(stream, to.target(), from.source()) }
}

/// # Safety
///
/// The end that has no record is left alone until the copy has ended.
unsafe fn queue_raw<T>(stream: &Stream, to: End, from: End) -> CudaResult<()> {
    refuse_in_capture("a copy of a plain slice")?;
    // SAFETY: the lengths are checked, and the caller vouches for the slice.
    unsafe { stream.queue_copy(&to, &from, checked_bytes::<T>(&to, &from)?) }
}

fn region(offset: usize, len: usize) -> CudaResult<Range<usize>> {
    match offset.checked_add(len) {
        Some(end) => Ok(offset..end),
        None => refuse!(
            InvalidValue,
            "the end of {len} elements from offset {offset} is beyond any buffer"
        ),
    }
}
