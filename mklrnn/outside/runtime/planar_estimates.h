// Whether a convolution has its lanes along the pixels, and in which blocks; see planar.h.
#pragma once

#include "convolution/pieces.h"
#include "request.h"

namespace mklrnn {

enum class Unknown { y, x, filters };

// The nanoseconds that a block adds to the gradient for one filter, with the lanes along its pixels or its
// terms.
inline double cost_along_pixels(i64 depth, i64 pixels) {
  return depth * (1 + 0.26 * divide_up(pixels, kLanes));
}
inline double cost_along_terms(i64 depth, i64 pixels, i64 filters) {
  return 1 + pixels * (0.155 * divide_up(depth, kLanes) + 0.2 * depth / filters);
}

// What a block costs whatever its pixels, and the copy of one plane of y for all its filters.
inline double cost_of_block(const Convolution& c) { return 29 + 15 * c.taps() + 1.3 * c.depth(); }
inline double cost_of_copy(const Convolution& c) {
  return c.group_filters() * (0.5 + 0.4 * divide_up(c.y.pixels(), kLanes));
}

inline int row_axis(const Convolution& c) {
  int last = kImageAxes - 1;
  while (last && c.x.sizes[last] == 1 && c.kernel[last] == 1) --last;
  return last;
}

// A short row would wait for the stores of the one before, and a pixel's sum of many terms would lose digits.
inline bool needs_no_patches(const Convolution& c, Unknown unknown) {
  const int last = row_axis(c);
  const bool has_rows = c.strides[last] == 1 && (unknown == Unknown::x || c.x.strides[last] == 1);
  return c.group_filters() == 1 && has_rows &&
         c.y.sizes[last] >= (unknown == Unknown::filters ? 2 : 4) * kLanes &&
         (unknown != Unknown::y || c.depth() <= 256);
}

inline i64 block_pixels(const Convolution& c) { return clamp(kPieceNumbers / 4 / c.depth(), 256, 1024); }

// Beside the cost of a block, a plane by itself pays for the lanes that its last vector leaves empty.
inline i64 block_images(const Convolution& c) {
  const double alone = cost_of_block(c) + 0.1 * c.depth() * c.group_filters();
  const i64 room = alone > 2 * cost_of_copy(c) ? max(block_pixels(c) / c.y.pixels(), 1) : 1;
  return divide_up(c.y.count, divide_up(c.y.count, room));
}

// Whether this beats the convolution with its channels last. The estimates are in nanoseconds, and are fitted
// to the shapes of benchmarks/shapes.
inline bool suits_planes(const Convolution& c, Unknown unknown) {
  if (unknown != Unknown::y && !c.y.some({0, 1}).some_channels({0, 1}).has_no_gaps(true)) return false;
  const int last = row_axis(c);
  const double depth = c.depth(), filters = c.group_filters(), taps = c.taps();
  const auto vectors = [](i64 count) { return double(divide_up(count, kLanes)); };

  const double segments = c.groups == 1 && c.dilations[last] == 1 ? taps / c.kernel[last] : taps;
  const double terms = unknown == Unknown::y ? depth * vectors(filters) : filters * vectors(depth);
  const double pixel =
      c.has_narrow_groups()
          ? (is_short_row(c.groups) ? 1.5 : 0.75) * depth * filters * vectors(c.groups)
          : c.groups * (2.3 + (unknown == Unknown::x ? 2.6 : 1.2) * segments + 0.155 * terms);
  double copied = c.x.count * c.x.channels;
  for (int axis = 0; axis < kImageAxes; ++axis) copied *= c.span(axis, c.y.sizes[axis]);
  const double transposed = (unknown == Unknown::filters ? 0.25 : 0.08) * c.y.channels;
  const double with_channels_last = 1000 + c.pixels() * (pixel + transposed) + 0.125 * copied;

  const i64 images = block_images(c), width = c.y.sizes[last], pixels = images * c.y.pixels();
  if (needs_no_patches(c, unknown)) {
    const double row = (unknown == Unknown::filters ? 1.5 : 5) + 0.4 * vectors(width);
    return c.y.count * c.groups * (cost_of_block(c) + depth * (c.y.pixels() / width) * row) <
           with_channels_last;
  }
  const bool has_rows =
      c.strides[last] == 1 && !is_short_row(width) && (unknown == Unknown::x || c.x.strides[last] == 1);
  const double moves = has_rows ? 1.4 * (pixels / width) * vectors(width) : 0.25 * pixels;
  double sums = 0.155 * depth * vectors(pixels);
  if (unknown == Unknown::filters)
    sums = __builtin_fmin(cost_along_pixels(depth, pixels), cost_along_terms(depth, pixels, filters));
  const double block =
      cost_of_block(c) + depth * moves + filters * sums + (images > 1) * images * cost_of_copy(c);
  return divide_up(c.y.count, images) * c.groups * block < with_channels_last;
}

}  // namespace mklrnn
