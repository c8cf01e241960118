//! The host's time to queue a small copy on the device.

use anyhow::Result;
use cuda_safe::prelude::*;

use crate::data::{self, KIB};
use crate::raw::call;
use crate::row::{Api, Bound, CUDARC, OURS, OURS_CURRENT, RAW, RAW_AGAIN, Row};
use crate::trial::{Figures, Trial, micros_per_call};

pub const ROWS: &[Row] = &[Row {
    name: "copy_dtod",
    unit: "us",
    contenders: &[OURS, OURS_CURRENT, RAW, RAW_AGAIN, CUDARC],
    against: RAW,
    bound: Bound::AtMost(1.05),
    run: copy_dtod,
}];

const BYTES: usize = 4 * KIB;
const CALLS: u32 = 300;

fn copy_dtod(trial: &Trial) -> Result<Figures> {
    let (driver, words) = (cuda_safe::try_driver()?, data::random(BYTES));
    let (stream, peer) = (Stream::new(trial.context)?, trial.peer.new_stream()?);
    let from = DeviceBuffer::from_slice(&stream, &words)?;
    let mut to = DeviceBuffer::alloc(&stream, words.len())?;
    let (peer_from, mut peer_to) = (peer.clone_htod(&words)?, peer.alloc_zeros(words.len())?);

    trial.measure(|who| {
        if who.api == Api::Cudarc {
            peer.memset_zeros(&mut peer_to)?;
            let micros = micros_per_call(CALLS, || peer.memcpy_dtod(&peer_from, &mut peer_to))?;
            return data::check_peer(&peer_to, &words).map(|()| micros);
        }
        stream.fill(&mut to, 0)?;
        let micros = if who.api == Api::Ours {
            micros_per_call(CALLS, || stream.copy(&mut to, &from))?
        } else {
            let (to, from, stream) = (to.as_raw(), from.as_raw(), stream.as_raw());
            // SAFETY: both buffers hold `BYTES` bytes, and only this stream uses them.
            micros_per_call(CALLS, || unsafe {
                call!(driver.cuMemcpyDtoDAsync_v2(to, from, BYTES, stream))
            })?
        };
        data::check_device(&stream, &to, &words).map(|()| micros)
    })
}
