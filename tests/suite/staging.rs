//! Large copies of ordinary memory, and uploads from files.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::thread;

use cuda_safe::prelude::*;
use cuda_safe::sys::CUresult;
use cuda_safe::{ContextFlags, ErrorCode, Staging};
use cuda_safe_sim as sim;

use crate::failures::forgive_failed_clean_ups;
use crate::harness::*;

/// Words in a little over two blocks of slots.
const N: usize = 2 * MIB + 77;

pub fn tests() -> Vec<Test> {
    vec![
        case!(staged_copies_are_exact_at_any_length_and_alignment),
        case!(a_copy_goes_round_its_slots_many_times),
        case!(a_staged_copy_is_ordered_with_work_before_and_after),
        case!(small_copies_and_no_threads_take_no_shared_slots),
        case!(by_default_a_copy_has_more_slots_the_larger_it_is),
        case!(staging_memory_is_bounded_however_many_copy_at_once),
        case!(copies_at_once_share_the_same_parked_threads).alone(),
        case!(more_threads_take_no_more_streams).simulated(|sim| sim),
        case!(a_download_is_not_torn_by_replays),
        case!(a_copy_beyond_four_gibibytes_is_right).alone(),
        case!(a_failure_half_way_is_an_error_with_nothing_left_running)
            .simulated(|sim| sim)
            .leaking(),
        case!(a_file_is_uploaded_from_an_offset_into_a_view),
        case!(a_long_upload_reports_its_progress),
        case!(a_short_file_gives_both_sizes_and_writes_nothing),
        case!(many_ranges_of_a_file_land_in_their_buffers),
        case!(thousands_of_ranges_fill_the_parts_of_one_buffer),
        case!(one_bad_range_writes_nothing),
        case!(no_buffer_is_given_a_copys_slots),
    ]
}

fn rig(threads: usize) -> CudaResult<Rig> {
    let rig = Rig::new()?;
    rig.ctx.set_staging(Staging::new().threads(threads).threshold(0)).map(|()| rig)
}

fn staged_copies_are_exact_at_any_length_and_alignment() -> Outcome {
    let words = numbers(1, N);
    let bytes: &[u8] = bytemuck::cast_slice(&words);
    for (threads, start, len) in [(1, 0, 2 * MIB), (3, 1, 8 * MIB + 3), (2, 35, 6 * MIB - 1)] {
        let rig = rig(threads)?;
        let (mut device, mut back) = (DeviceBuffer::zeroed(&rig.a, len + 2)?, vec![9; len + 8]);
        rig.b.copy(&mut device.slice_mut(1..=len)?, &bytes[start..][..len])?;
        rig.c.copy(&mut back[3..][..len + 2], &device)?;
        assert!(back == [&[9, 9, 9, 0], &bytes[start..][..len], &[0, 9, 9, 9]].concat());
        assert_eq!(rig.ctx.cached_pinned_bytes(), threads * 4 * MIB);
    }
    Ok(())
}

fn a_copy_goes_round_its_slots_many_times() -> Outcome {
    let words = numbers(9, 1009).repeat(9000);
    for threads in [0, 2, 3] {
        let rig = rig(threads)?;
        assert!(DeviceBuffer::from_slice(&rig.a, &words)?.to_vec()? == words);
        // Rows of 1000 words, less the 9 between them.
        let (mut packed, mut back) =
            (DeviceBuffer::alloc(&rig.a, 9_000_000)?, vec![0; words.len()]);
        rig.a.copy_2d(&mut packed, 1000, &words, 1009, (1000, 9000))?;
        rig.b.copy_2d(&mut back, 1009, &packed, 1000, (1000, 9000))?;
        assert!(back == [&words[..1000], &[0; 9]].concat().repeat(9000));
    }
    Ok(())
}

fn a_staged_copy_is_ordered_with_work_before_and_after() -> Outcome {
    let (rig, words) = (rig(4)?, numbers(2, N));
    let (mut x, mut y) = (rig.filled(1, N)?, DeviceBuffer::alloc(&rig.b, N)?);
    rig.stall(&rig.b)?.assert_pending();
    rig.b.copy(&mut y, &x)?;
    rig.a.copy(&mut x, &words)?;
    assert!(y.to_vec()? == vec![1; N]);
    rig.stall(&rig.c)?.assert_pending();
    rig.c.copy(&mut y, &x)?;
    assert!(y.to_vec()? == words);
    Ok(())
}

fn small_copies_and_no_threads_take_no_shared_slots() -> Outcome {
    let (rig, words) = (rig(0)?, numbers(3, N));
    let x = DeviceBuffer::from_slice(&rig.a, &words)?;
    rig.ctx.set_staging(Staging::new().threads(4).threshold(4 * N + 1))?;
    assert!(x.to_vec()? == words);
    assert_eq!(rig.ctx.cached_pinned_bytes(), 0);
    Ok(())
}

fn by_default_a_copy_has_more_slots_the_larger_it_is() -> Outcome {
    let slots_after = |up: bool, bytes: usize| {
        let rig = Rig::new()?;
        rig.ctx.set_staging(Staging::new().threads(4))?;
        let (mut device, mut host) = (DeviceBuffer::zeroed(&rig.a, bytes)?, vec![1u8; bytes]);
        if up { rig.a.copy(&mut device, &host) } else { rig.a.copy(&mut host, &device) }?;
        CudaResult::Ok(rig.ctx.cached_pinned_bytes())
    };
    for up in [true, false] {
        assert_eq!((slots_after(up, 2 * MIB - 1)?, slots_after(up, 2 * MIB)?), (0, 4 * MIB));
        assert_eq!((slots_after(up, 8 * MIB)?, slots_after(up, 32 * MIB)?), (8 * MIB, 16 * MIB));
    }
    Ok(())
}

fn staging_memory_is_bounded_however_many_copy_at_once() -> Outcome {
    let rig = rig(1000)?;
    let copy = |seed| {
        let words = numbers(seed, 1000).repeat(14_000);
        assert!(DeviceBuffer::from_slice(&Stream::new(&rig.ctx)?, &words)?.to_vec()? == words);
        CudaResult::Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|seed| scope.spawn(move || copy(seed))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    assert!((56 * MIB..=128 * MIB).contains(&rig.ctx.cached_pinned_bytes()));
    Ok(())
}

fn copies_at_once_share_the_same_parked_threads() -> Outcome {
    needs(cfg!(target_os = "linux"), "Linux, to list the threads")?;
    let helpers = || {
        let tasks = fs::read_dir("/proc/self/task").unwrap().flatten().map(|task| task.path());
        let name = |task: &std::path::Path| fs::read_to_string(task.join("comm"));
        tasks.filter(|task| name(task).is_ok_and(|name| name.trim() == "cuda-safe-copy")).collect()
    };
    let rig = rig(4)?;
    let copy = |seed| {
        let words = numbers(seed, 1009).repeat(3000);
        assert!(DeviceBuffer::from_slice(&Stream::new(&rig.ctx)?, &words)?.to_vec()? == words);
        CudaResult::Ok(())
    };
    copy(0)?;
    assert!(comes_about(|| Vec::len(&helpers()) == 3));
    let first: Vec<_> = helpers();
    thread::scope(|scope| {
        let threads: Vec<_> = (1..9).map(|seed| scope.spawn(move || copy(seed))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    assert_eq!(helpers(), first);
    Ok(())
}

fn more_threads_take_no_more_streams() -> Outcome {
    let (rig, words) = (rig(1)?, numbers(6, 2 * N));
    let streams_after = |threads| {
        rig.ctx.set_staging(Staging::new().threads(threads).threshold(0))?;
        assert!(DeviceBuffer::from_slice(&rig.a, &words)?.to_vec()? == words);
        assert_eq!(rig.ctx.cached_pinned_bytes(), threads * 4 * MIB);
        CudaResult::Ok(sim::calls_to("cuStreamCreateWithPriority"))
    };
    assert_eq!(streams_after(1)?, streams_after(4)?);
    Ok(())
}

fn a_download_is_not_torn_by_replays() -> Outcome {
    let rig = rig(4)?;
    let mut x = DeviceBuffer::<u8>::zeroed(&rig.a, 4 * N)?;
    let mut fill = |value| rig.a.capture(|s| s.fill(&mut x, value))?.instantiate();
    let fills = [fill(1)?, fill(2)?];
    thread::scope(|scope| {
        let reader = scope.spawn(|| (0..4).map(|_| x.to_vec()).collect::<CudaResult<Vec<_>>>());
        for fill in fills.iter().cycle().take_while(|_| !reader.is_finished()) {
            rig.a.replay(fill).and_then(|()| rig.a.synchronize())?;
        }
        assert!(reader.join().unwrap()?.iter().all(|seen| *seen == vec![seen[0]; 4 * N]));
        Ok(())
    })
}

fn a_copy_beyond_four_gibibytes_is_right() -> Outcome {
    needs(!on_simulator() && !under_sanitizer(), "a GPU at full speed")?;
    let (rig, len) = (rig(8)?, (512 + 8) * MIB as u64);
    let value = |index: u64| index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut host: Vec<_> = (0..len).map(value).collect();
    let device = DeviceBuffer::from_slice(&rig.a, &host)?;
    assert_eq!(device.slice(len as usize - 1..)?.to_vec()?, [value(len - 1)]);
    host.fill(0);
    rig.a.copy(&mut host, &device)?;
    assert!(host.into_iter().eq((0..len).map(value)));
    Ok(())
}

fn a_failure_half_way_is_an_error_with_nothing_left_running() -> Outcome {
    let (rig, words) = (rig(2)?, numbers(4, N));
    let (mut device, mut back) = (rig.filled(0, N)?, vec![0; N]);
    let mut errors = 0;
    for call in 0.. {
        sim::fail_call(call, CUresult::CUDA_ERROR_UNKNOWN);
        let outcome = rig.a.copy(&mut device, &words).and_then(|()| rig.a.copy(&mut back, &device));
        let past_the_end = sim::clear_failures();
        assert!(outcome.is_err() || back == words, "failing call {call} lost data silently");
        errors += usize::from(outcome.is_err());
        forgive_failed_clean_ups()?;
        // The referee would see a transfer that was still queued race with this.
        rig.b.fill(&mut device, 0)?;
        back.fill(0);
        if past_the_end {
            break;
        }
    }
    assert!(errors > 50, "only {errors} failures were reported");
    Ok(())
}

fn file_of(bytes: &[u8]) -> Outcome<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    Ok(file)
}

fn a_file_is_uploaded_from_an_offset_into_a_view() -> Outcome {
    let words = numbers(5, N);
    let file = file_of(&[b"a header", bytemuck::cast_slice(&words), b"more"].concat())?;
    for threads in [0, 3] {
        let (rig, mut reports) = (rig(threads)?, Vec::new());
        let mut x = DeviceBuffer::alloc(&rig.a, N + 1)?;
        rig.stall(&rig.b)?.assert_pending();
        rig.b.fill(&mut x, 7)?;
        let mut note = |done, total| reports.push((done, total));
        rig.a.upload_file(&mut x.slice_mut(1..)?, &file, 8, &mut note)?;
        rig.a.upload_file(&mut x.slice_mut(..0)?, &file, 8, &mut note)?;
        assert!(x.to_vec()? == [&[7], &words[..]].concat());
        assert_eq!(reports, [(4 * N, 4 * N), (0, 0)]);

        let mut pinned = PinnedBuffer::<u8>::zeroed(&rig.ctx, 6)?;
        rig.a.upload_file(&mut pinned, &file, 2, |_, _| ())?;
        assert_eq!(*pinned.read()?, *b"header");
    }
    Ok(())
}

fn a_long_upload_reports_its_progress() -> Outcome {
    let (rig, mut file, len) = (rig(2)?, file_of(b"")?, 258 * MIB);
    file.seek(SeekFrom::Start(len as u64 - 3))?;
    file.write_all(b"end")?;
    let (mut x, mut reports) = (DeviceBuffer::<u8>::alloc(&rig.a, len)?, Vec::new());
    rig.a.upload_file(&mut x, &file, 0, |done, _| {
        reports.push((done / MIB, rig.a.is_idle().is_ok()))
    })?;
    assert_eq!(reports, [(256, true), (258, true)]);
    assert_eq!(x.slice(len - 4..)?.to_vec()?, b"\0end");

    let cut_short = |_, _| file.set_len(257 * MIB as u64).unwrap();
    let sizes = [257 * MIB, len].map(|bytes| bytes.to_string());
    fails(
        rig.a.upload_file(&mut x, &file, 0, cut_short),
        ErrorCode::InvalidValue,
        &[&sizes[0], &sizes[1]],
    );
    Ok(())
}

fn a_short_file_gives_both_sizes_and_writes_nothing() -> Outcome {
    let (rig, file) = (rig(2)?, file_of(&[1; 41])?);
    let mut x = rig.filled(0, 10)?;
    let mut upload = |file: &File, offset| rig.a.upload_file(&mut x, file, offset, |_, _| panic!());
    fails(upload(&file, 2), ErrorCode::InvalidValue, &["41 bytes", "40 bytes at 2"]);
    fails(upload(&file, u64::MAX), ErrorCode::InvalidValue, &["41 bytes"]);
    let unreadable = tempfile::NamedTempFile::new()?;
    let unreadable = File::options().write(true).open(&unreadable)?;
    unreadable.set_len(40)?;
    fails(upload(&unreadable, 0), ErrorCode::OperatingSystem, &["reading 40 bytes"]);
    assert_eq!(x.to_vec()?, [0; 10]);
    Ok(())
}

fn many_ranges_of_a_file_land_in_their_buffers() -> Outcome {
    let words = numbers(7, N);
    let bytes: &[u8] = bytemuck::cast_slice(&words);
    let file = file_of(bytes)?;
    // Out of order, with neighbours, gaps, overlaps, an empty one and the file's last byte.
    let ranges = [
        (5 * MIB, 3 * MIB + 308),
        (7, 1),
        (8, MIB + 1),
        (MIB + 9, 300),
        (0, 6 * MIB + 1),
        (4 * N, 0),
        (8, 50),
    ];
    let total: usize = ranges.iter().map(|&(_, len)| len).sum();
    for threads in [0, 3] {
        let (rig, mut reports) = (rig(threads)?, Vec::new());
        let mut buffers = ranges.map(|(_, len)| DeviceBuffer::<u8>::alloc(&rig.b, len).unwrap());
        rig.stall(&rig.b)?.assert_pending();
        buffers.iter_mut().try_for_each(|buffer| rig.b.fill(buffer, 7))?;
        let targets = buffers.iter_mut().zip(ranges.map(|(offset, _)| offset as u64));
        rig.a.upload_file_ranges(targets, &file, |done, total| reports.push((done, total)))?;
        assert!(rig.a.is_idle()? && reports == [(total, total)]);
        for (buffer, (offset, len)) in buffers.iter().zip(ranges) {
            assert!(buffer.to_vec()? == bytes[offset..][..len], "{len} bytes at {offset}");
        }
    }
    Ok(())
}

fn thousands_of_ranges_fill_the_parts_of_one_buffer() -> Outcome {
    let (rig, words, mut reports) = (rig(2)?, numbers(8, 3 * 2500), Vec::new());
    let (file, mut x) = (file_of(bytemuck::cast_slice(&words))?, rig.filled(0, words.len())?);
    let mut parts: Vec<_> = x.chunks_mut(3)?.collect();
    let backwards = parts.iter_mut().rev().zip((0..).step_by(12));
    rig.a.upload_file_ranges(backwards, &file, |done, total| {
        reports.push((done / 12, total / 12))
    })?;
    assert_eq!(reports, [(1024, 2500), (2048, 2500), (2500, 2500)]);
    drop(parts);
    assert!(x.to_vec()?.chunks(3).eq(words.chunks(3).rev()));
    Ok(())
}

fn one_bad_range_writes_nothing() -> Outcome {
    let (rig, file) = (rig(2)?, file_of(&[1; 8000])?);
    let other = Stream::new(&Context::new(&rig.ctx.device(), ContextFlags::empty())?)?;
    let (mut x, mut y) = (rig.filled(0, 1500)?, rig.filled(0, 10)?);
    let mut foreign = DeviceBuffer::<u32>::zeroed(&other, 10)?;
    let mut upload_with = |last: &mut DeviceBuffer<u32>, offset| {
        let mut views: Vec<_> = x.chunks_mut(1)?.chain([last.as_view_mut()]).collect();
        let offsets = (0..1500).chain([offset]);
        rig.a.upload_file_ranges(views.iter_mut().zip(offsets), &file, |_, _| panic!())
    };
    fails(upload_with(&mut y, 7961), ErrorCode::InvalidValue, &["8000 bytes", "40 bytes at 7961"]);
    fails(upload_with(&mut foreign, 7000), ErrorCode::InvalidContext, &[]);
    assert!(x.to_vec()? == [0; 1500] && y.to_vec()? == [0; 10]);
    Ok(())
}

fn no_buffer_is_given_a_copys_slots() -> Outcome {
    const SECRET: u32 = 0x5ec2_e75e;
    let rig = Rig::new()?;
    rig.ctx.set_staging(Staging::new().threads(2).threshold(0))?;
    for len in [100, 100_000, N] {
        DeviceBuffer::from_slice(&rig.a, &vec![SECRET; len])?.to_vec()?;
    }
    let sizes = (10..=20).flat_map(|power| [1 << power; 3]);
    let all: CudaResult<Vec<_>> =
        sizes.map(|len| PinnedBuffer::<u32>::alloc(&rig.ctx, len)).collect();
    assert!(all?.iter().all(|buffer| !buffer.read().unwrap().contains(&SECRET)));
    Ok(())
}
