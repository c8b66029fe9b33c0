// Products that are too small along some axis to repay an engine's packing. They take single matrices.
#pragma once

#include "engines/dense.h"

namespace mklrnn {

// As `multiply_block`, where y lies by rows, and has too few of them, or too short ones, to repay packing.
// The `kHeight` rows from `first` on go at once.
template <int kHeight = 8>
void multiply_thin(const MatrixBatch& out, const MatrixBatch& x, const MatrixBatch& y, bool accumulate,
                   i64 first = 0) {
  const i64 depth = y.rows, down = x.row_stride, along = x.column_stride, next = y.row_stride,
            apart = out.row_stride;
  const real* const right = y.data;
  for (; first + kHeight <= out.rows; first += kHeight) {
    const real* const left = x.at(0, first, 0);
    real* const to = out.at(0, first, 0);
    for_vectors(
        out.columns, MKLRNN_BODY {
          Vec sums[kHeight] = {};
          for (i64 k = 0; k < depth; ++k) {
            const Vec row = load(right + k * next + j, lanes);
            MKLRNN_UNROLL
            for (int i = 0; i < kHeight; ++i) sums[i] += left[i * down + k * along] * row;
          }
          MKLRNN_UNROLL
          for (int i = 0; i < kHeight; ++i) sums[i] += accumulate ? load(to + i * apart + j, lanes) : Vec{};
          MKLRNN_UNROLL
          for (int i = 0; i < kHeight; ++i) store(to + i * apart + j, sums[i], lanes);
        });
  }
  if constexpr (kHeight > 1)
    if (first < out.rows) multiply_thin<kHeight / 2>(out, x, y, accumulate, first);
}

// The sums of `multiply_dots` for so many rows of x from i on, and columns of y from k on.
template <int kRows, int kColumns, class Put>
MKLRNN_INLINE void multiply_some_dots(const MatrixBatch& x, const MatrixBatch& y, i64 i, i64 k, Put put) {
  const real *const left = x.at(0, i, 0), *const right = y.at(0, 0, k);
  const i64 down = x.row_stride, across = y.column_stride;
  Vec sums[kRows * kColumns] = {};
  for_vectors(
      y.rows, MKLRNN_BODY {
        MKLRNN_UNROLL
        for (int n = 0; n < kRows * kColumns; ++n)
          sums[n] +=
              load(left + n / kColumns * down + j, lanes) * load(right + n % kColumns * across + j, lanes);
      });
  MKLRNN_UNROLL
  for (int n = 0; n < kRows * kColumns; ++n) put(i + n / kColumns, k + n % kColumns, total(sums[n]));
}

// Calls put(row, column, sum) for each number of x y, where x lies by rows and y by columns.
template <int kRows = 4, class Put>
void multiply_dots(const MatrixBatch& x, const MatrixBatch& y, Put put, i64 i = 0) {
  constexpr int kColumns = kRows == 1 ? 4 : 2;
  for (; i + kRows <= x.rows; i += kRows) {
    i64 k = 0;
    for (; k + kColumns <= y.columns; k += kColumns) multiply_some_dots<kRows, kColumns>(x, y, i, k, put);
    for (; k < y.columns; ++k) multiply_some_dots<kRows, 1>(x, y, i, k, put);
  }
  if constexpr (kRows > 1) multiply_dots<1>(x, y, put, i);
}

}  // namespace mklrnn
