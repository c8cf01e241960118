//! Kernels of our own, for the two maxima in which the libraries turn a NaN into a number.

use super::blas::Matrix;
use super::{BlasElement, DnnElement, DnnResult, Pool2d};
use crate::error::CudaResult;
use crate::kernel::{Function, Launch, Module};
use crate::memory::{Buffer, BufferMut};
use crate::order::Use;
use crate::stream::Stream;

/// A handle's kernels, which are loaded when it first needs one.
#[derive(Default)]
pub(super) struct Maxima(Option<[Function; 2]>);

impl Maxima {
    fn kernels(&mut self, stream: &Stream) -> CudaResult<&[Function; 2]> {
        let load = || -> CudaResult<_> {
            let module = Module::from_ptx(stream.context(), include_str!("maxima.ptx"))?;
            Ok([module.get_function("cuda_safe_relu")?, module.get_function("cuda_safe_max_pool")?])
        };
        let kernels = self.0.take().map_or_else(load, Ok)?;
        Ok(self.0.insert(kernels))
    }

    /// Applies ReLU in place.
    ///
    /// # Safety
    ///
    /// `data` holds `batch` such matrices, which are not empty and don't overlap.
    pub(super) unsafe fn relu<T: BlasElement>(
        &mut self,
        stream: &Stream,
        data: &mut impl BufferMut<Elem = T>,
        (Matrix { lines, line_len, leading, stride, .. }, batch): (Matrix, usize),
    ) -> DnnResult<()> {
        let ([relu, _], count) = (self.kernels(stream)?, batch * lines * line_len);
        let launch = Launch::striding(count);
        let [size, count, line_len, leading, lines, stride] =
            [size_of::<T>(), count, line_len, leading, lines, stride].map(|number| number as u64);
        let infinity = T::INFINITY_BITS;
        let args = (Use::write(data), size, infinity, count, line_len, leading, lines, stride);
        // SAFETY: the kernel touches those matrices' elements alone.
        Ok(unsafe { stream.launch(relu, launch, args) }?)
    }

    /// # Safety
    ///
    /// The buffers have the pooling's shapes in NHWC, which have been checked and are not empty.
    pub(super) unsafe fn max_pool<T: DnnElement>(
        &mut self,
        stream: &Stream,
        (pool, [.., rows, columns]): (&Pool2d, [usize; 4]),
        output: &mut impl BufferMut<Elem = T>,
        input: &impl Buffer<Elem = T>,
    ) -> DnnResult<()> {
        let ([_, max_pool], count) = (self.kernels(stream)?, output.len() as u32);
        let ([_, channels, height, width], window) = (pool.input, pool.window);
        let pairs = [[height, width], [rows, columns], window.size, window.stride, window.padding];
        let shape = pairs.map(|pair| pair.map(|number| number as u32));
        let (size, infinity) = (size_of::<T>() as u64, T::INFINITY_BITS);
        let args =
            (Use::write(output), Use::read(input), size, infinity, count, channels as u32, shape);
        // SAFETY: the kernel writes `count` outputs, and reads only pixels that are in the image.
        Ok(unsafe { stream.launch(max_pool, Launch::elements(count), args) }?)
    }
}
