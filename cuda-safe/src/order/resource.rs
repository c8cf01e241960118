//! What queued work uses, and the declaration of a use.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cuda_sys::CUdeviceptr;

use super::{Access, Pending, Record, if_capturing};
use crate::context::Context;
use crate::error::{CudaError, CudaResult, ErrorCode, refuse};
use crate::runtime::when_allowed;

static HAVE_ALIASES: AtomicBool = AtomicBool::new(false);

/// Whether any memory has had two addresses, so that borrows don't show uses to be apart.
#[inline]
pub(crate) fn have_aliases() -> bool {
    HAVE_ALIASES.load(Relaxed)
}

/// Comes before some memory can be used at a second address.
pub(crate) fn note_alias() {
    HAVE_ALIASES.store(true, Relaxed);
}

/// A record, and the address that it counts bytes from.
pub(crate) type Located<'a> = (&'a Record, CUdeviceptr);

/// Something that queued work uses, and that stays alive while a reference to it does.
pub(crate) trait Resource: Any + Send + Sync {
    fn context(&self) -> &Context;

    /// Resources that are the same memory share a record.
    fn record(&self) -> Located<'_>;

    /// Whether its memory may have other addresses, now or later.
    fn may_have_aliases(&self) -> bool {
        false
    }

    /// The record, if work in `context` may make this use now. The records' lock may be held.
    fn admit(&self, context: &Context, _: &Use<'_>) -> CudaResult<Located<'_>> {
        if context != self.context() {
            refuse!(
                InvalidContext,
                "a stream of {context:?} can't use memory or kernels of {:?}",
                self.context()
            );
        }
        Ok(self.record())
    }

    /// Where the host sees the byte at this device address, if copies count the memory as the host's.
    fn on_host(&self, _: CUdeviceptr) -> Option<*mut u8> {
        None
    }

    /// Makes the drop leave the memory alone.
    fn disown(&mut self) {}
}

/// A read or a write of a buffer or view, declared so that work can be ordered by it.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    pub(crate) resource: &'a Arc<dyn Resource>,
    pub(crate) access: Access,
    pub(crate) address: CUdeviceptr,
    pub(crate) bytes: usize,
    /// It comes from a graph or the like, so no borrow shows that the memory is still there.
    #[cfg_attr(not(feature = "elastic"), expect(dead_code))]
    pub(crate) is_stored: bool,
}

impl<'a> Use<'a> {
    #[inline]
    pub(crate) fn new(
        resource: &'a Arc<dyn Resource>,
        access: Access,
        (address, bytes): (CUdeviceptr, usize),
    ) -> Self {
        Self { resource, access, address, bytes, is_stored: false }
    }

    /// A use of all of something, such as a module.
    #[inline]
    pub(crate) fn whole(resource: &'a Arc<dyn Resource>, access: Access) -> Self {
        Self::new(resource, access, (0, usize::MAX))
    }

    /// The device address of the buffer or view.
    pub fn as_raw(&self) -> CUdeviceptr {
        self.address
    }

    /// Refuses now what queuing it from this thread would refuse.
    #[inline]
    pub(crate) fn admit(&self, context: &Context) -> CudaResult<()> {
        match if_capturing(|capture| Ok(capture.owns(self))) {
            Some(Ok(true)) => Ok(()),
            _ => self.resource.admit(context, self).map(drop),
        }
    }

    /// Its record, and its bytes there.
    #[inline]
    pub(crate) fn locate(&self) -> (&'a Record, Range<usize>) {
        let (record, origin) = self.resource.record();
        (record, self.bytes_from(origin))
    }

    #[inline]
    pub(super) fn bytes_from(&self, origin: CUdeviceptr) -> Range<usize> {
        let start = self.address.saturating_sub(origin) as usize;
        // An empty buffer has no address. It can still stand for a library's state, and is ordered.
        start..start.saturating_add(if self.address == 0 { self.bytes.max(1) } else { self.bytes })
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        self.bytes_from(0)
    }

    /// Whether the two share memory, and one writes.
    pub(crate) fn races_with(&self, other: &Use<'_>) -> bool {
        self.access.max(other.access) == Access::Write && self.overlaps(other)
    }

    /// Whether the two share memory, under one address or two.
    #[inline]
    pub(crate) fn overlaps(&self, other: &Use<'_>) -> bool {
        if self.bytes == 0 || other.bytes == 0 {
            return false;
        }
        let meet = |a: Range<usize>, b: Range<usize>| a.start < b.end && b.start < a.end;
        let ((ours, here), (theirs, there)) = (self.locate(), other.locate());
        meet(self.addresses(), other.addresses())
            || (std::ptr::eq(ours, theirs) && meet(here, there))
    }
}

impl std::fmt::Debug for Use<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}({:#x})", self.access, self.address)
    }
}

/// A resource with no rules of its own. Its drop gives `end` the work that still uses it.
pub(crate) fn resource(
    context: &Context,
    record: Record,
    end: impl FnOnce(&Context, Pending) + Send + Sync + 'static,
) -> Arc<dyn Resource> {
    Arc::new(Plain { context: context.clone(), record, end: Some(Box::new(end)) })
}

type End = Box<dyn FnOnce(&Context, Pending) + Send + Sync>;

struct Plain {
    context: Context,
    record: Record,
    end: Option<End>,
}

impl Resource for Plain {
    fn context(&self) -> &Context {
        &self.context
    }

    fn record(&self) -> Located<'_> {
        (&self.record, 0)
    }
}

impl Drop for Plain {
    fn drop(&mut self) {
        let (context, uses, end) = (self.context.clone(), self.record.last_uses(), self.end.take());
        when_allowed(move || _ = end.map(|end| end(&context, uses)));
    }
}

/// Waits for a resource's work, and gives it if nothing else can queue more.
pub(crate) fn sole(resource: &mut Arc<dyn Resource>) -> CudaResult<&mut dyn Resource> {
    let still_held = || {
        let holders =
            "a graph, batch, table, tensor map or export still holds this memory: drop that first";
        CudaError::new(ErrorCode::IllegalState, holders)
    };
    Arc::get_mut(resource).ok_or_else(still_held)?;
    Use::whole(resource, Access::Write).wait()?;
    Arc::get_mut(resource).ok_or_else(still_held)
}

/// Waits for a resource's work, and makes its drop leave the memory alone.
pub(crate) fn disown(resource: &mut Arc<dyn Resource>) -> CudaResult<()> {
    sole(resource).map(Resource::disown)
}
