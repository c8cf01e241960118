//! The ordering core: each test sets up a race, and shows that it isn't one.

use std::sync::Barrier;
use std::{mem, thread};

use cuda_safe::prelude::*;
use cuda_safe::{CopyBatch, ErrorCode, copy};
use cuda_safe_sim::calls_to;

use crate::harness::*;

const N: usize = 4096;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_guard_waits_for_a_stalled_download),
        case!(a_write_guard_waits_for_a_stalled_upload),
        case!(a_copy_is_done_with_a_slice_of_pinned_memory),
        case!(other_streams_and_blocking_copies_see_a_stalled_write),
        case!(a_write_waits_for_every_reader),
        case!(memory_that_has_settled_on_a_stream_still_orders_the_next),
        case!(readers_do_not_wait_for_each_other),
        case!(a_blocking_copy_waits_for_its_own_buffer_only),
        case!(dropped_memory_is_not_reused_under_another_stream),
        case!(a_dropped_stream_still_orders_its_work),
        case!(a_forgotten_guard_frees_nothing_early),
        case!(two_halves_go_into_one_launch),
        case!(opposite_orders_on_two_threads_do_not_deadlock),
        case!(stored_pointers_are_ordered_when_declared),
        case!(one_stream_costs_no_heap_allocation),
        case!(one_stream_costs_no_event).simulated(|sim| sim),
        case!(a_pipeline_does_not_wait_for_later_work),
        case!(short_lived_readers_do_not_pile_up).simulated(|sim| sim),
    ]
}

fn a_guard_waits_for_a_stalled_download() -> Outcome {
    let rig = Rig::new()?;
    let (device, mut pinned) = (rig.filled(7, N)?, PinnedBuffer::zeroed(&rig.ctx, N)?);
    let stall = rig.stall(&rig.a)?;
    rig.a.copy(&mut pinned, &device)?;
    stall.assert_pending();
    assert!(*pinned.read()? == [7; N]);
    Ok(())
}

fn a_write_guard_waits_for_a_stalled_upload() -> Outcome {
    let rig = Rig::new()?;
    let (mut device, mut pinned) =
        (rig.filled(0, N)?, PinnedBuffer::from_slice(&rig.ctx, &[1; N])?);
    let stall = rig.stall(&rig.a)?;
    rig.a.copy(&mut device, &pinned)?;
    stall.assert_pending();
    pinned.write()?.fill(2);
    assert!(device.to_vec()? == [1; N]);
    Ok(())
}

fn a_copy_is_done_with_a_slice_of_pinned_memory() -> Outcome {
    let rig = Rig::new()?;
    let (mut device, mut pinned) =
        (rig.filled(0, N)?, PinnedBuffer::from_slice(&rig.ctx, &[1; N])?);
    let mut guard = pinned.write()?;
    rig.stall(&rig.a)?.assert_pending();
    rig.a.copy(&mut device, &*guard)?;
    guard.fill(2);
    rig.stall(&rig.b)?.assert_pending();
    rig.b.copy(&mut *guard, &device)?;
    assert!(*guard == [1; N]);
    Ok(())
}

fn other_streams_and_blocking_copies_see_a_stalled_write() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y, mut host) = (rig.filled(0, N)?, rig.filled(0, N)?, [0; N]);
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x, 1)?;
    rig.affine(&rig.b, &x, &mut y, (5, 0))?;
    stall.assert_pending();
    assert!(y.to_vec()? == [5; N]);

    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x, 2)?;
    stall.assert_pending();
    copy::copy_dtoh(&mut host, &x)?;
    assert!(host == [2; N]);

    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x, 3)?;
    stall.assert_pending();
    copy::copy_dtod(&mut y, &x)?;
    assert!(stall.has_ended() && y.to_vec()? == [3; N]);
    Ok(())
}

fn a_write_waits_for_every_reader() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut on_a, mut on_b) = (rig.filled(1, N)?, rig.filled(0, N)?, rig.filled(0, N)?);
    let stalls = [rig.stall(&rig.a)?, rig.stall(&rig.b)?];
    rig.spin(&rig.b, 20_000)?;
    rig.a.copy(&mut on_a, &x)?;
    rig.b.copy(&mut on_b, &x)?;
    rig.c.fill(&mut x, 2)?;
    stalls.iter().for_each(Stall::assert_pending);
    assert!(x.to_vec()? == [2; N] && on_a.to_vec()? == [1; N] && on_b.to_vec()? == [1; N]);
    Ok(())
}

fn memory_that_has_settled_on_a_stream_still_orders_the_next() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y, mut z) = (rig.filled(1, N)?, rig.filled(0, N)?, rig.filled(0, N)?);
    // Enough uses for the marks that follow a hand-over to end.
    (0..300).try_for_each(|_| rig.affine(&rig.b, &x, &mut y, (1, 0)))?;
    rig.b.synchronize()?;
    let stall = rig.stall(&rig.b)?;
    rig.affine(&rig.b, &x, &mut y, (2, 0))?;
    rig.affine(&rig.c, &x, &mut z, (3, 0))?;
    rig.a.fill(&mut x, 9)?;
    stall.assert_pending();
    assert!(x.to_vec()? == [9; N] && y.to_vec()? == [2; N] && z.to_vec()? == [3; N]);
    Ok(())
}

fn readers_do_not_wait_for_each_other() -> Outcome {
    let rig = Rig::new()?;
    let (x, mut on_a, mut on_b) = (rig.filled(1, N)?, rig.filled(0, N)?, rig.filled(0, N)?);
    let stall = rig.stall(&rig.a)?;
    rig.affine(&rig.a, &x, &mut on_a, (2, 0))?;
    rig.affine(&rig.b, &x, &mut on_b, (3, 0))?;
    assert!(on_b.to_vec()? == [3; N]);
    stall.assert_pending();
    Ok(())
}

fn a_blocking_copy_waits_for_its_own_buffer_only() -> Outcome {
    let rig = Rig::new()?;
    let mut x = rig.filled(1, N)?;
    let stall = rig.stall(&rig.a)?;
    copy::copy_htod(&mut x, &[2; N])?;
    assert!(x.to_vec()? == [2; N]);
    stall.assert_pending();
    Ok(())
}

fn dropped_memory_is_not_reused_under_another_stream() -> Outcome {
    let rig = Rig::new()?;
    let (x, mut y) = (rig.filled(1, N)?, rig.filled(0, N)?);
    let stall = rig.stall(&rig.b)?;
    rig.b.copy(&mut y, &x)?;
    drop(x);
    let mut again = DeviceBuffer::alloc(&rig.a, N)?;
    rig.a.fill(&mut again, 2)?;
    stall.assert_pending();
    assert!(again.to_vec()? == [2; N] && y.to_vec()? == [1; N]);
    Ok(())
}

fn a_dropped_stream_still_orders_its_work() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, stream) = (rig.filled(0, N)?, Stream::new(&rig.ctx)?);
    let stall = rig.stall(&stream)?;
    stream.fill(&mut x, 1)?;
    drop(stream);
    stall.assert_outlives_its_stream();
    assert!(x.to_vec()? == [1; N]);
    Ok(())
}

fn a_forgotten_guard_frees_nothing_early() -> Outcome {
    let rig = Rig::new()?;
    let (mut device, mut pinned) =
        (rig.filled(0, N)?, PinnedBuffer::from_slice(&rig.ctx, &[1; N])?);
    mem::forget(pinned.write()?);
    fails(rig.a.copy(&mut device, &pinned), ErrorCode::IllegalState, &["guard"]);
    mem::forget(pinned.read()?);
    fails(rig.a.copy(&mut pinned, &device), ErrorCode::IllegalState, &["guard"]);
    let stall = rig.stall(&rig.a)?;
    rig.a.copy(&mut device, &pinned)?;
    drop(pinned);
    let _next = PinnedBuffer::from_slice(&rig.ctx, &[2_u32; N])?;
    stall.assert_pending();
    assert!(device.to_vec()? == [1; N]);
    Ok(())
}

fn two_halves_go_into_one_launch() -> Outcome {
    let rig = Rig::new()?;
    let mut buffer = rig.filled(2, 6)?;
    let (front, mut back) = buffer.split_at_mut(3)?;
    rig.affine(&rig.b, &front, &mut back, (5, 1))?;
    assert_eq!(buffer.to_vec()?, [2, 2, 2, 11, 11, 11]);
    Ok(())
}

/// Each thread writes what the other reads, which only stored work can. After the first copy the
/// two buffers are equal for good, unless two copies ever ran at once.
fn opposite_orders_on_two_threads_do_not_deadlock() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y, start) = (rig.filled(1, N)?, rig.filled(2, N)?, Barrier::new(2));
    let (mut x_from_y, mut y_from_x) = (CopyBatch::new(), CopyBatch::new());
    x_from_y.push(&mut x, &y).and(y_from_x.push(&mut y, &x))?;
    for _ in 0..if under_sanitizer() { 2 } else { 20 } {
        x.fill(1).and(y.fill(2))?;
        let run = |stream: &Stream, batch| {
            start.wait();
            (0..50).try_for_each(|_| stream.copy_batch(batch))
        };
        thread::scope(|scope| {
            let other = scope.spawn(|| run(&rig.a, &x_from_y));
            run(&rig.b, &y_from_x).and(other.join().unwrap())
        })?;
        let x = x.to_vec()?;
        assert!(x == y.to_vec()? && x == [x[0]; N]);
    }
    Ok(())
}

fn stored_pointers_are_ordered_when_declared() -> Outcome {
    let rig = Rig::new()?;
    let (mut target, mut out) = (rig.filled(0, 1)?, rig.filled(0, 1)?);
    let table = DeviceBuffer::from_slice(&rig.b, &[target.as_raw()])?;
    let follow = rig.module.get_function("follow")?;
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut target, 8)?;
    unsafe {
        rig.b.launch(&follow, Launch::new(1, 1).uses(&[Use::read(&target)]), (&table, &mut out))
    }?;
    stall.assert_pending();
    assert_eq!(out.to_vec()?, [8]);
    Ok(())
}

fn one_stream_costs_no_heap_allocation() -> Outcome {
    needs(!on_simulator(), "a driver that doesn't share our heap")?;
    let rig = Rig::new()?;
    let (mut x, mut y) = (DeviceBuffer::zeroed(&rig.a, N)?, DeviceBuffer::zeroed(&rig.a, N)?);
    let mut round = || {
        rig.affine(&rig.a, &x, &mut y, (1, 1)).unwrap();
        rig.a.copy(&mut x, &y).unwrap();
        rig.a.fill(&mut y, 0).unwrap();
        (0..100).for_each(|at| rig.a.fill(&mut y.slice_mut(at..=at).unwrap(), 0).unwrap());
    };
    round();
    assert_eq!(allocations_during(|| (0..100).for_each(|_| round())), 0);
    Ok(())
}

fn one_stream_costs_no_event() -> Outcome {
    let rig = Rig::new()?;
    for _ in 0..100 {
        let (x, mut y) = (rig.filled(1, N)?, DeviceBuffer::zeroed(&rig.a, N)?);
        rig.affine(&rig.a, &x, &mut y, (1, 1))?;
        rig.affine(&rig.a, &x.slice(5..)?, &mut y.slice_mut(..9)?, (1, 1))?;
        drop(DeviceBuffer::<u8>::alloc(&rig.a, 64 * MIB)?);
    }
    assert_eq!(["cuEventCreate", "cuEventRecord", "cuStreamWaitEvent"].map(calls_to), [0; 3]);
    Ok(())
}

fn a_pipeline_does_not_wait_for_later_work() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y) = (rig.filled(0, N)?, PinnedBuffer::zeroed(&rig.ctx, N)?);
    rig.b.fill(&mut x, 1)?;
    rig.a.fill(&mut x, 2)?;
    let stall = rig.stall(&rig.a)?;
    rig.b.copy(&mut y, &x)?;
    assert!(*y.read()? == [2; N]);
    stall.assert_pending();
    Ok(())
}

fn short_lived_readers_do_not_pile_up() -> Outcome {
    let rig = Rig::new()?;
    let weights = rig.filled(1, 4)?;
    for _ in 0..1000 {
        Stream::new(&rig.ctx)?.copy(&mut [0; 4], &weights)?;
    }
    let alive = calls_to("cuStreamCreateWithPriority") - calls_to("cuStreamDestroy_v2");
    assert!(alive < 64, "{alive} streams are alive");
    Ok(())
}
