//! Finding and loading the driver, against mock libraries. No case sees the machine's own driver.

mod case;
mod choice;
mod errors;
mod libraries;
mod library_mocks;
mod link;
mod places;
mod root;
mod search;

#[path = "../support"]
mod support {
    pub mod mock;
    pub mod outcome;
    pub mod references;
}

use std::process::ExitCode;

use case::Case;

fn main() -> ExitCode {
    let cases =
        [search::CASES, errors::CASES, libraries::CASES, choice::CASES, places::CASES].concat();
    if let Some(case) = Case::chosen(&cases) {
        (case.assert)();
        return ExitCode::SUCCESS;
    }
    let mut trials = support::outcome::trials![
        link::a_linked_program_needs_the_driver_to_start_and_refuses_another,
    ];
    trials.extend(cases.into_iter().map(Case::trial));
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}
