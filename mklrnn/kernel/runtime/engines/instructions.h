// Which instructions a build multiplies in fewer bits with.
//
// MKLRNN_PLAIN_INSTRUCTIONS lets tests run the paths of `vpdpbusd` and `vdpbf16ps` on any processor, with a
// plain version of each.
#pragma once

#include "vector.h"

namespace mklrnn {

// For int8: four unsigned bytes by four signed ones; four signed by four signed; or two int16s by two.
enum class Int8By { kMixedQuads, kSignedQuads, kPairs };

#if defined(MKLRNN_PLAIN_INSTRUCTIONS)
#define MKLRNN_INT8_BY kMixedQuads, "a plain version of VNNI"
#elif defined(MKLRNN_VECTOR_BYTES)
#define MKLRNN_INT8_BY kPairs, "plain vectors"
#elif defined(__AVX512VNNI__) && defined(__AVX512VL__)
#define MKLRNN_VPDPBUSD "vpdpbusd"
#define MKLRNN_INT8_BY kMixedQuads, "AVX-512 VNNI"
#elif defined(__AVXVNNI__) && !defined(__AVX512VL__)
#define MKLRNN_VPDPBUSD "%{vex%} vpdpbusd"
#define MKLRNN_INT8_BY kMixedQuads, "AVX-VNNI"
#elif defined(__AVX512BW__) || (defined(__AVX2__) && !defined(__AVX512VL__))
#define MKLRNN_VPMADDWD
#define MKLRNN_INT8_BY kPairs, "AVX's int16 products"
#elif defined(__SSE2__) && !defined(__AVX__)
#define MKLRNN_PMADDWD
#define MKLRNN_INT8_BY kPairs, "SSE2's int16 products"
#elif defined(__ARM_FEATURE_DOTPROD)
#define MKLRNN_SDOT
#define MKLRNN_INT8_BY kSignedQuads, "NEON's dot product"
#else
#define MKLRNN_INT8_BY kPairs, "plain vectors"
#endif

// On Intel's processors with AMX, `vdpbf16ps` does half of what two FMAs do. There it is MKL that gains.
#if defined(MKLRNN_PLAIN_INSTRUCTIONS)
#define MKLRNN_BFLOAT16_BY true, "a plain version of AVX-512 BF16"
#elif defined(__AVX512BF16__) && defined(__AVX512VL__) && !defined(__AMX_BF16__) && \
    !defined(MKLRNN_VECTOR_BYTES)
#define MKLRNN_VDPBF16PS
#define MKLRNN_BFLOAT16_BY true, "AVX-512 BF16"
#else
#define MKLRNN_BFLOAT16_BY false, "widening to float32"
#endif

template <class Way>
struct Choice {
  Way way;
  const char* name;
};

constexpr Choice<Int8By> kInt8By = {Int8By::MKLRNN_INT8_BY};
constexpr Choice<bool> kBfloat16Pairs = {MKLRNN_BFLOAT16_BY};

using Ints = Vector<int>;
using Words = Vector<unsigned>;

// Part `index` of each word, of so many bits, with its sign.
template <int kBits>
MKLRNN_INLINE Ints signed_part(Ints words, int index) {
  return (Ints)((Words)words << (32 - kBits * (index + 1))) >> (32 - kBits);
}

// Adds to each sum the products of the integers in its word of `left` with those in its word of `right`.
MKLRNN_INLINE void add_integer_products(Ints& sums, Ints left, Ints right) {
#if defined(MKLRNN_VPDPBUSD)
  asm volatile(MKLRNN_VPDPBUSD " %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
#elif defined(MKLRNN_VPMADDWD)
  Ints products;
  asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
               : "+v"(sums), "=&v"(products)
               : "v"(left), "v"(right));
#elif defined(MKLRNN_PMADDWD)
  asm volatile("pmaddwd %2, %1; paddd %1, %0" : "+x"(sums), "+x"(left) : "x"(right));
#elif defined(MKLRNN_SDOT)
  asm volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(left), "w"(right));
#else
  if (kInt8By.way == Int8By::kPairs)
    for (int i = 0; i < 2; ++i) sums += signed_part<16>(left, i) * signed_part<16>(right, i);
  else
    for (int i = 0; i < 4; ++i) sums += (left >> 8 * i & 0xff) * signed_part<8>(right, i);
#endif
}

// The first bfloat16 of each word, or the second.
MKLRNN_INLINE Vector<float> widened(Words words, int index) {
  return (Vector<float>)(index ? words & 0xffff0000 : words << 16);
}

// The same for words of two bfloat16s.
MKLRNN_INLINE void add_bfloat16_products(Vector<float>& sums, Words left, Words right) {
#if defined(MKLRNN_VDPBF16PS)
  asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
#else
  for (int i = 2; i--;) sums += widened(left, i) * widened(right, i);
#endif
}

// The nearest bfloat16s, or the even one of two, in the upper halves of words. A NaN stays one.
MKLRNN_INLINE Words nearest_bfloat16s(Vector<float> x) {
  const Words bits = (Words)x;
  return (x == x ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000) & 0xffff0000;
}

// The same side by side.
MKLRNN_INLINE Vector<uint16, kVectorBytes / 4> narrowed_bfloat16s(Vector<float> x) {
#if defined(MKLRNN_VDPBF16PS)
  Vector<uint16, 16> narrow;
  asm("vcvtneps2bf16 %1, %0" : "=v"(narrow) : "v"(x));
  return narrow;
#else
  return convert<uint16>(nearest_bfloat16s(x) >> 16);
#endif
}

// The lowest bits of each word.
template <class T>
MKLRNN_INLINE Vector<T, kVectorBytes / 4> lowest_bits(Ints words) {
#if defined(MKLRNN_MASK_REGISTERS)
  if constexpr (sizeof(T) == 1) {
    Vector<T, 16> bytes;
    asm("vpmovdb %1, %0" : "=v"(bytes) : "v"(words));
    return bytes;
  }
#endif
  return convert<T>(words);
}

// A vector of int16s from half as many bytes.
MKLRNN_INLINE Ints load_widened(const int8* numbers) {
  using Bytes = typename VectorOf<int8, kVectorBytes / 2>::Unaligned;
  const Bytes* const bytes = reinterpret_cast<const Bytes*>(numbers);
#if defined(MKLRNN_VPMADDWD)
  Ints pairs;
  asm("vpmovsxbw %1, %0" : "=v"(pairs) : "m"(*bytes));
  return pairs;
#else
  return (Ints) __builtin_convertvector(*bytes, Vector<int16>);
#endif
}

}  // namespace mklrnn
