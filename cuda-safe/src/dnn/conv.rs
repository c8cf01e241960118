//! Two-dimensional convolution.

use super::cudnn::Operation;
use super::error::invalid;
use super::plan::Operands;
use super::shape::{Dense, NCHW, Window, positive};
use super::{Activation, DnnElement, DnnHandle, DnnResult, Epilogue, Layout};
use crate::memory::{Buffer, BufferMut, DeviceBuffer};
use crate::order::Use;

const FILTER: [&str; 4] = ["output channels", "channels in a group", "height", "width"];

/// The shape of a [convolution](DnnHandle::conv2d). As in PyTorch, the filter is not flipped. Each
/// pair is for the height, then the width.
///
/// ```
/// let stem = cuda_safe::dnn::Conv2d::new([1, 3, 224, 224], [64, 3, 7, 7]);
/// assert_eq!(stem.stride([2, 2]).padding([3, 3]).output_shape()?, [1, 64, 112, 112]);
/// # Ok::<(), cuda_safe::dnn::DnnError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Conv2d {
    pub(super) input: [usize; 4],
    pub(super) filter: [usize; 4],
    pub(super) window: Window,
    groups: usize,
    pub(super) layout: Layout,
    pub(super) tf32: bool,
}

impl Conv2d {
    /// The `input` is `[batch, channels, height, width]`, and the `filter` is
    /// `[output channels, channels / groups, height, width]`.
    pub fn new(input: [usize; 4], filter: [usize; 4]) -> Self {
        let size = [filter[2], filter[3]];
        let window = Window { size, stride: [1; 2], padding: [0; 2], dilation: [1; 2] };
        Self { input, filter, window, groups: 1, layout: Layout::default(), tf32: false }
    }

    /// How far the filter moves for each output. The default is 1.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { window: Window { stride, ..self.window }, ..self }
    }

    /// The zeros on each side of the input. The default is none.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self { window: Window { padding, ..self.window }, ..self }
    }

    /// How far apart the filter's elements are. The default is 1.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { window: Window { dilation, ..self.window }, ..self }
    }

    /// Splits the input and output channels into groups that don't mix. The default is 1.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// The layout of the input, the filter and the output.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Lets `f32` inputs be rounded to 10 bits of mantissa, for tensor cores. The default is no.
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// `[batch, output channels, height, width]`, or what is wrong with the convolution.
    pub fn output_shape(&self) -> DnnResult<[usize; 4]> {
        let (Self { groups, .. }, [batch, channels, height, width]) = (*self, self.input);
        let [outputs, in_group, ..] = self.filter;
        Dense("input", NCHW, self.input).count()?;
        Dense("filter", FILTER, self.filter).count()?;
        positive("the filter's output channels", outputs)?;
        positive("the groups", groups)?;
        if in_group.checked_mul(groups) != Some(channels) {
            invalid!(
                "the input has {channels} channels, and the filter {in_group} channels in each of \
                 {groups} groups"
            );
        }
        if !outputs.is_multiple_of(groups) {
            invalid!("{outputs} output channels can't be split into {groups} groups");
        }
        let [height, width] = self.window.places([height, width])?;
        let output = [batch, outputs, height, width];
        Dense("output", NCHW, output).count()?;
        self.refuse_vast_padding().map(|()| output)
    }

    /// cuDNN chooses engines by the tensors' sizes, and some fault on an offset far outside them.
    fn refuse_vast_padding(&self) -> DnnResult<()> {
        let [_, channels, height, width] = self.input.map(|size| size as u128);
        let [above, beside] = self.window.padding.map(|size| size as u128);
        let padded = channels * (height + 2 * above) * (width + 2 * beside);
        let most = (9 * channels * height * width).max(1 << 26);
        if padded > most {
            invalid!("with its padding an image has {padded} elements, and may have {most}");
        }
        Ok(())
    }
}

impl DnnHandle {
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
        let run = || {
            let shape = conv.output_shape()?;
            Dense("input", NCHW, conv.input).check(input.len())?;
            Dense("filter", FILTER, conv.filter).check(filter.len())?;
            Dense("output", NCHW, shape).check(output.len())?;
            if let Some(bias) = &epilogue.bias {
                Dense("bias", [FILTER[0]], [shape[1]]).check(bias.len())?;
            }
            if let Some(residual) = &epilogue.residual {
                Dense("residual", NCHW, shape).check(residual.len())?;
            }
            let relu = match epilogue.activation {
                None => false,
                Some(Activation::Relu) => true,
                Some(other) => invalid!("a convolution can end with Relu, not with {other:?}"),
            };
            if output.is_empty() {
                return Ok(());
            }
            // Without a bias, cuDNN fuses only by compiling, and not at all in NCHW. The zeros are
            // made each time, since a fill that a graph has captured may never have run.
            let needs_zeros = epilogue.bias.is_none() && (relu || epilogue.residual.is_some());
            let zeros = needs_zeros.then(|| DeviceBuffer::zeroed(self.stream(), shape[1]));
            let zeros = zeros.transpose()?;
            let bias = zeros.as_ref().map(Buffer::as_view).or(epilogue.bias);
            let epilogue = Epilogue { bias, ..epilogue };
            let operands =
                Operands::binary(output, [Use::read(input), Use::read(filter)], &epilogue);
            let operation = Operation::Conv { conv: *conv, output: shape, relu };
            // SAFETY: each buffer has been checked against its shape.
            unsafe { self.run(operation, T::TYPE, operands) }
        };
        run().map_err(|error| error.during(conv))
    }
}
