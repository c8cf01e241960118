//! One cooperative launch over several devices.
//!
//! The driver starts the kernels after the earlier work on all their streams, and holds back later
//! work on each until all have ended. So the whole is one operation of the first stream, which
//! makes every use, and the other devices need only new streams of our own.

use std::sync::Arc;

use cuda_sys::CUDA_LAUNCH_PARAMS;

use super::{Function, KernelArgs, Launch, LaunchOptions, StoredLaunch, limits};
use crate::context::Context;
use crate::device::DeviceAttribute;
use crate::error::{CudaResult, call, refuse};
use crate::order::{Located, Op, Resource, Use, refuse_in_capture};
use crate::stream::Stream;

/// A resource that the kernel of `context` uses, whichever stream orders the use.
struct UsedIn {
    resource: Arc<dyn Resource>,
    context: Context,
}

impl Resource for UsedIn {
    fn context(&self) -> &Context {
        &self.context
    }

    fn record(&self) -> Located<'_> {
        self.resource.record()
    }

    fn admit(&self, _: &Context, used: &Use<'_>) -> CudaResult<Located<'_>> {
        self.resource.admit(&self.context, used)
    }
}

impl Stream {
    /// Queues one cooperative kernel on several identical devices, where all its grids run at once.
    /// NVIDIA has deprecated this since CUDA 11.3: prefer a [launch](Self::launch) on each device.
    ///
    /// Each part is the kernel as loaded on one device, and its arguments there. The first is of
    /// this stream's context. The stream's later work waits for all the parts. The launch can have
    /// no other option than [`cooperative`](Launch::cooperative), and can't be captured.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn run(stream: &Stream, relax: [&Function; 2], x: &mut [DeviceBuffer<f32>; 2]) -> CudaResult<()> {
    /// let [left, right] = x;
    /// let parts = [(relax[0], (left, 0_u32)), (relax[1], (right, 1_u32))];
    /// // SAFETY: on each device, `relax` stays within the buffer that it is given.
    /// unsafe { stream.launch_on_devices(Launch::new(100, 256), parts) }
    /// # }
    /// ```
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch), for each part. Parts that share memory order their own
    /// accesses to it.
    #[doc(alias = "cuLaunchCooperativeKernelMultiDevice")]
    pub unsafe fn launch_on_devices<'f, K>(
        &self,
        launch: Launch<'_>,
        parts: impl IntoIterator<Item = (&'f Function, impl KernelArgs<K>)>,
    ) -> CudaResult<()> {
        refuse_in_capture("a launch on several devices")?;
        if (LaunchOptions { cooperative: false, ..launch.options }) != LaunchOptions::default() {
            refuse!(
                NotSupported,
                "a launch on several devices can't have a cluster, priority or early start"
            );
        }
        let (launch, mut stored) = (launch.cooperative(), Vec::new());
        for (function, args) in parts {
            let (kernel, footprint) = StoredLaunch::new(function, launch, args)?;
            if footprint.uses().any(|used| used.is_of_a_table()) {
                refuse!(NotSupported, "a launch on several devices can't take a `PointerTable`");
            }
            stored.push((function, kernel, footprint));
        }
        let functions: Vec<_> = stored.iter().map(|part| part.0).collect();
        self.check_devices(&functions)?;

        let (mut streams, mut pointers, mut used) = (vec![self.clone()], Vec::new(), Vec::new());
        for context in functions[1..].iter().map(|function| function.context()) {
            streams.push(Stream::new(context)?);
        }
        for (function, kernel, footprint) in &stored {
            pointers.push(kernel.pointers());
            used.extend(footprint.uses().map(|used| {
                let (resource, context) = (Arc::clone(used.resource), function.context().clone());
                (Arc::new(UsedIn { resource, context }) as Arc<dyn Resource>, used)
            }));
        }
        let Launch { grid, block, shared_bytes, .. } = launch;
        let mut described: Vec<_> = (functions.iter().zip(&streams).zip(&mut pointers))
            .map(|((function, stream), pointers)| CUDA_LAUNCH_PARAMS {
                function: function.as_raw(),
                gridDimX: grid.x,
                gridDimY: grid.y,
                gridDimZ: grid.z,
                blockDimX: block.x,
                blockDimY: block.y,
                blockDimZ: block.z,
                sharedMemBytes: shared_bytes as u32,
                hStream: stream.as_raw(),
                kernelParams: pointers.as_mut_ptr(),
            })
            .collect();
        let uses = used.iter().map(|(resource, used)| Use { resource, ..*used });
        self.submit(Op::Blocking, uses, |driver| {
            let (all, count) = (described.as_mut_ptr(), described.len() as u32);
            // SAFETY: the pointers are to the arguments, and the caller vouches for the kernel.
            // With no flags, the driver orders all the parts with this stream.
            unsafe { call!(driver.cuLaunchCooperativeKernelMultiDevice(all, count, 0)) }
                .map_err(|error| limits::explain(error, functions[0], &launch))
        })?;
        self.check_queued(|| format!("the kernel `{}`", functions[0].name()))
    }

    fn check_devices(&self, functions: &[&Function]) -> CudaResult<()> {
        if functions.first().is_none_or(|first| first.context() != self.context()) {
            refuse!(InvalidValue, "the first part must be a kernel of {:?}", self.context());
        }
        if self.as_raw().is_null() || self.as_raw() == cuda_sys::CU_STREAM_LEGACY {
            refuse!(InvalidValue, "a launch on several devices can't be on the default stream");
        }
        for (index, function) in functions.iter().enumerate() {
            let (device, name, first) =
                (function.context().device(), function.name(), functions[0].name());
            let number = device.ordinal();
            if functions[..index].iter().any(|other| other.context().device() == device) {
                refuse!(InvalidValue, "two parts of the launch are on device {number}");
            }
            if name != first {
                refuse!(
                    InvalidValue,
                    "every part must run the same kernel, not `{first}` and `{name}`"
                );
            }
            if device.attribute(DeviceAttribute::CooperativeMultiDeviceLaunch)? == 0 {
                refuse!(NotSupported, "device {number} can't join a launch on several devices");
            }
        }
        Ok(())
    }
}
