//! The end of some work, as a future.

use std::ffi::c_void;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::task::{self, Poll};
use std::{fmt, iter};

use cuda_sys::{CUresult, CUstream};

use super::polling::Ticket;
use super::{Event, Stream};
use crate::context::Context;
use crate::error::{CudaResult, call};
use crate::order::{Op, Point, note_wait, refuse_in_capture};
use crate::runtime::{End, Signal, ensure_unpoisoned, ensure_usable, is_forked};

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
    end: End,
    /// The last operation that it stands for, if that is known.
    last: Option<Point>,
    /// An event's future has one. The driver calls back for a stream's. It is dropped after `end`, so
    /// that it wakes nobody, and before `context`.
    _ticket: Option<Ticket>,
    context: Context,
}

// A waker that panics leaves it as it was.
impl UnwindSafe for Completion {}
impl RefUnwindSafe for Completion {}

impl Stream {
    /// A future for the end of all that has been queued here so far. Later work on the stream
    /// starts once the driver has told the host.
    #[doc(alias = "cuStreamAddCallback")]
    pub fn completion(&self) -> CudaResult<Completion> {
        unsafe extern "C" fn tell(_: CUstream, status: CUresult, signal: *mut c_void) {
            // SAFETY: this is the box that was given up below, and the driver calls once.
            unsafe { Box::<Signal>::from_raw(signal.cast()) }.raise(status);
        }
        refuse_in_capture("a future")?;
        let (last, (signal, end)) =
            (self.queue.last(), ensure_usable().and_then(|()| Signal::new())?);
        self.submit(Op::Blocking, iter::empty(), |driver| {
            let theirs = Box::into_raw(Box::new(signal));
            // SAFETY: the stream is alive, and its turn shows that it isn't capturing. The callback
            // takes the box over, unless the call fails and it is still ours.
            unsafe {
                call!(driver.cuStreamAddCallback(self.as_raw(), Some(tell), theirs.cast(), 0))
                    .inspect_err(|_| drop(Box::from_raw(theirs)))
            }
        })?;
        Ok(Completion { end, last: Some(last), _ticket: None, context: self.context.clone() })
    }
}

impl Event {
    /// A future for the end of the work before the event, as it is now set. It holds up no work,
    /// and a slow event doesn't hold up a fast one.
    ///
    /// A thread of ours asks the driver about it, at most a millisecond apart, so
    /// [`Stream::completion`] is the prompter of the two. If a graph, another process or a user of
    /// [`as_raw`](Self::as_raw) may record the event, a pending future takes a stream of its own.
    pub fn completion(&self) -> CudaResult<Completion> {
        refuse_in_capture("a future")?;
        ensure_usable()?;
        let ((setting, last), context) = (self.last_record(), self.context().clone());
        let ((signal, end), is_complete) = (Signal::new()?, setting.raw.is_complete()?);
        let last = last.filter(|_| !setting.is_exposed());
        let ticket = match &last {
            _ if is_complete => {
                signal.end(Ok(()));
                None
            }
            Some(point) => Some(Ticket::new(setting, point.clone(), signal)?),
            // Only a stream's wait keeps what the event is now set to.
            None => {
                let stream = Stream::new(&context)?;
                return stream.wait(self).and_then(|()| stream.completion());
            }
        };
        Ok(Completion { end, last, _ticket: ticket, context })
    }
}

impl Future for Completion {
    type Output = CudaResult<()>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        if is_forked() {
            return Poll::Ready(ensure_usable());
        }
        self.end.poll(task).map(|status| {
            note_wait();
            status.map(|()| self.last.iter().for_each(Point::saw_end))?;
            ensure_unpoisoned()
        })
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Completion(in {:?})", self.context)
    }
}
