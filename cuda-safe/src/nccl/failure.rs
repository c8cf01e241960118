//! Spreads a failure to all that its wrong data could reach, before there is any.
//!
//! Stuck work does no harm. But a kernel that is being aborted stops waiting, and passes on whatever
//! its buffers hold as if it were good, and so does the work queued behind it, on any communicator.
//! The ranks that get that see no error. So a failure goes in this order:
//!
//! 1. The process is poisoned, and all its communicators fail.
//! 2. Every process that they lead to, directly or through others, is [warned](super::alarm). It has
//!    then done the first step, or will when it next [listens](listen).
//! 3. Only then is the work aborted.
//!
//! A process shows no result unless it has listened lately.

use std::io::ErrorKind::WouldBlock;
use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{io, mem, ptr, thread};

use super::alarm::{Alarm, Card, STALE};
use super::link::Link;
use super::{NcclError, NcclResult};
use crate::error::{CudaError, ErrorCode, ErrorKind};
use crate::runtime::{before_each_result, is_forked, set_poison};
use crate::util::lock;

/// Links fail, and come to be made, under its lock.
static LIVE: LazyLock<Mutex<Live>> = LazyLock::new(Mutex::default);
static START: LazyLock<Instant> = LazyLock::new(Instant::now);
/// Every warning that came before this many milliseconds from `START` has been heard.
static HEARD_UNTIL: AtomicU64 = AtomicU64::new(0);

/// The links that are healthy and may have work.
#[derive(Default)]
struct Live {
    /// Each with its port, if it has ranks in other processes.
    links: Vec<(Arc<Link>, Option<Card>)>,
    alarm: Alarm,
}

/// The alarm of links that failed together, until it has warned their peers.
pub(super) type Warning = Mutex<Alarm>;

impl Live {
    /// It closes the port that the link had, unless another shares that.
    fn set_port(&mut self, link: &Link, port: Option<Card>) {
        if let Some(entry) = self.links.iter_mut().find(|(other, _)| ptr::eq(&**other, link)) {
            entry.1 = port;
        }
        self.alarm.close_unused(|card| self.links.iter().any(|(_, port)| *port == Some(card)));
    }

    fn remove(&mut self, link: &Link) {
        self.set_port(link, None);
        self.links.retain(|(other, _)| !ptr::eq(&**other, link));
    }

    fn fail(&mut self, link: &Link, error: NcclError) -> NcclError {
        if link.failure.get().is_none() && link.is_made.load(Relaxed) {
            let poison =
                CudaError::converted(ErrorKind::Library, ErrorCode::IllegalState, error.clone());
            set_poison(Some(poison.during("a communicator failed, so results can't be trusted")));
            let Self { links, alarm } = mem::take(self);
            let warning = Arc::new(Warning::new(alarm));
            for (link, _) in links {
                link.failure.get_or_init(|| (error.clone(), Arc::clone(&warning)));
            }
        }
        self.remove(link);
        link.failure.get_or_init(|| (error, Arc::default())).0.clone()
    }

    fn listen(&mut self) {
        let now = START.elapsed();
        if let Err(error) = self.alarm.listen() {
            let links =
                Vec::from_iter(self.links.iter().filter(|(_, port)| port.is_some()).cloned());
            links.iter().for_each(|(link, _)| _ = self.fail(link, error.clone()));
        }
        HEARD_UNTIL.store(now.as_millis() as u64, SeqCst);
    }
}

impl Link {
    /// From now until it [leaves](Self::leave), it fails with the process's other links. It shares
    /// the port of the `parent` that it is split from.
    pub(super) fn enter(self: &Arc<Self>, parent: Option<&Self>) {
        let mut live = lock(&LIVE);
        let is_parent = |link: &Link| parent.is_some_and(|parent| ptr::eq(parent, link));
        let port = live.links.iter().find(|(link, _)| is_parent(link)).and_then(|(_, port)| *port);
        live.links.push((Arc::clone(self), port));
    }

    /// Comes when its work has ended, and the process has listened since.
    pub(super) fn leave(&self) {
        lock(&LIVE).remove(self);
    }

    /// Gives it a port, for a join by way of `root`.
    pub(super) fn open_port(&self, root: SocketAddr) -> NcclResult<Card> {
        before_each_result(catch_up);
        let mut live = lock(&LIVE);
        self.ensure_healthy()?;
        let card = live.alarm.open(root, self.timeout).map_err(unreachable_peers)?;
        live.set_port(self, Some(card));
        Ok(card)
    }

    /// Returns when a failure would be heard across the join of these `ranks`, by every process. It
    /// waits its timeout for a process, but only the port's tolerance for the network.
    pub(super) fn meet(&self, port: Card, ranks: &[[u64; 5]]) -> NcclResult<()> {
        lock(&LIVE).alarm.set_ranks(port, ranks).map_err(unreachable_peers)?;
        // Only the pauses count, so the time for which this process is stopped does not.
        let (mut waited, mut blocked) = (Duration::ZERO, Duration::ZERO);
        loop {
            let mut live = lock(&LIVE);
            live.listen();
            self.ensure_healthy()?;
            let Err(error) = live.alarm.ensure_settled(port) else { return Ok(()) };
            if waited > self.timeout || blocked > port.tolerance() {
                // The other ranks then stop waiting for this one.
                live.set_port(self, None);
                return Err(unreachable_peers(error));
            }
            let pause = live.alarm.period();
            drop(live);
            thread::sleep(pause);
            waited += pause;
            blocked = if error.kind() == WouldBlock { Duration::ZERO } else { blocked + pause };
        }
    }

    /// Comes before the caller has it. Until then its failure is its own, since it has no results.
    pub(super) fn set_made(&self) -> NcclResult<()> {
        let _live = lock(&LIVE);
        self.ensure_healthy().map(|()| self.is_made.store(true, Relaxed))
    }

    /// Has the watchdog abort it, and gives its first failure.
    #[cold]
    pub(super) fn fail(&self, error: NcclError) -> NcclError {
        lock(&LIVE).fail(self, error)
    }

    /// Returns when its work may be aborted.
    pub(super) fn warn_peers(&self) {
        if let Some((_, warning)) = self.failure.get() {
            // The lock keeps the other links waiting.
            let mut alarm = lock(warning);
            let silent = mem::take(&mut *alarm).warn();
            if !silent.is_empty() {
                log::warn!(target: "cuda_safe", "the ranks at {silent:?} didn't answer a warning");
            }
        }
    }
}

fn unreachable_peers(error: io::Error) -> NcclError {
    CudaError::io(error, "setting up the ports by which ranks tell each other of a failure").into()
}

/// Hears the warnings that have come.
pub(super) fn listen() {
    lock(&LIVE).listen();
}

/// Listens, unless the process has just done so.
pub(super) fn listen_if_due() {
    let mut live = lock(&LIVE);
    if unheard() >= live.alarm.period() {
        live.listen();
    }
}

fn unheard() -> Duration {
    START.elapsed().saturating_sub(Duration::from_millis(HEARD_UNTIL.load(SeqCst)))
}

/// The watchdogs listen so often that this has nothing to do, unless the process was held up.
fn catch_up() {
    if unheard() > STALE && !is_forked() {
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
