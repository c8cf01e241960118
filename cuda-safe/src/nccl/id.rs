//! What the ranks of a new communicator find each other by.

use std::fmt;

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

    pub(super) fn as_raw(&self) -> ncclUniqueId {
        ncclUniqueId { internal: bytemuck::cast(self.0) }
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("UniqueId(..)")
    }
}
