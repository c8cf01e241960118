//! Loaded code, and its global variables.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{fmt, ptr};

use bytemuck::Pod;
use cuda_sys::{CUfunction, CUmod_st, CUmodule, Driver};

use super::catalog::Catalog;
use super::function::Kernel;
use super::jit::Jit;
use super::library::RawLibrary;
use super::{Diagnostic, Function, Image, JitOptions, log};
use crate::context::{Context, Cost, Release};
use crate::error::{CudaError, CudaResult, ErrorCode, call, refuse};
use crate::memory::{Span, View, ViewMut};
use crate::order::{Located, Record, Resource};
use crate::runtime::when_allowed;
use crate::util::{Handle, lock};

/// Code loaded in a context. Its [`Function`]s keep it alive.
///
/// Dropping it doesn't wait. The driver waits for every kernel before it unloads one, so that is
/// left for [`Context::trim`] or the context's end, or for a thread of ours once dropped modules
/// hold 64 MiB.
#[doc(alias = "CUmodule", alias = "cuModuleUnload")]
pub struct Module {
    loaded: Arc<Loaded>,
    /// The same, in the form that views borrow.
    resource: Arc<dyn Resource>,
    log: String,
}

/// Each launch is a use of it.
struct Loaded {
    handle: Handle<CUmod_st>,
    context: Context,
    record: Record,
    /// About how much of the device's memory it takes.
    bytes: usize,
    owned: AtomicBool,
    catalog: Arc<Catalog>,
    /// By symbol, and by each other name that has been asked for.
    kernels: Mutex<HashMap<String, Arc<Kernel>>>,
    /// The library that it is part of, which unloads it.
    library: Option<Arc<RawLibrary>>,
}

impl Module {
    /// Compiles and loads [PTX text](Image::ptx), with the default options.
    pub fn from_ptx(context: &Context, ptx: &str) -> CudaResult<Self> {
        Self::load(context, &Image::ptx(ptx)?, &JitOptions::new())
    }

    /// Loads an image, compiling any PTX that it needs. An error has the compiler's log in its
    /// message and its [`diagnostics`](CudaError::diagnostics). The driver may first wait for the
    /// kernels that are running.
    #[doc(
        alias = "cuModuleLoadData",
        alias = "cuModuleLoadDataEx",
        alias = "cuModuleLoadFatBinary"
    )]
    pub fn load(context: &Context, image: &Image, options: &JitOptions) -> CudaResult<Self> {
        Self::load_made_from(context, image, image, options)
    }

    /// Loads an image, and takes what is known of its kernels from the one that it was made from.
    pub(super) fn load_made_from(
        context: &Context,
        image: &Image,
        origin: &Image,
        options: &JitOptions,
    ) -> CudaResult<Self> {
        context.allocate(image.as_bytes().len(), "code", || {
            let mut jit = Jit::new(options)?;
            let (driver, mut raw) = (context.raw().enter_relaxed()?, ptr::null_mut());
            let (count, keys, values) = jit.as_raw();
            // SAFETY: an image is text with a NUL, or a whole binary that its maker vouched for.
            // The call writes the logs within their sizes, and a handle that is then ours alone.
            let load = || unsafe {
                call!(driver.cuModuleLoadDataEx(&mut raw, image.as_ptr(), count, keys, values))
            };
            let bytes = weigh(context, load).map_err(|error| error.with_log(jit.log()))?;
            let catalog = Arc::new(Catalog::of(origin));
            Ok(Self { log: jit.log(), ..Self::wrap(context, (raw, bytes), catalog, None) })
        })
    }

    /// Puts the log of an earlier stage of compiling before its own.
    pub(super) fn with_log(self, log: String) -> Self {
        Self { log: format!("{log}\n{}", self.log), ..self }
    }

    /// Takes over a module, to unload it when nothing needs it.
    ///
    /// # Safety
    ///
    /// `raw` is a module of `context`. No work is using it, and nothing else will use or unload it.
    pub unsafe fn from_raw(context: &Context, raw: CUmodule) -> Self {
        Self::wrap(context, (raw, 0), Arc::default(), None)
    }

    pub(super) fn wrap(
        context: &Context,
        (raw, bytes): (CUmodule, usize),
        catalog: Arc<Catalog>,
        library: Option<Arc<RawLibrary>>,
    ) -> Self {
        let loaded = Arc::new(Loaded {
            handle: Handle::new(raw),
            context: context.clone(),
            record: Record::default(),
            bytes,
            owned: AtomicBool::new(true),
            catalog,
            kernels: Mutex::default(),
            library,
        });
        Self { resource: loaded.clone(), loaded, log: String::new() }
    }

    /// Another handle of the same module.
    pub(super) fn share(&self) -> Self {
        let (loaded, resource) = (Arc::clone(&self.loaded), Arc::clone(&self.resource));
        Self { loaded, resource, log: self.log.clone() }
    }

    /// Hands the module to the caller, who must not unload it while its functions are in use. One
    /// from a [`KernelLibrary`](super::KernelLibrary) stays the library's.
    pub fn into_raw(self) -> CUmodule {
        self.loaded.owned.store(false, Relaxed);
        self.as_raw()
    }

    /// The driver's handle.
    pub fn as_raw(&self) -> CUmodule {
        self.loaded.handle.get()
    }

    /// The context that it is loaded in.
    pub fn context(&self) -> &Context {
        &self.loaded.context
    }

    /// The compiler's warnings and notes. There are none when the driver's own cache had the code.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        log::parse(&self.log)
    }

    /// The kernel with this symbol or C++ name, such as `scale`, `ops::sum<float>` or, to choose
    /// among overloads, `fill(int*, int)`. A namespace and a template's arguments can be left out
    /// where only one kernel fits. If none or several do, the error lists them.
    ///
    /// A kernel in a compressed fatbin, or in a module [from a handle](Self::from_raw), is found by
    /// its symbol only.
    #[doc(alias = "cuModuleGetFunction")]
    pub fn get_function(&self, name: &str) -> CudaResult<Function> {
        self.find_function(name, |driver, raw, symbol| {
            let symbol = c_name(symbol)?;
            // SAFETY: the module is alive, and the call reads a C string and writes one handle.
            unsafe { call!(driver.cuModuleGetFunction(raw, self.as_raw(), symbol.as_ptr())) }
        })
    }

    /// The kernel with this name, whose symbol `find` looks up the first time.
    pub(super) fn find_function(
        &self,
        name: &str,
        find: impl FnOnce(&Driver, &mut CUfunction, &str) -> CudaResult<()>,
    ) -> CudaResult<Function> {
        let driver = self.context().raw().enter_relaxed()?;
        let Loaded { catalog, kernels, .. } = &*self.loaded;
        let known = lock(kernels).get(name).cloned();
        let kernel = known.map(Ok).unwrap_or_else(|| {
            let (symbol, mut raw) = (catalog.symbol(name)?, ptr::null_mut());
            find(&driver, &mut raw, symbol).map_err(|error| catalog.not_found(error, name))?;
            let found = Kernel::inspect(&driver, raw, symbol, catalog.parameters(symbol))?;
            let mut kernels = lock(kernels);
            let named = kernels.entry(symbol.into()).or_insert(Arc::new(found)).named(name);
            Ok::<_, CudaError>(Arc::clone(kernels.entry(name.into()).or_insert(Arc::new(named))))
        })?;
        Ok(Function::new(kernel, Arc::clone(&self.resource)))
    }

    /// A view of a `__device__` or `__constant__` variable. From the first one on, each launch of
    /// the module's kernels counts as writing its variables, so they take turns across streams.
    #[doc(alias = "cuModuleGetGlobal")]
    pub fn global<T: Pod>(&self, name: &str) -> CudaResult<View<'_, T>> {
        let (driver, mut address, mut bytes) = (self.context().raw().enter_relaxed()?, 0, 0);
        let (module, c_name) = (self.as_raw(), c_name(name)?);
        // SAFETY: the module is alive, and the call reads a C string and writes two integers.
        unsafe {
            call!(driver.cuModuleGetGlobal_v2(&mut address, &mut bytes, module, c_name.as_ptr()))
        }
        .map_err(|error| not_found(error, "variable", name))?;
        self.loaded.record.count_every_use_as_a_write();
        let view = View::<u8>::borrowing(Span::new(&self.resource, address, bytes));
        view.into_cast().map_err(|error| error.during(format_args!("viewing `{name}`")))
    }

    /// As [`global`](Self::global), to write.
    pub fn global_mut<T: Pod>(&mut self, name: &str) -> CudaResult<ViewMut<'_, T>> {
        self.global(name).map(ViewMut::new)
    }
}

/// Runs a load, and gives the fall in the device's free memory: the driver has no other way to tell
/// a module's size. Others' allocations can blur it, which only moves the time of the unloading.
pub(super) fn weigh(context: &Context, load: impl FnOnce() -> CudaResult<()>) -> CudaResult<usize> {
    context.put_off().free_excess();
    let before = context.memory_info()?.free;
    load()?;
    Ok(context.memory_info().map_or(0, |after| before.saturating_sub(after.free)))
}

pub(super) fn c_name(name: &str) -> CudaResult<CString> {
    let Ok(c_name) = CString::new(name) else {
        refuse!(InvalidValue, "the name {name:?} has a NUL")
    };
    Ok(c_name)
}

pub(super) fn not_found(error: CudaError, what: &str, name: &str) -> CudaError {
    match error.driver_code() {
        Some(ErrorCode::NotFound) => {
            error.during(format_args!("the module has no {what} `{name}`"))
        }
        _ => error.during(format_args!("looking for the {what} `{name}`")),
    }
}

impl Resource for Loaded {
    fn context(&self) -> &Context {
        &self.context
    }

    fn record(&self) -> Located<'_> {
        (&self.record, 0)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let (module, cost) = (self.handle, Cost::Stall(self.bytes));
        let release = match self.library.take() {
            Some(library) => Release::dropping(cost, library),
            // SAFETY: the module is ours, and is retired behind its launches.
            None if *self.owned.get_mut() => Release::new(cost, move |driver| unsafe {
                call!(driver.cuModuleUnload(module.get()))
            }),
            None => return,
        };
        let (context, uses) = (self.context.clone(), self.record.last_uses());
        when_allowed(move || context.retire(uses, release));
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({:p} in {:?})", self.as_raw(), self.context())
    }
}
