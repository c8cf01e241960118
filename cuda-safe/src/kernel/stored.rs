//! A launch that is kept for a graph's node, with its own copy of the arguments.

use std::ffi::c_void;
use std::{iter, ptr, slice};

use cuda_sys::{CUDA_KERNEL_NODE_PARAMS_v1, CUgraphNode, Driver};

use super::args::Packed;
use super::{Function, KernelArgs, Launch, LaunchOptions, arguments_with_tables, limits};
use crate::error::{CudaResult, call, refuse};
use crate::order::Footprint;

pub(crate) struct StoredLaunch {
    function: Function,
    launch: Launch<'static>,
    values: Vec<Vec<u8>>,
}

impl StoredLaunch {
    /// Checks the launch, and gives it with all that it uses.
    pub(crate) fn new<K>(
        function: &Function,
        launch: Launch<'_>,
        args: impl KernelArgs<K>,
    ) -> CudaResult<(Self, Footprint)> {
        args.pack(|Packed { pointers, sizes, uses }| {
            uses.add(function.module_use());
            let uses = launch.prepare(function, sizes, &uses.list)?.copied();
            let mut footprint: Footprint = uses.clone().collect();
            footprint.table_launches.extend(arguments_with_tables(uses));
            footprint.has_priorities = launch.options.priority.is_some();
            if launch.options.early_start {
                refuse!(NotSupported, "a task can't have an early start: capture the launch");
            }
            launch
                .check_for_graph(function)
                .map_err(|error| error.during(format_args!("launching `{}`", function.name())))?;
            // SAFETY: each pointer is to a value of that size.
            let copy = |(&at, &size): (&*mut c_void, _)| unsafe {
                slice::from_raw_parts(at.cast(), size).to_vec()
            };
            let values = iter::zip(&*pointers, sizes).map(copy).collect();
            Ok((
                Self { function: function.clone(), launch: launch.without_uses(), values },
                footprint,
            ))
        })
    }

    pub(crate) fn options(&self) -> LaunchOptions {
        self.launch.options
    }

    /// The array of pointers to the arguments that the driver takes.
    pub(super) fn pointers(&self) -> Vec<*mut c_void> {
        self.values.iter().map(|value| value.as_ptr().cast_mut().cast()).collect()
    }

    /// Gives a node that was just added the launch's options.
    ///
    /// # Safety
    ///
    /// The caller has the node's graph to itself.
    pub(crate) unsafe fn set_options(&self, driver: &Driver, node: CUgraphNode) -> CudaResult<()> {
        let (attributes, count) = self.launch.options.attributes();
        for attribute in &attributes[..count] {
            // SAFETY: the node is ours, and the value is the one that goes with the attribute.
            unsafe {
                call!(driver.cuGraphKernelNodeSetAttribute(node, attribute.id, &attribute.value))
            }
            .map_err(|error| limits::explain(error, &self.function, &self.launch))?;
        }
        Ok(())
    }

    /// Gives `add` the driver's description of it, and explains a failure.
    pub(crate) fn with_node(
        &self,
        add: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS_v1) -> CudaResult<()>,
    ) -> CudaResult<()> {
        let Launch { grid, block, shared_bytes, .. } = self.launch;
        let mut pointers = self.pointers();
        add(&CUDA_KERNEL_NODE_PARAMS_v1 {
            func: self.function.as_raw(),
            gridDimX: grid.x,
            gridDimY: grid.y,
            gridDimZ: grid.z,
            blockDimX: block.x,
            blockDimY: block.y,
            blockDimZ: block.z,
            sharedMemBytes: shared_bytes as u32,
            kernelParams: pointers.as_mut_ptr(),
            extra: ptr::null_mut(),
        })
        .map_err(|error| limits::explain(error, &self.function, &self.launch))
    }
}
