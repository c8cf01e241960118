//! [NVRTC](https://docs.nvidia.com/cuda/nvrtc/) 12 or 13, or 11 where the driver or the GPU is
//! too old for those.
//!
//! ```no_run
//! let (nvrtc, mut major, mut minor) = (cuda_sys::nvrtc::table()?, 0, 0);
//! // SAFETY: the call writes two integers.
//! unsafe { nvrtc.nvrtcVersion(&mut major, &mut minor) };
//! # Ok::<(), cuda_sys::LibraryLoadError>(())
//! ```

use std::path::PathBuf;

use super::open::Files;
use super::system;
use super::table::library_table;
use crate::Library;

#[allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(clippy::undocumented_unsafe_blocks)]
mod types {
    include!(concat!(env!("CUDA_SYS_BINDINGS"), "/nvrtc/types.rs"));
}

pub use types::*;

include!(concat!(env!("CUDA_SYS_BINDINGS"), "/nvrtc/functions.rs"));

const LIBRARY: Library = Library::Nvrtc;

fn version(table: &Table) -> [u32; 3] {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the call writes two integers.
    unsafe { table.nvrtcVersion(&mut major, &mut minor) };
    [major as u32, minor as u32, 0]
}

pub(super) fn open(files: &mut Files) -> Result<(Table, [u32; 3], u32), String> {
    // SAFETY: the ABI check holds the signatures, and the file stays loaded if this works.
    let table = unsafe { Table::resolve(|name| files.find(name)) }?;
    let version @ [major, minor, _] = version(&table);
    files.needs.check(version, major)?;
    files.add_parts(&[builtins(major, minor)])?;
    Ok((table, version, major))
}

fn builtins(major: u32, minor: u32) -> String {
    match cfg!(windows) {
        true => format!("nvrtc-builtins64_{major}{minor}.dll"),
        false => format!("libnvrtc-builtins.so.{major}.{minor}"),
    }
}

/// The newest builtins of a major release that the system's loader finds. NVRTC is beside them, and
/// asking for NVRTC itself would load it, which takes tens of milliseconds.
pub(super) fn find_builtins(major: u32) -> Option<PathBuf> {
    (0..20).rev().find_map(|minor| system::find(&builtins(major, minor)))
}
