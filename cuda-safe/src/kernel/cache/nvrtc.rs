//! From a source to an image: the options and headers that we add, and the runs of NVRTC.

use std::collections::BTreeSet;

use cuda_sys::nvrtc::Table;
use cuda_sys::{Library, LibraryInfo};

use super::includes::Includes;
use super::probes::Probes;
use super::program::{self, Program};
use super::stack::{self, MAX_TEXT_BYTES};
use super::{Compiled, CudaSource, advice, compiler, standard};
use crate::device::SmVersion;
use crate::error::{CudaResult, refuse};
use crate::kernel::Image;
use crate::kernel::catalog::Catalog;
use crate::kernel::catalog::notes::{self, Note};

/// The first NVRTC that is known to have `--no-cache` and `--fdevice-syntax-only`.
const RECENT: [u32; 3] = [12, 9, 0];

pub(super) fn compile(
    source: &CudaSource,
    includes: &Includes,
    architecture: SmVersion,
) -> CudaResult<Compiled> {
    let texts = source.texts().map(|(name, text)| (name.as_str(), text.len()));
    let options = source.options.iter().map(|option| ("an option", option.len()));
    let names = source.instances.iter().map(|name| ("an instance's name", name.len()));
    let largest = texts.chain(options).chain(names).max_by_key(|&(_, bytes)| bytes);
    let (name, bytes) = largest.unwrap_or_default();
    if bytes > MAX_TEXT_BYTES {
        refuse!(
            InvalidValue,
            "{name} has {bytes} bytes, and the limit is {} MiB: split it into headers",
            MAX_TEXT_BYTES >> 20
        );
    }
    let nvrtc = compiler::load(architecture)?;
    let info = Library::Nvrtc.load_for([architecture.major, architecture.minor])?;
    let job = Job { nvrtc, info, includes };
    let complete = job.complete(source, architecture)?;
    let largest = includes.files.values().map(Vec::len).fold(bytes, usize::max);
    stack::run(largest, || job.run(complete.clone())).map_err(|error| {
        let error = error.during(format_args!("compiling {}", source.name));
        advice::add(error, includes, info, architecture)
    })
}

struct Job<'a> {
    nvrtc: &'static Table,
    info: &'static LibraryInfo,
    includes: &'a Includes,
}

impl Job<'_> {
    /// The source with all the headers and options that NVRTC needs.
    fn complete(&self, source: &CudaSource, architecture: SmVersion) -> CudaResult<CudaSource> {
        let mut source = source.with_decoded(self.includes);
        source.headers.extend(standard::headers(|name| self.includes.user_has(name)));
        // NVRTC would use the driver's cache, and call `cuInit` for it. No child of a fork could
        // use CUDA after that.
        if self.info.version >= RECENT {
            source.options.insert(0, "--no-cache".into());
        }
        let mut given = source.options.iter().map(|option| option.trim_start());
        if !given.any(|o| o.starts_with("-arch") || o.starts_with("--gpu-architecture")) {
            source = source.option(format!("--gpu-architecture={}", self.target(architecture)?));
        }
        Ok(self.includes.toolkit.folders().iter().fold(source, CudaSource::include_dir))
    }

    /// The architecture itself if NVRTC knows it, else the newest PTX that runs on it.
    fn target(&self, architecture: SmVersion) -> CudaResult<String> {
        match program::architectures(self.nvrtc)?.filter(|&known| known <= architecture).max() {
            Some(same) if same == architecture => Ok(same.to_string()),
            Some(SmVersion { major, minor }) => Ok(format!("compute_{major}{minor}")),
            None => refuse!(
                NotSupported,
                "{architecture} is too old for {}: set CUDA_SAFE_NVRTC to an older one",
                self.info
            ),
        }
    }

    fn run(&self, mut source: CudaSource) -> CudaResult<Compiled> {
        let (guesses, instances) = (self.includes.outline.guesses(), source.instances.clone());
        let mut probes =
            self.probes(guesses.iter().map(|name| (&**name, None)).collect(), &instances);
        let mut is_like_nvcc = false;
        let program = loop {
            match Program::compile(self.nvrtc, &probes.added_to(source.clone())) {
                Err(error) if !is_like_nvcc && standard::relies_on_nvcc(&error) => {
                    (source, is_like_nvcc) = (standard::like_nvcc(source), true);
                }
                Err(error) if probes.may_have_caused(&error) => probes.drop_some(),
                outcome => break outcome?,
            }
        };
        let code = program.code()?;
        // SAFETY: it is a compiler's output.
        let catalog = Catalog::of(&unsafe { Image::from_bytes(&code) }?);
        let unmangled = BTreeSet::from_iter(catalog.symbols().filter(|s| !s.starts_with("_Z")));
        let mut notes = probes.read(&program, &unmangled)?;
        if let Err(error) = self.add_types(&mut notes, &unmangled, &source) {
            log::info!(target: "cuda_safe", "no parameter types for some of {}: {error}", source.name);
        }
        for name in source.instances {
            notes.push(Note::Instance { symbol: program.symbol(&name)?, name });
        }
        // SAFETY: it is a compiler's output, and nothing in that refers to what follows it.
        let image = unsafe { Image::from_bytes([code, notes::write(&notes).into()].concat()) }?;
        Ok(Compiled { image, log: program.log.clone() })
    }

    /// Parses the source again for the `symbols` that have no note: once for those that weren't
    /// guessed, and once more for those that share their name with another function.
    fn add_types(
        &self,
        notes: &mut Vec<Note>,
        symbols: &BTreeSet<&str>,
        source: &CudaSource,
    ) -> CudaResult<()> {
        let by_name = symbols.iter().map(|&symbol| (symbol, None));
        let by_list = self.includes.outline.kernels.iter().map(|(n, list)| (&**n, Some(&**list)));
        for mut names in [Vec::from_iter(by_name), Vec::from_iter(by_list)] {
            let known = BTreeSet::from_iter(notes.iter().map(Note::symbol));
            names.retain(|(name, _)| symbols.contains(name) && !known.contains(name));
            if !names.is_empty() {
                let probes = self.probes(names, &[]);
                let source = probes.added_to(self.for_parsing(source.clone()));
                notes.extend(probes.read(&Program::compile(self.nvrtc, &source)?, symbols)?);
            }
        }
        Ok(())
    }

    /// It keeps the source's options, since macros show some of them.
    fn for_parsing(&self, mut source: CudaSource) -> CudaSource {
        // The probes need C++14.
        for option in &mut source.options {
            if option.ends_with("c++11") || option.ends_with("c++03") {
                option.replace_range(option.len() - 2.., "14");
            }
        }
        if self.info.version >= RECENT { source.option("--fdevice-syntax-only") } else { source }
    }

    fn probes<'a>(
        &'a self,
        names: Vec<(&'a str, Option<&'a str>)>,
        instances: &'a [String],
    ) -> Probes<'a> {
        let namespaces = self.includes.outline.namespaces.iter().map(String::as_str).collect();
        Probes { names, namespaces, instances }
    }
}
