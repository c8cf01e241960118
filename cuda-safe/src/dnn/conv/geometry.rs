//! The shape of a convolution, and its checks.

use std::{array, fmt};

use crate::dnn::error::invalid;
use crate::dnn::shape::{Dense, Window, axes, positive};
use crate::dnn::{DnnResult, Layout};

/// A convolution over `[batch, channels, width]`.
pub type Conv1d = Conv<3, 1>;
/// A convolution over `[batch, channels, height, width]`.
pub type Conv2d = Conv<4, 2>;
/// A convolution over `[batch, channels, depth, height, width]`.
pub type Conv3d = Conv<5, 3>;

/// The shape of a [convolution](crate::DnnHandle::conv2d) and of its gradients: a [`Conv1d`],
/// [`Conv2d`] or [`Conv3d`]. As in PyTorch, the filter is not flipped. Each setting has a number for
/// each axis that the filter slides along, in the order of the shape.
///
/// ```
/// let stem = cuda_safe::dnn::Conv2d::new([1, 3, 224, 224], [64, 3, 7, 7]);
/// assert_eq!(stem.stride([2, 2]).padding([3, 3]).output_shape()?, [1, 64, 112, 112]);
/// # Ok::<(), cuda_safe::dnn::DnnError>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[must_use]
pub struct Conv<const RANK: usize, const AXES: usize> {
    pub(in crate::dnn) input: [usize; RANK],
    pub(in crate::dnn) filter: [usize; RANK],
    pub(in crate::dnn) window: Window<AXES>,
    groups: usize,
    pub(in crate::dnn) layout: Layout,
    pub(in crate::dnn) tf32: bool,
}

impl<const RANK: usize, const AXES: usize> Conv<RANK, AXES> {
    /// The `input` is `[batch, channels, …]`, and the `filter` is
    /// `[output channels, channels / groups, …]`.
    pub fn new(input: [usize; RANK], filter: [usize; RANK]) -> Self {
        const { assert!(matches!((RANK, AXES), (3, 1) | (4, 2) | (5, 3))) };
        let size = Self::image(filter);
        let window = Window { size, stride: [1; AXES], padding: [0; AXES], dilation: [1; AXES] };
        Self { input, filter, window, groups: 1, layout: Layout::default(), tf32: false }
    }

    /// How far the filter moves for each output. The default is 1.
    pub fn stride(self, stride: [usize; AXES]) -> Self {
        Self { window: Window { stride, ..self.window }, ..self }
    }

    /// The zeros on each side of the input. The default is none.
    pub fn padding(self, padding: [usize; AXES]) -> Self {
        Self { window: Window { padding, ..self.window }, ..self }
    }

    /// How far apart the filter's elements are. The default is 1.
    pub fn dilation(self, dilation: [usize; AXES]) -> Self {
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

    /// `[batch, output channels, …]`, or what is wrong with the convolution.
    pub fn output_shape(&self) -> DnnResult<[usize; RANK]> {
        let (groups, channels) = (self.groups, self.input[1]);
        let (outputs, in_group) = (self.filter[0], self.filter[1]);
        Self::images("input", self.input).count()?;
        self.filters("filter").count()?;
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
        let output = joined([self.input[0], outputs], self.window.slide(Self::image(self.input))?);
        Self::images("output", output).count()?;
        self.refuse_vast_padding().map(|()| output)
    }

    /// cuDNN chooses engines by the tensors' sizes, and some fault on an offset far outside them.
    fn refuse_vast_padding(&self) -> DnnResult<()> {
        let elements = |padding: [usize; AXES]| {
            let sizes = Self::image(self.input).into_iter().zip(padding);
            let pixels: u128 = sizes.map(|(size, padding)| (size + 2 * padding) as u128).product();
            pixels * self.input[1] as u128
        };
        let (padded, most) =
            (elements(self.window.padding), (9 * elements([0; AXES])).max(1 << 26));
        if padded > most {
            invalid!("with its padding an image has {padded} elements, and may have {most}");
        }
        Ok(())
    }

    fn image(shape: [usize; RANK]) -> [usize; AXES] {
        array::from_fn(|axis| shape[2 + axis])
    }

    /// An operand that is a batch of images.
    pub(super) fn images(operand: &'static str, shape: [usize; RANK]) -> Dense<RANK> {
        Dense(operand, joined(["batch", "channels"], axes::<AXES>()), shape)
    }

    /// An operand of the filter's shape.
    pub(super) fn filters(&self, operand: &'static str) -> Dense<RANK> {
        let names = joined(["output channels", "channels in a group"], axes::<AXES>());
        Dense(operand, names, self.filter)
    }

    /// The same convolution and its `output`, with a size of 1 along the axes that it lacks.
    pub(super) fn in_3d(&self, output: [usize; RANK]) -> (Conv3d, [usize; 5]) {
        let widen = |numbers: [usize; AXES], missing| -> [usize; 3] {
            array::from_fn(|axis| (axis + AXES).checked_sub(3).map_or(missing, |at| numbers[at]))
        };
        let shape = |of: [usize; RANK]| joined([of[0], of[1]], widen(Self::image(of), 1));
        let Window { stride, padding, dilation, .. } = self.window;
        // Steps that are never taken may be of any size, so cuDNN is not given vast ones.
        let (image, filter) = (Self::image(self.input), Self::image(self.filter));
        let stride =
            array::from_fn(|axis| stride[axis].min((image[axis] + 2 * padding[axis]).max(1)));
        let dilation = array::from_fn(|axis| if filter[axis] == 1 { 1 } else { dilation[axis] });
        let conv = Conv3d::new(shape(self.input), shape(self.filter))
            .stride(widen(stride, 1))
            .padding(widen(padding, 0))
            .dilation(widen(dilation, 1));
        (conv.groups(self.groups).layout(self.layout).tf32(self.tf32), shape(output))
    }
}

impl<const RANK: usize, const AXES: usize> fmt::Debug for Conv<RANK, AXES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(&format!("Conv{AXES}d"))
            .field("input", &self.input)
            .field("filter", &self.filter)
            .field("stride", &self.window.stride)
            .field("padding", &self.window.padding)
            .field("dilation", &self.window.dilation)
            .field("groups", &self.groups)
            .field("layout", &self.layout)
            .field("tf32", &self.tf32)
            .finish()
    }
}

fn joined<T: Copy, const RANK: usize, const AXES: usize>(
    first: [T; 2],
    rest: [T; AXES],
) -> [T; RANK] {
    array::from_fn(|place| if place < 2 { first[place] } else { rest[place - 2] })
}
