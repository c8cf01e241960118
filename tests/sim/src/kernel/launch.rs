//! Checks a launch against the limits, and copies its arguments.

use std::ffi::c_void;
use std::slice;
use std::sync::Arc;

use super::Body;
use crate::device::{MAX_BLOCK, MAX_GRID, MULTIPROCESSORS};
use crate::state::{Id, State};
use crate::status::*;
use crate::work::Op;

#[derive(Clone)]
pub struct Launch {
    pub name: Arc<str>,
    pub module: Id,
    pub body: Body,
    pub arguments: Vec<Vec<u8>>,
    pub threads: usize,
    pub shared_bytes: usize,
    pub grid: [u32; 3],
    pub cluster: [u32; 3],
    pub cooperative: bool,
    /// How many of its blocks the device runs at once.
    pub resident_blocks: u32,
}

impl State {
    /// # Safety
    ///
    /// `arguments` is null, or has for each parameter a pointer to a value of its size.
    pub unsafe fn prepare_launch(
        &mut self,
        function: Id,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: usize,
        arguments: *mut *mut c_void,
    ) -> Status<Launch> {
        let function = self.referee.find(&mut self.functions, "function", function)?;
        let entry = &function.entry;
        let within = |dims: [u32; 3], most: [u32; 3]| {
            dims.iter().zip(most).all(|(dim, most)| (1..=most).contains(dim))
        };
        valid(within(grid, MAX_GRID) && within(block, MAX_BLOCK))?;
        valid(block.iter().product::<u32>() <= entry.max_threads)?;
        valid(entry.required_block.is_none_or(|required| required == block))?;
        valid(shared_bytes <= function.max_dynamic_shared)?;
        valid(!arguments.is_null() || entry.parameters.is_empty())?;
        let arguments = entry.parameters.iter().enumerate().map(|(index, parameter)| {
            // SAFETY: the caller has a pointer for each parameter.
            let value = unsafe { arguments.add(index).read() };
            valid(!value.is_null())?;
            // SAFETY: it points to a value of the parameter's size.
            Ok(unsafe { slice::from_raw_parts(value.cast::<u8>(), parameter.len()) }.to_vec())
        });
        let Some(body) = super::body::find(&self.bodies, &entry.name) else {
            let (name, known) = (&entry.name, Vec::from_iter(self.bodies.keys()));
            let problem = format!("`{name}` has no closure: `register_kernel` was given {known:?}");
            return self.referee.refuse(NOT_SUPPORTED, problem);
        };
        Ok(Launch {
            name: entry.name.clone(),
            module: function.module,
            arguments: arguments.collect::<Status<_>>()?,
            body,
            threads: grid.iter().chain(&block).fold(1, |n, &dim| n.saturating_mul(dim as usize)),
            shared_bytes,
            grid,
            cluster: [1; 3],
            cooperative: false,
            resident_blocks: function.active_blocks(block.iter().product(), shared_bytes)
                * MULTIPROCESSORS,
        })
    }

    pub(super) fn ensure_together(&mut self, function: Id, stream: Id) -> Status {
        let context = self.streams[&stream].context;
        if self.referee.find(&mut self.functions, "function", function)?.context != context {
            let problem =
                format!("wrong context: function {function} and stream {stream} don't share one");
            return self.referee.refuse(INVALID_HANDLE, problem);
        }
        Ok(())
    }

    pub unsafe fn cuLaunchKernel(
        &mut self,
        function: Id,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_bytes: u32,
        stream: Id,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Status {
        let (stream, context) = self.stream(stream)?;
        self.no_other_current(context)?;
        self.ensure_together(function, stream)?;
        require(extra.is_null(), NOT_SUPPORTED)?;
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        // SAFETY: the contract for the arguments is the caller's.
        let launch =
            unsafe { self.prepare_launch(function, grid, block, shared_bytes as usize, arguments) };
        self.submit(stream, Op::Launch(launch?))
    }
}
