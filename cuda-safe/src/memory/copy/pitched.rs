//! Copies of rectangles and boxes, between memory whose rows have any length.

use bytemuck::Pod;
use cuda_sys::CUDA_MEMCPY3D;

use super::end::{CopySource, CopyTarget, End, Source, Target};
use super::rows::{Rows, Shape, describe, issue_rows};
use super::transfer::{checked_bytes, ensure_apart};
use crate::error::{CudaResult, refuse};
use crate::memory::{Buffer, BufferMut};
use crate::order::Op;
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
        let (to, from) = (to.target(), from.source());
        let rows = [
            checked_rows::<T>("target", &to, to_layout, shape)?,
            checked_rows::<T>("source", &from, from_layout, shape)?,
        ];
        ensure_apart(&to, &from)?;
        let shape = Shape([width * size_of::<T>(), height, depth]);
        // SAFETY: every row is within its end.
        unsafe {
            if to.needs_the_host(&from) {
                return self.copy_by_host(&to, &from, rows, shape);
            }
            self.submit(Op::Plain, to.uses_with(&from), |driver| {
                issue_rows(driver, rows, shape, self.as_raw())
            })
        }
    }
}

fn checked_rows<T>(
    which: &str,
    end: &End<'_>,
    (pitch, rows): (usize, usize),
    (width, height, depth): (usize, usize, usize),
) -> CudaResult<Rows> {
    if pitch < width {
        refuse!(InvalidValue, "the {which}'s pitch of {pitch} is less than the width, {width}");
    }
    if rows < height {
        refuse!(InvalidValue, "the {which}'s planes of {rows} rows can't hold {height} rows");
    }
    let last_row = (depth as u128 - 1) * rows as u128 + (height as u128 - 1);
    let needed = last_row.saturating_mul(pitch as u128).saturating_add(width as u128);
    if needed > end.len as u128 {
        refuse!(InvalidValue, "the copy needs {needed} elements, and the {which} has {}", end.len);
    }
    // A pitch or a count of rows that is never stepped over may be beyond the driver's limits.
    let pitch = if last_row == 0 { width } else { pitch };
    let rows = if depth == 1 { height } else { rows };
    Ok(Rows { first: end.place, pitch: pitch * size_of::<T>(), rows })
}

/// A checked copy of one whole buffer over another, in the form that a graph's node takes.
pub(crate) fn describe_copy<T: Pod>(
    to: &mut (impl BufferMut<Elem = T> + ?Sized),
    from: &(impl Buffer<Elem = T> + ?Sized),
) -> CudaResult<CUDA_MEMCPY3D> {
    let (to, from) = (to.target(), from.source());
    let bytes = checked_bytes::<T>(&to, &from)?;
    let [to, from] = [to, from].map(|end| Rows { first: end.place, pitch: 0, rows: 0 });
    Ok(describe(to, from, Shape::row(bytes)))
}
