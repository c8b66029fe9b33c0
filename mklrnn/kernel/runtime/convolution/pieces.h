// A convolution, and how its images are cut into pieces for the threads and the cache.
#pragma once

#include "costs.h"
#include "images.h"

namespace mklrnn {

// How a filter lists its terms: the channels within each tap, or the taps within each channel.
enum class TermOrder { channels_last, taps_last, taps_reversed };

// y[n, f, i] = the sum over c and k of filters[f, k, c] x[n, c, i stride + k dilation - before], along each
// axis, where x is 0 outside its bounds. A filter sees only the channels of its group.
struct Convolution {
  Images x, y;
  i64 groups;
  i64 kernel[kImageAxes], strides[kImageAxes], dilations[kImageAxes], before[kImageAxes];
  TermOrder order;

  i64 taps() const { return kernel[0] * kernel[1] * kernel[2]; }
  i64 group_channels() const { return x.channels / groups; }
  i64 group_filters() const { return y.channels / groups; }
  i64 depth() const { return taps() * group_channels(); }
  i64 pixels() const { return y.count * y.pixels(); }
  double pixel_cost() const { return double(depth()) * (y.channels + kMoveCost * groups); }
  double cost() const { return pixels() * pixel_cost(); }

  // The place in a filter of a tap and a channel of its group.
  i64 term(i64 tap, i64 channel) const {
    if (order == TermOrder::channels_last) return tap * group_channels() + channel;
    return channel * taps() + (order == TermOrder::taps_last ? tap : taps() - 1 - tap);
  }

  // Whether a lane for each group beats a product for each, as in a depthwise convolution. The estimates
  // count the loads for one pixel.
  bool has_narrow_groups() const {
    const i64 in_lanes =
        3 * depth() * group_filters() * divide_up(groups, kLanes) + 2 * (x.channels + y.channels);
    const i64 as_products = groups * (6 * taps() + depth() * divide_up(group_filters(), kLanes));
    return groups > 1 && in_lanes < as_products;
  }

  // The rows of x that so many rows of y read.
  i64 span(int axis, i64 rows) const {
    return (rows - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1;
  }
};

// Some images, and a band of them along each axis.
struct Piece {
  struct Band {
    Range y_rows, x_rows;  // the latter may reach into the padding
    Range own_rows;        // of x, which lie within its bounds
  };

  Range images;
  Band bands[kImageAxes];
};

// A piece has about so many numbers, in x and y together. A block has as many in its patches.
constexpr i64 kPieceNumbers = (256 << 10) / sizeof(real);
constexpr i64 kMinPatches = 48, kMaxPatches = 240;

class Partition {
 public:
  // If they `write_x`, no two have a pixel of x in common, and otherwise no two have one of y.
  Partition(const Convolution& c, i64 threads, bool write_x) : c_(c), write_x_(write_x) {
    const i64 numbers = c.x.channels * c.x.pixels() + c.y.channels * c.y.pixels();
    count_ = batches_ = min(round_up(divide_up(c.x.count, images_at_once(numbers)), threads), c.x.count);
    i64 excess = numbers / kPieceNumbers;
    for (int axis = 0; axis < kImageAxes; ++axis) {
      // A cut along a later axis shortens the copies, and neighbouring bands overlap by a kernel.
      const i64 wanted = axis == 0 || excess > 8 ? excess : 1;
      const i64 for_cache = max(min(wanted, c.x.sizes[axis] / (4 * c.span(axis, 1))), 1);
      const i64 for_threads = count_ >= 4 * threads || count_ % threads == 0 ? 1 : threads;
      bands_[axis] = min(round_up(for_cache, for_threads), written().sizes[axis]);
      count_ *= bands_[axis];
      excess /= bands_[axis];
    }
  }

  i64 count() const { return count_; }

  Piece operator[](i64 number) const {
    Piece piece;
    for (int axis = kImageAxes; axis--; number /= bands_[axis])
      piece.bands[axis] = band(axis, share(written().sizes[axis], number % bands_[axis], bands_[axis]));
    piece.images = share(c_.x.count, number, batches_);
    return piece;
  }

 private:
  const Images& written() const { return write_x_ ? c_.x : c_.y; }

  i64 images_at_once(i64 numbers) const {
    const i64 in_cache = clamp(kPieceNumbers / numbers, 1, divide_up(2 * kMaxPatches, c_.y.pixels()));
    // Each piece reads all the filters.
    const bool has_large_filters = c_.y.channels * c_.depth() > kMinPatches * numbers;
    return has_large_filters ? max(in_cache, divide_up(kMinPatches, c_.y.pixels())) : in_cache;
  }

  // The band that writes these rows.
  Piece::Band band(int axis, Range rows) const {
    const i64 stride = c_.strides[axis], before = c_.before[axis], size = c_.x.sizes[axis];
    if (!write_x_) {
      const Range read = {rows.first * stride - before, c_.span(axis, rows.size)};
      return {rows, read, Range::between(clamp(read.first, 0, size), clamp(read.stop(), 0, size))};
    }
    const i64 stop = min(divide_up(rows.stop() + before, stride), c_.y.sizes[axis]);
    const i64 first = min(divide_up(max(rows.first + before - c_.span(axis, 1) + 1, 0), stride), stop);
    const Range reached = {first * stride - before, c_.span(axis, stop - first)};
    const Range held = Range::between(min(reached.first, rows.first), max(reached.stop(), rows.stop()));
    return {Range::between(first, stop), held, rows};
  }

  const Convolution& c_;
  const bool write_x_;
  i64 count_, batches_, bands_[kImageAxes];
};

}  // namespace mklrnn
