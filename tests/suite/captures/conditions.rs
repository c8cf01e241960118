//! `if` and `while` nodes, captured and built by hand.

use cuda_safe::ErrorCode::{
    IllegalState, InvalidValue, StreamCaptureInvalidated, StreamCaptureUnsupported,
};
use cuda_safe::prelude::*;
use cuda_safe::{GraphBuilder, NodeKind, Task};

use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_captured_loop_ends_on_the_device),
        case!(a_loop_keeps_what_was_allocated_before_it),
        case!(hand_built_conditions_are_ordered_by_their_buffers),
        case!(a_body_that_fails_fails_its_capture_and_frees_the_streams),
        case!(a_condition_is_one_word_in_a_capture),
    ]
}

fn rig() -> Outcome<Rig> {
    needs_gpu("conditions")?;
    needs_driver(12, 4)?;
    Ok(Rig::new()?)
}

/// `x = x * a + b`
fn change(rig: &Rig, stream: &Stream, x: &mut DeviceBuffer<u32>, by: (u32, u32)) -> CudaResult<()> {
    let mut next = DeviceBuffer::alloc(stream, 1)?;
    rig.affine(stream, x, &mut next, by).and_then(|()| stream.copy(x, &next))
}

fn a_captured_loop_ends_on_the_device() -> Outcome {
    let rig = rig()?;
    let [mut left, mut sum, mut rounds, mut out] =
        [0; 4].map(|value| rig.filled(value, 1).unwrap());
    let graph = rig.a.capture(|a| {
        rig.spin(&rig.b, 5000).and_then(|()| rig.b.fill(&mut sum, 100))?;
        a.run_while(&mut left, |s, left| {
            change(&rig, s, left, (1, u32::MAX))
                .and_then(|()| change(&rig, s, &mut rounds, (1, 1)))?;
            s.run_if(left, |s| change(&rig, s, &mut sum, (1, 10)))
        })?;
        rig.c.copy(&mut out, &sum)
    })?;
    assert!(graph.nodes()?.iter().any(|node| node.kind() == NodeKind::Conditional));
    let exec = graph.instantiate()?;
    for (count, all, total) in [(5, 5, 140), (0, 5, 100), (1000, 1005, 10090)] {
        rig.spin(&rig.b, 5000).and_then(|()| rig.b.fill(&mut left, count))?;
        rig.a.replay(&exec)?;
        assert_eq!((rounds.to_vec()?, out.to_vec()?), (vec![all], vec![total]));
    }
    Ok(())
}

fn a_loop_keeps_what_was_allocated_before_it() -> Outcome {
    let rig = rig()?;
    let (mut left, mut out) = (rig.filled(3, 1)?, rig.filled(0, 1)?);
    let graph = rig.a.capture(|s| {
        let mut before = DeviceBuffer::<u32>::alloc(s, MIB)?;
        s.fill(&mut before, 7)?;
        s.run_while(&mut left, |s, left| {
            s.copy(&mut out, &before.slice(..1)?)?;
            drop(before);
            (0..9).try_for_each(|_| s.fill(&mut DeviceBuffer::<u32>::alloc(s, MIB)?, 0))?;
            change(&rig, s, left, (1, u32::MAX))
        })
    })?;
    rig.a.replay(&graph.instantiate()?)?;
    assert_eq!((out.to_vec()?, graph.memory().temporaries), (vec![7], 8 * MIB));
    Ok(())
}

fn hand_built_conditions_are_ordered_by_their_buffers() -> Outcome {
    let rig = rig()?;
    let (mut left, mut x) = (rig.filled(0, 1)?, rig.filled(1, 1)?);
    let add = rig.a.capture(|s| change(&rig, s, &mut x, (1, 1)))?;
    let double = rig.a.capture(|s| {
        change(&rig, s, &mut x, (2, 0)).and_then(|()| change(&rig, s, &mut left, (1, u32::MAX)))
    })?;
    let mut builder = GraphBuilder::new(&rig.ctx)?;
    let count = builder.add(Task::fill(&mut left, 3)?, &[])?;
    for task in
        [Task::run_if(&left, &add), Task::run_while(&left, &double), Task::run_if(&left, &add)]
    {
        builder.add(task?, &[])?;
    }
    let mut exec = builder.build().instantiate()?;
    rig.a.replay(&exec)?;
    exec.set(count, Task::fill(&mut left, 0)?)?;
    rig.b.replay(&exec)?;
    assert_eq!(x.to_vec()?, [16]);
    Ok(())
}

fn a_body_that_fails_fails_its_capture_and_frees_the_streams() -> Outcome {
    let rig = rig()?;
    let (flag, mut x, event) = (rig.filled(1, 1)?, rig.filled(0, 1)?, Event::new(&rig.ctx)?);
    let ignored = rig.a.capture(|a| {
        let failed = a.run_if(&flag, |s| {
            fails(s.record(&event), StreamCaptureUnsupported, &["event"]);
            s.fill(&mut x, 1).and_then(|()| a.fill(&mut x, 2))
        });
        fails(failed, StreamCaptureUnsupported, &["the stream that it is given"]);
        Ok(())
    });
    fails(ignored, StreamCaptureInvalidated, &["body failed"]);
    let graph = rig.a.capture(|s| s.run_if(&flag, |s| s.fill(&mut x, 3)))?;
    rig.a.replay(&graph.instantiate()?)?;
    assert_eq!(x.to_vec()?, [3]);
    Ok(())
}

fn a_condition_is_one_word_in_a_capture() -> Outcome {
    needs_driver(12, 4)?;
    let rig = Rig::new()?;
    let words = rig.filled(1, 2)?;
    fails(rig.a.run_if(&words.slice(..1)?, |_| Ok(())), IllegalState, &["capture"]);
    fails(rig.a.capture(|s| s.run_if(&words, |_| Ok(()))), InvalidValue, &["one element, not 2"]);
    Ok(())
}
