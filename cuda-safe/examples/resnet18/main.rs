//! ResNet-18 as one graph, checked against PyTorch's logits.
//!
//! ```sh
//! python3 bench/pytorch.py make files
//! cargo run --release --example resnet18 -- files/weights.safetensors files/sample.safetensors
//! ```
//!
//! The weights are a `state_dict` of torchvision's model. The sample has `input`, a batch of images
//! in NCHW, and the `logits` that PyTorch gives for it in `f32`. It needs a GPU, cuDNN and NVRTC.

mod net;
#[path = "../common/report.rs"]
mod report;
#[path = "../common/tensors.rs"]
mod tensors;
mod weights;

use std::any::type_name;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use cuda_safe::dnn::{DnnHandle, f16};
use cuda_safe::prelude::*;

use net::{Real, ResNet18};
use tensors::{Outcome, Tensors};

const REPLAYS: u32 = 20;

fn main() -> ExitCode {
    let paths: Vec<_> = std::env::args_os().skip(1).collect();
    let [weights, sample] = &paths[..] else {
        eprintln!("usage: resnet18 WEIGHTS SAMPLE\n`python3 bench/pytorch.py make DIR` makes both");
        return ExitCode::from(2);
    };
    report::report(run(weights.as_ref(), sample.as_ref()).map_err(|error| error as _))
}

fn run(weights: &Path, sample: &Path) -> Outcome {
    let (weights, sample) = (Tensors::read(weights)?, Tensors::read(sample)?);
    let mut dnn = DnnHandle::new(&Context::primary(&Device::get(0)?)?)?;
    dnn.set_autotune(true);
    println!("{}", dnn.context().device().info()?);
    let agreed = [
        compare::<f32>(&mut dnn, &weights, &sample)?,
        compare::<f16>(&mut dnn, &weights, &sample)?,
    ];
    if agreed == [true; 2] { Ok(()) } else { Err("the logits are not PyTorch's".into()) }
}

/// Runs the network in one type, and says whether its logits are within that type's tolerance.
fn compare<T: Real>(dnn: &mut DnnHandle, weights: &Tensors, sample: &Tensors) -> Outcome<bool> {
    let (stream, start) = (dnn.stream().clone(), Instant::now());
    let net = ResNet18::<T>::new(&stream, weights)?;
    let images = net::upload_images(&stream, &sample.get("input")?)?;
    let (graph, logits) = net.capture(dnn, &images)?;
    stream.replay(&graph)?;
    let error = net::relative_error(&logits.to_vec()?, &sample.get("logits")?)?;

    let (ready, start) = (start.elapsed().as_secs_f64(), Instant::now());
    (0..REPLAYS).try_for_each(|_| stream.replay(&graph))?;
    stream.synchronize()?;
    println!(
        "{}: relative error {error:.1e} (at most {:.0e}), ready in {ready:.1} s, {:.3} ms for {} images",
        type_name::<T>().rsplit(':').next().unwrap_or_default(),
        T::TOLERANCE,
        start.elapsed().as_secs_f64() * 1e3 / f64::from(REPLAYS),
        images.shape[0],
    );
    Ok(error < T::TOLERANCE)
}
