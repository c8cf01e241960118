//! Matrix products against their definition.

use cuda_safe::dnn::{Activation, Epilogue, Gemm, Order, bf16, f16};

use super::reference::{ACTIVATIONS, activate, indices};
use super::sheet::{GUARD, Real, Sheet, TF32};
use crate::harness::*;

#[derive(Clone, Copy, Debug, Default)]
struct Case {
    mnk: [usize; 3],
    order: Order,
    transposed: [bool; 2],
    /// Elements after each line.
    gap: usize,
    /// Products after the first. They share B if there is a gap.
    more: usize,
    beta: f64,
    bias: bool,
    /// Elements by which the bias alone is moved off its alignment.
    bias_offset: usize,
    residual: bool,
    activation: Option<Activation>,
    tf32: bool,
}

/// Each with the elements by which its operands are off their alignment.
const SHAPES: [([usize; 3], usize); 6] = [
    ([16, 24, 32], 0),
    ([16, 24, 32], 1),
    ([16, 24, 32], 2),
    ([7, 13, 19], 1),
    ([1, 40, 24], 0),
    ([9, 1, 1], 0),
];

pub fn check(sheet: &mut Sheet) -> Outcome {
    of::<f16>(sheet)?;
    of::<bf16>(sheet)?;
    of::<f32>(sheet)?;
    of::<f64>(sheet)?;
    one::<f32>(sheet, Case { mnk: [32, 48, 64], tf32: true, ..Case::default() })
}

/// The products that end with a kernel that NVRTC compiles.
pub fn check_second_pass(sheet: &mut Sheet) -> Outcome {
    second_pass::<f16>(sheet)?;
    second_pass::<bf16>(sheet)?;
    second_pass::<f32>(sheet)?;
    second_pass::<f64>(sheet)
}

fn second_pass<T: Real>(sheet: &mut Sheet) -> Outcome {
    let shapes = [([16, 24, 32], 0), ([7, 13, 19], 1), ([8, 24, 0], 0), ([5, 3, 0], 1)];
    for (activation, (mnk, offset)) in ACTIVATIONS.into_iter().flat_map(|a| shapes.map(|s| (a, s)))
    {
        let plain = Case { mnk, activation: Some(activation), ..Case::default() };
        sheet.offset = offset;
        one::<T>(sheet, Case { bias: true, residual: true, ..plain })?;
        one::<T>(
            sheet,
            Case { order: Order::ColumnMajor, more: 2, gap: 8, beta: -0.5, bias: true, ..plain },
        )?;
    }
    one::<T>(sheet, Case { mnk: [9, 11, 0], ..Case::default() })
}

fn of<T: Real>(sheet: &mut Sheet) -> Outcome {
    let (relu, gelu) = (Some(Activation::Relu), Some(Activation::GeluTanh));
    for order in [Order::RowMajor, Order::ColumnMajor] {
        for (mnk, offset) in SHAPES {
            let plain = Case { mnk, order, ..Case::default() };
            sheet.offset = offset;
            for case in [
                plain,
                Case { transposed: [true, false], beta: -0.5, ..plain },
                Case { transposed: [false, true], bias: true, ..plain },
                Case { transposed: [true, true], gap: 3, ..plain },
                Case { more: 2, bias: true, activation: relu, ..plain },
                Case { more: 1, gap: 8, beta: 1.0, ..plain },
                Case { bias: true, activation: gelu, ..plain },
                Case { residual: true, activation: relu, gap: 1, ..plain },
            ] {
                one::<T>(sheet, case)?;
            }
        }
    }
    sheet.offset = 0;
    for bias_offset in [1, 2, 4] {
        one::<T>(sheet, Case { mnk: [64, 128, 16], bias: true, bias_offset, ..Case::default() })?;
    }
    // Long sums, which the library may split.
    one::<T>(sheet, Case { mnk: [8, 8, 4096], bias: true, ..Case::default() })
}

fn one<T: Real>(sheet: &mut Sheet, case: Case) -> Outcome {
    let (Case { mnk: [m, n, k], gap, beta, .. }, batch, alpha) = (case, case.more + 1, 0.75);
    let by_rows = case.order == Order::RowMajor;
    // Each matrix's leading dimension, stride and length, and whether its lines are its rows.
    let stored = |[rows, columns]: [usize; 2], transposed: bool, shared: bool| {
        let (lines, len) = if by_rows != transposed { (rows, columns) } else { (columns, rows) };
        let stride = if shared { 0 } else { lines * (len + gap) };
        (len + gap, stride, (batch - 1) * stride + lines * (len + gap), by_rows != transposed)
    };
    let [flip_a, flip_b] = case.transposed;
    let all = [
        stored([m, k], flip_a, false),
        stored([k, n], flip_b, gap > 0),
        stored([m, n], false, false),
    ];
    let at = |matrix: usize, [p, row, column]: [usize; 3]| match all[matrix] {
        (leading, stride, _, true) => p * stride + row * leading + column,
        (leading, stride, _, false) => p * stride + column * leading + row,
    };
    let a = sheet.input::<T>(all[0].2);
    let [b, addend] = [1, 2].map(|matrix| sheet.values::<T>(all[matrix].2));
    let bias = sheet.values::<T>(if by_rows { n } else { m });
    let (mut before, mut expected) = (vec![GUARD; addend.len()], vec![GUARD; addend.len()]);
    for [p, i, j] in indices([batch, m, n]) {
        let place = at(2, [p, i, j]);
        let sum = alpha * (0..k).map(|l| a[at(0, [p, i, l])] * b[at(1, [p, l, j])]).sum::<f64>()
            + addend[place] * if case.residual { 1.0 } else { beta }
            + if case.bias { bias[if by_rows { j } else { i }] } else { 0.0 };
        expected[place] = case.activation.map_or(sum, |function| activate(function, sum));
        before[place] = if beta == 0.0 { f64::NAN } else { addend[place] };
    }

    let mut gemm = Gemm::new(m, n, k).order(case.order).transpose_a(flip_a).transpose_b(flip_b);
    gemm = gemm.batch(batch).alpha(alpha).beta(beta).tf32(case.tf32);
    if gap > 0 {
        gemm = gemm.leading_dimensions(all.map(|m| m.0)).batch_strides(all.map(|m| m.1));
    }
    let [a, b, addend] = [a, b, addend].map(|values| sheet.upload::<T>(&values).unwrap());
    let bias = sheet.upload::<T>(&[vec![GUARD; case.bias_offset], bias].concat())?;
    let (mut c, bias, addend, mut epilogue) = (
        sheet.upload(&before)?,
        bias.view().into_slice(case.bias_offset..)?,
        addend.view(),
        Epilogue::new(),
    );
    epilogue = if case.bias { epilogue.bias(&bias) } else { epilogue };
    epilogue = if case.residual { epilogue.residual(&addend) } else { epilogue };
    epilogue = case.activation.into_iter().fold(epilogue, Epilogue::activation);
    let outcome =
        sheet.dnn.blas_mut().gemm(&gemm, &mut c.view_mut(), &a.view(), &b.view(), epilogue);
    sheet.note(case, (outcome, &c), &expected, if case.tf32 { TF32 } else { T::TOLERANCE })
}
