//! Matrix products, on cuBLASLt.

mod gemm;
mod mixed;
mod object;
mod problem;
mod second_pass;
mod session;

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use cuda_sys::cublas_lt::cublasLtHandle_t;
use lru::LruCache;

pub use gemm::{Gemm, Order};
pub use mixed::Scales;

use super::kernels::Kernels;
use super::plan::Operands;
use super::queue::Queue;
use super::{Activation, BlasElement, DnnResult, Epilogue};
use crate::kernel::Function;
use crate::memory::{Buffer, BufferMut};
use crate::order::Use;
use crate::stream::Stream;
use gemm::Matrix;
use problem::{Element, Extra, Problem};
use session::{LtPlan, Session};

/// The half of a [`DnnHandle`](super::DnnHandle) that multiplies matrices. The two have one
/// stream, the same workspaces and the same settings.
pub struct BlasHandle {
    pub(super) queue: Queue,
    pub(super) plans: LruCache<Problem, LtPlan>,
    pub(super) kernels: Kernels,
    relu: Option<Function>,
    session: Option<Session>,
    not_sync: PhantomData<Cell<()>>,
}

impl BlasHandle {
    pub(super) fn new(stream: Stream) -> Self {
        Self {
            queue: Queue::new(stream),
            plans: LruCache::unbounded(),
            kernels: Kernels::new(),
            relu: None,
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
            let Some(matrices) = gemm.check([a.len(), b.len(), c.len()], &epilogue)? else {
                return Ok(());
            };
            if gemm.k == 0 {
                // SAFETY: C and the epilogue have been checked against their buffers.
                return unsafe { self.finish(c, (matrices[2], gemm.batch), gemm.beta, &epilogue) };
            }
            let gelu = epilogue.activation == Some(Activation::GeluTanh);
            // Some algorithms' ReLU turns a NaN into zero, so that too is left to a kernel of ours.
            let unfused = epilogue.activation.filter(|_| !gelu);
            unfused.map(|activation| self.load_activation::<T>(activation)).transpose()?;
            let operands = Operands::binary(c, [Use::read(a), Use::read(b)], &epilogue);
            let (shapes, extra) = ((matrices, [Element::of::<T>(); 3]), Extra::Epilogue { gelu });
            // SAFETY: each operand has been checked against its buffer.
            unsafe {
                self.multiply(gemm, shapes, extra, operands)?;
                unfused.map_or(Ok(()), |last| self.activate(c, (matrices[2], gemm.batch), last))
            }
        };
        run().map_err(|error| error.during(gemm))
    }

    /// # Safety
    ///
    /// The operands hold the matrices, none of which is empty, and all that `extra` needs.
    unsafe fn multiply(
        &mut self,
        gemm: &Gemm,
        (mut matrices, mut elements): ([Matrix; 3], [Element; 3]),
        extra: Extra,
        mut operands: Operands<'_>,
    ) -> DnnResult<()> {
        let is_scaled = matches!(extra, Extra::Scales { .. });
        // A row-major matrix is its own transpose in column-major, and Cᵀ = Bᵀ Aᵀ.
        if gemm.order == Order::RowMajor {
            matrices.swap(0, 1);
            elements.swap(0, 1);
            operands.0.swap(1, 2);
            if is_scaled {
                operands.0.swap(3, 4);
            }
        }
        let problem = Problem::new(gemm, (matrices, elements), extra, operands.alignments());
        let has_residual = !is_scaled && operands.0[4].is_some();
        let scalars = [gemm.alpha, if has_residual { 1.0 } else { gemm.beta }];
        let settings = (self.queue.workspace_limit, self.queue.autotune);
        let session = self.session()?.clone();
        let candidates = || session.candidates(&problem, settings);
        // SAFETY: the problem has the operands' alignments, and matrices that fit in them.
        unsafe { self.queue.run((&mut self.plans, problem), operands, scalars, candidates) }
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
