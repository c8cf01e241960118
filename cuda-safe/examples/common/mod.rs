//! What lets an example run anywhere: on the GPU where there is one, and else on the simulator.
//! A program of your own needs none of this.

#![allow(dead_code, reason = "each example uses only some of it")]

mod report;
pub mod scale;

use std::env::{self, VarError};
use std::error::Error;
use std::fmt::Display;
use std::process::ExitCode;
use std::time::Instant;

use cuda_safe_sim::Simulator;

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Runs an example, and reports its failure. `CUDA_SAFE_TEST=gpu` makes a missing GPU one, and
/// `CUDA_SAFE_TEST=sim` forces the simulator.
///
/// The simulator runs no PTX, so `stand_ins` registers a Rust closure for each kernel.
pub fn run(example: fn(&mut Steps) -> Outcome, stand_ins: fn()) -> ExitCode {
    report::report(try_run(example, stand_ins))
}

fn try_run(example: fn(&mut Steps) -> Outcome, stand_ins: fn()) -> Outcome {
    let Some(reason) = reason_to_simulate()? else {
        return example(&mut Steps { since: Some(Instant::now()) });
    };
    println!("{reason}\nThis runs on the SIMULATOR, on the CPU, so it prints no timings.\n");
    Simulator::new().install();
    stand_ins();
    example(&mut Steps { since: None })?;
    match cuda_safe_sim::violations().as_slice() {
        [] => Ok(()),
        violations => Err(format!("the simulator objects:\n{}", violations.join("\n")).into()),
    }
}

fn reason_to_simulate() -> Outcome<Option<String>> {
    let absence = || cuda_safe_sim::gpu_absence().map(|why| format!("There is no GPU: {why}"));
    match env::var("CUDA_SAFE_TEST").as_deref() {
        Ok("") | Err(VarError::NotPresent) => Ok(absence()),
        Ok("sim") => Ok(Some("CUDA_SAFE_TEST=sim asks for the simulator.".into())),
        Ok("gpu") => match cuda_safe_sim::gpu_absence() {
            Some(why) => Err(format!("CUDA_SAFE_TEST=gpu, and there is no GPU: {why}").into()),
            None => Ok(None),
        },
        _ => Err("CUDA_SAFE_TEST must be `gpu` or `sim`, or be unset".into()),
    }
}

/// An example's account of what it does.
pub struct Steps {
    /// When the last step ended. On the simulator no time is kept.
    since: Option<Instant>,
}

impl Steps {
    /// Whether the work runs on the CPU, so that it should be small and its times mean nothing.
    pub fn on_simulator(&self) -> bool {
        self.since.is_none()
    }

    /// Prints a step and, on a GPU, the host's time since the one before.
    pub fn done(&mut self, what: impl Display) {
        match &mut self.since {
            Some(since) => {
                println!("{:>9.3} ms  {what}", since.elapsed().as_secs_f64() * 1e3);
                *since = Instant::now();
            }
            None => println!("{what}"),
        }
    }
}
