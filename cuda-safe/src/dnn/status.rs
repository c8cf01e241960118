//! One name for each of the libraries' statuses.

use cuda_sys::cublas_lt::cublasStatus_t;
use cuda_sys::cudnn::cudnnStatus_t;

use crate::error::status_enum;

status_enum! {
    #[doc(alias = "cublasStatus_t")]
    BlasStatus: cublasStatus_t {
        Success = CUBLAS_STATUS_SUCCESS,
        NotInitialized = CUBLAS_STATUS_NOT_INITIALIZED,
        AllocFailed = CUBLAS_STATUS_ALLOC_FAILED,
        InvalidValue = CUBLAS_STATUS_INVALID_VALUE,
        ArchMismatch = CUBLAS_STATUS_ARCH_MISMATCH,
        MappingError = CUBLAS_STATUS_MAPPING_ERROR,
        ExecutionFailed = CUBLAS_STATUS_EXECUTION_FAILED,
        InternalError = CUBLAS_STATUS_INTERNAL_ERROR,
        NotSupported = CUBLAS_STATUS_NOT_SUPPORTED,
        LicenseError = CUBLAS_STATUS_LICENSE_ERROR,
    }
}

status_enum! {
    #[doc(alias = "cudnnStatus_t")]
    CudnnStatus: cudnnStatus_t {
        Success = CUDNN_STATUS_SUCCESS,
        NotInitialized = CUDNN_STATUS_NOT_INITIALIZED,
        SublibraryVersionMismatch = CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH,
        SerializationVersionMismatch = CUDNN_STATUS_SERIALIZATION_VERSION_MISMATCH,
        Deprecated = CUDNN_STATUS_DEPRECATED,
        LicenseError = CUDNN_STATUS_LICENSE_ERROR,
        RuntimeInProgress = CUDNN_STATUS_RUNTIME_IN_PROGRESS,
        RuntimeFpOverflow = CUDNN_STATUS_RUNTIME_FP_OVERFLOW,
        SublibraryLoadingFailed = CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED,
        BadParam = CUDNN_STATUS_BAD_PARAM,
        InvalidValue = CUDNN_STATUS_INVALID_VALUE,
        BadParamNullPointer = CUDNN_STATUS_BAD_PARAM_NULL_POINTER,
        BadParamMisalignedPointer = CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER,
        BadParamNotFinalized = CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED,
        BadParamOutOfBound = CUDNN_STATUS_BAD_PARAM_OUT_OF_BOUND,
        BadParamSizeInsufficient = CUDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT,
        BadParamStreamMismatch = CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH,
        BadParamShapeMismatch = CUDNN_STATUS_BAD_PARAM_SHAPE_MISMATCH,
        BadParamDuplicatedEntries = CUDNN_STATUS_BAD_PARAM_DUPLICATED_ENTRIES,
        BadParamAttributeType = CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE,
        BadParamCudaGraphMismatch = CUDNN_STATUS_BAD_PARAM_CUDA_GRAPH_MISMATCH,
        BadParamDescriptorType = CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE,
        NotSupported = CUDNN_STATUS_NOT_SUPPORTED,
        NotSupportedGraphPattern = CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN,
        NotSupportedShape = CUDNN_STATUS_NOT_SUPPORTED_SHAPE,
        NotSupportedDataType = CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE,
        NotSupportedLayout = CUDNN_STATUS_NOT_SUPPORTED_LAYOUT,
        NotSupportedIncompatibleCudaDriver = CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER,
        NotSupportedIncompatibleCudart = CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART,
        NotSupportedArchMismatch = CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH,
        NotSupportedRuntimePrerequisiteMissing = CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING,
        NotSupportedSublibraryUnavailable = CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE,
        NotSupportedSharedMemoryInsufficient = CUDNN_STATUS_NOT_SUPPORTED_SHARED_MEMORY_INSUFFICIENT,
        NotSupportedPadding = CUDNN_STATUS_NOT_SUPPORTED_PADDING,
        NotSupportedBadLaunchParam = CUDNN_STATUS_NOT_SUPPORTED_BAD_LAUNCH_PARAM,
        NotSupportedCudaGraphNativeApi = CUDNN_STATUS_NOT_SUPPORTED_CUDA_GRAPH_NATIVE_API,
        NotSupportedInvalidDynamicShape = CUDNN_STATUS_NOT_SUPPORTED_INVALID_DYNAMIC_SHAPE,
        InternalError = CUDNN_STATUS_INTERNAL_ERROR,
        InternalErrorCompilationFailed = CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED,
        InternalErrorUnexpectedValue = CUDNN_STATUS_INTERNAL_ERROR_UNEXPECTED_VALUE,
        InternalErrorHostAllocationFailed = CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED,
        InternalErrorDeviceAllocationFailed = CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED,
        InternalErrorBadLaunchParam = CUDNN_STATUS_INTERNAL_ERROR_BAD_LAUNCH_PARAM,
        InternalErrorTextureCreationFailed = CUDNN_STATUS_INTERNAL_ERROR_TEXTURE_CREATION_FAILED,
        ExecutionFailed = CUDNN_STATUS_EXECUTION_FAILED,
        ExecutionFailedCudaDriver = CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER,
        ExecutionFailedCublas = CUDNN_STATUS_EXECUTION_FAILED_CUBLAS,
        ExecutionFailedCudart = CUDNN_STATUS_EXECUTION_FAILED_CUDART,
        ExecutionFailedCurand = CUDNN_STATUS_EXECUTION_FAILED_CURAND,
    }
}
