//! Virtual memory management: addresses and the memory behind them, owned apart.

#[cfg(feature = "elastic")]
mod elastic;
mod grants;
mod mapping;
mod paged;
mod physical;
mod range;
mod registration;
#[cfg(unix)]
mod share;

#[cfg(feature = "elastic")]
pub use elastic::{
    SharedMemoryPool, SharedPoolUsage, Sleep, Tenant, TenantUsage, VirtualBuffer,
    VirtualMemoryPool, VirtualPoolUsage,
};
pub use mapping::Mapping;
pub(crate) use paged::{Page, PagedRange};
pub use physical::{PhysicalMemoryHandle, PhysicalOptions};
pub use range::VirtualAddressRange;

use crate::error::{CudaResult, refuse};
use crate::util::driver_enum;

driver_enum! {
    /// What a device may do with mapped memory.
    #[doc(alias = "CUmemAccess_flags")]
    MemoryAccess: CUmemAccess_flags {
        /// Nothing.
        None = CU_MEM_ACCESS_FLAGS_PROT_NONE,
        /// Read it.
        Read = CU_MEM_ACCESS_FLAGS_PROT_READ,
        /// Read and write it.
        ReadWrite = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    }
}

/// Refuses a size or an offset that is not a whole number of pages.
fn whole_pages(what: &str, bytes: usize, page: usize) -> CudaResult<()> {
    if !bytes.is_multiple_of(page) {
        refuse!(
            InvalidValue,
            "{what} of {bytes} bytes is not a multiple of the granularity, {page}"
        );
    }
    Ok(())
}

/// Refuses a size that is not one or more whole pages.
fn some_pages(what: &str, bytes: usize, page: usize) -> CudaResult<()> {
    if bytes == 0 {
        refuse!(InvalidValue, "{what} of 0 bytes is less than the granularity, {page}");
    }
    whole_pages(what, bytes, page)
}
