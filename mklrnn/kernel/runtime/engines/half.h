// IEEE half precision as a way to store finite floats. Nothing computes in it.
#pragma once

#include "real.h"

namespace mklrnn {

struct Half {
  unsigned short bits;

  // `x` must be a value that a half holds exactly.
  static Half of(float x) {
    unsigned bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    const float size = __builtin_fabsf(x);
    const unsigned rest = size < 0x1p-14f ? unsigned(size * 0x1p24f) : (bits >> 13 & 0x3ffff) - (112 << 10);
    return {static_cast<unsigned short>((bits >> 16 & 0x8000) | rest)};
  }
};

// For an engine of floats.
MKLRNN_INLINE Vec load(const Half* p) {
  typedef unsigned short Halves __attribute__((vector_size(kVectorBytes / 2), aligned(2), may_alias));
  const Halves* const halves = reinterpret_cast<const Halves*>(p);
#if defined(__F16C__) && !defined(MKLRNN_VECTOR_BYTES)
  Vec values;
  asm("vcvtph2ps %1, %0" : "=v"(values) : "m"(*halves));
  return values;
#else
  // A float has 13 more bits, and an exponent that is 112 higher. The smallest halves have no leading 1, so
  // they are given one, which is then subtracted: that makes no denormal float, which would be flushed.
  typedef unsigned Bits __attribute__((vector_size(kVectorBytes)));
  const Bits bits = __builtin_convertvector(*halves, Bits), size = ((bits & 0x7fff) << 13) + (112 << 23);
  const Bits small = (Bits)((Vec)(size + (1 << 23)) - 0x1p-14f);
  return (Vec)(((bits & 0x7c00) == 0 ? small : size) | (bits & 0x8000) << 16);
#endif
}

}  // namespace mklrnn
