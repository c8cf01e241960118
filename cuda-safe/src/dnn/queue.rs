//! The stream, workspaces and settings that both libraries share, and how a plan is chosen.

use std::hash::Hash;

use lru::LruCache;

use super::plan::{Operands, Plan, shrink_to};
use super::workspace::Workspaces;
use super::{DnnError, DnnResult, tune};
use crate::error::CudaResult;
use crate::memory::DeviceBuffer;
use crate::order::Use;
use crate::stream::Stream;

/// How many of a library's suggestions are timed.
const MOST_TIMED: usize = 32;

pub(super) struct Queue {
    pub(super) stream: Stream,
    pub(super) workspaces: Workspaces,
    pub(super) workspace_limit: usize,
    pub(super) plan_capacity: usize,
    pub(super) autotune: bool,
}

/// A library's plans for one request, the likeliest first. Each is built when it is asked for.
pub(super) struct Candidates<P> {
    pub(super) suggested: Box<dyn Iterator<Item = DnnResult<P>>>,
    /// These are slow to build or to run, so they are never timed.
    pub(super) fallbacks: Box<dyn Iterator<Item = DnnResult<P>>>,
    /// The error for when none serves, from an account of why.
    pub(super) none: fn(String) -> DnnError,
}

impl Queue {
    pub(super) fn new(stream: Stream) -> Self {
        Self {
            stream,
            workspaces: Workspaces::default(),
            workspace_limit: 256 << 20,
            plan_capacity: 256,
            autotune: false,
        }
    }

    /// Work that uses the old workspace keeps it until it ends.
    pub(super) fn grow_workspace(&mut self, bytes: usize) -> CudaResult<()> {
        self.workspaces.reserve(&self.stream, bytes, self.workspace_limit)
    }

    /// Queues the plan that is cached under `key`, or else the best of the `candidates`.
    ///
    /// # Safety
    ///
    /// Those plans are for the operands' lengths and alignments.
    pub(super) unsafe fn run<K: Eq + Hash, P: Plan>(
        &mut self,
        (plans, key): (&mut LruCache<K, P>, K),
        operands: Operands<'_>,
        scalars: P::Scalars,
        candidates: impl FnOnce() -> DnnResult<Candidates<P>>,
    ) -> DnnResult<()> {
        if let Some(plan) = plans.get(&key) {
            // SAFETY: the contract is the same.
            return unsafe { self.submit(plan, operands, scalars) };
        }
        let _current = self.stream.context().raw().enter_relaxed()?;
        let Candidates { mut suggested, fallbacks, none } = candidates()?;
        let (limit, mut unbuilt, mut declined) = (self.workspace_limit, Vec::new(), Vec::new());
        let mut usable = |plan: DnnResult<P>| {
            unbuilt.push(match plan.map(|plan| (plan.workspace_bytes(), plan)) {
                Ok((bytes, plan)) if bytes <= limit => return Some(plan),
                Ok((bytes, _)) => {
                    format!("it needs {bytes} bytes of workspace, over the {limit} allowed")
                }
                Err(error) => error.to_string(),
            });
            None
        };
        let most = if self.autotune { MOST_TIMED } else { 0 };
        let mut timed: Vec<_> = suggested.by_ref().filter_map(&mut usable).take(most).collect();
        if timed.len() > 1 {
            // SAFETY: the contract is the same.
            timed =
                unsafe { tune::fastest_first(self.stream.context(), timed, operands, scalars) }?;
        }
        for plan in timed.into_iter().chain(suggested.chain(fallbacks).filter_map(usable)) {
            // SAFETY: the contract is the same.
            match unsafe { self.submit(&plan, operands, scalars) } {
                // Some engines only decline when they are asked to run, before they queue anything.
                Err(error) if error.is_unsupported() => declined.push(error.to_string()),
                Err(error) => return Err(error),
                Ok(()) => {
                    plans.put(key, plan);
                    shrink_to(plans, self.plan_capacity);
                    return Ok(());
                }
            }
        }
        declined.append(&mut unbuilt);
        let reasons: String =
            declined.iter().take(4).map(|reason| format!("\n  {reason}")).collect();
        Err(none(format!("{} were offered{reasons}\n", declined.len())))
    }

    /// # Safety
    ///
    /// The plan is for the operands' lengths and alignments.
    pub(super) unsafe fn submit<P: Plan>(
        &mut self,
        plan: &P,
        operands: Operands<'_>,
        scalars: P::Scalars,
    ) -> DnnResult<()> {
        let mut temporary;
        let workspace = match plan.workspace_bytes() {
            0 => None,
            // A graph may be replayed on any stream, so it gets memory of its own. The capture
            // gives that to its later buffers and workspaces.
            bytes if self.stream.is_capturing() => {
                temporary = DeviceBuffer::alloc(&self.stream, bytes)?;
                Some(&mut temporary)
            }
            bytes => Some(self.workspaces.of(&self.stream, bytes, self.workspace_limit)?),
        };
        // SAFETY: the caller vouches for the operands, and the workspace has the plan's size at least.
        unsafe { plan.submit(&self.stream, operands, workspace.map(Use::write), scalars) }
    }
}
