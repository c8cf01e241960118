//! One stream's right to note its uses of a record without taking the record's lock.
//!
//! A lock costs 20 ns, and most operations use only memory that is already their stream's. Such an
//! operation takes one lock, its stream's [`Timeline::leases`], however many records it has.
//!
//! A lease is given and ended under the record's lock, and only to a stream that the record names.
//! Ending one also takes that stream's `leases`, so each use is either noted in time or sees that
//! the lease is gone.

use std::sync::atomic::Ordering::Relaxed;

use super::timeline::{Ticket, Timeline};
use super::{Access, Turn};
use crate::sync::atomic::AtomicU64;

#[derive(Default)]
pub(super) struct Lease {
    /// The [`key`] of the stream that has it, or zero.
    holder: AtomicU64,
    /// The holder's last read and last write under it, or zero.
    last: [AtomicU64; 2],
}

/// The lowest bit says that the stream may write too.
#[inline]
fn key(stream: &Timeline, access: Access) -> u64 {
    (stream.serial + 1) << 1 | u64::from(access == Access::Write)
}

impl Lease {
    #[inline]
    pub(super) fn of(stream: &Timeline) -> Self {
        Self { holder: AtomicU64::new(key(stream, Access::Write)), ..Self::default() }
    }

    #[inline]
    pub(super) fn covers(&self, stream: &Timeline, access: Access) -> bool {
        self.holder.load(Relaxed) | u64::from(access == Access::Read) == key(stream, Access::Write)
    }

    /// Notes a use that it covers, and says whether it does. The caller holds the stream's `leases`.
    #[inline]
    pub(super) fn note(&self, turn: &Turn<'_>, access: Access) -> bool {
        let is_covered = self.covers(turn.stream, access);
        if is_covered {
            self.last[access as usize].store(turn.ticket, Relaxed);
        }
        is_covered
    }

    /// Whether it may hide a use that an `access` must follow.
    #[inline]
    pub(super) fn conflicts_with(&self, access: Access) -> bool {
        let holder = self.holder.load(Relaxed);
        holder != 0 && (access == Access::Write || holder & 1 != 0)
    }

    /// Gives it to `stream`, unless it is taken.
    #[inline]
    pub(super) fn offer(&self, stream: &Timeline, access: Access) {
        if self.holder.load(Relaxed) == 0 {
            self.holder.store(key(stream, access), Relaxed);
        }
    }

    /// Ends it, and gives the last read and write that it noted. The caller holds the stream's
    /// `leases`, or has the record to itself.
    #[inline]
    pub(super) fn end(&self) -> [Ticket; 2] {
        self.holder.store(0, Relaxed);
        self.last.each_ref().map(|last| {
            let ticket = last.load(Relaxed);
            last.store(0, Relaxed);
            ticket
        })
    }
}
