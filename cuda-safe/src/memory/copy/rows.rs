//! The geometry of a copy: planes of rows of bytes. A plain copy is one row.

use std::ops::Range;
use std::ptr;

use cuda_sys::{CUDA_MEMCPY3D, CUmemorytype, CUstream, Driver};

use super::end::Place;
use super::transfer::issue;
use crate::error::{CudaResult, call};

/// The bytes in a row, the rows in a plane, and the planes.
#[derive(Clone, Copy)]
pub(super) struct Shape(pub(super) [usize; 3]);

/// Where a shape's rows lie, at one end of a copy.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub(super) first: Place,
    /// The bytes from one row to the next.
    pub(super) pitch: usize,
    /// The rows from one plane to the next.
    pub(super) rows: usize,
}

/// A box within a shape.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub(super) corner: [usize; 3],
    pub(super) shape: Shape,
}

/// A shape that has been cut into boxes, which are numbered along the rows first.
#[derive(Clone, Copy)]
pub(super) struct Pieces {
    whole: Shape,
    steps: [usize; 3],
    counts: [usize; 3],
}

impl Shape {
    pub(super) fn row(bytes: usize) -> Self {
        Self([bytes, 1, 1])
    }

    pub(super) fn bytes(self) -> usize {
        self.0.iter().product()
    }

    /// Cuts it into boxes of at most `most` bytes. It is not empty.
    pub(super) fn pieces(self, most: usize) -> Pieces {
        let [width, height, _] = self.0;
        let steps = [most, (most / width).max(1), (most / (width * height)).max(1)];
        Pieces {
            whole: self,
            steps,
            counts: [0, 1, 2].map(|axis| self.0[axis].div_ceil(steps[axis])),
        }
    }
}

impl Pieces {
    pub(super) fn len(&self) -> usize {
        self.counts.iter().product()
    }

    /// Whether they lie end to end, as those of one row do.
    pub(super) fn are_joinable(&self) -> bool {
        self.whole.0[1..] == [1, 1]
    }

    /// The one box that these make. Unless they [are joinable](Self::are_joinable), there is one.
    pub(super) fn joined(&self, indices: Range<usize>) -> Piece {
        let (mut first, last) = (self.get(indices.start), self.get(indices.end - 1));
        first.shape.0[0] = last.corner[0] + last.shape.0[0] - first.corner[0];
        first
    }

    pub(super) fn get(&self, index: usize) -> Piece {
        let Self { whole: Shape(whole), steps, counts: [across, down, _] } = *self;
        let place = [index % across, index / across % down, index / (across * down)];
        let corner = [0, 1, 2].map(|axis| place[axis] * steps[axis]);
        let lengths = [0, 1, 2].map(|axis| steps[axis].min(whole[axis] - corner[axis]));
        Piece { corner, shape: Shape(lengths) }
    }
}

impl Rows {
    /// Rows with no gaps.
    pub(super) fn packed(first: Place, Shape([pitch, rows, _]): Shape) -> Self {
        Self { first, pitch, rows }
    }

    pub(super) fn at(self, [x, y, z]: [usize; 3]) -> Self {
        Self { first: self.first.after((z * self.rows + y) * self.pitch + x), ..self }
    }

    /// The host's address of each row. They are in the host's memory.
    pub(super) fn on_host(self, Shape([_, height, depth]): Shape) -> impl Iterator<Item = *mut u8> {
        let corners = (0..depth).flat_map(move |z| (0..height).map(move |y| [0, y, z]));
        corners.filter_map(move |corner| match self.at(corner).first {
            Place::Host(row) => Some(row),
            Place::Device(_) => None,
        })
    }
}

/// Queues a copy of rows.
///
/// # Safety
///
/// The contract is the driver's.
pub(super) unsafe fn issue_rows(
    driver: &Driver,
    [to, from]: [Rows; 2],
    shape: Shape,
    stream: CUstream,
) -> CudaResult<()> {
    // SAFETY: the caller keeps the driver's contract.
    unsafe {
        match shape.0 {
            [bytes, 1, 1] => issue(driver, to.first, from.first, bytes, stream),
            _ => call!(driver.cuMemcpy3DAsync_v2(&describe(to, from, shape), stream)),
        }
    }
}

pub(super) fn describe(
    to: Rows,
    from: Rows,
    Shape([bytes, height, depth]): Shape,
) -> CUDA_MEMCPY3D {
    let parts = |place| match place {
        Place::Host(host) => (CUmemorytype::CU_MEMORYTYPE_HOST, host.cast(), 0),
        Place::Device(address) => (CUmemorytype::CU_MEMORYTYPE_DEVICE, ptr::null_mut(), address),
    };
    let (target, source) = (parts(to.first), parts(from.first));
    CUDA_MEMCPY3D {
        dstMemoryType: target.0,
        dstHost: target.1,
        dstDevice: target.2,
        dstPitch: to.pitch,
        dstHeight: to.rows,
        srcMemoryType: source.0,
        srcHost: source.1,
        srcDevice: source.2,
        srcPitch: from.pitch,
        srcHeight: from.rows,
        WidthInBytes: bytes,
        Height: height,
        Depth: depth,
        ..Default::default()
    }
}
