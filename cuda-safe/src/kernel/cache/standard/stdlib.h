// NVRTC has the functions that a kernel can call built in.
#ifndef CUDA_SAFE_STDLIB_H
#define CUDA_SAFE_STDLIB_H

#include <cuda_safe/stddef.h>

namespace std {
using ::abs; using ::labs; using ::llabs; using ::malloc; using ::free; using ::memcpy;
using ::memset; using ::printf;
}

#endif
