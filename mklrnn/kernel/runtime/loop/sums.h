// Sums over tokens, such as the gradients of weights and biases.
#pragma once
#include <string.h>

#include "engines/engine.h"
#include "loop/plan.h"
#include "vector.h"

namespace mklrnn {

// to += the sum of `count` rows, which is taken in float64.
template <class T>
void add_many_rows(T* to, Rows from, i64 count, i64 width) {
  constexpr int kLanes = kMaxLanes<T>;
  for_lanes<kLanes>(
      width, MKLRNN_BODY {
        const auto row = [&](i64 r) { return load(reinterpret_cast<const T*>(from[r]) + j, lanes); };
        alignas(kVectorBytes) double sums[kLanes] = {};
        i64 r = 0;
        for (; r + 4 <= count; r += 4)
          add_to(sums, (row(r) + row(r + 1)) + (row(r + 2) + row(r + 3)), Whole<kLanes>{});
        for (; r < count; ++r) add_to(sums, row(r), Whole<kLanes>{});
        add_to(to + j, convert<T>(load(sums, Whole<kLanes>{})), lanes);
      });
}

template <class T>
void add_rows(Rows to, Rows from, i64 count, i64 width) {
  for (i64 r = 0, end; r < count; r = end) {
    for (end = r + 1; end < count && to[end] == to[r];) ++end;
    T* const sums = reinterpret_cast<T*>(to[r]);
    const T* const row = reinterpret_cast<const T*>(from[r]);
    if (sums && end > r + 1) add_many_rows(sums, from + r, end - r, width);
    else if (sums)
      for_lanes<kMaxLanes<T>>(
          width, MKLRNN_BODY { add_to(sums + j, load(row + j, lanes), lanes); });
  }
}

// to += from. Rows of `to` may repeat, and null ones are skipped. An integer has no gradient, so it is only
// ever added to a 0.
inline void add_rows(Number number, Rows to, Rows from, i64 count, i64 width) {
  if (number.is_float) return (number.size == 4 ? add_rows<float> : add_rows<double>)(to, from, count, width);
  for (i64 r = 0; r < count; ++r)
    if (to[r]) memcpy(to[r], from[r], width * number.size);
}

// An array of floats that a great many tokens add to. It is emptied into doubles from time to time, so that
// the terms do not get lost in the rounding of a large sum.
class LongSum {
 public:
  // A call with fewer rows than this has none.
  static constexpr i64 kMinRows = 8192;

  // The tokens between two emptyings, which then take about a hundredth of the time.
  static i64 interval(i64 size, i64 token_cost) { return 8192 * size / max(token_cost, 1); }

  LongSum(float* recent, double* earlier, i64 size, i64 interval)
      : recent_(recent), earlier_(earlier), size_(size), interval_(interval) {}

  void count(i64 tokens) {
    if ((tokens_ += tokens) < interval_) return;
    if (!begun_) memset(earlier_, 0, size_ * sizeof(double));
    for_lanes<kMaxLanes<float>>(
        size_, MKLRNN_BODY { add_to(earlier_ + j, load(recent_ + j, lanes), lanes); });
    memset(recent_, 0, size_ * sizeof(float));
    tokens_ = 0;
    begun_ = true;
  }

  void finish() const {
    for (i64 j = 0; begun_ && j < size_; ++j) recent_[j] += earlier_[j];
  }

 private:
  float* recent_;
  double* earlier_;
  i64 size_, interval_, tokens_ = 0;
  bool begun_ = false;
};

}  // namespace mklrnn
