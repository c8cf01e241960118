//! One rank's weights, from safetensors files to the GPU.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::ops::Range;

use anyhow::{Context as _, Result, bail, ensure};
use cuda_safe::dnn::{CastElement, DnnHandle, Scaling, bf16, f16};
use cuda_safe::prelude::*;
use indicatif::{ProgressBar, ProgressIterator};
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde::Deserialize;

use crate::{Config, Files, Share};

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

impl Weights {
    /// Downloads the files that aren't here yet, and reads their headers.
    pub fn fetch(files: &Files) -> Result<()> {
        Shard::all(files).map(drop)
    }

    /// Uploads a rank's share of the files, with a progress bar.
    pub fn load(dnn: &mut DnnHandle, files: &Files, config: Config, share: Share) -> Result<Self> {
        let mut loader = Loader { shards: Shard::all(files)?, dnn };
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

struct Shard {
    file: File,
    tensors: Metadata,
    /// Where the tensors' bytes start.
    start: u64,
}

impl Shard {
    fn all(files: &Files) -> Result<Vec<Self>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }
        let names: BTreeSet<_> = match files.has("model.safetensors.index.json") {
            true => files
                .json::<Index>("model.safetensors.index.json")?
                .weight_map
                .into_values()
                .collect(),
            false => ["model.safetensors".into()].into(),
        };
        let open = |name: &String| {
            Self::new(File::open(files.path(name)?)?).with_context(|| format!("reading `{name}`"))
        };
        names.iter().map(open).collect()
    }

    fn new(mut file: File) -> Result<Self> {
        let mut size = [0; 8];
        file.read_exact(&mut size)?;
        let size = u64::from_le_bytes(size);
        ensure!(size < file.metadata()?.len(), "it is cut short, or is a pointer of Git LFS");
        let tensors = serde_json::from_reader(std::io::BufReader::new((&file).take(size)))?;
        Ok(Self { file, tensors, start: 8 + size })
    }
}

/// The length of a tensor's axis, and the part of it that is wanted.
type Axis = (usize, Range<usize>);

struct Loader<'a> {
    shards: Vec<Shard>,
    dnn: &'a mut DnnHandle,
}

impl Loader<'_> {
    fn gains(&mut self, name: &str, width: usize) -> Result<Matrix> {
        let mut gains = DeviceBuffer::alloc(self.dnn.stream(), width)?;
        self.read(gains.as_view_mut(), name, &[width], 0).map(|()| gains)
    }

    /// Some rows of each of these tensors, one after another, and of those some columns.
    fn stack(&mut self, parts: &[(String, &Axis)], (width, columns): &Axis) -> Result<Matrix> {
        let (stream, height) = (
            self.dnn.stream().clone(),
            parts.iter().map(|(_, (_, rows))| rows.len()).sum::<usize>(),
        );
        let (mut all, mut at) = (DeviceBuffer::alloc(&stream, height * width)?, 0);
        for (name, (total, rows)) in parts {
            let to = all.slice_mut(at..at + rows.len() * width)?;
            at += to.len();
            self.read(to, name, &[*total, *width], rows.start * width)?;
        }
        if columns.len() == *width {
            return Ok(all);
        }
        let (mut part, size) =
            (DeviceBuffer::alloc(&stream, height * columns.len())?, (columns.len(), height));
        stream.copy_2d(&mut part, columns.len(), &all.slice(columns.start..)?, *width, size)?;
        Ok(part)
    }

    /// Fills `to` from a tensor's elements, starting with the `first`.
    fn read(
        &mut self,
        mut to: ViewMut<bf16>,
        name: &str,
        shape: &[usize],
        first: usize,
    ) -> Result<()> {
        let name = format!("{name}.weight");
        let found = self.shards.iter().find_map(|shard| Some((shard, shard.tensors.info(&name)?)));
        let (shard, info) = found.with_context(|| format!("the model has no tensor `{name}`"))?;
        ensure!(
            info.shape == shape,
            "`{name}` is {:?}, and `config.json` makes it {shape:?}",
            info.shape
        );
        let offset = shard.start + (info.data_offsets.0 + first * info.dtype.bitsize() / 8) as u64;
        let loaded = match info.dtype {
            Dtype::BF16 => self
                .dnn
                .stream()
                .upload_file(&mut to, &shard.file, offset, |_, _| ())
                .map_err(Into::into),
            Dtype::F16 => convert::<f16>(self.dnn, to, &shard.file, offset),
            Dtype::F32 => convert::<f32>(self.dnn, to, &shard.file, offset),
            other => bail!("`{name}` is {other:?}, not BF16, F16 or F32"),
        };
        loaded.with_context(|| format!("loading `{name}`"))
    }
}

fn convert<T: CastElement>(
    dnn: &mut DnnHandle,
    mut to: ViewMut<bf16>,
    file: &File,
    offset: u64,
) -> Result<()> {
    let mut stored = DeviceBuffer::<T>::alloc(dnn.stream(), to.len())?;
    dnn.stream().upload_file(&mut stored, file, offset, |_, _| ())?;
    Ok(dnn.cast(&mut to, &stored, Scaling::none())?)
}
