//! cuBLASLt's handle, and the plans that it makes.

use std::ffi::c_void;
use std::sync::Arc;
use std::{iter, mem, ptr};

use cuda_sys::cublas_lt::{
    self, Table, cublasLtContext, cublasLtMatmulAlgo_t, cublasLtMatmulAlgoConfigAttributes_t,
    cublasLtMatmulHeuristicResult_t, cublasLtMatmulPreferenceOpaque_t, cudaDataType,
};
use cuda_sys::{CUdeviceptr, CUstream};

use super::object::{Object, call};
use super::problem::{Descriptors, Extra, Problem};
use crate::context::Context;
use crate::device::SmVersion;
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

    /// The context is current, for as long as plans are asked for.
    pub(super) fn candidates(
        self,
        problem: &Problem,
        (workspace_limit, autotune): (usize, bool),
    ) -> DnnResult<Candidates<LtPlan>> {
        if let Extra::Scales { for_each_line } = problem.extra {
            self.ensure_fp8(for_each_line)?;
        }
        let descriptors = Arc::new(problem.describe(self.lt)?);
        let preference = problem.preference(self.lt, workspace_limit)?;
        // The search for one algorithm is many times as fast as that for several.
        let wanted = if autotune { MOST_SUGGESTIONS } else { 1 };
        let first = self.suggest(&descriptors, &preference, wanted)?;
        let (session, described) = (self.clone(), Arc::clone(&descriptors));
        let others =
            (!autotune).then_some(preference).into_iter().flat_map(move |preference| match session
                .suggest(&described, &preference, MOST_SUGGESTIONS)
            {
                Ok(all) => all.into_iter().skip(1).map(Ok).collect(),
                Err(error) => vec![Err(error)],
            });
        let may_lose_epilogue = problem.may_lose_epilogue();
        let plans = first.into_iter().map(Ok).chain(others).map(move |suggestion| {
            let suggestion = suggestion?;
            super::object::check(suggestion.state, "cublasLtMatmulAlgoGetHeuristic", "'s result")?;
            if may_lose_epilogue && self.id_of(&suggestion.algo)? == THIN_ALGORITHM {
                invalid!(
                    "this algorithm may leave the epilogue out with so large a matrix: multiply \
                     in parts"
                );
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

    fn suggest(
        &self,
        descriptors: &Descriptors,
        preference: &Object<cublasLtMatmulPreferenceOpaque_t>,
        most: usize,
    ) -> DnnResult<Vec<cublasLtMatmulHeuristicResult_t>> {
        let [a, b, c] = descriptors.layouts.each_ref().map(|layout| layout.raw.get());
        let (lt, mut found, mut count) = (self.lt, vec![Default::default(); most], 0);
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
                most as i32,
                found.as_mut_ptr(),
                &mut count,
            ))
        }?;
        found.truncate(count as usize);
        Ok(found)
    }

    /// The library's own refusal would not say what is missing.
    fn ensure_fp8(&self, for_each_line: bool) -> DnnResult<()> {
        let gpu = self.resource.context().device().compute_capability()?;
        // SAFETY: the call takes nothing.
        let version = unsafe { self.lt.cublasLtGetVersion() };
        let message = if gpu < SmVersion::new(8, 9) {
            format!("FP8 needs a GPU of sm_89 or later, and this is {gpu}")
        } else if for_each_line && (gpu < SmVersion::new(9, 0) || version < 120_900) {
            format!(
                "a scale for each row needs sm_90 and cuBLASLt 12.9 or later, and these are {gpu} \
                 and version {version}"
            )
        } else {
            return Ok(());
        };
        Err(DnnError::Blas { status: BlasStatus::NotSupported, call: "cublasLtMatmul", message })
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
        // All of a product's scratch memory is its workspace, so the handle's work may overlap.
        iter::once(Use::whole(&self.session.resource, Access::Read))
    }

    unsafe fn execute(
        &self,
        stream: CUstream,
        [output, a, b, bias, mut residual, ..]: Each<CUdeviceptr>,
        workspace: CUdeviceptr,
        scalars: [f64; 2],
    ) -> DnnResult<()> {
        let (lt, descriptors) = (self.session.lt, &self.descriptors);
        if descriptors.is_scaled {
            descriptors.set_scales(lt, [bias, mem::take(&mut residual)])?;
        } else if bias != 0 {
            descriptors.set_bias(lt, bias)?;
        }
        let (narrow, whole) = (scalars.map(|x| x as f32), scalars.map(|x| x as i32));
        let [alpha, beta] = [0, 1].map(|index| match descriptors.scalar {
            cudaDataType::CUDA_R_64F => ptr::from_ref(&scalars[index]).cast::<c_void>(),
            cudaDataType::CUDA_R_32I => ptr::from_ref(&whole[index]).cast(),
            _ => ptr::from_ref(&narrow[index]).cast(),
        });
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
