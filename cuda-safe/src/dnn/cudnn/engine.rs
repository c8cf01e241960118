//! The engines that cuDNN suggests for a graph, as plans.

use std::ffi::c_void;
use std::iter;
use std::sync::Arc;

use cuda_sys::cudnn::{
    cudnnBackendBehaviorNote_t as Behavior, cudnnBackendHeurMode_t as Mode,
    cudnnBackendNumericalNote_t as Note, cudnnContext,
};
use cuda_sys::{CUdeviceptr, CUstream, Library};

use super::descriptor::{Descriptor, attribute, describe, kind};
use super::graph::{self, Operation, Problem};
use super::{AttentionArguments, Pass, Session, call};
use crate::dnn::element::Type;
use crate::dnn::owned::Handles;
use crate::dnn::plan::{Each, Plan, pointer};
use crate::dnn::queue::Candidates;
use crate::dnn::{CudnnStatus, DnnError, DnnResult, owned};
use crate::order::{Access, Resource, Use};
use crate::stream::Stream;
use crate::util::Handle;

pub(in crate::dnn) struct GraphPlan {
    session: Arc<Session>,
    raw: Handle<c_void>,
    /// It owns the plan, which may have kernels that were compiled for it.
    resource: Arc<dyn Resource>,
    /// Its number among cuDNN's engines for the graph, as cuDNN's log has it.
    engine: i64,
    workspace_bytes: usize,
}

/// Those that compile a kernel for the shape come last, unless compiling is `welcome`. The context
/// is current, for as long as plans are asked for.
pub(super) fn candidates(
    session: Arc<Session>,
    problem: Problem,
    welcome: bool,
) -> DnnResult<Candidates<GraphPlan>> {
    let cudnn = session.cudnn;
    let graph = describe!(
        cudnn,
        CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR {
            CUDNN_ATTR_OPERATIONGRAPH_OPS: graph::operations(cudnn, problem)?[..],
            CUDNN_ATTR_OPERATIONGRAPH_HANDLE: session.as_raw(),
        }
    );
    let suggest = move |mode: Mode| {
        let search = describe!(
            cudnn,
            CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR {
                CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH: graph,
                CUDNN_ATTR_ENGINEHEUR_MODE: mode,
            }
        );
        let configs = kind!(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
        search.parts(attribute!(CUDNN_ATTR_ENGINEHEUR_RESULTS), configs, None)
    };
    let plans = |mode: Mode, compiles: Option<bool>| {
        let (suggest, session) = (suggest.clone(), Arc::clone(&session));
        let configs = iter::once(mode).flat_map(move |mode| match suggest(mode) {
            Ok(configs) => configs.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        Box::new(configs.filter_map(move |config| {
            config
                .and_then(|config| GraphPlan::new(&session, config, forbidden(problem), compiles))
                .transpose()
        }))
    };
    let (best, rest) = (Mode::CUDNN_HEUR_MODE_A, Mode::CUDNN_HEUR_MODE_FALLBACK);
    if welcome {
        return Ok(Candidates { suggested: plans(best, None), fallbacks: plans(rest, None), none });
    }
    let compiling = plans(best, Some(true)).chain(plans(rest, Some(true)));
    let fallbacks = Box::new(plans(rest, Some(false)).chain(compiling));
    Ok(Candidates { suggested: plans(best, Some(false)), fallbacks, none })
}

/// The engines that would lose more precision than was asked for. Those that pool or apply a
/// function claim tensor cores without multiplying anything.
fn forbidden(problem: Problem) -> &'static [Note] {
    const NOTES: [Note; 3] = [
        Note::CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
        Note::CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
        Note::CUDNN_NUMERICAL_NOTE_TENSOR_CORE,
    ];
    match (problem.element, problem.operation) {
        (Type::F32, Operation::Conv { conv, .. }) if !conv.tf32 => &NOTES,
        (Type::F32, _) => &NOTES[..2],
        // A filter's gradient sums over the whole batch, which 16 bits can't.
        (_, Operation::Conv { pass: Pass::FilterGradient, .. }) => &NOTES[..2],
        _ => &NOTES[..1],
    }
}

fn none(account: String) -> DnnError {
    let advice = match Library::Nvrtc.load() {
        Ok(_) => "CUDNN_LOGLEVEL_DBG=2 CUDNN_LOGDEST_DBG=stderr makes it say why".into(),
        Err(missing) => format!("Some of its engines need NVRTC, and {missing}"),
    };
    DnnError::Cudnn {
        status: CudnnStatus::NotSupported,
        call: "cudnnBackendGetAttribute",
        message: format!("cuDNN has no usable engine for it: {account}{advice}"),
        last_error: String::new(),
    }
}

impl GraphPlan {
    /// The plan for one suggestion, unless its engine has one of the `forbidden` notes, or is not as
    /// `compiles` asks.
    fn new(
        session: &Arc<Session>,
        config: Arc<Descriptor>,
        forbidden: &[Note],
        compiles: Option<bool>,
    ) -> DnnResult<Option<Self>> {
        let (of_config, engines) =
            (attribute!(CUDNN_ATTR_ENGINECFG_ENGINE), kind!(CUDNN_BACKEND_ENGINE_DESCRIPTOR));
        let Some(engine) = config.parts(of_config, engines, Some(1))?.pop() else {
            return Ok(None);
        };
        let (mut notes, mut index, mut bytes) = ([Note(0); 32], [0_i64], [0_i64]);
        let notes = engine.get(attribute!(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE), &mut notes)?;
        let mut behaviors = [Behavior(0); 32];
        let behaviors = engine.get(attribute!(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE), &mut behaviors)?;
        let would_compile = behaviors.contains(&Behavior::CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
        if notes.iter().any(|note| forbidden.contains(note)) || compiles == Some(!would_compile) {
            return Ok(None);
        }
        engine.get(attribute!(CUDNN_ATTR_ENGINE_GLOBAL_INDEX), &mut index)?;
        let plan = describe!(
            session.cudnn,
            CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR {
                CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG: config,
                CUDNN_ATTR_EXECUTION_PLAN_HANDLE: session.as_raw(),
            }
        );
        plan.get(attribute!(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE), &mut bytes)?;
        let context = session.resource.context();
        Ok(Some(Self {
            raw: Handle::new(plan.as_raw()),
            // A plan is destroyed before the handle that it was made with.
            resource: owned::resource(
                context,
                (plan, Handles::<cudnnContext>::of(context).clone()),
            ),
            session: Arc::clone(session),
            engine: index[0],
            workspace_bytes: bytes[0] as usize,
        }))
    }
}

impl Plan for GraphPlan {
    type Scalars = Option<AttentionArguments>;

    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    fn objects(&self) -> impl Iterator<Item = Use<'_>> + Clone {
        [self.session.used(), Use::whole(&self.resource, Access::Read)].into_iter()
    }

    fn bind(&self, stream: &Stream) -> DnnResult<()> {
        self.session.bind(stream)
    }

    unsafe fn execute(
        &self,
        _: CUstream,
        addresses: Each<CUdeviceptr>,
        workspace: CUdeviceptr,
        attention: Option<AttentionArguments>,
    ) -> DnnResult<()> {
        let (cudnn, handle) = (self.session.cudnn, self.session.as_raw());
        let present = (0_i64..).zip(addresses).filter(|(_, address)| *address != 0);
        let (ids, pointers): (Vec<_>, Vec<_>) = match &attention {
            Some(attention) => attention.bindings(addresses).collect(),
            None => present.map(|(id, at)| (id, pointer(at))).collect(),
        };
        let pack = describe!(
            cudnn,
            CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR {
                CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS: ids[..],
                CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS: pointers[..],
                CUDNN_ATTR_VARIANT_PACK_WORKSPACE: pointer(workspace),
            }
        );
        // SAFETY: the caller vouches for the buffers, and the handle is set to its stream.
        unsafe {
            call!(
                cudnn.cudnnBackendExecute(handle, self.raw.get(), pack.as_raw()),
                " of engine {}",
                self.engine
            )
        }
    }
}
