//! Holding the logits against those that `sample.py` got from transformers.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use cuda_safe::prelude::*;
use safetensors::SafeTensors;

use crate::Engine;

/// Our greatest error may be this many times that of transformers in `bf16`.
const FACTOR: f32 = 1.5;
const TIMED_STEPS: usize = 64;

/// Decodes the sample's tokens in the last slot, with other sequences in the rest, and fails unless
/// the logits are near enough. It then times further steps, and gives a line about both.
pub fn check(engine: &mut Engine, sample: &Path) -> Result<String> {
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
        engine.join(slot, &ids[..=len], steps + TIMED_STEPS, 0)?;
    }
    let mut ours = 0.0;
    for (&token, wanted) in decoded.iter().zip(logits.chunks(vocabulary)) {
        engine.feed(last, token).and_then(|()| engine.step())?;
        let got = engine.slots.logits.slice(last * vocabulary..)?.to_vec()?;
        // In this order a NaN is the greatest.
        let errors = got.iter().zip(wanted).map(|(got, wanted)| (got - wanted).abs());
        ours = errors.chain([ours]).max_by(f32::total_cmp).unwrap_or(ours);
        let picked = engine.slots.tokens.to_vec()?[last] as usize;
        ensure!(
            got.iter().all(|other| *other <= got[picked]),
            "token {picked} is not the likeliest"
        );
    }
    let errors = format!(
        "over {steps} positions our greatest error is {ours:.4}, and transformers' in bf16 {theirs:.4}"
    );
    ensure!(ours <= FACTOR * theirs, "{errors}");

    let start = Instant::now();
    (0..TIMED_STEPS).try_for_each(|_| engine.step())?;
    engine.stream().synchronize()?;
    let each = start.elapsed() / TIMED_STEPS as u32;
    (0..=last).try_for_each(|slot| engine.leave(slot))?;
    Ok(format!("{errors}; a step from position {} takes {each:.3?}", ids.len()))
}
