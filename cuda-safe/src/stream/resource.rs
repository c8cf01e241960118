//! What queued work uses, and the declaration of a use.

use std::any::Any;
use std::sync::Arc;

use cuda_sys::CUdeviceptr;

use super::{Access, Record};
use crate::context::Context;
use crate::error::{CudaResult, refuse};

/// Something that queued work uses, and that stays alive while a reference to it does.
pub(crate) trait Resource: Any + Send + Sync {
    fn context(&self) -> &Context;

    fn record(&self) -> &Record;

    /// The record, if work in `context` may make this access.
    fn admit(&self, context: &Context, _: Access) -> CudaResult<&Record> {
        if context != self.context() {
            refuse!(
                InvalidContext,
                "a stream of {context:?} can't use memory or kernels of {:?}",
                self.context()
            );
        }
        Ok(self.record())
    }

    /// Whether it can lose memory or rights while a graph holds it.
    fn is_revocable(&self) -> bool {
        false
    }

    /// Refuses a run of a revocable resource that has no memory behind it now.
    fn ensure_backed(&self, _address: CUdeviceptr, _bytes: usize) -> CudaResult<()> {
        Ok(())
    }

    /// Where the host sees the byte at this device address, if the memory is the host's.
    fn on_host(&self, _: CUdeviceptr) -> Option<*mut u8> {
        None
    }

    /// Where resources share a record, an address less this is the same for the same byte.
    fn origin(&self) -> CUdeviceptr {
        0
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
}

impl<'a> Use<'a> {
    /// A use of something that has no address, such as a module.
    #[inline]
    pub(crate) fn whole(resource: &'a Arc<dyn Resource>, access: Access) -> Self {
        Self { resource, access, address: 0, bytes: 0 }
    }

    /// The device address of the buffer or view.
    pub fn as_raw(&self) -> CUdeviceptr {
        self.address
    }

    /// Whether the two share memory, under one address or two.
    #[inline]
    pub(crate) fn overlaps(&self, other: &Use<'_>) -> bool {
        let meet = |ours: u64, theirs: u64| {
            ours < theirs + other.bytes as u64 && theirs < ours + self.bytes as u64
        };
        meet(self.address, other.address)
            || (std::ptr::eq(self.resource.record(), other.resource.record())
                && meet(self.offset(), other.offset()))
    }

    /// The same for the same byte, among the resources that share a record.
    #[inline]
    pub(crate) fn offset(&self) -> u64 {
        self.address - self.resource.origin()
    }
}

impl std::fmt::Debug for Use<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}({:#x})", self.access, self.address)
    }
}

/// Waits for a resource's work, and gives it if nothing else can queue more.
pub(crate) fn sole(resource: &mut Arc<dyn Resource>) -> CudaResult<&mut dyn Resource> {
    let Some(resource) = Arc::get_mut(resource) else {
        refuse!(
            IllegalState,
            "a graph, batch, tensor map or export still holds this memory: drop that first"
        );
    };
    resource.record().wait(Access::Write)?;
    Ok(resource)
}

/// Waits for a resource's work, and makes its drop leave the memory alone.
pub(crate) fn disown(resource: &mut Arc<dyn Resource>) -> CudaResult<()> {
    sole(resource).map(Resource::disown)
}
