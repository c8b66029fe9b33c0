// Products over so many terms that the later ones would be lost in the rounding of their sum.
#pragma once

#include "memory.h"
#include "real.h"
#include "sums.h"

namespace mklrnn {

// A product that is deeper than the first is summed in blocks of the second.
constexpr i64 kDeep = 1 << 15, kDeepBlock = 2048;
// A small result is added up at little cost, so it has shorter blocks.
constexpr i64 kSmallResult = 4096, kShortBlock = 128;

// Sets or adds to `count` rows of `columns`, which start at out_row(i). multiply(terms, rows, stride) writes
// the product of some of the `depth` terms to `rows`, whose starts are `stride` elements apart, and returns
// whether to go on.
template <class OutRow, class Multiply>
void multiply_in_blocks(OutRow out_row, i64 count, i64 columns, bool accumulate, i64 depth,
                        Multiply multiply) {
  const i64 stride = round_up(columns, kLanes), size = count * stride;
  const i64 block_depth = count * columns > 1 && size <= kSmallResult ? kShortBlock : kDeepBlock;
  Scratch memory;
  double* const totals = reinterpret_cast<double*>(memory.reserve(size * (sizeof(double) + sizeof(real))));
  real* const block = reinterpret_cast<real*>(totals + size);
  __builtin_memset(block, 0, size * sizeof(real));
  BlockSums<real> sums(block, totals, size);
  for (i64 first = 0; first < depth; first += block_depth) {
    if (first) sums.end_block();
    if (!multiply(Range{first, min(block_depth, depth - first)}, block, stride)) return;
  }
  sums.finish();
  for (i64 i = 0; i < count; ++i) {
    real* const to = out_row(i);
    for (i64 j = 0; j < columns; ++j) to[j] = block[i * stride + j] + (accumulate ? to[j] : 0);
  }
}

}  // namespace mklrnn
