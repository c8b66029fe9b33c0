// The product of two whole arrays, or of two batches of them, on an engine and among threads.
#pragma once

#include "engines/cut.h"
#include "engines/engine.h"
#include "real.h"

namespace mklrnn {

// A batch of matrices. Strides are in elements.
struct MatrixBatch {
  real* data;
  i64 count, rows, columns, step, row_stride, column_stride;

  static MatrixBatch in_c_order(real* data, i64 count, i64 rows, i64 columns) {
    return {data, count, rows, columns, rows * columns, columns, 1};
  }

  bool by_rows() const {
    return (columns <= 1 || column_stride == 1) && (rows <= 1 || row_stride >= columns);
  }
  bool by_columns() const { return transposed().by_rows(); }
  double volume() const { return double(count) * rows * columns; }
  real* at(i64 matrix, i64 row, i64 column) const {
    return data + matrix * step + row * row_stride + column * column_stride;
  }
  MatrixBatch transposed() const { return {data, count, columns, rows, step, column_stride, row_stride}; }

  // A part of one matrix.
  MatrixBatch block(i64 matrix, Range own_rows, Range own_columns) const {
    return {at(matrix, own_rows.first, own_columns.first),
            1,
            own_rows.size,
            own_columns.size,
            0,
            row_stride,
            column_stride};
  }

  // The first matrix, for an engine. A single column is best read as such.
  Matrix matrix() const {
    const bool across = by_rows() && (columns > 1 || rows == 1 || row_stride != 1);
    Matrix result = {};
    result.data = reinterpret_cast<char*>(data);
    result.rows = rows;
    result.columns = columns;
    result.row_stride = across ? max(row_stride, columns) : 1;
    result.column_stride = across ? 1 : max(column_stride, rows);
    result.usage = {1, 1};
    return result;
  }

  void list_rows(char** table) const {
    for (i64 i = 0; i < rows; ++i) table[i] = reinterpret_cast<char*>(at(0, i, 0));
  }
};

// Tables of rows, and the transposed left side of an outer product, have at most so many rows.
constexpr i64 kTallestBlock = 2048;

// out (+)= x y, for single matrices. Out lies by rows, and x does or else y does.
inline void multiply_block(const Engine& engine, const MatrixBatch& out, const MatrixBatch& x,
                           const MatrixBatch& y, bool accumulate) {
  char *left[kTallestBlock], *right[kTallestBlock];
  if (x.by_rows()) {
    const Matrix weights = y.matrix();
    const Factor factor = {left, &weights};
    const Sum sum = {right, {&factor, 1}, accumulate};
    x.list_rows(left);
    out.list_rows(right);
    return engine.multiply({&sum, 1}, out.rows, false);
  }
  Matrix sums = out.matrix();
  sums.row_stride = max(out.row_stride, out.columns);
  sums.column_stride = 1;
  const Factor factor = {left, &sums};
  for (i64 part = 0, parts = divide_up(y.rows, kTallestBlock); part < parts; ++part) {
    const Range depth = share(y.rows, part, parts);
    x.transposed().block(0, depth, {0, x.rows}).list_rows(left);
    y.block(0, depth, {0, y.columns}).list_rows(right);
    engine.outer({right, {&factor, 1}, accumulate || part}, depth.size);
  }
}

// The parts of a result that threads take. Each band of rows packs y again, and each strip of columns reads x
// again.
class Blocks {
 public:
  Blocks(const MatrixBatch& out, i64 threads, i64 column_unit) : out_(out) {
    // Cores are not equally fast, so each takes several blocks where they are large.
    const i64 several = threads == 1 ? 1 : clamp(max(out.rows, out.columns) / (768 * threads), 1, 4);
    const i64 parts = divide_up(threads * several, out.count);
    cut_ = cut_product(parts, {parts, parts}, {out.rows, 2 * out.columns});
    unit_ = out.columns >= 8 * cut_.columns * column_unit ? column_unit : kLine;
  }

  i64 count() const { return out_.count * cut_.parts(); }

  // Calls body(matrix, rows, columns) for some of the blocks.
  template <class Body>
  void visit(Range blocks, Body body) const {
    for (const i64 n : blocks) {
      const i64 matrix = cut_.parts() == 1 ? n : n / cut_.parts(), own = n - matrix * cut_.parts();
      const Range band = share(out_.rows, own ? own / cut_.columns : 0, cut_.rows);
      const Range columns = share(out_.columns, own ? own % cut_.columns : 0, cut_.columns, unit_);
      for (i64 part = 0, parts = divide_up(band.size, kTallestBlock); columns.size && part < parts; ++part) {
        const Range rows = share(band.size, part, parts);
        body(matrix, Range{band.first + rows.first, rows.size}, columns);
      }
    }
  }

 private:
  const MatrixBatch& out_;
  Cut cut_;
  i64 unit_;
};

}  // namespace mklrnn
