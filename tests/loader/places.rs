//! The places where installers leave the libraries.

use std::{env, fs};

use cuda_sys::Library;

use crate::case::Case;
use crate::library_mocks::*;
use crate::root::Root;
use crate::support::mock;
use crate::support::outcome::Outcome;

/// Puts cuBLASLt 13.1 in a folder of packages, and points a variable at another folder.
fn wheel(root: &mut Root, site: &str, variable: &'static str, folder: &str) -> Outcome {
    cublas_lt(root, &format!("{site}/nvidia/cu13/lib"), 13, 1);
    root.set(variable, root.path(folder));
    needs_none_installed()
}

fn assert_finds_the_wheel() {
    assert_loads(Library::CublasLt, [13, 1, 0], "nvidia/cu13/lib/libcublasLt.so.13");
}

/// A pyenv whose global Python is 3.13. Only 3.11 has cuBLASLt 13.1.
fn pyenv(root: &mut Root) -> Outcome {
    fs::write(root.path("pyenv/shims/python3"), "").unwrap();
    fs::write(root.path("pyenv/version"), "3.13.0\n").unwrap();
    cublas_lt(root, "pyenv/versions/3.13.0/lib/python3.13/site-packages/nvidia/cu13/lib", 13, 0);
    wheel(root, "pyenv/versions/3.11.7/lib/python3.11/site-packages", "PATH", "pyenv/shims")
}

pub const CASES: &[Case] = &[
    Case {
        name: "a_wheel_is_found_in_the_user_site",
        arrange: |root| wheel(root, "home/.local/lib/python3.12/site-packages", "HOME", "home"),
        assert: assert_finds_the_wheel,
    },
    Case {
        name: "a_wheel_is_found_in_a_moved_user_site_with_the_layout_of_windows",
        arrange: |root| wheel(root, "base/Python312/site-packages", "PYTHONUSERBASE", "base"),
        assert: assert_finds_the_wheel,
    },
    Case {
        name: "a_wheel_is_found_in_the_pythonpath",
        arrange: |root| wheel(root, "packages", "PYTHONPATH", "packages"),
        assert: assert_finds_the_wheel,
    },
    Case {
        name: "a_wheel_is_found_in_the_global_python_of_pyenv",
        arrange: |root| {
            pyenv(root)?;
            fs::write(root.path("pyenv/version"), "3.11.7\n").unwrap();
            Ok(())
        },
        assert: assert_finds_the_wheel,
    },
    Case {
        name: "a_wheel_is_found_in_the_local_python_of_pyenv",
        arrange: |root| {
            fs::write(root.path(".python-version"), "3.11\n").unwrap();
            pyenv(root)
        },
        assert: assert_finds_the_wheel,
    },
    Case {
        name: "a_wheel_is_found_in_the_system_python_behind_a_shim",
        arrange: |root| {
            fs::write(root.path("pyenv/shims/python3"), "").unwrap();
            fs::write(root.path("usr/bin/python3"), "").unwrap();
            wheel(root, "usr/local/lib64/python3.12/site-packages", "HOME", "home")?;
            let path = [root.path("pyenv/shims"), root.path("usr/bin")];
            root.set("PATH", env::join_paths(path).unwrap());
            Ok(())
        },
        assert: assert_finds_the_wheel,
    },
    Case {
        name: "cudnn_is_found_by_cudnn_path",
        arrange: |root| {
            cudnn(root, "archive/lib");
            root.set("CUDNN_PATH", root.path("archive"));
            wheel(root, "packages", "PYTHONPATH", "packages")
        },
        assert: || assert_loads(Library::Cudnn, [9, 14, 0], "archive/lib/libcudnn.so.9"),
    },
    Case {
        name: "the_newest_cudnn_for_the_driver_is_found_in_the_layout_of_the_windows_installer",
        arrange: |root| {
            mock::driver(&root.path("listed/libcuda.so.1"), 12040);
            cublas_lt(root, "listed", 12, 9);
            cudnn_release(root, "programs/NVIDIA/CUDNN/v9.8/bin/12.8", 8, 12);
            cudnn_release(root, "programs/NVIDIA/CUDNN/v9.17/bin/12.9", 17, 12);
            cudnn_release(root, "programs/NVIDIA/CUDNN/v9.17/bin/13.1", 17, 13);
            root.list(&["listed"]);
            root.set("ProgramFiles", root.path("programs"));
            needs_none_installed()
        },
        assert: || {
            cuda_sys::driver().unwrap();
            assert_loads(Library::Cudnn, [9, 17, 0], "v9.17/bin/12.9/libcudnn.so.9");
        },
    },
    Case {
        name: "what_the_systems_loader_finds_comes_before_wheels",
        arrange: |root| {
            cublas_lt(root, "system", 13, 2);
            wheel(root, "packages", "PYTHONPATH", "packages")
        },
        assert: || assert_loads(Library::CublasLt, [13, 2, 0], "system/libcublasLt.so.13"),
    },
    Case {
        name: "the_systems_nvrtc_is_located_without_being_loaded",
        arrange: |root| {
            nvrtc(root, "system", 12, 4);
            needs_none_installed()
        },
        assert: || {
            assert!(Library::Nvrtc.locate().unwrap().ends_with("system/libnvrtc.so.12"));
            assert_eq!(env::var_os("NVRTC_WAS_LOADED"), None);
            assert_loads(Library::Nvrtc, [12, 4, 0], "system/libnvrtc.so.12");
            assert!(env::var_os("NVRTC_WAS_LOADED").is_some());
        },
    },
];
