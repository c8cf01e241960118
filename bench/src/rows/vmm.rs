//! The whole life of one mapping: create, map, set access, unmap and release.

use anyhow::Result;
use cuda_safe::prelude::*;
use cuda_safe::sys::CUdeviceptr;
use cuda_safe::{MemoryAccess, PhysicalMemoryHandle, VirtualAddressRange};

use crate::raw::{self, call};
use crate::row::{Api, Bound, OURS, RAW, RAW_AGAIN, Row};
use crate::trial::{Figures, Trial, micros_per_call};

pub const ROWS: &[Row] = &[Row {
    name: "vmm_map",
    unit: "us",
    contenders: &[OURS, RAW, RAW_AGAIN],
    against: RAW,
    bound: Bound::AtMost(1.08),
    run: vmm_map,
}];

const BYTES: usize = raw::PAGE;
const CALLS: u32 = 20;

/// Each turn ends with one more mapping, which must hold data.
fn vmm_map(trial: &Trial) -> Result<Figures> {
    let (driver, stream) = (cuda_safe::try_driver()?, Stream::new(trial.context)?);
    let range = VirtualAddressRange::reserve(trial.context, BYTES)?;

    let ours = |while_mapped: &dyn Fn(CUdeviceptr) -> Result<()>| -> Result<()> {
        let memory = PhysicalMemoryHandle::new(trial.context, BYTES)?;
        let mapping = range.map(0, &memory, MemoryAccess::ReadWrite)?;
        while_mapped(mapping.as_raw())?;
        Ok(mapping.unmap().map_err(CudaError::from)?)
    };

    let address = range.as_raw();
    let (properties, grant) = raw::read_write_memory(&trial.context.device());
    // SAFETY: the range is empty before and after, and `while_mapped` waits for its work.
    let raw = |while_mapped: &dyn Fn(CUdeviceptr) -> Result<()>| unsafe {
        let mut handle = 0;
        call!(driver.cuMemCreate(&mut handle, BYTES, &properties, 0))?;
        call!(driver.cuMemMap(address, BYTES, 0, handle, 0))?;
        call!(driver.cuMemSetAccess(address, BYTES, &grant, 1))?;
        while_mapped(address)?;
        call!(driver.cuMemUnmap(address, BYTES))?;
        anyhow::Ok(call!(driver.cuMemRelease(handle))?)
    };

    trial.measure(|who| {
        let cycle = |while_mapped: &dyn Fn(CUdeviceptr) -> Result<()>| match who.api {
            Api::Ours => ours(while_mapped),
            _ => raw(while_mapped),
        };
        let micros = micros_per_call(CALLS, || cycle(&|_| Ok(())))?;
        // SAFETY: `BYTES` bytes are mapped there, and nothing else uses them.
        cycle(&|address| unsafe { raw::check_memory(&stream, address, BYTES) })?;
        Ok(micros)
    })
}
