/* The part of DLPack 1.3 that cuda-safe exchanges. It has no functions, and so no library. */
#ifndef CUDA_SAFE_DLPACK_H
#define CUDA_SAFE_DLPACK_H

typedef __INT64_TYPE__ int64_t;
typedef __UINT64_TYPE__ uint64_t;

#define DLPACK_MAJOR_VERSION 1
#define DLPACK_MINOR_VERSION 3
#define DLPACK_FLAG_BITMASK_READ_ONLY 1
#define DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED 4

typedef enum DLDeviceType {
    kDLCPU = 1,
    kDLCUDA = 2,
    kDLCUDAHost = 3,
    kDLCUDAManaged = 13,
} DLDeviceType;

typedef enum DLDataTypeCode {
    kDLInt = 0,
    kDLUInt = 1,
    kDLFloat = 2,
    kDLBfloat = 4,
    kDLComplex = 5,
    kDLBool = 6,
    kDLFloat8_e4m3fn = 10,
    kDLFloat8_e5m2 = 12,
} DLDataTypeCode;

typedef struct DLPackVersion {
    unsigned major;
    unsigned minor;
} DLPackVersion;

typedef struct DLDevice {
    DLDeviceType device_type;
    int device_id;
} DLDevice;

typedef struct DLDataType {
    unsigned char code;
    unsigned char bits;
    unsigned short lanes;
} DLDataType;

typedef struct DLTensor {
    void *data;
    DLDevice device;
    int ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides;
    uint64_t byte_offset;
} DLTensor;

typedef struct DLManagedTensor {
    DLTensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensor *tensor);
} DLManagedTensor;

typedef struct DLManagedTensorVersioned {
    DLPackVersion version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *tensor);
    uint64_t flags;
    DLTensor dl_tensor;
} DLManagedTensorVersioned;

#endif
