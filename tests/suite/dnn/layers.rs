//! cuDNN's operations against their definitions.

use cuda_safe::dnn::{
    Activation, Conv2d, DnnElement, Epilogue, Layout, Pool2d, Pooling, Softmax, bf16, f16,
};

use super::reference::{self, Window};
use super::sheet::{Real, Sheet, TF32, laid_out};
use crate::harness::*;

/// The input, the filter, the window, and how many elements the operands are off their alignment.
type ConvCase = ([usize; 4], [usize; 4], Window, usize);

const fn window(stride: [usize; 2], padding: [usize; 2], dilation: [usize; 2]) -> Window {
    Window { stride, padding, dilation }
}

const CONVS: [ConvCase; 8] = [
    ([2, 16, 6, 6], [16, 16, 3, 3], window([1, 1], [1, 1], [1, 1]), 0),
    ([1, 8, 4, 4], [8, 8, 3, 3], window([1, 1], [1, 1], [1, 1]), 2),
    ([1, 4, 12, 12], [8, 4, 7, 7], window([2, 2], [3, 3], [1, 1]), 0),
    ([3, 3, 9, 7], [5, 3, 3, 2], window([2, 1], [0, 1], [1, 1]), 1),
    ([1, 6, 9, 8], [4, 3, 3, 3], window([1, 2], [2, 1], [2, 1]), 0),
    ([2, 8, 5, 5], [8, 1, 3, 3], window([1, 1], [1, 1], [1, 1]), 0),
    ([2, 1, 5, 4], [3, 1, 5, 4], window([1, 1], [0, 0], [1, 1]), 0),
    ([2, 8, 1, 1], [1, 8, 1, 1], window([1, 1], [0, 0], [1, 1]), 0),
];

/// Whether there is a bias, a residual and a ReLU.
const EPILOGUES: [[bool; 3]; 5] =
    [[false; 3], [true, false, false], [true; 3], [false, true, false], [false, false, true]];

pub fn check_convolutions(sheet: &mut Sheet) -> Outcome {
    for layout in [Layout::Nchw, Layout::Nhwc] {
        for (case, epilogue) in CONVS.into_iter().flat_map(|case| EPILOGUES.map(|e| (case, e))) {
            conv::<f16>(sheet, case, layout, epilogue, false)?;
            conv::<bf16>(sheet, case, layout, epilogue, false)?;
            conv::<f32>(sheet, case, layout, epilogue, false)?;
        }
        conv::<f32>(sheet, CONVS[0], layout, [true; 3], true)?;
    }
    Ok(())
}

fn conv<T: Real + DnnElement>(
    sheet: &mut Sheet,
    (input, filter, window, offset): ConvCase,
    layout: Layout,
    fused @ [has_bias, has_residual, relu]: [bool; 3],
    tf32: bool,
) -> Outcome {
    sheet.offset = offset;
    let (x, w) = (sheet.image::<T>(input), sheet.tensor::<T>(filter));
    let mut expected = reference::conv(&x, &w, window);
    let (bias, residual) =
        (sheet.tensor::<T>([1, filter[0], 1, 1]), sheet.tensor::<T>(expected.shape));
    expected = if has_bias { expected.plus(&bias) } else { expected };
    expected = if has_residual { expected.plus(&residual) } else { expected };
    expected = if relu {
        expected.map(|value| reference::activate(Activation::Relu, value))
    } else {
        expected
    };

    let conv = Conv2d::new(input, filter).groups(input[1] / filter[1]).layout(layout).tf32(tf32);
    let conv = conv.stride(window.stride).padding(window.padding).dilation(window.dilation);
    let upload = |tensor| sheet.upload::<T>(&laid_out(&tensor, layout)).unwrap();
    let [x, w, bias, residual] = [x, w, bias, residual].map(upload);
    let (bias, residual, mut epilogue) = (bias.view(), residual.view(), Epilogue::new());
    epilogue = if has_bias { epilogue.bias(&bias) } else { epilogue };
    epilogue = if has_residual { epilogue.residual(&residual) } else { epilogue };
    epilogue = if relu { epilogue.activation(Activation::Relu) } else { epilogue };
    let mut y = sheet.poisoned(expected.values.len())?;
    let outcome = sheet.dnn.conv2d(&conv, &mut y.view_mut(), &x.view(), &w.view(), epilogue);
    let tolerance = if tf32 { TF32 } else { T::TOLERANCE };
    sheet.note((conv, fused), (outcome, &y), &laid_out(&expected, layout), tolerance)
}

pub fn check_pooling(sheet: &mut Sheet) -> Outcome {
    pool::<f16>(sheet).and_then(|()| pool::<bf16>(sheet)).and_then(|()| pool::<f32>(sheet))
}

fn pool<T: Real + DnnElement>(sheet: &mut Sheet) -> Outcome {
    for (pooling, input, size, stride, padding, offset) in [
        (Pooling::Max, [2, 16, 8, 8], [3, 3], [2, 2], [1, 1], 0),
        (Pooling::Max, [3, 3, 7, 9], [2, 3], [1, 2], [1, 0], 1),
        (Pooling::Max, [3, 4, 7, 9], [2, 3], [1, 2], [1, 0], 2),
        (Pooling::Max, [2, 8, 1, 1], [3, 3], [1, 1], [1, 1], 0),
        (Pooling::Max, [1, 2, 3, 1], [3, 1], [1, 1], [0, 0], 0),
        (Pooling::Average, [2, 8, 7, 7], [7, 7], [7, 7], [0, 0], 0),
        (Pooling::Average, [1, 1, 5, 6], [3, 2], [2, 1], [1, 1], 0),
        (Pooling::AverageWithoutPadding, [2, 5, 5, 6], [3, 3], [2, 1], [1, 1], 0),
        (Pooling::Max, [1, 2, 2, 600], [1, 255], [1, 40], [0, 9], 0),
        (Pooling::Max, [2, 2, 2, 600], [2, 256], [1, 40], [0, 0], 0),
        (Pooling::AverageWithoutPadding, [1, 10, 1, 900], [1, 427], [1, 30], [0, 213], 0),
        (Pooling::Average, [2, 24, 90, 70], [90, 70], [1, 1], [0, 0], 0),
        (Pooling::Max, [1, 16, 40, 50], [33, 45], [7, 5], [0, 0], 1),
        (Pooling::Max, [2, 0, 4, 4], [2, 2], [2, 2], [0, 0], 0),
        (Pooling::Max, [2, 3, 0, 4], [2, 2], [1, 2], [1, 0], 0),
        (Pooling::Average, [2, 8, 4, 0], [2, 2], [1, 1], [0, 1], 0),
        (Pooling::AverageWithoutPadding, [1, 3, 0, 0], [2, 3], [1, 1], [1, 2], 0),
    ] {
        for layout in [Layout::Nchw, Layout::Nhwc] {
            sheet.offset = offset;
            let x = sheet.image::<T>(input);
            let expected = laid_out(
                &reference::pool(&x, pooling, size, window(stride, padding, [1; 2])),
                layout,
            );
            let pool =
                Pool2d::new(pooling, input, size).stride(stride).padding(padding).layout(layout);
            let (x, mut y) =
                (sheet.upload::<T>(&laid_out(&x, layout))?, sheet.poisoned(expected.len())?);
            let outcome = sheet.dnn.pool2d(&pool, &mut y.view_mut(), &x.view());
            let tolerance = if pooling == Pooling::Max { f64::MIN_POSITIVE } else { T::TOLERANCE };
            sheet.note(pool, (outcome, &y), &expected, tolerance)?;
        }
    }
    Ok(())
}

pub fn check_softmax(sheet: &mut Sheet) -> Outcome {
    softmax::<f16>(sheet).and_then(|()| softmax::<bf16>(sheet)).and_then(|()| softmax::<f32>(sheet))
}

fn softmax<T: Real + DnnElement>(sheet: &mut Sheet) -> Outcome {
    // The greatest scale overflows `exp` in `f32`, unless each row's maximum is taken off.
    for (shape, scale, offset) in
        [([4, 200, 1], 4.0, 0), ([3, 7, 5], 128.0, 1), ([5, 1, 1], 1.0, 0), ([2, 64, 1], 1.0, 1)]
    {
        for log in [false, true] {
            sheet.offset = offset;
            let x: Vec<_> =
                sheet.input::<T>(shape.iter().product()).iter().map(|x| x * scale).collect();
            let (expected, mut y) = (reference::softmax(&x, shape, log), sheet.poisoned(x.len())?);
            let (softmax, x) =
                (Softmax::new(shape[0], shape[1]).inner(shape[2]).log(log), sheet.upload::<T>(&x)?);
            let outcome = sheet.dnn.softmax(&softmax, &mut y.view_mut(), &x.view());
            sheet.note(softmax, (outcome, &y), &expected, T::TOLERANCE)?;
        }
    }
    Ok(())
}
