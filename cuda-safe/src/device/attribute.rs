//! The numbers that describe a device.

use crate::runtime::DriverVersion;
use crate::util::driver_enum;

driver_enum! {
    /// A number that describes a device. Those that are flags read 0 or 1.
    #[doc(alias = "CUdevice_attribute")]
    DeviceAttribute: CUdevice_attribute {
        /// The most threads in a block.
        MaxThreadsPerBlock = CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
        /// The largest `x` of a block.
        MaxBlockDimX = CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X,
        /// The largest `y` of a block.
        MaxBlockDimY = CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
        /// The largest `z` of a block.
        MaxBlockDimZ = CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z,
        /// The largest `x` of a grid.
        MaxGridDimX = CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X,
        /// The largest `y` of a grid.
        MaxGridDimY = CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
        /// The largest `z` of a grid.
        MaxGridDimZ = CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z,
        /// Bytes of shared memory that a block has without asking for more.
        MaxSharedMemoryPerBlock = CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK,
        /// Bytes of shared memory that a block can have at most.
        MaxSharedMemoryPerBlockOptin = CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        /// Bytes of shared memory in a multiprocessor.
        MaxSharedMemoryPerMultiprocessor = CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
        /// Bytes of shared memory that the driver takes in each block.
        ReservedSharedMemoryPerBlock = CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK,
        /// Bytes of constant memory.
        TotalConstantMemory = CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY,
        /// Threads in a warp.
        WarpSize = CU_DEVICE_ATTRIBUTE_WARP_SIZE,
        /// The largest pitch of a copy, in bytes.
        MaxPitch = CU_DEVICE_ATTRIBUTE_MAX_PITCH,
        /// The most 32-bit registers in a block.
        MaxRegistersPerBlock = CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK,
        /// 32-bit registers in a multiprocessor.
        MaxRegistersPerMultiprocessor = CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR,
        /// The most threads resident in a multiprocessor.
        MaxThreadsPerMultiprocessor = CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
        /// The most blocks resident in a multiprocessor.
        MaxBlocksPerMultiprocessor = CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR,
        /// The number of multiprocessors.
        MultiprocessorCount = CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
        /// The multiprocessors' clock, in kHz.
        ClockRate = CU_DEVICE_ATTRIBUTE_CLOCK_RATE,
        /// The memory's peak clock, in kHz.
        MemoryClockRate = CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
        /// The memory bus's width, in bits.
        GlobalMemoryBusWidth = CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
        /// Bytes of L2 cache.
        L2CacheSize = CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
        /// Bytes of L2 cache that can be set aside for persisting data.
        MaxPersistingL2CacheSize = CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE,
        /// The 9 of compute capability 9.0.
        ComputeCapabilityMajor = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
        /// The 0 of compute capability 9.0.
        ComputeCapabilityMinor = CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        /// Who may make contexts: 0 is anyone, 2 is no one, and 3 is one process.
        ComputeMode = CU_DEVICE_ATTRIBUTE_COMPUTE_MODE,
        /// The number of copy engines that work beside kernels.
        AsyncEngineCount = CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT,
        /// The PCI domain.
        PciDomainId = CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
        /// The PCI bus.
        PciBusId = CU_DEVICE_ATTRIBUTE_PCI_BUS_ID,
        /// The slot on the PCI bus.
        PciDeviceId = CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID,
        /// Flag: a watchdog ends long kernels.
        KernelExecTimeout = CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT,
        /// Flag: the GPU shares the host's memory.
        Integrated = CU_DEVICE_ATTRIBUTE_INTEGRATED,
        /// Flag: kernels can reach pinned host memory.
        CanMapHostMemory = CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY,
        /// Flag: kernels can run side by side.
        ConcurrentKernels = CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS,
        /// Flag: error correction is on.
        EccEnabled = CU_DEVICE_ATTRIBUTE_ECC_ENABLED,
        /// Flag: the host and the device share one address space.
        UnifiedAddressing = CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING,
        /// Flag: streams have priorities.
        StreamPrioritiesSupported = CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED,
        /// Flag: managed memory can be allocated.
        ManagedMemory = CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY,
        /// Flag: the host can use managed memory while kernels run.
        ConcurrentManagedAccess = CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
        /// Flag: kernels can reach ordinary host memory.
        PageableMemoryAccess = CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS,
        /// Flag: host memory can be pinned in place.
        HostRegisterSupported = CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED,
        /// Flag: cooperative launches work.
        CooperativeLaunch = CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH,
        /// Flag: it can be part of a cooperative launch on several devices.
        CooperativeMultiDeviceLaunch = CU_DEVICE_ATTRIBUTE_COOPERATIVE_MULTI_DEVICE_LAUNCH,
        /// Flag: virtual memory management works.
        VirtualMemoryManagementSupported = CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
        /// Flag: stream-ordered memory pools work.
        MemoryPoolsSupported = CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
        /// Flag: GPUDirect RDMA works. Since CUDA 11.3.
        GpuDirectRdmaSupported = CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED,
        /// Flag: blocks can be launched in clusters. Since CUDA 11.8.
        ClusterLaunch = CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH,
        /// Flag: kernels can use tensor maps. Since CUDA 12.0.
        TensorMapAccessSupported = CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED,
        /// Flag: multicast objects work. Since CUDA 12.1.
        MulticastSupported = CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED,
        /// The nearest NUMA node of the host, or -1. Since CUDA 12.2.
        HostNumaId = CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID,
        /// Flag: GPUDirect RDMA works on virtual memory too.
        GpuDirectRdmaWithVmmSupported = CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
        /// Flag: memory can be given to other devices as a dma-buf. Since CUDA 11.7.
        DmaBufSupported = CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
        /// Flag: it can map the host's memory as virtual memory. Since CUDA 12.9.
        HostVirtualMemorySupported = CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    }
}

impl DeviceAttribute {
    pub(super) fn since(self) -> DriverVersion {
        match self {
            Self::GpuDirectRdmaSupported => DriverVersion::new(11, 3),
            Self::DmaBufSupported => DriverVersion::new(11, 7),
            Self::ClusterLaunch => DriverVersion::new(11, 8),
            Self::TensorMapAccessSupported => DriverVersion::new(12, 0),
            Self::MulticastSupported => DriverVersion::new(12, 1),
            Self::HostNumaId => DriverVersion::new(12, 2),
            Self::HostVirtualMemorySupported => DriverVersion::new(12, 9),
            _ => DriverVersion::new(11, 2),
        }
    }
}
