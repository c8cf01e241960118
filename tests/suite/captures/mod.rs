//! Capturing streams, and what a capture refuses.

mod conditions;
mod programs;
mod temporaries;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use cuda_safe::prelude::*;
use cuda_safe::{ContextFlags, ErrorCode, NodeKind, copy};

use crate::failures::sweep;
use crate::harness::*;

const N: usize = 1024;
const REFUSED: ErrorCode = ErrorCode::StreamCaptureUnsupported;

pub fn tests() -> Vec<Test> {
    let own = vec![
        case!(buffers_with_pending_work_elsewhere_can_be_captured),
        case!(buffers_order_a_capture_across_streams),
        case!(independent_streams_become_parallel_branches),
        case!(a_temporary_lives_through_a_thousand_replays),
        case!(a_buffer_may_leave_a_capture_that_worked_or_failed),
        case!(an_error_or_a_panic_leaves_the_streams_usable),
        case!(waiting_calls_are_refused_and_the_capture_goes_on),
        case!(another_thread_is_refused_the_stream_but_not_its_buffers),
        case!(drops_and_trims_do_not_ruin_a_capture),
        case!(two_threads_capture_at_once),
        case!(events_order_a_capture_and_are_recorded_by_replays),
        case!(a_replay_waits_for_an_event_from_outside),
        case!(a_captured_closure_runs_at_each_replay),
        case!(another_context_is_refused),
        case!(any_call_of_a_capture_can_fail).simulated(|sim| sim).leaking(),
        case!(zeroed_memory_is_clear_at_once_and_at_each_replay),
    ];
    [own, temporaries::tests(), conditions::tests(), programs::tests()]
        .into_iter()
        .flatten()
        .collect()
}

fn buffers_with_pending_work_elsewhere_can_be_captured() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y) = (rig.filled(0, N)?, rig.filled(0, N)?);
    let stall = rig.stall(&rig.b)?;
    rig.b.fill(&mut x, 3)?;
    stall.assert_pending();
    let graph = rig.a.capture(|s| rig.affine(s, &x, &mut y, (2, 1)))?;
    assert!(y.to_vec()? == [0; N], "capturing ran the work");
    let exec = graph.instantiate()?;
    rig.a.replay(&exec)?;
    assert!(y.to_vec()? == [7; N]);

    let stall = rig.stall(&rig.b)?;
    rig.b.fill(&mut x, 4)?;
    rig.a.replay(&exec)?;
    rig.c.fill(&mut x, 5)?;
    stall.assert_pending();
    assert!(y.to_vec()? == [9; N]);
    Ok(())
}

fn buffers_order_a_capture_across_streams() -> Outcome {
    let rig = Rig::new()?;
    let [mut x, mut y, mut z, mut sum] = [(); 4].map(|()| rig.filled(0, N).unwrap());
    let graph = rig.a.capture(|a| {
        rig.spin(a, 5000)?;
        a.fill(&mut x, 1)?;
        rig.affine(&rig.b, &x, &mut y, (10, 0))?;
        rig.spin(&rig.c, 10_000)?;
        rig.affine(&rig.c, &x, &mut z, (100, 0))?;
        a.fill(&mut x, 2)?;
        rig.accumulate(&rig.b, (&y, &z), &mut sum)
    })?;
    let exec = graph.instantiate()?;
    (0..3).try_for_each(|_| rig.c.replay(&exec))?;
    assert!(sum.to_vec()? == [330; N] && x.to_vec()? == [2; N]);
    Ok(())
}

fn independent_streams_become_parallel_branches() -> Outcome {
    let rig = Rig::new()?;
    let (x, mut y, mut z) = (rig.filled(1, N)?, rig.filled(0, N)?, rig.filled(0, N)?);
    let graph = rig.a.capture(|a| {
        rig.affine(a, &x, &mut y, (2, 0))?;
        rig.affine(&rig.b, &x, &mut z, (3, 0))
    })?;
    let nodes = graph.nodes()?;
    assert_eq!(nodes.iter().map(|node| node.kind()).collect::<Vec<_>>(), [NodeKind::Kernel; 2]);
    assert!(graph.dependencies(nodes[0])?.is_empty() && graph.dependencies(nodes[1])?.is_empty());
    Ok(())
}

fn a_temporary_lives_through_a_thousand_replays() -> Outcome {
    needs_driver(11, 3)?;
    let rig = Rig::new()?;
    let (one, mut sum) = (rig.filled(1, N)?, rig.filled(0, N)?);
    let graph = rig.a.capture(|s| {
        let mut temporary = DeviceBuffer::zeroed(s, N)?;
        rig.accumulate(s, (&one, &one), &mut temporary)?;
        rig.accumulate(s, (&temporary, &one), &mut sum)
    })?;
    assert!(graph.nodes()?.iter().all(|node| node.kind() != NodeKind::Other));
    let (exec, before) = (graph.instantiate()?, rig.ctx.pool_usage()?);
    (0..1000).try_for_each(|_| rig.a.replay(&exec))?;
    assert!(sum.to_vec()? == [3000; N]);
    assert_eq!(rig.ctx.pool_usage()?, before);
    drop((graph, exec));
    rig.ctx.trim()?;
    assert_eq!(rig.ctx.pool_usage()?.used, before.used - 4 * N);
    Ok(())
}

fn a_buffer_may_leave_a_capture_that_worked_or_failed() -> Outcome {
    let rig = Rig::new()?;
    for works in [true, false] {
        let mut escaped = None;
        let graph = rig.a.capture(|s| {
            let buffer = escaped.insert(DeviceBuffer::<u32>::zeroed(s, N)?);
            buffer.slice(..if works { N } else { N + 1 }).map(drop)
        });
        assert_eq!(graph.is_ok(), works);
        let mut buffer = escaped.unwrap();
        rig.b.fill(&mut buffer, 6)?;
        assert!(buffer.to_vec()? == [6; N]);
    }
    Ok(())
}

fn an_error_or_a_panic_leaves_the_streams_usable() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y) = (rig.filled(1, N)?, rig.filled(1, N)?);
    let mut capture = |end: &dyn Fn(&Stream) -> CudaResult<()>| {
        rig.a.capture(|a| a.fill(&mut x, 2).and(rig.b.copy(&mut y, &x)).and_then(|()| end(a)))
    };
    fails(capture(&|s| s.copy(&mut [0], &[1, 2])), ErrorCode::InvalidValue, &[]);
    let spin = rig.module.get_function("spin")?;
    let too_wide = |s: &Stream| unsafe { s.launch(&spin, Launch::new(1, 4096), (0_u64,)) };
    fails(capture(&too_wide), ErrorCode::InvalidValue, &["4096"]);
    let panic = || std::panic::resume_unwind(Box::new(()));
    assert!(catch_unwind(AssertUnwindSafe(|| capture(&|_| panic()))).is_err());
    let inside_enqueue = |s: &Stream| unsafe { s.enqueue(&[], |_| panic()) }?;
    assert!(catch_unwind(AssertUnwindSafe(|| capture(&inside_enqueue))).is_err());

    assert!(x.to_vec()? == [1; N]);
    rig.a.fill(&mut x, 3)?;
    rig.b.copy(&mut y, &x)?;
    rig.ctx.synchronize()?;
    assert!(y.to_vec()? == [3; N]);
    Ok(())
}

fn waiting_calls_are_refused_and_the_capture_goes_on() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut out) = (rig.filled(1, N)?, PinnedBuffer::zeroed(&rig.ctx, N)?);
    let (mut unused, other) =
        (PinnedBuffer::<u32>::zeroed(&rig.ctx, 1)?, rig.b.capture(|_| Ok(()))?);
    let (other, event) = (other.instantiate()?, Event::new(&rig.ctx)?);
    let graph = rig.a.capture(|s| {
        s.fill(&mut x, 5)?;
        s.copy(&mut out, &x)?;
        s.record(&event)?;
        fails(out.read(), REFUSED, &["this capture has used"]);
        fails(x.synchronize(), REFUSED, &["this capture has used"]);
        fails(x.to_vec(), REFUSED, &["can't be captured"]);
        fails(s.copy(&mut x, &[0; N]), REFUSED, &["plain slice"]);
        fails(unsafe { copy::copy_htod_async_raw(&mut x, &[0; N], s) }, REFUSED, &["plain slice"]);
        fails(s.synchronize(), REFUSED, &["stream"]);
        fails(s.is_idle(), REFUSED, &["stream"]);
        fails(rig.ctx.synchronize(), REFUSED, &["context"]);
        fails(event.synchronize(), ErrorCode::CapturedEvent, &["replay first"]);
        fails(s.completion(), REFUSED, &["future"]);
        fails(s.run_on_host_once(|| ()), REFUSED, &["once"]);
        fails(s.replay(&other), REFUSED, &["replay"]);
        fails(rig.b.capture(|_| Ok(())), REFUSED, &["another capture"]);
        unused.write()?[0] = 1;
        Ok(())
    })?;
    rig.a.replay(&graph.instantiate()?)?;
    assert!(*out.read()? == [5; N]);
    Ok(())
}

fn another_thread_is_refused_the_stream_but_not_its_buffers() -> Outcome {
    let rig = Rig::new()?;
    let [mut x, mut y, mut theirs] = [(); 3].map(|()| rig.filled(0, N).unwrap());
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x, 1)?;
    stall.assert_pending();
    let graph = rig.a.capture(|s| {
        rig.affine(s, &x, &mut y, (2, 0))?;
        let outsider = || {
            fails(rig.a.fill(&mut theirs, 9), ErrorCode::StreamCaptureWrongThread, &["capture"]);
            fails(rig.a.capture(|_| Ok(())), ErrorCode::StreamCaptureWrongThread, &["capture"]);
            fails(rig.a.synchronize(), REFUSED, &[]);
            fails(rig.ctx.synchronize(), REFUSED, &[]);
            rig.b.copy(&mut theirs, &x)?;
            theirs.to_vec()
        };
        assert!(thread::scope(|scope| scope.spawn(outsider).join().unwrap())? == [1; N]);
        Ok(())
    })?;
    rig.a.replay(&graph.instantiate()?)?;
    assert!(y.to_vec()? == [2; N]);
    Ok(())
}

fn drops_and_trims_do_not_ruin_a_capture() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, older) = (rig.filled(0, N)?, rig.filled(1, N)?);
    let others = (PinnedBuffer::<u8>::alloc(&rig.ctx, N)?, Module::from_ptx(&rig.ctx, PTX)?);
    drop(rig.filled(1, 5)?);
    let graph = rig.a.capture(|s| {
        s.fill(&mut x, 4)?;
        drop((older, others, Stream::new(&rig.ctx)?));
        rig.ctx.trim()
    })?;
    rig.a.replay(&graph.instantiate()?)?;
    assert!(x.to_vec()? == [4; N]);
    Ok(())
}

fn two_threads_capture_at_once() -> Outcome {
    let rig = Rig::new()?;
    let (x, both) = (rig.filled(1, N)?, std::sync::Barrier::new(2));
    let run = |stream: &Stream, factor| {
        let mut y = DeviceBuffer::alloc(stream, N)?;
        let graph = stream.capture(|s| {
            both.wait();
            let queued = rig.affine(s, &x, &mut y, (factor, 0));
            both.wait();
            queued
        })?;
        stream.replay(&graph.instantiate()?)?;
        y.to_vec()
    };
    let (two, three) = thread::scope(|scope| {
        let other = scope.spawn(|| run(&rig.a, 2));
        (run(&rig.b, 3), other.join().unwrap())
    });
    assert!(two? == [3; N] && three? == [2; N]);
    Ok(())
}

fn events_order_a_capture_and_are_recorded_by_replays() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, event) = (rig.filled(0, N)?, Event::new(&rig.ctx)?);
    let graph = rig.a.capture(|a| {
        rig.spin(a, 50_000)?;
        a.record(&event)?;
        rig.b.wait(&event)?;
        rig.b.fill(&mut x, 1)
    })?;
    let fill = graph.nodes()?.into_iter().find(|node| node.kind() == NodeKind::Fill).unwrap();
    let before: Vec<_> = graph.dependencies(fill)?.iter().map(|node| node.kind()).collect();
    assert_eq!(before, [NodeKind::RecordEvent]);
    assert!(event.is_complete()?);
    let exec = graph.instantiate()?;
    rig.c.replay(&exec)?;
    assert!(!event.is_complete()?);
    drop(event);
    rig.c.replay(&exec)?;
    assert!(x.to_vec()? == [1; N]);
    Ok(())
}

fn a_replay_waits_for_an_event_from_outside() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, event) = (rig.filled(0, N)?, Event::new(&rig.ctx)?);
    rig.b.record(&event)?;
    let exec = rig.a.capture(|s| s.wait(&event).and(s.fill(&mut x, 1)))?.instantiate()?;
    let stall = rig.stall(&rig.b)?;
    rig.b.record(&event)?;
    rig.a.replay(&exec)?;
    stall.assert_pending();
    assert!(x.to_vec()? == [1; N] && stall.has_ended());
    Ok(())
}

fn a_captured_closure_runs_at_each_replay() -> Outcome {
    let (rig, runs) = (Rig::new()?, Arc::new(AtomicU32::new(0)));
    let (theirs, buffer) = (Arc::clone(&runs), rig.filled(0, 1)?);
    let count = move || _ = theirs.fetch_add(buffer.len() as u32, SeqCst);
    let exec = rig.a.capture(|s| s.run_on_host(count))?.instantiate()?;
    let gate = Gate::close(&rig.a)?;
    (0..3).try_for_each(|_| rig.a.replay(&exec))?;
    drop(exec);
    assert_eq!((runs.load(SeqCst), Arc::strong_count(&runs)), (0, 2));
    drop(gate);
    rig.ctx.synchronize()?;
    assert_eq!(runs.load(SeqCst), 3);
    assert!(comes_about(|| Arc::strong_count(&runs) == 1));
    Ok(())
}

fn another_context_is_refused() -> Outcome {
    let rig = Rig::new()?;
    let foreign = Stream::new(&Context::new(&rig.ctx.device(), ContextFlags::empty())?)?;
    let mut x = DeviceBuffer::<u32>::zeroed(&foreign, N)?;
    fails(rig.a.capture(|_| foreign.fill(&mut x, 1)), ErrorCode::InvalidContext, &["capture"]);
    fails(rig.a.capture(|s| s.fill(&mut x, 1)), ErrorCode::InvalidContext, &[]);
    let exec = foreign.capture(|s| s.fill(&mut x, 2))?.instantiate()?;
    fails(rig.a.replay(&exec), ErrorCode::InvalidContext, &[]);
    assert!(x.to_vec()? == [0; N]);
    Ok(())
}

fn any_call_of_a_capture_can_fail() -> Outcome {
    sweep(|| {
        let rig = Rig::new()?;
        let (x, mut out) = (rig.filled(2, 8)?, PinnedBuffer::zeroed(&rig.ctx, 8)?);
        let graph = rig.a.capture(|a| {
            let mut temporary = DeviceBuffer::zeroed(a, 8)?;
            rig.accumulate(&rig.b, (&x, &x), &mut temporary)?;
            rig.c.copy(&mut out, &temporary)
        });
        // Whatever failed, no stream is left capturing, unless the driver wouldn't end the capture.
        if has_logged("ending a capture") {
            return graph.map(drop);
        }
        let refused = |error: &CudaError| error.call().is_none() || error.code() == REFUSED;
        for stream in [&rig.a, &rig.b, &rig.c] {
            stream.synchronize().inspect_err(|error| assert!(!refused(error), "{error}"))?;
        }
        rig.b.replay(&graph?.instantiate()?)?;
        assert_eq!(*out.read()?, [4; 8]);
        Ok(())
    })
}

fn zeroed_memory_is_clear_at_once_and_at_each_replay() -> Outcome {
    let rig = Rig::new()?;
    let (mut first, mut kept) = (rig.filled(0, 1)?, Vec::new());
    drop([rig.filled(7, N)?, rig.filled(7, 2 * N)?]);
    let graph = rig.a.capture(|s| {
        s.fill(&mut first, 1)?;
        kept = vec![DeviceBuffer::<u32>::zeroed(s, N)?, DeviceBuffer::zeroed(s, 2 * N + 1)?];
        Ok(())
    })?;
    let graph = graph.instantiate()?;
    for x in &mut kept {
        assert!(x.to_vec()? == vec![0; x.len()]);
    }
    kept.iter_mut().try_for_each(|x| x.fill(3))?;
    rig.a.replay(&graph)?;
    assert!(kept.iter().all(|x| x.to_vec().unwrap() == vec![0; x.len()]));
    Ok(())
}
