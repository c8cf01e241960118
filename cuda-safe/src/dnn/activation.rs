//! Functions of each element by itself, and their gated forms.

use super::kernels::{ACTIVATE, packed, shared_out};
use super::operand::{Rows, check_len, refuse_sharing};
use super::{BlasHandle, DnnElement, DnnHandle, DnnResult};
use crate::memory::{Buffer, BufferMut, View};
use crate::order::Use;

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`
    Relu,
    /// `x Φ(x)`, where Φ is the normal distribution function.
    Gelu,
    /// GELU by its approximation with `tanh`.
    GeluTanh,
    /// `1 / (1 + exp(-x))`
    Sigmoid,
    /// `tanh(x)`
    Tanh,
    /// `x / (1 + exp(-x))`, which is also called swish.
    Silu,
    /// `x` if it is positive, else `exp(x) - 1`.
    Elu,
}

/// The number that our kernels know a function by, or its absence.
pub(super) fn function_number(activation: Option<Activation>) -> i32 {
    activation.map_or(-1, |activation| activation as i32)
}

/// The shape of a [gated activation](DnnHandle::gated).
///
/// ```no_run
/// # use cuda_safe::{dnn::*, prelude::*};
/// # fn run(dnn: &mut DnnHandle, y: &mut DeviceBuffer<bf16>, both: &DeviceBuffer<bf16>) -> DnnResult<()> {
/// // Each of 16 rows of `both` has a gate's 8,192 elements, and then those that it multiplies.
/// let swiglu = Gated::new(Activation::Silu, 16, 8192).input_stride(2 * 8192);
/// dnn.gated(&swiglu, y, both, &both.slice(8192..)?)
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "SwiGLU", alias = "GeGLU", alias = "GLU")]
#[must_use]
pub struct Gated {
    activation: Activation,
    shape: [usize; 2],
    input_stride: Option<usize>,
}

impl Gated {
    /// It is SwiGLU with [`Activation::Silu`], and GeGLU with either GELU.
    pub fn new(activation: Activation, rows: usize, width: usize) -> Self {
        Self { activation, shape: [rows, width], input_stride: None }
    }

    /// The elements from one row to the next in both inputs, which may then go on after their last
    /// rows. By default there are no gaps. The output never has any.
    pub fn input_stride(self, stride: usize) -> Self {
        Self { input_stride: Some(stride), ..self }
    }
}

impl DnnHandle {
    /// Queues `output[i] = activation(input[i])`.
    #[doc(alias = "cudnnActivationForward")]
    pub fn activation<T: DnnElement>(
        &mut self,
        activation: Activation,
        output: &mut impl BufferMut<Elem = T>,
        input: &impl Buffer<Elem = T>,
    ) -> DnnResult<()> {
        let mut run = || {
            let len = input.len();
            check_len("output", output.len(), ("as long as the input", len))?;
            // SAFETY: both buffers have one row of that length.
            unsafe { self.activate(activation, output, (input, None), [1, len, len]) }
        };
        run().map_err(|error| error.during(activation))
    }

    /// Queues `output = activation(gate) × input`, element by element.
    pub fn gated<T: DnnElement>(
        &mut self,
        gated: &Gated,
        output: &mut impl BufferMut<Elem = T>,
        gate: &impl Buffer<Elem = T>,
        input: &impl Buffer<Elem = T>,
    ) -> DnnResult<()> {
        let mut run = || {
            let Gated { activation, shape: shape @ [rows, width], input_stride } = *gated;
            let operand = |name| Rows(name, ["rows", "width"], shape);
            let stride = operand("gate").check_strided(input_stride, gate.len())?;
            operand("input").check_strided(input_stride, input.len())?;
            operand("output").check(output.len())?;
            let inputs = (gate, Some(input.as_view()));
            // SAFETY: each buffer has been checked against its rows.
            unsafe { self.activate(activation, output, inputs, [rows, width, stride]) }
        };
        run().map_err(|error| error.during(gated))
    }

    /// # Safety
    ///
    /// The inputs hold those rows at that stride, and the output holds them with no gaps.
    unsafe fn activate<T: DnnElement>(
        &mut self,
        activation: Activation,
        output: &mut impl BufferMut<Elem = T>,
        (input, factors): (&impl Buffer<Elem = T>, Option<View<'_, T>>),
        shape @ [rows, width, _]: [usize; 3],
    ) -> DnnResult<()> {
        if output.is_empty() {
            return Ok(());
        }
        let (output, input) = (Use::write(output), Use::read(input));
        let second = factors.as_ref().map(Use::read);
        refuse_sharing(&[("output", Some(output)), ("input", Some(input)), ("input", second)])?;
        let BlasHandle { kernels, queue, .. } = &mut self.blas;
        let kernel = kernels.get(queue.stream.context(), ACTIVATE, &[T::CPP])?;
        let launch = shared_out(rows, width, packed::<T>());
        let [rows, width, stride] = shape.map(|size| size as u64);
        let args = (output, input, factors, function_number(Some(activation)), rows, width, stride);
        // SAFETY: the kernel touches those rows alone.
        Ok(unsafe { queue.stream.launch(kernel, launch, args) }?)
    }
}
