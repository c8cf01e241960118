//! The architectures that the driver compiles for.

use std::fmt;

use crate::device::SmVersion;
use crate::error::{CudaResult, refuse};
use crate::runtime::{DriverVersion, require};

/// An architecture for [`JitOptions::target`](super::JitOptions::target), with the features that the
/// code may use. It displays as the name that compilers take.
///
/// ```
/// use cuda_safe::{JitOptions, JitTarget, SmVersion};
///
/// let hopper = JitTarget::Specific(SmVersion::new(9, 0));
/// assert_eq!(hopper.to_string(), "sm_90a");
/// let options = JitOptions::new().target(hopper);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "CUjit_target")]
pub enum JitTarget {
    /// Such as `sm_90`: the features that later GPUs have too. An [`SmVersion`] converts to this.
    Baseline(SmVersion),
    /// Such as `sm_100f`: also the features of its family of GPUs. It needs 10.0 or later, and
    /// CUDA 12.9.
    Family(SmVersion),
    /// Such as `sm_90a`: every feature, for this architecture alone. It needs 9.0 or later, and
    /// CUDA 12.0.
    Specific(SmVersion),
}

impl JitTarget {
    /// Its `CUjit_target`.
    pub(super) fn to_raw(self) -> CudaResult<u32> {
        let (SmVersion { major, minor }, base, first_major, release) = match self {
            Self::Baseline(version) => (version, 0, 1, None),
            Self::Specific(version) => (version, 0x10000, 9, Some(DriverVersion::new(12, 0))),
            Self::Family(version) => (version, 0x20000, 10, Some(DriverVersion::new(12, 9))),
        };
        if !(1..100).contains(&major) || minor > 9 {
            refuse!(InvalidValue, "no GPU has compute capability {major}.{minor}");
        }
        if major < first_major {
            refuse!(InvalidValue, "there is no {self}: such targets start at {first_major}.0");
        }
        if let Some(release) = release {
            require(release, format_args!("the target {self}"))?;
        }
        Ok(base + major * 10 + minor)
    }
}

impl From<SmVersion> for JitTarget {
    fn from(version: SmVersion) -> Self {
        Self::Baseline(version)
    }
}

impl fmt::Display for JitTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Baseline(version) => write!(f, "{version}"),
            Self::Family(version) => write!(f, "{version}f"),
            Self::Specific(version) => write!(f, "{version}a"),
        }
    }
}
