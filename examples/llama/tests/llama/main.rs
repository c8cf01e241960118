//! The program on the simulator, which runs no kernel: `--check` on a GPU is the test of those.
//! Serving needs NVRTC, and SmolLM2 is downloaded.

mod hub;
mod loading;
mod serving;

use std::path::Path;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{fs, iter};

use anyhow::Result;
use cuda_safe::dnn::DnnHandle;
use cuda_safe::prelude::*;
use llama::{Config, Files, Shards, Weights};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

/// The simulator is one for the whole process, so the tests take turns.
fn simulator() -> MutexGuard<'static, ()> {
    static INSTALL: Once = Once::new();
    static TURN: Mutex<()> = Mutex::new(());
    INSTALL.call_once(|| cuda_safe_sim::Simulator::new().install());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

const VOCABULARY: usize = 50;

fn tiny_config() -> Value {
    json!({
        "model_type": "llama", "hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 1,
        "num_attention_heads": 192, "num_key_value_heads": 192, "head_dim": 128, "vocab_size": VOCABULARY,
        "max_position_embeddings": 100, "rms_norm_eps": 1e-5, "tie_word_embeddings": true,
    })
}

/// Saves zeros of that shape, whose cache takes 96 KiB for each token, in two files.
fn save_tiny(folder: &Path) -> Result<()> {
    let (heads, layer) = (192 * 128, |part: &str| format!("model.layers.0.{part}.weight"));
    let attention =
        ["q", "k", "v"].map(|part| (layer(&format!("self_attn.{part}_proj")), vec![heads, 64]));
    let attention =
        attention.into_iter().chain([(layer("self_attn.o_proj"), vec![64, heads])]).collect();
    let rest = vec![
        (layer("mlp.gate_proj"), vec![192, 64]),
        (layer("mlp.up_proj"), vec![192, 64]),
        (layer("mlp.down_proj"), vec![64, 192]),
        (layer("input_layernorm"), vec![64]),
        (layer("post_attention_layernorm"), vec![64]),
        ("model.norm.weight".into(), vec![64]),
        ("model.embed_tokens.weight".into(), vec![VOCABULARY, 64]),
    ];
    let (zeros, mut map) = (vec![0; 2 * heads * 64], json!({}));
    for (file, tensors) in iter::zip(["1.safetensors", "2.safetensors"], [attention, rest]) {
        let tensors = tensors.into_iter().map(|(name, shape): (String, Vec<usize>)| {
            let bytes = &zeros[..2 * shape.iter().product::<usize>()];
            map[&name] = file.into();
            (name, TensorView::new(Dtype::BF16, shape, bytes).unwrap())
        });
        safetensors::serialize_to_file(tensors, None, &folder.join(file))?;
    }
    fs::write(
        folder.join("model.safetensors.index.json"),
        json!({ "weight_map": map }).to_string(),
    )?;
    Ok(fs::write(folder.join("config.json"), tiny_config().to_string())?)
}

fn load(files: &Files, (rank, ranks): (usize, usize)) -> Result<(DnnHandle, Weights)> {
    let (mut dnn, config) = (
        DnnHandle::new(&Context::primary(&Device::get(0)?)?)?,
        Config::parse(&files.text("config.json")?)?,
    );
    let share = config.share(rank, ranks)?;
    let (stream, shards) = (dnn.stream().clone(), Shards::open(files)?);
    let weights = Weights::load(&stream, config, share, |wanted| shards.read(&mut dnn, wanted))?;
    Ok((dnn, weights))
}

#[track_caller]
fn fails<T>(outcome: Result<T>, words: &str) {
    let message = format!("{:#}", outcome.err().expect("it worked"));
    assert!(message.contains(words), "{words:?} is not in: {message}");
}
