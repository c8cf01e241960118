//! Large matrix products beside PyTorch.

use anyhow::Result;
use cuda_safe::Library;
use cuda_safe::dnn::{BlasHandle, DnnResult, Epilogue, F8E4M3, Gemm, Scales, bf16};
use cuda_safe::prelude::*;

use super::{check_end, handle, last_row, uniform};
use crate::row::OURS;
use crate::torch::{Torch, seconds_per_call};
use crate::trial::{Figures, Trial};

const N: usize = 8192;
const CALLS: u32 = 10;

pub(super) fn gemm(trial: &Trial) -> Result<Figures> {
    let stream = Stream::new(trial.context)?;
    let [a, b] = [(); 2].map(|()| uniform(N * N, bf16::from_f32));
    let mut expected = vec![0.0; N];
    for (factor, row) in a[N * N - N..].iter().zip(b.chunks(N)) {
        expected
            .iter_mut()
            .zip(row)
            .for_each(|(sum, term)| *sum += factor.to_f64() * term.to_f64());
    }
    let (a, b) = (DeviceBuffer::from_slice(&stream, &a)?, DeviceBuffer::from_slice(&stream, &b)?);
    measure(trial, &expected, |blas, c| blas.gemm(&Gemm::new(N, N, N), c, &a, &b, Epilogue::new()))
}

pub(super) fn gemm_fp8(trial: &Trial) -> Result<Figures> {
    let stream = Stream::new(trial.context)?;
    let [a, b] = [(); 2].map(|()| uniform(N * N, F8E4M3::from_f32));
    let expected = Vec::from_iter(last_row(&a, &b, N).iter().map(|sum| sum / 8.0));
    let (a, b) = (DeviceBuffer::from_slice(&stream, &a)?, DeviceBuffer::from_slice(&stream, &b)?);
    let [of_a, of_b] = [0.5, 0.25].map(|scale| DeviceBuffer::from_slice(&stream, &[scale]));
    let (of_a, of_b, gemm) = (of_a?, of_b?, Gemm::new(N, N, N).transpose_b(true));
    measure(trial, &expected, |blas, c| {
        blas.gemm_fp8(&gemm, c, &a, &b, Scales::per_tensor(&of_a, &of_b), Epilogue::new())
    })
}

/// `expected` is the product's last row.
fn measure(
    trial: &Trial,
    expected: &[f64],
    multiply: impl Fn(&mut BlasHandle, &mut DeviceBuffer<bf16>) -> DnnResult<()>,
) -> Result<Figures> {
    let mut dnn = handle(trial, Library::CublasLt)?;
    let mut torch =
        Torch::start(&[trial.row.name, &format!("--size={N}"), &format!("--calls={CALLS}")])?;
    let stream = dnn.stream().clone();
    let mut c = DeviceBuffer::alloc(&stream, N * N)?;
    trial.measure(|who| {
        if who != OURS {
            return torch.turn();
        }
        stream.fill(&mut c, bf16::NAN)?;
        let seconds = seconds_per_call(&stream, CALLS, || Ok(multiply(dnn.blas_mut(), &mut c)?))?;
        check_end(&stream, &c, expected)?;
        Ok(2.0 * (N as f64).powi(3) / seconds / 1e12)
    })
}
