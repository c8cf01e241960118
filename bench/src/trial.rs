//! The method: contenders take turns, round after round, and each gets its median.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use cuda_safe::Context;
use cudarc::driver::CudaContext;

use crate::raw;
use crate::row::{Contender, OURS, RAW, Row};

const WARM_UP: Duration = Duration::from_millis(200);
const MIN_ROUNDS: usize = 11;
/// Short rounds go on for this long, since a few of them can agree by luck.
const MIN_TIME: Duration = Duration::from_millis(1500);
/// After this, a row stops waiting for the noise to fall, or for a ratio near its bound to settle.
const MAX_TIME: Duration = Duration::from_secs(8);
/// Rounds run at each of this many depths of the stack in turn, which span a page.
const DEPTHS: usize = 64;

/// One run of a row.
pub struct Trial<'a> {
    pub row: &'a Row,
    pub context: &'a Context,
    /// The same context, as cudarc knows it.
    pub peer: &'a Arc<CudaContext>,
}

impl Trial<'_> {
    /// Runs the row, and leaves the next one no work in flight and no cached memory.
    pub fn run(&self) -> Result<Figures> {
        let figures = (self.row.run)(self);
        let tidied = self.context.synchronize().and_then(|()| self.context.trim());
        figures.and_then(|figures| Ok(tidied.map(|()| figures)?))
    }

    /// Warms up, and takes rounds until the noise is low enough for the row's bound.
    ///
    /// `turn` does a contender's work once, waits for it, checks the result, and gives a value in
    /// the row's unit. The thread's current context is what that contender asks for.
    pub fn measure(&self, mut turn: impl FnMut(Contender) -> Result<f64>) -> Result<Figures> {
        let mut rounds_until = |done: &dyn Fn(&Figures, Duration) -> bool| {
            let (mut figures, start) = (Figures::new(self.row.contenders), Instant::now());
            loop {
                for index in order(self.row.contenders.len(), figures.rounds) {
                    let (who, values) = &mut figures.values[index];
                    self.prepare_thread(*who)?;
                    let value =
                        deeper(figures.rounds % DEPTHS, &mut || turn(*who)).context(who.name)?;
                    values.insert(values.partition_point(|&other| other < value), value);
                }
                figures.rounds += 1;
                if done(&figures, start.elapsed()) {
                    return Ok(figures);
                }
            }
        };
        rounds_until(&|_, time| time >= WARM_UP)?;
        rounds_until(&|figures, time| {
            let is_settled = figures.is_quiet(self.row) && figures.is_decided(self.row);
            figures.rounds >= MIN_ROUNDS && time >= MIN_TIME && (is_settled || time >= MAX_TIME)
        })
    }

    /// Takes one round, for a figure that has no noise.
    pub fn measure_once(&self, mut turn: impl FnMut(Contender) -> Result<f64>) -> Result<Figures> {
        let mut figures = Figures { rounds: 1, ..Figures::new(self.row.contenders) };
        for (who, values) in &mut figures.values {
            self.prepare_thread(*who)?;
            values.push(turn(*who).context(who.name)?);
        }
        Ok(figures)
    }

    /// Gives the calling thread the current context that `who` asks for.
    pub fn prepare_thread(&self, who: Contender) -> Result<()> {
        raw::set_current(who.current.then_some(self.context))
    }
}

/// Runs `work` so many frames further down. Where the stack lies in its page is chance, and would
/// otherwise favour one contender for the whole of a process.
#[inline(never)]
fn deeper(frames: usize, work: &mut dyn FnMut() -> Result<f64>) -> Result<f64> {
    let padding = [0_u8; 32];
    let value = if frames == 0 { work() } else { deeper(frames - 1, work) };
    black_box(&padding);
    value
}

/// Rotates with each round, and turns about after each full rotation, so that no contender always
/// goes first or always follows the same one.
pub fn order(count: usize, round: usize) -> impl Iterator<Item = usize> {
    let step = if (round / count).is_multiple_of(2) { 1 } else { count - 1 };
    (0..count).map(move |place| (round + place * step) % count)
}

/// Microseconds for each of `calls` calls. A tenth as many go first, untimed, to warm the caches
/// and wake the GPU. Keep queued calls to a few hundred: a full queue makes the host wait.
pub fn micros_per_call<E>(calls: u32, mut call: impl FnMut() -> Result<(), E>) -> Result<f64, E> {
    (0..calls.div_ceil(10)).try_for_each(|_| call())?;
    let start = Instant::now();
    (0..calls).try_for_each(|_| call())?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(calls))
}

/// What the rounds gave.
pub struct Figures {
    pub rounds: usize,
    /// Each contender's values, sorted.
    values: Vec<(Contender, Vec<f64>)>,
}

impl Figures {
    fn new(contenders: &[Contender]) -> Self {
        Self { rounds: 0, values: contenders.iter().map(|&who| (who, Vec::new())).collect() }
    }

    pub fn medians(&self) -> impl Iterator<Item = (Contender, f64)> {
        let (low, high) = ((self.rounds - 1) / 2, self.rounds / 2);
        self.values.iter().map(move |(who, values)| (*who, values[low].midpoint(values[high])))
    }

    /// The ratio that the row's bound is on.
    pub fn ratio(&self, row: &Row) -> f64 {
        self.median(OURS) / self.median(row.against)
    }

    /// How far a contender is from itself, as a fraction. Its second entry is named `…_again`.
    pub fn noise(&self) -> f64 {
        if self.rounds == 1 {
            return 0.0;
        }
        let apart = self.medians().filter_map(|(who, again)| {
            let first = Contender { name: who.name.strip_suffix("_again")?, ..who };
            Some((again / self.median(first) - 1.0).abs())
        });
        // `min` passes over the NaN.
        apart.fold(f64::NAN, f64::min)
    }

    /// The range of the middle half of raw's rounds, as a fraction, or the noise if that is more.
    /// Two medians can agree by luck, so the noise alone would call many a tie a loss.
    pub fn spread(&self) -> f64 {
        let quarter = self.rounds / 4;
        let raw = self.values.iter().find(|(who, _)| *who == RAW);
        let range = raw.map_or(0.0, |(_, raw)| raw[self.rounds - 1 - quarter] - raw[quarter]);
        self.noise().max(range / self.median(RAW))
    }

    pub fn keeps_bound(&self, row: &Row) -> bool {
        row.bound.admits(self.ratio(row), self.spread())
    }

    /// Whether the verdict holds with the ratio moved by about two standard errors either way.
    fn is_decided(&self, row: &Row) -> bool {
        let (ratio, spread) = (self.ratio(row), self.spread());
        let doubt = 3.0 * ratio * spread / (self.rounds as f64).sqrt();
        row.bound.admits(ratio - doubt, spread) == row.bound.admits(ratio + doubt, spread)
    }

    pub fn is_quiet(&self, row: &Row) -> bool {
        self.noise() < row.bound.tolerance()
    }

    /// NaN, which keeps no bound, for a contender that the row doesn't have.
    pub fn median(&self, wanted: Contender) -> f64 {
        self.medians().find(|&(who, _)| who == wanted).map_or(f64::NAN, |(_, median)| median)
    }
}
