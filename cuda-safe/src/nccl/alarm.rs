//! How a process tells the others that it has failed: a port that each rank listens on.
//!
//! A caller sends the port's secret. The process that listens fails, and answers with the ports of
//! its other communicators' ranks, which the caller then calls too. Nothing else is ever sent.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6, TcpListener, TcpStream, UdpSocket};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{iter, thread};

/// How long a process that doesn't answer is waited for.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(2);

/// An alarm's IP address in two words, its port, its secret, and a checksum of those.
pub(super) type Card = [u64; 5];
/// Cards, each with the address by which this process reaches it.
pub(super) type Peers = BTreeSet<(Card, SocketAddr)>;

/// The port of one rank, and of those that are split from it.
pub(super) struct Alarm {
    listener: TcpListener,
    address: SocketAddr,
    pub(super) card: Card,
    /// All the ranks', this one's too.
    pub(super) peers: OnceLock<Peers>,
}

fn checksum(words: &[u64]) -> u64 {
    words.iter().fold(1, |sum, word| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).swap_bytes())
}

impl Alarm {
    /// Listens on the network that leads to `root`.
    pub(super) fn new(root: SocketAddr) -> io::Result<Self> {
        let any: IpAddr = if root.is_ipv4() { [0_u8; 4].into() } else { [0_u8; 16].into() };
        // This only looks the route up.
        let route = UdpSocket::bind((any, 0))?;
        let mut address = route.connect(root).and_then(|()| route.local_addr())?;
        address.set_port(0);
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
            IpAddr::V6(ip) => ip.to_bits(),
        };
        let secret = RandomState::new().hash_one(address);
        let mut card = [(ip >> 64) as u64, ip as u64, address.port().into(), secret, 0];
        card[4] = checksum(&card[..4]);
        Ok(Self { listener, address, card, peers: OnceLock::new() })
    }

    /// Takes all the ranks' cards. It tries every other rank's port, so that a network which wouldn't
    /// carry a warning is found out now. Those ranks must all be listening still.
    pub(super) fn meet(&self, cards: &[Card], rank: usize) -> io::Result<()> {
        let peers = read_cards(cards, self.address)?;
        self.peers.get_or_init(|| peers);
        // Each starts with its next, so that no port gets all its callers at once.
        (rank + 1..cards.len()).chain(0..rank).try_for_each(|other| {
            let address = address_of(cards[other], self.address);
            TcpStream::connect_timeout(&address, 5 * PATIENCE).map(drop).map_err(|error| {
                let message =
                    format!("can't reach rank {other} at {address}, as behind a firewall: {error}");
                io::Error::new(error.kind(), message)
            })
        })
    }

    /// Answers those who have called. `fail` comes before each answer, and gives all that must be warned.
    pub(super) fn answer(&self, fail: impl Fn() -> Peers) {
        let serve = |mut caller: TcpStream| {
            let mut secret = [0; 8];
            caller.set_nonblocking(false)?;
            caller.set_read_timeout(Some(PATIENCE / 20))?;
            caller.set_write_timeout(Some(PATIENCE))?;
            caller.read_exact(&mut secret)?;
            if u64::from_ne_bytes(secret) != self.card[3] {
                return Ok(());
            }
            // Whoever knows this rank knows the others of its communicator.
            let others = &fail() - self.peers.get().unwrap_or(&Peers::new());
            let cards = others.into_iter().map(|(card, _)| card).chain([self.card]);
            caller.write_all(bytemuck::cast_slice(&Vec::from_iter(cards)))
        };
        iter::from_fn(|| self.listener.accept().ok()).for_each(|(caller, _)| _ = serve(caller));
    }
}

/// A link-local address is on the same link as `near`.
fn address_of([high, low, port, ..]: Card, near: SocketAddr) -> SocketAddr {
    let ip = Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low));
    match near {
        SocketAddr::V6(near) if ip.is_unicast_link_local() => {
            SocketAddrV6::new(ip, port as u16, 0, near.scope_id()).into()
        }
        _ => (ip.to_canonical(), port as u16).into(),
    }
}

fn read_cards(cards: &[Card], near: SocketAddr) -> io::Result<Peers> {
    let read = |&card: &Card| match checksum(&card[..4]) == card[4] {
        true => Ok((card, address_of(card, near))),
        false => Err(io::Error::new(ErrorKind::InvalidData, "a rank's address came garbled")),
    };
    cards.iter().map(read).collect()
}

/// Returns when the `peers`, and theirs in turn, have each failed, gone, or had [`PATIENCE`] to answer.
/// They may be waiting for our answer, so it calls `listen` meanwhile.
pub(super) fn warn(peers: &Peers, listen: fn()) {
    let (mut known, mut left) = (peers.clone(), Vec::from_iter(peers.iter().copied()));
    while let Some((card, address)) = left.pop() {
        let start = Instant::now();
        let theirs = loop {
            match call(card, address, start, listen) {
                Ok(theirs) => break theirs,
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => break Peers::new(),
                Err(error) if start.elapsed() >= PATIENCE => {
                    log::warn!(target: "cuda_safe", "warning the rank at {address}: {error}");
                    break Peers::new();
                }
                Err(_) => thread::sleep(PAUSE),
            }
        };
        left.extend(theirs.into_iter().filter(|&peer| known.insert(peer)));
    }
}

fn call(card: Card, address: SocketAddr, start: Instant, listen: fn()) -> io::Result<Peers> {
    let (mut peer, mut answer) = (TcpStream::connect_timeout(&address, PATIENCE)?, Vec::new());
    peer.write_all(&card[3].to_ne_bytes())?;
    peer.set_read_timeout(Some(PAUSE))?;
    while let Err(error) = peer.read_to_end(&mut answer) {
        if error.kind() != ErrorKind::WouldBlock || start.elapsed() >= PATIENCE {
            return Err(error);
        }
        listen();
    }
    let cards = answer.chunks_exact(size_of::<Card>()).map(bytemuck::pod_read_unaligned);
    match Vec::<Card>::from_iter(cards).split_last() {
        // A whole answer ends with the rank's own card.
        Some((last, others)) if *last == card => read_cards(others, address),
        _ => Err(ErrorKind::UnexpectedEof.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[test]
    fn a_warning_reaches_the_peers_of_peers_and_needs_the_secret() {
        let root = TcpListener::bind("127.0.0.1:0").unwrap();
        let new = || Alarm::new(root.local_addr().unwrap()).unwrap();
        let (chain, gone, warned) = ([new(), new(), new()], new(), Mutex::new(Vec::new()));
        let peer = |alarm: &Alarm| (alarm.card, alarm.address);
        let gone = [gone].map(|alarm| peer(&alarm))[0];
        let answer = |place: usize| {
            chain[place].answer(|| {
                warned.lock().unwrap().push(place);
                [peer(&chain[(place + 1) % 3]), gone].into()
            });
        };
        let mut stranger = TcpStream::connect(chain[1].address).unwrap();
        stranger.write_all(&(chain[1].card[3] ^ 1).to_ne_bytes()).unwrap();
        thread::scope(|scope| {
            let caller = scope.spawn(|| warn(&[peer(&chain[0])].into(), || ()));
            while !caller.is_finished() {
                (0..3).for_each(answer);
                thread::sleep(PAUSE);
            }
        });
        assert_eq!(*warned.lock().unwrap(), [0, 1, 2]);
    }

    #[test]
    fn each_rank_is_tried_and_the_one_that_refuses_is_named() {
        let root = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut alarms =
            Vec::from_iter((0..4).map(|_| Alarm::new(root.local_addr().unwrap()).unwrap()));
        let cards = Vec::from_iter(alarms.iter().map(|alarm| alarm.card));
        alarms[2].meet(&cards, 2).unwrap();
        let gone = alarms.remove(1).address;
        let error = alarms[1].meet(&cards, 2).unwrap_err().to_string();
        assert!(error.contains(&format!("rank 1 at {gone}")), "{error}");
    }

    #[test]
    fn a_card_of_stale_bytes_is_never_called() {
        assert!(read_cards(&[[0; 5]], ([127, 0, 0, 1], 0).into()).is_err());
    }
}
