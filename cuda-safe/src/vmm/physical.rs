//! Memory that has no address of its own.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cuda_sys::{
    CUdeviceptr, CUmemAllocationHandleType, CUmemAllocationProp, CUmemGenericAllocationHandle,
};

use super::some_pages;
use crate::context::ledger::{Entry, MemoryKind};
use crate::context::{Context, RawContext};
use crate::device::{Device, host_memory};
use crate::error::{CudaResult, call};
use crate::order::Record;
use crate::runtime::DriverVersion;
use crate::runtime::require;

/// A piece of a GPU's memory, to [map](super::VirtualAddressRange::map) at addresses of your choice.
///
/// Its mappings keep it alive, and uses through any of them are ordered with each other. Its
/// first contents are unspecified.
#[doc(alias = "CUmemGenericAllocationHandle", alias = "cuMemRelease")]
pub struct PhysicalMemoryHandle {
    pub(super) physical: Arc<Physical>,
    context: Context,
    pub(super) device: Device,
    pub(super) host_node: Option<u32>,
}

// No panic leaves its state half changed.
impl UnwindSafe for PhysicalMemoryHandle {}
impl RefUnwindSafe for PhysicalMemoryHandle {}

/// Where a [`PhysicalMemoryHandle`] is made, and what may be done with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct PhysicalOptions {
    shareable: bool,
    host_node: Option<u32>,
}

/// It holds no `Context`, so a retired mapping can keep it.
pub(super) struct Physical {
    pub(super) raw: CUmemGenericAllocationHandle,
    pub(super) bytes: usize,
    pub(super) record: Record,
    /// The `Mapping`s of it that are alive.
    pub(super) mappings: AtomicUsize,
    /// The mapping that has its [registration](super::registration).
    pub(super) registered_at: Mutex<Option<CUdeviceptr>>,
    context: Arc<RawContext>,
    owned: AtomicBool,
    _entry: Entry,
}

impl PhysicalOptions {
    /// On the context's GPU, for this process alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// It can be [exported](PhysicalMemoryHandle::export) to another process.
    #[cfg(unix)]
    pub fn shareable(self) -> Self {
        Self { shareable: true, ..self }
    }

    /// It is the host's memory, on this NUMA node, which the GPU reaches over the link. It needs
    /// CUDA 12.2. [`HostNumaId`](crate::DeviceAttribute::HostNumaId) is a GPU's nearest node.
    pub fn on_host(self, numa_node: u32) -> Self {
        Self { host_node: Some(numa_node), ..self }
    }

    /// The page size of such memory: its size is a multiple of it.
    pub fn granularity(self, device: &Device) -> CudaResult<usize> {
        if self.host_node.is_some() {
            require(DriverVersion::new(12, 2), "a physical handle on the host")?;
        }
        device.page_of(&self.properties(device))
    }

    fn properties(self, device: &Device) -> CUmemAllocationProp {
        CUmemAllocationProp {
            requestedHandleTypes: match self.shareable {
                true => CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                false => CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            },
            ..self.host_node.map_or_else(|| device.private_memory(), host_memory)
        }
    }
}

impl Physical {
    /// One attempt at a whole number of pages.
    pub(super) fn create(
        context: &Context,
        bytes: usize,
        options: PhysicalOptions,
    ) -> CudaResult<Self> {
        let (driver, mut raw) = (context.raw().enter_relaxed()?, 0);
        // SAFETY: the call writes one handle, of memory that is then ours alone.
        unsafe {
            call!(driver.cuMemCreate(&mut raw, bytes, &options.properties(&context.device()), 0))
        }?;
        Ok(Self::own(context, raw, bytes))
    }

    fn own(context: &Context, raw: CUmemGenericAllocationHandle, bytes: usize) -> Self {
        let (record, owned) = (Record::default(), AtomicBool::new(true));
        let _entry = Entry::new(context, MemoryKind::Physical, 0, bytes);
        Self {
            raw,
            bytes,
            record,
            mappings: AtomicUsize::new(0),
            registered_at: Mutex::default(),
            context: Arc::clone(context.raw()),
            owned,
            _entry,
        }
    }
}

impl PhysicalMemoryHandle {
    /// The page size on a device: every size and offset is a multiple of it.
    #[doc(alias = "cuMemGetAllocationGranularity")]
    pub fn granularity(device: &Device) -> CudaResult<usize> {
        PhysicalOptions::new().granularity(device)
    }

    /// `bytes` of the context's GPU: a multiple of the [granularity](Self::granularity).
    #[doc(alias = "cuMemCreate")]
    pub fn new(context: &Context, bytes: usize) -> CudaResult<Self> {
        Self::with_options(context, bytes, PhysicalOptions::new())
    }

    /// As [`new`](Self::new), to share or on the host.
    pub fn with_options(
        context: &Context,
        bytes: usize,
        options: PhysicalOptions,
    ) -> CudaResult<Self> {
        let page = match options == PhysicalOptions::new() {
            true => context.raw().page(),
            false => options.granularity(&context.device()),
        }?;
        some_pages("a physical handle", bytes, page)?;
        if options.host_node.is_none() {
            context.ensure_fits(bytes, "physical memory")?;
        }
        let physical = context
            .allocate(bytes, "physical memory", || Physical::create(context, bytes, options))?;
        Ok(Self { host_node: options.host_node, ..Self::of(context, physical) })
    }

    fn of(context: &Context, physical: Physical) -> Self {
        let (physical, device) = (Arc::new(physical), context.device());
        Self { physical, context: context.clone(), device, host_node: None }
    }

    /// Takes over a handle, to release it when nothing needs it.
    ///
    /// # Safety
    ///
    /// `raw` is a handle of `bytes` bytes on the context's GPU. Nothing else will release it, or
    /// use its memory.
    pub unsafe fn from_raw(
        context: &Context,
        raw: CUmemGenericAllocationHandle,
        bytes: usize,
    ) -> Self {
        Self::of(context, Physical::own(context, raw, bytes))
    }

    /// Hands the duty to release the handle to the caller. The driver keeps the memory for the
    /// mappings that are left.
    pub fn into_raw(self) -> CUmemGenericAllocationHandle {
        self.physical.owned.store(false, Relaxed);
        self.as_raw()
    }

    /// The driver's handle.
    pub fn as_raw(&self) -> CUmemGenericAllocationHandle {
        self.physical.raw
    }

    /// The context that it was made in.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.physical.bytes
    }

    /// The GPU that it is on or, if it is the host's, the one that it was made for.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The NUMA node that it is on, if it is the host's memory.
    pub fn host_node(&self) -> Option<u32> {
        self.host_node
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        if *self.owned.get_mut() {
            let raw = self.raw;
            // SAFETY: the handle is ours, and every mapping of it holds `self`.
            self.context.on_drop("releasing physical memory", move |driver| unsafe {
                call!(driver.cuMemRelease(raw))
            });
        }
    }
}

impl fmt::Debug for PhysicalMemoryHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "PhysicalMemoryHandle({} bytes on device {})",
            self.size(),
            self.device().ordinal()
        )
    }
}
