//! Holding the logits against those that `sample.py` got from transformers.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use cuda_safe::prelude::*;
use safetensors::SafeTensors;

use crate::Engine;

/// Our greatest error may be this many times that of transformers in `bf16`.
const FACTOR: f32 = 1.5;

/// Decodes the sample's tokens in the last slot, with other sequences in the rest, and fails unless
/// the logits are near enough, and the tokens are those that the `temperature` makes likely.
pub fn check(engine: &mut Engine, sample: &Path, temperature: f32) -> Result<String> {
    let bytes = std::fs::read(sample).with_context(|| format!("reading {}", sample.display()))?;
    let file = SafeTensors::deserialize(&bytes)?;
    let words = |name| {
        anyhow::Ok(file.tensor(name)?.data().as_chunks().0.iter().copied().map(u32::from_le_bytes))
    };
    let (ids, logits): (Vec<_>, Vec<_>) =
        (words("ids")?.collect(), words("logits")?.map(f32::from_bits).collect());
    let theirs = f32::from_bits(words("bf16_error")?.next().context("the sample has no error")?);
    let (vocabulary, last) = (engine.weights.config.vocab_size, engine.slots.tokens.len() - 1);
    let steps = logits.len() / vocabulary;
    ensure!(
        logits.len().is_multiple_of(vocabulary) && (1..=ids.len()).contains(&steps),
        "the sample is another model's"
    );

    let (earlier, decoded) = ids.split_at(ids.len() - steps);
    for slot in 0..=last {
        let len = if slot == last { earlier.len() } else { slot.min(earlier.len()) };
        engine.join(slot, &ids[..=len], steps, 0)?;
    }
    let (mut ours, mut excess, mut variance) = (0.0, 0.0, 0.0);
    for (&token, wanted) in decoded.iter().zip(logits.chunks(vocabulary)) {
        engine.feed(last, token).and_then(|()| engine.step())?;
        let got = engine.logits(last)?;
        // In this order a NaN is the greatest.
        let errors = got.iter().zip(wanted).map(|(got, wanted)| (got - wanted).abs());
        ours = errors.chain([ours]).max_by(f32::total_cmp).unwrap_or(ours);
        let picked = engine.slots.tokens.to_vec()?[last] as usize;
        let (mean, spread) = moments(&got, temperature.into());
        (excess, variance) = (excess + f64::from(got[picked]) - mean, variance + spread);
    }
    let errors = format!(
        "over {steps} positions our greatest error is {ours:.4}, and transformers' in bf16 {theirs:.4}"
    );
    ensure!(ours <= FACTOR * theirs, "{errors}");
    ensure!(
        excess * excess <= 16.0 * variance,
        "the picked logits are {excess:.2} from their expected sum, whose variance is {variance:.2}"
    );
    Ok(errors)
}

/// The mean and the variance of a logit that is sampled at this temperature.
fn moments(logits: &[f32], temperature: f64) -> (f64, f64) {
    let top = f64::from(logits.iter().copied().fold(f32::MIN, f32::max));
    let mut sums = [0.0; 3];
    for below in logits.iter().map(|&logit| f64::from(logit) - top) {
        let weight = if below == 0.0 { 1.0 } else { (below / temperature).exp() };
        sums = [sums[0] + weight, sums[1] + weight * below, sums[2] + weight * below * below];
    }
    let mean = sums[1] / sums[0];
    (top + mean, sums[2] / sums[0] - mean * mean)
}
