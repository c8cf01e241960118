//! Choosing and advising a library's release by the driver and the GPU.

use std::{env, fs};

use cuda_safe::{CudaError, CudaSource, ErrorCode, PtxCache, SmVersion};
use cuda_sys::{CUresult, Library};

use crate::case::{Case, assert_mentions};
use crate::library_mocks::*;
use crate::root::Root;
use crate::support::mock;
use crate::support::outcome::Outcome;

/// Lists a folder that has a driver with these GPUs (70 is a V100), and each release of NVRTC and
/// cuBLASLt that is asked for.
fn machine(root: &mut Root, driver: u32, gpus: &str, releases: &[u32]) -> Outcome {
    let source = format!(
        "static int ready, gpus[] = {{ {gpus} }};
         int cuInit(unsigned flags) {{ ready = 1; return 0; }}
         int cuDriverGetVersion(int *version) {{ *version = {driver}; return 0; }}
         int cuDeviceGetCount(int *n) {{ *n = sizeof gpus / sizeof *gpus; return ready ? 0 : 3; }}
         int cuDeviceGet(int *device, int ordinal) {{ *device = ordinal; return 0; }}
         int cuDeviceGetAttribute(int *value, int which, int device) {{
             *value = which == 75 ? gpus[device] / 10 : gpus[device] % 10;
             return 0;
         }}"
    );
    mock::library(&root.path("listed/libcuda.so.1"), &source);
    for &major in releases {
        nvrtc(root, "listed", major, 8);
        cublas_lt(root, "listed", major, 8);
    }
    root.list(&["listed"]);
    needs_none_installed()
}

fn assert_advises(library: Library, words: &[&str]) {
    assert_mentions(&library.load().unwrap_err(), words);
}

pub const CASES: &[Case] = &[
    Case {
        name: "a_gpu_that_cuda_13_dropped_gets_12_from_a_driver_for_13",
        arrange: |root| machine(root, 13000, "70", &[12, 13]),
        assert: || {
            cuda_safe::init().unwrap();
            assert_loads(Library::Nvrtc, [12, 8, 0], "libnvrtc.so.12");
            assert_loads(Library::CublasLt, [12, 8, 0], "libcublasLt.so.12");
        },
    },
    Case {
        name: "a_gpu_that_cuda_13_dropped_is_advised_the_last_releases_that_have_it",
        arrange: |root| {
            cudnn_release(root, "listed", 11, 12);
            root.set("CUDA_SAFE_CUBLASLT", root.path("listed/libcublasLt.so.13"));
            machine(root, 13000, "61", &[13])
        },
        assert: || {
            cuda_safe::init().unwrap();
            assert_advises(Library::Nvrtc, &["sm_61", "pip install nvidia-cuda-nvrtc-cu12"]);
            assert_advises(Library::CublasLt, &["needs sm_75", "pip install nvidia-cublas-cu12"]);
            let wheels = "pip install \"nvidia-cudnn-cu12==9.10.*\" nvidia-cuda-nvrtc-cu12";
            assert_advises(Library::Cudnn, &["9.11, which needs sm_75", wheels]);
        },
    },
    Case {
        name: "a_packaged_cudnn_that_dropped_the_gpu_does_not_hide_the_advised_wheel",
        arrange: |root| {
            cudnn_release(root, "listed", 29, 12);
            let (link, file) = ("listed/libcudnn.so.9", "listed/libcudnn.so.9.29.0");
            fs::rename(root.path(link), root.path(file)).unwrap();
            #[allow(deprecated, reason = "its successors are each for one system")]
            fs::soft_link(root.path(file), root.path(link)).unwrap();
            cudnn_release(root, &format!("{SITE}/cudnn/lib"), 10, 12);
            root.set("VIRTUAL_ENV", root.path("env"));
            machine(root, 13000, "70", &[12, 13])
        },
        assert: || {
            cuda_safe::init().unwrap();
            assert_loads(Library::Cudnn, [9, 10, 0], "cudnn/lib/libcudnn.so.9");
            assert_cudnn_works();
        },
    },
    Case {
        name: "each_of_two_gpus_gets_a_release_that_has_it",
        arrange: |root| {
            cudnn(root, "listed");
            machine(root, 13000, "61, 75", &[12, 13])
        },
        assert: || {
            cuda_safe::init().unwrap();
            assert_loads(Library::CublasLt, [13, 8, 0], "libcublasLt.so.13");
            assert_eq!(Library::CublasLt.load_for([6, 1]).unwrap().version, [12, 8, 0]);
            assert_eq!(Library::CublasLt.load_for([7, 5]).unwrap().version, [13, 8, 0]);
            assert_cudnn_works();
            assert_mentions(&Library::Cudnn.load_for([6, 1]).unwrap_err(), &["needs sm_75"]);
        },
    },
    Case {
        name: "nvrtc_is_chosen_by_its_target_and_the_driver_stays_uninitialised",
        arrange: |root| machine(root, 13000, "90", &[11, 12, 13]),
        assert: || {
            let driver = cuda_sys::driver().unwrap();
            assert_loads(Library::Nvrtc, [13, 8, 0], "libnvrtc.so.13");
            for (target, major) in [([7, 0], 12), ([3, 7], 11), ([9, 0], 13)] {
                let located = Library::Nvrtc.locate_for(target);
                let info = Library::Nvrtc.load_for(target).unwrap();
                assert_eq!((info.version[0], Some(&info.path)), (major, located.as_ref()));
            }
            // SAFETY: the call writes one integer.
            let status = unsafe { driver.cuDeviceGetCount(&mut 0) };
            assert_eq!(status, CUresult::CUDA_ERROR_NOT_INITIALIZED);
        },
    },
    Case {
        name: "compiling_for_an_old_gpu_asks_for_an_nvrtc_that_has_it",
        arrange: |root| machine(root, 13000, "90", &[13]),
        assert: || {
            let outcome = PtxCache::disabled().compile(&CudaSource::new(""), SmVersion::new(7, 0));
            assert_mentions(&outcome.unwrap_err(), &["sm_70", "nvidia-cuda-nvrtc-cu12"]);
            assert_eq!(env::var_os("NVRTC_WAS_LOADED"), None);
        },
    },
    Case {
        name: "a_driver_for_11_gets_nvrtc_11_and_is_told_to_update_for_the_rest",
        arrange: |root| machine(root, 11040, "80", &[11, 12, 13]),
        assert: || {
            cuda_safe::init().unwrap();
            assert_loads(Library::Nvrtc, [11, 8, 0], "libnvrtc.so.11.2");
            for library in [Library::CublasLt, Library::Cudnn] {
                assert_advises(library, &["driver for CUDA 11", "Update NVIDIA's driver"]);
            }
        },
    },
    Case {
        name: "a_gpu_that_no_release_has_is_advised_no_install",
        arrange: |root| machine(root, 11040, "37", &[12]),
        assert: || {
            cuda_safe::init().unwrap();
            assert_advises(Library::Nvrtc, &["pip install nvidia-cuda-nvrtc-cu11"]);
            let error = CudaError::from(Library::CublasLt.load().unwrap_err());
            assert_mentions(&error, &["sm_37 is too old for every cuBLASLt"]);
            assert!(!error.to_string().contains("pip"), "{error}");
            assert_eq!(error.code(), ErrorCode::NotSupported);
        },
    },
];
