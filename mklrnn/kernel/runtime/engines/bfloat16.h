// The upper half of a float32. Both sides of a product are rounded to it, and the sums are float32s.
#pragma once

#include <type_traits>

#include "engines/instructions.h"
#include "engines/plain.h"

namespace mklrnn {

// Rows are packed in pairs. Without an instruction for those, a pass widens one row of the pair.
struct Bfloat16 : Plain {
  static constexpr bool kInPairs = kBfloat16Pairs.way;

  using Given = uint16;
  using Stored = uint16;
  struct __attribute__((may_alias)) Pair {
    unsigned bits;
  };
  using Left = std::conditional_t<kInPairs, Pair, real>;
  static constexpr int kTerms = 2, kPasses = kInPairs ? 1 : 2;
  // Of 16 registers, the mask takes one that a whole tile needs.
  static constexpr int kTileRows = Plain::kTileRows - (!kInPairs && kTileSums == 12);
  static constexpr i64 kSlabDepth = kInPairs ? 2048 : 1024, kSlabUnit = 16;
  static constexpr bool kConverts = true;

  using Plain::Plain;

  static MKLRNN_INLINE Vec right(const Stored* numbers, int pass) {
    const Words words = load(reinterpret_cast<const unsigned*>(numbers), Whole<kLanes>{});
    return kInPairs ? (Vec)words : widened(words, pass);
  }

  using Plain::add;
  static MKLRNN_INLINE void add(Sums& sums, Pair left, Vec right) {
    add_bfloat16_products(sums, filled<Words>(left.bits), (Words)right);
  }

  // Pads with zeros to whole vectors of reals.
  static MKLRNN_INLINE void round(const real* row, i64 count, uint16* to) {
    for_vectors(
        count, MKLRNN_BODY { store(to + j, narrowed_bfloat16s(load(row + j, lanes)), Whole<kLanes>{}); });
  }

  static MKLRNN_INLINE Vec paired(Vec first, Vec second) {
    return (Vec)(nearest_bfloat16s(first) >> 16 | nearest_bfloat16s(second));
  }

  static MKLRNN_INLINE real convert(const real* row, i64 depth, const real*, Pair* to) {
    round(row, depth, reinterpret_cast<uint16*>(to));
    return 1;
  }

  static MKLRNN_INLINE real convert(const real* row, i64 depth, const real*, real* to) {
    for_vectors(depth, MKLRNN_BODY { store(to + j, (Vec)nearest_bfloat16s(load(row + j, lanes))); });
    return 1;
  }
};

}  // namespace mklrnn
