//! A model's shape, from its `config.json`, and one rank's share of it.

use std::f64::consts::TAU;
use std::ops::Range;

use anyhow::{Context as _, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

/// The decoding kernels take their inputs this many at a time.
pub(crate) const CHUNK: usize = 64;

/// The shape of a model of the Llama architecture.
#[derive(Clone, Deserialize)]
pub struct Config {
    pub(crate) hidden_size: usize,
    pub(crate) intermediate_size: usize,
    pub(crate) num_hidden_layers: usize,
    pub(crate) num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    pub(crate) vocab_size: usize,
    pub(crate) max_position_embeddings: usize,
    pub(crate) rms_norm_eps: f32,
    #[serde(default)]
    pub(crate) tie_word_embeddings: bool,
    rope_theta: Option<f64>,
    rope_scaling: Option<Rope>,
    /// Newer files have this in place of the last two.
    rope_parameters: Option<Rope>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f64>,
    factor: f64,
    low_freq_factor: f64,
    high_freq_factor: f64,
    original_max_position_embeddings: f64,
}

/// The heads and the inner channels that one rank computes.
#[derive(Clone)]
pub struct Share {
    pub(crate) key_heads: Range<usize>,
    pub(crate) heads: Range<usize>,
    pub(crate) inner: Range<usize>,
    /// The most heads of keys that any rank has.
    pub(crate) most_key_heads: usize,
}

impl Config {
    /// Takes the text of `config.json`, and refuses a model that this program can't run.
    pub fn parse(text: &str) -> Result<Self> {
        let json: Value = serde_json::from_str(text).context("reading `config.json`")?;
        let kind = &json["model_type"];
        ensure!(kind == "llama", "the model's type is {kind}, and only \"llama\" is supported");
        let usual = [
            ("hidden_act", "silu".into()),
            ("attention_bias", false.into()),
            ("mlp_bias", false.into()),
            ("quantization_config", Value::Null),
        ];
        for (key, usual) in usual {
            let value = &json[key];
            ensure!(
                value.is_null() || *value == usual,
                "`{key}` is {value}, which is not supported"
            );
        }
        let config = Self::deserialize(json).context("reading `config.json`")?;
        let (heads, key_heads) = (config.num_attention_heads, config.key_heads());
        ensure!(
            heads > 0 && heads.is_multiple_of(key_heads),
            "{heads} heads can't share {key_heads} of keys"
        );
        let size = config.head_size();
        ensure!(size == 64 || size == 128, "heads of {size} are not supported, only of 64 or 128");
        for width in [config.hidden_size, config.intermediate_size] {
            ensure!(
                width > 0 && width.is_multiple_of(CHUNK),
                "a width of {width} is no multiple of {CHUNK}"
            );
        }
        config.frequencies().map(|_| config)
    }

    pub(crate) fn key_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub(crate) fn head_size(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    /// The angle by which each pair of a head turns from one position to the next.
    pub(crate) fn frequencies(&self) -> Result<Vec<f32>> {
        let rope = self.rope_parameters.clone().or(self.rope_scaling.clone()).unwrap_or_default();
        let (base, pairs) =
            (rope.rope_theta.or(self.rope_theta).unwrap_or(1e4), self.head_size() / 2);
        let frequency = |pair| {
            let plain = base.powf(-(pair as f64) / pairs as f64);
            // The share of it that is kept. The rest is slowed down.
            let kept = match rope.rope_type.as_deref().or(rope.r#type.as_deref()) {
                None | Some("default") => return Ok(plain as f32),
                Some("linear") => 0.0,
                Some("llama3") => {
                    let turns = rope.original_max_position_embeddings * plain / TAU;
                    let (low, high) = (rope.low_freq_factor, rope.high_freq_factor);
                    ((turns - low) / (high - low)).clamp(0.0, 1.0)
                }
                Some(other) => bail!("RoPE scaling of the type `{other}` is not supported"),
            };
            let scaled = plain * (kept + (1.0 - kept) / rope.factor);
            ensure!(scaled.is_finite(), "the RoPE scaling lacks a factor");
            Ok(scaled as f32)
        };
        (0..pairs).map(frequency).collect()
    }

    /// The part of each layer that `rank` of `ranks` has. The parts may differ in size.
    pub fn share(&self, rank: usize, ranks: usize) -> Result<Share> {
        let (key_heads, chunks) = (self.key_heads(), self.intermediate_size / CHUNK);
        let most = key_heads.min(chunks);
        ensure!(ranks <= most, "this model can be split over {most} ranks, not {ranks}");
        let part = |count, unit| count * rank / ranks * unit..count * (rank + 1) / ranks * unit;
        Ok(Share {
            key_heads: part(key_heads, 1),
            heads: part(key_heads, self.num_attention_heads / key_heads),
            inner: part(chunks, CHUNK),
            most_key_heads: key_heads.div_ceil(ranks),
        })
    }
}
