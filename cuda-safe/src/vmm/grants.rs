//! Which devices may read and write some mapped memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use cuda_sys::{CUdeviceptr, CUmemAccessDesc};

use super::MemoryAccess;
use super::physical::Physical;
use crate::context::Context;
use crate::device::Device;
use crate::error::{CudaResult, refuse};
use crate::order::{Access, Resource, Use};

/// A bit for each device. It never claims a right that the driver hasn't given.
#[derive(Default)]
pub(super) struct Grants {
    readers: AtomicU64,
    writers: AtomicU64,
}

#[inline]
fn bit(device: &Device) -> u64 {
    1_u64.checked_shl(device.ordinal() as u32).unwrap_or(0)
}

impl Grants {
    #[inline]
    pub(super) fn get(&self, device: &Device) -> MemoryAccess {
        let has = |devices: &AtomicU64| devices.load(SeqCst) & bit(device) != 0;
        match has(&self.writers) {
            true => MemoryAccess::ReadWrite,
            false if has(&self.readers) => MemoryAccess::Read,
            false => MemoryAccess::None,
        }
    }

    #[inline]
    pub(super) fn admit(&self, device: &Device, access: Access) -> CudaResult<()> {
        match (self.get(device), access) {
            (MemoryAccess::ReadWrite, _) | (MemoryAccess::Read, Access::Read) => Ok(()),
            (granted, _) => refuse!(
                NotPermitted,
                "device {} can't {} mapped memory to which its access is {granted:?}",
                device.ordinal(),
                if access == Access::Read { "read" } else { "write" }
            ),
        }
    }

    /// Changes the access to the `mappings`, which are all of `resource`. The
    /// caller keeps other changes away.
    pub(super) fn change<'a>(
        &self,
        context: &Context,
        resource: &Arc<dyn Resource>,
        mappings: impl IntoIterator<Item = (CUdeviceptr, &'a Physical)>,
        device: &Device,
        access: MemoryAccess,
    ) -> CudaResult<()> {
        if bit(device) == 0 {
            refuse!(NotSupported, "only the first 64 devices can use mapped memory");
        }
        let (driver, before) = (context.raw().enter_relaxed()?, self.get(device));
        let lowers =
            before != access && before != MemoryAccess::None && access != MemoryAccess::ReadWrite;
        if lowers {
            // New work is refused first, so that the wait covers all that was let in.
            self.set(device, access);
            Use::whole(resource, Access::Write).wait().inspect_err(|_| self.set(device, before))?;
        }
        let grant = CUmemAccessDesc { location: device.location(), flags: access.into() };
        for (index, (address, physical)) in
            mappings.into_iter().filter(|_| before != access).enumerate()
        {
            // SAFETY: it is mapped, and no work needs a right that this takes away.
            unsafe { physical.grant_at(&driver, address, &[grant]) }.inspect_err(|_| {
                if index == 0 {
                    self.set(device, before);
                }
            })?;
        }
        self.set(device, access);
        Ok(())
    }

    /// Gives every device its rights to one more mapping, which no work has been queued on since it
    /// was mapped or revived. A revived one lacks only what peers were granted while it was away.
    #[cfg(feature = "elastic")]
    pub(super) fn extend_to(
        &self,
        context: &Context,
        address: CUdeviceptr,
        physical: &Physical,
        is_new: bool,
    ) -> CudaResult<()> {
        let (own, mut devices) = (context.device(), self.readers.load(SeqCst));
        if !is_new {
            devices &= !bit(&own);
        }
        let grant = |ordinal: usize| {
            let device = if ordinal == own.ordinal() { own } else { Device::get(ordinal)? };
            Ok(CUmemAccessDesc { location: device.location(), flags: self.get(&device).into() })
        };
        let grants: Vec<_> =
            (0..64).filter(|at| devices >> at & 1 != 0).map(grant).collect::<CudaResult<_>>()?;
        if grants.is_empty() {
            return Ok(());
        }
        let driver = context.raw().enter_relaxed()?;
        // SAFETY: it is mapped, and work that may be running keeps the rights that it had.
        unsafe { physical.grant_at(&driver, address, &grants) }
    }

    fn set(&self, device: &Device, access: MemoryAccess) {
        let put = |devices: &AtomicU64, allowed| match allowed {
            true => devices.fetch_or(bit(device), SeqCst),
            false => devices.fetch_and(!bit(device), SeqCst),
        };
        put(&self.writers, access == MemoryAccess::ReadWrite);
        put(&self.readers, access != MemoryAccess::None);
    }
}
