//! Letting one context's work reach another's memory. A grant is never taken back, so neither
//! queued work nor a graph can lose what it was admitted to.

use std::ptr;
use std::sync::{Arc, PoisonError, RwLock, Weak};

use super::{Context, RawContext};
use crate::error::{CudaResult, ErrorCode, call, refuse};

/// The other contexts that may use some memory. It never names one that the driver would fault.
#[derive(Default)]
pub(crate) struct Peers(RwLock<Vec<Weak<RawContext>>>);

impl Peers {
    pub(super) fn add(&self, peer: &Context) {
        let mut peers = self.0.write().unwrap_or_else(PoisonError::into_inner);
        peers.retain(|other| other.strong_count() > 0 && !is(other, peer));
        peers.push(Arc::downgrade(peer.raw()));
    }

    pub(crate) fn has(&self, peer: &Context) -> bool {
        let peers = self.0.read().unwrap_or_else(PoisonError::into_inner);
        peers.iter().any(|other| is(other, peer))
    }
}

fn is(known: &Weak<RawContext>, context: &Context) -> bool {
    ptr::eq(known.as_ptr(), Arc::as_ptr(context.raw()))
}

impl Context {
    /// Lets the streams of `peer` use this context's [`DeviceBuffer`](crate::DeviceBuffer)s, old
    /// and new, as they use their own. It goes one way, lasts for good, and can be repeated.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn run(near: &Stream, far: &Stream) -> CudaResult<()> {
    /// let mut x = DeviceBuffer::<f32>::alloc(near, 1000)?;
    /// near.context().grant_peer_access(far.context())?;
    /// far.fill(&mut x, 1.0)?;
    /// # Ok(()) }
    /// ```
    ///
    /// The peer is on the same GPU, or on one that [can access](crate::Device::can_access_peer)
    /// this one. A [`MemoryPool`](crate::MemoryPool::grant_peer_access) and a
    /// [`Mapping`](crate::Mapping::set_access) each have their own grant, and a plain
    /// [`copy`](crate::Stream::copy) needs none.
    #[doc(alias = "cuCtxEnablePeerAccess", alias = "enable_peer_access")]
    pub fn grant_peer_access(&self, peer: &Context) -> CudaResult<()> {
        let pool = self.pool()?;
        if peer.device() != self.device() {
            self.device().ensure_reachable_from(&peer.device())?;
            let current = peer.raw().enter_relaxed()?;
            // SAFETY: both contexts are alive, and zero is the only flag value.
            match unsafe { call!(current.cuCtxEnablePeerAccess(self.as_raw(), 0)) } {
                Err(error) if error.driver_code() == Some(ErrorCode::PeerAccessAlreadyEnabled) => {}
                outcome => outcome?,
            }
        } else if pool.is_none() && peer != self {
            refuse!(
                PeerAccessUnsupported,
                "two contexts of one GPU can share only a pool's memory, and device {} has no \
                 memory pools",
                self.device().ordinal()
            );
        }
        pool.map_or(Ok(()), |pool| pool.open_to(peer))?;
        self.0.peers.add(peer);
        Ok(())
    }

    pub(crate) fn peers(&self) -> &Peers {
        &self.0.peers
    }
}
