//! Convolutions along one to three axes, with their gradients.

use std::array;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cuda_safe::dnn::{
    Activation, Conv, Conv1d, Conv2d, Conv3d, DnnElement, DnnError, DnnHandle, DnnResult, Epilogue,
    Layout, bf16, f16,
};
use cuda_safe::prelude::*;
use cuda_safe::{ErrorCode, Library};

use super::reference::{activate, indices};
use super::sheet::{Real, Sheet, TF32};
use super::{Check, check_all, needs_kernels, needs_library, on_a_gpu, stand_in};
use crate::harness::*;

pub const CHECKS: &[Check] = &[one_axis, two_axes, three_axes, empty_ones];

pub fn tests() -> Vec<Test> {
    vec![
        case!(one_axis_agrees_with_f64).alone(),
        case!(two_axes_agree_with_f64).alone(),
        case!(three_axes_agree_with_f64).alone(),
        case!(empty_ones_agree_with_f64).alone(),
        case!(long_sums_agree_with_f64).alone(),
        case!(the_graphs_say_what_was_asked_for).simulated(|simulator| simulator),
        case!(an_engine_that_compiles_is_the_last_resort).simulated(|simulator| simulator),
        case!(a_new_batch_size_compiles_nothing).alone(),
        case!(gradients_can_be_timed_and_captured_at_their_first_use).alone(),
        case!(a_gradient_or_an_axis_that_does_not_fit_is_named),
    ]
}

/// A convolution's shapes and window, with sizes of 1 along the axes that it lacks.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub input: [usize; 5],
    pub filter: [usize; 5],
    /// The stride, the padding and the dilation.
    pub window: [[usize; 3]; 3],
}

impl Geometry {
    pub fn new(input: &[usize], filter: &[usize], window: [&[usize]; 3]) -> Self {
        fn widened<const N: usize>(first: &[usize], missing: usize, last: &[usize]) -> [usize; N] {
            let missing = &[missing; N][first.len() + last.len()..];
            [first, missing, last].concat().try_into().unwrap()
        }
        let [input, filter] = [input, filter].map(|shape| widened(&shape[..2], 1, &shape[2..]));
        Self { input, filter, window: [0, 1, 2].map(|i| widened(&[], [1, 0, 1][i], window[i])) }
    }

    pub fn output(self) -> [usize; 5] {
        let [stride, padding, dilation] = self.window;
        let [depth, height, width] = array::from_fn(|i| {
            let reach = (self.filter[2 + i] * dilation[i] + 1).saturating_sub(dilation[i]);
            let reach = if self.filter[2 + i] == 0 { 0 } else { reach };
            (self.input[2 + i] + 2 * padding[i]).checked_sub(reach).map_or(0, |n| n / stride[i] + 1)
        });
        [self.input[0], self.filter[0], depth, height, width]
    }

    /// The `operands` are the input, the filter and the output, or their gradients, in NCHW. Each
    /// term of the convolution joins an element of each, so any two give the `wanted` one.
    pub fn solve(self, wanted: usize, operands: [&[f64]; 3]) -> Vec<f64> {
        let ([stride, padding, dilation], output) = (self.window, self.output());
        let shapes = [self.input, self.filter, output];
        let mut sums = vec![0.0; shapes[wanted].iter().product()];
        let [outputs, in_group, depth, height, width] = self.filter;
        for (y, [n, k, place @ ..]) in indices(output).enumerate() {
            for (tap, [c, step @ ..]) in indices([in_group, depth, height, width]).enumerate() {
                let channel = k / (outputs / (self.input[1] / in_group)) * in_group + c;
                let x = (0..3).try_fold(n * self.input[1] + channel, |index, i| {
                    let at =
                        (place[i] * stride[i] + step[i] * dilation[i]).checked_sub(padding[i])?;
                    (at < self.input[2 + i]).then(|| index * self.input[2 + i] + at)
                });
                let Some(x) = x else { continue };
                let at = [x, k * in_group * depth * height * width + tap, y];
                let [a, b] = [(wanted + 1) % 3, (wanted + 2) % 3];
                sums[at[wanted]] += operands[a][at[a]] * operands[b][at[b]];
            }
        }
        sums
    }
}

fn laid_out(values: &[f64], [n, c, d, h, w]: [usize; 5], layout: Layout) -> Vec<f64> {
    let pixels = d * h * w;
    match layout {
        Layout::Nhwc => {
            indices([n, pixels, c]).map(|[n, at, k]| values[(n * c + k) * pixels + at]).collect()
        }
        _ => values.to_vec(),
    }
}

/// The input, the filter, the stride, padding and dilation, and the operands' offset.
type Case<const RANK: usize, const AXES: usize> =
    ([usize; RANK], [usize; RANK], [[usize; AXES]; 3], usize);

trait Forward {
    fn forward<T: DnnElement>(
        &self,
        dnn: &mut DnnHandle,
        y: &mut ViewMut<T>,
        inputs: [&View<T>; 2],
        epilogue: Epilogue<T>,
    ) -> DnnResult<()>;
}

macro_rules! forward {
    ($($conv:ty: $method:ident),*) => {$(
        impl Forward for $conv {
            fn forward<T: DnnElement>(
                &self,
                dnn: &mut DnnHandle,
                y: &mut ViewMut<T>,
                [x, w]: [&View<T>; 2],
                epilogue: Epilogue<T>,
            ) -> DnnResult<()> {
                dnn.$method(self, y, x, w, epilogue)
            }
        }
    )*};
}

forward!(Conv1d: conv1d, Conv2d: conv2d, Conv3d: conv3d);

fn check<const RANK: usize, const AXES: usize>(
    sheet: &mut Sheet,
    cases: &[Case<RANK, AXES>],
) -> Outcome
where
    Conv<RANK, AXES>: Forward,
{
    for layout in [Layout::Nchw, Layout::Nhwc] {
        for &case in cases {
            all_passes::<f16, RANK, AXES>(sheet, case, layout, false)?;
            all_passes::<bf16, RANK, AXES>(sheet, case, layout, false)?;
            all_passes::<f32, RANK, AXES>(sheet, case, layout, false)?;
        }
        all_passes::<f32, RANK, AXES>(sheet, cases[0], layout, true)?;
    }
    Ok(())
}

fn all_passes<T: Real + DnnElement, const RANK: usize, const AXES: usize>(
    sheet: &mut Sheet,
    (input, filter, [stride, padding, dilation], offset): Case<RANK, AXES>,
    layout: Layout,
    tf32: bool,
) -> Outcome
where
    Conv<RANK, AXES>: Forward,
{
    sheet.offset = offset;
    let groups = input[1].checked_div(filter[1]).unwrap_or(1);
    let conv = Conv::new(input, filter).groups(groups);
    let conv = conv.stride(stride).padding(padding).dilation(dilation).layout(layout).tf32(tf32);
    let geometry = Geometry::new(&input, &filter, [&stride, &padding, &dilation]);
    let (output, channels) = (geometry.output(), filter[0]);
    let shapes = [geometry.input, geometry.filter, output, output, [1, channels, 1, 1, 1]];
    let [nx, nw, ny, ..] = shapes.map(|shape| shape.iter().product());
    // No operand with a NaN meets the padding, whose zeros would spread it.
    let [x, dy_with_nan] = [nx, ny].map(|len| sheet.input::<T>(len));
    let [w, dy, bias] = [nw, ny, channels].map(|len| sheet.values::<T>(len));

    let y = geometry.solve(2, [&x, &w, &[]]);
    let (mut fused, mut db) = (y.clone(), vec![0.0; channels]);
    for (at, [_, channel, ..]) in indices(output).enumerate() {
        fused[at] = activate(Activation::Relu, y[at] + dy[at] + bias[channel]);
        db[channel] += dy_with_nan[at];
    }
    let results = [
        ("input gradient", geometry.solve(0, [&[], &w, &dy_with_nan])),
        ("filter gradient", geometry.solve(1, [&x, &[], &dy])),
        ("output", y),
        ("output with an epilogue", fused),
        ("bias gradient", db),
    ];

    // Which images of the output's gradient have a NaN, and which groups of the input.
    let mut reach = [vec![false; input[0]], vec![false; groups]];
    for ([image, ..], value) in indices(output).zip(&dy_with_nan) {
        reach[0][image] |= value.is_nan();
    }
    for ([_, channel, ..], value) in indices(geometry.input).zip(&x) {
        reach[1][channel / filter[1]] |= value.is_nan();
    }

    let upload =
        |values: &[f64], of: usize| sheet.upload::<T>(&laid_out(values, shapes[of], layout));
    let operands = [
        upload(&x, 0)?,
        upload(&w, 1)?,
        upload(&dy, 2)?,
        upload(&dy_with_nan, 2)?,
        upload(&bias, 4)?,
    ];
    let [x, w, dy, dy_with_nan, bias] = operands.each_ref().map(|operand| operand.view());
    for (pass, (name, expected)) in results.into_iter().enumerate() {
        let mut result = sheet.poisoned(expected.len())?;
        let (dnn, to) = (&mut sheet.dnn, &mut result.view_mut());
        let epilogue = Epilogue::new().bias(&bias).residual(&dy).activation(Activation::Relu);
        let outcome = match pass {
            0 => dnn.conv_input_gradient(&conv, to, &dy_with_nan, &w),
            1 => dnn.conv_filter_gradient(&conv, to, &dy, &x),
            2 => conv.forward(dnn, to, [&x, &w], Epilogue::new()),
            3 => conv.forward(dnn, to, [&x, &w], epilogue),
            _ => dnn.conv_bias_gradient(&conv, to, &dy_with_nan),
        };
        let mut expected = laid_out(&expected, shapes[pass], layout);
        if let Some(has_nan) = reach.get(pass) {
            admit_spread_nans(&mut expected, &result.view().to_vec()?, has_nan);
        }
        let tolerance = if tf32 { TF32 } else { T::TOLERANCE };
        sheet.note((name, conv), (outcome, &result), &expected, tolerance)?;
    }
    Ok(())
}

/// Some engines for gradients multiply by zeros in place of terms that don't exist, and so spread a
/// NaN. That is admitted in those of the gradient's equal parts whose operand has one.
fn admit_spread_nans<T: Real>(expected: &mut [f64], got: &[T], has_nan: &[bool]) {
    for (at, (expected, &value)) in expected.iter_mut().zip(got).enumerate() {
        if has_nan[at * has_nan.len() / got.len()] && value.into().is_nan() {
            *expected = f64::NAN;
        }
    }
}

fn one_axis(sheet: &mut Sheet) -> Outcome {
    let cases = [
        ([2, 8, 20], [16, 8, 3], [[1], [1], [1]], 0),
        ([3, 3, 23], [5, 3, 4], [[3], [2], [2]], 1),
        ([2, 6, 11], [6, 1, 4], [[1], [3], [1]], 0),
        ([1, 1, 41], [7, 1, 10], [[5], [0], [1]], 2),
    ];
    check(sheet, &cases)
}

fn two_axes(sheet: &mut Sheet) -> Outcome {
    let cases = [
        ([2, 8, 5, 5], [8, 8, 3, 3], [[1, 1], [1, 1], [1, 1]], 0),
        ([1, 4, 10, 10], [8, 4, 7, 7], [[2, 2], [3, 3], [1, 1]], 0),
        // Some of these two's inputs reach no output.
        ([2, 8, 6, 7], [16, 8, 1, 1], [[2, 2], [0, 0], [1, 1]], 0),
        ([3, 3, 10, 7], [5, 3, 3, 2], [[2, 3], [0, 1], [1, 1]], 1),
        ([1, 6, 9, 8], [4, 3, 3, 3], [[1, 2], [2, 1], [2, 1]], 2),
        ([2, 8, 5, 5], [8, 1, 3, 3], [[1, 1], [1, 1], [1, 1]], 0),
        ([2, 8, 1, 1], [3, 8, 1, 1], [[1, 1], [0, 0], [1, 1]], 0),
        ([1, 8, 4, 4], [8, 8, 1, 1], [[65_536; 2], [0, 0], [65_536; 2]], 0),
        ([2, 2, 3, 4], [3, 2, 2, 1], [[1, 1], [3, 2], [1, 1]], 0),
    ];
    check(sheet, &cases)
}

fn three_axes(sheet: &mut Sheet) -> Outcome {
    let cases = [
        ([1, 8, 3, 3, 4], [8, 8, 3, 3, 3], [[1; 3], [1; 3], [1; 3]], 0),
        ([2, 3, 6, 5, 7], [5, 3, 2, 3, 2], [[3, 1, 2], [0, 1, 1], [1, 1, 2]], 1),
        ([2, 4, 5, 3, 3], [6, 2, 2, 1, 3], [[1, 2, 1], [1, 0, 0], [2, 1, 1]], 0),
        ([2, 2, 1, 4, 3], [3, 2, 1, 2, 2], [[1; 3], [1, 0, 0], [1; 3]], 0),
    ];
    check(sheet, &cases)
}

fn empty_ones(sheet: &mut Sheet) -> Outcome {
    let plain = [[1, 1], [0, 0], [1, 1]];
    let cases = [
        ([2, 0, 4, 5], [3, 0, 3, 3], plain, 0),
        ([0, 2, 4, 5], [3, 2, 3, 3], plain, 0),
        ([2, 2, 4, 5], [0, 2, 3, 3], plain, 0),
        ([2, 2, 0, 5], [3, 2, 3, 3], plain, 0),
        ([2, 2, 0, 5], [3, 2, 3, 3], [[1, 1], [2, 0], [1, 1]], 1),
        ([2, 2, 4, 5], [3, 2, 3, 0], [[1, 2], [0, 0], [1, 3]], 0),
    ];
    check(sheet, &cases)?;
    check(sheet, &[([2, 0, 9], [8, 0, 2], [[1], [0], [1]], 0)])?;
    check(sheet, &[([1, 0, 3, 4, 5], [3, 0, 2, 2, 2], [[1; 3], [0; 3], [1; 3]], 0)])
}

fn one_axis_agrees_with_f64() -> Outcome {
    on_a_gpu(Library::Cudnn, |sheet| sheet.run(one_axis))
}

fn two_axes_agree_with_f64() -> Outcome {
    on_a_gpu(Library::Cudnn, |sheet| sheet.run(two_axes))
}

fn three_axes_agree_with_f64() -> Outcome {
    on_a_gpu(Library::Cudnn, |sheet| sheet.run(three_axes))
}

fn empty_ones_agree_with_f64() -> Outcome {
    on_a_gpu(Library::Cudnn, |sheet| sheet.run(empty_ones))
}

/// Theirs are split among blocks.
fn long_sums_agree_with_f64() -> Outcome {
    needs_kernels()?;
    needs_library(Library::Cudnn)?;
    let mut sheet = Sheet::new()?;
    for layout in [Layout::Nchw, Layout::Nhwc] {
        let long = ([3, 1, 6001], [3, 1, 2], [[1], [0], [1]], 0);
        all_passes::<bf16, 3, 1>(&mut sheet, long, layout, false)?;
        let wide = ([2, 2, 21, 21], [40, 2, 1, 1], [[1, 1], [0, 0], [1, 1]], 0);
        all_passes::<f32, 4, 2>(&mut sheet, wide, layout, false)?;
    }
    sheet.judge()
}

fn the_graphs_say_what_was_asked_for() -> Outcome {
    needs_kernels()?;
    check_all(CHECKS)
}

/// Queues a layer with a bias and a ReLU, or a grouped one with neither, and gives the call's time.
fn layer<T: DnnElement>(
    dnn: &mut DnnHandle,
    [batch, channels, side, filter, groups]: [usize; 5],
    layout: Layout,
) -> Outcome<Duration> {
    let (input, filter) =
        ([batch, channels, side, side], [channels, channels / groups, filter, filter]);
    let conv = Conv2d::new(input, filter).padding([filter[2] / 2; 2]).groups(groups).layout(layout);
    let zeros = |shape: &[usize]| DeviceBuffer::<T>::zeroed(dnn.stream(), shape.iter().product());
    let (mut y, x, w, bias) =
        (zeros(&input)?, zeros(&input)?, zeros(&filter)?, zeros(&[channels])?);
    let fused = Epilogue::new().bias(&bias).activation(Activation::Relu);
    let start = Instant::now();
    dnn.conv2d(&conv, &mut y, &x, &w, if groups == 1 { fused } else { Epilogue::new() })?;
    Ok(start.elapsed())
}

fn an_engine_that_compiles_is_the_last_resort() -> Outcome {
    stand_in::install();
    // The first two engines are suggested, and the third is a fallback.
    for (compiling, chosen) in [(0, 0), (1, 1), (2, 2), (3, 0)] {
        stand_in::COMPILING.store(compiling, Relaxed);
        layer::<f16>(&mut Sheet::new()?.dnn, [1, 2, 3, 1, 1], Layout::Nhwc)?;
        assert_eq!(stand_in::LAST_PLAN.load(Relaxed), chosen, "where {compiling} compile");
    }
    Ok(())
}

/// Compiling takes hundreds of milliseconds. Loading a kernel can take long too, but only once.
fn a_new_batch_size_compiles_nothing() -> Outcome {
    needs(!on_simulator() && !under_sanitizer(), "a GPU at full speed")?;
    needs_library(Library::Cudnn)?;
    let (mut dnn, mut slow) = (Sheet::new()?.dnn, Vec::new());
    let types = [
        ("f16", layer::<f16> as fn(&mut _, _, _) -> _),
        ("bf16", layer::<bf16>),
        ("f32", layer::<f32>),
    ];
    for (name, layer) in types {
        for [layout, shape] in indices([2, 4]) {
            let layout = [Layout::Nhwc, Layout::Nchw][layout];
            // cuDNN's first choice for the depthwise one is an engine that compiles.
            let [channels, side, filter, groups] =
                [[64, 56, 3, 1], [256, 14, 1, 1], [512, 7, 3, 1], [8, 5, 3, 8]][shape];
            let times = (17..26)
                .map(|batch| layer(&mut dnn, [batch, channels, side, filter, groups], layout));
            let mut times = times.collect::<Outcome<Vec<_>>>()?;
            times.sort();
            let report = format!("{name} {layout:?} with {channels} channels: {times:?}");
            println!("{report}");
            slow.extend((times[4] > Duration::from_millis(100)).then_some(report));
        }
    }
    assert!(slow.is_empty(), "{slow:#?}");
    Ok(())
}

fn gradients_can_be_timed_and_captured_at_their_first_use() -> Outcome {
    needs_kernels()?;
    needs_library(Library::Cudnn)?;
    let mut dnn = Sheet::new()?.dnn;
    dnn.set_autotune(true);
    let (stream, conv) = (dnn.stream().clone(), Conv1d::new([2, 2, 300], [32, 2, 1]));
    let filled = |value: f32, len| DeviceBuffer::from_slice(&stream, &vec![value; len]);
    let (x, w, mut dy) = (filled(2.0, 1200)?, filled(0.5, 64)?, filled(0.0, 19_200)?);
    let (mut dx, mut dw, mut db) = (filled(9.0, 1200)?, filled(9.0, 64)?, filled(9.0, 32)?);
    let conv = conv.layout(Layout::Nhwc);
    let graph = stream.capture(|_| {
        dnn.conv_input_gradient(&conv, &mut dx, &dy, &w)?;
        dnn.conv_filter_gradient(&conv, &mut dw, &dy, &x)?;
        Ok(dnn.conv_bias_gradient(&conv, &mut db, &dy)?)
    })?;
    let graph = graph.instantiate()?;
    for value in [1.0, 3.0] {
        stream.fill(&mut dy, value)?;
        stream.replay(&graph)?;
        for (gradient, factor) in [(&dx, 16.0), (&dw, 1200.0), (&db, 600.0)] {
            assert_eq!(gradient.to_vec()?, vec![factor * value; gradient.len()]);
        }
    }
    Ok(())
}

fn a_gradient_or_an_axis_that_does_not_fit_is_named() -> Outcome {
    let (mut dnn, conv) = (Sheet::new()?.dnn, Conv1d::new([1, 2, 5], [3, 2, 2]));
    let buffer = |len| DeviceBuffer::<f32>::zeroed(dnn.stream(), len);
    let (mut dx, mut dw, ten, twelve) = (buffer(10)?, buffer(12)?, buffer(10)?, buffer(12)?);
    let deep = Conv3d::new([1, 2, 3, 4, 5], [3, 2, 4, 1, 1]);
    for (outcome, words) in [
        (dnn.conv_input_gradient(&conv, &mut dw, &twelve, &twelve), "input gradient (batch 1, ch"),
        (dnn.conv_input_gradient(&conv, &mut dx, &ten, &twelve), "channels 3, width 4) has 12"),
        (dnn.conv_input_gradient(&conv, &mut dx, &twelve, &ten), "filter (output channels 3"),
        (dnn.conv_filter_gradient(&conv, &mut dx, &twelve, &ten), "filter gradient (output"),
        (dnn.conv_filter_gradient(&conv, &mut dw, &twelve, &twelve), "input (batch 1"),
        (dnn.conv_bias_gradient(&conv, &mut dx, &twelve), "bias gradient (output channels 3)"),
        (dnn.conv_bias_gradient(&conv, &mut dx, &ten), "output gradient (batch 1"),
        (conv.stride([0]).output_shape().map(drop), "stride in width"),
        (deep.output_shape().map(drop), "spans 4 in depth, and the padded input only 3"),
        (deep.padding([1000; 3]).output_shape().map(drop), "has over 2147483647 elements"),
    ] {
        assert!(matches!(outcome, Err(DnnError::Invalid { .. })), "{outcome:?}");
        fails(outcome, ErrorCode::InvalidValue, &[words]);
    }
    Ok(())
}
