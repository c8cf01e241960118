//! The work of one node, and giving it to the driver.

use std::{fmt, iter, ptr};

use bytemuck::Pod;
use cuda_sys::{
    CUDA_HOST_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUgraph, CUgraphExec,
    CUgraphNode, Driver,
};

use super::condition::Condition;
use super::{Graph, Node, NodeKind};
use crate::context::Context;
use crate::error::{CudaResult, call, refuse};
use crate::kernel::{
    Function, KernelArgs, Launch, LaunchOptions, StoredLaunch, Target, ensure_no_race,
};
use crate::memory::{Buffer, BufferMut, describe_copy, fill_pattern};
use crate::order::{Access, Footprint, Use};
use crate::stream::host_function;

/// The work of one node, to [add](super::GraphBuilder::add) to a graph or to
/// [set](super::GraphExec::set) in an instantiated one. It keeps what it uses alive.
#[must_use]
pub struct Task {
    work: Work,
    pub(super) footprint: Footprint,
}

enum Work {
    Kernel(Box<StoredLaunch>),
    Copy(Box<CUDA_MEMCPY3D>),
    Fill(CUDA_MEMSET_NODE_PARAMS),
    Host(CUDA_HOST_NODE_PARAMS),
    Child(Graph),
    /// The task is the body.
    Conditional(Box<(Condition, Task)>),
    Empty,
}

// SAFETY: its pointers are to what the footprint owns, all of which is `Send` and `Sync`.
unsafe impl Send for Task {}
// SAFETY: as for `Send`.
unsafe impl Sync for Task {}

impl Task {
    /// A launch, as by [`Stream::launch`](crate::Stream::launch), with no
    /// [early start](Launch::early_start).
    ///
    /// # Safety
    ///
    /// As there, for every replay.
    #[doc(alias = "cuGraphAddKernelNode")]
    pub unsafe fn launch<K>(
        function: &Function,
        launch: Launch<'_>,
        args: impl KernelArgs<K>,
    ) -> CudaResult<Self> {
        let (launch, footprint) = StoredLaunch::new(function, launch, args)?;
        Ok(Self { work: Work::Kernel(Box::new(launch)), footprint })
    }

    /// A copy of all of `from` over all of `to`. With no bytes to copy, it is an empty task.
    #[doc(alias = "cuGraphAddMemcpyNode")]
    pub fn copy<T: Pod>(
        to: &mut (impl BufferMut<Elem = T> + ?Sized),
        from: &(impl Buffer<Elem = T> + ?Sized),
    ) -> CudaResult<Self> {
        let copy = describe_copy(to, from)?;
        if copy.WidthInBytes == 0 {
            return Ok(Self::empty());
        }
        let footprint = [Use::write(to), Use::read(from)].into_iter().collect();
        Ok(Self { work: Work::Copy(Box::new(copy)), footprint })
    }

    /// Setting every element of `to` to a value of 8, 16 or 32 bits, or one that repeats such a
    /// pattern. With no bytes to set, it is an empty task.
    #[doc(alias = "cuGraphAddMemsetNode")]
    pub fn fill<B: BufferMut + ?Sized>(to: &mut B, value: B::Elem) -> CudaResult<Self> {
        let (target, value) = (Use::write(to), bytemuck::bytes_of(&value));
        if target.bytes == 0 {
            return Ok(Self::empty());
        }
        let Some(pattern) = fill_pattern(value, target.address) else {
            let size = value.len();
            refuse!(
                InvalidValue,
                "one node repeats at most 4 aligned bytes, and this value has {size} different \
                 bytes: capture a fill"
            );
        };
        let fill = CUDA_MEMSET_NODE_PARAMS {
            dst: target.address,
            pitch: 0,
            value: pattern.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)),
            elementSize: pattern.len() as u32,
            width: target.bytes / pattern.len(),
            height: 1,
        };
        Ok(Self { work: Work::Fill(fill), footprint: iter::once(target).collect() })
    }

    /// A closure for the host, as by [`Stream::run_on_host`](crate::Stream::run_on_host).
    #[doc(alias = "cuGraphAddHostNode")]
    pub fn host(context: &Context, body: impl Fn() + Send + Sync + 'static) -> CudaResult<Self> {
        let (owner, node) = host_function(context, body)?;
        let footprint = iter::once(Use::whole(&owner, Access::Read)).collect();
        Ok(Self { work: Work::Host(node), footprint })
    }

    /// All of another graph.
    #[doc(alias = "cuGraphAddChildGraphNode")]
    pub fn child(graph: &Graph) -> Self {
        Self { work: Work::Child(graph.clone()), footprint: graph.0.footprint.clone() }
    }

    /// Nothing, for a node that only joins edges.
    #[doc(alias = "cuGraphAddEmptyNode")]
    pub fn empty() -> Self {
        Self { work: Work::Empty, footprint: Footprint::default() }
    }

    pub(super) fn conditional(condition: Condition, body: &Graph) -> CudaResult<Self> {
        let (body, mut footprint) = (Self::child(body), condition.footprint()?);
        footprint.absorb(&body.footprint);
        Ok(Self { work: Work::Conditional(Box::new((condition, body))), footprint })
    }

    pub(super) fn options(&self) -> LaunchOptions {
        match &self.work {
            Work::Kernel(launch) => launch.options(),
            _ => LaunchOptions::default(),
        }
    }

    pub(super) fn kind(&self) -> NodeKind {
        match self.work {
            Work::Kernel(_) => NodeKind::Kernel,
            Work::Copy(_) => NodeKind::Copy,
            Work::Fill(_) => NodeKind::Fill,
            Work::Host(_) => NodeKind::Host,
            Work::Child(_) => NodeKind::Child,
            Work::Conditional(_) => NodeKind::Conditional,
            Work::Empty => NodeKind::Empty,
        }
    }

    /// # Safety
    ///
    /// The caller has `graph`, of `context`, to itself, and `after` are distinct nodes of it.
    pub(super) unsafe fn add_to(
        &self,
        (driver, context): (&Driver, &Context),
        graph: CUgraph,
        after: &[CUgraphNode],
    ) -> CudaResult<CUgraphNode> {
        let (within, place) = ((driver, context), (graph, after));
        let (mut node, context) = (ptr::null_mut(), context.as_raw());
        let (out, count) = (&raw mut node, after.len());
        let after = if count == 0 { ptr::null() } else { after.as_ptr() };
        // SAFETY: each call copies what it is given, and writes one handle.
        unsafe {
            match &self.work {
                Work::Kernel(launch) => launch.with_node(|kernel| {
                    call!(driver.cuGraphAddKernelNode(out, graph, after, count, kernel))
                }),
                Work::Copy(copy) => {
                    call!(driver.cuGraphAddMemcpyNode(out, graph, after, count, &**copy, context))
                }
                Work::Fill(fill) => {
                    call!(driver.cuGraphAddMemsetNode(out, graph, after, count, fill, context))
                }
                Work::Host(host) => {
                    call!(driver.cuGraphAddHostNode(out, graph, after, count, host))
                }
                Work::Child(child) if child.context().as_raw() != context => {
                    refuse!(
                        InvalidContext,
                        "{child:?} can't be the child of another context's graph"
                    )
                }
                Work::Child(child) => child.0.raw.with(|child| {
                    call!(driver.cuGraphAddChildGraphNode(out, graph, after, count, child))
                }),
                Work::Conditional(parts) => return parts.0.add_around(&parts.1, within, place),
                Work::Empty => call!(driver.cuGraphAddEmptyNode(out, graph, after, count)),
            }
        }?;
        Ok(node)
    }

    /// # Safety
    ///
    /// `node` has just been [added](Self::add_to) for it.
    pub(super) unsafe fn set_options(&self, driver: &Driver, node: CUgraphNode) -> CudaResult<()> {
        match &self.work {
            // SAFETY: the contract is the same.
            Work::Kernel(launch) => unsafe { launch.set_options(driver, node) },
            _ => Ok(()),
        }
    }

    /// # Safety
    ///
    /// The caller has `exec`, and the graph of `node` that it was made from, to itself.
    pub(super) unsafe fn set_in(
        &self,
        (driver, context): (&Driver, &Context),
        exec: CUgraphExec,
        node: Node,
    ) -> CudaResult<()> {
        let (kind, node, context) = (node.kind(), node.as_raw(), context.as_raw());
        if kind != self.kind() {
            refuse!(InvalidValue, "a {kind:?} node can't take a {:?} task", self.kind());
        }
        // SAFETY: each call copies what it is given, and leaves queued replays as they are.
        unsafe {
            match &self.work {
                Work::Kernel(launch) => launch.with_node(|kernel| {
                    call!(driver.cuGraphExecKernelNodeSetParams(exec, node, kernel))
                }),
                Work::Copy(copy) => {
                    call!(driver.cuGraphExecMemcpyNodeSetParams(exec, node, &**copy, context))
                }
                Work::Fill(fill) => {
                    call!(driver.cuGraphExecMemsetNodeSetParams(exec, node, fill, context))
                }
                _ => refuse!(
                    NotSupported,
                    "a {kind:?} node has no arguments for `set` to change: update the graph from \
                     a new one"
                ),
            }
        }
    }
}

/// Makes a task of a declared kernel's call.
pub struct AsTask;

impl Target for AsTask {
    type Output = Task;

    unsafe fn take<K>(
        self,
        function: &Function,
        launch: Launch<'_>,
        args: impl KernelArgs<K>,
    ) -> CudaResult<Task> {
        if launch.is_empty() {
            return Ok(Task::empty());
        }
        ensure_no_race(&args)?;
        // SAFETY: the contract is the same.
        unsafe { Task::launch(function, launch, args) }
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Task({:?})", self.kind())
    }
}
