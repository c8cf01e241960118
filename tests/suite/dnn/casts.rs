//! Casts against the host's rounding, to the bit.

use std::any::type_name;

use cuda_safe::dnn::{CastElement, DnnHandle, F8E4M3, F8E5M2, Scaling, bf16, f16};
use cuda_safe::prelude::*;

use super::needs_kernels;
use super::sheet::Sheet;
use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(casts_agree_with_f64).alone(),
        case!(wide_values_just_past_a_tie_are_rounded_once).alone(),
    ]
}

pub trait Number: CastElement + Into<f64> {
    fn nearest(value: f64) -> Self;
}

macro_rules! numbers {
    ($($type:ty: $nearest:expr;)*) => {$(
        impl Number for $type {
            fn nearest(value: f64) -> Self {
                $nearest(value)
            }
        }
    )*};
}

numbers! {
    f16: f16::from_f64;
    bf16: bf16::from_f64;
    f32: |value| value as f32;
    f64: f64::from;
    F8E4M3: F8E4M3::from_f64;
    F8E5M2: F8E5M2::from_f64;
    i8: |value: f64| value.round_ties_even() as i8;
    i32: |value: f64| value.round_ties_even() as i32;
}

fn casts_agree_with_f64() -> Outcome {
    needs_kernels()?;
    let dnn = &mut Sheet::new()?.dnn;
    check::<F8E4M3, f32>(dnn)?;
    check::<F8E5M2, f16>(dnn)?;
    check::<i8, bf16>(dnn)?;
    check::<i32, f16>(dnn)?;
    check::<bf16, f32>(dnn)?;
    check::<f16, F8E5M2>(dnn)?;
    check::<f32, F8E4M3>(dnn)?;
    check::<f32, i32>(dnn)?;
    check::<f16, f64>(dnn)?;
    check::<f64, i8>(dnn)
}

fn wide_values_just_past_a_tie_are_rounded_once() -> Outcome {
    fn cast<To: Number, From: Number>(dnn: &mut DnnHandle, value: From) -> Outcome<f64> {
        let (x, mut y) = (
            DeviceBuffer::from_slice(dnn.stream(), &[value])?,
            DeviceBuffer::<To>::alloc(dnn.stream(), 1)?,
        );
        dnn.cast(&mut y, &x, Scaling::none())?;
        Ok(y.to_vec()?[0].into())
    }
    needs_kernels()?;
    needs_gpu("the kernel's own rounding")?;
    let (dnn, power) = (&mut Sheet::new()?.dnn, |exponent| 2_f64.powi(exponent));
    assert_eq!(cast::<i8, f64>(dnn, 0.5 + power(-30))?, 1.0);
    assert_eq!(cast::<bf16, i32>(dnn, (1 << 24) + (1 << 16) + 1)?, power(24) + power(17));
    assert_eq!(cast::<f16, f64>(dnn, -1.0 - power(-11) - power(-40))?, -1.0 - power(-10));
    Ok(())
}

/// The values are every `f16`, so they have each tie, limit and special value of the narrower types.
/// Each times its scale is exact in `f32`, so there is one rounding.
fn check<To: Number, From: Number>(dnn: &mut DnnHandle) -> Outcome {
    const GUARDS: usize = 64;
    let values =
        Vec::from_iter((0..=u16::MAX).map(|bits| From::nearest(f16::from_bits(bits).into())));
    let (stream, guard) = (dnn.stream().clone(), To::nearest(96.0));
    let x = DeviceBuffer::from_slice(&stream, &values)?;
    // Each has the input's elements, the output's offset, the scales, and whether they divide.
    for (range, offset, scales, divides) in [
        (0..65_536, 0, None, false),
        (0..65_535, 0, Some(&[0.75][..]), false),
        (0..65_536, 0, Some(&[0.5, 4.0, -1.0, 256.0]), true),
        (15_001..18_004, 1, Some(&[3.0, 0.125, 1.0]), false),
        (0..0, 0, Some(&[]), true),
    ] {
        let (len, start) = (range.len(), GUARDS + offset);
        let mut expected = vec![guard; start + len + GUARDS];
        let mut y = DeviceBuffer::from_slice(&stream, &expected)?;
        for (index, &value) in values[range.clone()].iter().enumerate() {
            let scale =
                scales.map_or(1.0, |scales: &[f32]| scales[index / (len / scales.len())].into());
            expected[start + index] =
                To::nearest(if divides { value.into() / scale } else { value.into() * scale });
        }
        let on_device = DeviceBuffer::from_slice(&stream, scales.unwrap_or_default())?;
        let scaling = match (scales, divides) {
            (None, _) => Scaling::none(),
            (_, false) => Scaling::multiply(&on_device),
            (_, true) => Scaling::divide(&on_device),
        };
        dnn.cast(&mut y.slice_mut(start..start + len)?, &x.slice(range)?, scaling)?;
        for (index, (got, wanted)) in y.to_vec()?.into_iter().zip(expected).enumerate() {
            let [got, wanted]: [f64; 2] = [got.into(), wanted.into()];
            assert!(
                got.to_bits() == wanted.to_bits() || got.is_nan() && wanted.is_nan(),
                "{} to {} with {scales:?}: element {index} is {got}, not {wanted}",
                type_name::<From>(),
                type_name::<To>()
            );
        }
    }
    Ok(())
}
