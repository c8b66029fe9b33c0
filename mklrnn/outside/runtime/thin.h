// Products that are too small along some axis to repay an engine's packing. They take single matrices.
#pragma once

#include "copies.h"
#include "engines/dense.h"
#include "lane_reductions.h"
#include "prefetch.h"

namespace mklrnn {

// So many rows from `first` on, times so many vectors from column j on, of which the last has `lanes`.
template <int kHeight, int kVectors, class Lanes>
MKLRNN_INLINE void multiply_thin_tile(const MatrixBatch& out, const MatrixBatch& x, const MatrixBatch& y,
                                      bool accumulate, i64 first, i64 j, Lanes lanes) {
  const i64 depth = y.rows, down = x.row_stride, along = x.column_stride, next = y.row_stride,
            apart = out.row_stride;
  const real *const left = x.at(0, first, 0), *const right = y.data + j;
  real* const to = out.at(0, first, j);
  const auto read = [&](const real* row, int v) __attribute__((always_inline)) {
    return v + 1 < kVectors ? load(row + v * kLanes) : load(row + v * kLanes, lanes);
  };
  // A single row has several sums, so that a step does not wait for the one before.
  constexpr int kTurn = kHeight == 1 ? 4 : 1, kSums = kHeight * kVectors;
  Vec sums[kSums * kTurn] = {};
  i64 k = 0;
  for (; k + kTurn <= depth; k += kTurn) {
    if (kTurn > 1) fetch_ahead(right + k * next, next);
    MKLRNN_UNROLL
    for (int n = 0; n < kSums * kTurn; ++n) {
      const real factor = left[n % kSums / kVectors * down + (k + n / kSums) * along];
      const Vec row = read(right + (k + n / kSums) * next, n % kVectors);
      if constexpr (kVectors == 1) sums[n] += factor * row;
      else add_product(sums[n], splat(factor), row);  // or GCC would load the row for each use
    }
  }
  if constexpr (kTurn > 1) {
    for (; k < depth; ++k) sums[0] += left[k * along] * read(right + k * next, 0);
    sums[0] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
  MKLRNN_UNROLL
  for (int n = 0; n < kSums; ++n)
    sums[n] += accumulate ? read(to + n / kVectors * apart, n % kVectors) : Vec{};
  MKLRNN_UNROLL
  for (int n = 0; n < kSums; ++n) {
    real* const at = to + n / kVectors * apart + n % kVectors * kLanes;
    if (n % kVectors + 1 < kVectors) store(at, sums[n]);
    else store(at, sums[n], lanes);
  }
}

// As `multiply_block`, where y lies by rows, and has too few of them, or too short ones, to repay packing.
// The `kHeight` rows from `first` on go at once.
template <int kHeight = 8>
MKLRNN_NOINLINE void multiply_thin(const MatrixBatch& out, const MatrixBatch& x, const MatrixBatch& y,
                                   bool accumulate, i64 first = 0) {
  // Only AVX-512 broadcasts within a multiply-add. Elsewhere two vectors share that load.
  constexpr bool kHasPairs = kHeight == 8 && kVectorBytes < 64;
  for (; first + kHeight <= out.rows; first += kHeight) {
    i64 done = 0;
    const auto take_pair = [&](auto lanes) __attribute__((always_inline)) {
      for (i64 half = 0; half < kHeight; half += kHeight / 2)
        multiply_thin_tile<4, 2>(out, x, y, accumulate, first + half, done, lanes);
      done += kLanes + lanes.count;
    };
    if constexpr (kHasPairs) {
      while (done + 2 * kLanes <= out.columns) take_pair(Whole<kLanes>{});
      if (done + kLanes < out.columns) take_pair(First<kLanes>{out.columns - done - kLanes});
    }
    for_vectors(
        out.columns - done,
        MKLRNN_BODY { multiply_thin_tile<kHeight, 1>(out, x, y, accumulate, first, done + j, lanes); });
  }
  if constexpr (kHeight > 1)
    if (first < out.rows) multiply_thin<kHeight / 2>(out, x, y, accumulate, first);
}

// out = z + x y for long rows, in one pass for each row of y. A z that is null stands for zeros. A y with
// gaps passes through the first-level cache.
inline void add_outer(const MatrixBatch& out, const MatrixBatch* z, const MatrixBatch& x,
                      const MatrixBatch& y) {
  constexpr i64 kRoom = 1024;
  alignas(kCacheLine) real gathered[kRoom];
  const i64 strip = y.column_stride == 1 ? out.columns : kRoom;
  for (i64 i = 0; i < out.rows; ++i)
    for (i64 first = 0; first < out.columns; first += strip)
      for (i64 k = 0; k < y.rows; ++k) {
        const i64 width = min(strip, out.columns - first);
        real* const to = out.at(0, i, first);
        const real *right = y.at(0, k, first), left = *x.at(0, i, k);
        if (y.column_stride != 1)
          copy_matrix(gathered, std::exchange(right, gathered), {1, 0, 0}, {width, 1, y.column_stride});
        if (const real* const start = k ? to : z ? z->at(0, i, first) : nullptr)
          for_vectors(
              width,
              MKLRNN_BODY { store(to + j, load(start + j, lanes) + left * load(right + j, lanes), lanes); });
        else
          for_vectors(
              width, MKLRNN_BODY { store(to + j, 0 + left * load(right + j, lanes), lanes); });
      }
}

// As `multiply_block`, where x lies by rows and y by columns. So many rows and columns go at once, and past
// the last one it is taken again.
template <int kHeight, int kWidth>
MKLRNN_NOINLINE void multiply_dots(const MatrixBatch& out, const MatrixBatch& x, const MatrixBatch& y,
                                   bool accumulate) {
  constexpr int kSums = kHeight * kWidth;
  for (i64 i = 0; i < out.rows; i += kHeight)
    for (i64 k = 0; k < out.columns; k += kWidth) {
      const i64 height = min(kHeight, out.rows - i), width = min(kWidth, out.columns - k);
      const real *left[kHeight], *right[kWidth];
      MKLRNN_UNROLL
      for (int n = 0; n < kHeight; ++n) left[n] = x.at(0, i + min(n, height - 1), 0);
      MKLRNN_UNROLL
      for (int n = 0; n < kWidth; ++n) right[n] = y.at(0, 0, k + min(n, width - 1));
      Vec sums[kSums] = {};
      for_vectors(
          y.rows, MKLRNN_BODY {
            MKLRNN_UNROLL
            for (int n = 0; n < kSums; ++n)
              add_product(sums[n], load(left[n / kWidth] + j, lanes), load(right[n % kWidth] + j, lanes));
          });
      real totals[round_up(kSums, kLanes)];
      MKLRNN_UNROLL
      for (int n = 0; n < kSums; n += kLanes)
        store(totals + n, reduce_each<Vec>([&](int own) { return own < kSums ? sums[own] : Vec{}; },
                                           [](Vec a, Vec b) { return a + b; }, n));
      real* const to = out.at(0, i, k);
      const i64 down = out.row_stride;
      MKLRNN_UNROLL
      for (int n = 0; n < kSums; ++n) {
        if (n / kWidth >= height || n % kWidth >= width) continue;
        real& own = to[n / kWidth * down + n % kWidth];
        own = accumulate ? own + totals[n] : totals[n];
      }
    }
}

inline void multiply_dots(const MatrixBatch& out, const MatrixBatch& x, const MatrixBatch& y,
                          bool accumulate) {
  if (out.rows > 1 && out.columns > 1) return multiply_dots<4, 2>(out, x, y, accumulate);
  if (out.columns == 1) return multiply_dots<4, 1>(out, x, y, accumulate);
  multiply_dots<4, 1>(out.transposed(), y.transposed(), x.transposed(), accumulate);
}

}  // namespace mklrnn
