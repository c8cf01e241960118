//! Raw bindings to the CUDA Driver API, from CUDA 11.2 to 13.x in one binary.
//!
//! [`driver`] finds and loads the driver's library once, and gives its functions as methods of a
//! table. Building needs no toolkit, driver or clang.
//!
//! ```no_run
//! use cuda_sys::CUresult;
//!
//! let driver = cuda_sys::driver()?;
//! // SAFETY: zero is the only flag value that `cuInit` takes.
//! assert_eq!(unsafe { driver.cuInit(0) }, CUresult::CUDA_SUCCESS);
//! # Ok::<(), cuda_sys::DriverLoadError>(())
//! ```
//!
//! Every C enum is an integer newtype, since a newer driver returns values that we don't know.
//! The functions' contracts are in
//! [NVIDIA's reference](https://docs.nvidia.com/cuda/cuda-driver-api/).
//!
//! [`nvrtc`], [`cublas_lt`], [`cudnn`] and [`nccl`] are tables of the same kind, for the optional
//! [libraries](Library).
//!
//! # Textures and surfaces
//!
//! Descriptors start as `default()`, which is all zeros. With a context current:
//!
//! ```no_run
//! use cuda_sys::*;
//!
//! let (driver, mut array, mut texture) = (driver()?, std::ptr::null_mut(), 0);
//! let format = CUarray_format::CU_AD_FORMAT_FLOAT;
//! let shape = CUDA_ARRAY_DESCRIPTOR { Width: 64, Height: 64, Format: format, NumChannels: 1 };
//! let mut resource = CUDA_RESOURCE_DESC::default();
//! let mut sampling = CUDA_TEXTURE_DESC::default();
//! resource.resType = CUresourcetype::CU_RESOURCE_TYPE_ARRAY;
//! sampling.filterMode = CUfilter_mode::CU_TR_FILTER_MODE_LINEAR;
//! // SAFETY: each call reads its descriptors, and writes one handle.
//! unsafe {
//!     assert_eq!(driver.cuArrayCreate_v2(&mut array, &shape), CUresult::CUDA_SUCCESS);
//!     resource.res.array.hArray = array;
//!     let status = driver.cuTexObjectCreate(&mut texture, &resource, &sampling, std::ptr::null());
//!     assert_eq!(status, CUresult::CUDA_SUCCESS);
//! }
//! # Ok::<(), DriverLoadError>(())
//! ```
//!
//! # Features
//!
//! - `bindgen` (default): generate the bindings at build time. Without it, or without libclang,
//!   the committed output of the same generator is used.
//! - `link`: link libcuda dynamically at link time. The linker must be able to find it.

mod library;
mod load_error;
mod loader;
mod table;

#[allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(clippy::undocumented_unsafe_blocks)]
mod types {
    include!(concat!(env!("CUDA_SYS_BINDINGS"), "/types.rs"));
}

/// The structures of [DLPack](https://dmlc.github.io/dlpack/latest/), by which libraries exchange
/// tensors.
#[allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(clippy::undocumented_unsafe_blocks)]
pub mod dlpack {
    include!(concat!(env!("CUDA_SYS_BINDINGS"), "/dlpack/types.rs"));
}

pub use library::{Library, LibraryInfo, LibraryLoadError, cublas_lt, cudnn, nccl, nvrtc};
pub use load_error::{Attempt, DriverLoadError};
pub use loader::{driver, install, load};
pub use table::{Driver, Symbol};
pub use types::*;

// These are casts in C, which bindgen can't translate.

/// The device number that stands for the host, in prefetches and advice.
pub const CU_DEVICE_CPU: CUdevice = -1;
/// The handle that names the current context's legacy default stream.
pub const CU_STREAM_LEGACY: CUstream = std::ptr::without_provenance_mut(1);
/// The handle that names the calling thread's default stream.
pub const CU_STREAM_PER_THREAD: CUstream = std::ptr::without_provenance_mut(2);
