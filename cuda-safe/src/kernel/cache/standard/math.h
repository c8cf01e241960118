// NVRTC has the functions built in.
#ifndef CUDA_SAFE_MATH_H
#define CUDA_SAFE_MATH_H

// cuda/std/cmath defines INFINITY and NAN again without asking, and takes a second to include here.
#if __has_include(<cuda/std/cmath>)
#pragma nv_diag_suppress 47
#endif

// Only the first is a constant expression. 1.0f / 0.0f is one too, but divides when the kernel runs.
#if __has_builtin(__builtin_bit_cast)
#define CUDA_SAFE_FLOAT(bits) __builtin_bit_cast(float, bits)
#else
#define CUDA_SAFE_FLOAT(bits) __int_as_float(bits)
#endif

#ifndef INFINITY
#define INFINITY CUDA_SAFE_FLOAT(0x7f800000)
#endif
#ifndef NAN
#define NAN CUDA_SAFE_FLOAT(0x7fc00000)
#endif
#ifndef HUGE_VALF
#define HUGE_VALF CUDA_SAFE_FLOAT(0x7f800000)
#endif
#ifndef HUGE_VAL
#define HUGE_VAL ((double)HUGE_VALF)
#endif
#ifndef M_E
#define M_E 2.718281828459045
#endif
#ifndef M_LOG2E
#define M_LOG2E 1.4426950408889634
#endif
#ifndef M_LOG10E
#define M_LOG10E 0.4342944819032518
#endif
#ifndef M_LN2
#define M_LN2 0.6931471805599453
#endif
#ifndef M_LN10
#define M_LN10 2.302585092994046
#endif
#ifndef M_PI
#define M_PI 3.141592653589793
#endif
#ifndef M_PI_2
#define M_PI_2 1.5707963267948966
#endif
#ifndef M_PI_4
#define M_PI_4 0.7853981633974483
#endif
#ifndef M_1_PI
#define M_1_PI 0.3183098861837907
#endif
#ifndef M_2_PI
#define M_2_PI 0.6366197723675814
#endif
#ifndef M_2_SQRTPI
#define M_2_SQRTPI 1.1283791670955126
#endif
#ifndef M_SQRT2
#define M_SQRT2 1.4142135623730951
#endif
#ifndef M_SQRT1_2
#define M_SQRT1_2 0.7071067811865476
#endif

namespace std {
using ::abs; using ::isfinite; using ::isinf; using ::isnan; using ::signbit; using ::acos;
using ::acosf; using ::acosh; using ::acoshf; using ::asin; using ::asinf; using ::asinh;
using ::asinhf; using ::atan; using ::atanf; using ::atan2; using ::atan2f; using ::atanh;
using ::atanhf; using ::cbrt; using ::cbrtf; using ::ceil; using ::ceilf; using ::copysign;
using ::copysignf; using ::cos; using ::cosf; using ::cosh; using ::coshf; using ::erf;
using ::erff; using ::erfc; using ::erfcf; using ::exp; using ::expf; using ::exp2; using ::exp2f;
using ::expm1; using ::expm1f; using ::fabs; using ::fabsf; using ::fdim; using ::fdimf;
using ::floor; using ::floorf; using ::fma; using ::fmaf; using ::fmax; using ::fmaxf; using ::fmin;
using ::fminf; using ::fmod; using ::fmodf; using ::frexp; using ::frexpf; using ::hypot;
using ::hypotf; using ::ilogb; using ::ilogbf; using ::ldexp; using ::ldexpf; using ::lgamma;
using ::lgammaf; using ::llrint; using ::llrintf; using ::llround; using ::llroundf; using ::log;
using ::logf; using ::log10; using ::log10f; using ::log1p; using ::log1pf; using ::log2;
using ::log2f; using ::logb; using ::logbf; using ::lrint; using ::lrintf; using ::lround;
using ::lroundf; using ::modf; using ::modff; using ::nan; using ::nanf; using ::nearbyint;
using ::nearbyintf; using ::nextafter; using ::nextafterf; using ::pow; using ::powf;
using ::remainder; using ::remainderf; using ::remquo; using ::remquof; using ::rint; using ::rintf;
using ::round; using ::roundf; using ::scalbn; using ::scalbnf; using ::sin; using ::sinf;
using ::sinh; using ::sinhf; using ::sqrt; using ::sqrtf; using ::tan; using ::tanf; using ::tanh;
using ::tanhf; using ::tgamma; using ::tgammaf; using ::trunc; using ::truncf;
}

#endif
