//! Exchanging tensors with PyTorch, JAX, CuPy and others by [DLPack], with no copy.
//!
//! ```no_run
//! use std::ptr::NonNull;
//! use cuda_safe::dlpack::{self, DLManagedTensorVersioned as Tensor, Export, Import};
//! use cuda_safe::prelude::*;
//!
//! /// The body of a `__dlpack__(stream)` method, less the capsule.
//! unsafe fn give(x: &mut DeviceBuffer<f32>, stream: Option<isize>) -> CudaResult<NonNull<Tensor>> {
//!     // SAFETY: the consumer's stream lasts for this call, and we leave `x` alone until it is done.
//!     unsafe {
//!         let consumer = dlpack::consumer_stream(x.context(), stream)?;
//!         Export::write(x).shape(&[4, 250]).hand_to(&consumer)
//!     }
//! }
//!
//! /// Takes what `__dlpack__(stream=dlpack::stream_argument(stream))` gave.
//! unsafe fn take(stream: &Stream, tensor: NonNull<Tensor>) -> CudaResult<Vec<f32>> {
//!     // SAFETY: the producer has made `stream` wait for the tensor, and doesn't write it now.
//!     unsafe { Import::new(stream, tensor) }?.view()?.to_vec()
//! }
//! ```
//!
//! The protocol orders only the hand-over. While both sides have the memory, run the other
//! library's work inside [`Stream::enqueue`] on its stream, or call that with no work just before
//! and after.
//!
//! [DLPack]: https://dmlc.github.io/dlpack/latest/

mod element;
mod export;
mod import;
mod managed;

use std::ptr;

use cuda_sys::CU_STREAM_LEGACY;
#[doc(no_inline)]
pub use cuda_sys::dlpack::{DLDataType, DLManagedTensor, DLManagedTensorVersioned};
pub use element::Element;
pub use export::Export;
pub use import::Import;
pub use managed::ManagedTensor;

use crate::context::Context;
use crate::error::{CudaResult, refuse};
use crate::stream::Stream;

/// Marks a stream that stands for a consumer which named none.
struct Unnamed;

fn is_unnamed(stream: &Stream) -> bool {
    stream.queue.locals.get::<Unnamed>().is_some()
}

/// The `stream` argument that asks a producer's `__dlpack__` to make this stream wait.
pub fn stream_argument(stream: &Stream) -> isize {
    let raw = if stream.is_legacy() { CU_STREAM_LEGACY } else { stream.as_raw() };
    raw.expose_provenance() as isize
}

/// The stream that a consumer named in its call of `__dlpack__`. `None` and 1 are the legacy
/// default stream. Numbers that name no one stream are refused: 0, and the per-thread 2.
///
/// With -1 the consumer names no stream, and can't see ours. [`Export::hand_to`] then waits on the
/// host for the work on the tensor, and its deleter is as for a stream that may be gone.
///
/// # Safety
///
/// As for [`Stream::borrow_raw`]. An exported tensor doesn't keep the stream.
pub unsafe fn consumer_stream(context: &Context, argument: Option<isize>) -> CudaResult<Stream> {
    let number = argument.unwrap_or(1);
    if number == -1 {
        return Stream::new(context).inspect(|stream| _ = stream.queue.locals.insert(Unnamed));
    }
    if number < 1 {
        refuse!(
            InvalidHandle,
            "DLPack's stream {number} names no stream that could be made to wait for the \
             tensor: pass the consumer's stream, or 1 for the legacy default stream"
        );
    }
    // SAFETY: the contract is the same.
    unsafe { Stream::borrow_raw(context, ptr::with_exposed_provenance_mut(number as usize)) }
}
