//! The report of live allocations.

use std::fmt;

use crate::context::ledger::{self, LiveAllocation, MemoryKind};
use crate::error::CudaResult;
use crate::runtime::ensure_usable;

/// Starts or stops noting new allocations for [`live_allocations`], in the whole process. While it
/// is on, each allocation takes a backtrace.
pub fn track_allocations(on: bool) {
    ledger::set_tracking(on);
}

/// The device, pinned, managed and guarded buffers that were made while
/// [tracking](track_allocations) was on, and whose memory something still holds.
///
/// ```no_run
/// # use cuda_safe::{debug, prelude::*};
/// # fn run(stream: &Stream) -> CudaResult<()> {
/// debug::track_allocations(true);
/// std::mem::forget(DeviceBuffer::<f32>::alloc(stream, 1000)?);
/// println!("{:#}", debug::live_allocations()?);
/// # Ok(()) }
/// ```
pub fn live_allocations() -> CudaResult<AllocationReport> {
    ensure_usable().map(|()| AllocationReport { allocations: ledger::live() })
}

/// What [`live_allocations`] gives. It displays as a line for each, and `{:#}` adds the backtraces.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AllocationReport {
    /// The oldest comes first.
    pub allocations: Vec<LiveAllocation>,
}

impl AllocationReport {
    /// The bytes in all of them.
    pub fn bytes(&self) -> usize {
        self.allocations.iter().map(|allocation| allocation.bytes).sum()
    }
}

impl fmt::Display for AllocationReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "live allocations: {}, of {} bytes", self.allocations.len(), self.bytes())?;
        for LiveAllocation { kind, device, address, bytes, backtrace } in &self.allocations {
            write!(f, "\n{bytes:>14} bytes")?;
            if *kind != MemoryKind::Physical {
                write!(f, " at {address:#x}")?;
            }
            write!(f, ": {kind:?}, device {}", device.ordinal())?;
            if f.alternate() {
                write!(f, "\n{}", backtrace.to_string().trim_end())?;
            }
        }
        Ok(())
    }
}
