//! Loading NVRTC, cuBLASLt, cuDNN and NCCL with all that they need.

use std::fs;

use cuda_sys::Library;

use crate::case::{Case, assert_mentions};
use crate::library_mocks::*;
use crate::support::{mock, references};

pub const CASES: &[Case] = &[
    Case {
        name: "libraries_with_only_versioned_names_load_the_newest_first",
        arrange: |root| {
            cublas_lt(root, "listed", 12, 9);
            cublas_lt(root, "listed", 13, 1);
            cudnn(root, "listed");
            root.list(&["listed"]);
            Ok(())
        },
        assert: || {
            assert_loads(Library::CublasLt, [13, 1, 0], "listed/libcublasLt.so.13");
            assert_loads(Library::Cudnn, [9, 14, 0], "listed/libcudnn.so.9");
            assert_cudnn_works();
        },
    },
    Case {
        name: "a_library_that_is_newer_than_the_driver_is_passed_over",
        arrange: |root| {
            mock::driver(&root.path("listed/libcuda.so.1"), 12040);
            cublas_lt(root, "listed", 12, 9);
            cublas_lt(root, "listed", 13, 1);
            cudnn(root, "listed");
            root.list(&["listed"]);
            root.set("CUDA_SAFE_CUDNN", root.path("listed"));
            Ok(())
        },
        assert: || {
            cuda_sys::driver().unwrap();
            assert_loads(Library::CublasLt, [12, 9, 0], "libcublasLt.so.12");
            let words = ["built for CUDA 13", "pip install \"nvidia-cudnn-cu12"];
            assert_mentions(&Library::Cudnn.load().unwrap_err(), &words);
        },
    },
    Case {
        name: "libraries_only_in_wheels_load_with_all_that_they_need",
        arrange: |root| {
            cublas_lt(root, &format!("{SITE}/cu13/lib"), 13, 1);
            cudnn(root, &format!("{SITE}/cudnn/lib"));
            root.set("VIRTUAL_ENV", root.path("env"));
            needs_none_installed()
        },
        assert: || {
            assert_cudnn_works();
            assert_loads(Library::CublasLt, [13, 1, 0], "nvidia/cu13/lib/libcublasLt.so.13");
        },
    },
    Case {
        name: "a_wheel_is_found_from_the_python_in_the_path",
        arrange: |root| {
            cublas_lt(root, &format!("{SITE}/cublas/lib"), 12, 9);
            fs::write(root.path("env/bin/python3"), "").unwrap();
            root.set("PATH", root.path("env/bin"));
            needs_none_installed()
        },
        assert: || assert_loads(Library::CublasLt, [12, 9, 0], "cublas/lib/libcublasLt.so.12"),
    },
    Case {
        name: "a_toolkit_comes_before_wheels_and_after_a_broken_library",
        arrange: |root| {
            fs::write(root.path("listed/libcublasLt.so.13"), "").unwrap();
            mock::named_library(&root.path("listed/libcublasLt.so.12"), "other", "int other;");
            cublas_lt(root, "toolkit/lib64", 13, 0);
            cublas_lt(root, &format!("{SITE}/cu13/lib"), 13, 1);
            root.list(&["listed"]);
            root.set("CUDA_HOME", root.path("toolkit"));
            root.set("VIRTUAL_ENV", root.path("env"));
            needs_none_installed()
        },
        assert: || assert_loads(Library::CublasLt, [13, 0, 0], "toolkit/lib64/libcublasLt.so.13"),
    },
    Case {
        name: "a_copy_that_the_process_has_loaded_wins",
        arrange: |root| {
            cublas_lt(root, "listed", 13, 1);
            cublas_lt(root, "a host's own", 13, 2);
            root.list(&["listed"]);
            root.set("LOADED", root.path("a host's own/libcublasLt.so.13"));
            Ok(())
        },
        assert: || {
            // SAFETY: the mock has no initialisers.
            let _own =
                unsafe { libloading::Library::new(std::env::var("LOADED").unwrap()) }.unwrap();
            assert_loads(Library::CublasLt, [13, 2, 0], "a host's own/libcublasLt.so.13");
        },
    },
    Case {
        name: "a_missing_library_is_an_error_with_the_pip_line",
        arrange: |root| {
            cublas_lt(root, "listed", 13, 1);
            root.list(&["listed"]);
            root.set("CUDA_SAFE_CUBLASLT", root.path("absent.so"));
            Ok(())
        },
        assert: || {
            let error = Library::CublasLt.load().unwrap_err();
            let words = ["pip install \"nvidia-cublas==13.*\"", "CUDA_SAFE_CUBLASLT", "absent.so"];
            assert_mentions(&error, &words);
            assert_eq!((error.tried.len(), Library::CublasLt.locate()), (1, None));
        },
    },
    Case {
        name: "cudnn_is_loaded_with_every_part_that_it_has",
        arrange: |root| {
            cublas_lt(root, "chosen", 13, 1);
            cudnn_release(root, "chosen", 29, 13);
            fs::write(root.path("chosen/libcudnn_broken_and_unused.so.9"), "").unwrap();
            root.set("CUDA_SAFE_CUDNN", root.path("chosen"));
            root.set("CUDA_SAFE_CUBLASLT", root.path("chosen"));
            Ok(())
        },
        assert: assert_cudnn_works,
    },
    Case {
        name: "cudnn_with_a_part_missing_is_an_error_and_no_abort",
        arrange: |root| {
            cudnn(root, "chosen");
            fs::remove_file(root.path("chosen/libcudnn_graph.so.9")).unwrap();
            root.set("CUDA_SAFE_CUDNN", root.path("chosen/libcudnn.so.9"));
            Ok(())
        },
        assert: || {
            let words = ["libcudnn_graph.so.9 is missing", "pip install \"nvidia-cudnn-cu13"];
            assert_mentions(&Library::Cudnn.load().unwrap_err(), &words);
        },
    },
    Case {
        name: "cudnn_without_cublaslt_is_an_error_and_no_abort",
        arrange: |root| {
            cudnn(root, "chosen");
            root.set("CUDA_SAFE_CUDNN", root.path("chosen"));
            root.set("CUDA_SAFE_CUBLASLT", root.path("chosen"));
            Ok(())
        },
        assert: || assert_mentions(&Library::Cudnn.load().unwrap_err(), &["needs cuBLASLt 13"]),
    },
    Case {
        name: "nccl_before_2_28_is_refused",
        arrange: |root| {
            nccl(root, "chosen", 27);
            root.set("CUDA_SAFE_NCCL", root.path("chosen"));
            Ok(())
        },
        assert: || {
            let words = ["it is 2.27, and 2.28 is the oldest that works", "pip install"];
            assert_mentions(&Library::Nccl.load().unwrap_err(), &words);
        },
    },
    Case {
        name: "nccl_2_28_loads",
        arrange: |root| {
            nccl(root, "chosen", 28);
            root.set("CUDA_SAFE_NCCL", root.path("chosen"));
            Ok(())
        },
        assert: || assert_loads(Library::Nccl, [2, 28, 7], "chosen/libnccl.so.2"),
    },
    Case {
        name: "the_real_nvrtc_without_its_builtins_is_an_error",
        arrange: |root| {
            root.copy(&references::find("lib/nvrtc/libnvrtc.so.13")?, "chosen/libnvrtc.so.13");
            root.set("CUDA_SAFE_NVRTC", root.path("chosen"));
            Ok(())
        },
        assert: || {
            let words = ["libnvrtc-builtins.so.13.0 is missing", "nvidia-cuda-nvrtc"];
            assert_mentions(&Library::Nvrtc.load().unwrap_err(), &words);
        },
    },
];
