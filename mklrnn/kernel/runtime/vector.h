// Vectors of any number type, in compiler vector extensions.
#pragma once
#include <utility>

#include "base.h"

namespace mklrnn {

// MKLRNN_VECTOR_BYTES lets tests run another target's geometry, which the compiler then emulates.
#if defined(MKLRNN_VECTOR_BYTES)
constexpr int kVectorBytes = MKLRNN_VECTOR_BYTES;
#elif defined(__AVX512VL__)
#define MKLRNN_MASK_REGISTERS
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
#define MKLRNN_MASK_VECTORS
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int N>
struct VectorOf {
  typedef T Aligned __attribute__((vector_size(N * sizeof(T))));
  typedef T Unaligned __attribute__((vector_size(N * sizeof(T)), aligned(sizeof(T)), may_alias));
};
template <class T, int N = kVectorBytes / sizeof(T)>
using Vector = typename VectorOf<T, N>::Aligned;

template <class T>
T by_value(T);
template <class V>
using Item = decltype(by_value(V{}[0]));
template <class V>
using MaskOf = decltype(V{} < V{});
template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(Item<V>);
template <class T>
constexpr bool kIsFloat = T(0.5) != 0;
// No vector has more lanes than one of floats.
template <class T>
constexpr int kMaxLanes = kVectorBytes / max(sizeof(T), 4);

template <int kBytes>
struct SignedOf;
// clang-format off
template <> struct SignedOf<1> { using Type = signed char; };
template <> struct SignedOf<2> { using Type = short; };
template <> struct SignedOf<4> { using Type = int; };
template <> struct SignedOf<8> { using Type = i64; };
// clang-format on
template <int kBytes>
using Signed = typename SignedOf<kBytes>::Type;

// A vector like V, with x in each lane.
template <class V>
MKLRNN_INLINE V filled(Item<V> x) {
  return x - V{};
}

// As a cast in C. GCC has vector code only for steps that double or halve the size.
template <class To, class V>
MKLRNN_INLINE Vector<To, kLanesOf<V>> convert(V x) {
  using From = Item<V>;
#if defined(MKLRNN_MASK_REGISTERS) || defined(MKLRNN_MASK_VECTORS)
  if constexpr (kIsFloat<From> && kIsFloat<To> && sizeof(To) > sizeof(From) && 2 * sizeof x == kVectorBytes) {
    Vector<To, kLanesOf<V>> wide;  // which GCC would convert in halves
    asm("vcvtps2pd %1, %0" : "=v"(wide) : "v"(x));
    return wide;
  }
#endif
  if constexpr (!kIsFloat<From> && sizeof(From) < 4 && sizeof(To) > 2 * sizeof(From))
    return convert<To>(convert<Signed<2 * sizeof(From)>>(x));
  else if constexpr (!kIsFloat<From> && kIsFloat<To> && sizeof(From) < 4) return convert<To>(convert<int>(x));
  else if constexpr (kIsFloat<From> && !kIsFloat<To> && sizeof(To) < 4) return convert<To>(convert<int>(x));
  else if constexpr (!kIsFloat<From> && sizeof(From) > 2 * sizeof(To))
    return convert<To>(convert<Signed<sizeof(From) / 2>>(x));
  else return __builtin_convertvector(x, Vector<To, kLanesOf<V>>);
}

// How much of a vector of N lanes is in use, so that one generic loop body serves a row and its tail.
template <int N>
struct Whole {
  static constexpr i64 count = N;
};
template <int N>
struct First {
  i64 count;
};
// As First, for a count that the compiler knows. The lanes move in halves, quarters and so on, so that a load
// gets its numbers straight from the store before it. It would wait long for a masked one that it overlaps.
template <int N>
struct Pieces : First<N> {};

// For memory that no store or load meets soon after.
template <class Lanes>
MKLRNN_INLINE Lanes at_once(Lanes lanes) {
  return lanes;
}
#if defined(MKLRNN_MASK_REGISTERS)
template <int N>
MKLRNN_INLINE First<N> at_once(Pieces<N> lanes) {
  return lanes;
}
#endif

template <int N, class Lanes>
MKLRNN_INLINE First<N / 2> half_as_many(Lanes, i64 count) {
  return {count};
}
template <int N>
MKLRNN_INLINE Pieces<N / 2> half_as_many(Pieces<N>, i64 count) {
  return {{count}};
}

template <class T, int N>
MKLRNN_INLINE Vector<T, N> load(const T* p, Whole<N>) {
  if constexpr (N == 1) return Vector<T, 1>{*p};
  else return *reinterpret_cast<const typename VectorOf<T, N>::Unaligned*>(p);
}

template <class T, int N>
MKLRNN_INLINE void store(T* p, Vector<T, N> v, Whole<N>) {
  if constexpr (N == 1) *p = v[0];
  else *reinterpret_cast<typename VectorOf<T, N>::Unaligned*>(p) = v;
}

// first, first + 1 and so on.
template <class V>
MKLRNN_INLINE V counting_from(i64 first) {
  static constexpr Item<V> kIndices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kIndices, Whole<kLanesOf<V>>{}) + Item<V>(first);
}

template <class V>
MKLRNN_INLINE MaskOf<V> first_lanes(i64 count) {
  return counting_from<MaskOf<V>>(0) < Item<MaskOf<V>>(count);
}

// The lower half of the lanes, or the upper one.
template <int kWhich, class V>
MKLRNN_INLINE Vector<Item<V>, kLanesOf<V> / 2> half_of(V v) {
  Vector<Item<V>, kLanesOf<V> / 2> halves[2];
  __builtin_memcpy(halves, &v, sizeof v);
  return halves[kWhich];
}

#if defined(MKLRNN_MASK_REGISTERS) || defined(MKLRNN_MASK_VECTORS)
template <class T>
constexpr bool kHasMaskedLoads = sizeof(T) >= 4;
#else
template <class T>
constexpr bool kHasMaskedLoads = false;
#endif

// A register, of which a processor takes the lanes either as `bits` or as a `mask`. The builtins spare a cell
// the half second that <immintrin.h> takes to parse.
template <int N, class T, class Mask>
MKLRNN_INLINE Vector<T, N> masked_load(const T* p, unsigned bits, Mask mask) {
  using V = Vector<T, N>;
#if defined(MKLRNN_MASK_REGISTERS)
  if constexpr (sizeof(T) == 4) return (V)__builtin_ia32_loadups512_mask((float*)p, Vector<float>{}, bits);
  else return (V)__builtin_ia32_loadupd512_mask((double*)p, Vector<double>{}, bits);
#elif defined(MKLRNN_MASK_VECTORS)
  if constexpr (sizeof(T) == 4) return (V)__builtin_ia32_maskloadps256((Vector<float>*)p, (Vector<int>)mask);
  else return (V)__builtin_ia32_maskloadpd256((Vector<double>*)p, (Vector<i64>)mask);
#else
  return V{};
#endif
}

// These two touch no other memory, and the other lanes load as 0.
template <class T, int N>
MKLRNN_INLINE Vector<T, N> load(const T* p, First<N> lanes) {
  using V = Vector<T, N>;
  if constexpr (kHasMaskedLoads<T> && sizeof(V) == kVectorBytes)
    return masked_load<N>(p, (1u << lanes.count) - 1, first_lanes<V>(lanes.count));
#if defined(MKLRNN_MASK_REGISTERS)
  [[maybe_unused]] const unsigned words = (1u << lanes.count * sizeof(T) / 4) - 1;
  if constexpr (sizeof(T) >= 4 && sizeof(V) == 32)
    return (V)__builtin_ia32_loadups256_mask((float*)p, Vector<float, 8>{}, words);
  if constexpr (sizeof(T) >= 4 && sizeof(V) == 16)
    return (V)__builtin_ia32_loadups128_mask((float*)p, Vector<float, 4>{}, words);
#endif
  if constexpr (kHasMaskedLoads<T> && N > 1 && sizeof(V) < kVectorBytes)
    return half_of<0>(load(p, First<2 * N>{lanes.count}));
  T items[N] = {};
  for (i64 i = 0; i < lanes.count; ++i) items[i] = p[i];
  return load(items, Whole<N>{});
}

template <class T, int N>
MKLRNN_INLINE void store(T* p, Vector<T, N> v, First<N> lanes) {
#if defined(MKLRNN_MASK_REGISTERS)
  [[maybe_unused]] const unsigned mask = (1u << lanes.count) - 1;
  if constexpr (sizeof(T) == 4 && N == 16)
    return __builtin_ia32_storeups512_mask((float*)p, (Vector<float>)v, mask);
  if constexpr (sizeof(T) == 8 && N == 8)
    return __builtin_ia32_storeupd512_mask((double*)p, (Vector<double>)v, mask);
  if constexpr (sizeof(T) >= 4 && sizeof v == 32)
    return __builtin_ia32_storeups256_mask((float*)p, (Vector<float, 8>)v,
                                           (1u << lanes.count * sizeof(T) / 4) - 1);
  if constexpr (sizeof(T) >= 4 && sizeof v == 16)
    return __builtin_ia32_storeups128_mask((float*)p, (Vector<float, 4>)v,
                                           (1u << lanes.count * sizeof(T) / 4) - 1);
#endif
  // In halves, quarters and so on, since AVX's masked store is slow on AMD.
  const T* from = reinterpret_cast<const T*>(&v);
#pragma GCC unroll 5
  for (int piece = N; piece; piece /= 2)
    if (lanes.count & piece) {
      __builtin_memcpy(p, from, piece * sizeof(T));
      p += piece;
      from += piece;
    }
}

// These lanes of the two vectors, whose numbers go on from the first into the second.
template <class V, int... kLane>
MKLRNN_INLINE Vector<Item<V>, sizeof...(kLane)> shuffled(V low, V high,
                                                         std::integer_sequence<int, kLane...>) {
#if defined(__clang__) || __GNUC__ >= 12
  return __builtin_shufflevector(low, high, kLane...);
#else
  return Vector<Item<V>, sizeof...(kLane)>{(kLane < kLanesOf<V> ? low : high)[kLane % kLanesOf<V>]...};
#endif
}

template <class T, int N>
MKLRNN_INLINE Vector<T, N> load(const T* p, Pieces<N> lanes) {
  if (lanes.count == N) return load(p, Whole<N>{});
  if constexpr (N == 1) return Vector<T, 1>{};
  else if constexpr (N == 2) return Vector<T, 2>{lanes.count ? *p : T{}, T{}};
  else
    return shuffled(load(p, half_as_many<N>(lanes, min(lanes.count, N / 2))),
                    load(p + N / 2, half_as_many<N>(lanes, max(lanes.count - N / 2, 0))),
                    std::make_integer_sequence<int, N>{});
}

template <class T, int N>
MKLRNN_INLINE void store(T* p, Vector<T, N> v, Pieces<N> lanes) {
  if (lanes.count == N) return store(p, v, Whole<N>{});
  if constexpr (N == 2) {
    if (lanes.count) *p = v[0];
  } else if constexpr (N > 2) {
    store(p, half_of<0>(v), half_as_many<N>(lanes, min(lanes.count, N / 2)));
    store(p + N / 2, half_of<1>(v), half_as_many<N>(lanes, max(lanes.count - N / 2, 0)));
  }
}

// `v` in the lanes that are in use, and `others` in the rest.
template <class V, int N>
MKLRNN_INLINE V only(V v, Whole<N>, Item<V> = 0) {
  return v;
}

template <class V, int N>
MKLRNN_INLINE V only(V v, First<N> lanes, Item<V> others = 0) {
  return first_lanes<V>(lanes.count) ? v : filled<V>(others);
}

// Calls body(index, lanes) for each vector of N lanes in a row of `width` elements.
template <int N, class Body>
MKLRNN_INLINE void for_lanes(i64 width, Body body) {
  i64 j = 0;
  for (; j + N <= width; j += N) body(j, Whole<N>{});
  if (j < width) body(j, First<N>{width - j});
}

// The same, for a width that the compiler knows.
template <int N, class Body>
MKLRNN_INLINE void unrolled_lanes(i64 width, Body body) {
  MKLRNN_UNROLL
  for (i64 j = 0; j < width - width % N; j += N) body(j, Whole<N>{});
  if (width % N) body(width - width % N, Pieces<N>{{width % N}});
}

#define MKLRNN_BODY [&](i64 j, auto lanes) __attribute__((always_inline))

// All the lanes reduced to one number.
template <class V, class Combine>
MKLRNN_INLINE Item<V> reduce_lanes(V v, Combine combine) {
  if constexpr (kLanesOf<V> == 1) return v[0];
  else return reduce_lanes(combine(half_of<0>(v), half_of<1>(v)), combine);
}

template <class V>
MKLRNN_INLINE Item<V> total(V v) {
  return reduce_lanes(v, [](auto a, auto b) { return a + b; });
}

// For a vector of signed integers.
template <class V>
MKLRNN_INLINE bool any_negative(V v) {
#if defined(MKLRNN_MASK_REGISTERS) && defined(__AVX512DQ__)
  if constexpr (sizeof v == 64 && sizeof v[0] == 8) return __builtin_ia32_cvtq2mask512((Vector<i64>)v);
#elif defined(MKLRNN_MASK_VECTORS)
  if constexpr (sizeof v == 32 && sizeof v[0] == 8) return __builtin_ia32_movmskpd256((Vector<double>)v);
  if constexpr (sizeof v == 32 && sizeof v[0] == 4) return __builtin_ia32_movmskps256((Vector<float>)v);
#endif
  return reduce_lanes(v, [](auto a, auto b) { return a | b; }) < 0;
}

// For the result of a comparison.
template <class Mask>
MKLRNN_INLINE bool any(Mask test) {
  return any_negative(test);
}

// at += v, where `at` may be of a wider type.
template <class T, class V, int N, template <int> class Lanes>
MKLRNN_INLINE void add_to(T* at, V v, Lanes<N> lanes) {
  if constexpr (N * sizeof(T) <= kVectorBytes) {
    store(at, load(at, lanes) + convert<T>(v), lanes);
  } else if (lanes.count < N / 2) {
    add_to(at, half_of<0>(v), half_as_many<N>(lanes, lanes.count));
  } else {
    add_to(at, half_of<0>(v), Whole<N / 2>{});
    if (lanes.count == N) add_to(at + N / 2, half_of<1>(v), Whole<N / 2>{});
    else add_to(at + N / 2, half_of<1>(v), half_as_many<N>(lanes, lanes.count - N / 2));
  }
}

}  // namespace mklrnn
