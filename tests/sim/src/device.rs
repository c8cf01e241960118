//! Initialisation, and what the devices say about themselves.

use std::ffi::c_char;

use cuda_sys::{CUdevice_attribute, CUmemLocation, CUmemLocationType, CUuuid};

use crate::abi::{Out, write_text};
use crate::context::Context;
use crate::memory::Pool;
use crate::state::{Id, State};
use crate::status::*;

pub const MAX_THREADS: u32 = 1024;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const MAX_PITCH: usize = i32::MAX as usize;
pub const MULTIPROCESSORS: u32 = 132;
pub const SHARED: usize = 48 << 10;
pub const SHARED_OPT_IN: usize = 227 << 10;
pub const SM: u32 = 90;

/// The highest attribute that each release knows.
const LAST_ATTRIBUTE: [(i32, u32); 11] = [
    (11020, 115),
    (11030, 119),
    (11070, 124),
    (12000, 129),
    (12010, 132),
    (12020, 134),
    (12040, 135),
    (12080, 140),
    (12090, 143),
    (13000, 147),
    (13010, 148),
];

pub struct Device {
    pub primary: Id,
    pub default_pool: Id,
    /// The bytes that allocations, pools and physical handles have taken.
    pub taken: usize,
}

impl State {
    pub fn add_devices(&mut self) {
        for device in 0..self.machine.devices {
            let (primary, default_pool) = (self.new_id(), self.new_id());
            self.contexts.insert(primary, Context::new(device, 0));
            self.pools.insert(default_pool, Pool::default_of(device));
            self.devices.push(Device { primary, default_pool, taken: 0 });
        }
    }

    pub fn device(&self, device: i32) -> Status<usize> {
        usize::try_from(device).ok().filter(|&n| n < self.devices.len()).ok_or(INVALID_DEVICE)
    }

    pub fn device_at(&self, location: CUmemLocation) -> Status<usize> {
        valid(location.type_ != CUmemLocationType::CU_MEM_LOCATION_TYPE_INVALID)?;
        require(location.type_ == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, NOT_SUPPORTED)?;
        self.device(location.id)
    }

    pub fn cuInit(&mut self, flags: u32) -> Status {
        valid(flags == 0)?;
        self.initialised = !self.devices.is_empty();
        require(self.initialised, NO_DEVICE)
    }

    pub fn cuDriverGetVersion(&self, out: Out<i32>) -> Status {
        out.put(self.machine.version)
    }

    pub fn cuDeviceGetCount(&self, out: Out<i32>) -> Status {
        out.put(self.devices.len() as i32)
    }

    pub fn cuDeviceGet(&self, out: Out<i32>, ordinal: i32) -> Status {
        out.put(self.device(ordinal)? as i32)
    }

    pub unsafe fn cuDeviceGetName(&self, out: *mut c_char, capacity: i32, device: i32) -> Status {
        self.device(device)?;
        // SAFETY: the caller's buffer has this capacity.
        unsafe { write_text(out, capacity.max(0) as usize, "cuda-safe simulator") }.map(drop)
    }

    pub fn cuDeviceGetUuid(&self, out: Out<CUuuid>, device: i32) -> Status {
        self.uuid(out, device, false)
    }

    fn uuid(&self, out: Out<CUuuid>, device: i32, of_instance: bool) -> Status {
        let mut bytes = *b"cuda-safe sim\0\0\0";
        bytes[13] = of_instance.into();
        bytes[14..].copy_from_slice(&(self.device(device)? as u16).to_be_bytes());
        out.put(CUuuid { bytes: bytes.map(|byte| byte as c_char) })
    }

    pub fn cuDeviceGetUuid_v2(&self, out: Out<CUuuid>, device: i32) -> Status {
        self.uuid(out, device, self.machine.mig)
    }

    pub unsafe fn cuDeviceGetPCIBusId(&self, out: *mut c_char, room: i32, device: i32) -> Status {
        let id = format!("0000:{:02X}:00.0", self.device(device)? + 1);
        // SAFETY: the caller's buffer has this much room.
        unsafe { write_text(out, room.max(0) as usize, &id) }.map(drop)
    }

    pub fn cuDeviceTotalMem_v2(&self, out: Out<usize>, device: i32) -> Status {
        self.device(device)?;
        out.put(self.machine.memory)
    }

    pub fn cuDeviceGetAttribute(
        &self,
        out: Out<i32>,
        attribute: CUdevice_attribute,
        device: i32,
    ) -> Status {
        use CUdevice_attribute as A;
        self.device(device)?;
        let known = LAST_ATTRIBUTE.iter().rfind(|(since, _)| *since <= self.machine.version);
        valid((1..=known.map_or(114, |&(_, last)| last)).contains(&attribute.0))?;
        out.put(match attribute {
            A::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => MAX_THREADS as i32,
            A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X => MAX_BLOCK[0] as i32,
            A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => MAX_BLOCK[1] as i32,
            A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => MAX_BLOCK[2] as i32,
            A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X => MAX_GRID[0] as i32,
            A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y => MAX_GRID[1] as i32,
            A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => MAX_GRID[2] as i32,
            A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => SHARED as i32,
            A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => SHARED_OPT_IN as i32,
            A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => 228 << 10,
            A::CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK => 1 << 10,
            A::CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY => 64 << 10,
            A::CU_DEVICE_ATTRIBUTE_WARP_SIZE => 32,
            A::CU_DEVICE_ATTRIBUTE_MAX_PITCH => MAX_PITCH as i32,
            A::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK => 65536,
            A::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR => 65536,
            A::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => 2048,
            A::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR => 32,
            A::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => MULTIPROCESSORS as i32,
            A::CU_DEVICE_ATTRIBUTE_CLOCK_RATE => 1_980_000,
            A::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE => 2_619_000,
            A::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH => 5120,
            A::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE => 50 << 20,
            A::CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE => 30 << 20,
            A::CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE => 128 << 20,
            A::CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT => 3,
            A::CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO => 2,
            A::CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT => 4,
            A::CU_DEVICE_ATTRIBUTE_NUMA_ID => -1,
            A::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID => device + 1,
            A::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => SM as i32 / 10,
            A::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => SM as i32 % 10,
            A::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED => self.machine.memory_pools.into(),
            A::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS => {
                self.machine.concurrent_managed_access.into()
            }
            A::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED => {
                cfg!(target_os = "linux").into()
            }
            A::CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY
            | A::CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED
            | A::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY
            | A::CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED
            | A::CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS
            | A::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
            | A::CU_DEVICE_ATTRIBUTE_COOPERATIVE_MULTI_DEVICE_LAUNCH
            | A::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH
            | A::CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED
            | A::CU_DEVICE_ATTRIBUTE_ECC_ENABLED
            | A::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING
            | A::CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED
            | A::CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED
            | A::CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED
            | A::CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED
            | A::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED
            | A::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED => 1,
            // A feature that isn't modelled isn't advertised.
            _ => 0,
        })
    }
}
