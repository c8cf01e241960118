//! Copies.

mod batch;
mod end;
pub mod named;
mod peer;
mod pitched;
mod rows;
mod staging;
mod transfer;

pub use batch::CopyBatch;
pub use end::{CopySource, CopyTarget};
pub(crate) use pitched::describe_copy;
pub use staging::Staging;
