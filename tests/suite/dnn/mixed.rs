//! Products whose output has another type than their inputs, against their definition.

use cuda_safe::SmVersion;
use cuda_safe::dnn::*;
use cuda_safe::prelude::*;

use super::casts::Number;
use super::reference::{activate, indices};
use super::sheet::{GUARD, Real, Sheet};
use crate::harness::*;

/// Tensor cores keep about 14 bits of a sum of 8-bit floats.
const FP8: f64 = 2e-3;

pub fn tests() -> Vec<Test> {
    vec![case!(mixed_products_are_captured_at_first_use_and_follow_their_scales).alone()]
}

/// Both inputs are stored along k.
#[derive(Clone, Copy, Debug, Default)]
struct Case {
    mnk: [usize; 3],
    order: Order,
    /// Elements after each line.
    gap: usize,
    /// Products after the first.
    more: usize,
    beta: f64,
    /// A bias, a residual and SiLU.
    epilogue: bool,
    per_row: bool,
}

impl Case {
    fn gemm(self) -> Gemm {
        let (Self { mnk: [m, n, k], order, gap, .. }, by_rows) =
            (self, self.order == Order::RowMajor);
        let gemm = Gemm::new(m, n, k).order(order).transpose_a(!by_rows).transpose_b(by_rows);
        let leading = [k + gap, k + gap, self.output()[1] + gap];
        gemm.batch(self.more + 1).beta(self.beta).leading_dimensions(leading)
    }

    /// The lines of C, and their length.
    fn output(self) -> [usize; 2] {
        let [m, n, _] = self.mnk;
        if self.order == Order::RowMajor { [m, n] } else { [n, m] }
    }

    /// The lengths of A, B and C.
    fn lengths(self) -> [usize; 3] {
        let [m, n, k] = self.mnk;
        [[m, k], [n, k], self.output()]
            .map(|[lines, len]| (self.more + 1) * lines * (len + self.gap))
    }

    /// Each result's place in C, its row and column, its place in its line, and its sum.
    fn sums(self, a: &[f64], b: &[f64]) -> Vec<([usize; 4], f64)> {
        let ([m, n, k], [lines, len]) = (self.mnk, self.output());
        let line = |all: &[f64], index: usize| all[index * (k + self.gap)..][..k].to_vec();
        let result = |[p, across, along]: [usize; 3]| {
            let [i, j] =
                if self.order == Order::RowMajor { [across, along] } else { [along, across] };
            let sum = line(a, p * m + i).iter().zip(line(b, p * n + j)).map(|(x, y)| x * y).sum();
            ([(p * lines + across) * (len + self.gap) + along, i, j, along], sum)
        };
        indices([self.more + 1, lines, len]).map(result).collect()
    }
}

pub fn check(sheet: &mut Sheet) -> Outcome {
    let plain = |mnk| Case { mnk, ..Case::default() };
    let cases = [
        plain([32, 48, 64]),
        plain([1, 16, 16]),
        Case { epilogue: true, ..plain([7, 16, 48]) },
        Case { beta: 1.0, gap: 16, ..plain([13, 32, 32]) },
        Case { order: Order::ColumnMajor, epilogue: true, ..plain([16, 5, 32]) },
        Case { more: 2, ..plain([3, 16, 32]) },
        plain([5, 16, 4096]),
        Case { epilogue: true, ..plain([3, 16, 0]) },
        Case { beta: 1.0, ..plain([3, 16, 0]) },
        plain([0, 16, 16]),
        plain([3, 0, 16]),
    ];
    for case in cases {
        sheet.offset = 0;
        to_f32::<bf16>(sheet, case)?;
        to_f32::<f16>(sheet, case)?;
        integers(sheet, case, 0)?;
        // Older GPUs have no FP8, and the first that has it only a scale for each tensor.
        let gpu = sheet.dnn.sm_version();
        let ways = [(false, SmVersion::new(8, 9)), (case.more == 0, SmVersion::new(9, 0))];
        for (per_row, _) in ways.into_iter().filter(|(_, least)| gpu >= *least) {
            let case = Case { per_row, ..case };
            fp8::<bf16, F8E4M3, F8E4M3>(sheet, case, 0)?;
            fp8::<f16, F8E5M2, F8E4M3>(sheet, case, 1)?;
            fp8::<f32, F8E4M3, F8E5M2>(sheet, case, 4)?;
        }
    }
    integers(sheet, Case { gap: 4, ..plain([7, 12, 20]) }, 4)?;
    sheet.offset = 1;
    to_f32::<bf16>(sheet, Case { epilogue: true, gap: 1, ..plain([7, 13, 19]) })?;
    to_f32::<f32>(sheet, plain([9, 1, 1]))
}

/// Random values of `T` up to `most`, and a buffer that has them after `offset` elements.
fn input<T: Number>(
    sheet: &mut Sheet,
    (len, offset): (usize, usize),
    most: f64,
) -> Outcome<(Vec<f64>, DeviceBuffer<T>)> {
    let values = Vec::from_iter(sheet.input::<f32>(len).into_iter().map(|x| T::nearest(x * most)));
    let stored = [vec![T::nearest(1.0); offset], values.clone()].concat();
    let buffer = DeviceBuffer::from_slice(sheet.dnn.stream(), &stored)?;
    Ok((values.into_iter().map(T::into).collect(), buffer))
}

/// Notes the `product`, whose sums are each multiplied by the `scale` of their row and column.
fn with_epilogue<C: Real>(
    sheet: &mut Sheet,
    (case, tolerance): (Case, f64),
    (sums, scale): (Vec<([usize; 4], f64)>, impl Fn(usize, usize) -> f64),
    product: impl FnOnce(&mut BlasHandle, &Gemm, &mut ViewMut<C>, Epilogue<C>) -> DnnResult<()>,
) -> Outcome {
    let (addend, bias) =
        (sheet.values::<C>(case.lengths()[2]), sheet.values::<C>(case.output()[1]));
    let (mut before, mut expected) = (vec![GUARD; addend.len()], vec![GUARD; addend.len()]);
    for ([at, i, j, along], sum) in sums {
        let sum = 0.75 * scale(i, j) * sum + case.beta * addend[at];
        expected[at] = if case.epilogue {
            activate(Activation::Silu, sum + addend[at] + bias[along])
        } else {
            sum
        };
        before[at] = if case.beta == 0.0 { f64::NAN } else { addend[at] };
    }
    let [mut c, addend, bias] =
        [before, addend, bias].map(|values| sheet.upload::<C>(&values).unwrap());
    let (addend, bias) = (addend.view(), bias.view());
    let epilogue = match case.epilogue {
        true => Epilogue::new().bias(&bias).residual(&addend).activation(Activation::Silu),
        false => Epilogue::new(),
    };
    let outcome =
        product(sheet.dnn.blas_mut(), &case.gemm().alpha(0.75), &mut c.view_mut(), epilogue);
    sheet.note(case, (outcome, &c), &expected, tolerance)
}

fn to_f32<T: Number + DnnElement>(sheet: &mut Sheet, case: Case) -> Outcome {
    let ([a, b, _], offset) = (case.lengths(), sheet.offset);
    let ((left, a), (right, b)) =
        (input::<T>(sheet, (a, offset), 1.0)?, input::<T>(sheet, (b, offset), 1.0)?);
    let (a, b, sums) = (a.slice(offset..)?, b.slice(offset..)?, case.sums(&left, &right));
    with_epilogue(sheet, (case, f32::TOLERANCE), (sums, |_, _| 1.0), |blas, gemm, c, epilogue| {
        blas.gemm_to_f32(gemm, c, &a, &b, epilogue)
    })
}

/// The scales are `offset` elements off their alignment.
fn fp8<C: Real + DnnElement, A: Number + Fp8Element, B: Number + Fp8Element>(
    sheet: &mut Sheet,
    case: Case,
    offset: usize,
) -> Outcome {
    let [a, b, _] = case.lengths();
    let ((left, a), (right, b)) =
        (input::<A>(sheet, (a, 16), 8.0)?, input::<B>(sheet, (b, 0), 2.0)?);
    let [rows, columns] = [0, 1].map(|i| if case.per_row { case.mnk[i] } else { 1 });
    let [of_a, of_b] = [(rows, 0.0625), (columns, 0.75)].map(|(len, least)| {
        Vec::from_iter((0..offset + len).map(|index| least * (1 + index % 5) as f32))
    });
    let stored =
        [&of_a, &of_b].map(|all| DeviceBuffer::from_slice(sheet.dnn.stream(), all).unwrap());
    let [scale_a, scale_b] = stored.each_ref().map(|all| all.slice(offset..).unwrap());
    let scales =
        if case.per_row { Scales::per_row } else { Scales::per_tensor }(&scale_a, &scale_b);
    let scale =
        |i: usize, j: usize| f64::from(of_a[offset + i % rows] * of_b[offset + j % columns]);
    let (a, sums) = (a.slice(16..)?, case.sums(&left, &right));
    with_epilogue::<C>(
        sheet,
        (case, C::TOLERANCE.max(FP8)),
        (sums, scale),
        |blas, gemm, c, epilogue| blas.gemm_fp8(gemm, c, &a, &b, scales, epilogue),
    )
}

fn integers(sheet: &mut Sheet, case: Case, offset: usize) -> Outcome {
    const OLD: i32 = 1_000_000_007;
    let ([a, b, c], start) = (case.lengths(), 64 + offset);
    let ((left, a), (right, b)) =
        (input::<i8>(sheet, (a, offset), 128.0)?, input::<i8>(sheet, (b, offset), 128.0)?);
    let mut expected = vec![OLD; start + c + 64];
    let mut all = DeviceBuffer::from_slice(sheet.dnn.stream(), &expected)?;
    for ([at, ..], sum) in case.sums(&left, &right) {
        expected[start + at] = sum as i32 + OLD * case.beta as i32;
    }
    let (c, a, b) = (&mut all.slice_mut(start..start + c)?, a.slice(offset..)?, b.slice(offset..)?);
    let outcome = sheet.dnn.blas_mut().gemm_i8(&case.gemm(), c, &a, &b);
    let is_exact = all.to_vec()? == expected;
    // The sheet takes floats, so it is shown whether every element and guard is right.
    let verdict = sheet.upload::<f32>(&[f64::from(is_exact)])?;
    sheet.note(("i8", case), (outcome, &verdict), &[1.0], f64::MIN_POSITIVE)
}

fn mixed_products_are_captured_at_first_use_and_follow_their_scales() -> Outcome {
    super::needs_libraries().and_then(|()| super::needs_kernels())?;
    let mut dnn = Sheet::new()?.dnn;
    needs(dnn.sm_version() >= SmVersion::new(8, 9), "a GPU with FP8")?;
    let (stream, other) = (dnn.stream().clone(), Stream::new(dnn.context())?);
    let gemm = Gemm::new(16, 16, 16).transpose_b(true);
    let ones = DeviceBuffer::from_slice(&other, &[F8E4M3::ONE; 256])?;
    let (mut scales, mut squares) =
        (DeviceBuffer::zeroed(&other, 2)?, DeviceBuffer::zeroed(&other, 256)?);
    let graph = stream.capture(|stream| {
        let (mut x, mut y) =
            (DeviceBuffer::<bf16>::alloc(stream, 256)?, DeviceBuffer::alloc(stream, 256)?);
        let (mut bytes, of_a, of_b) =
            (DeviceBuffer::alloc(stream, 256)?, scales.slice(..1)?, scales.slice(1..)?);
        let (scales, relu) =
            (Scales::per_tensor(&of_a, &of_b), Epilogue::new().activation(Activation::Relu));
        dnn.blas_mut().gemm_fp8(&gemm, &mut x, &ones, &ones, scales, relu)?;
        dnn.blas_mut().gemm_to_f32(&gemm, &mut y, &x, &x, Epilogue::new())?;
        dnn.cast(&mut bytes, &y, Scaling::none())?;
        Ok(dnn.blas_mut().gemm_i8(&gemm, &mut squares, &bytes, &bytes)?)
    })?;
    let graph = graph.instantiate()?;
    for (values, byte) in [([0.25, 0.25], 16), ([0.25, -0.25], 0), ([0.5, 0.25], 64)] {
        other.copy(&mut scales, &values[..])?;
        stream.replay(&graph)?;
        assert_eq!(squares.to_vec()?, [16 * byte * byte; 256]);
    }
    Ok(())
}
