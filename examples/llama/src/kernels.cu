// One decoding step for a small batch. Its time is that of reading the weights, so everything else is
// fused into the kernels that do that. Activations are f32; weights and caches are bf16.

#include <cmath>
#include <cuda_bf16.h>

typedef __nv_bfloat16 bf16;
typedef unsigned long long u64;

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// Lets the next kernel start, and waits for the last one's results.
__device__ void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A hint, which reads nothing, and so may come before that wait.
__device__ void prefetch(const void *at, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(at), "r"(bytes) : "memory");
#endif
}

// Eight values that this block won't need again.
__device__ uint4 load_once(const bf16 *at) {
    uint4 v;
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(at));
    return v;
}

__device__ void widen(float (&to)[8], uint4 from) {
    unsigned pairs[4] = {from.x, from.y, from.z, from.w};
    UNROLLED(i, 8) to[i] = __uint_as_float(i % 2 ? pairs[i / 2] & 0xffff0000 : pairs[i / 2] << 16);
}

__device__ unsigned narrow(float low, float high) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// The sum over each group of N neighbouring lanes.
template <int N> __device__ float sum_lanes(float x) {
    UNROLLED(i, 5) if (1 << i < N) x += __shfl_xor_sync(~0u, x, 1 << i);
    return x;
}

__global__ void embed(float *hidden, const bf16 *table, const unsigned *tokens, unsigned rows, unsigned width) {
    const bf16 *row = table + u64(min(tokens[blockIdx.x], rows - 1)) * width;
    for (unsigned i = threadIdx.x; i < width; i += blockDim.x) hidden[u64(blockIdx.x) * width + i] = float(row[i]);
}

enum Mode { SET, ADD, GATE };
constexpr int WARPS = 8, CHUNK = 64, DEPTH = 4;

// y = w x for each of `batch` inputs, after an RMS norm of x if there are gains. With GATE, w has
// 2 * outputs rows, and the first half's results gate the second's.
//
// A block has 16 rows and 8 inputs, the tile of one tensor-core instruction, and its warps share out the
// columns. A sum may take its terms in any order, so each lane gives the 8 neighbours that one load brings.
__global__ void __launch_bounds__(WARPS * 32, 2)
project(float *y, const bf16 *w, const float *x, const bf16 *gains, float epsilon,
        unsigned batch, unsigned outputs, unsigned inputs, unsigned mode) {
    unsigned warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, part = threadIdx.x % 4;
    unsigned first = blockIdx.y * (mode == GATE ? 8 : 16), input = blockIdx.x * 8 + group;
    u64 upper = min(first + group, outputs - 1);
    u64 lower = mode == GATE ? outputs + upper : min(first + group + 8, outputs - 1);
    const bf16 *rows[2] = {w + upper * inputs, w + lower * inputs};
    if (warp == 0 && part < 2) prefetch(part ? rows[1] : rows[0], 2 * min(inputs, 4096u));
    wait_for_inputs();

    float sums[4] = {}, squares = 0;
    for (unsigned start = warp * CHUNK; start < inputs; start += WARPS * CHUNK * DEPTH) {
        auto chunk = [&](int i) { return start + i / 2 * WARPS * CHUNK; };
        auto column = [&](int i) { return chunk(i) + i % 2 * 32 + part * 8; };
        uint4 a[2 * DEPTH][2];
        UNROLLED(i, 2 * DEPTH) if (chunk(i) < inputs) UNROLLED(r, 2) a[i][r] = load_once(rows[r] + column(i));
        UNROLLED(i, 2 * DEPTH) if (chunk(i) < inputs) {
            float v[8] = {}, g[8];
            if (input < batch) {
                const float4 *at = (const float4 *)(x + u64(input) * inputs + column(i));
                UNROLLED(j, 2) {
                    float4 four = at[j];
                    v[4 * j] = four.x, v[4 * j + 1] = four.y, v[4 * j + 2] = four.z, v[4 * j + 3] = four.w;
                }
                if (gains) {
                    widen(g, *(const uint4 *)(gains + column(i)));
                    UNROLLED(j, 8) squares += v[j] * v[j], v[j] *= g[j];
                }
            }
            auto multiply = [&](unsigned a0, unsigned a1, unsigned a2, unsigned a3, int j) {
                asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
                    " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                    : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                    : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(narrow(v[j], v[j + 1])), "r"(narrow(v[j + 2], v[j + 3])));
            };
            __syncwarp();
            multiply(a[i][0].x, a[i][1].x, a[i][0].y, a[i][1].y, 0);
            multiply(a[i][0].z, a[i][1].z, a[i][0].w, a[i][1].w, 4);
        }
    }

    // For each warp and input: the sums of the 16 rows, and then of the squares.
    __shared__ float found[WARPS][8][17];
    UNROLLED(i, 4) found[warp][2 * part + i % 2][group + i / 2 * 8] = sums[i];
    squares = sum_lanes<4>(squares);
    if (part == 0) found[warp][group][16] = squares;
    __syncthreads();

    unsigned mine = threadIdx.x / 16, row = threadIdx.x % 16;
    if (mine >= 8 || blockIdx.x * 8 + mine >= batch || first + row >= outputs || (mode == GATE && row >= 8)) return;
    auto total = [&](unsigned place) {
        float sum = 0;
        UNROLLED(i, WARPS) sum += found[i][mine][place];
        return sum;
    };
    float scale = gains ? rsqrtf(total(16) / inputs + epsilon) : 1, result = scale * total(row);
    float &out = y[u64(blockIdx.x * 8 + mine) * outputs + first + row];
    out = mode == ADD ? out + result : mode == SET ? result : result / (1 + expf(-result)) * scale * total(row + 8);
}

constexpr int ATTENDING = 512;

// A block serves one head of one slot. It turns the newest query and key, and attends to the cache, whose
// last token is the newest: the first head of each group stores it there, and no block reads it back.
// The cache has `width` elements for each token, and this layer's keys and values start at `offset`.
template <int D>
__device__ void attend_to(float *out, bf16 *const *caches, const float *qkv, const float *frequencies,
                          unsigned heads, unsigned key_heads, unsigned width, unsigned offset) {
    constexpr int LANES = D / 8, TEAMS = ATTENDING / LANES, AHEAD = 4;
    unsigned head = blockIdx.x, slot = blockIdx.y, group = heads / key_heads, i = threadIdx.x;
    out += (u64(slot) * heads + head) * D;
    qkv += u64(slot) * (heads + 2 * key_heads) * D;
    wait_for_inputs();
    u64 tokens = ((const u64 *)(caches + gridDim.y))[slot] / width;
    if (tokens == 0) {
        if (i < D) out[i] = 0;
        return;
    }
    u64 newest = tokens - 1;
    bf16 *keys = caches[slot] + offset + head / group * D, *values = keys + key_heads * D;

    __shared__ float fresh[3][D];
    if (i < 3 * D) {
        unsigned which = i / D, d = i % D;
        const float *from = qkv + (which == 0 ? head : heads + (which - 1) * key_heads + head / group) * D;
        float x = from[d], sine, cosine;
        if (which < 2) {
            sincosf(float(newest) * frequencies[d % (D / 2)], &sine, &cosine);
            x = x * cosine + (d < D / 2 ? -from[d + D / 2] : from[d - D / 2]) * sine;
        }
        fresh[which][d] = which == 0 ? x * rsqrtf(D) : x;
        if (which > 0 && head % group == 0) (which == 1 ? keys : values)[newest * width + d] = bf16(x);
    }
    __syncthreads();

    // Each team of lanes keeps a softmax of its own tokens, relative to their greatest score.
    unsigned team = i / LANES, d = i % LANES * 8;
    float q[8], k[8], v[8], sum[8] = {}, greatest = -1e30f, weights = 0;
    UNROLLED(j, 8) q[j] = fresh[0][d + j], k[j] = fresh[1][d + j], v[j] = fresh[2][d + j];
    auto take = [&](bool counts) {
        float score = 0;
        UNROLLED(j, 8) score += q[j] * k[j];
        score = sum_lanes<LANES>(score);
        if (!counts) return;
        float top = fmaxf(greatest, score), old = __expf(greatest - top), weight = __expf(score - top);
        greatest = top, weights = weights * old + weight;
        UNROLLED(j, 8) sum[j] = sum[j] * old + weight * v[j];
    };
    take(team == 0);
    for (u64 start = 0; start < newest; start += TEAMS * AHEAD) {
        auto token = [&](int n) { return start + n * TEAMS + team; };
        uint4 loaded[AHEAD][2] = {};
        UNROLLED(n, AHEAD) if (token(n) < newest) {
            loaded[n][0] = load_once(keys + token(n) * width + d);
            loaded[n][1] = load_once(values + token(n) * width + d);
        }
        UNROLLED(n, AHEAD) widen(k, loaded[n][0]), widen(v, loaded[n][1]), take(token(n) < newest);
    }

    __shared__ float tops[TEAMS], found[TEAMS][D + 1];
    if (d == 0) tops[team] = greatest;
    __syncthreads();
    float top = greatest;
    UNROLLED(n, TEAMS) top = fmaxf(top, tops[n]);
    float scale = __expf(greatest - top);
    UNROLLED(j, 8) found[team][d + j] = sum[j] * scale;
    if (d == 0) found[team][D] = weights * scale;
    __syncthreads();
    if (i < D) {
        float total = 0, all = 0;
        UNROLLED(n, TEAMS) total += found[n][i], all += found[n][D];
        out[i] = total / all;
    }
}

__global__ void __launch_bounds__(ATTENDING)
attend(float *out, bf16 *const *caches, const float *qkv, const float *frequencies,
       unsigned heads, unsigned key_heads, unsigned head_size, unsigned width, unsigned offset) {
    if (head_size == 64) attend_to<64>(out, caches, qkv, frequencies, heads, key_heads, width, offset);
    else attend_to<128>(out, caches, qkv, frequencies, heads, key_heads, width, offset);
}

// The finaliser of SplitMix64.
__device__ u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9, x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

// A block picks one slot's token. The greatest of the logits plus Gumbel noise is a sample of their softmax.
__global__ void __launch_bounds__(1024)
sample(unsigned *tokens, u64 *seeds, const float *logits, unsigned vocabulary, float temperature) {
    // A score's order is in the upper half, and a lower token wins a tie.
    __shared__ u64 best;
    if (threadIdx.x == 0) best = 0;
    wait_for_inputs();
    u64 seed = mix(seeds[blockIdx.x] + 0x9e3779b97f4a7c15), mine = 0;
    __syncthreads();
#pragma unroll 8
    for (unsigned token = threadIdx.x; token < vocabulary; token += 1024) {
        float score = logits[u64(blockIdx.x) * vocabulary + token];
        if (temperature > 0) score -= temperature * logf(-logf(((mix(seed + token) >> 41) + 0.5f) / (1 << 23)));
        unsigned bits = __float_as_uint(score);
        mine = max(mine, u64(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~token);
    }
    UNROLLED(i, 5) mine = max(mine, __shfl_xor_sync(~0u, mine, 1 << i));
    if (threadIdx.x % 32 == 0) atomicMax(&best, mine);
    __syncthreads();
    if (threadIdx.x == 0) tokens[blockIdx.x] = ~unsigned(best), seeds[blockIdx.x] = seed;
}
