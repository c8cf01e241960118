//! Which NVRTC compiles. It doesn't tell its patch number, and loading it to ask costs more than a
//! hit does, so it is known by its file.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};

use cuda_sys::Library;
use cuda_sys::nvrtc::{self, Table};

use super::entry::KeyBuilder;
use crate::device::SmVersion;
use crate::error::CudaResult;
use crate::util::lock;

/// For each architecture, the NVRTC that compiled for it last.
static LOADED: Mutex<BTreeMap<SmVersion, Loaded>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
struct Loaded {
    /// Where its code is in this process.
    address: usize,
    /// The file as it was when it was loaded, or `None` if that can't be told. An upgrade changes
    /// the file, and not the compiler in this process.
    file: Option<Identity>,
}

#[derive(Clone, PartialEq)]
struct Identity {
    path: PathBuf,
    bytes: u64,
    changed: Duration,
}

impl Identity {
    fn on_disk(SmVersion { major, minor }: SmVersion) -> Option<Self> {
        let path = fs::canonicalize(Library::Nvrtc.locate_for([major, minor])?).ok()?;
        let file = fs::metadata(&path).ok()?;
        let changed = file.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some(Self { path, bytes: file.len(), changed })
    }
}

/// Loads the NVRTC for an architecture, and the first time notes which one it is.
pub(super) fn load(architecture: SmVersion) -> CudaResult<&'static Table> {
    let nvrtc = nvrtc::table_for([architecture.major, architecture.minor])?;
    let (address, mut all) = (nvrtc.nvrtcVersion as usize, lock(&LOADED));
    let known = all.values().find(|loaded| loaded.address == address).cloned();
    // Other code may have loaded it long ago, from a file that has been replaced since.
    let file = || Identity::on_disk(architecture).filter(|file| is_mapped(&file.path, address));
    all.insert(architecture, known.unwrap_or_else(|| Loaded { address, file: file() }));
    Ok(nvrtc)
}

/// Adds the NVRTC that is loaded to a key, or else the one that would be, unless it is unknown.
pub(super) fn describe(key: &mut KeyBuilder, architecture: SmVersion) -> Result<(), &'static str> {
    let loaded = lock(&LOADED).get(&architecture).map(|loaded| loaded.file.clone());
    let file = loaded.unwrap_or_else(|| Identity::on_disk(architecture));
    let Identity { path, bytes, changed } = file.ok_or("NVRTC's file is gone or was replaced")?;
    key.add(path.as_os_str().as_encoded_bytes());
    key.add(format!("{bytes} {}", changed.as_nanos()));
    Ok(())
}

/// Whether the code at `address` is from the file that is at `path` now. Linux lists a mapped file
/// under its present name, with "(deleted)" after one that is gone. Windows can't overwrite one.
fn is_mapped(path: &Path, address: usize) -> bool {
    if !cfg!(target_os = "linux") {
        return true;
    }
    let file_at_address = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let [start, end] = [start, end].map(|number| usize::from_str_radix(number, 16).ok());
        (start?..end?).contains(&address).then_some(PathBuf::from(&line[line.find('/')?..]))
    };
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().find_map(file_at_address).is_some_and(|at| at == path)
}
