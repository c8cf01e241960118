#include "packs.h"

// A thread keeps this many packs of its row in registers, and reads any others again for each pass.
constexpr int HELD = 4;

// The sum over a row's threads. They are a power of two, and a row of several warps has its block.
__device__ inline float row_sum(float value) {
    __shared__ float of_warps[32];
    for (unsigned apart = min(blockDim.x, 32u) / 2; apart > 0; apart /= 2) value += __shfl_xor_sync(~0u, value, apart);
    if (blockDim.x <= 32) return value;
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = threadIdx.x % 32 < blockDim.x / 32 ? of_warps[threadIdx.x % 32] : 0;
    EACH(step, 5) value += __shfl_xor_sync(~0u, value, 1 << step);
    return value;
}

template <int N, class T>
__device__ void normalize(T *output, const T *input, T *residual, const T *weight, const T *bias, bool centres, float epsilon, unsigned width) {
    const unsigned first = threadIdx.x * N, step = blockDim.x * N;
    auto read = [](const T *from) { return *(const Bits<T, N> *)from; };
    Bits<T, N> held[HELD];
    EACH(k, HELD) if (first + k * step < width) held[k] = read(input + first + k * step);
    auto pass = [&](auto work) {
        EACH(k, HELD) if (first + k * step < width) work(held[k], first + k * step);
#pragma unroll 1
        for (unsigned at = first + HELD * step; at < width; at += step) {
            auto bits = read(input + at);
            work(bits, at);
        }
    };

    if (residual) {
        pass([&](Bits<T, N> &bits, unsigned at) {
            auto sums = unpack<N, T>(bits), terms = load<N>(residual + at);
            EACH(i, N) sums.at[i] += terms.at[i];
            *(Bits<T, N> *)(residual + at) = bits = pack<T>(sums);
        });
        input = residual;
    }
    float mean = 0, squares = 0;
    if (centres) {
        pass([&](Bits<T, N> bits, unsigned) {
            auto values = unpack<N, T>(bits);
            EACH(i, N) mean += values.at[i];
        });
        mean = row_sum(mean) / width;
    }
    pass([&](Bits<T, N> bits, unsigned) {
        auto values = unpack<N, T>(bits);
        EACH(i, N) squares += (values.at[i] - mean) * (values.at[i] - mean);
    });
    float scale = rsqrtf(row_sum(squares) / width + epsilon);
    pass([&](Bits<T, N> bits, unsigned at) {
        auto values = unpack<N, T>(bits);
        EACH(i, N) values.at[i] = (values.at[i] - mean) * scale;
        if (weight) {
            auto factors = load<N>(weight + at);
            EACH(i, N) values.at[i] *= factors.at[i];
        }
        if (bias) {
            auto terms = load<N>(bias + at);
            EACH(i, N) values.at[i] += terms.at[i];
        }
        store(output + at, values);
    });
}

// A block's x is along a row, and its y across rows. The residual, weight and bias may be null.
template <class T>
__global__ void __launch_bounds__(1024)
dnn_norm(T *output, const T *input, T *residual, const T *weight, const T *bias, int centres, float epsilon, u64 rows, u64 width) {
    bool is_aligned = aligned(output, input, residual, weight, bias, width * sizeof(T));
    u64 row = u64(blockIdx.x) * blockDim.y + threadIdx.y, start = row * width;
    // Threads past the last row still take part in their warp's sums.
    unsigned own = row < rows ? width : 0;
    if (residual) residual += start;
    if (is_aligned) normalize<PACKED<T>>(output + start, input + start, residual, weight, bias, centres, epsilon, own);
    else normalize<1>(output + start, input + start, residual, weight, bias, centres, epsilon, own);
}
