// The widest vector of MKLRNN_REAL that the target has, in compiler vector extensions.
#pragma once

#include "base.h"

namespace mklrnn {

using real = MKLRNN_REAL;

// MKLRNN_VECTOR_BYTES lets tests run another target's geometry, which the compiler then emulates.
#if defined(MKLRNN_VECTOR_BYTES)
constexpr int kVectorBytes = MKLRNN_VECTOR_BYTES;
#elif defined(__AVX512F__)
#define MKLRNN_MASK_REGISTERS
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
#define MKLRNN_MASK_VECTORS
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

constexpr int kLanes = kVectorBytes / sizeof(real), kLine = kCacheLine / sizeof(real);
constexpr bool kSingle = sizeof(real) == 4;

typedef real Vec __attribute__((vector_size(kVectorBytes)));
typedef real UnalignedVec __attribute__((vector_size(kVectorBytes), aligned(sizeof(real)), may_alias));
using Mask = decltype(Vec{} < Vec{});

MKLRNN_INLINE Vec splat(real x) { return x - Vec{}; }
MKLRNN_INLINE Vec load(const real* p) { return *reinterpret_cast<const UnalignedVec*>(p); }
MKLRNN_INLINE void store(real* p, Vec v) { *reinterpret_cast<UnalignedVec*>(p) = v; }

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

MKLRNN_INLINE Vec counting_from(i64 first) {
  static constexpr real kIndices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kIndices) + splat(first);
}

MKLRNN_INLINE Mask first_lanes(i64 lanes) { return counting_from(0) < splat(lanes); }

// Loads and stores of the first `lanes` elements, which touch no other memory. Other lanes load as 0.
// The builtins spare a cell the half second that <immintrin.h> takes to parse.
#if defined(MKLRNN_MASK_REGISTERS)
template <class V, class R>
MKLRNN_INLINE V load_first(const R* p, i64 lanes) {
  if constexpr (sizeof(R) == 4) return __builtin_ia32_loadups512_mask(p, V{}, (1u << lanes) - 1);
  else return __builtin_ia32_loadupd512_mask(p, V{}, (1u << lanes) - 1);
}
template <class V, class R>
MKLRNN_INLINE void store_first(R* p, V v, i64 lanes) {
  if constexpr (sizeof(R) == 4) __builtin_ia32_storeups512_mask(p, v, (1u << lanes) - 1);
  else __builtin_ia32_storeupd512_mask(p, v, (1u << lanes) - 1);
}
#else
template <class V, class R>
MKLRNN_INLINE V load_first(const R* p, i64 lanes) {
#if defined(MKLRNN_MASK_VECTORS)
  typedef int Ints __attribute__((vector_size(32)));
  typedef long long Longs __attribute__((vector_size(32)));
  if constexpr (sizeof(R) == 4) return __builtin_ia32_maskloadps256((const V*)p, (Ints)first_lanes(lanes));
  else return __builtin_ia32_maskloadpd256((const V*)p, (Longs)first_lanes(lanes));
#else
  V v{};
  for (i64 i = 0; i < lanes; ++i) v[i] = p[i];
  return v;
#endif
}
// In halves, quarters and so on, since AVX's masked store is slow on AMD.
template <class V, class R>
MKLRNN_INLINE void store_first(R* p, V v, i64 lanes) {
  const R* from = reinterpret_cast<const R*>(&v);
#pragma GCC unroll 5
  for (int piece = kLanes; piece; piece /= 2)
    if (lanes & piece) __builtin_memcpy(p, from, piece * sizeof(R)), p += piece, from += piece;
}
#endif

// `lanes` is either a count or Whole, so that one generic loop body serves a row and its tail.
struct Whole {};
MKLRNN_INLINE Vec load(const real* p, Whole) { return load(p); }
MKLRNN_INLINE Vec load(const real* p, i64 lanes) { return load_first<Vec>(p, lanes); }
MKLRNN_INLINE void store(real* p, Vec v, Whole) { store(p, v); }
MKLRNN_INLINE void store(real* p, Vec v, i64 lanes) { store_first(p, v, lanes); }
MKLRNN_INLINE Vec only(Vec v, Whole, real = 0) { return v; }
MKLRNN_INLINE Vec only(Vec v, i64 lanes, real others = 0) { return first_lanes(lanes) ? v : splat(others); }
MKLRNN_INLINE i64 count_of(Whole) { return kLanes; }
MKLRNN_INLINE i64 count_of(i64 lanes) { return lanes; }

// Calls body(index, lanes) for each vector of a row of `width` elements.
template <class Body>
MKLRNN_INLINE void for_vectors(i64 width, Body body) {
  i64 j = 0;
  for (; j + kLanes <= width; j += kLanes) body(j, Whole{});
  if (j < width) body(j, width - j);
}
#define MKLRNN_BODY [&](i64 j, auto lanes) __attribute__((always_inline))

// All the lanes folded into one number, which is in each lane of the result.
template <class Fold>
MKLRNN_INLINE Vec fold_lanes(Vec v, Fold fold) {
  MKLRNN_UNROLL
  for (int half = kLanes / 2; half; half /= 2) {
#if defined(__clang__)
    Vec other;
    MKLRNN_UNROLL
    for (int i = 0; i < kLanes; ++i) other[i] = v[i ^ half];
#else
    const Vec other = __builtin_shuffle(v, __builtin_convertvector(counting_from(0), Mask) ^ half);
#endif
    v = fold(v, other);
  }
  return v;
}

MKLRNN_INLINE real total(Vec v) {
  return fold_lanes(v, [](Vec a, Vec b) { return a + b; })[0];
}

MKLRNN_INLINE Vec truth(Mask test) { return test ? splat(1) : Vec{}; }
MKLRNN_INLINE bool any(Mask test) { return total(truth(test)) != 0; }
MKLRNN_INLINE Vec magnitude(Vec x) { return (Vec)((Mask)x & ~(Mask)splat(-0.0)); }

template <class Function>
MKLRNN_INLINE Vec each_lane(Function function, Vec x) {
  real values[kLanes];
  store(values, x);
  for (real& value : values) value = function(value);
  return load(values);
}
#define MKLRNN_LIBM(name) \
  [](real x) -> real { return kSingle ? __builtin_##name##f(x) : __builtin_##name(x); }

// A NaN in x passes.
MKLRNN_INLINE Vec clip(Vec x, Vec low, Vec high) { return x < low ? low : x > high ? high : x; }

}  // namespace mklrnn
