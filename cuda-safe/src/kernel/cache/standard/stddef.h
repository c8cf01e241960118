// NVRTC has size_t, ptrdiff_t, NULL, assert, va_list, clock and initializer_list built in.
#ifndef CUDA_SAFE_STDDEF_H
#define CUDA_SAFE_STDDEF_H

#ifndef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&((type *)0)->member))
#endif

namespace std {
using ::size_t; using ::ptrdiff_t;
typedef decltype(nullptr) nullptr_t;
}

#endif
