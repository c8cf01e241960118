//! How a process learns that another has failed, even if the network has too, or those between
//! them are stopped.
//!
//! Each rank of a join has a [port](port), and a process [subscribes](subscription) to every port that
//! wrong data could come from. Those are the ports of its own joins, and the ones that they name in
//! turn: each tells of the ranks of its process's other joins. So news needs no go-between.
//!
//! - **A join waits until the alarms have settled.** Each port also gives a digest of its process's
//!   subscriptions. When all are equal, every process is subscribed to every other, so ours are also
//!   the processes that our data can reach.
//! - **A process that fails publishes that, and waits for the others to do the same.**
//! - **It cuts off those that don't, and waits out their probes.** By then the kernel of each holds the
//!   news or an error, which the process reads before it shows a result.
//! - **A rank that leaves has listened since its work ended.** So all that it sent was good, and its
//!   subscribers drop the ports that only it led to.

mod message;
mod port;
mod subscription;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

pub(super) use message::Card;
use message::checksum;
use port::{LAST_CALL, Port};
use subscription::{State, Subscription, longest_silence};

use super::NcclError;

/// A process that hasn't listened for this long must do so before it shows a result.
pub(super) const STALE: Duration = Duration::from_secs(1);
/// The least time between two times of listening.
const PAUSE: Duration = Duration::from_millis(4);

/// The ports and subscriptions of a process.
#[derive(Default)]
pub(super) struct Alarm {
    ports: Vec<Port>,
    subscriptions: BTreeMap<Card, Subscription>,
    digest: u64,
    has_failed: bool,
}

impl Alarm {
    /// Opens the port of a rank that will join by way of `root`, with this timeout.
    pub(super) fn open(&mut self, root: SocketAddr, timeout: Duration) -> io::Result<Card> {
        let port = Port::open(root, timeout)?;
        let card = port.card;
        self.ports.push(port);
        Ok(card)
    }

    /// Gives a port the cards of its join's ranks.
    pub(super) fn set_ranks(&mut self, port: Card, ranks: &[[u64; 5]]) -> io::Result<()> {
        let ranks = ranks.iter().map(|&rank| Card::checked(rank)).collect::<io::Result<_>>()?;
        if let Some(port) = self.ports.iter_mut().find(|own| own.card == port) {
            port.ranks = ranks;
        }
        self.update();
        Ok(())
    }

    /// Closes the ports that are not in use. Their ranks have listened since their work ended.
    pub(super) fn close_unused(&mut self, is_used: impl Fn(Card) -> bool) {
        if self.ports.extract_if(.., |port| !is_used(port.card)).map(Port::close).count() > 0 {
            self.update();
            self.ports.iter_mut().for_each(Port::flush);
        }
    }

    /// How often it can listen and still take only a small share of a thread.
    pub(super) fn period(&self) -> Duration {
        (Duration::from_micros(200) * self.subscriptions.len() as u32).clamp(PAUSE, STALE / 4)
    }

    /// Takes in the news and gives its own. An error means that wrong data may come, or have come.
    pub(super) fn listen(&mut self) -> Result<(), NcclError> {
        let now = Instant::now();
        self.change(Subscription::poll);
        let first = |state| self.find(|to| to.state == state).map(|(_, to)| to.address);
        let heard = match (first(State::Failed), first(State::Broken)) {
            (Some(_), _) => Err(NcclError::PeerFailed),
            (_, Some(address)) => Err(NcclError::Unreachable(address)),
            _ => Ok(()),
        };
        // Nobody vouches for what a killed process passed on, so the ports behind it are heard first.
        self.change(|to| to.expire(now));
        if !self.has_failed {
            self.ports.iter_mut().for_each(Port::admit);
        }
        self.ports.iter_mut().for_each(Port::flush);
        heard
    }

    /// Applies `change`, which says whether it made a difference, to every subscription.
    fn change(&mut self, mut change: impl FnMut(&mut Subscription) -> bool) {
        if self.subscriptions.values_mut().fold(false, |any, to| any | change(to)) {
            self.update();
        }
    }

    fn find(&self, is_so: impl Fn(&Subscription) -> bool) -> Option<(&Card, &Subscription)> {
        self.subscriptions.iter().find(|(_, to)| is_so(to))
    }

    /// Subscribes to just the ports that its own lead to, and publishes the outcome.
    fn update(&mut self) {
        let (mut before, mut followed) = (mem::take(&mut self.subscriptions), BTreeSet::new());
        let mut wanted = Vec::from_iter(self.ports.iter().flat_map(|port| port.ranks.clone()));
        while let Some(card) = wanted.pop() {
            self.subscriptions.entry(card).or_insert_with(|| {
                let dial = || Subscription::dial(card, card.address(self.ports[0].address));
                let subscription = before.remove(&card).unwrap_or_else(dial);
                if followed.insert(subscription.others_sum) {
                    wanted.extend(&subscription.others);
                }
                subscription
            });
        }
        before.into_values().for_each(Subscription::hang_up);
        if self.has_failed {
            return;
        }
        let healthy = self.subscriptions.iter().filter(|(_, to)| to.state == State::Healthy);
        let sums = Vec::from_iter(healthy.flat_map(|(card, to)| [card.checksum(), to.others_sum]));
        let is_complete = self.find(|to| to.state == State::Dialing).is_none();
        self.digest = if is_complete { checksum(&sums) | 1 } else { 0 };
        for place in 0..self.ports.len() {
            let ports = self.ports[..place].iter().chain(&self.ports[place + 1..]);
            let ranks = ports.flat_map(|port| port.ranks.iter().copied());
            let others = ranks.filter(|card| !self.subscriptions[card].is_spent()).collect();
            self.ports[place].publish(self.digest, others);
        }
    }

    /// Whether every process that it leads to is subscribed to every other. The error says what
    /// stands in the way, and numbers the ranks of the join that `port` is of. Its kind is
    /// `WouldBlock` if that is a process, and not the network.
    pub(super) fn ensure_settled(&self, port: Card) -> io::Result<()> {
        let port = self.ports.iter().find(|own| own.card == port);
        let ranks = port.map_or(&[][..], |port| &port.ranks);
        let name = |card, to: &Subscription| match ranks.iter().position(|rank| rank == card) {
            Some(rank) => format!("rank {rank} at {}", to.address),
            None => format!("another communicator's rank at {}", to.address),
        };
        if let Some((card, to)) = self.find(Subscription::is_blocked) {
            let reason = to.error.as_ref().map_or("no answer".into(), io::Error::to_string);
            let message = format!("can't reach {}, as behind a firewall: {reason}", name(card, to));
            return Err(io::Error::other(message));
        }
        let differs = |to: &Subscription| to.state == State::Healthy && to.digest != self.digest;
        let late = self.find(|to| to.state == State::Dialing).or_else(|| self.find(differs));
        match (late, port.and_then(|port| port.error.as_ref())) {
            (None, _) => Ok(()),
            (_, Some(error)) => {
                Err(io::Error::other(format!("can't admit the other ranks: {error}")))
            }
            (Some((card, to)), None) => Err(io::Error::new(
                io::ErrorKind::WouldBlock,
                format!("{} is stopped, or can't reach one of the other ranks", name(card, to)),
            )),
        }
    }

    /// Returns when no process that it leads to can show a result any more. This one can't already.
    /// It gives the ports that it had to wait out.
    pub(super) fn warn(mut self) -> Vec<SocketAddr> {
        self.has_failed = true;
        self.ports.iter_mut().for_each(Port::fail);
        self.wait_for_answers(LAST_CALL);
        if self.silent().next().is_some() {
            self.ports.iter_mut().for_each(Port::cut_off);
        }
        let tolerance = self.ports.iter().map(|port| port.card.tolerance()).max();
        self.wait_for_answers(longest_silence(tolerance.unwrap_or_default()) + 2 * STALE);
        self.silent().map(|to| to.address).collect()
    }

    fn wait_for_answers(&mut self, limit: Duration) {
        let start = Instant::now();
        _ = self.listen();
        while self.silent().next().is_some() && start.elapsed() < limit {
            thread::sleep(self.period());
            _ = self.listen();
        }
    }

    /// One that is still dialing belongs to a join that hasn't settled, so no data goes there.
    fn silent(&self) -> impl Iterator<Item = &Subscription> {
        self.subscriptions.values().filter(|to| matches!(to.state, State::Healthy | State::Broken))
    }
}
