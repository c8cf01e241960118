//! The place of a stream in the graph that it is being captured into.

use std::{ptr, slice};

use cuda_sys::{
    CUgraph, CUgraphNode, CUstreamCaptureStatus, CUstreamUpdateCaptureDependencies_flags, Driver,
};

use crate::error::{CudaResult, call};
use crate::stream::Stream;

/// The graph that a stream is being captured into, and the nodes that its next one will follow.
pub(in crate::graph) fn position(
    driver: &Driver,
    stream: &Stream,
) -> CudaResult<(CUgraph, Vec<CUgraphNode>)> {
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let (mut id, mut graph, mut nodes, mut count) = (0, ptr::null_mut(), ptr::null(), 0);
    let raw = stream.as_raw();
    // SAFETY: the call writes these five values. The list is good until the stream's next call.
    unsafe {
        call!(driver.cuStreamGetCaptureInfo_v2(
            raw,
            &mut status,
            &mut id,
            &mut graph,
            &mut nodes,
            &mut count
        ))?;
        Ok((
            graph,
            if count == 0 { Vec::new() } else { slice::from_raw_parts(nodes, count).to_vec() },
        ))
    }
}

/// Makes the stream's next work follow `node`.
///
/// # Safety
///
/// The node has just been added at the stream's [`position`].
pub(in crate::graph) unsafe fn append(
    driver: &Driver,
    stream: &Stream,
    mut node: CUgraphNode,
) -> CudaResult<()> {
    let set = CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES;
    // SAFETY: the stream is alive, and the call reads one node of its graph.
    unsafe { call!(driver.cuStreamUpdateCaptureDependencies(stream.as_raw(), &mut node, 1, set.0)) }
}
