//! The end of some work, as a future.

use std::ffi::c_void;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Waker};
use std::{fmt, iter, mem};

use cuda_sys::{CUresult, CUstream};

use super::callback::{Message, WAKES, start_workers};
use super::{Event, Point, Stream, refuse_in_capture};
use crate::context::Context;
use crate::device::process::{ensure_usable, is_forked};
use crate::error::{CudaResult, call, check};
use crate::util::lock;

/// Resolves when some work has ended, or to an error if the GPU has faulted.
///
/// It works on any executor and blocks no thread. The work goes on, and its memory stays alive,
/// whether this is awaited, dropped or forgotten.
///
/// ```no_run
/// # use cuda_safe::prelude::*;
/// async fn first(stream: &Stream, x: &DeviceBuffer<f32>) -> CudaResult<f32> {
///     let mut host = PinnedBuffer::alloc(stream.context(), 1)?;
///     stream.copy(&mut host, &x.slice(..1)?)?;
///     stream.completion()?.await?;
///     Ok(host.read()?[0]) // nothing is left to wait for
/// }
/// ```
#[must_use = "it only tells of the work's end if it is awaited"]
pub struct Completion {
    signal: Arc<Signal>,
    /// The last operation that it stands for.
    last: Point,
    context: Context,
}

/// What a future shares with the thread that wakes it. Cloning, dropping or calling a waker runs the
/// executor's code, so none of those happens under the lock.
#[derive(Default)]
pub(super) struct Signal(Mutex<State>);

#[derive(Default)]
struct State {
    status: Option<CUresult>,
    waker: Option<Waker>,
}

impl Signal {
    pub(super) fn raise(&self, status: CUresult) {
        let ended = State { status: Some(status), waker: None };
        let State { waker, .. } = mem::replace(&mut *lock(&self.0), ended);
        waker.into_iter().for_each(Waker::wake);
    }

    /// The status or, if there is none yet, a promise to call `waker` when there is.
    fn poll(&self, waker: &Waker) -> Poll<CUresult> {
        if let Some(status) = lock(&self.0).status {
            return Poll::Ready(status);
        }
        let waker = waker.clone();
        let mut state = lock(&self.0);
        if let Some(status) = state.status {
            return Poll::Ready(status);
        }
        let earlier = state.waker.replace(waker);
        drop(state);
        if earlier.is_none() {
            WAKES.send(Message::Expect);
        }
        Poll::Pending
    }
}

impl Stream {
    /// A future for the end of all that has been queued here so far. Later work on the stream
    /// starts once the driver has told the host.
    #[doc(alias = "cuStreamAddCallback")]
    pub fn completion(&self) -> CudaResult<Completion> {
        unsafe extern "C" fn tell(_: CUstream, status: CUresult, signal: *mut c_void) {
            // SAFETY: this is the count that was given up below, and the driver calls once.
            WAKES.send(Message::Raise(unsafe { Arc::from_raw(signal.cast()) }, status));
        }
        refuse_in_capture("a future")?;
        let (last, signal) = (self.timeline.last(), Arc::<Signal>::default());
        self.submit_unbound(false, iter::empty(), |driver| {
            start_workers()?;
            let theirs = Arc::into_raw(Arc::clone(&signal));
            let data = theirs.cast_mut().cast();
            // SAFETY: the stream is alive, and its turn shows that it isn't capturing. The callback
            // takes the count over, unless the call fails and it is still ours.
            unsafe {
                call!(driver.cuStreamAddCallback(self.as_raw(), Some(tell), data, 0))
                    .inspect_err(|_| drop(Arc::from_raw(theirs)))
            }
        })?;
        Ok(Completion { signal, last, context: self.context.clone() })
    }
}

impl Event {
    /// A future for the end of the work before the event, as it is now set.
    pub fn completion(&self) -> CudaResult<Completion> {
        refuse_in_capture("a future")?;
        // A stream of its own, so that it is neither held up by other work nor holds any up.
        let stream = Stream::new(self.context())?;
        stream.wait(self)?;
        stream.completion()
    }
}

impl Future for Completion {
    type Output = CudaResult<()>;

    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        if is_forked() {
            return Poll::Ready(ensure_usable());
        }
        self.signal.poll(task.waker()).map(|status| {
            check(status, "cuStreamAddCallback")
                .map(|()| self.last.stream.saw_end(self.last.ticket))
        })
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if !is_forked() {
            let waker = lock(&self.signal.0).waker.take();
            drop(waker);
        }
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Completion(in {:?})", self.context)
    }
}
