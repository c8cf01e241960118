//! Mocks of NVIDIA's libraries that load their parts as the real ones do, and assertions.

use std::fs;
use std::path::Path;

use cuda_sys::{Library, cudnn};

use crate::root::Root;
use crate::support::mock;
use crate::support::outcome::{Ignored, Outcome};

pub const SITE: &str = "env/lib/python3.12/site-packages/nvidia";

/// Builds a library that has the `functions`, and an empty one for each other of its bindings.
fn build(path: &Path, bindings: &str, functions: &str) {
    let names = bindings.split("pub fn ").skip(1).filter_map(|rest| rest.split('(').next());
    let others = names.filter(|name| !functions.contains(&format!(" {name}(")));
    let empty: String = others.map(|name| format!("void {name}(void) {{}}\n")).collect();
    let name = path.file_name().unwrap().to_str().unwrap();
    mock::named_library(path, name, &format!("{functions}\n{empty}"));
}

pub fn cublas_lt(root: &Root, folder: &str, major: u32, minor: u32) {
    let version = major * 10000 + minor * 100;
    build(
        &root.path(&format!("{folder}/libcublasLt.so.{major}")),
        include_str!("../../cuda-sys/src/generated/cublas_lt/functions.rs"),
        &format!("long cublasLtGetVersion(void) {{ return {version}; }}"),
    );
}

pub fn nccl(root: &Root, folder: &str, minor: u32) {
    build(
        &root.path(&format!("{folder}/libnccl.so.2")),
        include_str!("../../cuda-sys/src/generated/nccl/functions.rs"),
        &format!("int ncclGetVersion(int *version) {{ *version = 2{minor}07; return 0; }}"),
    );
}

/// A cuDNN for CUDA 13 that aborts, when it is used, unless it can load what it needs by name.
pub fn cudnn(root: &Root, folder: &str) {
    cudnn_release(root, folder, 14, 13);
}

/// The same, as cuDNN 9.`minor` for a release of CUDA. Its version comes from its first part.
pub fn cudnn_release(root: &Root, folder: &str, minor: u32, cuda: u32) {
    let source = r#"
        #include <dlfcn.h>
        #include <stdlib.h>
        static void *need(const char *name) {
            void *part = dlopen(name, RTLD_LAZY);
            if (!part) abort();
            return part;
        }
        static long ask(const char *name) { return *(long *)dlsym(need("libcudnn_graph.so.9"), name); }
        long cudnnGetVersion(void) { return ask("version"); }
        long cudnnGetCudartVersion(void) { return ask("cuda"); }
        int cudnnCreate(void **handle) {
            need("libcudnn_engines_precompiled.so.9");
            need(ask("cuda") < 13000 ? "libcublasLt.so.12" : "libcublasLt.so.13");
            if (cudnnGetVersion() >= 92900) need("libcudnn_engines_tensor_ir.so.9");
            return 0;
        }"#;
    let bindings = include_str!("../../cuda-sys/src/generated/cudnn/functions.rs");
    build(&root.path(&format!("{folder}/libcudnn.so.9")), bindings, source);
    let source = format!("long version = {}, cuda = {};", 90000 + minor * 100, cuda * 1000);
    let parts = ["graph", "ops", "heuristic", "engines_precompiled", "engines_runtime_compiled"];
    for part in parts.into_iter().chain((minor >= 29).then_some("engines_tensor_ir")) {
        build(&root.path(&format!("{folder}/libcudnn_{part}.so.9")), "", &source);
    }
}

/// An NVRTC with its builtins. Loading it sets the variable `NVRTC_WAS_LOADED`.
pub fn nvrtc(root: &Root, folder: &str, major: u32, minor: u32) {
    let source = format!(
        r#"#include <stdlib.h>
        __attribute__((constructor)) static void note(void) {{ setenv("NVRTC_WAS_LOADED", "1", 1); }}
        int nvrtcVersion(int *major, int *minor) {{ *major = {major}; *minor = {minor}; return 0; }}"#
    );
    let suffix = if major == 11 { "11.2".into() } else { major.to_string() };
    let bindings = include_str!("../../cuda-sys/src/generated/nvrtc/functions.rs");
    build(&root.path(&format!("{folder}/libnvrtc.so.{suffix}")), bindings, &source);
    build(&root.path(&format!("{folder}/libnvrtc-builtins.so.{major}.{minor}")), "", "int part;");
}

/// The system's folders come before toolkits and wheels, and can't be hidden.
pub fn needs_none_installed() -> Outcome {
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let cache = String::from_utf8_lossy(&cache);
    let installed =
        ["libcublasLt.so", "libcudnn.so", "libnvrtc.so"].iter().any(|name| cache.contains(name))
            || ["/usr/local/cuda", "/opt/cuda"].iter().any(|folder| Path::new(folder).exists());
    if installed {
        Err(Ignored("the system's own libraries would be found".into()))
    } else {
        Ok(())
    }
}

pub fn assert_loads(library: Library, version: [u32; 3], path: &str) {
    let info = library.load().unwrap();
    assert_eq!(info.version, version, "{info}");
    assert!(info.path.ends_with(path), "{info}");
    assert_eq!(library.locate().as_ref(), Some(&info.path));
}

pub fn assert_cudnn_works() {
    // SAFETY: the mock writes nothing.
    let status = unsafe { cudnn::table().unwrap().cudnnCreate(&mut std::ptr::null_mut()) };
    assert_eq!(status, cudnn::cudnnStatus_t::CUDNN_STATUS_SUCCESS);
}
