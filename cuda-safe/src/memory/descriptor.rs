//! File descriptors, on their way out of the driver and into it.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use cuda_sys::CUmemAllocationHandleType;

use crate::error::{CudaError, CudaResult};

pub(crate) const KIND: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// The descriptor that `call` writes through its argument.
///
/// # Safety
///
/// If `call` succeeds it has written an open descriptor, which nothing else owns.
pub(crate) unsafe fn export(
    call: impl FnOnce(*mut c_void) -> CudaResult<()>,
) -> CudaResult<OwnedFd> {
    let mut fd = -1;
    call((&raw mut fd).cast())?;
    // SAFETY: the caller vouches that it is ours alone.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Lends `call` a descriptor in the form that the driver takes.
pub(crate) fn import(
    fd: BorrowedFd<'_>,
    call: impl FnOnce(*mut c_void) -> CudaResult<()>,
) -> CudaResult<()> {
    // That is a pointer, and 0 would be null. A duplicate is never below 3.
    let fd = fd
        .try_clone_to_owned()
        .map_err(|error| CudaError::io(error, "duplicating a file descriptor"))?;
    call(ptr::without_provenance_mut(fd.as_raw_fd() as usize))
}
