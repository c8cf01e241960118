//! Mapping a handle and setting its access, around a fault of driver 580.
//!
//! The driver registers memory that is fit for RDMA at one of its mappings. A new mapping takes the
//! registration if no other has it, and unmapping that one frees it. But a change of access while it is
//! free takes it wrongly, and the handle's later mappings then fail with `CUDA_ERROR_UNKNOWN`. Pages
//! that pass between tenants meet that. So during such a change, a spare mapping holds the registration.

use cuda_sys::{CUdeviceptr, CUmemAccessDesc, Driver};

use super::physical::Physical;
use crate::error::{CudaResult, call};
use crate::runtime::quietly;
use crate::util::lock;

impl Physical {
    /// # Safety
    ///
    /// The addresses are the caller's, and nothing is mapped at them.
    pub(super) unsafe fn map_at(&self, driver: &Driver, address: CUdeviceptr) -> CudaResult<()> {
        let mut registered = lock(&self.registered_at);
        // SAFETY: the handle is alive, and the caller vouches for the addresses.
        unsafe { call!(driver.cuMemMap(address, self.bytes, 0, self.raw, 0)) }?;
        registered.get_or_insert(address);
        Ok(())
    }

    /// # Safety
    ///
    /// It is mapped there, and no work uses that mapping or ever will.
    pub(super) unsafe fn unmap_at(&self, driver: &Driver, address: CUdeviceptr) -> CudaResult<()> {
        let mut registered = lock(&self.registered_at);
        // SAFETY: the caller vouches for it.
        unsafe { call!(driver.cuMemUnmap(address, self.bytes)) }?;
        registered.take_if(|at| *at == address);
        Ok(())
    }

    /// # Safety
    ///
    /// It is mapped there, and no work needs a right that this takes away.
    pub(super) unsafe fn grant_at(
        &self,
        driver: &Driver,
        address: CUdeviceptr,
        grants: &[CUmemAccessDesc],
    ) -> CudaResult<()> {
        let (registered, bytes, mut spare) = (lock(&self.registered_at), self.bytes, 0);
        // SAFETY: the call reads the grants, and the caller vouches for the rest.
        let grant = || unsafe {
            call!(driver.cuMemSetAccess(address, bytes, grants.as_ptr(), grants.len()))
        };
        if registered.is_some() {
            return grant();
        }
        // SAFETY: the spare addresses are new, and no work can use them.
        unsafe {
            call!(driver.cuMemAddressReserve(&mut spare, bytes, 0, 0, 0))?;
            let mapped = call!(driver.cuMemMap(spare, bytes, 0, self.raw, 0));
            let granted = mapped.clone().and_then(|()| grant());
            quietly("freeing a spare mapping", || {
                mapped.map_or(Ok(()), |()| call!(driver.cuMemUnmap(spare, bytes)))?;
                call!(driver.cuMemAddressFree(spare, bytes))
            });
            granted
        }
    }
}
