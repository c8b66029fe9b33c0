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

template <int kWidth, class T>
MKLRNN_INLINE void add_numbers(T* to, const double* sums) {
  MKLRNN_UNROLL
  for (int j = 0; j < kWidth; ++j) to[j] += sums[j];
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
