//! A kernel, and what is looked up about it once.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Acquire, Ordering::Release};
use std::sync::{Arc, Mutex, OnceLock};

use cuda_sys::{CUfunc_st, CUfunction, CUresult, Driver};

use super::catalog::Parameters;
use super::options::Abilities;
use crate::context::{CacheConfig, Context};
use crate::error::{CudaResult, call, check};
use crate::order::{Access, Resource, Use};
use crate::runtime::DriverVersion;
use crate::runtime::require;
use crate::util::{Handle, driver_enum, lock};

driver_enum! {
    /// A number that describes a kernel.
    #[doc(alias = "CUfunction_attribute")]
    FunctionAttribute: CUfunction_attribute {
        /// The most threads that a block of it can have.
        MaxThreadsPerBlock = CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
        /// Bytes of shared memory that it declares.
        SharedSizeBytes = CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
        /// Bytes of constant memory that it uses.
        ConstSizeBytes = CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES,
        /// Bytes of local memory for each thread.
        LocalSizeBytes = CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
        /// Registers for each thread.
        NumRegs = CU_FUNC_ATTRIBUTE_NUM_REGS,
        /// The architecture that its PTX was for: 90 is `sm_90`.
        PtxVersion = CU_FUNC_ATTRIBUTE_PTX_VERSION,
        /// The architecture that its machine code is for.
        BinaryVersion = CU_FUNC_ATTRIBUTE_BINARY_VERSION,
        /// Flag: it was compiled to cache global loads in L1.
        CacheModeCa = CU_FUNC_ATTRIBUTE_CACHE_MODE_CA,
        /// Bytes of dynamic shared memory that it may have. It can be set, and a launch that needs
        /// more raises it.
        MaxDynamicSharedSizeBytes = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        /// The percentage of L1 that it would like as shared memory, or -1. It can be set.
        PreferredSharedMemoryCarveout = CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
        /// The `x` of the cluster that it was compiled for, or 0. Since CUDA 11.8.
        RequiredClusterWidth = CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
        /// The `y` of that cluster, or 0. Since CUDA 11.8.
        RequiredClusterHeight = CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
        /// The `z` of that cluster, or 0. Since CUDA 11.8.
        RequiredClusterDepth = CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
        /// Flag: a cluster may have over 8 blocks. It can be set. Since CUDA 11.8.
        NonPortableClusterSizeAllowed = CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
        /// Flag: it can be launched only in clusters. Since CUDA 11.8.
        ClusterSizeMustBeSet = CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET,
    }
}

impl FunctionAttribute {
    fn ensure_known(self) -> CudaResult<()> {
        match self {
            Self::ClusterSizeMustBeSet
            | Self::RequiredClusterWidth
            | Self::RequiredClusterHeight
            | Self::RequiredClusterDepth
            | Self::NonPortableClusterSizeAllowed => {
                require(DriverVersion::new(11, 8), format_args!("the attribute {self:?}"))
            }
            _ => Ok(()),
        }
    }
}

/// A kernel, to [launch](crate::Stream::launch): a cheap handle to clone and share.
#[derive(Clone)]
#[doc(alias = "CUfunction")]
pub struct Function {
    kernel: Arc<Kernel>,
    module: Arc<dyn Resource>,
}

/// A kernel under one of its names.
#[derive(Clone)]
pub(super) struct Kernel {
    handle: Handle<CUfunc_st>,
    name: String,
    parameters: Parameters,
    settings: Arc<Settings>,
    abilities: OnceLock<Abilities>,
}

/// What all the names of a kernel share.
struct Settings {
    /// The driver's `MaxDynamicSharedSizeBytes`, changed under `changing`.
    dynamic_shared: AtomicU32,
    changing: Mutex<()>,
}

impl Kernel {
    /// `known` is what its image tells.
    pub(super) fn inspect(
        driver: &Driver,
        raw: CUfunction,
        symbol: &str,
        known: Parameters,
    ) -> CudaResult<Self> {
        let dynamic_shared = attribute(driver, raw, FunctionAttribute::MaxDynamicSharedSizeBytes)?;
        let dynamic_shared = AtomicU32::new(dynamic_shared as u32);
        let sizes = parameter_sizes(driver, raw)?.or(known.sizes);
        // An `extern "C"` name can look like a mangled one.
        let fits = |types: &Vec<_>| sizes.as_ref().is_none_or(|sizes| sizes.len() == types.len());
        Ok(Self {
            handle: Handle::new(raw),
            name: symbol.into(),
            parameters: Parameters { types: known.types.filter(fits), sizes },
            settings: Arc::new(Settings { dynamic_shared, changing: Mutex::default() }),
            abilities: OnceLock::new(),
        })
    }

    pub(super) fn named(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }
}

fn parameter_sizes(driver: &Driver, raw: CUfunction) -> CudaResult<Option<Vec<usize>>> {
    let mut sizes = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the function is alive, and the call writes two integers.
        match unsafe { driver.cuFuncGetParamInfo(raw, sizes.len(), &mut offset, &mut size) } {
            CUresult::CUDA_ERROR_INVALID_VALUE => return Ok(Some(sizes)),
            CUresult::CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER => return Ok(None),
            status => check(status, "cuFuncGetParamInfo").map(|()| sizes.push(size))?,
        }
    }
}

fn attribute(driver: &Driver, raw: CUfunction, attribute: FunctionAttribute) -> CudaResult<i32> {
    let mut value = 0;
    // SAFETY: the function is alive, and the call writes one integer.
    unsafe { call!(driver.cuFuncGetAttribute(&mut value, attribute.into(), raw)) }?;
    Ok(value)
}

impl Function {
    pub(super) fn new(kernel: Arc<Kernel>, module: Arc<dyn Resource>) -> Self {
        Self { kernel, module }
    }

    /// The name that it was found by.
    pub fn name(&self) -> &str {
        &self.kernel.name
    }

    /// The driver's handle.
    #[inline]
    pub fn as_raw(&self) -> CUfunction {
        self.kernel.handle.get()
    }

    /// The context that it is loaded in.
    pub fn context(&self) -> &Context {
        self.module.context()
    }

    /// The size of each parameter in bytes. Drivers before CUDA 12.4 can't tell, so on those it is
    /// known only for a kernel that was loaded from PTX text.
    #[doc(alias = "cuFuncGetParamInfo")]
    #[inline]
    pub fn parameter_sizes(&self) -> Option<&[usize]> {
        self.kernel.parameters.sizes.as_deref()
    }

    /// The C++ type of each parameter, such as `float const*` or `unsigned long`, with typedefs
    /// resolved and without a `const` or `__restrict__` on the parameter itself.
    ///
    /// It is known for a kernel that a `PtxCache` compiled from CUDA C++, and for any kernel whose
    /// name is mangled. Unless `CudaSource::instantiate` asked for a template's instance, a type such
    /// as `typename Traits<T>::Sum` is not resolved, and a pack such as `const T *...` gives `None`.
    pub fn parameter_types(&self) -> Option<&[String]> {
        self.kernel.parameters.types.as_deref()
    }

    /// One of the numbers that describe it.
    #[doc(alias = "cuFuncGetAttribute")]
    pub fn attribute(&self, which: FunctionAttribute) -> CudaResult<i32> {
        which.ensure_known()?;
        attribute(&*self.context().raw().enter_relaxed()?, self.as_raw(), which)
    }

    /// Sets one of the attributes that can be set, for every handle of this kernel.
    #[doc(alias = "cuFuncSetAttribute")]
    pub fn set_attribute(&self, which: FunctionAttribute, value: i32) -> CudaResult<()> {
        which.ensure_known()?;
        self.set_attribute_if(which, value, || true)
    }

    /// Sets how it would like L1 and shared memory to be divided.
    #[doc(alias = "cuFuncSetCacheConfig")]
    pub fn set_cache_config(&self, config: CacheConfig) -> CudaResult<()> {
        let driver = self.context().raw().enter_relaxed()?;
        // SAFETY: the function is alive.
        unsafe { call!(driver.cuFuncSetCacheConfig(self.as_raw(), config.into())) }
    }

    /// Opts in to `bytes` of dynamic shared memory, if that is more than it may have now.
    #[inline]
    pub(super) fn allow_shared(&self, bytes: usize) -> CudaResult<()> {
        let needed = || bytes > self.kernel.settings.dynamic_shared.load(Acquire) as usize;
        if !needed() {
            return Ok(());
        }
        let bytes = bytes.try_into().unwrap_or(i32::MAX);
        self.set_attribute_if(FunctionAttribute::MaxDynamicSharedSizeBytes, bytes, needed)
    }

    /// What its device offers a launch.
    pub(super) fn abilities(&self) -> CudaResult<Abilities> {
        if let Some(known) = self.kernel.abilities.get() {
            return Ok(*known);
        }
        let found = Abilities::of(self.context().device())?;
        Ok(*self.kernel.abilities.get_or_init(|| found))
    }

    /// The use that a launch makes of its module.
    #[inline]
    pub(super) fn module_use(&self) -> Use<'_> {
        Use::whole(&self.module, Access::Read)
    }

    #[cold]
    fn set_attribute_if(
        &self,
        which: FunctionAttribute,
        value: i32,
        still_wanted: impl FnOnce() -> bool,
    ) -> CudaResult<()> {
        let driver = self.context().raw().enter_relaxed()?;
        let _changing = lock(&self.kernel.settings.changing);
        if still_wanted() {
            // SAFETY: the function is alive, and the driver checks the value.
            unsafe { call!(driver.cuFuncSetAttribute(self.as_raw(), which.into(), value)) }
                .map_err(|error| {
                    error.during(format_args!("setting {which:?} of `{}` to {value}", self.name()))
                })?;
            if which == FunctionAttribute::MaxDynamicSharedSizeBytes {
                self.kernel.settings.dynamic_shared.store(value.max(0) as u32, Release);
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Function({} in {:?})", self.name(), self.context())
    }
}
