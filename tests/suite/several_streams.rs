//! The caller's own work, on several streams at once.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use cuda_safe::ErrorCode::{IllegalState, InvalidValue, NotPermitted};
use cuda_safe::prelude::*;

use crate::harness::*;

const LEN: usize = 1000;

pub fn tests() -> Vec<Test> {
    vec![
        case!(each_stream_is_ordered_by_its_own_uses),
        case!(so_it_is_in_a_capture),
        case!(a_use_on_two_streams_follows_the_earlier_work_of_both),
        case!(threads_that_name_the_streams_in_opposite_orders_do_not_deadlock),
        case!(a_refusal_runs_nothing_and_a_panic_leaves_the_uses_noted),
    ]
}

type Words = DeviceBuffer<u32>;

fn copy(stream: &Stream, to: Use, from: Use) -> CudaResult<()> {
    raw!(cuMemcpyDtoDAsync_v2(to.as_raw(), from.as_raw(), 4 * LEN, stream.as_raw()))
}

/// Copies `x` to `y` on one stream, and to `z` on the other.
fn fan_out([a, b]: [&Stream; 2], x: &Words, y: &mut Words, z: &mut Words) -> CudaResult<()> {
    let (x, y, z) = (Use::read(x), Use::write(y), Use::write(z));
    let streams = [(a, &[x][..]), (b, &[x, z]), (a, &[y])];
    unsafe { Stream::enqueue_all(&streams, || copy(a, y, x).and(copy(b, z, x))) }?
}

/// Leaves 3 + 2 + 2 in `x`.
fn between_others(rig: &Rig, [x, y, z]: &mut [Words; 3]) -> CudaResult<()> {
    rig.spin(&rig.c, 20_000)?;
    rig.c.fill(x, 2)?;
    fan_out([&rig.b, &rig.a], x, y, z)?;
    rig.c.fill(x, 3)?;
    rig.accumulate(&rig.c, (y, z), x)
}

fn zeros(rig: &Rig) -> CudaResult<[Words; 3]> {
    Ok([rig.filled(0, LEN)?, rig.filled(0, LEN)?, rig.filled(0, LEN)?])
}

fn each_stream_is_ordered_by_its_own_uses() -> Outcome {
    let rig = Rig::new()?;
    let mut buffers = zeros(&rig)?;
    between_others(&rig, &mut buffers)?;
    assert_eq!(buffers[0].to_vec()?, [7; LEN]);
    Ok(())
}

fn so_it_is_in_a_capture() -> Outcome {
    let rig = Rig::new()?;
    let mut buffers = zeros(&rig)?;
    let graph = rig.c.capture(|_| between_others(&rig, &mut buffers))?.instantiate()?;
    let [x, ..] = buffers;
    assert_eq!(x.to_vec()?, [0; LEN]);
    rig.a.replay(&graph)?;
    assert_eq!(x.to_vec()?, [7; LEN]);
    Ok(())
}

fn a_use_on_two_streams_follows_the_earlier_work_of_both() -> Outcome {
    let rig = Rig::new()?;
    for [earlier, later] in [[&rig.a, &rig.b], [&rig.b, &rig.a]] {
        let [mut x, mut y, _] = zeros(&rig)?;
        let stall = rig.stall(earlier)?;
        earlier.fill(&mut x, 5)?;
        let (from, to) = (Use::write(&mut x), Use::write(&mut y));
        let streams = [(earlier, &[from][..]), (later, &[from, to])];
        unsafe { Stream::enqueue_all(&streams, || copy(later, to, from)) }??;
        earlier.fill(&mut x, 6)?;
        stall.assert_pending();
        assert_eq!(y.to_vec()?, [5; LEN]);
    }
    Ok(())
}

fn threads_that_name_the_streams_in_opposite_orders_do_not_deadlock() -> Outcome {
    let rig = Rig::new()?;
    let run = |streams: [&Stream; 2]| -> CudaResult<()> {
        let [mut x, mut y, mut z] = zeros(&rig)?;
        for round in 1..=300 {
            rig.c.fill(&mut x, round)?;
            fan_out(streams, &x, &mut y, &mut z)?;
        }
        assert_eq!([y.to_vec()?, z.to_vec()?], [[300; LEN]; 2]);
        Ok(())
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| run([&rig.b, &rig.a]));
        Ok(run([&rig.a, &rig.b]).and(other.join().unwrap())?)
    })
}

fn a_refusal_runs_nothing_and_a_panic_leaves_the_uses_noted() -> Outcome {
    let rig = Rig::new()?;
    let (a, b, x, mut y) = (&rig.a, &rig.b, rig.filled(4, LEN)?, rig.filled(0, LEN)?);
    fails(unsafe { Stream::enqueue_all::<()>(&[], || unreachable!()) }, InvalidValue, &["none"]);
    let mut held = PinnedBuffer::<u32>::zeroed(&rig.ctx, 1)?;
    std::mem::forget(held.write()?);
    let streams = [(a, &[][..]), (b, &[Use::read(&held)])];
    fails(
        unsafe { Stream::enqueue_all::<()>(&streams, || unreachable!()) },
        IllegalState,
        &["guard"],
    );
    let inner = unsafe { Stream::enqueue_all(&[(a, &[]), (b, &[])], || a.synchronize()) }?;
    fails(inner, NotPermitted, &["inside work"]);

    rig.stall(b)?;
    let (from, to) = (Use::read(&x), Use::write(&mut y));
    let work = || {
        copy(b, to, from).unwrap();
        std::panic::resume_unwind(Box::new(()))
    };
    let all = || unsafe { Stream::enqueue_all::<()>(&[(a, &[]), (b, &[from, to])], work) };
    assert!(catch_unwind(AssertUnwindSafe(all)).is_err());
    assert_eq!(y.to_vec()?, [4; LEN]);
    Ok(())
}
