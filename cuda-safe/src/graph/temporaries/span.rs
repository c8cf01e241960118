//! The addresses of a capture's buffers, and those who keep them mapped.

use std::any::Any;
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::{iter, mem};

use cuda_sys::CUdeviceptr;

use crate::context::{Context, Cost, Release};
use crate::error::{CudaResult, call, refuse};
use crate::order::{Footprint, Located, Op, Record, Resource, Use};
use crate::runtime::when_allowed;
use crate::stream::Stream;
use crate::util::lock;
use crate::vmm::{Page, PagedRange};

/// Whole pages of addresses, in which no two buffers overlap. Each of its holders retires its own
/// reference behind its own work.
pub(super) struct Span {
    /// It is taken under the records' lock once the span is private, and never before.
    pub(super) range: Mutex<PagedRange>,
    /// No other span has its pages.
    is_private: AtomicBool,
}

impl Span {
    pub(super) fn new(range: PagedRange) -> Arc<Self> {
        Arc::new(Self { range: range.into(), is_private: AtomicBool::new(false) })
    }

    pub(super) fn pages(&self) -> Vec<Arc<Page>> {
        lock(&self.range).pages().cloned().collect()
    }

    /// Gives an unmapped span cleared pages of its own, and opens its `buffers` to all work.
    pub(super) fn make_private(
        &self,
        stream: &Stream,
        buffers: &[Arc<Temporary>],
    ) -> CudaResult<()> {
        let (context, mut range) = (stream.context(), lock(&self.range));
        range.map(|| Page::new(context)).and_then(|()| range.open_to(context.device()))?;
        // SAFETY: all of it is mapped, and only the buffers can reach it, which follow this.
        let queued = stream.submit(Op::Housekeeping, iter::empty(), |driver| unsafe {
            call!(driver.cuMemsetD8Async(range.as_raw(), 0, range.bytes(), stream.as_raw()))
        });
        let cleared = stream.queue.last().into();
        buffers.iter().for_each(|buffer| buffer.record.inherit(Record::ALL, &cleared));
        queued.map(|()| self.is_private.store(true, Ordering::Release))
    }
}

/// Lets go of some spans once the work in a dropped holder's `record` has ended.
fn retire(context: &Context, record: &mut Record, spans: impl Send + 'static) {
    let (context, uses) = (context.clone(), record.last_uses());
    when_allowed(move || context.retire(uses, Release::dropping(Cost::Nothing, spans)));
}

/// A buffer that was allocated in a capture.
pub(super) struct Temporary {
    pub(super) context: Context,
    pub(super) record: Record,
    pub(super) address: CUdeviceptr,
    pub(super) span: Arc<Span>,
    /// The place of its span in its arena, and where to send that when it is dropped.
    pub(super) place: (usize, Sender<usize>),
}

impl Resource for Temporary {
    fn context(&self) -> &Context {
        &self.context
    }

    fn record(&self) -> Located<'_> {
        (&self.record, self.address)
    }

    fn admit(&self, context: &Context, _: &Use<'_>) -> CudaResult<Located<'_>> {
        if !self.span.is_private.load(Ordering::Acquire) {
            refuse!(
                IllegalState,
                "the buffer at {:#x} was allocated in a capture that hasn't ended, or that ran \
                 out of memory for it: to use it elsewhere meanwhile, allocate it before the \
                 capture",
                self.address
            );
        }
        if context.device() != self.context.device() {
            lock(&self.span.range).open_to(context.device())?;
        }
        Ok(self.record())
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        _ = self.place.1.send(self.place.0);
        retire(&self.context, &mut self.record, Arc::clone(&self.span));
    }
}

/// The spans of one graph's temporaries. Each replay uses it.
pub(super) struct Held {
    pub(super) context: Context,
    pub(super) record: Record,
    pub(super) spans: Vec<Arc<Span>>,
}

impl Resource for Held {
    fn context(&self) -> &Context {
        &self.context
    }

    fn record(&self) -> Located<'_> {
        (&self.record, 0)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        retire(&self.context, &mut self.record, mem::take(&mut self.spans));
    }
}

/// The memory behind the temporaries of some stored work.
pub(in crate::graph) fn shared_bytes(footprint: &Footprint) -> usize {
    let held =
        footprint.uses().filter_map(|used| (&**used.resource as &dyn Any).downcast_ref::<Held>());
    let (pages, mut seen) =
        (held.flat_map(|held| &held.spans).flat_map(|span| span.pages()), HashSet::new());
    pages.filter(|page| seen.insert(Arc::as_ptr(page))).map(|page| page.bytes()).sum()
}
