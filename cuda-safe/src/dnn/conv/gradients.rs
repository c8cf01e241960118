//! The gradients of a convolution's input, filter and bias.

use super::Conv;
use crate::dnn::cudnn::{Operation, Pass};
use crate::dnn::kernels::CHANNEL_SUMS;
use crate::dnn::plan::Operands;
use crate::dnn::shape::Dense;
use crate::dnn::{BlasHandle, DnnElement, DnnHandle, DnnResult, Epilogue, Layout};
use crate::kernel::Launch;
use crate::memory::{Buffer, BufferMut, DeviceBuffer};
use crate::order::Use;

/// Of each block of `sums.cu`.
const THREADS: usize = 256;
/// A sum is split among blocks until there are this many, or each thread has `LEAST_TERMS`.
const BUSY_BLOCKS: usize = 1024;
const LEAST_TERMS: usize = 32;

impl DnnHandle {
    /// Queues the gradient of a convolution's input, from that of its output before any activation.
    ///
    /// This is also the transposed convolution: `output_gradient` is then its input, and `conv`
    /// describes the way back from its result.
    #[doc(alias = "cudnnConvolutionBackwardData", alias = "conv_transpose", alias = "dgrad")]
    pub fn conv_input_gradient<T: DnnElement, const RANK: usize, const AXES: usize>(
        &mut self,
        conv: &Conv<RANK, AXES>,
        input_gradient: &mut impl BufferMut<Elem = T>,
        output_gradient: &impl Buffer<Elem = T>,
        filter: &impl Buffer<Elem = T>,
    ) -> DnnResult<()> {
        let shapes =
            [Conv::<RANK, AXES>::images("input gradient", conv.input), conv.filters("filter")];
        self.gradient((conv, Pass::InputGradient, shapes), input_gradient, output_gradient, filter)
            .map_err(|error| error.during(conv))
    }

    /// Queues the gradient of a convolution's filter, from that of its output before any activation.
    #[doc(alias = "cudnnConvolutionBackwardFilter", alias = "wgrad")]
    pub fn conv_filter_gradient<T: DnnElement, const RANK: usize, const AXES: usize>(
        &mut self,
        conv: &Conv<RANK, AXES>,
        filter_gradient: &mut impl BufferMut<Elem = T>,
        output_gradient: &impl Buffer<Elem = T>,
        input: &impl Buffer<Elem = T>,
    ) -> DnnResult<()> {
        let shapes =
            [conv.filters("filter gradient"), Conv::<RANK, AXES>::images("input", conv.input)];
        self.gradient((conv, Pass::FilterGradient, shapes), filter_gradient, output_gradient, input)
            .map_err(|error| error.during(conv))
    }

    /// Queues the gradient of a convolution's bias, which is the sum of each channel of its output's
    /// gradient. It needs NVRTC.
    #[doc(alias = "cudnnConvolutionBackwardBias")]
    pub fn conv_bias_gradient<T: DnnElement, const RANK: usize, const AXES: usize>(
        &mut self,
        conv: &Conv<RANK, AXES>,
        bias_gradient: &mut impl BufferMut<Elem = T>,
        output_gradient: &impl Buffer<Elem = T>,
    ) -> DnnResult<()> {
        let mut run = || {
            let shape = conv.output_shape()?;
            Conv::<RANK, AXES>::images("output gradient", shape).check(output_gradient.len())?;
            Dense("bias gradient", ["output channels"], [shape[1]]).check(bias_gradient.len())?;
            if output_gradient.is_empty() {
                return Ok(self.stream().fill(bias_gradient, T::zeroed())?);
            }
            Operands::unary(bias_gradient, output_gradient).refuse_overlap()?;
            let (channels, terms) = (shape[1], output_gradient.len() / shape[1]);
            let inner = if conv.layout == Layout::Nchw { terms / shape[0] } else { 1 };
            let across = channels_in_a_block(channels, inner);
            let parts = terms / (THREADS / across * LEAST_TERMS);
            let parts = parts.min(BUSY_BLOCKS / channels.div_ceil(across));
            if parts <= 1 {
                return self.channel_sums(bias_gradient, output_gradient, channels, inner);
            }
            let mut partial = DeviceBuffer::<f32>::alloc(self.stream(), parts * channels)?;
            self.channel_sums(&mut partial, output_gradient, channels, inner)?;
            self.channel_sums(bias_gradient, &partial, channels, 1)
        };
        run().map_err(|error| error.during(conv))
    }

    /// The `shapes` are those of the `result` and of the `other` operand.
    fn gradient<T: DnnElement, const RANK: usize, const AXES: usize>(
        &mut self,
        (conv, pass, shapes): (&Conv<RANK, AXES>, Pass, [Dense<RANK>; 2]),
        result: &mut impl BufferMut<Elem = T>,
        output_gradient: &impl Buffer<Elem = T>,
        other: &impl Buffer<Elem = T>,
    ) -> DnnResult<()> {
        let output = conv.output_shape()?;
        shapes[0].check(result.len())?;
        Conv::<RANK, AXES>::images("output gradient", output).check(output_gradient.len())?;
        shapes[1].check(other.len())?;
        if result.is_empty() || output_gradient.is_empty() || other.is_empty() {
            return Ok(self.stream().fill(result, T::zeroed())?);
        }
        let ((conv, output), nothing) = (conv.in_3d(output), Epilogue::<T>::new());
        let operands =
            Operands::binary(result, [Use::read(output_gradient), Use::read(other)], &nothing);
        // SAFETY: each buffer has been checked against its shape.
        unsafe { self.run(Operation::Conv { conv, output, pass }, T::TYPE, operands) }
    }

    /// Adds up an `input` of `[…, channels, inner]`, in as many parts as `sums` has rows of channels.
    fn channel_sums<To: DnnElement, From: DnnElement>(
        &mut self,
        sums: &mut impl BufferMut<Elem = To>,
        input: &impl Buffer<Elem = From>,
        channels: usize,
        inner: usize,
    ) -> DnnResult<()> {
        let terms = input.len() / channels;
        assert!(terms.is_multiple_of(inner));
        let BlasHandle { kernels, queue, .. } = &mut self.blas;
        let kernel = kernels.get(queue.stream.context(), CHANNEL_SUMS, &[To::CPP, From::CPP])?;
        let across = channels_in_a_block(channels, inner);
        let grid = (channels.div_ceil(across) as u32, (sums.len() / channels) as u32);
        let launch = Launch::new(grid, (across as u32, (THREADS / across) as u32));
        let args =
            (Use::write(sums), Use::read(input), terms as u32, channels as u32, inner as u32);
        // SAFETY: the kernel reads `terms` of each channel, and writes a row for each row of blocks.
        Ok(unsafe { queue.stream.launch(kernel, launch, args) }?)
    }
}

/// Neighbouring threads read neighbouring elements, which are channels only if `inner` is 1.
fn channels_in_a_block(channels: usize, inner: usize) -> usize {
    if inner == 1 { channels.next_power_of_two().min(32) } else { 1 }
}
