//! A product in cuBLASLt's terms. Everything is column-major, as its epilogues need.

use cuda_sys::CUdeviceptr;
use cuda_sys::cublas_lt::{cublasComputeType_t as Compute, cublasLtEpilogue_t as Fused, *};

use super::gemm::{Gemm, Matrix};
use super::object::{Object, call, set};
use crate::dnn::plan::{Each, alignment};
use crate::dnn::{CastElement, DnnResult};

/// What NVIDIA recommends for Hopper and later.
const MOST_WORKSPACE: usize = 32 << 20;
/// What the library needs of the addresses of scales.
pub(super) const SCALE_ALIGNMENT: u64 = 16;

type Layout = Object<cublasLtMatrixLayoutOpaque_t>;

/// What the library is told of a [`Problem`].
pub(super) struct Descriptors {
    pub(super) product: Object<cublasLtMatmulDescOpaque_t>,
    pub(super) layouts: [Layout; 3],
    /// The type of alpha and beta.
    pub(super) scalar: cudaDataType,
    /// The last two operands are the inputs' scales, and not a bias and a residual.
    pub(super) is_scaled: bool,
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

    pub(super) fn set_scales(&self, lt: &Table, [a, b]: [CUdeviceptr; 2]) -> DnnResult<()> {
        // SAFETY: an address is as wide as a pointer.
        unsafe {
            set!(
                lt.cublasLtMatmulDescSetAttribute(self.product),
                cublasLtMatmulDescAttributes_t {
                    CUBLASLT_MATMUL_DESC_A_SCALE_POINTER: a,
                    CUBLASLT_MATMUL_DESC_B_SCALE_POINTER: b,
                }
            );
        }
        Ok(())
    }
}

/// A matrix's element type, and its size.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Element(pub(super) cudaDataType, pub(super) u8);

impl Element {
    pub(super) fn of<T: CastElement>() -> Self {
        Self(T::BLAS, size_of::<T>() as u8)
    }
}

/// What the library does besides multiplying.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Extra {
    /// It adds the bias and the residual that are among the operands, and may end with GELU.
    Epilogue { gelu: bool },
    /// The operands have the two inputs' scales in the places of those.
    Scales { for_each_line: bool },
}

/// All that a plan depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::dnn) struct Problem {
    elements: [Element; 3],
    compute: Compute,
    matrices: [Matrix; 3],
    batch: usize,
    pub(super) extra: Extra,
    fused: Fused,
    /// Of the two inputs, the output with any residual, and any bias.
    alignments: [u32; 4],
}

impl Problem {
    pub(super) fn new(
        gemm: &Gemm,
        (matrices, elements): ([Matrix; 3], [Element; 3]),
        extra: Extra,
        alignments: Each<Option<usize>>,
    ) -> Self {
        let (gelu, bias, residual) = match extra {
            Extra::Epilogue { gelu } => (gelu, alignments[3], alignments[4]),
            Extra::Scales { .. } => (false, None, None),
        };
        let fused = match (gelu, bias.is_some()) {
            (false, false) => Fused::CUBLASLT_EPILOGUE_DEFAULT,
            (false, true) => Fused::CUBLASLT_EPILOGUE_BIAS,
            (true, false) => Fused::CUBLASLT_EPILOGUE_GELU,
            (true, true) => Fused::CUBLASLT_EPILOGUE_GELU_BIAS,
        };
        let compute = match elements[0].0 {
            cudaDataType::CUDA_R_8I => Compute::CUBLAS_COMPUTE_32I,
            cudaDataType::CUDA_R_64F => Compute::CUBLAS_COMPUTE_64F,
            cudaDataType::CUDA_R_32F if gemm.tf32 => Compute::CUBLAS_COMPUTE_32F_FAST_TF32,
            _ => Compute::CUBLAS_COMPUTE_32F,
        };
        // What holds for the first matrix of a batch must hold for the others.
        let [c, a, b, bias, residual] =
            [alignments[0], alignments[1], alignments[2], bias, residual]
                .map(|bytes| bytes.unwrap_or(256));
        let step = |i: usize| alignment(matrices[i].stride as u64 * u64::from(elements[i].1));
        let alignments = [a.min(step(0)), b.min(step(1)), c.min(residual).min(step(2)), bias];
        let alignments = alignments.map(|bytes| bytes as u32);
        Self { elements, compute, matrices, batch: gemm.batch, extra, fused, alignments }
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

    pub(super) fn describe(&self, lt: &Table) -> DnnResult<Descriptors> {
        let scalar = match self.compute {
            Compute::CUBLAS_COMPUTE_32I => cudaDataType::CUDA_R_32I,
            Compute::CUBLAS_COMPUTE_64F => cudaDataType::CUDA_R_64F,
            _ => cudaDataType::CUDA_R_32F,
        };
        let [a, b, _] = self.matrices.map(|matrix| match matrix.transposed {
            true => cublasOperation_t::CUBLAS_OP_T,
            false => cublasOperation_t::CUBLAS_OP_N,
        });
        // SAFETY: the first call makes a descriptor, and these attributes have 32 bits.
        let product = unsafe {
            let create =
                |raw: &mut _| call!(lt.cublasLtMatmulDescCreate(raw, self.compute, scalar));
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
        let [a, b, c] = [0, 1, 2].map(|index| self.layout(lt, index));
        let is_scaled = matches!(self.extra, Extra::Scales { .. });
        let descriptors = Descriptors { product, layouts: [a?, b?, c?], scalar, is_scaled };
        if self.fused.0 & Fused::CUBLASLT_EPILOGUE_BIAS.0 != 0 {
            // The search takes the bias's alignment from this address, and doesn't follow it.
            descriptors.set_bias(lt, (1 << 20) + u64::from(self.alignments[3]))?;
        }
        if is_scaled {
            // Nor does it follow these, which are as aligned as every product's scales are.
            descriptors.set_scales(lt, [(1 << 20) + SCALE_ALIGNMENT; 2])?;
        }
        if self.extra == (Extra::Scales { for_each_line: true }) {
            let mode = cublasLtMatmulMatrixScale_t::CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
            // SAFETY: these attributes have 32 bits.
            unsafe {
                set!(
                    lt.cublasLtMatmulDescSetAttribute(descriptors.product),
                    cublasLtMatmulDescAttributes_t {
                        CUBLASLT_MATMUL_DESC_A_SCALE_MODE: mode,
                        CUBLASLT_MATMUL_DESC_B_SCALE_MODE: mode,
                    }
                );
            }
        }
        Ok(descriptors)
    }

    fn layout(&self, lt: &Table, index: usize) -> DnnResult<Layout> {
        let (matrix, element) = (self.matrices[index], self.elements[index].0);
        let leading = matrix.leading as i64;
        let (rows, columns) = (matrix.line_len as u64, matrix.lines as u64);
        // SAFETY: the first call makes a layout, and each value has its attribute's type.
        unsafe {
            let layout = Object::new(
                |raw| call!(lt.cublasLtMatrixLayoutCreate(raw, element, rows, columns, leading)),
                lt.cublasLtMatrixLayoutDestroy,
            )?;
            if self.batch == 1 {
                return Ok(layout);
            }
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
