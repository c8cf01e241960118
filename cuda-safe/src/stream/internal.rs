//! The streams that a context keeps for itself. No caller sees them, so they never capture.

use std::sync::{Arc, Mutex, OnceLock};

use super::{Stream, Timeline, refuse_in_capture};
use crate::context::Context;
use crate::device::process::ensure_usable;
use crate::error::CudaResult;
use crate::util::lock;

#[derive(Default)]
struct Internal {
    /// Each blocking call has a stream to itself, so that it waits for its own buffers only.
    idle: IdleStreams,
    reaper: OnceLock<Arc<Timeline>>,
    side: OnceLock<Arc<Timeline>>,
}

/// Streams that are lent to one user at a time, and made as needed.
#[derive(Default)]
pub(crate) struct IdleStreams(Mutex<Vec<Arc<Timeline>>>);

impl IdleStreams {
    pub(crate) fn take(&self, context: &Context) -> CudaResult<Stream> {
        let idle = lock(&self.0).pop();
        let timeline = idle.map_or_else(|| Timeline::create(context.raw(), 0), Ok)?;
        Ok(Stream::of(context, timeline))
    }

    pub(crate) fn put_back(&self, stream: Stream) {
        lock(&self.0).push(stream.timeline);
    }
}

impl Stream {
    /// Puts an event after the last operation, unless it has one, so that a wait for it doesn't
    /// also wait for those that are queued later.
    pub(crate) fn mark(&self) -> CudaResult<()> {
        self.timeline.mark_for(self.timeline.last().ticket).map(drop)
    }
}

impl Context {
    /// Runs `work` on an internal stream, and waits for what it queued.
    pub(crate) fn blocking<R>(&self, work: impl FnOnce(&Stream) -> CudaResult<R>) -> CudaResult<R> {
        ensure_usable().and_then(|()| refuse_in_capture("a call that waits for the GPU"))?;
        let internal = self.local::<Internal>();
        let stream = internal.idle.take(self)?;
        let result = work(&stream)?;
        stream.drain()?;
        internal.idle.put_back(stream);
        Ok(result)
    }

    /// The stream that frees memory last used on several streams, so that none of them has to
    /// wait for the others.
    pub(crate) fn reaper(&self) -> CudaResult<Arc<Timeline>> {
        self.made_once(&self.local::<Internal>().reaper)
    }

    /// The stream that allocates for those that are being captured.
    pub(super) fn side_stream(&self) -> CudaResult<Arc<Timeline>> {
        self.made_once(&self.local::<Internal>().side)
    }

    fn made_once(&self, stream: &OnceLock<Arc<Timeline>>) -> CudaResult<Arc<Timeline>> {
        if let Some(stream) = stream.get() {
            return Ok(Arc::clone(stream));
        }
        let created = Timeline::create(self.raw(), 0)?;
        Ok(Arc::clone(stream.get_or_init(|| created)))
    }
}
