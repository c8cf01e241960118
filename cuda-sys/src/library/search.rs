//! Where a library may be. NVRTC is never loaded here: that takes longer than a kernel cache's
//! hit, which only has to know which file it would be.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::paths::{listed, matching, variable};
use super::{Library, nvrtc, python, system};

/// The files to try for these major releases of CUDA, in order. They need not exist. A place is
/// looked at only once those before it have been tried.
pub(super) fn candidates(library: Library, majors: Vec<u32>) -> impl Iterator<Item = PathBuf> {
    let search = Search { library, majors };
    let sources: &[fn(&Search) -> Vec<PathBuf>] = match variable(library.variable()) {
        _ if search.majors.is_empty() => &[],
        Some(_) => &[Search::named],
        None => &[
            Search::loaded,
            Search::listed,
            |search| search.system(13),
            |search| search.system(12),
            |search| search.system(11),
            Search::toolkits,
            Search::wheels,
            Search::installed_cudnn,
        ],
    };
    let mut seen = BTreeSet::new();
    let paths = sources.iter().flat_map(move |source| source(&search));
    paths.filter(move |path| seen.insert(path.clone()))
}

struct Search {
    library: Library,
    majors: Vec<u32>,
}

impl Search {
    fn named(&self) -> Vec<PathBuf> {
        match variable(self.library.variable()) {
            Some(folder) if folder.is_dir() => self.files_in([folder]),
            file => Vec::from_iter(file),
        }
    }

    fn loaded(&self) -> Vec<PathBuf> {
        self.majors.iter().filter_map(|&cuda| system::loaded(self.file_name(cuda))).collect()
    }

    /// The system's loader reads this list too, but tells only of the first file in it.
    fn listed(&self) -> Vec<PathBuf> {
        self.files_in(listed(if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" }))
    }

    /// It takes one release at a time, since asking may load a library of hundreds of megabytes.
    fn system(&self, cuda: u32) -> Vec<PathBuf> {
        let name = self.file_name(cuda);
        Vec::from_iter(match self.library {
            _ if !self.majors.contains(&cuda) => None,
            Library::Nvrtc => nvrtc::find_builtins(cuda).map(|part| part.with_file_name(name)),
            _ => system::find(&name),
        })
    }

    fn toolkits(&self) -> Vec<PathBuf> {
        let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable);
        let roots = named.chain(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
        let toolkits = roots.flat_map(|root| library_folders(&root));
        if self.library != Library::Cudnn {
            return self.files_in(toolkits);
        }
        let named = variable("CUDNN_PATH").into_iter().flat_map(|root| self.cudnn_folders(root));
        self.files_in(named.chain(toolkits))
    }

    fn wheels(&self) -> Vec<PathBuf> {
        // Wheels for CUDA 13 share one folder, but for cuDNN's and NCCL's. Older ones have one each.
        let packages: &[_] = match self.library {
            Library::Nvrtc => &["nvidia/cu13", "nvidia/cuda_nvrtc"],
            Library::CublasLt => &["nvidia/cu13", "nvidia/cublas"],
            Library::Cudnn => &["nvidia/cudnn"],
            Library::Nccl => &["nvidia/nccl"],
        };
        let in_site = |site: PathBuf| {
            matching(&site, packages).into_iter().flat_map(|package| library_folders(&package))
        };
        let mut folders = Vec::new();
        for root in python::environments() {
            folders.extend(python::sites(&root).into_iter().flat_map(in_site));
            // conda's own packages.
            folders.push(root.join(if cfg!(windows) { "Library/bin" } else { "lib" }));
        }
        folders.extend(python::other_sites().into_iter().flat_map(in_site));
        self.files_in(folders)
    }

    /// Where NVIDIA's installer for Windows puts cuDNN. It doesn't add these folders to `PATH`.
    fn installed_cudnn(&self) -> Vec<PathBuf> {
        let programs = variable("ProgramFiles").filter(|_| self.library == Library::Cudnn);
        let roots = programs.iter().flat_map(|programs| matching(programs, &["NVIDIA/CUDNN/v9.*"]));
        self.files_in(roots.flat_map(|root| self.cudnn_folders(root)))
    }

    /// The installer makes a folder for each release of CUDA, and an archive has just the one.
    fn cudnn_folders(&self, root: PathBuf) -> Vec<PathBuf> {
        let of = |cuda| matching(&root, &[format!("bin/{cuda}.*/x64"), format!("bin/{cuda}.*")]);
        self.majors
            .iter()
            .flat_map(of)
            .chain(library_folders(&root))
            .chain([root.clone()])
            .collect()
    }

    fn files_in(&self, folders: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
        let files = |folder: PathBuf| {
            self.majors.iter().map(move |&cuda| folder.join(self.file_name(cuda)))
        };
        folders.into_iter().filter(|folder| folder.is_dir()).flat_map(files).collect()
    }

    fn file_name(&self, cuda: u32) -> String {
        match (self.library, cfg!(windows)) {
            // NVRTC kept one name from 11.2 to 11.8.
            (Library::Nvrtc, false) if cuda == 11 => "libnvrtc.so.11.2".into(),
            (Library::Nvrtc, true) if cuda == 11 => "nvrtc64_112_0.dll".into(),
            (Library::Nvrtc, false) => format!("libnvrtc.so.{cuda}"),
            (Library::Nvrtc, true) => format!("nvrtc64_{cuda}0_0.dll"),
            (Library::CublasLt, false) => format!("libcublasLt.so.{cuda}"),
            (Library::CublasLt, true) => format!("cublasLt64_{cuda}.dll"),
            (Library::Cudnn, false) => "libcudnn.so.9".into(),
            (Library::Cudnn, true) => "cudnn64_9.dll".into(),
            (Library::Nccl, false) => "libnccl.so.2".into(),
            (Library::Nccl, true) => "nccl.dll".into(),
        }
    }
}

/// Where a toolkit or a wheel has libraries, below its root.
fn library_folders(root: &Path) -> Vec<PathBuf> {
    match cfg!(windows) {
        true => matching(root, &["bin", "bin/x64", "bin/x86_64"]),
        false => matching(root, &["lib64", "lib", "targets/*-linux/lib"]),
    }
}
