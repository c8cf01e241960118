//! Pinned memory that is mapped like virtual memory.
//!
//! `cuMemHostAlloc` and `cuMemFreeHost` hold up every thread's launches for as long as they take,
//! and the free first waits for all running kernels. The calls here do neither.

use cuda_sys::{CUdeviceptr, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationProp, Driver};

use crate::context::{Context, SMALLEST_PAGE};
use crate::device::{Device, DeviceAttribute, host_memory};
use crate::error::{CudaResult, call};
use crate::runtime::quietly;

/// How a context's large pinned blocks are made.
pub(super) struct HostPages {
    memory: CUmemAllocationProp,
    page: usize,
    /// For the host and for every GPU, since any context may use pinned memory.
    grants: Vec<CUmemAccessDesc>,
}

impl HostPages {
    /// `None` for a block of less than a page, and where some GPU can't map the host's memory.
    pub(super) fn for_block(context: &Context, bytes: usize) -> Option<Self> {
        let has_them = |device: &Device| {
            device.attribute(DeviceAttribute::HostVirtualMemorySupported).is_ok_and(|is| is != 0)
        };
        if (bytes as u64) < SMALLEST_PAGE {
            return None;
        }
        let (own, all) =
            (context.device(), Device::list().ok().filter(|all| all.iter().all(has_them))?);
        let memory = host_memory(own.attribute(DeviceAttribute::HostNumaId).ok()?.max(0) as u32);
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let places = all.iter().map(Device::location).chain([memory.location]);
        let grants = places.map(|location| CUmemAccessDesc { location, flags }).collect();
        Some(Self { memory, page: own.page_of(&memory).ok()?, grants })
    }

    /// The size of a block that holds `bytes`.
    pub(super) fn round_up(&self, bytes: usize) -> usize {
        bytes.next_multiple_of(self.page)
    }

    /// The address, for the host and the GPUs alike, of a new block of whole pages.
    pub(super) fn map(&self, driver: &Driver, bytes: usize) -> CudaResult<CUdeviceptr> {
        let (mut handle, mut address, grants) = (0, 0, &self.grants);
        // SAFETY: the handle and the addresses are new, and each is given back after an error. The
        // mapping keeps the memory once the handle has been released.
        unsafe {
            call!(driver.cuMemCreate(&mut handle, bytes, &self.memory, 0))?;
            let mapped = call!(driver.cuMemAddressReserve(&mut address, bytes, 0, 0, 0))
                .and_then(|()| call!(driver.cuMemMap(address, bytes, 0, handle, 0)));
            quietly("releasing pinned memory", || call!(driver.cuMemRelease(handle)));
            if mapped.is_err() && address != 0 {
                quietly("freeing addresses", || call!(driver.cuMemAddressFree(address, bytes)));
            }
            mapped?;
            call!(driver.cuMemSetAccess(address, bytes, grants.as_ptr(), grants.len()))
                .inspect_err(|_| {
                    _ = quietly("unmapping memory", || unmap(driver, address, bytes))
                })?;
        }
        Ok(address)
    }
}

/// # Safety
///
/// The block is the caller's, from [`HostPages::map`], and nothing uses it.
pub(super) unsafe fn unmap(driver: &Driver, address: CUdeviceptr, bytes: usize) -> CudaResult<()> {
    // SAFETY: the caller vouches for it.
    unsafe {
        call!(driver.cuMemUnmap(address, bytes))?;
        // The memory is gone, so a failure here must not have the free made again.
        quietly("freeing addresses", || call!(driver.cuMemAddressFree(address, bytes)));
    }
    Ok(())
}
