//! Pools of the caller's own.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cuda_sys::{CUmemAllocationHandleType, CUmemoryPool};

use super::frees::Frees;
use crate::context::{Cache, Context, Cost, Patience, PoolUsage, RawPool, Release};
use crate::error::{CudaResult, refuse};
use crate::runtime::{ensure_usable, when_allowed};
use crate::util::lock;

/// Device memory that is counted, limited and trimmed apart from the context's own pool: a cheap
/// handle to clone and share. Its buffers keep it alive.
///
/// ```no_run
/// # use cuda_safe::{MemoryPool, prelude::*};
/// # fn run(stream: &Stream) -> CudaResult<()> {
/// let pool = MemoryPool::new(stream.context())?;
/// pool.set_limit(1 << 30);
/// let scratch = DeviceBuffer::<f32>::alloc_in(&pool, stream, 1000)?;
/// println!("{:?}", pool.usage()?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "CUmemoryPool", alias = "cuMemPoolDestroy")]
pub struct MemoryPool(Arc<Shared>);

// No panic leaves its state half changed.
impl UnwindSafe for MemoryPool {}
impl RefUnwindSafe for MemoryPool {}

struct Shared {
    frees: Arc<Frees>,
    limit: AtomicUsize,
    charged: AtomicUsize,
    context: Context,
}

/// One buffer's bytes, which count against a pool's limit until this is dropped.
pub(super) struct Charge {
    pub(super) pool: MemoryPool,
    bytes: usize,
}

impl MemoryPool {
    /// A pool with no limit, which keeps what is freed. Some virtual GPUs can't have one.
    #[doc(alias = "cuMemPoolCreate")]
    pub fn new(context: &Context) -> CudaResult<Self> {
        Self::with_handles(context, CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE)
    }

    pub(super) fn with_handles(
        context: &Context,
        handles: CUmemAllocationHandleType,
    ) -> CudaResult<Self> {
        let (limit, charged) = (AtomicUsize::new(usize::MAX), AtomicUsize::new(0));
        ensure_usable()?;
        let frees = Frees::of(context)?.sibling(context, RawPool::new(context.raw(), handles)?);
        Ok(Self(Arc::new(Shared { frees, limit, charged, context: context.clone() })))
    }

    /// Refuses allocations that would put more than `bytes` in its buffers at once. Buffers that
    /// exist are left alone.
    pub fn set_limit(&self, bytes: usize) {
        self.0.limit.store(bytes, Relaxed);
    }

    /// Lets the driver take back unused memory at each synchronisation, for as long as the pool
    /// has more than `bytes`. Taking it again makes an allocation about fifty times dearer.
    #[doc(alias = "cuMemPoolSetAttribute")]
    pub fn set_release_threshold(&self, bytes: usize) -> CudaResult<()> {
        self.0.frees.pool.set_release_threshold(bytes as u64)
    }

    /// Its figures. They need CUDA 11.3.
    #[doc(alias = "cuMemPoolGetAttribute")]
    pub fn usage(&self) -> CudaResult<PoolUsage> {
        self.0.frees.pool.usage()
    }

    /// Starts its high-water figures afresh. It needs CUDA 11.3.
    pub fn reset_peaks(&self) -> CudaResult<()> {
        self.0.frees.pool.reset_peaks()
    }

    /// Gives the driver back its unused memory, down to about `keep` bytes in all. It waits for the
    /// work that still uses dropped buffers. [`Context::trim`] trims every pool.
    #[doc(alias = "cuMemPoolTrimTo")]
    pub fn trim(&self, keep: usize) -> CudaResult<()> {
        ensure_usable().and_then(|()| self.0.frees.collect(Patience::MayWait))?;
        self.0.frees.pool.trim_to(keep)
    }

    /// As [`Context::grant_peer_access`], for the buffers of this pool and no others.
    #[doc(alias = "cuMemPoolSetAccess")]
    pub fn grant_peer_access(&self, peer: &Context) -> CudaResult<()> {
        self.0.frees.pool.open_to(peer)
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The driver's handle.
    pub fn as_raw(&self) -> CUmemoryPool {
        self.0.frees.pool.as_raw()
    }

    pub(super) fn frees(&self) -> &Frees {
        &self.0.frees
    }

    pub(super) fn charge(&self, bytes: usize) -> CudaResult<Charge> {
        let limit = self.0.limit.load(Relaxed);
        let within = |charged: usize| charged.checked_add(bytes).filter(|&sum| sum <= limit);
        if let Err(charged) = self.0.charged.fetch_update(Relaxed, Relaxed, within) {
            let left = limit.saturating_sub(charged);
            refuse!(
                OutOfMemory,
                "the buffer needs {bytes} bytes, and the pool's limit of {limit} has only {left} \
                 left: its other buffers hold {charged}"
            );
        }
        Ok(Charge { pool: self.clone(), bytes })
    }
}

/// Dropped pools that can't be destroyed yet, since memory was taken out of them by raw calls.
#[derive(Default)]
struct Orphans(Mutex<Vec<Arc<Frees>>>);

impl Orphans {
    fn of(context: &Context) -> &Arc<Self> {
        let new = || context.locals().insert(context.add_cache(Self::default()));
        context.locals().get().unwrap_or_else(new)
    }

    /// Lets the pool be destroyed if it is empty, and else keeps it.
    fn adopt(&self, frees: Arc<Frees>) {
        let emptied = frees.collect(Patience::None).and_then(|()| frees.pool.empty());
        if !emptied.unwrap_or(false) {
            lock(&self.0).push(frees);
        }
    }
}

impl Cache for Orphans {
    fn trim(&self, _: &Context, _: Patience) -> CudaResult<()> {
        let orphans = std::mem::take(&mut *lock(&self.0));
        orphans.into_iter().for_each(|frees| self.adopt(frees));
        Ok(())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let (context, frees) = (self.context.clone(), Arc::clone(&self.frees));
        when_allowed(move || {
            let (work, orphans) = (frees.work(), Arc::clone(Orphans::of(&context)));
            context.retire(work, Release::once(Cost::Nothing, move || orphans.adopt(frees)));
        });
    }
}

impl Charge {
    pub(super) fn is_open_to(&self, peer: &Context) -> bool {
        self.pool.0.frees.pool.peers.has(peer)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.pool.0.charged.fetch_sub(self.bytes, Relaxed);
    }
}

impl fmt::Debug for MemoryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MemoryPool({:p} in {:?})", self.as_raw(), self.context())
    }
}
