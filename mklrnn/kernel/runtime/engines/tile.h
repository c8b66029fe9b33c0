// The register-blocked kernel: a few rows times a few vectors of columns.
#pragma once

#include "engines/plain.h"

namespace mklrnn {

// It takes this many independent sums to hide the latency of an FMA. So a tile of few rows spans several
// panels, and a tile of few columns more rows.
constexpr int kSumsInFlight = 8;

template <class Format>
constexpr int widest_tile(i64 rows) {
  if (rows == 1) return round_up(kSumsInFlight, kPanelVectors);
  return kPanelVectors * (2 * rows <= Format::kTileRows ? 2 : 1);
}

template <class Format>
constexpr int tallest_tile(i64 vectors) {
  return vectors == 1 ? kSumsInFlight : Format::kTileRows;
}

// A turn of the kernel's loop takes this many rows of a panel, and fetches a third as much for later.
constexpr int kTurn = 4, kFetches = divide_up(kTurn * kPanel * sizeof(real), 3 * kCacheLine);

// With vectors as wide as a cache line, a tile outruns the hardware's fetching from the second-level cache,
// so it fetches the row that is this far ahead itself.
constexpr int kRowsAhead = kVectorBytes == kCacheLine ? 6 : 0;

// out[i][column + j] (+)= the sum over k < depth of left[i][left_first + k] * right(k, j),
// where `right` is a row of panels. A panel holds kPanel adjacent columns, packed row after packed row; the
// last one holds the rest, padded with zeros to whole vectors. `depth` counts packed rows.
struct Tile {
  Rows left;
  i64 left_first;
  const void* right;
  Rows out;
  i64 column, columns, depth;
  bool accumulate;
  Scales scales;
  // Memory that a later tile needs, fetched `ahead_step` bytes at a time.
  const char* ahead;
  i64 ahead_step;
};

// sums += left[:, k] * the next row of the panels. The shorter side stays in registers while the longer one
// passes through.
template <class Format, int kAhead, int kRows, int kVectors, int kPanels>
MKLRNN_INLINE void add_row(typename Format::Sums (&sums)[kRows][kVectors],
                           const typename Format::Left* const (&left)[kRows], i64 k,
                           const typename Format::Stored* (&panels)[kPanels]) {
  constexpr int kVector = kLanes * Format::kTerms;
  MKLRNN_UNROLL
  for (int pass = 0; pass < Format::kPasses; ++pass) {
    // Each pass loads the row again, since there are no registers to keep it in.
    if (pass && kRows >= kVectors) asm("" : "+r"(panels[0]));
    MKLRNN_UNROLL
    for (int n = 0; n < kRows * kVectors; ++n) {
      const int i = kRows < kVectors ? n % kRows : n / kVectors,
                v = kRows < kVectors ? n / kRows : n % kVectors;
      const auto column = Format::right(panels[v / kPanelVectors] + v % kPanelVectors * kVector, pass);
      if (kAhead && !pass && i == (v + 1) % kRows)
        __builtin_prefetch(panels[0] + (kAhead * kVectors + v) * kVector);
      Format::add(sums[i][v], left[i][k * Format::kPasses + pass], column);
    }
  }
  MKLRNN_UNROLL
  for (int p = 0; p < kPanels; ++p) panels[p] += min(kPanelVectors, kVectors - p * kPanelVectors) * kVector;
}

template <class Format, int kRows, int kVectors>
void multiply_tile(const Tile& tile) {
  using Stored = typename Format::Stored;
  typename Format::Sums sums[kRows][kVectors] = {};
  const typename Format::Left* left[kRows];
  MKLRNN_UNROLL
  for (int i = 0; i < kRows; ++i) {
    left[i] = reinterpret_cast<const typename Format::Left*>(tile.left[i]) + tile.left_first;
    const real* out = reals(tile.out[i]) + tile.column;
    MKLRNN_UNROLL
    for (int j = 0; j < kVectors * kLanes; j += kLine) __builtin_prefetch(out + j, 1);
    if constexpr (Format::kHasStarts) {
      MKLRNN_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[i][v] = load(tile.scales.starts + v * kLanes, Whole<kLanes>{});
    }
  }

  const i64 depth = tile.depth, ahead_step = tile.ahead_step;
  const char* ahead = tile.ahead;
  const Stored* panels[divide_up(kVectors, kPanelVectors)];
  MKLRNN_UNROLL
  for (int p = 0; p * kPanelVectors < kVectors; ++p)
    panels[p] = static_cast<const Stored*>(tile.right) + p * depth * kPanel * Format::kTerms;
  constexpr bool kFetching = kRows > 2 && kVectors <= kPanelVectors;
  constexpr int kAhead = kFetching ? kRowsAhead : 0;
  i64 k = 0;
  for (const i64 end = max(depth - kAhead, 0) & -kTurn; k != end; k += kTurn) {
    MKLRNN_UNROLL
    for (int n = 0; n < kFetches; ++n)
      if (kFetching) {
        __builtin_prefetch(ahead, 0, 2);
        ahead += ahead_step;
      }
    MKLRNN_UNROLL
    for (int n = 0; n < kTurn; ++n) add_row<Format, kAhead>(sums, left, k + n, panels);
  }
#pragma GCC unroll 1
  for (; k != depth; ++k) add_row<Format, 0>(sums, left, k, panels);

  const i64 last_lanes = tile.columns - (kVectors - 1) * kLanes, column = tile.column;
  const Rows rows = tile.out;
  const Scales scales = tile.scales;
  const auto put = [&](real* out, int i, int v, auto lanes, bool accumulate) __attribute__((always_inline)) {
    if constexpr (Format::kScalesColumns) {
      // One fused operation in every shape of tile, so that a row's bits do not depend on the batch.
      Vec value = accumulate ? load(out, lanes) : Vec{};
      const Vec scale = load(scales.columns + v * kLanes);
      add_product(value, convert<real>(sums[i][v]), Format::kScalesRows ? scale * scales.rows[i] : scale);
      store(out, value, lanes);
    } else {
      store(out, accumulate ? load(out, lanes) + sums[i][v] : sums[i][v], lanes);
    }
  };
  const auto finish = [&](auto lanes, bool accumulate) __attribute__((always_inline)) {
    MKLRNN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      real* out = reals(rows[i]) + column;
      MKLRNN_UNROLL
      for (int v = 0; v + 1 < kVectors; ++v, out += kLanes) put(out, i, v, Whole<kLanes>{}, accumulate);
      put(out, i, kVectors - 1, lanes, accumulate);
    }
  };
  if (last_lanes != kLanes) finish(First<kLanes>{last_lanes}, tile.accumulate);
  else if (tile.accumulate) finish(Whole<kLanes>{}, true);
  else finish(Whole<kLanes>{}, false);
}

template <class Format>
struct TileKernels {
  static constexpr int kWidest = widest_tile<Format>(1);
  void (*of[kSumsInFlight + 1][kWidest + 1])(const Tile&) = {};  // [rows][vectors]

  template <int kRows, int kVectors>
  constexpr void fill() {
    if constexpr (kRows <= tallest_tile<Format>(kVectors) && kVectors <= widest_tile<Format>(kRows))
      of[kRows][kVectors] = multiply_tile<Format, kRows, kVectors>;
    if constexpr (kVectors > 1) fill<kRows, kVectors - 1>();
    else if constexpr (kRows > 1) fill<kRows - 1, kWidest>();
  }

  constexpr TileKernels() { fill<kSumsInFlight, kWidest>(); }
};

template <class Format>
inline constexpr TileKernels<Format> kTileKernels;

// All the columns of `tile`, for `count` rows: panel by panel, and within a panel tile by tile.
template <class Format>
MKLRNN_INLINE void sweep(Tile tile, i64 count, bool backwards) {
  constexpr i64 kPackedBytes = Format::kTerms * sizeof(typename Format::Stored);
  const i64 width = widest_tile<Format>(count) * kLanes, column_bytes = tile.depth * kPackedBytes;
  const i64 column = tile.column, columns = tile.columns, fetches = tile.depth / kTurn * kFetches;
  const Rows left = tile.left, out = tile.out;
  const Scales scales = tile.scales;
  const char* const right = static_cast<const char*>(tile.right);
  // The tiles of a panel share the fetching of the next one, and go no further: on Intel's processors each
  // fetch from a page that was never touched walks the page tables.
  constexpr i64 kFetchedBytes = kTurn * kPanel * kPackedBytes / kFetches;
  const i64 ahead_step = min(kCacheLine, kFetchedBytes / divide_up(count, Format::kTileRows));
  for (i64 first = backwards ? (columns - 1) / width * width : 0; first >= 0 && first < columns;
       first += backwards ? -width : width) {
    tile.right = right + first * column_bytes;
    tile.column = column + first;
    tile.columns = min(width, columns - first);
    if (Format::kScalesColumns) tile.scales.columns = scales.columns + first;
    if (Format::kHasStarts) tile.scales.starts = scales.starts + first;
    const i64 next = first + (backwards ? -width : width);
    const i64 coming = next < 0 ? 0 : clamp(columns - next, 0, kPanel);
    tile.ahead = right + (coming ? next : first) * column_bytes;
    tile.ahead_step = ahead_step * coming / kPanel;
    const i64 vectors = divide_up(tile.columns, kLanes), tallest = tallest_tile<Format>(vectors);
    for (i64 row = 0; row < count;) {
      // The last few tiles share their rows evenly, so that none is much shorter than the rest.
      const i64 rest = count - row;
      const i64 rows = rest <= tallest       ? rest
                       : rest >= 3 * tallest ? tallest
                       : rest > 2 * tallest  ? divide_up(rest, 3)
                                             : divide_up(rest, 2);
      tile.left = left + row;
      tile.out = out + row;
      if (Format::kScalesRows) tile.scales.rows = scales.rows + row;
      kTileKernels<Format>.of[rows][vectors](tile);
      row += rows;
      tile.ahead += fetches * tile.ahead_step;
    }
  }
}

}  // namespace mklrnn
