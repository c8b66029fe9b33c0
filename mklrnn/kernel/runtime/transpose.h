// Turns the rows of a matrix into columns.
#pragma once

#include <initializer_list>
#include <utility>

#include "real.h"

namespace mklrnn {

// In each section of N lanes, the numbers of one half of a and of b, in turn.
template <int kHalf, int N, class V, int... kLane>
MKLRNN_INLINE V interleaved(V a, V b, std::integer_sequence<int, kLane...>) {
  return V{(kLane % 2 ? b : a)[kLane / N * N + (kHalf * N + kLane % N) / 2]...};
}

// One half of a, and then the same half of b.
template <int kHalf, class V, int... kLane>
MKLRNN_INLINE V halves(V a, V b, std::integer_sequence<int, kLane...>) {
  constexpr int N = sizeof...(kLane) / 2;
  return shuffled(a, b, std::integer_sequence<int, kLane / N * 2 * N + kHalf * N + kLane % N...>{});
}

// Each round moves one bit of the row's number into the lane's. Wider vectors hold several squares.
template <class V, int N>
MKLRNN_INLINE void transpose_square(V (&rows)[N]) {
  constexpr auto kAll = std::make_integer_sequence<int, kLanesOf<V>>{};
  // AVX2 is quick only within the halves of a vector, so those change places in a round of their own.
  if constexpr (kVectorBytes == 32 && sizeof(V) == 32 && kLanesOf<V> == N) {
    V parts[2][N / 2];
    MKLRNN_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      parts[0][i] = halves<0>(rows[i], rows[i + N / 2], kAll);
      parts[1][i] = halves<1>(rows[i], rows[i + N / 2], kAll);
    }
    transpose_square(parts[0]);
    transpose_square(parts[1]);
    MKLRNN_UNROLL
    for (int i = 0; i < N; ++i) rows[i] = parts[i / (N / 2)][i % (N / 2)];
    return;
  }
  MKLRNN_UNROLL
  for (int round = 1; round < N; round *= 2) {
    V next[N];
    MKLRNN_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      next[2 * i] = interleaved<0, N>(rows[i], rows[i + N / 2], kAll);
      next[2 * i + 1] = interleaved<1, N>(rows[i], rows[i + N / 2], kAll);
    }
    MKLRNN_UNROLL
    for (int i = 0; i < N; ++i) rows[i] = next[i];
  }
}

// With 16 registers, a square of whole vectors would not stay in them.
constexpr int kSquare = kVectorBytes == 64 ? kLanes : 4;

// A square whose rows and columns may be fewer than its lanes. `from` has a row for each lane all the same.
template <class Height, class Width>
MKLRNN_INLINE void transpose_one(real* to, i64 stride, const real* const* from, i64 k, Height height,
                                 Width width) {
  Vector<real, kSquare> square[kSquare];
  MKLRNN_UNROLL
  for (int n = 0; n < kSquare; ++n) square[n] = load(from[n] + k, width);
  transpose_square(square);
  MKLRNN_UNROLL
  for (int n = 0; n < kSquare; ++n)
    if (n < width.count) store(to + (k + n) * stride, square[n], height);
}

// to[k * stride + i] = row_at(i)[k], for i < count and k < length.
template <class RowAt>
void transpose(real* to, i64 stride, i64 count, i64 length, RowAt row_at) {
  constexpr i64 kThinnest = 4;  // edge that is worth a square
  for (i64 i = 0; i < count; i += kSquare) {
    const i64 height = min(kSquare, count - i);
    const real* from[kSquare];
    MKLRNN_UNROLL
    for (int n = 0; n < kSquare; ++n) from[n] = row_at(i + min(n, height - 1));
    i64 k = 0;
    for (; height == kSquare && k + kSquare <= length; k += kSquare)
      transpose_one(to + i, stride, from, k, Whole<kSquare>{}, Whole<kSquare>{});
    for (; kSquare > kThinnest && min(height, length - k) >= kThinnest; k += kSquare)
      transpose_one(to + i, stride, from, k, First<kSquare>{height},
                    First<kSquare>{min(kSquare, length - k)});
    for (; k < length; ++k)
      for (i64 n = 0; n < height; ++n) to[k * stride + i + n] = from[n][k];
  }
}

}  // namespace mklrnn
