// A batch of images of up to three axes, which may lie in memory in any way.
#pragma once

#include "transpose.h"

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

  // Whether they lie as `laid_out` would put them.
  bool has_no_gaps(bool channels_first) const {
    const Images wanted = laid_out(data, channels_first);
    for (int axis = 0; axis < kImageAxes; ++axis)
      if (sizes[axis] > 1 && strides[axis] != wanted.strides[axis]) return false;
    return (count == 1 || step == wanted.step) && (channels == 1 || channel_stride == wanted.channel_stride);
  }

  // Whether the channels of all the images lie evenly apart, as `as_one_image` needs.
  bool has_even_planes() const { return count == 1 || channels == 1 || step == channels * channel_stride; }

  Images as_one_image() const {
    Images result = *this;
    result.count = 1;
    result.channels = count * channels;
    if (channels == 1) result.channel_stride = step;
    return result;
  }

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

// Copies between two sets of images of the same sizes, by rows or by transposed planes where it can.
class ImageCopy {
 public:
  ImageCopy(const Images& to, const Images& from) : to_(to.data), from_(from.data) {
    if (!to.volume()) return;
    add({to.count, to.step, from.step});
    add({to.channels, to.channel_stride, from.channel_stride});
    for (int axis = 0; axis < kImageAxes; ++axis) add({to.sizes[axis], to.strides[axis], from.strides[axis]});
    join_loops();
    // The second loop is the one that reads best.
    for (int i = 2; i < count_; ++i)
      if (loops_[i].from == 1) {
        const Loop second = loops_[1];
        loops_[1] = loops_[i];
        loops_[i] = second;
      }
    for (; count_ < 2; ++count_) loops_[count_] = {1, 1, 1};
    run(count_ - 1, to_, from_);
  }

 private:
  struct Loop {
    i64 size, to, from;
  };

  // The loops read forwards, and are kept in the order of the strides that they write at.
  void add(Loop loop) {
    if (loop.size == 1) return;
    if (loop.from < 0 && loop.to != 1) {
      to_ += (loop.size - 1) * loop.to;
      from_ += (loop.size - 1) * loop.from;
      loop = {loop.size, -loop.to, -loop.from};
    }
    int place = count_++;
    for (; place && __builtin_llabs(loops_[place - 1].to) > __builtin_llabs(loop.to); --place)
      loops_[place] = loops_[place - 1];
    loops_[place] = loop;
  }

  void join_loops() {
    int last = 0;
    for (int i = 1; i < count_; ++i) {
      Loop& inner = loops_[last];
      if (loops_[i].to == inner.to * inner.size && loops_[i].from == inner.from * inner.size)
        inner.size *= loops_[i].size;
      else loops_[++last] = loops_[i];
    }
    count_ = min(count_, last + 1);
  }

  void run(int depth, real* to, const real* from) const {
    const Loop outer = loops_[depth], inner = loops_[0];
    if (depth > 1) {
      for (i64 i = 0; i < outer.size; ++i) run(depth - 1, to + i * outer.to, from + i * outer.from);
    } else if (inner.to == 1 && inner.from == 1) {
      for (i64 i = 0; i < outer.size; ++i, to += outer.to, from += outer.from)
        for_vectors(inner.size, MKLRNN_BODY { store(to + j, load(from + j, lanes), lanes); });
    } else if (inner.to == 1 && outer.from == 1) {
      constexpr i64 kAtOnce = 2 * kLine;  // so that what is written stays in the first-level cache
      for (i64 first = 0; first < outer.size; first += kAtOnce)
        transpose(to + first * outer.to, outer.to, inner.size, min(kAtOnce, outer.size - first),
                  [=](i64 i) { return from + i * inner.from + first; });
    } else {
      for (i64 i = 0; i < outer.size; ++i, to += outer.to, from += outer.from)
        for (i64 j = 0; j < inner.size; ++j) to[j * inner.to] = from[j * inner.from];
    }
  }

  real* to_;
  const real* from_;
  Loop loops_[2 + kImageAxes];
  int count_ = 0;
};

inline void copy_images(const Images& to, const Images& from) { ImageCopy(to, from); }

}  // namespace mklrnn
