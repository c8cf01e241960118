//! cuBLASLt's functions. A real library has no handle without a GPU, so it sees only descriptors.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use cuda_safe::dnn::Activation;
use cuda_safe::sys::CUstream;
use cuda_safe::sys::cublas_lt::{
    self, Table, cublasLtEpilogue_t as Fused, cublasLtMatmulDescAttributes_t as Product,
    cublasLtMatmulHeuristicResult_t, cublasLtMatmulPreferenceAttributes_t as Preference,
    cublasLtMatrixLayoutAttribute_t as Layout, cublasStatus_t as Status, cudaDataType,
};

use super::*;
use crate::dnn::reference::activate;

static REAL: OnceLock<Table> = OnceLock::new();
/// How many suggestions were asked for last.
pub static LAST_CAPACITY: AtomicUsize = AtomicUsize::new(0);

const SUCCESS: Status = Status::CUBLAS_STATUS_SUCCESS;

pub(super) fn install(real: Option<Table>) {
    real.into_iter().for_each(|real| REAL.set(real).unwrap());
    assert!(unsafe {
        cublas_lt::install(table!(
            cublasLtGetVersion cublasLtCreate cublasLtDestroy cublasLtMatmul
            cublasLtMatmulAlgoGetHeuristic cublasLtMatrixLayoutCreate cublasLtMatrixLayoutDestroy
            cublasLtMatrixLayoutSetAttribute cublasLtMatmulDescCreate cublasLtMatmulDescDestroy
            cublasLtMatmulDescSetAttribute cublasLtMatmulPreferenceCreate
            cublasLtMatmulPreferenceDestroy cublasLtMatmulPreferenceSetAttribute
            cublasLtMatmulAlgoConfigGetAttribute
        ))
    });
}

macro_rules! descriptor {
    ($raw:ident, $attribute:ty, $set:ident, $destroy:ident, $create:ident($($name:ident: $type:ty),*) $made_with:expr) => {
        unsafe extern "C" fn $create(out: *mut cublas_lt::$raw, $($name: $type),*) -> Status {
            forward!($create(out $(, $name)*));
            create(out, &$made_with);
            SUCCESS
        }

        unsafe extern "C" fn $set(
            object: cublas_lt::$raw,
            attribute: $attribute,
            value: *const c_void,
            bytes: usize,
        ) -> Status {
            forward!($set(object, attribute, value, bytes));
            set(object.addr(), attribute.0, integers(value, 1, bytes));
            SUCCESS
        }

        unsafe extern "C" fn $destroy(object: cublas_lt::$raw) -> Status {
            destroy(object.addr());
            forward!($destroy(object));
            SUCCESS
        }
    };
}

descriptor! {
    cublasLtMatrixLayout_t, Layout, cublasLtMatrixLayoutSetAttribute, cublasLtMatrixLayoutDestroy,
    cublasLtMatrixLayoutCreate(element: cudaDataType, rows: u64, columns: u64, leading: i64)
    [element.0.into(), rows as i64, columns as i64, leading]
}
descriptor! {
    cublasLtMatmulDesc_t, Product, cublasLtMatmulDescSetAttribute, cublasLtMatmulDescDestroy,
    cublasLtMatmulDescCreate(compute: cublas_lt::cublasComputeType_t, scale: cudaDataType)
    [scale.0.into()]
}
descriptor! {
    cublasLtMatmulPreference_t, Preference, cublasLtMatmulPreferenceSetAttribute,
    cublasLtMatmulPreferenceDestroy, cublasLtMatmulPreferenceCreate() []
}

extern "C" fn cublasLtGetVersion() -> usize {
    130000
}

unsafe extern "C" fn cublasLtCreate(out: *mut *mut c_void) -> Status {
    create_handle(out);
    SUCCESS
}

unsafe extern "C" fn cublasLtDestroy(handle: usize) -> Status {
    destroy_handle(handle);
    SUCCESS
}

/// An algorithm is its index, and the alignments that it was promised for A, B, C, D and the bias.
unsafe extern "C" fn cublasLtMatmulAlgoGetHeuristic(
    _handle: usize,
    product: usize,
    _a: usize,
    _b: usize,
    _c: usize,
    _d: usize,
    preference: usize,
    capacity: i32,
    results: *mut cublasLtMatmulHeuristicResult_t,
    count: &mut i32,
) -> Status {
    SEARCHES.fetch_add(1, Relaxed);
    LAST_CAPACITY.store(capacity as usize, Relaxed);
    let limit = get(preference, Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES.0)[0] as usize;
    let first = Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES.0;
    let [a, b, c, d] = [0, 1, 2, 3].map(|index| get(preference, first + index)[0] as u64);
    let bias = get(product, Product::CUBLASLT_MATMUL_DESC_BIAS_POINTER.0);
    let bias = bias.first().map_or(1, |address| 1 << address.trailing_zeros());
    *count = 0;
    let fitting = WORKSPACES.into_iter().enumerate().filter(|(_, bytes)| *bytes <= limit);
    for (index, bytes) in fitting.take(capacity as usize) {
        let result = &mut *results.add(*count as usize);
        result.algo.data = [index as u64, a, b, c, d, bias, 0, 0];
        (result.workspaceSize, result.state, *count) = (bytes, SUCCESS, *count + 1);
    }
    SUCCESS
}

extern "C" fn cublasLtMatmulAlgoConfigGetAttribute(
    algorithm: &[u64; 8],
    attribute: u32,
    id: &mut i32,
    bytes: usize,
    written: &mut usize,
) -> Status {
    assert_eq!((attribute, bytes), (0, 4));
    (*id, *written) = (algorithm[0] as i32, bytes);
    SUCCESS
}

#[derive(Clone, Copy)]
struct Matrix {
    element: Element,
    address: u64,
    rows: usize,
    columns: usize,
    leading: usize,
    batch: usize,
    stride: usize,
}

impl Matrix {
    fn new(layout: usize, address: u64, alignment: u64) -> Self {
        let made_with = get(layout, MADE_WITH);
        let element = match cudaDataType(made_with[0] as u32) {
            cudaDataType::CUDA_R_16F => Element::F16,
            cudaDataType::CUDA_R_16BF => Element::Bf16,
            cudaDataType::CUDA_R_32F => Element::F32,
            cudaDataType::CUDA_R_8F_E4M3 => Element::E4M3,
            cudaDataType::CUDA_R_8F_E5M2 => Element::E5M2,
            cudaDataType::CUDA_R_8I => Element::I8,
            cudaDataType::CUDA_R_32I => Element::I32,
            _ => Element::F64,
        };
        let [rows, columns, leading] = [1, 2, 3].map(|index| made_with[index] as usize);
        let or =
            |which: Layout, default| get(layout, which.0).first().map_or(default, |&n| n as usize);
        let batch = or(Layout::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1);
        let stride = or(Layout::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0);
        assert!(
            (address | (stride as u64 * element.size())).is_multiple_of(alignment)
                && leading >= rows
        );
        Self { element, address, rows, columns, leading, batch, stride }
    }

    fn at(&self, matrix: usize, row: usize, column: usize) -> usize {
        matrix * self.stride + column * self.leading + row
    }

    fn read(&self, kernel: &Kernel) -> Vec<f64> {
        let len = self.at(self.batch - 1, self.rows, self.columns - 1);
        self.element.read(kernel, self.address, len)
    }
}

unsafe extern "C" fn cublasLtMatmul(
    handle: usize,
    product: usize,
    alpha: *const c_void,
    a: u64,
    a_layout: usize,
    b: u64,
    b_layout: usize,
    beta: *const c_void,
    c: u64,
    c_layout: usize,
    d: u64,
    d_layout: usize,
    algorithm: &[u64; 8],
    workspace: u64,
    workspace_bytes: usize,
    stream: CUstream,
) -> Status {
    LAST_PLAN.store(algorithm[0] as usize, Relaxed);
    assert!(workspace_bytes >= WORKSPACES[algorithm[0] as usize]);
    let [alpha, beta] = [alpha, beta].map(|scalar| match get(product, MADE_WITH)[0] as u32 {
        scale if scale == cudaDataType::CUDA_R_64F.0 => *scalar.cast::<f64>(),
        scale if scale == cudaDataType::CUDA_R_32I.0 => f64::from(*scalar.cast::<i32>()),
        _ => f64::from(*scalar.cast::<f32>()),
    });
    let [a, b, c, d] = [(a_layout, a, 1), (b_layout, b, 2), (c_layout, c, 3), (d_layout, d, 4)]
        .map(|(layout, address, index)| Matrix::new(layout, address, algorithm[index]));
    let attribute = |attribute: Product| get(product, attribute.0)[0];
    let [flip_a, flip_b] =
        [Product::CUBLASLT_MATMUL_DESC_TRANSA, Product::CUBLASLT_MATMUL_DESC_TRANSB]
            .map(|which| attribute(which) == 1);
    let has = |step: Fused| attribute(Product::CUBLASLT_MATMUL_DESC_EPILOGUE) as u32 & step.0 != 0;
    let bias = has(Fused::CUBLASLT_EPILOGUE_BIAS)
        .then(|| attribute(Product::CUBLASLT_MATMUL_DESC_BIAS_POINTER) as u64);
    let activation = has(Fused::CUBLASLT_EPILOGUE_GELU).then_some(Activation::GeluTanh);
    assert!(!has(Fused::CUBLASLT_EPILOGUE_RELU), "some algorithms' ReLU loses NaNs");
    let shape = |m: Matrix, flip| if flip { (m.columns, m.rows) } else { (m.rows, m.columns) };
    let ((m, k), (b_rows, n)) = (shape(a, flip_a), shape(b, flip_b));
    assert_eq!((b_rows, m, n), (k, d.rows, d.columns));
    assert!(bias.is_none_or(|bias| bias.is_multiple_of(algorithm[5])));
    let scales = [
        (
            Product::CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
            Product::CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
            m,
        ),
        (
            Product::CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
            Product::CUBLASLT_MATMUL_DESC_B_SCALE_MODE,
            n,
        ),
    ]
    .map(|(pointer, mode, lines)| {
        let address = *get(product, pointer.0).first()? as u64;
        assert!(address.is_multiple_of(16));
        Some((address, if get(product, mode.0) == [3] { lines } else { 1 }))
    });

    queue((handle, None), stream, (workspace, workspace_bytes), move |kernel| {
        let [left, right, old, mut new] = [a, b, c, d].map(|matrix| matrix.read(kernel));
        let bias = bias.map_or(vec![0.0; m], |bias| d.element.read(kernel, bias, m));
        let [of_a, of_b] =
            scales.map(|s| s.map_or(vec![1.0], |(at, len)| Element::F32.read(kernel, at, len)));
        for [p, i, j] in crate::dnn::reference::indices([d.batch, m, n]) {
            let term = |l| {
                left[if flip_a { a.at(p, l, i) } else { a.at(p, i, l) }]
                    * right[if flip_b { b.at(p, j, l) } else { b.at(p, l, j) }]
            };
            let old = if beta == 0.0 { 0.0 } else { beta * old[c.at(p, i, j)] };
            let factor = alpha * of_a[i % of_a.len()] * of_b[j % of_b.len()];
            let sum = factor * (0..k).map(term).sum::<f64>() + old + bias[i];
            new[d.at(p, i, j)] = activation.map_or(sum, |function| activate(function, sum));
        }
        d.element.write(kernel, d.address, &new);
    });
    SUCCESS
}
