// Products of a few rows with a matrix that is read where it lies, in the order of its memory.
#pragma once

#include "engines/plain.h"

namespace mklrnn {

constexpr int kInPlaceRows = 4;
// A product takes so many terms at a time, and each such sum starts from 0, as a BLAS's does.
constexpr i64 kBlockDepth = 256;

// With `rows` rows, this many lines of the matrix go at once: as many as the registers allow.
constexpr int lines_at_once(int rows) { return rows == 1 ? 8 : rows == 2 || kTileSums > 12 ? 5 : 3; }

// Sums that stay in the first-level cache. They are apart from the result, since another core's prefetcher
// would keep taking away the lines of that which lie next to its own.
template <int kRows>
struct Strip {
  static constexpr int kColumns = (16 << 10) / kCacheLine / kRows * kLine;
  alignas(kCacheLine) real sums[kRows][kColumns + kLine];
};

// strip += left[:, first:first + kLines] * matrix[first:first + kLines, columns]
template <int kRows, int kLines>
void add_scaled_rows(const Factor& factor, Strip<kRows>& strip, i64 first, Range columns) {
  const i64 stride = factor.matrix->row_stride;
  const real* const lines = reals(factor.matrix->data) + first * stride + columns.first;
  Vec scales[kRows][kLines];
  MKLRNN_UNROLL
  for (int i = 0; i < kRows; ++i) {
    MKLRNN_UNROLL
    for (int k = 0; k < kLines; ++k) scales[i][k] = splat(reals(factor.left[i])[first + k]);
  }
  for_vectors(
      columns.size, MKLRNN_BODY {
        Vec weights[kLines];
        MKLRNN_UNROLL
        for (int k = 0; k < kLines; ++k) weights[k] = load(lines + k * stride + j, lanes);
        MKLRNN_UNROLL
        for (int i = 0; i < kRows; ++i) {
          Vec sum = load(strip.sums[i] + j);
          MKLRNN_UNROLL
          for (int k = 0; k < kLines; ++k) add_product(sum, scales[i][k], weights[k]);
          store(strip.sums[i] + j, sum);
        }
      });
}

// out[:, first:first + kLines] += left * matrix[:, first:first + kLines]
template <int kRows, int kLines>
void add_dot_products(const Factor& factor, Rows out, i64 first) {
  const i64 stride = factor.matrix->column_stride;
  const real* const lines = reals(factor.matrix->data) + first * stride;
  Vec sums[kRows][kLines] = {};
  const real* left[kRows];
  MKLRNN_UNROLL
  for (int i = 0; i < kRows; ++i) left[i] = reals(factor.left[i]);
  for_vectors(
      factor.matrix->rows, MKLRNN_BODY {
        MKLRNN_UNROLL
        for (int n = 0; n < kRows * kLines; ++n) {
          const int i = n / kLines, k = n % kLines;
          add_product(sums[i][k], load(left[i] + j, lanes), load(lines + k * stride + j, lanes));
        }
      });
  MKLRNN_UNROLL
  for (int n = 0; n < kRows * kLines; ++n)
    reals(out[n / kLines])[first + n % kLines] += total(sums[n / kLines][n % kLines]);
}

// out += left * matrix, for `count` rows and at most kRows.
template <int kRows = kInPlaceRows>
void add_in_place(const Factor& factor, Rows out, i64 count) {
  if constexpr (kRows > 1)
    if (count < kRows) return add_in_place<kRows - 1>(factor, out, count);
  constexpr int kLines = lines_at_once(kRows);
  const Matrix& matrix = *factor.matrix;
  if (matrix.column_stride != 1) {
    i64 j = 0;
    for (; j + kLines <= matrix.columns; j += kLines) add_dot_products<kRows, kLines>(factor, out, j);
    for (; j < matrix.columns; ++j) add_dot_products<kRows, 1>(factor, out, j);
    return;
  }
  Strip<kRows> strip;
  const i64 strips = divide_up(matrix.columns, strip.kColumns);
  const i64 blocks = matrix.rows <= 4 * kBlockDepth ? 1 : divide_up(matrix.rows, kBlockDepth);
  for (i64 n = 0; n < strips * blocks; ++n) {
    const Range columns = share(matrix.columns, n / blocks, strips, kLanes);
    const Range lines = share(matrix.rows, n % blocks, blocks, kLines);
    for (auto& row : strip.sums) __builtin_memset(row, 0, round_up(columns.size, kLanes) * sizeof(real));
    i64 k = lines.first;
    const i64 end = lines.first + lines.size;
    for (; k + kLines <= end; k += kLines) add_scaled_rows<kRows, kLines>(factor, strip, k, columns);
    for (; k < end; ++k) add_scaled_rows<kRows, 1>(factor, strip, k, columns);
    for (int i = 0; i < kRows; ++i) {
      real* const to = reals(out[i]) + columns.first;
      for_vectors(
          columns.size, MKLRNN_BODY { store(to + j, load(to + j, lanes) + load(strip.sums[i] + j), lanes); });
    }
  }
}

}  // namespace mklrnn
