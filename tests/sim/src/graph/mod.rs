//! Graphs, and what they say about themselves.

mod build;
mod exec;
mod objects;
mod update;

use std::fmt::Write;
use std::sync::Arc;

use cuda_sys::{CUgraph, CUgraphEdgeData, CUgraphNode, CUgraphNodeType, CUresult};
pub use exec::Exec;
pub use objects::UserObject;

use crate::abi::Out;
use crate::memory::Home;
use crate::state::{Id, State};
use crate::status::*;
use crate::work::Op;

/// Its nodes are in the order of their making, so each comes after all that it depends on.
#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    objects: Vec<Arc<UserObject>>,
}

#[derive(Clone)]
pub struct Node {
    pub id: Id,
    pub work: Work,
    /// The indices of its dependencies.
    pub after: Vec<usize>,
}

#[derive(Clone)]
pub enum Work {
    /// A host node has no context. `homes` tell where a copy's or a fill's memory lay when the node
    /// was made, since it may be gone by the time of an update.
    Op {
        op: Op,
        context: Option<Id>,
        homes: Vec<Home>,
    },
    Child(Arc<Graph>),
    Record {
        event: Id,
    },
    Empty,
}

impl Work {
    fn kind(&self) -> (CUgraphNodeType, &str) {
        use CUgraphNodeType as T;
        match self {
            Self::Op { op: Op::Launch(launch), .. } => (T::CU_GRAPH_NODE_TYPE_KERNEL, &launch.name),
            Self::Op { op: Op::Copy(_), .. } => (T::CU_GRAPH_NODE_TYPE_MEMCPY, "MEMCPY"),
            Self::Op { op: Op::Fill(_), .. } => (T::CU_GRAPH_NODE_TYPE_MEMSET, "MEMSET"),
            Self::Op { op: Op::Host(_), .. } => (T::CU_GRAPH_NODE_TYPE_HOST, "HOST"),
            Self::Op { .. } => unreachable!("no other operation can be captured"),
            Self::Child(_) => (T::CU_GRAPH_NODE_TYPE_GRAPH, "GRAPH"),
            Self::Record { .. } => (T::CU_GRAPH_NODE_TYPE_EVENT_RECORD, "EVENT_RECORD"),
            Self::Empty => (T::CU_GRAPH_NODE_TYPE_EMPTY, "EMPTY"),
        }
    }
}

/// Gives the number of nodes if `to` is null. Else fills `to`, with nulls after the last node.
///
/// # Safety
///
/// `count` is null or a live number, and `to` is null or has room for that many handles.
unsafe fn list(nodes: Vec<Id>, to: *mut CUgraphNode, count: *mut usize) -> Status {
    // SAFETY: the caller vouches for the count.
    let count = unsafe { count.as_mut() }.ok_or(INVALID_VALUE)?;
    if to.is_null() {
        *count = nodes.len();
        return Ok(());
    }
    valid(*count > 0)?;
    for index in 0..*count {
        // SAFETY: the index is below the count.
        unsafe { to.add(index).write(nodes.get(index).unwrap_or(&Id::NULL).raw()) };
    }
    *count = nodes.len().min(*count);
    Ok(())
}

impl State {
    /// What a node holds for `op`.
    pub fn work(&self, op: Op, context: Id) -> Work {
        let context = (!matches!(op, Op::Host(_))).then_some(context);
        Work::Op { homes: self.homes(&op), op, context }
    }

    pub fn add_graph(&mut self, id: Id, graph: Graph) {
        self.nodes.extend(graph.nodes.iter().zip(0..).map(|(node, index)| (node.id, (id, index))));
        self.graphs.insert(id, graph);
    }

    fn graph(&mut self, id: Id) -> Status<&mut Graph> {
        if let Some(capture) = self.captures.get_mut(&id) {
            return Ok(&mut capture.graph);
        }
        self.referee.find(&mut self.graphs, "graph", id).map_err(|_| INVALID_VALUE)
    }

    /// A node's graph, and its index there.
    fn node(&mut self, id: Id) -> Status<(Id, usize)> {
        self.referee.find(&mut self.nodes, "node", id).copied().map_err(|_| INVALID_VALUE)
    }

    pub fn cuGraphCreate(&mut self, out: Out<CUgraph>, flags: u32) -> Status {
        valid(flags == 0)?;
        let id = self.new_id();
        self.add_graph(id, Graph::default());
        out.put(id.raw())
    }

    pub fn cuGraphDestroy(&mut self, id: Id) -> Status {
        for node in std::mem::take(&mut self.graph(id)?.nodes) {
            self.nodes.remove(&node.id);
        }
        self.graphs.remove(&id);
        Ok(())
    }

    pub unsafe fn cuGraphGetNodes(
        &mut self,
        id: Id,
        to: *mut CUgraphNode,
        count: *mut usize,
    ) -> Status {
        let nodes = self.graph(id)?.nodes.iter().map(|node| node.id).collect();
        // SAFETY: the contract for the list is the caller's.
        unsafe { list(nodes, to, count) }
    }

    pub fn cuGraphNodeGetType(&mut self, id: Id, out: Out<CUgraphNodeType>) -> Status {
        let (graph, index) = self.node(id)?;
        out.put(self.graphs[&graph].nodes[index].work.kind().0)
    }

    pub unsafe fn cuGraphNodeGetDependencies(
        &mut self,
        id: Id,
        to: *mut CUgraphNode,
        count: *mut usize,
    ) -> Status {
        let (graph, index) = self.node(id)?;
        let nodes = &self.graphs[&graph].nodes;
        let after = nodes[index].after.iter().map(|&index| nodes[index].id).collect();
        // SAFETY: the contract for the list is the caller's.
        unsafe { list(after, to, count) }
    }

    /// Every edge is an ordinary one.
    pub unsafe fn cuGraphNodeGetDependencies_v2(
        &mut self,
        id: Id,
        to: *mut CUgraphNode,
        edges: *mut CUgraphEdgeData,
        count: *mut usize,
    ) -> Status {
        valid(edges.is_null() || !to.is_null())?;
        // SAFETY: the contract for the lists is the caller's.
        unsafe {
            let room = count.as_ref().copied().unwrap_or(0);
            self.cuGraphNodeGetDependencies(id, to, count)?;
            if !edges.is_null() {
                edges.write_bytes(0, room);
            }
        }
        Ok(())
    }

    /// The flags ask for detail, of which there is none.
    pub fn cuGraphDebugDotPrint(&mut self, id: Id, path: &str, _flags: u32) -> Status {
        let mut text = String::from("digraph dot {\n");
        for (index, node) in self.graph(id)?.nodes.iter().enumerate() {
            _ = writeln!(text, "node_{index} [label=\"{}\"];", node.work.kind().1);
            for earlier in &node.after {
                _ = writeln!(text, "node_{earlier} -> node_{index};");
            }
        }
        std::fs::write(path, text + "}\n").map_err(|_| CUresult::CUDA_ERROR_OPERATING_SYSTEM)
    }
}
