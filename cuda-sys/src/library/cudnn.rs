//! [cuDNN](https://docs.nvidia.com/deeplearning/cudnn/backend/latest/api/overview.html) 9.
//!
//! ```no_run
//! let cudnn = cuda_sys::cudnn::table()?;
//! // SAFETY: the call takes nothing.
//! println!("{}", unsafe { cudnn.cudnnGetVersion() });
//! # Ok::<(), cuda_sys::LibraryLoadError>(())
//! ```

use std::path::Path;

use super::open::{Files, split};
use super::paths::numbers;
use super::table::library_table;
use crate::{CUstream, Library};

#[allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(clippy::undocumented_unsafe_blocks)]
mod types {
    include!(concat!(env!("CUDA_SYS_BINDINGS"), "/cudnn/types.rs"));
}

pub use types::*;

include!(concat!(env!("CUDA_SYS_BINDINGS"), "/cudnn/functions.rs"));

const LIBRARY: Library = Library::Cudnn;

/// The main file only forwards calls to its parts. Every release has these, and it may have more.
/// The others need the first two.
const REQUIRED_PARTS: [&str; 5] =
    ["graph", "ops", "heuristic", "engines_precompiled", "engines_runtime_compiled"];

fn version(table: &Table) -> [u32; 3] {
    // SAFETY: the call takes nothing.
    split(unsafe { table.cudnnGetVersion() })
}

fn open(files: &mut Files) -> Result<(Table, [u32; 3], u32), String> {
    // SAFETY: the ABI check holds the signatures, and the file stays loaded if this works.
    let table = unsafe { Table::resolve(|name| files.find(name)) }?;
    // Asking cuDNN for its version loads a part for good, which later candidates would then get.
    if let Some(minor) = files.main_paths().iter().find_map(|path| minor_in(path)) {
        files.needs.check_cudnn(minor)?;
    }
    files.add_parts(&REQUIRED_PARTS.map(part_name))?;
    // SAFETY: the call takes nothing.
    let (cuda, version) = (unsafe { table.cudnnGetCudartVersion() } as u32 / 1000, version(&table));
    if version[0] != 9 {
        return Err(format!("it is cuDNN {}, not 9", version[0]));
    }
    files.needs.check(version, cuda).map_err(|reason| {
        let variable = LIBRARY.variable();
        format!("{reason}. It hides every other cuDNN: remove it, or name one with {variable}")
    })?;
    files.add_library(Library::CublasLt, cuda)?;
    // Without NVRTC it offers fewer engines, and an operation that is left with none says so.
    _ = files.add_library(Library::Nvrtc, cuda);
    files.add_matching(&part_name("*"));
    Ok((table, version, cuda))
}

fn part_name(part: &str) -> String {
    match cfg!(windows) {
        true => format!("cudnn_{part}64_9.dll"),
        false => format!("libcudnn_{part}.so.9"),
    }
}

/// The minor version, where a package (`libcudnn.so.9.14.0`) or the installer for Windows
/// (`CUDNN/v9.14`) has put it in the path. A wheel doesn't.
fn minor_in(main: &Path) -> Option<u32> {
    let installed =
        main.ancestors().filter(|path| path.parent().is_some_and(|p| p.ends_with("CUDNN")));
    [main].into_iter().chain(installed).find_map(|path| {
        match numbers(path.file_name()?.to_str()?)[..] {
            [9, minor, ..] => Some(minor),
            _ => None,
        }
    })
}
