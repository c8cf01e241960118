//! A wait is for the use, not for what was queued after it, and costs the same however much else
//! there is.

use cuda_safe::ErrorCode;
use cuda_safe::prelude::*;

use crate::harness::*;

const N: usize = 1024;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_result_can_be_read_while_a_later_closure_waits_for_the_reader),
        case!(a_result_can_be_read_while_its_stream_waits_for_another),
        case!(a_result_that_had_ended_is_read_at_once_the_first_time),
        case!(a_result_that_the_context_waited_for_is_read_at_once),
        case!(new_buffers_are_read_behind_later_work),
        case!(long_steps_are_read_behind_the_next),
        case!(a_result_that_was_read_before_is_marked_late_in_a_long_step),
        case!(an_empty_buffer_still_orders_the_work_that_declares_it),
        case!(launching_from_many_streams_in_turn_asks_the_driver_nothing).counted(),
        case!(an_allocation_does_not_ask_about_each_dropped_graph).counted(),
        case!(a_copy_that_cannot_be_waited_for_is_an_error_and_leaves_the_slice).counted(),
        case!(a_driver_that_refuses_everything_gives_errors_and_loses_nothing).simulated(|sim| sim),
        case!(a_wait_that_failed_is_made_by_the_next_use).simulated(|sim| sim),
    ]
}

fn a_result_can_be_read_while_a_later_closure_waits_for_the_reader() -> Outcome {
    let rig = Rig::new()?;
    let mut x = DeviceBuffer::alloc(&rig.a, N)?;
    rig.a.fill(&mut x, 4_u32)?;
    assert!(held_up(&rig.a, || x.to_vec())? == [4; N]);
    Ok(())
}

fn a_result_can_be_read_while_its_stream_waits_for_another() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y, event) = (rig.filled(0, N)?, rig.filled(0, N)?, Event::new(&rig.ctx)?);
    let (mut z, mut slow) = (rig.filled(0, N)?, rig.filled(0, N)?);
    (0..20).try_for_each(|_| rig.a.fill(&mut x, 0).and(rig.b.fill(&mut y, 0)))?;
    let seen = held_up(&rig.c, || {
        rig.c.fill(&mut slow, 3).and(rig.c.record(&event))?;
        rig.a.fill(&mut x, 1).and(rig.a.wait(&event))?;
        rig.b.fill(&mut y, 2).and(rig.b.copy(&mut z, &slow))?;
        Ok([x.to_vec()?, y.to_vec()?])
    })?;
    assert!(seen == [[1; N], [2; N]] && z.to_vec()? == [3; N]);
    Ok(())
}

fn a_result_that_had_ended_is_read_at_once_the_first_time() -> Outcome {
    let rig = Rig::new()?;
    let mut x = DeviceBuffer::alloc(&rig.a, N)?;
    rig.a.fill(&mut x, 4_u32)?;
    // The library doesn't see this wait.
    raw!(cuStreamSynchronize(rig.a.as_raw()))?;
    let stall = rig.stall(&rig.a)?;
    assert!(x.to_vec()? == [4; N]);
    stall.assert_pending();
    Ok(())
}

fn a_result_that_the_context_waited_for_is_read_at_once() -> Outcome {
    let rig = Rig::new()?;
    let mut x = DeviceBuffer::alloc(&rig.a, N)?;
    (0..50).try_for_each(|value| rig.a.fill(&mut x, value))?;
    rig.ctx.synchronize()?;
    let stall = rig.stall(&rig.a)?;
    assert!(x.to_vec()? == [49; N]);
    stall.assert_pending();
    Ok(())
}

/// From the context's first hand-over on, even on a stream that is new.
fn new_buffers_are_read_behind_later_work() -> Outcome {
    let rig = Rig::new()?;
    DeviceBuffer::<u32>::zeroed(&rig.a, N)?.to_vec()?;
    for stream in [&rig.a, &rig.a, &rig.a, &Stream::new(&rig.ctx)?] {
        let (mut x, mut y) = (DeviceBuffer::alloc(stream, N)?, DeviceBuffer::alloc(&rig.b, N)?);
        stream.fill(&mut x, 4)?;
        let stall = rig.stall(stream)?;
        rig.affine(&rig.b, &x, &mut y, (2, 0))?;
        assert!(x.to_vec()? == [4; N] && y.to_vec()? == [8; N]);
        stall.assert_pending();
        stream.synchronize()?;
    }
    Ok(())
}

fn long_steps_are_read_behind_the_next() -> Outcome {
    let rig = Rig::new()?;
    let step = |value| {
        let (stall, mut x) = (rig.stall(&rig.a)?, DeviceBuffer::<u32>::alloc(&rig.a, N)?);
        (0..100).try_for_each(|_| rig.a.fill(&mut x, value)).map(|()| (stall, x))
    };
    let (_, mut last) = step(0)?;
    for value in 1..5 {
        let (stall, next) = step(value)?;
        assert!(last.to_vec()? == [value - 1; N]);
        // The first step had no event after it, and the wait for it took the second's.
        if value > 2 {
            stall.assert_pending();
        }
        last = next;
    }
    Ok(())
}

fn a_result_that_was_read_before_is_marked_late_in_a_long_step() -> Outcome {
    let rig = Rig::new()?;
    let (mut other, mut out) = (rig.filled(0, N)?, rig.filled(0, N)?);
    for value in 0..3 {
        rig.spin(&rig.a, 5_000)?;
        (0..40).try_for_each(|_| rig.a.fill(&mut other, 0))?;
        rig.a.fill(&mut out, value)?;
        let stall = rig.stall(&rig.a)?;
        assert!(out.to_vec()? == [value; N]);
        assert!(value == 0 || !stall.has_ended());
    }
    Ok(())
}

fn an_empty_buffer_still_orders_the_work_that_declares_it() -> Outcome {
    let rig = Rig::new()?;
    let (mut state, stall) = (rig.filled(0, 0)?, rig.stall(&rig.a)?);
    for stream in [&rig.a, &rig.b] {
        unsafe { stream.enqueue(&[Use::write(&mut state)], |_| ()) }?;
    }
    rig.b.synchronize()?;
    assert!(stall.has_ended());
    Ok(())
}

fn launching_from_many_streams_in_turn_asks_the_driver_nothing() -> Outcome {
    let (rig, mut lanes) = (Rig::new()?, Vec::new());
    let (x, y) = (rig.filled(1, 4)?, rig.filled(2, 4)?);
    for _ in 0..100 {
        let stream = Stream::new(&rig.ctx)?;
        lanes.push((DeviceBuffer::zeroed(&stream, 4)?, stream));
    }
    let mut rounds = |count| {
        (0..count).try_for_each(|_| {
            lanes.iter_mut().try_for_each(|(sum, stream)| rig.accumulate(stream, (&x, &y), sum))
        })
    };
    rounds(20)?;
    assert_eq!(questions_during(|| rounds(10))?, 0);
    assert_eq!(lanes[99].0.to_vec()?, [90; 4]);
    Ok(())
}

fn an_allocation_does_not_ask_about_each_dropped_graph() -> Outcome {
    let rig = Rig::new()?;
    let graph = rig.a.capture(|s| rig.spin(s, 1))?;
    let (execs, held) = ((0..200).map(|_| graph.instantiate()), Event::new(&rig.ctx)?);
    let streams: Vec<_> = (0..20).map(|_| Stream::new(&rig.ctx)).collect::<Result<_, _>>()?;
    let execs: Vec<_> = execs.collect::<Result<_, _>>()?;
    let gate = Gate::close(&rig.c)?;
    rig.c.record(&held)?;
    for (exec, stream) in execs.into_iter().zip(streams.iter().cycle()) {
        stream.wait(&held).and_then(|()| stream.replay(&exec))?;
    }
    let allocate =
        || (1..=100).try_for_each(|len| DeviceBuffer::<u8>::alloc(&rig.a, len).map(drop));
    let asked = questions_during(allocate)?;
    assert!(asked <= 100 * 5 && Census::take().executables == 200, "{asked} questions");
    drop(gate);
    rig.ctx.synchronize()?;
    assert_eq!(Census::take().executables, 0);
    Ok(())
}

fn a_copy_that_cannot_be_waited_for_is_an_error_and_leaves_the_slice() -> Outcome {
    let rig = Rig::new()?;
    let (x, mut host) = (rig.filled(7, N)?, PinnedBuffer::from_slice(&rig.ctx, &[1; N])?);
    let mut slice = host.write()?;
    refuse_waits(true);
    let outcome = rig.a.copy(&mut *slice, &x);
    refuse_waits(false);
    fails(outcome, ErrorCode::Unknown, &["cuStreamSynchronize"]);
    rig.ctx.synchronize()?;
    assert!(*slice == [1; N] && x.to_vec()? == [7; N]);
    Ok(())
}

fn a_driver_that_refuses_everything_gives_errors_and_loses_nothing() -> Outcome {
    let rig = Rig::new()?;
    let mut x = rig.filled(0, N)?;
    rig.a.fill(&mut x, 5)?;
    cuda_safe_sim::fail_from(0, cuda_safe::sys::CUresult::CUDA_ERROR_UNKNOWN);
    fails(x.to_vec(), ErrorCode::Unknown, &[]);
    fails(rig.a.copy(&mut x, &[0; N]), ErrorCode::Unknown, &[]);
    cuda_safe_sim::clear_failures();
    assert!(x.to_vec()? == [5; N]);
    Ok(())
}

fn a_wait_that_failed_is_made_by_the_next_use() -> Outcome {
    let rig = Rig::new()?;
    let mut x = rig.filled(0, N)?;
    rig.a.fill(&mut x, 1)?;
    cuda_safe_sim::fail_next("cuStreamWaitEvent", cuda_safe::sys::CUresult::CUDA_ERROR_UNKNOWN);
    fails(rig.b.fill(&mut x, 2), ErrorCode::Unknown, &["cuStreamWaitEvent"]);
    assert!(x.to_vec()? == [1; N]);
    Ok(())
}
