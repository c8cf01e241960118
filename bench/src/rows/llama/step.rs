//! A token from the example's server, beside PyTorch's compiled decoder with the same weights.

use std::fs;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use cuda_safe::dnn::{DnnHandle, bf16};
use cuda_safe::prelude::*;
use llama::{Config, Engine, Event, Request, Server, Settings, Wanted, Weights};

use super::noise;
use crate::data::GIB;
use crate::row::OURS;
use crate::torch::{Torch, seconds_per_call};
use crate::trial::{Figures, Trial};

const POSITION: usize = 512;
/// Our timed steps lie evenly about that position.
const STEPS: usize = 32;
const VOCABULARY: u32 = 128_256;
/// The matrices go round and round this many values. It is a prime, so that their rows differ.
const NOISE: usize = 16_777_259;

pub fn run(trial: &Trial, [width, inner, layers]: [usize; 3], is_tied: bool) -> Result<Figures> {
    let config = format!(
        r#"{{"model_type": "llama", "hidden_size": {width}, "intermediate_size": {inner},
        "num_hidden_layers": {layers}, "num_attention_heads": 32, "num_key_value_heads": 8,
        "vocab_size": {VOCABULARY}, "tie_word_embeddings": {is_tied},
        "max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "rope_theta": 5e5}}"#
    );
    let (folder, noise) = (tempfile::tempdir()?, noise(NOISE));
    let ids = Vec::from_iter((0..=POSITION).map(|_| fastrand::u32(..VOCABULARY)));
    fs::write(folder.path().join("config.json"), &config)?;
    fs::write(folder.path().join("noise"), bytemuck::cast_slice(&noise))?;
    fs::write(folder.path().join("ids"), bytemuck::cast_slice(&ids))?;
    let arguments =
        [folder.path().to_str().context("the temporary folder's name")?, &STEPS.to_string()];
    let mut torch = Torch::start_script(include_str!("../../../llama.py"), &arguments)?;
    let theirs = bytemuck::pod_collect_to_vec(&fs::read(folder.path().join("logits"))?);

    let (mut engine, bytes) = engine(trial, &config, &noise)?;
    answer(&mut engine, &ids, 1)?;
    let error = distance(&engine.logits(0)?, &theirs);
    ensure!(error < 0.15, "wrong result: the logits are {error:.3} from PyTorch's");
    let mut decode = || answer(&mut engine, &ids[..=POSITION - STEPS / 2], STEPS + 1);
    let (expected, _) = decode()?;
    let figures = trial.measure(|who| {
        if who != OURS {
            return Ok(torch.turn()? * 1e3);
        }
        let (tokens, seconds) = decode()?;
        ensure!(tokens == expected, "wrong result: the tokens differ between turns");
        Ok(seconds * 1e3 / STEPS as f64)
    })?;

    // A step reads one row of embeddings that aren't tied.
    let read = bytes - if is_tied { 0 } else { 2 * VOCABULARY as usize * width };
    let (ours, copy) = (read as f64 / figures.median(OURS) / 1e6, copy_rate(engine.stream())?);
    eprintln!(
        "{} reads weights at {ours:.0} GB/s, {:.2} of a copy's {copy:.0}; its logits are {error:.3} from PyTorch's",
        trial.row.name,
        ours / copy
    );
    Ok(figures)
}

/// A model whose gains are ones and whose matrices are the noise, and the bytes of those.
fn engine(trial: &Trial, config: &str, noise: &[bf16]) -> Result<(Engine, usize)> {
    let (dnn, config) = (DnnHandle::new(trial.context)?, Config::parse(config)?);
    let (stream, share, mut used) = (dnn.stream(), config.share(0, 1)?, 0);
    let noise = DeviceBuffer::from_slice(stream, &noise.repeat(2))?;
    let weights = Weights::load(stream, config, share, |Wanted { mut to, shape, .. }| {
        if shape.len() == 1 {
            return Ok(stream.fill(&mut to, bf16::ONE)?);
        }
        for mut piece in to.chunks_mut(NOISE)? {
            let from = noise.slice(used % NOISE..used % NOISE + piece.len())?;
            stream.copy(&mut piece, &from)?;
            used += from.len();
        }
        Ok(())
    })?;
    let settings = Settings { batch: 1, budget: GIB, temperature: 0.0 };
    Ok((Engine::new(dnn, weights, settings, None)?, 2 * used))
}

/// The events of one request, and the seconds from the first to the last.
fn answer(engine: &mut Engine, prompt: &[u32], most_tokens: usize) -> Result<(Vec<Event>, f64)> {
    let (mut events, mut times) = (Vec::new(), Vec::new());
    let request = Request { id: 0, prompt: prompt.into(), most_tokens, seed: 0 };
    Server { engine, ends: &[] }.run(&[request], |event| {
        times.push(Instant::now());
        events.push(event);
        Ok(())
    })?;
    Ok((events, (times[most_tokens - 1] - times[0]).as_secs_f64()))
}

/// Relative to `expected`. Logits that have nothing to do with each other are 1.4 apart.
fn distance(got: &[f32], expected: &[f32]) -> f32 {
    let squares: f32 = got.iter().zip(expected).map(|(got, it)| (got - it).powi(2)).sum();
    (squares / expected.iter().map(|it| it * it).sum::<f32>()).sqrt()
}

/// The GB/s of a copy on the device, read and written.
fn copy_rate(stream: &Stream) -> Result<f64> {
    let from = DeviceBuffer::from_slice(stream, &crate::data::random(GIB))?;
    let mut to = DeviceBuffer::alloc(stream, from.len())?;
    let seconds = seconds_per_call(stream, 20, || Ok(stream.copy(&mut to, &from)?))?;
    Ok(2.0 * GIB as f64 / seconds / 1e9)
}
