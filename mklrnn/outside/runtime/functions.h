// Where a cell's functions are not those of Theano's elementwise code. A cell has no denormals; outside the
// scan they stay, as they do in Theano.
#pragma once

#include "kernel.h"

namespace mklrnn::outside {

constexpr real kLeastNormal = kSingle ? 0x1p-126 : 0x1p-1022;

MKLRNN_INLINE Vec exp_of(Vec x) {
  const Mask small = x < real(kSingle ? -80 : -700);
  return mklrnn::exp_of(small ? x + 64 : x) * (small ? splat(1.603810890548637853e-28) : splat(1));  // e^-64
}

MKLRNN_INLINE Vec log_of(Vec x) {
  const Mask small = x < kLeastNormal;
  return mklrnn::log_of(x * (small ? splat(0x1p64) : splat(1))) -
         (small ? splat(44.361419555836499803) : Vec{});
}

MKLRNN_INLINE Vec sigmoid_of(Vec x) {
  return x < -kExpLimit ? Vec{} : x > real(kSingle ? 15 : 19) ? splat(1) : mklrnn::sigmoid_of(x);
}

MKLRNN_INLINE Vec softplus_of(Vec x) {
  const Vec y = (x > 0 ? x : Vec{}) + log1p_of(outside::exp_of(-magnitude(x)));
  return x < real(kSingle ? -103 : -745) ? Vec{} : x > real(kSingle ? 14 : 16) ? x : y;
}

}  // namespace mklrnn::outside
