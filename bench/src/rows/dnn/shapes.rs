//! The host's time for products of more shapes than the handle keeps plans for.

use std::ffi::c_void;
use std::ptr;

use anyhow::{Result, ensure};
use cuda_safe::dnn::{DnnHandle, Epilogue, Gemm, bf16};
use cuda_safe::prelude::*;
use cuda_safe::sys::cublas_lt::{self, *};
use cuda_safe::sys::{CUdeviceptr, CUstream};

use super::{check_end, last_row, uniform};
use crate::data::MIB;
use crate::row::OURS;
use crate::trial::{Figures, Trial, micros_per_call};

/// How many values m takes.
const SHAPES: usize = 2000;
/// Both n and k. They are small, so that the GPU keeps up with the host.
const SIZE: usize = 256;
const WORKSPACE: usize = 32 * MIB;

/// Makes a call to cuBLASLt, or returns.
macro_rules! call {
    ($lt:ident.$name:ident($($argument:expr),*)) => {{
        let status = $lt.$name($($argument),*);
        ensure!(status.0 == 0, "{} returned {}", stringify!($name), status.0);
    }};
}

pub(super) fn gemm_shapes(trial: &Trial) -> Result<Figures> {
    let mut dnn = DnnHandle::new(trial.context)?;
    let (stream, raw) = (dnn.stream().clone(), RawProducts::new(dnn.blas_mut().as_raw()?)?);
    let [x, weights] = [SHAPES * SIZE, SIZE * SIZE].map(|len| uniform(len, bf16::from_f32));
    let expected = last_row(&x, &weights, SIZE);
    let (x, weights) =
        (DeviceBuffer::from_slice(&stream, &x)?, DeviceBuffer::from_slice(&stream, &weights)?);
    let mut y = DeviceBuffer::alloc(&stream, SHAPES * SIZE)?;
    let workspace = DeviceBuffer::<u8>::alloc(&stream, WORKSPACE)?;
    let mut rows = (1..=SHAPES).cycle();

    trial.measure(|who| {
        stream.fill(&mut y, bf16::NAN)?;
        let addresses = [y.as_raw(), x.as_raw(), weights.as_raw(), workspace.as_raw()];
        let micros = micros_per_call(SHAPES as u32, || {
            let m = rows.next().unwrap_or(1);
            if who != OURS {
                // SAFETY: the buffers hold the largest shape, and the check waits for the stream.
                return unsafe { raw.multiply(stream.as_raw(), m, addresses) };
            }
            let (y, x) = (&mut y.slice_mut(..m * SIZE)?, &x.slice(..m * SIZE)?);
            let gemm = Gemm::new(m, SIZE, SIZE).transpose_b(true);
            Ok(dnn.blas_mut().gemm(&gemm, y, x, &weights, Epilogue::new())?)
        });
        stream.synchronize()?;
        check_end(&stream, &y, &expected).and(micros)
    })
}

/// The descriptors that are the same for every m.
struct RawProducts {
    lt: &'static Table,
    handle: cublasLtHandle_t,
    product: cublasLtMatmulDesc_t,
    preference: cublasLtMatmulPreference_t,
    weights: cublasLtMatrixLayout_t,
}

impl RawProducts {
    fn new(handle: cublasLtHandle_t) -> Result<Self> {
        let (lt, (product, preference, weights)) = (cublas_lt::table()?, Default::default());
        let mut raw = Self { lt, handle, product, preference, weights };
        let (compute, scale) = (cublasComputeType_t::CUBLAS_COMPUTE_32F, cudaDataType::CUDA_R_32F);
        let first = cublasLtMatmulDescAttributes_t::CUBLASLT_MATMUL_DESC_TRANSA;
        let limit = cublasLtMatmulPreferenceAttributes_t::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
        let (transposed, bytes) = (cublasOperation_t::CUBLAS_OP_T, WORKSPACE as u64);
        // SAFETY: each call writes one handle, or reads a value of its attribute's size.
        unsafe {
            call!(lt.cublasLtMatmulDescCreate(&mut raw.product, compute, scale));
            call!(lt.cublasLtMatmulDescSetAttribute(raw.product, first, erased(&transposed), 4));
            call!(lt.cublasLtMatmulPreferenceCreate(&mut raw.preference));
            call!(lt.cublasLtMatmulPreferenceSetAttribute(
                raw.preference,
                limit,
                erased(&bytes),
                8
            ));
        }
        raw.weights = raw.layout(SIZE)?;
        Ok(raw)
    }

    fn layout(&self, columns: usize) -> Result<cublasLtMatrixLayout_t> {
        let (lt, element, mut layout) = (self.lt, cudaDataType::CUDA_R_16BF, ptr::null_mut());
        let [rows, columns] = [SIZE, columns].map(|size| size as u64);
        // SAFETY: the call writes one handle.
        unsafe {
            call!(lt.cublasLtMatrixLayoutCreate(&mut layout, element, rows, columns, rows as i64))
        };
        Ok(layout)
    }

    /// # Safety
    ///
    /// The stream may use the output, the input, the weights and the workspace at these addresses.
    unsafe fn multiply(
        &self,
        stream: CUstream,
        m: usize,
        addresses: [CUdeviceptr; 4],
    ) -> Result<()> {
        let Self { lt, handle, product, preference, weights: square } = *self;
        let [y, x, weights, workspace] =
            addresses.map(|at| ptr::without_provenance_mut(at as usize));
        let (tall, mut found, mut count) =
            (self.layout(m)?, cublasLtMatmulHeuristicResult_t::default(), 0);
        let [one, zero] = [&1_f32, &0_f32].map(erased);
        // SAFETY: the descriptors are alive, and the caller vouches for the memory.
        unsafe {
            call!(lt.cublasLtMatmulAlgoGetHeuristic(
                handle, product, square, tall, tall, tall, preference, 1, &mut found, &mut count
            ));
            ensure!(count == 1, "cuBLASLt has no algorithm for m = {m}");
            call!(lt.cublasLtMatmul(
                handle,
                product,
                one,
                weights,
                square,
                x,
                tall,
                zero,
                y,
                tall,
                y,
                tall,
                &found.algo,
                workspace,
                WORKSPACE,
                stream
            ));
            call!(lt.cublasLtMatrixLayoutDestroy(tall));
        }
        Ok(())
    }
}

impl Drop for RawProducts {
    fn drop(&mut self) {
        // SAFETY: they are ours, and queued work doesn't refer to descriptors.
        unsafe {
            _ = self.lt.cublasLtMatmulDescDestroy(self.product);
            _ = self.lt.cublasLtMatmulPreferenceDestroy(self.preference);
            _ = self.lt.cublasLtMatrixLayoutDestroy(self.weights);
        }
    }
}

fn erased<T>(value: &T) -> *const c_void {
    ptr::from_ref(value).cast()
}
