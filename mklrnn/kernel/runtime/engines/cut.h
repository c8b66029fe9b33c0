// How a product is cut among threads.
#pragma once

#include "base.h"

namespace mklrnn {

// The parts form a grid.
struct Cut {
  i64 columns, rows;
  i64 parts() const { return columns * rows; }
};

// `limits` has the most parts that are worth having along each axis. Within them, the cut is the one that
// reads least: `rereading` has what one more part along each axis costs. With no such costs, it is by columns
// first.
inline Cut cut_product(i64 parts, Cut limits, Cut rereading = {0, 0}) {
  const auto cost = [&](Cut cut) { return cut.columns * rereading.columns + cut.rows * rereading.rows; };
  Cut best = {parts, 1};
  for (i64 rows = 2; rows <= min(parts, limits.rows); ++rows) {
    const Cut cut = {parts / rows, rows};
    if (cut.parts() == parts && (best.columns > limits.columns || cost(cut) < cost(best))) best = cut;
  }
  return best;
}

}  // namespace mklrnn
