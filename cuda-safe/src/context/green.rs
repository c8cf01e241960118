//! Parts of a GPU's multiprocessors.
//!
//! The driver lets only one thread at a time have a green context current, so we never make one
//! current. Its streams belong to the primary context, whose memory, modules and events they use.
//! Up to CUDA 13.0 it also promises no locking within one, so a [`Share`] has a lock for that.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::{fmt, ptr};

use cuda_sys::{
    CUdevResource, CUdevResourceType, CUgreenCtx, CUgreenCtx_st, CUgreenCtxCreate_flags, CUstream,
    CUstream_flags, Driver,
};

use super::{Context, Cost, RawContext, Release};
use crate::error::{CudaResult, call, refuse};
use crate::runtime::{DriverVersion, driver_version, require, when_allowed};
use crate::util::{Handle, lock};

/// Some of a GPU's multiprocessors, for streams whose kernels run only there: a cheap handle to
/// clone and share. It needs CUDA 12.5.
///
/// Its streams are ordinary streams of the primary context, with the same buffers, kernels and
/// ordering. They keep it alive, as do the graphs captured on them. Dropping it doesn't wait: it
/// is destroyed at a [`Context::trim`] or at the context's end.
///
/// ```no_run
/// # use cuda_safe::{GreenContext, prelude::*};
/// let ctx = Context::primary(&Device::get(0)?)?;
/// let split = GreenContext::split(&ctx, 1, 16)?;
/// let urgent = split.parts[0].stream()?;
/// let bulk = split.rest.expect("more than 16 multiprocessors").stream()?;
/// # Ok::<(), CudaError>(())
/// ```
#[derive(Clone)]
#[doc(alias = "CUgreenCtx", alias = "cuGreenCtxDestroy")]
pub struct GreenContext(Arc<Part>);

/// What [`GreenContext::split`] gives. No two of these share a multiprocessor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GreenSplit {
    /// The parts that were asked for, all of one size.
    pub parts: Vec<GreenContext>,
    /// The multiprocessors left over, if any are.
    pub rest: Option<GreenContext>,
}

struct Part {
    raw: Arc<RawGreen>,
    share: Share,
    context: Context,
}

/// It holds no `Context`, so a free that waits for its work can keep it.
pub(crate) struct RawGreen {
    handle: Handle<CUgreenCtx_st>,
    context: Arc<RawContext>,
}

fn multiprocessors(resource: &CUdevResource) -> u32 {
    if resource.type_ != CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM {
        return 0;
    }
    // SAFETY: the type says which member of the union is set.
    unsafe { resource.__bindgen_anon_1.sm.smCount }
}

/// What the streams of one green context, ours or not, have in common.
#[derive(Clone)]
pub(crate) struct Share {
    pub(crate) multiprocessors: u32,
    calls: Option<Arc<Mutex<()>>>,
}

impl Share {
    fn new(green: CUgreenCtx, multiprocessors: u32) -> Self {
        static LOCKS: Mutex<Vec<(usize, Weak<Mutex<()>>)>> = Mutex::new(Vec::new());
        if driver_version().is_ok_and(|version| version > DriverVersion::new(13, 0)) {
            return Self { multiprocessors, calls: None };
        }
        let mut locks = lock(&LOCKS);
        let known =
            locks.iter().find_map(|(it, calls)| calls.upgrade().filter(|_| *it == green.addr()));
        let calls = known.unwrap_or_default();
        locks.retain(|(it, calls)| *it != green.addr() && calls.strong_count() > 0);
        locks.push((green.addr(), Arc::downgrade(&calls)));
        Self { multiprocessors, calls: Some(calls) }
    }

    /// # Safety
    ///
    /// The green context is alive.
    pub(crate) unsafe fn of(driver: &Driver, green: CUgreenCtx) -> CudaResult<Self> {
        let (mut resource, kind) =
            (CUdevResource::default(), CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM);
        let share = Self::new(green, 0);
        let alone = share.alone();
        // SAFETY: the call writes one resource.
        unsafe { call!(driver.cuGreenCtxGetDevResource(green, &mut resource, kind)) }?;
        drop(alone);
        Ok(Self { multiprocessors: multiprocessors(&resource), ..share })
    }

    /// Keeps other threads from the green context and its streams, where the driver needs that. It is
    /// the last lock to be taken, and is not held while the host waits for the GPU.
    #[inline(never)]
    pub(crate) fn alone(&self) -> Option<MutexGuard<'_, ()>> {
        self.calls.as_deref().map(lock)
    }
}

impl GreenContext {
    /// Divides the GPU of a primary context into `parts` of at least `each` multiprocessors, and
    /// the rest. The driver rounds `each` up: on an H100, to a multiple of 8.
    ///
    /// Every call divides the whole GPU, so the parts of two calls overlap. The context's other
    /// streams still use all of it.
    #[doc(alias = "cuDevSmResourceSplitByCount", alias = "cuGreenCtxCreate")]
    pub fn split(context: &Context, parts: u32, each: u32) -> CudaResult<GreenSplit> {
        require(DriverVersion::new(12, 5), "a green context")?;
        if !context.is_primary()? {
            refuse!(InvalidContext, "only a primary context can be split, and {context:?} isn't");
        }
        let (driver, device) = (context.raw().enter_relaxed()?, context.device());
        let (mut whole, mut rest) = (CUdevResource::default(), CUdevResource::default());
        let kind = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
        // SAFETY: the call writes one resource.
        unsafe { call!(driver.cuDeviceGetDevResource(device.as_raw(), &mut whole, kind)) }?;
        let all = multiprocessors(&whole);
        let doing = format!("splitting {all} multiprocessors into {parts} parts of {each}");
        if !parts.checked_mul(each).is_some_and(|sum| (1..=all).contains(&sum)) {
            refuse!(
                InvalidValue,
                "{doing}: the parts must add up to between 1 and {all} multiprocessors"
            );
        }
        let (mut groups, mut made) = (vec![CUdevResource::default(); parts as usize], parts);
        let first = groups.as_mut_ptr();
        // SAFETY: the call writes at most `made` groups, their number, and one resource more.
        unsafe {
            call!(driver.cuDevSmResourceSplitByCount(first, &mut made, &whole, &mut rest, 0, each))
        }
        .map_err(|error| error.during(&doing))?;
        if made < parts {
            refuse!(
                InvalidResourceConfiguration,
                "{doing}: this GPU's layout allows only {made} parts of that size"
            );
        }
        let create = |resource| Self::create(context, resource).map_err(|e| e.during(&doing));
        Ok(GreenSplit {
            parts: groups.iter_mut().map(create).collect::<CudaResult<_>>()?,
            rest: (multiprocessors(&rest) > 0).then(|| create(&mut rest)).transpose()?,
        })
    }

    fn create(context: &Context, resource: &mut CUdevResource) -> CudaResult<Self> {
        let (driver, device) = (context.raw().enter_relaxed()?, context.device().as_raw());
        let (mut descriptor, mut raw) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the call reads one resource and writes one handle, which needs no freeing.
        unsafe { call!(driver.cuDevResourceGenerateDesc(&mut descriptor, resource, 1)) }?;
        // CUDA 12 takes no other flag value.
        let flags = CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM.0;
        // SAFETY: the call writes one handle, which the `RawGreen` takes over.
        context.reclaiming(|| unsafe {
            call!(driver.cuGreenCtxCreate(&mut raw, descriptor, device, flags))
        })?;
        let share = Share::new(raw, multiprocessors(resource));
        let raw = RawGreen { handle: Handle::new(raw), context: Arc::clone(context.raw()) };
        Ok(Self(Arc::new(Part { raw: Arc::new(raw), share, context: context.clone() })))
    }

    /// A new stream, which the caller destroys before it drops the green context's handle.
    pub(crate) fn create_stream(&self, priority: i32) -> CudaResult<(CUstream, Arc<RawGreen>)> {
        let (driver, mut raw) = (self.context().raw().enter_relaxed()?, ptr::null_mut());
        let (_in_use, flags) = (self.0.share.alone(), CUstream_flags::CU_STREAM_NON_BLOCKING.0);
        // SAFETY: the lock keeps the green context to this thread, and the call writes one handle.
        unsafe { call!(driver.cuGreenCtxStreamCreate(&mut raw, self.as_raw(), flags, priority)) }?;
        Ok((raw, Arc::clone(&self.0.raw)))
    }

    /// The number of its multiprocessors.
    pub fn multiprocessors(&self) -> u32 {
        self.0.share.multiprocessors
    }

    pub(crate) fn share(&self) -> &Share {
        &self.0.share
    }

    /// The primary context that it is a part of.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The driver's handle, which only one thread may use at a time.
    pub fn as_raw(&self) -> CUgreenCtx {
        self.0.raw.handle.get()
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        // The driver doesn't promise that destroying one leaves other work running.
        let release = Release::dropping(Cost::Stall(0), Arc::clone(&self.raw));
        let put_off = Arc::clone(self.context.put_off());
        when_allowed(move || _ = put_off.release(release));
    }
}

impl Drop for RawGreen {
    fn drop(&mut self) {
        let green = self.handle;
        // SAFETY: it is ours, and its streams and their work hold `self`.
        self.context.on_drop("destroying a green context", move |driver| unsafe {
            call!(driver.cuGreenCtxDestroy(green.get()))
        });
    }
}

impl fmt::Debug for GreenContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "GreenContext({} multiprocessors of {:?})",
            self.multiprocessors(),
            self.context()
        )
    }
}
