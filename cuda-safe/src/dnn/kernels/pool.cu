#include "packs.h"

// In the order of `Pooling`.
enum Pooling { MAX, AVERAGE, AVERAGE_WITHOUT_PADDING };

// Each pair is for the height, then the width.
struct Images { unsigned batch, channels, input[2], output[2], window[2], stride[2], padding[2]; };

constexpr int THREADS = 256;

template <int N, class T>
__device__ void pool(T *output, const T *input, int pooling, const Images &shape, float *shared) {
    // Unlike fmaxf, it keeps a NaN.
    auto join = [&](float a, float b) { return pooling != MAX ? a + b : a > b || a != a ? a : b; };
    unsigned count = shape.batch * shape.output[0] * shape.output[1] * shape.channels;
    for (u64 block = u64(blockIdx.x) * blockDim.x * N; block < count; block += u64(gridDim.x) * blockDim.x * N) {
        unsigned at = block + threadIdx.x * N, channel = at % shape.channels, pixel = at / shape.channels;
        unsigned place[2] = {pixel / shape.output[1] % shape.output[0], pixel % shape.output[1]};
        unsigned image = pixel / shape.output[1] / shape.output[0], start[2], size[2];
        // The window's part inside the image.
        EACH(axis, 2) {
            unsigned padded = place[axis] * shape.stride[axis];
            start[axis] = max(padded, shape.padding[axis]) - shape.padding[axis];
            size[axis] = min(padded + shape.window[axis] - shape.padding[axis], shape.input[axis]) - start[axis];
        }
        unsigned taps = at < count ? size[0] * size[1] : 0;
        Pack<float, N> results;
        EACH(i, N) results.at[i] = pooling == MAX ? __uint_as_float(0xff800000) : 0;
#pragma unroll 3
        for (unsigned tap = threadIdx.y; tap < taps; tap += blockDim.y) {
            unsigned row = image * shape.input[0] + start[0] + tap / size[1], column = start[1] + tap % size[1];
            auto values = load<N>(input + (row * shape.input[1] + column) * shape.channels + channel);
            EACH(i, N) results.at[i] = join(results.at[i], values.at[i]);
        }
        float *own = shared + threadIdx.y * blockDim.x + threadIdx.x;
        for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
            EACH(i, N) own[i * THREADS] = results.at[i];
            __syncthreads();
            if (threadIdx.y < half) EACH(i, N) results.at[i] = join(results.at[i], own[i * THREADS + half * blockDim.x]);
            __syncthreads();
        }
        if (threadIdx.y > 0 || at >= count) continue;
        float divisor = pooling == AVERAGE ? float(shape.window[0]) * shape.window[1] : taps;
        if (pooling != MAX) EACH(i, N) results.at[i] /= divisor;
        store(output + at, results);
    }
}

// Pooling in NHWC, by blocks of THREADS. Their x is along the outputs, and their y, a power of two,
// shares out a window.
template <class T> __global__ void dnn_pool(T *output, const T *input, int pooling, Images shape) {
    __shared__ float shared[PACKED<T> * THREADS];
    if (aligned(output, input, shape.channels * sizeof(T))) pool<PACKED<T>>(output, input, pooling, shape, shared);
    else pool<1>(output, input, pooling, shape, shared);
}
