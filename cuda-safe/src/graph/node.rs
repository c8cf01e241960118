//! The names of a graph's nodes, and listing them.

use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cuda_sys::{CUgraphEdgeData, CUgraphNode, CUgraphNode_st, CUgraphNodeType, Driver};

use super::Graph;
use crate::error::{CudaResult, call, refuse};
use crate::util::Handle;

/// Tells graphs apart, which their addresses don't once one has been destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct GraphId(u64);

impl GraphId {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    pub(super) fn ensure_has(self, node: Node) -> CudaResult<()> {
        if node.graph != self {
            refuse!(InvalidValue, "the {:?} node belongs to another graph", node.kind);
        }
        Ok(())
    }
}

/// The name of one node of one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "CUgraphNode")]
pub struct Node {
    handle: Handle<CUgraphNode_st>,
    graph: GraphId,
    kind: NodeKind,
}

/// What a node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "CUgraphNodeType", alias = "cuGraphNodeGetType")]
pub enum NodeKind {
    /// It launches a kernel.
    Kernel,
    /// It copies memory.
    Copy,
    /// It fills memory.
    Fill,
    /// It runs a closure on the host.
    Host,
    /// It runs another graph.
    Child,
    /// Nothing: it only joins edges.
    Empty,
    /// It records an event.
    RecordEvent,
    /// Something else, which foreign work queued.
    Other,
    /// It runs its body if, or while, a word is not zero.
    Conditional,
}

impl Node {
    pub(super) fn new(raw: CUgraphNode, graph: GraphId, kind: NodeKind) -> Self {
        Self { handle: Handle::new(raw), graph, kind }
    }

    /// What it does.
    pub fn kind(&self) -> NodeKind {
        self.kind
    }

    /// The driver's handle, which is good while its graph lives.
    pub fn as_raw(&self) -> CUgraphNode {
        self.handle.get()
    }
}

impl Graph {
    /// Its nodes, in no promised order. A child graph is one node.
    #[doc(alias = "cuGraphGetNodes")]
    pub fn nodes(&self) -> CudaResult<Vec<Node>> {
        // SAFETY: the graph is alive, and the call writes at most `count` handles.
        self.list(|driver, nodes, count| unsafe {
            call!(driver.cuGraphGetNodes(self.as_raw(), nodes, count))
        })
    }

    /// The nodes that have an edge to `node`.
    #[doc(alias = "cuGraphNodeGetDependencies")]
    pub fn dependencies(&self, node: Node) -> CudaResult<Vec<Node>> {
        self.0.id.ensure_has(node)?;
        self.list(|driver, nodes, count| {
            // The driver won't list the edge of an early start without saying what kind it is.
            let (node, mut kinds) = (node.as_raw(), vec![CUgraphEdgeData::default(); *count]);
            let kinds = if nodes.is_null() { ptr::null_mut() } else { kinds.as_mut_ptr() };
            // SAFETY: the node's graph is alive, and either call writes at most `count` of each.
            unsafe {
                match driver.cuGraphNodeGetDependencies_v2 {
                    Some(_) => {
                        call!(driver.cuGraphNodeGetDependencies_v2(node, nodes, kinds, count))
                    }
                    None => call!(driver.cuGraphNodeGetDependencies(node, nodes, count)),
                }
            }
        })
    }

    fn list(
        &self,
        get: impl Fn(&Driver, *mut CUgraphNode, &mut usize) -> CudaResult<()>,
    ) -> CudaResult<Vec<Node>> {
        let (driver, mut count) = (self.context().raw().enter_relaxed()?, 0);
        self.0.raw.with(|_| {
            get(&driver, ptr::null_mut(), &mut count)?;
            let mut nodes = vec![ptr::null_mut(); count];
            if count > 0 {
                get(&driver, nodes.as_mut_ptr(), &mut count)?;
            }
            let name = |raw| Ok(Node::new(raw, self.0.id, kind(&driver, raw)?));
            nodes.into_iter().map(name).collect()
        })
    }
}

fn kind(driver: &Driver, node: CUgraphNode) -> CudaResult<NodeKind> {
    let mut kind = CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY;
    // SAFETY: the node is alive, and the call writes one integer.
    unsafe { call!(driver.cuGraphNodeGetType(node, &mut kind)) }?;
    Ok(match kind {
        CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL => NodeKind::Kernel,
        CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMCPY => NodeKind::Copy,
        CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMSET => NodeKind::Fill,
        CUgraphNodeType::CU_GRAPH_NODE_TYPE_HOST => NodeKind::Host,
        CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH => NodeKind::Child,
        CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY => NodeKind::Empty,
        CUgraphNodeType::CU_GRAPH_NODE_TYPE_EVENT_RECORD => NodeKind::RecordEvent,
        CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL => NodeKind::Conditional,
        _ => NodeKind::Other,
    })
}
