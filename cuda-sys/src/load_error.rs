//! Why there is no driver.

use std::fmt;
use std::path::PathBuf;

const INSTALL: &str = "Install NVIDIA's GPU driver (the CUDA toolkit is not needed). In a \
    container, pass the GPU in (`docker run --gpus all`). To use a library somewhere else, set \
    CUDA_SAFE_DRIVER to its path";

/// Why the driver's library could not be loaded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum DriverLoadError {
    /// No candidate was a CUDA driver.
    #[non_exhaustive]
    NotFound {
        /// The candidates, in order.
        tried: Vec<Attempt>,
    },
    /// Only the toolkit's stub was found.
    #[non_exhaustive]
    Stub {
        /// The name that the stub was opened by.
        path: PathBuf,
    },
    /// The driver is older than CUDA 11.2.
    #[non_exhaustive]
    TooOld {
        /// The name that the driver was opened by.
        path: PathBuf,
        /// Its version, as `cuDriverGetVersion` gives it.
        version: i32,
    },
    /// NVIDIA has no driver for this operating system.
    UnsupportedPlatform,
    /// `CUDA_SAFE_DRIVER` names one library, and the feature `link` has tied the program to another.
    #[non_exhaustive]
    Linked {
        /// The variable's value.
        path: PathBuf,
        /// The library that the program was started with.
        linked: PathBuf,
    },
}

impl fmt::Display for DriverLoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound { tried } => {
                write!(f, "no CUDA driver was found. {INSTALL}. Tried:{}", lines(tried))
            }
            Self::Stub { path } => write!(
                f,
                "{} is the CUDA toolkit's stub, which is for linking and can't run anything. {INSTALL}",
                path.display()
            ),
            Self::TooOld { path, version } => write!(
                f,
                "{} is a driver for CUDA {}.{}, and 11.2 is the oldest that works. Update NVIDIA's driver",
                path.display(),
                version / 1000,
                version % 1000 / 10
            ),
            Self::Linked { path, linked } => write!(
                f,
                "CUDA_SAFE_DRIVER names {}, but this program is linked to {}, since one of its crates \
                 turns on cuda-safe's feature `link`. Unset the variable, or make the system's loader \
                 choose that library, as by LD_PRELOAD",
                path.display(),
                linked.display()
            ),
            Self::UnsupportedPlatform => {
                write!(
                    f,
                    "CUDA is not supported on {}: it needs Linux or Windows",
                    std::env::consts::OS
                )
            }
        }
    }
}

impl std::error::Error for DriverLoadError {}

/// A library that was tried and did not serve.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// The name or path given to the system's loader.
    pub path: PathBuf,
    /// What was wrong with it.
    pub reason: String,
}

pub(crate) fn lines(tried: &[Attempt]) -> String {
    let line = |Attempt { path, reason }: &Attempt| {
        let prefix = format!("{}: ", path.display());
        format!("\n  {prefix}{}", reason.strip_prefix(&prefix).unwrap_or(reason))
    };
    tried.iter().map(line).collect()
}
