// What the two engines have in common.
#pragma once
#include "engines/engine.h"
#include "memory.h"
#include "real.h"

namespace mklrnn {

template <class Function>
MKLRNN_INLINE void map_vectors(real* values, i64 count, Function function) {
  for (i64 j = 0; j < count; j += kLanes) store(values + j, function(load(values + j)));
}

class VectorEngine : public Engine {
 protected:
  constexpr VectorEngine(i64 column_unit, MathFunction math) : Engine(sizeof(real), column_unit, math) {}

  // Room that is the calling thread's own until its next request.
  static char* scratch(i64 bytes) {
    static thread_local Scratch block;
    return block.reserve(bytes);
  }
};

}  // namespace mklrnn
