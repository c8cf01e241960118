//! The toolkit's headers, the standard ones, and files as editors save them.

use std::fs;
use std::path::Path;

use cuda_safe::prelude::*;
use cuda_safe::{CudaSource, ErrorCode, PtxCache};

use super::{FILL, SM_90, copy_nvrtc, needs_nvrtc, ptx_of};
use crate::cache::{counts, set_variable};
use crate::harness::*;

/// It needs no header of the toolkit's.
const C_HEADERS: &str = r#"
    #include <assert.h>
    #include <float.h>
    #include <limits.h>
    #include <math.h>
    #include <stddef.h>
    #include <stdint.h>
    #include <stdio.h>
    #include <algorithm>
    #include <cmath>
    #include <cstdint>
    #include <cstring>
    using namespace std;
    static_assert(offsetof(int2, y) == 4 && sizeof(std::uint64_t) == 8 && int8_t(-1) < 0);
    static_assert(INT_MIN + 1 == -INT32_MAX && UINT64_MAX == ~0ULL && SIZE_MAX == ~size_t(0));
    static_assert(FLT_MAX == 0x1.fffffep127f && FLT_MIN == 0x1p-126f && FLT_EPSILON == 0x1p-23f);
    static_assert(DBL_MAX == 0x1.fffffffffffffp1023 && DBL_MIN == 0x1p-1022 && INFINITY > DBL_MAX);
    extern "C" __global__ void c(float *x) {
        x[0] = -INFINITY;
        x[1] = std::max(x[1], std::sqrt(x[2])) + sqrt(x[3]) * M_PI + isnan(NAN);
    }
"#;

pub fn tests() -> Vec<Test> {
    vec![
        case!(the_toolkits_and_the_standard_headers_compile_together_and_then_hit).alone(),
        case!(bf16_cub_and_cooperative_groups_give_the_right_sums).alone(),
        case!(without_the_toolkit_c_headers_work_and_the_error_says_what_to_install).alone(),
        #[cfg(target_os = "linux")]
        case!(headers_are_found_in_each_layout_and_their_upgrade_is_a_miss).alone(),
        case!(the_users_headers_come_first_and_their_changes_are_noticed).alone(),
        case!(what_nvcc_supplies_unasked_is_there_unless_the_source_has_its_own).alone(),
        case!(files_compile_as_editors_save_them).alone(),
        case!(errors_say_how_to_ask_for_sm_90a_a_folder_or_no_host_code).alone(),
        case!(a_source_that_cannot_be_cached_is_logged_with_the_reason).alone(),
    ]
}

fn write(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Outcome {
    fs::create_dir_all(path.as_ref().parent().unwrap())?;
    Ok(fs::write(path, bytes)?)
}

fn the_toolkits_and_the_standard_headers_compile_together_and_then_hit() -> Outcome {
    needs_nvrtc()?;
    let (rig, folder) = (Rig::new()?, tempfile::tempdir()?);
    let names = "iostream string vector cublas_v2.h \
                 array complex functional limits tuple type_traits utility cuda.h cuda_runtime.h \
                 cuda_fp16.h cuda_bf16.h cuda_fp8.h cooperative_groups.h mma.h cub/cub.cuh \
                 cuda/std/cmath";
    let includes = String::from_iter(names.split(' ').map(|name| format!("#include <{name}>\n")));
    let uses = "static_assert(std::is_same_v<std::decay_t<int &>, int>);
                static_assert(std::numeric_limits<float>::max() == FLT_MAX);";
    for text in [format!("{includes}{C_HEADERS}{uses}"), format!("{C_HEADERS}{includes}{uses}")] {
        let cache = PtxCache::in_folder(&folder);
        for _ in 0..2 {
            assert_eq!(cache.load_cuda(&rig.ctx, &CudaSource::new(&text))?.diagnostics(), []);
        }
        assert_eq!(counts(&cache), (1, 1));
    }
    Ok(())
}

fn bf16_cub_and_cooperative_groups_give_the_right_sums() -> Outcome {
    needs_nvrtc()?;
    let source = CudaSource::new(
        r#"#include <cooperative_groups.h>
        #include <cooperative_groups/reduce.h>
        #include <cub/cub.cuh>
        #include <cuda_bf16.h>
        #include <cuda_fp8.h>
        #include <math.h>
        namespace cg = cooperative_groups;
        template <class T, int N> __global__ void sums(const T *x, float *out) {
            using Reduce = cub::BlockReduce<float, N>;
            __shared__ typename Reduce::TempStorage storage;
            float mine = x[threadIdx.x], all = Reduce(storage).Sum(mine);
            auto warp = cg::tiled_partition<32>(cg::this_thread_block());
            float first = cg::reduce(warp, mine, cg::plus<float>());
            if (threadIdx.x == 0) {
                out[0] = all, out[1] = first, out[2] = -INFINITY;
                out[3] = float(__nv_fp8_e4m3(first));
            }
        }"#,
    );
    let (rig, name) = (Rig::new()?, "sums<nv_bfloat16, 128>");
    let sums =
        PtxCache::disabled().load_cuda(&rig.ctx, &source.instantiate(name))?.get_function(name)?;
    assert_eq!(sums.parameter_types().unwrap(), ["__nv_bfloat16 const*", "float*"]);
    needs_gpu("way to run machine code")?;
    let values = Vec::from_iter((0..128_u8).map(|n| (f32::from(n).to_bits() >> 16) as u16));
    let x = DeviceBuffer::from_slice(&rig.a, &values)?;
    let mut out = DeviceBuffer::from_slice(&rig.a, &[0.0_f32; 4])?;
    unsafe { rig.a.launch(&sums, Launch::new(1, 128), (&x, &mut out)) }?;
    assert_eq!(out.to_vec()?, [8128.0, 496.0, f32::NEG_INFINITY, 448.0]);
    Ok(())
}

fn without_the_toolkit_c_headers_work_and_the_error_says_what_to_install() -> Outcome {
    needs(cfg!(target_os = "linux"), "to copy NVRTC")?;
    let (folder, cache) = (tempfile::tempdir()?, PtxCache::disabled());
    fs::create_dir(folder.path().join("lib"))?;
    set_variable("CUDA_SAFE_NVRTC", copy_nvrtc(&needs_nvrtc()?, &folder.path().join("lib"))?);
    let ptx = ptx_of(&cache, &CudaSource::new(C_HEADERS))?;
    assert!(ptx.contains("-8388608") || ptx.contains("0fFF800000"), "no -INFINITY in {ptx}");
    for name in ["cuda_bf16.h", "cub/cub.cuh", "type_traits"] {
        let outcome = ptx_of(&cache, &CudaSource::new(format!("#include <{name}>")));
        let words = ["no headers beside NVRTC", "pip install", "nvidia-cuda-cccl", "conda install"];
        fails(outcome, ErrorCode::InvalidSource, &words);
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn headers_are_found_in_each_layout_and_their_upgrade_is_a_miss() -> Outcome {
    use std::env;
    let text = format!("#include <cuda_fp16.h>\n#include <cub/version.cuh>\n{FILL}");
    // The test runs again in a child for each layout.
    if let Some(folder) = env::var_os("CUDA_SAFE_TEST_FOLDER") {
        let cache = PtxCache::in_folder(folder);
        let ptx = ptx_of(&cache, &CudaSource::new(text))?;
        print!("{:?} {}", counts(&cache), ptx.contains("54321"));
        return Ok(());
    }
    let root = tempfile::tempdir()?;
    let copy = copy_nvrtc(&needs_nvrtc()?, root.path())?;
    let target = "targets/x86_64-linux";
    // Where NVRTC is, the folder with a link to it, the runtime's headers, and CCCL's.
    for (index, (lib, linked, runtime, cccl)) in [
        ("nvidia/cu13/lib", None, "nvidia/cu13/include", "nvidia/cu13/include/cccl"),
        ("nvidia/cuda_nvrtc/lib", None, "nvidia/cuda_runtime/include", "nvidia/cuda_cccl/include"),
        (
            &format!("{target}/lib"),
            Some("lib"),
            &format!("{target}/include"),
            &format!("{target}/include/cccl"),
        ),
        ("usr/lib/x86_64-linux-gnu", None, "usr/include", "usr/include"),
    ]
    .into_iter()
    .enumerate()
    {
        let base = root.path().join(index.to_string());
        let mut nvrtc = base.join(lib).join(copy.file_name().unwrap());
        fs::create_dir_all(base.join(lib))?;
        for file in fs::read_dir(&root)?.flatten().filter(|file| file.path().is_file()) {
            fs::hard_link(file.path(), base.join(lib).join(file.file_name()))?;
        }
        if let Some(linked) = linked {
            fs::create_dir(base.join(linked))?;
            let link = base.join(linked).join(copy.file_name().unwrap());
            std::os::unix::fs::symlink(std::mem::replace(&mut nvrtc, link.clone()), link)?;
        }
        let install = |value: u32| {
            write(base.join(runtime).join("cuda_runtime_api.h"), "/".repeat(value as usize))?;
            write(base.join(runtime).join("cuda_inner.h"), format!("#define VALUE {value}"))
        };
        write(base.join(runtime).join("cuda_fp16.h"), "#define N <cuda_inner.h>\n#include N")?;
        write(base.join(cccl).join("cub/version.cuh"), "")?;
        let run = || -> Outcome<String> {
            let mut child = std::process::Command::new(env::current_exe()?);
            child.env("CUDA_SAFE_TEST_FOLDER", &base).env("CUDA_SAFE_NVRTC", &nvrtc);
            Ok(String::from_utf8(child.output()?.stdout)?)
        };
        install(12345)?;
        assert_eq!([run()?, run()?], ["(0, 1) false", "(1, 0) false"], "{lib}");
        install(54321)?;
        assert_eq!(run()?, "(0, 1) true", "{lib}");
    }
    Ok(())
}

fn the_users_headers_come_first_and_their_changes_are_noticed() -> Outcome {
    needs_nvrtc()?;
    let folder = tempfile::tempdir()?;
    // The last two are reached only through NVIDIA's headers.
    for (included, own) in [
        ("math.h", "math.h"),
        ("cuda_fp16.h", "cuda_fp16.h"),
        ("cuda.h", "stdlib.h"),
        ("cuda/std/climits", "cuda/std/detail/__config"),
    ] {
        let (cache, headers) = (PtxCache::in_folder(&folder), tempfile::tempdir()?);
        let source = CudaSource::new(format!("#include <{included}>\n{FILL}"));
        for value in ["12345", "12345", "54321"] {
            let next = if own.contains('/') { format!("#include_next <{own}>") } else { "".into() };
            write(headers.path().join(own), format!("#define VALUE {value}\n{next}"))?;
            assert!(
                ptx_of(&cache, &source.clone().include_dir(&headers))?.contains(value),
                "{own}"
            );
        }
        assert_eq!(counts(&cache), (1, 2), "{own}");
    }
    let source = CudaSource::new(format!("#include <stdint.h>\n{FILL}"));
    let source = source.header("stdint.h", "#define VALUE 12345");
    assert!(ptx_of(&PtxCache::disabled(), &source)?.contains("12345"));
    Ok(())
}

fn what_nvcc_supplies_unasked_is_there_unless_the_source_has_its_own() -> Outcome {
    needs_nvrtc()?;
    for start in [
        "#define VALUE uint(12345 + (INFINITY < 0))",
        "#define VALUE uint32_t(INT_MAX - 2147471302)",
        "inline int twice(int x) { return 2 * x; }\n#define VALUE twice(6172) + 1",
        "typedef short uint32_t; constexpr int INFINITY = 12345;\n#define VALUE uint32_t(INFINITY)",
    ] {
        let source = CudaSource::new(format!("{start}\n{FILL}"));
        assert!(ptx_of(&PtxCache::disabled(), &source)?.contains("12345"), "{start}");
    }
    Ok(())
}

fn files_compile_as_editors_save_them() -> Outcome {
    needs_nvrtc()?;
    let (folder, cache) = (tempfile::tempdir()?, PtxCache::disabled());
    let [main, header] = ["näme with space.cu", "v.h"].map(|name| folder.path().join(name));
    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect()
    }
    let ways: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| text.chars().map(|letter| letter as u8).collect(),
        |text| format!("\u{feff}{text}").into(),
        |text| utf16(text, u16::to_le_bytes),
        |text| utf16(text, u16::to_be_bytes),
    ];
    let compile = |save: fn(&str) -> Vec<u8>, include: &str| -> Outcome<_> {
        fs::write(&main, save(&format!("// café\n{include}\n{FILL}")))?;
        fs::write(&header, save("#define VALUE 12345 // naïve\n"))?;
        Ok(ptx_of(&cache, &CudaSource::from_file(&main)?))
    };
    let clean = compile(|text| text.into(), "#include \"v.h\"")??;
    assert!(clean.contains("12345"));
    for save in ways {
        assert_eq!(compile(save, "#include \"v.h\"")??, clean);
    }
    for save in &ways[2..] {
        let by_macro = compile(*save, "#define NAME \"v.h\"\n#include NAME")?;
        fails(by_macro, ErrorCode::InvalidSource, &["v.h starts with a byte-order mark"]);
    }
    let missing = CudaSource::from_file(folder.path().join("none.cu"));
    fails(missing, ErrorCode::FileNotFound, &["none.cu"]);
    Ok(())
}

fn errors_say_how_to_ask_for_sm_90a_a_folder_or_no_host_code() -> Outcome {
    needs_nvrtc()?;
    let compile = |source: &CudaSource| PtxCache::disabled().compile(source, SM_90);
    let wgmma = CudaSource::new(r#"__global__ void k() { asm("wgmma.fence.sync.aligned;"); }"#);
    fails(compile(&wgmma), ErrorCode::InvalidSource, &["CudaSource::option(\"-arch=sm_90a\")"]);
    compile(&wgmma.option("-arch=sm_90a"))?;
    for (text, words) in [
        ("#include \"cuda_utils.cuh\"", "cuda_utils.cuh was not found. `CudaSource::include_dir`"),
        ("__global__ void k() {}\nvoid run() { k<<<1, 1>>>(); }", "__CUDACC_RTC__"),
        ("__host__ void run() {}", "__CUDACC_RTC__"),
        ("#include <vector>\nstd::vector<int> all;", "__CUDACC_RTC__"),
    ] {
        fails(compile(&CudaSource::new(text)), ErrorCode::InvalidSource, &[words]);
    }
    Ok(())
}

fn a_source_that_cannot_be_cached_is_logged_with_the_reason() -> Outcome {
    needs_nvrtc()?;
    log::set_max_level(log::LevelFilter::Info);
    let folder = tempfile::tempdir()?;
    let pasted = "#define JOIN(a, b) a##b\nenum { VALUE = JOIN(__has_includ, e)(<extra.h>) };";
    for (start, reason) in [
        ("#define N <math.h>\n#include N\n#define VALUE 1", "a.cu has an `#include` whose name"),
        ("#define VALUE sizeof(__DATE__)", "`__DATE__` is used"),
        (pasted, "`##` could join words into `__has_include`"),
    ] {
        let (cache, source) =
            (PtxCache::in_folder(&folder), CudaSource::new(format!("{start}\n{FILL}")));
        for _ in 0..2 {
            ptx_of(&cache, &source.clone().name("a.cu"))?;
            let logged = take_warnings().concat();
            assert!(
                logged.starts_with("not caching a.cu: ") && logged.contains(reason),
                "{logged}"
            );
        }
        assert_eq!(counts(&cache), (0, 2));
    }
    Ok(())
}
