// Theano's arrays of (images, channels, ...) as `Images`.
#pragma once

#include "images.h"
#include "request.h"

namespace mklrnn {

// Any axes before the channels must continue each other in memory. The last `axes` become those of an image,
// from its axis `first` on.
inline Images images_of(const Tensor& x, int axes, int first = 0) {
  const int lead = x.rank() - axes;
  Images images = Images::of_size(1, 1);
  images.data = x.reals();
  for (int axis = 0; axis < lead - 1; ++axis) {
    images.count *= x.size(axis);
    if (x.size(axis) > 1) images.step = x.step(axis);
  }
  if (lead) {
    images.channels = x.size(lead - 1);
    images.channel_stride = x.step(lead - 1);
  }
  for (int axis = 0; axis < axes; ++axis) {
    images.sizes[first + axis] = x.size(lead + axis);
    images.strides[first + axis] = x.step(lead + axis);
  }
  return images;
}

// The routine's result, whose last `axes` are those of an image.
inline Tensor image_output(Request& request, int rank, const Extent* shape, int axes, bool channels_last) {
  if (!channels_last) return request.output(0, rank, shape, false);
  int order[kMaxRank];
  const int channels = rank - axes - 1;
  for (int place = 0; place < rank - 1; ++place) order[place] = place < channels ? place : place + 1;
  order[rank - 1] = channels;
  return request.output(0, rank, shape, false, kReal, order);
}

}  // namespace mklrnn
