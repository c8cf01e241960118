//! Loading code, and what the compiler says about it.

use std::fs;

use cuda_safe::prelude::*;
use cuda_safe::{ErrorCode, Image, JitOptions, Severity, SmVersion};

use crate::harness::*;

const CUBIN: &[u8] = include_bytes!("fixtures/kernels.sm_90.cubin");
const FATBIN: &[u8] = include_bytes!("fixtures/kernels.fatbin");

pub fn tests() -> Vec<Test> {
    vec![
        case!(ptx_loads_as_editors_save_it),
        case!(a_cubin_loads_from_memory_and_from_a_file),
        case!(a_fatbin_loads_from_memory_and_from_a_file),
        case!(every_truncation_of_a_binary_is_refused),
        case!(a_binary_is_not_taken_for_ptx),
        case!(a_typo_gives_the_log_and_its_line),
        case!(ptx_newer_than_the_driver_gives_both_versions_and_the_remedy),
        case!(jit_options_reach_the_compiler),
    ]
}

fn assert_runs(rig: &Rig, image: &Image, options: &JitOptions) -> Outcome<Module> {
    let (module, mut out) = (Module::load(&rig.ctx, image, options)?, rig.filled(0, 1)?);
    unsafe { rig.a.launch(&module.get_function("census")?, Launch::new(3, 5), (&mut out,)) }?;
    assert_eq!(out.to_vec()?, [15]);
    Ok(module)
}

fn ptx_loads_as_editors_save_it() -> Outcome {
    let (rig, folder) = (Rig::new()?, tempfile::tempdir()?);
    let (accented, path) =
        (format!("// café ☕\n{PTX}"), folder.path().join("näme with space.ptx"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{accented}").encode_utf16().flat_map(unit).collect()
    };
    let variants: [Vec<u8>; 7] = [
        format!("\u{feff}{PTX}").into(),
        PTX.replace('\n', "\r\n").into(),
        format!("{PTX}\0").into(),
        [b"// caf\xe9\n", PTX.as_bytes()].concat(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        accented.clone().into(),
    ];
    for bytes in variants {
        fs::write(&path, bytes)?;
        assert_runs(&rig, &Image::ptx_file(&path)?, &JitOptions::new())?;
        assert_eq!(
            unsafe { Image::from_file(&path) }?.as_bytes(),
            Image::ptx_file(&path)?.as_bytes()
        );
    }
    Ok(())
}

fn assert_binary_runs(rig: &Rig, bytes: &[u8]) -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, bytes)?;
    let unaligned = [&[0], bytes].concat();
    for image in unsafe { [Image::from_bytes(&unaligned[1..])?, Image::from_file(&file)?] } {
        let module = assert_runs(rig, &image, &JitOptions::new())?;
        fails(module.get_function("censor"), ErrorCode::NotFound, &["only `census`", "`spin`"]);
    }
    Ok(())
}

fn a_cubin_loads_from_memory_and_from_a_file() -> Outcome {
    let rig = Rig::new()?;
    needs(rig.ctx.device().compute_capability()? == SmVersion::new(9, 0), "an sm_90 GPU")?;
    needs_driver(13, 0)?;
    assert_binary_runs(&rig, CUBIN)
}

fn a_fatbin_loads_from_memory_and_from_a_file() -> Outcome {
    needs(!on_simulator(), "a GPU")?;
    needs_driver(13, 0)?;
    assert_binary_runs(&Rig::new()?, FATBIN)
}

fn every_truncation_of_a_binary_is_refused() -> Outcome {
    fails(unsafe { Image::from_bytes([]) }, ErrorCode::InvalidImage, &["empty"]);
    for binary in [CUBIN, FATBIN] {
        assert_eq!(unsafe { Image::from_bytes(binary) }?.as_bytes(), binary);
        for len in 1..binary.len() {
            let image = unsafe { Image::from_bytes(&binary[..len]) };
            fails(image, ErrorCode::InvalidImage, &["cut short", &format!("has {len} bytes")]);
        }
    }
    Ok(())
}

fn a_binary_is_not_taken_for_ptx() -> Outcome {
    for bytes in [CUBIN, FATBIN, b"\x7fELF and then text"] {
        fails(Image::ptx(bytes), ErrorCode::InvalidPtx, &["not PTX"]);
    }
    Ok(())
}

fn a_typo_gives_the_log_and_its_line() -> Outcome {
    needs(!on_simulator(), "the driver's compiler")?;
    let (rig, typo) = (Rig::new()?, PTX.replace("red.global", "redd.global"));
    let line = typo.lines().position(|line| line.contains("redd")).map(|index| index as u32 + 1);
    let error = fails(Module::from_ptx(&rig.ctx, &typo), ErrorCode::InvalidPtx, &["redd"]);
    let first = &error.diagnostics()[0];
    assert_eq!((first.severity, first.line), (Severity::Error, line), "{error}");
    Ok(())
}

fn ptx_newer_than_the_driver_gives_both_versions_and_the_remedy() -> Outcome {
    let (rig, future) = (Rig::new()?, PTX.replace(".version 7.0", ".version 99.0"));
    let words = ["99.0", "current version is", "update NVIDIA's driver"];
    let error =
        fails(Module::from_ptx(&rig.ctx, &future), ErrorCode::UnsupportedPtxVersion, &words);
    assert_eq!(error.diagnostics()[0].severity, Severity::Error);
    Ok(())
}

fn jit_options_reach_the_compiler() -> Outcome {
    needs(!on_simulator(), "the driver's compiler")?;
    // Text that the driver's cache has not seen, so that the compiler runs.
    let (rig, image) = (Rig::new()?, Image::ptx(format!("{PTX}// {}\n", fastrand::u64(..)))?);
    let options = JitOptions::new().optimization_level(1).max_registers(32).line_info(true);
    let notes = assert_runs(&rig, &image, &options.verbose(true))?.diagnostics();
    assert!(notes.iter().any(|note| note.message.contains("registers")), "{notes:#?}");
    assert!(notes.iter().all(|note| note.severity != Severity::Error), "{notes:#?}");
    let too_high = Module::load(&rig.ctx, &image, &JitOptions::new().optimization_level(5));
    fails(too_high, ErrorCode::InvalidValue, &["0 to 4"]);
    Ok(())
}
