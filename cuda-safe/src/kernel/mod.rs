//! Code for the GPU: images, modules, functions and launches.

mod args;
mod binary;
#[cfg(feature = "cache")]
mod cache;
mod catalog;
#[allow(missing_docs, reason = "what only the macro names is public, but hidden")]
mod declared;
mod function;
mod image;
mod jit;
mod launch;
mod library;
mod limits;
mod linker;
mod log;
mod module;
mod multi;
mod occupancy;
mod options;
mod stored;
mod table;
mod target;
mod tensor_map;

pub use args::KernelArgs;
#[cfg(feature = "cache")]
pub use cache::{CacheStats, CudaSource, PtxCache};
pub use declared::{Exact, SignatureCheck, SliceArg, SliceArgMut, expansion};
pub(crate) use declared::{Target, ensure_no_race};
pub use function::{Function, FunctionAttribute};
pub use image::Image;
pub use jit::{Fallback, JitOptions};
pub use launch::{Dim3, Launch};
pub use library::{KernelLibrary, LibraryKernel};
pub use linker::{Linked, Linker};
pub use log::{Diagnostic, Severity};
pub use module::Module;
pub use occupancy::{BlockSize, Occupancy, OccupancyLimit};
pub(crate) use options::LaunchOptions;
pub(crate) use stored::StoredLaunch;
pub use table::PointerTable;
pub(crate) use table::arguments_with_tables;
pub use target::JitTarget;
pub use tensor_map::{
    Interleave, L2Promotion, Swizzle, TensorElement, TensorMap, TensorMapBuilder, TensorMapMut,
};
