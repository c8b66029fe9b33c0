// Turns the rows of a matrix into columns.
#pragma once

#include <initializer_list>
#include <utility>

#include "real.h"

namespace mklrnn {

// The numbers of one half of a and of b, in turn.
template <int kHalf, class V, int... kLane>
MKLRNN_INLINE V interleaved(V a, V b, std::integer_sequence<int, kLane...>) {
  return V{(kLane % 2 ? b : a)[(kHalf * sizeof...(kLane) + kLane) / 2]...};
}

// Each round moves one bit of the row's number into the lane's.
template <class V, int N>
MKLRNN_INLINE void transpose_square(V (&rows)[N]) {
  MKLRNN_UNROLL
  for (int round = 1; round < N; round *= 2) {
    V next[N];
    MKLRNN_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      next[2 * i] = interleaved<0>(rows[i], rows[i + N / 2], std::make_integer_sequence<int, N>{});
      next[2 * i + 1] = interleaved<1>(rows[i], rows[i + N / 2], std::make_integer_sequence<int, N>{});
    }
    MKLRNN_UNROLL
    for (int i = 0; i < N; ++i) rows[i] = next[i];
  }
}

// With 16 registers, a square of whole vectors would not stay in them.
constexpr int kSquare = kVectorBytes == 64 ? kLanes : 4;

// Some rows, and some of their columns, in squares of N and then in smaller ones.
template <int N, class RowAt>
MKLRNN_INLINE void transpose_part(real* to, i64 stride, Range rows, Range columns, RowAt row_at) {
  const i64 height = rows.size & -N, width = columns.size & -N;
  for (i64 i = rows.first; width && i < rows.first + height; i += N) {
    const real* from[N];
    MKLRNN_UNROLL
    for (int n = 0; n < N; ++n) from[n] = row_at(i + n);
    for (i64 k = columns.first; k < columns.first + width; k += N) {
      Vector<real, N> square[N];
      MKLRNN_UNROLL
      for (int n = 0; n < N; ++n) square[n] = load(from[n] + k, Whole<N>{});
      transpose_square(square);
      MKLRNN_UNROLL
      for (int n = 0; n < N; ++n) store(to + (k + n) * stride + i, square[n], Whole<N>{});
    }
  }
  if constexpr (N > 1) {
    const Range below = {rows.first + height, rows.size - height},
                beside = {columns.first + width, columns.size - width};
    for (const bool is_below : {false, true})
      transpose_part<(N > 4 ? 4 : 1)>(to, stride, is_below ? below : Range{rows.first, height},
                                      is_below ? columns : beside, row_at);
  }
}

// to[k * stride + i] = row_at(i)[k], for i < count and k < length.
template <class RowAt>
void transpose(real* to, i64 stride, i64 count, i64 length, RowAt row_at) {
  transpose_part<kSquare>(to, stride, {0, count}, {0, length}, row_at);
}

}  // namespace mklrnn
