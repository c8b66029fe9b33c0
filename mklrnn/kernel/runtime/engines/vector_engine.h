// What the two engines have in common.
#pragma once
#include "engines/deep.h"
#include "engines/engine.h"
#include "memory.h"
#include "real.h"

namespace mklrnn {

template <class Function>
MKLRNN_INLINE void map_vectors(real* values, i64 count, Function function) {
  for (i64 j = 0; j < count; j += kLanes) store(values + j, function(load(values + j)));
}

// Whether a product of this depth, with a matrix of this size, is large enough to gain from fewer bits.
constexpr bool is_worth_rounding(i64 depth, i64 rows, i64 columns) {
  return depth >= 16 && columns >= 16 && rows * columns >= 64 * 64;
}

class VectorEngine : public Engine {
 public:
  void multiply(Span<const Sum> sums, i64 count, bool backwards) const final {
    bool all_plain = true;
    for (const Sum& sum : sums)
      for (const Factor& factor : sum.factors) all_plain &= !factor.matrix->kept && !is_deep(*factor.matrix);
    if (all_plain) return multiply_shallow(sums, count, backwards);
    for (i64 n = 0; n < sums.size; ++n) {
      const Sum& sum = sums[backwards ? sums.size - 1 - n : n];
      for (i64 i = 0; i < sum.factors.size; ++i) {
        const Sum term = {sum.rows, {&sum.factors[i], 1}, sum.accumulate || i > 0};
        const Matrix& matrix = *sum.factors[i].matrix;
        if (matrix.kept)
          matrix.kept->multiply(sum.factors[i].left, sum.rows, count, {matrix.first_column, matrix.columns},
                                term.accumulate, backwards);
        else if (is_deep(matrix)) multiply_deep(term, count);
        else multiply_shallow({&term, 1}, count, backwards);
      }
    }
  }

  void outer(const Sum& sum, i64 count) const final {
    if (count <= kDeep) return outer_shallow(sum, count);
    for (const Factor& factor : sum.factors) {
      const Matrix& whole = *factor.matrix;
      const auto row = [&](i64 i) { return reals(whole.data) + i * whole.row_stride; };
      multiply_in_blocks(row, whole.rows, whole.columns, sum.accumulate, count,
                         [&](Range terms, real* rows, i64 stride) {
                           Matrix piece = whole;
                           piece.data = reinterpret_cast<char*>(rows);
                           piece.row_stride = stride;
                           const Factor part = {factor.left + terms.first, &piece};
                           outer_shallow({sum.rows + terms.first, {&part, 1}, false}, terms.size);
                           return true;
                         });
    }
  }

 protected:
  // As `multiply` and `outer`, with sums in the engine's dtype.
  virtual void multiply_shallow(Span<const Sum> sums, i64 count, bool backwards) const = 0;
  virtual void outer_shallow(const Sum& sum, i64 count) const = 0;

  constexpr VectorEngine(i64 column_unit, MathFunction math) : Engine(sizeof(real), column_unit, math) {}

 private:
  static bool is_deep(const Matrix& matrix) { return matrix.rows > kDeep && !matrix.packed; }

  void multiply_deep(const Sum& sum, i64 count) const {
    const Factor& factor = sum.factors[0];
    const Matrix& whole = *factor.matrix;
    Scratch tables;
    char** const left = reinterpret_cast<char**>(tables.reserve(2 * count * sizeof(char*)));
    char** const out = left + count;
    const auto row = [&](i64 i) { return reals(sum.rows[i]); };
    multiply_in_blocks(row, count, whole.columns, sum.accumulate, whole.rows,
                       [&](Range terms, real* rows, i64 stride) {
                         for (i64 i = 0; i < count; ++i) {
                           left[i] = factor.left[i] + terms.first * sizeof(real);
                           out[i] = reinterpret_cast<char*>(rows + i * stride);
                         }
                         Matrix piece = whole;
                         piece.data += terms.first * whole.row_stride * sizeof(real);
                         piece.rows = terms.size;
                         const Factor part = {left, &piece};
                         const Sum partial = {out, {&part, 1}, false};
                         multiply_shallow({&partial, 1}, count, false);
                         return true;
                       });
  }
};

}  // namespace mklrnn
