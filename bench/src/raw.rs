//! Direct driver calls.
//!
//! A raw contender works on the very streams, buffers and kernels of ours, through their handles,
//! so that neither gets a better hardware queue or nearer memory. The library doesn't know of that
//! work: wait for it before the turn ends.

use std::ffi::c_void;
use std::ptr;

use anyhow::{Result, ensure};
use cuda_safe::prelude::*;
use cuda_safe::sys::{
    CUdeviceptr, CUfunction, CUgraphExec, CUlaunchConfig, CUmemAccess_flags, CUmemAccessDesc,
    CUmemAllocationProp, CUmemAllocationType, CUmemLocation, CUmemLocationType, CUstream,
    CUstreamCaptureMode, Driver,
};
use cuda_safe::try_driver;

use crate::data::{self, MIB};

/// The smallest piece of memory that can be mapped.
pub const PAGE: usize = 2 * MIB;

/// Makes a driver call, and gives a `CudaResult`. Success costs one comparison.
macro_rules! call {
    ($driver:ident.$name:ident($($argument:expr),* $(,)?)) => {
        match $driver.$name($($argument),*) {
            cuda_safe::sys::CUresult::CUDA_SUCCESS => Ok(()),
            status => cuda_safe::check(status, stringify!($name)),
        }
    };
}
pub(crate) use call;

/// Makes `context` current on this thread, or leaves it with none.
pub fn set_current(context: Option<&Context>) -> Result<()> {
    let (driver, mut current) = (try_driver()?, ptr::null_mut());
    let wanted = context.map_or(ptr::null_mut(), Context::as_raw);
    // SAFETY: the context is alive, and the second call writes one handle.
    unsafe {
        call!(driver.cuCtxSetCurrent(wanted))?;
        call!(driver.cuCtxGetCurrent(&mut current))?;
    }
    ensure!(current == wanted, "a context was left pushed on this thread");
    Ok(())
}

pub fn location(device: &Device) -> CUmemLocation {
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device.as_raw() }
}

/// What `cuMemCreate` and `cuMemSetAccess` take for memory that its device reads and writes.
#[inline]
pub fn read_write_memory(device: &Device) -> (CUmemAllocationProp, CUmemAccessDesc) {
    let (type_, location) = (CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED, location(device));
    let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    let mut properties = CUmemAllocationProp { type_, location, ..Default::default() };
    // Ours asks for the same.
    let has_rdma = device.attribute(cuda_safe::DeviceAttribute::GpuDirectRdmaWithVmmSupported);
    properties.allocFlags.gpuDirectRDMACapable = has_rdma.is_ok_and(|has| has != 0).into();
    (properties, CUmemAccessDesc { location, flags })
}

/// With unified addressing, pinned memory has the same address on the host as on the device.
pub fn host_pointer(buffer: &PinnedBuffer<u32>) -> *mut c_void {
    ptr::with_exposed_provenance_mut(buffer.as_raw() as usize)
}

/// Launches a kernel whose parameters are all 64 bits wide, by the call that ours uses.
///
/// # Safety
///
/// The contract is that of `cuLaunchKernelEx`, and of the kernel.
#[inline]
pub unsafe fn launch<const N: usize>(
    driver: &Driver,
    stream: CUstream,
    kernel: CUfunction,
    (grid, block): (u32, u32),
    mut values: [u64; N],
) -> CudaResult<()> {
    let mut pointers = values.each_mut().map(|value| ptr::from_mut(value).cast());
    let config = CUlaunchConfig {
        gridDimX: grid,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: block,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        hStream: stream,
        attrs: ptr::null_mut(),
        numAttrs: 0,
    };
    // SAFETY: the pointers are to the values, and the caller vouches for the rest.
    unsafe {
        call!(driver.cuLaunchKernelEx(&config, kernel, pointers.as_mut_ptr(), ptr::null_mut()))
    }
}

/// Checks that random data sent to `address` comes back.
///
/// # Safety
///
/// `stream` may use `bytes` bytes at `address`.
pub unsafe fn check_memory(stream: &Stream, address: CUdeviceptr, bytes: usize) -> Result<()> {
    let (driver, raw, sent) = (try_driver()?, stream.as_raw(), data::random(bytes));
    let mut got = vec![0_u32; sent.len()];
    // SAFETY: both vectors hold `bytes` bytes, and the stream is waited for while they live.
    let copied = stream.context().with_current(|| unsafe {
        let bytes = size_of_val(&*sent);
        call!(driver.cuMemcpyHtoDAsync_v2(address, sent.as_ptr().cast(), bytes, raw))?;
        call!(driver.cuMemcpyDtoHAsync_v2(got.as_mut_ptr().cast(), address, bytes, raw))
    });
    stream.synchronize()?;
    copied??;
    data::check(&got, &sent)
}

/// Checks that each page keeps a random word of its own, at its end.
///
/// # Safety
///
/// `stream` may use `bytes` bytes at `address`.
pub unsafe fn check_pages(stream: &Stream, address: CUdeviceptr, bytes: usize) -> Result<()> {
    const WORD: usize = size_of::<u32>();
    let (driver, raw, sent) = (try_driver()?, stream.as_raw(), data::random(bytes / PAGE * WORD));
    let mut got = vec![0_u32; sent.len()];
    let places = (1..).map(|page| address + (page * PAGE - WORD) as CUdeviceptr);
    // SAFETY: each place is within the bytes, and the stream is waited for while `got` lives.
    let copied = stream.context().with_current(|| unsafe {
        for (&word, place) in sent.iter().zip(places.clone()) {
            call!(driver.cuMemsetD32Async(place, word, 1, raw))?;
        }
        got.iter_mut().zip(places).try_for_each(|(word, place)| {
            call!(driver.cuMemcpyDtoHAsync_v2(ptr::from_mut(word).cast(), place, WORD, raw))
        })
    });
    stream.synchronize()?;
    copied??;
    data::check(&got, &sent)
}

/// Raw captures a graph of its own, so that whatever the library adds to one is measured too.
pub struct RawGraph {
    driver: &'static Driver,
    exec: CUgraphExec,
}

impl RawGraph {
    /// `queue` makes only raw calls, on this stream.
    pub fn capture(stream: &Stream, queue: impl FnOnce() -> CudaResult<()>) -> Result<Self> {
        let (driver, stream) = (try_driver()?, stream.as_raw());
        let (mut graph, mut exec) = (ptr::null_mut(), ptr::null_mut());
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: nothing runs here, the capture always ends, and its graph is destroyed once.
        unsafe {
            call!(driver.cuStreamBeginCapture_v2(stream, mode))?;
            let launched = queue();
            call!(driver.cuStreamEndCapture(stream, &mut graph))?;
            let (node, log) = (ptr::null_mut(), ptr::null_mut());
            let made = launched
                .and_then(|()| call!(driver.cuGraphInstantiate_v2(&mut exec, graph, node, log, 0)));
            made.and(call!(driver.cuGraphDestroy(graph)))?;
        }
        Ok(Self { driver, exec })
    }

    /// # Safety
    ///
    /// All that it uses is alive, and the stream may use it.
    #[inline]
    pub unsafe fn launch(&self, stream: &Stream) -> CudaResult<()> {
        let driver = self.driver;
        // SAFETY: the caller vouches for it.
        unsafe { call!(driver.cuGraphLaunch(self.exec, stream.as_raw())) }
    }
}

impl Drop for RawGraph {
    fn drop(&mut self) {
        // SAFETY: it is ours, and the driver keeps it for any replay still running.
        _ = unsafe { self.driver.cuGraphExecDestroy(self.exec) };
    }
}
