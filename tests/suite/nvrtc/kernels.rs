//! Kernels by their C++ names, and the types of their parameters.

use std::env;

use cuda_safe::prelude::*;
use cuda_safe::{
    CudaSource, ErrorCode, FunctionAttribute, Image, JitOptions, KernelLibrary, Linker, PtxCache,
    Severity,
};

use super::{needs_nvrtc, stand_in};
use crate::cache::counts;
use crate::harness::*;

const KERNELS: &str = r#"
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    struct Params { int a[3]; };
    typedef const float *Input;
    extern "C" __global__ void __launch_bounds__(128)
    plain(Input __restrict__ const x, half *y, const nv_bfloat16 *z, size_t n, bool b, Params p) {}
    extern "C" __global__ void f() {}
    namespace ops { extern "C" __global__ void inner(double *x) {} }
    #define MAKE(T) extern "C" __global__ void made_##T(const T *x, unsigned n) {}
    MAKE(int)
    #define MAKE_CHAR() MAKE(char)
    namespace ops::made { MAKE_CHAR() }
    __global__ void scale(float *x, float by) {}
    __global__ void twin(int *x) {}
    __global__ void twin(float *x) {}
    namespace ops { __global__ void nested(short) {} }
    template <class T> struct Wide { typedef double Type; };
    template <class T, unsigned N> __global__ void sum(const T *x, typename Wide<T>::Type *y) {}
    template <class T> __global__ void put(T *out, T value) { *out = value; }
    template __global__ void put<long>(long *, long);
    template <class... T> __global__ void pack(const T *...x) {}
    #if 0
    extern "C" __global__ void absent(int) {}
    #endif
"#;

const TYPES: [(&str, &str); 13] = [
    ("pack<float, int>", "float const*; int const*"),
    ("plain", "float const*; __half*; __nv_bfloat16 const*; unsigned long; bool; Params"),
    ("f", ""),
    ("inner", "double*"),
    ("made_int", "int const*; unsigned int"),
    ("made_char", "char const*; unsigned int"),
    ("scale", "float*; float"),
    ("twin(float *)", "float*"),
    ("ops::nested", "short"),
    ("nested", "short"),
    ("sum<half, 2 * 4>", "__half const*; double*"),
    ("sum<__half,8>", "__half const*; double*"),
    ("put<long>", "long*; long"),
];

pub fn tests() -> Vec<Test> {
    vec![
        case!(kernels_have_their_names_and_types_however_they_are_loaded).alone(),
        case!(a_warm_cache_has_names_and_types_without_nvrtc).alone(),
        case!(a_missing_or_ambiguous_kernel_lists_what_is_there).alone(),
        case!(a_templates_instance_runs_and_its_names_share_their_settings).alone(),
        case!(an_extern_c_kernel_has_its_types_whatever_shares_its_name).alone(),
        case!(linked_code_keeps_its_types).alone(),
        case!(a_cubin_has_its_variables_and_its_limits).alone(),
        case!(mangled_ptx_is_found_by_cpp_name_with_types_and_sizes),
    ]
}

fn source() -> CudaSource {
    CudaSource::new(KERNELS)
        .instantiate("sum<half, 2 * 4>")
        .instantiate("put<int>")
        .instantiate("pack<float, int>")
}

fn types(function: &Function) -> Option<String> {
    function.parameter_types().map(|types| types.join("; "))
}

fn assert_types(get: impl Fn(&str) -> CudaResult<Function>) -> Outcome {
    for (name, expected) in TYPES {
        let function = get(name)?;
        assert_eq!((function.name(), types(&function).as_deref()), (name, Some(expected)));
    }
    Ok(())
}

fn kernels_have_their_names_and_types_however_they_are_loaded() -> Outcome {
    needs_nvrtc()?;
    needs_driver(12, 0)?;
    let (rig, cache, options) = (Rig::new()?, PtxCache::disabled(), JitOptions::new());
    for source in [source(), source().option("-arch=compute_80")] {
        let image = cache.compile(&source, rig.ctx.device().compute_capability()?)?;
        let saved = unsafe { Image::from_bytes(image.as_bytes()) }?;
        let loaded = cache.load_cuda(&rig.ctx, &source)?;
        assert!(loaded.diagnostics().iter().all(|note| note.severity == Severity::Info));
        for module in [loaded, Module::load(&rig.ctx, &saved, &options)?] {
            assert_types(|name| module.get_function(name))?;
            let sizes = module.get_function("plain")?.parameter_sizes().map(Vec::from);
            assert!(sizes.is_none_or(|sizes| sizes == [8, 8, 8, 8, 1, 12]));
        }
        let library = KernelLibrary::load(&image, &options)?;
        assert_types(|name| library.get_kernel(name)?.function(&rig.ctx))?;
    }
    Ok(())
}

fn a_warm_cache_has_names_and_types_without_nvrtc() -> Outcome {
    needs(cfg!(target_os = "linux"), "/proc")?;
    needs_nvrtc()?;
    let rig = Rig::new()?;
    // The test runs again in a child, which finds its parent's entry.
    if let Some(folder) = env::var_os("CUDA_SAFE_TEST_FOLDER") {
        let cache = PtxCache::in_folder(folder);
        let module = cache.load_cuda(&rig.ctx, &source())?;
        assert_types(|name| module.get_function(name))?;
        let loaded = std::fs::read_to_string("/proc/self/maps")?.contains("libnvrtc");
        print!("{:?} {loaded}", counts(&cache));
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    PtxCache::in_folder(&folder).load_cuda(&rig.ctx, &source())?;
    let mut child = std::process::Command::new(env::current_exe()?);
    let child = child.env("CUDA_SAFE_TEST_FOLDER", folder.path()).output()?;
    assert_eq!(String::from_utf8(child.stdout)?, "(1, 0) false", "{:?}", child.status);
    Ok(())
}

fn a_missing_or_ambiguous_kernel_lists_what_is_there() -> Outcome {
    needs_nvrtc()?;
    let (rig, cache) = (Rig::new()?, PtxCache::disabled());
    let module = cache.load_cuda(&rig.ctx, &source())?;
    let (missing, invalid) = (ErrorCode::NotFound, ErrorCode::InvalidValue);
    fails(
        module.get_function("absent"),
        missing,
        &["`absent`", "`plain`", "`scale(float*, float)`"],
    );
    fails(module.get_function("put<char>"), missing, &["only `put<", "CudaSource::instantiate"]);
    fails(module.get_function("twin"), invalid, &["ambiguous", "`twin(int*)`", "`twin(float*)`"]);
    fails(module.get_function("put"), invalid, &["`put<int>(int*, int)`", "`put<long>("]);
    assert_eq!(
        module.get_function("sum")?.as_raw(),
        module.get_function("sum<__half, 8>")?.as_raw()
    );
    let unknown = cache.load_cuda(&rig.ctx, &source().instantiate("product<int>"));
    let error = fails(unknown, ErrorCode::InvalidSource, &["\"product\" is undefined"]);
    assert!(!error.to_string().contains("cuda_safe_"), "{error}");
    Ok(())
}

fn a_templates_instance_runs_and_its_names_share_their_settings() -> Outcome {
    needs_nvrtc()?;
    stand_in("put<int>", |k| k.write(k.arg(0), &[k.arg::<u32>(1)]));
    let rig = Rig::new()?;
    let module = PtxCache::disabled().load_cuda(&rig.ctx, &source())?;
    let (put, same) = (module.get_function("put<int>")?, module.get_function("_Z3putIiEvPT_S0_")?);
    let (mut out, large) = (rig.filled(0, 1)?, Launch::new(1, 1).shared_memory(60 << 10));
    for value in [41, 42] {
        unsafe { rig.a.launch(&put, large, (&mut out, value)) }?;
        assert_eq!(out.to_vec()?, [value]);
        same.set_attribute(FunctionAttribute::MaxDynamicSharedSizeBytes, 0)?;
    }
    Ok(())
}

fn an_extern_c_kernel_has_its_types_whatever_shares_its_name() -> Outcome {
    needs_nvrtc()?;
    let rig = Rig::new()?;
    let kernel = r#"extern "C" __global__ void k(int *x) {}"#;
    for (text, option) in [
        (format!("struct gone {{}};\n#if 0\n__global__ void gone();\n#endif\n{kernel}"), "-w"),
        (format!("__device__ int k(char) {{ return 1; }}\n{kernel}"), "-w"),
        (format!("#define T 1\n#define F 2\n{kernel} // \\"), "-w"),
        (format!("__device__ void k(char) {{}}\n{kernel}"), "-w"),
        (format!("template <class T> __device__ void k(T, T) {{}}\n{kernel}"), "-w"),
        (kernel.into(), "-std=c++11"),
        (kernel.into(), "-G"),
    ] {
        let module =
            PtxCache::disabled().load_cuda(&rig.ctx, &CudaSource::new(&text).option(option))?;
        assert_eq!(types(&module.get_function("k")?).as_deref(), Some("int*"), "{text}");
    }
    Ok(())
}

fn linked_code_keeps_its_types() -> Outcome {
    needs_nvrtc()?;
    let (rig, options) = (Rig::new()?, JitOptions::new());
    let mut linker = Linker::new(&rig.ctx, &options)?;
    // The simulator links only PTX.
    let form = if on_simulator() { "-arch=compute_80" } else { "-w" };
    for (name, kind) in [("one", "float"), ("two", "int")] {
        let text = format!(r#"extern "C" __global__ void {name}(const {kind} *x) {{}}"#);
        let source = CudaSource::new(text).option("-rdc=true").option(form);
        let image =
            PtxCache::disabled().compile(&source, rig.ctx.device().compute_capability()?)?;
        linker = linker.add(name, &image)?;
    }
    let module = Module::load(&rig.ctx, &linker.link()?.image, &options)?;
    assert_eq!(types(&module.get_function("one")?).as_deref(), Some("float const*"));
    assert_eq!(types(&module.get_function("two")?).as_deref(), Some("int const*"));
    Ok(())
}

/// The simulator reads these from the cubin, so this holds it to the driver.
fn a_cubin_has_its_variables_and_its_limits() -> Outcome {
    needs_nvrtc()?;
    needs_driver(12, 4)?;
    let source = CudaSource::new(
        r#"__device__ unsigned zeros[3], given[2] = {5, 6};
        __constant__ unsigned fixed[2] = {7, 8};
        struct Large { char bytes[5000]; };
        extern "C" __global__ void large(int a, Large b) {}
        extern "C" __global__ void __launch_bounds__(96) k(char c, unsigned *out) {
            __shared__ unsigned tile[96];
            tile[threadIdx.x] = zeros[c] + given[c] + fixed[c];
            __syncthreads();
            *out = tile[c];
        }"#,
    );
    let module = PtxCache::disabled().load_cuda(&Rig::new()?.ctx, &source)?;
    for (name, expected) in [("zeros", &[0, 0, 0][..]), ("given", &[5, 6]), ("fixed", &[7, 8])] {
        assert_eq!(module.global::<u32>(name)?.to_vec()?, expected);
    }
    let kernel = module.get_function("k")?;
    assert_eq!(kernel.parameter_sizes(), Some(&[1, 8][..]));
    assert_eq!(kernel.attribute(FunctionAttribute::MaxThreadsPerBlock)?, 96);
    assert_eq!(kernel.attribute(FunctionAttribute::SharedSizeBytes)?, 384);
    assert_eq!(module.get_function("large")?.parameter_sizes(), Some(&[4, 5000][..]));
    Ok(())
}

fn mangled_ptx_is_found_by_cpp_name_with_types_and_sizes() -> Outcome {
    let ptx = ".version 7.0\n.target sm_52\n.address_size 64\n\
               .visible .entry _Z3sumIfEvPKT_j(.param .u64 x, .param .u32 n) { ret; }\n\
               .visible .entry d(.param .align 4 .b8 p[12]) { ret; }\n";
    let (rig, folder) = (Rig::new()?, tempfile::tempdir()?);
    let cached = || PtxCache::in_folder(&folder).load_ptx(&rig.ctx, ptx, &JitOptions::new());
    for module in [Module::from_ptx(&rig.ctx, ptx)?, cached()?, cached()?] {
        let (sum, plain) = (module.get_function("sum<float>")?, module.get_function("d")?);
        assert_eq!(types(&sum).as_deref(), Some("float const*; unsigned int"));
        assert_eq!(sum.parameter_sizes(), Some(&[8, 4][..]));
        assert_eq!((types(&plain), plain.parameter_sizes()), (None, Some(&[12][..])));
    }
    Ok(())
}
