//! The network: 20 fused convolutions, two poolings and a product, all in NHWC.

use cuda_safe::GraphExec;
use cuda_safe::dnn::{
    Activation, Conv2d, DnnElement, DnnHandle, DnnResult, Epilogue, Gemm, Layout, Pool2d, Pooling,
    f16,
};
use cuda_safe::prelude::*;

use super::tensors::{Outcome, Tensor, Tensors};

/// A type to run the network in.
pub trait Real: DnnElement + Into<f64> {
    /// How far its logits may be from PyTorch's in `f32`, by [`relative_error`].
    const TOLERANCE: f64;

    fn round(value: f32) -> Self;
}

impl Real for f32 {
    const TOLERANCE: f64 = 1e-4;

    fn round(value: f32) -> Self {
        value
    }
}

impl Real for f16 {
    const TOLERANCE: f64 = 1e-2;

    fn round(value: f32) -> Self {
        f16::from_f32(value)
    }
}

/// Images or filters on the GPU. The shape is `[batch, channels, height, width]`.
pub struct Images<T: Real> {
    pub shape: [usize; 4],
    values: DeviceBuffer<T>,
}

impl<T: Real> Images<T> {
    fn alloc(dnn: &DnnHandle, shape: [usize; 4]) -> DnnResult<Self> {
        Ok(Self { shape, values: DeviceBuffer::alloc(dnn.stream(), shape.iter().product())? })
    }

    fn pooled(&self, dnn: &mut DnnHandle, pool: Pool2d) -> DnnResult<Self> {
        let mut y = Self::alloc(dnn, pool.output_shape()?)?;
        dnn.pool2d(&pool.layout(Layout::Nhwc), &mut y.values, &self.values)?;
        Ok(y)
    }
}

fn upload<T: Real>(stream: &Stream, values: &[f32]) -> CudaResult<DeviceBuffer<T>> {
    DeviceBuffer::from_slice(stream, &values.iter().copied().map(T::round).collect::<Vec<_>>())
}

pub fn upload_images<T: Real>(stream: &Stream, nchw: &Tensor<4>) -> CudaResult<Images<T>> {
    let Tensor { shape, values } = nchw.channels_last();
    Ok(Images { shape, values: upload(stream, &values)? })
}

/// A convolution, with its batch norm folded in.
struct Layer<T: Real> {
    filter: Images<T>,
    bias: DeviceBuffer<T>,
    stride: usize,
}

impl<T: Real> Layer<T> {
    fn run<'a>(
        &'a self,
        dnn: &mut DnnHandle,
        x: &Images<T>,
        rest: Epilogue<'a, T>,
    ) -> DnnResult<Images<T>> {
        let [.., height, width] = self.filter.shape;
        let conv = Conv2d::new(x.shape, self.filter.shape)
            .stride([self.stride; 2])
            .padding([height / 2, width / 2])
            .layout(Layout::Nhwc);
        let mut y = Images::alloc(dnn, conv.output_shape()?)?;
        dnn.conv2d(&conv, &mut y.values, &x.values, &self.filter.values, rest.bias(&self.bias))?;
        Ok(y)
    }
}

struct Block<T: Real> {
    first: Layer<T>,
    second: Layer<T>,
    /// Where the block changes the shape, this gives its input the new one.
    shortcut: Option<Layer<T>>,
}

pub struct ResNet18<T: Real> {
    stem: Layer<T>,
    blocks: Vec<Block<T>>,
    /// A row for each class.
    classifier: DeviceBuffer<T>,
    class_bias: DeviceBuffer<T>,
}

impl<T: Real> ResNet18<T> {
    pub fn new(stream: &Stream, weights: &Tensors) -> Outcome<Self> {
        if weights.has("layer1.2.conv1.weight") {
            return Err("these are the weights of a deeper ResNet".into());
        }
        let layer = |prefix: &str, conv: &str, norm: &str, stride| {
            let (filter, bias) =
                weights.folded(&[prefix, conv].concat(), &[prefix, norm].concat())?;
            let (filter, bias) = (upload_images(stream, &filter)?, upload(stream, &bias)?);
            Outcome::Ok(Layer { filter, bias, stride })
        };
        let block = |index: usize| {
            let prefix = format!("layer{}.{}.", index / 2 + 1, index % 2);
            let halves = index > 0 && index.is_multiple_of(2);
            let shortcut = halves.then(|| layer(&prefix, "downsample.0", "downsample.1", 2));
            Ok(Block {
                first: layer(&prefix, "conv1", "bn1", if halves { 2 } else { 1 })?,
                second: layer(&prefix, "conv2", "bn2", 1)?,
                shortcut: shortcut.transpose()?,
            })
        };
        Ok(Self {
            stem: layer("", "conv1", "bn1", 2)?,
            blocks: (0..8).map(block).collect::<Outcome<_>>()?,
            classifier: upload(stream, &weights.get::<2>("fc.weight")?.values)?,
            class_bias: upload(stream, &weights.get::<1>("fc.bias")?.values)?,
        })
    }

    /// The whole network as a graph, which owns the activations, and the logits that it writes.
    pub fn capture(
        &self,
        dnn: &mut DnnHandle,
        images: &Images<T>,
    ) -> CudaResult<(GraphExec, DeviceBuffer<T>)> {
        let stream = dnn.stream().clone();
        let mut logits = DeviceBuffer::zeroed(&stream, images.shape[0] * self.class_bias.len())?;
        // A first run builds the plans, and shows a failure more plainly than a capture would.
        self.forward(dnn, images, &mut logits)?;
        let graph = stream.capture(|_| Ok(self.forward(dnn, images, &mut logits)?))?;
        // Only a replay can give the right logits now.
        stream.fill(&mut logits, T::round(f32::NAN))?;
        Ok((graph.instantiate()?, logits))
    }

    fn forward(
        &self,
        dnn: &mut DnnHandle,
        images: &Images<T>,
        logits: &mut DeviceBuffer<T>,
    ) -> DnnResult<()> {
        let relu = Epilogue::new().activation(Activation::Relu);
        let x = self.stem.run(dnn, images, relu.clone())?;
        let pool = Pool2d::new(Pooling::Max, x.shape, [3, 3]).stride([2, 2]).padding([1, 1]);
        let mut x = x.pooled(dnn, pool)?;
        for block in &self.blocks {
            let hidden = block.first.run(dnn, &x, relu.clone())?;
            if let Some(shortcut) = &block.shortcut {
                x = shortcut.run(dnn, &x, Epilogue::new())?;
            }
            x = block.second.run(dnn, &hidden, relu.clone().residual(&x.values))?;
        }
        let [batch, features, height, width] = x.shape;
        let means = x.pooled(dnn, Pool2d::new(Pooling::Average, x.shape, [height, width]))?;
        let gemm = Gemm::new(batch, self.class_bias.len(), features).transpose_b(true);
        let epilogue = Epilogue::new().bias(&self.class_bias);
        dnn.blas_mut().gemm(&gemm, logits, &means.values, &self.classifier, epilogue)
    }
}

/// ‖got − expected‖ / ‖expected‖, for the image where that is greatest. NaN counts as infinite.
pub fn relative_error<T: Real>(got: &[T], expected: &Tensor<2>) -> Outcome<f64> {
    if got.len() != expected.values.len() {
        return Err(format!(
            "there are {} logits, and the sample has {:?}",
            got.len(),
            expected.shape
        )
        .into());
    }
    let of_image = |(got, expected): (&[T], &[f32])| {
        let pairs =
            got.iter().zip(expected).map(|(&got, &expected)| (got.into(), f64::from(expected)));
        let squares = |(error, norm), (got, expected): (f64, f64)| {
            (error + (got - expected).powi(2), norm + expected.powi(2))
        };
        let (error, norm): (f64, f64) = pairs.fold((0.0, 0.0), squares);
        (error / norm).sqrt().min(f64::INFINITY)
    };
    let classes = expected.shape[1];
    Ok(got.chunks(classes).zip(expected.values.chunks(classes)).map(of_image).fold(0.0, f64::max))
}
