//! Driver functions that the bindings lack.

use std::ffi::{CString, c_void};
use std::ptr::{self, NonNull};

use super::{DriverVersion, require};
use crate::error::{CudaResult, ErrorCode, call, refuse};

/// The address of any function of the driver that is loaded, in the form that it has in `version`.
/// `name` has no suffix such as `_v2`. It needs CUDA 11.3.
///
/// The version chooses the signature: `cuCtxSynchronize` takes an argument from 13.0 on. So give that
/// of the header that you took the signature from.
///
/// ```no_run
/// use cuda_safe::{DriverVersion, driver_function, sys::CUresult};
///
/// let address = driver_function("cuCtxResetPersistingL2Cache", DriverVersion::new(11, 3))?;
/// // SAFETY: this is its signature in that release.
/// let reset: unsafe extern "C" fn() -> CUresult = unsafe { std::mem::transmute(address) };
/// # Ok::<(), cuda_safe::CudaError>(())
/// ```
#[doc(alias = "cuGetProcAddress")]
pub fn driver_function(name: &str, version: DriverVersion) -> CudaResult<NonNull<c_void>> {
    require(version, format_args!("`{name}` as of {version}"))?;
    let (driver, mut address) = (cuda_sys::driver()?, ptr::null_mut());
    let number = (version.major * 1000 + version.minor.min(99) * 10) as i32;
    let c_name = CString::new(name).unwrap_or_default();
    // SAFETY: the call reads a C string, and writes one address.
    match unsafe { call!(driver.cuGetProcAddress(c_name.as_ptr(), &mut address, number, 0)) } {
        Err(error) if error.driver_code() != Some(ErrorCode::NotFound) => return Err(error),
        _ => {}
    }
    match NonNull::new(address) {
        Some(address) => Ok(address),
        None => refuse!(NotFound, "CUDA {version} has no `{name}`: give its name with no `_v2`"),
    }
}
