//! The stack that NVRTC runs on. It recurses once for each level of nesting, with no limit.

use std::{panic, thread};

use crate::error::{CudaError, CudaResult};

/// The most bytes in a source, a header or an option.
pub(super) const MAX_TEXT_BYTES: usize = 8 << 20;

/// For the nesting that macros and templates add, which the size of a text doesn't show.
const BASE: usize = 256 << 20;

/// The costliest nesting that was measured in NVRTC 13.0, a run of `(`, takes 2.6 KiB a byte.
const PER_TEXT_BYTE: usize = 3 << 10;

/// Runs `compile` on a thread with room for the deepest nesting that a text of this size can have.
/// Only the part of the stack that is used takes memory.
pub(super) fn run<R: Send>(
    text_bytes: usize,
    compile: impl Fn() -> CudaResult<R> + Sync,
) -> CudaResult<R> {
    let mut bytes =
        text_bytes.min(MAX_TEXT_BYTES).saturating_mul(PER_TEXT_BYTE).saturating_add(BASE);
    thread::scope(|scope| {
        loop {
            let thread = thread::Builder::new().name("cuda-safe-nvrtc".into()).stack_size(bytes);
            match thread.spawn_scoped(scope, &compile) {
                Ok(thread) => return thread.join().unwrap_or_else(|p| panic::resume_unwind(p)),
                // A stack that the system won't grant couldn't have been filled either.
                Err(_) if bytes > BASE => bytes = (bytes / 2).max(BASE),
                Err(error) => {
                    let doing = format!("starting NVRTC's thread with {} MiB of stack", BASE >> 20);
                    return Err(CudaError::io(error, doing));
                }
            }
        }
    })
}
