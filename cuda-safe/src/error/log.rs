//! The driver's own reason for a failure, from the log that it keeps since CUDA 12.9.

use std::ptr;

use cuda_sys::Driver;

use crate::util::c_text;

/// The most that the driver keeps.
const LOG_BYTES: usize = 25_600;

/// What the driver logged on this thread before it returned from `call`, if that is its last entry.
pub(super) fn reason(driver: &Driver, call: &str) -> Option<String> {
    let (dump, thread) = (driver.cuLogsDumpToMemory?, thread_number()?);
    let (mut log, mut len) = (vec![0_u8; LOG_BYTES], LOG_BYTES);
    // SAFETY: the call writes at most `len` bytes, and their number. A failure leaves them clear.
    unsafe { dump(ptr::null_mut(), log.as_mut_ptr().cast(), &mut len, 0) };
    last_reason(&c_text(&log), thread, call)
}

/// A line is such as `[09:55:39.057][THREAD][CUDA][E] Returning 1 (NAME) from cuInit`.
fn last_reason(log: &str, thread: usize, call: &str) -> Option<String> {
    let tag = format!("[{thread}][CUDA]");
    let mut texts =
        log.lines().rev().filter_map(|line| Some(line.split_once(&tag)?.1.split_once("] ")?.1));
    let returned_from = texts.next()?.strip_prefix("Returning ")?.rsplit(' ').next()?;
    let mut reasons: Vec<_> = texts.take_while(|text| !text.starts_with("Returning ")).collect();
    reasons.reverse();
    let unversioned = |name: &'_ str| name.split('_').next().map(str::to_owned);
    (unversioned(returned_from) == unversioned(call) && !reasons.is_empty())
        .then(|| reasons.join("; "))
}

#[cfg(unix)]
fn thread_number() -> Option<usize> {
    // SAFETY: the call has no preconditions.
    Some(unsafe { libc::pthread_self() } as usize)
}

#[cfg(not(unix))]
fn thread_number() -> Option<usize> {
    None
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reason_is_of_this_thread_and_of_its_last_call_alone() {
        let log = "[0:1][7][CUDA][E] Older\n\
                   [0:1][7][CUDA][E] Returning 1 (A) from cuFirst\n\
                   [0:2][7][CUDA][E] One\n\
                   [0:2][77][CUDA][E] Another's\n\
                   [0:2][7][CUDA][W] Two [2] parts\n\
                   [0:2][7][CUDA][E] Returning 1 (A) from cuSecond\n\
                   [0:3][8][CUDA][E] Returning 1 (A) from cuSecond\n";
        let reason = |thread, call| super::last_reason(log, thread, call);
        assert_eq!(reason(7, "cuSecond_v2").as_deref(), Some("One; Two [2] parts"));
        assert_eq!(
            [reason(7, "cuFirst"), reason(8, "cuSecond"), reason(77, "cuSecond")],
            [None, None, None]
        );
    }
}
