//! What a user is told when the driver is missing, unusable, older or newer.

use std::error::Error;

use cuda_safe::{ErrorCode, ErrorKind};
use cuda_sys::{CUresult, DriverLoadError};

use crate::case::{Case, assert_mentions, loaded_version};
use crate::support::{mock, references};

pub const CASES: &[Case] = &[
    Case {
        name: "no_driver_is_an_error_with_what_was_tried_and_what_to_install",
        arrange: |_| Ok(()),
        assert: || {
            let error = cuda_safe::init().unwrap_err();
            let tried = ["\n  libcuda.so.1: ", "\n  libcuda.so: ", "/usr/lib/wsl/lib/libcuda.so.1"];
            assert_mentions(&error, &tried);
            assert_mentions(&error, &["Install NVIDIA's GPU driver"]);
            assert!(matches!(error.downcast_ref(), Some(DriverLoadError::NotFound { .. })));
            assert_eq!(error.kind(), ErrorKind::Load);
            assert!(error.source().is_none(), "a source would be printed a second time");
        },
    },
    Case {
        name: "a_library_that_is_no_driver_is_an_error_that_says_so",
        arrange: |root| {
            mock::library(&root.path("usr/lib64/libcuda.so.1"), "int unrelated;");
            Ok(())
        },
        assert: || assert_mentions(&cuda_safe::init().unwrap_err(), &["is not a CUDA driver"]),
    },
    Case {
        name: "a_stub_alone_is_an_error_that_says_so",
        arrange: |root| {
            mock::stub(&root.path("stubs/libcuda.so.1"));
            root.list(&["stubs"]);
            Ok(())
        },
        assert: reports_the_stub,
    },
    Case {
        name: "the_real_stub_alone_is_an_error_that_says_so",
        arrange: |root| {
            root.copy(&references::find("lib/stub/libcuda.so")?, "stubs/libcuda.so");
            root.list(&["stubs"]);
            Ok(())
        },
        assert: reports_the_stub,
    },
    Case {
        name: "a_driver_older_than_11_2_is_an_error_with_both_versions",
        arrange: |root| {
            mock::driver(&root.path("usr/lib64/libcuda.so.1"), 11010);
            Ok(())
        },
        assert: || {
            let error = cuda_safe::try_driver().unwrap_err();
            assert!(matches!(error, DriverLoadError::TooOld { version: 11010, .. }));
            assert_mentions(&error, &["CUDA 11.1", "11.2", "Update"]);
        },
    },
    Case {
        name: "a_missing_symbol_fails_only_its_own_call",
        arrange: |root| {
            mock::driver(&root.path("usr/lib64/libcuda.so.1"), 11020);
            Ok(())
        },
        assert: || {
            cuda_safe::init().unwrap();
            let driver = cuda_safe::try_driver().unwrap();
            assert!(driver.cuFuncGetParamInfo.is_none());
            // SAFETY: the function is missing, so nothing reads the arguments.
            let status =
                unsafe { driver.cuFuncGetParamInfo(std::ptr::null_mut(), 0, &mut 0, &mut 0) };
            let error = cuda_safe::check(status, "cuFuncGetParamInfo").unwrap_err();
            assert_eq!(error.code(), ErrorCode::CallRequiresNewerDriver);
            assert_mentions(&error, &["cuFuncGetParamInfo", "CUDA 12.4"]);
            assert_eq!(loaded_version(), 11020);
        },
    },
    Case {
        name: "an_unknown_code_is_an_error_that_keeps_the_number",
        arrange: |root| {
            let source = "int cuInit(unsigned flags) { return 54321; }
                int cuDriverGetVersion(int *version) { *version = 99000; return 0; }";
            mock::library(&root.path("usr/lib64/libcuda.so.1"), source);
            Ok(())
        },
        assert: || {
            let error = cuda_safe::init().unwrap_err();
            assert_eq!(CUresult::from(error.code()), CUresult(54321));
            assert_mentions(&error, &["cuInit", "54321"]);
        },
    },
];

fn reports_the_stub() {
    assert!(matches!(cuda_safe::try_driver(), Err(DriverLoadError::Stub { .. })));
    let error = cuda_safe::init().unwrap_err();
    assert_eq!(error.code(), ErrorCode::StubLibrary);
    assert_mentions(&error, &["toolkit's stub", "Install NVIDIA's GPU driver"]);
}
