//! The libraries' scratch memory: a buffer for each stream, so that their work overlaps.

use std::sync::{Arc, Weak};

use crate::error::CudaResult;
use crate::memory::{Buffer, DeviceBuffer};
use crate::order::Queue;
use crate::stream::Stream;

/// Beyond this many, streams share. It bounds the search, where the workspaces are small.
const MOST: usize = 128;

#[derive(Default)]
pub(super) struct Workspaces {
    /// Each with its stream, the one used longest ago first.
    all: Vec<(Weak<Queue>, DeviceBuffer<u8>)>,
    /// The size that the caller has asked for.
    least: usize,
}

impl Workspaces {
    pub(super) fn latest(&self) -> Option<&DeviceBuffer<u8>> {
        self.all.last().map(|(_, buffer)| buffer)
    }

    pub(super) fn latest_mut(&mut self) -> Option<&mut DeviceBuffer<u8>> {
        self.all.last_mut().map(|(_, buffer)| buffer)
    }

    /// Makes the latest one at least this large, and each that is used from now on.
    pub(super) fn reserve(
        &mut self,
        stream: &Stream,
        bytes: usize,
        limit: usize,
    ) -> CudaResult<()> {
        if bytes > self.latest().map_or(0, Buffer::len) {
            self.of(stream, bytes, limit)?;
        }
        self.least = self.least.max(bytes);
        Ok(())
    }

    /// The stream's workspace, of `bytes` or more. Where a new one would take them all over `limit`,
    /// it takes another stream's, and its work then waits for that stream's use of it.
    pub(super) fn of(
        &mut self,
        stream: &Stream,
        bytes: usize,
        limit: usize,
    ) -> CudaResult<&mut DeviceBuffer<u8>> {
        let is_own = |owner: &Weak<Queue>| owner.as_ptr() == Arc::as_ptr(&stream.queue);
        let bytes = bytes.max(self.least);
        let fits = |(owner, buffer): &(_, DeviceBuffer<u8>)| is_own(owner) && buffer.len() >= bytes;
        match self.all.iter().rposition(fits) {
            Some(place) => self.all[place..].rotate_left(1),
            None => {
                let stays = |owner: &Weak<Queue>| !is_own(owner) && owner.strong_count() > 0;
                let others = self.all.iter().filter(|(owner, _)| stays(owner));
                let taken: usize = others.map(|(_, buffer)| buffer.len()).sum();
                let is_full = taken.saturating_add(bytes) > limit || self.all.len() >= MOST;
                let shared = self.all.iter().position(|(_, other)| is_full && other.len() >= bytes);
                let buffer = match shared {
                    Some(place) => self.all.remove(place).1,
                    None => DeviceBuffer::alloc(stream, bytes)?,
                };
                self.all.retain(|(owner, _)| stays(owner));
                self.all.push((Arc::downgrade(&stream.queue), buffer));
                self.shrink_to(limit);
            }
        }
        let last = self.all.len() - 1;
        Ok(&mut self.all[last].1)
    }

    /// Drops those used longest ago, and never the latest. Work that uses one keeps it until it ends.
    pub(super) fn shrink_to(&mut self, limit: usize) {
        let mut total: usize = self.all.iter().map(|(_, buffer)| buffer.len()).sum();
        while self.all.len() > 1 && (total > limit || self.all.len() > MOST) {
            total -= self.all.remove(0).1.len();
        }
    }
}
