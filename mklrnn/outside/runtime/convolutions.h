// Theano's convolutions and their gradients. A private result has its channels last in memory, as the engine
// writes them, and the Ops that follow keep to that.
#pragma once

#include "convolution/convolution.h"
#include "image_arrays.h"
#include "planar.h"

namespace mklrnn {

inline bool are_finite(const real* numbers, i64 count) {
  Vec zeros = {};
  for_vectors(count, MKLRNN_BODY { zeros += 0 * load(numbers + j, lanes); });
  return total(zeros) == 0;
}

class ConvolutionCall {
 public:
  ConvolutionCall(Request& request, const ConvolutionOptions& options)
      : request_(request), options_(options), axes_(options.image_axes) {
    c_.groups = options.groups;
  }

  Images input(i64 i) {
    const Images images = images_of(request_.reals(i, 2 + axes_), axes_);
    require(images.volume() > 0);
    return images;
  }

  // The sizes of the images or the filters that a gradient is for. Those of one image follow the two arrays.
  Images stated_sizes(i64 count, i64 channels) {
    require(request_.inputs() == 2 + axes_);
    Images images = Images::of_size(count, channels);
    for (int axis = 0; axis < axes_; ++axis) {
      images.sizes[axis] = request_.integers(2 + axis)[0];
      require(images.sizes[axis] > 0);
    }
    return images;
  }

  // Sets the convolution up for these sizes, and returns those of its result.
  Images result_sizes(const Images& x, const Images& filters) {
    require(x.channels == filters.channels * c_.groups && filters.count % c_.groups == 0);
    Images y = Images::of_size(x.count, filters.count);
    for (int axis = 0; axis < kImageAxes; ++axis) {
      const ConvolutionAxis given = axis < axes_ ? options_.axes[axis] : kAxisOfOnePixel;
      require(given.stride > 0 && given.dilation > 0);
      c_.kernel[axis] = filters.sizes[axis];
      c_.strides[axis] = given.stride;
      c_.dilations[axis] = given.dilation;
      const i64 span = c_.span(axis, 1);
      c_.before[axis] = padding(given.before, span);
      const i64 padded = c_.before[axis] + x.sizes[axis] + padding(given.after, span);
      require(padded >= span);
      y.sizes[axis] = (padded - span) / given.stride + 1;
    }
    return y;
  }

  Images new_filters(const Images& sizes) { return output(sizes, false); }

  // For a convolution of the gradient, in which the kernel and the result have changed places.
  void exchange_kernel(const Images& kernel) {
    for (int axis = 0; axis < kImageAxes; ++axis) {
      std::swap(c_.strides[axis], c_.dilations[axis]);
      c_.kernel[axis] = kernel.sizes[axis];
    }
  }

  // Makes y, or if `kBackwards` x, of which only the sizes are given.
  template <bool kBackwards>
  void convolve(const Images& x, const Images& y, const Images& weights) {
    c_.x = x;
    c_.y = y;
    if (!kBackwards) skip_unread_pixels();
    Images& result = kBackwards ? c_.x : c_.y;
    // Few channels would leave most of a vector empty for the next Op.
    const bool channels_last = options_.is_private && result.channels >= 4;
    const bool in_planes =
        kBackwards ? suits_planes(c_, Unknown::x) : !channels_last && suits_planes(c_, Unknown::y);
    result = output(result, channels_last && !in_planes);
    const Images matrix = as_matrix(weights, in_planes);
    if (matrix.data != weights.data) copy_images(matrix, weights);
    if (in_planes) {
      const bool is_direct = needs_no_patches(c_, kBackwards ? Unknown::x : Unknown::y) &&
                             (kBackwards || may_skip_padding(matrix));
      const PlanarConvolution planar(c_, is_direct);
      if constexpr (kBackwards) return planar.convolve_to_images(request_, matrix.data);
      else return planar.convolve(request_, matrix.data);
    }
    RoutineWorkers workers(request_.host, c_.cost());
    Tools tools = workers.tools();
    Filters filters(c_.pixels() > 2 * kMinPatches);
    BorrowedScratch<Filters> memory;
    filters.swap_memory(memory);
    filters.prepare(c_, *tools.engine, first_number(matrix), kBackwards);
    if constexpr (kBackwards) convolve_to_images(c_, filters, tools);
    else mklrnn::convolve(c_, filters, tools);
    filters.swap_memory(memory);
  }

  void convolve_to_filters(const Images& x, const Images& y, const Images& gradient) {
    c_.x = x;
    c_.y = y;
    skip_unread_pixels();
    const bool in_planes = suits_planes(c_, Unknown::filters);
    const Images matrix = as_matrix(gradient, in_planes);
    if (in_planes) {
      PlanarConvolution(c_, needs_no_patches(c_, Unknown::filters) && may_skip_padding(y))
          .convolve_to_filters(request_, matrix.data);
    } else {
      matrix.clear();
      RoutineWorkers workers(request_.host, c_.cost());
      Tools tools = workers.tools();
      mklrnn::convolve_to_filters(c_, matrix.data, tools);
    }
    if (matrix.data != gradient.data) copy_images(gradient, matrix);
  }

 private:
  static constexpr ConvolutionAxis kAxisOfOnePixel = {.stride = 1, .dilation = 1, .before = 0, .after = 0};

  static i64 padding(i64 stated, i64 span) {
    if (stated == kHalf) return span / 2;
    return stated == kFull ? span - 1 : stated;
  }

  // Its zeros make NaNs where they meet numbers that are not finite.
  bool may_skip_padding(const Images& others) const {
    bool is_padded = false;
    for (int axis = 0; axis < kImageAxes; ++axis)
      is_padded |= c_.before[axis] || c_.span(axis, c_.y.sizes[axis]) > c_.x.sizes[axis];
    return !is_padded || (others.has_no_gaps(true) && are_finite(others.data, others.volume()));
  }

  // Those between the strides of a kernel that is one pixel long, which then need not be copied.
  void skip_unread_pixels() {
    for (int axis = 0; axis < kImageAxes; ++axis) {
      if (c_.kernel[axis] > 1 || c_.before[axis]) continue;
      c_.x.sizes[axis] = divide_up(c_.x.sizes[axis], c_.strides[axis]);
      c_.x.strides[axis] *= std::exchange(c_.strides[axis], 1);
    }
  }

  Images output(const Images& sizes, bool channels_last) {
    const Extent shape[] = {sizes.count, sizes.channels, sizes.sizes[0], sizes.sizes[1], sizes.sizes[2]};
    return images_of(image_output(request_, 2 + axes_, shape, axes_, channels_last), axes_);
  }

  // The filters as the matrix that the convolution works with: where they lie, or else a temporary.
  Images as_matrix(const Images& filters, bool in_planes) {
    if (filters.has_no_gaps(in_planes)) return filters;
    // It takes about twice as long to put a patch in the order of the filters as a filter in that of a patch.
    if (!in_planes && (c_.has_narrow_groups() || 2 * c_.pixels() < c_.group_filters())) {
      if (filters.has_no_gaps(true)) c_.order = TermOrder::taps_last;
      else if (filters.flipped().has_no_gaps(true)) c_.order = TermOrder::taps_reversed;
    }
    if (c_.order != TermOrder::channels_last) return filters;
    const Extent size = filters.volume();
    return filters.laid_out(request_.temporary(1, &size).reals(), in_planes);
  }

  const real* first_number(const Images& matrix) const {
    return c_.order == TermOrder::taps_reversed ? matrix.flipped().data : matrix.data;
  }

  Request& request_;
  const ConvolutionOptions& options_;
  const int axes_;
  Convolution c_ = {};
};

// (images, filters) -> their correlation
inline void correlate(Request& request, const ConvolutionOptions& options) {
  ConvolutionCall call(request, options);
  const Images x = call.input(0), filters = call.input(1);
  call.convolve<false>(x, call.result_sizes(x, filters), filters);
}

// (filters, gradient for the result, sizes of an image) -> the gradient for the images
inline void correlate_to_images(Request& request, const ConvolutionOptions& options) {
  ConvolutionCall call(request, options);
  const Images filters = call.input(0), y = call.input(1);
  const Images x = call.stated_sizes(y.count, filters.channels * options.groups);
  require(y.has_sizes_of(call.result_sizes(x, filters)));
  call.convolve<true>(x, y, filters);
}

// (images, gradient for the result, sizes of the kernel) -> the gradient for the filters
inline void correlate_to_filters(Request& request, const ConvolutionOptions& options) {
  ConvolutionCall call(request, options);
  const Images x = call.input(0), y = call.input(1);
  const Images filters = call.stated_sizes(y.channels, x.channels / options.groups);
  require(y.has_sizes_of(call.result_sizes(x, filters)));
  call.convolve_to_filters(x, y, call.new_filters(filters));
}

// (images, filters) -> their convolution, for ConvOp
inline void convolve_flipped(Request& request, const ConvolutionOptions& options) {
  ConvolutionCall call(request, options);
  const Images x = call.input(0), filters = call.input(1).flipped();
  for (int input = 0; input < 2; ++input)
    for (int axis = 0; axis < 4; ++axis) {
      const i64 stated = options.stated_sizes[input][axis];
      require(stated == kAbsent || stated == request.input(input).size(axis));
    }
  // ConvOp skips the padding, where we multiply its zeros.
  if (const Tensor w = request.input(1); options.axes[0].before == kFull)
    require(are_finite((w.in_c_order ? w : request.copy(w)).reals(), w.count()));
  const Images y = call.result_sizes(x, filters);
  if (!options.is_for_filters) return call.convolve<false>(x, y, filters);
  // Its kernels are whole images, so its patches would be many times their size.
  call.exchange_kernel(y);
  call.convolve_to_filters(x.exchanged(), filters.exchanged(), call.new_filters(y).exchanged());
}

}  // namespace mklrnn
