//! A stream-ordered pool of the driver's.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cuda_sys::{
    CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationHandleType, CUmemAllocationType,
    CUmemPool_attribute, CUmemPoolHandle_st, CUmemPoolProps, CUmemoryPool,
};

use super::{Context, Peers, RawContext};
use crate::error::{CudaResult, call, refuse};
use crate::runtime::{DriverVersion, driver_version};
use crate::runtime::{quietly, require, when_allowed};
use crate::util::Handle;

const HAS_FIGURES: DriverVersion = DriverVersion::new(11, 3);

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

pub(crate) struct RawPool {
    handle: Handle<CUmemPoolHandle_st>,
    context: Arc<RawContext>,
    /// The bytes of dropped buffers that the driver still counts as used.
    pub(crate) dropped_bytes: AtomicUsize,
    pub(crate) peers: Peers,
}

impl RawPool {
    /// A pool that keeps what is freed. The driver's default gives it back at each sync, which
    /// makes the next allocation fifty times dearer.
    pub(crate) fn new(
        context: &Arc<RawContext>,
        handles: CUmemAllocationHandleType,
    ) -> CudaResult<Arc<Self>> {
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: handles,
            location: context.device.location(),
            ..Default::default()
        };
        let (current, mut raw) = (context.enter_relaxed()?, ptr::null_mut());
        // SAFETY: the call reads the properties and writes one handle.
        unsafe { call!(current.cuMemPoolCreate(&mut raw, &properties)) }?;
        let pool = Self {
            handle: Handle::new(raw),
            context: Arc::clone(context),
            dropped_bytes: AtomicUsize::new(0),
            peers: Peers::default(),
        };
        pool.set_release_threshold(u64::MAX).map(|()| Arc::new(pool))
    }

    pub(crate) fn set_release_threshold(&self, bytes: u64) -> CudaResult<()> {
        self.set(CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, bytes)
    }

    pub(crate) fn reset_peaks(&self) -> CudaResult<()> {
        require(HAS_FIGURES, "resetting a pool's peaks")?;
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

    /// Gives the driver what is in no buffer, down to `keep` bytes in all.
    pub(crate) fn trim_to(&self, keep: usize) -> CudaResult<()> {
        let current = self.context.enter_relaxed()?;
        // The driver rounds it up, and takes a size that overflows for zero.
        let keep = keep.min(isize::MAX as usize);
        // SAFETY: the pool is alive, and the call releases only unused memory.
        unsafe { call!(current.cuMemPoolTrimTo(self.as_raw(), keep)) }
    }

    pub(crate) fn usage(&self) -> CudaResult<PoolUsage> {
        require(HAS_FIGURES, "reading a pool's usage")?;
        let read = |attribute| figure(&self.context, self.handle, attribute);
        Ok(PoolUsage {
            used: read(CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?
                .saturating_sub(self.dropped_bytes.load(Relaxed)),
            peak_used: read(CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH)?,
            reserved: read(CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?,
            peak_reserved: read(CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)?,
        })
    }

    /// Trims it, and says whether that took all its memory.
    pub(crate) fn empty(&self) -> CudaResult<bool> {
        empty(&self.context, self.handle, self.dropped_bytes.load(Relaxed))
    }
}

type PoolHandle = Handle<CUmemPoolHandle_st>;

fn figure(context: &RawContext, pool: PoolHandle, which: CUmemPool_attribute) -> CudaResult<usize> {
    let (current, mut bytes) = (context.enter_relaxed()?, 0_u64);
    // SAFETY: the pool is alive, and each attribute that we read is a `u64`.
    unsafe { call!(current.cuMemPoolGetAttribute(pool.get(), which, (&raw mut bytes).cast())) }?;
    Ok(bytes as usize)
}

/// Where the driver has no figures, our own count of `dropped_bytes` must do.
fn empty(context: &RawContext, pool: PoolHandle, dropped_bytes: usize) -> CudaResult<bool> {
    let current = context.enter_relaxed()?;
    // SAFETY: the pool is alive, and the call releases only unused memory.
    unsafe { call!(current.cuMemPoolTrimTo(pool.get(), 0)) }?;
    let reserved = CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
    let has_figures = driver_version()? >= HAS_FIGURES;
    Ok(if has_figures { figure(context, pool, reserved)? } else { dropped_bytes } == 0)
}

/// A pool is destroyed only if it is empty. Otherwise driver 580 destroys it at a later
/// synchronisation, and leaves a list of its free blocks behind. An allocation from another pool
/// then finds that list, follows it into freed memory, and can crash the process.
impl Drop for RawPool {
    fn drop(&mut self) {
        let (pool, context) = (self.handle, Arc::clone(&self.context));
        let dropped_bytes = *self.dropped_bytes.get_mut();
        when_allowed(move || {
            quietly("destroying a memory pool", || {
                if !empty(&context, pool, dropped_bytes)? {
                    refuse!(
                        IllegalState,
                        "memory that left the pool by a raw call has not been freed"
                    );
                }
                let current = context.enter_relaxed()?;
                // SAFETY: the pool is ours, and has no memory.
                unsafe { call!(current.cuMemPoolDestroy(pool.get())) }
            });
        });
    }
}
