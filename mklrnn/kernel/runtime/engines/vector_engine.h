// What the two engines have in common.
#pragma once

#include "engines/engine.h"
#include "memory.h"
#include "vector.h"

namespace mklrnn {

inline real* reals(char* bytes) { return reinterpret_cast<real*>(bytes); }

class VectorEngine : public Engine {
 public:
  void add(Rows to, Rows from, i64 count, i64 width) const override {
    for (i64 r = 0; r < count;) {
      if (!to[r]) ++r;
      else if (goes_to_one_row(to + r, count - r)) add_rows<kRun>(reals(to[r]), from + r, width), r += kRun;
      else add_rows<1>(reals(to[r]), from + r, width), ++r;
    }
  }

 protected:
  constexpr VectorEngine(i64 column_unit, MathFunction math) : Engine(sizeof(real), column_unit, math) {}

  // Room that is the calling thread's own until its next request.
  static char* scratch(i64 bytes) {
    static thread_local Scratch block;
    return block.reserve(bytes);
  }

 private:
  // Adding rows to each other before the total is faster, and loses less to rounding.
  static constexpr int kRun = 8;

  static bool goes_to_one_row(Rows to, i64 count) {
    for (int r = 1; r < kRun; ++r)
      if (r >= count || to[r] != to[0]) return false;
    return true;
  }

  template <int kRows>
  static void add_rows(real* to, Rows from, i64 width) {
    const real* rows[kRows];
    for (int r = 0; r < kRows; ++r) rows[r] = reals(from[r]);
    for_vectors(
        width, MKLRNN_BODY {
          Vec sum = load(rows[0] + j, lanes);
#pragma GCC unroll 8
          for (int r = 1; r < kRows; ++r) sum += load(rows[r] + j, lanes);
          store(to + j, load(to + j, lanes) + sum, lanes);
        });
  }
};

}  // namespace mklrnn
