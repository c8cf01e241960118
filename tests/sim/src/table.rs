//! The functions that are modelled. Each calls the method of `State` that has its name.

use std::ffi::{c_char, c_void};

use cuda_sys::*;

use crate::abi::Argument;
use crate::{entry, status};

macro_rules! modelled {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        pub fn build(version: i32) -> Driver {
            let mut table = Driver::unsupported();
            table.cuGetErrorName = Some(status::text::<0>);
            table.cuGetErrorString = Some(status::text::<1>);
            $(table.$name = {
                #[allow(unused_unsafe)]
                unsafe extern "C" fn $name($($argument: $type),*) -> CUresult {
                    // SAFETY: the caller keeps the C function's contract, which is all that the
                    // conversions and the model ask for.
                    entry::call(stringify!($name), |state| unsafe {
                        state.$name($(Argument::accept($argument)?),*)
                    })
                }
                Some($name)
            };)*
            table.limit_to(version);
            table
        }
    };
}

modelled! {
    cuInit(flags: u32);
    cuDriverGetVersion(version: *mut i32);

    cuDeviceGetCount(count: *mut i32);
    cuDeviceGet(device: *mut CUdevice, ordinal: i32);
    cuDeviceGetName(name: *mut c_char, capacity: i32, device: CUdevice);
    cuDeviceGetUuid(uuid: *mut CUuuid, device: CUdevice);
    cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    cuDeviceGetPCIBusId(id: *mut c_char, capacity: i32, device: CUdevice);
    cuDeviceGetAttribute(value: *mut i32, attribute: CUdevice_attribute, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);

    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuCtxCreate_v2(context: *mut CUcontext, flags: u32, device: CUdevice);
    cuCtxDestroy_v2(context: CUcontext);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxSetCurrent(context: CUcontext);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxGetDevice(device: *mut CUdevice);
    cuCtxGetFlags(flags: *mut u32);
    cuCtxGetLimit(value: *mut usize, limit: CUlimit);
    cuCtxSetLimit(limit: CUlimit, value: usize);
    cuCtxGetCacheConfig(config: *mut CUfunc_cache);
    cuCtxSetCacheConfig(config: CUfunc_cache);
    cuCtxGetSharedMemConfig(config: *mut CUsharedconfig);
    cuCtxSetSharedMemConfig(config: CUsharedconfig);
    cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32);
    cuCtxSynchronize();
    cuCtxRecordEvent(context: CUcontext, event: CUevent);
    cuDevicePrimaryCtxGetState(device: CUdevice, flags: *mut u32, active: *mut i32);
    cuDevicePrimaryCtxSetFlags_v2(device: CUdevice, flags: u32);
    cuDevicePrimaryCtxReset_v2(device: CUdevice);
    cuProfilerStart();
    cuProfilerStop();

    cuDeviceCanAccessPeer(can: *mut i32, device: CUdevice, peer: CUdevice);
    cuDeviceGetP2PAttribute(
        value: *mut i32, attribute: CUdevice_P2PAttribute, from: CUdevice, to: CUdevice
    );
    cuCtxEnablePeerAccess(peer: CUcontext, flags: u32);
    cuMemPoolSetAccess(pool: CUmemoryPool, grants: *const CUmemAccessDesc, count: usize);
    cuMemcpyPeerAsync(
        to: u64, to_context: CUcontext, from: u64, from_context: CUcontext, bytes: usize,
        stream: CUstream
    );

    cuDeviceGetDevResource(device: CUdevice, resource: *mut CUdevResource, kind: CUdevResourceType);
    cuDevSmResourceSplitByCount(
        parts: *mut CUdevResource, count: *mut u32, whole: *const CUdevResource,
        rest: *mut CUdevResource, flags: u32, least: u32
    );
    cuDevResourceGenerateDesc(
        descriptor: *mut CUdevResourceDesc, resources: *mut CUdevResource, count: u32
    );
    cuGreenCtxCreate(
        green: *mut CUgreenCtx, descriptor: CUdevResourceDesc, device: CUdevice, flags: u32
    );
    cuGreenCtxDestroy(green: CUgreenCtx);
    cuGreenCtxGetDevResource(
        green: CUgreenCtx, resource: *mut CUdevResource, kind: CUdevResourceType
    );
    cuGreenCtxStreamCreate(stream: *mut CUstream, green: CUgreenCtx, flags: u32, priority: i32);

    cuStreamCreateWithPriority(stream: *mut CUstream, flags: u32, priority: i32);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamGetPriority(stream: CUstream, priority: *mut i32);
    cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    cuStreamGetCtx_v2(stream: CUstream, context: *mut CUcontext, green: *mut CUgreenCtx);
    cuStreamQuery(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);
    cuStreamAddCallback(
        stream: CUstream, callback: CUstreamCallback, data: *mut c_void, flags: u32
    );
    cuLaunchHostFunc(stream: CUstream, function: CUhostFn, data: *mut c_void);

    cuEventCreate(event: *mut CUevent, flags: u32);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventRecordWithFlags(event: CUevent, stream: CUstream, flags: u32);
    cuEventQuery(event: CUevent);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuIpcGetEventHandle(handle: *mut CUipcEventHandle, event: CUevent);
    cuIpcOpenEventHandle(event: *mut CUevent, handle: CUipcEventHandle);

    cuMemGetInfo_v2(free_bytes: *mut usize, total_bytes: *mut usize);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: u32);
    cuMemFreeHost(address: *mut c_void);
    cuMemHostRegister_v2(address: *mut c_void, bytes: usize, flags: u32);
    cuMemHostUnregister(address: *mut c_void);
    cuMemHostGetDevicePointer_v2(address: *mut u64, host: *mut c_void, flags: u32);
    cuPointerGetAttribute(value: *mut c_void, attribute: CUpointer_attribute, address: u64);

    cuMemAllocManaged(address: *mut u64, bytes: usize, flags: u32);
    cuMemPrefetchAsync(address: u64, bytes: usize, device: CUdevice, stream: CUstream);
    cuMemAdvise(address: u64, bytes: usize, advice: CUmem_advise, device: CUdevice);
    cuMemRangeGetAttribute(
        value: *mut c_void, value_bytes: usize, attribute: CUmem_range_attribute, address: u64,
        bytes: usize
    );

    cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
    cuMemPoolDestroy(pool: CUmemoryPool);
    cuMemPoolGetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
    cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
    cuMemPoolTrimTo(pool: CUmemoryPool, keep_bytes: usize);
    cuMemAllocAsync(address: *mut u64, bytes: usize, stream: CUstream);
    cuMemAllocFromPoolAsync(address: *mut u64, bytes: usize, pool: CUmemoryPool, stream: CUstream);
    cuMemFreeAsync(address: u64, stream: CUstream);

    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: CUstream);
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: CUstream);
    cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: CUstream);
    cuMemcpy3DAsync_v2(copy: *const CUDA_MEMCPY3D, stream: CUstream);
    cuMemcpyBatchAsync(
        to: *mut u64, from: *mut u64, bytes: *mut usize, count: usize,
        attributes: *mut CUmemcpyAttributes, starts: *mut usize, attribute_count: usize,
        failed: *mut usize, stream: CUstream
    );
    cuMemcpyBatchAsync_v2(
        to: *mut u64, from: *mut u64, bytes: *mut usize, count: usize,
        attributes: *mut CUmemcpyAttributes, starts: *mut usize, attribute_count: usize,
        stream: CUstream
    );
    cuMemsetD8Async(to: u64, value: u8, count: usize, stream: CUstream);
    cuMemsetD16Async(to: u64, value: u16, count: usize, stream: CUstream);
    cuMemsetD32Async(to: u64, value: u32, count: usize, stream: CUstream);

    cuMemGetAllocationGranularity(
        bytes: *mut usize, properties: *const CUmemAllocationProp,
        kind: CUmemAllocationGranularity_flags
    );
    cuMemCreate(handle: *mut u64, bytes: usize, properties: *const CUmemAllocationProp, flags: u64);
    cuMemRelease(handle: u64);
    cuMemAddressReserve(address: *mut u64, bytes: usize, alignment: usize, hint: u64, flags: u64);
    cuMemAddressFree(address: u64, bytes: usize);
    cuMemMap(address: u64, bytes: usize, offset: usize, handle: u64, flags: u64);
    cuMemUnmap(address: u64, bytes: usize);
    cuMemSetAccess(address: u64, bytes: usize, grants: *const CUmemAccessDesc, count: usize);
    cuMemGetAllocationPropertiesFromHandle(properties: *mut CUmemAllocationProp, handle: u64);
    cuMemExportToShareableHandle(
        shared: *mut c_void, handle: u64, kind: CUmemAllocationHandleType, flags: u64
    );
    cuMemImportFromShareableHandle(
        handle: *mut u64, shared: *mut c_void, kind: CUmemAllocationHandleType
    );

    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void, count: u32, options: *mut CUjit_option,
        values: *mut *mut c_void
    );
    cuLinkCreate_v2(
        count: u32, options: *mut CUjit_option, values: *mut *mut c_void, link: *mut CUlinkState
    );
    cuLinkAddData_v2(
        link: CUlinkState, kind: CUjitInputType, data: *mut c_void, bytes: usize,
        name: *const c_char, count: u32, options: *mut CUjit_option, values: *mut *mut c_void
    );
    cuLinkComplete(link: CUlinkState, cubin: *mut *mut c_void, bytes: *mut usize);
    cuLinkDestroy(link: CUlinkState);
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleGetGlobal_v2(
        address: *mut u64, bytes: *mut usize, module: CUmodule, name: *const c_char
    );
    cuFuncGetAttribute(value: *mut i32, attribute: CUfunction_attribute, function: CUfunction);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: i32);
    cuFuncSetCacheConfig(function: CUfunction, config: CUfunc_cache);
    cuFuncGetParamInfo(function: CUfunction, index: usize, offset: *mut usize, bytes: *mut usize);
    cuLaunchKernel(
        function: CUfunction, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
        block_z: u32, shared_bytes: u32, stream: CUstream, arguments: *mut *mut c_void,
        extra: *mut *mut c_void
    );

    cuLaunchCooperativeKernel(
        function: CUfunction, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
        block_z: u32, shared_bytes: u32, stream: CUstream, arguments: *mut *mut c_void
    );
    cuLaunchCooperativeKernelMultiDevice(parts: *mut CUDA_LAUNCH_PARAMS, count: u32, flags: u32);
    cuLaunchKernelEx(
        config: *const CUlaunchConfig, function: CUfunction, arguments: *mut *mut c_void,
        extra: *mut *mut c_void
    );
    cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut i32, function: CUfunction, threads: i32, shared_bytes: usize
    );
    cuOccupancyMaxPotentialBlockSize(
        grid: *mut i32, threads: *mut i32, function: CUfunction, shared_for: CUoccupancyB2DSize,
        shared_bytes: usize, most: i32
    );
    cuTensorMapEncodeTiled(
        map: *mut CUtensorMap, element: CUtensorMapDataType, rank: u32, address: *mut c_void,
        shape: *const u64, strides: *const u64, tile: *const u32, steps: *const u32,
        interleave: CUtensorMapInterleave, swizzle: CUtensorMapSwizzle,
        promotion: CUtensorMapL2promotion, fill: CUtensorMapFloatOOBfill
    );

    cuLibraryLoadData(
        library: *mut CUlibrary, image: *const c_void, options: *mut CUjit_option,
        values: *mut *mut c_void, count: u32, library_options: *mut CUlibraryOption,
        library_values: *mut *mut c_void, library_count: u32
    );
    cuLibraryUnload(library: CUlibrary);
    cuLibraryGetModule(module: *mut CUmodule, library: CUlibrary);
    cuLibraryGetKernel(kernel: *mut CUkernel, library: CUlibrary, name: *const c_char);
    cuKernelGetFunction(function: *mut CUfunction, kernel: CUkernel);

    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);
    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus);

    cuGraphCreate(graph: *mut CUgraph, flags: u32);
    cuGraphDestroy(graph: CUgraph);
    cuGraphAddKernelNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        kernel: *const CUDA_KERNEL_NODE_PARAMS_v1
    );
    cuGraphAddMemcpyNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        copy: *const CUDA_MEMCPY3D, context: CUcontext
    );
    cuGraphAddMemsetNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        fill: *const CUDA_MEMSET_NODE_PARAMS, context: CUcontext
    );
    cuGraphAddHostNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        call: *const CUDA_HOST_NODE_PARAMS
    );
    cuStreamGetCaptureInfo_v2(
        stream: CUstream, status: *mut CUstreamCaptureStatus, id: *mut u64, graph: *mut CUgraph,
        after: *mut *const CUgraphNode, count: *mut usize
    );
    cuStreamUpdateCaptureDependencies(stream: CUstream, after: *mut CUgraphNode, count: usize, flags: u32);
    cuUserObjectCreate(
        object: *mut CUuserObject, data: *mut c_void, destroy: CUhostFn, references: u32, flags: u32
    );
    cuUserObjectRelease(object: CUuserObject, references: u32);
    cuGraphRetainUserObject(graph: CUgraph, object: CUuserObject, references: u32, flags: u32);
    cuGraphAddChildGraphNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        child: CUgraph
    );
    cuGraphAddEmptyNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize
    );
    cuGraphGetNodes(graph: CUgraph, nodes: *mut CUgraphNode, count: *mut usize);
    cuGraphNodeGetType(node: CUgraphNode, kind: *mut CUgraphNodeType);
    cuGraphNodeGetDependencies(node: CUgraphNode, after: *mut CUgraphNode, count: *mut usize);
    cuGraphNodeGetDependencies_v2(
        node: CUgraphNode, after: *mut CUgraphNode, edges: *mut CUgraphEdgeData, count: *mut usize
    );
    cuGraphKernelNodeSetAttribute(
        node: CUgraphNode, attribute: CUlaunchAttributeID, value: *const CUlaunchAttributeValue
    );
    cuGraphDestroyNode(node: CUgraphNode);
    cuGraphDebugDotPrint(graph: CUgraph, path: *const c_char, flags: u32);

    cuGraphInstantiate_v2(
        exec: *mut CUgraphExec, graph: CUgraph, failed: *mut CUgraphNode, log: *mut c_char,
        capacity: usize
    );
    cuGraphInstantiateWithFlags(exec: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphNodeSetEnabled(exec: CUgraphExec, node: CUgraphNode, enabled: u32);
    cuGraphExecDestroy(exec: CUgraphExec);
    cuGraphUpload(exec: CUgraphExec, stream: CUstream);
    cuGraphLaunch(exec: CUgraphExec, stream: CUstream);
    cuGraphExecUpdate(
        exec: CUgraphExec, graph: CUgraph, failed: *mut CUgraphNode,
        result: *mut CUgraphExecUpdateResult
    );
    cuGraphExecKernelNodeSetParams(
        exec: CUgraphExec, node: CUgraphNode, kernel: *const CUDA_KERNEL_NODE_PARAMS_v1
    );
    cuGraphExecMemcpyNodeSetParams(
        exec: CUgraphExec, node: CUgraphNode, copy: *const CUDA_MEMCPY3D, context: CUcontext
    );
    cuGraphExecMemsetNodeSetParams(
        exec: CUgraphExec, node: CUgraphNode, fill: *const CUDA_MEMSET_NODE_PARAMS,
        context: CUcontext
    );
}
