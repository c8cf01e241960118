//! Streams, events, host closures and futures.

mod check;
mod completion;
mod event;
mod host;
mod internal;
#[cfg(feature = "nvtx")]
mod names;
mod polling;
mod several;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::{fmt, iter, ptr};

use cuda_sys::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUstream, Driver};

pub use completion::Completion;
pub use event::Event;
pub(crate) use host::host_function;

use crate::context::{Context, GreenContext, Share};
use crate::error::{CudaResult, Obstacle, call, refuse};
use crate::order::{Op, Pending, Queue, Use, is_capturing};
use crate::runtime::{Restriction, ensure_unpoisoned};

/// A queue of work for the GPU: a cheap handle to clone and share.
///
/// Work on one stream runs in order. Work on different streams may overlap, except that each use
/// of a buffer waits for the earlier uses that it conflicts with. Dropping a stream doesn't wait
/// for its work, or cancel it.
#[derive(Clone)]
#[doc(alias = "CUstream", alias = "cuStreamDestroy")]
pub struct Stream {
    pub(crate) queue: Arc<Queue>,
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
        Ok(Self::of(context, Queue::create(context, priority)?))
    }

    /// Wraps a stream that someone else owns, also one of a green context of the primary `context`,
    /// or the legacy default stream. Each operation on it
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
            refuse!(
                InvalidHandle,
                "the per-thread handle names a different stream on each thread: pass a stream \
                 that was created"
            );
        }
        let (current, mut owner, mut green) =
            (context.raw().enter()?, ptr::null_mut(), ptr::null_mut());
        // SAFETY: our callers vouch for the stream, and either call writes its handles.
        unsafe {
            match current.cuStreamGetCtx_v2 {
                Some(_) => call!(current.cuStreamGetCtx_v2(raw, &mut owner, &mut green)),
                None => call!(current.cuStreamGetCtx(raw, &mut owner)),
            }
        }?;
        if owner != context.as_raw() {
            refuse!(
                InvalidContext,
                "the stream belongs to the context {owner:p}, not to {context:?}"
            );
        }
        if owned && !green.is_null() {
            refuse!(NotSupported, "a green context's stream can't be taken over: use `borrow_raw`");
        }
        // SAFETY: a green context outlives its streams.
        let share = (!green.is_null()).then(|| unsafe { Share::of(&current, green) });
        Ok(Self::of(context, Queue::wrap(context, raw, owned, share.transpose()?)))
    }

    pub(crate) fn of(context: &Context, queue: Arc<Queue>) -> Self {
        Self { queue, context: context.clone() }
    }

    /// Hands the stream to the caller. From here on it counts as [borrowed](Self::borrow_raw), by
    /// any clones. A stream of a [`GreenContext`] is refused, since it would outlive that.
    pub fn into_raw(self) -> CudaResult<CUstream> {
        if self.queue.green.is_some() {
            refuse!(NotSupported, "a green context's stream can't be given away: use `as_raw`");
        }
        self.queue.give_away()?;
        Ok(self.as_raw())
    }

    /// The driver's handle. To use buffers with it, go through [`enqueue`](Self::enqueue).
    #[inline]
    pub fn as_raw(&self) -> CUstream {
        self.queue.as_raw()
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
        let _alone = self.queue.alone();
        // SAFETY: the stream is alive, and the call writes one integer.
        unsafe { call!(current.cuStreamGetPriority(self.as_raw(), &mut priority)) }?;
        Ok(priority)
    }

    /// Waits for all that has been queued on it. It is refused while the stream is being captured.
    #[doc(alias = "cuStreamSynchronize")]
    pub fn synchronize(&self) -> CudaResult<()> {
        self.queue.synchronize().and_then(|()| ensure_unpoisoned())
    }

    /// Whether all that has been queued on it has ended.
    #[doc(alias = "cuStreamQuery")]
    pub fn is_idle(&self) -> CudaResult<bool> {
        self.queue.is_idle().and_then(|is_idle| ensure_unpoisoned().map(|()| is_idle))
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

    /// Queues work of your own, such as a C library's, in order with everything else.
    ///
    /// It checks that this stream may make the `uses`, puts it behind their earlier uses on other
    /// streams, calls `work` with the context current, and records the uses, all atomically
    /// against other threads. They are recorded even if `work` fails or panics. Inside `work`,
    /// calls to this crate fail, and drops take effect afterwards. In a [capture](Self::capture),
    /// the work goes into the graph, which keeps the memory.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// /// A safe wrapper around a raw call.
    /// fn set_bytes(stream: &Stream, buffer: &mut DeviceBuffer<u8>, byte: u8) -> CudaResult<()> {
    ///     let (driver, len, target) = (cuda_safe::try_driver()?, buffer.len(), Use::write(buffer));
    ///     // SAFETY: the call writes the buffer and nothing else, on the stream that it is given.
    ///     let status = unsafe {
    ///         stream.enqueue(&[target], |raw| driver.cuMemsetD8Async(target.as_raw(), byte, len, raw))
    ///     }?;
    ///     cuda_safe::check(status, "cuMemsetD8Async")
    /// }
    /// ```
    ///
    /// # Safety
    ///
    /// The work touches this crate's memory only as `uses` declares, and it is all on the given
    /// stream, or joined back to it, when `work` returns. `work` does not wait for another thread
    /// that uses this stream or another of its green context, or that makes a use which conflicts with these. In a capture, all
    /// else that the work needs outlives the graph's replays.
    pub unsafe fn enqueue<R>(
        &self,
        uses: &[Use<'_>],
        work: impl FnOnce(CUstream) -> R,
    ) -> CudaResult<R> {
        let result = self.submit(Op::Plain, uses.iter().copied(), |_| {
            let _restriction = Restriction::begin();
            Ok(work(self.as_raw()))
        })?;
        self.check_queued(|| "the work of an `enqueue`").map(|()| result)
    }

    /// [`Queue::submit`], on this stream.
    #[inline(always)]
    pub(crate) fn submit<'u, R>(
        &self,
        op: Op<'_>,
        uses: impl Iterator<Item = Use<'u>>,
        work: impl FnOnce(&Driver) -> CudaResult<R>,
    ) -> CudaResult<R> {
        self.queue.submit(&self.context, op, uses, work)
    }

    /// All that has been queued here, by anyone, outside a capture.
    pub(crate) fn queued_work(&self) -> CudaResult<Pending> {
        match self.submit(Op::Housekeeping, iter::empty(), |_| Ok(self.queue.present())) {
            Err(error) if error.is(Obstacle::StreamIsCaptured) => Ok(self.queue.last().into()),
            point => point.map(Pending::from),
        }
    }
}

impl GreenContext {
    /// A stream of the default priority.
    #[doc(alias = "cuGreenCtxStreamCreate")]
    pub fn stream(&self) -> CudaResult<Stream> {
        self.stream_with_priority(0)
    }

    /// As [`Stream::with_priority`], on these multiprocessors.
    pub fn stream_with_priority(&self, priority: i32) -> CudaResult<Stream> {
        Ok(Stream::of(self.context(), Queue::create_on(self, priority)?))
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
