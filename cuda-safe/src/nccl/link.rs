//! NCCL's communicator itself: calling it, and failing it.
//!
//! NCCL frees a communicator when it aborts it, so no call may be in progress on another thread.
//! Ours are therefore in its non-blocking mode, in which a call returns at once and is finished by a
//! thread of NCCL's. The caller polls for that, under a lock which it gives up on a failure. Only the
//! [watchdog](super::watchdog) aborts or destroys, under the same lock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use cuda_sys::nccl::{Table, ncclComm, ncclComm_t, ncclResult_t};
use smallvec::SmallVec;

use super::error::{call, check};
use super::{NcclError, NcclResult};
use crate::context::{Context, RawContext};
use crate::error::{CudaError, ErrorCode};
use crate::order::Record;
use crate::runtime::set_poison;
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
    pub(super) fate: Arc<Fate>,
    /// Each operation writes it, so they run in the order of their calls.
    pub(super) record: Record,
    /// Null before it is made, and once the watchdog has taken it. It falls under `in_use`.
    pub(super) handle: AtomicPtr<ncclComm>,
    pub(super) in_use: Mutex<()>,
    /// Nothing can give it more work.
    pub(super) is_released: AtomicBool,
    /// Set when NCCL has aborted or destroyed it.
    pub(super) closed: OnceLock<NcclResult<()>>,
}

/// What the ranks that were made together share: they fail together.
#[derive(Default)]
pub(super) struct Fate {
    failure: OnceLock<NcclError>,
    /// The caller has had them, so they may have work.
    pub(super) is_made: AtomicBool,
    /// NCCL's abort doesn't return while a graph has work of any of them.
    pub(super) was_captured: AtomicBool,
}

impl Link {
    pub(super) fn new(
        nccl: &'static Table,
        context: &Context,
        timeout: Duration,
        fate: Arc<Fate>,
    ) -> Self {
        let (record, handle, in_use, is_released, closed) = Default::default();
        let context = Arc::clone(context.raw());
        Self { nccl, context, timeout, fate, record, handle, in_use, is_released, closed }
    }

    pub(super) fn as_raw(&self) -> ncclComm_t {
        self.handle.load(Relaxed)
    }

    #[inline]
    pub(super) fn ensure_healthy(&self) -> NcclResult<()> {
        self.fate.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Has the watchdog abort it, and gives its first failure. The poison comes first, so no wait
    /// that the abort ends can miss it.
    #[cold]
    pub(super) fn fail(&self, error: NcclError) -> NcclError {
        let poison = || {
            if self.fate.is_made.load(Relaxed) {
                let message =
                    format!("a communicator failed, so results can't be trusted: {error}");
                let poison = CudaError::new(ErrorCode::IllegalState, message);
                set_poison(Some(poison.caused_by(error.clone())));
            }
            error
        };
        self.fate.failure.get_or_init(poison).clone()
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

    /// Waits until NCCL has aborted or destroyed it, or `limit` has passed.
    pub(super) fn wait_until_closed(&self, limit: Duration) -> NcclResult<()> {
        let start = Instant::now();
        while self.closed.get().is_none() && start.elapsed() < limit {
            thread::sleep(PAUSES[1]);
        }
        self.closed.get().cloned().unwrap_or(Err(NcclError::TimedOut(limit)))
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
    // NCCL's thread may yet queue work, so the caller must keep its streams. An abort ends that
    // thread first, and then waits for the graphs, which our caller may hold.
    for link in links.iter().filter(|_| is_in_progress) {
        let will_return = link.fate.is_made.load(Relaxed) && !link.fate.was_captured.load(Relaxed);
        _ = link.wait_until_closed(if will_return { Duration::MAX } else { GRACE });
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

/// Lets the process read results again after a communicator has [failed](super#failures), so that
/// it can make a new one and go on. The failed communicator stays failed.
///
/// Whatever its unfinished work was to write is wrong, and so is all that was computed from that.
/// From here on nothing says so.
///
/// # Safety
///
/// Every rank of each failed communicator has exited, or has failed too and seen its work end.
/// Until then it may write straight into this process's buffers, even ones that have been freed.
pub unsafe fn recover() {
    set_poison(None);
}
