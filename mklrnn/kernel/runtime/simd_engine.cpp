// The `simd` engine: products by the kernel of tile.h over packed panels, and our own activations.
#include "activations.h"
#include "tile.h"

namespace mklrnn {
namespace {

// A packed matrix is cut into slabs of at most this many rows. A slab is a run of panels, and a panel
// holds kPanel adjacent columns, row after row. The last panel is padded with zeros.
constexpr i64 kSlabDepth = 4096 / sizeof(real);
// This many rows of the left side, a slab deep, stay in the second-level cache while the panels pass by.
constexpr i64 kRowBlock = 96;
// An unpacked matrix is read this many rows at a time: few enough for the hardware to prefetch each.
constexpr i64 kUnpackedDepth = 8;
// A transposed matrix is packed this deep at a time, so that what is written stays in the first-level cache.
constexpr i64 kTransposedDepth = (16 << 10) / (kPanel * sizeof(real));
// An outer product packs this many tokens by this many columns of its right side at a time.
constexpr i64 kOuterDepth = 256, kOuterColumns = 1024 / sizeof(real);

// Panels of the `depth` rows that start at row_at(k). Several rows go at once, so that the stores run on.
template <class RowAt>
MKLRNN_INLINE void pack_rows(real* panels, i64 depth, i64 columns, RowAt row_at) {
  constexpr i64 kRun = 8;
  const i64 whole = columns / kPanel * kPanel, rest = columns - whole;
  for (i64 first = 0; first < depth; first += kRun) {
    const i64 count = least(kRun, depth - first);
    const real* rows[kRun];
    for (i64 k = 0; k < count; ++k) rows[k] = row_at(first + k);
    real* to = panels + first * kPanel;
    for (i64 j = 0; j < whole; j += kPanel, to += depth * kPanel)
      for (i64 k = 0; k < count; ++k)
#pragma GCC unroll 4
        for (int v = 0; v < kPanel; v += kLanes) store(to + k * kPanel + v, load(rows[k] + j + v));
    for (i64 k = 0; rest && k < count; ++k)
      for (int v = 0; v < kPanel; v += kLanes)
        store(to + k * kPanel + v, v < rest ? load(rows[k] + whole + v, least(rest - v, kLanes)) : Vec{});
  }
}

constexpr i64 kSquare = 4;

// From four rows `stride` apart into four rows of a panel, by interleaving twice.
MKLRNN_INLINE void transpose_square(const real* from, i64 stride, real* to) {
  typedef real Quad __attribute__((vector_size(kSquare * sizeof(real)), aligned(sizeof(real)), may_alias));
  const auto row = [=](int i) -> Quad { return *reinterpret_cast<const Quad*>(from + i * stride); };
  const auto low = [](Quad a, Quad b) { return Quad{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Quad a, Quad b) { return Quad{a[2], b[2], a[3], b[3]}; };
  const Quad a = low(row(0), row(2)), b = low(row(1), row(3)), c = high(row(0), row(2)),
             d = high(row(1), row(3));
  const auto put = [=](int i, Quad column) { *reinterpret_cast<Quad*>(to + i * kPanel) = column; };
  put(0, low(a, b)), put(1, high(a, b)), put(2, low(c, d)), put(3, high(c, d));
}

void pack_slab(const Matrix& matrix, Range slab, Range columns, real* panels) {
  const real* const corner =
      reals(matrix.data) + slab.first * matrix.row_stride + columns.first * matrix.column_stride;
  if (matrix.column_stride == 1)
    return pack_rows(panels, slab.size, columns.size, [&](i64 k) { return corner + k * matrix.row_stride; });
  const i64 stride = matrix.column_stride;
  for (i64 j = 0; j < columns.size; j += kPanel, panels += slab.size * kPanel) {
    const i64 width = least(kPanel, columns.size - j), squared = width / kSquare * kSquare;
    const i64 depth = slab.size / kSquare * kSquare;
    const real* const from = corner + j * stride;
    if (width < kPanel) __builtin_memset(panels, 0, slab.size * kPanel * sizeof(real));
    for (i64 first = 0; first < depth; first += kTransposedDepth)
      for (i64 i = 0; i < squared; i += kSquare)
        for (i64 k = first; k < least(first + kTransposedDepth, depth); k += kSquare)
          transpose_square(from + i * stride + k, stride, panels + k * kPanel + i);
    for (i64 i = 0; i < width; ++i)
      for (i64 k = i < squared ? depth : 0; k < slab.size; ++k) panels[k * kPanel + i] = from[i * stride + k];
  }
}

// All the columns of `tile`, for `count` rows: panel by panel, and within a panel tile by tile.
MKLRNN_INLINE void sweep(Tile tile, i64 count, bool backwards) {
  const i64 tiles = divide_up(count, kTileRows), fewest = count / tiles, taller = count % tiles;
  const i64 width = widest_tile(count) * kLanes, groups = divide_up(tile.columns, width);
  const i64 group_step = width / kPanel * tile.panel_step, column = tile.column, columns = tile.columns;
  const Rows left = tile.left, out = tile.out;
  const real* const right = tile.right;
  tile.ahead_step = kPanel * sizeof(real) / tiles;
  for (i64 n = 0; n < groups; ++n) {
    const i64 group = backwards ? groups - 1 - n : n;
    tile.right = right + group * group_step;
    tile.column = column + group * width;
    tile.columns = least(width, columns - group * width);
    tile.ahead = reinterpret_cast<const char*>(tile.right + (backwards && group ? -group_step : group_step));
    const i64 vectors = divide_up(tile.columns, kLanes);
    for (i64 t = 0, row = 0; t < tiles; ++t) {
      const i64 rows = fewest + (t < taller);
      tile.left = left + row, tile.out = out + row;
      kTileKernels.of[rows][vectors](tile);
      row += rows, tile.ahead += tile.depth * tile.ahead_step;
    }
  }
}

MKLRNN_INLINE Tile over_panels(Rows left, Range slab, const real* panels, Rows out, Range columns,
                               bool accumulate) {
  return {left,         slab.first, 1,          panels,  kPanel, slab.size * kPanel, out, columns.first,
          columns.size, slab.size,  accumulate, nullptr, 0};
}

void multiply_packed(const Factor& factor, Rows out, i64 count, bool accumulate, bool backwards) {
  const Matrix& matrix = *factor.matrix;
  const i64 slabs = divide_up(matrix.rows, kSlabDepth), blocks = divide_up(count, kRowBlock);
  for (i64 s = 0; s < slabs; ++s) {
    const Range slab = share(matrix.rows, s, slabs);
    const real* const panels = reals(matrix.packed) + slab.first * round_up(matrix.columns, kPanel);
    for (i64 b = 0; b < blocks; ++b) {
      const Range rows = share(count, b, blocks, kTileRows);
      sweep(over_panels(factor.left + rows.first, slab, panels, out + rows.first, {0, matrix.columns},
                        accumulate || s),
            rows.size, backwards);
    }
  }
}

void multiply_row_major(const Factor& factor, Rows out, i64 count, bool accumulate) {
  const Matrix& matrix = *factor.matrix;
  const i64 whole = matrix.columns / kLanes * kLanes;
  const Range tail = {whole, matrix.columns - whole};
  alignas(kVectorBytes) real tail_panel[kUnpackedDepth * kPanel];
  for (i64 k = 0; k < matrix.rows; k += kUnpackedDepth) {
    const Range slab = {k, least(kUnpackedDepth, matrix.rows - k)};
    Tile tile = over_panels(factor.left, slab, reals(matrix.data) + k * matrix.row_stride, out, {0, whole},
                            accumulate || k);
    tile.right_step = matrix.row_stride, tile.panel_step = kPanel;
    sweep(tile, count, false);
    if (tail.size) {  // which the kernel would read past
      pack_slab(matrix, slab, tail, tail_panel);
      sweep(over_panels(factor.left, slab, tail_panel, out, tail, accumulate || k), count, false);
    }
  }
}

void multiply_column_major(const Factor& factor, Rows out, i64 count, bool accumulate) {
  constexpr int kColumns = 4;
  const Matrix& matrix = *factor.matrix;
  for (i64 first = 0; first < matrix.columns; first += kColumns) {
    const real* columns[kColumns];
    for (int c = 0; c < kColumns; ++c)
      columns[c] = reals(matrix.data) + least(first + c, matrix.columns - 1) * matrix.column_stride;
    for (i64 r = 0; r < count; ++r) {
      const real* const left = reals(factor.left[r]);
      Vec sums[kColumns] = {};
      for_vectors(
          matrix.rows, MKLRNN_BODY {
#pragma GCC unroll 4
            for (int c = 0; c < kColumns; ++c) sums[c] += load(left + j, lanes) * load(columns[c] + j, lanes);
          });
      real* const to = reals(out[r]) + first;
#pragma GCC unroll 4
      for (int c = 0; c < kColumns; ++c)
        if (first + c < matrix.columns) to[c] = (accumulate ? to[c] : 0) + total(sums[c]);
    }
  }
}

// matrix[:, columns] (+)= left[tokens]' * panels
void add_outer(const Factor& factor, Range tokens, const real* panels, Range columns, bool accumulate) {
  const Matrix& matrix = *factor.matrix;
  constexpr i64 kStep = round_up(kTileRows, kLanes);
  alignas(kVectorBytes) real gathered[kOuterDepth * kStep];
  char *left[kTileRows], *out[kTileRows];
  for (i64 i = 0; i < kTileRows; ++i) left[i] = reinterpret_cast<char*>(gathered + i);
  Tile tile = over_panels(left, {0, tokens.size}, panels, out, columns, accumulate);
  tile.left_step = kStep;

  const i64 tiles = divide_up(matrix.rows, kTileRows);
  for (i64 t = 0; t < tiles; ++t) {
    const Range rows = share(matrix.rows, t, tiles);
    const bool inside = rows.first + kStep <= matrix.rows;
    for (i64 k = 0; k < tokens.size; ++k) {
      const real* const from = reals(factor.left[tokens.first + k]) + rows.first;
      if (inside) __builtin_memcpy(gathered + k * kStep, from, kStep * sizeof(real));
      else for_vectors(rows.size, MKLRNN_BODY { store(gathered + k * kStep + j, load(from + j, lanes)); });
    }
    for (i64 i = 0; i < rows.size; ++i)
      out[i] = matrix.data + (rows.first + i) * matrix.row_stride * sizeof(real);
    sweep(tile, rows.size, false);
  }
}

class SimdEngine final : public VectorEngine {
 public:
  constexpr SimdEngine() : VectorEngine(kPanel, compute_math) {}

  i64 packed_bytes(const Matrix& matrix) const override {
    // Packing costs about as much as four passes over the matrix where it lies.
    const i64 passes = matrix.usage.calls * divide_up(matrix.usage.rows, 3);
    return passes <= 4 ? 0 : matrix.rows * round_up(matrix.columns, kPanel) * sizeof(real);
  }

  void pack(const Matrix& matrix) const override {
    const i64 slabs = divide_up(matrix.rows, kSlabDepth);
    for (i64 s = 0; s < slabs; ++s) {
      const Range slab = share(matrix.rows, s, slabs);
      pack_slab(matrix, slab, {0, matrix.columns},
                reals(matrix.packed) + slab.first * round_up(matrix.columns, kPanel));
    }
  }

  void multiply(Span<const Sum> sums, i64 count, bool backwards) const override {
    for (i64 n = 0; n < sums.size; ++n) {
      const Sum& sum = sums[backwards ? sums.size - 1 - n : n];
      bool accumulate = sum.accumulate;
      for (const Factor& factor : sum.factors) {
        if (factor.matrix->packed) multiply_packed(factor, sum.rows, count, accumulate, backwards);
        else if (factor.matrix->column_stride == 1) multiply_row_major(factor, sum.rows, count, accumulate);
        else multiply_column_major(factor, sum.rows, count, accumulate);
        accumulate = true;
      }
    }
  }

  void outer(const Sum& sum, i64 count) const override {
    const i64 width = sum.factors[0].matrix->columns;
    const i64 slabs = divide_up(count, kOuterDepth), strips = divide_up(width, kOuterColumns);
    real* const panels = reals(scratch(least(count, kOuterDepth) * kOuterColumns * sizeof(real)));
    for (i64 n = 0; n < strips; ++n) {
      const Range columns = share(width, n, strips, kPanel);
      for (i64 s = 0; s < slabs; ++s) {
        const Range tokens = share(count, s, slabs);
        pack_rows(panels, tokens.size, columns.size,
                  [&](i64 k) { return reals(sum.rows[tokens.first + k]) + columns.first; });
        for (const Factor& factor : sum.factors)
          add_outer(factor, tokens, panels, columns, sum.accumulate || s);
      }
    }
  }
};

constexpr SimdEngine kEngine;

}  // namespace

MKLRNN_EXPORT const Engine* mklrnn_engine() { return &kEngine; }

}  // namespace mklrnn
