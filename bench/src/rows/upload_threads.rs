//! Eight threads that each upload a `Vec` at once, to a stream of their own.

use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow};

use crate::data::{self, MIB};
use crate::row::{Api, Bound, Contender, OURS, RAW, RAW_AGAIN, Row};
use crate::transfer::{Transfer, Way};
use crate::trial::{Figures, Trial};

/// One thread makes all the copies, in turn.
const ALONE: Contender = Contender { name: "alone", ..OURS };

pub const ROWS: &[Row] = &[Row {
    name: "upload_threads",
    unit: "GB/s",
    contenders: &[OURS, ALONE, RAW, RAW_AGAIN],
    against: ALONE,
    bound: Bound::AtLeast(0.80),
    run: upload_together,
}];

const THREADS: usize = 8;
const BYTES: usize = 64 * MIB;

fn upload_together(trial: &Trial) -> Result<Figures> {
    let transfers = (0..THREADS).map(|_| Transfer::new(trial.context, Way::Up, BYTES));
    let mut transfers = transfers.collect::<Result<Vec<_>>>()?;
    trial.measure(|who| {
        for Transfer { stream, device, .. } in &mut transfers {
            stream.fill(device, 0).and_then(|()| stream.synchronize())?;
        }
        let threads = if who == ALONE { 1 } else { THREADS };
        let (copy, ready) = (
            if who.api == Api::Ours { Transfer::ours } else { Transfer::raw },
            Barrier::new(threads),
        );
        let serve = |own: &mut [Transfer]| {
            let prepared = trial.prepare_thread(who);
            ready.wait();
            let start = prepared.map(|()| Instant::now())?;
            own.iter_mut().try_for_each(copy).map(|()| start..Instant::now())
        };
        let times = thread::scope(|scope| {
            let shares = transfers.chunks_mut(THREADS / threads);
            let all: Vec<_> = shares.map(|own| scope.spawn(|| serve(own))).collect();
            let ends = all.into_iter().map(|one| one.join().map_err(|_| anyhow!("a panic"))?);
            ends.collect::<Result<Vec<_>>>()
        })?;
        let all = times
            .iter()
            .fold(times[0].clone(), |all, one| all.start.min(one.start)..all.end.max(one.end));
        for Transfer { stream, device, words, got, .. } in &mut transfers {
            stream.copy(got, device)?;
            data::check(got, words)?;
        }
        Ok((THREADS * BYTES) as f64 / (all.end - all.start).as_secs_f64() / 1e9)
    })
}
