//! Device and pinned memory, views of it, and the copies and fills that move data.

mod alloc;
mod argument;
mod buffer;
mod copy;
#[cfg(unix)]
pub(crate) mod descriptor;
mod device;
mod fill;
mod guard;
mod ipc;
mod managed;
mod parts;
mod pinned;
mod span;
mod view;

#[cfg(unix)]
pub use alloc::ImportedPool;
pub use alloc::MemoryPool;
pub use argument::{ArgUses, ArgValue, KernelArg};
pub(crate) use argument::{Itself, buffer_argument};
pub(crate) use buffer::Writable;
pub use buffer::{Buffer, BufferMut};
pub(crate) use copy::describe_copy;
pub use copy::{CopyBatch, CopySource, CopyTarget, Staging, named};
pub use device::DeviceBuffer;
pub(crate) use fill::fill_pattern;
pub use guard::{ReadGuard, WriteGuard};
pub use ipc::IpcBuffer;
pub use managed::{Advice, Location, ManagedBuffer};
pub use parts::{ChunksMut, Part, SharedSlice};
pub use pinned::PinnedBuffer;
pub(crate) use span::{Span, Spanned, bytes_of};
pub use view::{View, ViewMut};
