//! Matrix products, on cuBLASLt.

mod gemm;
mod object;
mod problem;
mod session;

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use cuda_sys::cublas_lt::cublasLtHandle_t;

pub use gemm::{Gemm, Order};

use super::maxima::Maxima;
use super::plan::{Operands, Plans};
use super::queue::Queue;
use super::{Activation, BlasElement, DnnResult, Epilogue};
use crate::memory::{Buffer, BufferMut};
use crate::order::Use;
use crate::stream::Stream;
pub(super) use gemm::Matrix;
use problem::Problem;
use session::{LtPlan, Session};

/// The half of a [`DnnHandle`](super::DnnHandle) that multiplies matrices. The two have one
/// stream, one workspace and the same settings.
pub struct BlasHandle {
    pub(super) queue: Queue,
    pub(super) plans: Plans<Problem, LtPlan>,
    pub(super) maxima: Maxima,
    session: Option<Session>,
    not_sync: PhantomData<Cell<()>>,
}

impl BlasHandle {
    pub(super) fn new(stream: Stream) -> Self {
        Self {
            queue: Queue::new(stream),
            plans: Plans::new(),
            maxima: Maxima::default(),
            session: None,
            not_sync: PhantomData,
        }
    }

    /// Where its work is queued.
    pub fn stream(&self) -> &Stream {
        &self.queue.stream
    }

    /// cuBLASLt's handle, which is made if need be. To use buffers with it, go through
    /// [`Stream::enqueue`], and let that work end before this handle drops.
    #[doc(alias = "cublasLtHandle_t")]
    pub fn as_raw(&mut self) -> DnnResult<cublasLtHandle_t> {
        Ok(self.session()?.as_raw())
    }

    /// Queues `c = epilogue(alpha · a · b + beta · c)`.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// use cuda_safe::dnn::{Activation, DnnHandle, DnnResult, Epilogue, Gemm};
    ///
    /// /// A layer from 512 to 2048 features, whose weights have a row for each output.
    /// fn layer(
    ///     dnn: &mut DnnHandle,
    ///     [x, weights, bias]: [&DeviceBuffer<f32>; 3],
    /// ) -> DnnResult<DeviceBuffer<f32>> {
    ///     let rows = x.len() / 512;
    ///     let mut y = DeviceBuffer::alloc(dnn.stream(), rows * 2048)?;
    ///     let gemm = Gemm::new(rows, 2048, 512).transpose_b(true);
    ///     let epilogue = Epilogue::new().bias(bias).activation(Activation::GeluTanh);
    ///     dnn.blas_mut().gemm(&gemm, &mut y, x, weights, epilogue)?;
    ///     Ok(y)
    /// }
    /// ```
    #[doc(alias = "cublasLtMatmul", alias = "matmul")]
    pub fn gemm<T: BlasElement>(
        &mut self,
        gemm: &Gemm,
        c: &mut impl BufferMut<Elem = T>,
        a: &impl Buffer<Elem = T>,
        b: &impl Buffer<Elem = T>,
        epilogue: Epilogue<'_, T>,
    ) -> DnnResult<()> {
        let mut run = || {
            let Some(mut matrices) = gemm.check([a.len(), b.len(), c.len()], &epilogue)? else {
                return Ok(());
            };
            // A row-major matrix is its own transpose in column-major, and Cᵀ = Bᵀ Aᵀ.
            let mut inputs = [Use::read(a), Use::read(b)];
            if gemm.order == Order::RowMajor {
                inputs.swap(0, 1);
                matrices.swap(0, 1);
            }
            let operands = Operands::binary(c, inputs, &epilogue);
            let problem = Problem::new(gemm, matrices, &epilogue, operands.alignments())?;
            let scalars = [gemm.alpha, if epilogue.residual.is_some() { 1.0 } else { gemm.beta }];
            let (session, limit) = (self.session()?.clone(), self.queue.workspace_limit);
            let candidates = || session.candidates(&problem, limit);
            // SAFETY: the problem has the operands' alignments, and matrices that fit in them.
            unsafe { self.queue.run((&mut self.plans, problem), operands, scalars, candidates) }?;
            if epilogue.activation != Some(Activation::Relu) {
                return Ok(());
            }
            // SAFETY: C has been checked against its buffer.
            unsafe { self.maxima.relu(&self.queue.stream, c, (matrices[2], gemm.batch)) }
        };
        run().map_err(|error| error.during(gemm))
    }

    fn session(&mut self) -> DnnResult<&Session> {
        let session = self.session.take().map_or_else(|| Session::new(self.stream().context()), Ok);
        Ok(self.session.insert(session?))
    }
}

impl fmt::Debug for BlasHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BlasHandle").field(self.stream()).finish()
    }
}
