//! The example's ResNet-18, beside PyTorch. Both sides time plans.

#[path = "../../../../cuda-safe/examples/resnet18/net.rs"]
mod net;
#[path = "../../../../cuda-safe/examples/common/tensors.rs"]
mod tensors;
#[path = "../../../../cuda-safe/examples/resnet18/weights.rs"]
mod weights;

use anyhow::{Context as _, Result, anyhow, ensure};
use cuda_safe::Library;
use cuda_safe::dnn::f16;
use cuda_safe::prelude::*;

use super::handle;
use crate::row::OURS;
use crate::torch::{Torch, seconds_per_call};
use crate::trial::{Figures, Trial};
use net::{Real, ResNet18};
use tensors::Tensors;

pub(super) fn resnet18(trial: &Trial, batch: usize, calls: u32) -> Result<Figures> {
    let (mut dnn, folder) = (handle(trial, Library::Cudnn)?, tempfile::tempdir()?);
    let path = folder.path().to_str().context("the temporary folder's name is not Unicode")?;
    let sizes = [format!("--batch={batch}"), format!("--calls={calls}")];
    let mut torch = Torch::start(&["resnet18", path, &sizes[0], &sizes[1]])?;
    let stream = dnn.stream().clone();
    let mut prepare = || {
        let [weights, sample] = ["weights", "sample"]
            .map(|name| Tensors::read(&folder.path().join(name).with_extension("safetensors")));
        let (net, sample) = (ResNet18::<f16>::new(&stream, &weights?)?, sample?);
        let images = net::upload_images(&stream, &sample.get("input")?)?;
        tensors::Outcome::Ok((net.capture(&mut dnn, &images)?, sample.get("logits")?))
    };
    let ((graph, mut logits), expected) = prepare().map_err(|error| anyhow!(error))?;
    let mut got = vec![f16::NAN; logits.len()];

    trial.measure(|who| {
        if who != OURS {
            return torch.turn();
        }
        stream.fill(&mut logits, f16::NAN)?;
        let seconds = seconds_per_call(&stream, calls, || Ok(stream.replay(&graph)?))?;
        stream.copy(&mut got, &logits)?;
        let error = net::relative_error(&got, &expected).map_err(|error| anyhow!(error))?;
        ensure!(error < f16::TOLERANCE, "wrong result: the relative error is {error:.1e}");
        Ok(seconds * 1e3)
    })
}
