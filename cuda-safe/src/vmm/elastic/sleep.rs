//! Giving all the memory back for a while, and keeping the addresses.

use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use rangemap::RangeSet;

use super::space::Owner;
use crate::context::Patience;
use crate::error::CudaResult;
use crate::memory::{Buffer, ViewMut, named::copy_htod};
use crate::order::{Access, Effort, Resource, Use, refuse_in_capture};
use crate::runtime::ensure_usable;
use crate::util::lock;

/// What becomes of the contents of memory that goes to sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sleep {
    /// They are lost: after waking, the values are unspecified.
    Discard,
    /// They wait in ordinary host memory.
    Park,
}

/// What a sleeping space needs in order to wake.
pub(super) struct Slumber {
    usable: RangeSet<usize>,
    /// The bytes of each run, if they were parked.
    parked: Vec<Vec<u8>>,
}

impl Owner {
    /// After an error it is awake, and as it was.
    pub(super) fn sleep(&self, slumber: &mut Option<Slumber>, contents: Sleep) -> CudaResult<()> {
        ensure_usable().and_then(|()| refuse_in_capture("going to sleep"))?;
        if slumber.is_some() {
            return Ok(());
        }
        // Replays are refused from here on, so nothing writes the memory after it has been read.
        let (space, usable) = (&*self.space, mem::take(&mut *lock(&self.space.usable)));
        let parked = (usable.iter().filter(|_| contents == Sleep::Park).cloned())
            .map(|run| self.view::<u8>(run)?.to_vec())
            .collect::<CudaResult<_>>()
            .and_then(|parked| Use::whole(&self.resource, Access::Write).wait().map(|()| parked));
        match parked {
            Ok(parked) => *slumber = Some(Slumber { usable, parked }),
            Err(error) => {
                *lock(&space.usable) = usable;
                return Err(error);
            }
        }
        self.doze();
        Ok(())
    }

    /// After an error it is asleep, and as it was.
    pub(super) fn wake(&self, slumber: &mut Option<Slumber>) -> CudaResult<()> {
        ensure_usable().and_then(|()| refuse_in_capture("waking"))?;
        let Some(Slumber { usable, parked }) = slumber else { return Ok(()) };
        let (space, page) = (&*self.space, self.space.page);
        // Nothing is usable yet, and the caller has lent no view: only we can queue work.
        space.asleep.store(false, SeqCst);
        let pages = |run: Range<usize>| run.start..run.end.next_multiple_of(page);
        (usable.iter().cloned().try_for_each(|run| self.back(Patience::MayWait, |_| pages(run))))
            .and_then(|()| {
                usable.iter().cloned().zip(&*parked).try_for_each(|(run, bytes)| {
                    copy_htod(&mut ViewMut::new(self.view(run)?), bytes)
                })
            })
            .inspect_err(|_| self.doze())?;
        *lock(&space.usable) = mem::take(usable);
        *slumber = None;
        Ok(())
    }

    fn doze(&self) {
        self.space.release(0..usize::MAX);
        self.space.asleep.store(true, SeqCst);
        // This unmaps what earlier shrinks retired, too.
        self.space.context().collect(Effort::All);
    }
}
