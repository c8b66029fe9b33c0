// The register-blocked kernel: a few rows times a few vectors of columns.
#pragma once

#include "engines/vector_engine.h"

namespace mklrnn {

// The sums of a tile stay in registers, beside one row of its panel and one number of the left side.
// 6 rows by 4 vectors fit 32 registers, and 4 by 3 fit 16; without FMA a product needs one more.
#if defined(__aarch64__)
constexpr int kPanelVectors = 4;
#elif defined(__FMA__)
constexpr int kPanelVectors = kVectorBytes == 64 ? 4 : 3;
#else
constexpr int kPanelVectors = kVectorBytes == 64 ? 4 : 2;
#endif
constexpr int kTileSums = kPanelVectors == 4 ? 24 : 12, kTileRows = kTileSums / kPanelVectors;
constexpr int kPanel = kPanelVectors * kLanes;  // columns

// It takes this many independent sums to hide the latency of an FMA. So a tile of few rows spans several
// panels, and a tile of few columns more rows.
constexpr int kSumsInFlight = 8;
constexpr int widest_tile(i64 rows) {
  return rows == 1 ? round_up(kSumsInFlight, kPanelVectors) : kPanelVectors * (2 * rows <= kTileRows ? 2 : 1);
}
constexpr int tallest_tile(i64 vectors) { return vectors == 1 ? kSumsInFlight : kTileRows; }

// A turn of the kernel's loop takes this many rows of a panel, and fetches a third as much for later.
constexpr int kTurn = 4, kFetches = divide_up(kTurn * kPanel * sizeof(real), 3 * kCacheLine);

// With vectors as wide as a cache line, a tile outruns the hardware's fetching from the second-level cache,
// so it fetches the row that is this far ahead itself.
constexpr int kRowsAhead = kVectorBytes == kCacheLine ? 6 : 0;

// out[i][column + j] (+)= the sum over k < depth of left[i][left_first + k] * right(k, j),
// where `right` is a run of panels. A panel holds kPanel adjacent columns, row after row; the last one holds
// the rest, padded with zeros to whole vectors. Its numbers are of a type `Stored`, which `load` widens.
struct Tile {
  Rows left;
  i64 left_first;
  const void* right;
  Rows out;
  i64 column, columns, depth;
  bool accumulate;
  // Memory that a later tile needs, fetched `ahead_step` bytes at a time.
  const char* ahead;
  i64 ahead_step;
};

// sums += left[:, k] * the next row of the panels. The shorter side stays in registers while the longer one
// passes through.
template <int kAhead, int kRows, int kVectors, int kPanels, class Stored>
MKLRNN_INLINE void add_row(Vec (&sums)[kRows][kVectors], const real* const (&left)[kRows], i64 k,
                           const Stored* (&panels)[kPanels]) {
  MKLRNN_UNROLL
  for (int n = 0; n < kRows * kVectors; ++n) {
    const int i = kRows < kVectors ? n % kRows : n / kVectors,
              v = kRows < kVectors ? n / kRows : n % kVectors;
    const Vec column = load(panels[v / kPanelVectors] + v % kPanelVectors * kLanes);
    if (kAhead && i == (v + 1) % kRows) __builtin_prefetch(panels[0] + (kAhead * kVectors + v) * kLanes);
    add_product(sums[i][v], splat(left[i][k]), column);
  }
  MKLRNN_UNROLL
  for (int p = 0; p < kPanels; ++p) panels[p] += least(kPanel, kVectors * kLanes - p * kPanel);
}

template <int kRows, int kVectors, class Stored>
void multiply_tile(const Tile& tile) {
  Vec sums[kRows][kVectors] = {};
  const real* left[kRows];
  MKLRNN_UNROLL
  for (int i = 0; i < kRows; ++i) {
    left[i] = reals(tile.left[i]) + tile.left_first;
    const real* out = reals(tile.out[i]) + tile.column;
    MKLRNN_UNROLL
    for (int j = 0; j < kVectors * kLanes; j += kLine) __builtin_prefetch(out + j, 1);
  }

  const i64 depth = tile.depth, ahead_step = tile.ahead_step;
  const char* ahead = tile.ahead;
  const Stored* panels[divide_up(kVectors, kPanelVectors)];
  MKLRNN_UNROLL
  for (int p = 0; p * kPanelVectors < kVectors; ++p)
    panels[p] = static_cast<const Stored*>(tile.right) + p * depth * kPanel;
  constexpr bool kFetching = kRows > 2 && kVectors <= kPanelVectors;
  constexpr int kAhead = kFetching ? kRowsAhead : 0;
  i64 k = 0;
  for (const i64 end = most(depth - kAhead, 0) & -kTurn; k != end; k += kTurn) {
    MKLRNN_UNROLL
    for (int n = 0; n < kFetches; ++n)
      if (kFetching) {
        __builtin_prefetch(ahead, 0, 2);
        ahead += ahead_step;
      }
    MKLRNN_UNROLL
    for (int n = 0; n < kTurn; ++n) add_row<kAhead>(sums, left, k + n, panels);
  }
#pragma GCC unroll 1
  for (; k != depth; ++k) add_row<0>(sums, left, k, panels);

  const i64 last_lanes = tile.columns - (kVectors - 1) * kLanes, column = tile.column;
  const Rows rows = tile.out;
  const auto finish = [&](auto lanes, bool accumulate) __attribute__((always_inline)) {
    MKLRNN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      real* out = reals(rows[i]) + column;
      MKLRNN_UNROLL
      for (int v = 0; v + 1 < kVectors; ++v, out += kLanes)
        store(out, accumulate ? load(out) + sums[i][v] : sums[i][v]);
      store(out, accumulate ? load(out, lanes) + sums[i][kVectors - 1] : sums[i][kVectors - 1], lanes);
    }
  };
  if (last_lanes != kLanes) finish(First<kLanes>{last_lanes}, tile.accumulate);
  else if (tile.accumulate) finish(Whole<kLanes>{}, true);
  else finish(Whole<kLanes>{}, false);
}

template <class Stored>
struct TileKernels {
  void (*of[kSumsInFlight + 1][widest_tile(1) + 1])(const Tile&) = {};  // [rows][vectors]

  template <int kRows, int kVectors>
  constexpr void fill() {
    if constexpr (kRows <= tallest_tile(kVectors) && kVectors <= widest_tile(kRows))
      of[kRows][kVectors] = multiply_tile<kRows, kVectors, Stored>;
    if constexpr (kVectors > 1) fill<kRows, kVectors - 1>();
    else if constexpr (kRows > 1) fill<kRows - 1, widest_tile(1)>();
  }

  constexpr TileKernels() { fill<kSumsInFlight, widest_tile(1)>(); }
};

template <class Stored>
inline constexpr TileKernels<Stored> kTileKernels;

// All the columns of `tile`, for `count` rows: panel by panel, and within a panel tile by tile.
template <class Stored>
MKLRNN_INLINE void sweep(Tile tile, i64 count, bool backwards) {
  const i64 width = widest_tile(count) * kLanes;
  const i64 column = tile.column, columns = tile.columns, fetches = tile.depth / kTurn * kFetches;
  const Rows left = tile.left, out = tile.out;
  const Stored* const right = static_cast<const Stored*>(tile.right);
  // The tiles of a panel share the fetching of the next one, and go no further: on Intel's processors each
  // fetch from a page that was never touched walks the page tables.
  constexpr i64 kFetchedBytes = kTurn * kPanel * sizeof(Stored) / kFetches;
  const i64 ahead_step = least(kCacheLine, kFetchedBytes / divide_up(count, kTileRows));
  for (i64 first = backwards ? (columns - 1) / width * width : 0; first >= 0 && first < columns;
       first += backwards ? -width : width) {
    const Stored* const panels = right + first * tile.depth;
    tile.right = panels;
    tile.column = column + first;
    tile.columns = least(width, columns - first);
    const i64 next = first + (backwards ? -width : width);
    const i64 coming = next < 0 ? 0 : clamp(columns - next, 0, kPanel);
    tile.ahead = reinterpret_cast<const char*>(coming ? right + next * tile.depth : panels);
    tile.ahead_step = ahead_step * coming / kPanel;
    const i64 vectors = divide_up(tile.columns, kLanes), tallest = tallest_tile(vectors);
    for (i64 row = 0; row < count;) {
      // The last few tiles share their rows evenly, so that none is much shorter than the rest.
      const i64 rest = count - row;
      const i64 rows = rest <= tallest       ? rest
                       : rest >= 3 * tallest ? tallest
                       : rest > 2 * tallest  ? divide_up(rest, 3)
                                             : divide_up(rest, 2);
      tile.left = left + row;
      tile.out = out + row;
      kTileKernels<Stored>.of[rows][vectors](tile);
      row += rows;
      tile.ahead += fetches * tile.ahead_step;
    }
  }
}

}  // namespace mklrnn
