// Sums and maxima of a block of reals. Sums are doubles, as in Theano. A NaN wins a maximum.
#pragma once

#include "lane_reductions.h"
#include "request.h"

namespace mklrnn {

enum class Reduction { none, sum, max };

using Doubles = Vector<double>;
constexpr int kDoubleLanes = kLanesOf<Doubles>;

// One of the two outer axes of a block, with its strides. That of the results is 0 if it is reduced.
struct ReductionLoop {
  i64 size, results, values;
};

// Results are padded to whole vectors.
template <Reduction kHow>
struct Reducer {
  static constexpr double kIdentity = kHow == Reduction::sum ? 0 : -__builtin_inf();

  template <class T>
  static MKLRNN_INLINE T combine(T a, T b) {
    if constexpr (kHow == Reduction::sum) return a + b;
    else return a != a ? a : a > b ? a : b;
  }

  // Each row is reduced, and then goes to its result.
  static void take_rows(double* results, const real* values, ReductionLoop rows, i64 width) {
    const auto both = [](Doubles a, Doubles b) { return combine(a, b); };
    for (i64 first = 0; first < rows.size; first += kDoubleLanes, values += kDoubleLanes * rows.values) {
      const i64 count = min(kDoubleLanes, rows.size - first);
      Doubles own[kDoubleLanes];
      if (width <= kDoubleLanes && count == kDoubleLanes) {
        const First<kDoubleLanes> lanes = {width};
        MKLRNN_UNROLL
        for (i64 i = 0; i < kDoubleLanes; ++i)
          own[i] = only(convert<double>(load(values + i * rows.values, lanes)), lanes, kIdentity);
      } else {
        for (i64 i = 0; i < kDoubleLanes; ++i) {
          fetch_ahead(values + i * rows.values, width);
          own[i] = i < count ? of_row(values + i * rows.values, width) : filled<Doubles>(kIdentity);
        }
      }
      const Doubles reduced = reduce_each<Doubles>([&](int i) { return own[i]; }, both);
      if (rows.results) store(results + first, combine(load(results + first, kWhole), reduced), kWhole);
      else
        for (i64 i = 0; i < count; ++i) *results = combine(*results, reduced[i]);
    }
  }

  // Each column goes to its result, from the top.
  static MKLRNN_INLINE void take_columns(double* results, const real* values, ReductionLoop rows, i64 width) {
    // Long rows are read one after another, which the prefetcher can follow.
    const i64 height = rows.results || width >= 8 * kLine ? 1 : rows.size;
    const i64 wide = width & -(4 * kDoubleLanes);
    for (i64 i = 0; i < rows.size; i += height, results += rows.results, values += rows.values) {
      for (i64 j = 0; j < wide; j += 4 * kDoubleLanes)
        take_strip<4>(results + j, values + j, height, rows.values, kWhole);
      for_lanes<kDoubleLanes>(
          width - wide,
          MKLRNN_BODY { take_strip<1>(results + wide + j, values + wide + j, height, rows.values, lanes); });
    }
  }

 private:
  static constexpr Whole<kDoubleLanes> kWhole = {};

  // A maximum keeps its NaNs apart, so that a step does not wait for two comparisons.
  struct Running {
    Doubles result, nans;

    MKLRNN_INLINE void take(Doubles v) {
      if constexpr (kHow == Reduction::sum) {
        result += v;
      } else {
        result = v > result ? v : result;
        nans = v == v ? nans : v;
      }
    }
    MKLRNN_INLINE Doubles value() const {
      return kHow == Reduction::sum ? result : nans == nans ? result : nans;
    }
  };

  template <int kVectors, class Lanes>
  static MKLRNN_INLINE void take_strip(double* results, const real* values, i64 rows, i64 stride,
                                       Lanes lanes) {
    Running own[kVectors];
    MKLRNN_UNROLL
    for (int v = 0; v < kVectors; ++v) own[v] = {load(results + v * kDoubleLanes, kWhole), Doubles{}};
    for (i64 i = 0; i < rows; ++i, values += stride) {
      if (kVectors == 1) fetch_ahead(values, stride);
      MKLRNN_UNROLL
      for (int v = 0; v < kVectors; ++v) own[v].take(convert<double>(load(values + v * kDoubleLanes, lanes)));
    }
    MKLRNN_UNROLL
    for (int v = 0; v < kVectors; ++v) store(results + v * kDoubleLanes, own[v].value(), kWhole);
  }

  // A row, reduced to one vector. A maximum needs no doubles until its end.
  static MKLRNN_INLINE Doubles of_row(const real* values, i64 width) {
    if constexpr (kHow == Reduction::max) {
      Vec top = splat(kIdentity);
      Mask nans = {};
      for_vectors(
          width, MKLRNN_BODY {
            const Vec v = only(load(values + j, lanes), lanes, kIdentity);
            top = v > top ? v : top;
            nans |= v != v;
          });
      real numbers[kLanes];
      store(numbers, (Vec)((Mask)top | nans));  // all ones are a NaN
      return convert<double>(combine(load(numbers, kWhole), load(numbers + kLanes - kDoubleLanes, kWhole)));
    } else {
      Doubles even = {}, odd = {};
      for (; width >= 2 * kDoubleLanes; width -= 2 * kDoubleLanes, values += 2 * kDoubleLanes) {
        even += convert<double>(load(values, kWhole));
        odd += convert<double>(load(values + kDoubleLanes, kWhole));
      }
      for_lanes<kDoubleLanes>(width, MKLRNN_BODY { even += convert<double>(load(values + j, lanes)); });
      return even + odd;
    }
  }
};

}  // namespace mklrnn
