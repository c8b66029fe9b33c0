// The pointwise functions of cell/primitives/pointwise.py, on vectors of any dtype. Cells, engines and the
// maps outside the scan all take them from here. At the edges they give what Theano's C code does.
#pragma once
#include <type_traits>

#include "vector.h"

namespace mklrnn {

// The first for a vector of floats, and the second for one of doubles.
template <class V>
constexpr Item<V> by_size(long double single, long double twice) {
  return sizeof(Item<V>) == 4 ? single : twice;
}
template <class V>
constexpr Item<V> kInfinity = __builtin_inf();
template <class V>
constexpr Item<V> kNan = __builtin_nan("");
template <class V>
constexpr Item<V> kSmallestNormal = by_size<V>(0x1p-126, 0x1p-1022);
template <class V>
constexpr int kFractionBits = by_size<V>(23, 52);

// ln 2 in two parts, the first short enough that its product with an exponent is exact.
template <class V>
constexpr Item<V> kLn2High = 355.0 / 512;
template <class V>
constexpr Item<V> kLn2Low = 0.693147180559945309417232121458L - 355.0L / 512;

// 1 or 0, in the dtype of V.
template <class V>
MKLRNN_INLINE V truth(V, MaskOf<V> test) {
  return test ? filled<V>(1) : V{};
}

template <class Test, class V>
MKLRNN_INLINE V choose(Test test, V yes, V no) {
  if constexpr (sizeof(Test) == sizeof(V)) return test != 0 ? yes : no;
  else return convert<Item<MaskOf<V>>>(test != 0) ? yes : no;
}

template <class V>
MKLRNN_INLINE V bits_of_either(V a, V b) {
  return (V)((MaskOf<V>)a | (MaskOf<V>)b);
}

template <class V>
MKLRNN_INLINE V magnitude(V x) {
  if constexpr (kIsFloat<Item<V>>) return (V)((MaskOf<V>)x & ~(MaskOf<V>)filled<V>(-0.0));
  else return x < 0 ? -x : x;
}

template <class V>
MKLRNN_INLINE Vector<float, kLanesOf<V>> from_bfloat16(V bits) {
  return (Vector<float, kLanesOf<V>>)(convert<unsigned>(bits) << 16);
}

// a > b ? a : b, and a < b ? a : b. AVX has each in one instruction, where GCC would take two.
#if defined(__AVX__) && !defined(MKLRNN_VECTOR_BYTES)
#define MKLRNN_BY_INSTRUCTION(name)                                                      \
  if constexpr (kIsFloat<Item<V>> && sizeof a >= 16 && sizeof a <= kVectorBytes) {       \
    if constexpr (sizeof a[0] == 4) asm(name "s %2, %1, %0" : "=v"(a) : "v"(a), "v"(b)); \
    else asm(name "d %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));                            \
    return a;                                                                            \
  }
#else
#define MKLRNN_BY_INSTRUCTION(name)
#endif

template <class V>
MKLRNN_INLINE V greater(V a, V b) {
  MKLRNN_BY_INSTRUCTION("vmaxp")
  return a > b ? a : b;
}

template <class V>
MKLRNN_INLINE V lesser(V a, V b) {
  MKLRNN_BY_INSTRUCTION("vminp")
  return a < b ? a : b;
}

// A NaN passes through the next six.
template <class V>
MKLRNN_INLINE V sign_of(V x) {
  return x > 0 ? filled<V>(1) : x < 0 ? -filled<V>(1) : x;
}

template <class V>
MKLRNN_INLINE V maximum(V a, V b) {
  return b != b ? b : greater(b, a);
}

template <class V>
MKLRNN_INLINE V minimum(V a, V b) {
  return b != b ? b : lesser(b, a);
}

template <class V>
MKLRNN_INLINE V clip(V x, V low, V high) {
  return x < low ? low : x > high ? high : x;
}

template <class V>
MKLRNN_INLINE V overflow(V x, V bound) {
  return x > bound ? filled<V>(kInfinity<V>) : x;
}

template <class V>
MKLRNN_INLINE V within(V x, Item<V> low, Item<V> high) {
  return lesser(filled<V>(high), greater(filled<V>(low), x));
}

// The nearest whole number, or the even one of two.
template <class V>
MKLRNN_INLINE V nearest(V x) {
  constexpr Item<V> kAllWhole = 1LL << kFractionBits<V>;  // from here on
  const V rounder = x < 0 ? filled<V>(-kAllWhole) : filled<V>(kAllWhole);
  return magnitude(x) < kAllWhole ? x + rounder - rounder : x;
}

template <class V>
MKLRNN_INLINE V floor_of(V x) {
  const V near = nearest(x);
  return near - truth(x, near > x);
}

// function(x[i], others[i]...) in each lane that is in use.
template <class Function, class Lanes, class V, class... Others>
MKLRNN_INLINE V each_lane(Function function, Lanes lanes, V x, Others... others) {
  Item<V> results[kLanesOf<V>] = {};
  for (i64 i = 0; i < lanes.count; ++i) results[i] = function(x[i], others[i]...);
  return load(results, Whole<kLanesOf<V>>{});
}
#define MKLRNN_LIBM(name) \
  [](auto x, auto... y) { return sizeof x == 4 ? __builtin_##name##f(x, y...) : __builtin_##name(x, y...); }

template <class V>
MKLRNN_INLINE V sqrt_of(V x) {
  Item<V> items[kLanesOf<V>];
  store(items, x, Whole<kLanesOf<V>>{});
  for (auto& item : items) item = sizeof item == 4 ? __builtin_sqrtf(item) : __builtin_sqrt(item);
  return load(items, Whole<kLanesOf<V>>{});  // the compiler has made one instruction of all this
}

// Whether the processor can divide by the integer b. A 0 ends the call, and -1 may overflow.
template <class T>
MKLRNN_INLINE bool is_plain_divisor(T b, Tools& tools) {
  if (b == 0 && tools.status == kDone) tools.status = kZeroDivision;
  return b != 0 && (T(-1) > 0 || b != T(-1));
}

template <class V, class Lanes>
MKLRNN_INLINE V divide(V a, V b, Lanes lanes, Tools& tools) {
  using T = Item<V>;
  if constexpr (kIsFloat<T>) return a / b;
  else return each_lane([&](T x, T y) { return is_plain_divisor(y, tools) ? x / y : -x; }, lanes, a, b);
}

// As libm's. The quotient is at most one too large, and one fused operation leaves the rest exact.
template <class T>
MKLRNN_INLINE T float_remainder(T a, T b) {
#ifdef __FP_FAST_FMA
  const T x = MKLRNN_LIBM(fabs)(a), y = MKLRNN_LIBM(fabs)(b), times = MKLRNN_LIBM(trunc)(x / y);
  const T rest = MKLRNN_LIBM(fma)(-times, y, x);
  if (times < T(1LL << kFractionBits<Vector<T, 1>>) && rest == rest)
    return MKLRNN_LIBM(copysign)(rest < 0 ? rest + y : rest, a);
#endif
  return MKLRNN_LIBM(fmod)(a, b);
}

struct Remainder {
  Tools& tools;

  template <class T>
  MKLRNN_INLINE T operator()(T a, T b) const {
    if constexpr (kIsFloat<T>) return float_remainder(a, b);
    else return is_plain_divisor(b, tools) ? a % b : 0;
  }
};

// Plain `lgamma` writes the sign to a variable that all threads share.
struct LogGamma {
  template <class T>
  MKLRNN_INLINE T operator()(T x) const {
    int sign;
    return sizeof x == 4 ? __builtin_lgammaf_r(x, &sign) : __builtin_lgamma_r(x, &sign);
  }
};

// Adding this rounds to an integer n, and leaves n in the low bits.
template <class V>
constexpr Item<V> kToWhole = 3LL << (kFractionBits<V> - 1);
template <class V>
constexpr Item<V> kExponentBias = by_size<V>(127, 1023);
// This one leaves the biased exponent of 2^n there.
template <class V>
constexpr Item<V> kRounder = kToWhole<V> + kExponentBias<V>;
constexpr double kLog2E = 1.44269504088896340736;

template <class V>
using BitsOf = Vector<std::make_unsigned_t<Item<MaskOf<V>>>, kLanesOf<V>>;

template <class V>
MKLRNN_INLINE V power_of_two(V rounded) {
  return (V)((BitsOf<V>)rounded << kFractionBits<V>);
}

// e^(kFactor x) = scale * (even + odd) / (even - odd), where scale is a power of two. Sigmoid and tanh divide
// anyway, so the quotient costs them nothing.
template <class V, int kFactor>
struct Exponential {
  V scale, even, odd;

  MKLRNN_INLINE explicit Exponential(V x) {
    const V rounded = x * T(kFactor * kLog2E) + kRounder<V>, n = rounded - kRounder<V>;
    const V rest = x - n * (kLn2High<V> / kFactor) - n * (kLn2Low<V> / kFactor);
    even = series<0>(rest * rest);
    odd = series<1>(rest * rest) * rest;
    scale = power_of_two(rounded);
  }

 private:
  using T = Item<V>;
  static constexpr int kDegree = by_size<V>(3, 6);

  // Of r^k in the polynomial p for which p(r) / p(-r) is the Pade approximant of e^(kFactor r).
  static constexpr double coefficient(int k) {
    return k ? coefficient(k - 1) * kFactor * (kDegree - k + 1) / (k * (2 * kDegree - k + 1)) : 1;
  }

  // The terms k, k + 2 and so on, divided by r^k.
  template <int k>
  static MKLRNN_INLINE V series(V square) {
    constexpr T kTerm = coefficient(k);
    if constexpr (k + 2 > kDegree) return filled<V>(kTerm);
    else return series<k + 2>(square) * square + kTerm;
  }
};

// The sum of coefficient(k) x^(k - kFirst), for k from kFirst on and before kStop. Estrin's scheme takes it
// by halves, which do not wait for each other.
template <double (*coefficient)(int), int kFirst, int kStop, class V>
MKLRNN_INLINE V polynomial(V x) {
  if constexpr (kStop - kFirst == 1) {
    constexpr Item<V> kTerm = coefficient(kFirst);
    return filled<V>(kTerm);
  } else {
    constexpr int kHalf = 1 << (31 - __builtin_clz(kStop - kFirst - 1));
    V power = x;
    MKLRNN_UNROLL
    for (int k = 1; k < kHalf; k *= 2) power *= power;
    return polynomial<coefficient, kFirst + kHalf, kStop>(x) * power +
           polynomial<coefficient, kFirst, kFirst + kHalf>(x);
  }
}

// x 2^n, for a whole n. The result may be a denormal or overflow, so the factor is taken in two.
template <class V>
MKLRNN_INLINE V scaled(V x, V n) {
#if defined(MKLRNN_MASK_REGISTERS)
  if constexpr (sizeof(V) >= 16) {
    if constexpr (sizeof x[0] == 4) asm("vscalefps %2, %1, %0" : "=v"(x) : "v"(x), "v"(n));
    else asm("vscalefpd %2, %1, %0" : "=v"(x) : "v"(x), "v"(n));
    return x;
  }
#endif
  const auto both = (BitsOf<V>)(n + (kRounder<V> + kExponentBias<V>)), half = both >> 1;
  return x * power_of_two((V)half) * power_of_two((V)(both - half));
}

constexpr double inverse_factorial(int k) { return k ? inverse_factorial(k - 1) / k : 1; }

// e^x / 2^n, for the whole n that brings it nearest to 1.
template <class V>
MKLRNN_INLINE V exp_near_one(V x, V n) {
  return polynomial<inverse_factorial, 0, int(by_size<V>(8, 13))>(x - n * kLn2High<V> - n * kLn2Low<V>);
}

template <class V>
MKLRNN_INLINE V exp_of(V x) {
  x = within(x, by_size<V>(-105, -746), by_size<V>(90, 711));
  const V n = x * Item<V>(kLog2E) + kRounder<V> - kRounder<V>;
  return scaled(exp_near_one(x, n), n);
}

// The next two are for cell/passes/exponentials.py. A factor is -1 if it is out of range.
template <class V>
MKLRNN_INLINE V exp_factor(V x, V limit) {
  const V bounded = lesser(limit, greater(-limit, x)), rounded = bounded * Item<V>(kLog2E) + kRounder<V>;
  const V power = exp_near_one(bounded, rounded - kRounder<V>) * power_of_two(rounded);
  return x == bounded ? power : x < -5 * limit ? V{} : filled<V>(-1);
}

template <class V>
MKLRNN_INLINE V exp_by_factors(V x, V first, V second, V third) {
  const auto marks = (MaskOf<V>)bits_of_either(bits_of_either(first, second), third);
  const V product = first * (second * third);
  if (__builtin_expect(!any_negative(marks), 1)) return product;
  return marks < 0 ? exp_of(x) : product;
}

// Below this a sigmoid is 0, as in Theano.
template <class V>
constexpr Item<V> kSigmoidLow = by_size<V>(-88, -709);

template <class V>
MKLRNN_INLINE V sigmoid_of(V x) {
  // At the first of these stand-ins the scale is lost in rounding, and at the second it is infinite.
  const V bounded = lesser(filled<V>(40), x);
  const Exponential<V, -1> e(x < kSigmoidLow<V> ? filled<V>(by_size<V>(-88.7, -709.7)) : bounded);
  const V below = e.even - e.odd;
  return below / (below + e.scale * (e.even + e.odd));
}

template <class V>
MKLRNN_INLINE V tanh_of(V x) {
  const Exponential<V, 2> e(within(x, -20, 20));
  const V above = (e.scale - 1) * e.even + (e.scale + 1) * e.odd;  // in this form nothing cancels near 0
  return above / (above + 2 * (e.even - e.odd));
}

template <class V>
MKLRNN_INLINE V expm1_of(V x) {
  const Exponential<V, 1> e(within(x, -40, 40));
  const V small = ((e.scale - 1) * e.even + (e.scale + 1) * e.odd) / (e.even - e.odd);
  const V finer = magnitude(x) < Item<V>(0x1p-60) ? x : small;  // half of a denormal is rounded
  return any(x > 40) ? x > 40 ? exp_of(x) : finer : finer;
}

constexpr double artanh_term(int k) { return 2.0 / (2 * k + 1); }

// n log(2) + log(1 + x), for x from -1/4 to 1/2. The latter is twice the artanh of s = x / (2 + x).
template <class V>
MKLRNN_INLINE V log_near_power(V n, V x, V two_more) {
  const V s = x / two_more, series = polynomial<artanh_term, 1, int(by_size<V>(5, 11))>(s * s);
  return (n * kLn2High<V> + (x + n * kLn2Low<V>)) + s * (series * (s * s) - x);  // since 2s = x - sx
}

template <class V>
MKLRNN_INLINE V log_near_power(V n, V x) {
  return log_near_power(n, x, 2 + x);
}

// x = 2^exponent * fraction, with a fraction from 3/4 to 3/2, if x is positive and finite.
template <class V>
struct Factored {
  V exponent, fraction;

  MKLRNN_INLINE explicit Factored(V x) {
#if defined(MKLRNN_MASK_REGISTERS)
    if constexpr (sizeof x >= 16) {
      if constexpr (sizeof x[0] == 4)
        asm("vgetexpps %2, %0; vgetmantps $3, %2, %1" : "=&v"(exponent), "=v"(fraction) : "v"(x));
      else asm("vgetexppd %2, %0; vgetmantpd $3, %2, %1" : "=&v"(exponent), "=v"(fraction) : "v"(x));
      exponent = fraction < 1 ? exponent + 1 : exponent;
      return;
    }
#endif
    // AVX2 can neither convert an int64 nor shift its sign, so the exponent keeps its bias.
    using Bits = BitsOf<V>;
    const MaskOf<V> small = x < kSmallestNormal<V>;  // a denormal is scaled up first
    const Bits one = (Bits)filled<V>(1), size = (Bits)(small ? x * Item<V>(0x1p64) : x);
    const Bits biased = (size + (one - (Bits)filled<V>(0.75))) >> kFractionBits<V>;
    fraction = (V)(size + one - (biased << kFractionBits<V>));
    const V rounded = (V)(biased | (Bits)filled<V>(kToWhole<V>));
    exponent = rounded - (small ? filled<V>(kRounder<V> + 64) : filled<V>(kRounder<V>));
  }
};

// `y` where x is positive and finite, and elsewhere the logarithm of x.
template <class V>
MKLRNN_INLINE V with_limits_of_log(V x, V y) {
  const V limit = x > 0 ? x : x == 0 ? filled<V>(-kInfinity<V>) : filled<V>(kNan<V>);
  return (x > 0) & (x < kInfinity<V>) ? y : limit;
}

template <class V>
MKLRNN_INLINE V log_of(V x) {
  const Factored<V> parts(x);
  return with_limits_of_log(x, log_near_power(parts.exponent, parts.fraction - 1, parts.fraction + 1));
}

template <class V>
MKLRNN_INLINE V log1p_of(V x) {
  const Factored<V> parts(1 + x);
  return with_limits_of_log(1 + x,
                            log_near_power(parts.exponent, parts.exponent == 0 ? x : parts.fraction - 1));
}

// `quick`, but where that is a NaN, function(arguments...).
template <class Function, class V, class... Arguments>
MKLRNN_NOINLINE V mended(Function function, V quick, Arguments... arguments) {
  const auto of_lane = [&](auto y, auto... x) { return y == y ? y : function(x...); };
  return each_lane(of_lane, Whole<kLanesOf<V>>{}, quick, arguments...);
}

// x^y for a positive x. Floats go by way of doubles, and so are exact wherever a float can hold the result.
// Doubles are a few bits off, so they give a NaN if the result may be a whole number or a short fraction.
template <class V>
MKLRNN_NOINLINE V positive_power(V x, V y) {
  if constexpr (sizeof x[0] == 8) {
    using Bits = MaskOf<V>;
    const Factored<V> parts(x);
    const V high = (V)((Bits)y & -4096), twos = nearest(parts.exponent * y);  // exponent * high is exact
    const V rest = (parts.exponent * high - twos) + parts.exponent * (y - high);
    const V power = scaled(exp_of(rest / kLog2E + y * log_near_power(V{}, parts.fraction - 1)), twos);
    const Bits is_short = (((Bits)power + 64) & 0xFFF80) == 0;
    return is_short | (magnitude(twos) > 900) | (power > 0x1p32) ? filled<V>(kNan<V>) : power;
  } else if constexpr (2 * sizeof(V) <= kVectorBytes) {
    return convert<float>(exp_of(convert<double>(y) * log_of(convert<double>(x))));
  } else {
    const Vector<float, kLanesOf<V> / 2> halves[] = {positive_power(half_of<0>(x), half_of<0>(y)),
                                                     positive_power(half_of<1>(x), half_of<1>(y))};
    __builtin_memcpy(&x, halves, sizeof x);
    return x;
  }
}

// As the C library's `pow`, which takes all but the ordinary cases.
template <class V, class Lanes>
MKLRNN_INLINE V each_power(V x, V y, Lanes lanes) {
  if constexpr (sizeof(V) >= 32) {
    auto ordinary = (x > 0) & (x < kInfinity<V>)&(magnitude(y) < by_size<V>(kInfinity<V>, 8));
    if constexpr (sizeof x[0] == 8) ordinary &= y != nearest(y);
    if (any(only(ordinary, lanes))) {
      const V quick = only(ordinary ? positive_power(x, y) : filled<V>(kNan<V>), lanes);
      return any(quick != quick) ? mended(MKLRNN_LIBM(pow), quick, x, y) : quick;
    }
  }
  return each_lane(MKLRNN_LIBM(pow), lanes, x, y);
}

constexpr double sine_term(int k) { return (k % 2 ? -1 : 1) * inverse_factorial(2 * k + 1); }
constexpr double cosine_term(int k) { return (k % 2 ? -1 : 1) * inverse_factorial(2 * k); }

// Up to here an angle has so few quarter turns that their products with the parts of pi / 2 are exact.
template <class V>
constexpr Item<V> kLargestAngle = by_size<V>(6e3, 1e6);

// x - n pi / 2
template <class V>
MKLRNN_INLINE V less_quarter_turns(V x, V n) {
  if constexpr (sizeof x[0] == 4)
    return x - n * 0x1.92p0f - n * 0x1.fb4p-12f - n * 0x1.444p-24f - n * 0x1.68c234p-39f;
  else return x - n * 0x1.921fb544p0 - n * 0x1.0b4611a6p-34 - n * 0x1.3198a2e037073p-69;
}

// The sine, or a quarter turn later the cosine. Both of one angle share all but the last steps.
template <int kQuarterTurns, class V>
MKLRNN_INLINE V sine_of(V x) {
  constexpr int kTerms = by_size<V>(5, 9);
  const V rounded = x * Item<V>(0.636619772367581343076) + kToWhole<V>;
  const V rest = less_quarter_turns(x, rounded - kToWhole<V>), square = rest * rest;
  const V sine = rest * (1 + square * polynomial<sine_term, 1, kTerms>(square));
  const V cosine = 1 + square * polynomial<cosine_term, 1, kTerms>(square);
  const MaskOf<V> quarter = (MaskOf<V>)rounded + kQuarterTurns;
  const V either = (quarter & 1) != 0 ? cosine : sine, y = (quarter & 2) != 0 ? -either : either;
  const MaskOf<V> is_large = magnitude(x) > kLargestAngle<V>;
  if (__builtin_expect(!any(is_large), 1)) return y;
  const auto by_libm = [](auto angle) {
    return kQuarterTurns ? MKLRNN_LIBM(cos)(angle) : MKLRNN_LIBM(sin)(angle);
  };
  return mended(by_libm, is_large ? filled<V>(kNan<V>) : y, x);
}

template <class V>
MKLRNN_INLINE V softplus_of(V x) {
  const V small = exp_of(-magnitude(x));
  const auto is_halved = small > Item<V>(0.5);
  return (x > 0 ? x : V{}) +
         log_near_power(truth(x, is_halved), is_halved ? (small - 1) * Item<V>(0.5) : small);
}

}  // namespace mklrnn
