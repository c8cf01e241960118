//! A communicator's thread, which notices its failure and sees to its end.
//!
//! NCCL's kernels wait for their peers for ever, and only an abort ends them. The thread asks NCCL
//! for errors, listens for its peers' warnings, and times the queued work, since a peer on the same
//! machine can die with no error.
//! An abort or a destroy may wait for long, so each communicator has a thread to itself.
//!
//! Asking the driver about the work can block while a stream's queue is full, which is just what a
//! dead peer brings about. So a second thread does that, and the first only sees whether it gets on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::exit::{Hold, is_exiting};
use super::failure::{listen, listen_if_due};
use super::link::Link;
use super::{NcclError, NcclResult};
use crate::error::{CudaError, CudaResult};
use crate::order::Record;
use crate::runtime::quietly;

const PAUSE: Duration = Duration::from_millis(10);

pub(super) fn start(link: Arc<Link>) -> CudaResult<()> {
    let (hold, (sender, progress), followed) = (Hold::new(), channel(), Arc::clone(&link));
    let serve = move || {
        let end = watch(&link, &progress).map_err(|error| link.fail(error));
        drop(progress);
        if matches!(end, Ok(End::HeldAtExit)) {
            return;
        }
        link.leave();
        link.warn_peers();
        let closed = link.close(end.is_ok());
        quietly("closing a communicator", || Ok(closed.clone()?));
        _ = link.closed.set(closed);
        drop((link, hold));
    };
    let thread = || thread::Builder::new().name("cuda-safe-nccl".into());
    let spawned =
        thread().spawn(move || follow(&followed, &sender)).and_then(|_| thread().spawn(serve));
    spawned.map(drop).map_err(|error| CudaError::io(error, "starting cuda-safe-nccl"))
}

/// Reports, again and again, whether the work that it last saw has ended. It returns when the communicator
/// has been released and has no work left, or nobody is listening.
fn follow(link: &Link, progress: &Sender<bool>) {
    let (mut work, mut is_last) = (None, false);
    while link.ensure_healthy().is_ok() {
        let has_ended = work
            .get_or_insert_with(|| {
                is_last = link.is_released.load(Acquire);
                link.record.pending(Record::ALL)
            })
            .poll();
        if has_ended && is_last || progress.send(has_ended).is_err() {
            return;
        }
        work = work.filter(|_| !has_ended);
        thread::sleep(PAUSE);
    }
}

/// How the watch of a healthy communicator ends.
enum End {
    /// It has been released, and its work has ended.
    Finished,
    /// The process is exiting, and another thread may still be using it.
    HeldAtExit,
}

fn watch(link: &Link, progress: &Receiver<bool>) -> NcclResult<End> {
    let (mut waited, mut last) = (Duration::ZERO, Instant::now());
    loop {
        let report = progress.recv_timeout(2 * PAUSE);
        // A link that leaves vouches for all that it has sent.
        if report == Err(RecvTimeoutError::Disconnected) {
            listen()
        } else {
            listen_if_due()
        }
        link.ensure_healthy()?;
        if is_exiting() && !link.is_released.load(Acquire) {
            return Ok(End::HeldAtExit);
        }
        // A thread that has the lock is asking NCCL itself.
        if let Ok(_in_use) = link.in_use.try_lock() {
            // SAFETY: we hold the lock.
            unsafe { link.poll("a collective") }?;
        }
        // The time for which the whole process is stopped, as by a debugger, hardly counts.
        waited += mem::replace(&mut last, Instant::now()).elapsed().min(20 * PAUSE);
        match report {
            Err(RecvTimeoutError::Disconnected) => return Ok(End::Finished),
            Ok(true) => waited = Duration::ZERO,
            _ if waited > link.timeout => return Err(NcclError::TimedOut(link.timeout)),
            _ => {}
        }
    }
}
