//! CUDA C++ through the kernel cache. NVRTC is the real one, with or without a GPU.

mod headers;
mod kernels;
mod stored;

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use cuda_safe::prelude::*;
use cuda_safe::{CudaSource, ErrorCode, Library, PtxCache, Severity, SmVersion};

use crate::cache::{counts, set_variable};
use crate::harness::*;

const SM_90: SmVersion = SmVersion::new(9, 0);
const FILL: &str = r#"extern "C" __global__ void fill(unsigned *out) { *out = VALUE; }"#;

pub fn tests() -> Vec<Test> {
    let own = vec![
        case!(cuda_runs_the_same_from_the_compiler_and_from_disk).alone(),
        case!(a_change_of_source_header_option_or_architecture_is_a_miss).alone(),
        case!(a_change_of_a_header_on_disk_is_a_miss).alone(),
        case!(a_hit_loads_no_compiler_and_another_compiler_is_a_miss).alone(),
        case!(a_compile_error_has_the_log_and_its_line).alone(),
        case!(an_architecture_newer_than_nvrtc_gets_ptx).alone(),
        case!(a_header_that_comes_or_goes_is_noticed_however_it_is_asked_for).alone(),
        case!(options_that_are_not_understood_cost_a_compilation).alone(),
        case!(headers_with_a_mark_crlf_and_continued_lines_compile_as_clean_ones).alone(),
        case!(an_upgrade_under_a_running_process_gets_none_of_its_code).alone(),
        case!(deep_nesting_compiles_from_a_small_stack).alone(),
        case!(a_text_beyond_the_limit_is_refused).alone(),
        #[cfg(target_os = "linux")]
        case!(compiling_leaves_the_driver_uninitialised).simulated(|simulator| simulator),
    ];
    [own, headers::tests(), kernels::tests(), stored::tests()].into_iter().flatten().collect()
}

/// The system's NVRTC, or else the one that `scripts/fetch-references` leaves.
pub fn needs_nvrtc() -> Outcome<PathBuf> {
    if Library::Nvrtc.locate().is_none() {
        set_variable(
            "CUDA_SAFE_NVRTC",
            concat!(env!("CARGO_MANIFEST_DIR"), "/references/toolkit/lib"),
        );
    }
    let required = env::var_os("CUDA_SAFE_REQUIRE_REFERENCES").is_some_and(|value| value == "1");
    let too_old = cuda_safe::driver_version()?.major < 13;
    let found = Library::Nvrtc.locate();
    assert!(found.is_some() || !required || too_old, "NVRTC is missing");
    needs(found.is_some(), "an NVRTC that suits the driver: run scripts/fetch-references")?;
    Ok(found.unwrap())
}

/// Gives a kernel its body on the simulator, which runs no machine code.
fn stand_in(name: &str, body: impl Fn(&mut cuda_safe_sim::Kernel) + Send + Sync + 'static) {
    if on_simulator() {
        cuda_safe_sim::register_kernel(name, body);
    }
}

fn copy_nvrtc(nvrtc: &Path, folder: &Path) -> Outcome<PathBuf> {
    let copy = folder.join(nvrtc.file_name().unwrap());
    fs::copy(nvrtc, &copy)?;
    for part in fs::read_dir(nvrtc.parent().unwrap())?.flatten() {
        if part.file_name().to_string_lossy().starts_with("libnvrtc-builtins.so") {
            fs::copy(part.path(), folder.join(part.file_name()))?;
        }
    }
    Ok(copy)
}

fn ptx_of(cache: &PtxCache, source: &CudaSource) -> CudaResult<String> {
    let ptx = cache.compile(&source.clone().option("-arch=compute_90"), SM_90)?;
    Ok(String::from_utf8_lossy(ptx.as_bytes()).into())
}

fn cuda_runs_the_same_from_the_compiler_and_from_disk() -> Outcome {
    needs_nvrtc()?;
    let (rig, folder) = (Rig::new()?, tempfile::tempdir()?);
    let cache = PtxCache::in_folder(&folder);
    let source = CudaSource::new(format!("{FILL}\n__global__ void idle() {{ int unused; }}"));
    let as_ptx = source.clone().option("-arch=compute_75");
    for (source, value, warns) in [(&source, 7, true), (&source, 7, false), (&as_ptx, 8, true)] {
        stand_in("fill", move |k| k.write::<u32>(k.arg(0), &[value]));
        let module =
            cache.load_cuda(&rig.ctx, &source.clone().option(format!("-DVALUE={value}")))?;
        let mut out = rig.filled(0, 1)?;
        unsafe { rig.a.launch(&module.get_function("fill")?, Launch::new(1, 1), (&mut out,)) }?;
        assert_eq!(out.to_vec()?, [value]);
        assert_eq!(module.diagnostics().iter().any(|d| d.severity == Severity::Warning), warns);
    }
    assert_eq!(counts(&cache), (1, 3));
    Ok(())
}

fn a_change_of_source_header_option_or_architecture_is_a_miss() -> Outcome {
    needs_nvrtc()?;
    let folder = tempfile::tempdir()?;
    let source = |text: &str, value: u32| {
        let header = format!("#ifndef VALUE\n#define VALUE {value}\n#endif");
        CudaSource::new(format!("\u{feff}#include \"v.h\"\r\n{text}\0")).header("v.h", header)
    };
    let variants = [
        (source(FILL, 1), SM_90),
        (source(&FILL.replace("= VALUE", "= VALUE + 8"), 1), SM_90),
        (source(FILL, 2), SM_90),
        (source(FILL, 1).option("-DVALUE=3"), SM_90),
        (source(FILL, 1), SmVersion::new(8, 0)),
    ];
    let (cache, mut cubins) = (PtxCache::in_folder(&folder), Vec::new());
    for (source, architecture) in &variants {
        let cubin = cache.compile(source, *architecture)?.as_bytes().to_vec();
        assert!(cubin.starts_with(b"\x7fELF") && !cubins.contains(&cubin));
        cubins.push(cubin);
    }
    for ((source, architecture), cubin) in variants.iter().zip(cubins) {
        assert_eq!(cache.compile(source, *architecture)?.as_bytes(), cubin);
    }
    assert_eq!(counts(&cache), (5, 5));
    Ok(())
}

fn a_change_of_a_header_on_disk_is_a_miss() -> Outcome {
    needs_nvrtc()?;
    let (folder, headers) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let (outer, inner) = (headers.path().join("a b/outer.h"), headers.path().join("inner.h"));
    fs::create_dir(outer.parent().unwrap())?;
    fs::write(&outer, "#pragma once\n#include \"../inner.h\"\n#include \"outer.h\"")?;
    let source =
        |start: &str| CudaSource::new(format!("{start}\n{FILL}")).option("-arch=compute_90");
    let by_macro = source("#define NAME <inner.h>\n#include NAME").include_dir(&headers);
    for (source, expected) in [
        (source("#include <outer.h>").include_dir(outer.parent().unwrap()), (2, 2)),
        (source(&format!("#include \"{}\"", outer.display())), (2, 2)),
        (
            source("").option("-include=inner.h").option(format!("-I{}", headers.path().display())),
            (2, 2),
        ),
        (by_macro, (0, 4)),
    ] {
        let cache = PtxCache::in_folder(&folder);
        for value in ["12345", "12345", "54321", "12345"] {
            fs::write(&inner, format!("#define VALUE {value}"))?;
            let ptx = cache.compile(&source, SM_90)?;
            assert!(String::from_utf8_lossy(ptx.as_bytes()).contains(value), "{source:?}");
        }
        assert_eq!(counts(&cache), expected, "{source:?}");
    }
    Ok(())
}

fn a_hit_loads_no_compiler_and_another_compiler_is_a_miss() -> Outcome {
    needs(cfg!(target_os = "linux"), "/proc")?;
    let (folder, source) = (tempfile::tempdir()?, CudaSource::new(FILL).option("-DVALUE=1"));
    // The test runs again in a child, which finds its parent's entry.
    if let Some(folder) = env::var_os("CUDA_SAFE_TEST_FOLDER") {
        let cache = PtxCache::in_folder(folder);
        cache.compile(&source, SM_90)?;
        let loaded = fs::read_to_string("/proc/self/maps")?.contains("libnvrtc");
        print!("{:?} {loaded}", counts(&cache));
        return Ok(());
    }
    let nvrtc = needs_nvrtc()?;
    let copy = copy_nvrtc(&nvrtc, folder.path())?;
    let run = |nvrtc: &Path| -> Outcome<String> {
        let mut child = std::process::Command::new(env::current_exe()?);
        child.env("CUDA_SAFE_TEST_FOLDER", folder.path()).env("CUDA_SAFE_NVRTC", nvrtc);
        Ok(String::from_utf8(child.output()?.stdout)?)
    };
    assert_eq!([run(&copy)?, run(&copy)?], ["(0, 1) true", "(1, 0) false"]);
    // An upgrade in place, and a compiler somewhere else.
    fs::File::options().write(true).open(&copy)?.set_modified(SystemTime::UNIX_EPOCH)?;
    assert_eq!([run(&copy)?, run(&nvrtc)?], ["(0, 1) true"; 2]);
    Ok(())
}

fn a_compile_error_has_the_log_and_its_line() -> Outcome {
    needs_nvrtc()?;
    let compile = |source: CudaSource| PtxCache::disabled().compile(&source, SM_90);
    let text = format!("__global__ void idle() {{ int unused; }}\n\n{FILL}");
    let outcome = compile(CudaSource::new(text).name("fill (new).cu"));
    let error =
        fails(outcome, ErrorCode::InvalidSource, &["fill (new).cu", "\"VALUE\" is undefined"]);
    assert_eq!(error.kind(), cuda_safe::ErrorKind::Library);
    let found: Vec<_> = error.diagnostics().iter().map(|d| (d.severity, d.line)).collect();
    assert_eq!(found, [(Severity::Warning, Some(1)), (Severity::Error, Some(3))], "{error}");
    fails(compile(CudaSource::new("").option("--fats")), ErrorCode::InvalidValue, &["--fats"]);
    fails(compile(CudaSource::new("a\0b")), ErrorCode::InvalidValue, &["NUL"]);
    Ok(())
}

fn an_architecture_newer_than_nvrtc_gets_ptx() -> Outcome {
    needs_nvrtc()?;
    let (cache, source) = (PtxCache::disabled(), CudaSource::new(FILL).option("-DVALUE=1"));
    let ptx = cache.compile(&source, SmVersion::new(99, 0))?;
    assert!(String::from_utf8_lossy(ptx.as_bytes()).contains(".entry fill"));
    fails(
        cache.compile(&source, SmVersion::new(2, 0)),
        ErrorCode::NotSupported,
        &["sm_20", "too old"],
    );
    Ok(())
}

fn a_header_that_comes_or_goes_is_noticed_however_it_is_asked_for() -> Outcome {
    needs_nvrtc()?;
    let (folder, headers) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let header = headers.path().join("extra.h");
    for (start, option, hits) in [
        ("#if __has_include(<extra.h>)", "-w", 1),
        ("#if HAS", "-DHAS=__has_include(<extra.h>)", 1),
        ("#define HAS(x) __has_include(x)\n#if HAS(<extra.h>)", "-w", 1),
        ("#if __has_include(NAME)", "-DNAME=<extra.h>", 0),
        ("#define HAS __has_include\n#if HAS(<extra.h>)", "-w", 0),
        ("#define HAS(x) __has_include(<x.h>)\n#if HAS(extra)", "-w", 0),
        ("#define HAS __has_include(<name.h>)\n#if HAS", "-Dname=extra", 0),
        ("#if _CCCL_HAS_INCLUDE(<extra.h>)", "-D_CCCL_HAS_INCLUDE(x)=__has_include(x)", 1),
        ("#define JOIN(a, b) a##b\n#if JOIN(__has_, include)(<extra.h>)", "-w", 0),
    ] {
        let text = format!("{start}\n#define VALUE 12345\n#else\n#define VALUE 1\n#endif\n{FILL}");
        let source = CudaSource::new(text).option(option).include_dir(&headers);
        let cache = PtxCache::in_folder(&folder);
        let finds_it = || ptx_of(&cache, &source).map(|ptx| ptx.contains("12345"));
        let before = finds_it()?;
        fs::write(&header, "")?;
        let between = finds_it()?;
        fs::remove_file(&header)?;
        assert_eq!([before, between, finds_it()?], [false, true, false], "{start}");
        assert_eq!(counts(&cache), (hits, 3 - hits), "{start}");
    }
    Ok(())
}

fn options_that_are_not_understood_cost_a_compilation() -> Outcome {
    needs_nvrtc()?;
    let folder = tempfile::tempdir()?;
    let (cache, source) = (PtxCache::in_folder(&folder), CudaSource::new(FILL).option("-DVALUE=1"));
    let times = folder.path().join("times.csv");
    let timed = source.clone().option(format!("--time={}", times.display()));
    for _ in 0..2 {
        ptx_of(&cache, &timed)?;
        fs::remove_file(&times)?;
    }
    ptx_of(&cache, &source)?;
    set_variable("NVRTC_APPEND_FLAGS", "-lineinfo");
    assert_eq!(ptx_of(&cache, &source)?, ptx_of(&PtxCache::disabled(), &source)?);
    assert_eq!(counts(&cache), (0, 4));
    Ok(())
}

fn headers_with_a_mark_crlf_and_continued_lines_compile_as_clean_ones() -> Outcome {
    needs_nvrtc()?;
    let (folder, headers) = (tempfile::tempdir()?, tempfile::tempdir()?);
    fs::create_dir(headers.path().join("lib"))?;
    let compile = |save: fn(&str) -> String, value: u32| -> Outcome<_> {
        let outer = "#pragma once\n#include \"inner.h\"\nstruct Once {};\n";
        fs::write(headers.path().join("lib/outer.h"), save(outer))?;
        fs::write(headers.path().join("lib/inner.h"), save(&format!("#define VALUE {value}\n")))?;
        let text = format!("#include <lib/outer.h>\n#include \"lib/../lib/outer.h\"\n{FILL}");
        let cache = PtxCache::in_folder(&folder);
        let ptx = ptx_of(&cache, &CudaSource::new(save(&text)).include_dir(&headers))?;
        Ok((ptx, counts(&cache)))
    };
    let saved = |text: &str| {
        format!("\u{feff}{}", text.replace("include", "inc\\\nlude").replace('\n', "\r\n"))
    };
    for value in [12345, 54321] {
        let (clean, _) = compile(str::to_owned, value)?;
        assert!(clean.contains(&value.to_string()));
        assert_eq!(compile(saved, value)?, (clean.clone(), (0, 1)));
        assert_eq!(compile(saved, value)?, (clean, (1, 0)));
    }
    Ok(())
}

fn an_upgrade_under_a_running_process_gets_none_of_its_code() -> Outcome {
    needs(cfg!(target_os = "linux"), "to replace a library that is loaded")?;
    let source = |value: u32| CudaSource::new(FILL).option(format!("-DVALUE={value}"));
    // The test runs again in children, which load NVRTC in one way or the other and then upgrade it.
    if let Ok(role) = env::var("CUDA_SAFE_TEST_ROLE") {
        let nvrtc = Library::Nvrtc.locate().unwrap();
        let cache = PtxCache::in_folder(nvrtc.parent().unwrap());
        match role.as_str() {
            "compiles" => _ = cache.compile(&source(0), SM_90)?,
            "loads" => _ = Library::Nvrtc.load()?,
            _ => {}
        }
        if role != "starts later" {
            let new = nvrtc.with_extension("new");
            fs::copy(&nvrtc, &new)?;
            fs::rename(new, nvrtc)?;
        }
        (0..2).try_for_each(|_| cache.compile(&source(1), SM_90).map(drop))?;
        print!("{:?}", counts(&cache));
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let copy = copy_nvrtc(&needs_nvrtc()?, folder.path())?;
    let run = |role| -> Outcome<String> {
        let mut child = std::process::Command::new(env::current_exe()?);
        child.env("CUDA_SAFE_TEST_ROLE", role).env("CUDA_SAFE_NVRTC", &copy);
        Ok(String::from_utf8(child.output()?.stdout)?)
    };
    assert_eq!([run("compiles")?, run("starts later")?], ["(1, 2)", "(1, 1)"]);
    assert_eq!([run("loads")?, run("starts later")?], ["(0, 2)", "(1, 1)"]);
    Ok(())
}

fn deep_nesting_compiles_from_a_small_stack() -> Outcome {
    needs_nvrtc()?;
    let compile = |body: String| {
        let source = CudaSource::new(format!("__global__ void deep(int *out, int x) {{ {body} }}"));
        let small = std::thread::Builder::new().stack_size(256 << 10);
        small.spawn(move || ptx_of(&PtxCache::disabled(), &source)).unwrap().join().unwrap()
    };
    assert!(compile("if (x == 0) *out = 1; else ".repeat(2000) + ";")?.contains("deep"));
    // This takes more than the stack that every source gets.
    fails(compile("(".repeat(120_000)), ErrorCode::InvalidSource, &["expected an expression"]);
    Ok(())
}

fn a_text_beyond_the_limit_is_refused() -> Outcome {
    needs_nvrtc()?;
    let (cache, source) = (PtxCache::disabled(), CudaSource::new(FILL).option("-DVALUE=1"));
    let largest = format!("//{}\n", "-".repeat(1021)).repeat(8 << 10);
    assert!(ptx_of(&cache, &source.clone().header("big.h", &largest))?.contains(".entry fill"));
    let over = largest + "\n";
    for (source, name) in
        [(source.header("big.h", &over), "big.h"), (CudaSource::new(&over), ".cu")]
    {
        fails(ptx_of(&cache, &source), ErrorCode::InvalidValue, &[name, "8388609 bytes", "8 MiB"]);
    }
    Ok(())
}

/// NVRTC finds the driver by its soname, so it gets the one that is loaded here.
#[cfg(target_os = "linux")]
fn compiling_leaves_the_driver_uninitialised() -> Outcome {
    needs(cuda_safe_sim::gpu_absence().is_some(), "a machine with no GPU")?;
    needs_nvrtc()?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("libcuda.so.1");
    crate::mock::library(&path, "int calls; int cuInit(unsigned flags) { calls++; return 100; }");
    let path = std::ffi::CString::new(path.to_str().unwrap())?;
    let driver = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
    let calls = unsafe { libc::dlsym(driver, c"calls".as_ptr()) }.cast::<i32>();
    PtxCache::disabled().compile(&CudaSource::new(FILL).option("-DVALUE=1"), SM_90)?;
    assert_eq!(unsafe { calls.as_ref() }, Some(&0));
    Ok(())
}
