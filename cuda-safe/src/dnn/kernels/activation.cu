#include "packs.h"

// In the order of `Activation`. Any other number changes nothing.
enum Function { RELU, GELU, GELU_TANH, SIGMOID, TANH, SILU, ELU };

// Each keeps a NaN.
template <class F, int N> __device__ void apply(int function, Pack<F, N> &values) {
    auto map = [&](auto of) { EACH(i, N) values.at[i] = of(values.at[i]); };
    switch (function) {
    case RELU: return map([](F x) { return x < 0 ? 0 : x; });
    case GELU: return map([](F x) { return x / 2 * (1 + erf(x * F(0.70710678118654752))); });
    // The first constant has the digits of cuBLASLt's, so that fusing changes nothing.
    case GELU_TANH: return map([](F x) { return x / 2 * (1 + tanh(F(0.79788456) * (x + F(0.044715) * x * x * x))); });
    case SIGMOID: return map([](F x) { return 1 / (1 + exp(-x)); });
    case TANH: return map([](F x) { return tanh(x); });
    case SILU: return map([](F x) { return x / (1 + exp(-x)); });
    case ELU: return map([](F x) { return x > 0 ? x : expm1(x); });
    }
}

// output = function(input) * factors, or without those if they are null. The inputs' rows are
// `stride` apart.
template <class T>
__global__ void dnn_activate(T *output, const T *input, const T *factors, int function, u64 rows, u64 width, u64 stride) {
    bool is_aligned = aligned(output, input, factors, rows > 1 ? (width | stride) * sizeof(T) : 0);
    share_out<PACKED<T>>(rows, width, is_aligned, [&](auto count, u64 row, u64 column) {
        constexpr int N = decltype(count)::value;
        auto values = load<N>(input + row * stride + column), by = values;
        if (factors) by = load<N>(factors + row * stride + column);
        apply(function, values);
        if (factors) EACH(i, N) values.at[i] *= by.at[i];
        store(output + row * width + column, values);
    });
}

struct Matrices { u64 batch, stride, lines, leading, line_len; };

// c = function(beta * c + residual + bias). If beta is 0, c is not read. Either term may be null.
template <class T>
__global__ void dnn_finish(T *c, const T *residual, const T *bias, int function, double beta, Matrices shape) {
    bool is_aligned = aligned(c, residual, bias, (shape.stride | shape.leading) * sizeof(T));
    share_out<PACKED<T>>(shape.batch * shape.lines, shape.line_len, is_aligned, [&](auto count, u64 line, u64 column) {
        constexpr int N = decltype(count)::value;
        u64 at = line / shape.lines * shape.stride + line % shape.lines * shape.leading + column;
        Pack<Wide<T>, N> sums = {};
        auto add = [&](const T *from, Wide<T> factor) {
            auto terms = load<N>(from);
            EACH(i, N) sums.at[i] += factor * terms.at[i];
        };
        if (beta != 0) add(c + at, beta);
        if (residual) add(residual + at, 1);
        if (bias) add(bias + column, 1);
        apply(function, sums);
        store(c + at, sums);
    });
}
