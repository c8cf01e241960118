//! The libraries other than the driver. Each is optional, and is loaded on its first use.

pub mod cublas_lt;
pub mod cudnn;
mod kept;
pub mod nccl;
mod needs;
pub mod nvrtc;
mod open;
mod paths;
mod python;
mod search;
mod system;
mod table;

use std::fmt;
use std::path::PathBuf;

use self::needs::Needs;
pub(crate) use self::system::loaded;
use crate::Attempt;
use crate::load_error::lines;

/// One of NVIDIA's libraries that is loaded only if it is used.
///
/// ```
/// for library in cuda_sys::Library::ALL {
///     match library.load() {
///         Ok(found) => println!("{found}"),
///         Err(error) => println!("{error}"),
///     }
/// }
/// ```
///
/// If the library's [variable](Self::variable) is set, it names the only file or folder that is
/// tried. Otherwise the first that loads of these wins, under its versioned name:
///
/// 1. a copy that the process has loaded already, such as PyTorch's;
/// 2. the folders of `LD_LIBRARY_PATH` (`PATH` on Windows), then what the system's loader finds;
/// 3. `CUDNN_PATH`, and the toolkit: `CUDA_HOME`, `CUDA_PATH`, `/usr/local/cuda` and `/opt/cuda`;
/// 4. NVIDIA's wheels in `VIRTUAL_ENV`, `CONDA_PREFIX`, the first Python in `PATH` (pyenv's
///    included), `PYTHONPATH` or the user site;
/// 5. the folder of cuDNN's installer for Windows.
///
/// CUDA 13 comes before 12 in each folder. A release is passed over if it is too new for the driver
/// in use, or for the GPU. Choosing never loads or initialises the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Library {
    /// NVRTC, which compiles CUDA C++.
    Nvrtc,
    /// cuBLASLt, which multiplies matrices.
    CublasLt,
    /// cuDNN 9.
    Cudnn,
    /// NCCL 2, which passes data between GPUs.
    Nccl,
}

impl Library {
    /// All of them.
    pub const ALL: &[Self] = &[Self::Nvrtc, Self::CublasLt, Self::Cudnn, Self::Nccl];

    /// Loads it, once for the process, and says what was found where. It needs no GPU. If the
    /// driver has been initialised, it is chosen for the newest GPU.
    pub fn load(self) -> Result<&'static LibraryInfo, LibraryLoadError> {
        self.info(None)
    }

    /// Loads a release that supports a compute capability, such as `[7, 0]`, unless one has been
    /// loaded. It needs no GPU. A process can have NVRTC and cuBLASLt for several releases of CUDA
    /// at once, but only one cuDNN and one NCCL.
    pub fn load_for(self, capability: [u32; 2]) -> Result<&'static LibraryInfo, LibraryLoadError> {
        self.info(Some(capability))
    }

    /// The file that has been loaded, or else the first that would be tried. It never loads NVRTC.
    /// The system's loader opens and closes the others to say where they are.
    pub fn locate(self) -> Option<PathBuf> {
        self.path(None)
    }

    /// As [`locate`](Self::locate), for the file of [`load_for`](Self::load_for).
    pub fn locate_for(self, capability: [u32; 2]) -> Option<PathBuf> {
        self.path(Some(capability))
    }

    /// The environment variable that overrides the search.
    pub fn variable(self) -> &'static str {
        match self {
            Self::Nvrtc => "CUDA_SAFE_NVRTC",
            Self::CublasLt => "CUDA_SAFE_CUBLASLT",
            Self::Cudnn => "CUDA_SAFE_CUDNN",
            Self::Nccl => "CUDA_SAFE_NCCL",
        }
    }

    fn info(self, gpu: Option<[u32; 2]>) -> Result<&'static LibraryInfo, LibraryLoadError> {
        match self {
            Self::Nvrtc => nvrtc::KEPT.load(gpu).map(|(_, info)| info),
            Self::CublasLt => cublas_lt::KEPT.load(gpu).map(|(_, info)| info),
            Self::Nccl => nccl::KEPT.load(gpu).map(|(_, info)| info),
            Self::Cudnn => cudnn::KEPT.load(gpu).map(|(_, info)| info),
        }
    }

    fn path(self, gpu: Option<[u32; 2]>) -> Option<PathBuf> {
        match self {
            Self::Nvrtc => nvrtc::KEPT.locate(gpu),
            Self::CublasLt => cublas_lt::KEPT.locate(gpu),
            Self::Cudnn => cudnn::KEPT.locate(gpu),
            Self::Nccl => nccl::KEPT.locate(gpu),
        }
    }
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nvrtc => "NVRTC",
            Self::CublasLt => "cuBLASLt",
            Self::Cudnn => "cuDNN",
            Self::Nccl => "NCCL",
        })
    }
}

/// A library that has been loaded. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LibraryInfo {
    /// Which it is.
    pub library: Library,
    /// Its file. For a table that was installed, this is empty.
    pub path: PathBuf,
    /// Its major, minor and patch numbers. NVRTC doesn't tell the last, and has 0 there.
    pub version: [u32; 3],
    /// The major release of CUDA that it was built for, or 0 for a table that was installed.
    cuda: u32,
}

impl fmt::Display for LibraryInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { library, path, version: [major, minor, patch], .. } = self;
        write!(f, "{library} {major}.{minor}")?;
        if *library != Library::Nvrtc {
            write!(f, ".{patch}")?;
        }
        write!(f, " at {}", path.display())
    }
}

/// Why a [`Library`] could not be loaded. The next use searches again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LibraryLoadError {
    /// Which it is.
    pub library: Library,
    /// The candidates, in order.
    pub tried: Vec<Attempt>,
    needs: Needs,
}

impl LibraryLoadError {
    /// Whether the GPU is too old for every release, so that no install or update would help.
    pub fn gpu_is_too_old(&self) -> bool {
        self.needs.gpu_is_too_old()
    }
}

impl fmt::Display for LibraryLoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.needs.advice())?;
        if self.tried.is_empty() { Ok(()) } else { write!(f, ". Tried:{}", lines(&self.tried)) }
    }
}

impl std::error::Error for LibraryLoadError {}
