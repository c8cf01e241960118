//! Softmax, by cuDNN's older call: its graph API has one only inside attention.

use std::sync::Arc;
use std::{iter, ptr};

use cuda_sys::cudnn::{
    cudnnSoftmaxAlgorithm_t as Algorithm, cudnnSoftmaxMode_t as Mode, cudnnTensorFormat_t,
    cudnnTensorStruct,
};
use cuda_sys::{CUdeviceptr, CUstream};

use super::graph::data_type;
use super::{Session, call, log_failure};
use crate::dnn::element::Type;
use crate::dnn::plan::{Each, Plan, pointer};
use crate::dnn::{DnnResult, Softmax};
use crate::order::Use;
use crate::stream::Stream;
use crate::util::Handle;

/// It costs next to nothing to make, so it is not cached.
pub(in crate::dnn) struct SoftmaxPlan {
    session: Arc<Session>,
    tensor: Handle<cudnnTensorStruct>,
    softmax: Softmax,
}

impl SoftmaxPlan {
    /// The shape has been counted, and is not empty.
    pub(in crate::dnn) fn new(
        session: Arc<Session>,
        softmax: Softmax,
        element: Type,
    ) -> DnnResult<Self> {
        let (cudnn, mut raw) = (session.cudnn, ptr::null_mut());
        // SAFETY: the call writes one handle.
        unsafe { call!(cudnn.cudnnCreateTensorDescriptor(&mut raw)) }?;
        let plan = Self { session, tensor: Handle::new(raw), softmax };
        let (format, element) = (cudnnTensorFormat_t::CUDNN_TENSOR_NCHW, data_type(element));
        let [n, c, h] = softmax.shape.map(|size| size as i32);
        // SAFETY: the descriptor is alive.
        unsafe { call!(cudnn.cudnnSetTensor4dDescriptor(raw, format, element, n, c, h, 1)) }?;
        Ok(plan)
    }
}

impl Plan for SoftmaxPlan {
    type Scalars = ();

    fn workspace_bytes(&self) -> usize {
        0
    }

    fn objects(&self) -> impl Iterator<Item = Use<'_>> + Clone {
        iter::once(self.session.used())
    }

    fn bind(&self, stream: &Stream) -> DnnResult<()> {
        self.session.bind(stream)
    }

    unsafe fn execute(
        &self,
        _: CUstream,
        [y, x, ..]: Each<CUdeviceptr>,
        _: CUdeviceptr,
        (): (),
    ) -> DnnResult<()> {
        let (cudnn, handle, tensor) =
            (self.session.cudnn, self.session.as_raw(), self.tensor.get());
        let how = match self.softmax.log {
            true => Algorithm::CUDNN_SOFTMAX_LOG,
            false => Algorithm::CUDNN_SOFTMAX_ACCURATE,
        };
        let mode = match self.softmax.shape {
            [_, _, 1] => Mode::CUDNN_SOFTMAX_MODE_INSTANCE,
            _ => Mode::CUDNN_SOFTMAX_MODE_CHANNEL,
        };
        let [one, zero] = [&1_f32, &0_f32].map(|scale| ptr::from_ref(scale).cast());
        let (x, y) = (pointer(x), pointer(y));
        // SAFETY: the caller vouches for the buffers. Each of our types is scaled by an `f32`.
        unsafe {
            call!(cudnn.cudnnSoftmaxForward(handle, how, mode, one, tensor, x, zero, tensor, y))
        }
    }
}

impl Drop for SoftmaxPlan {
    fn drop(&mut self) {
        let cudnn = self.session.cudnn;
        // SAFETY: it is ours, and queued work doesn't refer to it.
        log_failure(unsafe { call!(cudnn.cudnnDestroyTensorDescriptor(self.tensor.get())) });
    }
}
