//! Names the limit or the requirement that a launch broke. The driver only says that a value is invalid.

use super::{Dim3, Function, FunctionAttribute, Launch};
use crate::device::DeviceAttribute::{self, *};
use crate::error::{CudaError, CudaResult, ErrorCode};

#[cold]
pub(crate) fn explain(error: CudaError, function: &Function, launch: &Launch<'_>) -> CudaError {
    let name = function.name();
    match broken_limit(function, launch, error.driver_code()) {
        Ok(Some(limit)) => error.during(format_args!("launching `{name}` with {limit}")),
        _ => error.during(format_args!("launching `{name}`")),
    }
}

fn broken_limit(
    function: &Function,
    launch: &Launch<'_>,
    code: Option<ErrorCode>,
) -> CudaResult<Option<String>> {
    let device = function.context().device();
    let shapes: [(_, _, [DeviceAttribute; 3]); 2] = [
        ("grid", launch.grid, [MaxGridDimX, MaxGridDimY, MaxGridDimZ]),
        ("block", launch.block, [MaxBlockDimX, MaxBlockDimY, MaxBlockDimZ]),
    ];
    for (shape, extent, limits) in shapes {
        for ((axis, size), limit) in extent.axes().into_iter().zip(limits) {
            let most = device.attribute(limit)? as u32;
            if !(1..=most).contains(&size) {
                return Ok(Some(format!("a {shape} whose {axis} is {size}, not from 1 to {most}")));
            }
        }
    }
    let threads = launch.block.count();
    let most_threads = function.attribute(FunctionAttribute::MaxThreadsPerBlock)? as u128;
    if threads > most_threads {
        let registers = function.attribute(FunctionAttribute::NumRegs)?;
        return Ok(Some(format!(
            "{threads} threads in a block, over this kernel's limit of {most_threads}, which follows from its \
             launch bounds and its {registers} registers a thread"
        )));
    }
    let (dynamic, most) = (launch.shared_bytes, device.attribute(MaxSharedMemoryPerBlockOptin)?);
    let declared = function.attribute(FunctionAttribute::SharedSizeBytes)?;
    if dynamic.saturating_add(declared as usize) > most as usize {
        return Ok(Some(format!(
            "{dynamic} bytes of shared memory beside the {declared} that it declares, over the \
             device's limit of {most} for a block"
        )));
    }
    if let Some(fault) = broken_cluster_requirement(function, launch) {
        return Ok(Some(fault));
    }
    if let Some(blocks) = launch.options.cluster.map(|cluster| cluster.count()) {
        let most = function.max_cluster_size(*launch)?;
        if blocks > most.into() {
            return Ok(Some(format!("{blocks} blocks in a cluster, over its limit of {most}")));
        }
    }
    if launch.options.cooperative {
        let (blocks, most) =
            (launch.grid.count(), function.max_cooperative_grid(launch.block, dynamic)?);
        if blocks > most.into() {
            return Ok(Some(format!(
                "{blocks} cooperative blocks, over the {most} that run at once"
            )));
        }
    }
    let Dim3 { x, y, z } = launch.block;
    Ok(match code {
        Some(ErrorCode::OutOfMemory) => Some(format!(
            "{} bytes of local memory a thread, which the driver sets aside for every thread that the \
             GPU can run",
            function.attribute(FunctionAttribute::LocalSizeBytes)?
        )),
        // No attribute gives the shape that a kernel requires.
        Some(ErrorCode::InvalidValue) => Some(format!(
            "a block of {x} by {y} by {z}, which breaks no limit: see whether the kernel \
             requires another shape (`.reqntid` in its PTX)"
        )),
        _ => None,
    })
}

/// A driver that doesn't know of clusters has no such attributes.
fn broken_cluster_requirement(function: &Function, launch: &Launch<'_>) -> Option<String> {
    use FunctionAttribute::*;
    let get = |attribute| function.attribute(attribute).ok().map(|value| value as u32);
    let [x, y, z] = [RequiredClusterWidth, RequiredClusterHeight, RequiredClusterDepth].map(get);
    let required = Dim3 { x: x?, y: y?, z: z? };
    let shape = |Dim3 { x, y, z }| format!("{x} by {y} by {z}");
    let mut axes = launch.grid.axes().into_iter().zip(required.axes());
    let fault = match launch.options.cluster {
        None if required.count() == 0 && get(ClusterSizeMustBeSet)? != 0 => {
            return Some(
                "no cluster, though the kernel requires one: use `Launch::cluster`".into(),
            );
        }
        _ if required.count() == 0 => return None,
        Some(given) if given != required => format!("clusters of {}", shape(given)),
        _ if axes.any(|((_, grid), (_, size))| !grid.is_multiple_of(size)) => {
            format!("a grid of {}", shape(launch.grid))
        }
        _ => return None,
    };
    Some(format!("{fault}, though the kernel requires whole clusters of {}", shape(required)))
}
