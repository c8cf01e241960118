//! Streams, events, and the ordering of work across them.

mod callback;
mod capture;
mod check;
mod completion;
mod event;
mod footprint;
mod green;
mod hazards;
mod host;
mod internal;
mod lease;
mod order;
mod raw_graph;
mod record;
mod release;
mod resource;
mod spare;
mod timeline;
mod turn;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::{fmt, ptr};

use cuda_sys::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUstream};

pub(crate) use capture::{is_capturing, refuse_in_capture};
pub use completion::Completion;
pub use event::Event;
pub(crate) use footprint::Footprint;
pub use green::{GreenContext, GreenSplit};
pub(crate) use hazards::{Hazards, Step};
pub(crate) use host::host_function;
pub(crate) use internal::IdleStreams;
pub(crate) use raw_graph::RawGraph;
pub(crate) use record::{Access, Record};
pub(crate) use release::keeper;
pub use resource::Use;
pub(crate) use resource::{Resource, disown, sole};
pub(crate) use timeline::{Point, Timeline};
pub(crate) use turn::Turn;

use crate::context::Context;
use crate::error::{CudaResult, call, is_ready, refuse};

/// A queue of work for the GPU: a cheap handle to clone and share.
///
/// Work on one stream runs in order. Work on different streams may overlap, except that each use
/// of a buffer waits for the earlier uses that it conflicts with. Dropping a stream doesn't wait
/// for its work, or cancel it.
#[derive(Clone)]
#[doc(alias = "CUstream", alias = "cuStreamDestroy")]
pub struct Stream {
    timeline: Arc<Timeline>,
    /// The green context that it is on, if it is on one.
    green: Option<Arc<dyn Resource>>,
    context: Context,
}

impl Stream {
    /// A stream of the default priority. It doesn't synchronise with the legacy default stream.
    #[doc(alias = "cuStreamCreate")]
    pub fn new(context: &Context) -> CudaResult<Self> {
        Self::with_priority(context, 0)
    }

    /// A stream whose kernels go before those of streams with a higher number. The driver clamps
    /// `priority` to [`Context::stream_priorities`].
    #[doc(alias = "cuStreamCreateWithPriority")]
    pub fn with_priority(context: &Context, priority: i32) -> CudaResult<Self> {
        Ok(Self::of(context, Timeline::create(context.raw(), priority)?))
    }

    /// Wraps a stream that someone else owns, or the legacy default stream. Each operation on it
    /// records an event, so the buffers that it touches stay usable after it is destroyed.
    ///
    /// # Safety
    ///
    /// `raw` is a stream that outlives the wrapper and its clones.
    pub unsafe fn borrow_raw(context: &Context, raw: CUstream) -> CudaResult<Self> {
        Self::wrap(context, raw, false)
    }

    /// Takes over a stream, to destroy it when nothing needs it. After an error it is still the
    /// caller's.
    ///
    /// # Safety
    ///
    /// `raw` came from `cuStreamCreate`, and nothing else will destroy or capture it.
    pub unsafe fn from_raw(context: &Context, raw: CUstream) -> CudaResult<Self> {
        Self::wrap(context, raw, true)
    }

    fn wrap(context: &Context, raw: CUstream, owned: bool) -> CudaResult<Self> {
        if raw == CU_STREAM_PER_THREAD {
            refuse!(InvalidHandle, "the per-thread handle names a different stream on each thread");
        }
        let (current, mut owner) = (context.raw().enter()?, ptr::null_mut());
        // SAFETY: our callers vouch for the stream, and the call writes one handle.
        unsafe { call!(current.cuStreamGetCtx(raw, &mut owner)) }?;
        if owner != context.as_raw() {
            refuse!(InvalidContext, "the stream is of the context {owner:p}, not of {context:?}");
        }
        Ok(Self::of(context, Timeline::wrap(context.raw(), None, raw, owned)))
    }

    fn of(context: &Context, timeline: Arc<Timeline>) -> Self {
        Self { timeline, green: None, context: context.clone() }
    }

    /// Hands the stream to the caller. From here on it counts as [borrowed](Self::borrow_raw), by
    /// any clones. A stream of a [`GreenContext`] is refused, since it would outlive that.
    pub fn into_raw(self) -> CudaResult<CUstream> {
        if self.green.is_some() {
            refuse!(NotSupported, "a green context's stream can't be given away: use `as_raw`");
        }
        self.timeline.disown()?;
        Ok(self.as_raw())
    }

    /// The driver's handle. To use buffers with it, go through [`enqueue`](Self::enqueue).
    #[inline]
    pub fn as_raw(&self) -> CUstream {
        self.timeline.as_raw()
    }

    /// The context that it belongs to.
    #[doc(alias = "cuStreamGetCtx")]
    #[inline]
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Its priority: lower goes first.
    #[doc(alias = "cuStreamGetPriority")]
    pub fn priority(&self) -> CudaResult<i32> {
        let (current, mut priority) = (self.context.raw().enter()?, 0);
        // SAFETY: the stream is alive, and the call writes one integer.
        unsafe { call!(current.cuStreamGetPriority(self.as_raw(), &mut priority)) }?;
        Ok(priority)
    }

    /// Waits for all that has been queued on it. It is refused while the stream is being captured.
    #[doc(alias = "cuStreamSynchronize")]
    pub fn synchronize(&self) -> CudaResult<()> {
        self.timeline.observe(|| self.timeline.synchronize())
    }

    /// Whether all that has been queued on it has ended.
    #[doc(alias = "cuStreamQuery")]
    pub fn is_idle(&self) -> CudaResult<bool> {
        let current = self.context.raw().enter_relaxed()?;
        // SAFETY: the stream is alive.
        self.timeline
            .observe(|| is_ready(unsafe { current.cuStreamQuery(self.as_raw()) }, "cuStreamQuery"))
    }

    /// Whether work that this thread queues on it now would go into a [capture](Self::capture). A
    /// wrapper whose work needs something that no graph can keep asks this, and refuses.
    #[doc(alias = "cuStreamIsCapturing")]
    pub fn is_capturing(&self) -> bool {
        is_capturing()
    }

    pub(crate) fn is_legacy(&self) -> bool {
        self.as_raw().is_null() || self.as_raw() == CU_STREAM_LEGACY
    }

    /// Waits for what this crate has queued on it, with no call if that is known to have ended.
    #[inline]
    pub(crate) fn drain(&self) -> CudaResult<()> {
        self.timeline.drain()
    }
}

impl Context {
    /// The priorities that streams can have, from the most urgent to the least.
    #[doc(alias = "cuCtxGetStreamPriorityRange")]
    pub fn stream_priorities(&self) -> CudaResult<RangeInclusive<i32>> {
        let (current, mut least, mut greatest) = (self.raw().enter()?, 0, 0);
        // SAFETY: the call writes two integers.
        unsafe { call!(current.cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }?;
        Ok(greatest..=least)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:p} in {:?})", self.as_raw(), self.context)
    }
}
