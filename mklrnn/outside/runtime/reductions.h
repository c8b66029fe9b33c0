// Sums and maxima of a block of reals. Sums are doubles, as in Theano. A NaN wins a maximum.
#pragma once

#include "functions.h"
#include "request.h"
#include "sums.h"
#include "transpose.h"

namespace mklrnn {

enum class Reduction { none, sum, max };

constexpr int kDoubleLanes = kVectorBytes / sizeof(double);

// What becomes of the rows and the columns of a block.
struct BlockReduction {
  bool reduces_rows, reduces_width;
  bool as_one_row;  // whether all its rows are taken as one
  bool in_order;    // whether the numbers of a row go to its result one by one, as those of a column do
};

template <Reduction kHow>
struct Reducer {
  static constexpr double kIdentity = kHow == Reduction::sum ? 0 : -__builtin_inf();

  template <class T>
  static MKLRNN_INLINE T combine(T a, T b) {
    if constexpr (kHow == Reduction::sum) return a + b;
    else return b != b ? b : b > a ? b : a;
  }

  // Combines a block with `results`, which lack its reduced axes. Its rows are `stride` apart, and have no
  // gaps between them if they are taken as one.
  static void take(double* results, const real* values, i64 rows, i64 width, i64 stride, BlockReduction how) {
    if (how.as_one_row) {
      width *= rows;
      rows = 1;
    }
    if (!how.reduces_width) return take_columns(results, values, rows, width, stride);
    const i64 step = how.reduces_rows ? 0 : 1;
    const bool is_short = width <= 12 && !how.in_order;
    i64 i = 0;
    // A square may reach three numbers into the rows that follow.
    for (; is_short && i + 7 <= rows; i += 4, values += 4 * stride) {
      const Vector<double, 4> four = of_four_rows(values, width, stride);
      if (step) store(results + i, combine(load(results + i, Whole<4>{}), four), Whole<4>{});
      else *results = combine(combine(combine(combine(*results, four[0]), four[1]), four[2]), four[3]);
    }
    for (; i < rows; ++i, values += stride) {
      double& result = results[i * step];
      if (how.in_order) result = in_order(result, values, width);
      else result = combine(result, is_short ? in_order(kIdentity, values, width) : of_row(values, width));
    }
  }

  // Each column goes to its result, from the top.
  template <class T>
  static MKLRNN_INLINE void take_columns(double* results, const T* values, i64 rows, i64 width, i64 stride) {
    // Long rows are read one after another, which the prefetcher can follow.
    const i64 height = width >= 8 * kLine ? 1 : rows, wide = width - width % (4 * kDoubleLanes);
    for (; rows; rows -= height, values += height * stride) {
      for (i64 j = 0; j < wide; j += 4 * kDoubleLanes)
        take_strip<4>(results + j, values + j, height, stride, Whole<kDoubleLanes>{});
      for_lanes<kDoubleLanes>(
          width - wide,
          MKLRNN_BODY { take_strip<1>(results + wide + j, values + wide + j, height, stride, lanes); });
    }
  }

 private:
  // A maximum keeps its NaNs apart, so that a step does not wait for two comparisons.
  template <class V>
  struct Running {
    V result, nans = filled<V>(kIdentity);

    MKLRNN_INLINE void take(V v) {
      if constexpr (kHow == Reduction::sum) {
        result += v;
      } else {
        result = v > result ? v : result;
        nans = v == v ? nans : v;
      }
    }
    MKLRNN_INLINE V value() const { return kHow == Reduction::sum ? result : nans == nans ? result : nans; }
  };

  template <int kVectors, class T, class Lanes>
  static MKLRNN_INLINE void take_strip(double* results, const T* values, i64 rows, i64 stride, Lanes lanes) {
    Running<Vector<double>> own[kVectors];
    MKLRNN_UNROLL
    for (int v = 0; v < kVectors; ++v) own[v].result = load(results + v * kDoubleLanes, lanes);
    for (i64 i = 0; i < rows; ++i, values += stride) {
      MKLRNN_UNROLL
      for (int v = 0; v < kVectors; ++v) own[v].take(convert<double>(load(values + v * kDoubleLanes, lanes)));
    }
    MKLRNN_UNROLL
    for (int v = 0; v < kVectors; ++v) store(results + v * kDoubleLanes, own[v].value(), lanes);
  }

  // Each row takes a lane, and its numbers go there in their order.
  static MKLRNN_INLINE Vector<double, 4> of_four_rows(const real* values, i64 width, i64 stride) {
    Running<Vector<double, 4>> own = {filled<Vector<double, 4>>(kIdentity)};
    for (i64 j = 0; j < width; j += 4) {
      Vector<real, 4> square[4];
      MKLRNN_UNROLL
      for (int n = 0; n < 4; ++n) square[n] = load(values + n * stride + j, Whole<4>{});
      transpose_square(square);
      MKLRNN_UNROLL
      for (int n = 0; n < 4; ++n)
        if (j + n < width) own.take(convert<double>(square[n]));
    }
    return own.value();
  }

  static MKLRNN_INLINE double in_order(double result, const real* values, i64 count) {
    for (i64 i = 0; i < count; ++i) result = combine<double>(result, values[i]);
    return result;
  }

  static MKLRNN_INLINE double of_row(const real* values, i64 width) {
    if constexpr (kHow == Reduction::sum) {
      RowSum<double, kLanes> sum(width);
      for_vectors(width, MKLRNN_BODY { sum.add(load(values + j, lanes)); });
      return sum.value();
    } else {
      Vec top = splat(kIdentity);
      Mask nans = {};
      for_vectors(
          width, MKLRNN_BODY {
            const Vec v = only(load(values + j, lanes), lanes, kIdentity);
            top = v > top ? v : top;
            nans |= v != v;
          });
      return any(nans) ? __builtin_nan("") : reduce_lanes(top, [](auto a, auto b) { return a > b ? a : b; });
    }
  }
};

}  // namespace mklrnn
