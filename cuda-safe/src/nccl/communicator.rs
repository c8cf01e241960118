//! A rank of a communicator, from its making to its end.

use std::ffi::c_int;
use std::mem::{self, offset_of};
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;
use std::{fmt, iter, ptr};

use bytemuck::Pod;
use cuda_sys::nccl::{NCCL_API_MAGIC, NCCL_SPLIT_NOCOLOR, Table, ncclConfig_t};

use super::alarm::Card;
use super::error::{call, refuse};
use super::link::{self, Link};
use super::{NcclError, NcclResult, UniqueId, exit, watchdog};
use crate::context::Context;
use crate::device::Device;
use crate::error::CudaResult;
use crate::memory::{Buffer, DeviceBuffer};
use crate::order::{Access, Effort, Located, Resource, Use, refuse_in_capture, sole};
use crate::runtime::{ensure_unpoisoned, ensure_usable};
use crate::stream::Stream;

/// One rank of a set of GPUs that make collective calls together.
///
/// Threads may share it. Its operations run in the order of their calls, whatever their streams.
/// Dropping it waits for nothing: it lives on until its work has ended and its graphs are gone.
/// The process's exit waits up to 5 s for that. [`close`](Self::close) waits, and reports errors.
#[doc(alias = "ncclComm_t")]
pub struct Communicator {
    pub(super) link: Arc<Link>,
    /// A [`Member`], which work uses and graphs hold.
    resource: Arc<dyn Resource>,
    rank: usize,
    size: usize,
}

struct Member {
    link: Arc<Link>,
    context: Context,
}

impl Resource for Member {
    fn context(&self) -> &Context {
        &self.context
    }

    fn record(&self) -> Located<'_> {
        (&self.link.record, 0)
    }

    fn admit(&self, context: &Context, _: &Use<'_>) -> CudaResult<Located<'_>> {
        if *context != self.context {
            let ours = &self.context;
            refuse!(InvalidContext, "a stream of {context:?} can't use a communicator of {ours:?}");
        }
        self.link.ensure_healthy()?;
        Ok(self.record())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.link.is_released.store(true, Release);
    }
}

impl Communicator {
    /// Joins the communicator `id` as `rank` of `size`, and waits for the other ranks to join. It
    /// works in the device's primary context. Each rank needs a GPU of its own.
    ///
    /// It [fails](super#failures) if joining or any later call takes longer than `timeout`, or if
    /// its work hasn't ended that long after it was queued. So allow for the slowest rank, and for
    /// the other work on its streams.
    ///
    /// # Safety
    ///
    /// The ranks agree. Each gives the same `id` and `size` and a `rank` of its own. Then, here and
    /// on every communicator that is [split](Self::split) from this one, each makes the same
    /// collective calls in the same order, with the same element type, length, root and reduction,
    /// and each send meets a receive of as many bytes. A rank may stop early.
    ///
    /// NCCL doesn't check this, and on one machine it may write straight into a peer's buffer. So a
    /// rank whose length is greater can write past the end of another rank's buffer.
    #[doc(alias = "ncclCommInitRank", alias = "ncclCommInitRankConfig")]
    pub unsafe fn join(
        device: &Device,
        id: &UniqueId,
        rank: usize,
        size: usize,
        timeout: Duration,
    ) -> NcclResult<Self> {
        Self::create(&[*device], id, (rank, size), timeout).map(|mut made| made.remove(0))
    }

    /// A communicator among these GPUs of this process, as one rank for each, in their order.
    ///
    /// A rank's call may wait for the others'. So give each a thread, or make their calls in one
    /// [`group`](super::group()). An empty list is refused, and so is a GPU that comes twice.
    ///
    /// # Safety
    ///
    /// The ranks agree in their calls, as for [`join`](Self::join).
    #[doc(alias = "ncclCommInitAll")]
    pub unsafe fn for_devices(devices: &[Device], timeout: Duration) -> NcclResult<Vec<Self>> {
        if devices.is_empty() || (1..devices.len()).any(|at| devices[..at].contains(&devices[at])) {
            refuse!(InvalidValue, "a communicator needs distinct devices, not {devices:?}");
        }
        Self::create(devices, &UniqueId::new()?, (0, devices.len()), timeout)
    }

    fn create(
        devices: &[Device],
        id: &UniqueId,
        (first, size): (usize, usize),
        timeout: Duration,
    ) -> NcclResult<Vec<Self>> {
        ensure_usable().and_then(|()| refuse_in_capture("making a communicator"))?;
        let Some(count) = c_int::try_from(size).ok().filter(|_| first < size) else {
            refuse!(
                InvalidValue,
                "there can't be a rank {first} of {size}: ranks are numbered from 0"
            );
        };
        let nccl = cuda_sys::nccl::table()?;
        let root = match id.root() {
            _ if devices.len() == size => None,
            Some(root) => Some(root),
            None => {
                refuse!(InvalidValue, "the id has no address: its bytes are not a `UniqueId`'s")
            }
        };
        let ranks = iter::zip(devices, first..).map(|(device, rank)| {
            Self::unmade(nccl, &Context::primary(device)?, (rank, size), timeout, None)
        });
        let ranks = ranks.collect::<CudaResult<Vec<_>>>()?;
        // Wrong data of an earlier failure must not get to new peers.
        ensure_unpoisoned()?;
        let port = root.map(|root| ranks[0].link.open_port(root)).transpose()?;
        // NCCL takes its defaults for the fields that came after 2.14, which lie beyond `size`.
        let mut config = ncclConfig_t {
            size: offset_of!(ncclConfig_t, cgaClusterSize),
            magic: NCCL_API_MAGIC,
            version: 21400,
            blocking: 0,
            ..Default::default()
        };
        let mut init = |Self { link, rank, .. }: &Self| {
            let (_current, made) = (link.context.enter_relaxed()?, link.handle.as_ptr());
            let (id, rank) = (id.as_raw(), *rank as c_int);
            // SAFETY: the call reads the settings and writes one handle, under the link's lock.
            unsafe { call!(nccl.ncclCommInitRankConfig(made, count, id, rank, &mut config)) }
                .map(drop)
        };
        let _current = ranks[0].link.context.enter_relaxed()?;
        let links = link::in_order(ranks.iter().map(|rank| &*rank.link));
        let made = link::run(&links, "ncclCommInitRankConfig", || {
            link::grouped(nccl, || ranks.iter().try_for_each(&mut init))
        });
        exit::register();
        made?;
        if let Some(port) = port {
            ranks[0].swap_cards(port).map_err(|error| ranks[0].link.fail(error))?;
        }
        ranks.iter().try_for_each(|rank| rank.link.set_made())?;
        Ok(ranks)
    }

    /// Tells each rank where to hear of the others' failures, and fails on all unless all can.
    fn swap_cards(&self, port: Card) -> NcclResult<()> {
        let stream = Stream::new(self.context())?;
        let met = self.link.meet(port, &self.gather_values(&stream, port.0)?);
        // This also keeps the port open until all the ranks have subscribed to it.
        let all_met = self.gather_values(&stream, u64::from(met.is_ok()));
        met?;
        if let Some(rank) = all_met?.iter().position(|&met| met != 1) {
            refuse!(
                OperatingSystem,
                "rank {rank} gave up on a peer's port: its own error says why"
            );
        }
        Ok(())
    }

    /// Each rank's value, on the host.
    fn gather_values<T: Pod>(&self, stream: &Stream, ours: T) -> NcclResult<Vec<T>> {
        let ours = DeviceBuffer::from_slice(stream, &[ours])?;
        let mut all = DeviceBuffer::zeroed(stream, self.size)?;
        self.all_gather(stream, &mut all, &ours)?;
        let all = all.to_vec()?;
        self.check().map(|()| all)
    }

    /// One with its watchdog, and no handle yet.
    fn unmade(
        nccl: &'static Table,
        context: &Context,
        (rank, size): (usize, usize),
        timeout: Duration,
        parent: Option<&Link>,
    ) -> CudaResult<Self> {
        let link = Arc::new(Link::new(nccl, context, timeout));
        let resource = Arc::new(Member { link: Arc::clone(&link), context: context.clone() });
        link.enter(parent);
        watchdog::start(Arc::clone(&link)).inspect_err(|_| link.leave())?;
        Ok(Self { link, resource, rank, size })
    }

    /// Makes a communicator of the ranks that give the same `color`, numbered in the order of their
    /// keys, with this one's timeout. A rank that gives `None` joins none.
    ///
    /// Every rank must call it, each on a thread of its own. It waits for this communicator's work,
    /// and for the other ranks.
    #[doc(alias = "ncclCommSplit")]
    pub fn split(&self, color: Option<u16>, key: i32) -> NcclResult<Option<Self>> {
        refuse_in_capture("making a communicator")?;
        self.check().and_then(|()| Ok(self.used().wait()?))?;
        let Link { nccl, timeout, .. } = &*self.link;
        let mut child = Self::unmade(nccl, self.context(), (0, 0), *timeout, Some(&self.link))?;
        let (_current, made) = (self.link.context.enter_relaxed()?, Box::<AtomicPtr<_>>::default());
        let color = color.map_or(NCCL_SPLIT_NOCOLOR, c_int::from);
        let split = link::run(&[&self.link], "ncclCommSplit", || {
            let (parent, inherit) = (self.link.as_raw(), ptr::null_mut());
            // SAFETY: NCCL's thread writes one handle, and `made` outlives that.
            unsafe { call!(nccl.ncclCommSplit(parent, color, key, made.as_ptr(), inherit)) }?;
            // Whatever the call returns, only the parent's state tells whether it has finished.
            Ok(true)
        });
        if let Err(error) = split {
            // NCCL may yet write the handle. What it has made of the child can't be freed safely.
            mem::forget(made);
            return Err(error);
        }
        let (raw, mut rank, mut size) = (made.into_inner(), 0, 0);
        if raw.is_null() {
            return Ok(None);
        }
        link::run(&[&child.link], "ncclCommSplit", || {
            child.link.handle.store(raw, Relaxed);
            // SAFETY: each call writes one integer.
            unsafe {
                call!(nccl.ncclCommUserRank(raw, &mut rank))?;
                call!(nccl.ncclCommCount(raw, &mut size))
            }
        })?;
        (child.rank, child.size) = (rank as usize, size as usize);
        self.check().and_then(|()| child.link.set_made())?;
        Ok(Some(child))
    }

    /// Its number among the ranks, from 0.
    #[doc(alias = "ncclCommUserRank")]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    #[doc(alias = "ncclCommCount")]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The context of its streams and buffers.
    pub fn context(&self) -> &Context {
        self.resource.context()
    }

    /// Its failure, if it has [failed](super#failures). It doesn't wait.
    #[doc(alias = "ncclCommGetAsyncError")]
    #[inline]
    pub fn check(&self) -> NcclResult<()> {
        self.link.ensure_healthy()
    }

    /// Makes it [fail](super#failures), from any thread, so that its work and any call of it in
    /// progress come to an end. It doesn't wait for that.
    #[doc(alias = "ncclCommAbort")]
    pub fn abort(&self) {
        if !crate::runtime::is_forked() {
            self.link.fail(NcclError::Aborted);
        }
    }

    /// Waits for its work, and for NCCL to send what it still holds and free the communicator. It
    /// gives the communicator's failure, if it has one. While a graph holds it, it is only dropped,
    /// and that is an error.
    #[doc(alias = "ncclCommDestroy")]
    pub fn close(self) -> NcclResult<()> {
        ensure_usable().and_then(|()| refuse_in_capture("closing a communicator"))?;
        let Self { link, mut resource, .. } = self;
        if Arc::strong_count(&resource) > 1 {
            refuse!(IllegalState, "a graph still holds the communicator: drop that first");
        }
        let ended = sole(&mut resource).map(drop);
        // NCCL waits for the graphs that had its work to be destroyed, which may have been put off.
        resource.context().collect(Effort::All);
        drop(resource);
        let closed = link.wait_until_closed();
        link.ensure_healthy().and(ended.map_err(NcclError::from)).and(closed)
    }

    /// What each of its operations uses, beside the buffers.
    #[inline]
    pub(super) fn used(&self) -> Use<'_> {
        Use::whole(&self.resource, Access::Write)
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank {} of {} in {:?})", self.rank, self.size, self.context())
    }
}
