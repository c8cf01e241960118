//! The operations that run on the library's own kernels.

use anyhow::Result;
use cuda_safe::dnn::{Activation, DnnHandle, Norm, NormTerms, bf16};
use cuda_safe::prelude::*;

use super::{check_end, uniform};
use crate::row::{Contender, OURS};
use crate::torch::{Torch, seconds_per_call};
use crate::trial::{Figures, Trial, micros_per_call};

/// Ours, at one length again and again.
pub(super) const SEEN: Contender = Contender { name: "seen", ..OURS };
pub(super) const SEEN_AGAIN: Contender = Contender { name: "seen_again", ..OURS };

pub(super) fn rms_norm(trial: &Trial) -> Result<Figures> {
    const ROWS: usize = 16_384;
    const WIDTH: usize = 4096;
    const CALLS: u32 = 50;
    let sizes = [format!("--rows={ROWS}"), format!("--width={WIDTH}"), format!("--calls={CALLS}")];
    let mut torch = Torch::start(&["rms_norm", &sizes[0], &sizes[1], &sizes[2]])?;
    let mut dnn = DnnHandle::new(trial.context)?;
    let stream = dnn.stream().clone();
    let [x, weight] = [ROWS * WIDTH, WIDTH].map(|len| uniform(len, bf16::from_f32));
    let last = x[x.len() - WIDTH..].iter().map(|x| x.to_f64());
    let root = (last.clone().map(|x| x * x).sum::<f64>() / WIDTH as f64 + 1e-5).sqrt();
    let expected = Vec::from_iter(last.zip(&weight).map(|(x, weight)| x / root * weight.to_f64()));
    let (x, weight) =
        (DeviceBuffer::from_slice(&stream, &x)?, DeviceBuffer::from_slice(&stream, &weight)?);
    let mut y = DeviceBuffer::alloc(&stream, x.len())?;

    trial.measure(|who| {
        if who != OURS {
            return torch.turn();
        }
        stream.fill(&mut y, bf16::NAN)?;
        let seconds = seconds_per_call(&stream, CALLS, || {
            Ok(dnn.norm(&Norm::rms(ROWS, WIDTH), &mut y, &x, NormTerms::new().weight(&weight))?)
        })?;
        check_end(&stream, &y, &expected)?;
        Ok((2 * size_of::<bf16>() * ROWS * WIDTH) as f64 / seconds / 1e9)
    })
}

pub(super) fn activation_lengths(trial: &Trial) -> Result<Figures> {
    /// More lengths than the longest trial has calls.
    const MOST: usize = 1 << 23;
    const CHECKED: usize = 1024;
    let mut dnn = DnnHandle::new(trial.context)?;
    let (stream, values, mut len) = (dnn.stream().clone(), uniform(MOST, bf16::from_f32), CHECKED);
    let (x, mut y) =
        (DeviceBuffer::from_slice(&stream, &values)?, DeviceBuffer::alloc(&stream, MOST)?);

    trial.measure(|who| {
        stream.fill(&mut y, bf16::NAN)?;
        let micros = micros_per_call(200, || {
            len += usize::from(who == OURS);
            dnn.activation(Activation::Silu, &mut y.slice_mut(..len)?, &x.slice(..len)?)
        })?;
        let last = values[len - CHECKED..len].iter().map(|x| x.to_f64());
        check_end(
            &stream,
            &y.slice(..len)?,
            &Vec::from_iter(last.map(|x| x / (1.0 + (-x).exp()))),
        )?;
        Ok(micros)
    })
}
