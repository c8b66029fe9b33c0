// out = beta z + alpha x y, for matrices, vectors and batches of them, on an engine.
#pragma once

#include "engines/deep.h"
#include "engines/dense.h"
#include "request.h"

namespace mklrnn {

// Which of a stack's axes an array has. One that it lacks has length 1.
enum BatchAxes { kBatch = 1, kRows = 2, kColumns = 4 };

inline MatrixBatch batch_of(Tensor x, i64 axes) {
  i64 sizes[3], strides[3];
  for (int i = 0, axis = 0; i < 3; ++i) {
    const bool present = axes >> i & 1;
    sizes[i] = present ? x.size(axis) : 1;
    strides[i] = present ? x.stride(axis++) / kItem : 0;
  }
  return {x.reals(), sizes[0], sizes[1], sizes[2], strides[0], strides[1], strides[2]};
}

// A copy of factor * x that lies by rows, or by columns if it is `transposed`.
inline MatrixBatch scaled(Request& request, const MatrixBatch& x, real factor, bool transposed = false) {
  if (transposed) return scaled(request, x.transposed(), factor).transposed();
  constexpr i64 kWidth = 256;  // so that the lines of a transposed matrix stay in the cache
  const Extent shape[] = {x.count, x.rows, x.columns};
  const MatrixBatch copy = batch_of(request.temporary(3, shape), kBatch | kRows | kColumns);
  for (i64 matrix = 0; matrix < x.count; ++matrix)
    for (i64 first = 0; first < x.columns; first += kWidth)
      for (i64 i = 0, width = min(kWidth, x.columns - first); i < x.rows; ++i) {
        real *const to = copy.at(matrix, i, first), *const from = x.at(matrix, i, first);
        if (x.column_stride == 1) scale_row(to, from, factor, width);
        else
          for (i64 j = 0; j < width; ++j) to[j] = from[j * x.column_stride] * factor;
      }
  return copy;
}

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

// out (+)= x y, on `engine`, or by `multiply_thin` if that is null.
inline void multiply_any_depth(const Engine* engine, const MatrixBatch& out, const MatrixBatch& x,
                               const MatrixBatch& y, bool accumulate) {
  const auto multiply = [&](const MatrixBatch& to, Range terms, bool adds) {
    // Short runs keep the sums accurate, and the lines of a transposed x in the cache.
    const i64 run = engine ? terms.size : x.by_rows() ? 256 : 32;
    for (i64 done = 0; done < terms.size || !done; done += run) {
      const Range own = {terms.first + done, min(run, terms.size - done)};
      const MatrixBatch left = x.block(0, {0, x.rows}, own), right = y.block(0, own, {0, y.columns});
      if (engine) multiply_block(*engine, to, left, right, adds);
      else multiply_thin(to, left, right, adds || done);
    }
  };
  if (y.rows <= (engine ? kDeep : 2 * kPieceDepth)) return multiply(out, {0, y.rows}, accumulate);
  const auto row = [&](i64 i) { return out.at(0, i, 0); };
  add_up_pieces(row, out.rows, out.columns, accumulate, y.rows, [&](Range terms, real* rows, i64 stride) {
    multiply({rows, 1, out.rows, out.columns, 0, stride, 1}, terms, false);
  });
}

// Such a product may have an engine of its own. It is long enough to repay loading that.
inline bool is_large(const MatrixBatch& out, i64 depth) {
  return out.rows >= 64 && out.columns >= 512 && depth >= 64 &&
         double(out.rows) * out.columns * depth >= 1.5e8;
}

// Details: the inputs that are x, y, z, alpha and beta, or kAbsent; the axes of x, of y and of the result;
// whether z may be overwritten.
inline void product(Request& request) {
  const i64 z_index = request.detail(2), out_axes = request.detail(7);
  const auto number = [&](i64 i, real absent) {
    return i == kAbsent ? absent : *request.reals(i, 0).reals();
  };
  const real alpha = number(request.detail(3), 1), beta = number(request.detail(4), z_index != kAbsent);
  const auto input = [&](i64 i, i64 axes) { return request.reals(i, __builtin_popcountll(axes)); };
  MatrixBatch x = batch_of(input(request.detail(0), request.detail(5)), request.detail(5));
  MatrixBatch y = batch_of(input(request.detail(1), request.detail(6)), request.detail(6));
  // Whether a NaN outlives an alpha of 0 depends on the Op.
  require(x.count == y.count && x.columns == y.rows && alpha != 0);

  Extent shape[3];
  int rank = 0;
  if (out_axes & kBatch) shape[rank++] = x.count;
  if (out_axes & kRows) shape[rank++] = x.rows;
  if (out_axes & kColumns) shape[rank++] = y.columns;
  Tensor start = {};
  bool in_place = false;
  if (z_index != kAbsent) {
    start = input(z_index, out_axes);
    require(start.has_shape(shape));
    const MatrixBatch z = batch_of(start, out_axes);
    const bool like_new = z.columns == 1 ? z.by_columns() : z.by_rows();
    in_place = request.detail(8) && start.can_write() && (like_new || z.by_columns());
    if (!in_place && !like_new && beta != 0) start = request.copy(start);
  }
  const Tensor result =
      in_place ? request.output(0, start) : request.output(0, rank, shape, request.detail(8));
  MatrixBatch out = batch_of(result, out_axes), z = batch_of(beta != 0 ? start : result, out_axes);
  if (!out.volume()) return;

  // The engine writes rows, and a long one is better than many of one number.
  if (!out.by_rows() || (out.columns == 1 && out.rows > 1)) {
    const MatrixBatch left = y.transposed();
    y = x.transposed();
    x = left;
    z = z.transposed();
    out = out.transposed();
  }
  if (!x.by_rows() && !x.by_columns()) x = scaled(request, x, 1);
  if (!y.by_rows() && !y.by_columns()) y = scaled(request, y, 1);
  MatrixBatch& smaller = x.volume() < y.volume() ? x : y;
  const bool scales_result = alpha != 1 && beta == 0;
  if (alpha != 1 && !scales_result) smaller = scaled(request, smaller, alpha, !smaller.by_rows());
  const bool thin = y.rows <= 4 || (y.columns <= kLanes && (x.rows >= 4 || y.rows * y.columns <= 64));
  if (thin && !y.by_rows()) y = scaled(request, y, 1);
  if (!x.by_rows() && !y.by_rows()) smaller = scaled(request, smaller, 1);

  const double cost =
      double(out.count) * out.columns * (max(out.rows, kMoveCost) * double(y.rows) + out.rows * kMoveCost);
  const Engine* const engine = thin ? nullptr : &request.host.engine(is_large(out, y.rows));
  const Blocks blocks(out, request.threads(cost), engine ? engine->column_unit : kLine);
  request.run_ranges(blocks.count(), cost, [&](Range range) {
    blocks.each(range, [&](i64 matrix, Range rows, Range columns) {
      const MatrixBatch to = out.block(matrix, rows, columns);
      const auto scale = [&](const MatrixBatch& from, real factor) {
        for (i64 i = 0; i < to.rows; ++i) scale_row(to.at(0, i, 0), from.at(0, i, 0), factor, to.columns);
      };
      const Range all = {0, y.rows};
      if (beta != 0 && (!in_place || beta != 1)) scale(z.block(matrix, rows, columns), beta);
      multiply_any_depth(engine, to, x.block(matrix, rows, all), y.block(matrix, all, columns), beta != 0);
      if (scales_result) scale(to, alpha);
    });
  });
}

}  // namespace mklrnn
