// cuda/std has no such header in CUDA 13.0.
#ifndef CUDA_SAFE_ALGORITHM_H
#define CUDA_SAFE_ALGORITHM_H

namespace std {
template <class cuda_safe_T>
__device__ constexpr const cuda_safe_T &min(const cuda_safe_T &__a, const cuda_safe_T &__b) {
    return __b < __a ? __b : __a;
}
template <class cuda_safe_T>
__device__ constexpr const cuda_safe_T &max(const cuda_safe_T &__a, const cuda_safe_T &__b) {
    return __a < __b ? __b : __a;
}
template <class cuda_safe_T>
__device__ constexpr const cuda_safe_T &clamp(const cuda_safe_T &__x, const cuda_safe_T &__low,
                                              const cuda_safe_T &__high) {
    return __x < __low ? __low : __high < __x ? __high : __x;
}
}

#endif
