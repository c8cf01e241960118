//! A product in cuBLASLt's terms. Everything is column-major, as its epilogues need.

use cuda_sys::CUdeviceptr;
use cuda_sys::cublas_lt::{cublasComputeType_t as Compute, cublasLtEpilogue_t as Fused, *};

use super::gemm::{Gemm, Matrix};
use super::object::{Object, call, set};
use crate::dnn::element::Type;
use crate::dnn::error::invalid;
use crate::dnn::plan::{Each, alignment};
use crate::dnn::{Activation, BlasElement, DnnResult, Epilogue};

/// What NVIDIA recommends for Hopper and later.
const MOST_WORKSPACE: usize = 32 << 20;

type Layout = Object<cublasLtMatrixLayoutOpaque_t>;

/// What the library is told of a [`Problem`].
pub(super) struct Descriptors {
    pub(super) product: Object<cublasLtMatmulDescOpaque_t>,
    pub(super) layouts: [Layout; 3],
    pub(super) is_f64: bool,
}

impl Descriptors {
    pub(super) fn set_bias(&self, lt: &Table, address: CUdeviceptr) -> DnnResult<()> {
        // SAFETY: an address is as wide as a pointer.
        unsafe {
            set!(
                lt.cublasLtMatmulDescSetAttribute(self.product),
                cublasLtMatmulDescAttributes_t { CUBLASLT_MATMUL_DESC_BIAS_POINTER: address }
            );
        }
        Ok(())
    }
}

/// All that a plan depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::dnn) struct Problem {
    element: Type,
    compute: Compute,
    matrices: [Matrix; 3],
    batch: usize,
    fused: Fused,
    /// Of the two inputs, the output with any residual, and any bias.
    alignments: [u32; 4],
}

impl Problem {
    pub(super) fn new<T: BlasElement>(
        gemm: &Gemm,
        matrices: [Matrix; 3],
        epilogue: &Epilogue<'_, T>,
        alignments: Each<Option<usize>>,
    ) -> DnnResult<Self> {
        let fused = match (epilogue.activation, epilogue.bias.is_some()) {
            // Some algorithms' ReLU turns a NaN into zero, so a kernel of ours follows.
            (None | Some(Activation::Relu), false) => Fused::CUBLASLT_EPILOGUE_DEFAULT,
            (None | Some(Activation::Relu), true) => Fused::CUBLASLT_EPILOGUE_BIAS,
            (Some(Activation::GeluTanh), false) => Fused::CUBLASLT_EPILOGUE_GELU,
            (Some(Activation::GeluTanh), true) => Fused::CUBLASLT_EPILOGUE_GELU_BIAS,
            (Some(other), _) => {
                invalid!("a product can end with Relu or GeluTanh, not with {other:?}")
            }
        };
        let compute = match T::TYPE {
            Type::F64 => Compute::CUBLAS_COMPUTE_64F,
            Type::F32 if gemm.tf32 => Compute::CUBLAS_COMPUTE_32F_FAST_TF32,
            _ => Compute::CUBLAS_COMPUTE_32F,
        };
        // What holds for the first matrix of a batch must hold for the others.
        let [c, a, b, bias, residual] = alignments.map(|bytes| bytes.unwrap_or(256));
        let step = |index: usize| alignment((matrices[index].stride * size_of::<T>()) as u64);
        let alignments = [a.min(step(0)), b.min(step(1)), c.min(residual).min(step(2)), bias];
        let alignments = alignments.map(|bytes| bytes as u32);
        Ok(Self { element: T::TYPE, compute, matrices, batch: gemm.batch, fused, alignments })
    }

    /// Whether cuBLASLt 13.1's algorithm for thin products may succeed and leave the epilogue out.
    /// It does from 2³⁰ elements. With the first input transposed, it is right up to 2³¹ at least.
    pub(super) fn may_lose_epilogue(&self) -> bool {
        let large = if self.matrices[0].transposed { 1 << 31 } else { 1 << 30 };
        // The last line's gap counts too, to err toward passing the algorithm over.
        let span = |m: &Matrix| (self.batch - 1) * m.stride + m.lines * m.leading;
        self.fused != Fused::CUBLASLT_EPILOGUE_DEFAULT
            && self.matrices.iter().any(|matrix| span(matrix) >= large)
    }

    fn data_type(&self) -> cudaDataType {
        match self.element {
            Type::F16 => cudaDataType::CUDA_R_16F,
            Type::Bf16 => cudaDataType::CUDA_R_16BF,
            Type::F32 => cudaDataType::CUDA_R_32F,
            Type::F64 => cudaDataType::CUDA_R_64F,
        }
    }

    pub(super) fn describe(&self, lt: &Table) -> DnnResult<Descriptors> {
        let is_f64 = self.element == Type::F64;
        let scale = if is_f64 { cudaDataType::CUDA_R_64F } else { cudaDataType::CUDA_R_32F };
        let [a, b, _] = self.matrices.map(|matrix| match matrix.transposed {
            true => cublasOperation_t::CUBLAS_OP_T,
            false => cublasOperation_t::CUBLAS_OP_N,
        });
        // SAFETY: the first call makes a descriptor, and these attributes have 32 bits.
        let product = unsafe {
            let create = |raw: &mut _| call!(lt.cublasLtMatmulDescCreate(raw, self.compute, scale));
            let product = Object::new(create, lt.cublasLtMatmulDescDestroy)?;
            set!(
                lt.cublasLtMatmulDescSetAttribute(product),
                cublasLtMatmulDescAttributes_t {
                    CUBLASLT_MATMUL_DESC_TRANSA: a,
                    CUBLASLT_MATMUL_DESC_TRANSB: b,
                    CUBLASLT_MATMUL_DESC_EPILOGUE: self.fused,
                }
            );
            product
        };
        let [a, b, c] = self.matrices.map(|matrix| self.layout(lt, matrix));
        let descriptors = Descriptors { product, layouts: [a?, b?, c?], is_f64 };
        if self.fused.0 & Fused::CUBLASLT_EPILOGUE_BIAS.0 != 0 {
            // The search takes the bias's alignment from this address, and doesn't follow it.
            descriptors.set_bias(lt, (1 << 20) + u64::from(self.alignments[3]))?;
        }
        Ok(descriptors)
    }

    fn layout(&self, lt: &Table, matrix: Matrix) -> DnnResult<Layout> {
        let (element, leading) = (self.data_type(), matrix.leading as i64);
        let (rows, columns) = (matrix.line_len as u64, matrix.lines as u64);
        // SAFETY: the first call makes a layout, and each value has its attribute's type.
        unsafe {
            let layout = Object::new(
                |raw| call!(lt.cublasLtMatrixLayoutCreate(raw, element, rows, columns, leading)),
                lt.cublasLtMatrixLayoutDestroy,
            )?;
            set!(
                lt.cublasLtMatrixLayoutSetAttribute(layout),
                cublasLtMatrixLayoutAttribute_t {
                    CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: self.batch as i32,
                    CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: matrix.stride as i64,
                }
            );
            Ok(layout)
        }
    }

    /// What an algorithm may count on. Partial sums must keep the precision of the computation.
    pub(super) fn preference(
        &self,
        lt: &Table,
        workspace_limit: usize,
    ) -> DnnResult<Object<cublasLtMatmulPreferenceOpaque_t>> {
        use cublasLtMatmulPreferenceAttributes_t as Attribute;
        let reduction = cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
        let [a, b, c, _] = self.alignments;
        // SAFETY: the first call makes a preference. Its workspace has 64 bits, and the rest 32.
        unsafe {
            let create = |raw: &mut _| call!(lt.cublasLtMatmulPreferenceCreate(raw));
            let preference = Object::new(create, lt.cublasLtMatmulPreferenceDestroy)?;
            set!(
                lt.cublasLtMatmulPreferenceSetAttribute(preference),
                Attribute {
                    CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: workspace_limit.min(MOST_WORKSPACE)
                        as u64,
                    CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: reduction,
                    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: a,
                    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: b,
                    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: c,
                    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: c,
                }
            );
            Ok(preference)
        }
    }
}
