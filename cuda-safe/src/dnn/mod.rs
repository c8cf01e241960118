//! The operations of neural networks, on cuBLASLt, cuDNN and a few short kernels of our own.
//!
//! ```no_run
//! use cuda_safe::dnn::{Activation, Conv2d, DnnHandle, Epilogue, Layout, f16};
//! use cuda_safe::prelude::*;
//!
//! let mut dnn = DnnHandle::new(&Context::primary(&Device::get(0)?)?)?;
//! let stream = dnn.stream().clone();
//! let buffer = |len| DeviceBuffer::<f16>::zeroed(&stream, len);
//!
//! let conv = Conv2d::new([8, 64, 56, 56], [128, 64, 3, 3]).padding([1, 1]).layout(Layout::Nhwc);
//! let (x, filter, bias) = (buffer(8 * 64 * 56 * 56)?, buffer(128 * 64 * 3 * 3)?, buffer(128)?);
//! let mut y = buffer(conv.output_shape()?.iter().product())?;
//! let epilogue = Epilogue::new().bias(&bias).activation(Activation::Relu);
//! dnn.conv2d(&conv, &mut y, &x, &filter, epilogue)?;
//! println!("{}", y.to_vec()?[0]); // waits for the convolution
//! # Ok::<(), cuda_safe::dnn::DnnError>(())
//! ```
//!
//! Every operation is safe, takes its output first, and is checked against its buffers before a
//! library sees an address. It is ordered like a copy or a launch, and can be captured in a graph.
//! Each [library](crate::Library) is loaded when an operation first needs it.
//!
//! # Errors
//!
//! An operation is [`Invalid`](DnnError::Invalid) if its shapes don't add up or don't fit its
//! buffers, and fails with [`Load`](DnnError::Load) if its library is missing. One that the library's
//! release or the GPU can't do [is unsupported](DnnError::is_unsupported). It can also fail as
//! [any queued work](crate#errors) can.

mod activation;
mod attention;
mod blas;
mod cast;
mod conv;
mod cudnn;
mod element;
mod epilogue;
mod error;
mod handle;
mod indexed;
mod kernels;
mod norm;
mod operand;
mod owned;
mod plan;
mod pool;
mod queue;
mod realign;
mod rotary;
mod shape;
mod softmax;
mod status;
mod tune;
mod workspace;

pub use activation::{Activation, Gated};
pub use attention::{Attention, AttentionElement, Mask, Sequences};
pub use blas::{BlasHandle, Gemm, Order, Scales};
pub use cast::Scaling;
pub use conv::{Conv, Conv1d, Conv2d, Conv3d};
pub use element::{BlasElement, CastElement, DnnElement, Fp8Element};
pub use epilogue::Epilogue;
pub use error::{DnnError, DnnResult};
pub use float8::{F8E4M3, F8E5M2};
pub use half::{bf16, f16};
pub use handle::DnnHandle;
pub use indexed::IndexedRows;
pub use norm::{Norm, NormTerms};
pub use pool::{Pool2d, Pooling};
pub use rotary::{Rotary, RotaryLayout};
pub use shape::Layout;
pub use softmax::Softmax;
pub use status::{BlasStatus, CudnnStatus};
