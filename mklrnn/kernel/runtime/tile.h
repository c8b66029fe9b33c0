// The register-blocked kernel: a few rows times a few vectors of columns.
#pragma once

#include "vector_engine.h"

namespace mklrnn {

// 6 rows by 2 vectors of sums fill 16 registers, and 6 by 4 fill 32.
#if defined(__aarch64__)
constexpr int kPanelVectors = 4;
#else
constexpr int kPanelVectors = kVectorBytes == 64 ? 4 : 2;
#endif
constexpr int kTileRows = 6;
constexpr int kPanel = kPanelVectors * kLanes;  // columns

// A tile of few rows spans several panels, to have enough independent sums to hide the latency of an FMA.
constexpr int widest_tile(i64 rows) { return rows == 1 ? 8 : rows <= 3 ? 2 * kPanelVectors : kPanelVectors; }

// out[i][column + j] (+)= the sum over k < depth of left[i][left_first + k * left_step] * right(k, j),
// where right(k, j) = right[j / kPanel * panel_step + k * right_step + j % kPanel].
struct Tile {
  Rows left;
  i64 left_first, left_step;
  const real* right;
  i64 right_step, panel_step;
  Rows out;
  i64 column, columns, depth;
  bool accumulate;
  // Memory that a later tile needs, fetched `ahead_step` bytes for each k.
  const char* ahead;
  i64 ahead_step;
};

template <int kRows, int kVectors>
void multiply_tile(const Tile& tile) {
  Vec sums[kRows][kVectors] = {};
  const real* left[kRows];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    left[i] = reals(tile.left[i]) + tile.left_first;
    const real* out = reals(tile.out[i]) + tile.column;
#pragma GCC unroll 8
    for (int j = 0; j < kVectors * kLanes; j += kCacheLine / sizeof(real)) __builtin_prefetch(out + j, 1);
  }

  const real* right = tile.right;
  const char* ahead = tile.ahead;
  const i64 left_step = tile.left_step, right_step = tile.right_step, panel_step = tile.panel_step;
  const i64 end = tile.depth * left_step, ahead_step = tile.ahead_step;
#pragma GCC unroll 2
  for (i64 k = 0; k != end; k += left_step, right += right_step) {
    if (kRows > 3) __builtin_prefetch(ahead, 0, 2), ahead += ahead_step;
    // The shorter side stays in registers while the longer one passes through.
#pragma GCC unroll 32
    for (int n = 0; n < kRows * kVectors; ++n) {
      const int i = kRows < kVectors ? n % kRows : n / kVectors,
                v = kRows < kVectors ? n / kRows : n % kVectors;
      const Vec column = load(right + v / kPanelVectors * panel_step + v % kPanelVectors * kLanes);
      sums[i][v] += splat(left[i][k]) * column;
    }
  }

  const i64 last_lanes = tile.columns - (kVectors - 1) * kLanes, column = tile.column;
  const bool accumulate = tile.accumulate;
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    real* out = reals(tile.out[i]) + column;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v, out += kLanes) {
      if (v + 1 < kVectors || last_lanes == kLanes)
        store(out, accumulate ? load(out) + sums[i][v] : sums[i][v]);
      else store(out, accumulate ? load(out, last_lanes) + sums[i][v] : sums[i][v], last_lanes);
    }
  }
}

struct TileKernels {
  void (*of[kTileRows + 1][8 + 1])(const Tile&) = {};  // [rows][vectors]

  template <int kRows, int kVectors>
  constexpr void fill() {
    if constexpr (kVectors <= widest_tile(kRows)) of[kRows][kVectors] = multiply_tile<kRows, kVectors>;
    if constexpr (kVectors > 1) fill<kRows, kVectors - 1>();
    else if constexpr (kRows > 1) fill<kRows - 1, 8>();
  }

  constexpr TileKernels() { fill<kTileRows, 8>(); }
};

inline constexpr TileKernels kTileKernels;

}  // namespace mklrnn
