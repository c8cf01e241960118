//! The operations of `DnnHandle`.

mod layers;
mod products;
mod resnet;
mod shapes;

use anyhow::{Result, ensure};
use cuda_safe::Library;
use cuda_safe::dnn::{DnnHandle, bf16};
use cuda_safe::prelude::*;

use crate::row::{Bound, OURS, RAW, RAW_AGAIN, Row};
use crate::torch::{TORCH, TORCH_AGAIN};
use crate::trial::Trial;
use layers::{SEEN, SEEN_AGAIN};

const GEMM: Row = Row {
    name: "gemm",
    unit: "TFLOP/s",
    contenders: &[OURS, TORCH, TORCH_AGAIN],
    against: TORCH,
    bound: Bound::AtLeast(0.98),
    run: products::gemm,
};

const RESNET: Row = Row {
    name: "resnet18_b1",
    unit: "ms",
    bound: Bound::AtMost(1.00),
    run: |trial| resnet::resnet18(trial, 1, 100),
    ..GEMM
};

pub const ROWS: &[Row] = &[
    GEMM,
    Row { name: "gemm_fp8", bound: Bound::AtLeast(0.95), run: products::gemm_fp8, ..GEMM },
    Row {
        name: "gemm_shapes",
        unit: "us",
        contenders: &[OURS, RAW, RAW_AGAIN],
        against: RAW,
        bound: Bound::AtMost(1.50),
        run: shapes::gemm_shapes,
    },
    Row {
        name: "rms_norm",
        unit: "GB/s",
        bound: Bound::AtLeast(1.00),
        run: layers::rms_norm,
        ..GEMM
    },
    Row {
        name: "activation_lengths",
        unit: "us",
        contenders: &[OURS, SEEN, SEEN_AGAIN],
        against: SEEN,
        bound: Bound::AtMost(2.0),
        run: layers::activation_lengths,
    },
    RESNET,
    Row {
        name: "resnet18_b64",
        bound: Bound::AtMost(1.10),
        run: |trial| resnet::resnet18(trial, 64, 20),
        ..RESNET
    },
];

/// A handle that times its plans.
fn handle(trial: &Trial, library: Library) -> Result<DnnHandle> {
    eprintln!("ours is on {}", library.load()?);
    let mut dnn = DnnHandle::new(trial.context)?;
    dnn.set_autotune(true);
    Ok(dnn)
}

/// Random values from -1 to 1.
fn uniform<T>(len: usize, round: impl Fn(f32) -> T) -> Vec<T> {
    let mut random = fastrand::Rng::new();
    (0..len).map(|_| round(random.f32() * 2.0 - 1.0)).collect()
}

/// Checks the last elements of `output`.
fn check_end(stream: &Stream, output: &impl Buffer<Elem = bf16>, expected: &[f64]) -> Result<()> {
    let mut got = vec![bf16::NAN; expected.len()];
    stream.copy(&mut got, &output.slice(output.len() - expected.len()..)?)?;
    let squares: f64 = got.iter().zip(expected).map(|(got, x)| (got.to_f64() - x).powi(2)).sum();
    let error = (squares / expected.iter().map(|x| x * x).sum::<f64>()).sqrt();
    ensure!(error < 2e-2, "wrong result: the relative error is {error:.1e}");
    Ok(())
}

/// The last row of A times each row of B, where those have `k` elements.
fn last_row<T: Copy + Into<f64>>(a: &[T], b: &[T], k: usize) -> Vec<f64> {
    let product =
        |row: &[T]| a[a.len() - k..].iter().zip(row).map(|(&x, &y)| x.into() * y.into()).sum();
    b.chunks(k).map(product).collect()
}
