//! Work that goes into another library's graph.

use std::ffi::c_void;
use std::ptr;

use cuda_sys::{CUgraph, CUuserObject_flags, Driver};

use super::capture::{append, position};
use super::{Graph, Task};
use crate::error::{CudaError, CudaResult, call, refuse};
use crate::order::refuse_in_capture;
use crate::runtime::{DROPS, DriverVersion, in_callback, require};
use crate::stream::Stream;

impl Stream {
    /// Runs `work` on a [borrowed](Self::borrow_raw) stream whose owner may be capturing it, as
    /// PyTorch does inside `torch.cuda.graph`. Any other work on such a stream is refused.
    ///
    /// If it isn't being captured, this only calls `work` with this stream. If it is, `work` is
    /// [captured](Self::capture) on another and becomes one node of the owner's graph. That graph then
    /// keeps alive all that the work uses, until it and its replays have ended. This call waits for
    /// earlier work on that memory, and needs CUDA 11.3.
    ///
    /// Pointer tables, conditions and waits for events from outside `work` are refused, since the
    /// owner's replay can't see to them. After an error the owner's capture goes on without the work.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn run(theirs: &Stream, mut y: ViewMut<f32>, x: &DeviceBuffer<f32>) -> CudaResult<()> {
    /// // SAFETY: `x` is never written again, and the owner orders the uses of `y`.
    /// unsafe { theirs.join_capture(|stream| stream.copy(&mut y, x)) }
    /// # }
    /// ```
    ///
    /// # Safety
    ///
    /// No record sees the owner's replays. None runs beside another, or beside a use that it conflicts
    /// with, by the host or by work of ours; an [`enqueue`](Self::enqueue) with no work, on the
    /// replay's stream before and after it, orders the two. Virtual memory that it uses stays mapped.
    #[doc(alias = "cuGraphRetainUserObject", alias = "cuUserObjectCreate")]
    pub unsafe fn join_capture<T, E: From<CudaError>>(
        &self,
        work: impl FnOnce(&Stream) -> Result<T, E>,
    ) -> Result<T, E> {
        if !self.is_in_foreign_capture()? {
            return work(self);
        }
        let (graph, value) = Stream::new(self.context())?.capture_with(work)?;
        self.hand_over(&graph)?;
        Ok(value)
    }

    fn is_in_foreign_capture(&self) -> CudaResult<bool> {
        refuse_in_capture("joining another library's capture")?;
        self.queue.has_foreign_capture(&*self.context().raw().enter_relaxed()?)
    }

    fn hand_over(&self, graph: &Graph) -> CudaResult<()> {
        let (context, footprint) = (self.context(), &graph.0.footprint);
        if !footprint.table_launches.is_empty() || !footprint.awaited.is_empty() {
            refuse!(
                StreamCaptureUnsupported,
                "another library's graph can't use a pointer table, or wait for an event of ours"
            );
        }
        require(DriverVersion::new(11, 3), "joining another library's capture")?;
        footprint.uses().try_for_each(|used| used.wait())?;
        let driver = context.raw().enter_relaxed()?;
        let (theirs, after) = position(&driver, self)?;
        // SAFETY: the owner is in this call, so it leaves its graph alone, and these are its nodes.
        unsafe {
            keep_alive(&driver, theirs, graph.clone())?;
            let node = (Task::child(graph).add_to((&driver, context), theirs, &after)).map_err(
                |error| {
                    error.during("adding to another library's graph, which takes no conditions")
                },
            )?;
            append(&driver, self, node)
        }
    }
}

/// Drops `ours` once `theirs`, all that is made from it, and their replays have ended.
///
/// # Safety
///
/// The caller has `theirs` to itself.
unsafe fn keep_alive(driver: &Driver, theirs: CUgraph, ours: Graph) -> CudaResult<()> {
    unsafe extern "C" fn end(ours: *mut c_void) {
        // SAFETY: this is the box made below, and the driver calls once.
        in_callback(|| drop(unsafe { Box::from_raw(ours.cast::<Graph>()) }));
    }
    DROPS.start()?;
    let (ours, mut object) = (Box::into_raw(Box::new(ours)), ptr::null_mut());
    let flags = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0;
    // SAFETY: the object owns the box if it is made. We give up our one reference to it.
    unsafe {
        call!(driver.cuUserObjectCreate(&mut object, ours.cast(), Some(end), 1, flags))
            .inspect_err(|_| drop(Box::from_raw(ours)))?;
        let retained = call!(driver.cuGraphRetainUserObject(theirs, object, 1, 0));
        retained.and(call!(driver.cuUserObjectRelease(object, 1)))
    }
}
