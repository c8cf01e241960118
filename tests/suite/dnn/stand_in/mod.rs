//! cuBLASLt and cuDNN for the simulator.
//!
//! They note each descriptor, and queue a simulated kernel that does what the descriptors say. That
//! shows what we ask for, and lets the referee judge its order and memory. It shows nothing of the
//! libraries' own kernels. With [`install_over_real`], NVIDIA's libraries see each call first.

// These are C functions, under their C names, and nearly every line follows a pointer.
#![allow(non_snake_case, unsafe_op_in_unsafe_fn, clippy::too_many_arguments)]

mod attention;
mod blas;
mod conv;
mod cudnn;
mod graph;
mod kernels;

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once};

use cuda_safe::dnn::{F8E4M3, F8E5M2, bf16, f16};
use cuda_safe::sys::{self, CUstream};
use cuda_safe_sim::Kernel;

pub use blas::LAST_CAPACITY;
pub use cudnn::{COMPILING, CUDNN_VERSION, DECLINE_NEXT};

/// The workspace of each plan that is made up. In cuDNN the first claims tensor cores.
pub const WORKSPACES: [usize; 3] = [4096, 1024, 0];

/// The index of the plan that was queued last.
pub static LAST_PLAN: AtomicUsize = AtomicUsize::new(usize::MAX);
/// How often a library has been asked for its suggestions.
pub static SEARCHES: AtomicUsize = AtomicUsize::new(0);

/// Each live object's attributes, whatever their types, as integers.
static OBJECTS: Mutex<BTreeMap<usize, BTreeMap<u32, Vec<i64>>>> = Mutex::new(BTreeMap::new());
type Job = Arc<dyn Fn(&Kernel) + Send + Sync>;
static JOBS: Mutex<Vec<Job>> = Mutex::new(Vec::new());

/// An attribute of our own: what an object was created with.
const MADE_WITH: u32 = u32::MAX;

pub fn install() {
    install_with(None, None);
}

pub fn install_over_real(blas: sys::cublas_lt::Table, cudnn: sys::cudnn::Table) {
    install_with(Some(blas), Some(cudnn));
}

fn install_with(blas: Option<sys::cublas_lt::Table>, cudnn: Option<sys::cudnn::Table>) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        blas::install(blas);
        cudnn::install(cudnn);
        kernels::install();
        attention::install();
        conv::install();
        cuda_safe_sim::register_kernel("job", |kernel| {
            let job = Arc::clone(&JOBS.lock().unwrap()[kernel.arg::<u64>(0) as usize]);
            job(kernel);
        });
    });
}

pub fn live_objects() -> usize {
    OBJECTS.lock().unwrap().len()
}

/// A table of the functions that have these names here.
macro_rules! table {
    ($($name:ident)*) => {
        Table::resolve(|name| match name {
            $(stringify!($name) => std::ptr::NonNull::new($name as *mut std::ffi::c_void),)*
            _ => None,
        })
        .unwrap()
    };
}

/// Passes the call to the real library, if there is one, and returns if that fails.
macro_rules! forward {
    ($name:ident($($argument:expr),*)) => {
        if let Some(status) = REAL.get().map(|real| real.$name($($argument),*)).filter(|s| s.0 != 0) {
            return status;
        }
    };
}

use {forward, table};

/// Notes an object, and makes its handle up unless a real library has made one.
unsafe fn create<T>(out: *mut *mut T, made_with: &[i64]) {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    if (*out).is_null() {
        *out = ptr::without_provenance_mut(NEXT.fetch_add(1, Relaxed));
    }
    OBJECTS.lock().unwrap().insert((*out).addr(), [(MADE_WITH, made_with.to_vec())].into());
}

fn destroy(object: usize) {
    OBJECTS.lock().unwrap().remove(&object).expect("a live object");
}

fn set(object: usize, attribute: u32, values: Vec<i64>) {
    OBJECTS.lock().unwrap().get_mut(&object).expect("a live object").insert(attribute, values);
}

/// An attribute that has not been set is empty.
fn get(object: usize, attribute: u32) -> Vec<i64> {
    let objects = OBJECTS.lock().unwrap();
    objects.get(&object).expect("a live object").get(&attribute).cloned().unwrap_or_default()
}

unsafe fn integers(values: *const c_void, count: usize, bytes: usize) -> Vec<i64> {
    let read = |index| match bytes {
        1 => i64::from(*values.cast::<u8>().add(index)),
        4 => i64::from(*values.cast::<i32>().add(index)),
        _ => *values.cast::<i64>().add(index),
    };
    (0..count).map(read).collect()
}

/// A library's handle has a module in the context that was current, as the real ones do.
unsafe fn create_handle<T>(out: *mut *mut T) {
    let ptx = c".version 7.0 .target sm_75 .address_size 64 .entry job(.param .u64 index) { ret; }";
    let (driver, mut module, mut job) = (sys::driver().unwrap(), ptr::null_mut(), ptr::null_mut());
    let (keys, values) = (ptr::null_mut(), ptr::null_mut());
    assert_eq!(driver.cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), 0, keys, values).0, 0);
    assert_eq!(driver.cuModuleGetFunction(&mut job, module, c"job".as_ptr()).0, 0);
    create(out, &[module.addr() as i64, job.addr() as i64]);
}

/// As the real ones do, it waits for the whole context, which ruins every capture there.
unsafe fn destroy_handle(handle: usize) {
    sys::driver().unwrap().cuCtxSynchronize();
    let module = ptr::without_provenance_mut(get(handle, MADE_WITH)[0] as usize);
    destroy(handle);
    assert_eq!(sys::driver().unwrap().cuModuleUnload(module).0, 0);
}

/// Queues `job`, which also writes the workspace, and needs the handle and any plan to be alive.
unsafe fn queue(
    (handle, plan): (usize, Option<usize>),
    stream: CUstream,
    (workspace, bytes): (u64, usize),
    job: impl Fn(&Kernel) + Send + Sync + 'static,
) {
    let mut jobs = JOBS.lock().unwrap();
    let mut index = jobs.len() as u64;
    jobs.push(Arc::new(move |kernel| {
        plan.into_iter().chain([handle]).for_each(|object| drop(get(object, MADE_WITH)));
        if bytes > 0 {
            assert!(workspace.is_multiple_of(256));
            kernel.write(workspace, &vec![0xa5_u8; bytes]);
        }
        job(kernel);
    }));
    drop(jobs);
    let function = ptr::without_provenance_mut(get(handle, MADE_WITH)[1] as usize);
    let (arguments, extra) = (&mut ptr::from_mut(&mut index).cast(), ptr::null_mut());
    let driver = sys::driver().unwrap();
    assert_eq!(driver.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, extra).0, 0);
}

#[derive(Clone, Copy)]
enum Element {
    F16,
    Bf16,
    F32,
    F64,
    E4M3,
    E5M2,
    I8,
    I32,
}

impl Element {
    fn size(self) -> u64 {
        match self {
            Self::E4M3 | Self::E5M2 | Self::I8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 => 8,
        }
    }

    fn read(self, kernel: &Kernel, address: u64, len: usize) -> Vec<f64> {
        match self {
            Self::F16 => kernel.read::<f16>(address, len).into_iter().map(f64::from).collect(),
            Self::Bf16 => kernel.read::<bf16>(address, len).into_iter().map(f64::from).collect(),
            Self::F32 => kernel.read::<f32>(address, len).into_iter().map(f64::from).collect(),
            Self::F64 => kernel.read(address, len),
            Self::E4M3 => kernel.read::<F8E4M3>(address, len).into_iter().map(f64::from).collect(),
            Self::E5M2 => kernel.read::<F8E5M2>(address, len).into_iter().map(f64::from).collect(),
            Self::I8 => kernel.read::<i8>(address, len).into_iter().map(f64::from).collect(),
            Self::I32 => kernel.read::<i32>(address, len).into_iter().map(f64::from).collect(),
        }
    }

    fn write(self, kernel: &Kernel, address: u64, values: &[f64]) {
        let values = values.iter().copied();
        match self {
            Self::F16 => kernel.write(address, &Vec::from_iter(values.map(f16::from_f64))),
            Self::Bf16 => kernel.write(address, &Vec::from_iter(values.map(bf16::from_f64))),
            Self::F32 => kernel.write(address, &Vec::from_iter(values.map(|value| value as f32))),
            Self::F64 => kernel.write(address, &Vec::from_iter(values)),
            Self::E4M3 => kernel.write(address, &Vec::from_iter(values.map(F8E4M3::from_f64))),
            Self::E5M2 => kernel.write(address, &Vec::from_iter(values.map(F8E5M2::from_f64))),
            Self::I8 => {
                kernel.write(address, &Vec::from_iter(values.map(|x| x.round_ties_even() as i8)))
            }
            Self::I32 => {
                kernel.write(address, &Vec::from_iter(values.map(|x| x.round_ties_even() as i32)))
            }
        }
    }
}
