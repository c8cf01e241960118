//! Only uses of the same bytes wait for each other.

use std::thread;

use cuda_safe::prelude::*;
use cuda_safe::{ErrorCode, GraphBuilder, Part, SharedSlice, Task, VirtualMemoryPool};

use crate::harness::*;
use crate::vmm::page;

const N: usize = 1024;

pub fn tests() -> Vec<Test> {
    vec![
        case!(eighths_of_a_buffer_are_written_side_by_side),
        case!(halves_written_from_two_threads_do_not_wait_for_each_other),
        case!(overlapping_views_and_the_whole_wait_for_the_parts),
        case!(graphs_over_different_slots_of_a_pool_overlap),
        case!(a_slot_is_released_and_reused_beside_a_busy_one),
        case!(a_guard_on_a_view_concerns_its_own_elements),
        case!(owned_parts_go_to_threads_and_keep_the_memory),
        case!(chunks_cover_everything_and_bad_splits_lose_nothing),
        case!(nodes_on_different_bytes_get_no_edge),
        case!(very_many_parts_are_right_and_cost_little_memory).alone(),
    ]
}

fn eighths_of_a_buffer_are_written_side_by_side() -> Outcome {
    let rig = Rig::new()?;
    let others: Vec<_> = (0..7).map(|_| Stream::new(&rig.ctx)).collect::<Result<_, _>>()?;
    let mut x = DeviceBuffer::<u32>::zeroed(&rig.a, 8 * N)?;
    let mut eighths = x.chunks_mut(N)?;
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut eighths.next().unwrap(), 9)?;
    for (stream, mut eighth) in others.iter().zip(eighths) {
        stream.fill(&mut eighth, 1)?;
    }
    others.iter().try_for_each(Stream::synchronize)?;
    stall.assert_pending();
    assert!(x.to_vec()? == [&[9; N][..], &[1; 7 * N]].concat());
    Ok(())
}

/// Each thread writes its half of both buffers in one launch.
fn halves_written_from_two_threads_do_not_wait_for_each_other() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y, one) = (rig.filled(0, 8)?, rig.filled(0, 8)?, rig.filled(1, 4)?);
    let ((mut x0, mut x1), (mut y0, mut y1)) = (x.split_at_mut(4)?, y.split_at_mut(4)?);
    let kernel = rig.module.get_function("accumulate")?;
    // After 256 launches the sanitizer waits for every stream.
    let steps = if under_sanitizer() { 20 } else { 100 };
    let run = |stream: &Stream, zeros: &mut ViewMut<u32>, sum: &mut ViewMut<u32>| {
        (0..steps).try_for_each(|_| unsafe {
            stream.launch(&kernel, Launch::elements(4), (&mut *zeros, &one, &mut *sum, 4))
        })
    };
    run(&rig.a, &mut x0, &mut y0)?;
    let seen = held_up(&rig.a, || {
        thread::scope(|scope| {
            let other = scope.spawn(|| run(&rig.a, &mut x0, &mut y0));
            run(&rig.b, &mut y1, &mut x1).and(other.join().unwrap())?;
            run(&rig.b, &mut y1, &mut x1).and_then(|()| x1.to_vec())
        })
    })?;
    assert_eq!(seen, [2 * steps; 4]);
    assert_eq!(x.to_vec()?, [[0; 4], [2 * steps; 4]].concat());
    assert_eq!(y.to_vec()?, [[2 * steps; 4], [0; 4]].concat());
    Ok(())
}

fn overlapping_views_and_the_whole_wait_for_the_parts() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y, mut z) = (rig.filled(0, 8)?, rig.filled(0, 2)?, rig.filled(0, 8)?);
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x.slice_mut(2..5)?, 1)?;
    rig.b.copy(&mut y, &x.slice(4..6)?)?;
    rig.c.fill(&mut x.slice_mut(5..)?, 2)?;
    rig.b.copy(&mut z, &x)?;
    rig.c.fill(&mut x, 3)?;
    stall.assert_pending();
    assert_eq!([y.to_vec()?, z.to_vec()?].concat(), [1, 0, 0, 0, 1, 1, 1, 2, 2, 2]);
    assert_eq!(x.to_vec()?, [3; 8]);
    Ok(())
}

fn pool_of(rig: &Rig, pages: usize) -> Outcome<(usize, VirtualMemoryPool)> {
    let (page, mut pool) = (page(rig)?, VirtualMemoryPool::new(&rig.ctx, 1 << 32)?);
    pool.back(0, pages * page)?;
    Ok((page, pool))
}

fn graphs_over_different_slots_of_a_pool_overlap() -> Outcome {
    let rig = Rig::new()?;
    let (page, mut pool) = pool_of(&rig, 2)?;
    let mut fill = |at, value: u32| {
        rig.a.capture(|s| s.fill(&mut pool.view_mut(at, 64)?, value))?.instantiate()
    };
    let (first, second, first_again) = (fill(0, 1)?, fill(page, 2)?, fill(32, 3)?);
    let stall = rig.stall(&rig.a)?;
    rig.a.replay(&first)?;
    rig.b.replay(&second)?;
    rig.c.replay(&first_again)?;
    assert_eq!(pool.view::<u32>(page, 64)?.to_vec()?, [2; 16]);
    stall.assert_pending();
    assert_eq!(pool.view::<u32>(28, 8)?.to_vec()?, [1, 3]);
    Ok(())
}

fn a_slot_is_released_and_reused_beside_a_busy_one() -> Outcome {
    let rig = Rig::new()?;
    let (page, mut pool) = pool_of(&rig, 40)?;
    Ok(held_up(&rig.a, || {
        for slot in 0..40 {
            rig.a.fill(&mut pool.view_mut(slot * page, 4)?, 1_u8)?;
            pool.release(slot * page, page)?;
        }
        for slot in 100..200 {
            pool.back(slot * page, page)?;
            pool.view_mut(slot * page, 4)?.fill(2_u8)?;
            pool.release(slot * page, page)?;
        }
        assert!(pool.usage().physical_bytes <= 44 * page, "{:?}", pool.usage());
        Ok(())
    })?)
}

fn a_guard_on_a_view_concerns_its_own_elements() -> Outcome {
    let rig = Rig::new()?;
    let (x, mut host) = (rig.filled(7, N)?, PinnedBuffer::zeroed(&rig.ctx, 2 * N)?);
    let mut onto_front = cuda_safe::CopyBatch::new();
    let (mut front, mut back) = host.split_at_mut(N)?;
    onto_front.push(&mut front.slice_mut(N - 1..)?, &x.slice(..1)?)?;
    let stall = rig.stall(&rig.a)?;
    let mut guard = front.write()?;
    rig.a.copy(&mut back, &x)?;
    fails(rig.b.copy_batch(&onto_front), ErrorCode::IllegalState, &["guard"]);
    guard.fill(1);
    drop(guard);
    assert!(*front.read()? == [1; N]);
    stall.assert_pending();
    assert!(*back.read()? == [7; N]);
    fails(x.as_view().read(), ErrorCode::NotSupported, &["pinned", "to_vec"]);
    Ok(())
}

fn owned_parts_go_to_threads_and_keep_the_memory() -> Outcome {
    needs_driver(11, 3)?;
    let rig = Rig::new()?;
    let mut weights: Part<u32> = rig.filled(3, 4 * N)?.into_part();
    let outputs = weights.split_off(N)?.into_chunks(N)?;
    let weights: SharedSlice<u32> = weights.into_shared();
    let threads: Vec<_> = (outputs.zip([&rig.a, &rig.b, &rig.c]))
        .map(|(mut output, stream)| {
            let (weights, stream) = (weights.clone(), stream.clone());
            thread::spawn(move || {
                stream.fill(&mut output, 0)?;
                stream.copy(&mut output.slice_mut(1..)?, &weights.into_slice(1..)?).map(|()| output)
            })
        })
        .collect();
    drop(weights);
    for thread in threads {
        let output = thread.join().unwrap()?;
        assert!(output.to_vec()? == [&[0], &[3; N - 1][..]].concat());
        assert_eq!(rig.ctx.pool_usage()?.used, 16 * N);
    }
    rig.ctx.synchronize()?;
    assert_eq!(rig.ctx.pool_usage()?.used, 0);
    Ok(())
}

fn chunks_cover_everything_and_bad_splits_lose_nothing() -> Outcome {
    let mut x = Rig::new()?.filled(5, 7)?;
    let lengths = |chunks: cuda_safe::ChunksMut<u32>| chunks.map(|c| c.len()).collect::<Vec<_>>();
    assert_eq!(x.chunks_mut(3)?.len(), 3);
    assert_eq!(lengths(x.chunks_mut(3)?), [3, 3, 1]);
    assert_eq!(lengths(x.chunks_mut(usize::MAX)?), [7]);
    assert_eq!(x.slice_mut(..0)?.chunks_mut(1)?.count(), 0);
    fails(x.chunks_mut(0), ErrorCode::InvalidValue, &["0 elements"]);
    let mut part = x.into_part().into_chunks(0).unwrap_err().into_inner();
    fails(part.split_off(8), ErrorCode::InvalidValue, &["8", "7"]);
    assert_eq!((part.split_off(7)?.len(), part.to_vec()?), (0, vec![5; 7]));
    Ok(())
}

fn nodes_on_different_bytes_get_no_edge() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut graph) = (rig.filled(0, 8)?, GraphBuilder::new(&rig.ctx)?);
    let mut fill = |bytes, value| graph.add(Task::fill(&mut x.slice_mut(bytes)?, value)?, &[]);
    let [front, back, middle] = [fill(0..4, 1)?, fill(4..8, 2)?, fill(3..4, 3)?];
    let graph = graph.build();
    assert_eq!((graph.dependencies(back)?, graph.dependencies(middle)?), (vec![], vec![front]));
    let mut exec = graph.instantiate()?;
    let across = Task::fill(&mut x.slice_mut(2..6)?, 4)?;
    fails(exec.set(back, across), ErrorCode::InvalidValue, &["race"]);
    rig.a.replay(&exec)?;
    assert_eq!(x.to_vec()?, [1, 1, 1, 3, 2, 2, 2, 2]);
    Ok(())
}

fn very_many_parts_are_right_and_cost_little_memory() -> Outcome {
    let (rig, len) = (Rig::new()?, if under_sanitizer() { 2_000 } else { 50_000 });
    let (mut x, streams) = (rig.filled(0, len)?, [&rig.a, &rig.b, &rig.c]);
    let before = heap_bytes();
    for (index, mut word) in x.chunks_mut(1)?.enumerate() {
        streams[index % 3].fill(&mut word, index as u32)?;
        if index % 100 == 0 {
            rig.ctx.synchronize()?;
        }
    }
    assert!(heap_bytes() < before + MIB, "{} bytes more", heap_bytes() - before);
    assert!(x.to_vec()?.into_iter().eq(0..len as u32));
    Ok(())
}
