//! Finds the driver's library and holds the process's one table.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::{env, mem};

use libloading::Library;

use crate::library::loaded;
use crate::{Attempt, CUresult, Driver, DriverLoadError};

const OLDEST: i32 = 11020;

/// Where WSL, container runtimes and distributions put the driver, below the root.
const FOLDERS: [&str; 7] = [
    "usr/lib/wsl/lib",
    "usr/local/nvidia/lib64",
    "usr/local/nvidia/lib",
    "run/opengl-driver/lib",
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib64",
];

static DRIVER: OnceLock<Result<Driver, DriverLoadError>> = OnceLock::new();

/// The process's driver. The first call [`load`]s it, and every call gives that outcome.
#[inline]
pub fn driver() -> Result<&'static Driver, DriverLoadError> {
    DRIVER.get_or_init(load).as_ref().map_err(Clone::clone)
}

/// The process's driver, if it has one yet.
pub(crate) fn chosen() -> Option<&'static Driver> {
    DRIVER.get()?.as_ref().ok()
}

/// Makes `table` the process's driver. Returns `false`, and changes nothing, once [`driver`] or
/// `install` has been called.
///
/// # Safety
///
/// Safe wrappers trust the table: its functions must keep the driver's contracts.
#[must_use]
pub unsafe fn install(table: Driver) -> bool {
    DRIVER.set(Ok(table)).is_ok()
}

/// Searches for the driver without making it the process's. Most callers want [`driver`].
///
/// If `CUDA_SAFE_DRIVER` is set, it is the only path tried. Otherwise the order is `libcuda.so.1`
/// and `libcuda.so` by the system's rules, then `libcuda.so.1` in each folder of
/// `LD_LIBRARY_PATH`, and in those of WSL, containers and distributions; on Windows, `nvcuda.dll`.
/// The toolkit's stub is passed over. With the feature `link` there is no search: the library
/// that the program was linked to is used, and a variable that names another is
/// [an error](DriverLoadError::Linked).
pub fn load() -> Result<Driver, DriverLoadError> {
    if cfg!(target_vendor = "apple") {
        return Err(DriverLoadError::UnsupportedPlatform);
    }
    #[cfg(all(feature = "link", not(target_vendor = "apple")))]
    keep_linked();
    let name = PathBuf::from(if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" });
    let chosen = env::var_os("CUDA_SAFE_DRIVER").filter(|path| !path.is_empty());
    search(match chosen {
        // A second driver would give handles that mean nothing to those who call the linked one.
        Some(path) if cfg!(feature = "link") && loaded(&path) != loaded(&name) => {
            return Err(DriverLoadError::Linked {
                path: path.into(),
                linked: loaded(&name).unwrap_or(name),
            });
        }
        // Opening a library by the name that it is already loaded under gives that library.
        _ if cfg!(feature = "link") => vec![name],
        Some(path) => vec![path.into()],
        None if cfg!(windows) => vec![name],
        None => [name, "libcuda.so".into()].into_iter().chain(paths(Path::new("/"))).collect(),
    })
}

/// Names one function, so that the linker keeps the library. The others are looked up at run
/// time, since naming them would stop the program from starting on an older driver.
#[cfg(all(feature = "link", not(target_vendor = "apple")))]
fn keep_linked() {
    #[link(name = "cuda")]
    unsafe extern "C" {
        fn cuInit(flags: std::ffi::c_uint) -> CUresult;
    }
    std::hint::black_box(cuInit as *const ());
}

/// A stub early in `LD_LIBRARY_PATH` hides a driver later in it, so those folders come again.
fn paths(root: &Path) -> Vec<PathBuf> {
    let listed = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    env::split_paths(&listed)
        .filter(|folder| folder.is_absolute() && folder.join("libcuda.so.1").exists())
        .chain(FOLDERS.map(|folder| root.join(folder)))
        .map(|folder| folder.join("libcuda.so.1"))
        .collect()
}

fn search(candidates: Vec<PathBuf>) -> Result<Driver, DriverLoadError> {
    let (mut tried, mut unusable) = (Vec::new(), None);
    for path in candidates {
        match open(&path) {
            Err(reason) => tried.push(Attempt { path, reason }),
            Ok(Found::Stub) => _ = unusable.get_or_insert(DriverLoadError::Stub { path }),
            Ok(Found::Old(version)) => unusable = Some(DriverLoadError::TooOld { path, version }),
            Ok(Found::Driver(table)) => return Ok(*table),
        }
    }
    Err(unusable.unwrap_or(DriverLoadError::NotFound { tried }))
}

enum Found {
    Driver(Box<Driver>),
    Old(i32),
    Stub,
}

fn open(path: &Path) -> Result<Found, String> {
    // SAFETY: the driver's initialisers have no preconditions, and a library that goes by its
    // name is trusted as the system's loader would trust it.
    let library = unsafe { Library::new(path) }.map_err(|error| error.to_string())?;
    // SAFETY: the addresses are the library's own, and it stays loaded if the table is returned.
    let table = unsafe {
        Driver::resolve(|name| NonNull::new(*library.get::<*mut c_void>(name.as_bytes()).ok()?))
    };
    if table.cuInit.is_none() || table.cuDriverGetVersion.is_none() {
        return Err("loaded, but it is not a CUDA driver".into());
    }
    let mut version = 0;
    // SAFETY: this call needs no `cuInit`, and writes one integer.
    let found = match unsafe { table.cuDriverGetVersion(&mut version) } {
        // The stub is closed, or other libraries would find it under the driver's name.
        CUresult::CUDA_ERROR_STUB_LIBRARY => return Ok(Found::Stub),
        CUresult::CUDA_SUCCESS if version < OLDEST => Ok(Found::Old(version)),
        CUresult::CUDA_SUCCESS => Ok(Found::Driver(Box::new(table))),
        status => Err(format!("cuDriverGetVersion returned {}", status.0)),
    };
    mem::forget(library);
    found
}
