//! Code that the driver calls, and the threads that do what may not be done there.
//!
//! The driver's thread must not call the driver. So wakers, which run an executor's code, go to one
//! thread of ours. The drops that a callback put off go to another, since a drop may wait.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{mem, thread};

use cuda_sys::{CUresult, CUstream, Driver};

use super::completion::Signal;
use crate::device::process::{Deferred, Restriction, take_deferred};
use crate::error::{CudaError, CudaResult, call};

/// How long the thread stays awake for a callback that is expected. It covers the wait for a short
/// kernel, to which waking a second thread would add much. The thread yields meanwhile: spinning
/// holds up the driver's thread where cores are few.
const LINGER: Duration = Duration::from_micros(50);

pub(super) enum Message {
    /// Word that a future is being waited for.
    Expect,
    /// A future's end. It is no closure, since a box that one thread makes and another frees would
    /// add cache misses to each await.
    Raise(Arc<Signal>, CUresult),
    Drop(Deferred),
}

pub(super) static WAKES: Worker = Worker::new("cuda-safe-wake");
static DROPS: Worker = Worker::new("cuda-safe-drop");

/// A thread that runs what it is sent, in order.
pub(super) struct Worker {
    name: &'static str,
    sender: OnceLock<Sender<Message>>,
}

impl Worker {
    const fn new(name: &'static str) -> Self {
        Self { name, sender: OnceLock::new() }
    }

    fn start(&self) -> CudaResult<()> {
        if self.sender.get().is_none() {
            let (sender, receiver) = channel();
            (thread::Builder::new().name(self.name.into()).spawn(move || serve(&receiver)))
                .map_err(|error| CudaError::io(error, format_args!("starting {}", self.name)))?;
            // If another caller got here first, our thread ends with its sender.
            _ = self.sender.set(sender);
        }
        Ok(())
    }

    pub(super) fn send(&self, message: Message) {
        self.sender.get().map(|sender| sender.send(message));
    }
}

/// Starts the threads, if this is their first use. It comes before any callback is queued.
pub(super) fn start_workers() -> CudaResult<()> {
    WAKES.start().and_then(|()| DROPS.start())
}

fn serve(messages: &Receiver<Message>) {
    let mut awake_until = Instant::now();
    loop {
        let message = match messages.try_recv() {
            Ok(message) => message,
            Err(_) if Instant::now() < awake_until => {
                thread::yield_now();
                continue;
            }
            Err(_) => {
                let Ok(message) = messages.recv() else { return };
                message
            }
        };
        // One short wait is usually followed by another, which then finds the thread awake.
        let expects_more = matches!(message, Message::Expect) || Instant::now() < awake_until;
        contain("a waker or a destructor", || match message {
            Message::Expect => {}
            Message::Raise(signal, status) => signal.raise(status),
            Message::Drop(run) => run(),
        });
        if expects_more {
            awake_until = Instant::now() + LINGER;
        }
    }
}

/// Runs someone's code, and logs a panic in place of passing it on.
fn contain(what: &str, code: impl FnOnce()) {
    let Err(panic) = catch_unwind(AssertUnwindSafe(code)) else { return };
    // The logger and the payload's destructor are someone's code too.
    let report = move || {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        log::error!(target: "cuda_safe", "{what} panicked: {text}");
    };
    mem::forget(catch_unwind(AssertUnwindSafe(report)));
}

/// Runs `body` on the driver's thread, where our calls fail and drops are put off.
pub(super) fn in_callback(body: impl FnOnce()) {
    let restriction = Restriction::begin();
    contain("a host function", body);
    drop(restriction);
    take_deferred().into_iter().for_each(|job| DROPS.send(Message::Drop(job)));
}

/// Queues `body`, which gets the stream's status. Unlike a host function, it runs after a fault.
/// After an error it is still the caller's, to drop outside the turn.
///
/// # Safety
///
/// The stream is alive and not capturing.
pub(super) unsafe fn add_callback<F: FnOnce(CUresult) + Send + 'static>(
    driver: &Driver,
    stream: CUstream,
    body: &mut Option<F>,
) -> CudaResult<()> {
    unsafe extern "C" fn run<F: FnOnce(CUresult)>(
        _: CUstream,
        status: CUresult,
        data: *mut c_void,
    ) {
        // SAFETY: this is the box made below, and the driver calls once.
        let body = unsafe { Box::from_raw(data.cast::<Option<F>>()) };
        in_callback(|| body.map_or((), |body| body(status)));
    }
    start_workers()?;
    let data = Box::into_raw(Box::new(body.take()));
    // SAFETY: the callback takes the box over, unless the call fails and it is still ours.
    unsafe {
        call!(driver.cuStreamAddCallback(stream, Some(run::<F>), data.cast(), 0))
            .inspect_err(|_| *body = *Box::from_raw(data))
    }
}
