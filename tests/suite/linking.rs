//! The linker, and libraries that belong to no context.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cuda_safe::prelude::*;
use cuda_safe::sys::{CUjit_option, CUlinkState, CUresult, Driver};
use cuda_safe::{
    ContextFlags, ErrorCode, Fallback, Image, JitOptions, JitTarget, KernelLibrary, Linked, Linker,
    Severity, SmVersion,
};

use crate::harness::*;

const CALLER: &str = include_str!("fixtures/caller.ptx");
const CALLEE: &str = include_str!("fixtures/callee.ptx");
const BINARIES: [(&str, &[u8]); 4] = [
    ("callee.cubin", include_bytes!("fixtures/callee.sm_90.cubin")),
    ("callee.fatbin", include_bytes!("fixtures/callee.fatbin")),
    ("callee.o", include_bytes!("fixtures/callee.o")),
    ("libcallee.a", include_bytes!("fixtures/libcallee.a")),
];

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_kernel_calls_a_function_of_another_input),
        case!(every_kind_of_binary_links_from_memory_and_from_a_file),
        case!(an_unresolved_symbol_is_named),
        case!(the_options_reach_the_linker),
        case!(bad_inputs_and_options_are_named),
        case!(each_kind_of_target_reaches_the_driver_as_its_number)
            .simulated(|sim| unsafe { sim.driver_version(12090).interpose(note_target) }),
        case!(an_old_driver_has_no_family_targets).simulated(|sim| sim.driver_version(12080)),
        case!(a_fatbin_loads_with_either_fallback),
        case!(a_library_runs_in_two_contexts_with_variables_of_their_own),
        case!(a_dropped_library_finishes_its_stalled_kernel),
        case!(a_library_names_its_faults),
        case!(an_old_driver_has_no_libraries).simulated(|sim| sim.driver_version(11080)),
    ]
}

fn with_caller(rig: &Rig, options: &JitOptions) -> CudaResult<Linker> {
    Linker::new(&rig.ctx, options)?.add("caller.ptx", &Image::ptx(CALLER)?)
}

fn link_both(rig: &Rig, options: &JitOptions) -> CudaResult<Linked> {
    with_caller(rig, options)?.add("callee.ptx", &Image::ptx(CALLEE)?)?.link()
}

fn assert_tabulates(rig: &Rig, linked: &Linked) -> Outcome {
    let (module, mut out) =
        (Module::load(&rig.ctx, &linked.image, &JitOptions::new())?, rig.filled(0, 5)?);
    unsafe { rig.a.launch(&module.get_function("tabulate")?, Launch::new(1, 5), (&mut out,)) }?;
    assert_eq!(out.to_vec()?, [1, 2, 5, 10, 17]);
    Ok(())
}

fn needs_sm_90(rig: &Rig) -> Outcome {
    needs_gpu("machine code")?;
    needs_driver(13, 0)?;
    needs(rig.ctx.device().compute_capability()? == SmVersion::new(9, 0), "an sm_90 GPU")
}

fn a_kernel_calls_a_function_of_another_input() -> Outcome {
    let (rig, folder, plain) = (Rig::new()?, tempfile::tempdir()?, JitOptions::new());
    let target = rig.ctx.device().compute_capability()?;
    for options in [
        plain.clone(),
        plain.clone().optimization_level(0).debug_info(true),
        plain.clone().target(target).line_info(true),
    ] {
        assert_tabulates(&rig, &link_both(&rig, &options)?)?;
    }
    let path = folder.path().join("callee.ptx");
    std::fs::write(&path, CALLEE)?;
    assert_tabulates(&rig, &unsafe { with_caller(&rig, &plain)?.add_file(path) }?.link()?)
}

fn every_kind_of_binary_links_from_memory_and_from_a_file() -> Outcome {
    let (rig, folder, options) = (Rig::new()?, tempfile::tempdir()?, JitOptions::new());
    needs_sm_90(&rig)?;
    for (name, bytes) in BINARIES {
        let path = folder.path().join(name);
        std::fs::write(&path, bytes)?;
        assert_tabulates(
            &rig,
            &unsafe { with_caller(&rig, &options)?.add_bytes(name, bytes) }?.link()?,
        )?;
        assert_tabulates(&rig, &unsafe { with_caller(&rig, &options)?.add_file(path) }?.link()?)?;
    }
    Ok(())
}

fn an_unresolved_symbol_is_named() -> Outcome {
    needs_gpu("symbol table")?;
    let error = with_caller(&Rig::new()?, &JitOptions::new())?.link().unwrap_err();
    let names_it = |d: &cuda_safe::Diagnostic| {
        d.severity == Severity::Error && d.message.contains("square_plus_one")
    };
    assert!(error.diagnostics().iter().any(names_it), "{error}");
    Ok(())
}

fn the_options_reach_the_linker() -> Outcome {
    let rig = Rig::new()?;
    needs_sm_90(&rig)?;
    let has = |linked: &Linked, text: &[u8]| {
        linked.image.as_bytes().windows(text.len()).any(|w| w == text)
    };
    let plain = link_both(&rig, &JitOptions::new())?;
    let with_lines = link_both(&rig, &JitOptions::new().line_info(true))?;
    assert_eq!(
        [&plain, &with_lines].map(|linked| has(linked, b".nv_debug_line_sass")),
        [false, true]
    );
    let notes = link_both(&rig, &JitOptions::new().verbose(true))?.diagnostics();
    assert!(notes.iter().any(|note| note.message.contains("tabulate")), "{notes:?}");
    let older = link_both(&rig, &JitOptions::new().target(SmVersion::new(8, 0)))?;
    fails(Module::load(&rig.ctx, &older.image, &JitOptions::new()), ErrorCode::NoBinaryForGpu, &[]);
    Ok(())
}

fn bad_inputs_and_options_are_named() -> Outcome {
    let (rig, folder, invalid) = (Rig::new()?, tempfile::tempdir()?, ErrorCode::InvalidValue);
    let with = |options: JitOptions| Linker::new(&rig.ctx, &options);
    let new = || with(JitOptions::new());
    let typo = Image::ptx(CALLEE.replace("mad.lo", "mud.lo"))?;
    let error = fails(new()?.add("typo.ptx", &typo), ErrorCode::InvalidPtx, &["typo.ptx", "mud"]);
    assert!(error.diagnostics().iter().any(|d| d.line == Some(10)), "{error}");
    fails(new()?.link(), invalid, &["nothing to link"]);
    fails(new()?.add("a\0b", &typo), invalid, &["NUL"]);
    fails(with(JitOptions::new().fallback(Fallback::PreferPtx)), invalid, &["fallback"]);
    fails(with(JitOptions::new().target(SmVersion::new(u32::MAX, 0))), invalid, &["4294967295.0"]);
    let absent = unsafe { new()?.add_file(folder.path().join("absent.o")) };
    fails(absent, ErrorCode::FileNotFound, &["absent.o"]);
    for (name, bytes) in &BINARIES[..2] {
        let cut = unsafe { new()?.add_bytes(name, &bytes[..bytes.len() / 2]) };
        fails(cut, ErrorCode::InvalidImage, &[name, "cut short"]);
    }
    Ok(())
}

fn a_fatbin_loads_with_either_fallback() -> Outcome {
    let rig = Rig::new()?;
    needs_sm_90(&rig)?;
    let image = unsafe { Image::from_bytes(include_bytes!("fixtures/kernels.fatbin")) }?;
    for fallback in [Fallback::PreferPtx, Fallback::PreferBinary] {
        let module = Module::load(&rig.ctx, &image, &JitOptions::new().fallback(fallback))?;
        let mut out = rig.filled(0, 1)?;
        unsafe { rig.a.launch(&module.get_function("census")?, Launch::new(2, 3), (&mut out,)) }?;
        assert_eq!(out.to_vec()?, [6]);
    }
    Ok(())
}

fn library_of(ptx: &str) -> CudaResult<KernelLibrary> {
    KernelLibrary::load(&Image::ptx(ptx)?, &JitOptions::new())
}

fn a_library_runs_in_two_contexts_with_variables_of_their_own() -> Outcome {
    needs_driver(12, 0)?;
    let library = library_of(PTX)?;
    let count = library.get_kernel("count")?;
    let own = Context::new(&Device::get(0)?, ContextFlags::empty())?;
    for (rig, times) in [(Rig::new()?, 1), (Rig::of(own)?, 3)] {
        let by_name = library.module(&rig.ctx)?.get_function("affine")?;
        assert_eq!(by_name.context(), &rig.ctx);
        drop(count.function(&rig.ctx)?);
        let stall = rig.stall(&rig.a)?;
        for _ in 0..times {
            unsafe { rig.a.launch(&count.function(&rig.ctx)?, Launch::new(1, 1), ()) }?;
        }
        stall.assert_pending();
        let counters = library.module(&rig.ctx)?.global::<u32>("counters")?.to_vec()?;
        assert_eq!(counters, [10 + 20 * times, 20, 30, 40]);
    }
    Ok(())
}

fn a_dropped_library_finishes_its_stalled_kernel() -> Outcome {
    needs_driver(12, 0)?;
    let rig = Rig::new()?;
    let census = library_of(PTX)?.get_kernel("census")?.function(&rig.ctx)?;
    let (mut out, stall) = (rig.filled(0, 1)?, rig.stall(&rig.a)?);
    unsafe { rig.a.launch(&census, Launch::new(1, 9), (&mut out,)) }?;
    drop(census);
    stall.assert_pending();
    rig.ctx.trim()?;
    assert_eq!(out.to_vec()?, [9]);
    Ok(())
}

fn a_library_names_its_faults() -> Outcome {
    needs_driver(12, 0)?;
    let rig = Rig::new()?;
    fails(library_of(PTX)?.get_kernel("afine"), ErrorCode::NotFound, &["no kernel `afine`"]);
    let typo = library_of(&PTX.replace("red.global", "rod.global"));
    fails(typo.and_then(|library| library.module(&rig.ctx)), ErrorCode::InvalidPtx, &["rod"]);
    Ok(())
}

fn an_old_driver_has_no_libraries() -> Outcome {
    fails(library_of(PTX), ErrorCode::CallRequiresNewerDriver, &["cuLibraryLoadData", "12.0"]);
    Ok(())
}

static TARGET: AtomicUsize = AtomicUsize::new(0);

/// A driver whose linker notes its target, and fails.
fn note_target(mut driver: Driver) -> Driver {
    unsafe extern "C" fn create(
        count: u32,
        keys: *mut CUjit_option,
        values: *mut *mut c_void,
        _: *mut CUlinkState,
    ) -> CUresult {
        for index in 0..count as usize {
            if unsafe { *keys.add(index) } == CUjit_option::CU_JIT_TARGET {
                TARGET.store(unsafe { *values.add(index) }.addr(), Relaxed);
            }
        }
        CUresult::CUDA_ERROR_UNKNOWN
    }
    driver.cuLinkCreate_v2 = Some(create);
    driver
}

fn each_kind_of_target_reaches_the_driver_as_its_number() -> Outcome {
    let (rig, sm) = (Rig::new()?, SmVersion::new);
    let link = |target| Linker::new(&rig.ctx, &JitOptions::new().target(target));
    for (target, name, number) in [
        (sm(9, 0).into(), "sm_90", 90),
        (JitTarget::Specific(sm(9, 0)), "sm_90a", 0x1005a),
        (JitTarget::Family(sm(10, 0)), "sm_100f", 0x20064),
    ] {
        fails(link(target), ErrorCode::Unknown, &[]);
        assert_eq!((target.to_string(), TARGET.load(Relaxed)), (name.into(), number));
    }
    fails(link(JitTarget::Specific(sm(8, 9))), ErrorCode::InvalidValue, &["no sm_89a"]);
    fails(link(JitTarget::Family(sm(9, 0))), ErrorCode::InvalidValue, &["no sm_90f"]);
    Ok(())
}

fn an_old_driver_has_no_family_targets() -> Outcome {
    let options = JitOptions::new().target(JitTarget::Family(SmVersion::new(10, 0)));
    let outcome = Linker::new(&Rig::new()?.ctx, &options);
    fails(outcome, ErrorCode::CallRequiresNewerDriver, &["sm_100f needs CUDA 12.9"]);
    Ok(())
}
