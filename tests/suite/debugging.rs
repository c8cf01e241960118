//! The module `debug`.

use cuda_safe::debug::{self, Float, GuardedBuffer, MemoryKind};
use cuda_safe::dnn::{bf16, f16};
use cuda_safe::prelude::*;
use cuda_safe::{ErrorCode, ManagedBuffer};

use crate::harness::*;
use crate::vmm::page;

const CHECK: &str = "CUDA_SAFE_CHECK_LAUNCHES";

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_scan_counts_and_places_nans_and_infinities),
        case!(every_half_precision_pattern_is_classified),
        case!(a_scan_waits_for_the_writer_and_stays_in_its_view),
        case!(a_guarded_buffer_works_up_to_its_last_element),
        case!(one_element_past_a_guarded_buffer_faults).faulting().with_variable(CHECK, "1"),
        case!(the_checking_mode_names_the_kernel_that_faulted).faulting().with_variable(CHECK, "1"),
        case!(the_checking_mode_leaves_a_capture_alone).faulting().with_variable(CHECK, "1"),
        case!(without_the_checking_mode_a_launch_does_not_wait).with_variable(CHECK, "0"),
        case!(the_report_lists_what_is_still_held).alone(),
    ]
}

/// Holds a scan against the host's own idea of each value.
fn agrees<T: Float + Into<f64>>(rig: &Rig, values: &[T]) -> Outcome {
    let expected = |test: fn(f64) -> bool| {
        let holds = values.iter().map(|&value| test(value.into()));
        (holds.clone().filter(|&is| is).count(), holds.clone().position(|is| is))
    };
    let found = debug::scan(&rig.a, &DeviceBuffer::from_slice(&rig.a, values)?)?;
    assert_eq!((found.nans, found.first_nan), expected(f64::is_nan));
    assert_eq!((found.infinities, found.first_infinity), expected(f64::is_infinite));
    assert_eq!(found.first(), expected(|value| !value.is_finite()).1);
    Ok(())
}

fn a_scan_counts_and_places_nans_and_infinities() -> Outcome {
    let rig = Rig::new()?;
    agrees::<f32>(&rig, &[])?;
    agrees(&rig, &[0.0, -0.0, f32::MAX, f32::MIN, f32::from_bits(1)])?;
    agrees(&rig, &[f32::NAN, f32::NEG_INFINITY, f32::from_bits(0x7f80_0001), f32::INFINITY])?;
    agrees(&rig, &[f64::MAX, f64::NEG_INFINITY, f64::from_bits(0xfff0_0000_0000_0001), f64::MIN])?;
    // More elements than threads, with one random pattern in 256 or 2048 not finite.
    let random = numbers(1, 1_200_002);
    agrees::<f32>(&rig, bytemuck::cast_slice(&random))?;
    agrees::<f64>(&rig, &bytemuck::pod_collect_to_vec(&random))?;
    let mut last = vec![1.0_f32; 600_001];
    last[600_000] = f32::INFINITY;
    agrees(&rig, &last)
}

fn every_half_precision_pattern_is_classified() -> Outcome {
    let (rig, patterns) = (Rig::new()?, Vec::from_iter(0..=u16::MAX));
    agrees::<f16>(&rig, bytemuck::cast_slice(&patterns))?;
    agrees::<bf16>(&rig, bytemuck::cast_slice(&patterns))
}

fn a_scan_waits_for_the_writer_and_stays_in_its_view() -> Outcome {
    let rig = Rig::new()?;
    let mut x = DeviceBuffer::<f32>::zeroed(&rig.a, 100)?;
    assert_eq!(debug::scan(&rig.b, &x)?.first(), None);
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x.slice_mut(40..)?, f32::NAN)?;
    stall.assert_pending();
    let found = debug::scan(&rig.b, &x.slice(33..50)?)?;
    assert_eq!((found.nans, found.first_nan, found.infinities), (10, Some(7), 0));
    let captured = rig.a.capture(|s| debug::scan(s, &x).map(drop));
    fails(captured, ErrorCode::StreamCaptureUnsupported, &["scan"]);
    Ok(())
}

fn a_guarded_buffer_works_up_to_its_last_element() -> Outcome {
    let rig = Rig::new()?;
    let page = page(&rig)?;
    for len in [0, 1, 1001, page / 4, page / 4 + 1] {
        let x = GuardedBuffer::from_slice(&rig.a, &vec![2; len])?;
        let mut y = GuardedBuffer::zeroed(&rig.a, len)?;
        assert_eq!((y.as_raw() as usize + 4 * len) % page, 0);
        rig.affine(&rig.b, &x, &mut y, (3, 1))?;
        drop(x);
        assert_eq!(y.to_vec()?, vec![7; len]);
    }
    fails(GuardedBuffer::<u32>::alloc(&rig.a, usize::MAX / 2), ErrorCode::InvalidValue, &[]);
    Ok(())
}

fn one_element_past_a_guarded_buffer_faults() -> Outcome {
    let rig = Rig::new()?;
    let (x, affine) = (rig.filled(1, 1002)?, rig.module.get_function("affine")?);
    let mut y = GuardedBuffer::<u32>::zeroed(&rig.a, 1001)?;
    let mut write = |n: u32| unsafe {
        rig.a.launch(&affine, Launch::elements(n), (&x, &mut y, 1_u32, 0_u32, n))
    };
    write(1001)?;
    fails(write(1002), ErrorCode::IllegalAddress, &["`affine` faulted"]);
    if on_simulator() {
        let seen = cuda_safe_sim::violations();
        assert!(matches!(&seen[..], [only] if only.contains("unmapped")), "{seen:?}");
    }
    Ok(())
}

fn the_checking_mode_names_the_kernel_that_faulted() -> Outcome {
    let rig = Rig::new()?;
    assert!(debug::checks_launches()?);
    let crash = rig.module.get_function("crash")?;
    rig.spin(&rig.a, 50_000)?;
    assert!(rig.a.is_idle()?);
    let launched = unsafe { rig.a.launch(&crash, Launch::new(1, 1), ()) };
    fails(launched, ErrorCode::IllegalAddress, &["the kernel `crash` faulted", "must restart"]);
    Ok(())
}

fn the_checking_mode_leaves_a_capture_alone() -> Outcome {
    let rig = Rig::new()?;
    let crash = rig.module.get_function("crash")?;
    let graph = rig.a.capture(|s| unsafe { s.launch(&crash, Launch::new(1, 1), ()) })?;
    let graph = graph.instantiate()?;
    fails(rig.a.replay(&graph), ErrorCode::IllegalAddress, &["replay faulted"]);
    Ok(())
}

fn without_the_checking_mode_a_launch_does_not_wait() -> Outcome {
    let rig = Rig::new()?;
    assert!(!debug::checks_launches()?);
    rig.stall(&rig.a)?.assert_pending();
    Ok(())
}

fn the_report_lists_what_is_still_held() -> Outcome {
    let rig = Rig::new()?;
    let listed = || -> CudaResult<Vec<_>> {
        let report = debug::live_allocations()?;
        Ok(report.allocations.iter().map(|live| (live.kind, live.address, live.bytes)).collect())
    };
    let (_earlier, page) = (rig.filled(0, 7)?, crate::vmm::page(&rig)?);
    debug::track_allocations(true);
    let (mut x, _empty) = (rig.filled(0, 1000)?, rig.filled(0, 0)?);
    let pinned = PinnedBuffer::<u8>::zeroed(&rig.ctx, 8192)?;
    let managed = ManagedBuffer::<u8>::zeroed(&rig.ctx, 4096)?;
    let guarded = GuardedBuffer::<u8>::alloc(&rig.a, 5)?;
    debug::track_allocations(false);
    let _later = rig.filled(0, 7)?;
    let all = [
        (MemoryKind::Device, x.as_raw(), 4000),
        (MemoryKind::Pinned, pinned.as_raw(), 8192),
        (MemoryKind::Managed, managed.as_raw(), 4096),
        (MemoryKind::Physical, 0, page),
    ];
    assert_eq!(listed()?, all);
    let report = debug::live_allocations()?;
    let heading = format!("live allocations: 4, of {} bytes", 16288 + page);
    assert!(report.to_string().starts_with(&heading), "{report}");
    assert!(
        report.to_string().ends_with(&format!(" {page} bytes: Physical, device 0")),
        "{report}"
    );
    assert!(format!("{report:#}").lines().count() > report.to_string().lines().count());

    let graph = rig.a.capture(|s| s.fill(&mut x, 1))?;
    drop((x, pinned, managed, guarded));
    assert_eq!(listed()?, all[..1]);
    drop(graph);
    assert_eq!(listed()?, []);
    Ok(())
}
