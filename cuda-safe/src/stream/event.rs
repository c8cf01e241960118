//! Events of the caller's own, for timing and for ordering that no buffer carries.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, iter, ptr};

use cuda_sys::{CUevent, CUevent_flags, CUipcEventHandle};

use super::Stream;
use crate::context::{Context, RawEvent};
use crate::error::{CudaResult, ErrorCode, call, refuse};
use crate::order::{Op, Point, if_capturing, note_wait};
use crate::runtime::{ensure_unpoisoned, ensure_usable};
use crate::util::lock;

/// A place in a stream, set by [`Stream::record`]. Buffers order themselves and need none.
///
/// ```no_run
/// # use cuda_safe::prelude::*;
/// # fn time(stream: &Stream, buffer: &mut DeviceBuffer<f32>) -> CudaResult<()> {
/// let (start, end) = (Event::with_timing(stream.context())?, Event::with_timing(stream.context())?);
/// stream.record(&start)?;
/// stream.fill(buffer, 1.0)?;
/// stream.record(&end)?;
/// println!("{:?}", end.elapsed_since(&start)?);
/// # Ok(()) }
/// ```
#[doc(alias = "CUevent", alias = "cuEventDestroy")]
pub struct Event {
    /// With the operation that recorded it last, outside a capture.
    setting: Mutex<(Arc<Setting>, Option<Point>)>,
    flags: CUevent_flags,
    context: Context,
}

/// The driver's event. While a future has it, a new record goes to another, unless it is exposed.
pub(super) struct Setting {
    pub(super) raw: Arc<RawEvent>,
    /// Whether a graph, another process or the caller has the handle, and may record it unseen.
    is_exposed: AtomicBool,
}

impl Setting {
    fn new(raw: RawEvent, is_exposed: bool) -> Arc<Self> {
        Arc::new(Self { raw: Arc::new(raw), is_exposed: is_exposed.into() })
    }

    pub(super) fn is_exposed(&self) -> bool {
        self.is_exposed.load(SeqCst)
    }
}

impl Event {
    /// An event that keeps no time, which is the cheaper kind.
    #[doc(alias = "cuEventCreate")]
    pub fn new(context: &Context) -> CudaResult<Self> {
        Self::create(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    /// An event for [`elapsed_since`](Self::elapsed_since).
    pub fn with_timing(context: &Context) -> CudaResult<Self> {
        Self::create(context, CUevent_flags::CU_EVENT_DEFAULT)
    }

    /// An event that can be [exported](Self::export) to another process. It keeps no time.
    pub fn interprocess(context: &Context) -> CudaResult<Self> {
        let flags =
            CUevent_flags::CU_EVENT_INTERPROCESS.0 | CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
        Self::create(context, CUevent_flags(flags))
    }

    /// The bytes by which another process [imports](Self::import) an interprocess event. Either
    /// side can then record it or wait for it.
    #[doc(alias = "cuIpcGetEventHandle")]
    pub fn export(&self) -> CudaResult<[u8; 64]> {
        let (current, mut handle) =
            (self.context.raw().enter_relaxed()?, CUipcEventHandle { reserved: [0; 64] });
        // SAFETY: the event is alive, and the call writes one handle.
        unsafe { call!(current.cuIpcGetEventHandle(&mut handle, self.as_raw())) }
            .map_err(|error| error.during("exporting an event, which must be `interprocess`"))?;
        Ok(bytemuck::cast(handle.reserved))
    }

    /// The event that another process [exported](Self::export).
    ///
    /// # Safety
    ///
    /// `handle` is what `export` gave, and that event outlives every use of this one.
    #[doc(alias = "cuIpcOpenEventHandle")]
    pub unsafe fn import(context: &Context, handle: [u8; 64]) -> CudaResult<Self> {
        let (current, mut raw) = (context.raw().enter_relaxed()?, ptr::null_mut());
        let handle = CUipcEventHandle { reserved: bytemuck::cast(handle) };
        // SAFETY: the caller vouches for the handle, and the event that we get is ours to destroy.
        unsafe {
            call!(current.cuIpcOpenEventHandle(&mut raw, handle)).map_err(|error| {
                error.during("importing an event, which must be another process's")
            })?;
            Ok(Self::from_raw(context, raw))
        }
    }

    fn create(context: &Context, flags: CUevent_flags) -> CudaResult<Self> {
        let setting = Setting::new(RawEvent::with_flags(context.raw(), flags)?, false);
        Ok(Self { setting: Mutex::new((setting, None)), flags, context: context.clone() })
    }

    /// Takes over an event, to destroy it on drop.
    ///
    /// # Safety
    ///
    /// `raw` is an event of `context`, and nothing else will destroy it.
    pub unsafe fn from_raw(context: &Context, raw: CUevent) -> Self {
        // SAFETY: the contract is the same.
        let setting = Setting::new(unsafe { RawEvent::own(context.raw(), raw) }, true);
        let flags = CUevent_flags::CU_EVENT_DEFAULT;
        Self { setting: Mutex::new((setting, None)), flags, context: context.clone() }
    }

    /// Hands the event to the caller, who must destroy it after any graph that uses it and before
    /// its context ends.
    pub fn into_raw(self) -> CUevent {
        self.expose().disown();
        self.as_raw()
    }

    /// The driver's handle.
    pub fn as_raw(&self) -> CUevent {
        self.expose().as_raw()
    }

    /// The driver's event, which stays the same from now on.
    fn expose(&self) -> Arc<RawEvent> {
        let setting = &lock(&self.setting).0;
        setting.is_exposed.store(true, SeqCst);
        Arc::clone(&setting.raw)
    }

    /// The driver's event, for one call.
    fn raw(&self) -> Arc<RawEvent> {
        Arc::clone(&lock(&self.setting).0.raw)
    }

    /// Until it is exposed, the setting stays as it is for as long as the caller has it.
    pub(super) fn last_record(&self) -> (Arc<Setting>, Option<Point>) {
        lock(&self.setting).clone()
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Whether the work before it has ended. An event that was never recorded has.
    #[doc(alias = "cuEventQuery")]
    pub fn is_complete(&self) -> CudaResult<bool> {
        let is_complete = self.observable()?.is_complete()?;
        ensure_unpoisoned().map(|()| is_complete)
    }

    /// Waits for the work before it.
    #[doc(alias = "cuEventSynchronize")]
    pub fn synchronize(&self) -> CudaResult<()> {
        note_wait();
        self.observable()?.synchronize().and_then(|()| ensure_unpoisoned())
    }

    /// Waits for both events, and gives the GPU's time from `start` to this one.
    #[doc(alias = "cuEventElapsedTime")]
    pub fn elapsed_since(&self, start: &Self) -> CudaResult<Duration> {
        note_wait();
        let (start, end) = (start.observable()?, self.observable()?);
        start.synchronize().and_then(|()| end.synchronize())?;
        let (current, mut ms) = (self.context.raw().enter_relaxed()?, 0.0);
        // SAFETY: both events are alive, and the call writes one float.
        match unsafe { call!(current.cuEventElapsedTime(&mut ms, start.as_raw(), end.as_raw())) } {
            Err(error) if error.driver_code() == Some(ErrorCode::InvalidHandle) => Err(error
                .during("timing needs two recorded events of one context, made by `with_timing`")),
            Err(error) => Err(error),
            Ok(()) => match Duration::try_from_secs_f64(f64::from(ms) / 1e3) {
                Ok(elapsed) => Ok(elapsed),
                Err(_) => refuse!(
                    InvalidValue,
                    "the start came {} ms after the end: give `elapsed_since` the earlier event",
                    -ms
                ),
            },
        }
    }

    fn observable(&self) -> CudaResult<Arc<RawEvent>> {
        let raw = ensure_usable().map(|()| self.raw())?;
        if_capturing(|capture| capture.ensure_unrecorded(&raw)).unwrap_or(Ok(())).map(|()| raw)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event({:p} in {:?})", self.raw().as_raw(), self.context)
    }
}

impl Stream {
    /// Sets `event` to the end of what has been queued here so far. In a capture, each replay does.
    #[doc(alias = "cuEventRecord")]
    pub fn record(&self, event: &Event) -> CudaResult<()> {
        if event.context != self.context {
            refuse!(InvalidContext, "a stream can only record an event of its own context");
        }
        ensure_usable()?;
        if_capturing(|capture| capture.record((&self.queue, &self.context), &event.expose()))
            .unwrap_or_else(|| {
                self.submit(Op::Plain, iter::empty(), |driver| {
                    let mut last = lock(&event.setting);
                    let setting = match Arc::strong_count(&last.0) > 1 && !last.0.is_exposed() {
                        true => Setting::new(
                            RawEvent::with_flags(self.context.raw(), event.flags)?,
                            false,
                        ),
                        false => Arc::clone(&last.0),
                    };
                    // SAFETY: the stream is alive.
                    unsafe { setting.raw.record(driver, self.as_raw()) }?;
                    *last = (setting, Some(self.queue.present()));
                    Ok(())
                })
            })
    }

    /// Makes later work here wait, on the device, for `event` as it is now set. In a capture that
    /// hasn't recorded the event, each replay waits for it as it is then set.
    #[doc(alias = "cuStreamWaitEvent")]
    pub fn wait(&self, event: &Event) -> CudaResult<()> {
        ensure_usable()?;
        if_capturing(|capture| capture.wait((&self.queue, &self.context), &event.expose()))
            .unwrap_or_else(|| {
                // SAFETY: the stream is alive.
                self.submit(Op::Blocking, iter::empty(), |driver| unsafe {
                    event.raw().precede(driver, self.as_raw())
                })
            })
    }
}
