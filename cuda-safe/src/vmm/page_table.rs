//! The driver's calls that change what is mapped, made one at a time.
//!
//! They are not safe from two threads if the mappings are of one handle, as when a page passes
//! between tenants: the 13.0 driver then fails that handle's later mappings with `CUDA_ERROR_UNKNOWN`.
//! One lock serves all handles, since a call may span several, and the driver hardly overlaps these.

use std::sync::Mutex;

use cuda_sys::{CUdeviceptr, CUmemAccessDesc, Driver};

use super::physical::Physical;
use crate::error::{CudaResult, call};
use crate::util::lock;

/// No other lock is taken under it.
static TURN: Mutex<()> = Mutex::new(());

/// # Safety
///
/// The addresses are the caller's, and nothing is mapped at them.
pub(super) unsafe fn map(driver: &Driver, at: CUdeviceptr, physical: &Physical) -> CudaResult<()> {
    let _turn = lock(&TURN);
    // SAFETY: the handle is alive, and the caller vouches for the addresses.
    unsafe { call!(driver.cuMemMap(at, physical.bytes, 0, physical.raw, 0)) }
}

/// # Safety
///
/// These are whole mappings of the caller's, and no work needs a right that this takes away.
pub(super) unsafe fn grant(
    driver: &Driver,
    (address, bytes): (CUdeviceptr, usize),
    grants: &[CUmemAccessDesc],
) -> CudaResult<()> {
    let _turn = lock(&TURN);
    // SAFETY: the call reads the grants, and the caller vouches for the rest.
    unsafe { call!(driver.cuMemSetAccess(address, bytes, grants.as_ptr(), grants.len())) }
}

/// # Safety
///
/// This is one whole mapping of the caller's, which no work uses or ever will.
pub(super) unsafe fn unmap(driver: &Driver, address: CUdeviceptr, bytes: usize) -> CudaResult<()> {
    let _turn = lock(&TURN);
    // SAFETY: the caller vouches for it.
    unsafe { call!(driver.cuMemUnmap(address, bytes)) }
}
