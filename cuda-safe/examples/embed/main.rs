//! Sentence embeddings from a BERT model, such as sentence-transformers/all-MiniLM-L6-v2, checked
//! against PyTorch's.
//!
//! ```sh
//! hf download sentence-transformers/all-MiniLM-L6-v2 --local-dir minilm
//! python3 cuda-safe/examples/embed/sample.py minilm sample.safetensors
//! cargo run --release --example embed -- minilm sample.safetensors
//! ```
//!
//! The folder has `config.json` and `model.safetensors`. The sample has a batch that is padded on
//! the right, as `input_ids` and `attention_mask`, and the `embeddings` that PyTorch gives for it in
//! `f32`. It needs a GPU, cuDNN and NVRTC.

#![forbid(unsafe_code)]

mod bert;
#[path = "../common/report.rs"]
mod report;
#[path = "../common/tensors.rs"]
mod tensors;

use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use cuda_safe::dnn::DnnHandle;
use cuda_safe::prelude::*;

use bert::{Batch, Bert, Config};
use tensors::{Outcome, Tensors};

/// The farthest that an embedding, whose length is 1, may be from PyTorch's.
const TOLERANCE: f32 = 5e-3;
const REPLAYS: u32 = 100;

fn main() -> ExitCode {
    let paths: Vec<_> = std::env::args_os().skip(1).collect();
    let [model, sample] = &paths[..] else {
        eprintln!("usage: embed MODEL_FOLDER SAMPLE\nThis example's `sample.py` makes the sample.");
        return ExitCode::from(2);
    };
    report::report(run(model.as_ref(), sample.as_ref()).map_err(|error| error as _))
}

fn run(model: &Path, sample: &Path) -> Outcome {
    let config = Config::read(&model.join("config.json"))?;
    let (weights, sample) =
        (Tensors::read(&model.join("model.safetensors"))?, Tensors::read(sample)?);
    let mut dnn = DnnHandle::new(&Context::primary(&Device::get(0)?)?)?;
    let stream = dnn.stream().clone();
    println!("{}", dnn.context().device().info()?);

    let start = Instant::now();
    let bert = Bert::new(&stream, &config, &weights)?;
    let (ids, mask) = (sample.integers("input_ids")?, sample.integers("attention_mask")?);
    let batch = Batch::new(&stream, &config, &ids, &mask)?;
    let (graph, embeddings) = stream.capture_with(|_| bert.embed(&mut dnn, &batch))?;
    let graph = graph.instantiate()?;
    stream.replay(&graph)?;
    let (ours, ready) = (embeddings.to_vec()?, start.elapsed().as_secs_f64());

    let start = Instant::now();
    (0..REPLAYS).try_for_each(|_| stream.replay(&graph))?;
    stream.synchronize()?;
    let ([sentences, tokens], each) = (ids.shape, start.elapsed() / REPLAYS);
    println!(
        "ready in {ready:.1} s; {each:.0?} for {sentences} sentences of up to {tokens} tokens"
    );

    let theirs = sample.shaped("embeddings", [sentences, config.hidden_size])?;
    let rows = ours.chunks(config.hidden_size).zip(theirs.chunks(config.hidden_size));
    let distances = rows.map(|(ours, theirs)| {
        ours.iter().zip(theirs).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt().abs()
    });
    // In this order a NaN is the greatest.
    let farthest = distances.max_by(f32::total_cmp).unwrap_or(f32::NAN);
    println!("the farthest embedding is {farthest:.1e} from PyTorch's (at most {TOLERANCE:.0e})");
    if farthest < TOLERANCE { Ok(()) } else { Err("the embeddings are not PyTorch's".into()) }
}
