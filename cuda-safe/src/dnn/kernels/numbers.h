// The element types, and their conversions. The toolkit's headers may not be installed, so none is used.

typedef unsigned long long u64;

struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };
struct e4m3 { unsigned char bits; };
struct e5m2 { unsigned char bits; };
typedef signed char i8;

// An element as the type that is computed in.
__device__ inline float widen(float x) { return x; }
__device__ inline double widen(double x) { return x; }
__device__ inline float widen(i8 x) { return x; }
__device__ inline double widen(int x) { return x; }
__device__ inline float widen(bf16 x) { return __uint_as_float(unsigned(x.bits) << 16); }

__device__ inline float widen(f16 x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

__device__ inline float widen(e5m2 x) { return widen(f16{(unsigned short)(x.bits << 8)}); }

__device__ inline float widen(e4m3 x) {
    unsigned magnitude = x.bits & 0x7f, sign = x.bits & 0x80;
    // In the place of an f16's, its exponent has a bias that is 8 too great.
    return 256 * widen(f16{(unsigned short)(magnitude == 0x7f ? 0x7fff : sign << 8 | magnitude << 7)});
}

template <class T> using Wide = decltype(widen(T()));

// The nearest 8-bit float of at most `greatest`. A tie goes to the even one.
template <int MANTISSA, int BIAS> __device__ unsigned char to_8_bits(float x, float greatest) {
    constexpr int DROPPED = 23 - MANTISSA;
    if (x != x) return 0x7f;
    float magnitude = fminf(fabsf(x), greatest);
    unsigned bits = __float_as_uint(magnitude);
    bits += (1 << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1);
    unsigned normal = (bits >> DROPPED) - ((127 - BIAS) << MANTISSA);
    unsigned subnormal = __float2uint_rn(magnitude * (1 << (BIAS - 1 + MANTISSA)));
    return (__float_as_uint(x) >> 24 & 0x80) | (magnitude * (1 << (BIAS - 1)) < 1 ? subnormal : normal);
}

// Rounds to the nearest. Integers and 8-bit floats saturate, and an integer takes a NaN as 0.
__device__ inline void narrow(float &to, float x) { to = x; }
__device__ inline void narrow(double &to, double x) { to = x; }
__device__ inline void narrow(int &to, double x) { to = x == x ? __double2int_rn(x) : 0; }
__device__ inline void narrow(i8 &to, float x) { to = max(-128, min(127, __float2int_rn(x))); }
__device__ inline void narrow(e4m3 &to, float x) { to.bits = to_8_bits<3, 7>(x, 448); }
__device__ inline void narrow(e5m2 &to, float x) { to.bits = to_8_bits<2, 15>(x, 57344); }
__device__ inline void narrow(f16 &to, float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(x)); }

__device__ inline void narrow(bf16 &to, float x) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"(x));
#else
    unsigned bits = __float_as_uint(x);
    to.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

__device__ inline void narrow(float &to, double x) { to = x; }

// An f32 that is made odd where it is inexact then rounds as `x` itself would.
template <class To> __device__ void narrow(To &to, double x) {
    float near = __double2float_rz(x);
    narrow(to, near == x ? near : __uint_as_float(__float_as_uint(near) | 1));
}
