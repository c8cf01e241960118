//! `copy_tuning`: the rates that the defaults of [`Staging`] are chosen from. It has no bound.

use std::fmt::Write as _;
use std::io::{self, Write as _};

use anyhow::Result;
use cuda_safe::Staging;
use cuda_safe::prelude::*;

use crate::data::{GIB, MIB};
use crate::raw;
use crate::transfer::{Transfer, Way};
use crate::trial::order;

pub const NAME: &str = "copy_tuning";

const SIZES_MIB: [usize; 9] = [2, 4, 8, 16, 32, 64, 128, 256, 1024];
const THREADS: [usize; 8] = [0, 2, 4, 8, 12, 16, 24, 32];
const FILE_BYTES: usize = GIB;
const ROUNDS: usize = 5;

/// Prints the figures, and gives them as a table. The context keeps its settings.
pub fn run(context: &Context) -> Result<String> {
    raw::set_current(None)?;
    let settings = context.staging()?;
    let table = table(context);
    context.set_staging(settings)?;
    let cores = std::thread::available_parallelism()?;
    Ok(format!(
        "GB/s by staging threads, on {cores} cores. The default is {settings:?}.\n\
         With 0 the caller's thread copies a Vec, or reads the file from the page cache.\n{}",
        table?
    ))
}

fn table(context: &Context) -> Result<String> {
    let mut table = format!("{:<10}", "threads");
    THREADS.iter().try_for_each(|threads| write!(table, "{threads:>7}"))?;
    for (way, name) in [(Way::Up, "up"), (Way::Down, "down")] {
        for mib in SIZES_MIB {
            let rates = rates(Transfer::new(context, way, mib * MIB)?, Transfer::ours)?;
            add_line(&mut table, &format!("{name}_{mib}m"), &rates)?;
        }
    }

    let transfer = Transfer::new(context, Way::Up, FILE_BYTES)?;
    let mut file = tempfile::tempfile()?;
    file.write_all(bytemuck::cast_slice(&transfer.words))?;
    let rates = rates(transfer, |Transfer { stream, device, .. }| {
        Ok(stream.upload_file(device, &file, 0, |_, _| ())?)
    })?;
    add_line(&mut table, &format!("file_{}m", FILE_BYTES / MIB), &rates)?;
    Ok(table)
}

/// The median rate for each of [`THREADS`]. A first round warms up, and checks the results.
fn rates(mut transfer: Transfer, copy: impl Fn(&mut Transfer) -> Result<()>) -> Result<Vec<f64>> {
    let context = transfer.stream.context().clone();
    let stage = |threads| context.set_staging(Staging::new().threads(threads).threshold(0));
    for threads in THREADS {
        stage(threads)?;
        transfer.time_checked(&copy)?;
    }
    let mut times = THREADS.map(|_| Vec::new());
    for round in 0..ROUNDS {
        for column in order(THREADS.len(), round) {
            stage(THREADS[column])?;
            times[column].push(transfer.time(&copy)?);
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    Ok(times.iter().map(|times| transfer.rate(times[ROUNDS / 2])).collect())
}

fn add_line(table: &mut String, name: &str, rates: &[f64]) -> Result<()> {
    write!(table, "\n{name:<10}")?;
    for (threads, rate) in THREADS.iter().zip(rates) {
        writeln!(io::stdout(), "{NAME}.{name}\tthreads_{threads}\t{rate:.4}\tGB/s")?;
        write!(table, "{rate:>7.1}")?;
    }
    Ok(())
}
