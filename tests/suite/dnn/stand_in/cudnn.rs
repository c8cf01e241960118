//! cuDNN's functions. A real library is told of an H100 in place of a handle, and so picks engines
//! and compiles plans with no GPU.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cuda_safe::sys::cudnn::{
    self, Table, cudnnBackendAttributeName_t as Name, cudnnBackendAttributeType_t as Kind,
    cudnnBackendDescriptorType_t as Type, cudnnStatus_t as Status, *,
};

use super::*;
use crate::dnn::reference::softmax;

/// Makes the next execution say that its engine doesn't support it.
pub static DECLINE_NEXT: AtomicBool = AtomicBool::new(false);

/// How many of the engines that are made up, from the first, compile a kernel for each plan.
pub static COMPILING: AtomicUsize = AtomicUsize::new(0);

/// The release that it claims to be.
pub static CUDNN_VERSION: AtomicUsize = AtomicUsize::new(91400);

static REAL: OnceLock<Table> = OnceLock::new();
const SUCCESS: Status = Status::CUDNN_STATUS_SUCCESS;
const DESCRIPTOR: Kind = Kind::CUDNN_TYPE_BACKEND_DESCRIPTOR;
/// Attributes of our own: a handle's stream, and a suggestion's graph and index.
const STREAM: u32 = MADE_WITH - 1;
const SUGGESTED: u32 = MADE_WITH - 2;

const H100: &str = r#"{"deviceVer": 900, "multiProcessorCount": 132, "warpSize": 32,
    "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
    "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536, "maxCtasPerSM": 32,
    "maxThreadsPerBlock": 1024, "maxBlockSize": [1024, 1024, 64], "maxThreadsPerSM": 2048,
    "regsPerBlock": 65536, "totalGlobalMem": 85017493504, "smClockRateKHz": 1980000,
    "l2CacheSize": 52428800, "maxGridSize": [2147483647, 65535, 65535], "memClockRateKHz": 2619000,
    "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "cudaDeviceId": 0,
    "driverVer": 13000, "deviceName": "NVIDIA H100 80GB HBM3"}"#;

pub(super) fn install(real: Option<Table>) {
    real.into_iter().for_each(|real| REAL.set(real).unwrap());
    assert!(unsafe {
        cudnn::install(table!(
            cudnnGetVersion cudnnGetCudartVersion cudnnGetLastErrorString cudnnCreate cudnnDestroy
            cudnnSetStream cudnnBackendCreateDescriptor cudnnBackendDestroyDescriptor
            cudnnBackendSetAttribute cudnnBackendGetAttribute cudnnBackendFinalize
            cudnnBackendExecute cudnnCreateTensorDescriptor cudnnDestroyTensorDescriptor
            cudnnSetTensor4dDescriptor cudnnSoftmaxForward
        ))
    });
}

extern "C" fn cudnnGetVersion() -> usize {
    CUDNN_VERSION.load(Relaxed)
}

extern "C" fn cudnnGetCudartVersion() -> usize {
    13000
}

unsafe extern "C" fn cudnnGetLastErrorString(text: *mut c_char, capacity: usize) {
    const OURS: &CStr = c"the stand-in was told to decline";
    match REAL.get() {
        Some(real) => real.cudnnGetLastErrorString(text, capacity),
        None => text.copy_from(OURS.as_ptr(), OURS.count_bytes() + 1),
    }
}

unsafe extern "C" fn cudnnCreate(out: *mut cudnnHandle_t) -> Status {
    create_handle(out);
    SUCCESS
}

unsafe extern "C" fn cudnnDestroy(handle: usize) -> Status {
    assert!(get(handle, STREAM).iter().all(|&stream| stream == 0), "its stream may be gone");
    destroy_handle(handle);
    SUCCESS
}

extern "C" fn cudnnSetStream(handle: usize, stream: i64) -> Status {
    set(handle, STREAM, vec![stream]);
    SUCCESS
}

fn stream_of(handle: usize) -> CUstream {
    ptr::without_provenance_mut(get(handle, STREAM)[0] as usize)
}

unsafe extern "C" fn cudnnBackendCreateDescriptor(kind: Type, out: *mut *mut c_void) -> Status {
    forward!(cudnnBackendCreateDescriptor(kind, out));
    create(out, &[kind.0.into()]);
    let device = match kind {
        Type::CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR => Name::CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
        Type::CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR => Name::CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP,
        _ => return SUCCESS,
    };
    let (mut h100, json) = (ptr::null_mut(), Name::CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION);
    forward!(cudnnBackendCreateDescriptor(Type::CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &mut h100));
    let (text, len) = (H100.as_ptr().cast(), H100.len() as i64);
    forward!(cudnnBackendSetAttribute(h100, json, Kind::CUDNN_TYPE_CHAR, len, text));
    forward!(cudnnBackendFinalize(h100));
    forward!(cudnnBackendSetAttribute(*out, device, DESCRIPTOR, 1, ptr::from_ref(&h100).cast()));
    SUCCESS
}

unsafe extern "C" fn cudnnBackendDestroyDescriptor(descriptor: *mut c_void) -> Status {
    destroy(descriptor.addr());
    forward!(cudnnBackendDestroyDescriptor(descriptor));
    SUCCESS
}

unsafe extern "C" fn cudnnBackendSetAttribute(
    descriptor: *mut c_void,
    name: Name,
    kind: Kind,
    count: i64,
    values: *const c_void,
) -> Status {
    let bytes = match kind {
        Kind::CUDNN_TYPE_HANDLE => return SUCCESS,
        Kind::CUDNN_TYPE_BOOLEAN => 1,
        Kind::CUDNN_TYPE_DOUBLE => 8,
        Kind::CUDNN_TYPE_INT64 | Kind::CUDNN_TYPE_VOID_PTR | DESCRIPTOR => 8,
        _ => 4,
    };
    forward!(cudnnBackendSetAttribute(descriptor, name, kind, count, values));
    set(descriptor.addr(), name.0, integers(values, count as usize, bytes));
    SUCCESS
}

unsafe extern "C" fn cudnnBackendFinalize(descriptor: *mut c_void) -> Status {
    forward!(cudnnBackendFinalize(descriptor));
    SUCCESS
}

/// The graph and the index of the suggestion that a plan was made from.
fn suggestion(plan: usize) -> Vec<i64> {
    get(get(plan, Name::CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG.0)[0] as usize, SUGGESTED)
}

unsafe extern "C" fn cudnnBackendGetAttribute(
    raw: *mut c_void,
    name: Name,
    kind: Kind,
    capacity: i64,
    count: &mut i64,
    values: *mut c_void,
) -> Status {
    let (descriptor, is_made_up) = (raw.addr(), REAL.get().is_none());
    *count = 1;
    forward!(cudnnBackendGetAttribute(raw, name, kind, capacity, count, values));
    match name {
        Name::CUDNN_ATTR_ENGINEHEUR_RESULTS => {
            let mode = get(descriptor, Name::CUDNN_ATTR_ENGINEHEUR_MODE.0)[0] as u32;
            let is_first = mode == cudnnBackendHeurMode_t::CUDNN_HEUR_MODE_A.0;
            SEARCHES.fetch_add(usize::from(is_first && capacity == 0), Relaxed);
            if is_made_up && is_first {
                *count = 2;
            }
            let graph = get(descriptor, Name::CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH.0)[0];
            let configs = integers(values, capacity.min(*count) as usize, 8);
            for (index, config) in (if is_first { 0 } else { 2 }..).zip(configs) {
                set(config as usize, SUGGESTED, vec![graph, index]);
            }
        }
        Name::CUDNN_ATTR_ENGINECFG_ENGINE => {
            set(*values.cast(), SUGGESTED, get(descriptor, SUGGESTED));
        }
        Name::CUDNN_ATTR_ENGINE_NUMERICAL_NOTE if is_made_up => {
            *count = i64::from(get(descriptor, SUGGESTED)[1] == 0);
            *values.cast() = cudnnBackendNumericalNote_t::CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
        }
        Name::CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE if is_made_up => {
            *count = i64::from((get(descriptor, SUGGESTED)[1] as usize) < COMPILING.load(Relaxed));
            *values.cast() = cudnnBackendBehaviorNote_t::CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
        }
        Name::CUDNN_ATTR_ENGINE_GLOBAL_INDEX if is_made_up => {
            *values.cast() = get(descriptor, SUGGESTED)[1];
        }
        Name::CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE => {
            if is_made_up {
                *values.cast() = WORKSPACES[suggestion(descriptor)[1] as usize];
            }
            set(descriptor, name.0, vec![*values.cast()]);
        }
        _ => {}
    }
    SUCCESS
}

unsafe extern "C" fn cudnnBackendExecute(handle: usize, plan: usize, pack: usize) -> Status {
    if DECLINE_NEXT.swap(false, Relaxed) {
        return Status::CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
    }
    let [graph, index] = suggestion(plan)[..] else { unreachable!() };
    LAST_PLAN.store(index as usize, Relaxed);
    let workspace = get(pack, Name::CUDNN_ATTR_VARIANT_PACK_WORKSPACE.0)[0] as u64;
    let bytes = get(plan, Name::CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE.0)[0] as usize;
    let ids = get(pack, Name::CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS.0).into_iter();
    let addresses = ids.zip(get(pack, Name::CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS.0)).collect();
    let attention = attention::Job::new(graph as usize, &addresses);
    let job = move |kernel: &Kernel| match &attention {
        Some(attention) => attention.run(kernel),
        None => graph::run(kernel, graph as usize, &addresses),
    };
    queue((handle, Some(plan)), stream_of(handle), (workspace, bytes), job);
    SUCCESS
}

unsafe extern "C" fn cudnnCreateTensorDescriptor(out: *mut cudnnTensorDescriptor_t) -> Status {
    forward!(cudnnCreateTensorDescriptor(out));
    create(out, &[]);
    SUCCESS
}

unsafe extern "C" fn cudnnDestroyTensorDescriptor(tensor: cudnnTensorDescriptor_t) -> Status {
    destroy(tensor.addr());
    forward!(cudnnDestroyTensorDescriptor(tensor));
    SUCCESS
}

unsafe extern "C" fn cudnnSetTensor4dDescriptor(
    tensor: cudnnTensorDescriptor_t,
    format: cudnnTensorFormat_t,
    element: cudnnDataType_t,
    n: i32,
    c: i32,
    h: i32,
    w: i32,
) -> Status {
    forward!(cudnnSetTensor4dDescriptor(tensor, format, element, n, c, h, w));
    set(tensor.addr(), MADE_WITH, [element.0 as i32, n, c, h * w].map(i64::from).into());
    SUCCESS
}

unsafe extern "C" fn cudnnSoftmaxForward(
    handle: usize,
    algorithm: cudnnSoftmaxAlgorithm_t,
    mode: cudnnSoftmaxMode_t,
    alpha: &f32,
    tensor: usize,
    x: u64,
    beta: &f32,
    _same: usize,
    y: u64,
) -> Status {
    let [element, n, c, rest] = get(tensor, MADE_WITH)[..] else { unreachable!() };
    let across_all = mode == cudnnSoftmaxMode_t::CUDNN_SOFTMAX_MODE_INSTANCE;
    let shape = if across_all { [n, c * rest, 1] } else { [n, c, rest] }.map(|size| size as usize);
    let (element, log) =
        (graph::element(element), algorithm == cudnnSoftmaxAlgorithm_t::CUDNN_SOFTMAX_LOG);
    assert_eq!((*alpha, *beta), (1.0, 0.0));
    queue((handle, None), stream_of(handle), (0, 0), move |kernel| {
        let input = element.read(kernel, x, shape.iter().product());
        element.write(kernel, y, &softmax(&input, shape, log));
    });
    SUCCESS
}
