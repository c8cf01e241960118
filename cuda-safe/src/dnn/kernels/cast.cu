#include "packs.h"

// Each row is multiplied or divided by its scale, unless those are null.
template <class To, class From>
__global__ void dnn_cast(To *output, const From *input, const float *scales, int divides, u64 rows, u64 width) {
    constexpr int MOST = PACKED<To> < PACKED<From> ? PACKED<To> : PACKED<From>;
    bool is_aligned = aligned(output, input) && (rows == 1 || width % MOST == 0);
    share_out<MOST>(rows, width, is_aligned, [&](auto count, u64 row, u64 column) {
        constexpr int N = decltype(count)::value;
        auto given = load<N>(input + row * width + column);
        Pack<decltype(Wide<To>() + Wide<From>()), N> values;
        EACH(i, N) values.at[i] = given.at[i];
        if (scales) {
            float scale = scales[row];
            EACH(i, N) values.at[i] = divides ? values.at[i] / scale : values.at[i] * scale;
        }
        store(output + row * width + column, values);
    });
}
