//! BERT's encoder in `f16`, and the mean of its outputs.

use std::path::Path;

use cuda_safe::dnn::{
    Activation, Attention, DnnHandle, DnnResult, Epilogue, Gemm, IndexedRows, Norm, NormTerms,
    Sequences, f16,
};
use cuda_safe::prelude::*;
use serde::Deserialize;

use crate::tensors::{Outcome, Tensor, Tensors};

#[derive(Clone, Deserialize)]
pub struct Config {
    model_type: String,
    hidden_act: String,
    pub hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    max_position_embeddings: usize,
    type_vocab_size: usize,
    vocab_size: usize,
    layer_norm_eps: f32,
}

impl Config {
    pub fn read(path: &Path) -> Outcome<Self> {
        let read = || {
            let config: Self = serde_json::from_slice(&std::fs::read(path)?)?;
            let Self { model_type, hidden_act, hidden_size, num_attention_heads: heads, .. } =
                &config;
            if model_type != "bert" || hidden_act != "gelu" {
                return Err(
                    format!("it is {model_type} with {hidden_act}, not bert with gelu").into()
                );
            }
            if hidden_size.checked_rem(*heads) != Some(0) {
                return Err(format!("{heads} heads don't divide a width of {hidden_size}").into());
            }
            Outcome::Ok(config)
        };
        read().map_err(|error| format!("{}: {error}", path.display()).into())
    }
}

/// Sentences that are padded on the right, on the device.
pub struct Batch {
    shape: [usize; 2],
    ids: DeviceBuffer<i32>,
    positions: DeviceBuffer<i32>,
    lengths: DeviceBuffer<u32>,
    mask: DeviceBuffer<f16>,
}

impl Batch {
    pub fn new(
        stream: &Stream,
        config: &Config,
        ids: &Tensor<2, i32>,
        mask: &Tensor<2, i32>,
    ) -> Outcome<Self> {
        let ([sentences, tokens], most) = (ids.shape, config.max_position_embeddings);
        if tokens > most {
            return Err(format!("the model takes {most} tokens, not {tokens}").into());
        }
        if let Some(id) = ids.values.iter().find(|&&id| id as usize >= config.vocab_size) {
            return Err(format!("the model has no token {id}").into());
        }
        let rows = mask.values.chunks(tokens);
        let is_padded = |row: &[i32]| row[0] == 1 && row.is_sorted_by(|a, b| a == b || *b == 0);
        if mask.shape != ids.shape || !rows.clone().all(is_padded) {
            return Err(
                "the mask must have the ids' shape, and ones before zeros in each row".into()
            );
        }
        let lengths: Vec<_> = rows.map(|row| row.iter().sum::<i32>() as u32).collect();
        let positions: Vec<_> = (0..sentences).flat_map(|_| 0..tokens as i32).collect();
        Ok(Self {
            shape: ids.shape,
            ids: DeviceBuffer::from_slice(stream, &ids.values)?,
            positions: DeviceBuffer::from_slice(stream, &positions)?,
            lengths: DeviceBuffer::from_slice(stream, &lengths)?,
            mask: upload(stream, mask.values.iter().map(|&seen| seen as f32))?,
        })
    }
}

/// The parameters of a product or a norm.
struct Affine {
    weight: DeviceBuffer<f16>,
    bias: DeviceBuffer<f16>,
}

struct Layer {
    /// The queries, keys and values come from one product.
    qkv: Affine,
    mix: Affine,
    first_norm: Affine,
    up: Affine,
    down: Affine,
    second_norm: Affine,
}

pub struct Bert {
    config: Config,
    words: DeviceBuffer<f16>,
    /// With the first segment's embedding added, since every token is of that.
    positions: DeviceBuffer<f16>,
    norm: Affine,
    layers: Vec<Layer>,
    /// The gains that give an RMS norm's rows a length of 1.
    to_unit_length: DeviceBuffer<f32>,
}

fn upload(stream: &Stream, values: impl IntoIterator<Item = f32>) -> CudaResult<DeviceBuffer<f16>> {
    DeviceBuffer::from_slice(stream, &values.into_iter().map(f16::from_f32).collect::<Vec<_>>())
}

impl Bert {
    pub fn new(stream: &Stream, config: &Config, file: &Tensors) -> Outcome<Self> {
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        let linear = |names: &[String], [outputs, inputs]: [usize; 2]| {
            let (mut weight, mut bias) = (Vec::new(), Vec::new());
            for name in names {
                weight.extend(file.shaped(&format!("{name}.weight"), [outputs, inputs])?);
                bias.extend(file.shaped(&format!("{name}.bias"), [outputs])?);
            }
            Outcome::Ok(Affine { weight: upload(stream, weight)?, bias: upload(stream, bias)? })
        };
        let norm = |parent: &str| {
            let part = |part| file.shaped(&format!("{parent}.LayerNorm.{part}"), [width]);
            let (weight, bias) = (upload(stream, part("weight")?)?, upload(stream, part("bias")?)?);
            Outcome::Ok(Affine { weight, bias })
        };
        let layer = |number| {
            let name = |part: &str| format!("encoder.layer.{number}.{part}");
            let qkv = ["query", "key", "value"].map(|part| name(&format!("attention.self.{part}")));
            Outcome::Ok(Layer {
                qkv: linear(&qkv, [width, width])?,
                mix: linear(&[name("attention.output.dense")], [width, width])?,
                first_norm: norm(&name("attention.output"))?,
                up: linear(&[name("intermediate.dense")], [inner, width])?,
                down: linear(&[name("output.dense")], [width, inner])?,
                second_norm: norm(&name("output"))?,
            })
        };
        let table =
            |of, rows| file.shaped(&format!("embeddings.{of}_embeddings.weight"), [rows, width]);
        let segments = table("token_type", config.type_vocab_size)?;
        let positions = table("position", config.max_position_embeddings)?;
        let positions = positions.iter().zip(segments[..width].iter().cycle()).map(|(a, b)| a + b);
        Ok(Self {
            config: config.clone(),
            words: upload(stream, table("word", config.vocab_size)?)?,
            positions: upload(stream, positions)?,
            norm: norm("embeddings")?,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Outcome<_>>()?,
            to_unit_length: DeviceBuffer::from_slice(
                stream,
                &vec![(width as f32).powf(-0.5); width],
            )?,
        })
    }

    /// Queues the whole model. It gives a row of length 1 for each sentence.
    pub fn embed(&self, dnn: &mut DnnHandle, batch: &Batch) -> DnnResult<DeviceBuffer<f32>> {
        let (width, [sentences, tokens]) = (self.config.hidden_size, batch.shape);
        let (stream, rows) = (dnn.stream().clone(), sentences * tokens);
        let mut look_up = |table: &DeviceBuffer<f16>, indices| {
            let mut found = DeviceBuffer::alloc(&stream, rows * width)?;
            dnn.gather(
                &IndexedRows::new(rows, table.len() / width, width),
                &mut found,
                table,
                indices,
            )?;
            DnnResult::Ok(found)
        };
        let (words, positions) =
            (look_up(&self.words, &batch.ids)?, look_up(&self.positions, &batch.positions)?);
        let mut x = self.add_and_norm(dnn, &self.norm, words, positions)?;
        for layer in &self.layers {
            let qkv = layer.qkv.linear(dnn, &x, None)?;
            let attended = self.attend(dnn, &qkv, batch)?;
            let update = layer.mix.linear(dnn, &attended, None)?;
            x = self.add_and_norm(dnn, &layer.first_norm, x, update)?;
            let inner = layer.up.linear(dnn, &x, Some(Activation::Gelu))?;
            let update = layer.down.linear(dnn, &inner, None)?;
            x = self.add_and_norm(dnn, &layer.second_norm, x, update)?;
        }

        // A sentence's mask times its outputs is their sum, which has the direction of their mean.
        let (sum, mut sums) = (
            Gemm::new(1, width, tokens).batch(sentences),
            DeviceBuffer::alloc(&stream, sentences * width)?,
        );
        dnn.blas_mut().gemm_to_f32(&sum, &mut sums, &batch.mask, &x, Epilogue::new())?;
        let (norm, mut embeddings) =
            (Norm::rms(sentences, width).epsilon(1e-24), DeviceBuffer::alloc(&stream, sums.len())?);
        dnn.norm(&norm, &mut embeddings, &sums, NormTerms::new().weight(&self.to_unit_length))?;
        Ok(embeddings)
    }

    /// Each token has its queries, keys and values side by side.
    fn attend(
        &self,
        dnn: &mut DnnHandle,
        qkv: &DeviceBuffer<f16>,
        Batch { shape: [sentences, tokens], lengths, .. }: &Batch,
    ) -> DnnResult<DeviceBuffer<f16>> {
        let Config { hidden_size: width, num_attention_heads: heads, .. } = self.config;
        let shape = [*sentences, *tokens, heads, width / heads];
        let strides = [tokens * 3 * width, 3 * width, width / heads];
        let attention = Attention::new(shape, shape).query_strides(strides).key_strides(strides);
        let (keys, values) = (qkv.slice(width..)?, qkv.slice(2 * width..)?);
        let sequences = Sequences::new().query_lengths(lengths).key_lengths(lengths);
        let mut output = DeviceBuffer::alloc(dnn.stream(), qkv.len() / 3)?;
        dnn.attention(&attention, &mut output, qkv, &keys, &values, sequences)?;
        Ok(output)
    }

    fn add_and_norm(
        &self,
        dnn: &mut DnnHandle,
        Affine { weight, bias }: &Affine,
        mut x: DeviceBuffer<f16>,
        update: DeviceBuffer<f16>,
    ) -> DnnResult<DeviceBuffer<f16>> {
        let norm =
            Norm::layer(x.len() / bias.len(), bias.len()).epsilon(self.config.layer_norm_eps);
        let mut output = DeviceBuffer::alloc(dnn.stream(), x.len())?;
        let terms = NormTerms::new().weight(weight).bias(bias).residual(&mut x);
        dnn.norm(&norm, &mut output, &update, terms)?;
        Ok(output)
    }
}

impl Affine {
    /// `activation(x × weightᵀ + bias)`
    fn linear(
        &self,
        dnn: &mut DnnHandle,
        x: &DeviceBuffer<f16>,
        activation: Option<Activation>,
    ) -> DnnResult<DeviceBuffer<f16>> {
        let (outputs, inputs) = (self.bias.len(), self.weight.len() / self.bias.len());
        let gemm = Gemm::new(x.len() / inputs, outputs, inputs).transpose_b(true);
        let epilogue =
            activation.into_iter().fold(Epilogue::new().bias(&self.bias), Epilogue::activation);
        let mut y = DeviceBuffer::alloc(dnn.stream(), x.len() / inputs * outputs)?;
        dnn.blas_mut().gemm(&gemm, &mut y, x, &self.weight, epilogue)?;
        Ok(y)
    }
}
