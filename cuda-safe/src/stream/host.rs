//! Closures that the host runs in a stream's order, or as a graph's nodes.

use std::ffi::c_void;
use std::iter;
use std::sync::Arc;

use cuda_sys::{CUDA_HOST_NODE_PARAMS, CUresult, CUstream};

use super::Stream;
use crate::context::{Context, RawContext};
use crate::error::{CudaResult, call};
use crate::order::{Access, Op, Record, Resource, Use, is_capturing, keeper, refuse_in_capture};
use crate::runtime::{DROPS, ensure_usable, in_callback};

type Body = Box<dyn Fn() + Send + Sync>;

/// A closure that graphs can run: its owner, which each replay uses, and what the driver needs to
/// call it while the owner lives.
pub(crate) fn host_function(
    context: &Context,
    body: impl Fn() + Send + Sync + 'static,
) -> CudaResult<(Arc<dyn Resource>, CUDA_HOST_NODE_PARAMS)> {
    unsafe extern "C" fn run(data: *mut c_void) {
        // SAFETY: the body outlives every replay that uses its owner.
        in_callback(unsafe { &*data.cast::<Body>() });
    }
    ensure_usable().and_then(|()| DROPS.start())?;
    let body = Arc::<Body>::new(Box::new(body));
    let data = Arc::as_ptr(&body).cast_mut().cast();
    let owner = keeper(context, Record::default(), body);
    Ok((owner, CUDA_HOST_NODE_PARAMS { fn_: Some(run), userData: data }))
}

impl Stream {
    /// Queues a closure, which a thread of the driver's runs after the work before it. Later work
    /// here waits for it, and so may other streams' closures: keep it short.
    ///
    /// Inside it, calls to this crate fail, and drops take effect afterwards. A panic is logged and
    /// goes no further. After a fault the closure is dropped unrun. In a capture it becomes a node,
    /// which runs at each replay.
    #[doc(alias = "cuLaunchHostFunc")]
    pub fn run_on_host(&self, body: impl Fn() + Send + Sync + 'static) -> CudaResult<()> {
        if !is_capturing() {
            return self.run_on_host_once(body);
        }
        let (owner, node) = host_function(self.context(), body)?;
        // SAFETY: the graph keeps the owner, and so the closure.
        self.submit(Op::Blocking, iter::once(Use::whole(&owner, Access::Read)), |driver| unsafe {
            call!(driver.cuLaunchHostFunc(self.as_raw(), node.fn_, node.userData))
        })
    }

    /// As [`run_on_host`](Self::run_on_host), for a closure that can run only once, and so can't
    /// be captured.
    pub fn run_on_host_once(&self, body: impl FnOnce() + Send + 'static) -> CudaResult<()> {
        type Once = (Box<dyn FnOnce() + Send>, Arc<RawContext>);
        // Unlike a host function, a callback is called after a fault, and so can drop the closure.
        unsafe extern "C" fn run(_: CUstream, status: CUresult, data: *mut c_void) {
            // SAFETY: this is the box made below, and the driver calls once.
            let once = unsafe { Box::from_raw(data.cast::<Once>()) };
            in_callback(move || {
                let (body, _context) = *once;
                (status == CUresult::CUDA_SUCCESS).then(body);
            });
        }
        refuse_in_capture("a closure that runs once")?;
        ensure_usable().and_then(|()| DROPS.start())?;
        let data = Box::into_raw(Box::<Once>::new((Box::new(body), self.context.raw().clone())));
        // SAFETY: the stream is alive, and its turn shows that it isn't capturing. The callback takes
        // the box over, unless the call fails or isn't made, and it is still ours.
        unsafe {
            self.submit(Op::Blocking, iter::empty(), |driver| {
                call!(driver.cuStreamAddCallback(self.as_raw(), Some(run), data.cast(), 0))
            })
            .inspect_err(|_| drop(Box::from_raw(data)))
        }
    }
}
