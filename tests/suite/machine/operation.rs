//! Work that is only queued, and its effect on the model.

use std::iter::zip;
use std::ops::Range;

use cuda_safe::CopyBatch;
use cuda_safe::prelude::*;
use fastrand::Rng;

use super::slot::{LEN, Slot};
use crate::harness::Rig;

#[derive(Clone, Copy)]
pub struct Operation {
    kind: Kind,
    /// Where it starts in its output, and in each of its inputs.
    starts: [usize; 3],
    len: usize,
}

#[derive(Clone, Copy)]
enum Kind {
    Fill(u32),
    Copy,
    /// A batch that takes this many elements from one input, and the rest from the other.
    Splice(usize),
    Affine(u32, u32),
    Accumulate,
}

/// Often all of `len`, and else any range of it.
pub fn some_of(len: usize, random: &mut Rng) -> Range<usize> {
    let (a, b) = (random.usize(..=len), random.usize(..=len));
    if random.u8(..3) == 0 { 0..len } else { a.min(b)..a.max(b) }
}

impl Operation {
    pub fn random(random: &mut Rng) -> Self {
        let len = some_of(LEN, random).len();
        let kind = match random.u8(..7) {
            0 => Kind::Fill(random.u32(..)),
            1 => Kind::Copy,
            2 | 3 => Kind::Affine(random.u32(..) | 1, random.u32(..)),
            4 => Kind::Splice(random.usize(..=len)),
            _ => Kind::Accumulate,
        };
        Self { kind, starts: [(); 3].map(|()| random.usize(..=LEN - len)), len }
    }

    pub fn is_a_splice(self) -> bool {
        matches!(self.kind, Kind::Splice(_))
    }

    fn ranges(self) -> [Range<usize>; 3] {
        self.starts.map(|start| start..start + self.len)
    }

    pub fn queue(
        self,
        rig: &Rig,
        stream: &Stream,
        to: &mut Slot,
        [x, y]: [&Slot; 2],
    ) -> CudaResult<()> {
        let [of_to, of_x, of_y] = self.ranges();
        let mut to = to.view_mut()?.into_slice(of_to)?;
        let (x, y) = (x.view()?.into_slice(of_x)?, y.view()?.into_slice(of_y)?);
        match self.kind {
            Kind::Fill(value) => stream.fill(&mut to, value),
            Kind::Copy => stream.copy(&mut to, &x),
            Kind::Splice(at) => {
                let mut batch = CopyBatch::new();
                batch.push(&mut to.slice_mut(..at)?, &x.slice(..at)?)?;
                batch.push(&mut to.slice_mut(at..)?, &y.slice(at..)?)?;
                stream.copy_batch(&batch)
            }
            Kind::Affine(a, b) => rig.affine(stream, &x, &mut to, (a, b)),
            Kind::Accumulate => rig.accumulate(stream, (&x, &y), &mut to),
        }
    }

    pub fn model(self, to: &mut [u32], [x, y]: [&[u32]; 2]) {
        let [of_to, of_x, of_y] = self.ranges();
        let (to, x, y) = (&mut to[of_to], &x[of_x], &y[of_y]);
        match self.kind {
            Kind::Fill(value) => to.fill(value),
            Kind::Copy => to.copy_from_slice(x),
            Kind::Splice(at) => to.copy_from_slice(&[&x[..at], &y[at..]].concat()),
            Kind::Affine(a, b) => {
                zip(to, x).for_each(|(to, x)| *to = x.wrapping_mul(a).wrapping_add(b))
            }
            Kind::Accumulate => {
                zip(to, zip(x, y))
                    .for_each(|(to, (x, y))| *to = to.wrapping_add(*x).wrapping_add(*y));
            }
        }
    }
}
