//! Tables of pointers, in launches and in graphs.

use cuda_safe::ErrorCode::{InvalidValue, NotMapped, NotPermitted, StreamCaptureUnsupported};
use cuda_safe::prelude::*;
use cuda_safe::{GraphBuilder, PointerTable, Task, VirtualBuffer};

use crate::harness::declared::{ARGUMENTS_PTX, bump};
use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_table_orders_its_buffers_and_keeps_them_alive),
        case!(a_table_refuses_what_a_kernel_could_not_use),
        case!(a_member_is_never_another_argument_that_is_written),
        case!(a_table_can_be_made_late_in_a_capture),
        case!(a_declared_kernel_does_not_read_and_write_two_mappings_of_one_page),
        case!(a_table_knows_two_mappings_of_one_page_for_the_same_memory),
        case!(each_replay_uses_the_table_as_it_then_is),
        case!(a_table_that_a_capture_has_used_does_not_change_within_it),
        case!(a_buffer_that_leaves_a_table_is_freed_though_a_graph_has_the_table),
        case!(one_graph_follows_a_buffer_as_it_grows_shrinks_and_is_reused),
        case!(a_replay_that_a_buffer_is_too_short_for_names_both_lengths),
        case!(work_through_a_table_is_ordered_with_all_of_its_graph),
    ]
}

fn rig() -> CudaResult<(Rig, bump)> {
    let rig = Rig::new()?;
    let bump = bump::load(&Module::from_ptx(&rig.ctx, ARGUMENTS_PTX)?)?;
    rig.warm_up().map(|()| (rig, bump))
}

fn a_table_orders_its_buffers_and_keeps_them_alive() -> Outcome {
    let (rig, bump) = rig()?;
    let (mut x, mut y, mut out) = (rig.filled(0, 300)?, rig.filled(5, 2)?, rig.filled(0, 1)?);
    let follow = rig.module.get_function("follow")?;
    let (mut table, stall) = (PointerTable::new(&rig.b, 3)?, rig.stall(&rig.a)?);
    table.set_mut(0, &mut y).and_then(|()| table.set_mut(2, &mut x.slice_mut(1..)?))?;
    drop(y);
    rig.a.fill(&mut x, 1)?;
    bump.launch(&rig.b, &mut table, 3)?;
    unsafe { rig.c.launch(&follow, Launch::new(1, 1), (&table, &mut out)) }?;
    drop(table);
    stall.assert_pending();
    assert_eq!((&x.to_vec()?[..2], x.to_vec()?[299], out.to_vec()?), (&[1, 2][..], 2, vec![6]));
    Ok(())
}

fn a_table_refuses_what_a_kernel_could_not_use() -> Outcome {
    let (rig, bump) = rig()?;
    let (mut x, mut table) = (rig.filled(0, 8)?, PointerTable::with_min_len(&rig.a, 2, 3)?);
    fails(table.set(2, &x), InvalidValue, &["2 slots", "slot 2"]);
    table.set_mut(0, &mut x.slice_mut(..4)?)?;
    fails(bump.launch(&rig.a, &mut table, 2), InvalidValue, &["slot 1", "needs 3", "has 0"]);
    table.set(1, &x.slice(4..)?)?;
    fails(bump.launch(&rig.a, &mut table, 2), NotPermitted, &["slot 1", "set_mut"]);
    table.set_mut(1, &mut x.slice_mut(3..)?)?;
    fails(bump.launch(&rig.a, &mut table, 2), InvalidValue, &["slot 1", "overlaps"]);
    table.set_mut(1, &mut x.slice_mut(5..)?)?;
    fails(bump.launch(&rig.a, &mut table, 3), InvalidValue, &["`table` has 2 slots"]);
    bump.launch(&rig.a, &mut table, 2)?;
    bump.launch(&rig.a, &mut PointerTable::new(&rig.a, 0)?, 0)?;
    assert_eq!(x.to_vec()?, [1, 1, 1, 1, 0, 1, 1, 1]);
    Ok(())
}

fn each_replay_uses_the_table_as_it_then_is() -> Outcome {
    let (rig, bump) = rig()?;
    let (mut x, mut y, mut table) =
        (rig.filled(0, 3)?, rig.filled(0, 2)?, PointerTable::new(&rig.a, 2)?);
    let graph = rig.a.capture(|s| bump.launch(s, &mut table, 2))?;
    let mut builder = GraphBuilder::new(&rig.ctx)?;
    builder.add(Task::child(&graph), &[])?;
    let (step, parent) = (graph.instantiate()?, builder.build().instantiate()?);
    let stall = rig.stall(&rig.a)?;
    table.set_mut(1, &mut x).and_then(|()| rig.a.replay(&step))?;
    table.set_mut(0, &mut y).and_then(|()| rig.b.replay(&parent))?;
    table.clear(1).and_then(|()| rig.c.fill(&mut y, 10)).and_then(|()| rig.a.replay(&step))?;
    stall.assert_pending();
    assert_eq!((x.to_vec()?, y.to_vec()?), (vec![2; 3], vec![11; 2]));
    Ok(())
}

fn a_table_that_a_capture_has_used_does_not_change_within_it() -> Outcome {
    let (rig, bump) = rig()?;
    let (mut x, mut y) = (rig.filled(0, 1)?, rig.filled(0, 1)?);
    let graph = rig.a.capture(|s| {
        let mut table = PointerTable::new(s, 1)?;
        table.set_mut(0, &mut x).and_then(|()| bump.launch(s, &mut table, 1))?;
        fails(table.set_mut(0, &mut y), StreamCaptureUnsupported, &["a table for each"]);
        Ok(())
    })?;
    rig.a.replay(&graph.instantiate()?)?;
    assert_eq!((x.to_vec()?, y.to_vec()?), (vec![1], vec![0]));
    Ok(())
}

fn a_buffer_that_leaves_a_table_is_freed_though_a_graph_has_the_table() -> Outcome {
    needs_driver(11, 3)?;
    let (rig, bump) = rig()?;
    let (mut x, mut table) =
        (DeviceBuffer::<u32>::alloc(&rig.a, 16 * MIB)?, PointerTable::new(&rig.a, 1)?);
    table.set_mut(0, &mut x.slice_mut(..9)?)?;
    let step = rig.a.capture(|s| bump.launch(s, &mut table, 1))?.instantiate()?;
    rig.a.replay(&step)?;
    drop(x);
    let used = || rig.ctx.trim().and_then(|()| rig.ctx.pool_usage()).map(|usage| usage.used);
    assert!(used()? >= 64 * MIB);
    table.clear(0).and_then(|()| rig.a.replay(&step))?;
    assert!(used()? < MIB);
    Ok(())
}

fn one_graph_follows_a_buffer_as_it_grows_shrinks_and_is_reused() -> Outcome {
    let (rig, bump) = rig()?;
    let mut keys = VirtualBuffer::<u32>::new(&rig.ctx, 64 * MIB)?;
    let mut growing = keys.growing(&rig.a)?;
    let step = rig.a.capture(|s| bump.launch(s, &mut growing, 1))?.instantiate()?;
    drop(growing);
    let mut model = Vec::new();
    for (round, len) in [0, 5, MIB, MIB + 1, 9, 0, 3, MIB / 2 + 1].into_iter().enumerate() {
        let (stream, before) = ([&rig.a, &rig.b][round % 2], keys.len().min(len));
        keys.resize(len).and_then(|()| rig.c.fill(&mut keys.slice_mut(before..)?, 100))?;
        rig.spin(stream, 2000).and_then(|()| stream.replay(&step))?;
        model.resize(len, 100);
        model.iter_mut().for_each(|word| *word += 1);
        // The other rounds shrink it under a replay that is still to run.
        assert!(round % 2 == 1 || keys.to_vec()? == model, "in round {round}");
    }
    assert!(keys.to_vec()? == model);
    Ok(())
}

fn a_replay_that_a_buffer_is_too_short_for_names_both_lengths() -> Outcome {
    let (rig, bump) = rig()?;
    let mut keys = VirtualBuffer::<u32>::new(&rig.ctx, MIB)?;
    let (mut table, address) =
        (PointerTable::with_min_len(&rig.a, 1, 60)?, format!("{:#x}", keys.as_raw()));
    keys.resize(100).and_then(|()| table.follow(0, &mut keys))?;
    let fixed = rig.a.capture(|s| s.fill(&mut keys, 1))?.instantiate()?;
    let following = rig.a.capture(|s| bump.launch(s, &mut table, 1))?.instantiate()?;
    keys.resize(50)?;
    fails(rig.a.replay(&fixed), NotMapped, &[&address, "400 bytes", "has 200"]);
    fails(rig.a.replay(&following), InvalidValue, &[&address, "needs 60", "has 50"]);
    keys.resize(101).and_then(|()| keys.fill(0))?;
    rig.a.replay(&fixed).and_then(|()| rig.a.replay(&following))?;
    assert_eq!(keys.to_vec()?[99..], [2, 1]);
    Ok(())
}

fn work_through_a_table_is_ordered_with_all_of_its_graph() -> Outcome {
    let (rig, bump) = rig()?;
    let (mut x, mut y, mut table) =
        (rig.filled(0, 4)?, rig.filled(0, 4)?, PointerTable::new(&rig.a, 1)?);
    let captured = rig.a.capture(|a| {
        rig.spin(a, 5000).and_then(|()| a.fill(&mut x, 1))?;
        rig.spin(&rig.b, 1000).and_then(|()| bump.launch(&rig.b, &mut table, 1))?;
        rig.c.copy(&mut y, &x)
    })?;
    let mut builder = GraphBuilder::new(&rig.ctx)?;
    builder.add(Task::fill(&mut x, 5)?, &[])?;
    builder.add(bump.task(&mut table, 1)?, &[])?;
    builder.add(Task::copy(&mut y, &x)?, &[])?;
    table.set_mut(0, &mut x)?;
    for (graph, value) in [(captured, 2), (builder.build(), 6)] {
        rig.a.replay(&graph.instantiate()?)?;
        assert_eq!(y.to_vec()?, [value; 4]);
    }
    Ok(())
}

fn a_member_is_never_another_argument_that_is_written() -> Outcome {
    let (rig, bump) = rig()?;
    let (follow, one) = (rig.module.get_function("follow")?, Launch::new(1, 1));
    let (mut x, mut y) = (rig.filled(3, 2)?, rig.filled(0, 1)?);
    let [mut table, mut other] = [(); 2].map(|()| PointerTable::new(&rig.a, 1).unwrap());
    table.set_mut(0, &mut x.slice_mut(..1)?).and_then(|()| other.set_mut(0, &mut x))?;
    let races = |outcome| _ = fails(outcome, InvalidValue, &["race with itself", "table"]);
    races(unsafe { rig.a.launch(&follow, one, (&table, &mut x)) });
    races(unsafe { rig.a.launch(&follow, one, (&table, &mut other)) });

    // Another launch of the same graph may write it, and so may this one beside it.
    let step = rig.a.capture(|s| {
        bump.launch(s, &mut other, 1)?;
        unsafe { s.launch(&follow, one, (&table, x.slice_mut(1..)?)) }
    })?;
    let mut builder = GraphBuilder::new(&rig.ctx)?;
    let node = builder.add(unsafe { Task::launch(&follow, one, (&table, &mut x)) }?, &[])?;
    builder.add(Task::child(&step), &[])?;
    let (step, mut parent) = (step.instantiate()?, builder.build().instantiate()?);
    rig.a.replay(&step)?;
    races(rig.a.replay(&parent));
    parent.set(node, unsafe { Task::launch(&follow, one, (&table, &mut y)) }?)?;
    rig.a.replay(&parent)?;
    table.set(0, &x)?;
    races(rig.a.replay(&step));
    races(rig.a.replay(&parent));
    assert_eq!((x.to_vec()?, y.to_vec()?), (vec![5, 5], vec![4]));
    Ok(())
}

fn a_table_can_be_made_late_in_a_capture() -> Outcome {
    let (rig, bump) = rig()?;
    let (mut x, mut kept) = (rig.filled(0, 1)?, None);
    let graph = rig.a.capture(|s| {
        // After this, the capture's buffers are temporaries.
        s.fill(&mut DeviceBuffer::<u8>::alloc(s, 2 * MIB)?, 0)?;
        let table = kept.insert(PointerTable::new(s, 1)?);
        table.set_mut(0, &mut x).and_then(|()| bump.launch(s, table, 1))
    })?;
    drop(kept);
    rig.a.replay(&graph.instantiate()?)?;
    assert_eq!(x.to_vec()?, [1]);
    Ok(())
}

fn a_table_knows_two_mappings_of_one_page_for_the_same_memory() -> Outcome {
    let (rig, bump) = rig()?;
    let (follow, one) = (rig.module.get_function("follow")?, Launch::new(1, 1));
    let memory = cuda_safe::PhysicalMemoryHandle::new(&rig.ctx, crate::vmm::page(&rig)?)?;
    let map = || {
        let range = cuda_safe::VirtualAddressRange::reserve(&rig.ctx, memory.size())?;
        range.map(0, &memory, cuda_safe::MemoryAccess::ReadWrite)
    };
    let (mut first, mut table) = (map()?, PointerTable::new(&rig.a, 1)?);
    let mut x = first.cast_mut::<u32>()?;
    rig.a.fill(&mut x, 3)?;
    // The graph is made while the memory has one address.
    let step = rig.a.capture(|s| unsafe { s.launch(&follow, one, (&table, x.slice_mut(..1)?)) })?;
    let (step, mut second) = (step.instantiate()?, map()?);
    let mut y = second.cast_mut::<u32>()?;
    let races = |outcome| _ = fails(outcome, InvalidValue, &["race with itself", "second mapping"]);
    table.set(0, &y.slice(..1)?)?;
    races(rig.a.replay(&step));
    races(unsafe { rig.a.launch(&follow, one, (&table, &mut x)) });

    let mut pair = PointerTable::new(&rig.a, 2)?;
    pair.set_mut(0, &mut x.slice_mut(..2)?)?;
    races(unsafe { rig.a.launch(&follow, one, (&table, &mut pair)) });
    pair.set_mut(1, &mut y.slice_mut(1..3)?)?;
    fails(bump.launch(&rig.a, &mut pair, 2), InvalidValue, &["slot 1", "overlaps an earlier one"]);
    pair.set_mut(1, &mut y.slice_mut(2..4)?)?;
    bump.launch(&rig.a, &mut pair, 2)?;
    table.set(0, &y.slice(4..5)?)?;
    rig.a.replay(&step)?;
    assert_eq!(x.slice(..5)?.to_vec()?, [3, 4, 4, 4, 3]);
    Ok(())
}

fn a_declared_kernel_does_not_read_and_write_two_mappings_of_one_page() -> Outcome {
    let rig = Rig::new()?;
    let memory = cuda_safe::PhysicalMemoryHandle::new(&rig.ctx, crate::vmm::page(&rig)?)?;
    let map = || {
        cuda_safe::VirtualAddressRange::reserve(&rig.ctx, memory.size())?.map(
            0,
            &memory,
            cuda_safe::MemoryAccess::ReadWrite,
        )
    };
    let (x, mut y) = (map()?, map()?);
    let (affine, x, mut y) = (
        crate::harness::declared::affine::load(&rig.module)?,
        x.cast::<u32>()?,
        y.cast_mut::<u32>()?,
    );
    fails(
        affine.launch(&rig.a, x.slice(..4)?, y.slice_mut(3..7)?, 0, 1, 4),
        InvalidValue,
        &["second mapping"],
    );
    affine.launch(&rig.a, x.slice(..4)?, y.slice_mut(4..8)?, 0, 1, 4)?;
    assert_eq!(x.slice(4..8)?.to_vec()?, [1; 4]);
    Ok(())
}
