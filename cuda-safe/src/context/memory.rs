//! A context's memory as a whole: figures, trimming and recovery from running out.

use std::sync::{Arc, Weak};

use super::{Context, PoolUsage, PutOff, RawPool};
use crate::device::DeviceAttribute;
use crate::error::{CudaError, CudaResult, ErrorCode, Obstacle, call, refuse};
use crate::runtime::ensure_usable;
use crate::util::lock;

/// A device's memory, in bytes, counting every process that uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryInfo {
    /// What the driver has left to give.
    pub free: usize,
    /// All of it.
    pub total: usize,
}

/// Whether a step may wait for the GPU, where it needs what queued work still uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    MayWait,
    None,
}

/// Something that holds memory which no buffer has.
pub(crate) trait Cache: Send + Sync + 'static {
    /// Passes on all whose work has ended or, with patience, all that it has.
    fn collect(&self, _: Patience) -> CudaResult<()> {
        Ok(())
    }

    /// Gives the driver what it keeps for reuse. Every cache has been collected.
    fn trim(&self, _: &Context, _: Patience) -> CudaResult<()> {
        Ok(())
    }
}

impl Context {
    /// The device's free and total memory. What our pool keeps counts as used until [`trim`].
    ///
    /// [`trim`]: Self::trim
    #[doc(alias = "cuMemGetInfo")]
    pub fn memory_info(&self) -> CudaResult<MemoryInfo> {
        let (current, mut free, mut total) = (self.raw().enter_relaxed()?, 0, 0);
        // SAFETY: the call writes two integers.
        unsafe { call!(current.cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(MemoryInfo { free, total })
    }

    /// The figures of the pool that [`DeviceBuffer`](crate::DeviceBuffer)s come from. They need
    /// CUDA 11.3, and a device with memory pools.
    #[doc(alias = "cuMemPoolGetAttribute")]
    pub fn pool_usage(&self) -> CudaResult<PoolUsage> {
        self.required_pool()?.usage()
    }

    /// Gives the driver back all that has been dropped: device and pinned memory, the unused memory
    /// of every pool, mappings and modules. It waits for the work that still uses them.
    #[doc(alias = "cuMemPoolTrimTo")]
    pub fn trim(&self) -> CudaResult<()> {
        self.trim_with(Patience::MayWait)
    }

    /// Every step is taken, and the first failure is reported.
    fn trim_with(&self, patience: Patience) -> CudaResult<()> {
        ensure_usable()?;
        let mut outcome = self.collect_caches(patience);
        if patience == Patience::MayWait {
            outcome = outcome.and(self.0.put_off.free_all());
        }
        let trims = self.caches().into_iter().map(|cache| cache.trim(self, patience));
        match trims.fold(outcome, Result::and) {
            // What a capture keeps us from waiting for stays until the next trim.
            Err(error) if error.is(Obstacle::WouldRuinCapture) => Ok(()),
            outcome => outcome,
        }
    }

    pub(crate) fn collect_caches(&self, patience: Patience) -> CudaResult<()> {
        self.caches().iter().map(|cache| cache.collect(patience)).fold(Ok(()), Result::and)
    }

    fn caches(&self) -> Vec<Arc<dyn Cache>> {
        lock(&self.0.caches).iter().filter_map(Weak::upgrade).collect()
    }

    /// Has `cache` trimmed with the context, for as long as it lives.
    pub(crate) fn add_cache<C: Cache>(&self, cache: C) -> Arc<C> {
        let (cache, mut caches) = (Arc::new(cache), lock(&self.0.caches));
        caches.retain(|other| other.strong_count() > 0);
        caches.push(Arc::<C>::downgrade(&cache));
        cache
    }

    /// The context's pool, made on first use. Some virtual GPUs have none.
    #[inline]
    pub(crate) fn pool(&self) -> CudaResult<Option<&Arc<RawPool>>> {
        if let Some(pool) = self.0.pool.get() {
            return Ok(pool.as_ref());
        }
        let supported = self.device().attribute(DeviceAttribute::MemoryPoolsSupported)? != 0;
        let private = cuda_sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE;
        let pool = supported.then(|| RawPool::new(self.raw(), private)).transpose()?;
        Ok(self.0.pool.get_or_init(|| pool).as_ref())
    }

    /// The context's pool, or the reason why it has none.
    #[inline]
    pub(crate) fn required_pool(&self) -> CudaResult<&Arc<RawPool>> {
        match self.pool()? {
            Some(pool) => Ok(pool),
            None => refuse!(NotSupported, "device {} has no memory pools", self.device().ordinal()),
        }
    }

    #[inline]
    pub(crate) fn put_off(&self) -> &Arc<PutOff> {
        &self.0.put_off
    }

    /// Refuses more of the device's memory than it has in all, for which no trim could make room.
    #[inline]
    pub(crate) fn ensure_fits(&self, bytes: usize, what: &str) -> CudaResult<()> {
        if self.raw().total_memory.is_some_and(|total| bytes > total) {
            let error =
                CudaError::new(ErrorCode::OutOfMemory, "that is more than the whole device");
            return Err(self.explain_shortage(error, bytes, what));
        }
        Ok(())
    }

    /// Runs a step that takes memory. If that runs out, it gives up the caches and tries again. Only
    /// if that isn't enough does it wait for the work on dropped memory, and try a last time.
    #[inline]
    pub(crate) fn reclaiming<R>(
        &self,
        mut attempt: impl FnMut() -> CudaResult<R>,
    ) -> CudaResult<R> {
        let mut trims = [Patience::None, Patience::MayWait].into_iter();
        loop {
            let outcome = attempt();
            match trims.next() {
                Some(patience) if outcome.as_ref().is_err_and(CudaError::is_shortage) => {
                    self.trim_with(patience)?;
                }
                _ => return outcome,
            }
        }
    }

    /// As [`reclaiming`](Self::reclaiming) for `bytes` of `what`, which a failure names.
    #[inline]
    pub(crate) fn reclaiming_for<R>(
        &self,
        bytes: usize,
        what: &str,
        attempt: impl FnMut() -> CudaResult<R>,
    ) -> CudaResult<R> {
        self.reclaiming(attempt).map_err(|error| {
            if !error.is_shortage() {
                return error;
            }
            // A pool that fails keeps what it had gathered so far.
            _ = self.trim_with(Patience::None);
            self.explain_shortage(error, bytes, what)
        })
    }

    #[cold]
    fn explain_shortage(&self, error: CudaError, bytes: usize, what: &str) -> CudaError {
        match self.memory_info() {
            Ok(MemoryInfo { free, total }) => error.during(format_args!(
                "allocating {bytes} bytes of {what}, with {free} of the device's {total} bytes free"
            )),
            Err(_) => error.during(format_args!("allocating {bytes} bytes of {what}")),
        }
    }
}
