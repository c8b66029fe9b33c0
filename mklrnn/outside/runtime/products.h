// out = beta z + alpha x y, for matrices, vectors and batches of them, on an engine.
#pragma once

#include "request.h"

namespace mklrnn {

// An array as a batch of matrices. Strides are in elements.
struct Stack {
  // Which of these axes an array has. One that it lacks has length 1.
  enum Axes { kBatch = 1, kRows = 2, kColumns = 4 };

  real* data;
  i64 count, rows, columns, step, row_stride, column_stride;

  Stack(Tensor x, i64 axes) : data(x.reals()) {
    i64 *const sizes[] = {&count, &rows, &columns}, *const strides[] = {&step, &row_stride, &column_stride};
    for (int i = 0, axis = 0; i < 3; ++i) {
      const bool present = axes >> i & 1;
      *sizes[i] = present ? x.size(axis) : 1, *strides[i] = present ? x.stride(axis++) / kItem : 0;
    }
  }

  bool by_rows() const {
    return (columns <= 1 || column_stride == 1) && (rows <= 1 || row_stride >= columns);
  }
  bool by_columns() const { return transposed().by_rows(); }
  double volume() const { return double(count) * rows * columns; }
  real* at(i64 matrix, i64 row, i64 column) const {
    return data + matrix * step + row * row_stride + column * column_stride;
  }

  Stack transposed() const {
    Stack other = *this;
    std::swap(other.rows, other.columns), std::swap(other.row_stride, other.column_stride);
    return other;
  }

  // A copy that lies by rows, or by columns if it is `turned`.
  Stack scaled(Request& request, real factor, bool turned = false) const {
    if (turned) return transposed().scaled(request, factor).transposed();
    constexpr i64 kWidth = 256;  // so that the lines of a transposed matrix stay in the cache
    const npy_intp shape[] = {count, rows, columns};
    const Stack copy(request.temporary(3, shape), kBatch | kRows | kColumns);
    for (i64 matrix = 0; matrix < count; ++matrix)
      for (i64 first = 0; first < columns; first += kWidth)
        for (i64 i = 0, width = least(kWidth, columns - first); i < rows; ++i) {
          real *const to = copy.at(matrix, i, first), *const from = at(matrix, i, first);
          if (column_stride == 1) scale_row(to, from, factor, width);
          else
            for (i64 j = 0; j < width; ++j) to[j] = from[j * column_stride] * factor;
        }
    return copy;
  }

  // A single column is best read as such.
  Matrix strip(i64 matrix, Range own_rows, Range own_columns) const {
    char* const corner = reinterpret_cast<char*>(at(matrix, own_rows.first, own_columns.first));
    const bool across = by_rows() && (columns > 1 || rows == 1 || row_stride != 1);
    return {corner,
            own_rows.size,
            own_columns.size,
            across ? most(row_stride, columns) : 1,
            across ? 1 : most(column_stride, rows),
            {1, 1},
            nullptr};
  }
};

// Tables of rows, and the transposed left side of an outer product, have at most so many rows.
constexpr i64 kTallestTile = 2048;

// out[rows, columns] (+)= x[rows] y[:, columns]. Out lies by rows, and x does or else y does.
inline void multiply_tile(const Engine& engine, const Stack& out, const Stack& x, const Stack& y, i64 matrix,
                          Range rows, Range columns, bool accumulate) {
  char *left[kTallestTile], *right[kTallestTile];
  const auto list = [matrix](char** table, const Stack& stack, Range own, i64 column) {
    for (i64 i = 0; i < own.size; ++i)
      table[i] = reinterpret_cast<char*>(stack.at(matrix, own.first + i, column));
  };
  if (x.by_rows()) {
    const Matrix weights = y.strip(matrix, {0, y.rows}, columns);
    const Factor factor = {left, &weights};
    const Sum sum = {right, {&factor, 1}, accumulate};
    list(left, x, rows, 0), list(right, out, rows, columns.first);
    return engine.multiply({&sum, 1}, rows.size, false);
  }
  const Matrix sums = {reinterpret_cast<char*>(out.at(matrix, rows.first, columns.first)),
                       rows.size,
                       columns.size,
                       most(out.row_stride, out.columns),
                       1,
                       {1, 1},
                       nullptr};
  const Factor factor = {left, &sums};
  for (i64 part = 0, parts = divide_up(y.rows, kTallestTile); part < parts; ++part) {
    const Range depth = share(y.rows, part, parts);
    list(left, x.transposed(), depth, rows.first), list(right, y, depth, columns.first);
    engine.outer({right, {&factor, 1}, accumulate || part}, depth.size);
  }
}

// The same where y lies by rows, and has too few of them, or too short ones, to repay packing.
template <int kRows = 8>
void multiply_thin(const Stack& out, const Stack& x, const Stack& y, i64 matrix, Range rows, Range columns,
                   bool accumulate) {
  const i64 depth = y.rows, down = x.row_stride, along = x.column_stride, next = y.row_stride,
            apart = out.row_stride;
  const real* const right = y.at(matrix, 0, columns.first);
  for (; rows.size >= kRows; rows.first += kRows, rows.size -= kRows) {
    const real* const left = x.at(matrix, rows.first, 0);
    real* const to = out.at(matrix, rows.first, columns.first);
    for_vectors(
        columns.size, MKLRNN_BODY {
          Vec sums[kRows] = {};
          for (i64 k = 0; k < depth; ++k) {
            const Vec row = load(right + k * next + j, lanes);
            MKLRNN_UNROLL
            for (int i = 0; i < kRows; ++i) sums[i] += left[i * down + k * along] * row;
          }
          MKLRNN_UNROLL
          for (int i = 0; i < kRows; ++i) sums[i] += accumulate ? load(to + i * apart + j, lanes) : Vec{};
          MKLRNN_UNROLL
          for (int i = 0; i < kRows; ++i) store(to + i * apart + j, sums[i], lanes);
        });
  }
  if constexpr (kRows > 1)
    if (rows.size) multiply_thin<kRows / 2>(out, x, y, matrix, rows, columns, accumulate);
}

// How the matrices of a result are cut. Each band of rows packs y again, and each strip reads x again.
struct Tiling {
  i64 bands = 1, strips = 1;

  Tiling(const Stack& out, i64 threads) {
    // Cores are not equally fast, so each takes several tiles where they are large.
    const i64 several = threads == 1 ? 1 : clamp(most(out.rows, out.columns) / (768 * threads), 1, 4);
    const i64 tiles = divide_up(threads * several, out.count);
    const auto rereading = [&](i64 n) { return 2 * n * out.columns + tiles / n * out.rows; };
    for (i64 n = 2; n <= tiles; ++n)
      if (tiles % n == 0 && rereading(n) < rereading(bands)) bands = n;
    strips = tiles / bands;
  }
};

// Details: the inputs that are x, y, z, alpha and beta, or kAbsent; the axes of x, of y and of the result;
// whether z may be overwritten.
inline void product(Request& request) {
  const i64 z_index = request.detail(2), out_axes = request.detail(7);
  const auto number = [&](i64 i, real absent) {
    return i == kAbsent ? absent : *request.reals(i, 0).reals();
  };
  const real alpha = number(request.detail(3), 1), beta = number(request.detail(4), z_index != kAbsent);
  const auto input = [&](i64 i, i64 axes) { return request.reals(i, __builtin_popcountll(axes)); };
  Stack x(input(request.detail(0), request.detail(5)), request.detail(5));
  Stack y(input(request.detail(1), request.detail(6)), request.detail(6));
  // Whether a NaN outlives an alpha of 0 depends on the Op.
  require(x.count == y.count && x.columns == y.rows && alpha != 0);

  npy_intp shape[3];
  int rank = 0;
  for (const auto& [axis, size] :
       {std::pair{Stack::kBatch, x.count}, {Stack::kRows, x.rows}, {Stack::kColumns, y.columns}})
    if (out_axes & axis) shape[rank++] = size;
  Tensor start = {};
  bool in_place = false;
  if (z_index != kAbsent) {
    start = input(z_index, out_axes);
    require(PyArray_CompareLists(start.shape(), shape, rank));
    const Stack z(start, out_axes);
    const bool like_new = z.columns == 1 ? z.by_columns() : z.by_rows();
    in_place = request.detail(8) && request.can_write(start) && (like_new || z.by_columns());
    if (!in_place && !like_new && beta != 0) start = request.copy(start);
  }
  const Tensor result =
      in_place ? request.output(0, start) : request.output(0, rank, shape, request.detail(8));
  Stack out(result, out_axes), z(beta != 0 ? start : result, out_axes);
  if (!out.volume()) return;

  // The engine writes rows, and a long one is better than many of one number.
  if (!out.by_rows() || (out.columns == 1 && out.rows > 1)) {
    std::swap(x, y);
    for (Stack* stack : {&x, &y, &z, &out}) *stack = stack->transposed();
  }
  for (Stack* stack : {&x, &y})
    if (!stack->by_rows() && !stack->by_columns()) *stack = stack->scaled(request, 1);
  Stack& smaller = x.volume() < y.volume() ? x : y;
  const bool scales_result = alpha != 1 && beta == 0;
  if (alpha != 1 && !scales_result) smaller = smaller.scaled(request, alpha, !smaller.by_rows());
  const bool thin = y.rows <= 4 || (y.columns <= kLanes && (x.rows >= 4 || y.rows * y.columns <= 64));
  if (thin && !y.by_rows()) y = y.scaled(request, 1);
  if (!x.by_rows() && !y.by_rows()) smaller = smaller.scaled(request, 1);

  const double cost =
      double(out.count) * out.columns * (most(out.rows, kMoveCost) * double(y.rows) + out.rows * kMoveCost);
  const Tiling tiling(out, request.threads(cost));
  const Engine& engine = *request.setting.engine;
  const i64 tiles = tiling.bands * tiling.strips;
  const i64 unit = out.columns >= 8 * tiling.strips * engine.column_unit ? engine.column_unit : kLine;
  request.run_ranges(out.count * tiles, cost, [&](Range range) {
    for (i64 tile = range.first; tile < range.first + range.size; ++tile) {
      const i64 matrix = tiles == 1 ? tile : tile / tiles, own = tile - matrix * tiles;
      const Range band = share(out.rows, own ? own / tiling.strips : 0, tiling.bands);
      const Range columns = share(out.columns, own ? own % tiling.strips : 0, tiling.strips, unit);
      for (i64 part = 0, parts = divide_up(band.size, kTallestTile); columns.size && part < parts; ++part) {
        Range rows = share(band.size, part, parts);
        rows.first += band.first;
        const auto scale = [&](const Stack& from, real factor) {
          for (i64 i = rows.first; i < rows.first + rows.size; ++i)
            scale_row(out.at(matrix, i, columns.first), from.at(matrix, i, columns.first), factor,
                      columns.size);
        };
        if (beta != 0 && (!in_place || beta != 1)) scale(z, beta);
        if (thin) multiply_thin(out, x, y, matrix, rows, columns, beta != 0);
        else multiply_tile(engine, out, x, y, matrix, rows, columns, beta != 0);
        if (scales_result) scale(out, alpha);
      }
    }
  });
}

}  // namespace mklrnn
