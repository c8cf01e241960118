//! The handle's order, lifetimes, workspace and plans.

use std::sync::atomic::Ordering::Relaxed;

use cuda_safe::ErrorCode;
use cuda_safe::dnn::{
    Activation, Conv2d, CudnnStatus, DnnError, DnnHandle, DnnResult, Epilogue, Gemm, Layout,
};
use cuda_safe::prelude::*;

use super::needs_libraries;
use super::stand_in::{self, DECLINE_NEXT, LAST_CAPACITY, LAST_PLAN, SEARCHES, WORKSPACES};
use crate::foreign::under_capture;
use crate::harness::*;

/// The pixels and the channels of the test's network, whose sums are all exact.
const PIXELS: usize = 16;
const CHANNELS: usize = 8;
pub(super) const LEN: usize = PIXELS * CHANNELS;

pub fn tests() -> Vec<Test> {
    let stood_in = |test: Test| test.simulated(|simulator| simulator);
    vec![
        case!(work_waits_for_other_streams_and_follows_a_change_of_stream),
        case!(dropping_the_handle_waits_for_nothing_and_its_work_finishes),
        case!(dropping_and_trimming_ruin_nobodys_capture),
        stood_in(case!(handles_are_reused_and_do_not_pile_up)),
        case!(a_graph_keeps_the_plans_workspace_and_handles_that_it_needs),
        case!(a_capture_s_temporary_can_be_an_operand_at_any_offset),
        case!(timing_plans_leaves_the_buffers_alone_inside_a_capture_too),
        case!(the_workspace_only_grows_and_is_never_empty),
        case!(a_stream_or_buffer_of_another_context_is_refused),
        stood_in(case!(no_plan_is_built_on_a_blas_handle_of_another_context)),
        stood_in(case!(plans_are_built_once_and_those_used_longest_ago_make_room)),
        stood_in(case!(the_workspace_grows_for_a_plan_within_its_limit)),
        stood_in(case!(tensor_cores_take_f32_only_on_request)),
        stood_in(case!(an_engine_that_declines_gives_way_and_the_last_explains)),
    ]
}

pub(super) struct Net {
    pub(super) x: DeviceBuffer<f32>,
    weights: DeviceBuffer<f32>,
    hidden: DeviceBuffer<f32>,
}

impl Net {
    pub(super) fn new(stream: &Stream) -> Outcome<Self> {
        needs_libraries()?;
        let filled = |value, len| DeviceBuffer::from_slice(stream, &vec![value; len]);
        let weights = filled(0.25, CHANNELS * CHANNELS)?;
        Ok(Self { x: filled(1.0, LEN)?, weights, hidden: filled(0.0, LEN)? })
    }

    fn conv() -> Conv2d {
        Conv2d::new([1, CHANNELS, 4, 4], [CHANNELS, CHANNELS, 1, 1]).layout(Layout::Nhwc)
    }

    /// `hidden = 3 x`
    fn first(&mut self, dnn: &mut DnnHandle, conv: Conv2d) -> DnnResult<()> {
        let epilogue = Epilogue::new().residual(&self.x).activation(Activation::Relu);
        dnn.conv2d(&conv, &mut self.hidden, &self.x, &self.weights, epilogue)
    }

    /// `y += 2 hidden`, for that many pixels.
    fn second(
        &self,
        dnn: &mut DnnHandle,
        y: &mut DeviceBuffer<f32>,
        pixels: usize,
    ) -> DnnResult<()> {
        let (gemm, len) = (Gemm::new(pixels, CHANNELS, CHANNELS).beta(1.0), pixels * CHANNELS);
        let (y, hidden) = (&mut y.slice_mut(..len)?, &self.hidden.slice(..len)?);
        dnn.blas_mut().gemm(&gemm, y, hidden, &self.weights, Epilogue::new())
    }

    /// `y += 6 x`
    pub(super) fn run(&mut self, dnn: &mut DnnHandle, y: &mut DeviceBuffer<f32>) -> DnnResult<()> {
        self.first(dnn, Self::conv()).and_then(|()| self.second(dnn, y, PIXELS))
    }
}

fn start() -> Outcome<(Rig, DnnHandle, Net, DeviceBuffer<f32>)> {
    let rig = Rig::new()?;
    let (dnn, net) = (DnnHandle::with_stream(&rig.a)?, Net::new(&rig.a)?);
    let y = DeviceBuffer::zeroed(&rig.a, LEN)?;
    Ok((rig, dnn, net, y))
}

fn work_waits_for_other_streams_and_follows_a_change_of_stream() -> Outcome {
    let (rig, mut dnn, mut net, mut y) = start()?;
    let (mut other, mut z) = (Net::new(&rig.c)?, DeviceBuffer::zeroed(&rig.c, LEN)?);
    net.run(&mut dnn, &mut y)?;
    rig.ctx.synchronize()?;
    let stall = rig.stall(&rig.b)?;
    rig.b.fill(&mut net.x, 10.0)?;
    net.run(&mut dnn, &mut y)?;
    stall.assert_pending();
    // These share only the handle with the stalled work.
    dnn.set_stream(&rig.c)?;
    other.run(&mut dnn, &mut z)?;
    assert_eq!([dnn.stream().as_raw(), dnn.blas().stream().as_raw()], [rig.c.as_raw(); 2]);
    assert_eq!(z.to_vec()?, [6.0; LEN]);
    stall.assert_pending();
    assert_eq!(y.to_vec()?, [66.0; LEN]);
    Ok(())
}

fn dropping_the_handle_waits_for_nothing_and_its_work_finishes() -> Outcome {
    let (rig, mut dnn, mut net, mut y) = start()?;
    net.run(&mut dnn, &mut y)?;
    let stall = rig.stall(&rig.a)?;
    net.run(&mut dnn, &mut y)?;
    std::thread::spawn(move || drop((dnn, net))).join().unwrap();
    stall.assert_pending();
    rig.ctx.trim()?;
    assert_eq!(y.to_vec()?, [12.0; LEN]);
    // The two libraries' handles are kept for reuse.
    assert_eq!(stand_in::live_objects(), if on_simulator() { 2 } else { 0 });
    drop((rig, y, stall));
    assert_eq!(stand_in::live_objects(), 0);
    Ok(())
}

fn dropping_and_trimming_ruin_nobodys_capture() -> Outcome {
    let (rig, mut dnn, mut net, mut y) = start()?;
    let mut used = || -> Outcome<_> {
        let mut dnn = DnnHandle::new(&rig.ctx)?;
        net.run(&mut dnn, &mut y)?;
        let graph = rig.b.capture(|s| s.fill(&mut y, 0.0))?.instantiate()?;
        rig.b.replay(&graph)?;
        Ok((dnn, graph, rig.filled(1, 4)?))
    };
    let [first, second, third] = [used()?, used()?, used()?];
    let tidy = |things| {
        drop(things);
        rig.ctx.trim()
    };
    under_capture(&rig.ctx, |_| Ok(tidy(first)?))?;
    let graph = rig.a.capture(|_| {
        net.run(&mut dnn, &mut y)?;
        tidy(second)?;
        std::thread::scope(|scope| scope.spawn(|| tidy(third)).join().unwrap())
    })?;
    rig.a.replay(&graph.instantiate()?)?;
    assert_eq!(y.to_vec()?, [6.0; LEN]);
    Ok(())
}

fn handles_are_reused_and_do_not_pile_up() -> Outcome {
    let (rig, _, mut net, mut y) = start()?;
    for _ in 0..50 {
        net.run(&mut DnnHandle::with_stream(&rig.a)?, &mut y)?;
        rig.a.synchronize()?;
    }
    rig.ctx.trim()?;
    assert_eq!((y.to_vec()?, stand_in::live_objects()), (vec![300.0; LEN], 2));
    Ok(())
}

fn a_graph_keeps_the_plans_workspace_and_handles_that_it_needs() -> Outcome {
    let (rig, mut dnn, mut net, mut y) = start()?;
    // Nothing has run yet, so the libraries start, and the plans are built, inside the capture.
    let graph = rig.a.capture(|_| Ok(net.run(&mut dnn, &mut y)?))?.instantiate()?;
    net.run(&mut dnn, &mut y)?;
    assert_eq!(y.to_vec()?, [6.0; LEN]);
    drop((dnn, net));
    rig.ctx.trim()?;
    (0..2).try_for_each(|_| rig.b.replay(&graph))?;
    assert_eq!(y.to_vec()?, [18.0; LEN]);
    Ok(())
}

fn a_capture_s_temporary_can_be_an_operand_at_any_offset() -> Outcome {
    let (rig, mut dnn, net, mut y) = start()?;
    let graph = rig.a.capture(|s| {
        let mut large = DeviceBuffer::<f32>::alloc(s, MIB)?;
        s.fill(&mut large, 1.0)?;
        let x = large.slice(1..=LEN)?;
        Ok(dnn.conv2d(&Net::conv(), &mut y, &x, &net.weights, Epilogue::new())?)
    })?;
    rig.a.replay(&graph.instantiate()?)?;
    assert_eq!(y.to_vec()?, [2.0; LEN]);
    Ok(())
}

fn timing_plans_leaves_the_buffers_alone_inside_a_capture_too() -> Outcome {
    let (rig, mut dnn, mut net, mut y) = start()?;
    dnn.set_autotune(true);
    let launched = || on_simulator().then(|| cuda_safe_sim::calls_to("cuGraphLaunch"));
    let before = launched();
    net.run(&mut dnn, &mut y)?;
    assert!(launched() > before || !on_simulator(), "nothing was timed");
    assert_eq!(y.to_vec()?, [6.0; LEN]);
    dnn.set_autotune(true);
    assert_eq!(dnn.cached_plans(), 0);
    rig.a.replay(&rig.a.capture(|_| Ok(net.run(&mut dnn, &mut y)?))?.instantiate()?)?;
    assert_eq!((y.to_vec()?, dnn.cached_plans()), (vec![12.0; LEN], 2));
    Ok(())
}

fn workspace_len(dnn: &DnnHandle) -> Option<usize> {
    dnn.workspace().map(|workspace| workspace.len())
}

fn the_workspace_only_grows_and_is_never_empty() -> Outcome {
    let rig = Rig::new()?;
    let mut dnn = DnnHandle::new(&rig.ctx)?;
    assert_eq!(
        (dnn.context(), dnn.sm_version()),
        (&rig.ctx, rig.ctx.device().compute_capability()?)
    );
    fails(dnn.set_workspace(0), ErrorCode::InvalidValue, &["zero", "clear_workspace"]);
    assert_eq!(workspace_len(&dnn), None);
    dnn.set_workspace(100)?;
    dnn.workspace_mut().unwrap().fill(7)?;
    dnn.set_workspace(50)?;
    assert_eq!(dnn.workspace().unwrap().to_vec()?, [7; 100]);
    dnn.set_workspace(101)?;
    assert_eq!(workspace_len(&dnn), Some(101));
    dnn.clear_workspace();
    assert_eq!(workspace_len(&dnn), None);
    Ok(())
}

fn a_stream_or_buffer_of_another_context_is_refused() -> Outcome {
    let (rig, mut dnn, mut net, _) = start()?;
    let foreign = Stream::new(&Context::new(&rig.ctx.device(), cuda_safe::ContextFlags::empty())?)?;
    fails(dnn.set_stream(&foreign), ErrorCode::InvalidContext, &["can't take"]);
    let mut y = DeviceBuffer::zeroed(&foreign, LEN)?;
    fails(net.run(&mut dnn, &mut y), ErrorCode::InvalidContext, &["can't use"]);
    Ok(())
}

fn no_plan_is_built_on_a_blas_handle_of_another_context() -> Outcome {
    let (rig, mut dnn, mut net, _) = start()?;
    net.first(&mut dnn, Net::conv())?;
    let context = Context::new(&rig.ctx.device(), cuda_safe::ContextFlags::empty())?;
    let (mut other, searches) = (DnnHandle::new(&context)?, SEARCHES.load(Relaxed));
    std::mem::swap(dnn.blas_mut(), other.blas_mut());
    fails(net.first(&mut dnn, Net::conv().tf32(true)), ErrorCode::InvalidContext, &["can't use"]);
    assert_eq!(SEARCHES.load(Relaxed), searches);
    Ok(())
}

fn plans_are_built_once_and_those_used_longest_ago_make_room() -> Outcome {
    let (_rig, mut dnn, mut net, mut y) = start()?;
    dnn.set_plan_capacity(2);
    for (pixels, searches) in [(1, 1), (2, 2), (1, 2), (3, 3), (1, 3), (2, 4)] {
        net.second(&mut dnn, &mut y, pixels)?;
        assert_eq!((SEARCHES.load(Relaxed), LAST_CAPACITY.load(Relaxed)), (searches, 1));
    }
    (0..3).try_for_each(|_| net.first(&mut dnn, Net::conv()))?;
    assert_eq!((SEARCHES.load(Relaxed), dnn.cached_plans()), (5, 3));
    dnn.set_plan_capacity(0);
    net.first(&mut dnn, Net::conv())?;
    assert_eq!((net.hidden.to_vec()?, dnn.cached_plans()), (vec![3.0; LEN], 0));
    Ok(())
}

fn the_workspace_grows_for_a_plan_within_its_limit() -> Outcome {
    let (_rig, mut dnn, mut net, mut y) = start()?;
    for (limit, expected) in [(0, None), (2000, Some(WORKSPACES[1])), (MIB, Some(WORKSPACES[0]))] {
        dnn.set_workspace_limit(limit);
        net.first(&mut dnn, Net::conv().tf32(true))?;
        assert_eq!(workspace_len(&dnn), expected);
        dnn.clear_workspace();
        net.second(&mut dnn, &mut y, PIXELS)?;
        assert_eq!(workspace_len(&dnn), expected);
    }
    assert_eq!(y.to_vec()?, [18.0; LEN]);
    Ok(())
}

fn tensor_cores_take_f32_only_on_request() -> Outcome {
    let (_rig, mut dnn, mut net, _) = start()?;
    for (tf32, plan) in [(false, 1), (true, 0), (false, 1)] {
        net.first(&mut dnn, Net::conv().tf32(tf32))?;
        assert_eq!(LAST_PLAN.load(Relaxed), plan);
    }
    Ok(())
}

fn an_engine_that_declines_gives_way_and_the_last_explains() -> Outcome {
    let (_rig, mut dnn, mut net, _) = start()?;
    DECLINE_NEXT.store(true, Relaxed);
    net.first(&mut dnn, Net::conv())?;
    assert_eq!((LAST_PLAN.load(Relaxed), net.hidden.to_vec()?), (2, vec![3.0; LEN]));

    DECLINE_NEXT.store(true, Relaxed);
    let error = net.first(&mut dnn, Net::conv()).unwrap_err();
    let DnnError::Cudnn { status, call, last_error, .. } = &error else { panic!("{error}") };
    assert_eq!((*status, *call), (CudnnStatus::NotSupportedShape, "cudnnBackendExecute"));
    assert_eq!(last_error, "the stand-in was told to decline");

    dnn.set_workspace_limit(0);
    DECLINE_NEXT.store(true, Relaxed);
    let words =
        ["Conv2d {", "no usable engine", "of engine 2 failed", "needs 1024 bytes of workspace"];
    fails(net.first(&mut dnn, Net::conv()), ErrorCode::NotSupported, &words);
    Ok(())
}
