//! Spreads a failure to all that its wrong data could reach, before there is any.
//!
//! Stuck work does no harm. But a kernel that is being aborted stops waiting, and passes on whatever
//! its buffers hold as if it were good, and so does the work queued behind it, on any communicator.
//! The ranks that get that see no error. So a failure goes in this order:
//!
//! 1. The process is poisoned, and all its communicators fail.
//! 2. Every process that they lead to, directly or through others, is [warned](super::alarm), and
//!    answers once it has done the first step.
//! 3. Only then is the work aborted.
//!
//! A process that is stopped can't answer, and is given up on. Its warning waits in its port, and
//! it shows no result unless it has [listened](listen) lately.

use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::Instant;

use super::NcclError;
use super::alarm::{self, Alarm, PATIENCE, Peers};
use super::link::Link;
use crate::error::{CudaError, ErrorCode, ErrorKind};
use crate::runtime::{before_each_result, is_forked, set_poison};
use crate::util::lock;

type Entry = (Arc<Link>, Option<Arc<Alarm>>);

/// The links that may have work, and their ports. Links fail, and come to be made, under its lock.
static LIVE: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
static START: LazyLock<Instant> = LazyLock::new(Instant::now);
/// Every warning that came before this many milliseconds from `START` has been heard.
static HEARD_UNTIL: AtomicU64 = AtomicU64::new(0);

/// Those whom the links that failed together must warn.
#[derive(Default)]
pub(super) struct Warning {
    peers: Peers,
    given: OnceLock<()>,
}

impl Link {
    /// From now until it [leaves](Self::leave), it fails with the process's other links.
    pub(super) fn enter(self: &Arc<Self>, alarm: Option<Arc<Alarm>>) {
        if alarm.is_some() {
            before_each_result(catch_up);
        }
        lock(&LIVE).push((Arc::clone(self), alarm));
    }

    /// Comes when its work has ended, or its peers have been warned.
    pub(super) fn leave(&self) {
        lock(&LIVE).retain(|(link, _)| !ptr::eq(&**link, self));
    }

    pub(super) fn alarm(&self) -> Option<Arc<Alarm>> {
        lock(&LIVE).iter().find(|(link, _)| ptr::eq(&**link, self))?.1.clone()
    }

    /// Comes before the caller has it. Until then its failure is its own, since it has no results.
    pub(super) fn set_made(&self) -> Result<(), NcclError> {
        let _live = lock(&LIVE);
        self.ensure_healthy().map(|()| self.is_made.store(true, Relaxed))
    }

    /// Has the watchdog abort it, and gives its first failure.
    #[cold]
    pub(super) fn fail(&self, error: NcclError) -> NcclError {
        let live = lock(&LIVE);
        if self.failure.get().is_none() && self.is_made.load(Relaxed) {
            let poison =
                CudaError::converted(ErrorKind::Library, ErrorCode::IllegalState, error.clone());
            set_poison(Some(poison.during("a communicator failed, so results can't be trusted")));
            let healthy =
                Vec::from_iter(live.iter().filter(|(link, _)| link.failure.get().is_none()));
            let peers = healthy.iter().filter_map(|(_, alarm)| alarm.as_ref()?.peers.get());
            let warning = Arc::new(Warning {
                peers: peers.flatten().copied().collect(),
                given: OnceLock::new(),
            });
            for (link, _) in healthy {
                link.failure.get_or_init(|| (error.clone(), Arc::clone(&warning)));
            }
        }
        self.failure.get_or_init(|| (error, Arc::default())).0.clone()
    }

    /// Returns when its work may be aborted.
    pub(super) fn warn_peers(&self) {
        if let Some((_, warning)) = self.failure.get() {
            warning.given.get_or_init(|| alarm::warn(&warning.peers, listen));
        }
    }
}

/// Hears the warnings that have come.
pub(super) fn listen() {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let (_turn, now) = (lock(&ONE_AT_A_TIME), milliseconds());
    let mut alarms = Vec::from_iter(lock(&LIVE).iter().filter_map(|(_, alarm)| alarm.clone()));
    alarms.sort_unstable_by_key(|alarm| alarm.card);
    alarms.dedup_by_key(|alarm| alarm.card);
    for alarm in &alarms {
        alarm.answer(|| {
            let is_its = |other: &Option<Arc<Alarm>>| {
                other.as_ref().is_some_and(|other| Arc::ptr_eq(other, alarm))
            };
            let links = Vec::from_iter(
                lock(&LIVE)
                    .iter()
                    .filter(|(_, other)| is_its(other))
                    .map(|(link, _)| Arc::clone(link)),
            );
            links.iter().for_each(|link| _ = link.fail(NcclError::PeerFailed));
            let failures = links.iter().filter_map(|link| link.failure.get());
            failures.flat_map(|(_, warning)| &warning.peers).copied().collect()
        });
    }
    HEARD_UNTIL.store(now, SeqCst);
}

fn milliseconds() -> u64 {
    START.elapsed().as_millis() as u64
}

/// The watchdogs listen so often that this has nothing to do, unless the process was held up.
fn catch_up() {
    let unheard = milliseconds().saturating_sub(HEARD_UNTIL.load(SeqCst));
    if unheard > PATIENCE.as_millis() as u64 / 2 && !is_forked() {
        listen();
    }
}

/// Lets the process read results again after its communicators have [failed](super#failures), so
/// that it can make new ones and go on. Those that failed stay failed.
///
/// Whatever their unfinished work was to write is wrong, and so is all that was computed from that.
/// From here on nothing says so.
///
/// # Safety
///
/// Every rank of each failed communicator has exited, or has failed too and seen its work end.
/// Until then it may write straight into this process's buffers, even ones that have been freed.
pub unsafe fn recover() {
    set_poison(None);
}
