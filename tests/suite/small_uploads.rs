//! Uploads of small slices, which don't wait for their stream.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use cuda_safe::copy::copy_htod;
use cuda_safe::prelude::*;
use cuda_safe::{ErrorCode, Staging};

use crate::failures::sweep;
use crate::harness::*;

/// Words in the largest of them.
const MOST: usize = Staging::MAX_QUEUED_UPLOAD / 4;

pub fn tests() -> Vec<Test> {
    vec![
        case!(they_take_their_bytes_and_do_not_wait),
        case!(a_pinned_slice_is_free_on_return_too),
        case!(they_are_ordered_with_other_streams_and_outlive_their_own),
        case!(larger_ones_and_blocking_calls_still_wait),
        case!(a_host_far_ahead_waits_for_its_own_stream_alone).alone(),
        case!(one_does_not_wait_for_pinned_memory_that_others_have_dropped),
        case!(a_loop_of_them_costs_no_event).counted(),
        case!(a_loop_of_them_costs_no_heap_allocation),
        case!(threads_that_share_a_stream_keep_their_own_bytes),
        case!(one_is_refused_in_a_capture_and_ruins_no_other),
        case!(any_call_can_fail_without_a_wrong_result).simulated(|sim| sim).leaking(),
    ]
}

fn they_take_their_bytes_and_do_not_wait() -> Outcome {
    let rig = Rig::new()?;
    let lens = [1, 3, 1000, MOST, 17, MOST - 1, MOST, MOST, 5000];
    let mut tile = rig.filled(0, 6)?;
    let buffers = held_up(&rig.a, || {
        rig.a.copy_2d(&mut tile, 3, &[1, 2, 8, 8, 3, 4], 4, (2, 2))?;
        let upload = |len| {
            let mut words = numbers(len as u64, len);
            let buffer = DeviceBuffer::from_slice(&rig.a, &words);
            words.fill(0);
            buffer
        };
        lens.map(upload).into_iter().collect::<CudaResult<Vec<_>>>()
    })?;
    for (buffer, len) in buffers.iter().zip(lens) {
        assert!(buffer.to_vec()? == numbers(len as u64, len));
    }
    assert_eq!(tile.to_vec()?, [1, 2, 0, 3, 4, 0]);
    Ok(settle(&rig.a)?)
}

/// The driver would read such a slice only when the stream gets there.
fn a_pinned_slice_is_free_on_return_too() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut pinned) = (rig.filled(0, 100)?, PinnedBuffer::from_slice(&rig.ctx, &[1; 100])?);
    let (mut slice, stall) = (pinned.write()?, rig.stall(&rig.a)?);
    rig.a.copy(&mut x, &slice[..])?;
    slice.fill(2);
    stall.assert_pending();
    assert_eq!(x.to_vec()?, [1; 100]);
    Ok(())
}

fn they_are_ordered_with_other_streams_and_outlive_their_own() -> Outcome {
    let rig = Rig::new()?;
    let [mut x, mut before, mut after, mut other] = [1; 4].map(|one| rig.filled(one, 50).unwrap());
    let (brief, stall) = (Stream::new(&rig.ctx)?, rig.stall(&rig.b)?);
    rig.b.copy(&mut before, &x)?;
    brief.copy(&mut x, &[2; 50])?;
    rig.c.copy(&mut after, &x)?;
    stall.assert_pending();
    drop(brief);
    // This would overwrite the dropped stream's bytes, if it were given them.
    Stream::new(&rig.ctx)?.copy(&mut other, &[3; 50])?;
    assert_eq!([before.to_vec()?, after.to_vec()?, other.to_vec()?], [[1; 50], [2; 50], [3; 50]]);
    Ok(())
}

fn larger_ones_and_blocking_calls_still_wait() -> Outcome {
    let rig = Rig::new()?;
    let mut x = rig.filled(0, MOST + 1)?;
    let stall = rig.stall(&rig.a)?;
    rig.a.copy(&mut x, &vec![1; MOST + 1])?;
    assert!(stall.has_ended() && rig.a.is_idle()?);

    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x, 2)?;
    stall.assert_pending();
    copy_htod(&mut x.slice_mut(..2)?, &[3, 4])?;
    assert!(stall.has_ended());
    let mut seen = [0_u32; 3];
    rig.ctx.with_current(|| {
        raw!(cuMemcpyDtoHAsync_v2(seen.as_mut_ptr().cast(), x.as_raw(), 12, rig.b.as_raw()))
    })??;
    rig.b.synchronize()?;
    assert_eq!(seen, [3, 4, 2]);
    Ok(())
}

fn a_host_far_ahead_waits_for_its_own_stream_alone() -> Outcome {
    const UPLOADS: usize = 200;
    let (rig, done) = (Rig::new()?, AtomicUsize::new(0));
    let (mut x, words) = (rig.filled(0, UPLOADS * MOST)?, numbers(1, UPLOADS * MOST));
    rig.ctx.trim()?;
    let (before, gate) = (heap_bytes(), Gate::close(&rig.a)?);
    thread::scope(|scope| {
        let producer = scope.spawn(|| {
            x.chunks_mut(MOST)?.zip(words.chunks(MOST)).try_for_each(|(mut to, from)| {
                rig.a.copy(&mut to, from).map(|()| _ = done.fetch_add(1, SeqCst))
            })
        });
        // That is 3 MiB.
        assert!(comes_about(|| done.load(SeqCst) >= 48));
        thread::sleep(Duration::from_millis(50));
        assert_eq!(done.load(SeqCst), 48);
        // The simulator keeps a copy of them on our heap.
        assert_eq!((heap_bytes() - before) / MIB, if on_simulator() { 6 } else { 3 });
        DeviceBuffer::from_slice(&rig.b, &[5_u32; 9])?;
        drop(gate);
        producer.join().unwrap()
    })?;
    assert!(x.to_vec()? == words);
    settle(&rig.a)?;
    rig.b.synchronize().and_then(|()| rig.ctx.trim())?;
    let left = heap_bytes().saturating_sub(before);
    assert!(left < 128 << 10, "{left} bytes are left, which is a whole block");
    Ok(())
}

fn a_loop_of_them_costs_no_event() -> Outcome {
    let rig = Rig::new()?;
    let mut x = rig.filled(0, 16)?;
    let mut uploads = || (0..100).try_for_each(|step| rig.a.copy(&mut x, &[step; 16]));
    uploads()?;
    assert_eq!(questions_during(&mut uploads)?, 0);
    assert_eq!(x.to_vec()?, [99; 16]);
    Ok(())
}

fn a_loop_of_them_costs_no_heap_allocation() -> Outcome {
    needs(!on_simulator(), "a driver that doesn't share our heap")?;
    let rig = Rig::new()?;
    let mut x = rig.filled(0, 16)?;
    let mut uploads = || (0..100).for_each(|step| rig.a.copy(&mut x, &[step; 16]).unwrap());
    // A new stream's first operations may each make an event, if the GPU is behind.
    uploads();
    assert_eq!(allocations_during(uploads), 0);
    assert_eq!(x.to_vec()?, [99; 16]);
    Ok(())
}

fn threads_that_share_a_stream_keep_their_own_bytes() -> Outcome {
    let rig = Rig::new()?;
    let serve = |seed| {
        let words = numbers(seed, 300 * 1001);
        let mut x = DeviceBuffer::alloc(&rig.a, words.len())?;
        for (mut to, from) in x.chunks_mut(1001)?.zip(words.chunks(1001)) {
            rig.a.copy(&mut to, from)?;
        }
        assert!(x.to_vec()? == words);
        CudaResult::Ok(())
    };
    rig.stall(&rig.a)?;
    Ok(thread::scope(|scope| {
        let threads: Vec<_> = (0..6).map(|seed| scope.spawn(move || serve(seed))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?)
}

fn one_is_refused_in_a_capture_and_ruins_no_other() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y, words) = (rig.filled(0, 4)?, rig.filled(0, MOST)?, numbers(2, MOST));
    let graph = rig.a.capture(|a| {
        fails(a.copy(&mut x, &[1; 4]), ErrorCode::StreamCaptureUnsupported, &["plain slice"]);
        a.fill(&mut x, 2)?;
        let beside = || (0..80).try_for_each(|_| rig.b.copy(&mut y, &words));
        thread::scope(|scope| scope.spawn(beside).join().unwrap())
    })?;
    rig.a.replay(&graph.instantiate()?)?;
    assert!(x.to_vec()? == [2; 4] && y.to_vec()? == words);
    Ok(())
}

fn any_call_can_fail_without_a_wrong_result() -> Outcome {
    let words = numbers(3, 5 * MOST);
    sweep(|| {
        let stream = Stream::new(&Context::primary(&Device::get(0)?)?)?;
        let mut x = DeviceBuffer::alloc(&stream, words.len())?;
        for (mut to, from) in x.chunks_mut(MOST)?.zip(words.chunks(MOST)) {
            stream.copy(&mut to, from).or_else(|_| stream.copy(&mut to, from))?;
        }
        assert!(x.to_vec()? == words);
        Ok(())
    })
}

fn one_does_not_wait_for_pinned_memory_that_others_have_dropped() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y) = (rig.filled(0, 1)?, rig.filled(0, 1)?);
    // More than the dropped memory beyond which a pinned allocation waits.
    let large = PinnedBuffer::<u32>::alloc(&rig.ctx, 520 * MIB / 4)?;
    let (fresh, gate) = (Stream::new(&rig.ctx)?, Gate::close(&rig.a)?);
    rig.a.copy(&mut x, &large.slice(..1)?)?;
    drop(large);
    fresh.copy(&mut y, &[7])?;
    assert!(!rig.a.is_idle()?);
    drop(gate);
    assert_eq!(y.to_vec()?, [7]);
    Ok(settle(&rig.a)?)
}
