// What a cell's generated code is written in. The names are those of cell/pointwise.py.
#pragma once

#include "vector.h"

namespace mklrnn {

// A row is worked on in blocks of this many columns, whose temporaries stay in the first-level cache.
constexpr i64 kBlock = 256;

namespace op {

MKLRNN_INLINE Vec truth(Mask test) { return test ? splat(1) : Vec{}; }

MKLRNN_INLINE Vec copy_(Vec x) { return x; }
MKLRNN_INLINE Vec add_(Vec a, Vec b) { return a + b; }
MKLRNN_INLINE Vec sub_(Vec a, Vec b) { return a - b; }
MKLRNN_INLINE Vec mul_(Vec a, Vec b) { return a * b; }
MKLRNN_INLINE Vec div_(Vec a, Vec b) { return a / b; }
MKLRNN_INLINE Vec neg_(Vec x) { return -x; }
MKLRNN_INLINE Vec abs_(Vec x) { return (Vec)((Mask)x & ~(Mask)splat(-0.0)); }
MKLRNN_INLINE Vec sign_(Vec x) { return x > 0 ? splat(1) : x < 0 ? splat(-1) : x; }
MKLRNN_INLINE Vec maximum_(Vec a, Vec b) { return ((a >= b) | (a != a)) ? a : b; }
MKLRNN_INLINE Vec minimum_(Vec a, Vec b) { return ((a <= b) | (a != a)) ? a : b; }
MKLRNN_INLINE Vec clip_(Vec x, Vec low, Vec high) { return clip(x, low, high); }
MKLRNN_INLINE Vec switch_(Vec test, Vec a, Vec b) { return test != 0 ? a : b; }
MKLRNN_INLINE Vec lt_(Vec a, Vec b) { return truth(a < b); }
MKLRNN_INLINE Vec le_(Vec a, Vec b) { return truth(a <= b); }
MKLRNN_INLINE Vec eq_(Vec a, Vec b) { return truth(a == b); }
MKLRNN_INLINE Vec ne_(Vec a, Vec b) { return truth(a != b); }

MKLRNN_INLINE Vec sqrt_(Vec x) {
  real roots[kLanes];
  store(roots, x);
  for (real& root : roots) root = kSingle ? __builtin_sqrtf(root) : __builtin_sqrt(root);
  return load(roots);
}

}  // namespace op
}  // namespace mklrnn
