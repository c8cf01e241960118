//! A communicator's thread, which notices its failure and sees to its end.
//!
//! NCCL's kernels wait for their peers for ever, and only an abort ends them. The thread asks NCCL
//! for errors, and times the queued work, since a peer on the same machine can die with no error.
//! An abort or a destroy may wait for long, so each communicator has a thread to itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use super::error::call;
use super::exit::{Hold, is_exiting};
use super::link::Link;
use super::{NcclError, NcclResult};
use crate::error::{CudaError, CudaResult};
use crate::order::{Pending, Record};
use crate::runtime::quietly;
use crate::util::lock;

const PAUSE: Duration = Duration::from_millis(10);

pub(super) fn start(link: Arc<Link>) -> CudaResult<()> {
    let hold = Hold::new();
    let serve = move || {
        let is_healthy = watch(&link).map_err(|error| link.fail(error)).is_ok();
        if is_healthy && !link.is_released.load(Acquire) {
            // The process is exiting, and another thread may still be using the communicator.
            return;
        }
        let closed = close(&link, is_healthy);
        quietly("closing a communicator", || Ok(closed.clone()?));
        _ = link.closed.set(closed);
        drop((link, hold));
    };
    let spawned = thread::Builder::new().name("cuda-safe-nccl".into()).spawn(serve);
    spawned.map(drop).map_err(|error| CudaError::io(error, "starting cuda-safe-nccl"))
}

/// Returns when it has failed, or has been released and its work has ended, or is still held at
/// the process's exit.
fn watch(link: &Link) -> NcclResult<()> {
    let (mut work, mut since) = (Pending::default(), Instant::now());
    loop {
        thread::sleep(PAUSE);
        link.ensure_healthy()?;
        if is_exiting() && !link.is_released.load(Acquire) {
            return Ok(());
        }
        // A thread that has the lock is asking NCCL itself.
        if let Ok(_in_use) = link.in_use.try_lock() {
            // SAFETY: we hold the lock.
            unsafe { link.poll("a collective") }?;
        }
        if work.poll() {
            let is_released = link.is_released.load(Acquire);
            (work, since) = (link.record.pending(Record::ALL), Instant::now());
            if work.poll() && is_released {
                return Ok(());
            }
        } else if since.elapsed() > link.timeout {
            return Err(NcclError::TimedOut(link.timeout));
        }
    }
}

fn close(link: &Link, is_healthy: bool) -> NcclResult<()> {
    let in_use = lock(&link.in_use);
    let (nccl, raw) = (link.nccl, link.handle.swap(ptr::null_mut(), Relaxed));
    drop(in_use);
    if raw.is_null() {
        return Ok(());
    }
    // NCCL sets the device for itself, so it goes ahead even if the context has faulted.
    let _current = link.context.enter_relaxed();
    // SAFETY: nothing else has the handle, and NCCL frees nothing that its work or a graph uses.
    unsafe {
        match is_healthy {
            true => call!(nccl.ncclCommDestroy(raw)),
            false => call!(nccl.ncclCommAbort(raw)),
        }
    }
    .map(drop)
}
