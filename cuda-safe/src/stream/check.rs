//! The checking mode, which waits for each launch so that a fault is put down to its kernel.

use std::fmt;

use super::Stream;
use crate::error::CudaResult;
use crate::order::is_capturing;
use crate::runtime::checks_launches;

impl Stream {
    /// In the checking mode, waits for what has just been queued, and gives its `name` to a fault.
    #[inline]
    pub(crate) fn check_queued<N: fmt::Display>(&self, name: impl FnOnce() -> N) -> CudaResult<()> {
        if checks_launches() { self.wait_and_blame(&name()) } else { Ok(()) }
    }

    #[cold]
    fn wait_and_blame(&self, name: &dyn fmt::Display) -> CudaResult<()> {
        // Captured work hasn't run, and a wait would ruin the capture. Its replays are checked.
        if is_capturing() {
            return Ok(());
        }
        self.queue.drain().map_err(|error| match error.is_fatal() {
            true => error.during(format_args!("{name} faulted")),
            false => error.during(format_args!("waiting for {name}")),
        })
    }
}
