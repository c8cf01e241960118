//! Marking the part of a run that a profiler should record.

use std::sync::Mutex;

use super::Context;
use crate::error::{CudaResult, call};
use crate::runtime::{quietly, when_allowed};
use crate::util::lock;

/// The number of a context's guards.
#[derive(Default)]
struct Depth(Mutex<usize>);

/// Has a profiler record while it lives, under `nsys profile --capture-range=cudaProfilerApi` or
/// `ncu --profile-from-start off`. With no profiler it does nothing.
///
/// Guards nest: a context's first starts the recording and its last stops it, in any order and on
/// any threads. Dropping one doesn't wait for queued work.
///
/// ```no_run
/// # use cuda_safe::{ProfilerGuard, prelude::*};
/// # fn run(stream: &Stream, step: &GraphExec) -> CudaResult<()> {
/// stream.replay(step)?; // a warm-up, which isn't recorded
/// let _recording = ProfilerGuard::start(stream.context())?;
/// stream.replay(step)?;
/// stream.synchronize()
/// # }
/// ```
#[derive(Debug)]
#[must_use = "the recording stops when the guard is dropped"]
pub struct ProfilerGuard(Context);

impl ProfilerGuard {
    /// Starts recording, unless another guard of the context has.
    #[doc(alias = "cuProfilerStart", alias = "cuProfilerStop")]
    pub fn start(context: &Context) -> CudaResult<Self> {
        let (current, depth) = (context.raw().enter_relaxed()?, context.local::<Depth>());
        let mut depth = lock(&depth.0);
        if *depth == 0 {
            // SAFETY: the call takes nothing.
            unsafe { call!(current.cuProfilerStart()) }?;
        }
        *depth += 1;
        Ok(Self(context.clone()))
    }
}

impl Drop for ProfilerGuard {
    fn drop(&mut self) {
        let context = self.0.clone();
        when_allowed(move || {
            let depth = context.local::<Depth>();
            let mut depth = lock(&depth.0);
            *depth -= 1;
            if *depth == 0 {
                quietly("stopping the profiler", || {
                    let current = context.raw().enter_relaxed()?;
                    // SAFETY: the call takes nothing.
                    unsafe { call!(current.cuProfilerStop()) }
                });
            }
        });
    }
}
