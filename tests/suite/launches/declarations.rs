//! Kernels that are declared once and called safely.

use cuda_safe::prelude::*;
use cuda_safe::{ErrorCode::InvalidValue, GraphBuilder, NodeKind, SignatureCheck};

use crate::harness::declared::affine;
use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_declared_kernel_runs_in_streams_captures_and_tasks),
        case!(a_broken_relation_is_named_with_its_values_and_queues_nothing),
        case!(arithmetic_that_would_wrap_refuses_the_call),
        case!(an_empty_grid_is_no_work),
        case!(ptx_is_held_to_the_number_and_the_widths_of_its_parameters),
    ]
}

fn a_declared_kernel_runs_in_streams_captures_and_tasks() -> Outcome {
    let rig = Rig::new()?;
    let affine = affine::load(&rig.module)?;
    let (mut x, mut y, mut z) = (rig.filled(0, 300)?, rig.filled(0, 300)?, rig.filled(0, 300)?);
    let captured = rig.c.capture(|s| affine.launch(s, &y, &mut x, 1, 1, 300))?.instantiate()?;
    let mut builder = GraphBuilder::new(&rig.ctx)?;
    let node = builder.add(affine.task(&x, &mut y, 10, 0, 300)?, &[])?;
    let mut built = builder.build().instantiate()?;

    let stall = rig.stall(&rig.a)?;
    rig.a.fill(&mut x, 3)?;
    affine.launch(&rig.b, &x, &mut y, 2, 0, 300)?;
    rig.c.replay(&captured).and_then(|()| rig.b.replay(&built))?;
    built.set(node, affine.task(&y, z.slice_mut(1..)?, 1, 5, 299)?)?;
    rig.c.replay(&built)?;
    stall.assert_pending();
    assert_eq!((&z.to_vec()?[..2], y.to_vec()?), (&[0, 75][..], vec![70; 300]));
    Ok(())
}

kernel! {
    unsafe fn rows<T>(x: &[T], y: &mut [T], a: u32, b: u32, n: u32) = "affine"
    with(rows: i64, columns: u64)
    where x.len() >= rows * columns, y.len() >= rows * columns, n <= rows * columns,
        x.is_aligned(16), 4 == size_of::<T>();
    launch Launch::new(rows, columns)
}

fn a_broken_relation_is_named_with_its_values_and_queues_nothing() -> Outcome {
    let rig = Rig::new()?;
    let (rows, x, mut y) = (rows::load(&rig.module)?, rig.filled(1, 13)?, rig.filled(0, 11)?);
    let words = ["`affine`", "`y.len() >= rows * columns`", "`y` has 11", "`rows` is 3", "is 4"];
    let error = fails(rows.launch(&rig.a, &x, &mut y, 1, 0, 12, 3, 4), InvalidValue, &words);
    assert!(!error.to_string().contains("`x`"), "{error}");
    fails(rows.task(&x, &mut y, 1, 0, 12, 3, 4), InvalidValue, &words);
    let graph = rig.a.capture(|s| {
        let odd = rows.launch(s, x.slice(1..)?, &mut y, 1, 0, 4, 1, 4);
        fails(odd, InvalidValue, &["x.is_aligned(16)", &format!("{:#x}", x.as_raw() + 4)]);
        Ok(())
    })?;
    assert!(graph.nodes()?.is_empty() && y.to_vec()? == [0; 11]);
    rows.launch(&rig.a, &x, &mut y, 1, 0, 10, 2, 5)?;
    assert_eq!(y.to_vec()?[9..], [1, 0]);
    Ok(())
}

fn arithmetic_that_would_wrap_refuses_the_call() -> Outcome {
    kernel! {
        unsafe fn cubed(x: &[u32], y: &mut [u32], a: u32, b: u32, n: u32) = "affine"
        with(side: u64, blocks: i64)
        where n == 0, side * side * side != 1;
        launch Launch::new((blocks, 1), 1).shared_memory((side / a).get())
    }
    let rig = Rig::new()?;
    let (rows, x, mut y) = (rows::load(&rig.module)?, rig.filled(1, 4)?, rig.filled(0, 4)?);
    fails(rows.launch(&rig.a, &x, &mut y, 1, 0, 0, 1 << 32, 1 << 32), InvalidValue, &["x.len()"]);
    let cubed = cubed::load(&rig.module)?;
    cubed.launch(&rig.a, &x, &mut y, 1, 0, 0, 2, 1)?;
    for (a, side, blocks, word) in [
        (1, 1 << 43, 1, "side * side"),
        (0, 2, 1, "`a` is 0"),
        (1, 2, -1, "is -1"),
        (1, 2, 1 << 32, "4294967296"),
    ] {
        let refused = cubed.launch(&rig.a, &x, &mut y, a, 0, 0, side, blocks);
        fails(refused, InvalidValue, &["out of range", word]);
    }
    Ok(())
}

fn an_empty_grid_is_no_work() -> Outcome {
    let rig = Rig::new()?;
    let (rows, x, mut y) = (rows::load(&rig.module)?, rig.filled(1, 0)?, rig.filled(0, 0)?);
    let graph = rig.a.capture(|s| rows.launch(s, &x, &mut y, 1, 0, 0, 0, 4))?;
    let node = GraphBuilder::new(&rig.ctx)?.add(rows.task(&x, &mut y, 1, 0, 0, 0, 4)?, &[])?;
    assert!(graph.nodes()?.is_empty() && node.kind() == NodeKind::Empty);
    Ok(())
}

fn ptx_is_held_to_the_number_and_the_widths_of_its_parameters() -> Outcome {
    kernel! {
        unsafe fn wide(x: &[u32], y: &mut [u32], a: u32, b: u32, n: usize) = "affine";
        launch Launch::new(0, 1);

        unsafe fn short(x: &[u32]) = "affine";
        launch Launch::new(0, 1);

        unsafe fn absent();
        launch Launch::new(0, 1);
    }
    let module = Rig::new()?.module;
    assert_eq!(affine::load(&module)?.checked(), SignatureCheck::Widths);
    let both = ["affine(x: &[u32], y: &mut [u32], a: u32, b: u32, n: usize)", "affine(8 bytes, 8"];
    fails(wide::load(&module), InvalidValue, &["parameter 5 has 4 bytes", both[0], both[1]]);
    fails(short::load(&module), InvalidValue, &["5 parameters, not 1"]);
    fails(absent::load(&module), cuda_safe::ErrorCode::NotFound, &["`absent`"]);
    Ok(())
}
