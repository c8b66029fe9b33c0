// The costly functions of a cell. The rare ones are not here: they come from libm, lane by lane.
#pragma once

#include "vector.h"

namespace mklrnn {

// e^x is finite within these bounds, and 1 / e^kExpLimit is a denormal, which the loop flushes to 0.
constexpr real kExpLimit = kSingle ? 88 : 709;

// As `clip`. AVX has it in two instructions where GCC would take four; a NaN in their second operand passes.
MKLRNN_INLINE Vec within(Vec x, real low, real high) {
#if defined(__AVX__) && !defined(MKLRNN_VECTOR_BYTES)
  if constexpr (kSingle)
    asm("vmaxps %0, %1, %0; vminps %0, %2, %0" : "+&v"(x) : "v"(splat(low)), "v"(splat(high)));
  else asm("vmaxpd %0, %1, %0; vminpd %0, %2, %0" : "+&v"(x) : "v"(splat(low)), "v"(splat(high)));
  return x;
#else
  return clip(x, splat(low), splat(high));
#endif
}

// e^(kFactor x) = 2^kShift * scale * (even + odd) / (even - odd), where scale is a power of two. Sigmoid and
// tanh divide anyway, so the quotient costs them nothing.
template <int kFactor, int kShift = 0>
struct Exponential {
  Vec scale, even, odd;

  MKLRNN_INLINE explicit Exponential(Vec x) {
    // ln 2 in two parts, the first short enough that its product with n is exact.
    constexpr real kLn2High = 355.0 / 512, kLn2Low = 0.693147180559945309417232121458L - 355.0L / 512;
    // Adding this rounds to an integer, and leaves the biased exponent in the low bits.
    constexpr real kRounder = real(3LL << (kSingle ? 22 : 51)) + ((kSingle ? 127 : 1023) - kShift);
    const Vec rounded = x * real(kFactor * 1.44269504088896340736) + kRounder, n = rounded - kRounder;
    const Vec rest = x - n * (kLn2High / kFactor) - n * (kLn2Low / kFactor);
    even = series<0>(rest * rest), odd = series<1>(rest * rest) * rest;
    typedef unsigned long long Bits __attribute__((vector_size(kVectorBytes)));
    typedef unsigned SingleBits __attribute__((vector_size(kVectorBytes)));
    scale = kSingle ? (Vec)((SingleBits)rounded << 23) : (Vec)((Bits)rounded << 52);
  }

 private:
  static constexpr int kDegree = kSingle ? 3 : 6;

  // Of r^k in the polynomial p for which p(r) / p(-r) is the Pade approximant of e^(kFactor r).
  static constexpr double coefficient(int k) {
    return k ? coefficient(k - 1) * kFactor * (kDegree - k + 1) / (k * (2 * kDegree - k + 1)) : 1;
  }

  // The terms k, k + 2 and so on, divided by r^k.
  template <int k>
  static MKLRNN_INLINE Vec series(Vec square) {
    constexpr real kTerm = coefficient(k);
    if constexpr (k + 2 > kDegree) return splat(kTerm);
    else return series<k + 2>(square) * square + kTerm;
  }
};

MKLRNN_INLINE Vec exp_of(Vec x) {
  // At these bounds the halved scale is 0 and infinity.
  const Exponential<1, 1> e(within(x, kSingle ? -87.5 : -708.5, kSingle ? 89.5 : 710.5));
  return 2 * (e.even + e.odd) / (e.even - e.odd) * e.scale;
}

MKLRNN_INLINE Vec sigmoid_of(Vec x) {
  const Exponential<-1> e(within(x, -kExpLimit, kExpLimit));
  const Vec below = e.even - e.odd;
  return below / (below + e.scale * (e.even + e.odd));
}

MKLRNN_INLINE Vec tanh_of(Vec x) {
  const Exponential<2> e(within(x, -20, 20));
  const Vec above = (e.scale - 1) * e.even + (e.scale + 1) * e.odd;  // in this form nothing cancels near 0
  return above / (above + 2 * (e.even - e.odd));
}

MKLRNN_INLINE Vec expm1_of(Vec x) {
  const Exponential<1> e(within(x, -40, 40));
  const Vec small = ((e.scale - 1) * e.even + (e.scale + 1) * e.odd) / (e.even - e.odd);
  return any(x > 40) ? x > 40 ? exp_of(x) : small : small;
}

constexpr real kInfinity = __builtin_inf();

// log(1 + x), for 1 + x within a factor of sqrt(2) of 1. It is twice the artanh of x / (2 + x).
MKLRNN_INLINE Vec log1p_near_zero(Vec x) {
  const Vec s = x / (2 + x), square = s * s;
  Vec series = {};
  MKLRNN_UNROLL
  for (int k = kSingle ? 9 : 21; k > 1; k -= 2) series = (series + real(2) / k) * square;
  return x - s * (x - series);  // since 2s = x - sx
}

// log(x + error), where `error` is less than a unit in the last place of x.
MKLRNN_INLINE Vec log_of(Vec x, Vec error = Vec{}) {
  constexpr int kFraction = kSingle ? 23 : 52;
  constexpr real kLn2High = 355.0 / 512, kLn2Low = 0.693147180559945309417232121458L - 355.0L / 512;
  // x = 2^n m, with m from sqrt(1/2) to sqrt(2).
  const Mask n = ((Mask)magnitude(x) - (Mask)splat(0.70710678118654752440)) >> kFraction;
  const Mask shift = n * ((Mask{} + 1) << kFraction);
  const Vec exponent = __builtin_convertvector(n, Vec), m = (Vec)((Mask)magnitude(x) - shift);
  const Vec y = exponent * kLn2High + (log1p_near_zero(n == 0 ? m - 1 + error : m - 1) + exponent * kLn2Low);
  return x > 0 ? (x < kInfinity ? y : x) : x == 0 ? splat(-kInfinity) : splat(__builtin_nan(""));
}

MKLRNN_INLINE Vec log1p_of(Vec x) {
  const Vec sum = 1 + x;
  return log_of(sum, x - (sum - 1));
}

MKLRNN_INLINE Vec softplus_of(Vec x) { return (x > 0 ? x : Vec{}) + log1p_of(exp_of(-magnitude(x))); }

inline Vec pow_of(Vec x, Vec y) {
  if (!any((x < 0) | ((x + magnitude(y) < kInfinity) == 0))) return y == 0 ? splat(1) : exp_of(y * log_of(x));
  for (int i = 0; i < kLanes; ++i) x[i] = kSingle ? __builtin_powf(x[i], y[i]) : __builtin_pow(x[i], y[i]);
  return x;
}

template <class Function>
MKLRNN_INLINE void map_vectors(real* values, i64 count, Function function) {
  for (i64 j = 0; j < count; j += kLanes) store(values + j, function(load(values + j)));
}

inline void compute_math(Math function, void* data, i64 count) {
  real* const values = static_cast<real*>(data);
  switch (function) {
    case Math::sigmoid: return map_vectors(values, count, [](Vec x) { return sigmoid_of(x); });
    case Math::tanh: return map_vectors(values, count, [](Vec x) { return tanh_of(x); });
    case Math::exp: return map_vectors(values, count, [](Vec x) { return exp_of(x); });
  }
}

}  // namespace mklrnn
