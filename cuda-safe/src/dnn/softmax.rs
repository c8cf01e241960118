//! Softmax along one axis.

use super::cudnn::SoftmaxPlan;
use super::operand::check_len;
use super::plan::Operands;
use super::shape::Dense;
use super::{DnnElement, DnnHandle, DnnResult};
use crate::memory::{Buffer, BufferMut};

const DIMENSIONS: [&str; 3] = ["rows", "length", "inner size"];

/// The shape of a [softmax](DnnHandle::softmax).
///
/// ```
/// use cuda_safe::dnn::Softmax;
///
/// let of_logits = Softmax::new(64, 1000);
/// let over_the_channels_of_nchw = Softmax::new(8, 21).inner(32 * 32).log(true);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Softmax {
    pub(super) shape: [usize; 3],
    pub(super) log: bool,
}

impl Softmax {
    /// Each of `rows` rows of `length` elements comes to sum to 1.
    pub fn new(rows: usize, length: usize) -> Self {
        Self { shape: [rows, length, 1], log: false }
    }

    /// Makes the elements `[rows, length, inner]`. The sums are still along `length`.
    pub fn inner(self, inner: usize) -> Self {
        Self { shape: [self.shape[0], self.shape[1], inner], ..self }
    }

    /// Gives the results' logarithms.
    pub fn log(self, log: bool) -> Self {
        Self { log, ..self }
    }
}

impl DnnHandle {
    /// Queues a softmax. Each row's greatest element is taken off first, so none overflows.
    #[doc(alias = "cudnnSoftmaxForward")]
    pub fn softmax<T: DnnElement>(
        &mut self,
        softmax: &Softmax,
        output: &mut impl BufferMut<Elem = T>,
        input: &impl Buffer<Elem = T>,
    ) -> DnnResult<()> {
        let mut run = || {
            if softmax.shape.contains(&0) {
                check_len("input", input.len(), ("with a dimension of 0", 0))?;
                return check_len("output", output.len(), ("with a dimension of 0", 0));
            }
            Dense("input", DIMENSIONS, softmax.shape).check(input.len())?;
            Dense("output", DIMENSIONS, softmax.shape).check(output.len())?;
            let session = self.cudnn.session(self.blas.stream().context())?;
            let plan = SoftmaxPlan::new(session, *softmax, T::TYPE)?;
            self.blas.queue.with_aligned(Operands::unary(output, input), |queue, operands| {
                // SAFETY: both buffers have been checked against the shape.
                unsafe { queue.submit(&plan, operands, ()) }
            })
        };
        run().map_err(|error| error.during(softmax))
    }
}
