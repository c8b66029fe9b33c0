// A batch of images of up to three axes, which may lie in memory in any way.
#pragma once

#include "copies.h"

namespace mklrnn {

// An image with fewer axes has further ones of length 1, after its own.
constexpr int kImageAxes = 3;

// Strides are in elements.
struct Images {
  real* data;
  i64 count, channels, sizes[kImageAxes];
  i64 step, channel_stride, strides[kImageAxes];

  // Sizes alone, with one pixel so far.
  static Images of_size(i64 count, i64 channels) { return {nullptr, count, channels, {1, 1, 1}, 0, 0, {}}; }

  i64 pixels() const { return sizes[0] * sizes[1] * sizes[2]; }
  i64 volume() const { return count * channels * pixels(); }
  bool has_channels_last() const { return channel_stride == 1 || channels == 1; }

  bool has_sizes_of(const Images& other) const {
    for (int axis = 0; axis < kImageAxes; ++axis)
      if (sizes[axis] != other.sizes[axis]) return false;
    return count == other.count && channels == other.channels;
  }

  // For images of the same sizes.
  bool lies_like(const Images& other) const {
    for (int axis = 0; axis < kImageAxes; ++axis)
      if (sizes[axis] > 1 && strides[axis] != other.strides[axis]) return false;
    return (count == 1 || step == other.step) && (channels == 1 || channel_stride == other.channel_stride);
  }

  bool has_no_gaps(bool channels_first) const { return lies_like(laid_out(data, channels_first)); }

  // Whether the channels of all the images lie evenly apart.
  bool has_even_planes() const { return count == 1 || channels == 1 || step == channels * channel_stride; }

  real* at(i64 image, i64 i, i64 j, i64 k) const {
    return data + image * step + i * strides[0] + j * strides[1] + k * strides[2];
  }

  // The same sizes without gaps, at `place`.
  Images laid_out(real* place, bool channels_first) const {
    Images result = *this;
    i64 stride = channels_first ? 1 : channels;
    for (int axis = kImageAxes; axis--; stride *= sizes[axis]) result.strides[axis] = stride;
    result.data = place;
    result.channel_stride = channels_first ? pixels() : 1;
    result.step = pixels() * channels;
    return result;
  }

  Images some(Range images) const {
    Images result = *this;
    result.data += images.first * step;
    result.count = images.size;
    return result;
  }

  // So many channels from the first, which are `apart` from each other.
  Images some_channels(Range range, i64 apart = 1) const {
    Images result = *this;
    result.data += range.first * channel_stride;
    result.channels = range.size;
    result.channel_stride *= apart;
    return result;
  }

  Images cut(int axis, Range range) const {
    Images result = *this;
    result.data += range.first * strides[axis];
    result.sizes[axis] = range.size;
    return result;
  }

  // With the images as channels, and the channels as images.
  Images exchanged() const {
    Images result = *this;
    result.count = channels;
    result.channels = count;
    result.step = channel_stride;
    result.channel_stride = step;
    return result;
  }

  Images flipped() const {
    Images result = *this;
    result.data = at(0, sizes[0] - 1, sizes[1] - 1, sizes[2] - 1);
    for (i64& stride : result.strides) stride = -stride;
    return result;
  }

  // For images without gaps.
  void clear() const { __builtin_memset(data, 0, volume() * sizeof(real)); }
};

// For two sets of images of the same sizes.
inline void copy_images(const Images& to, const Images& from) {
  const auto along = [&](int axis) { return CopyLoop{to.sizes[axis], to.strides[axis], from.strides[axis]}; };
  const CopyLoop images = {to.count, to.step, from.step};
  const CopyLoop channels = {to.channels, to.channel_stride, from.channel_stride};
  copy_strided(to.data, from.data, {images, channels, along(0), along(1), along(2)});
}

}  // namespace mklrnn
