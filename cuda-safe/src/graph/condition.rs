//! Nodes that run a body if, or while, a word of device memory is not zero.
//!
//! The driver's node tests a value that only a kernel can set. So a kernel of ours copies the word
//! there before the node, and again at the end of each round of a loop.

use std::ptr;

use cuda_sys::{
    CUDA_CONDITIONAL_NODE_PARAMS, CUgraph, CUgraphConditionalHandle, CUgraphConditionalNodeType,
    CUgraphNode, CUgraphNodeParams, CUgraphNodeType, Driver,
};

use super::{Graph, Task, capture};
use crate::context::Context;
use crate::error::{CudaResult, call, refuse};
use crate::kernel::{Function, Launch, Module};
use crate::memory::{Buffer, SharedSlice, View};
use crate::order::Footprint;
use crate::runtime::{DriverVersion, require};
use crate::stream::Stream;

pub(super) struct Condition {
    kind: CUgraphConditionalNodeType,
    flag: SharedSlice<u32>,
    setter: Function,
}

impl Condition {
    pub(super) fn new(
        context: &Context,
        flag: &(impl Buffer<Elem = u32> + ?Sized),
        is_loop: bool,
    ) -> CudaResult<Self> {
        require(DriverVersion::new(12, 4), "a graph's `if` or `while`")?;
        if flag.len() != 1 {
            refuse!(InvalidValue, "a condition's buffer must have one element, not {}", flag.len());
        }
        let kind = match is_loop {
            true => CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE,
            false => CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_IF,
        };
        let module = Module::from_ptx(context, include_str!("condition.ptx"))?;
        Ok(Self {
            kind,
            flag: View::owning(flag.span()),
            setter: module.get_function("set_condition")?,
        })
    }

    pub(super) fn is_loop(&self) -> bool {
        self.kind == CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE
    }

    /// Captures the kernel that gives the driver's condition the word's value.
    pub(super) fn set(&self, stream: &Stream, handle: CUgraphConditionalHandle) -> CudaResult<()> {
        // SAFETY: the kernel reads one word, and the handle is of the graph that it goes into.
        unsafe { stream.launch(&self.setter, Launch::new(1, 1), (handle, &self.flag)) }
    }

    /// The same as a task.
    fn task(&self, handle: CUgraphConditionalHandle) -> CudaResult<Task> {
        // SAFETY: as in `set`.
        unsafe { Task::launch(&self.setter, Launch::new(1, 1), (handle, &self.flag)) }
    }

    /// What its kernels use.
    pub(super) fn footprint(&self) -> CudaResult<Footprint> {
        self.task(0).map(|task| task.footprint)
    }

    /// # Safety
    ///
    /// The caller has `graph` to itself.
    pub(super) unsafe fn new_handle(
        &self,
        driver: &Driver,
        graph: CUgraph,
    ) -> CudaResult<CUgraphConditionalHandle> {
        let (mut handle, context) = (0, self.setter.context().as_raw());
        // SAFETY: the call writes one handle, which the graph owns.
        unsafe { call!(driver.cuGraphConditionalHandleCreate(&mut handle, graph, context, 0, 0)) }?;
        Ok(handle)
    }

    /// Adds the node, and gives it with its empty body.
    ///
    /// # Safety
    ///
    /// The caller has `graph` to itself, and the handle and the nodes are of it.
    pub(super) unsafe fn add_node(
        &self,
        driver: &Driver,
        (graph, after): (CUgraph, &[CUgraphNode]),
        handle: CUgraphConditionalHandle,
    ) -> CudaResult<(CUgraphNode, CUgraph)> {
        let (type_, mut node) = (CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL, ptr::null_mut());
        let mut described = CUgraphNodeParams { type_, ..Default::default() };
        described.__bindgen_anon_1.conditional = CUDA_CONDITIONAL_NODE_PARAMS {
            handle,
            type_: self.kind,
            size: 1,
            phGraph_out: ptr::null_mut(),
            ctx: self.setter.context().as_raw(),
        };
        // SAFETY: the call writes one handle, and points to an array of one body that the node owns.
        unsafe {
            call!(driver.cuGraphAddNode(
                &mut node,
                graph,
                after.as_ptr(),
                after.len(),
                &mut described
            ))?;
            Ok((node, *described.__bindgen_anon_1.conditional.phGraph_out))
        }
    }

    /// Adds all the nodes of a task whose `body` is a child graph, and gives the last. After an error
    /// some of them may be there.
    ///
    /// # Safety
    ///
    /// As for [`Task::add_to`].
    pub(super) unsafe fn add_around(
        &self,
        body: &Task,
        within: (&Driver, &Context),
        (graph, after): (CUgraph, &[CUgraphNode]),
    ) -> CudaResult<CUgraphNode> {
        // SAFETY: each node is of the graph that it is named to, and the body is part of `graph`.
        unsafe {
            let handle = self.new_handle(within.0, graph)?;
            let setter = self.task(handle)?;
            let set = setter.add_to(within, graph, after)?;
            let (node, inside) = self.add_node(within.0, (graph, &[set]), handle)?;
            let work = body.add_to(within, inside, &[])?;
            if self.is_loop() {
                setter.add_to(within, inside, &[work])?;
            }
            Ok(node)
        }
    }
}

impl Stream {
    /// Inside a capture: work that a replay does only if `flag`, a single word, is not zero by then.
    /// It needs CUDA 12.4.
    ///
    /// `body` queues kernels, copies, fills and further conditions on the stream that it is given,
    /// and on no other. It follows all that the capture has so far, and all that comes later follows
    /// it. If it fails, so does the capture.
    ///
    /// A graph with a condition can have one [`GraphExec`](super::GraphExec) at a time, and can't be
    /// another graph's child.
    #[doc(alias = "CU_GRAPH_COND_TYPE_IF", alias = "cudaGraphSetConditional")]
    pub fn run_if(
        &self,
        flag: &(impl Buffer<Elem = u32> + ?Sized),
        body: impl FnOnce(&Self) -> CudaResult<()>,
    ) -> CudaResult<()> {
        capture::ensure_takes_a_condition(self)?;
        capture::conditional(self, &Condition::new(self.context(), flag, false)?, body)
    }

    /// As [`run_if`](Self::run_if), but a replay repeats the work for as long as `flag` is not zero.
    /// `body` is lent the flag, so that its work can end the loop.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn decode(_: &Stream, _: &mut DeviceBuffer<u32>) -> CudaResult<()> { Ok(()) }
    /// # fn run(stream: &Stream, mut more: DeviceBuffer<u32>) -> CudaResult<()> {
    /// let generate = stream.capture(|s| {
    ///     s.fill(&mut more, 1)?;
    ///     s.run_while(&mut more, |s, more| decode(s, more)) // a kernel clears it at the last token
    /// })?;
    /// # Ok(()) }
    /// ```
    #[doc(alias = "CU_GRAPH_COND_TYPE_WHILE")]
    pub fn run_while<B: Buffer<Elem = u32> + ?Sized>(
        &self,
        flag: &mut B,
        body: impl FnOnce(&Self, &mut B) -> CudaResult<()>,
    ) -> CudaResult<()> {
        capture::ensure_takes_a_condition(self)?;
        let condition = Condition::new(self.context(), flag, true)?;
        capture::conditional(self, &condition, |stream| body(stream, flag))
    }
}

impl Task {
    /// All of `body` if `flag`, a single word, is not zero by then. It is as [`Stream::run_if`], but
    /// is ordered by its buffers, and its body can have no condition of its own.
    pub fn run_if(flag: &(impl Buffer<Elem = u32> + ?Sized), body: &Graph) -> CudaResult<Self> {
        Self::conditional(Condition::new(body.context(), flag, false)?, body)
    }

    /// As [`run_if`](Self::run_if), for as long as `flag` is not zero.
    pub fn run_while(flag: &(impl Buffer<Elem = u32> + ?Sized), body: &Graph) -> CudaResult<Self> {
        Self::conditional(Condition::new(body.context(), flag, true)?, body)
    }
}
