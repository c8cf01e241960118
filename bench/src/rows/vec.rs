//! Copies between a plain `Vec` and the device, each with its sync.

use std::hint::black_box;

use anyhow::Result;
use cuda_safe::prelude::*;
use cudarc::driver::CudaSlice;

use crate::data::{self, GIB, KIB, MIB};
use crate::raw::{self, call};
use crate::row::{Api, Bound, CUDARC, Contender, OURS, OURS_CURRENT, RAW, RAW_AGAIN, Row};
use crate::transfer::{Transfer, Way};
use crate::trial::{Figures, Trial, micros_per_call};

/// Raw from or to pinned memory: all that the link gives.
const PINNED: Contender = Contender { name: "pinned", ..RAW };

const LARGE: Row = Row {
    name: "upload_vec",
    unit: "GB/s",
    contenders: &[OURS, PINNED, RAW, RAW_AGAIN, CUDARC],
    against: PINNED,
    bound: Bound::AtLeast(0.65),
    run: |trial| large(trial, Way::Up),
};
const SMALL: Row = Row {
    name: "upload_vec_4k",
    unit: "us",
    contenders: &[OURS, OURS_CURRENT, RAW, RAW_AGAIN, CUDARC],
    against: RAW,
    bound: Bound::AtMost(1.15),
    run: |trial| small(trial, 4 * KIB),
};
const MIDDLE: Row = Row {
    name: "upload_vec_16m",
    unit: "us",
    contenders: &[OURS, RAW, RAW_AGAIN],
    against: RAW,
    bound: Bound::AtMost(0.45),
    run: |trial| after_idling(trial, Way::Up, 16 * MIB),
};
pub const ROWS: &[Row] = &[
    LARGE,
    Row { name: "download_vec", run: |trial| large(trial, Way::Down), ..LARGE },
    SMALL,
    Row { name: "upload_vec_1m", run: |trial| small(trial, MIB), ..SMALL },
    MIDDLE,
    Row {
        name: "download_vec_16m",
        bound: Bound::AtMost(0.50),
        run: |trial| after_idling(trial, Way::Down, 16 * MIB),
        ..MIDDLE
    },
    Row {
        name: "download_vec_4m",
        bound: Bound::AtMost(0.75),
        run: |trial| after_idling(trial, Way::Down, 4 * MIB),
        ..MIDDLE
    },
    Row { name: "to_vec_1m", bound: Bound::AtMost(1.20), run: new_vec, ..MIDDLE },
];

fn large(trial: &Trial, way: Way) -> Result<Figures> {
    let mut transfer = Transfer::new(trial.context, way, GIB)?;
    let mut pinned = PinnedBuffer::from_slice(trial.context, &transfer.words)?;
    let mut peer = trial.peer.new_stream()?.clone_htod(&transfer.words)?;
    trial.measure(|who| {
        let micros = match who {
            PINNED => pinned_turn(&mut transfer, &mut pinned),
            _ => turn(who.api, &mut transfer, &mut peer),
        }?;
        Ok(transfer.rate(micros))
    })
}

fn small(trial: &Trial, bytes: usize) -> Result<Figures> {
    let mut transfer = Transfer::new(trial.context, Way::Up, bytes)?;
    let mut peer = trial.peer.new_stream()?.clone_htod(&transfer.words)?;
    trial.measure(|who| turn(who.api, &mut transfer, &mut peer))
}

fn after_idling(trial: &Trial, way: Way, bytes: usize) -> Result<Figures> {
    let mut transfer = Transfer::new(trial.context, way, bytes)?;
    trial.measure(|who| {
        let copy = if who.api == Api::Ours { Transfer::ours } else { Transfer::raw };
        transfer.checked(|transfer| transfer.time_after_idling(copy))
    })
}

/// A download into a new `Vec`, and its drop. Raw doesn't clear the `Vec` first.
fn new_vec(trial: &Trial) -> Result<Figures> {
    let Transfer { stream, device, words, .. } = Transfer::new(trial.context, Way::Down, MIB)?;
    let driver = cuda_safe::try_driver()?;
    let to_vec = |api| {
        if api == Api::Ours {
            return device.to_vec();
        }
        let (mut host, stream) = (Vec::<u32>::with_capacity(device.len()), stream.as_raw());
        // SAFETY: nothing writes the buffer, and the copy has filled the room when the wait ends.
        unsafe {
            call!(driver.cuMemcpyDtoHAsync_v2(
                host.as_mut_ptr().cast(),
                device.as_raw(),
                MIB,
                stream
            ))?;
            call!(driver.cuStreamSynchronize(stream))?;
            host.set_len(device.len());
        }
        Ok(host)
    };
    trial.measure(|who| {
        let micros = micros_per_call(30, || to_vec(who.api).map(|host| drop(black_box(host))))?;
        // The allocator's next block must not hold the right words already.
        drop(black_box(vec![1_u32; words.len()]));
        data::check(&to_vec(who.api)?, &words).map(|()| micros)
    })
}

fn turn(api: Api, transfer: &mut Transfer, peer: &mut CudaSlice<u32>) -> Result<f64> {
    let stream = peer.stream().clone();
    match (api, transfer.way) {
        (Api::Ours, _) => transfer.time_checked(Transfer::ours),
        (Api::Raw, _) => transfer.time_checked(Transfer::raw),
        (Api::Cudarc, Way::Down) => transfer.time_checked(|transfer| {
            Ok(stream.memcpy_dtoh(peer, &mut transfer.got).and_then(|()| stream.synchronize())?)
        }),
        (Api::Cudarc, Way::Up) => {
            stream.memset_zeros(peer).and_then(|()| stream.synchronize())?;
            let micros = transfer.time(|transfer| {
                Ok(stream.memcpy_htod(&transfer.words, peer).and_then(|()| stream.synchronize())?)
            })?;
            data::clear(&mut transfer.got);
            stream.memcpy_dtoh(peer, &mut transfer.got).and_then(|()| stream.synchronize())?;
            data::check(&transfer.got, &transfer.words).map(|()| micros)
        }
    }
}

fn pinned_turn(transfer: &mut Transfer, pinned: &mut PinnedBuffer<u32>) -> Result<f64> {
    let host = raw::host_pointer(pinned).cast();
    // SAFETY: it holds the transfer's words, and no guard lives during a copy.
    let copy = |transfer: &mut Transfer| unsafe { transfer.raw_with(host) };
    if transfer.way == Way::Up {
        return transfer.time_checked(copy);
    }
    data::clear(&mut pinned.write()?);
    let micros = transfer.time(copy)?;
    data::check(&pinned.read()?, &transfer.words).map(|()| micros)
}
