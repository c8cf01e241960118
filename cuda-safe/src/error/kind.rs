//! Who failed, or refused.

/// Where a [`CudaError`](super::CudaError) comes from. Only for [`Driver`](Self::Driver) is its
/// [`code`](super::CudaError::code) one that the driver returned. The others take the nearest one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A driver call failed. [`call`](super::CudaError::call) names it.
    Driver,
    /// This crate refused the request, or your own code did with
    /// [`CudaError::new`](super::CudaError::new).
    Refused,
    /// The driver, or one of NVIDIA's [libraries](crate::Library), could not be loaded.
    Load,
    /// NVRTC, cuBLASLt, cuDNN or NCCL failed. A source that doesn't compile is of this kind.
    Library,
    /// The operating system failed to read a file, start a thread or the like. The error's `source`
    /// is the [`std::io::Error`].
    Io,
}

/// A refusal that the library itself may get round. It tells them by this, never by their codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// A wait, or other work, would ruin a capture that is in progress.
    WouldRuinCapture,
    /// The stream is in a capture of ours that the work is no part of.
    StreamIsCaptured,
}
