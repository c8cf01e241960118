//! Copies between contexts that can't reach each other's memory. The driver finds the route: a
//! link between the GPUs if it may use one, and else the host's memory.

use std::any::Any;
use std::sync::Arc;

use super::end::{End, Place};
use crate::context::Context;
use crate::error::{CudaResult, call};
use crate::memory::alloc::Allocation;
use crate::order::{Located, Op, Resource, Use, refuse_in_capture};
use crate::stream::Stream;

/// Another context's memory, as one copy sees it: under the same record, with no grant asked for.
struct Copied(Arc<dyn Resource>);

impl Resource for Copied {
    fn context(&self) -> &Context {
        self.0.context()
    }

    fn record(&self) -> Located<'_> {
        self.0.record()
    }

    fn admit(&self, _: &Context, _: &Use<'_>) -> CudaResult<Located<'_>> {
        Ok(self.record())
    }
}

impl Stream {
    /// The uses of a copy on the device, if only [`copy_afar`](Self::copy_afar) can make it.
    #[inline]
    pub(super) fn far_ends<'a>(&self, to: &End<'a>, from: &End<'a>) -> Option<[Use<'a>; 2]> {
        let (Place::Device(_), Place::Device(_)) = (to.place, from.place) else { return None };
        let (to, from) = (to.used.as_ref()?, from.used.as_ref()?);
        (self.is_far(to) || self.is_far(from)).then_some([*to, *from])
    }

    /// Whether it is a `DeviceBuffer`'s memory that this stream has no grant for.
    #[inline]
    fn is_far(&self, used: &Use<'_>) -> bool {
        let resource: &dyn Any = &**used.resource;
        resource.downcast_ref::<Allocation>().is_some_and(|far| !far.is_open_to(self.context()))
    }

    /// # Safety
    ///
    /// Both uses hold `bytes` bytes.
    #[cold]
    pub(super) unsafe fn copy_afar(&self, uses: [Use<'_>; 2], bytes: usize) -> CudaResult<()> {
        refuse_in_capture("a copy of memory whose context has not granted peer access")?;
        let resources = uses.map(|used| match Arc::clone(used.resource) {
            resource if self.is_far(&used) => Arc::new(Copied(resource)),
            resource => resource,
        });
        let [to, from] = [0, 1].map(|end| Use { resource: &resources[end], ..uses[end] });
        let [there, here] = [to, from].map(|used| used.resource.context().as_raw());
        let stream = self.as_raw();
        // SAFETY: each end holds the bytes and keeps its context alive, and the stream is behind
        // their earlier uses.
        self.submit(Op::Plain, [to, from].into_iter(), |driver| unsafe {
            call!(driver.cuMemcpyPeerAsync(to.address, there, from.address, here, bytes, stream))
        })
    }
}
