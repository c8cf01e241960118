//! The host's time to queue an all-reduce of one rank.

use std::ptr;
use std::time::Duration;

use anyhow::{Result, ensure};
use cuda_safe::Library;
use cuda_safe::nccl::{Communicator, Reduction};
use cuda_safe::prelude::*;
use cuda_safe::sys::nccl::{self, ncclDataType_t, ncclRedOp_t, ncclResult_t, ncclUniqueId};

use crate::data::{self, KIB};
use crate::row::{Api, Bound, OURS, OURS_CURRENT, RAW, RAW_AGAIN, Row};
use crate::trial::{Figures, Trial, micros_per_call};

pub const ROWS: &[Row] = &[Row {
    name: "all_reduce",
    unit: "us",
    contenders: &[OURS, OURS_CURRENT, RAW, RAW_AGAIN],
    against: RAW,
    bound: Bound::AtMost(1.25),
    run: all_reduce,
}];

const BYTES: usize = 1024 * KIB;
const CALLS: u32 = 300;

fn check(status: ncclResult_t) -> Result<()> {
    ensure!(status == ncclResult_t::ncclSuccess, "NCCL returned {}", status.0);
    Ok(())
}

fn all_reduce(trial: &Trial) -> Result<Figures> {
    eprintln!("both are on {}", Library::Nccl.load()?);
    let (nccl, words, stream) = (nccl::table()?, data::random(BYTES), Stream::new(trial.context)?);
    let from = DeviceBuffer::from_slice(&stream, &words)?;
    let mut to = DeviceBuffer::alloc(&stream, words.len())?;
    let (devices, timeout) = ([trial.context.device()], Duration::from_secs(60));
    // SAFETY: one rank agrees with itself.
    let ours = unsafe { Communicator::for_devices(&devices, timeout) }?.remove(0);
    let (mut id, mut raw) = (ncclUniqueId::default(), ptr::null_mut());
    // SAFETY: the calls write one id and one handle. With no settings, NCCL takes its defaults.
    trial.context.with_current(|| unsafe {
        check(nccl.ncclGetUniqueId(&mut id))?;
        check(nccl.ncclCommInitRankConfig(&mut raw, 1, id, 0, ptr::null_mut()))
    })??;

    let figures = trial.measure(|who| {
        stream.fill(&mut to, 0)?;
        let micros = if who.api == Api::Ours {
            micros_per_call(CALLS, || ours.all_reduce(&stream, &mut to, &from, Reduction::Sum))?
        } else {
            let (to, from, stream) = (to.as_raw() as _, from.as_raw() as _, stream.as_raw());
            let (word, sum) = (ncclDataType_t::ncclUint32, ncclRedOp_t::ncclSum);
            // SAFETY: both buffers hold the words, and only this stream uses them.
            micros_per_call(CALLS, || unsafe {
                check(nccl.ncclAllReduce(from, to, words.len(), word, sum, raw, stream))
            })?
        };
        data::check_device(&stream, &to, &words).map(|()| micros)
    });
    // SAFETY: the handle is ours, and is not used again.
    trial.context.with_current(|| check(unsafe { nccl.ncclCommDestroy(raw) }))??;
    ours.close()?;
    figures
}
