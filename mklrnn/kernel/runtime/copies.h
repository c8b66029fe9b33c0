// Copies between arrays of any strides, by rows or by transposed squares where they can.
#pragma once

#include <initializer_list>
#include <utility>

#include "transpose.h"

namespace mklrnn {

// One axis of a copy. Strides are in elements.
struct CopyLoop {
  i64 size, to, from;
};

// For rows of two numbers or more, each of which `repeats` one number or has no gaps. The last vector of a
// row overlaps the one before it, so that none is partial.
template <int N = kLanes>
MKLRNN_INLINE void copy_rows(real* to, const real* from, CopyLoop rows, i64 width, bool repeats) {
  if constexpr (N > 2)
    if (width < N) return copy_rows<N / 2>(to, from, rows, width, repeats);
  const auto write_rows = [&](auto read) __attribute__((always_inline)) {
    const i64 last = width - N;
    for (i64 i = rows.size; i--; to += rows.to, from += rows.from) {
      store(to, read(0), Whole<N>{});
      for (i64 j = N; N == kLanes && j < last; j += N) store(to + j, read(j), Whole<N>{});
      store(to + last, read(last), Whole<N>{});
    }
  };
  if (repeats) write_rows([&](i64) { return filled<Vector<real, N>>(*from); });
  else write_rows([&](i64 j) { return load(from + j, Whole<N>{}); });
}

// For a matrix whose rows become columns. The last squares overlap those before them.
template <int N = kSquare>
MKLRNN_INLINE void copy_squares(real* to, const real* from, CopyLoop outer, CopyLoop inner) {
  if constexpr (N > 4)
    if (min(outer.size, inner.size) < N) return copy_squares<4>(to, from, outer, inner);
  // In strips, so that what is written stays in the first-level cache.
  for (i64 strip = 0; strip < outer.size; strip += 2 * kLine)
    for (i64 j = 0; j < inner.size; j += N)
      for (i64 i = strip; i < min(strip + 2 * kLine, outer.size); i += N) {
        const i64 row = min(i, outer.size - N), column = min(j, inner.size - N);
        const real* read = from + column * inner.from + row;
        real* write = to + row * outer.to + column;
        Vector<real, N> square[N];
        MKLRNN_UNROLL
        for (int n = 0; n < N; ++n, read += inner.from) square[n] = load(read, Whole<N>{});
        transpose_square(square);
        MKLRNN_UNROLL
        for (int n = 0; n < N; ++n, write += outer.to) store(write, square[n], Whole<N>{});
      }
}

// Every kStride-th number of the vectors from `from` on. Each further vector takes one more shuffle.
template <int kStride, int kVector = kStride - 1, int... kLane>
MKLRNN_INLINE Vec every(const real* from, std::integer_sequence<int, kLane...> all) {
  if constexpr (!kVector) {
    return load(from);
  } else {
    constexpr auto pick = [](int lane) {
      const int place = lane * kStride;
      return place / kLanes == kVector ? kLanes + place % kLanes : kVector == 1 ? place % kLanes : lane;
    };
    return shuffled(every<kStride, kVector - 1>(from, all), load(from + kVector * kLanes),
                    std::integer_sequence<int, pick(kLane)...>{});
  }
}

// Copies the first of `count` numbers that are a few apart, and returns how many. It leaves the last one,
// since a vector would read beyond it.
template <int kStride = 4>
MKLRNN_INLINE i64 copy_near(real* to, const real* from, i64 count, i64 stride) {
  if constexpr (kStride > 2)
    if (stride != kStride) return copy_near<kStride - 1>(to, from, count, stride);
  i64 j = 0;
  for (; stride == kStride && j + kLanes < count; j += kLanes)
    store(to + j, every<kStride>(from + j * kStride, std::make_integer_sequence<int, kLanes>{}));
  return j;
}

inline void copy_matrix(real* to, const real* from, CopyLoop outer, CopyLoop inner) {
  if (inner.size == 1 || (outer.to == 1 && outer.size > 1)) std::swap(outer, inner);
  if (inner.to == 1 && inner.size > 1 && (inner.from == 1 || !inner.from))
    return copy_rows(to, from, outer, inner.size, !inner.from);
  if (inner.to == 1 && outer.from == 1 && min(inner.size, outer.size) >= 4)
    return copy_squares(to, from, outer, inner);
  if (inner.size < min(outer.size, kLine)) std::swap(outer, inner);
  for (i64 first = 0; first < inner.size; first += 256)
    for (i64 i = 0; i < outer.size; ++i) {
      real* write = to + i * outer.to + first * inner.to;
      const real* read = from + i * outer.from + first * inner.from;
      i64 left = min(256, inner.size - first);
      if (inner.to == 1) {
        const i64 done = copy_near(write, read, min(257, inner.size - first), inner.from);
        left -= done, write += done, read += done * inner.from;
      }
      for (; left >= 4; left -= 4, write += 4 * inner.to, read += 4 * inner.from) {
        MKLRNN_UNROLL
        for (int j = 0; j < 4; ++j) write[j * inner.to] = read[j * inner.from];
      }
      for (; left--; write += inner.to, read += inner.from) *write = *read;
    }
}

// The first two loops are the innermost.
inline void copy_matrices(real* to, const real* from, const CopyLoop* loops, int count) {
  if (count == 2) return copy_matrix(to, from, loops[1], loops[0]);
  const CopyLoop outer = loops[count - 1];
  for (i64 i = 0; i < outer.size; ++i)
    copy_matrices(to + i * outer.to, from + i * outer.from, loops, count - 1);
}

// For up to five axes, in any order.
inline void copy_strided(real* to, const real* from, std::initializer_list<CopyLoop> axes) {
  // The loops read forwards, and are in the order of the strides that they write at.
  CopyLoop loops[5];
  int count = 0;
  for (CopyLoop loop : axes) {
    if (!loop.size) return;
    if (loop.size == 1) continue;
    if (loop.from < 0 && loop.to != 1) {
      to += (loop.size - 1) * loop.to;
      from += (loop.size - 1) * loop.from;
      loop = {loop.size, -loop.to, -loop.from};
    }
    int place = count++;
    for (; place && __builtin_llabs(loops[place - 1].to) > __builtin_llabs(loop.to); --place)
      loops[place] = loops[place - 1];
    loops[place] = loop;
  }
  int last = 0;
  for (int i = 1; i < count; ++i) {
    CopyLoop& inner = loops[last];
    if (loops[i].to == inner.to * inner.size && loops[i].from == inner.from * inner.size)
      inner.size *= loops[i].size;
    else loops[++last] = loops[i];
  }
  count = min(count, last + 1);
  // The second loop is a long one, and if it can be one that reads without gaps.
  const auto merit = [](const CopyLoop& loop) { return min(loop.size, kLine) * (loop.from == 1 ? 4 : 1); };
  for (int i = 2; i < count; ++i)
    if (merit(loops[i]) > merit(loops[1])) std::swap(loops[i], loops[1]);
  for (; count < 2; ++count) loops[count] = {1, 0, 0};
  copy_matrices(to, from, loops, count);
}

}  // namespace mklrnn
