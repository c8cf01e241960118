//! NVIDIA's headers, which are found beside NVRTC.
//!
//! They are too many to scan for each hit, and their macros name files in ways that the scan
//! doesn't follow. They change when a package is installed, so a few files stand for all of them.

use std::fs;
use std::path::{Path, PathBuf};

use cuda_sys::Library;

use crate::device::SmVersion;

/// A file of each package of headers. Installing another release of the package replaces it.
pub(super) const LANDMARKS: [&str; 6] = [
    "cuda_runtime_api.h",
    "crt/host_config.h",
    "cub/version.cuh",
    "cuda/std/version",
    "nv/target",
    "curand_kernel.h",
];

/// How the names of NVIDIA's headers start. A folder such as `/usr/include` has others too.
const PREFIXES: &str = "cub/ cuda/ thrust/ nv/ crt/ cuda_ cuda.h cudaTypedefs.h cooperative_groups \
    mma.h curand cuComplex.h builtin_types.h channel_descriptor.h device_ driver_ \
    library_types.h math_constants.h math_functions.h sm_ surface_ texture_ vector_";

pub(super) fn is_nvidias(name: &str) -> bool {
    // Projects have files such as `cuda_utils.cuh`, and NVIDIA has that ending only in folders.
    let is_others = name.contains("..") || name.ends_with(".cuh") && !name.contains('/');
    PREFIXES.split(' ').any(|prefix| name.starts_with(prefix)) && !is_others
}

/// Whether a folder is where the toolkit's runtime, or the CCCL inside that, is installed.
pub(super) fn is_installation(folder: &Path) -> bool {
    let has_runtime = |folder: &Path| folder.join(LANDMARKS[0]).is_file();
    has_runtime(folder) || folder.ends_with("cccl") && folder.parent().is_some_and(has_runtime)
}

/// The folders of headers that belong to one NVRTC.
#[derive(Default, PartialEq)]
pub(super) struct Toolkit(Vec<PathBuf>);

impl Toolkit {
    /// Those of the NVRTC that compiles for an architecture. It isn't loaded.
    pub(super) fn find(SmVersion { major, minor }: SmVersion) -> Self {
        let Some(nvrtc) = Library::Nvrtc.locate_for([major, minor]) else { return Self::default() };
        // conda and the toolkit link to the file, and some package managers link each file apart.
        let files = nvrtc.canonicalize().into_iter().chain([nvrtc]);
        files.map(|file| Self::beside(&file)).find(|found| !found.0.is_empty()).unwrap_or_default()
    }

    fn beside(nvrtc: &Path) -> Self {
        // It is in `lib` or `bin`, or one further down, as in `bin/x64` and `lib/x86_64-linux-gnu`.
        for root in nvrtc.ancestors().skip(2).take(2) {
            let includes = match root.ends_with("nvidia/cuda_nvrtc") {
                // Before CUDA 13 each wheel has a folder of its own.
                true => Vec::from(
                    ["cuda_runtime", "cuda_nvcc", "cuda_cccl", "curand"]
                        .map(|wheel| root.with_file_name(wheel).join("include")),
                ),
                false => vec![root.join("include"), root.join("include").join("cccl")],
            };
            let has_headers = |folder: &PathBuf| LANDMARKS.iter().any(|f| folder.join(f).is_file());
            let found = Vec::from_iter(includes.into_iter().filter(has_headers));
            // Above a wheel or a toolkit with no headers there may be those of another release.
            let is_root = root.file_name().is_none_or(|name| name != "lib" && name != "bin");
            if !found.is_empty() || is_root {
                return Self(found);
            }
        }
        Self::default()
    }

    pub(super) fn folders(&self) -> &[PathBuf] {
        &self.0
    }
}

/// The names of the files in `installed` that `own` has too. NVIDIA's headers include each other,
/// and get the user's file of the same name.
pub(super) fn shadowed(installed: &Path, own: &Path) -> Vec<String> {
    let (mut names, mut prefixes) = (Vec::new(), vec![String::new()]);
    while let Some(prefix) = prefixes.pop() {
        for entry in fs::read_dir(installed.join(&prefix)).into_iter().flatten().flatten() {
            let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            let name = if is_folder { name + "/" } else { name };
            if is_nvidias(&name) && own.join(&name).exists() {
                if is_folder { &mut prefixes } else { &mut names }.push(name);
            }
        }
    }
    names
}
