// A table of tokens, with a column for each index by which the loop finds their rows. Whole vectors of a
// column are read and written, so there is room past its end.
#pragma once

#include "loop/plan.h"
#include "memory.h"
#include "vector.h"

namespace mklrnn {

// The columns. A token's time stands between those of the tokens before and after it in time, which may be
// kNone. Then come its key, its sequence, its rows in a buffer of each Lifetime, and the rows of the token
// that was visited before it.
constexpr i64 kTime = 1, kKey = 3, kSequence = 4, kPlace = 5, kLastPlace = kPlace + kLifetimes;
constexpr i64 kTokenColumns = kLastPlace + kLifetimes;

constexpr int kIndexLanes = kVectorBytes / sizeof(i64);

struct Tokens {
  i64* first;
  i64 stride, size;

  static Tokens in(Arena& arena, i64 capacity) {
    const i64 stride = padded_stride((capacity + kIndexLanes) * sizeof(i64)) / sizeof(i64);
    return {arena.take<i64>(kTokenColumns * stride), stride, capacity};
  }

  i64* operator[](i64 column) const { return first + column * stride; }
  Tokens part(Range range) const { return {first + range.first, stride, range.size}; }
};

}  // namespace mklrnn
