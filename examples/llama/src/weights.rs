//! One rank's weights, as the kernels want them.

use std::ops::Range;

use anyhow::Result;
use cuda_safe::dnn::bf16;
use cuda_safe::prelude::*;
use indicatif::{ProgressBar, ProgressIterator};

use crate::{Config, Share};

pub(crate) type Matrix = DeviceBuffer<bf16>;

/// A model on the GPU, in `bf16`. Each matrix has a row for each of its outputs.
pub struct Weights {
    pub(crate) config: Config,
    pub(crate) share: Share,
    /// A row for each token.
    pub embeddings: Matrix,
    pub(crate) layers: Vec<Layer>,
    pub(crate) last_gains: Matrix,
    /// Without it, the embeddings give the logits.
    pub(crate) head: Option<Matrix>,
}

pub(crate) struct Layer {
    pub attention_gains: Matrix,
    /// The rows of the queries, the keys and the values.
    pub qkv: Matrix,
    pub mix: Matrix,
    pub mlp_gains: Matrix,
    /// The rows of the gate, and then those of what it gates.
    pub gate_up: Matrix,
    pub down: Matrix,
}

/// Some consecutive elements of a tensor, and the place for them.
pub struct Wanted<'a> {
    /// It has room for just those elements.
    pub to: ViewMut<'a, bf16>,
    /// The tensor's name on the Hub.
    pub name: &'a str,
    /// The shape that the whole tensor must have.
    pub shape: &'a [usize],
    /// The index of the first element.
    pub first: usize,
}

impl Weights {
    /// Has `read` fill in a rank's share of each tensor, with a progress bar.
    pub fn load(
        stream: &Stream,
        config: Config,
        share: Share,
        read: impl FnMut(Wanted) -> Result<()>,
    ) -> Result<Self> {
        let mut loader = Loader { stream, read };
        let (width, inner, size) =
            (config.hidden_size, config.intermediate_size, config.head_size());
        let of_heads = |heads: &Range<usize>| heads.start * size..heads.end * size;
        let queries = (config.num_attention_heads * size, of_heads(&share.heads));
        let (keys, inner) =
            ((config.key_heads() * size, of_heads(&share.key_heads)), (inner, share.inner.clone()));
        let (tokens, hidden) = ((config.vocab_size, 0..config.vocab_size), (width, 0..width));

        let layer = |number| {
            let name = |part| format!("model.layers.{number}.{part}");
            let qkv = [
                ("self_attn.q_proj", &queries),
                ("self_attn.k_proj", &keys),
                ("self_attn.v_proj", &keys),
            ];
            let gate_up = ["mlp.gate_proj", "mlp.up_proj"].map(|part| (name(part), &inner));
            Ok(Layer {
                attention_gains: loader.gains(&name("input_layernorm"), width)?,
                qkv: loader.stack(&qkv.map(|(part, rows)| (name(part), rows)), &hidden)?,
                mix: loader.stack(&[(name("self_attn.o_proj"), &hidden)], &queries)?,
                mlp_gains: loader.gains(&name("post_attention_layernorm"), width)?,
                gate_up: loader.stack(&gate_up, &hidden)?,
                down: loader.stack(&[(name("mlp.down_proj"), &hidden)], &inner)?,
            })
        };
        let bar = ProgressBar::new(config.num_hidden_layers as u64);
        let layers =
            (0..config.num_hidden_layers).progress_with(bar).map(layer).collect::<Result<_>>()?;
        let mut table = |name: &str| loader.stack(&[(name.into(), &tokens)], &hidden);
        let embeddings = table("model.embed_tokens")?;
        let head = (!config.tie_word_embeddings).then(|| table("lm_head")).transpose()?;
        Ok(Self {
            last_gains: loader.gains("model.norm", width)?,
            config,
            share,
            embeddings,
            layers,
            head,
        })
    }

    /// The elements that this rank has of each token's queries, and of its keys.
    pub(crate) fn widths(&self) -> [usize; 2] {
        [&self.share.heads, &self.share.key_heads]
            .map(|heads| heads.len() * self.config.head_size())
    }

    /// A cache has this many elements for each token: its keys and its values, layer by layer.
    pub(crate) fn cache_width(&self) -> usize {
        self.layers.len() * 2 * self.widths()[1]
    }
}

/// The length of a tensor's axis, and the part of it that is wanted.
type Axis = (usize, Range<usize>);

struct Loader<'a, F> {
    stream: &'a Stream,
    read: F,
}

impl<F: FnMut(Wanted) -> Result<()>> Loader<'_, F> {
    fn gains(&mut self, name: &str, width: usize) -> Result<Matrix> {
        let (mut gains, name) = (Matrix::alloc(self.stream, width)?, &format!("{name}.weight"));
        (self.read)(Wanted { to: gains.as_view_mut(), name, shape: &[width], first: 0 })?;
        Ok(gains)
    }

    /// Some rows of each of these tensors, one after another, and of those some columns.
    fn stack(&mut self, parts: &[(String, &Axis)], (width, columns): &Axis) -> Result<Matrix> {
        let (stream, height) =
            (self.stream, parts.iter().map(|(_, rows)| rows.1.len()).sum::<usize>());
        let (mut all, mut at) = (Matrix::alloc(stream, height * width)?, 0);
        for (name, (total, rows)) in parts {
            let (to, name) =
                (all.slice_mut(at..at + rows.len() * width)?, &format!("{name}.weight"));
            at += to.len();
            (self.read)(Wanted { to, name, shape: &[*total, *width], first: rows.start * width })?;
        }
        if columns.len() == *width {
            return Ok(all);
        }
        let (mut part, size) =
            (Matrix::alloc(stream, height * columns.len())?, (columns.len(), height));
        stream.copy_2d(&mut part, columns.len(), &all.slice(columns.start..)?, *width, size)?;
        Ok(part)
    }
}
