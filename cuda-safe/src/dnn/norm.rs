//! RMS norm and layer norm.

use super::error::invalid;
use super::kernels::{NORM, packed};
use super::operand::{Rows, check_len, refuse_sharing};
use super::{BlasHandle, DnnElement, DnnHandle, DnnResult};
use crate::kernel::Launch;
use crate::memory::{Buffer, BufferMut, View, ViewMut};
use crate::order::Use;

/// The packs of elements that a thread of the kernel keeps in registers.
const HELD: usize = 4;
/// With fewer rows than this the GPU has threads to spare, and each takes one pack.
const FEW_ROWS: usize = 256;

/// The kind and the shape of a [norm](DnnHandle::norm) of each row.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Norm {
    shape: [usize; 2],
    centres: bool,
    epsilon: f32,
}

impl Norm {
    /// `x / √(mean(x²) + epsilon)`
    #[doc(alias = "rms_norm", alias = "RMSNorm")]
    pub fn rms(rows: usize, width: usize) -> Self {
        Self { shape: [rows, width], centres: false, epsilon: 1e-5 }
    }

    /// `(x − mean(x)) / √(variance(x) + epsilon)`, where the variance is over `width`, as in PyTorch.
    #[doc(alias = "layer_norm", alias = "LayerNorm")]
    pub fn layer(rows: usize, width: usize) -> Self {
        Self { centres: true, ..Self::rms(rows, width) }
    }

    /// The default is 1e-5.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// A row has a power of two of threads. Rows of a warp or less share a block.
    fn launch<T>(&self) -> Launch<'static> {
        let [rows, width] = self.shape;
        let each = packed::<T>() * if rows < FEW_ROWS { 1 } else { HELD };
        let along = width.div_ceil(each).next_power_of_two().min(1024);
        let across = if along <= 32 { 128 / along } else { 1 };
        Launch::new(rows.div_ceil(across) as u32, (along as u32, across as u32))
    }
}

/// The optional operands of a [norm](DnnHandle::norm).
#[derive(Debug)]
#[must_use]
pub struct NormTerms<'a, T> {
    weight: Option<View<'a, T>>,
    bias: Option<View<'a, T>>,
    residual: Option<ViewMut<'a, T>>,
}

impl<'a, T: DnnElement> NormTerms<'a, T> {
    /// There are none.
    pub fn new() -> Self {
        Self { weight: None, bias: None, residual: None }
    }

    /// Multiplies the results by a value for each column.
    pub fn weight(self, weight: &'a impl Buffer<Elem = T>) -> Self {
        Self { weight: Some(weight.as_view()), ..self }
    }

    /// Then adds a value for each column.
    pub fn bias(self, bias: &'a impl Buffer<Elem = T>) -> Self {
        Self { bias: Some(bias.as_view()), ..self }
    }

    /// First adds the input to `residual`, and takes the norm of the sums that are stored there.
    pub fn residual(self, residual: &'a mut impl BufferMut<Elem = T>) -> Self {
        Self { residual: Some(residual.as_view_mut()), ..self }
    }
}

impl<T: DnnElement> Default for NormTerms<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl DnnHandle {
    /// Queues `output = norm(input) × weight + bias`, or with a residual `residual += input` and then
    /// the same of `residual`, in one kernel.
    ///
    /// ```no_run
    /// # use cuda_safe::{dnn::*, prelude::*};
    /// # type Tensor = DeviceBuffer<bf16>;
    /// # fn run(dnn: &mut DnnHandle, [y, hidden]: [&mut Tensor; 2], [update, gains]: [&Tensor; 2]) -> DnnResult<()> {
    /// let norm = Norm::rms(16, 4096).epsilon(1e-6);
    /// dnn.norm(&norm, y, update, NormTerms::new().weight(gains).residual(hidden))
    /// # }
    /// ```
    pub fn norm<T: DnnElement>(
        &mut self,
        norm: &Norm,
        output: &mut impl BufferMut<Elem = T>,
        input: &impl Buffer<Elem = T>,
        NormTerms { weight, bias, mut residual }: NormTerms<'_, T>,
    ) -> DnnResult<()> {
        let run = || {
            let Norm { shape: shape @ [rows, width], centres, epsilon } = *norm;
            if !(0.0..f32::INFINITY).contains(&epsilon) {
                invalid!("epsilon must be finite and not negative");
            }
            let operand = |name| Rows(name, ["rows", "width"], shape);
            operand("input").check(input.len())?;
            operand("output").check(output.len())?;
            residual.iter().try_for_each(|residual| operand("residual").check(residual.len()))?;
            for (name, values) in [("weight", &weight), ("bias", &bias)] {
                values
                    .iter()
                    .try_for_each(|values| check_len(name, values.len(), ("width", width)))?;
            }
            if output.is_empty() {
                return Ok(());
            }
            let (output, input) = (Use::write(output), Use::read(input));
            refuse_sharing(&[
                ("output", Some(output)),
                ("residual", residual.as_mut().map(Use::write)),
                ("input", Some(input)),
                ("weight", weight.as_ref().map(Use::read)),
                ("bias", bias.as_ref().map(Use::read)),
            ])?;
            let BlasHandle { kernels, queue, .. } = &mut self.blas;
            let kernel = kernels.get(queue.stream.context(), NORM, &[T::CPP])?;
            let (centres, rows, width) = (i32::from(centres), rows as u64, width as u64);
            let args = (output, input, residual, weight, bias, centres, epsilon, rows, width);
            // SAFETY: the kernel touches the rows and columns that each buffer was checked against.
            Ok(unsafe { queue.stream.launch(kernel, norm.launch::<T>(), args) }?)
        };
        run().map_err(|error| error.during(norm))
    }
}
