//! NCCL's communicator itself: calling it, and ending it.
//!
//! NCCL frees a communicator when it aborts it, so no call may be in progress on another thread.
//! Ours are therefore in its non-blocking mode, in which a call returns at once and is finished by a
//! thread of NCCL's. The caller polls for that, under a lock which it gives up on a failure. Only the
//! [watchdog](super::watchdog) aborts or destroys, under the same lock.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use cuda_sys::nccl::{Table, ncclComm, ncclComm_t, ncclResult_t};
use smallvec::SmallVec;

use super::connecting::Connected;
use super::error::{call, check};
use super::failure::Warning;
use super::{NcclError, NcclResult};
use crate::context::{Context, RawContext};
use crate::order::Record;
use crate::util::lock;

/// A wait spins for the first of these, and from then on sleeps for the second at a time.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_micros(200)];
/// How long an abort is waited for, where it may never return.
pub(super) const GRACE: Duration = Duration::from_secs(5);

/// It holds no `Context`, so that the watchdog keeps no cache alive.
pub(super) struct Link {
    pub(super) nccl: &'static Table,
    pub(super) context: Arc<RawContext>,
    pub(super) timeout: Duration,
    /// The caller has had it, so it may have work.
    pub(super) is_made: AtomicBool,
    pub(super) failure: OnceLock<(NcclError, Arc<Warning>)>,
    /// Each operation writes it, so they run in the order of their calls.
    pub(super) record: Record,
    pub(super) connected: Connected,
    /// Null before it is made, and once the watchdog has taken it. It falls under `in_use`.
    pub(super) handle: AtomicPtr<ncclComm>,
    pub(super) in_use: Mutex<()>,
    /// Nothing can give it more work.
    pub(super) is_released: AtomicBool,
    /// It is being aborted, and NCCL's thread has left its last call.
    is_quiet: AtomicBool,
    /// Set when NCCL has aborted or destroyed it.
    pub(super) closed: OnceLock<NcclResult<()>>,
}

impl Link {
    pub(super) fn new(nccl: &'static Table, context: &Context, timeout: Duration) -> Self {
        let (is_made, failure, record, connected, handle, in_use, is_released, is_quiet, closed) =
            Default::default();
        let context = Arc::clone(context.raw());
        Self {
            nccl,
            context,
            timeout,
            is_made,
            failure,
            record,
            connected,
            handle,
            in_use,
            is_released,
            is_quiet,
            closed,
        }
    }

    pub(super) fn as_raw(&self) -> ncclComm_t {
        self.handle.load(Relaxed)
    }

    #[inline]
    pub(super) fn ensure_healthy(&self) -> NcclResult<()> {
        self.failure.get().map_or(Ok(()), |(failure, _)| Err(failure.clone()))
    }

    /// Whether its last call is still in progress, or else any error that NCCL has met since.
    ///
    /// # Safety
    ///
    /// The caller holds `in_use`.
    pub(super) unsafe fn poll(&self, call: &'static str) -> NcclResult<bool> {
        let (nccl, raw, mut status) = (self.nccl, self.as_raw(), ncclResult_t::ncclSuccess);
        if !raw.is_null() {
            // SAFETY: the lock keeps the handle alive, and the call writes one status.
            unsafe { call!(nccl.ncclCommGetAsyncError(raw, &mut status)) }?;
        }
        check(nccl, status, call)
    }

    /// Has NCCL free it: once its work has ended if it is healthy, and else by ending that.
    pub(super) fn close(&self, is_healthy: bool) -> NcclResult<()> {
        let in_use = lock(&self.in_use);
        let (nccl, raw) = (self.nccl, self.handle.swap(ptr::null_mut(), Relaxed));
        drop(in_use);
        if raw.is_null() {
            return Ok(());
        }
        // NCCL sets the device for itself, so it goes ahead even if the context has faulted.
        let _current = self.context.enter_relaxed();
        if is_healthy {
            // SAFETY: nothing else has the handle, and NCCL frees nothing that a graph uses.
            return unsafe { call!(nccl.ncclCommDestroy(raw)) }.map(drop);
        }
        // In a group, an abort only tells the work to end and waits for NCCL's thread. The group's
        // end frees the communicator, once its graphs are gone. One thread may be making a call of
        // several communicators, and only the first of their aborts waits for it. So each waits for
        // the others, less those of a failed join, which may never return.
        static ABORTS: AtomicUsize = AtomicUsize::new(0);
        let counts = usize::from(self.is_made.load(Relaxed));
        let abort = || {
            ABORTS.fetch_add(counts, SeqCst);
            // SAFETY: nothing else has the handle, and NCCL frees nothing that its work uses.
            let aborted = unsafe { call!(nccl.ncclCommAbort(raw)) };
            ABORTS.fetch_sub(counts, SeqCst);
            wait_until(Duration::MAX, || ABORTS.load(SeqCst) == 0);
            self.is_quiet.store(true, SeqCst);
            aborted.map(drop)
        };
        grouped(nccl, abort).map(drop)
    }

    /// Waits until NCCL has aborted or destroyed it, or its timeout has passed.
    pub(super) fn wait_until_closed(&self) -> NcclResult<()> {
        wait_until(self.timeout, || self.closed.get().is_some());
        self.closed.get().cloned().unwrap_or(Err(NcclError::TimedOut(self.timeout)))
    }
}

fn wait_until(limit: Duration, is_so: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_so() && start.elapsed() < limit {
        thread::sleep(PAUSES[1]);
    }
}

/// Makes the `calls`, which go by `name`, with the links' handles alive and no other thread using
/// them. `calls` says whether NCCL is still at it, which is then waited for. Any failure fails all
/// the links, which are distinct and in the order of their addresses.
#[inline]
pub(super) fn run(
    links: &[&Link],
    name: &'static str,
    calls: impl FnOnce() -> NcclResult<bool>,
) -> NcclResult<()> {
    let locks: SmallVec<[_; 1]> = links.iter().map(|link| lock(&link.in_use)).collect();
    links.iter().try_for_each(|link| link.ensure_healthy())?;
    let (error, is_in_progress) = match calls() {
        Ok(false) => return Ok(()),
        // SAFETY: we hold the locks.
        Ok(true) => match unsafe { settle(links, name) } {
            Ok(()) => return Ok(()),
            Err(failure) => failure,
        },
        Err(error) => (error, false),
    };
    links.iter().for_each(|link| _ = link.fail(error.clone()));
    drop(locks);
    // NCCL's thread may yet queue work, so the caller must keep its streams. A join has none.
    for link in links.iter().filter(|_| is_in_progress) {
        let limit = if link.is_made.load(Relaxed) { Duration::MAX } else { GRACE };
        wait_until(limit, || link.is_quiet.load(SeqCst) || link.closed.get().is_some());
    }
    Err(error)
}

/// Waits for NCCL's thread to finish a call. A failure comes with whether it is still at it.
///
/// # Safety
///
/// The caller holds each link's `in_use`.
unsafe fn settle(links: &[&Link], name: &'static str) -> Result<(), (NcclError, bool)> {
    let start = Instant::now();
    loop {
        let (mut failure, mut is_in_progress, waited) = (None, false, start.elapsed());
        for link in links {
            // SAFETY: the caller holds the lock.
            let polled = unsafe { link.poll(name) };
            let is_pending = matches!(polled, Ok(true));
            let late = (is_pending && waited > link.timeout).then_some(link.timeout);
            failure = failure.or(link.ensure_healthy().and(polled).err());
            failure = failure.or(late.map(NcclError::TimedOut));
            is_in_progress |= is_pending;
        }
        match failure {
            Some(failure) => return Err((failure, is_in_progress)),
            None if !is_in_progress => return Ok(()),
            None if waited < PAUSES[0] => thread::yield_now(),
            None => thread::sleep(PAUSES[1]),
        }
    }
}

/// Puts links in the order that [`run`] needs.
pub(super) fn in_order<'a>(links: impl Iterator<Item = &'a Link>) -> Vec<&'a Link> {
    let mut links = Vec::from_iter(links);
    links.sort_unstable_by_key(|&link| ptr::from_ref(link));
    links.dedup_by_key(|link| ptr::from_ref(*link));
    links
}

/// Makes the `calls` as one group of NCCL's, and says whether that is still in progress.
pub(super) fn grouped(nccl: &Table, calls: impl FnOnce() -> NcclResult<()>) -> NcclResult<bool> {
    // SAFETY: the call takes nothing.
    unsafe { call!(nccl.ncclGroupStart()) }?;
    let called = calls();
    // SAFETY: it ends the group above. After a failed call, NCCL drops the whole group.
    called.and(unsafe { call!(nccl.ncclGroupEnd()) })
}
