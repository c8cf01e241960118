//! `bench [ROW...]` measures cuda-safe beside direct driver calls and its peers, on the first GPU.
//!
//! Figures go to stdout, as `row<TAB>contender<TAB>value<TAB>unit`, and verdicts to stderr. It
//! exits with 1 if a row misses its bound, fails or gives a wrong result, and with 2 on bad usage.
//!
//! Two long sweeps run only if named: `copy_rates`, a table of rows, and `copy_tuning`, which tries
//! other settings.

mod data;
mod raw;
mod report;
mod row;
mod rows;
mod slow;
mod torch;
mod transfer;
mod trial;
mod tuning;

use std::process::ExitCode;

use anyhow::{Context as _, Result, bail};
use cuda_safe::{Context, Device};
use cudarc::driver::CudaContext;

use report::Verdicts;
use row::Row;
use trial::Trial;

fn main() -> ExitCode {
    if let Ok(turn) = std::env::var(rows::kernel_cache::TURN) {
        let outcome = rows::kernel_cache::take_turn(&turn).inspect_err(|e| eprintln!("{e:#}"));
        return ExitCode::from(u8::from(outcome.is_err()));
    }
    let names = std::env::args_os().skip(1).map(|name| name.to_string_lossy().into_owned());
    let names: Vec<_> = names.collect();
    let tune = names.iter().any(|name| name == tuning::NAME);
    let (error, code) = match select(&names).map(|rows| run(&rows, tune)) {
        Ok(Ok(true)) => return ExitCode::SUCCESS,
        Ok(Ok(false)) => return ExitCode::FAILURE,
        Ok(Err(error)) => (error, 1),
        Err(usage) => (usage, 2),
    };
    eprintln!("bench: {error:#}");
    ExitCode::from(code)
}

/// The rows that are named, or all but the sweeps.
fn select(names: &[String]) -> Result<Vec<&'static Row>> {
    if names.is_empty() {
        return Ok(rows::usual().collect());
    }
    let mut chosen = Vec::new();
    for name in names.iter().filter(|&name| name != tuning::NAME) {
        let before = chosen.len();
        chosen.extend(rows::all().filter(|row| row.name == name || row.family() == name));
        if chosen.len() == before {
            let mut known: Vec<_> = rows::all().map(Row::family).chain([tuning::NAME]).collect();
            known.dedup();
            bail!("there is no row `{name}`\nusage: bench [ROW...]\nrows: {}", known.join(" "));
        }
    }
    Ok(chosen)
}

/// Runs every row, whatever becomes of the others, and says whether all kept their bounds.
fn run(rows: &[&Row], tune: bool) -> Result<bool> {
    let device = Device::get(0).context("the benchmarks need a GPU")?;
    let machine = format!("{}, driver for CUDA {}", device.info()?, cuda_safe::driver_version()?);
    let (context, peer) = (Context::primary(&device)?, CudaContext::new(device.ordinal())?);

    let mut verdicts = Verdicts::default();
    for &row in rows {
        let trial = Trial { row, context: &context, peer: &peer };
        let outcome = trial.run();
        if let Ok(figures) = &outcome {
            report::print_figures(row, figures)?;
        }
        verdicts.add(row, outcome);
    }
    eprint!("\n{machine}\n{verdicts}");
    if tune {
        eprintln!("\n{}", tuning::run(&context).context(tuning::NAME)?);
    }
    Ok(verdicts.all_kept())
}
