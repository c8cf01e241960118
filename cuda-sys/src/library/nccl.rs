//! [NCCL](https://docs.nvidia.com/deeplearning/nccl/user-guide/docs/api.html) 2.28 or later.
//!
//! ```no_run
//! let (nccl, mut version) = (cuda_sys::nccl::table()?, 0);
//! // SAFETY: the call writes one integer.
//! unsafe { nccl.ncclGetVersion(&mut version) };
//! # Ok::<(), cuda_sys::LibraryLoadError>(())
//! ```

use super::open::{Files, split};
use super::table::library_table;
use crate::{CUstream, Library};

#[allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(clippy::undocumented_unsafe_blocks)]
mod types {
    include!(concat!(env!("CUDA_SYS_BINDINGS"), "/nccl/types.rs"));
}

pub use types::*;

include!(concat!(env!("CUDA_SYS_BINDINGS"), "/nccl/functions.rs"));

const LIBRARY: Library = Library::Nccl;

fn version(table: &Table) -> [u32; 3] {
    let mut version = 0;
    // SAFETY: the call writes one integer.
    unsafe { table.ncclGetVersion(&mut version) };
    split(version as usize)
}

fn open(files: &mut Files) -> Result<(Table, [u32; 3], u32), String> {
    // SAFETY: the ABI check holds the signatures, and the file stays loaded if this works.
    let table = unsafe { Table::resolve(|name| files.find(name)) }
        .map_err(|lack| format!("{lack}, and 2.28 is the oldest that works"))?;
    // NCCL doesn't tell which release of CUDA it was built for, so it is taken to suit the driver.
    let (version, cuda) = (version(&table), files.needs.majors().first().copied().unwrap_or(12));
    if version < [2, 28, 0] {
        // When an older one fails to connect, it aborts earlier work, and peers get wrong data.
        return Err(format!(
            "it is {}.{}, and 2.28 is the oldest that works",
            version[0], version[1]
        ));
    }
    Ok((table, version, cuda))
}
