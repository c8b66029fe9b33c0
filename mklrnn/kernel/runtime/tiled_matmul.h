// The product of two small matrices in C order, whose sizes the compiler knows.
#pragma once

#include "vector.h"

namespace mklrnn::routines {

// The sums of kRows by kWidth numbers stay in registers. With few of them, several partial sums hide the
// latency of the additions.
template <int kRows, int kWidth, int kDepth, int kColumns, class T>
MKLRNN_INLINE void multiply_small_tile(T* out, const T* left, const T* right) {
  constexpr int N = kMaxLanes<T>, kVectors = divide_up(kWidth, N);
  constexpr int kPartials = clamp(8 / (kRows * kVectors), 1, min(kDepth, 4));
  Vector<T, N> sums[kPartials][kRows][kVectors] = {};
  const auto add = [&](int partial, int k) __attribute__((always_inline)) {
    unrolled_lanes<N>(
        kWidth, MKLRNN_BODY {
          const auto row = load(right + k * kColumns + j, at_once(lanes));
          MKLRNN_UNROLL
          for (int i = 0; i < kRows; ++i) sums[partial][i][j / N] += left[i * kDepth + k] * row;
        });
  };
  for (int k = 0; k + kPartials <= kDepth; k += kPartials) {
    MKLRNN_UNROLL
    for (int partial = 0; partial < kPartials; ++partial) add(partial, k + partial);
  }
  MKLRNN_UNROLL
  for (int k = kDepth - kDepth % kPartials; k < kDepth; ++k) add(0, k);
  MKLRNN_UNROLL
  for (int i = 0; i < kRows; ++i)
    unrolled_lanes<N>(
        kWidth, MKLRNN_BODY {
          auto sum = sums[0][i][j / N];
          MKLRNN_UNROLL
          for (int partial = 1; partial < kPartials; ++partial) sum += sums[partial][i][j / N];
          store(out + i * kColumns + j, sum, lanes);
        });
}

template <int kRows, int kWidth, int kDepth, int kColumns, class T>
MKLRNN_INLINE void multiply_small_strip(T* out, const T* left, const T* right) {
  constexpr int kSumRegisters = kVectorBytes == 64 ? 24 : 10;
  constexpr int kMaxRows = clamp(kSumRegisters / divide_up(kWidth, kMaxLanes<T>), 1, 8);
  constexpr int kTileRows = divide_up(kRows, divide_up(kRows, kMaxRows)), kRest = kRows % kTileRows;
  for (int i = 0; i < kRows - kRest; i += kTileRows)
    multiply_small_tile<kTileRows, kWidth, kDepth, kColumns>(out + i * kColumns, left + i * kDepth, right);
  if constexpr (kRest > 0)
    multiply_small_tile<kRest, kWidth, kDepth, kColumns>(out + (kRows - kRest) * kColumns,
                                                         left + (kRows - kRest) * kDepth, right);
}

template <int kCount, int kRows, int kDepth, int kColumns, class T>
MKLRNN_NOINLINE void tiled_matmul(T* out, const T* left, const T* right) {
  constexpr int kWidth = min(kColumns, (kRows == 1 ? 8 : 4) * kMaxLanes<T>), kRest = kColumns % kWidth;
  for (int m = 0; m < kCount;
       ++m, out += kRows * kColumns, left += kRows * kDepth, right += kDepth * kColumns) {
    for (int j = 0; j < kColumns - kRest; j += kWidth)
      multiply_small_strip<kRows, kWidth, kDepth, kColumns>(out + j, left, right + j);
    if constexpr (kRest > 0)
      multiply_small_strip<kRows, kRest, kDepth, kColumns>(out + kColumns - kRest, left,
                                                           right + kColumns - kRest);
  }
}

}  // namespace mklrnn::routines
