//! Changing the nodes of an instantiated graph.

use std::ops::Range;

use cuda_safe::prelude::*;
use cuda_safe::{ErrorCode, GraphBuilder, Node, Task};
use fastrand::Rng;

use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_change_is_refused_just_when_it_would_race),
        case!(a_replay_uses_just_what_its_nodes_now_use),
        case!(an_empty_task_idles_a_node_until_its_next_task),
        case!(a_node_can_be_switched_off_and_on),
    ]
}

const WORDS: usize = 48;

/// The words that a node reads of one buffer and writes of the other, in either direction.
#[derive(Clone)]
struct Move {
    from: (usize, Range<usize>),
    to: Range<usize>,
}

impl Move {
    fn random(random: &mut Rng) -> Self {
        let len = [1, 2, 5, 20][random.usize(..4).min(random.usize(..4))];
        let [from, to] = [(); 2].map(|()| random.usize(..WORDS - len)).map(|at| at..at + len);
        Self { from: (random.usize(..2), from), to }
    }

    fn task(&self, [x, y]: &mut [DeviceBuffer<u32>; 2]) -> CudaResult<Task> {
        let (from, to) = if self.from.0 == 0 { (x, y) } else { (y, x) };
        Task::copy(&mut to.slice_mut(self.to.clone())?, &from.slice(self.from.1.clone())?)
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let meet = |a: &Range<usize>, b: &Range<usize>| a.start < b.end && b.start < a.end;
        match self.from.0 == other.from.0 {
            true => meet(&self.to, &other.to),
            false => meet(&self.to, &other.from.1) || meet(&self.from.1, &other.to),
        }
    }
}

fn a_change_is_refused_just_when_it_would_race() -> Outcome {
    let (rig, mut random, mut outcomes) = (Rig::new()?, Rng::with_seed(1), [0; 2]);
    for _ in 0..20 {
        let mut model = [numbers(1, WORDS), numbers(2, WORDS)];
        let mut buffers =
            model.each_ref().map(|words| DeviceBuffer::from_slice(&rig.a, words).unwrap());
        let (mut builder, mut nodes) = (GraphBuilder::new(&rig.ctx)?, Vec::<Node>::new());
        let mut moves: Vec<_> = (0..24).map(|_| Move::random(&mut random)).collect();
        for step in &moves {
            let after: Vec<_> = nodes.iter().copied().filter(|_| random.u8(..6) == 0).collect();
            nodes.push(builder.add(step.task(&mut buffers)?, &after)?);
        }
        let graph = builder.build();
        let (mut exec, mut ancestors) = (graph.instantiate()?, vec![0_u32; nodes.len()]);
        for (at, &node) in nodes.iter().enumerate() {
            let before = graph
                .dependencies(node)?
                .into_iter()
                .filter_map(|it| nodes.iter().position(|&node| node == it));
            ancestors[at] = before.fold(1 << at, |all, other| all | ancestors[other]);
        }
        for _ in 0..100 {
            let (at, step) = (random.usize(..nodes.len()), Move::random(&mut random));
            let is_joined = |other: usize| ancestors[at.max(other)] >> at.min(other) & 1 == 1;
            let races = (0..nodes.len())
                .any(|other| !is_joined(other) && step.conflicts_with(&moves[other]));
            assert_eq!(exec.set(nodes[at], step.task(&mut buffers)?).is_err(), races);
            outcomes[usize::from(races)] += 1;
            if !races {
                moves[at] = step;
            }
        }
        let mut touched = [[false; WORDS]; 2];
        for Move { from: (side, from), to } in moves {
            let words = model[side][from.clone()].to_vec();
            model[1 - side][to.clone()].copy_from_slice(&words);
            touched[side][from].fill(true);
            touched[1 - side][to].fill(true);
        }
        rig.b.replay(&exec)?;
        assert_eq!([buffers[0].to_vec()?, buffers[1].to_vec()?], model);
        assert_eq!(
            exec.memory().buffers,
            4 * touched.as_flattened().iter().filter(|&&is| is).count()
        );
    }
    assert!(outcomes.iter().all(|&count| count > 200), "{outcomes:?}");
    Ok(())
}

fn a_replay_uses_just_what_its_nodes_now_use() -> Outcome {
    let rig = Rig::new()?;
    let (x, mut host) = (rig.filled(5, 2)?, PinnedBuffer::<u32>::zeroed(&rig.ctx, 4)?);
    let (mut front, mut back) = host.split_at_mut(2)?;
    let mut builder = GraphBuilder::new(&rig.ctx)?;
    let nodes = [(); 2].map(|()| builder.add(Task::copy(&mut front, &x).unwrap(), &[]).unwrap());
    let mut exec = builder.build().instantiate()?;
    let guard = front.read()?;
    exec.set(nodes[0], Task::copy(&mut back, &x)?)?;
    fails(rig.a.replay(&exec), ErrorCode::IllegalState, &["guard"]);
    exec.set(nodes[1], Task::copy(&mut back, &x)?)?;
    rig.a.replay(&exec)?;
    assert_eq!((&*guard, &*back.read()?), (&[0, 0][..], &[5, 5][..]));
    Ok(())
}

fn a_node_can_be_switched_off_and_on() -> Outcome {
    needs_driver(11, 7)?;
    let rig = Rig::new()?;
    let (census, mut x, mut y) =
        (rig.module.get_function("census")?, rig.filled(0, 1)?, rig.filled(0, 1)?);
    let mut builder = GraphBuilder::new(&rig.ctx)?;
    let fill = builder.add(Task::fill(&mut x, 10)?, &[])?;
    let count =
        builder.add(unsafe { Task::launch(&census, Launch::new(1, 1), (&mut x,)) }?, &[])?;
    let (copy, empty) =
        (builder.add(Task::copy(&mut y, &x)?, &[])?, builder.add(Task::empty(), &[])?);
    let graph = builder.build();
    let mut exec = graph.instantiate()?;
    for (node, is_on, result) in
        [(count, false, 10), (count, true, 11), (fill, false, 12), (copy, false, 12)]
    {
        exec.set_enabled(node, is_on).and_then(|()| rig.a.replay(&exec))?;
        assert_eq!(y.to_vec()?, [result]);
    }
    fails(exec.set_enabled(empty, false), ErrorCode::NotSupported, &["Empty"]);
    exec.update(&graph).and_then(|_| rig.a.replay(&exec))?;
    assert_eq!(y.to_vec()?, [11]);
    Ok(())
}

fn an_empty_task_idles_a_node_until_its_next_task() -> Outcome {
    needs_driver(11, 7)?;
    let rig = Rig::new()?;
    let (mut x, mut builder) = (rig.filled(0, 2)?, GraphBuilder::new(&rig.ctx)?);
    let fill = |x: &mut DeviceBuffer<u32>, len, value| Task::fill(&mut x.slice_mut(..len)?, value);
    let (node, empty) = (builder.add(fill(&mut x, 2, 1)?, &[])?, builder.add(Task::empty(), &[])?);
    let graph = builder.build();
    let mut exec = graph.instantiate()?;
    exec.set(node, fill(&mut x, 0, 2)?).and_then(|()| exec.set_enabled(node, true))?;
    assert_eq!(rig.a.replay(&exec).and_then(|()| x.to_vec())?, [0, 0]);
    exec.set_enabled(node, false).and_then(|()| exec.set(node, fill(&mut x, 2, 3)?))?;
    assert_eq!(rig.a.replay(&exec).and_then(|()| x.to_vec())?, [0, 0]);
    exec.set_enabled(node, true)?;
    assert_eq!(rig.a.replay(&exec).and_then(|()| x.to_vec())?, [3, 3]);
    exec.set(node, Task::empty()).and_then(|()| exec.set(node, fill(&mut x, 2, 4)?))?;
    assert_eq!(rig.a.replay(&exec).and_then(|()| x.to_vec())?, [4, 4]);

    exec.set(empty, Task::empty())?;
    fails(exec.set(empty, fill(&mut x, 2, 5)?), ErrorCode::InvalidValue, &["added with no work"]);
    exec.set(node, Task::empty()).and_then(|()| exec.update(&graph))?;
    assert_eq!(rig.a.replay(&exec).and_then(|()| x.to_vec())?, [1, 1]);
    Ok(())
}
