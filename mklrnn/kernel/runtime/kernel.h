// What a cell's generated code is written in; see kernel/lower/along_rows.py.
#pragma once
#include "functions.h"
#include "routines.h"
#include "sums.h"

namespace mklrnn {

// A row is worked on in blocks of this many columns, whose temporaries stay in the first-level cache.
constexpr i64 kBlock = 256;

MKLRNN_EXPORT int mklrnn_vector_bytes() { return kVectorBytes; }

template <class T>
MKLRNN_INLINE void fill(T* row, i64 width, T value) {
  if (width == 1) *row = value;
  else
    for_lanes<kMaxLanes<T>>(
        width, MKLRNN_BODY { store(row + j, filled<Vector<T, kMaxLanes<T>>>(value), lanes); });
}

// An index, counted from the start of its axis. A bad one ends the call.
template <class V, class Lanes>
MKLRNN_INLINE V checked_place(V index, V length, Lanes lanes, Tools& tools) {
  const V place = index < 0 ? index + length : index;
  if (__builtin_expect(any_negative(place | (length - 1 - place)), false))
    for (i64 i = 0; i < lanes.count; ++i) routines::is_valid(index[i], length[i], tools);
  return place;
}

// The next three are for a kernel that knows its sizes, so that its arrays can be registers. Across
// tokens, an element is kGroup numbers.
template <int kWidth, int kGroup, class T>
constexpr int kCopiedLanes = kGroup == 1 && kWidth > 8 ? kMaxLanes<T> : min(kGroup, kMaxLanes<T>);

template <int kWidth, int kGroup = 1, class T>
MKLRNN_INLINE void fill_numbers(T* row, T value) {
  constexpr int N = kCopiedLanes<kWidth, kGroup, T>;
  unrolled_lanes<N>(kWidth * kGroup, MKLRNN_BODY { store(row + j, filled<Vector<T, N>>(value), lanes); });
}

template <int kWidth, int kGroup = 1, class T>
MKLRNN_INLINE void copy_numbers(T* to, const T* from) {
  unrolled_lanes<kCopiedLanes<kWidth, kGroup, T>>(
      kWidth * kGroup, MKLRNN_BODY { store(to + j, load(from + j, lanes), lanes); });
}

// An array whose rows of kWidth numbers start kPitch apart; see kernel/lower/padding.py.
template <int kWidth, int kPitch, class T>
struct Padded {
  static constexpr int N = min(kPitch, kMaxLanes<T>);
  T* items;

  // Calls body(vector of this array, index without padding, lanes) for its first kCount numbers.
  template <int kCount, class Body>
  MKLRNN_INLINE void visit(Body body) const {
    MKLRNN_UNROLL
    for (int row = 0; row < kCount / kWidth; ++row)
      unrolled_lanes<N>(kWidth, MKLRNN_BODY { body(items + row * kPitch + j, row * kWidth + j, lanes); });
  }
};

template <int kWidth, int kPitch, class T>
MKLRNN_INLINE Padded<kWidth, kPitch, T> padded(T* items) {
  return {items};
}

#define MKLRNN_PADDED_BODY [&](auto own, i64 j, auto lanes) __attribute__((always_inline))

template <int kCount, int kWidth, int kPitch, class T>
MKLRNN_INLINE void copy_numbers(Padded<kWidth, kPitch, T> to, const T* from) {
  to.template visit<kCount>(
      MKLRNN_PADDED_BODY { store(own, load(from + j, at_once(lanes)), Whole<to.N>{}); });
}

template <int kCount, int kWidth, int kPitch, class T>
MKLRNN_INLINE void copy_numbers(T* to, Padded<kWidth, kPitch, T> from) {
  from.template visit<kCount>(
      MKLRNN_PADDED_BODY { store(to + j, load(own, Whole<from.N>{}), at_once(lanes)); });
}

template <int kCount, int kWidth, int kPitch, class T>
MKLRNN_INLINE void copy_numbers(Padded<kWidth, kPitch, T> to, Padded<kWidth, kPitch, T> from) {
  to.template visit<kCount>(
      MKLRNN_PADDED_BODY { store(own, load(from.items + (own - to.items), Whole<to.N>{}), Whole<to.N>{}); });
}

// As `copy_numbers`, to a state. The next step waits for it, so its last lanes move in `Pieces`.
template <int kCount, class To, class From>
MKLRNN_INLINE void carry_numbers(To to, From from) {
  if constexpr (std::is_pointer_v<To> == std::is_pointer_v<From>) copy_numbers<kCount>(to, from);
  else if constexpr (std::is_pointer_v<To>)
    from.template visit<kCount>(MKLRNN_PADDED_BODY { store(to + j, load(own, Whole<From::N>{}), lanes); });
  else to.template visit<kCount>(MKLRNN_PADDED_BODY { store(own, load(from + j, lanes), Whole<To::N>{}); });
}

// Adds a block of sums to their totals.
template <int kWidth, class T, class Sums>
MKLRNN_INLINE void add_numbers(T* totals, Sums sums) {
  T block[kWidth];
  copy_numbers<kWidth>(block, sums);
  for_lanes<kMaxLanes<T>>(kWidth, MKLRNN_BODY { add_to(totals + j, load(block + j, lanes), lanes); });
}

// The lanes from `first` on and before `stop`, of those in use. The others load as 0, and touch no memory.
template <int N>
struct Between {
  i64 first, stop;

  unsigned bits() const { return ((1u << stop) - 1) & (~0u << first); }
};

// The part of a row that a value fills. Outside it, the value reads as 0.
template <bool kIsLarge>
struct Box : Range {};

// The lanes of a vector that lies within every large box and outside every small one.
template <int N>
struct Interior : Whole<N> {};

template <bool... kIsLarge>
MKLRNN_INLINE Range interior(i64 start, i64 count, Box<kIsLarge>... boxes) {
  i64 first = start, stop = start + count;
  const auto narrow = [&](bool is_large, Range box) __attribute__((always_inline)) {
    if (is_large) first = max(first, box.first), stop = min(stop, box.stop());
    else if (box.size && box.first - first < stop - box.stop()) first = max(first, box.stop());
    else if (box.size) stop = min(stop, box.first);
  };
  (narrow(kIsLarge, boxes), ...);
  return Range::between(first - start, stop - start);
}

template <int N, class Body>
MKLRNN_INLINE void for_lanes(i64 width, Range interior, Body body) {
  i64 j = 0;
  for (; j + N <= width; j += N) {
    if (j >= interior.first && j + N <= interior.stop()) body(j, Interior<N>{});
    else body(j, Whole<N>{});
  }
  if (j < width) body(j, First<N>{width - j});
}

template <int N, template <int> class Lanes>
MKLRNN_INLINE Between<N> between(Lanes<N> lanes, Range box, i64 j) {
  return {clamp(box.first - j, 0, N), clamp(box.stop() - j, 0, lanes.count)};
}

template <int N, bool kIsLarge>
MKLRNN_INLINE Between<N> between(Interior<N>, Box<kIsLarge>, i64) {
  return {0, kIsLarge * N};
}

template <class V, int N>
MKLRNN_INLINE V only(V v, Between<N> lanes) {
  if (N == 1 || __builtin_constant_p(lanes.stop - lanes.first))
    if (lanes.stop <= lanes.first || lanes.stop - lanes.first == N) return lanes.first < lanes.stop ? v : V{};
  return first_lanes<V>(lanes.stop) & ~first_lanes<V>(lanes.first) ? v : V{};
}

template <class T, int N>
MKLRNN_INLINE Vector<T, N> repeated(const T* p, Between<N> lanes) {
  if (lanes.stop - lanes.first == N) return filled<Vector<T, N>>(*p);
  return lanes.first < lanes.stop ? only(filled<Vector<T, N>>(*p), lanes) : Vector<T, N>{};
}

template <class T, int N>
MKLRNN_INLINE Vector<T, N> load(const T* p, Between<N> lanes) {
  using V = Vector<T, N>;
  if (lanes.stop - lanes.first == N) return load(p, Whole<N>{});
  if (N == 1 || lanes.stop <= lanes.first) return V{};
  if constexpr (N > 1 && kHasMaskedLoads<T> && sizeof(V) < kVectorBytes)
    return half_of<0>(load(p, Between<2 * N>{lanes.first, lanes.stop}));
  else if constexpr (N > 1 && kHasMaskedLoads<T>)
    return masked_load<N>(p, lanes.bits(), first_lanes<V>(lanes.stop) & ~first_lanes<V>(lanes.first));
  T items[N] = {};
  for (i64 i = lanes.first; i < lanes.stop; ++i) items[i] = p[i];
  return load(items, Whole<N>{});
}

// The lanes from number `shift` on, which go on from the first vector into the second.
template <class V>
MKLRNN_INLINE V rotated(V low, V high, i64 shift) {
#if defined(__clang__)
  const V both[] = {low, high};
  return load(reinterpret_cast<const Item<V>*>(both) + shift, Whole<kLanesOf<V>>{});
#else
  return __builtin_shuffle(low, high, counting_from<MaskOf<V>>(shift));
#endif
}

// The same from element `first` on, which the compiler knows, of a row that it may keep in registers. The two
// vectors that hold those lanes are loaded just as they were stored.
template <int kWidth, class T, int N>
MKLRNN_INLINE Vector<T, N> load_shifted(const T* row, i64 first, Between<N> lanes) {
  if (lanes.stop <= lanes.first) return Vector<T, N>{};
  const i64 shift = first & (N - 1);
  const auto at = [&](i64 j) __attribute__((always_inline)) {
    return load(row + j, Pieces<N>{{j < 0 ? 0 : clamp(kWidth - j, 0, N)}});
  };
  const Vector<T, N> low = at(first - shift), high = at(first - shift + N);
  return only(rotated(low, high, shift), lanes);
}

// Elements `step` apart, from the one numbered `first`. The step is often 1 after all.
template <class T>
struct Strided {
  T* row;
  i64 first, step;

  T& operator[](i64 i) const { return row[(first + i) * step]; }
};
template <class T>
Strided(T*, i64, i64) -> Strided<T>;

// Built in registers, since a load would wait long for so many stores. The other lanes repeat the last one.
template <class T, int... kLane>
MKLRNN_INLINE Vector<T, sizeof...(kLane)> gathered(Strided<T> at, i64 count,
                                                   std::integer_sequence<int, kLane...>) {
  return Vector<T, sizeof...(kLane)>{at[min(kLane, count - 1)]...};
}

template <class T, int N, template <int> class Lanes>
MKLRNN_INLINE Vector<T, N> load(Strided<T> at, Lanes<N> lanes) {
  if (at.step == 1) return load(&at[0], lanes);
  return gathered(at, lanes.count, std::make_integer_sequence<int, N>{});
}

template <class T, int N>
MKLRNN_INLINE Vector<T, N> load(Strided<T> at, Between<N> lanes) {
  if (at.step == 1) return load(&at[0], lanes);
  T items[N] = {};
  for (i64 i = lanes.first; i < lanes.stop; ++i) items[i] = at[i];
  return load(items, Whole<N>{});
}

template <class T, class V, class Lanes>
MKLRNN_INLINE void store(Strided<T> at, V v, Lanes lanes) {
  if (at.step == 1) return store(&at[0], v, lanes);
  for (i64 i = 0; i < lanes.count; ++i) at[i] = v[i];
}

// The step may be 0.
template <class T, class V, class Lanes>
MKLRNN_INLINE void add_to(Strided<T> at, V v, Lanes lanes) {
  if (at.step == 1) return add_to(&at[0], v, lanes);
  for (i64 i = 0; i < lanes.count; ++i) at[i] += v[i];
}

}  // namespace mklrnn
