//! Replaying, updating and hand-building graphs.

mod changes;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{fs, mem, thread};

use cuda_safe::prelude::*;
use cuda_safe::{ContextFlags, ErrorCode, GraphBuilder, MemoryAccess, NodeKind, Task};

use crate::failures::sweep;
use crate::harness::*;
use crate::vmm::{mapped, page};

const N: usize = 1024;

pub fn tests() -> Vec<Test> {
    let own = vec![
        case!(a_graph_outlives_its_buffers_and_its_module),
        case!(a_graph_dropped_under_a_stall_finishes),
        case!(a_forgotten_graph_frees_nothing_early).leaking(),
        case!(a_guard_and_a_replay_exclude_each_other),
        case!(memory_cannot_leave_while_a_graph_holds_it),
        case!(a_replay_is_refused_memory_that_was_closed_to_it),
        case!(replays_from_many_threads_take_turns),
        case!(an_update_takes_new_arguments_and_frees_the_old),
        case!(an_update_of_another_shape_instantiates_afresh),
        case!(a_graph_whose_update_failed_half_way_is_not_replayed).simulated(|sim| sim),
        case!(hand_built_nodes_are_ordered_by_their_buffers),
        case!(a_child_graph_is_ordered_by_all_that_it_uses),
        case!(a_child_graph_of_another_context_is_refused),
        case!(a_node_takes_new_arguments),
        case!(new_arguments_that_would_race_are_refused),
        case!(bad_nodes_are_refused_and_the_graph_goes_on),
        case!(graphviz_names_the_kernel),
        case!(any_call_of_a_hand_built_graph_can_fail).simulated(|sim| sim).leaking(),
    ];
    own.into_iter().chain(changes::tests()).collect()
}

/// `y = x * a + b`
fn affine(
    rig: &Rig,
    x: &DeviceBuffer<u32>,
    y: &mut DeviceBuffer<u32>,
    (a, b): (u32, u32),
) -> CudaResult<Task> {
    let (kernel, n) = (rig.module.get_function("affine")?, x.len() as u32);
    unsafe { Task::launch(&kernel, Launch::elements(n), (x, y, a, b, n)) }
}

/// A graph that leaves 7s in `out`, and is all that is left of what it uses.
fn sevens(rig: &Rig, out: &mut PinnedBuffer<u32>) -> CudaResult<GraphExec> {
    let own = Rig::of(rig.ctx.clone())?;
    let (x, mut y) = (own.filled(2, N)?, own.filled(0, N)?);
    let graph = own.a.capture(|s| own.affine(s, &x, &mut y, (3, 1)).and(s.copy(out, &y)))?;
    graph.instantiate()
}

fn a_graph_outlives_its_buffers_and_its_module() -> Outcome {
    let rig = Rig::new()?;
    let mut out = PinnedBuffer::zeroed(&rig.ctx, N)?;
    let exec = sevens(&rig, &mut out)?;
    rig.ctx.trim()?;
    let _where_they_might_have_been = [rig.filled(9, N)?, rig.filled(9, N)?];
    rig.b.upload_graph(&exec)?;
    assert!(*out.read()? == [0; N]);
    rig.a.replay(&exec)?;
    assert!(*out.read()? == [7; N]);
    Ok(())
}

fn a_graph_dropped_under_a_stall_finishes() -> Outcome {
    let rig = Rig::new()?;
    let mut out = PinnedBuffer::zeroed(&rig.ctx, N)?;
    let exec = sevens(&rig, &mut out)?;
    rig.a.upload_graph(&exec)?;
    let stall = rig.stall(&rig.a)?;
    rig.a.replay(&exec)?;
    drop(exec);
    let _next = DeviceBuffer::<u32>::zeroed(&rig.b, N)?;
    stall.assert_pending();
    assert!(*out.read()? == [7; N]);
    Ok(())
}

fn a_forgotten_graph_frees_nothing_early() -> Outcome {
    let rig = Rig::new()?;
    let mut out = PinnedBuffer::zeroed(&rig.ctx, N)?;
    let exec = sevens(&rig, &mut out)?;
    rig.stall(&rig.a)?.assert_pending();
    rig.a.replay(&exec)?;
    mem::forget(exec);
    rig.ctx.trim()?;
    assert!(*out.read()? == [7; N]);
    Ok(())
}

fn a_guard_and_a_replay_exclude_each_other() -> Outcome {
    let rig = Rig::new()?;
    let mut out = PinnedBuffer::zeroed(&rig.ctx, N)?;
    let exec = sevens(&rig, &mut out)?;
    let guard = out.read()?;
    fails(rig.a.replay(&exec), ErrorCode::IllegalState, &["guard"]);
    rig.ctx.synchronize()?;
    assert!(*guard == [0; N]);
    drop(guard);
    rig.a.replay(&exec)?;
    assert!(*out.read()? == [7; N]);
    Ok(())
}

fn memory_cannot_leave_while_a_graph_holds_it() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut mapping) = (rig.filled(0, N)?, mapped(&rig.ctx, page(&rig)?)?);
    let host = PinnedBuffer::from_vec(&rig.ctx, vec![1; N])?;
    let graph = rig.a.capture(|s| s.copy(&mut x, &host).and(s.fill(&mut mapping, 0)))?;
    let (host, mapping) = (host.into_vec().unwrap_err(), mapping.unmap().unwrap_err());
    assert!([host.error(), mapping.error()].iter().all(|e| e.to_string().contains("graph")));
    fails(x.into_raw(), ErrorCode::IllegalState, &["graph"]);
    drop(graph);
    mapping.into_inner().unmap()?;
    assert!(host.into_inner().into_vec()? == [1; N]);
    Ok(())
}

fn a_replay_is_refused_memory_that_was_closed_to_it() -> Outcome {
    let rig = Rig::new()?;
    let (mut mapping, device) = (mapped(&rig.ctx, page(&rig)?)?, rig.ctx.device());
    let exec = rig.a.capture(|s| s.fill(&mut mapping.slice_mut(..4)?, 3))?.instantiate()?;
    mapping.set_access(&device, MemoryAccess::Read)?;
    fails(rig.a.replay(&exec), ErrorCode::NotPermitted, &["write"]);
    mapping.set_access(&device, MemoryAccess::ReadWrite)?;
    rig.a.replay(&exec)?;
    assert_eq!(mapping.slice(..4)?.to_vec()?, [3; 4]);
    Ok(())
}

fn replays_from_many_threads_take_turns() -> Outcome {
    let rig = Rig::new()?;
    let (one, mut sum) = (rig.filled(1, 64)?, rig.filled(0, 64)?);
    let exec = rig.a.capture(|s| rig.accumulate(s, (&one, &one), &mut sum))?.instantiate()?;
    thread::scope(|scope| {
        let replay = |stream| (0..200).try_for_each(|_| Stream::replay(stream, &exec));
        let threads = [&rig.a, &rig.b, &rig.c].map(|stream| scope.spawn(move || replay(stream)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    assert_eq!(sum.to_vec()?, [1200; 64]);
    Ok(())
}

fn an_update_takes_new_arguments_and_frees_the_old() -> Outcome {
    let rig = Rig::new()?;
    let (x, mut old, mut new) = (rig.filled(2, N)?, rig.filled(0, N)?, rig.filled(0, N)?);
    let mut exec = rig.a.capture(|s| rig.affine(s, &x, &mut old, (3, 0)))?.instantiate()?;
    let stall = rig.stall(&rig.a)?;
    rig.a.replay(&exec)?;
    stall.assert_pending();
    assert!(exec.update(&rig.b.capture(|s| rig.affine(s, &x, &mut new, (5, 0)))?)?);
    rig.b.replay(&exec)?;
    assert!(new.to_vec()? == [10; N] && old.to_vec()? == [6; N]);
    drop(unsafe { DeviceBuffer::<u32>::from_raw(&rig.a, old.into_raw()?, N) }?);
    fails(new.into_raw(), ErrorCode::IllegalState, &["graph"]);
    Ok(())
}

fn an_update_of_another_shape_instantiates_afresh() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y) = (rig.filled(0, N)?, rig.filled(0, N)?);
    let mut exec = rig.a.capture(|s| s.fill(&mut x, 1))?.instantiate()?;
    let longer = rig.a.capture(|s| s.fill(&mut x, 2).and(rig.affine(s, &x, &mut y, (2, 0))))?;
    assert!(!exec.update(&longer)?);
    rig.a.replay(&exec)?;
    assert!(y.to_vec()? == [4; N]);
    Ok(())
}

fn hand_built_nodes_are_ordered_by_their_buffers() -> Outcome {
    let (rig, runs) = (Rig::new()?, Arc::new(AtomicU32::new(0)));
    let [mut x, mut y, mut z] = [(); 3].map(|()| rig.filled(0, N).unwrap());
    let (mut out, theirs) = (PinnedBuffer::zeroed(&rig.ctx, N)?, Arc::clone(&runs));
    let mut builder = GraphBuilder::new(&rig.ctx)?;
    let fill = builder.add(Task::fill(&mut x, 0x0102_0304)?, &[])?;
    let left = builder.add(affine(&rig, &x, &mut y, (1, 1))?, &[fill, fill])?;
    let right = builder.add(Task::copy(&mut z, &x)?, &[])?;
    let refill = builder.add(Task::fill(&mut x.cast_mut::<u16>()?, 0x0102)?, &[])?;
    let download = builder.add(Task::copy(&mut out, &y)?, &[])?;
    let join = builder.add(Task::empty(), &[refill, download])?;
    let host =
        builder.add(Task::host(&rig.ctx, move || _ = theirs.fetch_add(1, SeqCst))?, &[join])?;
    let graph = builder.build();

    let all = [fill, left, right, refill, download, join, host];
    let places = |nodes: Vec<_>| (0..7).filter(|&at| nodes.contains(&all[at])).collect::<Vec<_>>();
    assert_eq!(places(graph.nodes()?).len(), 7);
    let edges = all.map(|node| places(graph.dependencies(node).unwrap()));
    assert_eq!(edges, [&[][..], &[0], &[0], &[0, 1, 2], &[1], &[3, 4], &[5]]);
    use NodeKind::*;
    assert_eq!(all.map(|node| node.kind()), [Fill, Kernel, Copy, Fill, Copy, Empty, Host]);

    rig.b.replay(&graph.instantiate()?)?;
    assert!(*out.read()? == [0x0102_0305; N] && z.to_vec()? == [0x0102_0304; N]);
    assert!(x.to_vec()? == [0x0102_0102; N] && runs.load(SeqCst) == 1);
    Ok(())
}

fn a_child_graph_is_ordered_by_all_that_it_uses() -> Outcome {
    let rig = Rig::new()?;
    let [mut x, mut y, mut z] = [(); 3].map(|()| rig.filled(0, N).unwrap());
    let child = rig.a.capture(|s| rig.spin(s, 5000).and(rig.affine(s, &x, &mut y, (2, 0))))?;
    let mut builder = GraphBuilder::new(&rig.ctx)?;
    builder.add(Task::fill(&mut x, 3)?, &[])?;
    assert_eq!(builder.add(Task::child(&child), &[])?.kind(), NodeKind::Child);
    builder.add(Task::copy(&mut z, &y)?, &[])?;
    drop((child, x, y));
    rig.a.replay(&builder.build().instantiate()?)?;
    assert!(z.to_vec()? == [6; N]);
    Ok(())
}

fn a_node_takes_new_arguments() -> Outcome {
    let rig = Rig::new()?;
    let [mut x, mut y, mut first, mut second] = [(); 4].map(|()| rig.filled(0, N).unwrap());
    let mut builder = GraphBuilder::new(&rig.ctx)?;
    let fill = builder.add(Task::fill(&mut x, 1)?, &[])?;
    let kernel = builder.add(affine(&rig, &x, &mut y, (2, 0))?, &[])?;
    let copy = builder.add(Task::copy(&mut first, &y)?, &[])?;
    let mut exec = builder.build().instantiate()?;
    rig.stall(&rig.a)?.assert_pending();
    rig.a.replay(&exec)?;
    exec.set(fill, Task::fill(&mut x, 0)?)?;
    exec.set(fill, Task::fill(&mut x, 5)?)?;
    exec.set(kernel, affine(&rig, &x, &mut y, (3, 1))?)?;
    let mut passing = rig.filled(0, N)?;
    exec.set(copy, Task::copy(&mut passing, &y)?)?;
    exec.set(copy, Task::copy(&mut second, &y)?)?;
    rig.b.replay(&exec)?;
    assert!(second.to_vec()? == [16; N] && first.to_vec()? == [2; N]);
    drop(unsafe { DeviceBuffer::<u32>::from_raw(&rig.a, passing.into_raw()?, N) }?);
    Ok(())
}

fn new_arguments_that_would_race_are_refused() -> Outcome {
    let rig = Rig::new()?;
    let [mut x, mut y, mut z] = [(); 3].map(|()| rig.filled(0, N).unwrap());
    let mut builder = GraphBuilder::new(&rig.ctx)?;
    let first = builder.add(Task::fill(&mut x, 1)?, &[])?;
    let beside = builder.add(Task::fill(&mut y, 2)?, &[])?;
    let join = builder.add(Task::empty(), &[first])?;
    let later = builder.add(Task::fill(&mut z, 3)?, &[join])?;
    let mut exec = builder.build().instantiate()?;
    fails(exec.set(beside, Task::fill(&mut x, 4)?), ErrorCode::InvalidValue, &["node 1", "node 0"]);
    fails(exec.set(beside, Task::fill(&mut z, 4)?), ErrorCode::InvalidValue, &["node 1", "node 3"]);
    exec.set(later, Task::fill(&mut x, 5)?)?;
    rig.a.replay(&exec)?;
    assert!(x.to_vec()? == [5; N] && y.to_vec()? == [2; N] && z.to_vec()? == [0; N]);
    Ok(())
}

fn bad_nodes_are_refused_and_the_graph_goes_on() -> Outcome {
    let (rig, invalid) = (Rig::new()?, ErrorCode::InvalidValue);
    let (mut x, short) = (rig.filled(0, N)?, rig.filled(0, 3)?);
    let stranger = GraphBuilder::new(&rig.ctx)?.add(Task::empty(), &[])?;
    let (mut builder, spin) = (GraphBuilder::new(&rig.ctx)?, rig.module.get_function("spin")?);
    fails(builder.add(Task::empty(), &[stranger]), invalid, &["another graph"]);
    fails(Task::copy(&mut x, &short), invalid, &["3", "1024"]);
    fails(Task::fill(&mut x.cast_mut()?, 1.1_f64), invalid, &["8 different bytes"]);
    let too_wide = unsafe { Task::launch(&spin, Launch::new(1, 4096), (0_u64,)) }?;
    fails(builder.add(too_wide, &[]), invalid, &["spin", "4096"]);
    assert_eq!(builder.add(Task::fill(&mut x.slice_mut(..0)?, 1)?, &[])?.kind(), NodeKind::Empty);
    let fill = builder.add(Task::fill(&mut x, 1)?, &[])?;

    let mut exec = builder.build().instantiate()?;
    fails(exec.set(stranger, Task::empty()), invalid, &["another graph"]);
    let copy = Task::copy(&mut rig.filled(0, 3)?, &short)?;
    fails(exec.set(fill, copy), invalid, &["Fill", "Copy"]);
    let captured = rig.a.capture(|s| s.fill(&mut x, 2))?;
    let change = captured.instantiate()?.set(captured.nodes()?[0], Task::fill(&mut x, 3)?);
    fails(change, ErrorCode::NotSupported, &["update"]);
    rig.a.replay(&exec)?;
    assert!(x.to_vec()? == [1; N]);
    Ok(())
}

fn graphviz_names_the_kernel() -> Outcome {
    needs_driver(11, 3)?;
    let (rig, folder) = (Rig::new()?, tempfile::tempdir()?);
    let (graph, path) = (rig.a.capture(|s| rig.spin(s, 1))?, folder.path().join("a graph.dot"));
    graph.write_dot(&path)?;
    let text = fs::read_to_string(path)?;
    assert!(text.contains("digraph") && text.contains("spin"), "{text}");
    let error = graph.write_dot(folder.path().join("missing/graph.dot")).unwrap_err();
    assert!(error.to_string().contains("missing/graph.dot"), "{error}");
    Ok(())
}

fn any_call_of_a_hand_built_graph_can_fail() -> Outcome {
    sweep(|| {
        let rig = Rig::new()?;
        let (mut x, mut y) = (rig.filled(0, 8)?, rig.filled(0, 8)?);
        let mut builder = GraphBuilder::new(&rig.ctx)?;
        let fill = builder.add(Task::fill(&mut x, 1)?, &[])?;
        builder.add(affine(&rig, &x, &mut y, (2, 0))?, &[])?;
        let graph = builder.build();
        let mut exec = graph.instantiate()?;
        exec.set(fill, Task::fill(&mut x, 3)?)?;
        rig.b.replay(&exec)?;
        assert_eq!(y.to_vec()?, [6; 8]);
        exec.update(&graph)?;
        rig.c.replay(&exec)?;
        assert_eq!(y.to_vec()?, [2; 8]);
        Ok(())
    })
}

fn a_child_graph_of_another_context_is_refused() -> Outcome {
    let rig = Rig::new()?;
    let other = Stream::new(&Context::new(&rig.ctx.device(), ContextFlags::empty())?)?;
    let mut host = PinnedBuffer::<u32>::zeroed(&rig.ctx, N)?;
    // Nothing that the child uses would keep its context alive.
    let child = other.capture(|s| s.fill(&mut host, 7))?;
    let mut graph = GraphBuilder::new(&rig.ctx)?;
    fails(graph.add(Task::child(&child), &[]), ErrorCode::InvalidContext, &[]);
    Ok(())
}

fn a_graph_whose_update_failed_half_way_is_not_replayed() -> Outcome {
    let rig = Rig::new()?;
    let mut x = rig.filled(0, N)?;
    let mut exec = rig.a.capture(|s| s.fill(&mut x, 1))?.instantiate()?;
    let other = rig.a.capture(|s| s.fill(&mut x, 2))?;
    for call in ["cuGraphExecUpdate", "cuGraphInstantiate"] {
        cuda_safe_sim::fail_next(call, cuda_safe::sys::CUresult::CUDA_ERROR_UNKNOWN);
    }
    fails(exec.update(&other), ErrorCode::Unknown, &[]);
    fails(rig.a.replay(&exec), ErrorCode::IllegalState, &["update it again"]);
    exec.update(&other)?;
    rig.a.replay(&exec)?;
    assert!(x.to_vec()? == [2; N]);
    Ok(())
}
