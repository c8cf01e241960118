//! Work that is described once and replayed cheaply.

mod builder;
mod capture;
mod condition;
mod exec;
mod foreign;
mod hazards;
mod node;
mod plan;
mod ranges;
mod raw;
mod task;
mod temporaries;

use std::ffi::CString;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use cuda_sys::CUgraph;
use rangemap::RangeSet;

pub use builder::GraphBuilder;
pub use exec::GraphExec;
use hazards::{Claim, Hazards, Steps};
use node::GraphId;
pub use node::{Node, NodeKind};
use plan::Plan;
use raw::RawGraph;
pub use task::{AsTask, Task};
pub use temporaries::Temporaries;

use crate::context::Context;
use crate::error::{CudaError, CudaResult, call, refuse};
use crate::order::Footprint;
use crate::stream::Stream;

/// Work and the order in it, [captured](Stream::capture) or [built](GraphBuilder), to
/// [instantiate](Self::instantiate) and replay.
///
/// It owns all that it touches: buffers, modules and closures may be dropped, and live on in it.
///
/// ```no_run
/// # use cuda_safe::prelude::*;
/// # fn run(stream: &Stream, x: &DeviceBuffer<f32>) -> CudaResult<()> {
/// let mut out = PinnedBuffer::zeroed(stream.context(), x.len())?;
/// let download = stream.capture(|s| s.copy(&mut out, x))?.instantiate()?;
/// for _ in 0..10 {
///     stream.replay(&download)?;
///     println!("{}", out.read()?[0]); // waits for the replay
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "CUgraph", alias = "cuGraphDestroy")]
pub struct Graph(Arc<Parts>);

/// The memory that a graph keeps alive, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphMemory {
    /// The pages behind its temporaries, which other graphs may [share](Temporaries).
    pub temporaries: usize,
    /// What it uses of all other buffers, less those that it reaches through a
    /// [`PointerTable`](crate::PointerTable). A capture's first 2 MiB of allocations count here.
    pub buffers: usize,
}

impl GraphMemory {
    fn of(footprint: &Footprint) -> Self {
        let mut used = RangeSet::new();
        footprint.uses().filter(|it| it.address != 0).for_each(|it| used.insert(it.addresses()));
        let buffers = used.iter().map(|run| run.len()).sum();
        Self { temporaries: temporaries::shared_bytes(footprint), buffers }
    }
}

struct Parts {
    raw: RawGraph,
    id: GraphId,
    footprint: Footprint,
    /// What each node uses, which is known only for a graph that was built by hand.
    plan: Option<Plan>,
    context: Context,
}

impl Stream {
    /// Runs `work`, and gives a graph of all that this thread queued meanwhile, on this stream and
    /// on any other of its context. None of it has run.
    ///
    /// - Buffers order the graph's nodes as they order streams. Work from before the capture is
    ///   waited for by each replay.
    /// - A buffer that is allocated and dropped inside gives its memory to later ones. One that is
    ///   still alive at the end keeps memory of its own, with unspecified values until a replay,
    ///   unless it is `zeroed`. Until then, only this capture's work may use it.
    /// - What would wait for captured work is refused, and leaves the capture intact: a copy of a
    ///   slice, a blocking call, a guard on memory that the capture has used, a `synchronize` of
    ///   its streams or of the context. So is another thread's work on those streams.
    /// - After an error or a panic, the streams are as they were before.
    #[doc(alias = "cuStreamBeginCapture", alias = "cuStreamEndCapture")]
    pub fn capture(&self, work: impl FnOnce(&Self) -> CudaResult<()>) -> CudaResult<Graph> {
        self.capture_with(work).map(|(graph, ())| graph)
    }

    /// As [`capture`](Self::capture), for work that gives a value, or has an error type of its own.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # type Error = Box<dyn std::error::Error>;
    /// # fn forward(_: &Stream) -> Result<DeviceBuffer<f32>, Error> { unimplemented!() }
    /// # fn run(stream: &Stream) -> Result<(), Error> {
    /// let (graph, logits) = stream.capture_with(forward)?;
    /// stream.replay(&graph.instantiate()?)?;
    /// println!("{:?}", logits.to_vec()?);
    /// # Ok(()) }
    /// ```
    pub fn capture_with<T, E: From<CudaError>>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, E>,
    ) -> Result<(Graph, T), E> {
        Temporaries::new(self.context()).capture(self, work)
    }
}

impl Graph {
    /// The context that it runs in.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The driver's handle, which only one thread may use at a time.
    pub fn as_raw(&self) -> CUgraph {
        self.0.raw.as_raw()
    }

    /// The memory that it keeps alive.
    pub fn memory(&self) -> GraphMemory {
        GraphMemory::of(&self.0.footprint)
    }

    /// Writes a description for Graphviz. It needs CUDA 11.3.
    #[doc(alias = "cuGraphDebugDotPrint")]
    pub fn write_dot(&self, path: impl AsRef<Path>) -> CudaResult<()> {
        const VERBOSE: u32 = 1;
        let path = path.as_ref();
        let Ok(c_path) = CString::new(path.as_os_str().as_encoded_bytes()) else {
            refuse!(InvalidValue, "the path {path:?} has a NUL");
        };
        let driver = self.context().raw().enter_relaxed()?;
        // SAFETY: the graph is alive, and the call reads a C string.
        let print =
            |raw| unsafe { call!(driver.cuGraphDebugDotPrint(raw, c_path.as_ptr(), VERBOSE)) };
        self.0.raw.with(print).map_err(|error| error.during(format_args!("writing {path:?}")))
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({:p} in {:?})", self.as_raw(), self.context())
    }
}
