//! Allocating and freeing pinned memory: what it costs its caller, and what it costs other threads.

use std::time::{Duration, Instant};
use std::{ptr, thread};

use anyhow::Result;
use cuda_safe::prelude::*;
use cuda_safe::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE};

use crate::data::MIB;
use crate::raw::call;
use crate::row::{Api, Bound, OURS, RAW, RAW_AGAIN, Row};
use crate::slow::{self, SlowAdd};
use crate::transfer::{Transfer, Way};
use crate::trial::{Figures, Trial, micros_per_call};

pub const ROWS: &[Row] = &[
    Row {
        name: "pinned_alloc_free",
        unit: "us",
        contenders: &[OURS, RAW, RAW_AGAIN],
        against: RAW,
        bound: Bound::AtMost(0.01),
        run: pinned_alloc_free,
    },
    Row {
        name: "pinned_beside",
        unit: "ms",
        contenders: &[OURS, RAW],
        against: RAW,
        bound: Bound::AtMost(0.05),
        run: pinned_beside,
    },
];

const BYTES: usize = 16 * MIB;
const WORDS: usize = BYTES / size_of::<u32>();
const CALLS: u32 = 300;
/// Each takes milliseconds.
const RAW_CALLS: u32 = 3;

/// Each turn ends with one more allocation, which must carry data to the device.
fn pinned_alloc_free(trial: &Trial) -> Result<Figures> {
    let driver = cuda_safe::try_driver()?;
    let mut upload = Transfer::new(trial.context, Way::Up, BYTES)?;

    // SAFETY: the block is freed once, and `while_held` waits for its work.
    let raw = |while_held: &mut dyn FnMut(*mut u32) -> Result<()>| unsafe {
        let (flags, mut host) =
            (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP, ptr::null_mut());
        call!(driver.cuMemHostAlloc(&mut host, BYTES, flags))?;
        let outcome = while_held(host.cast());
        call!(driver.cuMemFreeHost(host))?;
        outcome
    };

    trial.measure(|who| {
        if who.api == Api::Ours {
            let alloc = || PinnedBuffer::<u32>::alloc(trial.context, WORDS);
            let (micros, mut host) = (micros_per_call(CALLS, || alloc().map(drop))?, alloc()?);
            host.write()?.copy_from_slice(&upload.words);
            upload.time_checked(|upload| Ok(upload.stream.copy(&mut upload.device, &host)?))?;
            return Ok(micros);
        }
        let micros = micros_per_call(RAW_CALLS, || raw(&mut |_| Ok(())))?;
        // SAFETY: the block holds `WORDS` words, and is this closure's alone.
        raw(&mut |host| unsafe {
            host.copy_from_nonoverlapping(upload.words.as_ptr(), WORDS);
            upload.time_checked(|upload| upload.raw_with(host)).map(drop)
        })?;
        Ok(micros)
    })
}

/// The longest that a small fill and its wait take, while another thread frees 520 MiB beside a kernel
/// of 200 ms, and allocates and frees as much again.
fn pinned_beside(trial: &Trial) -> Result<Figures> {
    const LARGE: usize = 520 * MIB;
    let (driver, context) = (cuda_safe::try_driver()?, trial.context);
    let (busy, quick, slow) =
        (Stream::new(context)?, Stream::new(context)?, SlowAdd::new(context, 200)?);
    let (mut x, mut y) =
        (DeviceBuffer::<u32>::zeroed(&busy, slow::WORDS)?, DeviceBuffer::<u32>::zeroed(&quick, 1)?);
    trial.measure_once(|who| {
        let mut churn = || {
            for _ in 0..2 {
                let (mut host, x) = (ptr::null_mut(), Use::write(&mut x));
                // SAFETY: `x` has the kernel's words, and the raw block is freed once, unused.
                unsafe {
                    if who.api == Api::Ours {
                        let _host = PinnedBuffer::<u8>::alloc(context, LARGE)?;
                        slow.ours(&busy, [x, x], 1)?;
                    } else {
                        context
                            .with_current(|| call!(driver.cuMemHostAlloc(&mut host, LARGE, 0)))??;
                        slow.ours(&busy, [x, x], 1)?;
                        context.with_current(|| call!(driver.cuMemFreeHost(host)))??;
                    }
                }
            }
            busy.synchronize()
        };
        thread::scope(|scope| {
            let (other, mut longest) = (scope.spawn(&mut churn), Duration::ZERO);
            while !other.is_finished() {
                let start = Instant::now();
                quick.fill(&mut y, 1).and_then(|()| quick.synchronize())?;
                longest = longest.max(start.elapsed());
            }
            other.join().expect("no panic")?;
            Ok(longest.as_secs_f64() * 1e3)
        })
    })
}
