// Theano's convolutions and their gradients. Results have their channels last in memory, as the engine writes
// them, and the Ops that follow keep to that.
#pragma once

#include "convolution/convolution.h"
#include "image_arrays.h"

namespace mklrnn {

// Details: the axes of an image; the groups; then for each axis the stride, the dilation, and the padding
// before and after, which may be one of these.
constexpr i64 kHalf = -1, kFull = -2;

class ConvolutionCall {
 public:
  const int axes;

  explicit ConvolutionCall(Request& request) : axes(request.detail(0)), request_(request) {
    c_.groups = request.detail(1);
  }

  Images input(i64 i) {
    const Images images = images_of(request_.reals(i, 2 + axes), axes);
    require(images.volume() > 0);
    return images;
  }

  // Of the image or the kernel that a gradient is for.
  Images stated_sizes() {
    require(request_.inputs() == 2 + axes);
    Images images = {nullptr, 1, 1, {1, 1, 1}, 0, 0, {}};
    for (int axis = 0; axis < axes; ++axis)
      require((images.sizes[axis] = request_.integers(2 + axis)[0]) > 0);
    return images;
  }

  Images output(const Images& like, bool channels_last) {
    const Extent shape[] = {like.count, like.channels, like.sizes[0], like.sizes[1], like.sizes[2]};
    return images_of(new_images(request_, 2 + axes, shape, axes, channels_last), axes);
  }

  // The sizes of the result, for those of the images and the filters.
  Images settle(const Images& x, const Images& filters) {
    require(x.channels == filters.channels * c_.groups && filters.count % c_.groups == 0);
    Images y = {nullptr, x.count, filters.count, {1, 1, 1}, 0, 0, {}};
    for (int axis = 0; axis < kImageAxes; ++axis) {
      const auto detail = [&](int i) { return axis < axes ? request_.detail(2 + 4 * axis + i) : i < 2; };
      c_.kernel[axis] = filters.sizes[axis];
      c_.strides[axis] = detail(0);
      c_.dilations[axis] = detail(1);
      require(detail(0) > 0 && detail(1) > 0);
      const i64 span = c_.span(axis, 1);
      const auto margin = [&](i64 stated) {
        return stated == kHalf ? span / 2 : stated == kFull ? span - 1 : stated;
      };
      c_.before[axis] = margin(detail(2));
      const i64 room = c_.before[axis] + x.sizes[axis] + margin(detail(3)) - span;
      require(room >= 0);
      y.sizes[axis] = room / c_.strides[axis] + 1;
    }
    return y;
  }

  void require_sizes(const Images& y, const Images& expected) const {
    require(y.count == expected.count && y.channels == expected.channels);
    for (int axis = 0; axis < kImageAxes; ++axis) require(y.sizes[axis] == expected.sizes[axis]);
  }

  // For a convolution of the gradient, in which the kernel and the result have changed places.
  void exchange(const Images& kernel) {
    for (int axis = 0; axis < kImageAxes; ++axis) {
      const i64 stride = c_.strides[axis];
      c_.strides[axis] = c_.dilations[axis];
      c_.dilations[axis] = stride;
      c_.kernel[axis] = kernel.sizes[axis];
    }
  }

  void run(const Images& x, const Images& y, const Images& weights, bool backwards) {
    Tools tools = start(x, y);
    const Images matrix = temporary_matrix(weights);
    copy_images(matrix, weights);
    Filters filters;
    filters.prepare(c_, *tools.engine, matrix.data, backwards);
    (backwards ? convolve_to_images : convolve)(c_, filters, tools);
  }

  void run_to_filters(const Images& x, const Images& y, const Images& gradient) {
    Tools tools = start(x, y);
    const Images matrix = temporary_matrix(gradient);
    matrix.clear();
    convolve_to_filters(c_, matrix.data, tools);
    copy_images(gradient, matrix);
  }

 private:
  Tools start(const Images& x, const Images& y) {
    c_.x = x;
    c_.y = y;
    return request_.tools(c_.cost());
  }

  Images temporary_matrix(const Images& filters) {
    const Extent size = filters.volume();
    return filters.laid_out(request_.temporary(1, &size).reals(), false);
  }

  Request& request_;
  Convolution c_ = {};
};

// Few channels would leave most of a vector empty for the next Op.
inline bool is_best_last(const Images& images) { return images.channels >= 4; }

// (images, filters) -> their correlation
inline void correlate(Request& request) {
  ConvolutionCall call(request);
  const Images x = call.input(0), filters = call.input(1), y = call.settle(x, filters);
  call.run(x, call.output(y, is_best_last(y)), filters, false);
}

// (filters, gradient for the result, sizes of an image) -> the gradient for the images
inline void correlate_to_images(Request& request) {
  ConvolutionCall call(request);
  const Images filters = call.input(0), y = call.input(1);
  Images x = call.stated_sizes();
  x.count = y.count;
  x.channels = filters.channels * request.detail(1);
  call.require_sizes(y, call.settle(x, filters));
  call.run(call.output(x, is_best_last(x)), y, filters, true);
}

// (images, gradient for the result, sizes of the kernel) -> the gradient for the filters
inline void correlate_to_filters(Request& request) {
  ConvolutionCall call(request);
  const Images x = call.input(0), y = call.input(1);
  Images filters = call.stated_sizes();
  filters.count = y.channels;
  filters.channels = x.channels / request.detail(1);
  call.require_sizes(y, call.settle(x, filters));
  call.run_to_filters(x, y, call.output(filters, false));
}

// (images, filters) -> their convolution, for ConvOp. Further details: whether it is a gradient for filters;
// the four sizes of each input that the Op was told, or kAbsent.
inline void convolve_flipped(Request& request) {
  constexpr i64 kFirst = 10;
  ConvolutionCall call(request);
  const Images x = call.input(0), filters = call.input(1).flipped();
  for (int i = 0; i < 8; ++i) {
    const i64 stated = request.detail(kFirst + 1 + i);
    require(stated == kAbsent || stated == request.input(i / 4).size(i % 4));
  }
  const Images y = call.settle(x, filters);
  if (!request.detail(kFirst)) return call.run(x, call.output(y, is_best_last(y)), filters, false);
  // Its kernels are whole images, so its patches would be many times their size.
  call.exchange(y);
  call.run_to_filters(x.exchanged(), filters.exchanged(), call.output(y, false).exchanged());
}

}  // namespace mklrnn
