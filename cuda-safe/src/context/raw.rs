//! The driver's context itself, and making it current.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{fmt, mem, ptr};

use cuda_sys::{CUcontext, CUctx_st, CUstreamCaptureMode, Driver};

use crate::device::Device;
use crate::error::{CudaError, CudaResult, ErrorCode, call};
use crate::runtime::driver_version;
use crate::runtime::{self, quietly, when_allowed};
use crate::util::{Handle, lock};

/// Where a stream can stand in for its context, every mapping starts and ends at a multiple of this.
pub(crate) const SMALLEST_PAGE: u64 = 2 << 20;

/// What we must do when we are done with a context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ownership {
    Borrowed,
    Retained,
    Created,
}

/// Keeps a context alive, and none of the state that [`Context`](super::Context) shares, so that
/// what lives inside that state can hold it without a cycle.
pub(crate) struct RawContext {
    pub(super) handle: Handle<CUctx_st>,
    pub(super) device: Device,
    driver: &'static Driver,
    /// The device's granularity, if it could be read.
    page: Option<usize>,
    /// The device's memory in bytes, if that could be read.
    pub(super) total_memory: Option<usize>,
    /// Whether calls on a created stream have worked with no context current.
    streams_suffice: AtomicBool,
    ownership: Mutex<Ownership>,
}

impl RawContext {
    pub(super) fn new(
        driver: &'static Driver,
        raw: CUcontext,
        device: Device,
        ownership: Ownership,
    ) -> Self {
        let page = device.page_of(&device.private_memory()).ok();
        let streams_suffice = driver_version().is_ok_and(|version| version.major >= 13)
            && page.is_some_and(|page| page as u64 >= SMALLEST_PAGE);
        let (handle, ownership) = (Handle::new(raw), Mutex::new(ownership));
        let streams_suffice = streams_suffice.into();
        let total_memory = device.total_memory().ok();
        Self { handle, device, driver, page, total_memory, streams_suffice, ownership }
    }

    pub(super) fn retain_primary(device: &Device) -> CudaResult<Self> {
        let (driver, mut raw) = (runtime::driver()?, ptr::null_mut());
        // SAFETY: the call writes one handle, whose count `self` takes over.
        unsafe { call!(driver.cuDevicePrimaryCtxRetain(&mut raw, device.as_raw())) }?;
        Ok(Self::new(driver, raw, *device, Ownership::Retained))
    }

    /// The granularity of the device's own memory.
    pub(crate) fn page(&self) -> CudaResult<usize> {
        runtime::ensure_usable()?;
        self.page.map_or_else(|| self.device.page_of(&self.device.private_memory()), Ok)
    }

    pub(super) fn ownership(&self) -> std::sync::MutexGuard<'_, Ownership> {
        lock(&self.ownership)
    }

    /// Makes the context current until the guard drops.
    #[inline]
    pub(crate) fn enter(&self) -> CudaResult<Current> {
        self.enter_unless(false)
    }

    /// As [`enter`](Self::enter), but pushes nothing if no context is current and the call
    /// `needs_only_a_stream`. When threads contend, a push costs a sixth of a launch.
    #[inline]
    pub(crate) fn enter_unless(&self, needs_only_a_stream: bool) -> CudaResult<Current> {
        let none_will_do = needs_only_a_stream & self.streams_suffice.load(Relaxed);
        Current::new(self.driver, self.handle.get(), none_will_do)
    }

    /// Makes a call for which [`enter_unless`](Self::enter_unless) may have pushed nothing. No driver
    /// promises to take that, so a refusal is tried again with the context current.
    #[inline(always)]
    pub(crate) fn or_when_current(
        &self,
        call: impl Fn() -> CudaResult<()> + Copy,
    ) -> CudaResult<()> {
        call().or_else(move |error| self.again_when_current(error, &call))
    }

    /// If the call works now, every later one pushes the context.
    #[cold]
    fn again_when_current(
        &self,
        error: CudaError,
        call: &dyn Fn() -> CudaResult<()>,
    ) -> CudaResult<()> {
        use ErrorCode::{InvalidContext, InvalidHandle, InvalidValue};
        if matches!(error.driver_code(), Some(InvalidContext | InvalidHandle | InvalidValue))
            && self.enter().is_ok_and(|current| current.pushed && call().is_ok())
        {
            self.streams_suffice.store(false, Relaxed);
            return Ok(());
        }
        Err(error)
    }

    pub(crate) fn as_raw(&self) -> CUcontext {
        self.handle.get()
    }

    /// As [`enter`](Self::enter), for the calls that would ruin another thread's capture:
    /// allocating, freeing, querying and waiting.
    #[inline]
    pub(crate) fn enter_relaxed(&self) -> CudaResult<Current> {
        self.enter()?.relaxed()
    }

    /// Runs a destructor's driver call with the context current, and logs its failure.
    pub(crate) fn on_drop(
        self: &Arc<Self>,
        doing: &'static str,
        release: impl FnOnce(&Driver) -> CudaResult<()> + Send + 'static,
    ) {
        let context = Arc::clone(self);
        when_allowed(move || _ = quietly(doing, || release(&*context.enter_relaxed()?)));
    }
}

impl Drop for RawContext {
    fn drop(&mut self) {
        let Self { handle, device, driver, .. } = *self;
        let ownership = mem::replace(
            self.ownership.get_mut().unwrap_or_else(|e| e.into_inner()),
            Ownership::Borrowed,
        );
        when_allowed(move || {
            // SAFETY: the count or the context is ours, and everything made in it holds `self`.
            quietly("releasing a context", || unsafe {
                match ownership {
                    Ownership::Borrowed => Ok(()),
                    Ownership::Retained => {
                        call!(driver.cuDevicePrimaryCtxRelease_v2(device.as_raw()))
                    }
                    Ownership::Created => call!(driver.cuCtxDestroy_v2(handle.get())),
                }
            });
        });
    }
}

impl fmt::Debug for RawContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:p} on device {}", self.handle.get(), self.device.ordinal())
    }
}

/// The driver, with a context current if its calls need one. Dropping it puts the caller's state back.
pub(crate) struct Current {
    driver: &'static Driver,
    pushed: bool,
    mode: Option<CUstreamCaptureMode>,
    not_send: PhantomData<*const ()>,
}

impl Current {
    #[inline]
    pub(super) fn new(
        driver: &'static Driver,
        context: CUcontext,
        none_will_do: bool,
    ) -> CudaResult<Self> {
        runtime::ensure_usable()?;
        let mut before = ptr::null_mut();
        // SAFETY: the call writes one handle. It is asked each time: other libraries change it.
        unsafe { call!(driver.cuCtxGetCurrent(&mut before)) }?;
        let pushed = before != context && !(before.is_null() && none_will_do);
        if pushed {
            // SAFETY: the context is alive, and the guard pops it.
            unsafe { call!(driver.cuCtxPushCurrent_v2(context)) }?;
        }
        Ok(Self { driver, pushed, mode: None, not_send: PhantomData })
    }

    #[inline]
    pub(crate) fn relaxed(mut self) -> CudaResult<Self> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the call swaps one value with the thread's own, and the guard swaps it back.
        unsafe { call!(self.cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        self.mode = Some(mode);
        Ok(self)
    }

    fn restore(&self) {
        let driver = self.driver;
        if let Some(mut mode) = self.mode {
            // SAFETY: the mode is the one that this thread had.
            quietly("restoring the capture mode", || unsafe {
                call!(driver.cuThreadExchangeStreamCaptureMode(&mut mode))
            });
        }
        if self.pushed {
            // SAFETY: guards nest on one thread, so the top of its stack is ours.
            quietly("restoring the current context", || unsafe {
                call!(driver.cuCtxPopCurrent_v2(&mut ptr::null_mut()))
            });
        }
    }

    /// The guard for a context that the driver has just pushed for us.
    pub(super) fn pushed(driver: &'static Driver) -> Self {
        Self { driver, pushed: true, mode: None, not_send: PhantomData }
    }
}

impl Deref for Current {
    type Target = Driver;

    #[inline]
    fn deref(&self) -> &Driver {
        self.driver
    }
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        if self.pushed || self.mode.is_some() {
            self.restore();
        }
    }
}
