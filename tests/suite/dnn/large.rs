//! Sizes at which the libraries' usual kernels overflow. Each result is exact, by its inputs' design.

use std::iter::repeat_n;

use cuda_safe::Library;
use cuda_safe::dnn::{
    Activation, BlasStatus, DnnError, Epilogue, Gated, Gemm, IndexedRows, Layout, Norm, NormTerms,
    Pool2d, Pooling, Rotary, Scaling, f16,
};
use cuda_safe::prelude::*;

use super::on_a_gpu;
use super::sheet::{GUARD, Real, Sheet};
use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_long_pooling_writes_every_output).alone(),
        case!(our_kernels_reach_elements_beyond_32_bits).alone(),
        case!(a_thin_product_with_a_huge_matrix_has_its_epilogue).alone(),
        case!(a_product_that_only_the_thin_algorithm_takes_is_refused_or_right).alone(),
    ]
}

fn a_long_pooling_writes_every_output() -> Outcome {
    needs(!under_sanitizer(), "a GPU at full speed")?;
    on_a_gpu(Library::Cudnn, |sheet| {
        pool_ramps(sheet, Layout::Nchw, [1, 1, 1, (1 << 22) - 1], 513)?;
        pool_ramps(sheet, Layout::Nhwc, [1, 2, 2, 4_500_000], 255)
    })
}

/// Each row of the input is a ramp, so each output is its window's last element. In NCHW there
/// must be one channel.
fn pool_ramps(sheet: &mut Sheet, layout: Layout, output: [usize; 4], window: usize) -> Outcome {
    let [_, channels, rows, outputs] = output;
    let ramps = |start: usize| -> Vec<f64> {
        let row = (start..outputs + window - 1).flat_map(|x| repeat_n(x as f64 + 0.5, channels));
        repeat_n(row, rows).flatten().collect()
    };
    let pool = Pool2d::new(Pooling::Max, [1, channels, rows, outputs + window - 1], [1, window]);
    let (pool, expected) = (pool.stride([1, 1]).layout(layout), ramps(window - 1));
    let (x, mut y) = (sheet.upload::<f32>(&ramps(0))?, sheet.poisoned(expected.len())?);
    let outcome = sheet.dnn.pool2d(&pool, &mut y.view_mut(), &x.view());
    sheet.note(pool, (outcome, &y), &expected, f64::MIN_POSITIVE)
}

/// Every element is the same at each step, and the first and last rows are looked at.
fn our_kernels_reach_elements_beyond_32_bits() -> Outcome {
    const WIDTH: usize = 4096;
    const ROWS: usize = (1 << 20) + 2;
    needs(!under_sanitizer() && !on_simulator(), "a GPU at full speed")?;
    super::needs_kernels()?;
    let mut dnn = Sheet::new()?.dnn;
    needs(dnn.context().memory_info()?.free > 24 << 30, "24 GiB of free memory")?;
    let stream = dnn.stream().clone();
    let (mut x, mut y) =
        (DeviceBuffer::alloc(&stream, ROWS * WIDTH)?, DeviceBuffer::zeroed(&stream, ROWS * WIDTH)?);
    stream.fill(&mut x, f16::from_f32(3.0))?;
    let two = DeviceBuffer::from_slice(&stream, &[2.0])?;
    let half_turns = DeviceBuffer::from_slice(&stream, &[std::f32::consts::PI; 32])?;
    let positions = DeviceBuffer::from_slice(&stream, &vec![1; ROWS])?;
    dnn.norm(&Norm::rms(ROWS, WIDTH), &mut y, &x, NormTerms::new())?;
    dnn.cast(&mut x, &y, Scaling::multiply(&two))?;
    dnn.gated(&Gated::new(Activation::Relu, ROWS, WIDTH), &mut y, &x, &x)?;
    dnn.activation(Activation::Relu, &mut x, &y)?;
    dnn.rotary(&Rotary::new(ROWS, 64, 64), &mut x, &positions, &half_turns)?;
    let (ends, mut got) = ([0, ROWS as i32 - 1], y.slice_mut(..2 * WIDTH)?);
    dnn.gather(
        &IndexedRows::new(2, ROWS, WIDTH),
        &mut got,
        &x,
        &DeviceBuffer::from_slice(&stream, &ends)?,
    )?;
    assert!(got.to_vec()? == [f16::from_f32(-4.0); 2 * WIDTH]);
    Ok(())
}

fn a_thin_product_with_a_huge_matrix_has_its_epilogue() -> Outcome {
    needs(!under_sanitizer(), "a GPU at full speed")?;
    on_a_gpu(Library::CublasLt, |sheet| {
        multiply_ones::<f32>(sheet, [5, 1_500_248, 776], false, Refusal::Fails)?;
        multiply_ones::<f32>(sheet, [3, 350_280, 4856], true, Refusal::Fails)?;
        multiply_ones::<f16>(sheet, [2, 14_040_657, 78], false, Refusal::Fails)
    })
}

/// cuBLASLt 13.1 offers no other algorithm for this shape on an H100. Elsewhere it may.
fn a_product_that_only_the_thin_algorithm_takes_is_refused_or_right() -> Outcome {
    needs(!under_sanitizer(), "a GPU at full speed")?;
    on_a_gpu(Library::CublasLt, |sheet| {
        multiply_ones::<f32>(sheet, [5, 10_584, 112_752], false, Refusal::MustWriteNothing)
    })
}

#[derive(PartialEq)]
enum Refusal {
    Fails,
    MustWriteNothing,
}

/// Every sum is `k`, and the bias takes every third one below zero.
fn multiply_ones<T: Real>(
    sheet: &mut Sheet,
    [m, n, k]: [usize; 3],
    transposed: bool,
    refusal: Refusal,
) -> Outcome {
    let stream = sheet.dnn.stream().clone();
    let (a, mut b) = (sheet.upload::<T>(&vec![1.0; m * k])?, DeviceBuffer::alloc(&stream, k * n)?);
    stream.fill(&mut b, T::round(1.0))?;
    let bias: Vec<_> = [1.0, -2.0 * k as f64, 2.0].into_iter().cycle().take(n).collect();
    let row: Vec<_> = bias.iter().map(|bias| (k as f64 + bias).max(0.0)).collect();
    let unwritten = vec![GUARD; m * n];
    let (bias, mut c) = (sheet.upload::<T>(&bias)?, sheet.upload(&unwritten)?);
    let (gemm, bias) = (Gemm::new(m, n, k).transpose_b(transposed), bias.view());
    let epilogue = Epilogue::new().bias(&bias).activation(Activation::Relu);
    let outcome = sheet.dnn.blas_mut().gemm(&gemm, &mut c.view_mut(), &a.view(), &b, epilogue);
    match outcome {
        Err(DnnError::Blas { status: BlasStatus::NotSupported, message, .. })
            if refusal == Refusal::MustWriteNothing =>
        {
            println!("{message}");
            assert!(message.contains("multiply in parts"));
            sheet.note(gemm, (Ok(()), &c), &unwritten, f64::MIN_POSITIVE)
        }
        outcome => sheet.note(gemm, (outcome, &c), &row.repeat(m), f64::MIN_POSITIVE),
    }
}
