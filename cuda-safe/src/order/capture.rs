//! The hook for a capture: while a thread has one, all that it queues goes there. Captured work
//! doesn't run, so it takes no turn and enters no record.

use std::any::Any;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use cuda_sys::{CUdeviceptr, Driver};

use super::{Queue, Resource, Use};
use crate::context::{Context, RawEvent};
use crate::error::{CudaResult, refuse};

thread_local! {
    // Neither has a destructor, so both can be used from other thread-locals' destructors.
    static CAPTURING: Cell<bool> = const { Cell::new(false) };
    static CAPTURE: Cell<ManuallyDrop<Option<Box<dyn Capture>>>> =
        const { Cell::new(ManuallyDrop::new(None)) };
}

pub(crate) trait Capture: Any {
    /// The captured form of [`Queue::submit`].
    fn submit(
        &mut self,
        stream: (&Arc<Queue>, &Context),
        uses: &[Use<'_>],
        work: &mut dyn FnMut(&Driver) -> CudaResult<()>,
    ) -> CudaResult<()>;

    /// The memory of a new buffer, and its address, unless it is to be an ordinary allocation.
    fn allocate(
        &mut self,
        stream: (&Arc<Queue>, &Context),
        bytes: usize,
    ) -> CudaResult<Option<(Arc<dyn Resource>, CUdeviceptr)>>;

    /// Whether the use is of a buffer that it has allocated, and that only it can use so far.
    fn owns(&self, used: &Use<'_>) -> bool;

    /// A launch has a priority of its own.
    fn note_priority(&mut self);

    fn record(&mut self, stream: (&Arc<Queue>, &Context), event: &Arc<RawEvent>) -> CudaResult<()>;

    fn wait(&mut self, stream: (&Arc<Queue>, &Context), event: &Arc<RawEvent>) -> CudaResult<()>;

    /// Refuses the host bytes that the capture has used, since that work hasn't been queued.
    fn ensure_unused(&self, used: Use<'_>) -> CudaResult<()>;

    /// Likewise an event that it has recorded.
    fn ensure_unrecorded(&self, event: &RawEvent) -> CudaResult<()>;
}

/// This thread is capturing for as long as it lives.
pub(crate) struct CaptureScope(());

impl CaptureScope {
    pub(crate) fn begin(capture: impl Capture) -> Self {
        CAPTURE.set(ManuallyDrop::new(Some(Box::new(capture))));
        CAPTURING.set(true);
        Self(())
    }

    /// Gives the capture back.
    pub(crate) fn end<C: Capture>(self) -> Option<Box<C>> {
        (take()? as Box<dyn Any>).downcast().ok()
    }
}

impl Drop for CaptureScope {
    fn drop(&mut self) {
        CAPTURING.set(false);
        drop(take());
    }
}

fn take() -> Option<Box<dyn Capture>> {
    ManuallyDrop::into_inner(CAPTURE.take())
}

#[inline]
pub(crate) fn is_capturing() -> bool {
    CAPTURING.get()
}

/// Refuses `what` on a thread that is capturing.
#[inline]
pub(crate) fn refuse_in_capture(what: &str) -> CudaResult<()> {
    if is_capturing() {
        refuse!(StreamCaptureUnsupported, "{what} can't be captured: do it outside the capture");
    }
    Ok(())
}

/// Runs `work` on this thread's capture, if there is one.
#[inline]
pub(crate) fn if_capturing<R>(
    work: impl FnOnce(&mut dyn Capture) -> CudaResult<R>,
) -> Option<CudaResult<R>> {
    is_capturing().then(|| with_capture(work))
}

#[cold]
pub(super) fn with_capture<R>(
    work: impl FnOnce(&mut dyn Capture) -> CudaResult<R>,
) -> CudaResult<R> {
    let mut lent = scopeguard::guard(take(), |capture| CAPTURE.set(ManuallyDrop::new(capture)));
    match &mut *lent {
        Some(capture) => work(&mut **capture),
        None => {
            refuse!(NotPermitted, "cuda-safe can't be called from inside work that it captures")
        }
    }
}
