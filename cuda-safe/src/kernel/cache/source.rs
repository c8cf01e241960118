//! CUDA C++, with all else that decides what it compiles to.

use std::path::Path;

use super::entry::KeyBuilder;
use super::includes::Includes;

/// CUDA C++ for a [`PtxCache`](super::PtxCache) to compile.
///
/// ```
/// let source = cuda_safe::CudaSource::new("#include \"tile.h\"\n/* ... */")
///     .name("gemm.cu")
///     .header("tile.h", "constexpr int TILE = 32;")
///     .option("--use_fast_math");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "nvrtcProgram")]
#[must_use]
pub struct CudaSource {
    pub(super) name: String,
    pub(super) text: String,
    /// The name and the text of each.
    pub(super) headers: Vec<(String, String)>,
    pub(super) options: Vec<String>,
}

impl CudaSource {
    /// Source text. A byte-order mark before it and NULs after it are dropped.
    pub fn new(text: impl AsRef<str>) -> Self {
        let (name, text) = ("kernel.cu".into(), clean(text.as_ref()));
        Self { name, text, headers: Vec::new(), options: Vec::new() }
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

    /// A folder of headers, such as the toolkit's. The cache notices when one that is used changes.
    pub fn include_dir(self, folder: impl AsRef<Path>) -> Self {
        self.option(format!("--include-path={}", folder.as_ref().display()))
    }

    /// One of [NVRTC's options](https://docs.nvidia.com/cuda/nvrtc/#supported-compile-options),
    /// such as `-DN=4`. An `-arch=sm_90a` takes the place of the GPU's own architecture.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Adds all of it to a key, unless it can't be told what else the code depends on.
    pub(super) fn describe(&self, key: &mut KeyBuilder) -> Option<()> {
        key.add(format!("{} {}", self.headers.len(), self.options.len()));
        let headers = self.headers.iter().flat_map(|(name, text)| [name, text]);
        let parts = [&self.name, &self.text].into_iter().chain(headers).chain(&self.options);
        parts.for_each(|part| key.add(part));
        Includes::of(self).describe(key)
    }

    /// The name and the text of the source and of each header.
    pub(super) fn texts(&self) -> impl Iterator<Item = (&String, &String)> {
        self.headers.iter().map(|(name, text)| (name, text)).chain([(&self.name, &self.text)])
    }

    /// NVRTC refuses a file that starts with a byte-order mark. This gives it each such header from
    /// memory, under its full path so that what is beside it is still found.
    pub(super) fn with_cleaned(&self, includes: &Includes) -> Self {
        let mut source = self.clone();
        for (name, places) in &includes.names {
            // A header in memory comes before all on disk, so its name must mean one file.
            if let [place] = Vec::from_iter(places)[..]
                && let (Some(path), Some(bytes)) = (place.to_str(), includes.files.get(place))
                && bytes.starts_with("\u{feff}".as_bytes())
                && self.headers.iter().all(|(given, _)| given != name && given != path)
            {
                source = source.header(name, format!("#include \"{path}\"\n"));
                source = source.header(path, String::from_utf8_lossy(bytes));
            }
        }
        source
    }
}

fn clean(text: &str) -> String {
    text.trim_start_matches('\u{feff}').trim_end_matches('\0').into()
}
