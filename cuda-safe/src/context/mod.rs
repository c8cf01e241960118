//! Contexts, and the state that all wrappers of one context share.

mod config;
mod device_pool;
mod event;
mod green;
pub(crate) mod ledger;
mod memory;
mod peer;
mod pool;
mod primary;
mod profiler;
mod raw;
mod release;

use std::any::Any;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::{fmt, mem, ptr};

use cuda_sys::CUcontext;

pub use config::{CacheConfig, ContextFlags, Limit, SharedMemoryConfig};
pub use device_pool::DevicePool;
pub(crate) use event::RawEvent;
pub use green::{GreenContext, GreenSplit};
pub(crate) use green::{RawGreen, Share};
pub use memory::MemoryInfo;
pub(crate) use memory::{Cache, Patience};
use peer::Peers;
pub use pool::PoolUsage;
pub(crate) use pool::RawPool;
pub use primary::PrimaryContextState;
pub use profiler::ProfilerGuard;
use raw::Ownership;
pub(crate) use raw::{Current, RawContext, SMALLEST_PAGE};
pub(crate) use release::{Block, BlockKind, Cost, MOST_BLOCK_BYTES, PutOff, Release};

use crate::device::Device;
use crate::error::{CudaResult, call, refuse};
use crate::runtime::{driver, ensure_usable, when_allowed};
use crate::util::{Locals, lock};

/// The shared state of each wrapped context, by the context's address.
static WRAPPED: Mutex<Vec<(usize, Weak<Shared>)>> = Mutex::new(Vec::new());

/// A GPU's address space and the work in it: a cheap handle to clone and share.
///
/// Everything made from a context keeps it alive. Each call makes it current if need be and puts
/// the caller's back, so there is nothing to bind. The drop of the last thing that holds it waits
/// for the work that uses its memory.
#[derive(Clone)]
#[doc(alias = "CUcontext", alias = "cuCtxDestroy", alias = "cuDevicePrimaryCtxRelease")]
pub struct Context(Arc<Shared>);

struct Shared {
    raw: Arc<RawContext>,
    pool: OnceLock<Option<Arc<RawPool>>>,
    caches: Mutex<Vec<Weak<dyn Cache>>>,
    put_off: Arc<PutOff>,
    peers: Peers,
    locals: Locals,
}

impl Context {
    /// The device's primary context, which cuBLAS, PyTorch and others share. Prefer it.
    #[doc(alias = "cuDevicePrimaryCtxRetain")]
    pub fn primary(device: &Device) -> CudaResult<Self> {
        ensure_usable()?;
        let _no_reset = primary::hold_off_resets();
        RawContext::retain_primary(device).map(Self::share)
    }

    /// A context of its own, with memory that other contexts can't use.
    #[doc(alias = "cuCtxCreate")]
    pub fn new(device: &Device, flags: ContextFlags) -> CudaResult<Self> {
        let bits = flags.checked_bits()?;
        let (driver, mut raw) = (driver()?, ptr::null_mut());
        // SAFETY: the call writes one handle, which the `RawContext` takes over.
        unsafe { call!(driver.cuCtxCreate_v2(&mut raw, bits, device.as_raw())) }?;
        drop(Current::pushed(driver));
        Ok(Self::share(RawContext::new(driver, raw, *device, Ownership::Created)))
    }

    /// Wraps a context that someone else owns.
    ///
    /// # Safety
    ///
    /// `raw` is a context that outlives the wrapper, everything made from it, and any buffer
    /// of another context that its streams have used.
    pub unsafe fn borrow_raw(raw: CUcontext) -> CudaResult<Self> {
        Self::wrap(raw, Ownership::Borrowed)
    }

    /// Takes over a context, to destroy it on the last drop. After an error it is still the
    /// caller's.
    ///
    /// # Safety
    ///
    /// `raw` came from `cuCtxCreate`, and nothing else will destroy it.
    pub unsafe fn from_raw(raw: CUcontext) -> CudaResult<Self> {
        Self::wrap(raw, Ownership::Created)
    }

    /// Hands the duty to destroy the context (or to release it once, if it is primary) to the
    /// caller. From here on it counts as [borrowed](Self::borrow_raw), by every wrapper.
    pub fn into_raw(self) -> CUcontext {
        *self.0.raw.ownership() = Ownership::Borrowed;
        self.as_raw()
    }

    /// The driver's handle.
    pub fn as_raw(&self) -> CUcontext {
        self.0.raw.handle.get()
    }

    /// The GPU that it is on.
    #[doc(alias = "cuCtxGetDevice")]
    pub fn device(&self) -> Device {
        self.0.raw.device
    }

    /// Runs `work` with this context current on the thread, for raw calls that need one.
    #[doc(alias = "cuCtxPushCurrent", alias = "cuCtxSetCurrent")]
    pub fn with_current<R>(&self, work: impl FnOnce() -> R) -> CudaResult<R> {
        let _current = self.raw().enter()?;
        Ok(work())
    }

    #[inline]
    pub(crate) fn raw(&self) -> &Arc<RawContext> {
        &self.0.raw
    }

    /// The context's one `T`, for a higher layer's state. It must hold no `Context`.
    #[inline]
    pub(crate) fn local<T: Any + Default + Send + Sync>(&self) -> &T {
        self.locals().get().unwrap_or_else(|| self.locals().insert(T::default()))
    }

    #[inline]
    pub(crate) fn locals(&self) -> &Locals {
        &self.0.locals
    }

    fn wrap(raw: CUcontext, ownership: Ownership) -> CudaResult<Self> {
        if raw.is_null() {
            refuse!(InvalidContext, "the context's handle is null");
        }
        let (driver, mut device) = (driver()?, 0);
        let current = Current::new(driver, raw, false)?;
        // SAFETY: the call writes one handle.
        unsafe { call!(current.cuCtxGetDevice(&mut device)) }?;
        Ok(Self::share(RawContext::new(driver, raw, Device::from_raw(device)?, ownership)))
    }

    /// Joins the wrappers that the context already has, or becomes its first.
    fn share(raw: RawContext) -> Self {
        let address = raw.handle.get().addr();
        let mut wrapped = lock(&WRAPPED);
        wrapped.retain(|(_, shared)| shared.strong_count() > 0);
        let mut same = wrapped.iter().filter(|(other, _)| *other == address);
        if let Some(shared) = same.find_map(|(_, shared)| shared.upgrade()) {
            drop(wrapped);
            // Whichever of the two is left with a spare count releases it.
            let mut ownership = shared.raw.ownership();
            if *ownership != Ownership::Retained && *raw.ownership() != Ownership::Borrowed {
                *ownership = mem::replace(&mut *raw.ownership(), Ownership::Borrowed);
            }
            drop(ownership);
            return Self(shared);
        }
        let raw = Arc::new(raw);
        let shared = Arc::new(Shared {
            pool: OnceLock::new(),
            caches: Mutex::default(),
            put_off: PutOff::new(&raw),
            peers: Peers::default(),
            locals: Locals::default(),
            raw,
        });
        primary::note_held(&shared.raw);
        wrapped.push((address, Arc::downgrade(&shared)));
        Self(shared)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let (put_off, pool) = (Arc::clone(&self.put_off), self.pool.take());
        let locals = mem::take(&mut self.locals);
        when_allowed(move || {
            drop(locals);
            _ = put_off.free_all();
            drop(pool);
        });
    }
}

/// Two handles are equal when they wrap the same context.
impl PartialEq for Context {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(self.raw()).finish()
    }
}
