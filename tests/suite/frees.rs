//! A free waits for its own uses and nothing else, and every cache is bounded.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use cuda_safe::prelude::*;
use cuda_safe::{ErrorCode, GreenContext, MemoryPool, PhysicalMemoryHandle, VirtualBuffer};

use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_free_behind_a_slow_stream_holds_up_no_other),
        case!(a_free_does_not_wait_for_later_work_on_its_stream),
        case!(a_stream_that_runs_ahead_reuses_its_own_temporaries),
        case!(a_graph_s_closure_is_dropped_beside_one_that_still_waits),
        case!(a_stream_s_cache_dies_with_its_last_handle).counted(),
        case!(the_caches_of_many_idle_streams_are_bounded),
        case!(a_green_context_s_streams_are_released_like_any).counted(),
        case!(more_than_the_whole_device_is_refused_at_once),
        case!(running_out_gives_up_the_caches_before_it_waits)
            .simulated(|sim| sim.memory(64 * MIB)),
        case!(dropped_modules_are_bounded_in_bytes).alone(),
        case!(dropping_very_many_things_waits_for_nothing),
        case!(a_host_that_runs_ahead_pins_a_bounded_amount).counted(),
        case!(no_thread_keeps_a_context_for_a_closure_s_drop).alone(),
        case!(pools_can_be_dropped_with_frees_pending).alone(),
        case!(a_pool_outlives_memory_that_was_taken_out_of_it),
    ]
}

/// The driver's pools grow in steps of this size.
const STEP: usize = 32 * MIB;

fn peak(rig: &Rig) -> CudaResult<usize> {
    Ok(rig.ctx.pool_usage()?.peak_reserved)
}

fn a_free_behind_a_slow_stream_holds_up_no_other() -> Outcome {
    needs_driver(11, 3)?;
    let rig = Rig::new()?;
    let (small, mut copy) = (DeviceBuffer::<u32>::zeroed(&rig.a, 4)?, rig.filled(0, 4)?);
    held_up(&rig.c, || {
        rig.c.copy(&mut copy, &small).map(|()| drop(small))?;
        for round in 0..40 {
            let [writer, reader] = if round % 2 == 0 { [&rig.a, &rig.b] } else { [&rig.b, &rig.a] };
            let mut large = DeviceBuffer::alloc(writer, 64 * MIB)?;
            writer.fill(&mut large.slice_mut(..MIB)?, round as u8)?;
            assert_eq!(large.slice(..2)?.to_vec()?, [round as u8; 2]);
            if round % 3 == 0 {
                reader.fill(&mut large.slice_mut(MIB..2 * MIB)?, 0)?;
                writer.fill(&mut large.slice_mut(..1)?, 0)?;
            }
            drop(large);
            writer.synchronize().and(reader.synchronize())?;
        }
        Ok(())
    })?;
    assert!(peak(&rig)? <= 64 * MIB + STEP, "{:?}", rig.ctx.pool_usage()?);
    Ok(())
}

fn a_free_does_not_wait_for_later_work_on_its_stream() -> Outcome {
    needs_driver(11, 3)?;
    let rig = Rig::new()?;
    let mut large = DeviceBuffer::<u8>::alloc(&rig.a, 64 * MIB)?;
    rig.spin(&rig.a, 5_000)?;
    rig.a.fill(&mut large.slice_mut(..1)?, 1)?;
    held_up(&rig.a, || {
        drop(large);
        rig.ctx.trim()?;
        assert_eq!(rig.ctx.pool_usage()?.reserved, 0);
        Ok(())
    })?;
    Ok(())
}

fn a_stream_that_runs_ahead_reuses_its_own_temporaries() -> Outcome {
    needs_driver(11, 3)?;
    let rig = Rig::new()?;
    let later = rig.a.capture(|s| rig.spin(s, 1))?.instantiate()?;
    held_up(&rig.a, || {
        (0..40).try_for_each(|_| {
            let mut large = DeviceBuffer::<u8>::alloc(&rig.a, 64 * MIB)?;
            rig.a.fill(&mut large.slice_mut(..1)?, 1).and(rig.a.replay(&later))
        })
    })?;
    assert_eq!(peak(&rig)?, 64 * MIB);
    Ok(())
}

fn a_graph_s_closure_is_dropped_beside_one_that_still_waits() -> Outcome {
    let rig = Rig::new()?;
    let graph_with_closure = || {
        let ran = Arc::new(AtomicBool::new(false));
        let theirs = Arc::clone(&ran);
        let graph = rig.a.capture(|s| {
            s.run_on_host(move || theirs.store(true, SeqCst)).and_then(|()| rig.spin(s, 50_000))
        });
        graph?.instantiate().map(|exec| (exec, ran))
    };
    let ((quick, quick_ran), (held, held_ran)) = (graph_with_closure()?, graph_with_closure()?);
    rig.a.replay(&quick)?;
    assert!(comes_about(|| quick_ran.load(SeqCst)));
    held_up(&rig.c, || {
        rig.c.replay(&held)?;
        drop((held, quick));
        assert!(comes_about(|| Arc::strong_count(&quick_ran) == 1));
        assert_eq!(Arc::strong_count(&held_ran), 2);
        Ok(())
    })?;
    assert!(comes_about(|| Arc::strong_count(&held_ran) == 1) && held_ran.load(SeqCst));
    Ok(())
}

fn a_stream_s_cache_dies_with_its_last_handle() -> Outcome {
    needs_driver(11, 3)?;
    let (rig, mut results) = (Rig::new()?, Vec::new());
    let streams = Census::take().streams;
    for _ in 0..1000 {
        let stream = Stream::new(&rig.ctx)?;
        let mut temporary = DeviceBuffer::<u8>::alloc(&stream, 24 * MIB)?;
        let mut result = DeviceBuffer::alloc(&stream, 1024)?;
        stream.fill(&mut temporary.slice_mut(..1024)?, 1)?;
        stream.copy(&mut result, &temporary.slice(..1024)?)?;
        drop((temporary, stream));
        result.synchronize().map(|()| results.push(result))?;
    }
    assert!(peak(&rig)? <= STEP, "{:?}", rig.ctx.pool_usage()?);
    // The pool has one of its own.
    assert_eq!(Census::take().streams, streams + 1);
    assert!(results.iter().all(|result| result.to_vec().unwrap() == [1; 1024]));
    Ok(())
}

fn the_caches_of_many_idle_streams_are_bounded() -> Outcome {
    needs_driver(11, 3)?;
    let rig = Rig::new()?;
    let streams: Vec<_> = (0..100).map(|_| Stream::new(&rig.ctx)).collect::<Result<_, _>>()?;
    for stream in &streams {
        DeviceBuffer::<u8>::alloc(stream, STEP).and_then(|_| stream.synchronize())?;
        stream.synchronize()?;
    }
    assert!(peak(&rig)? <= 256 * MIB + STEP, "{:?}", rig.ctx.pool_usage()?);
    Ok(())
}

fn a_green_context_s_streams_are_released_like_any() -> Outcome {
    needs_driver(12, 5)?;
    let (rig, mut results) = (Rig::new()?, Vec::new());
    let green = GreenContext::split(&rig.ctx, 1, 8)?.parts.remove(0);
    rig.warm_up()?;
    let before = Census::take().streams;
    for _ in 0..100 {
        let stream = green.stream()?;
        drop(DeviceBuffer::<u8>::alloc(&stream, 24 * MIB)?);
        results.push(DeviceBuffer::<u32>::zeroed(&stream, 4)?);
        stream.synchronize()?;
    }
    // The census counts their destruction, but not their making.
    assert_eq!(Census::take().streams, before - 100);
    assert!(peak(&rig)? <= 2 * STEP, "{:?}", rig.ctx.pool_usage()?);
    Ok(())
}

fn more_than_the_whole_device_is_refused_at_once() -> Outcome {
    needs_driver(11, 3)?;
    let rig = Rig::new()?;
    let too_much = (rig.ctx.memory_info()?.total + 1).next_multiple_of(STEP);
    let (pool, mut elastic) =
        (MemoryPool::new(&rig.ctx)?, VirtualBuffer::<u8>::new(&rig.ctx, too_much)?);
    drop((DeviceBuffer::<u8>::alloc(&rig.a, 64 * MIB)?, PinnedBuffer::<u8>::alloc(&rig.ctx, MIB)?));
    held_up(&rig.c, || {
        drop(DeviceBuffer::<u8>::alloc(&rig.c, 64)?);
        let before = rig.ctx.pool_usage()?;
        let words = [&*too_much.to_string(), "whole device"].map(String::from);
        let words = words.each_ref().map(String::as_str);
        fails(DeviceBuffer::<u8>::alloc(&rig.a, too_much), ErrorCode::OutOfMemory, &words);
        fails(
            DeviceBuffer::<u8>::alloc_in(&pool, &rig.a, too_much),
            ErrorCode::OutOfMemory,
            &words,
        );
        fails(PhysicalMemoryHandle::new(&rig.ctx, too_much), ErrorCode::OutOfMemory, &words);
        fails(elastic.resize(too_much), ErrorCode::OutOfMemory, &words);
        assert_eq!((rig.ctx.pool_usage()?, rig.ctx.cached_pinned_bytes()), (before, MIB));
        Ok(())
    })?;
    Ok(())
}

fn running_out_gives_up_the_caches_before_it_waits() -> Outcome {
    let rig = Rig::new()?;
    DeviceBuffer::<u8>::alloc(&rig.b, 30 * MIB).and_then(|_| rig.b.synchronize())?;
    Ok(held_up(&rig.c, || {
        drop(DeviceBuffer::<u8>::alloc(&rig.c, 64)?);
        DeviceBuffer::<u8>::alloc(&rig.a, 48 * MIB).map(drop)
    })?)
}

fn dropped_modules_are_bounded_in_bytes() -> Outcome {
    let ptx = format!("{PTX}\n.visible .global .b8 table[{MIB}];\n");
    let rig = Rig::new()?;
    let (before, mut most) = (rig.ctx.memory_info()?.free, 0);
    let taken = || before.saturating_sub(rig.ctx.memory_info().unwrap().free);
    for _ in 0..if under_sanitizer() { 150 } else { 1500 } {
        let spin = Module::from_ptx(&rig.ctx, &ptx)?.get_function("spin")?;
        unsafe { rig.a.launch(&spin, Launch::new(1, 1), (0_u64,)) }?;
        most = most.max(taken());
    }
    assert!((32 * MIB..=80 * MIB).contains(&most), "{most} bytes");
    Ok(())
}

fn dropping_very_many_things_waits_for_nothing() -> Outcome {
    let rig = Rig::new()?;
    let pinned = (0..3000).map(|_| PinnedBuffer::<u8>::alloc(&rig.ctx, 1));
    let mut pinned: Vec<_> = pinned.collect::<Result<_, _>>()?;
    Ok(held_up(&rig.c, || {
        let uses: Vec<_> = pinned.iter_mut().map(Use::write).collect();
        unsafe { rig.c.enqueue(&uses, |_| ()) }.map(|()| drop(pinned))
    })?)
}

fn a_host_that_runs_ahead_pins_a_bounded_amount() -> Outcome {
    let rig = Rig::new()?;
    let mut x = DeviceBuffer::<u8>::alloc(&rig.a, 1)?;
    for _ in 0..12 {
        let host = PinnedBuffer::alloc(&rig.ctx, 128 * MIB)?;
        rig.spin(&rig.a, 200_000).and(rig.a.copy(&mut x, &host.slice(..1)?))?;
        assert!(Census::take().pinned <= 5, "{:?}", Census::take());
    }
    Ok(())
}

fn no_thread_keeps_a_context_for_a_closure_s_drop() -> Outcome {
    let raw = Context::new(&Device::get(0)?, cuda_safe::ContextFlags::empty())?.into_raw();
    let (rig, owned) = (Rig::of(unsafe { Context::borrow_raw(raw) }?)?, Arc::new(()));
    let theirs = Arc::clone(&owned);
    let graph = rig.a.capture(|s| rig.spin(s, 20_000).and(s.run_on_host(move || _ = &theirs)))?;
    rig.a.replay(&graph.instantiate()?)?;
    drop((graph, rig));
    raw!(cuCtxDestroy_v2(raw))?;
    assert!(comes_about(|| Arc::strong_count(&owned) == 1));
    Ok(())
}

/// Destroying a pool that still has a free queued makes the driver crash in a later allocation.
fn pools_can_be_dropped_with_frees_pending() -> Outcome {
    let rig = Rig::new()?;
    let before = rig.ctx.memory_info()?.free;
    for round in 0..24 {
        let pool = MemoryPool::new(&rig.ctx)?;
        if round % 3 == 2 {
            let small = DeviceBuffer::<u8>::alloc_in(&pool, &rig.a, 1024)?;
            rig.stall(&rig.c)?;
            unsafe { rig.c.enqueue(&[Use::read(&small)], |_| ()) }?;
        }
        for _ in 0..20 {
            let mut large = DeviceBuffer::<u8>::alloc_in(&pool, &rig.a, 64 * MIB)?;
            for stream in [&rig.a, &rig.b] {
                rig.spin(stream, 200).and(stream.fill(&mut large.slice_mut(..1)?, 1))?;
            }
            drop(large);
            if round % 3 > 0 {
                rig.b.synchronize()?;
            }
        }
        drop(pool);
        rig.ctx.synchronize()?;
    }
    assert!(rig.ctx.memory_info()?.free + STEP >= before);
    Ok(())
}

fn a_pool_outlives_memory_that_was_taken_out_of_it() -> Outcome {
    needs_driver(11, 3)?;
    let rig = Rig::new()?;
    let before = rig.ctx.memory_info()?.free;
    let taken = DeviceBuffer::<u8>::alloc_in(&MemoryPool::new(&rig.ctx)?, &rig.a, 256 * MIB)?;
    let address = taken.into_raw()?;
    rig.ctx.trim()?;
    drop(unsafe { DeviceBuffer::<u8>::from_raw(&rig.b, address, 256 * MIB) }?);
    rig.ctx.trim()?;
    assert!(rig.ctx.memory_info()?.free + STEP >= before);
    Ok(())
}
