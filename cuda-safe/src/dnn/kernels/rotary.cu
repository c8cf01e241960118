#include "packs.h"

struct Heads { u64 tokens, stride, heads, head_size, pairs; };

// Turns each pair by its token's position times its frequency. A position is never an index.
template <class T>
__global__ void dnn_rotary(T *data, const int *positions, const float *frequencies, int interleaved, Heads shape) {
    bool is_aligned = aligned(data, (shape.stride | shape.head_size | shape.pairs) * sizeof(T));
    share_out<PACKED<T>>(shape.tokens * shape.heads, shape.pairs, is_aligned, [&](auto count, u64 row, u64 pair) {
        constexpr int N = decltype(count)::value;
        u64 token = row / shape.heads;
        T *head = data + token * shape.stride + row % shape.heads * shape.head_size;
        T *first = head + (interleaved ? 2 * pair : pair), *second = first + (interleaved ? N : shape.pairs);
        Pack<float, N> both[2] = {load<N>(first), load<N>(second)};
        // Whole turns are taken off in f64, so a late position is as exact as an early one.
        double position = positions[token] * 0.15915494309189535;
        auto turn = [&](int i, float &x, float &y) {
            double turns = position * frequencies[pair + i];
            float sine, cosine, old = x;
            sincospif(2 * float(turns - rint(turns)), &sine, &cosine);
            x = old * cosine - y * sine;
            y = old * sine + y * cosine;
        };
        if (interleaved) {
            EACH(i, N) turn(i, both[2 * i / N].at[2 * i % N], both[(2 * i + 1) / N].at[(2 * i + 1) % N]);
        } else {
            EACH(i, N) turn(i, both[0].at[i], both[1].at[i]);
        }
        store(first, both[0]);
        store(second, both[1]);
    });
}
