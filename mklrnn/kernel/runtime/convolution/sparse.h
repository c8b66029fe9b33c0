// The gradient for filters where that for the result is mostly zeros, as it is below a wide max pooling.
#pragma once

#include "convolution/pieces.h"
#include "engines/engine.h"

namespace mklrnn {

// For a block of `count` pixels, with a row of `filters` slopes and a patch of `depth` numbers for each.
struct SparseSlopes {
  Rows slopes, patches;
  i64 count, filters, depth;

  // Whether a sample of the slopes is sparse enough, and the patches have nothing of which 0 makes a NaN.
  bool may_skip_zeros() const {
    if (depth < 3 * kLanes || filters < 8 || count < kMinPatches) return false;
    Mask found = {};
    for (i64 r = 0; r < count; r += 11)
      for_vectors(filters, MKLRNN_BODY { found -= load(reals(slopes[r]) + j, lanes) != 0; });
    if (8 * total(found) > divide_up(count, 11) * filters) return false;
    found = Mask{};
    for (i64 r = 0; r < count; ++r)
      for_vectors(depth, MKLRNN_BODY { found |= 0 * load(reals(patches[r]) + j, lanes) != 0; });
    return !any(found);
  }

  // sums[filter] += each slope of that filter * its patch
  void add_to_filters(real* sums) const {
    for (i64 first = 0; first < filters; first += kLanes) {
      const First<kLanes> lanes = {min(kLanes, filters - first)};
      Mask words[divide_up(kMaxPatches, kBits)];  // for each filter, a bit for each pixel that has a slope
      for (i64 word = 0; word * kBits < count; ++word) {
        Mask bits = {};
        for (i64 r = min(word * kBits + kBits, count); r-- > word * kBits;)
          bits += bits - (load(reals(slopes[r]) + first, lanes) != 0);
        words[word] = bits;
      }
      for (i64 lane = 0; lane < lanes.count; ++lane) {
        int pixels[kMaxPatches + 4], found = 0;
        for (i64 word = 0; word * kBits < count; ++word)
          found += list_bits(pixels + found, words[word][lane], word * kBits);
        if (found) add_patches(sums + (first + lane) * depth, first + lane, {pixels, found});
      }
    }
  }

 private:
  static constexpr int kBits = 30;

  // Returns their number. It writes four at a time, so that its branch can be foreseen.
  static MKLRNN_INLINE int list_bits(int* places, unsigned bits, int first) {
    const int found = __builtin_popcount(bits);
    do {
      MKLRNN_UNROLL
      for (int n = 0; n < 4; ++n, bits &= bits - 1) *places++ = first + __builtin_ctz(bits | 1 << kBits);
    } while (bits);
    return found;
  }

  // Four vectors go at once. Where they would pass the end of the filter they overlap, and agree.
  MKLRNN_INLINE void add_patches(real* sums, i64 filter, Span<const int> pixels) const {
    for (i64 first = 0; first < depth; first += 4 * kLanes) {
      const auto place = [&](int v) { return min(first + v * kLanes, depth - kLanes); };
      Vec own[4] = {};
      for (const int r : pixels) {
        MKLRNN_UNROLL
        for (int v = 0; v < 4; ++v) own[v] += reals(slopes[r])[filter] * load(reals(patches[r]) + place(v));
      }
      // The strip before has already added to a part of a vector that reaches back into it.
      MKLRNN_UNROLL
      for (int v = 0; v < 4; ++v)
        own[v] = load(sums + place(v)) + (first_lanes<Vec>(first - place(v)) ? Vec{} : own[v]);
      MKLRNN_UNROLL
      for (int v = 0; v < 4; ++v) store(sums + place(v), own[v]);
    }
  }
};

}  // namespace mklrnn
