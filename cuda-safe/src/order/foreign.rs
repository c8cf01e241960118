//! Work of another library's, on streams that we can't name.
//!
//! All of a context's work counts as one more timeline, whose marks are context-wide events. Such a
//! mark ruins any capture in the context, so it is made only for a use, a split, an allocation or a
//! wait: never by a drop, and never during a capture of ours.

use cuda_sys::Driver;

use super::streams::Streams;
use super::{Timeline, Use};
use crate::context::{RawContext, RawEvent};
use crate::error::{CudaResult, call};

impl Use<'_> {
    /// Notes that this use has been made by work anywhere in the context. It calls no driver.
    #[cfg_attr(not(feature = "dlpack"), expect(dead_code))]
    pub(crate) fn note_foreign(&self) {
        let (context, (record, bytes)) = (self.resource.context(), self.locate());
        let streams = context.streams();
        let all = streams.all_work.get_or_init(|| Timeline::of_all(context.raw(), streams).into());
        record.inherit(bytes, &all.add_foreign().into());
    }
}

impl Streams {
    /// Lets the frees that wait for foreign work learn of its end. A capture puts that off.
    #[inline]
    pub(super) fn mark_foreign_work(&self) {
        if let Some(all) = self.all_work.get().filter(|all| !all.is_marked(all.last())) {
            _ = all.mark_for(all.last());
        }
    }
}

/// Sets `event` to the end of all that the context has now. Before CUDA 12.5 it waits for that.
pub(super) fn record_all(
    (context, streams): (&RawContext, Option<&Streams>),
    driver: &Driver,
    event: &RawEvent,
) -> CudaResult<()> {
    let what = "memory that another library has given back can't be used or freed";
    let _no_capture = streams.map(|streams| streams.exclude_captures(what)).transpose()?;
    // SAFETY: the context and the event are alive, and the context is current.
    unsafe {
        match driver.cuCtxRecordEvent {
            Some(_) => call!(driver.cuCtxRecordEvent(context.as_raw(), event.as_raw())),
            None => call!(driver.cuCtxSynchronize()),
        }
    }
}
