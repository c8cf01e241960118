//! How an example ends.

use std::error::Error;
use std::iter;
use std::process::ExitCode;

/// Prints a failure, and its causes.
pub fn report(outcome: Result<(), Box<dyn Error>>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let causes = iter::successors(Some(&*error), |&error| error.source());
    eprintln!("error: {}", Vec::from_iter(causes.map(ToString::to_string)).join(": "));
    ExitCode::FAILURE
}
