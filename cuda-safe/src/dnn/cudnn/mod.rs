//! cuDNN's handle, and the way from an operation to a plan that runs.

mod attention;
mod conv;
mod descriptor;
mod engine;
mod graph;
mod node;
mod softmax;

use std::ptr;
use std::sync::{Arc, Mutex};

use cuda_sys::cudnn::{self, Table, cudnnContext, cudnnStatus_t};
use lru::LruCache;

pub(super) use attention::AttentionArguments;
pub(super) use conv::Pass;
pub(super) use graph::Operation;
pub(super) use softmax::SoftmaxPlan;

use super::element::Type;
use super::owned::Handles;
use super::plan::Operands;
use super::{CudnnStatus, DnnError, DnnHandle, DnnResult};
use crate::context::Context;
use crate::order::{Access, Resource, Use};
use crate::runtime::{quietly, when_allowed};
use crate::stream::Stream;
use crate::util::{Handle, c_text, lock};
use engine::GraphPlan;
use graph::Problem;

/// Turns a status into a result. `about` follows the call's name in the message.
fn check(
    cudnn: &Table,
    status: cudnnStatus_t,
    call: &'static str,
    about: impl std::fmt::Display,
) -> DnnResult<()> {
    let status = CudnnStatus::from(status);
    if status == CudnnStatus::Success {
        return Ok(());
    }
    let mut text = vec![0_u8; 4096];
    // SAFETY: the call writes a C string within that size.
    unsafe { cudnn.cudnnGetLastErrorString(text.as_mut_ptr().cast(), text.len()) };
    let (message, last_error) = (format!("{call}{about} failed"), c_text(&text));
    Err(DnnError::Cudnn { status, call, message, last_error })
}

/// Makes a call and checks its status. The caller supplies the `unsafe` and its reason.
macro_rules! call {
    ($cudnn:ident.$name:ident($($argument:expr),* $(,)?)) => {
        call!($cudnn.$name($($argument),*), "")
    };
    ($cudnn:ident.$name:ident($($argument:expr),* $(,)?), $($about:tt)*) => {
        $crate::dnn::cudnn::check(
            $cudnn,
            $cudnn.$name($($argument),*),
            stringify!($name),
            format_args!($($about)*),
        )
    };
}

use call;

fn log_failure(outcome: DnnResult<()>) {
    if let Err(error) = outcome {
        log::warn!(target: "cuda_safe", "{error}");
    }
}

/// A [`DnnHandle`]'s part of the library.
pub(super) struct Cudnn {
    pub(super) plans: LruCache<Problem, GraphPlan>,
    session: Option<Arc<Session>>,
}

impl Cudnn {
    pub(super) fn new() -> Self {
        Self { plans: LruCache::unbounded(), session: None }
    }

    pub(super) fn session(&mut self, context: &Context) -> DnnResult<Arc<Session>> {
        let session = self.session.take().map_or_else(|| Session::new(context).map(Arc::new), Ok);
        let session = self.session.insert(session?);
        // The handle's stream can be of another context, if its `BlasHandle` has been swapped.
        session.used().admit(context)?;
        Ok(Arc::clone(session))
    }
}

impl DnnHandle {
    /// # Safety
    ///
    /// The operands have the operation's shapes, in elements of this type, and none is empty.
    pub(super) unsafe fn run(
        &mut self,
        operation: Operation,
        element: Type,
        operands: Operands<'_>,
    ) -> DnnResult<()> {
        let session = self.cudnn.session(self.blas.stream().context())?;
        self.blas.queue.with_aligned(operands, |queue, operands| {
            let problem = Problem { operation, element, alignments: operands.alignments() };
            // Whoever has each shape timed has chosen the fastest plan over a quick first use.
            let is_timed = queue.autotune;
            let candidates = || engine::candidates(session, problem, is_timed);
            // SAFETY: the problem has the operands' alignments, and the caller vouches for the shapes.
            unsafe { queue.run((&mut self.cudnn.plans, problem), operands, None, candidates) }
        })
    }
}

/// The handle itself, which its drop destroys.
struct RawHandle {
    cudnn: &'static Table,
    raw: Handle<cudnnContext>,
}

impl Drop for RawHandle {
    fn drop(&mut self) {
        let cudnn = self.cudnn;
        // SAFETY: it is ours, and each of its holders is retired behind its work.
        log_failure(unsafe { call!(cudnn.cudnnDestroy(self.raw.get())) });
    }
}

pub(super) struct Session {
    cudnn: &'static Table,
    /// 91400 is 9.14.0.
    version: usize,
    raw: Handle<cudnnContext>,
    /// It keeps the handle ours. An operation's scratch memory is its workspace, so each only reads this.
    resource: Arc<dyn Resource>,
    /// The stream that the handle is set to, which cuDNN may look at in any call.
    bound: Mutex<Option<Stream>>,
}

impl Session {
    fn new(context: &Context) -> DnnResult<Self> {
        let (_current, gpu) =
            (context.raw().enter_relaxed()?, context.device().compute_capability()?);
        let cudnn = cudnn::table_for([gpu.major, gpu.minor])?;
        let (raw, resource) = Handles::lend(context, || {
            let mut raw = ptr::null_mut();
            // SAFETY: the call writes one handle, for the current context.
            unsafe { call!(cudnn.cudnnCreate(&mut raw)) }?;
            let raw = Handle::new(raw);
            Ok((raw, Box::new(RawHandle { cudnn, raw })))
        })?;
        // SAFETY: it takes nothing.
        let version = unsafe { cudnn.cudnnGetVersion() };
        Ok(Self { cudnn, version, raw, resource, bound: Mutex::new(None) })
    }

    pub(super) fn as_raw(&self) -> *mut cudnnContext {
        self.raw.get()
    }

    pub(super) fn bind(&self, stream: &Stream) -> DnnResult<()> {
        let (_current, cudnn) = (self.resource.context().raw().enter_relaxed()?, self.cudnn);
        self.used().admit(stream.context())?;
        // SAFETY: the stream is kept for as long as the handle is set to it.
        unsafe { call!(cudnn.cudnnSetStream(self.as_raw(), stream.as_raw())) }?;
        *lock(&self.bound) = Some(stream.clone());
        Ok(())
    }

    fn used(&self) -> Use<'_> {
        Use::whole(&self.resource, Access::Read)
    }
}

/// The handle outlives its stream, so it is set back to none.
impl Drop for Session {
    fn drop(&mut self) {
        let Some(stream) = lock(&self.bound).take() else { return };
        let (cudnn, raw, resource) = (self.cudnn, self.raw, Arc::clone(&self.resource));
        when_allowed(move || {
            quietly("unsetting cuDNN's stream", || {
                let _current = resource.context().raw().enter_relaxed()?;
                // SAFETY: the resource keeps the handle alive.
                Ok(unsafe { call!(cudnn.cudnnSetStream(raw.get(), ptr::null_mut())) }?)
            });
            drop(stream);
        });
    }
}
