// Products in integers from -127 to 127. A matrix comes with its scales. Each row of the left side gets one
// as it is converted, for each slab, so it depends on no other row.
#pragma once

#include <type_traits>
#include <vector>

#include "engines/instructions.h"
#include "engines/plain.h"

namespace mklrnn {

// Writes row * weights as integers plus `kOffset`, and returns what 1 stands for. That is NaN if a number is
// not finite.
template <int kOffset, class Integer>
MKLRNN_INLINE real quantise(const real* row, i64 depth, const real* weights, Integer* to) {
  const auto larger = [](auto a, auto b) { return a > b ? a : b; };
  Ints sizes = {};  // as integers, floats keep their order, and a NaN is the largest
  for_vectors(
      depth, MKLRNN_BODY {
        sizes = larger(sizes, (Ints)(load(row + j, lanes) * load(weights + j, lanes)) & 0x7fffffff);
      });
  const int bits = reduce_lanes(sizes, larger);
  real size;
  __builtin_memcpy(&size, &bits, sizeof size);
  const auto write = [&](real boost) __attribute__((always_inline)) {
    constexpr real kRounder = 0x1.8p23 + kOffset;  // adding it leaves the nearest integer in the lowest bits
    const real factor = 127 / (size * boost);
    for_vectors(
        depth, MKLRNN_BODY {
          const Vec rounded = load(row + j, lanes) * load(weights + j, lanes) * boost * factor + kRounder;
          store(to + j, lowest_bits<Integer>((Ints)rounded), Whole<kLanes>{});
        });
  };
  // For a tiny row the factor would overflow. For one of zeros it does, but then the integers do not count.
  if (size < 0x1p-120f) write(0x1p64f);
  else write(1);
  return bits >= 0x7f800000 ? __builtin_nanf("") : size * (1.0f / 127);
}

// `vpdpbusd` takes its left side unsigned, so that has 128 added, and the sums start from what makes up for
// it. `vpmaddubsw` would saturate, so other x86 processors go by int16s.
class Int8 : public Plain {
  static constexpr bool kInPairs = kInt8By.way == Int8By::kPairs;

 public:
  using Given = int8;
  using Stored = int8;
  struct __attribute__((may_alias)) Left {
    int bits;
  };
  using Sums = Ints;
  static constexpr int kTerms = kInPairs ? 2 : 4;
  // Of 16 registers, the products of pairs take one that a whole tile needs.
  static constexpr int kTileRows = Plain::kTileRows - (kInPairs && kPanelVectors == 3);
  // The same on every processor, and so are the results. No sum can overflow.
  static constexpr i64 kSlabDepth = 2048, kSlabUnit = 16;
  static constexpr bool kConverts = true, kScalesRows = true, kScalesColumns = true;
  static constexpr bool kHasStarts = kInt8By.way == Int8By::kMixedQuads;

  static MKLRNN_INLINE Ints right(const Stored* numbers, int) {
    return kInPairs ? load_widened(numbers) : load(reinterpret_cast<const int*>(numbers), Whole<kLanes>{});
  }

  static MKLRNN_INLINE void add(Sums& sums, Left left, Ints right) {
    add_integer_products(sums, filled<Ints>(left.bits), right);
  }

  static MKLRNN_INLINE real convert(const real* row, i64 depth, const real* weights, Left* to) {
    using Integer = std::conditional_t<kInPairs, int16, int8>;
    constexpr int kOffset = kHasStarts ? 128 : 0;
    return quantise<kOffset>(row, depth, weights, reinterpret_cast<Integer*>(to));
  }

  explicit Int8(const Matrix& matrix)
      : row_scales_(matrix.row_scales),
        column_scales_(matrix.column_scales, matrix.column_scales + matrix.columns) {
    const i64 padded = round_up(matrix.columns, kLanes);
    column_scales_.resize(padded);
    if (!kHasStarts) return;
    for_slabs<Int8>(matrix.rows, [&](i64 number, Range slab) {
      starts_.resize((number + 1) * padded);
      for (i64 k = slab.first; k < slab.first + slab.size; ++k)
        for (i64 j = 0; j < matrix.columns; ++j) starts_[number * padded + j] -= 128 * matrix.at<int8>(k, j);
    });
  }

  const real* row_scales(Range slab) const { return row_scales_ + slab.first; }

  Scales scales(i64 slab, i64 column) const {
    return {nullptr, &column_scales_[column],
            kHasStarts ? &starts_[slab * column_scales_.size() + column] : nullptr};
  }

 private:
  const real* row_scales_;
  std::vector<real> column_scales_;
  std::vector<int> starts_;
};

}  // namespace mklrnn
