// Products over so many terms that the later ones would be lost in the rounding of their sum.
#pragma once

#include "memory.h"
#include "real.h"

namespace mklrnn {

// A product that is deeper than the first is taken in pieces of the second, which are added up in float64.
constexpr i64 kDeep = 1 << 15, kPieceDepth = 2048;
// A small result is added up at little cost, so it has shorter pieces.
constexpr i64 kSmallResult = 4096, kShortPieceDepth = 128;

// Sets or adds to `count` rows of `columns`, which start at out_row(i). multiply(terms, rows, stride) writes
// the product of some of the `depth` terms to `rows`, whose starts are `stride` elements apart.
template <class OutRow, class Multiply>
void add_up_pieces(OutRow out_row, i64 count, i64 columns, bool accumulate, i64 depth, Multiply multiply) {
  const i64 stride = round_up(columns, kLanes), size = count * stride;
  const i64 piece_depth = count * columns > 1 && size <= kSmallResult ? kShortPieceDepth : kPieceDepth;
  Scratch memory;
  double* const totals = reinterpret_cast<double*>(memory.reserve(size * (sizeof(double) + sizeof(real))));
  real* const piece = reinterpret_cast<real*>(totals + size);
  __builtin_memset(totals, 0, memory.bytes());
  for (i64 first = 0; first < depth; first += piece_depth) {
    multiply(Range{first, min(piece_depth, depth - first)}, piece, stride);
    for (i64 j = 0; j < size; j += kLanes) add_to(totals + j, load(piece + j), Whole<kLanes>{});
  }
  for (i64 i = 0; i < count; ++i) {
    real* const to = out_row(i);
    for (i64 j = 0; j < columns; ++j) to[j] = totals[i * stride + j] + (accumulate ? to[j] : 0);
  }
}

}  // namespace mklrnn
