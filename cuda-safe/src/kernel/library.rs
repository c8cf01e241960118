//! Code that is loaded once for all contexts.

use std::sync::{Arc, Mutex};
use std::{fmt, ptr};

use cuda_sys::{CUkern_st, CUkernel, CUlib_st, CUlibrary, CUstreamCaptureMode};

use super::catalog::Catalog;
use super::jit::Jit;
use super::module::{c_name, weigh};
use super::{Function, Image, JitOptions, Module};
use crate::context::Context;
use crate::error::{CudaError, CudaResult, call};
use crate::runtime::{driver, quietly, when_allowed};
use crate::util::{Handle, lock};

/// Code that belongs to no context: a cheap handle to clone and share. It needs CUDA 12.0.
///
/// The driver loads it into each context that asks for it, with global variables of its own there,
/// and the library keeps those contexts alive. It is unloaded when it and its functions are gone,
/// and each of those contexts has been [trimmed](Context::trim) or has ended.
///
/// ```no_run
/// use cuda_safe::{Context, Device, Image, JitOptions, KernelLibrary};
///
/// let library = KernelLibrary::load(&Image::ptx_file("scale.ptx")?, &JitOptions::new())?;
/// let scale = library.get_kernel("scale")?;
/// for device in Device::list()? {
///     let to_launch = scale.function(&Context::primary(&device)?)?;
/// }
/// # Ok::<(), cuda_safe::CudaError>(())
/// ```
#[derive(Clone)]
#[doc(alias = "CUlibrary", alias = "cuLibraryUnload")]
pub struct KernelLibrary(Arc<Shared>);

struct Shared {
    raw: Arc<RawLibrary>,
    catalog: Arc<Catalog>,
    /// One for each context, since all uses of its variables there must share one record.
    modules: Mutex<Vec<Module>>,
}

/// The driver's library, which each of its modules holds until its launches have ended.
pub(super) struct RawLibrary {
    handle: Handle<CUlib_st>,
    /// The driver may compile, and write the logs, as late as the first use in a context.
    jit: Mutex<Jit>,
}

/// A kernel of a [`KernelLibrary`], in no particular context.
#[derive(Clone)]
#[doc(alias = "CUkernel")]
pub struct LibraryKernel {
    handle: Handle<CUkern_st>,
    name: Arc<str>,
    library: KernelLibrary,
}

impl KernelLibrary {
    /// Loads an image. The driver may put off compiling it, so a fault in its PTX can also be the
    /// error of a later call.
    #[doc(alias = "cuLibraryLoadData", alias = "cuLibraryLoadFromFile")]
    pub fn load(image: &Image, options: &JitOptions) -> CudaResult<Self> {
        let (driver, mut jit, mut raw) = (driver()?, Jit::new(options)?, ptr::null_mut());
        let ((count, keys, values), code) = (jit.as_raw(), image.as_ptr());
        let (no_keys, no_values) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: an image is text with a NUL, or a whole binary that its maker vouched for, and
        // the driver copies it. The options outlive the library, and the call writes one handle.
        unsafe {
            call!(
                driver
                    .cuLibraryLoadData(&mut raw, code, keys, values, count, no_keys, no_values, 0)
            )
        }
        .map_err(|error| error.with_log(jit.log()))?;
        let raw = Arc::new(RawLibrary { handle: Handle::new(raw), jit: Mutex::new(jit) });
        let catalog = Arc::new(Catalog::of(image));
        Ok(Self(Arc::new(Shared { raw, catalog, modules: Mutex::default() })))
    }

    /// The driver's handle.
    pub fn as_raw(&self) -> CUlibrary {
        self.0.raw.handle.get()
    }

    /// The kernel with this symbol or C++ name, as for [`Module::get_function`].
    #[doc(alias = "cuLibraryGetKernel")]
    pub fn get_kernel(&self, name: &str) -> CudaResult<LibraryKernel> {
        let catalog = &self.0.catalog;
        let (driver, c_name, mut raw) =
            (driver()?, c_name(catalog.symbol(name)?)?, ptr::null_mut());
        // SAFETY: the library is alive, and the call reads a C string and writes one handle.
        self.compiling(|| unsafe {
            call!(driver.cuLibraryGetKernel(&mut raw, self.as_raw(), c_name.as_ptr()))
        })
        .map_err(|error| catalog.not_found(error, name))?;
        Ok(LibraryKernel { handle: Handle::new(raw), name: name.into(), library: self.clone() })
    }

    /// The library as it is loaded in one context, for its kernels and its variables there.
    #[doc(alias = "cuLibraryGetModule", alias = "cuLibraryGetGlobal")]
    pub fn module(&self, context: &Context) -> CudaResult<Module> {
        let driver = context.raw().enter_relaxed()?;
        let mut modules = lock(&self.0.modules);
        if let Some(known) = modules.iter().find(|module| module.context() == context) {
            return Ok(known.share());
        }
        let mut raw = ptr::null_mut();
        // SAFETY: the library is alive, and the call writes one handle.
        let load = || unsafe { call!(driver.cuLibraryGetModule(&mut raw, self.as_raw())) };
        let mut bytes = 0;
        let log = self.compiling(|| weigh(context, load).map(|weight| bytes = weight))?;
        let (catalog, library) = (Arc::clone(&self.0.catalog), Arc::clone(&self.0.raw));
        let module = Module::wrap(context, (raw, bytes), catalog, Some(library)).with_log(log);
        modules.push(module.share());
        Ok(module)
    }

    /// Makes a call that may compile, and gives the log.
    fn compiling(&self, work: impl FnOnce() -> CudaResult<()>) -> CudaResult<String> {
        let jit = lock(&self.0.raw.jit);
        work().map(|()| jit.log()).map_err(|error: CudaError| error.with_log(jit.log()))
    }
}

impl LibraryKernel {
    /// The name that it was found by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The driver's handle.
    pub fn as_raw(&self) -> CUkernel {
        self.handle.get()
    }

    /// The kernel in one context, to launch. The first call for a context may wait for the kernels
    /// that are running there.
    #[doc(alias = "cuKernelGetFunction")]
    pub fn function(&self, context: &Context) -> CudaResult<Function> {
        self.library.module(context)?.find_function(&self.name, |driver, raw, _| {
            // SAFETY: the library is alive, and the call writes one handle.
            let find = || unsafe { call!(driver.cuKernelGetFunction(raw, self.as_raw())) };
            self.library.compiling(find).map(drop)
        })
    }
}

impl Drop for RawLibrary {
    fn drop(&mut self) {
        let (library, jit) = (self.handle, std::mem::take(&mut *lock(&self.jit)));
        when_allowed(move || {
            quietly("unloading a library", || {
                let driver = driver()?;
                let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
                // SAFETY: the library is ours, and its modules have waited for their launches. The
                // thread's mode is put back.
                unsafe {
                    call!(driver.cuThreadExchangeStreamCaptureMode(&mut mode))?;
                    let unloaded = call!(driver.cuLibraryUnload(library.get()));
                    quietly("restoring the capture mode", || {
                        call!(driver.cuThreadExchangeStreamCaptureMode(&mut mode))
                    });
                    unloaded
                }
            });
            drop(jit);
        });
    }
}

impl fmt::Debug for KernelLibrary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KernelLibrary({:p})", self.as_raw())
    }
}

impl fmt::Debug for LibraryKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LibraryKernel({} of {:?})", self.name, self.library)
    }
}
