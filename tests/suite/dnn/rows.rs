//! The operations on rows and elements, which our own kernels run, against their definitions.

use cuda_safe::PtxCache;
use cuda_safe::dnn::*;
use cuda_safe::prelude::*;

use super::needs_kernels;
use super::reference::{self, ACTIVATIONS, activate, indices};
use super::sheet::{GUARD, Real, Sheet};
use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(no_length_offset_or_batch_size_compiles_anything).alone(),
        case!(a_step_is_captured_at_first_use_and_follows_its_positions).alone(),
    ]
}

/// Calls a generic check with each type.
macro_rules! with_each_type {
    ($check:ident($($argument:expr),*)) => {{
        $check::<f16>($($argument),*)?;
        $check::<bf16>($($argument),*)?;
        $check::<f32>($($argument),*)?;
    }};
}

pub fn check_activations(sheet: &mut Sheet) -> Outcome {
    for function in ACTIVATIONS {
        for (len, offset) in [(1024, 0), (77, 1), (256, 2), (1, 0), (4099, 0), (0, 0)] {
            sheet.offset = offset;
            with_each_type!(activation(sheet, function, len));
        }
        for (shape, offset) in
            [([5, 64], 0), ([3, 37], 0), ([4, 24], 1), ([1, 29], 0), ([0, 8], 0), ([3, 0], 0)]
        {
            sheet.offset = offset;
            with_each_type!(gated(sheet, function, shape, true));
            with_each_type!(gated(sheet, function, shape, false));
        }
    }
    activation::<f16>(sheet, Activation::Relu, 100_001)
}

fn activation<T: Real + DnnElement>(
    sheet: &mut Sheet,
    function: Activation,
    len: usize,
) -> Outcome {
    let mut x: Vec<_> = sheet.input::<T>(len).iter().map(|x| x * 4.0).collect();
    if len == 256 {
        // `exp` overflows at these.
        x[..2].copy_from_slice(&[-128.0, 128.0]);
    }
    let expected: Vec<_> = x.iter().map(|&x| activate(function, x)).collect();
    let (x, mut y) = (sheet.upload::<T>(&x)?, sheet.poisoned(len)?);
    let outcome = sheet.dnn.activation(function, &mut y.view_mut(), &x.view());
    sheet.note((function, len), (outcome, &y), &expected, T::TOLERANCE)
}

/// The two inputs lie side by side in each row if they are `fused`, and else one after the other.
fn gated<T: Real + DnnElement>(
    sheet: &mut Sheet,
    function: Activation,
    shape @ [rows, width]: [usize; 2],
    fused: bool,
) -> Outcome {
    let (len, mut gated) = (rows * width, Gated::new(function, rows, width));
    let (stride, second) = if fused { (2 * width, width.min(len)) } else { (width, len) };
    let both: Vec<_> = sheet.input::<T>(2 * len).iter().map(|x| x * 4.0).collect();
    let places = indices(shape).map(|[row, column]| row * stride + column);
    let expected =
        Vec::from_iter(places.map(|at| activate(function, both[at]) * both[second + at]));
    let (both, mut y) = (sheet.upload::<T>(&both)?, sheet.poisoned(len)?);
    gated = if fused { gated.input_stride(stride) } else { gated };
    let gate = both.view().into_slice(..if fused { 2 * len } else { len })?;
    let outcome = sheet.dnn.gated(&gated, &mut y.view_mut(), &gate, &both.view().slice(second..)?);
    sheet.note(gated, (outcome, &y), &expected, T::TOLERANCE)
}

pub fn check_norms(sheet: &mut Sheet) -> Outcome {
    // From several rows in a warp to more of one row than a block holds in registers.
    let shapes = [
        ([5, 384], 0),
        ([3, 4096], 0),
        ([300, 8], 0),
        ([259, 72], 0),
        ([257, 1040], 0),
        ([7, 1], 0),
        ([131, 3], 0),
        ([4, 101], 0),
        ([3, 64], 1),
        ([2, 40_000], 0),
        ([2, 9001], 2),
        ([0, 8], 0),
        ([3, 0], 0),
    ];
    for (shape, offset) in shapes {
        sheet.offset = offset;
        for options in [
            [false, true, false, false],
            [true; 4],
            [false, true, false, true],
            [true, false, false, false],
        ] {
            with_each_type!(norm(sheet, shape, options));
        }
    }
    Ok(())
}

fn norm<T: Real + DnnElement>(
    sheet: &mut Sheet,
    [rows, width]: [usize; 2],
    options @ [centres, has_weight, has_bias, has_residual]: [bool; 4],
) -> Outcome {
    let round = |x| T::round(x).into();
    // With such a mean, the mean of the squares less the square of the mean would be far off in f32.
    let mean =
        if centres && !has_residual && size_of::<T>() == 4 && width > 100 { 50.0 } else { 0.25 };
    let x = Vec::from_iter(sheet.input::<T>(rows * width).iter().map(|x| round(x + mean)));
    let [residual, weight, bias] = [rows * width, width, width].map(|len| sheet.values::<T>(len));
    let sums = Vec::from_iter(x.iter().zip(&residual).map(|(x, y)| round(x + y)));
    let normed = (if has_residual { &sums } else { &x }).chunks(width.max(1));
    let normed =
        normed.flat_map(|row| reference::norm(row, centres, 0.125).into_iter().enumerate());
    let expected = Vec::from_iter(normed.map(|(column, x)| {
        x * if has_weight { weight[column] } else { 1.0 }
            + if has_bias { bias[column] } else { 0.0 }
    }));

    let norm =
        if centres { Norm::layer(rows, width) } else { Norm::rms(rows, width) }.epsilon(0.125);
    let [x, mut stored, weight, bias] =
        [&x, &residual, &weight, &bias].map(|v| sheet.upload::<T>(v).unwrap());
    let (weight, bias, mut added, mut terms) =
        (weight.view(), bias.view(), stored.view_mut(), NormTerms::new());
    terms = if has_weight { terms.weight(&weight) } else { terms };
    terms = if has_bias { terms.bias(&bias) } else { terms };
    terms = if has_residual { terms.residual(&mut added) } else { terms };
    let mut y = sheet.poisoned(rows * width)?;
    let outcome = sheet.dnn.norm(&norm, &mut y.view_mut(), &x.view(), terms);
    sheet.note((norm, options), (outcome, &y), &expected, T::TOLERANCE)?;
    let left = if has_residual { &sums } else { &residual };
    sheet.note((norm, options, "residual"), (Ok(()), &stored), left, f64::MIN_POSITIVE)
}

pub fn check_rotary(sheet: &mut Sheet) -> Outcome {
    // The tokens, heads, head size, elements turned, and gap after each token.
    let shapes = [
        ([7, 5, 64, 64, 128], 0),
        ([6, 3, 128, 32, 0], 0),
        ([5, 2, 10, 10, 3], 0),
        ([3, 4, 32, 32, 0], 1),
        ([6, 1, 7, 2, 0], 0),
        ([2, 3, 40, 40, 8], 0),
        ([0, 2, 8, 8, 0], 0),
        ([2, 0, 8, 8, 4], 0),
        ([2, 2, 0, 0, 0], 0),
        ([2, 2, 8, 0, 0], 0),
    ];
    for (shape, offset) in shapes {
        sheet.offset = offset;
        with_each_type!(rotary(sheet, shape, RotaryLayout::Halves));
        with_each_type!(rotary(sheet, shape, RotaryLayout::Interleaved));
    }
    Ok(())
}

fn rotary<T: Real + DnnElement>(
    sheet: &mut Sheet,
    [tokens, heads, size, rotated, gap]: [usize; 5],
    layout: RotaryLayout,
) -> Outcome {
    let (stride, stream) = (heads * size + gap, sheet.dnn.stream().clone());
    let rotary = Rotary::new(tokens, heads, size).rotated(rotated).layout(layout);
    let rotary = if gap > 0 { rotary.token_stride(stride) } else { rotary };
    let positions = &[3, 131_071, 0, -5, i32::MAX, i32::MIN, 1][..tokens];
    let frequencies = Vec::from_iter(rotary.frequencies(10_000.0));
    assert!(
        rotated != 32 || (frequencies[0], frequencies[8], frequencies.len()) == (1.0, 0.01, 16)
    );
    let mut x = sheet.input::<T>(tokens * stride);
    indices([tokens, gap]).for_each(|[token, at]| x[token * stride + heads * size + at] = GUARD);
    let (mut data, is_interleaved) = (sheet.upload::<T>(&x)?, layout == RotaryLayout::Interleaved);
    for [token, head] in indices([tokens, heads]) {
        let head = &mut x[token * stride + head * size..];
        reference::rotate(head, positions[token], &frequencies, is_interleaved);
    }
    let positions = DeviceBuffer::from_slice(&stream, positions)?;
    let frequencies = DeviceBuffer::from_slice(&stream, &frequencies)?;
    let outcome = sheet.dnn.rotary(&rotary, &mut data.view_mut(), &positions, &frequencies);
    sheet.note(rotary, (outcome, &data), &x, T::TOLERANCE)
}

pub fn check_indexed(sheet: &mut Sheet) -> Outcome {
    // The rows, the table's rows, the width, and the gap after each row.
    let shapes = [
        ([8, 9, 64, 0], 0),
        ([8, 9, 20, 12], 0),
        ([5, 7, 13, 2], 0),
        ([8, 9, 16, 0], 1),
        ([0, 3, 8, 0], 0),
        ([3, 0, 8, 0], 0),
        ([3, 4, 0, 0], 0),
    ];
    for (shape, offset) in shapes {
        sheet.offset = offset;
        with_each_type!(indexed(sheet, shape));
    }
    Ok(())
}

fn indexed<T: Real>(sheet: &mut Sheet, [rows, table_rows, width, gap]: [usize; 4]) -> Outcome {
    let chosen = &[2, table_rows as i32, 0, -1, 6, i32::MAX, i32::MIN, 8][..rows];
    let on_device = DeviceBuffer::from_slice(sheet.dnn.stream(), chosen)?;
    let (stride, table_stride) = (width + gap, width + 3 * gap);
    let shape = IndexedRows::new(rows, table_rows, width);
    let shape = if gap > 0 { shape.stride(stride).table_stride(table_stride) } else { shape };
    let (list, table) =
        (sheet.input::<T>(rows * stride), sheet.input::<T>(table_rows * table_stride));
    let (mut gathered, mut scattered) = (vec![GUARD; list.len()], vec![GUARD; table.len()]);
    let (mut new_list, mut new_table) =
        (sheet.upload::<T>(&gathered)?, sheet.upload::<T>(&scattered)?);
    for [row, column] in indices([rows, width]) {
        let index = usize::try_from(chosen[row]).ok().filter(|&index| index < table_rows);
        let (here, there) =
            (row * stride + column, index.map(|index| index * table_stride + column));
        gathered[here] = there.map_or(0.0, |there| table[there]);
        there.into_iter().for_each(|there| scattered[there] = list[here]);
    }
    let (list, table) = (sheet.upload::<T>(&list)?, sheet.upload::<T>(&table)?);
    let outcome = sheet.dnn.gather(&shape, &mut new_list.view_mut(), &table.view(), &on_device);
    sheet.note(("gather", shape), (outcome, &new_list), &gathered, f64::MIN_POSITIVE)?;
    let outcome = sheet.dnn.scatter(&shape, &mut new_table.view_mut(), &list.view(), &on_device);
    sheet.note(("scatter", shape), (outcome, &new_table), &scattered, f64::MIN_POSITIVE)
}

fn handle(rig: &Rig) -> Outcome<DnnHandle> {
    needs_kernels()?;
    let mut dnn = DnnHandle::with_stream(&rig.a)?;
    dnn.set_ptx_cache(PtxCache::disabled());
    Ok(dnn)
}

fn no_length_offset_or_batch_size_compiles_anything() -> Outcome {
    let rig = Rig::new()?;
    let mut dnn = handle(&rig)?;
    let (x, mut y) =
        (DeviceBuffer::<f32>::zeroed(&rig.a, 1024)?, DeviceBuffer::zeroed(&rig.a, 1024)?);
    for (rows, function) in (1..20).zip(ACTIVATIONS.into_iter().cycle()) {
        let (width, place) = (rows + 1, rows..rows * (rows + 2));
        let (x, y) = (&x.slice(place.clone())?, &mut y.slice_mut(place)?);
        dnn.activation(function, y, x)?;
        dnn.gated(&Gated::new(function, rows, width), y, x, x)?;
        dnn.norm(&Norm::rms(rows, width), y, x, NormTerms::new())?;
        dnn.norm(&Norm::layer(width, rows), y, x, NormTerms::new())?;
        dnn.pool2d(
            &Pool2d::new(Pooling::Max, [rows, width, 1, 1], [1, 1]).layout(Layout::Nhwc),
            y,
            x,
        )?;
        dnn.cast(y, x, Scaling::none())?;
        assert_eq!((dnn.ptx_cache().stats().misses, dnn.cached_plans()), (4, 0));
    }
    Ok(())
}

/// Each step looks a token up, turns it by its position, and appends it to a cache.
fn a_step_is_captured_at_first_use_and_follows_its_positions() -> Outcome {
    let rig = Rig::new()?;
    let mut dnn = handle(&rig)?;
    let embeddings = DeviceBuffer::from_slice(&rig.b, &[4.0, 0.0, 0.0, 8.0_f32])?;
    let quarter_turn = DeviceBuffer::from_slice(&rig.b, &[std::f32::consts::FRAC_PI_2])?;
    let (mut step, mut cache) =
        (DeviceBuffer::zeroed(&rig.b, 2)?, DeviceBuffer::zeroed(&rig.b, 8)?);
    let graph = rig.a.capture(|stream| {
        let [mut x, mut y] = [DeviceBuffer::alloc(stream, 2)?, DeviceBuffer::alloc(stream, 2)?];
        let (mut whole, token, position) =
            (DeviceBuffer::<i8>::alloc(stream, 2)?, step.slice(..1)?, step.slice(1..)?);
        dnn.gather(&IndexedRows::new(1, 2, 2), &mut x, &embeddings, &token)?;
        dnn.norm(&Norm::rms(1, 2), &mut y, &x, NormTerms::new())?;
        dnn.gated(&Gated::new(Activation::Relu, 1, 2), &mut x, &y, &y)?;
        dnn.rotary(&Rotary::new(1, 1, 2), &mut x, &position, &quarter_turn)?;
        dnn.cast(&mut whole, &x, Scaling::none())?;
        Ok(dnn.scatter(&IndexedRows::new(1, 4, 2), &mut cache, &whole, &position)?)
    })?;
    let graph = graph.instantiate()?;
    drop(dnn);
    for token_and_position in [[0, 0], [0, 1], [1, 2], [1, 3], [1, 4]] {
        rig.b.copy(&mut step, &token_and_position[..])?;
        rig.c.replay(&graph)?;
    }
    assert_eq!(cache.to_vec()?, [2, 0, 0, 2, 0, -2, 2, 0]);
    Ok(())
}
