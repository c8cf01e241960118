//! Memory that comes and goes behind fixed addresses.
//!
//! Each public type is a front for a [`Space`](space::Space): one range, one record, and the
//! handles that are mapped there. Memory leaves a space in three steps, none of which waits:
//!
//! 1. Its bytes stop being usable, so replays are refused them.
//! 2. The record gives the work that uses those bytes, and the mappings are retired behind it.
//! 3. If the space has a [bank](bank::Bank), the handles go there at once, with that work.
//!
//! Until it is unmapped, a retired mapping can be revived, unless the bank has given its handle on.

mod ahead;
mod backing;
mod bank;
mod buffer;
mod shared;
mod sleep;
mod space;
mod sparse;

pub use buffer::VirtualBuffer;
pub use shared::{SharedMemoryPool, SharedPoolUsage, Tenant, TenantUsage};
pub use sleep::Sleep;
pub use sparse::{VirtualMemoryPool, VirtualPoolUsage};
