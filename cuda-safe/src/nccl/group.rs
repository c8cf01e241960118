//! Several operations that are queued as one.

use std::fmt;

use super::NcclResult;
use super::call::Call;
use crate::stream::Stream;

/// Queues the operations that `gather` puts [on](Group::on) the group as one, on any streams and
/// communicators. If `gather` fails or panics, none is queued.
///
/// They make progress together. Sends and receives that wait for each other need that, and so does
/// a thread that drives several ranks. Their buffers stay borrowed until this returns.
///
/// A group of several communicators first waits for their earlier work, if it gives one of them a
/// list of operations and lengths that is new to it. NCCL may have to connect ranks for that.
///
/// ```no_run
/// # use cuda_safe::{nccl::{self, Communicator}, prelude::*};
/// # fn run(ring: &Communicator, stream: &Stream, [x, y]: &mut [DeviceBuffer<f32>; 2]) -> nccl::NcclResult<()> {
/// let (rank, size) = (ring.rank(), ring.size());
/// nccl::group(|group| {
///     ring.send(group.on(stream), x, (rank + 1) % size)?;
///     ring.receive(group.on(stream), y, (rank + size - 1) % size)
/// })
/// # }
/// ```
#[doc(alias = "ncclGroupStart", alias = "ncclGroupEnd")]
pub fn group<'a>(gather: impl FnOnce(&mut Group<'a>) -> NcclResult<()>) -> NcclResult<()> {
    let mut group = Group { calls: Vec::new() };
    gather(&mut group)?;
    Call::queue_all(&group.calls)
}

/// The operations that a [`group`] has gathered so far.
pub struct Group<'a> {
    calls: Vec<Call<'a>>,
}

impl<'a> Group<'a> {
    /// What an operation takes in place of `stream`, to be part of this group.
    pub fn on(&mut self, stream: &'a Stream) -> On<'a, '_> {
        On { stream, group: Some(self) }
    }
}

impl fmt::Debug for Group<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Group({} operations)", self.calls.len())
    }
}

/// Where an operation goes: a `&Stream`, or a stream [in a group](Group::on).
#[derive(Debug)]
pub struct On<'a, 'g> {
    pub(super) stream: &'a Stream,
    group: Option<&'g mut Group<'a>>,
}

impl<'a> From<&'a Stream> for On<'a, 'a> {
    #[inline]
    fn from(stream: &'a Stream) -> Self {
        Self { stream, group: None }
    }
}

impl<'a> On<'a, '_> {
    pub(super) fn is_in_a_group(&self) -> bool {
        self.group.is_some()
    }

    #[inline]
    pub(super) fn take(self, call: Call<'a>) -> NcclResult<()> {
        let Some(group) = self.group else { return call.queue() };
        group.calls.push(call);
        Ok(())
    }
}
