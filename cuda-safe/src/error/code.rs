//! One name for each `CUresult`.

use cuda_sys::CUresult;

use super::status_enum;

impl ErrorCode {
    /// Whether the context is lost: its work has stopped, every later call on it fails, and only
    /// a new process can use the GPU again.
    pub fn is_fatal(self) -> bool {
        matches!(
            self,
            Self::EccUncorrectable
                | Self::NvlinkUncorrectable
                | Self::Contained
                | Self::IllegalAddress
                | Self::LaunchTimeout
                | Self::Assert
                | Self::HardwareStackError
                | Self::IllegalInstruction
                | Self::MisalignedAddress
                | Self::InvalidAddressSpace
                | Self::InvalidPc
                | Self::LaunchFailed
                | Self::TensorMemoryLeak
                | Self::MpsClientTerminated
                | Self::ExternalDevice
        )
    }
}

status_enum! {
    #[doc(alias = "CUresult")]
    ErrorCode: CUresult {
        Success = CUDA_SUCCESS,
        InvalidValue = CUDA_ERROR_INVALID_VALUE,
        OutOfMemory = CUDA_ERROR_OUT_OF_MEMORY,
        NotInitialized = CUDA_ERROR_NOT_INITIALIZED,
        Deinitialized = CUDA_ERROR_DEINITIALIZED,
        ProfilerDisabled = CUDA_ERROR_PROFILER_DISABLED,
        ProfilerNotInitialized = CUDA_ERROR_PROFILER_NOT_INITIALIZED,
        ProfilerAlreadyStarted = CUDA_ERROR_PROFILER_ALREADY_STARTED,
        ProfilerAlreadyStopped = CUDA_ERROR_PROFILER_ALREADY_STOPPED,
        StubLibrary = CUDA_ERROR_STUB_LIBRARY,
        CallRequiresNewerDriver = CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER,
        DeviceUnavailable = CUDA_ERROR_DEVICE_UNAVAILABLE,
        MulticastResourceFull = CUDA_ERROR_MULTICAST_RESOURCE_FULL,
        NoDevice = CUDA_ERROR_NO_DEVICE,
        InvalidDevice = CUDA_ERROR_INVALID_DEVICE,
        DeviceNotLicensed = CUDA_ERROR_DEVICE_NOT_LICENSED,
        InvalidImage = CUDA_ERROR_INVALID_IMAGE,
        InvalidContext = CUDA_ERROR_INVALID_CONTEXT,
        ContextAlreadyCurrent = CUDA_ERROR_CONTEXT_ALREADY_CURRENT,
        MapFailed = CUDA_ERROR_MAP_FAILED,
        UnmapFailed = CUDA_ERROR_UNMAP_FAILED,
        ArrayIsMapped = CUDA_ERROR_ARRAY_IS_MAPPED,
        AlreadyMapped = CUDA_ERROR_ALREADY_MAPPED,
        NoBinaryForGpu = CUDA_ERROR_NO_BINARY_FOR_GPU,
        AlreadyAcquired = CUDA_ERROR_ALREADY_ACQUIRED,
        NotMapped = CUDA_ERROR_NOT_MAPPED,
        NotMappedAsArray = CUDA_ERROR_NOT_MAPPED_AS_ARRAY,
        NotMappedAsPointer = CUDA_ERROR_NOT_MAPPED_AS_POINTER,
        EccUncorrectable = CUDA_ERROR_ECC_UNCORRECTABLE,
        UnsupportedLimit = CUDA_ERROR_UNSUPPORTED_LIMIT,
        ContextAlreadyInUse = CUDA_ERROR_CONTEXT_ALREADY_IN_USE,
        PeerAccessUnsupported = CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
        InvalidPtx = CUDA_ERROR_INVALID_PTX,
        InvalidGraphicsContext = CUDA_ERROR_INVALID_GRAPHICS_CONTEXT,
        NvlinkUncorrectable = CUDA_ERROR_NVLINK_UNCORRECTABLE,
        JitCompilerNotFound = CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
        UnsupportedPtxVersion = CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
        JitCompilationDisabled = CUDA_ERROR_JIT_COMPILATION_DISABLED,
        UnsupportedExecAffinity = CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY,
        UnsupportedDevsideSync = CUDA_ERROR_UNSUPPORTED_DEVSIDE_SYNC,
        Contained = CUDA_ERROR_CONTAINED,
        InsufficientLoaderVersion = CUDA_ERROR_INSUFFICIENT_LOADER_VERSION,
        InvalidSource = CUDA_ERROR_INVALID_SOURCE,
        FileNotFound = CUDA_ERROR_FILE_NOT_FOUND,
        SharedObjectSymbolNotFound = CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND,
        SharedObjectInitFailed = CUDA_ERROR_SHARED_OBJECT_INIT_FAILED,
        OperatingSystem = CUDA_ERROR_OPERATING_SYSTEM,
        InvalidHandle = CUDA_ERROR_INVALID_HANDLE,
        IllegalState = CUDA_ERROR_ILLEGAL_STATE,
        LossyQuery = CUDA_ERROR_LOSSY_QUERY,
        NotFound = CUDA_ERROR_NOT_FOUND,
        NotReady = CUDA_ERROR_NOT_READY,
        IllegalAddress = CUDA_ERROR_ILLEGAL_ADDRESS,
        LaunchOutOfResources = CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
        LaunchTimeout = CUDA_ERROR_LAUNCH_TIMEOUT,
        LaunchIncompatibleTexturing = CUDA_ERROR_LAUNCH_INCOMPATIBLE_TEXTURING,
        PeerAccessAlreadyEnabled = CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
        PeerAccessNotEnabled = CUDA_ERROR_PEER_ACCESS_NOT_ENABLED,
        PrimaryContextActive = CUDA_ERROR_PRIMARY_CONTEXT_ACTIVE,
        ContextIsDestroyed = CUDA_ERROR_CONTEXT_IS_DESTROYED,
        Assert = CUDA_ERROR_ASSERT,
        TooManyPeers = CUDA_ERROR_TOO_MANY_PEERS,
        HostMemoryAlreadyRegistered = CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
        HostMemoryNotRegistered = CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
        HardwareStackError = CUDA_ERROR_HARDWARE_STACK_ERROR,
        IllegalInstruction = CUDA_ERROR_ILLEGAL_INSTRUCTION,
        MisalignedAddress = CUDA_ERROR_MISALIGNED_ADDRESS,
        InvalidAddressSpace = CUDA_ERROR_INVALID_ADDRESS_SPACE,
        InvalidPc = CUDA_ERROR_INVALID_PC,
        LaunchFailed = CUDA_ERROR_LAUNCH_FAILED,
        CooperativeLaunchTooLarge = CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
        TensorMemoryLeak = CUDA_ERROR_TENSOR_MEMORY_LEAK,
        NotPermitted = CUDA_ERROR_NOT_PERMITTED,
        NotSupported = CUDA_ERROR_NOT_SUPPORTED,
        SystemNotReady = CUDA_ERROR_SYSTEM_NOT_READY,
        SystemDriverMismatch = CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,
        CompatNotSupportedOnDevice = CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE,
        MpsConnectionFailed = CUDA_ERROR_MPS_CONNECTION_FAILED,
        MpsRpcFailure = CUDA_ERROR_MPS_RPC_FAILURE,
        MpsServerNotReady = CUDA_ERROR_MPS_SERVER_NOT_READY,
        MpsMaxClientsReached = CUDA_ERROR_MPS_MAX_CLIENTS_REACHED,
        MpsMaxConnectionsReached = CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED,
        MpsClientTerminated = CUDA_ERROR_MPS_CLIENT_TERMINATED,
        CdpNotSupported = CUDA_ERROR_CDP_NOT_SUPPORTED,
        CdpVersionMismatch = CUDA_ERROR_CDP_VERSION_MISMATCH,
        StreamCaptureUnsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
        StreamCaptureInvalidated = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
        StreamCaptureMerge = CUDA_ERROR_STREAM_CAPTURE_MERGE,
        StreamCaptureUnmatched = CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
        StreamCaptureUnjoined = CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
        StreamCaptureIsolation = CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
        StreamCaptureImplicit = CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
        CapturedEvent = CUDA_ERROR_CAPTURED_EVENT,
        StreamCaptureWrongThread = CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
        Timeout = CUDA_ERROR_TIMEOUT,
        GraphExecUpdateFailure = CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE,
        ExternalDevice = CUDA_ERROR_EXTERNAL_DEVICE,
        InvalidClusterSize = CUDA_ERROR_INVALID_CLUSTER_SIZE,
        FunctionNotLoaded = CUDA_ERROR_FUNCTION_NOT_LOADED,
        InvalidResourceType = CUDA_ERROR_INVALID_RESOURCE_TYPE,
        InvalidResourceConfiguration = CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION,
        KeyRotation = CUDA_ERROR_KEY_ROTATION,
        StreamDetached = CUDA_ERROR_STREAM_DETACHED,
        GraphRecaptureFailure = CUDA_ERROR_GRAPH_RECAPTURE_FAILURE,
        FabricNotReady = CUDA_ERROR_FABRIC_NOT_READY,
        Unknown = CUDA_ERROR_UNKNOWN,
    }
}
