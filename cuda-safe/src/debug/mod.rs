//! Finding out what a kernel did wrong.
//!
//! | Symptom | Tool |
//! |---|---|
//! | A result has NaNs | [`scan`] |
//! | A neighbouring buffer changes | [`GuardedBuffer`] |
//! | A fault is reported long after its kernel | [the checking mode](checks_launches) |
//! | Memory runs out | [`live_allocations`] |

mod allocations;
mod guarded;
mod scan;

pub use allocations::{AllocationReport, live_allocations, track_allocations};
pub use guarded::GuardedBuffer;
pub use scan::{Float, NonFinite, scan};

pub use crate::context::ledger::{LiveAllocation, MemoryKind};
use crate::error::CudaResult;
use crate::runtime;

/// Whether the checking mode is on: `CUDA_SAFE_CHECK_LAUNCHES` was set, to anything but `0` or
/// nothing, when this crate first used the driver.
///
/// In that mode every launch, replay and [`enqueue`](crate::Stream::enqueue) waits for its work,
/// and a fault is its error, which names the kernel. Nothing waits in a capture. If several threads
/// launch at once, each kernel that was running is named.
///
/// ```no_run
/// if cuda_safe::debug::checks_launches()? {
///     eprintln!("every launch is waited for, so timings mean little");
/// }
/// # Ok::<(), cuda_safe::CudaError>(())
/// ```
#[doc(alias = "CUDA_LAUNCH_BLOCKING", alias = "CUDA_SAFE_CHECK_LAUNCHES")]
pub fn checks_launches() -> CudaResult<bool> {
    runtime::init().map(|()| runtime::checks_launches())
}
