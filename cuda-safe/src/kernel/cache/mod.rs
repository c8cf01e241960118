//! Compiled kernels, kept on disk from one run to the next.

mod advice;
mod compiler;
mod entry;
mod includes;
mod makers;
mod nvrtc;
mod options;
mod outline;
mod probes;
mod program;
mod scan;
mod source;
mod stack;
mod standard;
mod store;
mod tokens;
mod toolkit;

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use etcetera::{BaseStrategy, choose_base_strategy};

pub use source::CudaSource;

use super::{Image, JitOptions, Linked, Linker, Module};
use crate::context::Context;
use crate::device::SmVersion;
use crate::error::{CudaError, CudaResult, ErrorCode};
use crate::runtime::driver_version;
use entry::{Key, KeyBuilder};
use includes::Includes;
use store::Store;
use toolkit::Toolkit;

const DEFAULT_MAX_BYTES: u64 = 512 << 20;

/// Turns PTX or CUDA C++ into a [`Module`], and keeps the machine code on disk.
///
/// ```no_run
/// use cuda_safe::{Context, CudaSource, Device, PtxCache};
///
/// let source = CudaSource::new(r#"
///     extern "C" __global__ void scale(float *x) { x[threadIdx.x] *= FACTOR; }
/// "#).option("-DFACTOR=2");
/// let context = Context::primary(&Device::get(0)?)?;
/// // The first run compiles it. Later ones read a file, and don't load the compiler.
/// let scale = PtxCache::new().load_cuda(&context, &source)?.get_function("scale")?;
/// # Ok::<(), cuda_safe::CudaError>(())
/// ```
///
/// Any number of threads and processes can share a folder. One that is damaged, unwritable or not
/// private to the user costs a compilation, and is never an error. Clones share their
/// [`stats`](Self::stats).
#[derive(Clone, Debug)]
pub struct PtxCache {
    store: Option<Store>,
    counts: Arc<[AtomicU64; 2]>,
}

/// What a [`PtxCache`] has done since it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// How often the code came from disk.
    pub hits: u64,
    /// How often a compiler ran.
    pub misses: u64,
}

/// A compiler's output, and its warnings.
struct Compiled {
    image: Image,
    log: String,
}

impl PtxCache {
    /// The cache in `cuda-safe` in the user's cache folder. If `CUDA_SAFE_CACHE` is set, it names
    /// another folder, or is `off`.
    pub fn new() -> Self {
        let chosen = env::var_os("CUDA_SAFE_CACHE").filter(|value| !value.is_empty());
        let default = || Some(choose_base_strategy().ok()?.cache_dir().join("cuda-safe"));
        match chosen.map(PathBuf::from).or_else(default) {
            Some(folder) if folder.as_os_str() != "off" => Self::in_folder(folder),
            _ => Self::disabled(),
        }
    }

    /// A cache in a subfolder of `folder`. Both are made when there is something to keep.
    pub fn in_folder(folder: impl AsRef<Path>) -> Self {
        Self { store: Some(Store::new(folder.as_ref(), DEFAULT_MAX_BYTES)), ..Self::disabled() }
    }

    /// A cache that compiles every time, and keeps nothing.
    pub fn disabled() -> Self {
        Self { store: None, counts: Arc::default() }
    }

    /// Beyond this size the entries that were used longest ago are removed. The default is 512 MiB.
    #[must_use]
    pub fn max_bytes(mut self, bytes: u64) -> Self {
        self.store.iter_mut().for_each(|store| store.max_bytes = bytes);
        self
    }

    /// The folder that has the entries, unless it is disabled.
    pub fn folder(&self) -> Option<&Path> {
        self.store.as_ref().map(Store::folder)
    }

    /// Its hits and misses.
    pub fn stats(&self) -> CacheStats {
        let [hits, misses] = self.counts.each_ref().map(|count| count.load(Relaxed));
        CacheStats { hits, misses }
    }

    /// Removes every entry.
    pub fn clear(&self) -> CudaResult<()> {
        let Some(store) = &self.store else { return Ok(()) };
        let clearing = format!("clearing {}", store.folder().display());
        store.shrink_to(0).map_err(|error| CudaError::io(error, clearing))
    }

    /// Loads [PTX text](Image::ptx). Errors are those of [`Module::load`].
    #[doc(alias = "cuLinkComplete")]
    pub fn load_ptx(
        &self,
        context: &Context,
        ptx: impl AsRef<[u8]>,
        options: &JitOptions,
    ) -> CudaResult<Module> {
        let ptx = Image::ptx(ptx)?;
        let mut key = KeyBuilder::new("ptx");
        key.add(driver_version()?.to_string());
        key.add(context.device().compute_capability()?.to_string());
        key.add(format!("{options:?}"));
        key.add(ptx.as_bytes());
        let key = key.finish();
        // The linker gives the machine code out, as the loader doesn't.
        let compile = || {
            let Linked { image, log } = Linker::new(context, options)?.add("ptx", &ptx)?.link()?;
            Ok(Compiled { image, log })
        };
        let load = |code: Compiled| {
            Ok(Module::load_made_from(context, &code.image, &ptx, options)?.with_log(code.log))
        };
        // The linker refuses a little that the loader takes, and the loader words errors better.
        self.through(Some(key), || true, compile, load)
            .or_else(|_| Module::load(context, &ptx, options))
    }

    /// [Compiles](Self::compile) CUDA C++ for the context's GPU, and loads it. The module's
    /// [`diagnostics`](Module::diagnostics) have the compiler's warnings, if it ran.
    pub fn load_cuda(&self, context: &Context, source: &CudaSource) -> CudaResult<Module> {
        let options = JitOptions::new();
        self.with_compiled(source, context.device().compute_capability()?, |code| {
            let module = match code.image.as_bytes().starts_with(b"\x7fELF") {
                true => Module::load(context, &code.image, &options),
                false => self.load_ptx(context, code.image.as_bytes(), &options),
            };
            Ok(module?.with_log(code.log))
        })
    }

    /// Compiles CUDA C++ with [NVRTC](crate::Library), which needs no GPU or driver. It gives a
    /// cubin, or PTX for an architecture newer than NVRTC. An error has the compiler's log in its
    /// message and its [`diagnostics`](CudaError::diagnostics).
    ///
    /// NVRTC runs on a thread of its own, and doesn't initialise the driver, so a process can compile
    /// and then fork. A source, header or option of more than 8 MiB is refused.
    #[doc(alias = "nvrtcCompileProgram")]
    pub fn compile(&self, source: &CudaSource, architecture: SmVersion) -> CudaResult<Image> {
        self.with_compiled(source, architecture, |code| Ok(code.image))
    }

    fn with_compiled<R>(
        &self,
        source: &CudaSource,
        architecture: SmVersion,
        consume: impl Fn(Compiled) -> CudaResult<R>,
    ) -> CudaResult<R> {
        let includes = Includes::of(source, Toolkit::find(architecture));
        let key = || {
            // Entries of the kinds "cuda" and "cuda 2" lack inputs or notes, so none is read.
            let mut key = KeyBuilder::new("cuda 3");
            compiler::describe(&mut key, architecture)?;
            key.add(architecture.to_string());
            standard::describe(&mut key);
            source.describe(&mut key);
            includes.describe(&mut key).map(|()| key.finish())
        };
        let before = self.store.as_ref().and_then(|_| {
            let name = &source.name;
            key().map_err(|why| log::info!(target: "cuda_safe", "not caching {name}: {why}")).ok()
        });
        // A header may have been saved meanwhile, or another compiler loaded than was expected.
        let holds = || includes.is_current() && key().ok() == before;
        self.through(before, holds, || nvrtc::compile(source, &includes, architecture), consume)
    }

    /// Gives `consume` what is kept under the key, or else what `compile` makes. That is kept if the
    /// key still `holds` afterwards.
    fn through<R>(
        &self,
        key: Option<Key>,
        holds: impl FnOnce() -> bool,
        compile: impl FnOnce() -> CudaResult<Compiled>,
        consume: impl Fn(Compiled) -> CudaResult<R>,
    ) -> CudaResult<R> {
        let [hits, misses] = &*self.counts;
        let place = self.store.as_ref().zip(key);
        let kept = place.and_then(|(store, key)| store.read(key));
        // SAFETY: only this user can have written it, and its checksum shows a compiler's output.
        if let Some(Ok(image)) = kept.map(|code| unsafe { Image::from_bytes(code) }) {
            match consume(Compiled { image, log: String::new() }) {
                Err(e)
                    if matches!(
                        e.driver_code(),
                        Some(ErrorCode::InvalidImage | ErrorCode::NoBinaryForGpu)
                    ) => {}
                outcome => return outcome.inspect(|_| _ = hits.fetch_add(1, Relaxed)),
            }
        }
        misses.fetch_add(1, Relaxed);
        let compiled = compile()?;
        if let Some((store, key)) = place.filter(|_| holds())
            && let Err(error) = store.write(key, compiled.image.as_bytes())
        {
            log::info!(target: "cuda_safe", "not caching in {}: {error}", store.folder().display());
        }
        consume(compiled)
    }
}

impl Default for PtxCache {
    fn default() -> Self {
        Self::new()
    }
}
