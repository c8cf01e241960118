//! What describes a row: who takes part, and the bound that they are held to.

use std::fmt;

use anyhow::Result;

use crate::trial::{Figures, Trial};

pub struct Row {
    /// Rows named `table.line` are chosen together, by the name of their table.
    pub name: &'static str,
    pub unit: &'static str,
    pub contenders: &'static [Contender],
    /// The bound is on [`OURS`] divided by this one.
    pub against: Contender,
    pub bound: Bound,
    /// Sets the work up, and hands one turn of it to [`Trial::measure`].
    pub run: fn(&Trial) -> Result<Figures>,
}

impl Row {
    /// Its table's name if it is in one, and else its own.
    pub fn family(&self) -> &'static str {
        self.name.split_once('.').map_or(self.name, |(table, _)| table)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Contender {
    pub name: &'static str,
    pub api: Api,
    /// Whether its thread has the context current, or none at all.
    pub current: bool,
}

/// Whose calls do the work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Ours,
    Raw,
    Cudarc,
}

/// The library as its users get it: they never make a context current.
pub const OURS: Contender = Contender { name: "ours", api: Api::Ours, current: false };
/// The library beside another that has left the context current.
pub const OURS_CURRENT: Contender = Contender { name: "ours_current", current: true, ..OURS };
pub const RAW: Contender = Contender { name: "raw", api: Api::Raw, current: true };
/// Its distance from [`RAW`] is the noise.
pub const RAW_AGAIN: Contender = Contender { name: "raw_again", ..RAW };
/// The library, given a row's work in one piece.
pub const WHOLE: Contender = Contender { name: "whole", ..OURS };
pub const WHOLE_AGAIN: Contender = Contender { name: "whole_again", ..OURS };
pub const CUDARC: Contender = Contender { name: "cudarc", api: Api::Cudarc, current: true };

#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
    /// At least a tie, less the noise that the rounds show, which excuses a tenth at most.
    NoLoss,
}

impl Bound {
    /// `spread` is how far raw is from itself between rounds, as a fraction.
    pub fn admits(self, ratio: f64, spread: f64) -> bool {
        match self {
            Self::AtMost(limit) => ratio <= limit,
            Self::AtLeast(limit) => ratio >= limit,
            Self::NoLoss => ratio >= 1.0 - spread.min(0.1),
        }
    }

    /// The noise that a verdict can bear: half the bound's distance from a tie, unless it is one.
    pub fn tolerance(self) -> f64 {
        match self {
            Self::AtMost(1.0) | Self::AtLeast(1.0) | Self::NoLoss => 0.02,
            Self::AtMost(limit) | Self::AtLeast(limit) => (limit - 1.0).abs() / 2.0,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::AtMost(limit) => format!("<= {limit:.2}"),
            Self::AtLeast(limit) => format!(">= {limit:.2}"),
            Self::NoLoss => "no loss".into(),
        })
    }
}
