// Theano's pooling and its gradients. Where the channels lie last in memory, they go in vectors.
#pragma once

#include "image_arrays.h"

namespace mklrnn {

enum PoolMode { kMax, kSumOfWindow, kAverageWithPadding, kAverageWithoutPadding };

// Details: the axes of an image; the mode; whether a window must lie within the padded image.
class Pooling {
 public:
  const PoolMode mode;
  Images x;

  // The window, the strides and the padding are the last three inputs.
  explicit Pooling(Request& request)
      : mode(PoolMode(request.detail(1))), request_(request), axes_(request.detail(0)), whole_(input(0)) {
    x = images_of(whole_, axes_);
    require(x.volume() > 0);
    in_vectors_ = x.channel_stride == 1 && x.channels > 1;
    const bool ignores_border = request.detail(2);
    const auto given = [&](i64 from_end, int axis, i64 otherwise) {
      const Span<const i64> numbers = request.integers(request.inputs() - from_end);
      require(numbers.size == axes_);
      return axis < axes_ ? numbers[axis] : otherwise;
    };
    for (int axis = 0; axis < kImageAxes; ++axis) {
      const i64 size = window_[axis] = given(3, axis, 1), stride = strides_[axis] = given(2, axis, 1),
                padding = padding_[axis] = given(1, axis, 0), length = x.sizes[axis] + 2 * padding;
      require(stride > 0 && padding >= 0 && padding < size && (ignores_border ? length >= size : !padding));
      counts_[axis] =
          1 + (ignores_border ? length - size : max(length - 1 - max(size - stride, 0), 0)) / stride;
    }
    divides_by_window_ = mode == kAverageWithPadding && ignores_border;
  }

  bool is_padded() const { return padding_[0] || padding_[1] || padding_[2]; }

  // Whether each element lies in exactly one window.
  bool tiles() const {
    for (int axis = 0; axis < kImageAxes; ++axis)
      if (strides_[axis] != window_[axis] || counts_[axis] * window_[axis] - padding_[axis] < x.sizes[axis])
        return false;
    return true;
  }

  Images output(bool is_pooled) {
    Extent shape[kMaxRank];
    return images_of(new_images(request_, whole_.rank(), shape_of(is_pooled, shape), axes_, in_vectors_),
                     axes_);
  }

  // An input with a number for each window.
  Images pooled_input(i64 i) {
    Extent shape[kMaxRank];
    const Tensor given = input(i);
    require(given.rank() == whole_.rank() && given.has_shape(shape_of(true, shape)));
    const Images images = images_of(given, axes_);
    if (!in_vectors_ || images.channel_stride == 1) return images;
    const Images copy = images.laid_out(request_.temporary(given.rank(), shape).reals(), false);
    copy_images(copy, images);
    return copy;
  }

  // What a thread takes at a time: an image, or one of its channels.
  struct Part {
    i64 image, channel;
    real* in(const Images& images) const {
      return images.data + image * images.step + channel * images.channel_stride;
    }
  };

  // The rows of x that a window covers along each axis, and its own place.
  struct Window {
    Range rows[kImageAxes];
    i64 place[kImageAxes];

    i64 own(const Images& pooled) const { return pooled.at(0, place[0], place[1], place[2]) - pooled.data; }
    i64 first(const Images& x) const { return x.at(0, rows[0].first, rows[1].first, rows[2].first) - x.data; }

    // Calls body(offset in a, offset in b) for each element, from the first.
    template <class Body>
    MKLRNN_INLINE void each(const Images& a, const Images& b, Body body) const {
      for (i64 i = 0; i < rows[0].size; ++i)
        for (i64 k = 0; k < rows[2].size; ++k)
          for (i64 j = 0, in_a = i * a.strides[0] + k * a.strides[2],
                   in_b = i * b.strides[0] + k * b.strides[2];
               j < rows[1].size; ++j, in_a += a.strides[1], in_b += b.strides[1])
            body(in_a, in_b);
    }
  };

  real divisor(const Window& window) const {
    if (mode == kSumOfWindow) return 1;
    return divides_by_window_ ? window_[0] * window_[1] * window_[2]
                              : window.rows[0].size * window.rows[1].size * window.rows[2].size;
  }

  // Calls body(part, window, first channel within the part, lanes) for all windows. Each part of `cleared`,
  // if there is one, is first set to 0.
  template <class Body>
  void run(const Images* cleared, Body body) const {
    const i64 planes = in_vectors_ ? 1 : x.channels, width = x.channels / planes;
    const double cost = double(x.volume()) * kMoveCost * (in_vectors_ ? 2 : 8);
    request_.run_ranges(x.count * planes, cost, [&](Range range) {
      for (i64 n = range.first; n < range.first + range.size; ++n) {
        const Part part = {n / planes, n % planes};
        if (cleared) __builtin_memset(part.in(*cleared), 0, x.pixels() * width * kItem);
        if (in_vectors_)
          each_window([&](const Window& window) __attribute__((always_inline)) {
            for_vectors(
                width, MKLRNN_BODY { body(part, window, j, lanes); });
          });
        else
          each_window([&](const Window& window)
                          __attribute__((always_inline)) { body(part, window, 0, Whole<1>{}); });
      }
    });
  }

 private:
  Tensor input(i64 i) {
    const Tensor given = request_.input(i);
    require(given.type() == kReal && given.rank() >= axes_);
    for (int axis = 0; axis + 2 < given.rank() - axes_; ++axis)
      if (given.size(axis + 1) == 1 || given.stride(axis) != given.stride(axis + 1) * given.size(axis + 1))
        return given.in_c_order ? given : request_.copy(given);
    return given;
  }

  const Extent* shape_of(bool is_pooled, Extent* shape) const {
    const int lead = whole_.rank() - axes_;
    for (int axis = 0; axis < whole_.rank(); ++axis)
      shape[axis] = is_pooled && axis >= lead ? counts_[axis - lead] : whole_.size(axis);
    return shape;
  }

  template <class Body>
  MKLRNN_INLINE void each_window(Body body) const {
    Window window;
    const auto along = [&](int axis, auto inner) __attribute__((always_inline)) {
      for (i64 i = 0, start = -padding_[axis]; i < counts_[axis]; ++i, start += strides_[axis]) {
        window.place[axis] = i;
        window.rows[axis] = {max(start, 0), min(start + window_[axis], x.sizes[axis]) - max(start, 0)};
        inner();
      }
    };
    along(
        0, [&]() __attribute__((always_inline)) {
          along(
              2, [&]() __attribute__((always_inline)) {
                along(
                    1, [&]() __attribute__((always_inline)) { body(window); });
              });
        });
  }

  Request& request_;
  const int axes_;
  const Tensor whole_;
  i64 window_[kImageAxes], strides_[kImageAxes], padding_[kImageAxes], counts_[kImageAxes];
  bool in_vectors_, divides_by_window_;
};

template <class V, class Lanes>
MKLRNN_INLINE void put(bool is_only_term, real* to, V term, Lanes lanes) {
  if (is_only_term) store(to, term, lanes);
  else add_to(to, term, lanes);
}

#define MKLRNN_WINDOW_BODY                                                        \
  [&](Pooling::Part part, const Pooling::Window& window, i64 channel, auto lanes) \
      __attribute__((always_inline))

// (x, window, strides, padding) -> a number for each window
inline void pool(Request& request) {
  Pooling pooling(request);
  const Images x = pooling.x, y = pooling.output(true);
  pooling.run(
      nullptr, MKLRNN_WINDOW_BODY {
        const real* const first = part.in(x) + window.first(x) + channel;
        auto result = load(first, lanes);
        if (pooling.mode == kMax) {
          // As in Theano, a NaN wins only if it comes first.
          window.each(x, x, [&](i64 at, i64) {
            const auto value = load(first + at, lanes);
            result = value > result ? value : result;
          });
        } else {
          result = decltype(result){};
          window.each(x, x, [&](i64 at, i64) { result += load(first + at, lanes); });
          result /= pooling.divisor(window);
        }
        store(part.in(y) + window.own(y) + channel, result, lanes);
      });
}

// (x, the maxima, their gradient, window, strides, padding) -> the gradient for x. Ties each get all of it.
inline void unpool_maxima(Request& request) {
  Pooling pooling(request);
  const Images x = pooling.x, y = pooling.pooled_input(1), g = pooling.pooled_input(2),
               dx = pooling.output(false);
  const bool tiles = pooling.tiles();
  pooling.run(
      tiles ? nullptr : &dx, MKLRNN_WINDOW_BODY {
        const real* const from = part.in(x) + window.first(x) + channel;
        real* const to = part.in(dx) + window.first(dx) + channel;
        const auto top = load(part.in(y) + window.own(y) + channel, lanes),
                   gradient = load(part.in(g) + window.own(g) + channel, lanes);
        window.each(x, dx, [&](i64 in_x, i64 in_dx) {
          put(tiles, to + in_dx, load(from + in_x, lanes) == top ? gradient : decltype(top){}, lanes);
        });
      });
}

// (x, the gradient for the sums or averages, window, strides, padding) -> the gradient for x
inline void unpool_sums(Request& request) {
  Pooling pooling(request);
  require(pooling.mode != kAverageWithoutPadding || !pooling.is_padded());
  const Images g = pooling.pooled_input(1), dx = pooling.output(false);
  const bool tiles = pooling.tiles();
  pooling.run(
      tiles ? nullptr : &dx, MKLRNN_WINDOW_BODY {
        real* const to = part.in(dx) + window.first(dx) + channel;
        const auto gradient = load(part.in(g) + window.own(g) + channel, lanes) / pooling.divisor(window);
        window.each(dx, dx, [&](i64 at, i64) { put(tiles, to + at, gradient, lanes); });
      });
}

}  // namespace mklrnn
