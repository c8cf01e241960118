//! The host's time for a small upload to a stream that is busy.

use std::time::Instant;

use anyhow::Result;
use cuda_safe::prelude::*;

use crate::data::{self, KIB};
use crate::raw::call;
use crate::row::{Api, Bound, OURS, RAW, RAW_AGAIN, Row};
use crate::slow::{SlowAdd, WORDS};
use crate::trial::{Figures, Trial};

pub const ROWS: &[Row] = &[Row {
    name: "upload_busy",
    unit: "us",
    contenders: &[OURS, RAW, RAW_AGAIN],
    against: RAW,
    bound: Bound::AtMost(2.0),
    run: upload_behind_a_kernel,
}];

const BYTES: usize = 4 * KIB;

fn upload_behind_a_kernel(trial: &Trial) -> Result<Figures> {
    let (driver, stream) = (cuda_safe::try_driver()?, Stream::new(trial.context)?);
    let slow = SlowAdd::new(trial.context, 20)?;
    let mut busy = DeviceBuffer::<u32>::zeroed(&stream, WORDS)?;
    let mut device = DeviceBuffer::from_slice(&stream, &data::random(BYTES))?;
    trial.measure(|who| {
        let (words, target) = (data::random(BYTES), Use::write(&mut busy));
        // SAFETY: the buffer has the kernel's words.
        unsafe { slow.ours(&stream, [target; 2], 1) }?;
        let start = Instant::now();
        match who.api {
            Api::Ours => stream.copy(&mut device, &words),
            // SAFETY: only this stream uses the buffer, and it is waited for while the words live.
            _ => unsafe {
                let (to, from) = (device.as_raw(), words.as_ptr().cast());
                call!(driver.cuMemcpyHtoDAsync_v2(to, from, BYTES, stream.as_raw()))
            },
        }?;
        let micros = start.elapsed().as_secs_f64() * 1e6;
        data::check_device(&stream, &device, &words).map(|()| micros)
    })
}
