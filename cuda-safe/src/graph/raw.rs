//! The driver's graph object, which is not safe to use from two threads at once.

use std::sync::{Arc, Mutex};

use cuda_sys::{CUgraph, CUgraph_st};

use crate::context::{Context, RawContext};
use crate::error::{CudaResult, call, refuse};
use crate::util::{Handle, lock};

pub(super) struct RawGraph {
    handle: Handle<CUgraph_st>,
    in_use: Mutex<()>,
    /// It has a node that should not be there.
    pub(super) is_spoilt: bool,
    context: Arc<RawContext>,
}

impl RawGraph {
    /// # Safety
    ///
    /// `raw` is a graph that nothing else will use or destroy.
    pub(super) unsafe fn new(context: &Context, raw: CUgraph) -> Self {
        let context = Arc::clone(context.raw());
        Self { handle: Handle::new(raw), in_use: Mutex::default(), is_spoilt: false, context }
    }

    pub(super) fn as_raw(&self) -> CUgraph {
        self.handle.get()
    }

    /// Runs calls on the graph or its nodes, while no other thread does.
    pub(super) fn with<R>(&self, work: impl FnOnce(CUgraph) -> CudaResult<R>) -> CudaResult<R> {
        if self.is_spoilt {
            refuse!(
                IllegalState,
                "the graph has part of a node that was refused: build the graph again"
            );
        }
        let _in_use = lock(&self.in_use);
        work(self.as_raw())
    }
}

impl Drop for RawGraph {
    fn drop(&mut self) {
        let graph = self.handle;
        // SAFETY: the graph is ours, and whatever was made from it has a copy.
        self.context.on_drop("destroying a graph", move |driver| unsafe {
            call!(driver.cuGraphDestroy(graph.get()))
        });
    }
}
