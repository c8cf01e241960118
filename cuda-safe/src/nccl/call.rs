//! One checked operation, and queuing it alone or with others.

use std::ffi::{c_int, c_void};

use cuda_sys::CUdeviceptr;
use cuda_sys::nccl::{ncclDataType_t, ncclRedOp_t};

use super::error::{call, refuse};
use super::link::{self, Link};
use super::{Communicator, NcclResult, connecting};
use crate::order::{Use, have_aliases};
use crate::stream::Stream;

/// An operation, with its root or peer.
#[derive(Clone, Copy, Hash)]
pub(super) enum Kind {
    AllReduce(Arithmetic),
    Reduce(Arithmetic, c_int),
    ReduceScatter(Arithmetic),
    Broadcast(c_int),
    AllGather,
    AllToAll,
    Send(c_int),
    Receive(c_int),
}

pub(super) type Arithmetic = (ncclDataType_t, ncclRedOp_t);

/// What an operation does on this rank. Whoever makes one has checked that it reaches no memory
/// but its `uses`, and writes only those that say so.
pub(super) struct Operation<'a> {
    pub(super) kind: Kind,
    /// The output and the input. An operation with one buffer has it twice.
    pub(super) uses: [Use<'a>; 2],
    pub(super) to: CUdeviceptr,
    pub(super) from: CUdeviceptr,
    /// One rank's share: in elements for a reduction, and else in bytes.
    pub(super) count: usize,
}

pub(super) struct Call<'a> {
    pub(super) communicator: &'a Communicator,
    pub(super) stream: &'a Stream,
    pub(super) operation: Operation<'a>,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn queue(&self) -> NcclResult<()> {
        // SAFETY: the operation keeps to its uses, as do its peers by the word of whoever made the
        // communicator. `run` returns when it is queued, and a graph holds the communicator.
        unsafe {
            let run = |_| link::run(&[self.link()], "a collective", || self.make());
            self.stream.enqueue(&self.uses(), run)
        }?
    }

    pub(super) fn queue_all(calls: &[Self]) -> NcclResult<()> {
        let Some(first) = calls.first() else { return Ok(()) };
        if have_aliases() {
            // Those of one operation have been compared already.
            for (place, call) in calls.iter().enumerate() {
                let mut earlier = calls[..place].iter().flat_map(|other| &other.operation.uses);
                if earlier
                    .any(|other| call.operation.uses.iter().any(|used| used.races_with(other)))
                {
                    refuse!(InvalidValue, "two operations of a group share memory that one writes");
                }
            }
        }
        let uses = Vec::from_iter(calls.iter().map(Self::uses));
        let streams = calls.iter().zip(&uses).map(|(call, uses)| (call.stream, &uses[..]));
        let links = link::in_order(calls.iter().map(Self::link));
        // SAFETY: as for one call.
        connecting::when_safe((&links, calls), || unsafe {
            let all = || calls.iter().try_for_each(|call| call.make().map(drop));
            Stream::enqueue_all(&Vec::from_iter(streams), || {
                link::run(&links, "ncclGroupEnd", || link::grouped(first.link().nccl, all))
            })?
        })
    }

    pub(super) fn link(&self) -> &'a Link {
        &self.communicator.link
    }

    #[inline]
    fn uses(&self) -> [Use<'a>; 3] {
        let [to, from] = self.operation.uses;
        [to, from, self.communicator.used()]
    }

    /// Gives it to NCCL, and says whether that is still in progress.
    ///
    /// # Safety
    ///
    /// The caller has enqueued its uses, and holds its link's lock.
    #[inline]
    unsafe fn make(&self) -> NcclResult<bool> {
        const BYTE: ncclDataType_t = ncclDataType_t::ncclUint8;
        let (link, Operation { kind, to, from, count, .. }) = (self.link(), &self.operation);
        let (to, from, count) = (*to as *mut c_void, *from as *const c_void, *count);
        let (nccl, raw, stream) = (link.nccl, link.as_raw(), self.stream.as_raw());
        // SAFETY: the handle and the stream are alive, and the operation has been checked.
        unsafe {
            match *kind {
                Kind::AllReduce((element, op)) => {
                    call!(nccl.ncclAllReduce(from, to, count, element, op, raw, stream))
                }
                Kind::Reduce((element, op), root) => {
                    call!(nccl.ncclReduce(from, to, count, element, op, root, raw, stream))
                }
                Kind::ReduceScatter((element, op)) => {
                    call!(nccl.ncclReduceScatter(from, to, count, element, op, raw, stream))
                }
                Kind::Broadcast(root) => {
                    call!(nccl.ncclBroadcast(from, to, count, BYTE, root, raw, stream))
                }
                Kind::AllGather => call!(nccl.ncclAllGather(from, to, count, BYTE, raw, stream)),
                Kind::Send(peer) => call!(nccl.ncclSend(from, count, BYTE, peer, raw, stream)),
                Kind::Receive(peer) => call!(nccl.ncclRecv(to, count, BYTE, peer, raw, stream)),
                // NCCL's own call for it makes the same sends and receives.
                Kind::AllToAll => link::grouped(nccl, || {
                    (0..self.communicator.size()).try_for_each(|peer| {
                        let (at, peer) = (peer * count, peer as c_int);
                        let (to, from) = (to.wrapping_byte_add(at), from.wrapping_byte_add(at));
                        call!(nccl.ncclSend(from, count, BYTE, peer, raw, stream))?;
                        call!(nccl.ncclRecv(to, count, BYTE, peer, raw, stream)).map(drop)
                    })
                }),
            }
        }
    }
}
