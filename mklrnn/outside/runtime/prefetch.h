// AMD's prefetchers do not learn from partial vectors, so short rows would come from memory one at a time.
#pragma once

#include "real.h"

namespace mklrnn {

MKLRNN_INLINE void fetch_ahead(const real* row, i64 width) {
  if (width >= 2 * kLanes) return;
  __builtin_prefetch(row + 1024);
  if (width > kLine) __builtin_prefetch(row + 1024 + kLine);
}

}  // namespace mklrnn
