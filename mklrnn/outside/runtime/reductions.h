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
    else return (b != b) | (b > a) ? b : a;
  }

  // Combines a block with `results`, which lack its reduced axes.
  static void take(double* results, const real* values, i64 rows, i64 width, BlockReduction how) {
    if (how.as_one_row) {
      width *= rows;
      rows = 1;
    }
    if (!how.reduces_width) return take_columns(results, values, rows, width);
    const bool goes_across = !how.reduces_rows && (kHow == Reduction::sum ? how.in_order : width <= 12);
    i64 i = 0;
    // A square may reach three numbers into the rows that follow.
    for (; goes_across && i + 7 <= rows; i += 4, values += 4 * width) take_four_rows(results + i, values, width);
    for (; i < rows; ++i, values += width) {
      double& result = results[how.reduces_rows ? 0 : i];
      result = how.in_order ? in_order(result, values, width) : combine(result, of_row(values, width));
    }
  }

  // Each column goes to its result, from the top.
  template <class T>
  static MKLRNN_INLINE void take_columns(double* results, const T* values, i64 rows, i64 width) {
    // Long rows are read one after another, which the prefetcher can follow.
    const i64 height = width >= 8 * kLine ? 1 : rows, wide = width - width % (4 * kDoubleLanes);
    for (; rows; rows -= height, values += height * width) {
      for (i64 j = 0; j < wide; j += 4 * kDoubleLanes)
        take_strip<4>(results + j, values + j, height, width, Whole<kDoubleLanes>{});
      for_lanes<kDoubleLanes>(
          width - wide,
          MKLRNN_BODY { take_strip<1>(results + wide + j, values + wide + j, height, width, lanes); });
    }
  }

 private:
  template <int kVectors, class T, class Lanes>
  static MKLRNN_INLINE void take_strip(double* results, const T* values, i64 rows, i64 stride, Lanes lanes) {
    Vector<double> own[kVectors];
    MKLRNN_UNROLL
    for (int v = 0; v < kVectors; ++v) own[v] = load(results + v * kDoubleLanes, lanes);
    for (i64 i = 0; i < rows; ++i, values += stride) {
      MKLRNN_UNROLL
      for (int v = 0; v < kVectors; ++v)
        own[v] = combine(own[v], convert<double>(load(values + v * kDoubleLanes, lanes)));
    }
    MKLRNN_UNROLL
    for (int v = 0; v < kVectors; ++v) store(results + v * kDoubleLanes, own[v], lanes);
  }

  // Each row takes a lane, and its numbers go there in their order.
  static MKLRNN_INLINE void take_four_rows(double* results, const real* values, i64 width) {
    Vector<double, 4> own = load(results, Whole<4>{});
    for (i64 j = 0; j < width; j += 4) {
      Vector<real, 4> square[4];
      MKLRNN_UNROLL
      for (int n = 0; n < 4; ++n) square[n] = load(values + n * width + j, Whole<4>{});
      transpose_square(square);
      MKLRNN_UNROLL
      for (int n = 0; n < 4; ++n)
        if (j + n < width) own = combine(own, convert<double>(square[n]));
    }
    store(results, own, Whole<4>{});
  }

  static MKLRNN_INLINE double in_order(double result, const real* values, i64 count) {
    for (i64 i = 0; i < count; ++i) result = combine<double>(result, values[i]);
    return result;
  }

  static MKLRNN_INLINE double of_row(const real* values, i64 width) {
    if constexpr (kHow == Reduction::sum) {
      RowSum<double, kLanes> sum(width);
      for_vectors(
          width, MKLRNN_BODY { sum.add(load(values + j, lanes)); });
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
