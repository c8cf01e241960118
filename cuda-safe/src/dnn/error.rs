//! Why an operation failed.

use std::fmt;

use cuda_sys::LibraryLoadError;
use cuda_sys::cudnn::cudnnStatus_t;

use super::{BlasStatus, CudnnStatus};
use crate::error::{CudaError, ErrorCode, ErrorKind, write_with_sources};

/// The result of an operation of a [`DnnHandle`](super::DnnHandle).
pub type DnnResult<T> = Result<T, DnnError>;

/// Why an operation failed. It converts to a [`CudaError`], so `?` works inside a capture.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum DnnError {
    /// The driver failed, or the work can't be queued on this stream.
    #[error(transparent)]
    Cuda(#[from] CudaError),
    /// The library is missing. The message says how to install it.
    #[error(transparent)]
    Load(#[from] LibraryLoadError),
    /// The request doesn't add up, or doesn't fit its buffers. No library was called.
    #[error("{message}")]
    #[non_exhaustive]
    Invalid {
        /// What is wrong, with the operand and the dimension.
        message: String,
    },
    /// cuBLASLt failed, or has no algorithm for the request.
    #[error("{message} [{status}]")]
    #[non_exhaustive]
    Blas {
        /// What it returned.
        status: BlasStatus,
        /// The function that returned it.
        call: &'static str,
        /// The request, the call, and any attribute that was being set.
        message: String,
    },
    /// cuDNN failed, or has no engine for the request.
    #[error("{message}{}{last_error} [{status}]", if .last_error.is_empty() { "" } else { ": " })]
    #[non_exhaustive]
    Cudnn {
        /// What it returned.
        status: CudnnStatus,
        /// The function that returned it.
        call: &'static str,
        /// The request, the call, and any descriptor and attribute that it was about.
        message: String,
        /// cuDNN's own explanation, which may be empty.
        #[doc(alias = "cudnnGetLastErrorString")]
        last_error: String,
    },
}

impl DnnError {
    /// Whether a library declined the request, as it does for a shape that it has no kernel for.
    pub fn is_unsupported(&self) -> bool {
        match self {
            Self::Blas { status, .. } => *status == BlasStatus::NotSupported,
            Self::Cudnn { status, .. } => {
                cudnnStatus_t::from(*status).0 / 1000 * 1000
                    == cudnnStatus_t::CUDNN_STATUS_NOT_SUPPORTED.0
            }
            _ => false,
        }
    }

    /// Puts the request before the message.
    #[cold]
    pub(super) fn during(mut self, request: impl fmt::Debug) -> Self {
        match &mut self {
            Self::Invalid { message }
            | Self::Blas { message, .. }
            | Self::Cudnn { message, .. } => {
                *message = format!("{request:?}: {message}");
            }
            Self::Cuda(_) | Self::Load(_) => {}
        }
        self
    }
}

impl fmt::Debug for DnnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_with_sources(self, f)
    }
}

/// It takes the nearest code, and keeps the `DnnError` for [`CudaError::downcast_ref`].
impl From<DnnError> for CudaError {
    fn from(error: DnnError) -> Self {
        let (kind, code) = match error {
            DnnError::Cuda(error) => return error,
            DnnError::Load(error) => return error.into(),
            DnnError::Invalid { .. } => (ErrorKind::Refused, ErrorCode::InvalidValue),
            _ if error.is_unsupported() => (ErrorKind::Library, ErrorCode::NotSupported),
            _ => (ErrorKind::Library, ErrorCode::Unknown),
        };
        Self::converted(kind, code, error)
    }
}

/// Returns [`DnnError::Invalid`] with this message.
macro_rules! invalid {
    ($($message:tt)*) => {
        return Err($crate::dnn::DnnError::Invalid { message: format!($($message)*) })
    };
}

pub(super) use invalid;
