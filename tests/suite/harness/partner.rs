//! A test that runs in two processes.

use std::env;
use std::io::stdin;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitStatus};

use super::{CHILD, Outcome};

const PARTNER: &str = "CUDA_SAFE_TEST_PARTNER";

/// Runs `parent` here, and `partner` in a new process that runs the same test, with a socket
/// between them. The test must have a process of its own.
pub fn with_partner(
    parent: impl FnOnce(UnixStream) -> Outcome,
    partner: impl FnOnce(UnixStream) -> Outcome,
) -> Outcome {
    with_partner_that(|status| status.success(), parent, partner)
}

/// As [`with_partner`], where the partner must end with a status that `ends` accepts.
pub fn with_partner_that(
    ends: fn(ExitStatus) -> bool,
    parent: impl FnOnce(UnixStream) -> Outcome,
    partner: impl FnOnce(UnixStream) -> Outcome,
) -> Outcome {
    assert!(env::var_os(CHILD).is_some(), "the test is not `alone`");
    if env::var_os(PARTNER).is_some() {
        return partner(stdin().as_fd().try_clone_to_owned()?.into());
    }
    let (ours, theirs) = UnixStream::pair()?;
    let mut child =
        Command::new(env::current_exe()?).env(PARTNER, "1").stdin(OwnedFd::from(theirs)).spawn()?;
    let outcome = parent(ours);
    assert!(ends(child.wait()?), "the partner failed, and the parent gave {outcome:?}");
    outcome
}
