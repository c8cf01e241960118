//! The kernel cache on disk, filled from PTX.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{env, fs, thread};

use cuda_safe::prelude::*;
use cuda_safe::sys::CUresult;
use cuda_safe::{ErrorCode, JitOptions, PtxCache};

use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(ptx_is_compiled_once_for_each_text_and_option),
        case!(a_damaged_entry_is_compiled_again_and_mended),
        case!(eight_racing_writers_all_get_the_kernel),
        case!(a_folder_that_cannot_be_written_costs_a_compilation),
        #[cfg(unix)]
        case!(the_cache_is_private_and_ignores_what_others_could_write),
        case!(the_entries_used_longest_ago_make_room),
        case!(bad_ptx_gives_the_log_and_no_entry),
        case!(a_failing_linker_or_a_refused_entry_still_loads).simulated(|simulator| simulator),
        case!(the_environment_moves_the_cache_or_turns_it_off).alone(),
    ]
}

pub fn set_variable(name: &str, value: impl AsRef<std::ffi::OsStr>) {
    // Each test that comes here has a process to itself.
    unsafe { env::set_var(name, value) };
}

/// Loads the suite's PTX, with a comment, and runs a kernel of it.
fn assert_runs(rig: &Rig, cache: &PtxCache, comment: u32) -> Outcome {
    let module = cache.load_ptx(&rig.ctx, format!("{PTX}// {comment}\n"), &JitOptions::new())?;
    let mut out = rig.filled(0, 1)?;
    unsafe { rig.a.launch(&module.get_function("census")?, Launch::new(3, 5), (&mut out,)) }?;
    assert_eq!(out.to_vec()?, [15]);
    Ok(())
}

pub fn counts(cache: &PtxCache) -> (u64, u64) {
    (cache.stats().hits, cache.stats().misses)
}

fn entries(cache: &PtxCache) -> Vec<PathBuf> {
    let files = fs::read_dir(cache.folder().unwrap()).into_iter().flatten();
    files.map(|file| file.unwrap().path()).collect()
}

fn ptx_is_compiled_once_for_each_text_and_option() -> Outcome {
    let (rig, folder) = (Rig::new()?, tempfile::tempdir()?);
    let (first, second) = (PtxCache::in_folder(&folder), PtxCache::in_folder(&folder));
    assert_runs(&rig, &first, 0)?;
    assert!(fs::read(&entries(&first)[0])?[44..].starts_with(b"\x7fELF"));
    assert_runs(&rig, &second, 0)?;
    assert_eq!((counts(&first), counts(&second)), ((0, 1), (1, 0)));
    assert_runs(&rig, &second, 1)?;
    second.load_ptx(&rig.ctx, format!("{PTX}// 0\n"), &JitOptions::new().max_registers(32))?;
    assert_eq!((counts(&second), entries(&second).len()), ((1, 2), 3));
    Ok(())
}

fn a_damaged_entry_is_compiled_again_and_mended() -> Outcome {
    let (rig, folder) = (Rig::new()?, tempfile::tempdir()?);
    let cache = PtxCache::in_folder(&folder);
    assert_runs(&rig, &cache, 0)?;
    let path = entries(&cache).remove(0);
    let whole = fs::read(&path)?;
    let (mut flipped, mut later_version) = (whole.clone(), whole.clone());
    flipped[whole.len() / 2] ^= 1;
    later_version[8] += 1;
    for damaged in [&whole[..0], &whole[..20], &whole[..whole.len() - 1], &flipped, &later_version]
    {
        let (hits, misses) = counts(&cache);
        fs::write(&path, damaged)?;
        assert_runs(&rig, &cache, 0)?;
        assert_runs(&rig, &cache, 0)?;
        assert_eq!(counts(&cache), (hits + 1, misses + 1));
    }
    Ok(())
}

fn eight_racing_writers_all_get_the_kernel() -> Outcome {
    let (rig, folder, start) = (Rig::new()?, tempfile::tempdir()?, std::sync::Barrier::new(8));
    let race = || {
        start.wait();
        (0..10).try_for_each(|comment| assert_runs(&rig, &PtxCache::in_folder(&folder), comment))
    };
    thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(race)).into_iter().try_for_each(|racer| racer.join().unwrap())
    })?;
    let cache = PtxCache::in_folder(&folder);
    (0..10).try_for_each(|comment| assert_runs(&rig, &cache, comment))?;
    assert_eq!((counts(&cache), entries(&cache).len()), ((10, 0), 10));
    Ok(())
}

fn a_folder_that_cannot_be_written_costs_a_compilation() -> Outcome {
    let (rig, folder) = (Rig::new()?, tempfile::tempdir()?);
    // Permissions don't stop root, and a file in the folder's place does.
    fs::write(folder.path().join("file"), "")?;
    let blocked = PtxCache::in_folder(folder.path().join("file"));
    (0..2).try_for_each(|_| assert_runs(&rig, &blocked, 0))?;
    assert_eq!(counts(&blocked), (0, 2));

    let cache = PtxCache::in_folder(&folder);
    assert_runs(&rig, &cache, 0)?;
    let writable = fs::metadata(cache.folder().unwrap())?.permissions();
    let mut read_only = writable.clone();
    read_only.set_readonly(true);
    fs::set_permissions(cache.folder().unwrap(), read_only)?;
    (0..2).try_for_each(|comment| assert_runs(&rig, &cache, comment))?;
    assert_eq!(counts(&cache), (1, 2));
    Ok(fs::set_permissions(cache.folder().unwrap(), writable)?)
}

#[cfg(unix)]
fn the_cache_is_private_and_ignores_what_others_could_write() -> Outcome {
    use std::os::unix::fs::PermissionsExt;
    let (rig, folder) = (Rig::new()?, tempfile::tempdir()?);
    let cache = PtxCache::in_folder(&folder);
    assert_runs(&rig, &cache, 0)?;
    for (path, mode) in [(&*entries(&cache)[0], 0o600), (cache.folder().unwrap(), 0o700)] {
        assert_eq!(fs::metadata(path)?.permissions().mode() & 0o777, mode);
        fs::set_permissions(path, fs::Permissions::from_mode(mode | 0o022))?;
        assert_runs(&rig, &cache, 0)?;
    }
    assert_runs(&rig, &cache, 1)?;
    assert_eq!((counts(&cache), entries(&cache).len()), ((0, 4), 1));
    Ok(())
}

fn the_entries_used_longest_ago_make_room() -> Outcome {
    let (rig, folder) = (Rig::new()?, tempfile::tempdir()?);
    let cache = PtxCache::in_folder(&folder);
    (0..2).try_for_each(|comment| assert_runs(&rig, &cache, comment))?;
    for path in entries(&cache) {
        let file = fs::File::options().write(true).open(path)?;
        file.set_modified(SystemTime::now() - Duration::from_secs(60))?;
    }
    let (bytes, foreign) =
        (fs::metadata(&entries(&cache)[0])?.len(), cache.folder().unwrap().join("notes"));
    fs::write(&foreign, "not an entry")?;
    let cache = PtxCache::in_folder(&folder).max_bytes(bytes * 5 / 2);
    [0, 2, 0, 2].into_iter().try_for_each(|comment| assert_runs(&rig, &cache, comment))?;
    assert_eq!((counts(&cache), entries(&cache).len()), ((3, 1), 3));
    cache.clear()?;
    assert_runs(&rig, &cache.clone().max_bytes(bytes / 2), 0)?;
    assert_eq!(entries(&cache), [foreign]);
    Ok(())
}

fn bad_ptx_gives_the_log_and_no_entry() -> Outcome {
    let (rig, folder) = (Rig::new()?, tempfile::tempdir()?);
    let (cache, future) =
        (PtxCache::in_folder(&folder), PTX.replace(".version 7.0", ".version 99.0"));
    let outcome = cache.load_ptx(&rig.ctx, future, &JitOptions::new());
    fails(outcome, ErrorCode::UnsupportedPtxVersion, &["99.0", "update NVIDIA's driver"]);
    assert!(entries(&cache).is_empty());
    Ok(())
}

fn a_failing_linker_or_a_refused_entry_still_loads() -> Outcome {
    let (rig, folder) = (Rig::new()?, tempfile::tempdir()?);
    let cache = PtxCache::in_folder(&folder);
    for call in ["cuLinkCreate", "cuLinkAddData", "cuLinkComplete"] {
        cuda_safe_sim::fail_next(call, CUresult::CUDA_ERROR_UNKNOWN);
        assert_runs(&rig, &cache, 0)?;
    }
    assert_runs(&rig, &cache, 0)?;
    cuda_safe_sim::fail_next("cuModuleLoadDataEx", CUresult::CUDA_ERROR_INVALID_IMAGE);
    assert_runs(&rig, &cache, 0)?;
    assert_eq!((counts(&cache), cuda_safe_sim::clear_failures()), ((0, 5), false));
    Ok(())
}

fn the_environment_moves_the_cache_or_turns_it_off() -> Outcome {
    let folder = tempfile::tempdir()?;
    set_variable(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" }, folder.path());
    set_variable("CUDA_SAFE_CACHE", "");
    assert_eq!(PtxCache::new().folder(), Some(&*folder.path().join("cuda-safe/kernels-v1")));
    if cfg!(unix) {
        set_variable("XDG_CACHE_HOME", "relative");
        set_variable("HOME", folder.path());
        let in_home = folder.path().join(".cache/cuda-safe/kernels-v1");
        assert_eq!(PtxCache::new().folder(), Some(&*in_home));
    }
    set_variable("CUDA_SAFE_CACHE", folder.path());
    assert_eq!(PtxCache::new().folder(), Some(&*folder.path().join("kernels-v1")));
    set_variable("CUDA_SAFE_CACHE", "off");
    let (rig, cache) = (Rig::new()?, PtxCache::new());
    (0..2).try_for_each(|_| assert_runs(&rig, &cache, 0))?;
    assert_eq!((cache.folder(), counts(&cache), fs::read_dir(&folder)?.count()), (None, (0, 2), 0));
    Ok(())
}
