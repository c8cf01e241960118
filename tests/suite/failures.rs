//! Driver calls that fail, by the simulator's doing.

use cuda_safe::prelude::*;
use cuda_safe::sys::CUresult;
use cuda_safe::{ErrorCode, MemoryAccess};
use cuda_safe_sim as sim;

use crate::harness::*;
use crate::vmm::mapped;

pub fn tests() -> Vec<Test> {
    vec![
        case!(any_call_can_fail_without_a_panic_or_a_silent_leak).simulated(|sim| sim).leaking(),
        case!(any_call_can_fail_on_a_device_without_pools)
            .simulated(|sim| sim.memory_pools(false))
            .leaking(),
        case!(a_failure_in_drop_is_logged_and_not_returned_later).simulated(|sim| sim).leaking(),
        case!(the_referee_sees_a_wait_that_did_nothing).simulated(|sim| sim),
    ]
}

/// Runs `scenario` for each driver call that it makes, with that call failing, and then with all
/// from that one on failing. It may return an error, but not a wrong result. Only a clean-up that
/// failed may leak, and it must be logged.
pub fn sweep(scenario: impl Fn() -> CudaResult<()>) -> Outcome {
    let (unknown, full) = (CUresult::CUDA_ERROR_UNKNOWN, CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    let (once, lasting) = (sim::fail_call as fn(usize, CUresult), sim::fail_from as _);
    let (mut errors, mut leaked) = (0, Vec::new());
    scenario()?;
    for (fail, status) in [(once, unknown), (once, full), (lasting, unknown)] {
        for call in 0.. {
            fail(call, status);
            let outcome = scenario();
            let past_the_end = sim::clear_failures();
            sim::finish();
            let (mut violations, warnings) = (sim::violations(), forgive_failed_clean_ups()?);
            // A capture whose streams can't be joined must still be ended, and fails then.
            violations.retain(|text| outcome.is_ok() || !text.contains("wasn't joined back"));
            assert!(violations.is_empty(), "failing call {call} gave {outcome:?}: {violations:#?}");
            assert!(
                !warnings.is_empty() || comes_about(|| sim::leaks().len() <= leaked.len()),
                "failing call {call} gave {outcome:?}, and silently left {:#?}",
                sim::leaks().iter().filter(|leak| !leaked.contains(*leak)).collect::<Vec<_>>()
            );
            leaked = sim::leaks();
            if past_the_end {
                assert_eq!(warnings, "");
                outcome?;
                break;
            }
            errors += usize::from(outcome.is_err());
        }
    }
    assert!(errors > 30, "only {errors} failures were reported");
    Ok(())
}

/// Takes the log, and pops any context that it says could not be popped.
pub fn forgive_failed_clean_ups() -> CudaResult<String> {
    let warnings = take_warnings().concat();
    while !Rig::current().is_null() {
        assert!(warnings.contains("restoring the current context"), "a context is left current");
        raw!(cuCtxPopCurrent_v2(&mut std::ptr::null_mut()))?;
    }
    Ok(warnings)
}

fn scenario() -> CudaResult<()> {
    let rig = Rig::new()?;
    let mut pinned = PinnedBuffer::from_slice(&rig.ctx, &[1; 16])?;
    let (mut x, y) = (DeviceBuffer::alloc(&rig.a, 16)?, rig.filled(2, 16)?);
    let mut mapping = mapped(&rig.ctx, 2 * MIB)?;
    let mut sum = mapping.cast_mut::<u32>()?.into_slice(..16)?;
    rig.a.copy(&mut x, &pinned)?;
    sum.fill(10)?;
    rig.accumulate(&rig.b, (&x, &y), &mut sum)?;
    drop((x, y));
    rig.c.copy(&mut pinned, &sum)?;
    assert_eq!(*pinned.read()?, [13; 16]);
    assert_eq!(rig.module.global::<u32>("counters")?.to_vec()?, [10, 20, 30, 40]);
    rig.a.fill(&mut sum, 0)?;
    mapping.set_access(&rig.ctx.device(), MemoryAccess::Read)?;
    rig.ctx.trim()?;
    rig.b.copy(&mut pinned.cast_mut()?, &mapping.slice(..64)?)
}

fn any_call_can_fail_without_a_panic_or_a_silent_leak() -> Outcome {
    sweep(scenario)
}

fn any_call_can_fail_on_a_device_without_pools() -> Outcome {
    sweep(scenario)
}

fn a_failure_in_drop_is_logged_and_not_returned_later() -> Outcome {
    let rig = Rig::new()?;
    // Too large for the stream to keep, so its free is a driver call.
    let buffer = DeviceBuffer::<u8>::alloc(&rig.a, 64 * MIB)?;
    sim::fail_next("cuMemFreeAsync", CUresult::CUDA_ERROR_UNKNOWN);
    drop(buffer);
    let [warning] = &take_warnings()[..] else { panic!("not one warning") };
    assert!(
        warning.contains("cuMemFreeAsync") && warning.contains(&ErrorCode::Unknown.to_string())
    );
    assert_eq!(rig.filled(2, 4)?.to_vec()?, [2; 4]);
    drop(rig);
    let [warning] = &take_warnings()[..] else { panic!("not one warning") };
    assert!(warning.contains("destroying a memory pool"), "{warning}");
    Ok(())
}

fn the_referee_sees_a_wait_that_did_nothing() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut y) = (rig.filled(0, 4)?, DeviceBuffer::alloc(&rig.b, 4)?);
    rig.a.fill(&mut x, 1)?;
    sim::fail_next("cuStreamWaitEvent", CUresult::CUDA_SUCCESS);
    rig.b.copy(&mut y, &x)?;
    assert_eq!(y.to_vec()?, [0; 4]);
    sim::finish();
    assert!(!sim::violations().is_empty());
    Ok(())
}
