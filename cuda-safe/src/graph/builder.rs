//! Building a graph node by node.

use std::sync::Arc;
use std::{fmt, ptr};

use super::{Claim, Graph, GraphId, Hazards, Node, NodeKind, Parts, Plan, RawGraph, Steps, Task};
use crate::context::Context;
use crate::error::{CudaResult, call};
use crate::runtime::quietly;

/// A graph that is being built by hand.
///
/// Nodes that use the same bytes are ordered as they would be in a stream, in the order that they are
/// added. Other nodes may run side by side unless you give them an edge.
///
/// ```no_run
/// # use cuda_safe::prelude::*;
/// use cuda_safe::{GraphBuilder, Task};
/// # fn run(stream: &Stream, x: &mut DeviceBuffer<u32>, y: &mut DeviceBuffer<u32>) -> CudaResult<()> {
/// let mut graph = GraphBuilder::new(stream.context())?;
/// let fill = graph.add(Task::fill(x, 1)?, &[])?;
/// let copy = graph.add(Task::copy(y, x)?, &[])?; // after the fill, since it reads `x`
/// graph.add(Task::host(stream.context(), || println!("copied"))?, &[copy])?;
///
/// let mut exec = graph.build().instantiate()?;
/// stream.replay(&exec)?;
/// exec.set(fill, Task::fill(x, 2)?)?;
/// stream.replay(&exec)?;
/// # Ok(()) }
/// ```
pub struct GraphBuilder {
    raw: RawGraph,
    id: GraphId,
    plan: Plan,
    hazards: Hazards,
    context: Context,
}

impl GraphBuilder {
    /// A graph with no nodes.
    #[doc(alias = "cuGraphCreate")]
    pub fn new(context: &Context) -> CudaResult<Self> {
        let (driver, mut raw) = (context.raw().enter_relaxed()?, ptr::null_mut());
        // SAFETY: the call writes one handle, of a graph that is then ours alone.
        let raw = unsafe {
            call!(driver.cuGraphCreate(&mut raw, 0))?;
            RawGraph::new(context, raw)
        };
        let (id, plan, hazards) = (GraphId::new(), Plan::default(), Hazards::default());
        Ok(Self { raw, id, plan, hazards, context: context.clone() })
    }

    /// Adds a node that runs `after` these, and after the earlier nodes that its buffers need.
    pub fn add(&mut self, task: Task, after: &[Node]) -> CudaResult<Node> {
        let driver = self.context.raw().enter_relaxed()?;
        after.iter().try_for_each(|&node| self.id.ensure_has(node))?;
        task.footprint.admit(&self.context)?;
        let claims = Claim::all(task.footprint.uses());
        let conflicts = self.hazards.conflicts(&claims, Steps::new()).into_keys();
        let given = after.iter().map(|&node| self.plan.place(node));
        let mut after = given.chain(conflicts.map(Ok)).collect::<CudaResult<Vec<_>>>()?;
        after.sort_unstable();
        after.dedup();
        let raw_after: Vec<_> = after.iter().map(|&place| self.plan.node(place).as_raw()).collect();
        // SAFETY: no one else has the graph yet, and the nodes are its own.
        let raw = unsafe { task.add_to((&driver, &self.context), self.raw.as_raw(), &raw_after) }
            .inspect_err(|_| self.raw.is_spoilt |= task.kind() == NodeKind::Conditional)?;
        // SAFETY: the node is new, so no other depends on it, and is forgotten after an error.
        unsafe {
            task.set_options(&driver, raw).inspect_err(|_| {
                let destroy = || call!(driver.cuGraphDestroyNode(raw));
                self.raw.is_spoilt |= !quietly("destroying a node", destroy);
            })
        }?;
        let node = Node::new(raw, self.id, task.kind());
        self.hazards.note(&claims, self.plan.len(), 0);
        self.plan.push(node, after, task, claims);
        Ok(node)
    }

    /// The finished graph.
    pub fn build(self) -> Graph {
        let Self { raw, id, plan, context, .. } = self;
        let footprint = plan.footprint();
        Graph(Arc::new(Parts { raw, id, footprint, plan: Some(plan), context }))
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphBuilder({:p} in {:?})", self.raw.as_raw(), self.context)
    }
}
