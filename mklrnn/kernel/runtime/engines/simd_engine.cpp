#include "engines/simd_engine.h"

namespace mklrnn {

constexpr SimdEngine kEngine;

MKLRNN_EXPORT const Engine* mklrnn_engine() { return &kEngine; }

}  // namespace mklrnn
