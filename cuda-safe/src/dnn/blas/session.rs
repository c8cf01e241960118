//! cuBLASLt's handle, and the plans that it makes.

use std::ffi::c_void;
use std::sync::Arc;
use std::{iter, ptr};

use cuda_sys::cublas_lt::{
    self, Table, cublasLtContext, cublasLtMatmulAlgo_t, cublasLtMatmulAlgoConfigAttributes_t,
    cublasLtMatmulHeuristicResult_t,
};
use cuda_sys::{CUdeviceptr, CUstream};

use super::object::{Object, call};
use super::problem::{Descriptors, Problem};
use crate::context::Context;
use crate::dnn::error::invalid;
use crate::dnn::owned::Handles;
use crate::dnn::plan::{Each, Plan, pointer};
use crate::dnn::queue::Candidates;
use crate::dnn::{BlasStatus, DnnError, DnnResult};
use crate::order::{Access, Resource, Use};
use crate::util::Handle;

const MOST_SUGGESTIONS: usize = 8;
/// The id of cuBLASLt's algorithm for products of a few columns.
const THIN_ALGORITHM: i32 = 11;

#[derive(Clone)]
pub(super) struct Session {
    lt: &'static Table,
    raw: Handle<cublasLtContext>,
    /// It keeps the handle ours.
    resource: Arc<dyn Resource>,
}

pub(in crate::dnn) struct LtPlan {
    session: Session,
    descriptors: Arc<Descriptors>,
    suggestion: cublasLtMatmulHeuristicResult_t,
}

impl Session {
    pub(super) fn new(context: &Context) -> DnnResult<Self> {
        let (_current, gpu) =
            (context.raw().enter_relaxed()?, context.device().compute_capability()?);
        let lt = cublas_lt::table_for([gpu.major, gpu.minor])?;
        let (raw, resource) = Handles::lend(context, || {
            // SAFETY: the call makes a handle, for the current context.
            let handle =
                unsafe { Object::new(|raw| call!(lt.cublasLtCreate(raw)), lt.cublasLtDestroy) }?;
            Ok((handle.raw, Box::new(handle)))
        })?;
        Ok(Self { lt, raw, resource })
    }

    pub(super) fn as_raw(&self) -> *mut cublasLtContext {
        self.raw.get()
    }

    /// The context is current.
    pub(super) fn candidates(
        self,
        problem: &Problem,
        workspace_limit: usize,
    ) -> DnnResult<Candidates<LtPlan>> {
        let (lt, descriptors) = (self.lt, Arc::new(problem.describe(self.lt)?));
        let preference = problem.preference(lt, workspace_limit)?;
        let [a, b, c] = descriptors.layouts.each_ref().map(|layout| layout.raw.get());
        let (mut found, mut count) =
            ([cublasLtMatmulHeuristicResult_t::default(); MOST_SUGGESTIONS], 0);
        // SAFETY: the objects are alive, and the call writes at most that many results, and a count.
        unsafe {
            call!(lt.cublasLtMatmulAlgoGetHeuristic(
                self.as_raw(),
                descriptors.product.raw.get(),
                a,
                b,
                c,
                c,
                preference.raw.get(),
                MOST_SUGGESTIONS as i32,
                found.as_mut_ptr(),
                &mut count,
            ))
        }?;
        let may_lose_epilogue = problem.may_lose_epilogue();
        let plans = found.into_iter().take(count as usize).map(move |suggestion| {
            super::object::check(suggestion.state, "cublasLtMatmulAlgoGetHeuristic", "'s result")?;
            if may_lose_epilogue && self.id_of(&suggestion.algo)? == THIN_ALGORITHM {
                invalid!("it may leave the epilogue out with so large a matrix: multiply in parts");
            }
            Ok(LtPlan { session: self.clone(), descriptors: Arc::clone(&descriptors), suggestion })
        });
        let none = |account| DnnError::Blas {
            status: BlasStatus::NotSupported,
            call: "cublasLtMatmulAlgoGetHeuristic",
            message: format!("cuBLASLt has no usable algorithm for it: {account}"),
        };
        Ok(Candidates { suggested: Box::new(plans), fallbacks: Box::new(iter::empty()), none })
    }

    fn id_of(&self, algorithm: &cublasLtMatmulAlgo_t) -> DnnResult<i32> {
        let (lt, mut id, mut written) = (self.lt, 0_i32, 0);
        let which = cublasLtMatmulAlgoConfigAttributes_t::CUBLASLT_ALGO_CONFIG_ID;
        let (out, bytes) = (ptr::from_mut(&mut id).cast(), size_of::<i32>());
        // SAFETY: the call writes this attribute's 32 bits, and their size.
        unsafe {
            call!(lt.cublasLtMatmulAlgoConfigGetAttribute(
                algorithm,
                which,
                out,
                bytes,
                &mut written
            ))
        }?;
        Ok(id)
    }
}

impl Plan for LtPlan {
    /// Alpha and beta.
    type Scalars = [f64; 2];

    fn workspace_bytes(&self) -> usize {
        self.suggestion.workspaceSize
    }

    fn objects(&self) -> impl Iterator<Item = Use<'_>> + Clone {
        iter::once(Use::whole(&self.session.resource, Access::Write))
    }

    unsafe fn execute(
        &self,
        stream: CUstream,
        [output, a, b, bias, residual]: Each<CUdeviceptr>,
        workspace: CUdeviceptr,
        scalars: [f64; 2],
    ) -> DnnResult<()> {
        let (lt, descriptors) = (self.session.lt, &self.descriptors);
        if bias != 0 {
            descriptors.set_bias(lt, bias)?;
        }
        let narrow = scalars.map(|scalar| scalar as f32);
        let [alpha, beta]: [*const c_void; 2] = match descriptors.is_f64 {
            true => scalars.each_ref().map(|scalar| ptr::from_ref(scalar).cast()),
            false => narrow.each_ref().map(|scalar| ptr::from_ref(scalar).cast()),
        };
        let [a_layout, b_layout, c_layout] = descriptors.layouts.each_ref().map(|l| l.raw.get());
        // SAFETY: the caller vouches for the buffers. The scalars have the product's scale type,
        // and are read before the call returns.
        unsafe {
            call!(lt.cublasLtMatmul(
                self.session.as_raw(),
                descriptors.product.raw.get(),
                alpha,
                pointer(a),
                a_layout,
                pointer(b),
                b_layout,
                beta,
                pointer(if residual == 0 { output } else { residual }),
                c_layout,
                pointer(output),
                c_layout,
                &self.suggestion.algo,
                pointer(workspace),
                self.workspace_bytes(),
                stream,
            ))
        }
    }
}
