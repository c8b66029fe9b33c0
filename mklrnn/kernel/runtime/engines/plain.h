// A number format says how a matrix is packed, and how a tile multiplies by it. This one is the engine's own
// dtype. The others derive from it, and replace what differs.
#pragma once

#include "engines/engine.h"
#include "real.h"

namespace mklrnn {

// The sums of a tile stay in registers, beside one row of its panel and one number of the left side.
// 6 rows by 4 vectors fit 32 registers, and 4 by 3 fit 16; without FMA a product needs one more.
#if defined(__aarch64__)
constexpr int kPanelVectors = 4;
#elif defined(__FMA__)
constexpr int kPanelVectors = kVectorBytes == 64 ? 4 : 3;
#else
constexpr int kPanelVectors = kVectorBytes == 64 ? 4 : 2;
#endif
constexpr int kTileSums = kPanelVectors == 4 ? 24 : 12;
constexpr int kPanel = kPanelVectors * kLanes;  // columns

// What turns the sums of a product into its values. Each starts at the first row or column of that product.
struct Scales {
  const real *rows, *columns;
  const int* starts;  // of the sums of each column
};

struct Plain {
  using Given = real;   // a number of a frozen matrix
  using Stored = real;  // a packed number
  using Left = real;    // what a tile takes of a row of the left side at a time
  using Sums = Vec;

  // So many adjacent rows of a matrix are packed as one, with the numbers of a column side by side. A tile
  // takes such a row in `kPasses`, each with a `Left` of its own.
  static constexpr int kTerms = 1, kPasses = 1;
  static constexpr int kTileRows = kTileSums / kPanelVectors;
  // A matrix is cut into slabs of at most so many rows, at multiples of the unit.
  static constexpr i64 kSlabDepth = 4096 / sizeof(real), kSlabUnit = 4;
  // Whether the left side goes through `convert`, and which members of `Scales` apply.
  static constexpr bool kConverts = false, kScalesRows = false, kScalesColumns = false, kHasStarts = false;

  static MKLRNN_INLINE Vec right(const Stored* numbers, int /*pass*/) { return load(numbers); }
  static MKLRNN_INLINE void add(Sums& sums, Left left, Vec right) { add_product(sums, splat(left), right); }

  // Writes a row of the left side as `Left`s, padded with zeros to whole vectors, and returns its scale.
  // `weights` are the scales of the matrix's rows.
  static real convert(const real* row, i64 depth, const real* weights, Left* to) = delete;

  // The rest is what it knows of one matrix.
  Plain() = default;
  explicit Plain(const Matrix&) {}

  // If not, the matrix stays in reals.
  bool fits() const { return true; }
  template <class Number>
  Number stored(Number given, i64 /*column*/) const {
    return given;
  }
  const real* row_scales(Range /*slab*/) const { return nullptr; }
  Scales scales(i64 /*slab number*/, i64 /*column*/) const { return {}; }
  // Adds the terms that the packed numbers leave out.
  void add_rest(Rows /*left*/, Rows /*out*/, i64 /*count*/, Range /*columns*/) const {}
};

// Calls body(range) for near-equal parts of `total` things, each of at most `limit`, a multiple of `unit`.
template <class Body>
MKLRNN_INLINE void for_parts(i64 total, i64 limit, i64 unit, Body body) {
  const i64 parts = divide_up(total, limit);
  for (i64 part = 0; part < parts; ++part) body(share(total, part, parts, unit));
}

// Calls body(number, rows) for each slab of a matrix of so many rows.
template <class Format, class Body>
MKLRNN_INLINE void for_slabs(i64 rows, Body body) {
  i64 number = 0;
  for_parts(rows, Format::kSlabDepth, Format::kSlabUnit, [&](Range slab) { body(number++, slab); });
}

}  // namespace mklrnn
