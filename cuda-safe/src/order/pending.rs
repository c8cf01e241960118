//! Work on any number of streams that something must outlast.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{Point, Queue};
use crate::error::CudaResult;

/// At most one point of each stream, and none that was known to have ended.
#[derive(Clone, Default)]
pub(crate) struct Pending(SmallVec<[Point; 2]>);

impl Pending {
    /// The points that `gather` gives to its argument.
    #[inline]
    pub(super) fn gather(gather: impl FnOnce(&mut dyn FnMut(&Point))) -> Self {
        let mut points = SmallVec::<[Point; 2]>::new();
        gather(&mut |point| {
            if !point.has_ended() && points.last() != Some(point) {
                points.push(point.clone());
            }
        });
        if points.len() > 1 {
            points.sort_unstable_by_key(|point| (point.lane.id, Reverse(point.number)));
            points.dedup_by_key(|point| point.lane.id);
        }
        Self(points)
    }

    #[inline]
    pub(crate) fn points(&self) -> &[Point] {
        &self.0
    }

    /// Whether it is all on this stream.
    #[inline]
    pub(crate) fn is_all_on(&self, queue: &Queue) -> bool {
        self.0.iter().all(|point| point.lane.id == queue.timeline.id)
    }

    /// Whether it has all ended, asking the driver if need be. It never waits. Asking marks each
    /// stream, so later work there is not waited for.
    pub(crate) fn poll(&self) -> bool {
        self.0.iter().filter(|point| !point.poll()).count() == 0
    }

    /// Waits for it on the host.
    pub(crate) fn wait(&self) -> CudaResult<()> {
        if self.0.len() > 1 && self.poll() {
            return Ok(());
        }
        self.0.iter().try_for_each(Point::wait)
    }
}

impl<'a> FromIterator<&'a Point> for Pending {
    fn from_iter<I: IntoIterator<Item = &'a Point>>(points: I) -> Self {
        Self::gather(|add| points.into_iter().for_each(add))
    }
}

impl From<Point> for Pending {
    #[inline]
    fn from(point: Point) -> Self {
        Self(SmallVec::from_iter((!point.has_ended()).then_some(point)))
    }
}
