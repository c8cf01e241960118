//! Instantiated graphs. A launch queues a copy of each node, behind its dependencies only.

use std::collections::BTreeSet;
use std::ffi::c_char;
use std::sync::Arc;

use cuda_sys::{CUgraphExec, CUgraphInstantiate_flags, CUgraphNode};

use super::{Graph, Work};
use crate::abi::{Out, write_text};
use crate::state::{Id, State};
use crate::status::*;
use crate::work::{Clock, Op};

pub struct Exec {
    /// Its nodes keep the handles that they have in the graph that it was instantiated from.
    pub(super) graph: Arc<Graph>,
    /// Its latest launch.
    launched: Clock,
    /// The places of the nodes that are switched off.
    disabled: BTreeSet<usize>,
}

impl State {
    pub(super) fn exec(&mut self, id: Id) -> Status<&mut Exec> {
        self.referee.find(&mut self.execs, "graph exec", id).map_err(|_| INVALID_VALUE)
    }

    /// Refuses a graph that has outlived a module, an event or a context that it names.
    pub(super) fn check_handles(&mut self, graph: &Graph) -> Status {
        for node in &graph.nodes {
            match &node.work {
                Work::Op { op: Op::Launch(launch), .. } => {
                    self.referee.find(&mut self.modules, "module", launch.module)?;
                }
                Work::Op { context: Some(context), .. } => _ = self.node_actor(*context)?,
                Work::Record { event } => {
                    _ = self.referee.find(&mut self.events, "event", *event)?
                }
                Work::Child(child) => self.check_handles(child)?,
                Work::Op { .. } | Work::Empty => {}
            }
        }
        Ok(())
    }

    /// Queues the nodes behind `start`, and returns all that work.
    fn queue_graph(&mut self, graph: &Graph, stream: Id, start: &Clock) -> Clock {
        let mut done: Vec<Clock> = Vec::with_capacity(graph.nodes.len());
        for node in &graph.nodes {
            let after = match node.after[..] {
                [] => start.clone(),
                _ => self.queues.join(node.after.iter().map(|&index| &done[index])),
            };
            done.push(match &node.work {
                Work::Op { op, context, .. } => {
                    let context = context.unwrap_or(self.streams[&stream].context);
                    self.submit_beside(stream, context, after, op.clone())
                }
                Work::Child(child) => self.queue_graph(child, stream, &after),
                Work::Record { event } => {
                    self.record(*event, after.clone());
                    after
                }
                Work::Empty => after,
            });
        }
        self.queues.join(done.iter().chain([start]))
    }

    /// The start of a launch or an upload: puts the stream behind the exec's earlier launches.
    fn take_turn(&mut self, exec: Id, stream: Id) -> Status<(Id, Arc<Graph>)> {
        let (stream, context) = self.stream(stream)?;
        self.no_other_current(context)?;
        let exec = self.exec(exec)?;
        let (mut graph, launched) = (exec.graph.clone(), exec.launched.clone());
        for &place in &exec.disabled {
            Arc::make_mut(&mut graph).nodes[place].work = Work::Empty;
        }
        self.not_capturing(stream)?;
        self.check_handles(&graph)?;
        self.follow_legacy_rules(stream)?;
        self.wait(stream, &launched);
        Ok((stream, graph))
    }

    pub unsafe fn cuGraphInstantiate_v2(
        &mut self,
        out: Out<CUgraphExec>,
        graph: Id,
        _failed: Option<Out<CUgraphNode>>,
        log: *mut c_char,
        capacity: usize,
    ) -> Status {
        // SAFETY: the caller's log, which is optional, has this capacity.
        _ = unsafe { write_text(log, capacity, "") };
        self.current()?;
        let graph = Arc::new(self.graph(graph)?.clone());
        self.check_handles(&graph)?;
        let id = self.new_id();
        self.execs
            .insert(id, Exec { graph, launched: Clock::default(), disabled: BTreeSet::new() });
        out.put(id.raw())
    }

    /// Priorities only permit another schedule.
    pub fn cuGraphInstantiateWithFlags(
        &mut self,
        out: Out<CUgraphExec>,
        graph: Id,
        flags: u64,
    ) -> Status {
        let priorities = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
        require(flags & !u64::from(priorities.0) == 0, NOT_SUPPORTED)?;
        // SAFETY: there is no log.
        unsafe { self.cuGraphInstantiate_v2(out, graph, None, std::ptr::null_mut(), 0) }
    }

    pub fn cuGraphNodeSetEnabled(&mut self, exec: Id, node: Id, enabled: u32) -> Status {
        let (place, exec) = (self.node(node)?.1, self.exec(exec)?);
        let found = exec.graph.nodes.get(place).filter(|found| found.id == node);
        valid(found.is_some_and(|node| matches!(node.work, Work::Op { context: Some(_), .. })))?;
        _ = if enabled == 0 { exec.disabled.insert(place) } else { exec.disabled.remove(&place) };
        Ok(())
    }

    pub fn cuGraphExecDestroy(&mut self, id: Id) -> Status {
        let Exec { graph, launched, .. } = self.exec(id)?;
        // Its user objects outlive its launches.
        if !graph.objects.is_empty() {
            let launched = launched.clone();
            self.run_until(&launched);
        }
        self.execs.remove(&id);
        Ok(())
    }

    pub fn cuGraphUpload(&mut self, id: Id, stream: Id) -> Status {
        self.take_turn(id, stream).map(drop)
    }

    pub fn cuGraphLaunch(&mut self, id: Id, stream: Id) -> Status {
        let (stream, graph) = self.take_turn(id, stream)?;
        let launched = self.queue_graph(&graph, stream, &self.frontier(stream));
        self.wait(stream, &launched);
        self.exec(id)?.launched = launched;
        self.make_room();
        Ok(())
    }
}
