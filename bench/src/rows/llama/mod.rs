//! Whole language models.

mod step;
mod streams;

use cuda_safe::dnn::bf16;

use crate::row::{Bound, OURS, Row};
use crate::torch::{TORCH, TORCH_AGAIN};
use streams::{APART, APART_AGAIN};

const STEP: Row = Row {
    name: "llama_1b",
    unit: "ms",
    contenders: &[OURS, TORCH, TORCH_AGAIN],
    against: TORCH,
    bound: Bound::AtMost(1.00),
    run: |trial| step::run(trial, [2048, 8192, 16], true),
};

pub const ROWS: &[Row] = &[
    STEP,
    Row { name: "llama_8b", run: |trial| step::run(trial, [4096, 14336, 32], false), ..STEP },
    Row {
        name: "llama_streams",
        unit: "tok/s",
        contenders: &[OURS, APART, APART_AGAIN],
        against: APART,
        bound: Bound::AtLeast(0.90),
        run: streams::run,
    },
];

/// Random weights, with the usual deviation of 0.02.
fn noise(len: usize) -> Vec<bf16> {
    let mut random = fastrand::Rng::new();
    (0..len).map(|_| bf16::from_f32(random.f32() * 0.07 - 0.035)).collect()
}
