//! The port on which one rank of a join tells its subscribers the news. Nothing here blocks.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use socket2::SockRef;

use super::message::{Card, News};

/// The fewest and most seconds of a tolerance.
const TOLERANCES: [u64; 2] = [3, 20];
/// After a failure, subscribers have this long to get the news before they are cut off.
pub(super) const LAST_CALL: Duration = Duration::from_secs(2);

/// Communicators that are split from the join share its port.
pub(super) struct Port {
    listener: TcpListener,
    pub(super) address: SocketAddr,
    pub(super) card: Card,
    /// The cards of the join's ranks, in order, once they are known.
    pub(super) ranks: Vec<Card>,
    /// Why it can't admit callers, while that is so.
    pub(super) error: Option<io::Error>,
    /// These two are what it has published.
    digest: u64,
    others: BTreeSet<Card>,
    /// Those that have not sent the secret yet.
    callers: Vec<(TcpStream, Instant)>,
    /// Each with the news that its socket has not taken yet.
    subscribers: Vec<(TcpStream, Vec<u8>)>,
}

impl Port {
    /// Listens on the network that leads to `root`.
    pub(super) fn open(root: SocketAddr, timeout: Duration) -> io::Result<Self> {
        let any: IpAddr = if root.is_ipv4() { [0_u8; 4].into() } else { [0_u8; 16].into() };
        // This only looks the route up.
        let route = UdpSocket::bind((any, 0))?;
        let mut address = route.connect(root).and_then(|()| route.local_addr())?;
        address.set_port(0);
        let listener = TcpListener::bind(address)?;
        // All the ranks call at once.
        SockRef::from(&listener).listen(i32::MAX)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let card = Card::new(address, timeout.as_secs().clamp(TOLERANCES[0], TOLERANCES[1]) as u16);
        let (ranks, error, digest, others, callers, subscribers) = Default::default();
        Ok(Self { listener, address, card, ranks, error, digest, others, callers, subscribers })
    }

    /// `others` are the ranks of its process's other joins. What is new goes out at the next flush.
    pub(super) fn publish(&mut self, digest: u64, others: BTreeSet<Card>) {
        let changes = Vec::from_iter(others.symmetric_difference(&self.others).copied());
        if digest != self.digest || !changes.is_empty() {
            self.queue(&News::Healthy { digest, changes });
            (self.digest, self.others) = (digest, others);
        }
    }

    fn queue(&mut self, news: &News) {
        let news = news.encode(self.card);
        self.subscribers.iter_mut().for_each(|(_, unsent)| unsent.extend(&news));
    }

    /// Sends what the sockets will take, and drops the subscribers that have hung up.
    pub(super) fn flush(&mut self) {
        self.subscribers.retain_mut(|(socket, unsent)| {
            let has_hung_up = !would_block(&socket.peek(&mut [0]));
            if !has_hung_up && !unsent.is_empty() {
                let sent = socket.write(unsent).unwrap_or(0);
                *unsent = unsent.split_off(sent);
            }
            !has_hung_up
        });
    }

    /// Takes in the callers that have the secret, unless it has yet to learn its ranks.
    pub(super) fn admit(&mut self) {
        if self.ranks.is_empty() {
            return;
        }
        loop {
            let accepted = self.listener.accept().and_then(|(caller, _)| {
                caller.set_nonblocking(true).and(caller.set_nodelay(true)).map(|()| caller)
            });
            match accepted {
                Ok(caller) => self.callers.push((caller, Instant::now())),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break self.error = None,
                Err(error) => break self.error = Some(error),
            }
        }
        for (mut caller, since) in self.callers.split_off(0) {
            let mut secret = [0; 8];
            // Unread bytes would turn the end of the connection into a reset.
            let read = caller.read(&mut secret);
            if matches!(read, Ok(8)) && secret == self.card.secret() {
                let changes = self.others.iter().copied().collect();
                let news = News::Healthy { digest: self.digest, changes };
                self.subscribers.push((caller, news.encode(self.card)));
            } else if would_block(&read) && since.elapsed() < self.card.tolerance() {
                self.callers.push((caller, since));
            }
        }
    }

    /// Tells its subscribers that it leads to nobody any more, and that nothing has gone wrong.
    pub(super) fn close(mut self) {
        self.publish(0, BTreeSet::new());
        self.flush();
        // A forked process may have the sockets too, so dropping them is not enough.
        self.subscribers.iter().for_each(|(socket, _)| _ = socket.shutdown(Shutdown::Write));
    }

    /// Publishes the failure. After [`LAST_CALL`] and [`cut_off`](Self::cut_off), a subscriber that
    /// hasn't got that news has its probes refused, even if the network has come back.
    pub(super) fn fail(&mut self) {
        self.queue(&News::Failed);
        // This ends the connection even if a forked process has the socket too.
        #[cfg(target_os = "linux")]
        for (socket, _) in &self.subscribers {
            _ = SockRef::from(socket).set_tcp_user_timeout(Some(LAST_CALL));
        }
    }

    /// Second descriptors of its connections, such as a forked process has.
    #[cfg(all(test, target_os = "linux"))]
    pub(super) fn clone_sockets(&self) -> Vec<TcpStream> {
        self.subscribers.iter().map(|(socket, _)| socket.try_clone().unwrap()).collect()
    }

    /// Resets its connections. A plain end would say that nothing has gone wrong.
    pub(super) fn cut_off(&mut self) {
        for (socket, _) in self.subscribers.drain(..) {
            _ = SockRef::from(&socket).set_linger(Some(Duration::ZERO));
        }
    }
}

fn would_block<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}
