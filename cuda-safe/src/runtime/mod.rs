//! The process: loading the driver, its version, forks, our threads, and drops that are put off.

mod crew;
mod drops;
mod lookup;
mod poison;
mod wake;
mod workers;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cuda_sys::Driver;

pub(crate) use crew::with_help;
pub(crate) use drops::{DeferDrops, Restriction, quietly, when_allowed};
pub use lookup::driver_function;
pub(crate) use poison::ensure_unpoisoned;
#[cfg(feature = "nccl")]
pub(crate) use poison::{before_each_result, set_poison};
pub(crate) use wake::{End, LINGER, Signal};
pub(crate) use workers::{DROPS, FREES, Job, WATCHES, Worker, in_callback};

use crate::error::{CudaResult, call, refuse};

static INITIALISED: OnceLock<(&'static Driver, DriverVersion)> = OnceLock::new();
static FORKED: AtomicBool = AtomicBool::new(false);
static CHECKS_LAUNCHES: AtomicBool = AtomicBool::new(false);
static HAS_LAUNCH_EX: AtomicBool = AtomicBool::new(false);

/// The newest CUDA release that a driver supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DriverVersion {
    /// The 12 of 12.4.
    pub major: u32,
    /// The 4 of 12.4.
    pub minor: u32,
}

impl DriverVersion {
    /// A version to compare with.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }
}

impl std::fmt::Display for DriverVersion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Loads and initialises the driver. Other functions do so as they need; call this to learn early
/// whether there is a GPU.
#[doc(alias = "cuInit")]
pub fn init() -> CudaResult<()> {
    driver().map(drop)
}

/// The newest CUDA release that the driver supports. It needs a driver, but no GPU.
#[doc(alias = "cuDriverGetVersion")]
pub fn driver_version() -> CudaResult<DriverVersion> {
    if let Some((_, version)) = INITIALISED.get() {
        return Ok(*version);
    }
    let (driver, mut version) = (cuda_sys::driver()?, 0);
    // SAFETY: the call writes one integer.
    unsafe { call!(driver.cuDriverGetVersion(&mut version)) }?;
    Ok(DriverVersion::new(version as u32 / 1000, version as u32 % 1000 / 10))
}

/// Refuses `what` on a driver older than `needed`.
pub(crate) fn require(needed: DriverVersion, what: impl std::fmt::Display) -> CudaResult<()> {
    let version = driver_version()?;
    if version < needed {
        refuse!(
            CallRequiresNewerDriver,
            "{what} needs CUDA {needed}, and this driver has {version}. Update NVIDIA's driver"
        );
    }
    Ok(())
}

/// The initialised driver.
pub(crate) fn driver() -> CudaResult<&'static Driver> {
    ensure_usable()?;
    if let Some((driver, _)) = INITIALISED.get() {
        return Ok(driver);
    }
    let (driver, version) = (cuda_sys::driver()?, driver_version()?);
    // SAFETY: zero is the only flag value, and the call may be repeated from any thread.
    unsafe { call!(driver.cuInit(0)) }?;
    INITIALISED.get_or_init(|| {
        #[cfg(unix)]
        watch_for_fork();
        let checks = std::env::var_os("CUDA_SAFE_CHECK_LAUNCHES");
        CHECKS_LAUNCHES
            .store(checks.is_some_and(|value| value != "0" && !value.is_empty()), Relaxed);
        HAS_LAUNCH_EX.store(version >= DriverVersion::new(11, 8), Relaxed);
        (driver, version)
    });
    Ok(driver)
}

#[cfg(unix)]
fn watch_for_fork() {
    extern "C" fn in_child() {
        FORKED.store(true, Relaxed);
    }
    // SAFETY: the hook only stores to an atomic, which the child of a fork may do.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

#[inline]
pub(crate) fn is_forked() -> bool {
    FORKED.load(Relaxed)
}

#[inline]
pub(crate) fn checks_launches() -> bool {
    CHECKS_LAUNCHES.load(Relaxed)
}

/// Drivers export `cuLaunchKernelEx` from 11.6, but its layout was published only with 11.8.
#[inline]
pub(crate) fn has_launch_ex() -> bool {
    HAS_LAUNCH_EX.load(Relaxed)
}

/// Comes before any lock is taken: in a forked child, a lock's holder may be gone.
#[inline]
pub(crate) fn ensure_usable() -> CudaResult<()> {
    #[cold]
    fn refusal() -> CudaResult<()> {
        if is_forked() {
            refuse!(
                NotInitialized,
                "CUDA can't be used in the child of a fork once the parent has used it: start the \
                 child with exec, or fork first"
            );
        }
        refuse!(
            NotPermitted,
            "cuda-safe can't be called from a host function, or from inside work that it is queuing"
        );
    }
    if is_forked() || drops::is_restricted() { refusal() } else { Ok(()) }
}
