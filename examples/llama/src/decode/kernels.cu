// One decoding step for a small batch. Its time is that of reading the weights, so everything else is
// fused into the kernels that do that, and each starts to read while the one before it is ending.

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

// Eight values that this block won't need again. Its next load is of the same 128 bytes.
__device__ uint4 load_once(const bf16 *at) {
    uint4 v;
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(at));
    return v;
}

__device__ void widen(float (&to)[8], uint4 from) {
    unsigned pairs[4] = {from.x, from.y, from.z, from.w};
    UNROLLED(i, 8) to[i] = __uint_as_float(i % 2 ? pairs[i / 2] & 0xffff0000 : pairs[i / 2] << 16);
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

constexpr int MOST_WARPS = 16, CHUNK = 64, DEPTH = 8;

// A block of a product has 16 rows of the matrix and 8 slots, the tile of one tensor-core instruction.
// Its first 128 threads each end up with one of those results.
struct Tile {
    unsigned first, row, slot, batch, outputs;
    // A gated matrix has 2 * outputs rows, and a tile has the same 8 of each half.
    bool is_gated;

    __device__ Tile(unsigned batch, unsigned outputs, bool is_gated = false)
        : first(blockIdx.y * (is_gated ? 8 : 16)), row(threadIdx.x % 16), slot(blockIdx.x * 8 + threadIdx.x / 16),
          batch(batch), outputs(outputs), is_gated(is_gated) {}

    __device__ bool has_result() const {
        return threadIdx.x < 128 && slot < batch && first + row < outputs && (!is_gated || row < 8);
    }
    __device__ u64 place() const { return u64(slot) * outputs + first + row; }

    // This thread's element of w x, over the root of the mean of the `squares` if there are any.
    // The warps share out the columns. A sum may take its terms in any order, so each lane gives the 8
    // neighbours that one load brings. `meanwhile` runs as soon as the last kernel's results are there.
    template <class F>
    __device__ float multiply(const bf16 *w, const bf16 *x, const float *squares, float epsilon, unsigned inputs,
                              F meanwhile) const {
        unsigned warps = blockDim.x / 32, warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, part = threadIdx.x % 4;
        u64 upper = min(first + group, outputs - 1), input = blockIdx.x * 8 + group;
        u64 lower = is_gated ? outputs + upper : min(first + group + 8, outputs - 1);
        const bf16 *rows[2] = {w + upper * inputs + part * 8, w + lower * inputs + part * 8};
        x += input * inputs + part * 8;

        unsigned start = warp * CHUNK, filled = input < batch ? inputs : 0;
        auto chunk = [&](int i) { return start + i / 2 * warps * CHUNK; };
        uint4 a[DEPTH][2], b[DEPTH];
        auto load_weights = [&] {
            UNROLLED(i, DEPTH) UNROLLED(r, 2) a[i][r] = chunk(i) < inputs ? load_once(rows[r] + chunk(i) + i % 2 * 32) : uint4{};
        };
        load_weights();
        wait_for_inputs();
        meanwhile();

        float sums[4] = {}, square = 0;
        auto step = [&](unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
                " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
        };
        while (start < inputs) {
            float terms[DEPTH / 2];
            UNROLLED(i, DEPTH) b[i] = chunk(i) < filled ? *(const uint4 *)(x + chunk(i) + i % 2 * 32) : uint4{};
            UNROLLED(i, DEPTH / 2) terms[i] = squares && chunk(2 * i) < filled ? squares[(input * inputs + chunk(2 * i)) / 16 + part] : 0;
            __syncwarp();
            UNROLLED(i, DEPTH) {
                step(a[i][0].x, a[i][1].x, a[i][0].y, a[i][1].y, b[i].x, b[i].y);
                step(a[i][0].z, a[i][1].z, a[i][0].w, a[i][1].w, b[i].z, b[i].w);
            }
            UNROLLED(i, DEPTH / 2) square += terms[i];
            start = chunk(DEPTH);
            if (start < inputs) load_weights();
        }

        // For each warp and slot: the sums of the 16 rows, and then of the squares.
        __shared__ float found[MOST_WARPS][8][17];
        UNROLLED(i, 4) found[warp][2 * part + i % 2][group + i / 2 * 8] = sums[i];
        square = sum_lanes<4>(square);
        if (part == 0) found[warp][group][16] = square;
        __syncthreads();
        float sum = 0, all = 0;
#pragma unroll 4
        for (unsigned i = 0; i < warps; i++) sum += found[i][slot % 8][row], all += found[i][slot % 8][16];
        return squares ? sum * rsqrtf(all / inputs + epsilon) : sum;
    }
};

// hidden += w x, or hidden = w x. It also does the first half of the next RMS norm: it gives the new hidden
// state times the gains, and the sum of the squares of each 16 elements. `project` and `gate` do the rest.
__global__ void __launch_bounds__(MOST_WARPS * 32, 1)
add(float *hidden, bf16 *gained, float *squares, const bf16 *gains, const bf16 *w, const bf16 *x,
    unsigned batch, unsigned outputs, unsigned inputs, bool accumulates) {
    Tile tile(batch, outputs);
    float old = 0, gain = float(gains[tile.first + tile.row]);
    float sum = tile.multiply(w, x, nullptr, 0, inputs, [&] {
        if (accumulates && tile.has_result()) old = hidden[tile.place()];
    });
    sum += old;
    float square = sum_lanes<16>(sum * sum);
    if (!tile.has_result()) return;
    hidden[tile.place()] = sum, gained[tile.place()] = bf16(sum * gain);
    if (tile.row == 0) squares[tile.place() / 16] = square;
}

// y = w norm(hidden).
__global__ void __launch_bounds__(MOST_WARPS * 32, 1)
project(float *y, const bf16 *w, const bf16 *gained, const float *squares, float epsilon,
        unsigned batch, unsigned outputs, unsigned inputs) {
    Tile tile(batch, outputs);
    float sum = tile.multiply(w, gained, squares, epsilon, inputs, [] {});
    if (tile.has_result()) y[tile.place()] = sum;
}

// The same with twice the rows, where the SiLU of the first half's results gates the second's.
__global__ void __launch_bounds__(MOST_WARPS * 32, 1)
gate(bf16 *y, const bf16 *w, const bf16 *gained, const float *squares, float epsilon,
     unsigned batch, unsigned outputs, unsigned inputs) {
    Tile tile(batch, outputs, true);
    float sum = tile.multiply(w, gained, squares, epsilon, inputs, [] {}), gated = __shfl_xor_sync(~0u, sum, 8);
    if (tile.has_result()) y[tile.place()] = bf16(sum / (1 + expf(-sum)) * gated);
}

// A head gets one more block for each SPAN tokens, while the grid has more.
constexpr int ATTENDING = 512, AHEAD = 8, SPAN = 1024;

// A block serves one head of one slot. It turns the newest query and key, and attends to its share of the
// cache, whose last token is the newest: one block of each group stores it there, and none reads it back.
// The cache has `width` elements for each token, and this layer's keys and values start at `offset`.
//
// A partial softmax has D weighted sums, the sum of the weights, and the score that those are relative to.
// Teams of lanes each keep one. They are merged by warps, by blocks, and by the last block to arrive.
template <int D>
__device__ void attend_to(bf16 *out, float *partials, unsigned *arrivals, bf16 *const *caches, const float *qkv,
                          const float *frequencies, unsigned heads, unsigned key_heads, unsigned width, unsigned offset) {
    constexpr int LANES = D / 8, TEAMS = ATTENDING / LANES;
    unsigned head = blockIdx.x, slot = blockIdx.y, share = blockIdx.z, group = heads / key_heads, i = threadIdx.x;
    u64 place = u64(slot) * heads + head, tokens = ((const u64 *)(caches + gridDim.y))[slot] / width;
    out += place * D, partials += place * gridDim.z * (D + 2), qkv += u64(slot) * (heads + 2 * key_heads) * D;
    unsigned shares = min(u64(gridDim.z), tokens / SPAN + 1);
    if (share >= shares) return;
    if (tokens == 0) {
        wait_for_inputs();
        if (i < D) out[i] = bf16(0);
        return;
    }

    bf16 *keys = caches[slot] + offset + head / group * D, *values = keys + key_heads * D;
    unsigned team = i / LANES, d = i % LANES * 8;
    u64 newest = tokens - 1, start = share * TEAMS;
    auto token = [&](int n) { return start + n * shares * TEAMS + team; };
    uint4 loaded[AHEAD][2];
    auto load = [&] {
        UNROLLED(n, AHEAD) UNROLLED(r, 2)
            loaded[n][r] = token(n) < newest ? load_once((r ? values : keys) + token(n) * width + d) : uint4{};
    };
    load();
    float sine, cosine;
    sincosf(float(newest) * frequencies[i % (D / 2)], &sine, &cosine);
    wait_for_inputs();

    __shared__ float fresh[3][D];
    if (i < 3 * D) {
        unsigned which = i / D, d = i % D;
        const float *from = qkv + (which == 0 ? head : heads + (which - 1) * key_heads + head / group) * D;
        float x = from[d], other = from[d ^ D / 2];
        if (which < 2) x = x * cosine + (d < D / 2 ? -other : other) * sine;
        fresh[which][d] = which == 0 ? x * rsqrtf(D) : x;
        if (which > 0 && head % group == 0 && share == 0) (which == 1 ? keys : values)[newest * width + d] = bf16(x);
    }
    __syncthreads();

    // All start from the newest token's score, and one team counts that token.
    float q[8], sum[8], greatest = 0, weights = team == 0 && share == 0;
    UNROLLED(j, 8) q[j] = fresh[0][d + j], greatest += q[j] * fresh[1][d + j], sum[j] = weights * fresh[2][d + j];
    greatest = sum_lanes<LANES>(greatest);
    while (start < newest) {
        float scores[AHEAD], top = greatest, row[8];
        UNROLLED(n, AHEAD) {
            float score = 0;
            widen(row, loaded[n][0]);
            UNROLLED(j, 8) score += q[j] * row[j];
            score = sum_lanes<LANES>(score);
            scores[n] = token(n) < newest ? score : -INFINITY, top = fmaxf(top, scores[n]);
        }
        float old = __expf(greatest - top);
        greatest = top, weights *= old;
        UNROLLED(j, 8) sum[j] *= old;
        UNROLLED(n, AHEAD) {
            float weight = __expf(scores[n] - top);
            widen(row, loaded[n][1]), weights += weight;
            UNROLLED(j, 8) sum[j] += weight * row[j];
        }
        start += shares * TEAMS * AHEAD;
        if (start < newest) load();
    }

    __shared__ float found[ATTENDING / 32][D + 2];
    float top = greatest, total;
    for (int apart = LANES; apart < 32; apart *= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, apart));
    auto over_warp = [&](float &x) {
        x *= __expf(greatest - top);
        for (int apart = LANES; apart < 32; apart *= 2) x += __shfl_xor_sync(~0u, x, apart);
    };
    UNROLLED(j, 8) over_warp(sum[j]);
    over_warp(weights);
    if (i % 32 < LANES) UNROLLED(j, 8) found[i / 32][d + j] = sum[j];
    if (i % 32 == 0) found[i / 32][D] = weights, found[i / 32][D + 1] = top;
    __syncthreads();

    auto merge = [&](const float *parts, unsigned count) {
        top = -INFINITY, total = weights = 0;
        for (unsigned n = 0; n < count; n++) top = fmaxf(top, parts[n * (D + 2) + D + 1]);
        for (unsigned n = 0; n < count; n++) {
            const float *part = parts + n * (D + 2);
            float scale = __expf(part[D + 1] - top);
            total += scale * part[i], weights += scale * part[D];
        }
    };
    if (i < D) merge(found[0], ATTENDING / 32);
    if (shares > 1) {
        float *own = partials + share * (D + 2);
        if (i < D) own[i] = total;
        if (i == 0) own[D] = weights, own[D + 1] = top;
        __threadfence();
        __syncthreads();
        // The last arrival wraps the count to zero.
        if (!__syncthreads_or(i == 0 && atomicInc(arrivals + place, shares - 1) == shares - 1)) return;
        __threadfence();
        if (i < D) merge(partials, shares);
    }
    if (i < D) out[i] = bf16(total / weights);
}

__global__ void __launch_bounds__(ATTENDING, 1)
attend(bf16 *out, float *partials, unsigned *arrivals, bf16 *const *caches, const float *qkv, const float *frequencies,
       unsigned heads, unsigned key_heads, unsigned head_size, unsigned width, unsigned offset) {
    if (head_size == 64) attend_to<64>(out, partials, arrivals, caches, qkv, frequencies, heads, key_heads, width, offset);
    else attend_to<128>(out, partials, arrivals, caches, qkv, frequencies, heads, key_heads, width, offset);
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
