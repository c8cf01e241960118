//! Physical memory at reserved addresses.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cuda_sys::{CUdeviceptr, CUmemAccessDesc};

use super::grants::Grants;
use super::physical::Physical;
use super::range::{Leaving, Place, Reservation};
use super::{MemoryAccess, PhysicalMemoryHandle, VirtualAddressRange};
use crate::context::{Context, Cost, Patience, Release};
use crate::device::{Device, host_location};
use crate::error::{CudaResult, Kept, refuse};
use crate::memory::{Buffer, Span, Spanned, Writable, buffer_argument};
use crate::order::{Located, Record, Resource, Use, note_alias};
use crate::runtime::when_allowed;

/// A [`PhysicalMemoryHandle`] at a place in a [`VirtualAddressRange`]: a [`Buffer`] of bytes, to
/// [cast](Buffer::cast) as you need. It keeps the other two alive.
///
/// Dropping it doesn't wait, and it is unmapped only after the work that uses it. Work that its
/// access doesn't allow is refused.
pub struct Mapping {
    mapped: Arc<Mapped>,
    /// The same, in the form that views borrow.
    resource: Arc<dyn Resource>,
}

struct Mapped {
    reservation: Arc<Reservation>,
    physical: Arc<Physical>,
    place: Place,
    grants: Grants,
    context: Context,
    is_unmapped: AtomicBool,
}

impl VirtualAddressRange {
    /// Maps all of `memory` at `offset`, and gives the range's GPU `access`. A failure leaves
    /// nothing mapped. If a dropped mapping is in the way, it waits for that one's work.
    #[doc(alias = "cuMemMap")]
    pub fn map(
        &self,
        offset: usize,
        memory: &PhysicalMemoryHandle,
        access: MemoryAccess,
    ) -> CudaResult<Mapping> {
        let mapped = Arc::new(Mapped {
            place: self.reservation.map(offset, &memory.physical, Patience::MayWait)?,
            reservation: Arc::clone(&self.reservation),
            physical: Arc::clone(&memory.physical),
            grants: Grants::default(),
            context: self.context.clone(),
            is_unmapped: AtomicBool::new(false),
        });
        if memory.physical.mappings.fetch_add(1, Relaxed) > 0 {
            note_alias();
        }
        let mut mapping = Mapping { resource: mapped.clone(), mapped };
        if let Some(node) = memory.host_node {
            // The driver may make a copy of such memory with the CPU, which would otherwise fault.
            let flags = MemoryAccess::ReadWrite.into();
            let grant = CUmemAccessDesc { location: host_location(node), flags };
            let driver = self.context.raw().enter_relaxed()?;
            // SAFETY: all of it is mapped, and no work has used it.
            unsafe { memory.physical.grant_at(&driver, mapping.as_raw(), &[grant]) }?;
        }
        mapping.set_access(&self.context.device(), access)?;
        Ok(mapping)
    }
}

impl Mapping {
    /// What `device` may do with it.
    pub fn access(&self, device: &Device) -> MemoryAccess {
        self.mapped.grants.get(device)
    }

    /// Sets what `device`, which may be a peer, may do with it. Taking a right away first waits
    /// for the work that uses it.
    #[doc(alias = "cuMemSetAccess")]
    pub fn set_access(&mut self, device: &Device, access: MemoryAccess) -> CudaResult<()> {
        let mapped = &*self.mapped;
        let mappings = [(mapped.address(), &*mapped.physical)];
        mapped.grants.change(&mapped.context, &self.resource, mappings, device, access)
    }

    /// Waits for the work that uses it, and unmaps it now.
    #[doc(alias = "cuMemUnmap")]
    pub fn unmap(self) -> Result<(), Kept<Self>> {
        let unmap = || {
            if Arc::strong_count(&self.mapped) > 2 {
                refuse!(
                    IllegalState,
                    "a graph, batch, table or tensor map still holds this mapping: drop that first"
                );
            }
            self.synchronize()?;
            let Mapped { reservation, place, context, is_unmapped, .. } = &*self.mapped;
            // SAFETY: its work has ended, and we hold the only way to queue more.
            unsafe { reservation.unmap(&*context.raw().enter_relaxed()?, *place) }?;
            is_unmapped.store(true, Relaxed);
            Ok(())
        };
        unmap().map_err(|error| Kept::new(self, error))
    }
}

impl Resource for Mapped {
    fn context(&self) -> &Context {
        &self.context
    }

    fn record(&self) -> Located<'_> {
        (&self.physical.record, self.address())
    }

    fn may_have_aliases(&self) -> bool {
        true
    }

    fn admit(&self, context: &Context, used: &Use<'_>) -> CudaResult<Located<'_>> {
        self.grants.admit(&context.device(), used.access).map(|()| self.record())
    }
}

impl Mapped {
    fn address(&self) -> CUdeviceptr {
        self.reservation.address + self.place.offset as CUdeviceptr
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        self.physical.mappings.fetch_sub(1, Relaxed);
        if *self.is_unmapped.get_mut() {
            return;
        }
        let (reservation, physical) = (Arc::clone(&self.reservation), Arc::clone(&self.physical));
        let (context, place) = (self.context.clone(), self.place);
        when_allowed(move || {
            let uses = physical.record.pending(Record::ALL);
            reservation.leave(&[place], Leaving { after: uses.clone(), receipt: None });
            // SAFETY: the mapping is gone, and is retired behind its uses.
            let unmap = move |driver: &_| unsafe { reservation.unmap(driver, place) };
            context.retire(uses, Release::new(Cost::Nothing, unmap));
        });
    }
}

impl Spanned for Mapping {
    #[inline]
    fn span(&self) -> Span<'_> {
        Span::new(&self.resource, self.mapped.address(), self.mapped.place.bytes)
    }
}

impl Buffer for Mapping {
    type Elem = u8;
}

impl Writable for Mapping {}

buffer_argument!(for Mapping);

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.span().describe::<u8>("Mapping", f)
    }
}
