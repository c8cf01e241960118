//! Two-dimensional pooling.

use super::cudnn::Operation;
use super::element::Type;
use super::error::invalid;
use super::plan::Operands;
use super::shape::{Dense, MAX, NCHW, Window};
use super::{BlasHandle, DnnElement, DnnHandle, DnnResult, Layout};
use crate::memory::{Buffer, BufferMut};

/// What a [`Pool2d`] makes of each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pooling {
    /// The greatest element. Padding never counts.
    Max,
    /// The mean, in which padding counts as zeros, as in PyTorch by default.
    Average,
    /// The mean of the elements that are not padding.
    AverageWithoutPadding,
}

/// The shape of a [pooling](DnnHandle::pool2d). Each pair is for the height, then the width.
///
/// ```
/// use cuda_safe::dnn::{Pool2d, Pooling};
///
/// let pool = Pool2d::new(Pooling::Max, [1, 64, 112, 112], [3, 3]).stride([2, 2]).padding([1, 1]);
/// assert_eq!(pool.output_shape()?, [1, 64, 56, 56]);
/// # Ok::<(), cuda_safe::dnn::DnnError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Pool2d {
    pub(super) pooling: Pooling,
    pub(super) input: [usize; 4],
    pub(super) window: Window,
    pub(super) layout: Layout,
}

impl Pool2d {
    /// The `input` is `[batch, channels, height, width]`.
    pub fn new(pooling: Pooling, input: [usize; 4], window: [usize; 2]) -> Self {
        let window = Window { size: window, stride: window, padding: [0; 2], dilation: [1; 2] };
        Self { pooling, input, window, layout: Layout::default() }
    }

    /// How far the window moves for each output. The default is its size.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { window: Window { stride, ..self.window }, ..self }
    }

    /// The border on each side of the input, which must be less than the window.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self { window: Window { padding, ..self.window }, ..self }
    }

    /// The layout of the input and the output. For NHWC, and for an input of 1 × 1, cuDNN compiles
    /// a kernel with NVRTC.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// `[batch, channels, height, width]`, rounded down, or what is wrong with the pooling.
    pub fn output_shape(&self) -> DnnResult<[usize; 4]> {
        let [batch, channels, height, width] = self.input;
        Dense("input", NCHW, self.input).count()?;
        let [height, width] = self.window.places([height, width])?;
        for (axis, name) in NCHW[2..].iter().enumerate() {
            let (padding, size) = (self.window.padding[axis], self.window.size[axis]);
            if padding >= size {
                invalid!(
                    "the padding in {name} is {padding}, and must be under the window's {size}"
                );
            }
        }
        let is_one_pixel = self.input[2..] == [1, 1] && channels > 1;
        if self.layout == Layout::Nchw && is_one_pixel && [height, width] != [1, 1] {
            invalid!("an input whose height and width are 1 can give a larger output only in NHWC");
        }
        let output = [batch, channels, height, width];
        Dense("output", NCHW, output).count()?;
        // cuDNN's kernel multiplies these in 32 bits, and after an overflow leaves outputs unwritten.
        let (window, plane) = (self.window.size[1], height * width);
        let most = MAX / window.min(512);
        if self.described_layout() == Layout::Nchw && plane > most {
            invalid!(
                "the output has {height} × {width} elements for each channel, and with a window's \
                 width of {window} cuDNN can give {most}: pool the image in parts"
            );
        }
        Ok(output)
    }

    /// The engine for a lone pooling in NHWC takes `bf16` for `f32`, and writes beyond the output. It
    /// also faults if the window's width overflows a byte, or if its product with an image's outputs
    /// overflows 32 bits.
    pub(super) fn defeats_usual_engine(&self, element: Type, output: [usize; 4]) -> bool {
        let width = self.window.size[1];
        let overflows =
            width > u8::MAX.into() || output[1..].iter().product::<usize>() > MAX / width;
        self.described_layout() == Layout::Nhwc && (element == Type::Bf16 || overflows)
    }

    /// Where the layouts coincide, cuDNN has engines for only one description.
    pub(super) fn described_layout(&self) -> Layout {
        match self.input {
            [_, _, 1, 1] => Layout::Nhwc,
            [_, 1, _, _] => Layout::Nchw,
            _ => self.layout,
        }
    }
}

impl DnnHandle {
    /// Queues a pooling.
    #[doc(alias = "cudnnPoolingForward")]
    pub fn pool2d<T: DnnElement>(
        &mut self,
        pool: &Pool2d,
        output: &mut impl BufferMut<Elem = T>,
        input: &impl Buffer<Elem = T>,
    ) -> DnnResult<()> {
        let mut run = || {
            let shape = pool.output_shape()?;
            Dense("input", NCHW, pool.input).check(input.len())?;
            Dense("output", NCHW, shape).check(output.len())?;
            if output.is_empty() {
                return Ok(());
            }
            // cuDNN's other engine loses a maximum's NaNs.
            if pool.pooling == Pooling::Max && pool.defeats_usual_engine(T::TYPE, shape) {
                Operands::unary(output, input).refuse_overlap()?;
                let BlasHandle { maxima, queue, .. } = &mut self.blas;
                // SAFETY: both buffers have been checked against their shapes.
                return unsafe { maxima.max_pool(&queue.stream, (pool, shape), output, input) };
            }
            let operation = Operation::Pool { pool: *pool, output: shape };
            // SAFETY: both buffers have been checked against their shapes.
            unsafe { self.run(operation, T::TYPE, Operands::unary(output, input)) }
        };
        run().map_err(|error| error.during(pool))
    }
}
