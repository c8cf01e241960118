//! Cooperative launches, clusters, priorities and early starts, on streams and in graphs.

use cuda_safe::prelude::*;
use cuda_safe::sys::CUresult;
use cuda_safe::{
    ContextFlags, DeviceAttribute, ErrorCode, FunctionAttribute, GraphBuilder, GreenContext, Task,
};

use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(the_largest_cooperative_grid_meets_and_one_more_block_is_an_error),
        case!(a_cooperative_launch_is_captured_built_and_set),
        case!(a_node_that_is_refused_its_options_is_taken_out).simulated(|sim| sim),
        case!(a_launch_on_every_device_is_one_ordered_operation),
        case!(a_launch_on_three_devices_is_one_ordered_operation).simulated(|sim| sim.devices(3)),
        case!(a_launch_on_devices_refuses_bad_parts),
        case!(blocks_of_a_cluster_read_each_others_shared_memory),
        case!(a_cluster_is_captured_built_and_set),
        case!(a_cluster_must_divide_its_grid),
        case!(a_cluster_over_eight_names_its_limit_until_it_is_allowed),
        case!(a_priority_launches_and_a_node_keeps_it),
        case!(a_priority_overtakes_waiting_blocks),
        case!(an_early_start_sees_the_kernel_before_it),
        case!(an_early_start_overlaps_on_a_stream_and_in_a_graph),
        case!(an_old_driver_names_what_each_option_needs)
            .simulated(|sim| sim.driver_version(11020)),
        case!(a_cooperative_grid_counts_a_green_streams_multiprocessors).alone(),
    ]
}

fn mirror_in(ctx: &Context) -> Outcome<Function> {
    let has_it = ctx.device().attribute(DeviceAttribute::CooperativeLaunch)? != 0;
    needs(has_it, "cooperative launches")?;
    Ok(Module::from_ptx(ctx, OPTIONS_PTX)?.get_function("mirror")?)
}

fn mirrored(seed: u32, blocks: u32) -> Vec<u32> {
    (seed..seed + blocks).rev().collect()
}

fn rotated(seed: u32, blocks: u32, size: u32) -> Vec<u32> {
    let mut all: Vec<_> = (seed..seed + blocks).collect();
    all.chunks_mut(size as usize).for_each(|cluster| cluster.rotate_left(1));
    all
}

fn the_largest_cooperative_grid_meets_and_one_more_block_is_an_error() -> Outcome {
    for shared in [0, 40 << 10] {
        // After one cooperative launch, a context's plain ones see its workspace too.
        let rig = Rig::of(Context::new(&Device::get(0)?, ContextFlags::empty())?)?;
        let mirror = mirror_in(&rig.ctx)?;
        let most = mirror.max_cooperative_grid(128, shared)?;
        let mut slots = rig.filled(0, most as usize + 2)?;
        let mut out = rig.filled(0, most as usize + 1)?;
        let mut run = |launch: Launch<'_>| -> CudaResult<_> {
            unsafe {
                rig.a.launch(&mirror, launch.shared_memory(shared), (&mut slots, &mut out, 5))
            }?;
            out.slice(..most as usize)?.to_vec()
        };
        assert_eq!(run(Launch::new(most, 128))?, vec![0; most as usize]);
        assert_eq!(run(Launch::new(most, 128).cooperative())?, mirrored(5, most));
        let words =
            ["`mirror`", &format!("{} cooperative blocks", most + 1), &format!("the {most} ")];
        let outcome = run(Launch::new(most + 1, 128).cooperative());
        fails(outcome, ErrorCode::CooperativeLaunchTooLarge, &words);
    }
    Ok(())
}

fn a_cooperative_launch_is_captured_built_and_set() -> Outcome {
    let rig = Rig::new()?;
    let (mirror, launch) = (mirror_in(&rig.ctx)?, Launch::new(4, 32).cooperative());
    let (mut slots, mut out) = (rig.filled(0, 5)?, rig.filled(0, 4)?);
    let (huge, too_large) =
        (Launch::new(1 << 20, 32).cooperative(), ErrorCode::CooperativeLaunchTooLarge);
    let captured = rig.a.capture(|s| unsafe {
        fails(s.launch(&mirror, huge, (&mut slots, &mut out, 0)), too_large, &["`mirror`"]);
        s.launch(&mirror, launch, (&mut slots, &mut out, 10))
    })?;
    let mut exec = captured.instantiate()?;
    rig.b.replay(&exec)?;
    assert_eq!(out.to_vec()?, mirrored(10, 4));

    let mut task =
        |launch, seed: u32| unsafe { Task::launch(&mirror, launch, (&mut slots, &mut out, seed)) };
    fails(task(huge, 0), too_large, &["`mirror`"]);
    let (first, second, plain) =
        (task(launch, 20)?, task(launch, 30)?, task(Launch::new(4, 32), 0)?);
    let mut graph = GraphBuilder::new(&rig.ctx)?;
    let node = graph.add(first, &[])?;
    exec = graph.build().instantiate()?;
    rig.b.replay(&exec)?;
    assert_eq!(out.to_vec()?, mirrored(20, 4));
    exec.set(node, second)?;
    fails(exec.set(node, plain), ErrorCode::InvalidValue, &["cooperative"]);
    rig.b.replay(&exec)?;
    assert_eq!(out.to_vec()?, mirrored(30, 4));
    Ok(())
}

fn a_node_that_is_refused_its_options_is_taken_out() -> Outcome {
    let rig = Rig::new()?;
    let (mut slots, mut out) = (rig.filled(0, 2)?, rig.filled(0, 1)?);
    let launch = Launch::new(1, 1).cooperative();
    let task = unsafe { Task::launch(&mirror_in(&rig.ctx)?, launch, (&mut slots, &mut out, 1)) }?;
    let mut graph = GraphBuilder::new(&rig.ctx)?;
    cuda_safe_sim::fail_next("cuGraphKernelNodeSetAttribute", CUresult::CUDA_ERROR_UNKNOWN);
    fails(graph.add(task, &[]), ErrorCode::Unknown, &["`mirror`"]);
    assert_eq!(graph.build().nodes()?, []);
    Ok(())
}

fn a_launch_on_three_devices_is_one_ordered_operation() -> Outcome {
    a_launch_on_every_device_is_one_ordered_operation()
}

fn a_launch_on_every_device_is_one_ordered_operation() -> Outcome {
    let (mut parts, name) = (Vec::new(), Device::get(0)?.name()?);
    for device in Device::list()? {
        let has_it = device.attribute(DeviceAttribute::CooperativeMultiDeviceLaunch)? != 0;
        needs(has_it && device.name()? == name, "identical GPUs with the multi-device launch")?;
        let rig = Rig::of(Context::primary(&device)?)?;
        parts.push((mirror_in(&rig.ctx)?, rig.filled(0, 5)?, rig.filled(0, 4)?, rig));
    }
    for (_, _, out, rig) in &mut parts {
        rig.stall(&rig.b)?;
        rig.b.fill(out, 99)?;
    }
    let stream = parts[0].3.a.clone();
    let each = (parts.iter_mut().zip(0_u32..))
        .map(|((mirror, slots, out, _), index)| (&*mirror, (slots, out, 10 * index)));
    unsafe { stream.launch_on_devices(Launch::new(4, 32), each) }?;
    for (index, (_, slots, out, rig)) in parts.into_iter().enumerate().rev() {
        drop(slots);
        let fresh = (DeviceBuffer::<u32>::zeroed(&stream, 5)?, rig.filled(7, 5)?);
        assert_eq!(out.to_vec()?, mirrored(10 * index as u32, 4));
        assert_eq!((fresh.0.to_vec()?, fresh.1.to_vec()?), (vec![0; 5], vec![7; 5]));
    }
    Ok(())
}

fn a_launch_on_devices_refuses_bad_parts() -> Outcome {
    let (rig, invalid) = (Rig::new()?, ErrorCode::InvalidValue);
    let has_it = rig.ctx.device().attribute(DeviceAttribute::CooperativeMultiDeviceLaunch)? != 0;
    needs(has_it, "the multi-device launch")?;
    let (count, one) = (rig.module.get_function("count")?, Launch::new(1, 1));
    let run = |launch, parts| unsafe { rig.a.launch_on_devices(launch, vec![(&count, ()); parts]) };
    fails(run(one, 0), invalid, &["the first part"]);
    fails(run(one, 2), invalid, &["two parts", "device 0"]);
    fails(run(one.cluster(1), 1), ErrorCode::NotSupported, &["cluster"]);
    fails(rig.a.capture(|_| run(one, 1)), ErrorCode::StreamCaptureUnsupported, &["several"]);
    assert_eq!(rig.module.global::<u32>("counters")?.to_vec()?[0], 10);
    Ok(())
}

fn blocks_of_a_cluster_read_each_others_shared_memory() -> Outcome {
    let rig = Rig::new()?;
    let (rotate, mut out) = (hopper_module(&rig.ctx)?.get_function("rotate")?, rig.filled(0, 16)?);
    for size in [1, 2, 8] {
        unsafe { rig.a.launch(&rotate, Launch::new(16, 1).cluster(size), (&mut out, 100)) }?;
        assert_eq!(out.to_vec()?, rotated(100, 16, size));
    }
    Ok(())
}

fn a_cluster_is_captured_built_and_set() -> Outcome {
    let (rig, launch) = (Rig::new()?, Launch::new(8, 1).cluster(4));
    let (rotate, mut out) = (hopper_module(&rig.ctx)?.get_function("rotate")?, rig.filled(0, 8)?);
    let captured = rig.a.capture(|s| unsafe { s.launch(&rotate, launch, (&mut out, 10)) })?;
    rig.b.replay(&captured.instantiate()?)?;
    assert_eq!(out.to_vec()?, rotated(10, 8, 4));

    let mut graph = GraphBuilder::new(&rig.ctx)?;
    let node = graph.add(unsafe { Task::launch(&rotate, launch, (&mut out, 20)) }?, &[])?;
    let mut exec = graph.build().instantiate()?;
    rig.b.replay(&exec)?;
    assert_eq!(out.to_vec()?, rotated(20, 8, 4));
    exec.set(node, unsafe { Task::launch(&rotate, launch, (&mut out, 30)) }?)?;
    let other = unsafe { Task::launch(&rotate, launch.cluster(2), (&mut out, 40)) }?;
    fails(exec.set(node, other), ErrorCode::InvalidValue, &["cluster"]);
    rig.b.replay(&exec)?;
    assert_eq!(out.to_vec()?, rotated(30, 8, 4));
    Ok(())
}

fn a_cluster_must_divide_its_grid() -> Outcome {
    let rig = Rig::new()?;
    let (rotate, mut out) = (hopper_module(&rig.ctx)?.get_function("rotate")?, rig.filled(0, 6)?);
    for (cluster, words) in [((4, 1), "x of 6"), ((2, 2), "y of 1"), ((0, 1), "cluster's 0")] {
        let launch = Launch::new(6, 1).cluster(cluster);
        let outcome = unsafe { rig.a.launch(&rotate, launch, (&mut out, 1)) };
        fails(outcome, ErrorCode::InvalidClusterSize, &["`rotate`", words]);
    }
    assert_eq!(out.to_vec()?, [0; 6]);
    Ok(())
}

fn a_cluster_over_eight_names_its_limit_until_it_is_allowed() -> Outcome {
    needs_gpu("occupancy of clusters")?;
    let (rig, launch) = (Rig::new()?, Launch::new(16, 1).cluster(16));
    let (rotate, mut out) = (hopper_module(&rig.ctx)?.get_function("rotate")?, rig.filled(0, 16)?);
    let outcome = unsafe { rig.a.launch(&rotate, launch, (&mut out, 1)) };
    fails(outcome, ErrorCode::InvalidClusterSize, &["16 blocks in a cluster", "limit of 8"]);
    rotate.set_attribute(FunctionAttribute::NonPortableClusterSizeAllowed, 1)?;
    needs(rotate.max_cluster_size(launch)? >= 16, "a GPU with clusters of 16")?;
    unsafe { rig.a.launch(&rotate, launch, (&mut out, 1)) }?;
    assert_eq!(out.to_vec()?, rotated(1, 16, 16));
    Ok(())
}

fn a_priority_launches_and_a_node_keeps_it() -> Outcome {
    needs_driver(12, 0)?;
    let (rig, launch) = (Rig::new()?, Launch::new(2, 3).priority(i32::MIN));
    let (census, mut out) = (rig.module.get_function("census")?, rig.filled(0, 1)?);
    unsafe { rig.a.launch(&census, launch, (&mut out,)) }?;
    let mut builder = GraphBuilder::new(&rig.ctx)?;
    let node = builder.add(unsafe { Task::launch(&census, launch, (&mut out,)) }?, &[])?;
    let mut exec = builder.build().instantiate()?;
    let plain = unsafe { Task::launch(&census, Launch::new(1, 1), (&mut out,)) }?;
    fails(exec.set(node, plain), ErrorCode::InvalidValue, &["priority"]);
    rig.a.replay(&exec)?;
    let plain = rig.a.capture(|s| unsafe { s.launch(&census, Launch::new(1, 1), (&mut out,)) })?;
    assert!(!exec.update(&plain)?);
    rig.a.replay(&exec)?;
    assert_eq!(out.to_vec()?, [13]);
    Ok(())
}

fn a_priority_overtakes_waiting_blocks() -> Outcome {
    needs_gpu("scheduler")?;
    needs_driver(12, 0)?;
    needs(!under_sanitizer(), "kernels that run side by side")?;
    let rig = Rig::new()?;
    let (spin, census) = (rig.module.get_function("spin")?, rig.module.get_function("census")?);
    let (mut out, end) = (DeviceBuffer::<u32>::zeroed(&rig.b, 1)?, Event::new(&rig.ctx)?);
    let urgent = Launch::new(1, 1024).priority(i32::MIN);
    let mut builder = GraphBuilder::new(&rig.ctx)?;
    builder.add(unsafe { Task::launch(&census, urgent, (&mut out,)) }?, &[])?;
    let captured = rig.b.capture(|s| unsafe { s.launch(&census, urgent, (&mut out,)) })?;
    for graph in [None, Some(builder.build().instantiate()?), Some(captured.instantiate()?)] {
        rig.ctx.synchronize()?;
        // A hundred waves of 2 ms, which an ordinary launch would have to sit out.
        let crowd = Launch::new(100 * spin.max_cooperative_grid(1024, 0)?, 1024);
        let start = std::time::Instant::now();
        unsafe { rig.a.launch(&spin, crowd, (2_000_000_u64,)) }?;
        rig.a.record(&end)?;
        match &graph {
            Some(graph) => rig.b.replay(graph),
            None => unsafe { rig.b.launch(&census, urgent, (&mut out,)) },
        }?;
        rig.b.synchronize()?;
        assert!(start.elapsed().as_millis() < 100 && !end.is_complete()?, "{:?}", start.elapsed());
    }
    assert_eq!(out.to_vec()?, [3 * 1024]);
    Ok(())
}

/// What `trail` saw and how long it waited: on a stream, and then in a graph.
fn trail_after_lead() -> Outcome<[Vec<u32>; 2]> {
    needs_driver(12, 3)?;
    let (rig, one) = (Rig::new()?, Launch::new(1, 1));
    let module = hopper_module(&rig.ctx)?;
    let (lead, trail) = (module.get_function("lead")?, module.get_function("trail")?);
    let mut x = DeviceBuffer::<u32>::zeroed(&rig.a, 1)?;
    let mut out = DeviceBuffer::<u32>::zeroed(&rig.a, 2)?;
    let task = unsafe { Task::launch(&trail, one.early_start(), (&x, &mut out)) };
    fails(task, ErrorCode::NotSupported, &["capture"]);
    let mut both = |s: &Stream, out: &mut DeviceBuffer<u32>| unsafe {
        s.launch(&lead, one, (&mut x,))?;
        s.launch(&trail, one.early_start(), (&x, out))
    };
    both(&rig.a, &mut out)?;
    let on_stream = out.to_vec()?;
    let graph = rig.a.capture(|s| both(s, &mut out))?;
    let edges = graph.nodes()?.into_iter().map(|node| Ok(graph.dependencies(node)?.len()));
    assert_eq!(edges.sum::<CudaResult<usize>>()?, 1);
    rig.a.replay(&graph.instantiate()?)?;
    Ok([on_stream, out.to_vec()?])
}

fn an_early_start_sees_the_kernel_before_it() -> Outcome {
    assert_eq!(trail_after_lead()?.map(|out| out[0]), [1, 2]);
    Ok(())
}

fn an_early_start_overlaps_on_a_stream_and_in_a_graph() -> Outcome {
    needs_gpu("kernels that overlap")?;
    needs(!under_sanitizer(), "kernels that run side by side")?;
    let waits = trail_after_lead()?.map(|out| out[1]);
    assert!(waits.iter().all(|&nanoseconds| nanoseconds > 1_000_000), "{waits:?}");
    Ok(())
}

fn an_old_driver_names_what_each_option_needs() -> Outcome {
    let (rig, one, old) = (Rig::new()?, Launch::new(1, 1), ErrorCode::CallRequiresNewerDriver);
    let count = rig.module.get_function("count")?;
    for (launch, words) in [
        (one.cluster(1), "a cluster needs CUDA 11.8"),
        (one.early_start(), "an early start needs CUDA 11.8"),
        (one.priority(0), "priority needs CUDA 12.0"),
    ] {
        fails(unsafe { rig.a.launch(&count, launch, ()) }, old, &["`count`", words]);
    }
    fails(count.max_cluster_size(one), old, &["11.8"]);
    fails(count.attribute(FunctionAttribute::RequiredClusterWidth), old, &["11.8"]);
    Ok(())
}

fn a_cooperative_grid_counts_a_green_streams_multiprocessors() -> Outcome {
    needs_driver(12, 5)?;
    let rig = Rig::of(Context::primary(&Device::get(0)?)?)?;
    let (mirror, part) =
        (mirror_in(&rig.ctx)?, GreenContext::split(&rig.ctx, 1, 16)?.parts.remove(0));
    let (ours, whole) = (part.stream()?, mirror.max_cooperative_grid(128, 0)?);
    assert_eq!(mirror.max_cooperative_grid_on(&rig.a, 128, 0)?, whole);
    let all = rig.ctx.device().attribute(DeviceAttribute::MultiprocessorCount)? as u32;
    fails(
        unsafe { Stream::from_raw(&rig.ctx, ours.as_raw()) },
        ErrorCode::NotSupported,
        &["green"],
    );
    for stream in [&ours, &unsafe { Stream::borrow_raw(&rig.ctx, ours.as_raw()) }?] {
        let most = mirror.max_cooperative_grid_on(stream, 128, 0)?;
        assert_eq!(most * all, whole * part.multiprocessors());
        let mut slots = rig.filled(0, most as usize + 2)?;
        let mut out = rig.filled(0, most as usize + 1)?;
        let mut run = |blocks| unsafe {
            stream.launch(
                &mirror,
                Launch::new(blocks, 128).cooperative(),
                (&mut slots, &mut out, 5),
            )
        };
        fails(run(most + 1), ErrorCode::CooperativeLaunchTooLarge, &[&format!("the {most} ")]);
        run(most)?;
        assert_eq!(out.slice(..most as usize)?.to_vec()?, mirrored(5, most));
    }
    Ok(())
}
