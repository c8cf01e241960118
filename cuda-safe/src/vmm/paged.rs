//! A range of addresses that is mapped whole, page by page, and unmapped by its drop.

use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

use cuda_sys::{CUdeviceptr, CUmemAccessDesc};

use super::physical::Physical;
use super::range::{Place, Reservation};
use super::{MemoryAccess, PhysicalOptions, VirtualAddressRange};
use crate::context::{Context, Patience, RawContext};
use crate::device::Device;
use crate::error::CudaResult;

/// One page of a GPU's memory, which any number of ranges can map.
pub(crate) struct Page(Arc<Physical>);

impl Page {
    pub(crate) fn new(context: &Context) -> CudaResult<Arc<Self>> {
        let bytes = context.raw().page()?;
        let create = || Physical::create(context, bytes, PhysicalOptions::new());
        Ok(Arc::new(Self(context.allocate(bytes, "device memory", create)?.into())))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.bytes
    }
}

/// It keeps no record, and holds no `Context`: its owner retires it behind the work that uses it.
pub(crate) struct PagedRange {
    reservation: Arc<Reservation>,
    bytes: usize,
    mapped: Vec<(Place, Arc<Page>)>,
    /// The devices that may read and write it.
    open_to: Vec<Device>,
    context: Arc<RawContext>,
}

impl PagedRange {
    pub(crate) fn reserve(context: &Context, bytes: usize) -> CudaResult<Self> {
        let reservation = VirtualAddressRange::reserve(context, bytes)?.reservation;
        let (mapped, open_to) = Default::default();
        Ok(Self { reservation, bytes, mapped, open_to, context: Arc::clone(context.raw()) })
    }

    pub(crate) fn as_raw(&self) -> CUdeviceptr {
        self.reservation.address
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn pages(&self) -> impl Iterator<Item = &Arc<Page>> {
        self.mapped.iter().map(|(_, page)| page)
    }

    /// Fills it with the pages that `next` gives.
    pub(crate) fn map(
        &mut self,
        mut next: impl FnMut() -> CudaResult<Arc<Page>>,
    ) -> CudaResult<()> {
        for offset in (0..self.bytes).step_by(self.reservation.page) {
            let page = next()?;
            self.mapped.push((self.reservation.map(offset, &page.0, Patience::None)?, page));
        }
        Ok(())
    }

    /// Lets `device` read and write it. It is full.
    pub(crate) fn open_to(&mut self, device: Device) -> CudaResult<()> {
        if !self.open_to.contains(&device) {
            let (driver, flags) = (self.context.enter_relaxed()?, MemoryAccess::ReadWrite.into());
            let grant = CUmemAccessDesc { location: device.location(), flags };
            for (place, page) in &self.mapped {
                let address = self.as_raw() + place.offset as CUdeviceptr;
                // SAFETY: the page is mapped there, and this takes no right away.
                unsafe { page.0.grant_at(&driver, address, &[grant]) }?;
            }
            self.open_to.push(device);
        }
        Ok(())
    }

    /// Takes its pages away. A failure is logged and leaks them, and a later `map` then fails.
    ///
    /// # Safety
    ///
    /// No work uses it.
    pub(crate) unsafe fn unmap(&mut self) {
        if self.mapped.is_empty() {
            return;
        }
        let (reservation, mapped) = (Arc::clone(&self.reservation), mem::take(&mut self.mapped));
        let reservation = ManuallyDrop::new(reservation);
        self.open_to.clear();
        self.context.on_drop("unmapping memory", move |driver| {
            // SAFETY: the caller vouches for it.
            let unmap = |&(place, _): &_| unsafe { reservation.unmap(driver, place) };
            mapped.iter().try_for_each(unmap).map(|()| drop(ManuallyDrop::into_inner(reservation)))
        });
    }
}

impl Drop for PagedRange {
    fn drop(&mut self) {
        // SAFETY: it is retired behind its work.
        unsafe { self.unmap() }
    }
}
