//! The one object that a network's code passes around.

use std::fmt;

use cuda_sys::cudnn::cudnnHandle_t;

use super::cudnn::Cudnn;
use super::error::invalid;
use super::workspace::Workspaces;
use super::{BlasHandle, DnnResult, plan};
use crate::context::Context;
use crate::device::SmVersion;
use crate::error::{CudaError, ErrorCode};
use crate::kernel::PtxCache;
use crate::memory::{Buffer, BufferMut, View, ViewMut};
use crate::stream::Stream;

/// A stream, with cuBLASLt, cuDNN, their plans and workspace, and a kernel cache.
///
/// Making one loads no library. Dropping it doesn't wait: queued work and graphs keep what they
/// need. Operations on different streams, or in different graphs, overlap where their buffers allow.
///
/// It can move to another thread, but can't be shared:
///
/// ```compile_fail,E0277
/// fn share(dnn: &cuda_safe::DnnHandle) {
///     std::thread::scope(|scope| drop(scope.spawn(|| dnn.sm_version())));
/// }
/// ```
pub struct DnnHandle {
    /// It has the stream, the workspaces, the settings and our kernels.
    pub(super) blas: BlasHandle,
    pub(super) cudnn: Cudnn,
    sm_version: SmVersion,
}

impl DnnHandle {
    /// A handle with a new stream.
    pub fn new(context: &Context) -> DnnResult<Self> {
        Self::with_stream(&Stream::new(context)?)
    }

    /// A handle that queues its work on `stream`.
    pub fn with_stream(stream: &Stream) -> DnnResult<Self> {
        Ok(Self {
            blas: BlasHandle::new(stream.clone()),
            cudnn: Cudnn::new(),
            sm_version: stream.context().device().compute_capability()?,
        })
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.stream().context()
    }

    /// Where its work is queued.
    pub fn stream(&self) -> &Stream {
        self.blas.stream()
    }

    /// Queues later work on another stream of its context. Work in flight is not waited for, and
    /// stays ordered before what conflicts with it. A stream of another context is refused.
    #[doc(alias = "cudnnSetStream", alias = "cublasSetStream")]
    pub fn set_stream(&mut self, stream: &Stream) -> DnnResult<()> {
        if stream.context() != self.context() {
            let message = format!("a handle of {:?} can't take {stream:?}", self.context());
            return Err(CudaError::new(ErrorCode::InvalidContext, message).into());
        }
        self.blas.queue.stream = stream.clone();
        Ok(())
    }

    /// Its half for matrix products.
    pub fn blas(&self) -> &BlasHandle {
        &self.blas
    }

    /// Its half for matrix products, to [run](BlasHandle::gemm) one.
    pub fn blas_mut(&mut self) -> &mut BlasHandle {
        &mut self.blas
    }

    /// The GPU's architecture.
    pub fn sm_version(&self) -> SmVersion {
        self.sm_version
    }

    /// The cache for its own kernels, and for yours. At first it is [`PtxCache::new`].
    pub fn ptx_cache(&self) -> &PtxCache {
        &self.blas.kernels.cache
    }

    /// Replaces the [`ptx_cache`](Self::ptx_cache).
    pub fn set_ptx_cache(&mut self, cache: PtxCache) {
        self.blas.kernels.cache = cache;
    }

    /// The libraries' scratch memory, if there is any yet. Each stream has its own, and this is the
    /// one that was used last. Each operation may overwrite it.
    pub fn workspace(&self) -> Option<View<'_, u8>> {
        self.blas.queue.workspaces.latest().map(Buffer::as_view)
    }

    /// The [`workspace`](Self::workspace), for kernels of your own to use between operations.
    pub fn workspace_mut(&mut self) -> Option<ViewMut<'_, u8>> {
        self.blas.queue.workspaces.latest_mut().map(BufferMut::as_view_mut)
    }

    /// Makes the workspace at least this large, now and on other streams, whatever the limit. If it
    /// grows, its contents are lost. Zero is refused.
    pub fn set_workspace(&mut self, bytes: usize) -> DnnResult<()> {
        if bytes == 0 {
            invalid!("a workspace can't have zero bytes: `clear_workspace` frees it");
        }
        Ok(self.blas.queue.grow_workspace(bytes)?)
    }

    /// Frees the workspaces, after the work that uses them. The next operation to need one makes it.
    pub fn clear_workspace(&mut self) {
        self.blas.queue.workspaces = Workspaces::default();
    }

    /// Rules out the plans that need more workspace than this, and forgets those that are cached.
    /// It also bounds the streams' workspaces together: beyond it they share, and so take turns.
    /// The default is 256 MiB.
    pub fn set_workspace_limit(&mut self, bytes: usize) {
        self.blas.queue.workspace_limit = bytes;
        self.blas.queue.workspaces.shrink_to(bytes);
        self.shrink_plans(0);
    }

    /// Whether the first use of a shape times the library's suggestions, and waits for that, or
    /// takes the first of them, which is the default. Cached plans are forgotten.
    pub fn set_autotune(&mut self, autotune: bool) {
        self.blas.queue.autotune = autotune;
        self.shrink_plans(0);
    }

    /// How many plans are kept for each library. The default is 256.
    pub fn set_plan_capacity(&mut self, plans: usize) {
        self.blas.queue.plan_capacity = plans;
        self.shrink_plans(plans);
    }

    /// How many plans it has, for both libraries.
    pub fn cached_plans(&self) -> usize {
        self.blas.plans.len() + self.cudnn.plans.len()
    }

    /// cuDNN's handle, which is made if need be, set to the stream. To use buffers with it, go
    /// through [`Stream::enqueue`], and let that work end before this handle drops.
    #[doc(alias = "cudnnHandle_t")]
    pub fn as_raw(&mut self) -> DnnResult<cudnnHandle_t> {
        let session = self.cudnn.session(self.blas.stream().context())?;
        session.bind(self.blas.stream())?;
        Ok(session.as_raw())
    }

    fn shrink_plans(&mut self, capacity: usize) {
        plan::shrink_to(&mut self.blas.plans, capacity);
        plan::shrink_to(&mut self.cudnn.plans, capacity);
    }
}

impl fmt::Debug for DnnHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DnnHandle").field(self.stream()).finish()
    }
}
