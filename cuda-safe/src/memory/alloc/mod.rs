//! Memory's way out of the driver and back.

mod frees;
mod host_block;
mod host_pages;
mod pool;
mod pooled;
#[cfg(unix)]
mod share;
mod spare;

pub(super) use host_block::{HostBlock, ensure_concurrent_managed_access, host_pointer};
pub(super) use host_block::{obtain_block, release_of};
pub use pool::MemoryPool;
pub(super) use pooled::Allocation;
#[cfg(unix)]
pub use share::ImportedPool;
