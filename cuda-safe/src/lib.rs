//! Safe bindings to NVIDIA's CUDA Driver API: safe code cannot corrupt, race on or lose GPU
//! memory, and pays the raw driver's price.
//!
//! ```no_run
//! use cuda_safe::prelude::*;
//! # const PTX: &str = "";
//!
//! kernel! {
//!     // SAFETY: thread i < n reads x[i] and writes y[i].
//!     unsafe fn scale(y: &mut [f32], x: &[f32], a: f32, n: u64)
//!     where y.len() >= n, x.len() >= n;
//!     launch Launch::elements(n)
//! }
//!
//! # fn main() -> CudaResult<()> {
//! let ctx = Context::primary(&Device::get(0)?)?;
//! let (a, b) = (Stream::new(&ctx)?, Stream::new(&ctx)?);
//! let scale = scale::load(&Module::from_ptx(&ctx, PTX)?)?;
//!
//! let mut x = DeviceBuffer::<f32>::alloc(&a, 1000)?;
//! a.fill(&mut x, 1.5)?;
//! let mut y = DeviceBuffer::<f32>::alloc(&b, x.len())?;
//! scale.launch(&b, &mut y, &x, 2.0, 1000)?; // waits for the fill
//! drop(x); // freed after the kernel
//! println!("{}", y.to_vec()?[0]); // waits for the kernel
//! # Ok(()) }
//! ```
//!
//! - **Work is queued on a [`Stream`].** Buffers go in as `&` or `&mut`, and each remembers the
//!   work that used it last. Conflicting work on another stream waits for that work, on the GPU.
//! - **The host waits only when it needs a result**: [`to_vec`](Buffer::to_vec), a
//!   [guard](PinnedBuffer::read), a copy into a plain slice or from a large one, or a
//!   `synchronize`.
//! - **Drop anything, in any order, on any thread.** A child keeps its parent alive, and memory is
//!   freed after the work that uses it. There is no context to bind.
//! - **`unsafe` is for what no library can check**: what a kernel does, stated once where it is
//!   [declared](kernel!), a binary image, raw handles, and [work of your own](Stream::enqueue).
//!
//! The driver is loaded at run time, so a build needs no CUDA toolkit. `docs/guide.md` in the
//! repository goes from an empty crate to a graph, and has a glossary.
//!
//! # Names by task
//!
//! The [`prelude`] has the names that most programs need.
//!
//! | To | Start at | See also |
//! |---|---|---|
//! | Open a GPU | [`Device`], [`Context`] | [`DeviceInfo`], [`DeviceAttribute`], [`SmVersion`], [`ContextFlags`], [`Limit`], [`init`], [`driver_version`] |
//! | Queue work and wait for it | [`Stream`] | [`Event`], [`Completion`], [`Stream::run_on_host`] |
//! | Allocate | [`DeviceBuffer`], [`PinnedBuffer`] | [`ManagedBuffer`], [`MemoryPool`], [`Context::trim`], [`MemoryInfo`] |
//! | Read, slice and split a buffer | [`Buffer`], [`BufferMut`] | [`View`], [`ViewMut`], [`Part`], [`SharedSlice`], [`ReadGuard`], [`WriteGuard`] |
//! | Move data | [`Stream::copy`], [`Stream::fill`] | [`Stream::upload_file`], [`CopyBatch`], [`Staging`], [`copy`] |
//! | Compile and load code | [`Module`], [`PtxCache`] | [`CudaSource`], [`Image`], [`JitOptions`], [`Linker`], [`KernelLibrary`], [`Diagnostic`] |
//! | Call a kernel | [`kernel!`], [`Launch`] | [`Function`], [`KernelArg`], [`SliceArg`], [`PointerTable`], [`TensorMap`], [`Occupancy`] |
//! | Record and replay work | [`Stream::capture`], [`GraphExec`] | [`Graph`], [`Temporaries`], [`GraphBuilder`], [`Task`], [`Stream::run_while`] |
//! | Grow memory in place | [`VirtualBuffer`] | [`VirtualMemoryPool`], [`SharedMemoryPool`], [`Tenant`], [`Sleep`] |
//! | Map memory by hand | [`VirtualAddressRange`] | [`PhysicalMemoryHandle`], [`Mapping`], [`MemoryAccess`] |
//! | Run a neural network | [`dnn`] | [`DnnHandle`], [`BlasHandle`] |
//! | Use several GPUs, or part of one | [`DevicePool`], [`nccl`] | [`Context::grant_peer_access`], [`GpuTopology`], [`GreenContext`] |
//! | Work with another library | [`Stream::enqueue`], [`dlpack`] | [`Use`], [`Stream::borrow_raw`], [`View::from_raw_parts`], [`Stream::join_capture`] |
//! | Share with another process | [`IpcBuffer`] | [`MemoryPool::shareable`], [`ImportedPool`], [`Event::interprocess`] |
//! | Call the driver directly | [`sys`] | [`try_driver`], [`check`], [`driver_function`], [`Library`] |
//! | Handle errors, and find bugs | [`CudaError`], [`debug`] | [`ErrorKind`], [`ErrorCode`], [`Kept`], [`ProfilerGuard`] |
//!
//! # Errors
//!
//! Each call says what it refuses. Besides that, it may fail for these reasons:
//!
//! | A call that | Fails if |
//! |---|---|
//! | Reaches the driver | There is none, it is too old for the call, or it reports an error. A kernel's fault is [fatal](CudaError::is_fatal), and shows in some later call. |
//! | Reaches the driver | It is made in a host closure, or in the child of a fork after CUDA was started. |
//! | Allocates | The size overflows, or memory is out even after our caches have been emptied. |
//! | Takes a range, a size or an offset | That is out of bounds, or not the multiple that the call asks for. |
//! | Queues work | The stream's context can't reach a buffer, the host holds a guard that conflicts, or the lengths of a copy's ends differ. |
//! | Waits for the GPU, or gives its results | It is in a [capture](Stream::capture) that it would ruin or wait for, or an NCCL communicator has failed. |
//! | Hands memory over, as `into_raw` does | A graph, batch, table, tensor map or export still holds it. |
//! | Reads a file | The system reports an error, which is then the `source`. |
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `bindgen` | on | Bindings generated at build time where there is libclang, in place of the same committed ones |
//! | `cache` | on | `PtxCache`, which compiles PTX or CUDA C++ once |
//! | `dnn` | on | The module `dnn`, on cuBLASLt and cuDNN, which are loaded if they are used |
//! | `elastic` | on | `VirtualBuffer`, `VirtualMemoryPool` and `SharedMemoryPool`: memory that grows and shrinks in place |
//! | `dlpack` | off | The module `dlpack`, to exchange tensors with PyTorch and others |
//! | `nccl` | off | The module `nccl`, for collectives among GPUs and machines. NCCL is loaded if it is used. |
//! | `nvml` | off | NVLinks in [`GpuTopology`] |
//! | `nvtx` | off | Named ranges and streams in Nsight Systems |
//! | `link` | off | Linking to libcuda at link time, in place of the search for it |

#![cfg_attr(docsrs, feature(doc_cfg))]
// The table above links to names that a build with fewer features lacks.
#![cfg_attr(
    not(all(unix, feature = "dlpack", feature = "dnn", feature = "elastic", feature = "nccl")),
    allow(rustdoc::broken_intra_doc_links)
)]

mod util;

mod sync;

mod error;

mod runtime;

mod device;

mod context;

mod order;

mod stream;

mod memory;

mod vmm;

mod kernel;

mod graph;

pub mod debug;

#[cfg(feature = "dlpack")]
pub mod dlpack;

#[cfg(feature = "dnn")]
pub mod dnn;

#[cfg(feature = "nccl")]
pub mod nccl;

#[cfg(doctest)]
mod misuse;

#[cfg(all(doctest, feature = "dnn", feature = "elastic", feature = "nccl"))]
mod manual;

#[cfg(all(test, cuda_safe_loom))]
mod model_check;

pub use context::{
    CacheConfig, Context, ContextFlags, Limit, MemoryInfo, PoolUsage, SharedMemoryConfig,
};
pub use context::{DevicePool, GreenContext, GreenSplit, PrimaryContextState, ProfilerGuard};
pub use cuda_sys::{self as sys, DriverLoadError};
pub use cuda_sys::{Library, LibraryInfo, LibraryLoadError};
pub use device::{Device, DeviceAttribute, DeviceInfo, DeviceUuid, SmVersion};
pub use device::{GpuTopology, NvLinkVersion, NvLinks, PeerLink};
#[cfg(feature = "dnn")]
pub use dnn::{BlasHandle, DnnError, DnnHandle};
pub use error::{CudaError, CudaResult, ErrorCode, ErrorKind, Kept, check, try_driver};
pub use graph::{Graph, GraphBuilder, GraphExec, GraphMemory, Node, NodeKind, Task, Temporaries};
pub use kernel::{
    BlockSize, Fallback, KernelLibrary, LibraryKernel, Linked, Linker, Occupancy, OccupancyLimit,
};
#[cfg(feature = "cache")]
pub use kernel::{CacheStats, CudaSource, PtxCache};
pub use kernel::{
    Diagnostic, Dim3, Function, FunctionAttribute, Image, JitOptions, JitTarget, KernelArgs,
    Launch, Module, PointerTable, Severity,
};
pub use kernel::{Exact, SignatureCheck, SliceArg, SliceArgMut};
pub use kernel::{
    Interleave, L2Promotion, Swizzle, TensorElement, TensorMap, TensorMapBuilder, TensorMapMut,
};
#[cfg(unix)]
pub use memory::ImportedPool;
pub use memory::{
    Advice, Buffer, BufferMut, ChunksMut, CopyBatch, CopySource, CopyTarget, DeviceBuffer,
    IpcBuffer, Location, ManagedBuffer, MemoryPool, Part, PinnedBuffer, ReadGuard, SharedSlice,
    Staging, View, ViewMut, WriteGuard, named as copy,
};
pub use memory::{ArgUses, ArgValue, KernelArg};
#[cfg(feature = "nvtx")]
pub use nvtx;
pub use order::Use;
pub use runtime::{DriverVersion, driver_function, driver_version, init};
pub use stream::{Completion, Event, Stream};
pub use vmm::{Mapping, MemoryAccess, PhysicalMemoryHandle, PhysicalOptions, VirtualAddressRange};
#[cfg(feature = "elastic")]
pub use vmm::{
    SharedMemoryPool, SharedPoolUsage, Sleep, Tenant, TenantUsage, VirtualBuffer,
    VirtualMemoryPool, VirtualPoolUsage,
};

#[doc(hidden)]
pub mod __private {
    pub use crate::graph::AsTask;
    pub use crate::kernel::expansion::*;
}

/// What most programs need: `use cuda_safe::prelude::*`.
pub mod prelude {
    pub use crate::{
        Buffer, BufferMut, Context, CudaError, CudaResult, Device, DeviceBuffer, Event, Function,
        Graph, GraphExec, Launch, Module, PinnedBuffer, Stream, Use, View, ViewMut, kernel,
    };
}
