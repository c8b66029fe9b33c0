// Copies into the order that the kernel of tile.h reads.
#pragma once

#include "engines/tile.h"
#include "transpose.h"

namespace mklrnn {

// A packed row of a format that takes reals as they come is as wide as one of reals. These are its words.
template <class Format, class Lanes>
MKLRNN_INLINE Vec packed_words(const real* const* rows, i64 j, Lanes lanes) {
  if constexpr (Format::kTerms == 1) return load(rows[0] + j, lanes);
  else return Format::paired(load(rows[0] + j, lanes), rows[1] ? load(rows[1] + j, lanes) : Vec{});
}

// Panels of the `count` rows that start at row_at(k). Several rows go at once, so that the stores run on,
// and later panels are fetched meanwhile, since the hardware cannot foresee such strides.
template <class Format, class RowAt>
MKLRNN_INLINE void pack_rows(real* panels, i64 count, i64 columns, RowAt row_at) {
  constexpr i64 kAtOnce = 4, kTerms = Format::kTerms;
  const i64 depth = divide_up(count, kTerms), whole = columns / kPanel * kPanel, rest = columns - whole;
  for (i64 first = 0; first < depth; first += kAtOnce) {
    const i64 height = min(kAtOnce, depth - first);
    const real* rows[kAtOnce][kTerms] = {};
    for (i64 k = 0; k < min(height * kTerms, count - first * kTerms); ++k)
      rows[k / kTerms][k % kTerms] = row_at(first * kTerms + k);
    real* to = panels + first * kPanel;
    for (i64 j = 0; j < whole; j += kPanel, to += depth * kPanel)
      for (i64 k = 0; k < height; ++k) {
        MKLRNN_UNROLL
        for (int v = 0; v < kPanel; v += kLanes)
          store(to + k * kPanel + v, packed_words<Format>(rows[k], j + v, Whole<kLanes>{}));
        if (j + 3 * kPanel >= whole) continue;
        MKLRNN_UNROLL
        for (int v = 0; v < kPanel; v += kLine) __builtin_prefetch(to + (3 * depth + k) * kPanel + v, 1);
      }
    for (i64 k = 0; rest && k < height; ++k) {
      to = panels + whole * depth + (first + k) * round_up(rest, kLanes);
      for_vectors(rest, MKLRNN_BODY { store(to + j, packed_words<Format>(rows[k], whole + j, lanes)); });
    }
  }
}

constexpr i64 kTransposedColumns = 128;

// The same for at most `kTransposedColumns`, into rows as a tile of a format reads its left side.
template <class Format, class RowAt>
MKLRNN_INLINE void transpose_terms(real* to, i64 stride, i64 count, i64 length, RowAt row_at) {
  if constexpr (Format::kTerms == 1) {
    transpose(to, stride, count, length, row_at);
  } else {
    static_assert(Format::kPasses == 1);
    alignas(kCacheLine) real words[kLine][kTransposedColumns];
    for (i64 first = 0; first < count; first += 2 * kLine) {
      const i64 height = min(kLine, divide_up(count - first, 2));
      for (i64 i = 0, k = first; i < height; ++i, k += 2) {
        const real* const rows[] = {row_at(k), k + 1 < count ? row_at(k + 1) : nullptr};
        for_vectors(length, MKLRNN_BODY { store(words[i] + j, packed_words<Format>(rows, j, lanes)); });
      }
      transpose(to + first / 2, stride, height, length, [&](i64 i) { return words[i]; });
    }
  }
}

template <class Format>
void pack_block(const Matrix& matrix, Range rows, Range columns, real* panels) {
  const real* const corner =
      reals(matrix.data) + rows.first * matrix.row_stride + columns.first * matrix.column_stride;
  if (matrix.column_stride == 1)
    return pack_rows<Format>(panels, rows.size, columns.size,
                             [&](i64 k) { return corner + k * matrix.row_stride; });
  // This deep at a time, so that what is written stays in the first-level cache.
  constexpr i64 kDepth = 4 * kLine, kTerms = Format::kTerms;
  const i64 stride = matrix.column_stride, depth = divide_up(rows.size, kTerms);
  for (i64 j = 0; j < columns.size; j += kPanel, panels += depth * kPanel) {
    const i64 width = min(kPanel, columns.size - j), padded = round_up(width, kLanes);
    for (i64 k = 1; width < padded && k <= depth; ++k) store(panels + k * padded - kLanes, Vec{});
    for (i64 k = 0; k < depth; k += kDepth) {
      const auto column = [=](i64 i) { return corner + (j + i) * stride + k * kTerms; };
      const auto put = [&](auto words) {
        transpose(panels + k * padded, padded, width, min(kDepth, depth - k), words);
      };
      if constexpr (kTerms == 1) {
        put(column);
      } else {
        alignas(kCacheLine) typename Format::Stored rounded[kPanel][kDepth * kTerms];
        for (i64 i = 0; i < width; ++i)
          Format::round(column(i), min(kDepth * kTerms, rows.size - k * kTerms), rounded[i]);
        asm("" ::: "memory");  // they are moved as reals
        put([&](i64 i) { return reinterpret_cast<const real*>(rounded[i]); });
      }
    }
  }
}

}  // namespace mklrnn
