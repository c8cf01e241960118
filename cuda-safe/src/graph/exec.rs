//! Instantiated graphs, and replaying them.

use std::collections::HashSet;
use std::sync::Arc;
use std::{fmt, iter, ptr};

use cuda_sys::{
    CUgraphExec, CUgraphExec_st, CUgraphExecUpdateResult, CUgraphInstantiate_flags, Driver,
};

use super::{Claim, Graph, GraphMemory, Node, NodeKind, Plan, Task};
use crate::context::{Context, Cost, Release};
use crate::error::{CudaResult, call, refuse};
use crate::order::{Access, Footprint, Op, Record, Resource, Use, refuse_in_capture, resource};
use crate::runtime::{DriverVersion, require};
use crate::stream::Stream;
use crate::util::{Handle, c_text};

/// Each kernel runs at its own priority, and not at that of the replay's stream.
const BY_PRIORITY: u64 =
    CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY.0 as u64;

/// A graph that is ready to [replay](Stream::replay). It owns all that it touches, and dropping it
/// doesn't wait for its replays.
#[doc(alias = "CUgraphExec", alias = "cuGraphExecDestroy")]
pub struct GraphExec {
    handle: Handle<CUgraphExec_st>,
    /// Each replay writes it, so no two threads give the driver the handle at once.
    executable: Arc<dyn Resource>,
    footprint: Footprint,
    source: Option<Source>,
    /// An update failed in a way that may have left part of it made.
    half_updated: bool,
}

/// The hand-built graph that it was instantiated from, by whose nodes the driver names its own. It
/// compares new arguments with those that the graph still has, so they stay alive too.
struct Source {
    graph: Graph,
    plan: Plan,
    /// The nodes that are switched off, and why.
    off: HashSet<(Node, Off)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Off {
    Disabled,
    HasEmptyTask,
}

impl Source {
    /// Refuses a node that is not one of the tasks that the graph was built from.
    fn of(source: &mut Option<Self>, node: Node) -> CudaResult<&mut Self> {
        let Some(source) = source else {
            refuse!(
                NotSupported,
                "a graph that was captured or updated has no nodes to name, and changes only by \
                 `update`"
            );
        };
        source.graph.0.id.ensure_has(node).and_then(|()| source.plan.place(node))?;
        Ok(source)
    }

    /// Gives or takes away one reason for a node to be off.
    ///
    /// # Safety
    ///
    /// The caller has `exec`, which was instantiated from this graph, to itself.
    unsafe fn switch(
        &mut self,
        exec: CUgraphExec,
        (node, reason): (Node, Off),
        applies: bool,
    ) -> CudaResult<()> {
        require(DriverVersion::new(11, 7), "switching a node off")?;
        if !matches!(node.kind(), NodeKind::Kernel | NodeKind::Copy | NodeKind::Fill) {
            refuse!(NotSupported, "a {:?} node can't be switched off", node.kind());
        }
        let other = if reason == Off::Disabled { Off::HasEmptyTask } else { Off::Disabled };
        let is_on = !applies && !self.off.contains(&(node, other));
        let driver = self.graph.context().raw().enter_relaxed()?;
        // SAFETY: the node is of the graph that is locked.
        self.graph.0.raw.with(|_| unsafe {
            call!(driver.cuGraphNodeSetEnabled(exec, node.as_raw(), is_on.into()))
        })?;
        _ = if applies {
            self.off.insert((node, reason))
        } else {
            self.off.remove(&(node, reason))
        };
        Ok(())
    }
}

impl Graph {
    /// Readies it for replay. This is the dear step: do it once.
    #[doc(alias = "cuGraphInstantiate")]
    pub fn instantiate(&self) -> CudaResult<GraphExec> {
        let (parts, context) = (&*self.0, self.context());
        let (mut raw, mut log) = (ptr::null_mut(), [0_u8; 1024]);
        let (text, room, failed) = (log.as_mut_ptr().cast(), log.len(), ptr::null_mut());
        context
            .reclaiming(|| {
                let driver = context.raw().enter_relaxed()?;
                // SAFETY: the call writes one handle, and the log within its size.
                parts.raw.with(|graph| unsafe {
                    match parts.footprint.has_priorities {
                        true => {
                            call!(driver.cuGraphInstantiateWithFlags(&mut raw, graph, BY_PRIORITY))
                        }
                        false => {
                            call!(driver.cuGraphInstantiate_v2(&mut raw, graph, failed, text, room))
                        }
                    }
                })
            })
            .map_err(|error| {
                error.during(format!("instantiating a graph {}", c_text(&log)).trim())
            })?;
        let handle = Handle::new(raw);
        // SAFETY: it is ours, and is retired behind its replays.
        let destroy = Release::new(Cost::Nothing, move |driver| unsafe {
            call!(driver.cuGraphExecDestroy(handle.get()))
        });
        let source = |plan| Source { graph: self.clone(), plan, off: HashSet::new() };
        Ok(GraphExec {
            handle,
            executable: resource(context, Record::default(), |context, replays| {
                context.retire(replays, destroy);
            }),
            footprint: parts.footprint.clone(),
            source: parts.plan.clone().map(source),
            half_updated: false,
        })
    }
}

impl GraphExec {
    /// The context that it runs in.
    pub fn context(&self) -> &Context {
        self.executable.context()
    }

    /// The driver's handle, which only one thread may use at a time.
    pub fn as_raw(&self) -> CUgraphExec {
        self.handle.get()
    }

    /// The memory that its replays keep alive.
    pub fn memory(&self) -> GraphMemory {
        GraphMemory::of(&self.footprint)
    }

    /// Makes later replays do what `graph` does, and lets go of what only the old work used.
    ///
    /// It gives `true` if that was done in place, which is cheap, and needs the same nodes and
    /// edges with other arguments. Otherwise it instantiates `graph`, and gives `false`.
    #[doc(alias = "cuGraphExecUpdate")]
    pub fn update(&mut self, graph: &Graph) -> CudaResult<bool> {
        self.used().admit(graph.context())?;
        // The driver would keep these as they are.
        if self.footprint.has_priorities != graph.0.footprint.has_priorities
            || self.source.as_ref().is_some_and(|source| !source.off.is_empty())
        {
            return graph.instantiate().map(|new| *self = new).map(|()| false);
        }
        let driver = self.context().raw().enter_relaxed()?;
        let (mut node, mut why) = (ptr::null_mut(), CUgraphExecUpdateResult(0));
        // SAFETY: we have both to ourselves, and the call leaves queued replays as they are.
        let updated = graph.0.raw.with(|raw| unsafe {
            call!(driver.cuGraphExecUpdate(self.as_raw(), raw, &mut node, &mut why))
        });
        if updated.is_ok() {
            (self.footprint, self.source) = (graph.0.footprint.clone(), None);
            self.half_updated = false;
        } else {
            // The other reasons are differences, which the driver finds before it changes anything.
            self.half_updated |= why.0 <= CUgraphExecUpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR.0;
            *self = graph.instantiate()?;
        }
        Ok(updated.is_ok())
    }

    /// Gives a kernel, copy or fill node new arguments for later replays. The graph was built by
    /// hand, and has not been updated in place since.
    ///
    /// Edges can't change, so a task that would race with another node is refused. So is a launch
    /// with other options. The driver refuses a copy that changes between host and device memory,
    /// and may refuse a fill of another size. The graph's first arguments stay alive; those of an
    /// earlier `set` are let go.
    ///
    /// An empty task, such as a declared kernel's call on no elements, [switches the node
    /// off](Self::set_enabled) until its next `set`.
    #[doc(alias = "cuGraphExecKernelNodeSetParams", alias = "cuGraphExecMemcpyNodeSetParams")]
    #[doc(alias = "cuGraphExecMemsetNodeSetParams")]
    pub fn set(&mut self, node: Node, task: Task) -> CudaResult<()> {
        let (exec, context) = (self.as_raw(), self.executable.context());
        let driver = context.raw().enter_relaxed()?;
        let (source, idle) = (Source::of(&mut self.source, node)?, (node, Off::HasEmptyTask));
        if task.kind() == NodeKind::Empty {
            let is_empty = node.kind() == NodeKind::Empty;
            // SAFETY: the borrow keeps replays away.
            return if is_empty { Ok(()) } else { unsafe { source.switch(exec, idle, true) } };
        }
        if node.kind() == NodeKind::Empty {
            refuse!(
                InvalidValue,
                "the node was added with no work: add it with some, and then `set` an empty task"
            );
        }
        let Source { graph, plan, .. } = source;
        let claims = Claim::all(task.footprint.uses());
        task.footprint.admit(context)?;
        plan.ensure_same_options(node, &task)?;
        plan.ensure_ordered(node, &claims)?;
        // SAFETY: the borrow keeps replays away, and the node is of the graph that is locked.
        graph.0.raw.with(|_| unsafe { task.set_in((&driver, context), exec, node) })?;
        plan.replace(node, (task.footprint, claims), &mut self.footprint);
        if source.off.contains(&idle) {
            // SAFETY: the borrow keeps replays away.
            unsafe { source.switch(exec, idle, false) }?;
        }
        Ok(())
    }

    /// Switches a kernel, copy or fill node off or on for later replays, in a graph that
    /// [`set`](Self::set) could change. It needs CUDA 11.7.
    ///
    /// A node that is off does nothing, but keeps its edges, and replays still count as using its
    /// buffers.
    #[doc(alias = "cuGraphNodeSetEnabled")]
    pub fn set_enabled(&mut self, node: Node, is_enabled: bool) -> CudaResult<()> {
        let (exec, source) = (self.as_raw(), Source::of(&mut self.source, node)?);
        // SAFETY: the borrow keeps replays away.
        unsafe { source.switch(exec, (node, Off::Disabled), !is_enabled) }
    }

    fn used(&self) -> Use<'_> {
        Use::whole(&self.executable, Access::Write)
    }
}

impl Stream {
    /// Queues one run of a graph, as one use of all the bytes that it touches. Replays of one
    /// [`GraphExec`] take turns.
    ///
    /// It is refused while a guard conflicts with it, or while memory that it uses is unmapped,
    /// asleep or closed to it. If another thread is copying that memory to or from a plain slice,
    /// this call waits for the copy.
    #[doc(alias = "cuGraphLaunch")]
    pub fn replay(&self, graph: &GraphExec) -> CudaResult<()> {
        refuse_in_capture("a replay")?;
        if graph.half_updated {
            refuse!(IllegalState, "the graph's last update failed half-way: update it again");
        }
        let footprint = &graph.footprint;
        let uses = || iter::once(graph.used()).chain(footprint.uses());
        // SAFETY: all that the graph uses is alive, and the stream is behind its earlier uses.
        let launch = |driver: &Driver| unsafe {
            footprint.awaited.iter().try_for_each(|event| event.precede(driver, self.as_raw()))?;
            call!(driver.cuGraphLaunch(graph.as_raw(), self.as_raw()))
        };
        self.submit_with_tables(Op::Blocking, (uses, &footprint.table_launches), launch)?;
        self.check_queued(|| "a graph's replay")
    }

    /// Queues sending a graph to the GPU without running it, which makes its first replay as cheap
    /// as the rest. It is refused in a capture.
    #[doc(alias = "cuGraphUpload")]
    pub fn upload_graph(&self, graph: &GraphExec) -> CudaResult<()> {
        refuse_in_capture("a graph's upload")?;
        // SAFETY: the graph and the stream are alive.
        self.submit(Op::Plain, iter::once(graph.used()), |driver| unsafe {
            call!(driver.cuGraphUpload(graph.as_raw(), self.as_raw()))
        })
    }
}

impl fmt::Debug for GraphExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphExec({:p} in {:?})", self.as_raw(), self.context())
    }
}
