//! Order, lifetimes and refusals, which need no peer.

use std::sync::atomic::Ordering::SeqCst;

use cuda_safe::ErrorCode::{IllegalState, InvalidContext, InvalidValue};
use cuda_safe::nccl::{self, Communicator, NcclStatus, Reduction::Sum, UniqueId};
use cuda_safe::prelude::*;
use cuda_safe::sys::nccl::ncclResult_t;
use cuda_safe::{ContextFlags, Library};

use super::{PATIENT, alone, stand_in};
use crate::cache::set_variable;
use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_collective_is_ordered_with_other_streams_and_frees).alone(),
        case!(a_group_is_ordered_on_each_of_its_streams_and_communicators).alone(),
        case!(a_group_that_may_connect_waits_until_nccl_has_nothing_to_abort).alone(),
        case!(a_group_does_not_read_and_write_two_mappings_of_one_page).alone(),
        case!(a_refused_call_or_group_changes_nothing).alone(),
        case!(close_is_refused_while_a_graph_holds_the_communicator).alone(),
        case!(a_communicator_lives_until_its_graphs_and_work_have_ended).simulated(|s| s),
        case!(the_exit_waits_for_a_communicator_that_was_dropped).simulated(|s| s).leaking(),
        case!(without_nccl_the_error_says_what_to_install).alone(),
        case!(every_status_converts_both_ways),
    ]
}

fn a_collective_is_ordered_with_other_streams_and_frees() -> Outcome {
    let (rig, world) = alone()?;
    let (mut x, mut y, mut z) = (rig.filled(1, MIB)?, rig.filled(0, MIB)?, rig.filled(0, MIB)?);
    world.all_reduce(&rig.b, &mut y, &x, Sum)?;
    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x, 2)?;
    world.all_reduce(&rig.b, &mut y, &x, Sum)?;
    rig.c.fill(&mut x, 3)?;
    rig.affine(&rig.c, &y, &mut z, (10, 1))?;
    drop((x, y));
    stall.assert_pending();
    assert!(z.to_vec()? == [21; MIB]);
    Ok(world.close()?)
}

fn a_group_is_ordered_on_each_of_its_streams_and_communicators() -> Outcome {
    let (rig, world) = alone()?;
    let other = world.split(Some(7), 0)?.unwrap();
    let (mut x, mut y, mut z) = (rig.filled(1, 1000)?, rig.filled(0, 1000)?, rig.filled(0, 1000)?);
    let mut w = rig.filled(0, 1000)?;
    rig.stall(&rig.c)?;
    rig.c.fill(&mut x, 2)?;
    nccl::group(|group| {
        world.all_reduce(group.on(&rig.b), &mut y, &x, Sum)?;
        other.all_gather(group.on(&rig.a), &mut z, &x)?;
        other.broadcast(group.on(&rig.a), &mut w, &x, 0)
    })?;
    rig.c.fill(&mut x, 3)?;
    rig.accumulate(&rig.c, (&y, &z), &mut w)?;
    assert_eq!(w.to_vec()?, [6; 1000]);
    Ok(other.close().and(world.close())?)
}

fn a_group_that_may_connect_waits_until_nccl_has_nothing_to_abort() -> Outcome {
    let ((rig, first), (_, second)) = (alone()?, alone()?);
    let (mut x, mut y, mut z) = (rig.filled(1, 100)?, rig.filled(2, 100)?, rig.filled(3, 100)?);
    first.all_reduce_in_place(&rig.c, &mut z, Sum)?;
    let other = Stream::new(&Context::new(&rig.ctx.device(), ContextFlags::empty())?)?;
    // Whether the group waits for earlier work of the first, when the second has this length.
    let mut waits = |len: usize, is_refused: bool| -> Outcome<bool> {
        let stall = rig.stall(&rig.c)?;
        first.all_reduce_in_place(&rig.c, &mut z, Sum)?;
        let mut y = y.slice_mut(..len)?;
        let queued = nccl::group(|group| {
            first.all_reduce_in_place(group.on(&rig.a), &mut x, Sum)?;
            second.all_reduce_in_place(
                group.on(if is_refused { &other } else { &rig.b }),
                &mut y,
                Sum,
            )
        });
        assert_eq!(queued.is_err(), is_refused);
        let has_ended = stall.has_ended();
        Ok(rig.ctx.synchronize().map(|()| has_ended)?)
    };
    waits(100, true)?;
    let seen = [100, 100, 99, 100, 99].map(|len| waits(len, false).unwrap());
    assert_eq!(seen, [true, false, true, false, false]);
    assert_eq!([x.to_vec()?, y.to_vec()?], [[1; 100], [2; 100]]);
    Ok(first.close().and(second.close())?)
}

fn a_refused_call_or_group_changes_nothing() -> Outcome {
    let (rig, world) = alone()?;
    let (a, x, mut y) = (&rig.a, rig.filled(1, 4)?, rig.filled(7, 3)?);
    for refused in [
        world.all_reduce(a, &mut y, &x, Sum),
        world.reduce(a, &mut y, &x, Sum, 0),
        world.reduce_scatter(a, &mut y, &x, Sum),
        world.broadcast(a, &mut y, &x, 0),
        world.all_gather(a, &mut y, &x),
        world.all_to_all(a, &mut y, &x),
    ] {
        fails(refused, InvalidValue, &["has 3 elements, and must have 4"]);
    }
    for refused in [
        world.reduce_in_place(a, &mut y, Sum, 1),
        world.broadcast(a, &mut y, &x, 1),
        world.send(a, &x, 1),
        world.receive(a, &mut y, 1),
    ] {
        fails(refused, InvalidValue, &["no rank 1 among 1"]);
    }
    fails(world.send(a, &x, 0), InvalidValue, &["only in a group"]);
    let front = x.slice(..3)?;
    let group = nccl::group(|group| {
        world.all_reduce(group.on(a), &mut y, &front, Sum)?;
        world.send(group.on(a), &x, 5)
    });
    fails(group, InvalidValue, &["no rank 5"]);

    let (device, id) = (rig.ctx.device(), UniqueId::from_bytes([0; UniqueId::BYTES]));
    fails(unsafe { Communicator::join(&device, &id, 2, 2, PATIENT) }, InvalidValue, &["2 of 2"]);
    for devices in [&[][..], &[device; 2]] {
        fails(unsafe { Communicator::for_devices(devices, PATIENT) }, InvalidValue, &["distinct"]);
    }
    let foreign = Stream::new(&Context::new(&device, ContextFlags::empty())?)?;
    let mut theirs = DeviceBuffer::<u32>::zeroed(&foreign, 4)?;
    fails(world.all_reduce_in_place(&foreign, &mut theirs, Sum), InvalidContext, &["communicator"]);

    assert_eq!(y.to_vec()?, [7; 3]);
    Ok(world.close()?)
}

fn close_is_refused_while_a_graph_holds_the_communicator() -> Outcome {
    let (rig, world) = alone()?;
    let (x, mut y) = (rig.filled(5, 100)?, rig.filled(0, 100)?);
    let graph = rig.a.capture(|s| Ok(world.all_reduce(s, &mut y, &x, Sum)?))?.instantiate()?;
    fails(world.close(), IllegalState, &["a graph still holds"]);
    rig.b.replay(&graph)?;
    assert_eq!(y.to_vec()?, [5; 100]);
    Ok(())
}

fn a_communicator_lives_until_its_graphs_and_work_have_ended() -> Outcome {
    let (rig, world) = alone()?;
    let (x, mut y) = (rig.filled(5, 100)?, rig.filled(0, 100)?);
    let graph = rig.a.capture(|s| Ok(world.all_reduce(s, &mut y, &x, Sum)?))?.instantiate()?;
    let is_alive_later = || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        stand_in::LIVE.load(SeqCst) == 1
    };
    drop((world, x));
    assert!(is_alive_later());
    held_up(&rig.b, || {
        rig.b.replay(&graph)?;
        drop(graph);
        assert!(is_alive_later());
        Ok(())
    })?;
    assert_eq!(y.to_vec()?, [5; 100]);
    assert!(comes_about(|| stand_in::LIVE.load(SeqCst) == 0));
    Ok(())
}

fn the_exit_waits_for_a_communicator_that_was_dropped() -> Outcome {
    extern "C" fn fail_if_one_is_left() {
        if stand_in::LIVE.load(SeqCst) > 0 {
            unsafe { libc::_exit(1) };
        }
    }
    // It is registered first, so it runs last, as NCCL's own destructors do.
    assert_eq!(unsafe { libc::atexit(fail_if_one_is_left) }, 0);
    let (_rig, _world) = alone()?;
    assert_eq!(stand_in::LIVE.load(SeqCst), 1);
    Ok(())
}

fn without_nccl_the_error_says_what_to_install() -> Outcome {
    needs_driver(12, 0)?;
    let empty = tempfile::tempdir()?;
    set_variable(Library::Nccl.variable(), empty.path());
    let words = ["pip install nvidia-nccl-cu1", "CUDA_SAFE_NCCL"];
    fails(UniqueId::new(), cuda_safe::ErrorCode::SharedObjectInitFailed, &words);
    Ok(())
}

fn every_status_converts_both_ways() -> Outcome {
    for raw in (0..12).map(ncclResult_t) {
        let status = NcclStatus::from(raw);
        assert_eq!(ncclResult_t::from(status), raw);
        assert_eq!(matches!(status, NcclStatus::Unrecognized { .. }), raw.0 > 8);
    }
    assert_eq!(NcclStatus::RemoteError.to_string(), "ncclRemoteError");
    Ok(())
}

fn a_group_does_not_read_and_write_two_mappings_of_one_page() -> Outcome {
    let (rig, world) = alone()?;
    let memory = cuda_safe::PhysicalMemoryHandle::new(&rig.ctx, crate::vmm::page(&rig)?)?;
    let map = || {
        cuda_safe::VirtualAddressRange::reserve(&rig.ctx, memory.size())?.map(
            0,
            &memory,
            cuda_safe::MemoryAccess::ReadWrite,
        )
    };
    let (x, mut y) = (map()?, map()?);
    let outcome = nccl::group(|group| {
        world.send(group.on(&rig.a), &x, 0)?;
        world.receive(group.on(&rig.a), &mut y, 0)
    });
    fails(outcome.map_err(CudaError::from), InvalidValue, &["share memory"]);
    Ok(world.close()?)
}
