// The `simd` engine: products by the kernel of tile.h over packed panels, and our own activations.
#pragma once

#include "engines/in_place.h"
#include "engines/panels.h"
#include "functions.h"

namespace mklrnn {
namespace {

// A right side that is used once is packed a block at a time, which stays in the second-level cache.
constexpr i64 kBlockColumns = round_up(768 / sizeof(real), kPanel);

void compute_math(Math function, void* data, i64 count) {
  real* const values = static_cast<real*>(data);
  switch (function) {
    case Math::sigmoid: return map_vectors(values, count, [](Vec x) { return sigmoid_of(x); });
    case Math::tanh: return map_vectors(values, count, [](Vec x) { return tanh_of(x); });
    case Math::exp: return map_vectors(values, count, [](Vec x) { return exp_of(x); });
  }
}

// Large products round their operands to `Format`, which must take reals as they come.
template <class Format>
class SimdEngine : public VectorEngine {
 public:
  constexpr SimdEngine() : VectorEngine(kPanel, compute_math) {}

  i64 packed_bytes(const Matrix& matrix) const override {
    // A few rows read a copy faster than the matrix itself, but not much faster if it is out of the cache.
    const i64 bytes = in_format(matrix, [&](auto format) { return Panels<decltype(format)>::bytes(matrix); });
    const Usage usage = matrix.usage;
    if (usage.rows <= kInPlaceRows && usage.calls <= (bytes <= kCacheBytes ? 6 : 16)) return 0;
    return matrix.rows > kDeep ? 0 : bytes;
  }

  void pack(const Matrix& matrix) const override {
    in_format(matrix, [&](auto format) { panels_of(matrix, format).pack(matrix); });
  }

  void multiply_shallow(Span<const Sum> sums, i64 count, bool backwards) const override {
    for (i64 n = 0; n < sums.size; ++n) {
      const Sum& sum = sums[backwards ? sums.size - 1 - n : n];
      bool accumulate = sum.accumulate;
      for (const Factor& factor : sum.factors) {
        const Matrix& matrix = *factor.matrix;
        in_format(matrix, [&](auto format) {
          if (matrix.packed)
            panels_of(matrix, format)
                .multiply(factor.left, sum.rows, count, {0, matrix.columns}, accumulate, backwards);
          else if (count <= 2 * kInPlaceRows) multiply_in_place(factor, sum.rows, count, accumulate);
          else multiply_by_blocks<decltype(format)>(factor, sum.rows, count, accumulate);
        });
        accumulate = true;
      }
    }
  }

  void outer_shallow(const Sum& sum, i64 count) const override {
    i64 height = 0;
    for (const Factor& factor : sum.factors) height += factor.matrix->rows;
    if (is_worth_rounding(count, height, sum.factors[0].matrix->columns))
      outer_in<Format>(sum, count, height);
    else outer_in<Plain>(sum, count, height);
  }

 private:
  template <class Body>
  static MKLRNN_INLINE auto in_format(const Matrix& matrix, Body body) {
    if constexpr (!std::is_same_v<Format, Plain>)
      if (is_worth_rounding(matrix.rows, matrix.rows, matrix.columns)) return body(Format{});
    return body(Plain{});
  }

  template <class Own>
  static Panels<Own> panels_of(const Matrix& matrix, const Own& format) {
    return {format, reinterpret_cast<typename Own::Stored*>(matrix.packed), matrix.rows, matrix.columns};
  }

  static void multiply_in_place(const Factor& factor, Rows out, i64 count, bool accumulate) {
    for (i64 r = 0; !accumulate && r < count; ++r)
      __builtin_memset(out[r], 0, factor.matrix->columns * sizeof(real));
    for_parts(count, kInPlaceRows, 1, [&](Range rows) {
      add_in_place({factor.left + rows.first, factor.matrix}, out + rows.first, rows.size);
    });
  }

  template <class Own>
  static void multiply_by_blocks(const Factor& factor, Rows out, i64 count, bool accumulate) {
    const Matrix& matrix = *factor.matrix;
    real* const panels =
        reals(thread_scratch().reserve(min(matrix.rows, kBlockDepth) * kBlockColumns * sizeof(real)));
    for_parts(matrix.rows, kBlockDepth * Own::kTerms, Own::kSlabUnit, [&](Range rows) {
      const LeftSide<Own> left(factor.left, count, rows);
      for_parts(matrix.columns, kBlockColumns, kPanel, [&](Range columns) {
        pack_block<Own>(matrix, rows, columns, panels);
        left.multiply(panels, out, columns, accumulate || rows.first);
      });
    });
  }

  // The left sides, of `height` columns in all, are transposed, which makes this a product like any other.
  template <class Own>
  static void outer_in(const Sum& sum, i64 count, i64 height) {
    const i64 depth = min(divide_up(count, Own::kTerms), kBlockDepth),
              stride = padded_stride(depth * sizeof(real));
    real* panels;
    char *transposed, **left, **out;
    measure_and_place(thread_scratch(), [&](Arena& arena) {
      panels = arena.take<real>(depth * kBlockColumns);
      transposed = arena.take(height, stride);
      left = arena.take<char*>(height);
      out = arena.take<char*>(height);
    });

    for_parts(count, kBlockDepth * Own::kTerms, Own::kSlabUnit, [&](Range tokens) {
      i64 row = 0;
      for (const Factor& factor : sum.factors) {
        const Matrix& matrix = *factor.matrix;
        for (i64 i = 0; i < matrix.rows; ++i) {
          left[row + i] = transposed + (row + i) * stride;
          out[row + i] = matrix.data + i * matrix.row_stride * sizeof(real);
        }
        for_parts(matrix.rows, kTransposedColumns, kSquare, [&](Range rows) {
          transpose_terms<Own>(reals(left[row + rows.first]), stride / sizeof(real), tokens.size, rows.size,
                               [&](i64 k) { return reals(factor.left[tokens.first + k]) + rows.first; });
        });
        row += matrix.rows;
      }
      const LeftSide<Own> left_side(left, height, tokens.size);
      for_parts(sum.factors[0].matrix->columns, kBlockColumns, kPanel, [&](Range columns) {
        pack_rows<Own>(panels, tokens.size, columns.size,
                       [&](i64 k) { return reals(sum.rows[tokens.first + k]) + columns.first; });
        left_side.multiply(panels, out, columns, sum.accumulate || tokens.first);
      });
    });
  }
};

// A frozen matrix in panels. One copy of a block serves all its strips.
template <class Format>
class KeptPanels final : public Kept {
 public:
  static constexpr bool kHoldsOneStrip = false;

  static Kept* of(const Matrix& matrix) {
    Format format(matrix);
    if constexpr (std::is_same_v<typename Format::Given, real>)
      if (!format.fits()) return KeptPanels<Plain>::of(matrix);
    return new KeptPanels(matrix, static_cast<Format&&>(format));
  }

  void multiply(Rows left, Rows out, i64 count, Range strip, bool accumulate, bool backwards) const override {
    // Most sequences start from a state of zeros.
    if (count == 1 && is_finite_ && all_of(reals(left[0]), panels_.rows, [](real x) { return x == 0; })) {
      if (!accumulate) __builtin_memset(out[0], 0, strip.size * sizeof(real));
      return;
    }
    panels_.multiply(left, out, count, strip, accumulate, backwards);
  }

 private:
  template <class Test>
  static bool all_of(const real* numbers, i64 count, Test test) {
    while (count && test(numbers[count - 1])) --count;
    return !count;
  }

  KeptPanels(const Matrix& matrix, Format&& format)
      : format_(static_cast<Format&&>(format)), panels_{format_, nullptr, matrix.rows, matrix.columns} {
    char* const memory = memory_.reserve(spread_over_cache(panels_.bytes(matrix)));
    panels_.numbers = reinterpret_cast<typename Format::Stored*>(memory);
    panels_.pack_given(matrix);
    if constexpr (std::is_same_v<Format, Plain>)
      is_finite_ =
          all_of(panels_.numbers, panels_.bytes(matrix) / sizeof(real), [](real x) { return x - x == 0; });
  }

  const Format format_;
  Scratch memory_;
  Panels<Format> panels_;
  bool is_finite_ = false;
};

// The names that engine.cpp and frozen.cpp know an engine by.
template <class Format>
using EngineIn = SimdEngine<Format>;
template <class Format>
using KeptIn = KeptPanels<Format>;

}  // namespace
}  // namespace mklrnn
