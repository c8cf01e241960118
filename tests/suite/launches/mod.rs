//! Functions, launches and globals.

mod arguments;
mod declarations;
mod signatures;
mod tables;

use cuda_safe::prelude::*;
use cuda_safe::sys::CUresult;
use cuda_safe::{CacheConfig, DeviceAttribute, ErrorCode, FunctionAttribute, KernelArg};
use cuda_safe_sim as sim;

use crate::harness::*;

pub fn tests() -> Vec<Test> {
    let own = vec![
        case!(every_dimension_of_a_launch_runs),
        case!(arguments_can_be_listed_at_run_time),
        case!(wrong_arguments_name_the_kernel_and_the_parameter),
        case!(parameters_are_looked_up_once).simulated(|sim| sim),
        case!(a_bad_shape_names_its_limit),
        case!(a_shape_that_the_kernel_rules_out_names_its_requirement),
        case!(a_cluster_that_the_kernel_rules_out_names_its_requirement),
        case!(shared_memory_above_48_kb_just_works),
        case!(attributes_are_read_and_set),
        case!(a_missing_name_is_in_the_error),
        case!(globals_are_ordered_with_launches),
        case!(a_dropped_module_finishes_its_stalled_kernel),
        case!(every_list_of_uses_is_ordered),
        case!(a_driver_that_needs_a_current_context_is_given_one)
            .simulated(|sim| sim.driver_version(13000)),
        case!(the_newer_launch_call_waits_for_its_publication)
            .simulated(|sim| sim.driver_version(11070)),
    ];
    [own, arguments::tests(), declarations::tests(), signatures::tests(), tables::tests()]
        .into_iter()
        .flatten()
        .collect()
}

fn every_dimension_of_a_launch_runs() -> Outcome {
    let rig = Rig::new()?;
    let census = rig.module.get_function("census")?;
    let shapes = [
        (Launch::new((2, 3, 5), (7, 11)), 2310),
        (Launch::elements(0), 256),
        (Launch::elements(256_u32), 256),
        (Launch::elements(257_usize), 512),
    ];
    for (launch, threads) in shapes {
        let mut out = rig.filled(0, 1)?;
        unsafe { rig.a.launch(&census, launch, (&mut out,)) }?;
        assert_eq!(out.to_vec()?, [threads]);
    }
    Ok(())
}

fn arguments_can_be_listed_at_run_time() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y) = (rig.filled(0, 5)?, PinnedBuffer::<u32>::zeroed(&rig.ctx, 5)?);
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x, 3)?;
    let args: &[&dyn KernelArg] = &[&&x, &&mut y, &2_u32, &1_u32, &5_u32];
    unsafe { rig.b.launch(&rig.module.get_function("affine")?, Launch::elements(5), args) }?;
    stall.assert_pending();
    assert_eq!(*y.read()?, [7; 5]);
    Ok(())
}

fn wrong_arguments_name_the_kernel_and_the_parameter() -> Outcome {
    let (rig, one, invalid) = (Rig::new()?, Launch::new(1, 1), ErrorCode::InvalidValue);
    let (affine, spin) = (rig.module.get_function("affine")?, rig.module.get_function("spin")?);
    assert_eq!(affine.parameter_sizes(), Some(&[8, 8, 4, 4, 4][..]));
    let (x, mut y) = (rig.filled(1, 1)?, rig.filled(0, 1)?);
    unsafe {
        fails(
            rig.a.launch(&affine, one, (&x, &mut y, 1, 1)),
            invalid,
            &["`affine`", "parameter 5"],
        );
        fails(rig.a.launch(&spin, one, (1_u32,)), invalid, &["`spin`", "parameter 1", "8 bytes"]);
        fails(rig.a.launch(&spin, one, (1_u64, 1_u64)), invalid, &["`spin`", "given 2"]);
        fails(rig.a.launch(&affine, one, (&x, &mut y, 1, 1, x.len())), invalid, &["parameter 5"]);
    }
    assert_eq!(y.to_vec()?, [0]);
    Ok(())
}

fn parameters_are_looked_up_once() -> Outcome {
    let rig = Rig::new()?;
    let before = cuda_safe_sim::calls_to("cuFuncGetParamInfo");
    unsafe { rig.a.launch(&rig.module.get_function("spin")?, Launch::new(1, 1), (0_u64,)) }?;
    assert_eq!(cuda_safe_sim::calls_to("cuFuncGetParamInfo"), before);
    Ok(())
}

fn a_bad_shape_names_its_limit() -> Outcome {
    let rig = Rig::new()?;
    let (census, mut out) = (rig.module.get_function("census")?, rig.filled(0, 1)?);
    let most = rig.ctx.device().attribute(DeviceAttribute::MaxSharedMemoryPerBlockOptin)? as usize;
    let limit = most.to_string();
    let shapes: [(_, &[&str]); 7] = [
        (Launch::new(0, 1), &["grid whose x is 0"]),
        (Launch::elements(u64::MAX), &["grid whose x", "2147483647"]),
        (Launch::new((1, 70_000), 1), &["grid whose y is 70000", "65535"]),
        (Launch::new(1, 2048), &["block whose x is 2048", "1024"]),
        (Launch::new(1, (64, 64)), &["4096 threads", "1024"]),
        (Launch::new(1, 1).shared_memory(most + 1), &["shared memory", &limit]),
        (Launch::new(1, 1).shared_memory(1 << 32), &["4294967296", &limit]),
    ];
    for (launch, words) in shapes {
        let result = unsafe { rig.a.launch(&census, launch, (&mut out,)) };
        assert!(fails(result, ErrorCode::InvalidValue, words).to_string().contains("`census`"));
    }
    assert_eq!(out.to_vec()?, [0]);
    Ok(())
}

/// An empty kernel with these directives.
fn demanding(rig: &Rig, (version, target): (&str, &str), directives: &str) -> CudaResult<Function> {
    let head = format!(".version {version}\n.target {target}\n.address_size 64");
    let entry = format!(".visible .entry spin(.param .u64 unused) {directives} {{ ret; }}");
    Module::from_ptx(&rig.ctx, &format!("{head}\n{entry}"))?.get_function("spin")
}

fn a_shape_that_the_kernel_rules_out_names_its_requirement() -> Outcome {
    let rig = Rig::new()?;
    for (directives, block, words) in [
        (".maxntid 64, 1, 1", 128, ["limit of 64", "launch bounds"]),
        (".reqntid 16, 4, 1", 32, ["32 by 1 by 1", "one shape of 64 threads"]),
    ] {
        let kernel = demanding(&rig, ("7.0", "sm_52"), directives)?;
        let refused = unsafe { rig.a.launch(&kernel, Launch::new(1, block), (0_u64,)) };
        fails(refused, ErrorCode::InvalidValue, &words);
    }
    Ok(())
}

fn a_cluster_that_the_kernel_rules_out_names_its_requirement() -> Outcome {
    needs_gpu("kernels that require clusters")?;
    let rig = Rig::new()?;
    hopper_module(&rig.ctx)?;
    for (directives, launch, words) in [
        (".reqnctapercluster 2, 1, 1", Launch::new(3, 1), ["a grid of 3 by", "clusters of 2 by"]),
        (".reqnctapercluster 2, 1, 1", Launch::new(4, 1).cluster(4), ["of 4 by", "of 2 by"]),
        (".explicitcluster", Launch::new(4, 1), ["no cluster", "`Launch::cluster`"]),
    ] {
        let kernel = demanding(&rig, ("7.8", "sm_90"), directives)?;
        let refused = unsafe { rig.a.launch(&kernel, launch, (0_u64,)) }.unwrap_err().to_string();
        assert!(words.iter().all(|word| refused.contains(word)), "{refused}");
    }
    Ok(())
}

fn shared_memory_above_48_kb_just_works() -> Outcome {
    let rig = Rig::new()?;
    let (measure, mut out) = (rig.module.get_function("measure_shared")?, rig.filled(0, 1)?);
    let most = rig.ctx.device().attribute(DeviceAttribute::MaxSharedMemoryPerBlockOptin)? as u32;
    needs(most > 48 << 10, "a GPU with more than 48 KB of shared memory")?;
    for bytes in [1024, most, (48 << 10) + 4] {
        let launch = Launch::new(1, 1).shared_memory(bytes as usize);
        unsafe { rig.a.launch(&measure, launch, (&mut out,)) }?;
        assert_eq!(out.to_vec()?, [bytes]);
        measure.set_attribute(FunctionAttribute::MaxDynamicSharedSizeBytes, 0)?;
    }
    Ok(())
}

fn attributes_are_read_and_set() -> Outcome {
    let affine = Rig::new()?.module.get_function("affine")?;
    assert_eq!(
        (affine.name(), affine.attribute(FunctionAttribute::MaxThreadsPerBlock)?),
        ("affine", 1024)
    );
    affine.set_cache_config(CacheConfig::PreferL1)?;
    affine.set_attribute(FunctionAttribute::PreferredSharedMemoryCarveout, 50)?;
    assert_eq!(affine.attribute(FunctionAttribute::PreferredSharedMemoryCarveout)?, 50);
    fails(
        affine.set_attribute(FunctionAttribute::NumRegs, 1),
        ErrorCode::InvalidValue,
        &["NumRegs"],
    );
    Ok(())
}

fn a_missing_name_is_in_the_error() -> Outcome {
    let module = Rig::new()?.module;
    fails(module.get_function("afine"), ErrorCode::NotFound, &["no kernel `afine`"]);
    fails(module.global::<u32>("counter"), ErrorCode::NotFound, &["no variable `counter`"]);
    fails(module.get_function("a\0b"), ErrorCode::InvalidValue, &["NUL"]);
    fails(
        module.global::<[u8; 3]>("counters"),
        ErrorCode::InvalidValue,
        &["`counters`", "16 bytes"],
    );
    Ok(())
}

fn globals_are_ordered_with_launches() -> Outcome {
    let rig = Rig::new()?;
    let mut module =
        unsafe { Module::from_raw(&rig.ctx, Module::from_ptx(&rig.ctx, PTX)?.into_raw()) };
    let count = module.get_function("count")?;
    let count_on = |stream: &Stream| unsafe { stream.launch(&count, Launch::new(1, 1), ()) };
    let stall = rig.stall(&rig.a)?;
    count_on(&rig.a)?;
    stall.assert_pending();
    assert_eq!(module.global::<u32>("counters")?.to_vec()?, [30, 20, 30, 40]);

    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut module.global_mut::<u32>("counters")?, 1)?;
    count_on(&rig.b)?;
    count_on(&rig.c)?;
    stall.assert_pending();
    assert_eq!(module.global::<u32>("counters")?.to_vec()?, [3, 1, 1, 1]);
    Ok(())
}

fn a_dropped_module_finishes_its_stalled_kernel() -> Outcome {
    let rig = Rig::new()?;
    let (census, mut out) =
        (Module::from_ptx(&rig.ctx, PTX)?.get_function("census")?, rig.filled(0, 1)?);
    let stall = rig.stall(&rig.a)?;
    unsafe { rig.a.launch(&census, Launch::new(1, 9), (&mut out,)) }?;
    drop(census);
    stall.assert_pending();
    rig.ctx.trim()?;
    assert_eq!(out.to_vec()?, [9]);
    Ok(())
}

fn every_list_of_uses_is_ordered() -> Outcome {
    let rig = Rig::new()?;
    let (mut target, other, mut out) = (rig.filled(0, 1)?, rig.filled(0, 1)?, rig.filled(0, 1)?);
    let table = DeviceBuffer::from_slice(&rig.a, &[target.as_raw()])?;
    let (follow, stall) = (rig.module.get_function("follow")?, rig.stall(&rig.a)?);
    rig.a.fill(&mut target, 7)?;
    let (first, later) = ([Use::read(&target)], [Use::read(&other)]);
    let launch = (1..8).fold(Launch::new(1, 1).uses(&first), |launch, _| launch.uses(&later));
    let refused = unsafe { rig.b.launch(&follow, launch.uses(&later), (&table, &mut out)) };
    fails(refused, ErrorCode::InvalidValue, &["8 lists", "not 9"]);
    // The table is taken as ready, so that only the first list orders the launch.
    unsafe { rig.b.launch(&follow, launch, (table.as_raw(), &mut out)) }?;
    stall.assert_pending();
    assert_eq!(out.to_vec()?, [7]);
    Ok(())
}

fn a_driver_that_needs_a_current_context_is_given_one() -> Outcome {
    type Work = fn(&Rig, &DeviceBuffer<u32>, &mut DeviceBuffer<u32>) -> CudaResult<()>;
    let calls: [(&str, Work); 3] = [
        ("cuLaunchKernelEx", |rig, x, y| rig.affine(&rig.a, x, y, (1, 0))),
        ("cuMemcpyDtoDAsync", |rig, x, y| rig.a.copy(y, x)),
        ("cuStreamSynchronize", |rig, x, y| rig.a.copy(y, x).and_then(|()| rig.a.synchronize())),
    ];
    for (name, work) in calls {
        let rig = Rig::new()?;
        let (x, mut y) = (rig.filled(3, 4)?, rig.filled(0, 4)?);
        sim::fail_next(name, CUresult::CUDA_ERROR_INVALID_CONTEXT);
        work(&rig, &x, &mut y)?;
        assert!(!sim::clear_failures());
        assert_eq!(y.to_vec()?, [3; 4]);
        let pushes = sim::calls_to("cuCtxPushCurrent");
        (0..100).try_for_each(|_| rig.affine(&rig.a, &x, &mut y, (1, 0)))?;
        assert!(sim::calls_to("cuCtxPushCurrent") - pushes >= 100);
    }
    Ok(())
}

fn the_newer_launch_call_waits_for_its_publication() -> Outcome {
    let rig = Rig::new()?;
    let (x, mut y) = (rig.filled(3, 4)?, rig.filled(0, 4)?);
    rig.affine(&rig.a, &x, &mut y, (2, 0))?;
    assert!(cuda_safe::try_driver()?.cuLaunchKernelEx.is_some());
    assert_eq!((y.to_vec()?, sim::calls_to("cuLaunchKernelEx")), (vec![6; 4], 0));
    Ok(())
}
