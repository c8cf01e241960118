//! Which NVRTC compiles. It doesn't tell its patch number, and loading it to ask costs more than a
//! hit does, so it is known by its file.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, UNIX_EPOCH};

use cuda_sys::Library;
use cuda_sys::nvrtc::{self, Table};

use super::entry::KeyBuilder;
use crate::error::CudaResult;

/// The file as it was when it was loaded, or `None` if that can't be told. An upgrade changes the
/// file, and not the compiler in this process.
static LOADED: OnceLock<Option<Identity>> = OnceLock::new();

#[derive(Clone, PartialEq)]
struct Identity {
    path: PathBuf,
    bytes: u64,
    changed: Duration,
}

impl Identity {
    fn on_disk() -> Option<Self> {
        let path = fs::canonicalize(Library::Nvrtc.locate()?).ok()?;
        let file = fs::metadata(&path).ok()?;
        let changed = file.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some(Self { path, bytes: file.len(), changed })
    }
}

/// Loads NVRTC, and the first time notes which one it is.
pub(super) fn load() -> CudaResult<&'static Table> {
    let nvrtc = nvrtc::table()?;
    // Other code may have loaded it long ago, from a file that has been replaced since.
    let is_loaded = |file: &Identity| is_mapped(&file.path, nvrtc.nvrtcVersion as usize);
    LOADED.get_or_init(|| Identity::on_disk().filter(is_loaded));
    Ok(nvrtc)
}

/// Adds the NVRTC that is loaded to a key, or else the one that would be, unless it is unknown.
pub(super) fn describe(key: &mut KeyBuilder) -> Option<()> {
    let Identity { path, bytes, changed } =
        LOADED.get().cloned().unwrap_or_else(Identity::on_disk)?;
    key.add(path.as_os_str().as_encoded_bytes());
    key.add(format!("{bytes} {}", changed.as_nanos()));
    Some(())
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
