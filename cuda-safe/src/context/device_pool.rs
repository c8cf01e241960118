//! Sharing work out among GPUs.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Context;
use crate::device::Device;
use crate::error::{CudaResult, refuse};
use crate::runtime::{DriverVersion, driver_version};

/// A context for each of some GPUs, and two ways to choose among them. Threads can share it.
///
/// ```no_run
/// # use cuda_safe::{DevicePool, prelude::*};
/// let gpus = DevicePool::all()?;
/// for job in 0..8 {
///     let stream = Stream::new(gpus.round_robin())?;
///     println!("job {job} runs on device {}", stream.context().device().ordinal());
/// }
/// let large = DeviceBuffer::<u8>::alloc(&Stream::new(gpus.most_free()?)?, 1 << 30)?;
/// # Ok::<(), CudaError>(())
/// ```
#[derive(Debug)]
pub struct DevicePool {
    /// Never empty.
    contexts: Vec<Context>,
    turns: AtomicUsize,
}

impl DevicePool {
    /// The primary context of every GPU.
    pub fn all() -> CudaResult<Self> {
        Self::new(Device::list()?.iter().map(Context::primary).collect::<CudaResult<Vec<_>>>()?)
    }

    /// One or more contexts of your choice.
    pub fn new(contexts: impl IntoIterator<Item = Context>) -> CudaResult<Self> {
        let contexts = Vec::from_iter(contexts);
        if contexts.is_empty() {
            refuse!(InvalidValue, "a device pool needs at least one context");
        }
        Ok(Self { contexts, turns: AtomicUsize::new(0) })
    }

    /// Its contexts, in their order.
    pub fn contexts(&self) -> &[Context] {
        &self.contexts
    }

    /// Each context in turn, from the first.
    pub fn round_robin(&self) -> &Context {
        &self.contexts[self.turns.fetch_add(1, Relaxed) % self.contexts.len()]
    }

    /// The context with the most room for new buffers now: its device's free memory and, from
    /// CUDA 11.3, what its own pool keeps unused. A tie goes to the earlier.
    pub fn most_free(&self) -> CudaResult<&Context> {
        let mut best = (0, &self.contexts[0]);
        for context in &self.contexts {
            let room = context.memory_info()?.free + unused_in_pool(context)?;
            if room > best.0 {
                best = (room, context);
            }
        }
        Ok(best.1)
    }
}

fn unused_in_pool(context: &Context) -> CudaResult<usize> {
    match context.0.pool.get() {
        Some(Some(pool)) if driver_version()? >= DriverVersion::new(11, 3) => {
            pool.usage().map(|usage| usage.reserved.saturating_sub(usage.used))
        }
        _ => Ok(0),
    }
}
