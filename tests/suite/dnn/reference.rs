//! Each operation as it is defined, in `f64`.

use cuda_safe::dnn::{Activation, Pooling};

/// In the order of their declaration.
pub const ACTIVATIONS: [Activation; 7] = {
    use Activation::*;
    [Relu, Gelu, GeluTanh, Sigmoid, Tanh, Silu, Elu]
};

/// Every index of a shape, the last place changing fastest.
pub fn indices<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..shape.iter().product()).map(move |mut rest: usize| {
        let mut index = [0; N];
        for (place, size) in index.iter_mut().zip(shape).rev() {
            (*place, rest) = (rest % size, rest / size);
        }
        index
    })
}

/// Unlike `f64::max`, it keeps a NaN.
fn greater(a: f64, b: f64) -> f64 {
    if a.is_nan() || a > b { a } else { b }
}

/// Values in NCHW order.
#[derive(Clone)]
pub struct Tensor {
    pub shape: [usize; 4],
    pub values: Vec<f64>,
}

impl Tensor {
    pub fn from_fn(shape: [usize; 4], value: impl FnMut([usize; 4]) -> f64) -> Self {
        Self { shape, values: indices(shape).map(value).collect() }
    }

    /// A dimension of 1 is broadcast.
    pub fn at(&self, [n, c, h, w]: [usize; 4]) -> f64 {
        let [batch, channels, height, width] = self.shape;
        self.values
            [((n % batch * channels + c % channels) * height + h % height) * width + w % width]
    }

    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        Self::from_fn(self.shape, |index| function(self.at(index)))
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self::from_fn(self.shape, |index| self.at(index) + other.at(index))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
}

impl Window {
    fn output(self, x: &Tensor, channels: usize, size: [usize; 2]) -> [usize; 4] {
        let [height, width] = [0, 1].map(|i| {
            (x.shape[2 + i] + 2 * self.padding[i] - self.dilation[i] * (size[i] - 1) - 1)
                / self.stride[i]
                + 1
        });
        [x.shape[0], channels, height, width]
    }

    /// The window's taps that are inside the image, and the pixel that each is on.
    fn taps(
        self,
        x: &Tensor,
        size: [usize; 2],
        place: [usize; 2],
    ) -> Vec<([usize; 2], [usize; 2])> {
        let pixel = |i: usize, tap: usize| {
            let padded = place[i] * self.stride[i] + tap * self.dilation[i];
            padded.checked_sub(self.padding[i]).filter(|&pixel| pixel < x.shape[2 + i])
        };
        indices(size).filter_map(|[r, s]| Some(([r, s], [pixel(0, r)?, pixel(1, s)?]))).collect()
    }
}

pub fn conv(x: &Tensor, filter: &Tensor, window: Window) -> Tensor {
    let [outputs, in_group, height, width] = filter.shape;
    let outputs_in_group = outputs / (x.shape[1] / in_group);
    Tensor::from_fn(window.output(x, outputs, [height, width]), |[n, k, p, q]| {
        let (first, mut sum) = (k / outputs_in_group * in_group, 0.0);
        for ([r, s], [h, w]) in window.taps(x, [height, width], [p, q]) {
            for c in 0..in_group {
                sum += x.at([n, first + c, h, w]) * filter.at([k, c, r, s]);
            }
        }
        sum
    })
}

pub fn pool(x: &Tensor, pooling: Pooling, size: [usize; 2], window: Window) -> Tensor {
    Tensor::from_fn(window.output(x, x.shape[1], size), |[n, c, p, q]| {
        let taps = window.taps(x, size, [p, q]);
        let values = taps.iter().map(|&(_, [h, w])| x.at([n, c, h, w]));
        match pooling {
            Pooling::Max => values.fold(f64::NEG_INFINITY, greater),
            Pooling::Average => values.sum::<f64>() / (size[0] * size[1]) as f64,
            _ => values.sum::<f64>() / taps.len() as f64,
        }
    })
}

pub fn softmax(x: &[f64], shape @ [_, length, inner]: [usize; 3], log: bool) -> Vec<f64> {
    let value = |[row, at, lane]: [usize; 3]| {
        let of = |at| x[(row * length + at) * inner + lane];
        let log_of = -(0..length).map(|other| (of(other) - of(at)).exp()).sum::<f64>().ln();
        if log { log_of } else { log_of.exp() }
    };
    indices(shape).map(value).collect()
}

pub fn activate(activation: Activation, x: f64) -> f64 {
    unsafe extern "C" {
        safe fn erf(x: f64) -> f64;
    }
    match activation {
        Activation::Relu => greater(x, 0.0),
        Activation::Gelu => x / 2.0 * (1.0 + erf(x / 2_f64.sqrt())),
        Activation::GeluTanh => {
            // √(2/π), to the digits that cuBLASLt has even in `f64`.
            x / 2.0 * (1.0 + (0.797_884_56 * (x + 0.044715 * x.powi(3))).tanh())
        }
        Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Activation::Tanh => x.tanh(),
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Elu => {
            if x > 0.0 {
                x
            } else {
                x.exp_m1()
            }
        }
        _ => unimplemented!("{activation:?}"),
    }
}

/// One row's norm, before any weight and bias.
pub fn norm(row: &[f64], centres: bool, epsilon: f64) -> Vec<f64> {
    let mean_of =
        |term: &dyn Fn(f64) -> f64| row.iter().map(|&x| term(x)).sum::<f64>() / row.len() as f64;
    let mean = if centres { mean_of(&|x| x) } else { 0.0 };
    let deviation = (mean_of(&|x| (x - mean).powi(2)) + epsilon).sqrt();
    row.iter().map(|x| (x - mean) / deviation).collect()
}

/// Turns a pair of one head for each frequency.
pub fn rotate(head: &mut [f64], position: i32, frequencies: &[f32], interleaved: bool) {
    for (pair, &frequency) in frequencies.iter().enumerate() {
        let [i, j] =
            if interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pair + frequencies.len()] };
        let (sine, cosine) = (f64::from(position) * f64::from(frequency)).sin_cos();
        (head[i], head[j]) = (head[i] * cosine - head[j] * sine, head[i] * sine + head[j] * cosine);
    }
}
