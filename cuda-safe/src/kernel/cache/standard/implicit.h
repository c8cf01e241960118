// What nvcc includes unasked.
#ifndef CUDA_SAFE_IMPLICIT_H
#define CUDA_SAFE_IMPLICIT_H

#include <cuda_safe/limits.h>
#include <cuda_safe/math.h>
#include <cuda_safe/stdint.h>
#include <cuda_safe/stdlib.h>

typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

#endif
