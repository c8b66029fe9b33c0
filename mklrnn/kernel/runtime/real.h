// The float that a library is built for, MKLRNN_REAL, and its widest vector.
#pragma once
#include "vector.h"

namespace mklrnn {

using real = MKLRNN_REAL;
using Vec = Vector<real>;
using Mask = MaskOf<Vec>;
constexpr int kLanes = kLanesOf<Vec>, kLine = kCacheLine / sizeof(real);
constexpr bool kSingle = sizeof(real) == 4;

inline real* reals(char* bytes) { return reinterpret_cast<real*>(bytes); }

MKLRNN_INLINE Vec splat(real x) { return filled<Vec>(x); }
MKLRNN_INLINE Vec load(const real* p) { return load(p, Whole<kLanes>{}); }
MKLRNN_INLINE void store(real* p, Vec v) { store(p, v, Whole<kLanes>{}); }

template <class Body>
MKLRNN_INLINE void for_vectors(i64 width, Body body) {
  for_lanes<kLanes>(width, body);
}

// sum += a * b. Left to itself GCC reorders an unrolled loop of these until it runs out of registers, so each
// is pinned in its place.
MKLRNN_INLINE void add_product(Vec& sum, Vec a, Vec b) {
#if defined(MKLRNN_VECTOR_BYTES)
  sum += a * b;
#elif defined(__FMA__)
  if constexpr (kSingle) asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  else asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum += a * b;
#if defined(__x86_64__)
  asm volatile("" : "+x"(sum));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(sum));
#endif
#endif
}

}  // namespace mklrnn
