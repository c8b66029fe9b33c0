// Sums and maxima of a block of reals. Sums are doubles, as in Theano. A NaN wins a maximum.
#pragma once

#include "request.h"

namespace mklrnn {

enum Fold { kNoFold, kSum, kMaximum };

template <Fold kFold>
struct Folder {
  static constexpr double kStart = kFold == kSum ? 0 : -__builtin_inf();
  static constexpr int kWide = kVectorBytes / sizeof(double);
  typedef double Wide __attribute__((vector_size(kVectorBytes), aligned(sizeof(double)), may_alias));
  typedef real Narrow __attribute__((vector_size(kWide * kItem), aligned(kItem), may_alias));

  template <class T>
  static MKLRNN_INLINE T join(T a, T b) {
    if constexpr (kFold == kSum) return a + b;
    else return b != b ? b : b > a ? b : a;
  }
  static MKLRNN_INLINE Wide widen(const real* p) {
    return __builtin_convertvector(*reinterpret_cast<const Narrow*>(p), Wide);
  }

  static MKLRNN_INLINE double of_row(const real* values, i64 count) {
    double result = kStart;
    i64 j = 0;
    if (count >= 2 * kWide) {
      Wide a = kStart - Wide{}, b = a, c = a, d = a;
      for (; j + 4 * kWide <= count; j += 4 * kWide) {
        a = join(a, widen(values + j));
        b = join(b, widen(values + j + kWide));
        c = join(c, widen(values + j + 2 * kWide));
        d = join(d, widen(values + j + 3 * kWide));
      }
      for (; j + kWide <= count; j += kWide) a = join(a, widen(values + j));
      a = join(join(a, b), join(c, d));
      for (int i = 0; i < kWide; ++i) result = join<double>(result, a[i]);
    }
    for (; j < count; ++j) result = join<double>(result, values[j]);
    return result;
  }

  // Folds a block into `results`, which lack its folded axes.
  static void take(double* results, const real* values, i64 rows, i64 width, bool along_rows,
                   bool along_width) {
    if (along_rows == along_width) {
      width *= rows;
      rows = 1;
    }
    // Short rows go by columns, so that no step waits for the last.
    if (width < kWide && rows >= 4) {
      for (i64 j = 0; j < width; ++j) {
        const real* const column = values + j;
        if (along_width) {
          for (i64 i = 0; i < rows; ++i) results[i] = join<double>(results[i], column[i * width]);
          continue;
        }
        double a = results[j], b = kStart;
        for (i64 i = 0; i + 1 < rows; i += 2) {
          a = join<double>(a, column[i * width]);
          b = join<double>(b, column[(i + 1) * width]);
        }
        results[j] = join<double>(join(a, b), rows % 2 ? column[(rows - 1) * width] : kStart);
      }
      return;
    }
    for (i64 i = 0; i < rows; ++i, values += width) {
      if (along_width) {
        results[i] = join(results[i], of_row(values, width));
        continue;
      }
      i64 j = 0;
      for (; j + kWide <= width; j += kWide)
        *reinterpret_cast<Wide*>(results + j) =
            join(*reinterpret_cast<Wide*>(results + j), widen(values + j));
      for (; j < width; ++j) results[j] = join<double>(results[j], values[j]);
    }
  }
};

}  // namespace mklrnn
