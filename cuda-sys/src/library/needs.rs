//! Which releases of a library work with a driver and a GPU, and which to install.

use std::fmt;

use super::{Library, LibraryInfo};
use crate::loader::chosen;
use crate::{CUdevice_attribute, CUresult};

/// The oldest GPU of CUDA 13, and of cuDNN from 9.11 on.
const TURING: [u32; 2] = [7, 5];

/// The major releases of CUDA, the best first, each with the oldest GPU that it supports.
const RELEASES: [(u32, [u32; 2]); 3] = [(13, TURING), (12, [5, 0]), (11, [3, 5])];

/// What is known of the driver and the GPU that a library is for. What is unknown rules nothing
/// out, and finding out never loads or initialises the driver.
#[derive(Clone, Copy, Debug)]
pub(super) struct Needs {
    pub(super) library: Library,
    /// The driver's major release of CUDA.
    driver: Option<u32>,
    /// A compute capability.
    gpu: Option<[u32; 2]>,
}

impl Needs {
    /// Without a `gpu`, it is for the newest one that the driver shows, so that an old card that
    /// only drives a screen rules nothing out.
    pub(super) fn new(library: Library, gpu: Option<[u32; 2]>) -> Self {
        Self { library, driver: driver_release(), gpu: gpu.or_else(newest_gpu) }
    }

    /// The needs of another library that this one, built for the release `cuda`, calls.
    pub(super) fn of_dependency(self, library: Library, cuda: u32) -> Self {
        Self { library, driver: Some(cuda), ..self }
    }

    /// The major releases of CUDA that can work, the best first.
    pub(super) fn majors(self) -> Vec<u32> {
        let works = |&(cuda, oldest): &(u32, _)| {
            self.driver.is_none_or(|driver| cuda <= driver) && !self.gpu_is_before(oldest)
        };
        let mut majors: Vec<_> = RELEASES.into_iter().filter(works).map(|(cuda, _)| cuda).collect();
        // Of CUDA 11 only NVRTC works, and a leftover one must not hide a newer one.
        if self.library != Library::Nvrtc || majors.len() > 1 {
            majors.retain(|&cuda| cuda > 11);
        }
        majors
    }

    /// Whether no release works on the GPU, whatever the driver.
    pub(super) fn gpu_is_too_old(self) -> bool {
        Self { driver: None, ..self }.majors().is_empty()
    }

    /// Whether a library that has been loaded is one that the search would take.
    pub(super) fn are_met_by(self, info: &LibraryInfo) -> bool {
        self.majors().contains(&info.cuda) && self.check(info.version, info.cuda).is_ok()
    }

    /// Says why a version that was built for the release `cuda` can't work.
    pub(super) fn check(self, [_, minor, _]: [u32; 3], cuda: u32) -> Result<(), String> {
        let release = RELEASES.into_iter().find(|&(release, _)| release == cuda);
        if let Some((_, oldest)) = release.filter(|&(_, oldest)| self.gpu_is_before(oldest)) {
            return Err(format!(
                "it was built for CUDA {cuda}, which needs {} or newer",
                Sm(oldest)
            ));
        }
        // An NVRTC that the user names may be compiling for another machine.
        if self.library != Library::Nvrtc && !self.majors().contains(&cuda) {
            return Err(format!("it was built for CUDA {cuda}, which doesn't suit the driver"));
        }
        if self.library == Library::Cudnn { self.check_cudnn(minor) } else { Ok(()) }
    }

    /// Says why cuDNN 9.`minor` can't work, whichever release of CUDA it was built for.
    pub(super) fn check_cudnn(self, minor: u32) -> Result<(), String> {
        if minor > 10 && self.gpu_is_before(TURING) {
            return Err(format!("it is cuDNN 9.{minor}, which needs {} or newer", Sm(TURING)));
        }
        Ok(())
    }

    /// What is wrong and what to do about it, when no candidate served.
    pub(super) fn advice(self) -> String {
        let Self { library, gpu, .. } = self;
        let target = gpu.map(|gpu| format!(" for {}", Sm(gpu))).unwrap_or_default();
        match (self.majors().first(), gpu) {
            (Some(&cuda), _) => format!(
                "no usable {library} was found{target}. Run `pip install {}` in the active Python \
                 environment, or set {} to the library's path",
                self.wheel(library, cuda),
                library.variable()
            ),
            (None, Some(gpu)) if self.gpu_is_too_old() => {
                format!("{} is too old for every {library} that this crate can use", Sm(gpu))
            }
            (None, _) => format!(
                "no {library} that this crate can use works with a driver for CUDA 11. Update \
                 NVIDIA's driver to one for CUDA 12 or later, and then run `pip install {}`",
                self.wheel(library, 12)
            ),
        }
    }

    /// The wheel that has a library, for a major release of CUDA.
    fn wheel(self, library: Library, cuda: u32) -> String {
        match (library, cuda) {
            (Library::Nvrtc, ..13) => format!("nvidia-cuda-nvrtc-cu{cuda}"),
            (Library::Nvrtc, _) => format!("\"nvidia-cuda-nvrtc=={cuda}.*\""),
            (Library::CublasLt, ..13) => format!("nvidia-cublas-cu{cuda}"),
            (Library::CublasLt, _) => format!("\"nvidia-cublas=={cuda}.*\""),
            (Library::Nccl, _) => format!("nvidia-nccl-cu{cuda}"),
            // It compiles some of its kernels as it runs, and its wheel doesn't ask for NVRTC.
            (Library::Cudnn, _) => {
                let version = if self.gpu_is_before(TURING) { "9.10" } else { "9" };
                let nvrtc = self.wheel(Library::Nvrtc, cuda);
                format!("\"nvidia-cudnn-cu{cuda}=={version}.*\" {nvrtc}")
            }
        }
    }

    fn gpu_is_before(self, oldest: [u32; 2]) -> bool {
        self.gpu.is_some_and(|gpu| gpu < oldest)
    }
}

/// A compute capability, displayed as `sm_75`.
struct Sm([u32; 2]);

impl fmt::Display for Sm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.0[0], self.0[1])
    }
}

fn driver_release() -> Option<u32> {
    let mut version = 0;
    // SAFETY: this call needs no `cuInit`, and writes one integer.
    let status = unsafe { chosen()?.cuDriverGetVersion(&mut version) };
    (status == CUresult::CUDA_SUCCESS).then_some(version as u32 / 1000)
}

/// Before `cuInit` the driver refuses these calls, and stays uninitialised.
fn newest_gpu() -> Option<[u32; 2]> {
    let (driver, mut count) = (chosen()?, 0);
    let succeeded = |status| (status == CUresult::CUDA_SUCCESS).then_some(());
    // SAFETY: the call writes one integer.
    succeeded(unsafe { driver.cuDeviceGetCount(&mut count) })?;
    let capability = |ordinal| {
        let (mut device, mut major, mut minor) = (0, 0, 0);
        let of_major = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
        let of_minor = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR;
        // SAFETY: each call writes one integer.
        unsafe {
            succeeded(driver.cuDeviceGet(&mut device, ordinal))?;
            succeeded(driver.cuDeviceGetAttribute(&mut major, of_major, device))?;
            succeeded(driver.cuDeviceGetAttribute(&mut minor, of_minor, device))?;
        }
        Some([major as u32, minor as u32])
    };
    (0..count).filter_map(capability).max()
}
