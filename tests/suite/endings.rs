//! Faults, forks, and drops at the very end.

use std::cell::RefCell;
use std::thread;

use cuda_safe::ErrorCode;
use cuda_safe::prelude::*;

use crate::harness::*;
use crate::vmm::{mapped, page};

pub fn tests() -> Vec<Test> {
    vec![
        case!(after_a_fault_errors_say_to_restart_and_drops_return).faulting(),
        case!(a_forked_child_is_refused_and_leaves_the_driver_alone).alone(),
        case!(buffers_can_be_dropped_by_a_thread_local_destructor),
        case!(the_last_drop_waits_for_work_on_retired_memory),
    ]
}

fn after_a_fault_errors_say_to_restart_and_drops_return() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut pinned) = (rig.filled(1, 8)?, PinnedBuffer::zeroed(&rig.ctx, 8)?);
    let (mut mapping, crash) = (mapped(&rig.ctx, page(&rig)?)?, rig.module.get_function("crash")?);
    rig.stall(&rig.a)?;
    unsafe { rig.a.launch(&crash, Launch::new(1, 1), ()) }?;
    rig.a.fill(&mut mapping, 1)?;
    rig.a.copy(&mut pinned, &x)?;
    let (code, words) = (ErrorCode::IllegalAddress, ["ILLEGAL_ADDRESS", "must restart"]);
    assert!(fails(pinned.read(), code, &words).is_fatal());
    fails(rig.b.copy(&mut x, &[0; 8]), code, &words);
    fails(rig.ctx.synchronize(), code, &words);
    drop((rig, crash, x, pinned, mapping));
    assert!(take_warnings().iter().any(|warning| warning.contains("must restart")));
    Ok(())
}

fn a_forked_child_is_refused_and_leaves_the_driver_alone() -> Outcome {
    needs(!under_sanitizer(), "to fork, which the sanitizer doesn't follow")?;
    let rig = Rig::new()?;
    let (mut x, pinned) = (rig.filled(4, 8)?, PinnedBuffer::<u32>::zeroed(&rig.ctx, 8)?);
    let calls = || on_simulator().then(cuda_safe_sim::calls);
    let (before, child) = (calls(), unsafe { libc::fork() });
    if child == 0 {
        let errors =
            [x.fill(0).err(), Device::count().err(), pinned.read().err(), rig.ctx.trim().err()];
        let refused = errors
            .iter()
            .all(|error| error.as_ref().is_some_and(|e| e.to_string().contains("fork")));
        drop((rig, x, pinned));
        let quiet = calls() == before && take_warnings().is_empty();
        unsafe { libc::_exit(i32::from(!refused) + 2 * i32::from(!quiet)) }
    }
    let mut status = -1;
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    assert_eq!(x.to_vec()?, [4; 8]);
    Ok(())
}

fn buffers_can_be_dropped_by_a_thread_local_destructor() -> Outcome {
    thread_local!(static KEPT: RefCell<Option<(Rig, DeviceBuffer<u32>)>> = const { RefCell::new(None) });
    let keep = || -> CudaResult<Vec<u32>> {
        // Touched first, so that it is destroyed after every thread-local that the calls use.
        KEPT.set(None);
        let rig = Rig::new()?;
        let buffer = rig.filled(1, 4)?;
        let values = buffer.to_vec();
        KEPT.set(Some((rig, buffer)));
        values
    };
    assert_eq!(thread::spawn(keep).join().unwrap()?, [1; 4]);
    Ok(())
}

fn the_last_drop_waits_for_work_on_retired_memory() -> Outcome {
    let rig = Rig::new()?;
    let (x, mut pinned) = (rig.filled(1, 8)?, PinnedBuffer::zeroed(&rig.ctx, 8)?);
    let mut mapping = mapped(&rig.ctx, page(&rig)?)?;
    let (stall, end) = (rig.stall(&rig.a)?, Event::new(&rig.ctx)?);
    rig.a.record(&end)?;
    let end = end.into_raw();
    raw!(cuDevicePrimaryCtxRetain(&mut std::ptr::null_mut(), rig.ctx.device().as_raw()))?;
    rig.a.copy(&mut pinned, &x)?;
    rig.a.fill(&mut mapping, 1)?;
    drop((rig, x, pinned, mapping));
    stall.assert_outlives_its_stream();
    drop(stall);
    raw!(cuEventQuery(end))?;
    raw!(cuEventDestroy_v2(end))?;
    Ok(raw!(cuDevicePrimaryCtxRelease_v2(Device::get(0)?.as_raw()))?)
}
