//! CUDA C++, with all else that decides what it compiles to.

use std::fs;
use std::path::{self, Path};

use super::entry::KeyBuilder;
use super::includes::Includes;
use crate::error::{CudaError, CudaResult};

/// CUDA C++ for a [`PtxCache`](super::PtxCache) to compile.
///
/// ```
/// let source = cuda_safe::CudaSource::new("#include \"tile.h\"\n/* ... */")
///     .name("gemm.cu")
///     .header("tile.h", "constexpr int TILE = 32;")
///     .option("--use_fast_math");
/// ```
///
/// `#include` looks in the source's own headers and folders, then among the C and C++ headers that
/// this crate has for kernels (`stdint.h`, `cmath` and their like), and then in the CUDA toolkit's
/// folders beside NVRTC.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "nvrtcProgram")]
#[must_use]
pub struct CudaSource {
    pub(super) name: String,
    pub(super) text: String,
    /// The name and the text of each.
    pub(super) headers: Vec<(String, String)>,
    pub(super) options: Vec<String>,
    /// The C++ names to instantiate.
    pub(super) instances: Vec<String>,
}

impl CudaSource {
    /// Source text. A byte-order mark before it and NULs after it are dropped.
    pub fn new(text: impl AsRef<str>) -> Self {
        let (name, text) = ("kernel.cu".into(), clean(text.as_ref()));
        Self { name, text, headers: Vec::new(), options: Vec::new(), instances: Vec::new() }
    }

    /// The text of a file in UTF-8, or in UTF-16 with a byte-order mark. Its [name](Self::name) is
    /// the file's path, so the headers beside it are found.
    pub fn from_file(path: impl AsRef<Path>) -> CudaResult<Self> {
        let path = path.as_ref();
        let reading = |error| CudaError::io(error, format_args!("reading {}", path.display()));
        let (bytes, name) =
            (fs::read(path).map_err(reading)?, path::absolute(path).map_err(reading)?);
        Ok(Self::new(encoding_rs::UTF_8.decode(&bytes).0).name(name.to_string_lossy()))
    }

    /// The file name that messages and profilers show. The default is `kernel.cu`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// A header that `#include` finds by this name, before any on disk.
    pub fn header(mut self, name: impl Into<String>, text: impl AsRef<str>) -> Self {
        let name = name.into();
        self.headers.retain(|(other, _)| *other != name);
        self.headers.push((name, clean(text.as_ref())));
        self
    }

    /// A folder of headers, which comes before the toolkit's. The cache notices when one that is
    /// used changes.
    pub fn include_dir(self, folder: impl AsRef<Path>) -> Self {
        self.option(format!("--include-path={}", folder.as_ref().display()))
    }

    /// One of [NVRTC's options](https://docs.nvidia.com/cuda/nvrtc/#supported-compile-options),
    /// such as `-DN=4`. An `-arch=sm_90a` takes the place of the GPU's own architecture.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Compiles an instance of a kernel template, which [`get_function`] then finds by this name.
    ///
    /// ```no_run
    /// # use cuda_safe::{Context, CudaResult, CudaSource, PtxCache};
    /// # fn run(context: &Context) -> CudaResult<()> {
    /// let source = CudaSource::from_file("sum.cu")?.instantiate("sum<half, 256>");
    /// let sum = PtxCache::new().load_cuda(context, &source)?.get_function("sum<half, 256>")?;
    /// # Ok(()) }
    /// ```
    ///
    /// [`get_function`]: crate::Module::get_function
    #[doc(alias = "nvrtcAddNameExpression", alias = "nvrtcGetLoweredName")]
    pub fn instantiate(mut self, name: impl AsRef<str>) -> Self {
        // NVRTC puts the name in a directive, which ends with its line.
        self.instances.push(name.as_ref().replace(['\r', '\n'], " "));
        self
    }

    /// Adds all of it to a key.
    pub(super) fn describe(&self, key: &mut KeyBuilder) {
        let Self { name, text, headers, options, instances } = self;
        key.add(format!("{} {} {}", headers.len(), options.len(), instances.len()));
        let headers = headers.iter().flat_map(|(name, text)| [name, text]);
        let parts = [name, text].into_iter().chain(headers).chain(options).chain(instances);
        parts.for_each(|part| key.add(part));
    }

    /// The name and the text of the source and of each header.
    pub(super) fn texts(&self) -> impl Iterator<Item = (&String, &String)> {
        self.headers.iter().map(|(name, text)| (name, text)).chain([(&self.name, &self.text)])
    }

    /// NVRTC refuses a file that starts with a byte-order mark. This gives it each such header from
    /// memory, under its full path so that what is beside it is still found.
    pub(super) fn with_decoded(&self, includes: &Includes) -> Self {
        let mut source = self.clone();
        for (name, places) in &includes.names {
            // A header in memory comes before all on disk, so its name must mean one file.
            if let [place] = Vec::from_iter(places)[..]
                && let (Some(path), Some(bytes)) = (place.to_str(), includes.files.get(place))
                && encoding_rs::Encoding::for_bom(bytes).is_some()
                && self.headers.iter().all(|(given, _)| given != name && given != path)
            {
                source = source.header(name, format!("#include \"{path}\"\n"));
                source = source.header(path, encoding_rs::UTF_8.decode(bytes).0);
            }
        }
        source
    }
}

fn clean(text: &str) -> String {
    text.trim_start_matches('\u{feff}').trim_end_matches('\0').into()
}
