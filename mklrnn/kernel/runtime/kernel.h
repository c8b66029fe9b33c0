// What a cell's generated code is written in; see the `code` of cell/primitives/pointwise.py.
#pragma once

#include "activations.h"
#include "routines.h"

namespace mklrnn {

// A row is worked on in blocks of this many columns, whose temporaries stay in the first-level cache.
constexpr i64 kBlock = 256;

MKLRNN_INLINE Vec maximum(Vec a, Vec b) { return ((a >= b) | (a != a)) ? a : b; }
MKLRNN_INLINE Vec minimum(Vec a, Vec b) { return ((a <= b) | (a != a)) ? a : b; }
MKLRNN_INLINE Vec single(Vec x) {
  return kSingle ? x : each_lane([](real lane) -> real { return float(lane); }, x);
}

// From here on, not every whole number is a real.
constexpr real kFirstGap = 1LL << (kSingle ? 24 : 53);

MKLRNN_INLINE Vec floor_of(Vec x) {
  const Vec rounder = x < 0 ? splat(-kFirstGap / 2) : splat(kFirstGap / 2), nearest = x + rounder - rounder;
  return magnitude(x) < kFirstGap / 2 ? nearest - truth(nearest > x) : x;
}

template <class Lanes>
MKLRNN_INLINE Vec exact(Vec x, Lanes lanes, Tools& tools) {
  if (any(~(magnitude(only(x, lanes)) < kFirstGap))) tools.status = kInexact;
  return x;
}

MKLRNN_INLINE void fill(real* row, i64 width, real value) {
  if (width == 1) *row = value;
  else for_vectors(width, MKLRNN_BODY { store(row + j, splat(value), lanes); });
}

// Elements `step` apart, from the one numbered `first`. The step is often 1 after all.
struct Strided {
  real* row;
  i64 first, step;
  real& operator[](i64 i) const { return row[(first + i) * step]; }
};

template <class Lanes>
MKLRNN_INLINE Vec load(Strided at, Lanes lanes) {
  if (at.step == 1) return load(&at[0], lanes);
  real values[kLanes] = {};
  for (i64 i = 0; i < count_of(lanes); ++i) values[i] = at[i];
  return load(values);
}

template <class Lanes>
MKLRNN_INLINE void store(Strided at, Vec v, Lanes lanes) {
  if (at.step == 1) return store(&at[0], v, lanes);
  for (i64 i = 0; i < count_of(lanes); ++i) at[i] = v[i];
}

// The `only_term` of a sum replaces what is there.
template <class Lanes>
MKLRNN_INLINE void add_to(real* at, Vec v, Lanes lanes, bool only_term) {
  store(at, only_term ? v : load(at, lanes) + v, lanes);
}

// The step may be 0.
template <class Lanes>
MKLRNN_INLINE void add_to(Strided at, Vec v, Lanes lanes, bool) {
  if (at.step == 1) return add_to(&at[0], v, lanes, false);
  for (i64 i = 0; i < count_of(lanes); ++i) at[i] += v[i];
}

}  // namespace mklrnn
