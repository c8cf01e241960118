//! A thread's hold on a stream while it queues one operation.

use std::mem::{self, ManuallyDrop};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use cuda_sys::Driver;

use super::spare::Spare;
use super::timeline::{Point, Ticket, Timeline};
use crate::error::{CudaResult, call, refuse};
use crate::sync::{MutexGuard, lock, try_lock};
use crate::util::rarely;

/// The right to queue one operation on a stream.
pub(crate) struct Turn<'a> {
    /// The lock, which is given up before `behind` is dropped.
    pub(super) spare: MutexGuard<'a, Vec<Spare>>,
    pub(super) stream: &'a Arc<Timeline>,
    pub(crate) ticket: Ticket,
    pub(super) wants_mark: bool,
    /// What this operation is known to follow.
    pub(super) behind: Behind,
}

/// Points, whose drop is one comparison while there have been none.
#[derive(Default)]
pub(super) struct Behind(pub(super) ManuallyDrop<Vec<Point>>);

impl Drop for Behind {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.capacity() > 0 {
            let points = mem::take(&mut *self.0);
            rarely(move || drop(points));
        }
    }
}

impl<'a> Turn<'a> {
    #[inline(always)]
    pub(crate) fn take(stream: &'a Arc<Timeline>) -> CudaResult<Self> {
        let spare = lock(&stream.turn);
        if stream.is_capturing() {
            refuse!(
                StreamCaptureWrongThread,
                "the stream is in a capture that this work isn't part of"
            );
        }
        Ok(Self::with(stream, spare))
    }

    /// A turn on one of our own streams, if no other thread or capture has it.
    #[inline]
    pub(crate) fn try_take(stream: &'a Arc<Timeline>) -> Option<Self> {
        Some(Self::with(stream, stream.try_lock_own()?))
    }

    #[inline]
    fn with(stream: &'a Arc<Timeline>, spare: MutexGuard<'a, Vec<Spare>>) -> Self {
        let ticket = stream.queued.load(Relaxed) + 1;
        Self { spare, stream, ticket, wants_mark: !stream.is_owned(), behind: Behind::default() }
    }

    #[inline]
    pub(crate) fn stream(&self) -> &'a Arc<Timeline> {
        self.stream
    }

    #[inline]
    pub(crate) fn point(&self) -> Point {
        Point { stream: Arc::clone(self.stream), ticket: self.ticket }
    }

    /// Records an event now. Nothing more may be queued in this turn.
    pub(super) fn mark(&mut self) -> CudaResult<()> {
        self.stream.mark(self.ticket)?;
        self.wants_mark = false;
        Ok(())
    }

    pub(super) fn is_behind(&self, stream: &Arc<Timeline>, ticket: Ticket) -> bool {
        Arc::ptr_eq(stream, self.stream)
            || self.behind.0.iter().any(|point| point.is_on(stream) && point.ticket >= ticket)
    }

    /// Makes the stream wait, on the device, for an operation that has been queued whole.
    pub(crate) fn follow(&mut self, driver: &Driver, earlier: &Point) -> CudaResult<()> {
        if !self.is_behind(&earlier.stream, earlier.ticket)
            && let Some((ticket, event)) = earlier.stream.mark_for(earlier.ticket)?
        {
            // SAFETY: `earlier` keeps the event alive, and the turn's holder the stream.
            unsafe { call!(driver.cuStreamWaitEvent(self.stream.as_raw(), event, 0)) }?;
            self.behind.0.push(Point { stream: Arc::clone(&earlier.stream), ticket });
        }
        Ok(())
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.wants_mark {
            self.stream.mark_now(self.ticket);
        }
        self.stream.queued.store(self.ticket, Release);
    }
}

impl Timeline {
    /// The lock of a turn, if the stream can take a free now and no other thread has it.
    #[inline]
    pub(super) fn try_lock_own(&self) -> Option<MutexGuard<'_, Vec<Spare>>> {
        try_lock(&self.turn).filter(|_| self.is_owned() && !self.is_capturing())
    }
}
