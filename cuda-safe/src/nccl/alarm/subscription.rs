//! A lasting connection to one rank's port. Nothing here blocks.
//!
//! It sends nothing after the secret, so TCP's keepalive probes never pause. The kernel of a stopped
//! process answers them, so only a broken network or a dead machine breaks the connection.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::message::{Card, News};

/// The probes start after this much silence, and then come at the second interval.
const PROBES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(1)];
const REDIAL: Duration = Duration::from_secs(1);
/// The sockets of a killed process may close before its GPU work has stopped. For this long it still
/// counts as a route between its peers.
pub(super) const DYING: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum State {
    /// No news has come yet.
    Dialing,
    Healthy,
    /// The rank has left, or its process has ended, with no failure.
    Gone,
    Failed,
    /// The port can't be reached any more, so a failure would go unheard.
    Broken,
}

pub(super) struct Subscription {
    card: Card,
    pub(super) address: SocketAddr,
    pub(super) state: State,
    /// When it last dialed or changed its state.
    since: Instant,
    /// Why dialing last failed.
    pub(super) error: Option<io::Error>,
    /// These two are what the port has published.
    pub(super) digest: u64,
    pub(super) others: BTreeSet<Card>,
    /// Stands for `others`, which many ports have in common.
    pub(super) others_sum: u64,
    socket: Option<TcpStream>,
    has_sent_secret: bool,
    unread: Vec<u8>,
}

impl Subscription {
    pub(super) fn dial(card: Card, address: SocketAddr) -> Self {
        let (socket, error) = match connect(address, card.tolerance()) {
            Ok(socket) => (Some(socket), None),
            Err(error) => (None, Some(error)),
        };
        let (state, since) = (State::Dialing, Instant::now());
        let (digest, others, others_sum, has_sent_secret, unread) = Default::default();
        Self {
            card,
            address,
            state,
            since,
            error,
            digest,
            others,
            others_sum,
            socket,
            has_sent_secret,
            unread,
        }
    }

    /// Whether not even the port's kernel has answered, which it does for a stopped process.
    pub(super) fn is_blocked(&self) -> bool {
        self.state == State::Dialing && !(self.has_sent_secret && self.socket.is_some())
    }

    /// Whether it is over, and leads to nobody.
    pub(super) fn is_spent(&self) -> bool {
        self.state == State::Gone && self.others.is_empty()
    }

    /// Forgets where it led, if it had been gone for long enough by `now`. It says whether it did.
    pub(super) fn expire(&mut self, now: Instant) -> bool {
        let is_over = self.state == State::Gone && !self.is_spent() && now > self.since + DYING;
        if is_over {
            (self.others, self.others_sum) = Default::default();
        }
        is_over
    }

    /// Takes in what has happened, and says whether anything has.
    pub(super) fn poll(&mut self) -> bool {
        let before = self.state;
        if before == State::Dialing && self.socket.is_none() && self.since.elapsed() > REDIAL {
            let redialed = Self::dial(self.card, self.address);
            *self = Self { error: redialed.error.or(self.error.take()), ..redialed };
        }
        let mut has_news = false;
        match self.receive(&mut has_news) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) if self.state == State::Dialing => {
                (self.socket, self.error) = (None, Some(error));
            }
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.end(State::Gone),
            Err(_) => self.end(State::Broken),
            Ok(()) => {}
        }
        has_news || before != self.state
    }

    /// Reads until the socket has no more.
    fn receive(&mut self, has_news: &mut bool) -> io::Result<()> {
        while let Some(socket) = &mut self.socket {
            if !self.has_sent_secret {
                match socket.write_all(&self.card.secret()) {
                    Err(error) if error.kind() == ErrorKind::NotConnected => break,
                    sent => self.has_sent_secret = sent.map(|()| true)?,
                }
            }
            let mut bytes = [0; 4096];
            match socket.read(&mut bytes)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                len => self.unread.extend(&bytes[..len]),
            }
            while let Some(news) = News::decode(&mut self.unread, self.card)? {
                let News::Healthy { digest, changes } = news else {
                    self.end(State::Failed);
                    return Ok(());
                };
                for card in changes {
                    self.others_sum ^= card.checksum();
                    if !self.others.insert(card) {
                        self.others.remove(&card);
                    }
                }
                (self.state, self.digest, *has_news) = (State::Healthy, digest, true);
            }
        }
        Ok(())
    }

    fn end(&mut self, state: State) {
        (self.state, self.since, self.socket) = (state, Instant::now(), None);
    }

    /// A forked process may have the socket too, so dropping it is not enough.
    pub(super) fn hang_up(self) {
        _ = self.socket.map(|socket| socket.shutdown(Shutdown::Write));
    }

    #[cfg(all(test, target_os = "linux"))]
    pub(super) fn socket(&self) -> &TcpStream {
        self.socket.as_ref().unwrap()
    }
}

/// A subscription is broken by this long after the last packet that it got.
pub(super) fn longest_silence(tolerance: Duration) -> Duration {
    // The kernel's timers may be an eighth late.
    (PROBES[0] + PROBES[1] * probes(tolerance)) * 9 / 8
}

/// The first and the last are the tolerance apart.
fn probes(tolerance: Duration) -> u32 {
    tolerance.div_duration_f32(PROBES[1]) as u32 + 1
}

fn connect(address: SocketAddr, tolerance: Duration) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    let keepalive = TcpKeepalive::new().with_time(PROBES[0]).with_interval(PROBES[1]);
    socket.set_tcp_keepalive(&keepalive.with_retries(probes(tolerance)))?;
    socket.set_nonblocking(true)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {}
        Err(error) if error.kind() == ErrorKind::WouldBlock => {}
        connected => connected?,
    }
    Ok(socket.into())
}
