//! The host's work on a convolution's weights.

use super::tensors::{Outcome, Tensor, Tensors};

/// What PyTorch's batch norm adds to a variance. It is not in the file.
const EPSILON: f64 = 1e-5;

impl Tensors {
    /// The filter and bias that do what a convolution and the batch norm after it do.
    pub fn folded(&self, conv: &str, norm: &str) -> Outcome<(Tensor<4>, Vec<f32>)> {
        let mut filter = self.get::<4>(&format!("{conv}.weight"))?;
        let outputs = filter.shape[0];
        let [gain, shift, mean, variance] = ["weight", "bias", "running_mean", "running_var"]
            .map(|part| self.shaped(&format!("{norm}.{part}"), [outputs]));
        let (gain, mut bias, mean, variance) = (gain?, shift?, mean?, variance?);
        let each = filter.values.len() / outputs;
        for (k, weights) in filter.values.chunks_mut(each).enumerate() {
            let scale = f64::from(gain[k]) / (f64::from(variance[k]) + EPSILON).sqrt();
            weights.iter_mut().for_each(|weight| *weight = (f64::from(*weight) * scale) as f32);
            bias[k] = (f64::from(bias[k]) - f64::from(mean[k]) * scale) as f32;
        }
        Ok((filter, bias))
    }
}

impl Tensor<4> {
    /// The same in NHWC. Channels of zeros make the three colours four: tensor cores need that, and
    /// cuDNN would otherwise add them on every run.
    pub fn channels_last(&self) -> Self {
        let [batch, channels, height, width] = self.shape;
        let (pixels, padded) = (height * width, channels.next_multiple_of(4));
        let mut values = vec![0.0; batch * pixels * padded];
        for (plane, from) in self.values.chunks(pixels).enumerate() {
            let start = plane / channels * pixels * padded + plane % channels;
            values[start..].iter_mut().step_by(padded).zip(from).for_each(|(to, from)| *to = *from);
        }
        Self { shape: [batch, padded, height, width], values }
    }
}
