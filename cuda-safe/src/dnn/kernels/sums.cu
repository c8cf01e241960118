#include "numbers.h"

// Adds up each channel of an input of [terms / inner, channels, inner]. A block's 256 threads go
// across channels in x and along the terms in y, and each row of blocks writes a row of partial sums.
template <class To, class From>
__global__ void dnn_channel_sums(To *sums, const From *input, unsigned terms, unsigned channels,
                                 unsigned inner) {
    __shared__ float shared[256];
    unsigned channel = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
    if (channel < channels) {
#pragma unroll 8
        for (unsigned term = blockIdx.y * blockDim.y + threadIdx.y; term < terms;
             term += gridDim.y * blockDim.y) {
            sum += widen(input[(term / inner * channels + channel) * inner + term % inner]);
        }
    }
    float *own = shared + threadIdx.y * blockDim.x + threadIdx.x;
    *own = sum;
    for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.y < half) *own += own[half * blockDim.x];
    }
    if (threadIdx.y == 0 && channel < channels) narrow(sums[blockIdx.y * channels + channel], *own);
}
