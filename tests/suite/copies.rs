//! Copies: what arrives, and what is refused.

use cuda_safe::ErrorCode;
use cuda_safe::copy::*;
use cuda_safe::prelude::*;
use cuda_safe_sim::calls_to;

use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(data_survives_every_kind_of_copy),
        case!(regions_land_at_their_offsets),
        case!(unequal_lengths_give_both_and_write_nothing),
        case!(async_copies_do_not_wait),
        case!(a_download_into_a_pinned_slice_has_ended_on_return),
        case!(a_small_copy_of_a_slice_costs_one_wait_and_no_event)
            .simulated(|sim| sim.driver_version(13000)),
    ]
}

fn data_survives_every_kind_of_copy() -> Outcome {
    let (rig, data) = (Rig::new()?, numbers(1, 100_003));
    let [mut x, mut y, mut z] = [(); 3].map(|()| rig.filled(0, data.len()).unwrap());
    let [mut p, mut q] = [(); 2].map(|()| PinnedBuffer::zeroed(&rig.ctx, data.len()).unwrap());
    let [mut u, mut v, mut w] = [(); 3].map(|()| vec![0; data.len()]);
    copy_htod(&mut x, &data)?;
    copy_dtod(&mut y, &x)?;
    copy_dtoh(&mut u, &y)?;
    rig.a.copy(&mut p, &u)?;
    copy_htod_async(&mut z, &p, &rig.a)?;
    x.fill(0)?;
    copy_dtod_async(&mut x, &z, &rig.b)?;
    copy_dtoh_async(&mut q, &x, &rig.c)?;
    p.fill(0)?;
    rig.a.copy(&mut p, &q)?;
    rig.b.copy(&mut v, &p)?;
    y.fill(0)?;
    unsafe {
        copy_htod_async_raw(&mut y, &v, &rig.a)?;
        copy_dtoh_async_raw(&mut w, &y, &rig.b)?;
    }
    rig.b.synchronize()?;
    u.fill(0);
    rig.a.copy(&mut u, &w)?;
    assert!(u == data);
    Ok(())
}

fn regions_land_at_their_offsets() -> Outcome {
    let rig = Rig::new()?;
    let mut pinned = PinnedBuffer::from_slice(&rig.ctx, &[1, 2, 3, 4, 5])?;
    let (mut x, mut y) = (rig.filled(0, 4)?, rig.filled(9, 3)?);
    copy_htod_region_async(&mut x, 1, &pinned, 2, 3, &rig.a)?;
    copy_dtod_region_async(&mut y, 0, &x, 2, 2, &rig.b)?;
    copy_dtoh_region_async(&mut pinned, 0, &y, 1, 2, &rig.c)?;
    assert_eq!((x.to_vec()?, y.to_vec()?), (vec![0, 3, 4, 5], vec![4, 5, 9]));
    assert_eq!(*pinned.read()?, [5, 9, 3, 4, 5]);
    Ok(())
}

fn unequal_lengths_give_both_and_write_nothing() -> Outcome {
    let (rig, invalid, both) = (Rig::new()?, ErrorCode::InvalidValue, ["17", "23"]);
    let (mut short, mut long, mut host) = (rig.filled(1, 17)?, rig.filled(2, 23)?, [3; 23]);
    fails(rig.a.copy(&mut short, &long), invalid, &both);
    fails(rig.a.copy(&mut long, &short), invalid, &both);
    fails(copy_htod(&mut short, &host), invalid, &both);
    fails(copy_dtoh(&mut host, &short), invalid, &both);
    fails(unsafe { copy_htod_async_raw(&mut short, &host, &rig.a) }, invalid, &both);
    fails(copy_dtod_region_async(&mut short, 13, &long, 0, 10, &rig.a), invalid, &both);
    fails(copy_dtod_region_async(&mut long, 0, &short, 13, 10, &rig.a), invalid, &both);
    fails(
        copy_dtod_region_async(&mut long, 5, &short, 0, usize::MAX, &rig.a),
        invalid,
        &["from offset 5"],
    );
    assert_eq!((short.to_vec()?, long.to_vec()?, host), (vec![1; 17], vec![2; 23], [3; 23]));
    Ok(())
}

fn async_copies_do_not_wait() -> Outcome {
    let (rig, len) = (Rig::new()?, MIB);
    let (mut x, mut y) = (rig.filled(0, len)?, rig.filled(0, len)?);
    let mut pinned = PinnedBuffer::from_slice(&rig.ctx, &vec![4; len])?;
    let mut back = PinnedBuffer::zeroed(&rig.ctx, len)?;
    let stall = rig.stall(&rig.a)?;
    copy_htod_async(&mut x, &pinned, &rig.a)?;
    copy_dtod_async(&mut y, &x, &rig.b)?;
    copy_dtoh_async(&mut back, &y, &rig.c)?;
    rig.c.fill(&mut pinned, 0)?;
    stall.assert_pending();
    assert!(*back.read()? == vec![4; len]);
    Ok(())
}

/// Unlike one into ordinary memory, the driver only queues such a copy.
fn a_download_into_a_pinned_slice_has_ended_on_return() -> Outcome {
    let rig = Rig::new()?;
    let (mut x, mut pinned) = (rig.filled(0, 16 * MIB)?, PinnedBuffer::zeroed(&rig.ctx, 16 * MIB)?);
    let mut slice = pinned.write()?;
    for (value, len) in [(1, 1), (2, 1000), (3, 16 * MIB)] {
        rig.stall(&rig.b)?.assert_pending();
        rig.b.fill(&mut x, value)?;
        rig.a.copy(&mut slice[..len], &x.slice(..len)?)?;
        assert!(rig.a.is_idle()? && slice[..len].iter().rev().all(|&word| word == value));
    }
    Ok(())
}

fn a_small_copy_of_a_slice_costs_one_wait_and_no_event() -> Outcome {
    let (rig, mut host) = (Rig::new()?, vec![7_u8; MIB / 4]);
    let mut device = DeviceBuffer::zeroed(&rig.a, host.len())?;
    rig.a.synchronize()?;

    let calls = || ["cuStreamSynchronize", "cuStreamQuery", "cuEventRecord"].map(calls_to);
    let [waits, queries, _] = calls();
    rig.a.copy(&mut device, &host)?;
    assert_eq!(calls(), [waits + 1, queries, 0]);
    host.fill(0);
    rig.a.copy(&mut host, &device)?;
    assert_eq!(calls(), [waits + 2, queries, 0]);
    assert!(host.iter().all(|&byte| byte == 7));
    Ok(())
}
