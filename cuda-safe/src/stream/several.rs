//! The caller's own work, on several streams at once.

use super::Stream;
use crate::error::CudaResult;
use crate::order::{Use, submit_to_all};
use crate::runtime::Restriction;

impl Stream {
    /// As [`enqueue`](Self::enqueue), for a call that queues work on several streams, such as the
    /// end of a group in NCCL. Each stream comes with what the work uses there.
    ///
    /// The streams may be of different contexts, and the first one's is current during `work`. They
    /// may come in any order, and more than once. Each is put behind the earlier uses that its own
    /// conflict with, but the order among the pieces of this work is yours to keep. A stream of a
    /// green context is refused, unless it is the only one.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # use cuda_safe::sys::{CUdeviceptr, CUstream};
    /// # fn exchange(_: [(CUstream, CUdeviceptr); 2]) {}
    /// # fn run(a: &Stream, b: &Stream, [x, y]: &mut [DeviceBuffer<f32>; 2]) -> CudaResult<()> {
    /// let (x, y) = (Use::write(x), Use::write(y));
    /// // SAFETY: the library writes `x` on `a` and `y` on `b`, and has queued both when it returns.
    /// unsafe {
    ///     Stream::enqueue_all(&[(a, &[x]), (b, &[y])], || {
    ///         exchange([(a.as_raw(), x.as_raw()), (b.as_raw(), y.as_raw())])
    ///     })
    /// }
    /// # }
    /// ```
    ///
    /// # Safety
    ///
    /// As for `enqueue`, on each of the streams.
    pub unsafe fn enqueue_all<R>(
        streams: &[(&Stream, &[Use<'_>])],
        work: impl FnOnce() -> R,
    ) -> CudaResult<R> {
        let parts = streams.iter().map(|&(stream, uses)| (&stream.queue, &stream.context, uses));
        let result = submit_to_all(parts, || {
            let _restriction = Restriction::begin();
            work()
        })?;
        let check = |stream: &Stream| stream.check_queued(|| "the work of an `enqueue_all`");
        streams.iter().try_for_each(|(stream, _)| check(stream)).map(|()| result)
    }
}
