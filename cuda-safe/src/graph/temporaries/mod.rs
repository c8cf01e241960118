//! The memory of buffers that are allocated inside a capture.
//!
//! Whether such a buffer is a temporary is known only when it is dropped, or when the capture ends
//! without that. So addresses are never reused, and only the pages behind them are:
//!
//! 1. Each allocation gets new addresses, in a [`Span`](span::Span) of its own, or of small buffers.
//! 2. When all the buffers of a span have been dropped, its pages are mapped into later spans too.
//!    Work on those follows the work on the earlier one.
//! 3. At the end, a span with a buffer that is still alive has its pages swapped for pages of its
//!    own. Until then only the capture may use its buffers.

mod arena;
mod span;

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

pub(super) use arena::Arena;
pub(super) use span::shared_bytes;

use super::{Graph, capture};
use crate::context::Context;
use crate::error::{CudaError, CudaResult};
use crate::order::{Record, Resource, resource};
use crate::stream::Stream;
use crate::util::lock;
use crate::vmm::Page;

/// Memory for the temporaries of several graphs, such as one for each batch size: a cheap handle to
/// clone and share.
///
/// It grows to what the largest of them needs, and each page goes back to the driver with the last
/// graph that uses it. Replays of those graphs take turns. Buffers that leave a capture are not in it.
///
/// ```no_run
/// # use cuda_safe::prelude::*;
/// # fn forward(_: &Stream, _: usize) -> CudaResult<DeviceBuffer<f32>> { unimplemented!() }
/// # fn run(stream: &Stream) -> CudaResult<()> {
/// let temporaries = cuda_safe::Temporaries::new(stream.context());
/// let mut steps = Vec::new();
/// for batch in [1, 2, 4, 8] {
///     let (graph, logits) = temporaries.capture(stream, |s| forward(s, batch))?;
///     steps.push((graph.instantiate()?, logits));
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Temporaries {
    pages: Arc<Mutex<Vec<Weak<Page>>>>,
    /// Each replay writes it.
    turn: Arc<dyn Resource>,
}

impl Temporaries {
    /// It has no memory yet.
    pub fn new(context: &Context) -> Self {
        Self { pages: Arc::default(), turn: resource(context, Record::default(), |_, _| ()) }
    }

    /// As [`Stream::capture_with`], with the graph's temporaries in this memory.
    pub fn capture<T, E: From<CudaError>>(
        &self,
        stream: &Stream,
        work: impl FnOnce(&Stream) -> Result<T, E>,
    ) -> Result<(Graph, T), E> {
        capture::capture(stream, self, work)
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.turn.context()
    }

    /// The device memory that it has.
    pub fn bytes(&self) -> usize {
        self.pages().iter().map(|page| page.bytes()).sum()
    }

    fn pages(&self) -> Vec<Arc<Page>> {
        let mut pages = lock(&self.pages);
        pages.retain(|page| page.strong_count() > 0);
        pages.iter().filter_map(Weak::upgrade).collect()
    }

    fn add_page(&self) -> CudaResult<Arc<Page>> {
        let page = Page::new(self.context())?;
        lock(&self.pages).push(Arc::downgrade(&page));
        Ok(page)
    }
}

impl fmt::Debug for Temporaries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Temporaries({} bytes in {:?})", self.bytes(), self.context())
    }
}
