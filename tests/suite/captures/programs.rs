//! Random graphs that share temporaries and follow a growing buffer give what eager code would.

use cuda_safe::prelude::*;
use cuda_safe::{PointerTable, Temporaries, VirtualBuffer};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::declared::{ARGUMENTS_PTX, bump};
use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![case!(random_graphs_with_shared_temporaries_and_growing_arguments)]
}

const SLOTS: usize = 4;
/// In words: two that share a page with others, and three that have pages of their own.
const SIZES: [usize; 5] = [3, MIB / 5, MIB / 2, MIB + 1, 3 * MIB / 2];

/// What a capture does, on one of three streams. A buffer's value is in its first and its last word.
#[derive(Clone, Copy, Debug)]
enum Captured {
    /// A new buffer takes the slot, with the value of slot `from` and one more, or else with 1.
    Make {
        slot: usize,
        size: usize,
        from: usize,
    },
    Drop {
        slot: usize,
    },
    /// Copies a buffer's value to the graph's log.
    Log {
        slot: usize,
    },
    Bump,
}

/// What is done with the graphs, on one of three streams.
#[derive(Clone, Copy, Debug)]
enum Served {
    Replay { graph: usize },
    Resize { len: usize },
    Follow(bool),
}

/// A graph, and the values that a replay leaves.
struct Step {
    exec: GraphExec,
    log: (DeviceBuffer<u32>, Vec<u32>),
    escaped: Vec<(DeviceBuffer<u32>, u32)>,
    bumps: u32,
    has_run: bool,
}

fn ends(buffer: &DeviceBuffer<u32>) -> [std::ops::Range<usize>; 2] {
    [0..1, buffer.len() - 1..buffer.len()]
}

fn capture(
    (rig, bump): (&Rig, &bump),
    (shared, table): (&Temporaries, &mut PointerTable<u32>),
    program: &[(usize, Captured)],
) -> CudaResult<Step> {
    let (mut log, mut logged, mut bumps) = (rig.filled(0, 2 * program.len())?, Vec::new(), 0);
    let (graph, slots) = shared.capture(&rig.a, |_| {
        let mut slots: [Option<(DeviceBuffer<u32>, u32)>; SLOTS] = Default::default();
        for &(stream, action) in program {
            let stream = [&rig.a, &rig.b, &rig.c][stream];
            match action {
                Captured::Make { slot, size, from } => {
                    let (mut new, from) = (DeviceBuffer::alloc(stream, SIZES[size])?, &slots[from]);
                    for (end, words) in ends(&new).into_iter().enumerate() {
                        let to = &mut new.slice_mut(words)?;
                        match from {
                            Some((x, _)) => {
                                rig.affine(stream, &x.slice(ends(x)[end].clone())?, to, (1, 1))
                            }
                            None => stream.fill(to, 1),
                        }?;
                    }
                    slots[slot] = Some((new, from.as_ref().map_or(1, |from| from.1 + 1)));
                }
                Captured::Drop { slot } => slots[slot] = None,
                Captured::Log { slot } => {
                    let Some((buffer, value)) = &slots[slot] else { continue };
                    for words in ends(buffer) {
                        let to = &mut log.slice_mut(logged.len()..=logged.len())?;
                        stream.copy(to, &buffer.slice(words)?).map(|()| logged.push(*value))?;
                    }
                }
                Captured::Bump => bump.launch(stream, table, 1).map(|()| bumps += 1)?,
            }
        }
        CudaResult::Ok(slots)
    })?;
    let escaped = slots.into_iter().flatten().collect();
    Ok(Step { exec: graph.instantiate()?, log: (log, logged), escaped, bumps, has_run: false })
}

fn serve(programs: [Vec<(usize, Captured)>; 3], script: Vec<(usize, Served)>) -> CudaResult<()> {
    let rig = Rig::new()?;
    let bump = bump::load(&Module::from_ptx(&rig.ctx, ARGUMENTS_PTX)?)?;
    let (shared, mut keys) =
        (Temporaries::new(&rig.ctx), VirtualBuffer::<u32>::new(&rig.ctx, MIB)?);
    let (mut table, mut is_followed, mut model) = (keys.growing(&rig.a)?, true, Vec::new());
    let steps =
        programs.iter().map(|program| capture((&rig, &bump), (&shared, &mut table), program));
    let mut steps = steps.collect::<CudaResult<Vec<_>>>()?;
    for (stream, action) in script {
        let stream = [&rig.a, &rig.b, &rig.c][stream];
        match action {
            Served::Replay { graph } => {
                let step = &mut steps[graph];
                stream.replay(&step.exec).map(|()| step.has_run = true)?;
                model.iter_mut().filter(|_| is_followed).for_each(|word| *word += step.bumps);
            }
            Served::Resize { len } => {
                keys.resize(len)?;
                stream.fill(&mut keys.slice_mut(model.len().min(len)..)?, 0)?;
                model.resize(len, 0);
            }
            Served::Follow(true) => table.follow(0, &mut keys).map(|()| is_followed = true)?,
            Served::Follow(false) => table.clear(0).map(|()| is_followed = false)?,
        }
    }
    assert_eq!(keys.to_vec()?, model);
    for Step { log: (log, logged), escaped, .. } in steps.iter().filter(|step| step.has_run) {
        assert_eq!(log.slice(..logged.len())?.to_vec()?, *logged);
        for (buffer, value) in escaped {
            assert!(
                ends(buffer).into_iter().all(|words| buffer
                    .slice(words)
                    .unwrap()
                    .to_vec()
                    .unwrap()
                    == [*value])
            );
        }
    }
    Ok(())
}

fn random_graphs_with_shared_temporaries_and_growing_arguments() -> Outcome {
    let captured = prop_oneof![
        8 => (0..SLOTS, 0..SIZES.len(), 0..SLOTS).prop_map(|(slot, size, from)| Captured::Make { slot, size, from }),
        3 => (0..SLOTS).prop_map(|slot| Captured::Drop { slot }),
        4 => (0..SLOTS).prop_map(|slot| Captured::Log { slot }),
        1 => Just(Captured::Bump),
    ];
    let served = prop_oneof![
        4 => (0..3_usize).prop_map(|graph| Served::Replay { graph }),
        2 => prop::sample::select(&[0, 1, 7, 300, 1000][..]).prop_map(|len| Served::Resize { len }),
        1 => any::<bool>().prop_map(Served::Follow),
    ];
    let programs = prop::array::uniform3(prop::collection::vec((0..3_usize, captured), 0..40));
    let config = Config {
        cases: if under_sanitizer() { 2 } else { 48 },
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 60_000,
        ..Config::default()
    };
    let all = (programs, prop::collection::vec((0..3_usize, served), 0..24));
    Ok(TestRunner::new(config).run(&all, |(programs, script)| {
        serve(programs, script)?;
        prop_assert_eq!(
            on_simulator().then(cuda_safe_sim::violations).unwrap_or_default(),
            [""; 0]
        );
        Ok(())
    })?)
}
