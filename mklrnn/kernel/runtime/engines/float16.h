// IEEE half precision as a way to store finite floats. Nothing computes in it.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "engines/plain.h"

namespace mklrnn {

struct Half {
  unsigned short bits;

  // `x` must be a value that a half holds exactly.
  static Half of(float x) {
    unsigned bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    const float size = __builtin_fabsf(x);
    const unsigned rest = size < 0x1p-14f ? unsigned(size * 0x1p24f) : (bits >> 13 & 0x3ffff) - (112 << 10);
    return {static_cast<unsigned short>((bits >> 16 & 0x8000) | rest)};
  }
};

// For an engine of floats.
MKLRNN_INLINE Vec load(const Half* p) {
  typedef unsigned short Halves __attribute__((vector_size(kVectorBytes / 2), aligned(2), may_alias));
  const Halves* const halves = reinterpret_cast<const Halves*>(p);
#if defined(__F16C__) && !defined(MKLRNN_VECTOR_BYTES)
  Vec values;
  asm("vcvtph2ps %1, %0" : "=v"(values) : "m"(*halves));
  return values;
#else
  // A float has 13 more bits, and an exponent that is 112 higher. The smallest halves have no leading 1, so
  // they are given one, which is then subtracted: that makes no denormal float, which would be flushed.
  typedef unsigned Bits __attribute__((vector_size(kVectorBytes)));
  const Bits bits = __builtin_convertvector(*halves, Bits), size = ((bits & 0x7fff) << 13) + (112 << 23);
  const Bits small = (Bits)((Vec)(size + (1 << 23)) - 0x1p-14f);
  return (Vec)(((bits & 0x7c00) == 0 ? small : size) | (bits & 0x8000) << 16);
#endif
}

// The format, for a matrix whose values have 11 significant bits. Each column is divided by a power of two
// that takes its largest value to the top of the range of a half. What is then too small is an outlier.
class Float16 : public Plain {
 public:
  using Stored = Half;
  static constexpr bool kConverts = true, kScalesRows = true, kScalesColumns = true;

  static MKLRNN_INLINE Vec right(const Half* numbers, int) { return load(numbers); }

  // The sums of a slab can be 2^26 times the largest number of a row, so a huge row is scaled down.
  static MKLRNN_INLINE real convert(const real* row, i64 depth, const real*, real* to) {
    constexpr real kHuge = 0x1p101f, kScale = 0x1p27f;
    Vec top = {}, bottom = {};
    for_vectors(
        depth, MKLRNN_BODY {
          const Vec x = load(row + j, lanes);
          top = x > top ? x : top;
          bottom = x < bottom ? x : bottom;
          store(to + j, x);
        });
    if (!any((top > kHuge) | (bottom < -kHuge))) return 1;
    for (i64 k = 0; k < depth; ++k) to[k] /= kScale;
    return kScale;
  }

  explicit Float16(const Matrix& matrix) : scales_(round_up(matrix.columns, kLanes)) {
    const auto at = [&](i64 k, i64 j) { return matrix.at<real>(k, j); };
    for (i64 k = 0; k < matrix.rows; ++k)
      for (i64 j = 0; j < matrix.columns; ++j) scales_[j] = std::max(scales_[j], std::abs(at(k, j)));
    for (float& scale : scales_) scale = std::ldexp(1.0f, std::ilogb(std::max(scale, 0x1p-111f)) - 15);
    for (i64 k = 0; fits_ && k < matrix.rows; ++k) {
      for (i64 j = 0; j < matrix.columns; ++j)
        if (!holds(at(k, j), j)) outliers_.push_back({k, j, at(k, j)});
      fits_ = i64(outliers_.size()) * kValuesPerOutlier <= matrix.rows * matrix.columns;
    }
  }

  bool fits() const { return fits_; }
  Scales scales(i64, i64 column) const { return {nullptr, scales_.data() + column, nullptr}; }
  Half stored(float x, i64 column) const { return Half::of(holds(x, column) ? x / scales_[column] : 0); }

  void add_rest(Rows left, Rows out, i64 count, Range columns) const {
    for (const auto& [row, column, value] : outliers_) {
      if (column < columns.first || column >= columns.first + columns.size) continue;
      for (i64 i = 0; i < count; ++i) reals(out[i])[column - columns.first] += reals(left[i])[row] * value;
    }
  }

 private:
  struct Outlier {
    i64 row, column;
    float value;
  };
  // With more than one outlier in so many values, a matrix is faster in floats.
  static constexpr i64 kValuesPerOutlier = 256;

  // Every half is a multiple of 2^-24.
  bool holds(float x, i64 column) const {
    const double units = x * 0x1p24 / scales_[column];
    return units == double(i64(units));
  }

  std::vector<float> scales_;
  std::vector<Outlier> outliers_;
  bool fits_ = true;
};

}  // namespace mklrnn
