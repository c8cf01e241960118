//! What alarms send each other, as 64-bit words in the machine's byte order.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::time::Duration;

/// In place of a number of cards.
const FAILED: u64 = u64::MAX;

/// How to subscribe to one rank's port: its IP address in two words, its port and tolerance, its
/// secret, and a checksum of those.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::nccl) struct Card(pub(in crate::nccl) [u64; 5]);

impl Card {
    pub(super) fn new(address: SocketAddr, tolerance: u16) -> Self {
        let ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
            IpAddr::V6(ip) => ip.to_bits(),
        };
        let port = u64::from(tolerance) << 16 | u64::from(address.port());
        let mut words = [(ip >> 64) as u64, ip as u64, port, RandomState::new().hash_one(ip), 0];
        words[4] = checksum(&words[..4]);
        Self(words)
    }

    /// An aborted collective leaves stale bytes, which must not be taken for an address.
    pub(super) fn checked(words: [u64; 5]) -> io::Result<Self> {
        if checksum(&words[..4]) == words[4] { Ok(Self(words)) } else { Err(garbled()) }
    }

    /// A link-local address is on the same link as `near`.
    pub(super) fn address(self, near: SocketAddr) -> SocketAddr {
        let [high, low, port, ..] = self.0;
        let ip = Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low));
        match near {
            SocketAddr::V6(near) if ip.is_unicast_link_local() => {
                SocketAddrV6::new(ip, port as u16, 0, near.scope_id()).into()
            }
            _ => (ip.to_canonical(), port as u16).into(),
        }
    }

    /// For how long a subscriber may be unable to reach the port, in whole seconds.
    pub(in crate::nccl) fn tolerance(self) -> Duration {
        Duration::from_secs(self.0[2] >> 16)
    }

    pub(super) fn checksum(self) -> u64 {
        self.0[4]
    }

    /// All that a subscriber ever sends.
    pub(super) fn secret(self) -> [u8; 8] {
        self.0[3].to_ne_bytes()
    }
}

/// What a port tells its subscribers.
pub(super) enum News {
    Healthy {
        /// A checksum of all that its process is subscribed to, or 0 while that is incomplete.
        digest: u64,
        /// Those that have come to be, or ceased to be, ranks of its process's other joins.
        changes: Vec<Card>,
    },
    Failed,
}

impl News {
    /// The checksum of the port's card, the digest, the number of cards, and the cards.
    pub(super) fn encode(&self, port: Card) -> Vec<u8> {
        let (digest, count, cards) = match self {
            Self::Healthy { digest, changes } => (*digest, changes.len() as u64, &changes[..]),
            Self::Failed => (0, FAILED, &[][..]),
        };
        let words =
            [port.checksum(), digest, count].into_iter().chain(cards.iter().flat_map(|c| c.0));
        words.flat_map(u64::to_ne_bytes).collect()
    }

    /// Takes the first message out of `bytes`, if it has all come.
    pub(super) fn decode(bytes: &mut Vec<u8>, port: Card) -> io::Result<Option<Self>> {
        const HEADER: usize = size_of::<[u64; 3]>();
        let Some((header, rest)) = bytes.split_at_checked(HEADER) else { return Ok(None) };
        let [from, digest, count]: [u64; 3] = bytemuck::pod_read_unaligned(header);
        if from != port.checksum() {
            return Err(garbled());
        } else if count == FAILED {
            return Ok(Some(Self::Failed));
        }
        let len = (count as usize).saturating_mul(size_of::<Card>());
        let Some(cards) = rest.get(..len) else { return Ok(None) };
        let cards = cards.chunks_exact(size_of::<Card>()).map(bytemuck::pod_read_unaligned);
        let changes = cards.map(Card::checked).collect::<io::Result<_>>()?;
        *bytes = bytes.split_off(HEADER + len);
        Ok(Some(Self::Healthy { digest, changes }))
    }
}

/// It is the same whatever compiler built a rank, which std's hashes are not.
pub(super) fn checksum(words: &[u64]) -> u64 {
    let mix = |sum: u64, word: u64| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).swap_bytes();
    words.iter().copied().fold(1, mix)
}

fn garbled() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "a rank's address came garbled")
}
