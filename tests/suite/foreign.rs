//! Streams, memory and work that belong to someone else.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, thread};

use cuda_safe::prelude::*;
use cuda_safe::sys::{CU_STREAM_PER_THREAD, CUstream, CUstreamCaptureMode};
use cuda_safe::{ErrorCode, PhysicalMemoryHandle};

use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(buffers_outlive_a_borrowed_stream),
        case!(a_stream_leaves_and_returns_as_a_raw_handle),
        case!(the_legacy_stream_is_ordered_and_the_per_thread_one_refused),
        case!(a_view_of_foreign_memory_follows_its_stream),
        case!(overlapping_copies_are_refused),
        case!(enqueued_work_is_ordered_even_if_it_panics),
        case!(enqueued_work_cannot_call_back_in_but_can_drop),
        case!(joining_is_plain_work_without_a_capture_and_a_refusal_adds_no_node),
        case!(another_library_s_graph_runs_our_work_in_order_and_keeps_its_memory),
        case!(a_capturing_borrowed_stream_is_refused_and_nothing_changes),
        case!(housekeeping_does_not_ruin_a_foreign_capture),
    ]
}

fn foreign_stream(ctx: &Context) -> CudaResult<CUstream> {
    Stream::new(ctx)?.into_raw()
}

fn buffers_outlive_a_borrowed_stream() -> Outcome {
    let rig = Rig::new()?;
    let (raw, mut x) = (foreign_stream(&rig.ctx)?, rig.filled(0, 16)?);
    let borrowed = unsafe { Stream::borrow_raw(&rig.ctx, raw) }?;
    let mut y = DeviceBuffer::alloc(&borrowed, 16)?;
    let stall = rig.stall(&borrowed)?;
    borrowed.fill(&mut x, 4)?;
    borrowed.copy(&mut y, &x)?;
    drop(borrowed);
    stall.assert_pending();
    raw!(cuStreamDestroy_v2(raw))?;
    drop(x);
    stall.assert_outlives_its_stream();
    assert_eq!(y.to_vec()?, [4; 16]);
    Ok(())
}

fn a_stream_leaves_and_returns_as_a_raw_handle() -> Outcome {
    let rig = Rig::new()?;
    let (stream, mut x) = (Stream::new(&rig.ctx)?, rig.filled(0, 16)?);
    let stall = rig.stall(&stream)?;
    stream.fill(&mut x, 4)?;
    let returned = unsafe { Stream::from_raw(&rig.ctx, stream.into_raw()?) }?;
    stall.assert_pending();
    drop(returned);
    stall.assert_outlives_its_stream();
    assert_eq!(x.to_vec()?, [4; 16]);
    Ok(())
}

fn the_legacy_stream_is_ordered_and_the_per_thread_one_refused() -> Outcome {
    let rig = Rig::new()?;
    let per_thread = unsafe { Stream::borrow_raw(&rig.ctx, CU_STREAM_PER_THREAD) };
    fails(per_thread, ErrorCode::InvalidHandle, &["per-thread"]);
    let legacy = unsafe { Stream::borrow_raw(&rig.ctx, ptr::null_mut()) }?;
    let (mut x, mut y) = (rig.filled(0, 16)?, rig.filled(0, 16)?);
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x, 1)?;
    rig.affine(&legacy, &x, &mut y, (6, 0))?;
    stall.assert_pending();
    assert_eq!(y.to_vec()?, [6; 16]);
    Ok(())
}

fn a_view_of_foreign_memory_follows_its_stream() -> Outcome {
    let (rig, mut address) = (Rig::new()?, 0);
    let mut out = rig.filled(0, 16)?;
    rig.ctx.with_current(|| raw!(cuMemAlloc_v2(&mut address, 64)))??;
    let stall = rig.stall(&rig.a)?;
    raw!(cuMemsetD32Async(address, 3, 16, rig.a.as_raw()))?;
    let view = unsafe { View::<u32>::from_raw_parts(&rig.a, address, 16) }?;
    rig.affine(&rig.b, &view, &mut out, (2, 0))?;
    stall.assert_pending();
    view.synchronize()?;
    drop(view);
    rig.ctx.with_current(|| raw!(cuMemFree_v2(address)))??;
    assert_eq!(out.to_vec()?, [6; 16]);
    fails(unsafe { View::<u32>::from_raw_parts(&rig.a, 0, 1) }, ErrorCode::InvalidValue, &["0x0"]);
    fails(
        unsafe { View::<u32>::from_raw_parts(&rig.a, 6, 1) },
        ErrorCode::InvalidValue,
        &["aligned"],
    );
    Ok(())
}

fn overlapping_copies_are_refused() -> Outcome {
    let rig = Rig::new()?;
    let x = rig.filled(1, 8)?;
    let mut alias = unsafe { ViewMut::<u32>::from_raw_parts(&rig.a, x.as_raw() + 12, 4) }?;
    fails(rig.a.copy(&mut alias, &x.slice(..4)?), ErrorCode::InvalidValue, &["overlap"]);
    Ok(())
}

fn enqueued_work_is_ordered_even_if_it_panics() -> Outcome {
    let rig = Rig::new()?;
    let mut x = rig.filled(0, 16)?;
    let (stall, target) = (rig.stall(&rig.a)?, Use::write(&mut x));
    let work = |stream| {
        raw!(cuMemsetD32Async(target.as_raw(), 5, 16, stream)).unwrap();
        std::panic::resume_unwind(Box::new("half-way"))
    };
    assert!(
        catch_unwind(AssertUnwindSafe(|| unsafe { rig.a.enqueue::<()>(&[target], work) })).is_err()
    );
    stall.assert_pending();
    assert_eq!(x.to_vec()?, [5; 16]);
    Ok(rig.a.fill(&mut x, 6)?)
}

fn enqueued_work_cannot_call_back_in_but_can_drop() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, spare) = (rig.filled(0, 16)?, rig.filled(0, 16)?);
    let work = |_| {
        drop(spare);
        assert_eq!(Rig::current(), rig.ctx.as_raw());
        rig.a.fill(&mut x, 1)
    };
    fails(unsafe { rig.a.enqueue(&[], work) }?, ErrorCode::NotPermitted, &["inside"]);
    assert_eq!(x.to_vec()?, [0; 16]);
    Ok(())
}

/// Captures a stream of another library's around `work`, in the strictest mode. The capture must
/// stay intact and empty.
pub fn under_capture(ctx: &Context, work: impl FnOnce(CUstream) -> Outcome) -> Outcome {
    let (raw, mut graph) = (foreign_stream(ctx)?, ptr::null_mut());
    raw!(cuStreamBeginCapture_v2(raw, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL))?;
    let outcome = work(raw);
    raw!(cuStreamEndCapture(raw, &mut graph))?;
    let mut nodes = 0;
    raw!(cuGraphGetNodes(graph, ptr::null_mut(), &mut nodes))?;
    assert_eq!(nodes, 0);
    raw!(cuGraphDestroy(graph))?;
    raw!(cuStreamDestroy_v2(raw))?;
    outcome
}

fn a_capturing_borrowed_stream_is_refused_and_nothing_changes() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y, mut host) = (rig.filled(0, 4)?, rig.filled(2, 4)?, [7_u32; 4]);
    let (mut pinned, event) = (PinnedBuffer::zeroed(&rig.ctx, 4)?, Event::new(&rig.ctx)?);
    let graph = rig.a.capture(|s| s.fill(&mut x, 1))?.instantiate()?;
    let file = std::fs::File::open(std::env::current_exe()?)?;
    under_capture(&rig.ctx, |raw| {
        let s = &unsafe { Stream::borrow_raw(&rig.ctx, raw) }?;
        for outcome in [
            s.fill(&mut x, 1),
            s.copy(&mut x, &y),
            s.copy(&mut x, &host),
            s.copy(&mut host, &x),
            s.copy(&mut pinned, &host),
            s.copy_2d(&mut x, 2, &host, 2, (2, 2)),
            s.upload_file(&mut x, &file, 0, |_, _| ()),
            rig.affine(s, &x, &mut y, (1, 0)),
            DeviceBuffer::<u8>::alloc(s, 1).map(drop),
            DeviceBuffer::<u8>::zeroed(s, 1).map(drop),
            DeviceBuffer::from_slice(s, &host).map(drop),
            s.synchronize(),
            s.is_idle().map(drop),
            s.record(&event),
            s.wait(&event),
            s.completion().map(drop),
            s.run_on_host(|| ()),
            s.replay(&graph),
            s.capture(|s| s.fill(&mut x, 1)).map(drop),
            unsafe { s.enqueue(&[], |_| ()) },
            unsafe { View::<u32>::from_raw_parts(s, y.as_raw(), 4) }.map(drop),
        ] {
            fails(outcome, ErrorCode::StreamCaptureUnsupported, &["capturing"]);
        }
        Ok(())
    })?;
    assert_eq!((x.to_vec()?, y.to_vec()?, host), (vec![0; 4], vec![2; 4], [7; 4]));
    assert_eq!(*pinned.read()?, [0; 4]);
    Ok(())
}

fn housekeeping_does_not_ruin_a_foreign_capture() -> Outcome {
    let rig = Rig::new()?;
    let chores = || -> Outcome {
        let (x, mut pinned) = (rig.filled(1, 4)?, PinnedBuffer::zeroed(&rig.ctx, 4)?);
        Stream::new(&rig.ctx)?.copy(&mut pinned, &x)?;
        assert_eq!(*pinned.read()?, *x.to_vec()?);
        let page = PhysicalMemoryHandle::granularity(&rig.ctx.device())?;
        drop((x, pinned, PhysicalMemoryHandle::new(&rig.ctx, page)?, Event::new(&rig.ctx)?));
        Ok(rig.ctx.trim()?)
    };
    under_capture(&rig.ctx, |_| {
        chores().and(thread::scope(|scope| scope.spawn(chores).join().unwrap()))
    })
}

fn joining_is_plain_work_without_a_capture_and_a_refusal_adds_no_node() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, raw) = (rig.filled(0, 4)?, foreign_stream(&rig.ctx)?);
    unsafe { Stream::borrow_raw(&rig.ctx, raw)?.join_capture(|s| s.fill(&mut x, 1)) }?;
    assert_eq!(x.to_vec()?, [1; 4]);
    raw!(cuStreamDestroy_v2(raw))?;
    let (table, event) = (cuda_safe::PointerTable::<u32>::new(&rig.a, 1)?, Event::new(&rig.ctx)?);
    let (follow, code) = (rig.module.get_function("follow")?, ErrorCode::StreamCaptureUnsupported);
    under_capture(&rig.ctx, |raw| unsafe {
        let theirs = Stream::borrow_raw(&rig.ctx, raw)?;
        let launch = |s: &Stream| s.launch(&follow, Launch::new(1, 1), (&table, &mut x));
        fails(theirs.join_capture(launch), code, &["pointer table"]);
        fails(theirs.join_capture(|s| s.wait(&event)), code, &["event"]);
        fails(theirs.join_capture(|s| s.synchronize()), code, &[]);
        Ok(())
    })
}

fn another_library_s_graph_runs_our_work_in_order_and_keeps_its_memory() -> Outcome {
    needs_driver(11, 4)?;
    let rig = Rig::new()?;
    let (raw, mut out) = (foreign_stream(&rig.ctx)?, rig.filled(0, 2)?);
    let theirs = unsafe { Stream::borrow_raw(&rig.ctx, raw) }?;
    let used = || rig.ctx.trim().and_then(|()| rig.ctx.pool_usage()).unwrap().used;
    let (before, mut x) = (used(), rig.filled(0, 1)?);
    let (mut graph, mut exec, _stall) = (ptr::null_mut(), ptr::null_mut(), rig.stall(&rig.a)?);
    rig.a.fill(&mut x, 7)?;

    raw!(cuStreamBeginCapture_v2(raw, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL))?;
    raw!(cuMemsetD32Async(out.as_raw(), 1, 2, raw))?;
    let work = |s: &Stream| {
        let mut temporary = DeviceBuffer::alloc(s, MIB)?;
        s.copy(&mut temporary.slice_mut(..1)?, &x)?;
        rig.affine(s, &temporary.slice(..1)?, &mut out.slice_mut(..1)?, (2, 1))
    };
    unsafe { theirs.join_capture(work) }?;
    raw!(cuMemcpyDtoDAsync_v2(out.as_raw() + 4, out.as_raw(), 4, raw))?;
    raw!(cuStreamEndCapture(raw, &mut graph))?;
    rig.ctx.with_current(|| raw!(cuGraphInstantiateWithFlags(&mut exec, graph, 0)))??;
    raw!(cuGraphDestroy(graph))?;
    drop(x);
    assert!(used() > before);

    let stall = rig.stall(&theirs)?;
    rig.ctx.with_current(|| {
        raw!(cuGraphLaunch(exec, raw)).and_then(|()| raw!(cuGraphExecDestroy(exec)))
    })??;
    unsafe { theirs.enqueue(&[Use::write(&mut out)], |_| ()) }?;
    // This would get the memory of `x`, if that had been freed.
    let others = (0..8).map(|_| rig.filled(0, 1)).collect::<CudaResult<Vec<_>>>()?;
    assert_eq!(out.to_vec()?, [15, 15]);
    drop((others, stall, theirs));
    assert!(comes_about(|| used() == before));
    Ok(raw!(cuStreamDestroy_v2(raw))?)
}
