//! Two-dimensional pooling.

use super::cudnn::Operation;
use super::error::invalid;
use super::kernels::{POOL, packed};
use super::operand::check_len;
use super::plan::Operands;
use super::shape::{Dense, MAX, NCHW, Window};
use super::{BlasHandle, DnnElement, DnnHandle, DnnResult, Layout};
use crate::kernel::Launch;
use crate::memory::{Buffer, BufferMut};
use crate::order::Use;

/// Of each block of our kernel.
const THREADS: usize = 256;
/// Our kernel gives a window several threads until a launch has about this many.
const BUSY_THREADS: usize = 1 << 17;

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

    /// The layout of the input and the output. NHWC, and an input of 1 × 1, need NVRTC.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// `[batch, channels, height, width]`, rounded down, or what is wrong with the pooling.
    pub fn output_shape(&self) -> DnnResult<[usize; 4]> {
        let [batch, channels, height, width] = self.input;
        count("input", self.input)?;
        let [height, width] = self.places([height, width])?;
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
        count("output", output)?;
        // cuDNN's kernel multiplies these in 32 bits, and after an overflow leaves outputs unwritten.
        let (window, plane) = (self.window.size[1], height.saturating_mul(width));
        let most = MAX / window.min(512);
        if self.described_layout() == Layout::Nchw && !self.input.contains(&0) && plane > most {
            invalid!(
                "the output has {height} × {width} elements for each channel, and with a window's \
                 width of {window} cuDNN can give {most}: pool the image in parts"
            );
        }
        Ok(output)
    }

    /// The output's height and width. An input with no rows or columns has places only in its padding.
    fn places(&self, image: [usize; 2]) -> DnnResult<[usize; 2]> {
        let Window { size, padding, .. } = self.window;
        let is_void =
            [0, 1].map(|i| image[i] == 0 && padding[i].saturating_mul(2) < size[i].max(1));
        let places =
            self.window.places([0, 1].map(|i| if is_void[i] { size[i] } else { image[i] }))?;
        Ok([0, 1].map(|i| if is_void[i] { 0 } else { places[i] }))
    }

    /// Where the layouts coincide, cuDNN has precompiled engines only for one channel.
    pub(super) fn described_layout(&self) -> Layout {
        match self.input {
            [_, _, 1, 1] => Layout::Nhwc,
            [_, 1, _, _] => Layout::Nchw,
            _ => self.layout,
        }
    }
}

/// The elements of images, any of whose dimensions may be zero.
fn count(operand: &'static str, shape: [usize; 4]) -> DnnResult<usize> {
    if shape.contains(&0) && shape.iter().all(|&size| size <= MAX) {
        return Ok(0);
    }
    Dense(operand, NCHW, shape).count()
}

impl DnnHandle {
    /// Queues a pooling. A window of padding alone gives −∞, 0 or NaN, in the order of [`Pooling`].
    #[doc(alias = "cudnnPoolingForward")]
    pub fn pool2d<T: DnnElement>(
        &mut self,
        pool: &Pool2d,
        output: &mut impl BufferMut<Elem = T>,
        input: &impl Buffer<Elem = T>,
    ) -> DnnResult<()> {
        let mut run = || {
            let shape = pool.output_shape()?;
            for (operand, shape, len) in
                [("input", pool.input, input.len()), ("output", shape, output.len())]
            {
                match shape.contains(&0) {
                    true => check_len(operand, len, ("with a dimension of 0", 0)),
                    false => Dense(operand, NCHW, shape).check(len),
                }?;
            }
            if output.is_empty() {
                return Ok(());
            }
            // cuDNN would compile a kernel for each shape in NHWC, and takes no empty input. All the
            // outputs of one are the same, so their layout doesn't matter.
            if pool.described_layout() == Layout::Nhwc || input.is_empty() {
                // SAFETY: both buffers have been checked against their shapes.
                return unsafe { self.pool_nhwc(pool, shape, output, input) };
            }
            let operation = Operation::Pool { pool: *pool, output: shape };
            // SAFETY: both buffers have been checked against their shapes.
            unsafe { self.run(operation, T::TYPE, Operands::unary(output, input)) }
        };
        run().map_err(|error| error.during(pool))
    }

    /// # Safety
    ///
    /// The buffers have the pooling's shapes, which have been checked, and the output is not empty.
    unsafe fn pool_nhwc<T: DnnElement>(
        &mut self,
        &Pool2d { pooling, input: [batch, channels, height, width], window, .. }: &Pool2d,
        [.., rows, columns]: [usize; 4],
        output: &mut impl BufferMut<Elem = T>,
        input: &impl Buffer<Elem = T>,
    ) -> DnnResult<()> {
        Operands::unary(output, input).refuse_overlap()?;
        let BlasHandle { kernels, queue, .. } = &mut self.blas;
        let kernel = kernels.get(queue.stream.context(), POOL, &[T::CPP])?;
        let packs =
            output.len().div_ceil(if channels % packed::<T>() == 0 { packed::<T>() } else { 1 });
        let taps = window.size[0].min(height) * window.size[1].min(width);
        let sharing = 1 << (BUSY_THREADS / packs).min(taps / 4).clamp(1, THREADS).ilog2();
        let across = THREADS / sharing;
        let launch = Launch::new(packs.div_ceil(across) as u32, (across as u32, sharing as u32));
        let Window { size, stride, padding, .. } = window;
        let pairs = [[batch, channels], [height, width], [rows, columns], size, stride, padding];
        let shape = pairs.map(|pair| pair.map(|number| number as u32));
        let args = (Use::write(output), Use::read(input), pooling as i32, shape);
        // SAFETY: the kernel writes each output, and reads only pixels that are in the image.
        Ok(unsafe { queue.stream.launch(kernel, launch, args) }?)
    }
}
