//! Copies of rectangles and boxes, between memory whose rows have any length.

use std::ptr;

use bytemuck::Pod;
use cuda_sys::{CUDA_MEMCPY3D, CUmemorytype};

use super::end::{CopySource, CopyTarget, End, Place, Source, Target};
use super::transfer::{checked_bytes, ensure_apart};
use super::{Buffer, BufferMut};
use crate::error::{CudaResult, call, refuse};
use crate::stream::Stream;

impl Stream {
    /// Copies `height` rows of `width` elements. At each end, a row starts a pitch of elements
    /// after the one before. To start elsewhere than at the corner, pass a slice.
    ///
    /// It waits when [`copy`](Self::copy) would.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn run(stream: &Stream, image: &DeviceBuffer<u8>) -> CudaResult<()> {
    /// // The 16 × 16 tile at column 32 and row 8 of an image that is 640 wide.
    /// let mut tile = DeviceBuffer::alloc(stream, 16 * 16)?;
    /// stream.copy_2d(&mut tile, 16, &image.slice(8 * 640 + 32..)?, 640, (16, 16))
    /// # }
    /// ```
    #[doc(alias = "cuMemcpy2DAsync")]
    pub fn copy_2d<T: Pod>(
        &self,
        to: &mut (impl CopyTarget<T> + ?Sized),
        to_pitch: usize,
        from: &(impl CopySource<T> + ?Sized),
        from_pitch: usize,
        (width, height): (usize, usize),
    ) -> CudaResult<()> {
        self.copy_3d(to, (to_pitch, height), from, (from_pitch, height), (width, height, 1))
    }

    /// Copies `depth` planes of `height` rows of `width` elements. Each end's layout is its pitch,
    /// as in [`copy_2d`](Self::copy_2d), and the number of rows in each of its planes.
    #[doc(alias = "cuMemcpy3DAsync")]
    pub fn copy_3d<T: Pod>(
        &self,
        to: &mut (impl CopyTarget<T> + ?Sized),
        to_layout: (usize, usize),
        from: &(impl CopySource<T> + ?Sized),
        from_layout: (usize, usize),
        shape @ (width, height, depth): (usize, usize, usize),
    ) -> CudaResult<()> {
        if [width, height, depth, size_of::<T>()].contains(&0) {
            return Ok(());
        }
        let to = Side::checked::<T>("target", to.target(), to_layout, shape)?;
        let from = Side::checked::<T>("source", from.source(), from_layout, shape)?;
        ensure_apart(&to.end, &from.end)?;
        let copy = describe(to, from, (width * size_of::<T>(), height, depth));
        self.transfer(&to.end, &from.end, || {
            // SAFETY: every row is within its end, and `transfer` sees to an end with no record.
            self.submit(to.end.uses_with(&from.end), |driver| unsafe {
                call!(driver.cuMemcpy3DAsync_v2(&copy, self.as_raw()))
            })
        })
    }
}

#[derive(Clone, Copy)]
struct Side<'a> {
    end: End<'a>,
    pitch_bytes: usize,
    rows: usize,
}

impl<'a> Side<'a> {
    fn checked<T>(
        which: &str,
        end: End<'a>,
        (pitch, rows): (usize, usize),
        (width, height, depth): (usize, usize, usize),
    ) -> CudaResult<Self> {
        if pitch < width {
            refuse!(InvalidValue, "the {which}'s pitch of {pitch} is less than the width, {width}");
        }
        if rows < height {
            refuse!(InvalidValue, "the {which}'s planes of {rows} rows can't hold {height}");
        }
        let last_row = (depth as u128 - 1) * rows as u128 + (height as u128 - 1);
        let needed = last_row.saturating_mul(pitch as u128).saturating_add(width as u128);
        if needed > end.len as u128 {
            refuse!(
                InvalidValue,
                "the copy needs {needed} elements, and the {which} has {}",
                end.len
            );
        }
        // A pitch or a count of rows that is never stepped over may be beyond the driver's limits.
        let pitch = if last_row == 0 { width } else { pitch };
        let rows = if depth == 1 { height } else { rows };
        Ok(Self { end, pitch_bytes: pitch * size_of::<T>(), rows })
    }
}

fn describe(to: Side, from: Side, (bytes, height, depth): (usize, usize, usize)) -> CUDA_MEMCPY3D {
    let parts = |place| match place {
        Place::Host(host) => (CUmemorytype::CU_MEMORYTYPE_HOST, host.cast(), 0),
        Place::Device(address) => (CUmemorytype::CU_MEMORYTYPE_DEVICE, ptr::null_mut(), address),
    };
    let (target, source) = (parts(to.end.place), parts(from.end.place));
    CUDA_MEMCPY3D {
        dstMemoryType: target.0,
        dstHost: target.1,
        dstDevice: target.2,
        dstPitch: to.pitch_bytes,
        dstHeight: to.rows,
        srcMemoryType: source.0,
        srcHost: source.1,
        srcDevice: source.2,
        srcPitch: from.pitch_bytes,
        srcHeight: from.rows,
        WidthInBytes: bytes,
        Height: height,
        Depth: depth,
        ..Default::default()
    }
}

/// A checked copy of one whole buffer over another, in the form that a graph's node takes.
pub(crate) fn describe_copy<T: Pod>(
    to: &mut (impl BufferMut<Elem = T> + ?Sized),
    from: &(impl Buffer<Elem = T> + ?Sized),
) -> CudaResult<CUDA_MEMCPY3D> {
    let (to, from) = (to.target(), from.source());
    let bytes = checked_bytes::<T>(&to, &from)?;
    let [to, from] = [to, from].map(|end| Side { end, pitch_bytes: 0, rows: 0 });
    Ok(describe(to, from, (bytes, 1, 1)))
}
