// Adds tokens' rows to those of an output, such as the gradient of a bias.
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
      for_lanes<kMaxLanes<T>>(width, MKLRNN_BODY { add_to(sums + j, load(row + j, lanes), lanes); });
  }
}

// to += from. Rows of `to` may repeat, and null ones are skipped. An integer has no gradient, so it is only
// ever added to a 0.
inline void add_rows(Number number, Rows to, Rows from, i64 count, i64 width) {
  if (number.is_float) return (number.size == 4 ? add_rows<float> : add_rows<double>)(to, from, count, width);
  for (i64 r = 0; r < count; ++r)
    if (to[r]) memcpy(to[r], from[r], width * number.size);
}

}  // namespace mklrnn
