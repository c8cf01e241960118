//! Why an operation failed.

use std::ffi::CStr;
use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, ptr};

use cuda_sys::LibraryLoadError;
use cuda_sys::nccl::{Table, ncclResult_t};

use crate::error::{CudaError, ErrorCode, ErrorKind, status_enum, write_with_sources};

/// The result of an operation of a [`Communicator`](super::Communicator).
pub type NcclResult<T> = Result<T, NcclError>;

/// Why an operation failed. It converts to a [`CudaError`], so `?` works inside a capture.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum NcclError {
    /// The driver failed, or the request was refused before NCCL saw it.
    #[error(transparent)]
    Cuda(#[from] CudaError),
    /// NCCL is missing. The message says how to install it.
    #[error(transparent)]
    Load(#[from] LibraryLoadError),
    /// NCCL failed.
    #[error("{call} failed{}{last_error} [{status}]", if .last_error.is_empty() { "" } else { ": " })]
    #[non_exhaustive]
    Nccl {
        /// What it returned.
        status: NcclStatus,
        /// The function that returned it.
        call: &'static str,
        /// NCCL's last message in this process. It may be empty, or about an earlier error.
        #[doc(alias = "ncclGetLastError")]
        last_error: String,
    },
    /// A call or its work didn't end within the communicator's timeout.
    #[error("the other ranks didn't answer in {0:?}: one is dead, late, or making another call")]
    TimedOut(Duration),
    /// The communicator was [aborted](super::Communicator::abort), or another of this process was.
    #[error("the communicator was aborted")]
    Aborted,
    /// A rank in another process has failed, and has said so. Its own error has the reason.
    #[error("a rank in another process has failed")]
    PeerFailed,
    /// The connection has broken by which a rank in another process would tell of its failure.
    #[error("the rank at {0} can't be reached any more: its machine or the network is down")]
    Unreachable(SocketAddr),
}

impl fmt::Debug for NcclError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_with_sources(self, f)
    }
}

/// It takes the nearest code, and keeps the `NcclError` for [`CudaError::downcast_ref`].
impl From<NcclError> for CudaError {
    fn from(error: NcclError) -> Self {
        let code = match error {
            NcclError::Cuda(error) => return error,
            NcclError::Load(error) => return error.into(),
            NcclError::Nccl { .. } => ErrorCode::Unknown,
            NcclError::TimedOut(_) => ErrorCode::Timeout,
            NcclError::Aborted | NcclError::PeerFailed | NcclError::Unreachable(_) => {
                ErrorCode::IllegalState
            }
        };
        Self::converted(ErrorKind::Library, code, error)
    }
}

status_enum! {
    #[doc(alias = "ncclResult_t")]
    NcclStatus: ncclResult_t {
        /// No error.
        Success = ncclSuccess,
        /// A call of NCCL's to CUDA failed.
        UnhandledCudaError = ncclUnhandledCudaError,
        /// A call of NCCL's to the system or the network failed.
        SystemError = ncclSystemError,
        /// NCCL found its own state wrong.
        InternalError = ncclInternalError,
        /// NCCL refused an argument.
        InvalidArgument = ncclInvalidArgument,
        /// The calls don't fit together, here or among the ranks.
        InvalidUsage = ncclInvalidUsage,
        /// A peer has gone, or can't be reached.
        RemoteError = ncclRemoteError,
        /// NCCL is still making the call. This crate waits for that.
        InProgress = ncclInProgress,
        /// A time limit of NCCL's own has passed.
        Timeout = ncclTimeout,
    }
}

/// Turns a status into whether the call is still in progress.
#[inline]
pub(super) fn check(nccl: &Table, status: ncclResult_t, call: &'static str) -> NcclResult<bool> {
    match status {
        ncclResult_t::ncclSuccess => Ok(false),
        ncclResult_t::ncclInProgress => Ok(true),
        _ => Err(NcclError::Nccl { status: status.into(), call, last_error: last_error(nccl) }),
    }
}

#[cold]
fn last_error(nccl: &Table) -> String {
    // SAFETY: the text is in a static buffer, which has a zero at its end whatever is written.
    let text = unsafe { CStr::from_ptr(nccl.ncclGetLastError(ptr::null_mut())) };
    text.to_string_lossy().trim().into()
}

/// Makes a call to NCCL and [checks](check) it. The caller supplies the `unsafe` and its reason.
macro_rules! call {
    ($nccl:ident.$name:ident($($argument:expr),* $(,)?)) => {
        $crate::nccl::error::check($nccl, $nccl.$name($($argument),*), stringify!($name))
    };
}

/// Returns a refusal with this code and message.
macro_rules! refuse {
    ($code:ident, $($message:tt)*) => {
        return Err($crate::error::CudaError::new(
            $crate::error::ErrorCode::$code,
            format!($($message)*),
        )
        .into())
    };
}

pub(super) use {call, refuse};
