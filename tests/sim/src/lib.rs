//! A simulated CUDA driver that referees the code above it, with no GPU.
//!
//! It stands behind the same function table as libcuda. Memory is host memory, and queued work
//! runs only when a wait needs it, so a missing wait shows as a wrong value or a
//! [violation](violations) on every run. It runs no PTX: [`register_kernel`] gives a kernel's name
//! a Rust body. What it doesn't model returns `CUDA_ERROR_NOT_SUPPORTED`.
//!
//! ```
//! use cuda_safe_sim as sim;
//!
//! sim::Simulator::new().devices(2).install();
//! sim::register_kernel("double", |kernel| {
//!     let address = kernel.arg::<u64>(0);
//!     let values = kernel.read::<f32>(address, kernel.threads());
//!     kernel.write(address, &values.iter().map(|x| x * 2.0).collect::<Vec<_>>());
//! });
//! // The code under test goes here.
//! sim::finish();
//! assert!(sim::violations().is_empty());
//! assert!(sim::leaks().is_empty());
//! ```
//!
//! # Limits
//!
//! - The 64th poll in a row of a pending event or stream runs its work, so that spin loops end.
//! - With over 8,192 operations or 128 streams pending, the oldest work runs unasked. Each
//!   allocation remembers 256 accesses. Either bound can hide a race; neither invents one.
//! - The host's own reads and writes of pinned and managed memory aren't seen: a missing wait shows
//!   only as a wrong value. What one thread has waited for counts as known to all threads.
//! - New memory holds junk, except pinned and managed blocks over 4 MiB, which hold zeros.
//! - Nobody need wait for a host function: a millisecond after it is queued, the work before it
//!   runs unasked, and from then on counts as known to the host.
//! - Each host function has a thread of its own, so one that blocks holds up only the work behind
//!   it. The driver may run them one at a time.
//! - Reports name a branch of a graph as if it were a stream. An update pairs nodes in the order of
//!   their making. Graphs have no allocation or event-wait nodes, and copy no pageable memory.
//! - A priority and an early start have no effect. A cluster has at most 8 blocks, and no
//!   occupancy. Tensor maps are plain tiled ones. There are no arrays, textures or surfaces.
//! - Physical memory can be shared as a file descriptor on Linux only. The other process's accesses
//!   aren't refereed. Memory from another process, or that only a descriptor holds, counts against
//!   no device.
//! - A green context has a size, but no say in where kernels run. A grant of peer access counts for
//!   work that was queued before it, and a copy needs none.
//! - An interprocess event can be exported, but not opened in another process. The host can't be
//!   granted access to a mapping. There are no fabric handles and no multicast objects.

// The model of a driver function is the method of `State` that has its C name and arguments.
#![allow(non_snake_case, clippy::too_many_arguments)]

mod abi;
mod capture;
mod context;
mod device;
mod entry;
mod event;
mod graph;
mod green;
mod inspect;
mod kernel;
mod memory;
mod peer;
mod simulator;
mod state;
mod status;
mod stream;
mod table;
mod work;

pub use inspect::{
    calls, calls_to, clear_failures, fail_call, fail_from, fail_next, finish, leaks, violations,
    vmm_usage,
};
pub use kernel::{Kernel, register_kernel, register_scan};
pub use memory::VmmUsage;
pub use simulator::{Simulator, gpu_absence};
