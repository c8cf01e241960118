//! Modules, launches, and the Rust bodies that stand in for kernels.

mod body;
mod cubin;
mod launch;
mod library;
mod link;
mod module;
mod occupancy;
mod options;
mod ptx;
mod scan;
mod tensor_map;
mod tokens;

pub use body::{Body, Kernel, register_kernel};
pub use launch::Launch;
pub use library::Library;
pub use link::Link;
pub use module::{Function, Module};
pub use scan::register_scan;
