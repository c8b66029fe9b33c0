// A packed matrix in any number format, and the product with it.
//
// A format has:
//   Stored               the type of a packed number, which `load` widens to a vector of reals
//   Format(matrix)       what it needs to know of the whole matrix, such as the scales of the columns
//   fits()               whether the matrix is to be held in it; if not, it stays in reals
//   stored(x, column)    a packed number
//   kScaled, scales()    whether the sums of a column are multiplied by a number, and those numbers
//   add_rest(...)        adds the terms that the packed numbers leave out
#pragma once

#include "engines/packing.h"

namespace mklrnn {

// A packed matrix is cut into slabs of at most this many rows, each of which is a run of panels.
constexpr i64 kSlabDepth = 4096 / sizeof(real);
// This many rows of the left side, a slab deep, stay in the second-level cache while the panels pass by.
constexpr i64 kRowBlock = 96;

// Calls body(range) for near-equal parts of `total` things, each of at most `most`, a multiple of `unit`.
template <class Body>
MKLRNN_INLINE void for_parts(i64 total, i64 most, i64 unit, Body body) {
  const i64 parts = divide_up(total, most);
  for (i64 part = 0; part < parts; ++part) body(share(total, part, parts, unit));
}

// out[:count, columns] (+)= left[:count, depth] * panels
template <class Stored>
void multiply_panels(Rows left, Range depth, const Stored* panels, Rows out, Range columns, bool accumulate,
                     i64 count, bool backwards = false) {
  for_parts(count, kRowBlock, kTileRows, [&](Range rows) {
    const Tile all = {.left = left + rows.first,
                      .left_first = depth.first,
                      .right = panels,
                      .out = out + rows.first,
                      .column = columns.first,
                      .columns = columns.size,
                      .depth = depth.size,
                      .accumulate = accumulate,
                      .ahead = nullptr,
                      .ahead_step = 0};
    sweep<Stored>(all, rows.size, backwards);
  });
}

// The engine's own dtype.
struct Plain {
  using Stored = real;
  static constexpr bool kScaled = false;

  Plain() = default;
  explicit Plain(const Matrix&) {}
  bool fits() const { return true; }
  void add_rest(Rows /*left*/, Rows /*out*/, i64 /*count*/, Range /*columns*/) const {}
};

// A matrix of `rows` by `columns` that is packed at `numbers`. Any run of whole panels is a strip of it.
template <class Format>
struct Panels {
  using Stored = typename Format::Stored;

  const Format& format;
  Stored* numbers;
  i64 rows, columns;

  static i64 bytes(const Matrix& matrix) {
    return matrix.rows * round_up(matrix.columns, kLanes) * sizeof(Stored);
  }

  void pack(const Matrix& matrix) const {
    for_parts(rows, kSlabDepth, kTurn, [&](Range slab) {
      if constexpr (sizeof(Stored) == sizeof(real)) pack_block(matrix, slab, {0, columns}, at(slab, 0));
      else convert_slab(matrix, slab);
    });
  }

  // out[:count] (+)= left[:count] * matrix[:, strip]
  void multiply(Rows left, Rows out, i64 count, Range strip, bool accumulate, bool backwards) const {
    for_parts(rows, kSlabDepth, kTurn, [&](Range slab) {
      const bool adds = accumulate || slab.first;
      if constexpr (Format::kScaled) multiply_scaled(left, slab, out, count, strip, adds, backwards);
      else multiply_panels(left, slab, at(slab, strip.first), out, {0, strip.size}, adds, count, backwards);
    });
    format.add_rest(left, out, count, strip);
  }

 private:
  Stored* at(Range slab, i64 column) const {
    return numbers + slab.first * round_up(columns, kLanes) + column * slab.size;
  }

  void convert_slab(const Matrix& matrix, Range slab) const {
    Scratch panel;
    real* const values = reals(panel.reserve(slab.size * kPanel * sizeof(real)));
    for (i64 column = 0; column < columns; column += kPanel) {
      const i64 width = least(kPanel, columns - column), padded = round_up(width, kLanes);
      pack_block(matrix, slab, {column, width}, values);
      Stored* const to = at(slab, column);
      for (i64 k = 0; k < slab.size; ++k)
        for (i64 j = 0; j < padded; ++j)
          to[k * padded + j] = format.stored(values[k * padded + j], column + j);
    }
  }

  // The sums of a few panels at a time go to scratch, and from there to `out` with their columns' scales.
  void multiply_scaled(Rows left, Range slab, Rows out, i64 count, Range strip, bool adds,
                       bool backwards) const {
    constexpr i64 kColumns = 6 * kPanel;
    const i64 parts = divide_up(strip.size, kColumns), stride = padded_stride(kColumns * sizeof(real));
    char *const memory = engine_scratch(kRowBlock * stride), *sums[kRowBlock];
    for (i64 i = 0; i < least(count, kRowBlock); ++i) sums[i] = memory + i * stride;
    for_parts(count, kRowBlock, kTileRows, [&](Range block) {
      for (i64 part = 0; part < parts; ++part) {
        const i64 column = (backwards ? parts - 1 - part : part) * kColumns;
        const i64 width = least(kColumns, strip.size - column);
        multiply_panels(left + block.first, slab, at(slab, strip.first + column), sums, {0, width}, false,
                        block.size, backwards);
        const real* const scales = format.scales() + strip.first + column;
        for (i64 i = 0; i < block.size; ++i) {
          real *const to = reals(out[block.first + i]) + column, *const from = reals(sums[i]);
          for_vectors(
              width, MKLRNN_BODY {
                const Vec scaled = load(from + j, lanes) * load(scales + j, lanes);
                store(to + j, adds ? load(to + j, lanes) + scaled : scaled, lanes);
              });
        }
      }
    });
  }
};

}  // namespace mklrnn
