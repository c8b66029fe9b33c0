// Theano's arrays of (images, channels, ...) as `Images`.
#pragma once

#include "images.h"
#include "request.h"

namespace mklrnn {

// Any axes before the channels must run on from each other.
inline Images images_of(const Tensor& x, int axes) {
  const int lead = x.rank() - axes;
  Images images = {x.reals(), 1, 1, {1, 1, 1}, 0, 0, {}};
  for (int axis = 0; axis < lead - 1; ++axis) {
    images.count *= x.size(axis);
    if (x.size(axis) > 1) images.step = x.stride(axis) / kItem;
  }
  if (lead) {
    images.channels = x.size(lead - 1);
    images.channel_stride = x.stride(lead - 1) / kItem;
  }
  for (int axis = 0; axis < axes; ++axis) {
    images.sizes[axis] = x.size(lead + axis);
    images.strides[axis] = x.stride(lead + axis) / kItem;
  }
  return images;
}

// The routine's result, whose last `axes` are those of an image.
inline Tensor new_images(Request& request, int rank, const Extent* shape, int axes, bool channels_last) {
  int order[kMaxRank];
  const int channels = rank - axes - 1;
  for (int place = 0; place < rank; ++place)
    order[place] = place < channels ? place : place < rank - 1 ? place + 1 : channels;
  return request.output(0, rank, shape, false, kReal, channels_last ? order : nullptr);
}

}  // namespace mklrnn
