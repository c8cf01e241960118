//! Random programs over several streams and threads give what running them in order would give, and
//! wait for nothing else. One that fails is shrunk to the steps that matter.

use cuda_safe::CudaResult;
use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::*;
use crate::machine::action::{BESIDE_A_HELD_STREAM, EVERYTHING, Mix, Step, random_step};
use crate::machine::{LARGEST, Machine};

pub fn tests() -> Vec<Test> {
    vec![
        case!(random_programs_on_one_thread),
        case!(random_programs_on_four_threads),
        case!(random_programs_finish_in_little_memory_beside_a_stream_that_is_held_up)
            .simulated(|sim| sim),
    ]
}

/// Has `run` try a program for each of the `threads`, many times over.
fn try_programs(
    (mix, threads): (Mix, usize),
    run: impl Fn(&Rig, &Machine, &dyn Fn() -> CudaResult<()>) -> CudaResult<()>,
) -> Outcome {
    let config = Config {
        cases: if under_sanitizer() { 2 } else { 32 },
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 60_000,
        ..Config::default()
    };
    let step =
        any::<u64>().prop_map(|seed| random_step(mix, &mut Rng::with_seed(seed))).no_shrink();
    let programs = prop::collection::vec(prop::collection::vec(step, 0..500), threads);
    let case = |(seed, programs): (u64, Vec<Vec<Step>>)| {
        let rig = Rig::new()?;
        let machine = Machine::new(&rig, (3, 7), &mut Rng::with_seed(seed)).unwrap();
        let all = || machine.run(programs.iter().map(|steps| steps.iter().copied()).collect());
        run(&rig, &machine, &all).and_then(|()| machine.check())?;
        prop_assert_eq!(
            on_simulator().then(cuda_safe_sim::violations).unwrap_or_default(),
            [""; 0]
        );
        Ok(())
    };
    Ok(TestRunner::new(config).run(&(any::<u64>().no_shrink(), programs), case)?)
}

fn random_programs_on_one_thread() -> Outcome {
    try_programs((EVERYTHING, 1), |_, _, all| all())
}

fn random_programs_on_four_threads() -> Outcome {
    try_programs((EVERYTHING, 4), |_, _, all| all())
}

/// A program allocates a few GiB in all, and has one temporary at a time. The real driver shares its
/// hardware queues among streams, and now and then puts work behind a closure by itself.
fn random_programs_finish_in_little_memory_beside_a_stream_that_is_held_up() -> Outcome {
    needs_driver(11, 3)?;
    try_programs((BESIDE_A_HELD_STREAM, 1), |rig, machine, all| {
        held_up(&rig.c, || all().and_then(|()| machine.check_slots()))?;
        let usage = rig.ctx.pool_usage()?;
        assert!(usage.peak_reserved <= 4 * LARGEST, "{usage:?}");
        Ok(())
    })
}
