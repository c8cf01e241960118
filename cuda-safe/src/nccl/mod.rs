//! Collectives among GPUs, in one process or on many machines, on NVIDIA's NCCL.
//!
//! ```no_run
//! use std::time::Duration;
//! use cuda_safe::nccl::{Communicator, Reduction, UniqueId};
//! use cuda_safe::prelude::*;
//!
//! # let (bytes_from_rank_0, rank, size) = (UniqueId::new()?.to_bytes(), 0, 1);
//! let (id, device) = (UniqueId::from_bytes(bytes_from_rank_0), Device::get(0)?);
//! // SAFETY: every rank runs this program, so they make the same calls.
//! let world = unsafe { Communicator::join(&device, &id, rank, size, Duration::from_secs(60)) }?;
//! let stream = Stream::new(world.context())?;
//!
//! let mut gradients = DeviceBuffer::from_slice(&stream, &[rank as f32; 1000])?;
//! world.all_reduce_in_place(&stream, &mut gradients, Reduction::Sum)?;
//! println!("{}", gradients.to_vec()?[0]); // waits, and is an error if a peer has died
//! world.close()?;
//! # Ok::<(), cuda_safe::nccl::NcclError>(())
//! ```
//!
//! Making a [`Communicator`] is `unsafe`, since only the program can know that its ranks agree.
//! Its operations are safe. Each takes its output first, is checked against its buffers, is ordered
//! like a copy or a launch, and can be put in a [`group`] or captured in a graph.
//!
//! An operation is refused, and the communicator stays healthy, if a length is wrong or doesn't divide
//! among the ranks, if its output overlaps its input, or if there is no such root or peer. So is a send
//! to oneself outside a group, and a reduction of 8-bit floats that the GPU can't do.
//!
//! # Failures
//!
//! A communicator fails when NCCL reports an error, when its work doesn't end within its timeout,
//! when a peer's machine can't be reached any more, or when it is [aborted](Communicator::abort).
//! Its work is then made to end, so nothing hangs.
//!
//! That work leaves wrong data, which later work may carry anywhere. So the failure *poisons* the
//! process, as a fault of the GPU would: every call that waits for the GPU or asks whether work has
//! ended, such as `to_vec`, a guard, `synchronize` or a future, returns an error until [`recover`].
//! The process's other communicators fail too, and so do those of every process that they lead to,
//! before the wrong data can get there.

mod alarm;
mod call;
mod collectives;
mod communicator;
mod connecting;
mod element;
mod error;
mod exit;
mod failure;
mod group;
mod id;
mod link;
mod watchdog;

pub use communicator::Communicator;
pub use element::{NcclElement, Reduction};
pub use error::{NcclError, NcclResult, NcclStatus};
pub use failure::recover;
pub use float8::{F8E4M3, F8E5M2};
pub use group::{Group, On, group};
pub use half::{bf16, f16};
pub use id::UniqueId;
