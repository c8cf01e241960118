//! The steps of an epilogue that cuBLASLt doesn't take, as a pass over the output.

use super::{BlasHandle, Matrix};
use crate::dnn::activation::function_number;
use crate::dnn::kernels::{FINISH, packed, shared_out};
use crate::dnn::operand::refuse_sharing;
use crate::dnn::{Activation, BlasElement, CastElement, DnnResult, Epilogue};
use crate::error::CudaResult;
use crate::kernel::{Function, Launch, Module};
use crate::memory::BufferMut;
use crate::order::Use;

impl BlasHandle {
    /// Loads what [`activate`](Self::activate) needs, so that it can't fail for that after a product.
    pub(super) fn load_activation<T: BlasElement>(
        &mut self,
        function: Activation,
    ) -> DnnResult<()> {
        match function {
            Activation::Relu => Ok(self.relu().map(drop)?),
            _ => self.load_finish::<T>(),
        }
    }

    /// Likewise for [`finish`](Self::finish).
    pub(super) fn load_finish<T: CastElement>(&mut self) -> DnnResult<()> {
        self.kernels.get(self.queue.stream.context(), FINISH, &[T::CPP]).map(drop)
    }

    /// It is in PTX, so that a product with a ReLU needs no NVRTC.
    fn relu(&mut self) -> CudaResult<Function> {
        let load = || {
            let module = Module::from_ptx(self.queue.stream.context(), include_str!("relu.ptx"))?;
            module.get_function("cuda_safe_relu")
        };
        let kernel = self.relu.take().map_or_else(load, Ok)?;
        Ok(self.relu.insert(kernel).clone())
    }

    /// Queues `c = activation(c)`.
    ///
    /// # Safety
    ///
    /// `c` holds `batch` such matrices, which are not empty and don't overlap.
    pub(super) unsafe fn activate<T: BlasElement>(
        &mut self,
        c: &mut impl BufferMut<Elem = T>,
        shape @ (Matrix { lines, line_len, leading, stride, .. }, batch): (Matrix, usize),
        activation: Activation,
    ) -> DnnResult<()> {
        if activation != Activation::Relu {
            // SAFETY: the contract is the same, with no bias or residual.
            return unsafe { self.finish(c, shape, 1.0, &Epilogue::new().activation(activation)) };
        }
        let (relu, count) = (self.relu()?, batch * lines * line_len);
        let launch = Launch::striding(count);
        let [size, count, line_len, leading, lines, stride] =
            [size_of::<T>(), count, line_len, leading, lines, stride].map(|number| number as u64);
        let args = (Use::write(c), size, T::INFINITY_BITS, count, line_len, leading, lines, stride);
        // SAFETY: the kernel touches those matrices' elements alone.
        Ok(unsafe { self.stream().launch(&relu, launch, args) }?)
    }

    /// Queues `c = epilogue(beta · c)`.
    ///
    /// # Safety
    ///
    /// `c` and any residual hold `batch` such matrices, which are not empty and don't overlap. Any
    /// bias is as long as a line.
    pub(super) unsafe fn finish<T: CastElement>(
        &mut self,
        c: &mut impl BufferMut<Elem = T>,
        (Matrix { lines, line_len, leading, stride, .. }, batch): (Matrix, usize),
        beta: f64,
        epilogue: &Epilogue<'_, T>,
    ) -> DnnResult<()> {
        let (c, Epilogue { bias, residual, activation }) = (Use::write(c), epilogue);
        let [of_bias, of_residual] = [bias, residual].map(|view| view.as_ref().map(Use::read));
        refuse_sharing(&[("output", Some(c)), ("bias", of_bias), ("residual", of_residual)])?;
        let kernel = self.kernels.get(self.queue.stream.context(), FINISH, &[T::CPP])?;
        let launch = shared_out(batch * lines, line_len, packed::<T>());
        let shape = [batch, stride, lines, leading, line_len].map(|size| size as u64);
        let args = (c, residual.as_ref(), bias.as_ref(), function_number(*activation), beta, shape);
        // SAFETY: the kernel touches those matrices' elements and the bias alone.
        Ok(unsafe { self.queue.stream.launch(kernel, launch, args) }?)
    }
}
