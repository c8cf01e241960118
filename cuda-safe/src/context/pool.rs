//! A stream-ordered pool of the driver's, and the frees that are queued for it.

use std::ptr;
use std::sync::Arc;

use cuda_sys::{
    CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationType, CUmemPool_attribute,
    CUmemPoolHandle_st, CUmemPoolProps, CUmemoryPool,
};

use super::{Context, Fence, Peers, RawContext};
use crate::device::DriverVersion;
use crate::device::process::{ensure_usable, quietly, require, when_allowed};
use crate::error::{CudaResult, call};
use crate::sync::{Mutex, lock};
use crate::util::Handle;

/// The bytes in a pool of device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolUsage {
    /// In buffers.
    pub used: usize,
    /// The most that `used` has been, with any dropped blocks that streams were keeping for reuse.
    pub peak_used: usize,
    /// Taken from the driver: in buffers, or kept for later ones.
    pub reserved: usize,
    /// The most that `reserved` has been.
    pub peak_reserved: usize,
}

/// One stream's frees into a pool. It passes when the stream will free no more.
pub(crate) trait Frees: Fence + Sync {
    /// The bytes whose free the stream has put off. Waiting makes those frees.
    fn put_off(&self) -> usize;
}

pub(crate) struct RawPool {
    handle: Handle<CUmemPoolHandle_st>,
    context: Arc<RawContext>,
    frees: Mutex<Vec<Arc<dyn Frees>>>,
    pub(crate) peers: Peers,
}

impl RawPool {
    /// A pool that keeps what is freed. The driver's default gives it back at each sync, which
    /// makes the next allocation fifty times dearer.
    pub(super) fn new(context: &Arc<RawContext>) -> CudaResult<Self> {
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: context.device.location(),
            ..Default::default()
        };
        let (current, mut raw) = (context.enter_relaxed()?, ptr::null_mut());
        // SAFETY: the call reads the properties and writes one handle.
        unsafe { call!(current.cuMemPoolCreate(&mut raw, &properties)) }?;
        let pool = Self {
            handle: Handle::new(raw),
            context: Arc::clone(context),
            frees: Mutex::default(),
            peers: Peers::default(),
        };
        pool.set_release_threshold(u64::MAX).map(|()| pool)
    }

    pub(crate) fn set_release_threshold(&self, bytes: u64) -> CudaResult<()> {
        self.set(CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, bytes)
    }

    pub(crate) fn reset_peaks(&self) -> CudaResult<()> {
        require(DriverVersion::new(11, 3), "resetting a pool's peaks")?;
        self.set(CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0)?;
        self.set(CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0)
    }

    fn set(&self, attribute: CUmemPool_attribute, mut bytes: u64) -> CudaResult<()> {
        let (current, value) = (self.context.enter_relaxed()?, (&raw mut bytes).cast());
        // SAFETY: each attribute that we set is a `u64`.
        unsafe { call!(current.cuMemPoolSetAttribute(self.as_raw(), attribute, value)) }
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> CUmemoryPool {
        self.handle.get()
    }

    /// Lets another context use all its memory, which is open to the whole of its own device.
    pub(crate) fn open_to(&self, peer: &Context) -> CudaResult<()> {
        let (current, device) = (self.context.enter_relaxed()?, peer.device());
        if device != self.context.device {
            // An empty pool would accept a device that can't reach it, and fail to allocate later.
            self.context.device.ensure_reachable_from(&device)?;
            let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
            let grant = CUmemAccessDesc { location: device.location(), flags };
            // SAFETY: the pool is alive, and the call reads one grant, which takes nothing away.
            unsafe { call!(current.cuMemPoolSetAccess(self.as_raw(), &grant, 1)) }?;
        }
        self.peers.add(peer);
        Ok(())
    }

    /// Notes a stream that frees into the pool, and forgets those that have finished doing so.
    pub(crate) fn track(&self, stream: Arc<dyn Frees>) {
        let finished: Vec<_> = {
            let mut frees = lock(&self.frees);
            let finished = frees.extract_if(.., |fence| fence.has_passed()).collect();
            frees.push(stream);
            finished
        };
        // Destroying a stream can log, so it comes after the lock.
        drop(finished);
    }

    /// The context's own pool tracks the frees into all its pools.
    pub(crate) fn wait_for_frees(&self) -> CudaResult<()> {
        ensure_usable()?;
        let frees = lock(&self.frees).clone();
        frees.iter().try_for_each(|fence| fence.wait())
    }

    /// Gives the driver what is in no buffer, down to `keep` bytes in all.
    pub(crate) fn trim_to(&self, keep: usize) -> CudaResult<()> {
        let current = self.context.enter_relaxed()?;
        // The driver rounds it up, and takes a size that overflows for zero.
        let keep = keep.min(isize::MAX as usize);
        // SAFETY: the pool is alive, and the call releases only unused memory.
        unsafe { call!(current.cuMemPoolTrimTo(self.as_raw(), keep)) }
    }

    pub(crate) fn usage(&self) -> CudaResult<PoolUsage> {
        require(DriverVersion::new(11, 3), "reading a pool's usage")?;
        let current = self.context.enter_relaxed()?;
        let read = |attribute| {
            let mut bytes = 0_u64;
            // SAFETY: each of the four attributes is a `u64`.
            unsafe {
                call!(current.cuMemPoolGetAttribute(
                    self.as_raw(),
                    attribute,
                    (&raw mut bytes).cast()
                ))
            }
            .map(|()| bytes as usize)
        };
        let put_off = lock(&self.frees).iter().map(|frees| frees.put_off()).sum();
        Ok(PoolUsage {
            used: read(CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?
                .saturating_sub(put_off),
            peak_used: read(CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH)?,
            reserved: read(CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?,
            peak_reserved: read(CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)?,
        })
    }
}

impl Drop for RawPool {
    fn drop(&mut self) {
        let (handle, context) = (self.handle, Arc::clone(&self.context));
        let frees = std::mem::take(self.frees.get_mut().unwrap_or_else(|e| e.into_inner()));
        when_allowed(move || {
            quietly("destroying a memory pool", || {
                // Destroying the context would not free what is still queued.
                frees.iter().try_for_each(|fence| fence.wait())?;
                let current = context.enter_relaxed()?;
                // SAFETY: the pool is ours, and the driver keeps it for any allocation still out.
                unsafe { call!(current.cuMemPoolDestroy(handle.get())) }
            });
        });
    }
}
