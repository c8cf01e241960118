//! Who used a piece of memory last. A record only keeps the account: its lock is never held while
//! work is queued or waited for.

use std::mem;
use std::sync::Arc;

use super::Turn;
use super::capture::refuse_if_captured;
use super::lease::Lease;
use super::timeline::{Point, Ticket, Timeline};
use crate::context::Fence;
use crate::device::process::{ensure_usable, is_forked};
use crate::error::{CudaResult, refuse};
use crate::sync::{Mutex, MutexGuard, lock};

/// After a hand-over, this many uses are each followed by an event. Memory that keeps changing
/// streams keeps its events; weights that are only read, or a buffer that settles, lose them.
const MARKED_USES: u32 = 256;

/// A lease passes to another reader after this many reads that it didn't cover, so that a stream
/// which has gone quiet doesn't keep it.
const MISSES: u8 = 64;

/// Readers whose work has ended are looked for at this count, and at each doubling of it.
const CROWD: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
}

#[derive(Default)]
pub(crate) struct Record {
    /// Its tickets are up to date but for the uses that the lease has noted.
    state: Mutex<State>,
    pub(super) lease: Lease,
}

#[derive(Default)]
struct State {
    /// The last use on the stream that wrote last or, if none has, that read first.
    home: Option<Point>,
    /// The last write, which is on that stream.
    written: Ticket,
    /// The last use on each other stream that has read since. Each is behind the write.
    readers: Vec<Point>,
    marked_uses: u32,
    misses: u8,
    every_use_writes: bool,
    host_readers: usize,
    host_writer: bool,
}

/// What stands between an operation and a record.
pub(super) enum Claim {
    /// Nothing: the use is recorded.
    Made,
    /// It is recorded, and the list of readers wants [`Record::prune`].
    Crowded,
    /// The stream must first be put behind these.
    After(Vec<Point>),
}

impl State {
    #[inline]
    fn effective(&self, access: Access) -> Access {
        if self.every_use_writes { Access::Write } else { access }
    }

    /// The earlier uses that an `access` must follow, less those known to have ended.
    fn conflicts(&self, access: Access) -> impl Iterator<Item = (&Arc<Timeline>, Ticket)> {
        let writes = self.effective(access) == Access::Write;
        let home = self
            .home
            .iter()
            .map(move |home| (&home.stream, if writes { home.ticket } else { self.written }));
        let readers = self.readers.iter().filter(move |_| writes);
        home.chain(readers.map(|reader| (&reader.stream, reader.ticket)))
            .filter(|(stream, ticket)| !stream.has_ended(*ticket))
    }

    fn pending(&self, access: Access) -> Vec<Point> {
        self.conflicts(access).map(point).collect()
    }

    #[inline]
    fn spend_mark(&mut self, turn: &mut Turn<'_>) {
        if self.marked_uses > 0 {
            self.marked_uses -= 1;
            turn.wants_mark = true;
        }
    }

    /// Ends the lease and enters what it has noted. `exclude` keeps its holder out meanwhile.
    #[inline]
    fn absorb(&mut self, lease: &Lease, exclude: fn(&Timeline) -> Option<MutexGuard<'_, ()>>) {
        let mut named = self.home.iter_mut().chain(&mut self.readers);
        let Some(holder) = named.find(|point| lease.covers(&point.stream, Access::Read)) else {
            return;
        };
        let _excluded = exclude(&holder.stream);
        let [read, written] = lease.end();
        holder.ticket = holder.ticket.max(read).max(written);
        self.written = self.written.max(written).max(if self.every_use_writes { read } else { 0 });
    }

    /// The use changes which streams the record names.
    #[inline(never)]
    fn hand_over(&mut self, turn: &mut Turn<'_>, access: Access) -> Claim {
        let unmet = |&(stream, ticket): &(&Arc<Timeline>, Ticket)| !turn.is_behind(stream, ticket);
        let earlier: Vec<_> = self.conflicts(access).filter(unmet).map(point).collect();
        if !earlier.is_empty() {
            self.marked_uses = MARKED_USES;
            return Claim::After(earlier);
        }
        self.spend_mark(turn);
        if access == Access::Read && self.home.is_some() {
            self.readers.push(turn.point());
            let crowded = self.readers.len() >= CROWD && self.readers.len().is_power_of_two();
            return if crowded { Claim::Crowded } else { Claim::Made };
        }
        if access == Access::Write {
            self.written = turn.ticket;
        }
        // These may be their streams' last holders, so they are dropped outside the locks.
        let former = self.home.replace(turn.point());
        turn.behind.0.extend(former.into_iter().chain(self.readers.drain(..)));
        Claim::Made
    }
}

fn point((stream, ticket): (&Arc<Timeline>, Ticket)) -> Point {
    Point { stream: Arc::clone(stream), ticket }
}

impl Record {
    /// The record of memory that is ready once `point` has run.
    #[inline]
    pub(crate) fn written_at(point: Point) -> Self {
        let lease = Lease::of(&point.stream);
        let state = State { written: point.ticket, home: Some(point), ..State::default() };
        Self { state: Mutex::new(state), lease }
    }

    /// The state, with every use in it that an `access` must follow. For a write that is all.
    #[inline]
    fn state_for(&self, access: Access) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        if self.lease.conflicts_with(access) {
            self.end_lease(&mut state);
        }
        state
    }

    fn end_lease(&self, state: &mut State) {
        state.absorb(&self.lease, |holder| Some(lock(&holder.leases)));
    }

    /// Records the use, if the turn's stream is behind all that it conflicts with.
    #[inline]
    pub(super) fn claim(&self, turn: &mut Turn<'_>, access: Access) -> CudaResult<Claim> {
        let state = &mut *self.state_for(access);
        let access = state.effective(access);
        if state.host_writer || (access == Access::Write && state.host_readers > 0) {
            return held_by_host();
        }
        let own = |point: &&mut Point| point.is_on(turn.stream);
        let last_use = match access {
            Access::Read => {
                state.home.as_mut().filter(own).or_else(|| state.readers.iter_mut().find(own))
            }
            Access::Write => state.home.as_mut().filter(own).filter(|_| state.readers.is_empty()),
        };
        let Some(last_use) = last_use else {
            let claim = state.hand_over(turn, access);
            // Leased uses are followed by no event.
            if state.marked_uses > 0 {
                self.end_lease(state);
            }
            return Ok(claim);
        };
        last_use.ticket = turn.ticket;
        if access == Access::Write {
            state.written = turn.ticket;
        }
        state.spend_mark(turn);
        if state.marked_uses == 0 {
            state.misses = (state.misses + 1) % MISSES;
            if state.misses == 0 {
                self.end_lease(state);
            }
            self.lease.offer(turn.stream, access);
        }
        Ok(Claim::Made)
    }

    /// Forgets readers whose work has ended, so that memory read by many short-lived streams
    /// doesn't keep them all.
    pub(super) fn prune(&self) {
        let readers = self.state_for(Access::Write).readers.clone();
        readers.has_passed();
        let ended = |reader: &mut Point| reader.stream.has_ended(reader.ticket);
        let forgotten: Vec<_> =
            self.state_for(Access::Write).readers.extract_if(.., ended).collect();
        drop(forgotten);
    }

    /// The uses that an `access` would have to follow.
    pub(crate) fn pending(&self, access: Access) -> Vec<Point> {
        self.state_for(access).pending(access)
    }

    /// Empties the record of memory that is being dropped, into its home and its other readers.
    #[inline]
    pub(crate) fn take(&mut self) -> (Option<Point>, Vec<Point>) {
        let state = self.state.get_mut().unwrap_or_else(|poison| poison.into_inner());
        state.absorb(&self.lease, |_| None);
        (state.home.take(), mem::take(&mut state.readers))
    }

    /// [`take`](Self::take), as one list.
    pub(crate) fn take_all(&mut self) -> Vec<Point> {
        let (home, mut uses) = self.take();
        uses.extend(home);
        uses
    }

    /// From now on every use counts as a write, and so follows all those before it.
    pub(crate) fn count_every_use_as_a_write(&self) {
        self.state_for(Access::Write).every_use_writes = true;
    }

    /// What an `access` counts as.
    pub(super) fn effective(&self, access: Access) -> Access {
        lock(&self.state).effective(access)
    }

    /// Waits on the host for the uses that an `access` must follow.
    pub(crate) fn wait(&self, access: Access) -> CudaResult<()> {
        ensure_usable().and_then(|()| refuse_if_captured(self))?;
        self.change_and_wait(access, |_| ())
    }

    /// Lets the host in: conflicting work is refused from now until [`release`](Self::release),
    /// and earlier work is waited for. The caller's borrow shows that any conflicting hold is
    /// one that was forgotten.
    pub(crate) fn hold(&self, access: Access) -> CudaResult<()> {
        ensure_usable().and_then(|()| refuse_if_captured(self))?;
        self.change_and_wait(access, |state| {
            state.host_writer = access == Access::Write;
            state.host_readers = if state.host_writer { 0 } else { state.host_readers + 1 };
        })
        .inspect_err(|_| self.release(access))
    }

    pub(crate) fn release(&self, access: Access) {
        if is_forked() {
            return;
        }
        let mut state = lock(&self.state);
        match access {
            Access::Read => state.host_readers = state.host_readers.saturating_sub(1),
            Access::Write => state.host_writer = false,
        }
    }

    fn change_and_wait(&self, access: Access, change: impl FnOnce(&mut State)) -> CudaResult<()> {
        let pending = {
            let mut state = self.state_for(access);
            change(&mut state);
            let pending = state.pending(access);
            if !pending.is_empty() {
                state.marked_uses = MARKED_USES;
                self.end_lease(&mut state);
            }
            pending
        };
        pending.wait()
    }
}

#[cold]
fn held_by_host() -> CudaResult<Claim> {
    refuse!(
        IllegalState,
        "the host holds a guard on this memory: drop the guard first (after a forgotten one, take \
         and drop a `write` guard)"
    )
}
