//! Buffers that grow, shrink and sleep in place.

use std::thread;
use std::time::{Duration, Instant};

use cuda_safe::prelude::*;
use cuda_safe::sys::CUresult;
use cuda_safe::{CopyBatch, ErrorCode, MemoryAccess, Sleep, VirtualBuffer};
use cuda_safe_sim::{self as sim, calls_to, vmm_usage};

use crate::failures::sweep;
use crate::harness::*;
use crate::vmm::page;

pub fn tests() -> Vec<Test> {
    vec![
        case!(growth_keeps_the_address_and_the_contents),
        case!(bad_lengths_give_their_numbers),
        case!(big_steps_take_big_handles_and_a_shrink_keeps_less_than_one_too_many)
            .simulated(|sim| sim),
        case!(a_shrink_under_a_stalled_kernel_neither_waits_nor_faults),
        case!(growing_back_revives_the_mapping_with_no_wait),
        case!(growth_within_the_map_ahead_makes_no_driver_call).simulated(|sim| sim),
        case!(map_ahead_follows_the_length_both_ways),
        case!(a_replay_needs_the_elements_that_it_used),
        case!(a_captured_batch_replays_on_a_growing_buffer),
        case!(two_thousand_shrinks_under_one_kernel_do_not_wait).simulated(|sim| sim),
        case!(a_graph_keeps_a_dropped_buffer_s_memory),
        case!(replays_race_shrinks_without_a_fault),
        case!(parked_contents_and_graphs_survive_sleep),
        case!(nothing_uses_a_sleeping_buffer),
        case!(sleep_gives_the_memory_back).alone(),
        case!(running_out_while_waking_loses_nothing).simulated(|sim| sim.memory(64 * MIB)),
        case!(a_failed_growth_changes_nothing_and_a_retry_works).simulated(|sim| sim),
        case!(a_peer_s_access_covers_later_growth).simulated(|sim| sim.devices(2)),
        case!(cycles_under_running_kernels_leave_memory_where_it_began).alone(),
        case!(any_call_on_a_growing_buffer_can_fail).simulated(|sim| sim).leaking(),
    ]
}

/// A rig, the words in a page, and an empty buffer with room for 256 pages.
fn setting() -> Outcome<(Rig, usize, VirtualBuffer<u32>)> {
    let rig = Rig::new()?;
    let words = page(&rig)? / 4;
    let buffer = VirtualBuffer::new(&rig.ctx, 256 * words)?;
    Ok((rig, words, buffer))
}

fn last_words(buffer: &VirtualBuffer<u32>) -> CudaResult<View<'_, u32>> {
    buffer.slice(buffer.len() - 8..)
}

fn fill_last(stream: &Stream, buffer: &mut VirtualBuffer<u32>, value: u32) -> CudaResult<()> {
    stream.fill(&mut buffer.slice_mut(buffer.len() - 8..)?, value)
}

fn growth_keeps_the_address_and_the_contents() -> Outcome {
    let (rig, words, mut buffer) = setting()?;
    let (address, data) = (buffer.as_raw(), numbers(1, 2 * words + 9));
    assert!(buffer.to_vec()?.is_empty() && buffer.physical_bytes() == 0);
    for len in [5, words, words + 1, data.len()] {
        let before = buffer.len();
        buffer.resize(len)?;
        rig.a.copy(&mut buffer.slice_mut(before..)?, &data[before..len])?;
        assert_eq!(
            (buffer.as_raw(), buffer.physical_bytes()),
            (address, 4 * len.next_multiple_of(words))
        );
    }
    let mut out = DeviceBuffer::<u32>::alloc(&rig.b, data.len())?;
    let (affine, n) = (rig.module.get_function("affine")?, data.len() as u32);
    unsafe { rig.b.launch(&affine, Launch::elements(n), (&buffer, &mut out, 1, 0, n)) }?;
    buffer.resize(3)?;
    assert!(out.to_vec()? == data && buffer.to_vec()? == data[..3]);
    assert_eq!(buffer.physical_bytes(), 4 * words);
    Ok(())
}

fn bad_lengths_give_their_numbers() -> Outcome {
    let (rig, ..) = setting()?;
    let mut buffer = VirtualBuffer::<u32>::new(&rig.ctx, 1000)?;
    fails(buffer.resize(1001), ErrorCode::InvalidValue, &["1000", "1001"]);
    fails(buffer.resize(usize::MAX), ErrorCode::InvalidValue, &["1000"]);
    fails(VirtualBuffer::<u32>::new(&rig.ctx, usize::MAX / 2), ErrorCode::InvalidValue, &[]);
    fails(VirtualBuffer::<u8>::new(&rig.ctx, isize::MAX as usize), ErrorCode::InvalidValue, &[]);
    buffer.set_map_ahead(usize::MAX)?;
    VirtualBuffer::<u32>::new(&rig.ctx, 0)?.resize(0)?;
    let mut nothings = VirtualBuffer::<()>::new(&rig.ctx, 9)?;
    nothings.resize(9)?;
    assert_eq!((nothings.to_vec()?.len(), nothings.physical_bytes()), (9, 0));
    Ok(())
}

fn big_steps_take_big_handles_and_a_shrink_keeps_less_than_one_too_many() -> Outcome {
    let (_rig, _, mut buffer) = setting()?;
    let mut resize = |mebibytes| {
        buffer.resize(mebibytes * MIB / 4).unwrap();
        assert_eq!(buffer.physical_bytes(), vmm_usage().physical_bytes);
        (vmm_usage().handles, buffer.physical_bytes() / MIB)
    };
    assert_eq!(
        [201, 203, 130, 128, 0].map(&mut resize),
        [(4, 202), (5, 204), (3, 192), (2, 128), (0, 0)]
    );
    Ok(())
}

fn a_shrink_under_a_stalled_kernel_neither_waits_nor_faults() -> Outcome {
    let (rig, words, mut buffer) = setting()?;
    let mut out = rig.filled(0, 8)?;
    buffer.resize(3 * words)?;
    fill_last(&rig.b, &mut buffer, 2)?;
    let stall = rig.stall(&rig.a)?;
    rig.affine(&rig.a, &last_words(&buffer)?, &mut out, (3, 0))?;
    buffer.resize(0)?;
    let _an_allocation_frees_what_it_can = DeviceBuffer::<u8>::alloc(&rig.b, 1)?;
    drop(buffer);
    stall.assert_pending();
    assert_eq!(out.to_vec()?, [6; 8]);
    Ok(rig.ctx.synchronize()?)
}

fn growing_back_revives_the_mapping_with_no_wait() -> Outcome {
    let (rig, words, mut buffer) = setting()?;
    (1..=3).try_for_each(|pages| buffer.resize(pages * words))?;
    let stall = rig.stall(&rig.a)?;
    fill_last(&rig.a, &mut buffer, 5)?;
    [words, 2 * words, 0, 4 * words, 3 * words]
        .into_iter()
        .try_for_each(|len| buffer.resize(len))?;
    stall.assert_pending();
    rig.ctx.trim()?;
    assert_eq!(last_words(&buffer)?.to_vec()?, [5; 8]);
    Ok(())
}

fn growth_within_the_map_ahead_makes_no_driver_call() -> Outcome {
    let rig = Rig::new()?;
    let mut buffer = VirtualBuffer::<u8>::new(&rig.ctx, 8 * MIB)?;
    buffer.set_map_ahead(8 * MIB)?;
    assert!(comes_about(|| buffer.physical_bytes() == 8 * MIB));
    let before = sim::calls();
    (1..=8).try_for_each(|mebibytes| buffer.resize(mebibytes * MIB))?;
    assert_eq!(sim::calls(), before);
    Ok(())
}

fn map_ahead_follows_the_length_both_ways() -> Outcome {
    let (rig, words, mut buffer) = setting()?;
    buffer.set_map_ahead(4 * words + 1)?;
    for pages in (0..6).chain((0..5).rev()) {
        buffer.resize(pages * words + 8)?;
        fill_last(&rig.a, &mut buffer, pages as u32)?;
        assert!(comes_about(|| buffer.physical_bytes() >= (pages + 3) * 4 * words));
        assert!(buffer.physical_bytes() <= (pages + 5) * 4 * words);
        assert_eq!(last_words(&buffer)?.to_vec()?, [pages as u32; 8]);
    }
    buffer.sleep(Sleep::Park)?;
    thread::sleep(Duration::from_millis(5));
    assert_eq!(buffer.physical_bytes(), 0);
    buffer.wake()?;
    assert!(comes_about(|| buffer.physical_bytes() == 3 * 4 * words));
    buffer.set_map_ahead(0)?;
    assert_eq!(buffer.physical_bytes(), 4 * words);
    Ok(())
}

fn a_replay_needs_the_elements_that_it_used() -> Outcome {
    let (rig, words, mut buffer) = setting()?;
    buffer.resize(words)?;
    let early = rig.a.capture(|s| fill_last(s, &mut buffer, 1))?.instantiate()?;
    buffer.resize(2 * words)?;
    let late = rig.a.capture(|s| fill_last(s, &mut buffer, 2))?.instantiate()?;
    let (mut batch, mut out) = (CopyBatch::new(), rig.filled(0, 8)?);
    batch.push(&mut out, &last_words(&buffer)?)?;
    for len in [2 * words - 1, words] {
        buffer.resize(len)?;
        fails(
            rig.b.replay(&late),
            ErrorCode::NotMapped,
            &[&format!("offset {} has", 4 * len.max(2 * words - 8))],
        );
        fails(rig.b.copy_batch(&batch), ErrorCode::NotMapped, &["32 bytes"]);
        rig.b.replay(&early)?;
    }
    rig.ctx.trim()?;
    buffer.resize(2 * words)?;
    rig.b.replay(&late)?;
    rig.c.copy_batch(&batch)?;
    assert_eq!(
        (buffer.slice(words - 8..words)?.to_vec()?, out.to_vec()?),
        (vec![1; 8], vec![2; 8])
    );
    Ok(())
}

fn a_graph_keeps_a_dropped_buffer_s_memory() -> Outcome {
    let (rig, _, mut buffer) = setting()?;
    let mut out = rig.filled(0, 8)?;
    buffer.resize(8)?;
    buffer.fill(4)?;
    let exec = rig.a.capture(|s| s.copy(&mut out, &buffer))?.instantiate()?;
    drop(buffer);
    rig.ctx.trim()?;
    rig.a.replay(&exec)?;
    assert_eq!(out.to_vec()?, [4; 8]);
    Ok(())
}

fn replays_race_shrinks_without_a_fault() -> Outcome {
    let (rig, _, mut buffer) = setting()?;
    buffer.resize(8)?;
    let exec = rig.a.capture(|s| rig.spin(s, 20).and(s.fill(&mut buffer, 1)))?.instantiate()?;
    let replayed = thread::scope(|scope| {
        let resizer = scope.spawn(|| {
            (0..200).try_for_each(|round| {
                buffer.resize(round % 2 * 8)?;
                thread::sleep(Duration::from_micros(50));
                rig.ctx.trim()
            })
        });
        let mut replayed = 0;
        while !resizer.is_finished() || replayed == 0 {
            match rig.b.replay(&exec) {
                Ok(()) => replayed += 1,
                refused => _ = fails(refused, ErrorCode::NotMapped, &[]),
            }
            rig.b.synchronize()?;
        }
        resizer.join().unwrap().map(|()| replayed)
    })?;
    assert!(replayed > 0);
    Ok(rig.ctx.synchronize()?)
}

fn parked_contents_and_graphs_survive_sleep() -> Outcome {
    let (rig, words, mut buffer) = setting()?;
    let (mut data, mut out) = (numbers(2, words + 11), rig.filled(0, 8)?);
    buffer.resize(data.len())?;
    rig.a.copy(&mut buffer, &data)?;
    let exec =
        rig.a.capture(|s| rig.affine(s, &last_words(&buffer)?, &mut out, (2, 0)))?.instantiate()?;
    let (address, stall) = (buffer.as_raw(), rig.stall(&rig.b)?);
    fill_last(&rig.b, &mut buffer, 21)?;
    data[words + 3..].fill(21);
    buffer.sleep(Sleep::Park)?;
    buffer.sleep(Sleep::Discard)?;
    assert!(stall.has_ended() && buffer.is_asleep() && buffer.physical_bytes() == 0);
    buffer.wake()?;
    buffer.wake()?;
    rig.c.replay(&exec)?;
    assert!(buffer.as_raw() == address && buffer.to_vec()? == data && out.to_vec()? == [42; 8]);

    buffer.sleep(Sleep::Discard)?;
    buffer.wake()?;
    fill_last(&rig.a, &mut buffer, 4)?;
    rig.c.replay(&exec)?;
    assert_eq!(out.to_vec()?, [8; 8]);
    Ok(())
}

fn nothing_uses_a_sleeping_buffer() -> Outcome {
    let (rig, _, mut buffer) = setting()?;
    buffer.resize(8)?;
    let exec = rig.a.capture(|s| s.fill(&mut buffer, 1))?.instantiate()?;
    let captured = rig.a.capture(|_| buffer.sleep(Sleep::Discard));
    fails(captured, ErrorCode::StreamCaptureUnsupported, &["sleep"]);
    buffer.sleep(Sleep::Discard)?;
    let refusals = [
        rig.a.replay(&exec),
        rig.a.fill(&mut buffer, 1),
        buffer.to_vec().map(drop),
        buffer.resize(9),
        buffer.set_map_ahead(1),
        rig.a.capture(|s| s.fill(&mut buffer, 1)).map(drop),
    ];
    refusals
        .into_iter()
        .for_each(|refused| _ = fails(refused, ErrorCode::IllegalState, &["asleep"]));
    Ok(rig.ctx.synchronize()?)
}

fn sleep_gives_the_memory_back() -> Outcome {
    let (rig, words, mut buffer) = setting()?;
    let before = rig.ctx.memory_info()?.free;
    buffer.resize(200 * words)?;
    rig.stall(&rig.a)?.assert_pending();
    fill_last(&rig.a, &mut buffer, 1)?;
    buffer.resize(100 * words)?;
    assert!(rig.ctx.memory_info()?.free <= before - 200 * 4 * words);
    buffer.sleep(Sleep::Discard)?;
    assert!(rig.ctx.memory_info()?.free + 8 * MIB >= before);
    Ok(())
}

fn running_out_while_waking_loses_nothing() -> Outcome {
    let (rig, words, mut buffer) = setting()?;
    let data = numbers(3, 3 * words);
    buffer.resize(data.len())?;
    rig.a.copy(&mut buffer, &data)?;
    buffer.sleep(Sleep::Park)?;
    let hog = cuda_safe::PhysicalMemoryHandle::new(&rig.ctx, 60 * MIB)?;
    fails(buffer.wake(), ErrorCode::OutOfMemory, &[&(6 * MIB).to_string(), "free"]);
    assert!(buffer.is_asleep() && vmm_usage().mappings == 0);
    drop(hog);
    buffer.wake()?;
    assert!(buffer.to_vec()? == data);
    Ok(())
}

fn a_failed_growth_changes_nothing_and_a_retry_works() -> Outcome {
    let (rig, words, mut buffer) = setting()?;
    buffer.resize(8)?;
    buffer.fill(3)?;
    for call in ["cuMemCreate", "cuMemMap", "cuMemSetAccess"] {
        let (before, calls) = (vmm_usage(), calls_to(call));
        sim::fail_next(call, CUresult::CUDA_ERROR_UNKNOWN);
        assert_eq!(fails(buffer.resize(40 * words), ErrorCode::Unknown, &[]).call(), Some(call));
        assert_eq!(
            (vmm_usage(), calls_to(call), buffer.to_vec()?),
            (before, calls + 1, vec![3; 8])
        );
    }
    buffer.resize(40 * words)?;
    fill_last(&rig.a, &mut buffer, 4)?;
    assert_eq!(last_words(&buffer)?.to_vec()?, [4; 8]);
    Ok(())
}

fn a_peer_s_access_covers_later_growth() -> Outcome {
    let ((rig, words, mut buffer), device) = (setting()?, Device::get(1)?);
    let peer = Rig::of(Context::primary(&device)?)?;
    let mut out = peer.filled(0, 8)?;
    (1..=2).try_for_each(|pages| buffer.resize(pages * words))?;
    fails(peer.a.copy(&mut out, &last_words(&buffer)?), ErrorCode::NotPermitted, &["device 1"]);
    fails(
        buffer.set_peer_access(&rig.ctx.device(), MemoryAccess::Read),
        ErrorCode::InvalidDevice,
        &[],
    );
    fill_last(&rig.a, &mut buffer, 0)?;
    buffer.resize(words)?;
    buffer.set_peer_access(&device, MemoryAccess::Read)?;
    // One page that was there, one that is revived, and one that is new.
    for pages in 1..=3 {
        buffer.resize(pages * words)?;
        fill_last(&rig.a, &mut buffer, pages as u32)?;
        peer.affine(&peer.a, &last_words(&buffer)?, &mut out, (2, 0))?;
        assert_eq!(out.to_vec()?, [2 * pages as u32; 8]);
    }
    fails(fill_last(&peer.a, &mut buffer, 0), ErrorCode::NotPermitted, &["write"]);
    Ok(())
}

fn cycles_under_running_kernels_leave_memory_where_it_began() -> Outcome {
    let (rig, words, mut buffer) = setting()?;
    let (mut sum, mut random) = (rig.filled(0, 8)?, fastrand::Rng::with_seed(4));
    let cycles = if on_simulator() || under_sanitizer() { 300 } else { 100_000 };
    let mut cycle = || {
        buffer.resize(random.usize(1..4) * words)?;
        fill_last(&rig.a, &mut buffer, 1)?;
        rig.spin(&rig.b, random.u64(..100))?;
        let words = last_words(&buffer)?;
        rig.accumulate(&rig.b, (&words, &words), &mut sum)?;
        buffer.resize(0)
    };
    cycle().and_then(|()| rig.ctx.trim())?;
    let before = rig.ctx.memory_info()?.free;
    (1..cycles).try_for_each(|_| cycle())?;
    rig.ctx.trim()?;
    assert_eq!((rig.ctx.memory_info()?.free, sum.to_vec()?), (before, vec![2 * cycles; 8]));
    Ok(())
}

fn any_call_on_a_growing_buffer_can_fail() -> Outcome {
    sweep(|| {
        let stream = Stream::new(&Context::primary(&Device::get(0)?)?)?;
        let mut buffer = VirtualBuffer::new(stream.context(), MIB)?;
        buffer.resize(8)?;
        stream.fill(&mut buffer, 1)?;
        buffer.resize(MIB)?;
        fill_last(&stream, &mut buffer, 2)?;
        buffer.resize(8)?;
        // Whichever of these fails, the contents are kept.
        let slept = buffer.sleep(Sleep::Park).and_then(|()| buffer.wake());
        buffer.wake()?;
        assert_eq!(buffer.to_vec()?, [1; 8]);
        slept
    })
}

fn a_captured_batch_replays_on_a_growing_buffer() -> Outcome {
    let (rig, _, mut buffer) = setting()?;
    buffer.resize(8)?;
    let mut batch = CopyBatch::new();
    batch.push(&mut buffer, &rig.filled(7, 8)?)?;
    let graph = rig.a.capture(|s| s.copy_batch(&batch))?.instantiate()?;
    rig.a.replay(&graph)?;
    assert_eq!(buffer.to_vec()?, [7; 8]);
    Ok(())
}

fn two_thousand_shrinks_under_one_kernel_do_not_wait() -> Outcome {
    let (rig, _, mut buffer) = setting()?;
    buffer.resize(8)?;
    let gate = Gate::close(&rig.a)?;
    rig.a.fill(&mut buffer, 1)?;
    let mut cycle = |_| buffer.resize(0).and_then(|()| buffer.resize(8));
    thread::scope(|scope| {
        let (cycles, start) = (scope.spawn(|| (0..2000).try_for_each(&mut cycle)), Instant::now());
        while !cycles.is_finished() && start.elapsed() < Duration::from_secs(10) {
            thread::sleep(Duration::from_millis(10));
        }
        let waited = !cycles.is_finished();
        drop(gate);
        assert!(!waited, "a resize waited for the stream");
        Ok(cycles.join().unwrap()?)
    })
}
