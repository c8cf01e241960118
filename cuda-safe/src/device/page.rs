//! The size of the pages in which a device's memory is mapped.

use cuda_sys::{
    CUmemAllocationGranularity_flags, CUmemAllocationProp, CUmemAllocationType, CUmemLocation,
    CUmemLocationType,
};

use super::{Device, DeviceAttribute};
use crate::error::{CudaResult, call, refuse};
use crate::runtime::driver;

pub(crate) fn host_location(numa_node: u32) -> CUmemLocation {
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA, id: numa_node as i32 }
}

/// Describes physical memory on one of the host's nodes that no other process can have.
pub(crate) fn host_memory(numa_node: u32) -> CUmemAllocationProp {
    let type_ = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    CUmemAllocationProp { type_, location: host_location(numa_node), ..Default::default() }
}

impl Device {
    /// Whether it can reserve addresses and map memory to them.
    pub fn is_vmm_supported(&self) -> CudaResult<bool> {
        Ok(self.attribute(DeviceAttribute::VirtualMemoryManagementSupported)? != 0)
    }

    /// Describes physical memory on this device that no other process can have. A network card can
    /// reach it, where the device allows that.
    pub(crate) fn private_memory(&self) -> CUmemAllocationProp {
        let type_ = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        let mut memory =
            CUmemAllocationProp { type_, location: self.location(), ..Default::default() };
        let has_rdma = self.attribute(DeviceAttribute::GpuDirectRdmaWithVmmSupported);
        memory.allocFlags.gpuDirectRDMACapable = has_rdma.is_ok_and(|has| has != 0).into();
        memory
    }

    /// The granularity of such `memory`, when this device maps it.
    pub(crate) fn page_of(&self, memory: &CUmemAllocationProp) -> CudaResult<usize> {
        if !self.is_vmm_supported()? {
            refuse!(NotSupported, "device {} has no virtual memory management", self.ordinal);
        }
        let (driver, mut bytes) = (driver()?, 0);
        let kind = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: the call reads the properties and writes one integer.
        unsafe { call!(driver.cuMemGetAllocationGranularity(&mut bytes, memory, kind)) }?;
        Ok(bytes)
    }
}
