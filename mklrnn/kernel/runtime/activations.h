// The costly functions of a cell. exp, sigmoid and tanh are vectorised; the rare ones come from libm.
#pragma once

#include <math.h>

#include "vector.h"

namespace mklrnn {

// e^x is finite within these bounds, and 1 / e^kExpLimit is a denormal, which the loop flushes to 0.
constexpr real kExpLimit = kSingle ? 88 : 709;

// As `clip`. AVX has it in two instructions where GCC would take four; a NaN in their second operand passes.
template <class V>
MKLRNN_INLINE V within(V x, real low, real high) {
#if defined(MKLRNN_MASK_VECTORS)
  if constexpr (kSingle) return __builtin_ia32_minps256(high - V{}, __builtin_ia32_maxps256(low - V{}, x));
  else return __builtin_ia32_minpd256(high - V{}, __builtin_ia32_maxpd256(low - V{}, x));
#else
  return clip(x, splat(low), splat(high));
#endif
}

// e^x = 2^shift * scale * (1 + rest), where scale is a power of two and rest is accurate also near 0.
struct Exponential {
  Vec scale, rest;

  MKLRNN_INLINE explicit Exponential(Vec x, int shift = 0) {
    constexpr int kFractionBits = kSingle ? 23 : 52, kBias = kSingle ? 127 : 1023, kDegree = kSingle ? 6 : 12;
    // ln 2 in two parts, the first short enough that its product with n is exact.
    constexpr real kLn2High = 355.0 / 512, kLn2Low = 0.693147180559945309417232121458L - 355.0L / 512;
    // Adding this rounds to an integer, and leaves the biased exponent in the low bits.
    const real rounder = real(3LL << (kFractionBits - 1)) + (kBias - shift);
    const Vec rounded = x * real(1.44269504088896340736) + rounder;
    const Vec n = rounded - rounder;
    const Vec r = x - n * kLn2High - n * kLn2Low;
    Vec series = splat(inverse_factorial(kDegree));
#pragma GCC unroll 16
    for (int k = kDegree - 1; k >= 2; --k) series = series * r + inverse_factorial(k);
    rest = r + r * r * series;
    typedef unsigned long long Bits __attribute__((vector_size(kVectorBytes)));
    typedef unsigned SingleBits __attribute__((vector_size(kVectorBytes)));
    scale = kSingle ? (Vec)((SingleBits)rounded << 23) : (Vec)((Bits)rounded << 52);
  }

  static constexpr real inverse_factorial(int k) {
    constexpr double kFactorials[] = {1,    1,     2,      6,       24,       120,      720,
                                      5040, 40320, 362880, 3628800, 39916800, 479001600};
    return 1 / kFactorials[k];
  }
};

MKLRNN_INLINE Vec exp_of(Vec x) {
  // At these bounds the halved scale is 0 and infinity.
  const Exponential e(within(x, kSingle ? -87.5 : -708.5, kSingle ? 89.5 : 710.5), 1);
  return (2 + 2 * e.rest) * e.scale;
}

MKLRNN_INLINE Vec sigmoid_of(Vec x) {
  const Exponential e(within(-x, -kExpLimit, kExpLimit));
  return 1 / (e.scale * e.rest + (e.scale + 1));
}

MKLRNN_INLINE Vec tanh_of(Vec x) {
  const Exponential e(within(x + x, -40, 40));
  const Vec expm1 = e.scale * e.rest + (e.scale - 1);
  return expm1 / (expm1 + 2);
}

template <class Function>
MKLRNN_INLINE void map_vectors(real* values, i64 count, Function function) {
  for (i64 j = 0; j < count; j += kLanes) store(values + j, function(load(values + j)));
}

inline void compute_math(Math function, void* data, i64 count) {
  real* const values = static_cast<real*>(data);
  const auto each = [&](real (*scalar)(real)) {
    for (i64 j = 0; j < count; ++j) values[j] = scalar(values[j]);
  };
  switch (function) {
    case Math::sigmoid: return map_vectors(values, count, [](Vec x) { return sigmoid_of(x); });
    case Math::tanh: return map_vectors(values, count, [](Vec x) { return tanh_of(x); });
    case Math::exp: return map_vectors(values, count, [](Vec x) { return exp_of(x); });
    case Math::expm1: return each(expm1);
    case Math::log: return each(log);
    case Math::log1p: return each(log1p);
    case Math::softplus: return each([](real x) -> real { return (x > 0 ? x : 0) + log1p(exp(-fabs(x))); });
    case Math::sin: return each(sin);
    case Math::cos: return each(cos);
    case Math::erf: return each(erf);
    case Math::floor: return each(floor);
    case Math::pow:
      for (i64 j = 0; j < count; ++j) values[j] = pow(values[j], values[count + j]);
  }
}

}  // namespace mklrnn
