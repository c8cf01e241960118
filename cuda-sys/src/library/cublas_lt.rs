//! [cuBLASLt](https://docs.nvidia.com/cuda/cublas/#using-the-cublaslt-api) 12 or 13.
//!
//! ```no_run
//! let lt = cuda_sys::cublas_lt::table()?;
//! // SAFETY: the call takes nothing.
//! println!("{}", unsafe { lt.cublasLtGetVersion() });
//! # Ok::<(), cuda_sys::LibraryLoadError>(())
//! ```

use super::open::{Files, split};
use super::table::library_table;
use crate::{CUstream, Library};

#[allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(clippy::undocumented_unsafe_blocks)]
mod types {
    include!(concat!(env!("CUDA_SYS_BINDINGS"), "/cublas_lt/types.rs"));
}

pub use types::*;

include!(concat!(env!("CUDA_SYS_BINDINGS"), "/cublas_lt/functions.rs"));

const LIBRARY: Library = Library::CublasLt;

fn version(table: &Table) -> [u32; 3] {
    // SAFETY: the call takes nothing.
    split(unsafe { table.cublasLtGetVersion() })
}

pub(super) fn open(files: &mut Files) -> Result<(Table, [u32; 3], u32), String> {
    // SAFETY: the ABI check holds the signatures, and the file stays loaded if this works.
    let table = unsafe { Table::resolve(|name| files.find(name)) }?;
    match version(&table) {
        [major @ ..12, ..] => {
            Err(format!("it is cuBLASLt {major}, and 12 is the oldest that works"))
        }
        version @ [cuda, ..] => files.needs.check(version, cuda).map(|()| (table, version, cuda)),
    }
}
