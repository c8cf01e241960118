//! Setting every element to one value.

use std::iter;

use cuda_sys::{CUdeviceptr, CUstream, Driver};

use super::BufferMut;
use crate::error::{CudaResult, call};
use crate::order::{Op, Use};
use crate::stream::Stream;

impl Stream {
    /// Queues setting every element of `to`. A value of 8, 16 or 32 bits, or one that repeats such
    /// a pattern, is one driver call. Any other is set once and then doubled by copies.
    #[doc(alias = "cuMemsetD8Async", alias = "cuMemsetD16Async", alias = "cuMemsetD32Async")]
    #[doc(alias = "memset")]
    pub fn fill<B: BufferMut + ?Sized>(&self, to: &mut B, value: B::Elem) -> CudaResult<()> {
        self.fill_as(Op::Plain, to, value)
    }

    pub(crate) fn fill_as<B: BufferMut + ?Sized>(
        &self,
        op: Op<'_>,
        to: &mut B,
        value: B::Elem,
    ) -> CudaResult<()> {
        let target = Use::write(to);
        if target.bytes == 0 {
            return Ok(());
        }
        // SAFETY: the target holds that many bytes, and the stream is behind its earlier uses.
        self.submit(op, iter::once(target), |driver| unsafe {
            fill(driver, target.address, target.bytes, bytemuck::bytes_of(&value), self.as_raw())
        })
    }
}

/// The widest pattern of 4, 2 or 1 bytes that makes up `value` and can be set at `address`. A
/// graph's node may not be able to change its width, so that depends on the value only if it must.
pub(crate) fn fill_pattern(value: &[u8], address: CUdeviceptr) -> Option<&[u8]> {
    let mut patterns = [4, 2, 1].into_iter().filter_map(|size| value.get(..size));
    patterns.find(|pattern| {
        address.is_multiple_of(pattern.len() as u64)
            && value.chunks(pattern.len()).all(|chunk| chunk == *pattern)
    })
}

/// # Safety
///
/// The stream may write `bytes` bytes at `to`, which are a whole number of `value`s.
unsafe fn fill(
    driver: &Driver,
    to: CUdeviceptr,
    bytes: usize,
    value: &[u8],
    stream: CUstream,
) -> CudaResult<()> {
    // SAFETY: every call stays within the `bytes` bytes, and no copy overlaps.
    unsafe {
        match fill_pattern(value, to) {
            Some(&[byte]) => call!(driver.cuMemsetD8Async(to, byte, bytes, stream)),
            Some(&[a, b]) => {
                call!(driver.cuMemsetD16Async(to, u16::from_ne_bytes([a, b]), bytes / 2, stream))
            }
            Some(&[a, b, c, d]) => {
                let word = u32::from_ne_bytes([a, b, c, d]);
                call!(driver.cuMemsetD32Async(to, word, bytes / 4, stream))
            }
            _ => {
                let words = to.is_multiple_of(4) && value.len().is_multiple_of(4);
                let mut done = 0;
                for part in value.chunks(if words { 4 } else { 1 }) {
                    fill(driver, to + done as u64, part.len(), part, stream)?;
                    done += part.len();
                }
                while done < bytes {
                    let more = done.min(bytes - done);
                    call!(driver.cuMemcpyDtoDAsync_v2(to + done as u64, to, more, stream))?;
                    done += more;
                }
                Ok(())
            }
        }
    }
}
