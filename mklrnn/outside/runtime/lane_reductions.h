// Reduces the lanes of several vectors at once, at a fraction of the cost of one at a time.
#pragma once

#include "vector.h"

namespace mklrnn {

// The even lanes of a and then of b, or the odd ones.
template <int kOdd, class V, int... kLane>
MKLRNN_INLINE V every_other(V a, V b, std::integer_sequence<int, kLane...>) {
  return shuffled(a, b, std::integer_sequence<int, 2 * kLane + kOdd...>{});
}

// Lane i of the result has all the lanes of vector_at(first + i), combined in the same order for each i.
template <class V, int kCount = kLanesOf<V>, class VectorAt, class Combine>
MKLRNN_INLINE V reduce_each(VectorAt vector_at, Combine combine, int first = 0) {
  if constexpr (kCount == 1) {
    return vector_at(first);
  } else {
    const V a = reduce_each<V, kCount / 2>(vector_at, combine, first);
    const V b = reduce_each<V, kCount / 2>(vector_at, combine, first + kCount / 2);
    constexpr auto kAll = std::make_integer_sequence<int, kLanesOf<V>>{};
    return combine(every_other<0>(a, b, kAll), every_other<1>(a, b, kAll));
  }
}

}  // namespace mklrnn
