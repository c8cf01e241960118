//! The driver's event, which streams, graphs and the caller's `Event` build on.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cuda_sys::{CUevent, CUevent_flags, CUevent_st, CUstream, Driver};

use super::RawContext;
use crate::error::{CudaResult, call, is_ready};
use crate::util::Handle;

pub(crate) struct RawEvent {
    handle: Handle<CUevent_st>,
    context: Arc<RawContext>,
    owned: AtomicBool,
}

impl RawEvent {
    /// An event that keeps no time.
    pub(crate) fn new(context: &Arc<RawContext>) -> CudaResult<Self> {
        Self::with_flags(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    pub(crate) fn with_flags(context: &Arc<RawContext>, flags: CUevent_flags) -> CudaResult<Self> {
        let (current, mut raw) = (context.enter()?, ptr::null_mut());
        // SAFETY: the call writes one handle, of an event that is then ours alone.
        unsafe { call!(current.cuEventCreate(&mut raw, flags.0)).map(|()| Self::own(context, raw)) }
    }

    /// # Safety
    ///
    /// `raw` is an event of `context`, and nothing else will destroy it.
    pub(crate) unsafe fn own(context: &Arc<RawContext>, raw: CUevent) -> Self {
        Self { handle: Handle::new(raw), context: Arc::clone(context), owned: true.into() }
    }

    pub(crate) fn disown(&self) {
        self.owned.store(false, Relaxed);
    }

    pub(crate) fn as_raw(&self) -> CUevent {
        self.handle.get()
    }

    /// Sets it to the end of what `stream` has now.
    ///
    /// # Safety
    ///
    /// The stream is alive.
    pub(crate) unsafe fn record(&self, driver: &Driver, stream: CUstream) -> CudaResult<()> {
        // SAFETY: both are alive.
        unsafe { call!(driver.cuEventRecord(self.as_raw(), stream)) }
    }

    /// Makes the later work of `stream` wait for it.
    ///
    /// # Safety
    ///
    /// The stream is alive.
    pub(crate) unsafe fn precede(&self, driver: &Driver, stream: CUstream) -> CudaResult<()> {
        // SAFETY: both are alive.
        unsafe { call!(driver.cuStreamWaitEvent(stream, self.as_raw(), 0)) }
    }

    pub(crate) fn is_complete(&self) -> CudaResult<bool> {
        let current = self.context.enter_relaxed()?;
        // SAFETY: the event is alive.
        is_ready(unsafe { current.cuEventQuery(self.as_raw()) }, "cuEventQuery")
    }

    pub(crate) fn synchronize(&self) -> CudaResult<()> {
        let current = self.context.enter_relaxed()?;
        // SAFETY: the event is alive.
        unsafe { call!(current.cuEventSynchronize(self.as_raw())) }
    }
}

impl Drop for RawEvent {
    fn drop(&mut self) {
        if *self.owned.get_mut() {
            let event = self.handle;
            // SAFETY: the event is ours, and the driver keeps it for the waits already queued.
            self.context.on_drop("destroying an event", move |driver| unsafe {
                call!(driver.cuEventDestroy_v2(event.get()))
            });
        }
    }
}
