// The `simd` engine: products by the kernel of tile.h over packed panels, and our own activations.
#pragma once

#include "engines/in_place.h"
#include "engines/panels.h"
#include "functions.h"

namespace mklrnn {
namespace {

// A right side that is used once is packed a block at a time, which stays in the second-level cache.
constexpr i64 kBlockDepth = 256, kBlockColumns = round_up(768 / sizeof(real), kPanel);
// The left side of an outer product is transposed this many columns at a time.
constexpr i64 kTransposedColumns = 128;

void compute_math(Math function, void* data, i64 count) {
  real* const values = static_cast<real*>(data);
  switch (function) {
    case Math::sigmoid: return map_vectors(values, count, [](Vec x) { return sigmoid_of(x); });
    case Math::tanh: return map_vectors(values, count, [](Vec x) { return tanh_of(x); });
    case Math::exp: return map_vectors(values, count, [](Vec x) { return exp_of(x); });
  }
}

class SimdEngine : public VectorEngine {
 public:
  constexpr SimdEngine() : VectorEngine(kPanel, compute_math) {}

  i64 packed_bytes(const Matrix& matrix) const override {
    // A few rows read a copy faster than the matrix itself, but not much faster if it is out of the cache.
    const i64 bytes = Panels<Plain>::bytes(matrix);
    const Usage usage = matrix.usage;
    if (usage.rows <= kInPlaceRows && usage.calls <= (bytes <= kCacheBytes ? 6 : 16)) return 0;
    return matrix.rows > kDeep ? 0 : bytes;
  }

  void pack(const Matrix& matrix) const override { panels_of(matrix).pack(matrix); }

  void multiply_shallow(Span<const Sum> sums, i64 count, bool backwards) const override {
    for (i64 n = 0; n < sums.size; ++n) {
      const Sum& sum = sums[backwards ? sums.size - 1 - n : n];
      bool accumulate = sum.accumulate;
      for (const Factor& factor : sum.factors) {
        if (factor.matrix->packed) multiply_packed(factor, sum.rows, count, accumulate, backwards);
        else if (count <= 2 * kInPlaceRows) multiply_in_place(factor, sum.rows, count, accumulate);
        else multiply_by_blocks(factor, sum.rows, count, accumulate);
        accumulate = true;
      }
    }
  }

  // The left sides are transposed, which makes this a product like any other.
  void outer_shallow(const Sum& sum, i64 count) const override {
    const i64 depth = least(count, kBlockDepth), stride = padded_stride(depth * sizeof(real));
    i64 height = 0;
    for (const Factor& factor : sum.factors) height += factor.matrix->rows;
    real* panels;
    char *transposed, **left, **out;
    const auto lay_out = [&](Arena arena) {
      panels = arena.take<real>(depth * kBlockColumns);
      transposed = arena.take(height, stride);
      left = arena.take<char*>(height);
      out = arena.take<char*>(height);
      return arena.used();
    };
    lay_out(Arena(engine_scratch(lay_out(Arena()))));

    for_parts(count, kBlockDepth, kTurn, [&](Range tokens) {
      i64 row = 0;
      for (const Factor& factor : sum.factors) {
        const Matrix& matrix = *factor.matrix;
        for (i64 i = 0; i < matrix.rows; ++i) {
          left[row + i] = transposed + (row + i) * stride;
          out[row + i] = matrix.data + i * matrix.row_stride * sizeof(real);
        }
        for_parts(matrix.rows, kTransposedColumns, kSquare, [&](Range rows) {
          transpose(reals(left[row + rows.first]), stride / sizeof(real), tokens.size, rows.size,
                    [&](i64 k) { return reals(factor.left[tokens.first + k]) + rows.first; });
        });
        row += matrix.rows;
      }
      for_parts(sum.factors[0].matrix->columns, kBlockColumns, kPanel, [&](Range columns) {
        pack_rows(panels, tokens.size, columns.size,
                  [&](i64 k) { return reals(sum.rows[tokens.first + k]) + columns.first; });
        multiply_panels(left, {0, tokens.size}, panels, out, columns, sum.accumulate || tokens.first, height);
      });
    });
  }

 protected:
  virtual void multiply_packed(const Factor& factor, Rows out, i64 count, bool accumulate,
                               bool backwards) const {
    panels_of(*factor.matrix)
        .multiply(factor.left, out, count, {0, factor.matrix->columns}, accumulate, backwards);
  }

 private:
  static constexpr Plain kPlain = {};

  static Panels<Plain> panels_of(const Matrix& matrix) {
    return {kPlain, reals(matrix.packed), matrix.rows, matrix.columns};
  }

  static void multiply_in_place(const Factor& factor, Rows out, i64 count, bool accumulate) {
    for (i64 r = 0; !accumulate && r < count; ++r)
      __builtin_memset(out[r], 0, factor.matrix->columns * sizeof(real));
    for_parts(count, kInPlaceRows, 1, [&](Range rows) {
      add_in_place({factor.left + rows.first, factor.matrix}, out + rows.first, rows.size);
    });
  }

  static void multiply_by_blocks(const Factor& factor, Rows out, i64 count, bool accumulate) {
    const Matrix& matrix = *factor.matrix;
    real* const panels =
        reals(engine_scratch(least(matrix.rows, kBlockDepth) * kBlockColumns * sizeof(real)));
    for_parts(matrix.rows, kBlockDepth, kTurn, [&](Range rows) {
      for_parts(matrix.columns, kBlockColumns, kPanel, [&](Range columns) {
        pack_block(matrix, rows, columns, panels);
        multiply_panels(factor.left, rows, panels, out, columns, accumulate || rows.first, count);
      });
    });
  }
};

}  // namespace
}  // namespace mklrnn
