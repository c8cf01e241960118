//! Physical handles. Importing a block that is already here gives it a second handle.

use cuda_sys::{
    CUmemAllocationGranularity_flags, CUmemAllocationHandleType, CUmemAllocationProp,
    CUmemAllocationType, CUmemLocation, CUmemLocationType,
};

use super::vmm::end_of;
use super::{Bytes, GRANULARITY, Kind, MOST_HOST};
use crate::abi::Out;
use crate::state::{Id, State};
use crate::status::*;

pub const FILE: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// What a block that `cuMemCreate` made has beyond its bytes.
pub struct Physical {
    /// None for the host's one NUMA node.
    pub device: Option<usize>,
    pub exportable: bool,
    /// What holds its bytes, once it has been exported or imported.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub file: Option<std::fs::File>,
    pub is_for_rdma: bool,
    pub registration: Registration,
}

/// Driver 580 registers memory for RDMA at the address of one mapping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Registration {
    Free,
    ByMapping(u64),
    /// A change of access has taken it, and other mappings can now be neither made nor opened.
    ByAccess(u64),
}

/// What virtual memory management holds in this process, on all devices and the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VmmUsage {
    /// The physical handles that haven't been released.
    pub handles: usize,
    /// The sum of their sizes.
    pub handle_bytes: usize,
    /// The `cuMemMap` calls that haven't been undone.
    pub mappings: usize,
    /// The sum of their sizes.
    pub mapped_bytes: usize,
    /// The memory that a handle or a mapping keeps alive, each byte counted once.
    pub physical_bytes: usize,
    /// The sum of the sizes of the reserved ranges.
    pub reserved_bytes: usize,
}

impl State {
    pub fn vmm_usage(&self) -> VmmUsage {
        let memory = &self.memory;
        let mappings = memory.regions.values().filter(|at| matches!(at.kind, Kind::Mapped { .. }));
        let physical = memory.blocks.values().filter(|block| block.physical.is_some());
        VmmUsage {
            handles: memory.handles.len(),
            handle_bytes: memory.handles.values().map(|id| memory.blocks[id].bytes.len()).sum(),
            mappings: mappings.clone().count(),
            mapped_bytes: mappings.map(|region| region.len).sum(),
            physical_bytes: physical.map(|block| block.bytes.len()).sum(),
            reserved_bytes: memory.reservations.values().sum(),
        }
    }

    fn physical_for(&self, wanted: &CUmemAllocationProp) -> Status<Physical> {
        valid(wanted.type_ == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED)?;
        let exportable = wanted.requestedHandleTypes == FILE && cfg!(target_os = "linux");
        require(exportable || wanted.requestedHandleTypes.0 == 0, NOT_SUPPORTED)?;
        let device = match wanted.location {
            CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA, id } => {
                valid(self.machine.version >= 12020 && id == 0).map(|()| None)?
            }
            location => Some(self.device_at(location)?),
        };
        let is_for_rdma = wanted.allocFlags.gpuDirectRDMACapable != 0;
        Ok(Physical {
            device,
            exportable,
            file: None,
            is_for_rdma,
            registration: Registration::Free,
        })
    }

    /// The block behind a handle.
    pub(super) fn handle(&mut self, handle: u64) -> Status<Id> {
        let id = Id(handle as usize);
        let block = self.referee.find(&mut self.memory.handles, "physical handle", id);
        block.copied().map_err(|_| INVALID_VALUE)
    }

    pub(super) fn add_handle(&mut self, block: Id) -> u64 {
        let id = self.new_id();
        self.memory.block(block).holders += 1;
        self.memory.handles.insert(id, block);
        id.0 as u64
    }

    pub fn cuMemGetAllocationGranularity(
        &self,
        out: Out<usize>,
        wanted: &CUmemAllocationProp,
        kind: CUmemAllocationGranularity_flags,
    ) -> Status {
        self.physical_for(wanted)?;
        valid(kind.0 <= 1)?;
        out.put(GRANULARITY)
    }

    pub fn cuMemCreate(
        &mut self,
        out: Out<u64>,
        len: usize,
        wanted: &CUmemAllocationProp,
        flags: u64,
    ) -> Status {
        let physical = self.physical_for(wanted)?;
        end_of(0, len).and(valid(flags == 0))?;
        require(physical.device.is_some() || len as u64 <= MOST_HOST, OUT_OF_MEMORY)?;
        let block = self.add_block(Bytes::new(len), physical.device)?;
        self.memory.block(block).physical = Some(physical);
        out.put(self.add_handle(block))
    }

    pub fn cuMemRelease(&mut self, handle: u64) -> Status {
        let block = self.handle(handle)?;
        self.memory.handles.remove(&Id(handle as usize));
        self.release_block(block);
        Ok(())
    }

    pub fn cuMemGetAllocationPropertiesFromHandle(
        &mut self,
        out: Out<CUmemAllocationProp>,
        handle: u64,
    ) -> Status {
        let block = self.handle(handle)?;
        let physical = self.memory.block(block).physical.as_ref().ok_or(INVALID_VALUE)?;
        let type_ = match physical.device {
            Some(_) => CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            None => CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA,
        };
        let mut made = CUmemAllocationProp::default();
        made.allocFlags.gpuDirectRDMACapable = physical.is_for_rdma.into();
        out.put(CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: if physical.exportable {
                FILE
            } else {
                CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE
            },
            location: CUmemLocation { type_, id: physical.device.unwrap_or(0) as i32 },
            ..made
        })
    }
}
