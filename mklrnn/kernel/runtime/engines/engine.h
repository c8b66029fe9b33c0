// The arithmetic that the time loop leaves to an engine. An engine is built for one dtype.
#pragma once

#include "base.h"

namespace mklrnn {

// How the loop will use a matrix: in about so many products, of at most so many rows.
struct Usage {
  i64 calls, rows;
};

// A batch of rows is a table of pointers, since a ragged batch's rows may lie anywhere.
using Rows = char* const*;

// A packed copy of a frozen matrix, which lasts from call to call.
class Kept {
 public:
  virtual ~Kept() = default;
  // out[:count] (+)= left[:count] * matrix[:, strip]
  virtual void multiply(Rows left, Rows out, i64 count, Range strip, bool accumulate,
                        bool backwards) const = 0;
};

// One of the strides, in elements, is 1.
struct Matrix {
  char* data;
  i64 rows, columns, row_stride, column_stride;
  Usage usage;
  char* packed;  // null if the engine reads `data` itself
  // A kept copy stands in for `data`. These columns start at `first_column` of it.
  const Kept* kept = nullptr;
  i64 first_column = 0;
  // In integers, an element stands for itself times a scale of its row and one of its column.
  const float *row_scales = nullptr, *column_scales = nullptr;

  template <class Number>
  const Number& at(i64 row, i64 column) const {
    return reinterpret_cast<const Number*>(data)[row * row_stride + column * column_stride];
  }
};

struct Block;
struct Array;

struct Factor {
  Rows left;
  const Matrix* matrix;
};

// A sum of products of rows with matrices that all have the same number of columns.
struct Sum {
  Rows rows;
  Span<const Factor> factors;
  bool accumulate;
};

class Engine {
 public:
  i64 item_size;
  i64 column_unit;  // a matrix is best cut at multiples of this many columns
  MathFunction math;
  bool keeps_copies = false;  // which can be cut only at multiples of `column_unit`

  // Gives `strip`, which is these `columns` of a block of a call's array, a kept copy if the array is frozen.
  virtual void keep(const Block&, const Array&, Range /*columns*/, Matrix& /*strip*/) const {}

  // The bytes that `pack` needs, or 0 if packing would not pay. A matrix that is used once is never packed.
  virtual i64 packed_bytes(const Matrix& matrix) const = 0;
  virtual void pack(const Matrix& matrix) const = 0;

  // rows (+)= the sum of left * matrix. `backwards` hints to walk the weights from their end, which the
  // previous call left in the cache; it does not change the result.
  virtual void multiply(Span<const Sum> sums, i64 count, bool backwards) const = 0;

  // For each factor, matrix (+)= left' * rows. The matrices are in row-major order.
  virtual void outer(const Sum& sum, i64 count) const = 0;

 protected:
  constexpr Engine(i64 item_size, i64 column_unit, MathFunction math)
      : item_size(item_size), column_unit(column_unit), math(math) {}
  ~Engine() = default;
};

}  // namespace mklrnn
