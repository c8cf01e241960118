//! A cache that release 0.1.0 filled.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cuda_safe::{CudaSource, Image, JitOptions, Linker, PtxCache};
use sha2::{Digest, Sha256};

use super::{FILL, SM_90, needs_nvrtc};
use crate::cache::counts;
use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(an_old_entry_is_rebuilt_and_counts_toward_the_limit).alone(),
        case!(an_old_entry_for_ptx_is_read),
    ]
}

/// Writes an entry of version 1, as `docs/kernel-cache.md` describes it.
fn write_entry(folder: &Path, parts: &[&str], code: &[u8]) -> Outcome<PathBuf> {
    let add = |key: Sha256, part: &&str| {
        key.chain_update((part.len() as u64).to_le_bytes()).chain_update(part)
    };
    let key = parts.iter().fold(Sha256::new(), add).finalize();
    let checksum = Sha256::new().chain_update(key).chain_update(code).finalize();
    let path = folder.join(format!("{key:x}"));
    fs::write(&path, [&b"cudasafe\x01\0\0\0"[..], &checksum, code].concat())?;
    let file = fs::File::options().write(true).open(&path)?;
    file.set_modified(SystemTime::now() - Duration::from_secs(60))?;
    Ok(path)
}

fn an_old_entry_is_rebuilt_and_counts_toward_the_limit() -> Outcome {
    let (nvrtc, folder) = (needs_nvrtc()?.canonicalize()?, tempfile::tempdir()?);
    let source = |value: u32| CudaSource::new(FILL).option(format!("-DVALUE={value}"));
    let cache = PtxCache::in_folder(&folder);
    let other = cache.compile(&source(0), SM_90)?;
    cache.clear()?;
    // The key that the release gave `source(1)`, with other code so that a hit would show.
    let file = fs::metadata(&nvrtc)?;
    let stamp =
        format!("{} {} sm_90", file.len(), file.modified()?.duration_since(UNIX_EPOCH)?.as_nanos());
    let parts = ["cuda", nvrtc.to_str().unwrap(), &stamp, "0 1", "kernel.cu", FILL, "-DVALUE=1"];
    let old = write_entry(cache.folder().unwrap(), &parts, other.as_bytes())?;

    let (cache, fresh) =
        (PtxCache::in_folder(&folder), PtxCache::disabled().compile(&source(1), SM_90)?);
    assert_ne!(fresh.as_bytes(), other.as_bytes());
    for _ in 0..2 {
        assert_eq!(cache.compile(&source(1), SM_90)?.as_bytes(), fresh.as_bytes());
    }
    assert_eq!((counts(&cache), old.exists()), ((1, 1), true));
    let room_for_two = fs::metadata(&old)?.len() * 5 / 2;
    cache.clone().max_bytes(room_for_two).compile(&source(2), SM_90)?;
    assert_eq!((old.exists(), fs::read_dir(cache.folder().unwrap())?.count()), (false, 2));
    Ok(())
}

fn an_old_entry_for_ptx_is_read() -> Outcome {
    let (rig, folder, options) = (Rig::new()?, tempfile::tempdir()?, JitOptions::new());
    let cache = PtxCache::in_folder(&folder);
    cache.load_ptx(&rig.ctx, format!("{PTX}// makes the folder"), &options)?;
    let ptx = Image::ptx(PTX)?;
    let cubin = Linker::new(&rig.ctx, &options)?.add("ptx", &ptx)?.link()?.image;
    let parts = [
        "ptx",
        &cuda_safe::driver_version()?.to_string(),
        &rig.ctx.device().compute_capability()?.to_string(),
        "JitOptions { optimization_level: None, max_registers: None, line_info: false, \
         debug_info: false, verbose: false, target: None, fallback: None }",
        str::from_utf8(ptx.as_bytes())?,
    ];
    write_entry(cache.folder().unwrap(), &parts, cubin.as_bytes())?;
    let spin = cache.load_ptx(&rig.ctx, PTX, &options)?.get_function("spin")?;
    assert_eq!((counts(&cache), spin.parameter_sizes()), ((1, 1), Some(&[8][..])));
    Ok(())
}
