// The primitives of cell/primitives/convolutions.py, for one token.
#pragma once

#include "convolution/convolution.h"

namespace mklrnn::routines {

struct ConvolutionSizes {
  i64 images, channels, filters, groups, channels_first;
  struct {
    i64 x, y, kernel, stride, dilation, before;
  } axes[kImageAxes];

  Convolution of(const real* x, const real* y) const {
    Convolution c = {};
    c.x.count = c.y.count = images;
    c.x.channels = channels;
    c.y.channels = filters;
    c.groups = groups;
    for (int i = 0; i < kImageAxes; ++i) {
      c.x.sizes[i] = axes[i].x;
      c.y.sizes[i] = axes[i].y;
      c.kernel[i] = axes[i].kernel;
      c.strides[i] = axes[i].stride;
      c.dilations[i] = axes[i].dilation;
      c.before[i] = axes[i].before;
    }
    c.x = c.x.laid_out(const_cast<real*>(x), channels_first);
    c.y = c.y.laid_out(const_cast<real*>(y), channels_first);
    return c;
  }
};

inline bool has_terms(const Convolution& c) { return c.x.volume() && c.y.volume() && c.depth(); }

template <class Number>
void convolve(real* y, const real* x, const Number* weights, const ConvolutionSizes& sizes, Filters& filters,
              i64 array, Tools& tools) {
  const Convolution c = sizes.of(x, y);
  if (!has_terms(c)) return c.y.clear();
  filters.prepare(c, *tools.engine, weights, false, array);
  mklrnn::convolve(c, filters, tools);
}

inline void convolve_to_images(real* x, const real* y, const real* weights, const ConvolutionSizes& sizes,
                               Filters& filters, i64, Tools& tools) {
  const Convolution c = sizes.of(x, y);
  if (!has_terms(c)) return c.x.clear();
  filters.prepare(c, *tools.engine, weights, true);
  mklrnn::convolve_to_images(c, filters, tools);
}

inline void convolve_to_filters(real* gradient, const real* x, const real* y, const ConvolutionSizes& sizes,
                                Tools& tools) {
  if (const Convolution c = sizes.of(x, y); has_terms(c)) mklrnn::convolve_to_filters(c, gradient, tools);
}

}  // namespace mklrnn::routines
