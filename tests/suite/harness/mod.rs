//! Runs the tests one at a time, each under the same checks, some in a process of their own.

mod census;
pub mod declared;
mod extras;
mod heap;
mod kernels;
mod partner;
mod rig;
mod target;
mod waiting;
mod warnings;

use std::process::{Command, ExitCode};
use std::{env, fmt, panic};

use cuda_safe::{CudaError, ErrorCode};
use cuda_safe_sim::Simulator;
use libtest_mimic::{Arguments, Completion, Failed, Trial};

pub use census::{Census, questions_during, refuse_waits};
pub use extras::{OPTIONS_PTX, hopper_module, needs_gpu, tensor_map_module};
pub use heap::{allocations_during, heap_bytes};
pub use kernels::PTX;
pub use partner::{with_partner, with_partner_that};
pub use rig::{MIB, Rig, Stall, numbers};
pub use target::{on_simulator, under_sanitizer};
pub use waiting::{Gate, block_on, comes_about, held_up, settle};
pub use warnings::{has_logged, take_warnings};

/// Names the one test that a child process runs.
const CHILD: &str = "CUDA_SAFE_TEST_CHILD";
const IGNORED: u8 = 77;

/// Why a test didn't pass, other than a panic.
pub enum Stop {
    Failed(String),
    Ignored(String),
}

pub type Outcome<T = ()> = Result<T, Stop>;

impl<E: std::error::Error> From<E> for Stop {
    #[track_caller]
    fn from(error: E) -> Self {
        Self::Failed(format!("{}: {error}", panic::Location::caller()))
    }
}

impl fmt::Debug for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Failed(text) | Self::Ignored(text)) = self;
        f.write_str(text)
    }
}

/// Has the test reported as ignored unless `condition` holds.
pub fn needs(condition: bool, what: &str) -> Outcome {
    if condition { Ok(()) } else { Err(Stop::Ignored(format!("needs {what}"))) }
}

/// Has the test reported as ignored on a driver before `major.minor`.
pub fn needs_driver(major: u32, minor: u32) -> Outcome {
    let version = cuda_safe::DriverVersion::new(major, minor);
    needs(cuda_safe::driver_version()? >= version, &format!("CUDA {version}"))
}

/// Asserts an error with this code, whose message has each of the `words`.
#[track_caller]
pub fn fails<T, E: Into<CudaError>>(
    result: Result<T, E>,
    code: ErrorCode,
    words: &[&str],
) -> CudaError {
    let Err(error) = result.map_err(Into::into) else { panic!("expected {code}, but it worked") };
    assert_eq!(error.code(), code, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is not in: {error}");
    }
    if let Some(source) = std::error::Error::source(&error) {
        assert!(!error.to_string().contains(&source.to_string()), "it repeats its source: {error}");
    }
    error
}

pub struct Test {
    name: &'static str,
    body: fn() -> Outcome,
    alone: bool,
    faults: bool,
    leaks: bool,
    counted: bool,
    simulator: Option<fn(Simulator) -> Simulator>,
    simulator_only: bool,
    variable: Option<(&'static str, &'static str)>,
}

/// The test that is this function.
macro_rules! case {
    ($body:ident) => {
        $crate::harness::Test::new(concat!(module_path!(), "::", stringify!($body)), $body)
    };
}

pub(crate) use case;

impl Test {
    pub fn new(path: &'static str, body: fn() -> Outcome) -> Self {
        let name = path.trim_start_matches("suite::");
        Self {
            name,
            body,
            alone: false,
            faults: false,
            leaks: false,
            counted: false,
            simulator: None,
            simulator_only: false,
            variable: None,
        }
    }

    /// It gets a process of its own.
    pub fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    /// It makes the GPU fault, after which nothing can be freed.
    pub fn faulting(self) -> Self {
        Self { faults: true, ..self.leaking() }
    }

    /// It leaks on purpose.
    pub fn leaking(self) -> Self {
        Self { leaks: true, ..self.alone() }
    }

    /// It can take a [`Census`].
    pub fn counted(self) -> Self {
        Self { counted: true, ..self.alone() }
    }

    /// It needs the simulator, set up in this way.
    pub fn simulated(self, setup: fn(Simulator) -> Simulator) -> Self {
        Self { simulator_only: true, ..self.on_simulator_with(setup) }
    }

    /// It runs anywhere, and the simulator is set up in this way for it.
    pub fn on_simulator_with(self, setup: fn(Simulator) -> Simulator) -> Self {
        Self { simulator: Some(setup), ..self.alone() }
    }

    /// Its process starts with this environment variable.
    pub fn with_variable(self, name: &'static str, value: &'static str) -> Self {
        Self { variable: Some((name, value)), ..self.alone() }
    }

    fn run_here(&self) -> Outcome {
        // What an earlier failure left is not this test's fault.
        let leaked_before = if on_simulator() { cuda_safe_sim::leaks().len() } else { 0 };
        take_warnings();
        let outcome = (self.body)();
        if on_simulator() {
            cuda_safe_sim::finish();
            // The thread that runs a host function's drops may be their context's last holder.
            comes_about(|| self.leaks || cuda_safe_sim::leaks().len() <= leaked_before);
            let (violations, leaks) = (cuda_safe_sim::violations(), cuda_safe_sim::leaks());
            assert!(violations.is_empty(), "the simulator saw {violations:#?}, then {outcome:?}");
            assert!(
                self.leaks || leaks.len() <= leaked_before,
                "leaked {leaks:#?}, then {outcome:?}"
            );
        }
        let warnings = take_warnings();
        assert!(self.faults || warnings.is_empty(), "logged {warnings:#?}, then {outcome:?}");
        outcome
    }

    fn run(&self) -> Outcome {
        needs(!self.simulator_only || on_simulator(), "the simulator")?;
        needs(!(self.faults && under_sanitizer()), "to fault, which the sanitizer would report")?;
        if !self.alone {
            return self.run_here();
        }
        let child =
            Command::new(env::current_exe()?).env(CHILD, self.name).envs(self.variable).output()?;
        let said = String::from_utf8_lossy(&[child.stdout, child.stderr].concat()).into_owned();
        match child.status.code() {
            Some(0) => Ok(()),
            Some(code) if code == i32::from(IGNORED) => Err(Stop::Ignored(said.trim().into())),
            _ => Err(Stop::Failed(format!("{}\n{said}", child.status))),
        }
    }
}

fn run_as_child(test: &Test) -> ExitCode {
    let outcome = target::choose(test.simulator, test.counted).and_then(|_| test.run_here());
    match outcome.inspect_err(|stop| println!("{stop:?}")) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Stop::Ignored(_)) => ExitCode::from(IGNORED),
        Err(Stop::Failed(_)) => ExitCode::FAILURE,
    }
}

pub fn run(tests: Vec<Test>) -> ExitCode {
    warnings::collect();
    if let Ok(name) = env::var(CHILD) {
        return run_as_child(tests.iter().find(|test| test.name == name).expect("a test's name"));
    }
    // Several filters are a union, as they are in libtest.
    let mut words: Vec<_> = env::args().collect();
    let filters: Vec<_> = match words[1..].iter().any(|word| word.starts_with('-')) {
        true => Vec::new(),
        false => words.split_off(1),
    };
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_iter(words) };
    if !arguments.list {
        match target::choose(None, false) {
            Ok(driver) => println!("driver: {driver}"),
            Err(stop) => {
                println!("{stop:?}\n0 passed, 1 failed, 0 skipped");
                return ExitCode::FAILURE;
            }
        }
    }
    let wanted = |test: &Test| filters.is_empty() || filters.iter().any(|f| test.name.contains(f));
    let trials = tests.into_iter().filter(wanted).map(|test| {
        Trial::ignorable_test(test.name, move || match test.run() {
            Ok(()) => Ok(Completion::Completed),
            Err(Stop::Ignored(reason)) => Ok(Completion::ignored_with(reason)),
            Err(Stop::Failed(message)) => Err(Failed::from(message)),
        })
    });
    let end = libtest_mimic::run(&arguments, trials.collect());
    if !arguments.list {
        println!(
            "{} passed, {} failed, {} skipped",
            end.num_passed, end.num_failed, end.num_ignored
        );
    }
    end.exit_code()
}

/// Makes a raw driver call, and gives its status as a result.
macro_rules! raw {
    ($name:ident($($argument:expr),*)) => {{
        let driver = cuda_safe::try_driver().expect("a driver");
        #[allow(clippy::macro_metavars_in_unsafe)]
        cuda_safe::check(unsafe { driver.$name($($argument),*) }, stringify!($name))
    }};
}

pub(crate) use raw;
