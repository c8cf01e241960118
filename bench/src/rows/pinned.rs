//! The rate of large copies between pinned memory and the device, each with its sync.

use anyhow::Result;
use cuda_safe::prelude::*;
use cuda_safe::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE};
use cudarc::driver::PinnedHostSlice;

use crate::data::{self, MIB};
use crate::raw::{self, call};
use crate::row::{Api, Bound, CUDARC, OURS, RAW, RAW_AGAIN, Row};
use crate::trial::{Figures, Trial, micros_per_call};

const UPLOAD: Row = Row {
    name: "upload_pinned",
    unit: "GB/s",
    contenders: &[OURS, RAW, RAW_AGAIN, CUDARC],
    against: RAW,
    bound: Bound::AtLeast(0.95),
    run: upload,
};
pub const ROWS: &[Row] = &[UPLOAD, Row { name: "download_pinned", run: download, ..UPLOAD }];

const BYTES: usize = 256 * MIB;

fn rate<E>(copy: impl FnMut() -> Result<(), E>) -> Result<f64, E> {
    Ok(BYTES as f64 / micros_per_call(3, copy)? / 1e3)
}

/// Pinned as ours is. cudarc's default is write-combined, which is too slow to read for the checks.
fn peer_pinned(trial: &Trial, words: &[u32]) -> Result<PinnedHostSlice<u32>> {
    let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
    // SAFETY: the next line writes all of it.
    let mut host = unsafe { trial.peer.alloc_pinned_with_flags(words.len(), flags) }?;
    host.as_mut_slice()?.copy_from_slice(words);
    Ok(host)
}

fn upload(trial: &Trial) -> Result<Figures> {
    let (driver, words) = (cuda_safe::try_driver()?, data::random(BYTES));
    let (stream, peer) = (Stream::new(trial.context)?, trial.peer.new_stream()?);
    let from = PinnedBuffer::from_slice(trial.context, &words)?;
    let mut to = DeviceBuffer::alloc(&stream, words.len())?;
    let (peer_from, mut peer_to) = (peer_pinned(trial, &words)?, peer.alloc_zeros(words.len())?);
    let mut got = vec![0; words.len()];

    trial.measure(|who| {
        let rate = if who.api == Api::Cudarc {
            peer.memset_zeros(&mut peer_to)?;
            let rate = rate(|| {
                peer.memcpy_htod(&peer_from, &mut peer_to).and_then(|()| peer.synchronize())
            })?;
            peer.memcpy_dtoh(&peer_to, &mut got).and_then(|()| peer.synchronize())?;
            rate
        } else {
            stream.fill(&mut to, 0)?;
            let rate = if who.api == Api::Ours {
                rate(|| stream.copy(&mut to, &from).and_then(|()| stream.synchronize()))?
            } else {
                let (to, from, stream) = (to.as_raw(), raw::host_pointer(&from), stream.as_raw());
                // SAFETY: both buffers hold `BYTES` bytes, and only this stream uses them.
                rate(|| unsafe {
                    call!(driver.cuMemcpyHtoDAsync_v2(to, from, BYTES, stream))?;
                    call!(driver.cuStreamSynchronize(stream))
                })?
            };
            stream.copy(&mut got, &to)?;
            rate
        };
        data::check(&got, &words).map(|()| rate)
    })
}

fn download(trial: &Trial) -> Result<Figures> {
    let (driver, words) = (cuda_safe::try_driver()?, data::random(BYTES));
    let (stream, peer) = (Stream::new(trial.context)?, trial.peer.new_stream()?);
    let from = DeviceBuffer::from_slice(&stream, &words)?;
    let mut to = PinnedBuffer::alloc(trial.context, words.len())?;
    let (peer_from, mut peer_to) = (peer.clone_htod(&words)?, peer_pinned(trial, &words)?);

    trial.measure(|who| {
        if who.api == Api::Cudarc {
            data::clear(peer_to.as_mut_slice()?);
            let rate = rate(|| {
                peer.memcpy_dtoh(&peer_from, &mut peer_to).and_then(|()| peer.synchronize())
            })?;
            return data::check(peer_to.as_slice()?, &words).map(|()| rate);
        }
        data::clear(&mut to.write()?);
        let rate = if who.api == Api::Ours {
            rate(|| stream.copy(&mut to, &from).and_then(|()| stream.synchronize()))?
        } else {
            let (to, from, stream) = (raw::host_pointer(&to), from.as_raw(), stream.as_raw());
            // SAFETY: both buffers hold `BYTES` bytes, and only this stream uses them.
            rate(|| unsafe {
                call!(driver.cuMemcpyDtoHAsync_v2(to, from, BYTES, stream))?;
                call!(driver.cuStreamSynchronize(stream))
            })?
        };
        data::check(&to.read()?, &words).map(|()| rate)
    })
}
