//! Convolution along one, two or three axes.

mod geometry;
mod gradients;

pub use geometry::{Conv, Conv1d, Conv2d, Conv3d};

use super::cudnn::{Operation, Pass};
use super::error::invalid;
use super::plan::Operands;
use super::shape::Dense;
use super::{Activation, DnnElement, DnnHandle, DnnResult, Epilogue};
use crate::memory::{Buffer, BufferMut, DeviceBuffer};
use crate::order::Use;

impl DnnHandle {
    /// As [`conv2d`](Self::conv2d), along one axis.
    pub fn conv1d<T: DnnElement>(
        &mut self,
        conv: &Conv1d,
        output: &mut impl BufferMut<Elem = T>,
        input: &impl Buffer<Elem = T>,
        filter: &impl Buffer<Elem = T>,
        epilogue: Epilogue<'_, T>,
    ) -> DnnResult<()> {
        self.convolve(conv, output, input, filter, epilogue).map_err(|error| error.during(conv))
    }

    /// Queues `output = epilogue(input ⋆ filter)`, as one fused operation.
    #[doc(alias = "cudnnConvolutionForward", alias = "cudnnConvolutionBiasActivationForward")]
    pub fn conv2d<T: DnnElement>(
        &mut self,
        conv: &Conv2d,
        output: &mut impl BufferMut<Elem = T>,
        input: &impl Buffer<Elem = T>,
        filter: &impl Buffer<Elem = T>,
        epilogue: Epilogue<'_, T>,
    ) -> DnnResult<()> {
        self.convolve(conv, output, input, filter, epilogue).map_err(|error| error.during(conv))
    }

    /// As [`conv2d`](Self::conv2d), along three axes.
    pub fn conv3d<T: DnnElement>(
        &mut self,
        conv: &Conv3d,
        output: &mut impl BufferMut<Elem = T>,
        input: &impl Buffer<Elem = T>,
        filter: &impl Buffer<Elem = T>,
        epilogue: Epilogue<'_, T>,
    ) -> DnnResult<()> {
        self.convolve(conv, output, input, filter, epilogue).map_err(|error| error.during(conv))
    }

    fn convolve<T: DnnElement, const RANK: usize, const AXES: usize>(
        &mut self,
        conv: &Conv<RANK, AXES>,
        output: &mut impl BufferMut<Elem = T>,
        input: &impl Buffer<Elem = T>,
        filter: &impl Buffer<Elem = T>,
        epilogue: Epilogue<'_, T>,
    ) -> DnnResult<()> {
        let (shape, images) = (conv.output_shape()?, Conv::<RANK, AXES>::images);
        images("input", conv.input).check(input.len())?;
        conv.filters("filter").check(filter.len())?;
        images("output", shape).check(output.len())?;
        if let Some(bias) = &epilogue.bias {
            Dense("bias", ["output channels"], [shape[1]]).check(bias.len())?;
        }
        if let Some(residual) = &epilogue.residual {
            images("residual", shape).check(residual.len())?;
        }
        let relu = match epilogue.activation {
            None => false,
            Some(Activation::Relu) => true,
            Some(other) => invalid!("a convolution can end with Relu, not with {other:?}"),
        };
        if output.is_empty() {
            return Ok(());
        }
        let (mut conv, shape @ [batch, channels, depth, height, width]) = conv.in_3d(shape);
        // Zeros are made each time, since a fill that a graph has captured may never have run.
        let zeros = |len| DeviceBuffer::<T>::zeroed(self.stream(), len);
        let stand_ins;
        let mut inputs = [Use::read(input), Use::read(filter)];
        if input.is_empty() || filter.is_empty() {
            if epilogue.bias.is_none() && epilogue.residual.is_none() {
                return Ok(self.stream().fill(output, T::zeroed())?);
            }
            // cuDNN takes no empty tensor, and one channel of zeros gives the same sums.
            conv = Conv3d::new([batch, 1, depth, height, width], [channels, 1, 1, 1, 1])
                .layout(conv.layout);
            stand_ins = [zeros(output.len() / channels)?, zeros(channels)?];
            inputs = stand_ins.each_ref().map(Use::read);
        }
        // Without a bias, cuDNN fuses only by compiling, and not at all in NCHW.
        let needs_zeros = epilogue.bias.is_none() && (relu || epilogue.residual.is_some());
        let no_bias = needs_zeros.then(|| zeros(channels)).transpose()?;
        let bias = no_bias.as_ref().map(Buffer::as_view).or(epilogue.bias);
        let epilogue = Epilogue { bias, ..epilogue };
        let operands = Operands::binary(output, inputs, &epilogue);
        let operation = Operation::Conv { conv, output: shape, pass: Pass::Forward { relu } };
        // SAFETY: each buffer has been checked against its shape, or made for it.
        unsafe { self.run(operation, T::TYPE, operands) }
    }
}
