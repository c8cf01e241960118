//! Work that is described once and replayed cheaply.

mod builder;
mod capture;
mod exec;
mod hazards;
mod node;
mod plan;
mod raw;
mod task;

use std::ffi::CString;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use cuda_sys::CUgraph;

pub use builder::GraphBuilder;
pub use exec::GraphExec;
use hazards::Hazards;
use node::GraphId;
pub use node::{Node, NodeKind};
use plan::Plan;
use raw::RawGraph;
pub use task::Task;

use crate::context::Context;
use crate::error::{CudaResult, call, refuse};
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
    /// - A buffer allocated inside is ordinary memory, which the graph shares. It may leave the
    ///   closure, and holds unspecified values until a replay, unless it is `zeroed`.
    /// - What would wait for captured work is refused, and leaves the capture intact: a copy of a
    ///   slice, a blocking call, a guard on memory that the capture has used, a `synchronize` of
    ///   its streams or of the context. So is another thread's work on those streams.
    /// - After an error or a panic, the streams are as they were before.
    #[doc(alias = "cuStreamBeginCapture", alias = "cuStreamEndCapture")]
    pub fn capture(&self, work: impl FnOnce(&Self) -> CudaResult<()>) -> CudaResult<Graph> {
        let (raw, footprint) = capture::capture(self, work)?;
        let (id, context) = (GraphId::new(), self.context().clone());
        Ok(Graph(Arc::new(Parts { raw, id, footprint, plan: None, context })))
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
