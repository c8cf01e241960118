//! The streams that a context keeps for itself. No caller sees them, so they never capture.

use std::sync::{Arc, Mutex};

use super::Stream;
use crate::context::Context;
use crate::error::CudaResult;
use crate::order::{Queue, refuse_in_capture};
use crate::runtime::{ensure_unpoisoned, ensure_usable};
use crate::util::lock;

/// Beyond this many, a stream that is given back is destroyed.
const MOST_IDLE: usize = 32;

#[derive(Default)]
struct Idle(Mutex<Vec<Arc<Queue>>>);

impl Context {
    /// Runs `work` on an internal stream, and waits for what it queued. Each call has a stream to
    /// itself, so it waits for its own buffers only.
    pub(crate) fn blocking<R>(&self, work: impl FnOnce(&Stream) -> CudaResult<R>) -> CudaResult<R> {
        ensure_usable().and_then(|()| refuse_in_capture("a call that waits for the GPU"))?;
        let idle = &self.local::<Idle>().0;
        let queue = lock(idle).pop();
        let stream = Stream::of(self, queue.map_or_else(|| Queue::create(self, 0), Ok)?);
        let result = work(&stream)?;
        stream.queue.drain()?;
        let mut idle = lock(idle);
        if idle.len() < MOST_IDLE {
            idle.push(Arc::clone(&stream.queue));
        }
        drop(idle);
        ensure_unpoisoned().map(|()| result)
    }
}
