//! Our long-lived threads. Each has one job, so that a wait on one holds up none of the others.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::{mem, thread};

use super::drops::{Restriction, take_deferred};
use crate::error::{CudaError, CudaResult};

pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// Runs the caller's destructors, where the thread that met them could not.
pub(crate) static DROPS: Worker<Job> = Worker::new("cuda-safe-drop", run_jobs);
/// Makes the frees in which the driver waits for the GPU.
pub(crate) static FREES: Worker<Job> = Worker::new("cuda-safe-free", run_jobs);
/// Asks the driver whether the work that destructors wait for has ended.
pub(crate) static WATCHES: Worker<Job> = Worker::new("cuda-safe-watch", run_jobs);

/// A thread that serves what it is sent, in order.
pub(crate) struct Worker<M> {
    name: &'static str,
    serve: fn(Receiver<M>),
    sender: OnceLock<Sender<M>>,
}

impl<M: Send + 'static> Worker<M> {
    pub(crate) const fn new(name: &'static str, serve: fn(Receiver<M>)) -> Self {
        Self { name, serve, sender: OnceLock::new() }
    }

    /// Starts the thread, if this is its first use.
    pub(crate) fn start(&self) -> CudaResult<()> {
        if self.sender.get().is_none() {
            let (serve, (sender, receiver)) = (self.serve, channel());
            (thread::Builder::new().name(self.name.into()).spawn(move || serve(receiver)))
                .map_err(|error| CudaError::io(error, format_args!("starting {}", self.name)))?;
            // If another caller got here first, our thread ends with its sender.
            _ = self.sender.set(sender);
        }
        Ok(())
    }

    /// Gives it a message. It has been [started](Self::start).
    pub(crate) fn send(&self, message: M) {
        self.sender.get().map(|sender| sender.send(message));
    }
}

fn run_jobs(jobs: Receiver<Job>) {
    jobs.into_iter().for_each(|job| contain("a destructor", job));
}

/// Runs someone's code, and logs a panic in place of passing it on.
pub(super) fn contain(what: &str, code: impl FnOnce()) {
    let Err(panic) = catch_unwind(AssertUnwindSafe(code)) else { return };
    // The logger and the payload's destructor are someone's code too.
    let report = move || {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        log::error!(target: "cuda_safe", "{what} panicked: {text}");
    };
    mem::forget(catch_unwind(AssertUnwindSafe(report)));
}

/// Runs `body` on the driver's thread, where our calls fail and drops are put off. The
/// caller started [`DROPS`] before it queued the callback.
pub(crate) fn in_callback(body: impl FnOnce()) {
    let restriction = Restriction::begin();
    contain("a host function", body);
    drop(restriction);
    take_deferred().into_iter().for_each(|job| DROPS.send(job));
}
