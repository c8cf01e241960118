//! The machine to pose as, and its installation.

use cuda_sys::{CUresult, Driver};

use crate::{entry, table};

/// The machine to simulate. The default is one H100-like device under a CUDA 13.0 driver.
#[derive(Clone, Debug)]
#[must_use = "nothing is simulated until `install` is called"]
pub struct Simulator {
    pub(crate) devices: usize,
    pub(crate) links: fn(usize, usize) -> Option<u32>,
    pub(crate) version: i32,
    pub(crate) memory_pools: bool,
    pub(crate) concurrent_managed_access: bool,
    pub(crate) mig: bool,
    pub(crate) memory: usize,
    interpose: fn(Driver) -> Driver,
}

impl Default for Simulator {
    fn default() -> Self {
        Self {
            devices: 1,
            links: |_, _| Some(0),
            version: 13000,
            memory_pools: true,
            concurrent_managed_access: true,
            mig: false,
            memory: 8 << 30,
            interpose: |table| table,
        }
    }
}

impl Simulator {
    /// The default machine.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many devices to show. With none, `cuInit` fails with `CUDA_ERROR_NO_DEVICE`.
    pub fn devices(self, devices: usize) -> Self {
        Self { devices, ..self }
    }

    /// The rank of the link from one device to another's memory, with 0 the best, or `None` where
    /// there is no access. By default all have rank 0.
    pub fn links(self, links: fn(usize, usize) -> Option<u32>) -> Self {
        Self { links, ..self }
    }

    /// The release to pose as: 11020 is CUDA 11.2. Newer functions are missing from the table, and
    /// newer attributes, struct fields and PTX versions are refused.
    pub fn driver_version(self, version: i32) -> Self {
        Self { version, ..self }
    }

    /// Whether the devices have stream-ordered allocation, which some virtual GPUs lack.
    pub fn memory_pools(self, memory_pools: bool) -> Self {
        Self { memory_pools, ..self }
    }

    /// Whether the host may use managed memory while a device is busy, which it can't on Windows.
    /// Without that, prefetches and advice that names a device fail.
    pub fn concurrent_managed_access(self, concurrent_managed_access: bool) -> Self {
        Self { concurrent_managed_access, ..self }
    }

    /// Whether each device is a MIG instance, with an identity apart from its GPU's.
    pub fn mig(self, mig: bool) -> Self {
        Self { mig, ..self }
    }

    /// The bytes of each device, 8 GiB by default. The host pays only for those that are touched.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Installs what `interpose` makes of its table, such as one that traces or counts calls.
    ///
    /// # Safety
    ///
    /// As for [`cuda_sys::install`]. `interpose` itself calls none of the functions.
    pub unsafe fn interpose(self, interpose: fn(Driver) -> Driver) -> Self {
        Self { interpose, ..self }
    }

    /// Makes the simulator this process's driver, for good.
    ///
    /// # Panics
    ///
    /// If the process has already loaded, failed to load or installed a driver.
    pub fn install(self) {
        // Held throughout, so that no call arrives before the machine exists.
        let mut state = entry::lock();
        // SAFETY: the table's functions touch only the memory that the driver's would.
        let installed = unsafe { cuda_sys::install((self.interpose)(table::build(self.version))) };
        assert!(
            installed,
            "this process has already chosen its CUDA driver: \
             install the simulator once, before the first CUDA call"
        );
        state.machine = self;
        state.add_devices();
        entry::watch_for_forks();
    }
}

/// Why the real driver can't be used here, or `None` if it loads and has a GPU.
///
/// This doesn't choose the process's driver, so the simulator can still be installed afterwards.
pub fn gpu_absence() -> Option<String> {
    let driver = match cuda_sys::load() {
        Ok(driver) => driver,
        Err(error) => return Some(error.to_string()),
    };
    let mut count = 0;
    // SAFETY: zero is the only flag value, and the count is written to a live integer.
    let (call, status) = unsafe {
        match driver.cuInit(0) {
            CUresult::CUDA_SUCCESS => ("cuDeviceGetCount", driver.cuDeviceGetCount(&mut count)),
            status => ("cuInit", status),
        }
    };
    match status {
        CUresult::CUDA_SUCCESS => (count == 0).then(|| "the driver shows no device".into()),
        _ => Some(format!("{call} returned {}", crate::status::name(status))),
    }
}
