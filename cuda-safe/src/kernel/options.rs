//! The options of a launch, what each needs, and the driver's forms of them.

use std::ffi::c_void;
use std::ptr;

use cuda_sys::{
    CUfunction, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, CUstream, Driver,
};

use super::{Dim3, Function, Launch};
use crate::device::{Device, DeviceAttribute, SmVersion};
use crate::error::{CudaResult, call, refuse};
use crate::order::is_capturing;
use crate::runtime::{DriverVersion, has_launch_ex, require};
use crate::stream::Stream;

/// What sets a launch apart from a plain one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LaunchOptions {
    pub(super) cooperative: bool,
    pub(super) early_start: bool,
    pub(super) cluster: Option<Dim3>,
    pub(super) priority: Option<i32>,
}

impl Launch<'_> {
    /// Has all the blocks run at once, so that they can wait for each other, as `grid.sync()`
    /// does. A grid over [`Function::max_cooperative_grid_on`] its stream is an error.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn run(stream: &Stream, relax: &Function, x: &mut DeviceBuffer<f32>) -> CudaResult<()> {
    /// let launch = Launch::new(relax.max_cooperative_grid_on(stream, 256, 0)?, 256).cooperative();
    /// let n = x.len() as u32;
    /// // SAFETY: `relax` reads and writes `n` floats, with a grid of any size.
    /// unsafe { stream.launch(relax, launch, (x, n)) }
    /// # }
    /// ```
    #[doc(alias = "cuLaunchCooperativeKernel")]
    #[inline]
    pub fn cooperative(mut self) -> Self {
        self.options.cooperative = true;
        self
    }

    /// Groups the blocks in clusters, which run at once and can reach each other's shared memory.
    /// The grid still counts blocks, and is a whole number of clusters along each axis. It needs
    /// CUDA 11.8 and compute capability 9.0.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn run(stream: &Stream, bin: &Function, out: &mut DeviceBuffer<u32>) -> CudaResult<()> {
    /// // SAFETY: `bin` is written for clusters of four, and stays within `out`.
    /// unsafe { stream.launch(bin, Launch::new(64, 256).cluster(4), (out,)) }
    /// # }
    /// ```
    #[doc(alias = "cuLaunchKernelEx", alias = "CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION")]
    #[inline]
    pub fn cluster(mut self, blocks: impl Into<Dim3>) -> Self {
        self.options.cluster = Some(blocks.into());
        self
    }

    /// A priority in place of the stream's: lower goes first, and one out of range is clamped. It
    /// needs CUDA 12.0. In a graph that has such a launch, no kernel takes the priority of the replay's
    /// stream: the others have that of the stream that they were captured on, or the default.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn run(stream: &Stream, reply: &Function, out: &mut DeviceBuffer<u32>) -> CudaResult<()> {
    /// // SAFETY: `reply` writes 32 words.
    /// unsafe { stream.launch(reply, Launch::new(1, 32).priority(i32::MIN), (out,)) }
    /// # }
    /// ```
    #[doc(alias = "CU_LAUNCH_ATTRIBUTE_PRIORITY")]
    #[inline]
    pub fn priority(mut self, priority: i32) -> Self {
        self.options.priority = Some(priority);
        self
    }

    /// Programmatic dependent launch: the kernel may start once the one before it in the stream
    /// has run `griddepcontrol.launch_dependents`, and is ordered by its own `griddepcontrol.wait`.
    /// It needs CUDA 11.8 and compute capability 9.0, and CUDA 12.3 in a capture.
    /// [`Task::launch`](crate::Task::launch) refuses it.
    ///
    /// ```no_run
    /// # use cuda_safe::prelude::*;
    /// # fn run(stream: &Stream, step: &Function, x: &mut DeviceBuffer<f32>) -> CudaResult<()> {
    /// for _ in 0..100 {
    ///     // SAFETY: every thread of `step` waits before it touches `x`, and stays within it.
    ///     unsafe { stream.launch(step, Launch::elements(x.len()).early_start(), (&mut *x,)) }?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    ///
    /// It adds to the contract of [`Stream::launch`](crate::Stream::launch), for this kernel only:
    ///
    /// - Before it has waited, a thread writes no global memory, and reads none that unfinished
    ///   work writes. A new buffer is no exception: its block may be one that was dropped while the
    ///   kernel before still uses it.
    /// - At least one thread waits, even if the kernel needs nothing from the one before. Frees,
    ///   guards and other streams take this kernel's end as the end of all earlier work.
    #[doc(alias = "pdl", alias = "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION")]
    #[inline]
    pub fn early_start(mut self) -> Self {
        self.options.early_start = true;
        self
    }
}

/// What a device offers a launch. It is asked once for each kernel.
#[derive(Clone, Copy)]
pub(super) struct Abilities {
    cooperative: bool,
    clusters: bool,
    architecture: SmVersion,
}

impl Abilities {
    pub(super) fn of(device: Device) -> CudaResult<Self> {
        let known = crate::driver_version()? >= DriverVersion::new(11, 8);
        Ok(Self {
            cooperative: device.attribute(DeviceAttribute::CooperativeLaunch)? != 0,
            clusters: known && device.attribute(DeviceAttribute::ClusterLaunch)? != 0,
            architecture: device.compute_capability()?,
        })
    }

    pub(super) fn ensure_clusters(self) -> CudaResult<()> {
        require(DriverVersion::new(11, 8), "a cluster")?;
        if !self.clusters {
            let ours = self.architecture;
            refuse!(NotSupported, "clusters need sm_90 or later, and this GPU is {ours}");
        }
        Ok(())
    }
}

impl LaunchOptions {
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        !self.cooperative && !self.early_start && self.cluster.is_none() && self.priority.is_none()
    }

    /// The attributes that are set, and how many they are.
    pub(super) fn attributes(&self) -> ([CUlaunchAttribute; 4], usize) {
        use CUlaunchAttributeID as Id;
        let (mut all, mut count) = ([CUlaunchAttribute::default(); 4], 0);
        let mut add = |id, set: &dyn Fn(&mut cuda_sys::CUlaunchAttributeValue)| {
            all[count].id = id;
            set(&mut all[count].value);
            count += 1;
        };
        if self.cooperative {
            add(Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &|value| value.cooperative = 1);
        }
        if self.early_start {
            add(Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, &|value| {
                value.programmaticStreamSerializationAllowed = 1;
            });
        }
        if let Some(Dim3 { x, y, z }) = self.cluster {
            add(Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &|value| {
                (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z) = (x, y, z);
            });
        }
        if let Some(priority) = self.priority {
            add(Id::CU_LAUNCH_ATTRIBUTE_PRIORITY, &|value| value.priority = priority);
        }
        (all, count)
    }
}

impl Launch<'_> {
    /// Refuses options that the driver or the device lacks, or that don't suit the grid.
    pub(super) fn check_options(&self, function: &Function) -> CudaResult<()> {
        let (options, abilities) = (self.options, function.abilities()?);
        if options.cooperative && !abilities.cooperative {
            refuse!(NotSupported, "this GPU, or the mode that it is in, has no cooperative launch");
        }
        if options.priority.is_some() {
            require(DriverVersion::new(12, 0), "a launch's own priority")?;
        }
        if options.early_start {
            require(DriverVersion::new(11, 8), "an early start")?;
            if abilities.architecture.major < 9 {
                let ours = abilities.architecture;
                refuse!(NotSupported, "an early start needs sm_90 or later, and this is {ours}");
            }
        }
        if let Some(cluster) = options.cluster {
            abilities.ensure_clusters()?;
            for ((axis, size), (_, grid)) in cluster.axes().into_iter().zip(self.grid.axes()) {
                if size == 0 || !grid.is_multiple_of(size) {
                    refuse!(
                        InvalidClusterSize,
                        "the grid's {axis} of {grid} is not a multiple of the cluster's {size}"
                    );
                }
            }
        }
        Ok(())
    }

    /// Refuses what a graph can't hold, or would only refuse once it is ruined.
    pub(super) fn check_for_graph(&self, function: &Function) -> CudaResult<()> {
        if self.options.early_start {
            require(DriverVersion::new(12, 3), "an early start in a graph")?;
        }
        if self.options.cooperative {
            self.ensure_at_most(function.max_cooperative_grid(self.block, self.shared_bytes)?)?;
        }
        Ok(())
    }

    /// Refuses a cooperative launch that a green context's multiprocessors can't run at once.
    #[inline(never)]
    pub(super) fn check_share(&self, function: &Function, stream: &Stream) -> CudaResult<()> {
        if stream.queue.share().is_none() {
            return Ok(());
        }
        let most = function.max_cooperative_grid_on(stream, self.block, self.shared_bytes);
        most.and_then(|most| self.ensure_at_most(most))
            .map_err(|error| error.during(format_args!("launching `{}`", function.name())))
    }

    fn ensure_at_most(&self, most: u32) -> CudaResult<()> {
        let blocks = self.grid.count();
        if blocks > most.into() {
            refuse!(
                CooperativeLaunchTooLarge,
                "the grid has {blocks} cooperative blocks, over the {most} that run at once"
            );
        }
        Ok(())
    }

    /// The driver's description of it, less its options.
    #[inline]
    fn plain_config(&self, stream: CUstream) -> CUlaunchConfig {
        let Self { grid, block, .. } = self;
        CUlaunchConfig {
            gridDimX: grid.x,
            gridDimY: grid.y,
            gridDimZ: grid.z,
            blockDimX: block.x,
            blockDimY: block.y,
            blockDimZ: block.z,
            sharedMemBytes: self.shared_bytes as u32,
            hStream: stream,
            attrs: ptr::null_mut(),
            numAttrs: 0,
        }
    }

    /// Gives `take` the driver's description of it.
    pub(super) fn with_config<R>(
        &self,
        stream: CUstream,
        take: impl FnOnce(&CUlaunchConfig) -> R,
    ) -> R {
        let (mut attributes, count) = self.options.attributes();
        let attrs = if count == 0 { ptr::null_mut() } else { attributes.as_mut_ptr() };
        take(&CUlaunchConfig { attrs, numAttrs: count as u32, ..self.plain_config(stream) })
    }

    /// The checks of a launch that has options.
    #[inline(never)]
    pub(super) fn admit_options(&self, function: &Function) -> CudaResult<()> {
        self.check_options(function)
            .and_then(|()| if is_capturing() { self.check_for_graph(function) } else { Ok(()) })
            .map_err(|error| error.during(format_args!("launching `{}`", function.name())))
    }

    /// Makes the driver call. With no options, `cuLaunchKernelEx` is faster than the old one.
    ///
    /// # Safety
    ///
    /// `args` points to the arguments, the stream is alive, and the launch's contract holds.
    #[inline(always)]
    pub(super) unsafe fn issue(
        &self,
        (driver, stream): (&Driver, CUstream),
        function: &Function,
        args: *mut *mut c_void,
    ) -> CudaResult<()> {
        let (raw, extra) = (function.as_raw(), ptr::null_mut());
        // SAFETY: the caller vouches for the kernel, and the call copies what it is given.
        unsafe {
            if self.options.is_plain() && has_launch_ex() {
                return call!(driver.cuLaunchKernelEx(
                    &self.plain_config(stream),
                    raw,
                    args,
                    extra
                ));
            }
            self.issue_otherwise((driver, stream), raw, args)
        }
    }

    /// # Safety
    ///
    /// As for [`issue`](Self::issue).
    #[inline(never)]
    unsafe fn issue_otherwise(
        &self,
        (driver, stream): (&Driver, CUstream),
        raw: CUfunction,
        args: *mut *mut c_void,
    ) -> CudaResult<()> {
        let (Self { grid: g, block: b, .. }, shared) = (self, self.shared_bytes as u32);
        let extra = ptr::null_mut();
        // SAFETY: the caller vouches for the kernel, and each call copies what it is given.
        unsafe {
            // These two calls are in every driver that we support.
            if self.options.is_plain() {
                return call!(driver.cuLaunchKernel(
                    raw, g.x, g.y, g.z, b.x, b.y, b.z, shared, stream, args, extra
                ));
            }
            if self.options == (LaunchOptions { cooperative: true, ..LaunchOptions::default() }) {
                return call!(driver.cuLaunchCooperativeKernel(
                    raw, g.x, g.y, g.z, b.x, b.y, b.z, shared, stream, args
                ));
            }
            self.with_config(stream, |all| call!(driver.cuLaunchKernelEx(all, raw, args, extra)))
        }
    }
}
