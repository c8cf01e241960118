//! What the ranks of a new communicator find each other by.

use std::net::{SocketAddr, SocketAddrV6};
use std::{array, fmt};

use cuda_sys::nccl::ncclUniqueId;

use super::NcclResult;
use super::error::call;
use crate::runtime;

/// The name of one communicator that is yet to be made. One process makes it, and you carry its
/// bytes to the other ranks in any way you like.
#[derive(Clone, Copy, PartialEq, Eq)]
#[doc(alias = "ncclUniqueId")]
pub struct UniqueId([u8; Self::BYTES]);

impl UniqueId {
    /// The number of its bytes.
    pub const BYTES: usize = size_of::<ncclUniqueId>();

    /// A new id. NCCL listens for the ranks on a port of this process, until they have all joined.
    #[doc(alias = "ncclGetUniqueId")]
    pub fn new() -> NcclResult<Self> {
        runtime::init()?;
        let (nccl, mut raw) = (cuda_sys::nccl::table()?, ncclUniqueId::default());
        // SAFETY: the call writes one id.
        unsafe { call!(nccl.ncclGetUniqueId(&mut raw)) }?;
        Ok(Self(bytemuck::cast(raw.internal)))
    }

    /// The id that gave these [bytes](Self::to_bytes).
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        Self(bytes)
    }

    /// Its bytes. Whoever has them, and can reach the port, can join.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        self.0
    }

    /// Where NCCL listens: a `sockaddr`, after eight random bytes.
    pub(super) fn root(&self) -> Option<SocketAddr> {
        fn field<const N: usize>(id: &UniqueId, offset: usize) -> [u8; N] {
            array::from_fn(|index| id.0[8 + offset + index])
        }
        const AF_INET: u16 = 2;
        const AF_INET6: u16 = if cfg!(windows) { 23 } else { 10 };
        let (port, scope) =
            (u16::from_be_bytes(field(self, 2)), u32::from_ne_bytes(field(self, 24)));
        match u16::from_ne_bytes(field(self, 0)) {
            AF_INET => Some((field::<4>(self, 4), port).into()),
            AF_INET6 => Some(SocketAddrV6::new(field::<16>(self, 8).into(), port, 0, scope).into()),
            _ => None,
        }
    }

    pub(super) fn as_raw(&self) -> ncclUniqueId {
        ncclUniqueId { internal: bytemuck::cast(self.0) }
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("UniqueId(..)")
    }
}
