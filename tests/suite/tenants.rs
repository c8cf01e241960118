//! Tenants under one budget.

use std::thread;

use cuda_safe::prelude::*;
use cuda_safe::sys::CUresult;
use cuda_safe::{ErrorCode, SharedMemoryPool, Sleep, Tenant};

use crate::harness::*;
use crate::vmm::page;

pub fn tests() -> Vec<Test> {
    vec![
        case!(each_tenant_and_the_pool_have_their_figures),
        case!(over_budget_gives_the_numbers_and_changes_nothing),
        case!(names_are_unique_and_only_an_empty_tenant_leaves),
        case!(a_page_changes_tenant_in_stream_order_and_cleared),
        case!(growing_back_over_a_page_that_was_taken_gets_a_clear_one),
        case!(a_page_whose_clearing_failed_is_never_seen).simulated(|sim| sim),
        case!(a_sleeping_tenant_makes_room_for_another),
        case!(a_growth_beyond_the_card_leaves_room_for_others)
            .simulated(|sim| sim.memory(64 * MIB)),
        case!(a_new_buffer_does_not_wait_for_its_tenant_s_other_buffers),
        case!(map_ahead_draws_on_the_budget_and_stops_at_it),
        case!(tenants_on_many_threads_see_only_their_own_bytes),
    ]
}

/// A pool of this many pages, and two tenants.
fn setting(pages: usize) -> Outcome<(Rig, usize, SharedMemoryPool, [Tenant; 2])> {
    let rig = Rig::new()?;
    let page = page(&rig)?;
    let pool = SharedMemoryPool::new(&rig.ctx, pages * page + 1)?;
    let tenants = [pool.register("first")?, pool.register("second")?];
    Ok((rig, page, pool, tenants))
}

fn each_tenant_and_the_pool_have_their_figures() -> Outcome {
    let (rig, page, pool, [first, second]) = setting(8)?;
    let figures = || {
        let all = pool.usage();
        [first.usage().used, second.usage().used, all.used, all.cached].map(|bytes| bytes / page)
    };
    let (small, large) = (first.allocate::<u8>(1)?, first.allocate::<u8>(2 * page + 1)?);
    let mut growing = second.buffer::<u8>(100 * page)?;
    growing.resize(2 * page)?;
    assert_eq!(figures(), [4, 2, 6, 0]);
    drop(large);
    growing.resize(page)?;
    assert_eq!((figures(), first.usage().peak_used), ([1, 1, 2, 4], 4 * page));
    pool.trim()?;
    assert_eq!((figures(), small.to_vec()?), ([1, 1, 2, 0], vec![0]));
    assert_eq!((pool.usage().budget, pool.usage().peak_physical), (8 * page, 6 * page));

    let coarse = SharedMemoryPool::with_page_size(&rig.ctx, 9 * page, 4 * page)?;
    assert_eq!(coarse.register("")?.allocate::<u8>(1)?.physical_bytes(), 4 * page);
    fails(SharedMemoryPool::with_page_size(&rig.ctx, page, 3), ErrorCode::InvalidValue, &["3"]);
    fails(SharedMemoryPool::new(&rig.ctx, 5), ErrorCode::InvalidValue, &["5 bytes"]);
    Ok(())
}

fn over_budget_gives_the_numbers_and_changes_nothing() -> Outcome {
    let (_rig, page, pool, [first, second]) = setting(4)?;
    let (_held, mut growing) = (first.allocate::<u8>(2 * page)?, second.buffer::<u8>(9 * page)?);
    growing.resize(5)?;
    let (before, [one, two, four]) = (pool.usage(), [1, 2, 4].map(|pages| pages * page));
    let said = format!(
        "the tenant \"second\" needs {two} more bytes, and the pool's budget of {four} has only \
         {one} left: this tenant holds {one}, and the others {two}"
    );
    let error = fails(growing.resize(3 * page), ErrorCode::OutOfMemory, &[&said]);
    assert_eq!(error.kind(), cuda_safe::ErrorKind::Refused);
    assert_eq!((pool.usage(), second.usage().peak_used, growing.len()), (before, page, 5));
    Ok(growing.resize(2 * page)?)
}

fn names_are_unique_and_only_an_empty_tenant_leaves() -> Outcome {
    let (_rig, page, pool, [first, _]) = setting(4)?;
    fails(pool.register("first"), ErrorCode::InvalidValue, &["first"]);
    fails(pool.unregister("third"), ErrorCode::NotFound, &["third"]);
    let mut buffer = pool.tenant("first").unwrap().allocate::<u8>(1)?;
    fails(pool.unregister("first"), ErrorCode::IllegalState, &[&page.to_string()]);
    buffer.resize(0)?;
    pool.unregister("first")?;
    fails(buffer.resize(1), ErrorCode::IllegalState, &["unregistered"]);
    fails(first.allocate::<u8>(1), ErrorCode::IllegalState, &["unregistered"]);
    assert_eq!(pool.tenants().iter().map(Tenant::name).collect::<Vec<_>>(), ["second"]);
    assert_eq!(pool.register("first")?.allocate::<u8>(3)?.len(), 3);
    Ok(())
}

fn a_page_changes_tenant_in_stream_order_and_cleared() -> Outcome {
    let (rig, page, pool, [first, second]) = setting(1)?;
    let (mut secret, mut out) = (first.allocate::<u32>(page / 4)?, rig.filled(0, 8)?);
    secret.fill(7)?;
    let stall = rig.stall(&rig.a)?;
    rig.affine(&rig.a, &secret, &mut out, (1, 0))?;
    rig.a.fill(&mut secret, 8)?;
    drop(secret);
    let next = second.allocate::<u32>(page / 4)?;
    stall.assert_pending();
    assert!(next.to_vec()? == vec![0; page / 4] && out.to_vec()? == [7; 8]);
    assert_eq!(pool.usage().peak_physical, page);
    Ok(())
}

fn growing_back_over_a_page_that_was_taken_gets_a_clear_one() -> Outcome {
    let (rig, page, _pool, [first, second]) = setting(1)?;
    let (mut ours, mut theirs) = (first.allocate::<u8>(page)?, second.buffer::<u8>(page)?);
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut ours, 1)?;
    ours.resize(0)?;
    ours.resize(page)?;
    ours.resize(0)?;
    theirs.resize(page)?;
    rig.b.fill(&mut theirs, 2)?;
    theirs.resize(0)?;
    stall.assert_pending();
    ours.resize(page)?;
    assert!(ours.to_vec()? == vec![0; page]);
    let captured = rig.a.capture(|_| ours.resize(0));
    fails(captured, ErrorCode::StreamCaptureUnsupported, &["tenant"]);
    Ok(())
}

fn a_page_whose_clearing_failed_is_never_seen() -> Outcome {
    let (rig, page, pool, [first, second]) = setting(1)?;
    for call in ["cuMemMap", "cuMemSetAccess", "cuStreamWaitEvent", "cuMemsetD32Async"] {
        rig.a.fill(&mut first.allocate::<u8>(page)?, 7)?;
        let mut next = second.buffer::<u8>(page)?;
        cuda_safe_sim::fail_next(call, CUresult::CUDA_ERROR_UNKNOWN);
        fails(next.resize(page), ErrorCode::Unknown, &[call]);
        assert_eq!((pool.usage().used, pool.usage().cached), (0, page));
        next.resize(page)?;
        assert!(next.to_vec()? == vec![0; page]);
    }
    Ok(())
}

fn a_sleeping_tenant_makes_room_for_another() -> Outcome {
    let (rig, page, _pool, [first, second]) = setting(2)?;
    let (data, mut weights) = (numbers(1, page / 2), first.allocate(page / 2)?);
    rig.a.copy(&mut weights, &data)?;
    weights.sleep(Sleep::Park)?;
    let mut other = second.allocate::<u8>(page)?;
    rig.b.fill(&mut other, 9)?;
    fails(weights.wake(), ErrorCode::OutOfMemory, &["first", "budget"]);
    drop(other);
    weights.wake()?;
    assert!(weights.to_vec()? == data);
    Ok(())
}

fn map_ahead_draws_on_the_budget_and_stops_at_it() -> Outcome {
    let (_rig, page, pool, [first, _]) = setting(3)?;
    let mut buffer = first.buffer::<u8>(10 * page)?;
    buffer.set_map_ahead(5 * page)?;
    assert!(comes_about(|| buffer.physical_bytes() == 3 * page));
    buffer.resize(3 * page)?;
    assert!(buffer.to_vec()? == vec![0; 3 * page]);
    fails(buffer.resize(3 * page + 1), ErrorCode::OutOfMemory, &["budget"]);
    drop(buffer);
    assert_eq!(pool.usage().used, 0);
    Ok(())
}

fn tenants_on_many_threads_see_only_their_own_bytes() -> Outcome {
    let (rig, page, pool, _) = setting(5)?;
    let serve = |number: u32| {
        let (tenant, stream) = (pool.register(&number.to_string())?, Stream::new(&rig.ctx)?);
        let (mut sum, mut served) = (DeviceBuffer::zeroed(&stream, 8)?, 0);
        while served < 25 {
            match tenant.allocate::<u32>(page / 4 * (1 + served as usize % 2)) {
                Ok(mut buffer) => {
                    let mut words = buffer.slice_mut(..8)?;
                    rig.accumulate(&stream, (&words, &words), &mut sum)?;
                    stream.fill(&mut words, number)?;
                    rig.spin(&stream, 100)?;
                    rig.accumulate(&stream, (&words, &words), &mut sum)?;
                    served += 1;
                }
                refused => _ = fails(refused, ErrorCode::OutOfMemory, &["budget"]),
            }
        }
        assert_eq!(sum.to_vec()?, [50 * number; 8]);
        pool.unregister(tenant.name())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (1..=4).map(|number| scope.spawn(move || serve(number))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    assert!(pool.usage().used == 0 && pool.usage().peak_physical <= 5 * page);
    Ok(())
}

fn a_growth_beyond_the_card_leaves_room_for_others() -> Outcome {
    let (rig, page, _pool, [first, _]) = setting(64)?;
    fails(first.allocate::<u8>(64 * page), ErrorCode::OutOfMemory, &[]);
    DeviceBuffer::<u8>::alloc(&rig.a, 2 * page)?;
    Ok(())
}

fn a_new_buffer_does_not_wait_for_its_tenant_s_other_buffers() -> Outcome {
    let (rig, page, _pool, [first, _]) = setting(3)?;
    let mut busy = first.buffer::<u8>(2 * page)?;
    busy.resize(page)?;
    rig.warm_up()?;
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut busy, 1)?;
    busy.resize(2 * page)?;
    assert_eq!(first.allocate::<u8>(8)?.to_vec()?, [0; 8]);
    stall.assert_pending();
    Ok(())
}
