//! The two forms of a tensor with a deleter.

use std::ptr;

use cuda_sys::dlpack::{
    DLManagedTensor, DLManagedTensorVersioned, DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED,
    DLPACK_FLAG_BITMASK_READ_ONLY, DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION, DLPackVersion,
    DLTensor,
};

use crate::error::{CudaResult, refuse};

const READ_ONLY: u64 = DLPACK_FLAG_BITMASK_READ_ONLY as u64;
const PADDED: u64 = DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED as u64;

/// [`DLManagedTensorVersioned`], whose Python capsule is named `dltensor_versioned`, or the
/// [`DLManagedTensor`] of libraries from before DLPack 1.0, whose capsule is `dltensor`. It is sealed.
pub trait ManagedTensor: Form {}

impl<M: Form> ManagedTensor for M {}

/// What both forms hold.
pub struct Parts<M> {
    pub(super) tensor: DLTensor,
    pub(super) read_only: bool,
    /// An element of a few bits has a byte to itself.
    pub(super) is_padded: bool,
    pub(super) deleter: Option<unsafe extern "C" fn(*mut M)>,
}

pub trait Form: Sized + 'static {
    fn join(parts: Parts<Self>) -> CudaResult<Self>;

    /// # Safety
    ///
    /// It points to a tensor of this form, of any version.
    unsafe fn split(this: *const Self) -> CudaResult<Parts<Self>>;
}

impl Form for DLManagedTensorVersioned {
    fn join(Parts { tensor, read_only, deleter, .. }: Parts<Self>) -> CudaResult<Self> {
        let version = DLPackVersion { major: DLPACK_MAJOR_VERSION, minor: DLPACK_MINOR_VERSION };
        let flags = if read_only { READ_ONLY } else { 0 };
        Ok(Self { version, manager_ctx: ptr::null_mut(), deleter, flags, dl_tensor: tensor })
    }

    unsafe fn split(this: *const Self) -> CudaResult<Parts<Self>> {
        // SAFETY: every version begins with its number.
        let DLPackVersion { major, minor } = unsafe { (*this).version };
        if major != DLPACK_MAJOR_VERSION {
            refuse!(NotSupported, "the tensor is of DLPack {major}.{minor}, and only 1.x is known");
        }
        // SAFETY: the layout is the one that we know.
        let Self { deleter, flags, dl_tensor: tensor, .. } = unsafe { *this };
        Ok(Parts {
            tensor,
            read_only: flags & READ_ONLY != 0,
            is_padded: flags & PADDED != 0,
            deleter,
        })
    }
}

impl Form for DLManagedTensor {
    fn join(Parts { tensor, read_only, deleter, .. }: Parts<Self>) -> CudaResult<Self> {
        if read_only {
            refuse!(NotSupported, "a tensor can be read-only only from DLPack 1.0, with a version");
        }
        Ok(Self { dl_tensor: tensor, manager_ctx: ptr::null_mut(), deleter })
    }

    unsafe fn split(this: *const Self) -> CudaResult<Parts<Self>> {
        // SAFETY: this form has one layout.
        let Self { dl_tensor: tensor, deleter, .. } = unsafe { *this };
        Ok(Parts { tensor, read_only: false, is_padded: false, deleter })
    }
}

/// The strides of a shape whose rows follow each other, if they can be counted.
pub(super) fn row_major(shape: &[usize]) -> Option<Vec<usize>> {
    let (mut strides, mut stride) = (vec![0; shape.len()], 1_usize);
    for (axis, &extent) in shape.iter().enumerate().rev() {
        strides[axis] = stride;
        stride = stride.checked_mul(extent.max(1))?;
    }
    isize::try_from(stride).ok().map(|_| strides)
}
