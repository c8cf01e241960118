// Moving elements 16 bytes at a time where their addresses allow it, and else one by one. A kernel
// has both ways, so that no length or offset needs another compilation.

#include "numbers.h"

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

template <int N> struct Count { static constexpr int value = N; };
template <class T> constexpr int PACKED = 16 / sizeof(T);

template <class T, int N> struct Pack { T at[N]; };

// The compiler moves these in one access, which it doesn't promise for a struct of small fields.
template <int BYTES> struct Word;
template <> struct Word<1> { typedef unsigned char Type; };
template <> struct Word<2> { typedef unsigned short Type; };
template <> struct Word<4> { typedef unsigned Type; };
template <> struct Word<8> { typedef uint2 Type; };
template <> struct Word<16> { typedef uint4 Type; };
template <class T, int N> using Bits = typename Word<N * sizeof(T)>::Type;

template <class To, class From> __device__ To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <int N, class T> __device__ Pack<Wide<T>, N> unpack(Bits<T, N> bits) {
    auto stored = same_bits<Pack<T, N>>(bits);
    Pack<Wide<T>, N> values;
    EACH(i, N) values.at[i] = widen(stored.at[i]);
    return values;
}

template <class T, int N, class F> __device__ Bits<T, N> pack(const Pack<F, N> &values) {
    Pack<T, N> stored;
    EACH(i, N) narrow(stored.at[i], values.at[i]);
    return same_bits<Bits<T, N>>(stored);
}

template <int N, class T> __device__ Pack<Wide<T>, N> load(const T *from) {
    return unpack<N, T>(*(const Bits<T, N> *)from);
}

template <class T, int N, class F> __device__ void store(T *to, const Pack<F, N> &values) {
    // A plain store may be split, to share code with the way for single elements.
    __stwb((Bits<T, N> *)to, pack<T>(values));
}

// Whether each of these addresses and byte counts is a multiple of 16.
template <class... Each> __device__ bool aligned(Each... each) { return (u64(each) | ...) % 16 == 0; }

// Gives a thread to each N columns of each row, and calls `work(Count, row, column)` for them.
template <int N, class Work> __device__ void share_out(u64 rows, u64 width, bool is_aligned, Work work) {
    u64 thread = u64(blockIdx.x) * blockDim.x + threadIdx.x, in_row = (width + N - 1) / N;
    u64 row = thread < in_row ? 0 : thread / in_row, column = (thread - row * in_row) * N;
    if (row >= rows) return;
    if (is_aligned && column + N <= width) return work(Count<N>(), row, column);
#pragma unroll 1
    for (u64 end = min(column + N, width); column < end; column++) work(Count<1>(), row, column);
}
