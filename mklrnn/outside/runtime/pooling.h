// Theano's pooling and its gradients. Each lane of a vector takes a plane, which is one channel of one image.
#pragma once

#include "image_arrays.h"
#include "memory.h"

namespace mklrnn {

// In place of the lanes of a vector, where planes go one at a time.
struct Scalar {};
MKLRNN_INLINE real load(const real* p, Scalar) { return *p; }
MKLRNN_INLINE void store(real* p, real x, Scalar) { *p = x; }
MKLRNN_INLINE void add_to(real* p, real x, Scalar) { *p += x; }

// The rows of x that a window covers along each axis, and its own place.
struct Window {
  Range rows[kImageAxes];
  i64 place[kImageAxes];

  real* own(const Images& pooled) const { return pooled.at(0, place[0], place[1], place[2]); }
  real* corner(const Images& x) const { return x.at(0, rows[0].first, rows[1].first, rows[2].first); }

  // Calls body(offset in a, offset in b) for each element, from the corner. There is one at least.
  template <class Body>
  MKLRNN_INLINE void for_elements(const Images& a, const Images& b, Body body) const {
    if (rows[0].size < 1 || rows[1].size < 1 || rows[2].size < 1) __builtin_unreachable();
    for (i64 i = 0; i < rows[0].size; ++i)
      for (i64 j = 0; j < rows[1].size; ++j) {
        const i64 in_a = i * a.strides[0] + j * a.strides[1], in_b = i * b.strides[0] + j * b.strides[1];
        for (i64 k = 0; k < rows[2].size; ++k) body(in_a + k * a.strides[2], in_b + k * b.strides[2]);
      }
  }
};

// An image of fewer axes has those of length 1 first, so that the innermost loops are its own.
class Pooling {
 public:
  Images x;

  // The window, the strides and the padding are the last three inputs.
  Pooling(Request& request, const PoolOptions& options)
      : request_(request), options_(options), axes_(options.image_axes), whole_(input(0)) {
    x = images(whole_);
    require(x.volume() > 0);
    has_channels_last_ = x.channel_stride == 1 && x.channels > 1;
    read_sizes(request.inputs() - 3, 1, window_);
    read_sizes(request.inputs() - 2, 1, strides_);
    read_sizes(request.inputs() - 1, 0, padding_);
    for (int axis = 0; axis < kImageAxes; ++axis) counts_[axis] = count_windows(axis);
  }

  bool is_padded() const { return padding_[0] || padding_[1] || padding_[2]; }

  // Whether each element lies in exactly one window.
  bool tiles() const {
    for (int axis = 0; axis < kImageAxes; ++axis) {
      const bool reaches_end = counts_[axis] * window_[axis] - padding_[axis] >= x.sizes[axis];
      if (strides_[axis] != window_[axis] || !reaches_end) return false;
    }
    return true;
  }

  Images output(bool is_pooled) {
    Extent shape[kMaxRank];
    const bool channels_last = has_channels_last_ && options_.is_private;
    return images(image_output(request_, whole_.rank(), shape_of(is_pooled, shape), axes_, channels_last));
  }

  // An input with a number for each window.
  Images pooled_input(i64 i) {
    Extent shape[kMaxRank];
    const Tensor given = input(i);
    require(given.rank() == whole_.rank() && given.has_shape(shape_of(true, shape)));
    return images(given);
  }

  real divisor(const Window& window) const {
    if (options_.mode == kSum) return 1;
    if (options_.mode == kAverageIncPad && options_.ignores_border) return taps();
    return window.rows[0].size * window.rows[1].size * window.rows[2].size;
  }

  // Calls body(arrays, window, plane, lanes) for all windows, with some planes of the arrays at a time. The
  // last array is the output, which starts at 0 if it `adds`.
  template <int N, class Body>
  void for_planes(const Images (&given)[N], bool adds, Body body) const {
    bool joins = !has_channels_last_;
    for (const Images& array : given) joins = joins && array.has_even_planes();
    Images arrays[N];
    for (int i = 0; i < N; ++i) arrays[i] = joins ? given[i].as_one_image() : given[i];
    const i64 planes = arrays[0].channels, width = planes_at_once(planes), strips = divide_up(planes, width);
    const double reads = double(x.count) * x.channels * counts_[0] * counts_[1] * counts_[2] * taps();
    const double cost = (2.0 * x.volume() + (width == 1 ? reads : reads / kLanes)) * kMoveCost;
    request_.share_ranges(arrays[0].count * strips, cost, [&](Range range) {
      BorrowedScratch<Pooling> scratch;
      for (const i64 n : range) {
        const i64 first = n % strips * width;
        Images part[N];
        for (int i = 0; i < N; ++i)
          part[i] = arrays[i].some({n / strips, 1}).some_channels({first, min(width, planes - first)});
        pool_part(part, adds, scratch, body);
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

  Images images(const Tensor& array) const { return images_of(array, axes_, kImageAxes - axes_); }
  i64 taps() const { return window_[0] * window_[1] * window_[2]; }

  void read_sizes(i64 input, i64 otherwise, i64* sizes) {
    const Span<const i64> numbers = request_.integers(input);
    require(numbers.size == axes_);
    fill_items(sizes, kImageAxes, otherwise);
    copy_items(sizes + kImageAxes - axes_, numbers.items, axes_);
  }

  i64 count_windows(int axis) const {
    const i64 size = window_[axis], stride = strides_[axis], length = x.sizes[axis] + 2 * padding_[axis];
    require(stride > 0 && padding_[axis] >= 0 && padding_[axis] < size);
    require(options_.ignores_border ? length >= size : !padding_[axis]);
    const i64 last_start =
        options_.ignores_border ? length - size : max(length - 1 - max(size - stride, 0), 0);
    return 1 + last_start / stride;
  }

  const Extent* shape_of(bool is_pooled, Extent* shape) const {
    copy_items(shape, whole_.shape(), whole_.rank());
    if (is_pooled) copy_items(shape + whole_.rank() - axes_, counts_ + kImageAxes - axes_, axes_);
    return shape;
  }

  // Planes that lie apart are transposed for the lanes, unless they are too few or too large to repay it.
  i64 planes_at_once(i64 planes) const {
    if (has_channels_last_) return planes;
    if (planes < 4 || x.pixels() * kVectorBytes > 8 * kCacheBytes) return 1;
    return kLanes * max(256 / x.pixels(), 1);
  }

  // Arrays that do not have their channels last pass through `scratch`.
  template <int N, class Body>
  void pool_part(const Images (&given)[N], bool adds, Scratch& scratch, Body body) const {
    Images arrays[N];
    measure_and_place(scratch, [&](Arena& arena) {
      for (int i = 0; i < N; ++i) {
        arrays[i] = given[i];
        if (!given[i].has_channels_last())
          arrays[i] = given[i].laid_out(arena.take<real>(given[i].volume()), false);
      }
    });
    for (int i = 0; i < N - 1; ++i)
      if (arrays[i].data != given[i].data) copy_images(arrays[i], given[i]);
    if (adds) arrays[N - 1].clear();
    const i64 width = arrays[0].channels;
    if (width == 1)
      for_windows(
          1, [=](const Window& window) __attribute__((always_inline)) { body(arrays, window, 0, Scalar{}); });
    else
      for_windows(width, [=](const Window& window) __attribute__((always_inline)) {
        for_vectors(width, MKLRNN_BODY { body(arrays, window, j, lanes); });
      });
    if (arrays[N - 1].data != given[N - 1].data) copy_images(given[N - 1], arrays[N - 1]);
  }

  template <class Body>
  __attribute__((noinline)) void for_windows(i64 planes, Body body) const {
    Window window;
    const auto move = [&](int axis, i64 place) __attribute__((always_inline)) {
      const i64 start = place * strides_[axis] - padding_[axis];
      window.place[axis] = place;
      window.rows[axis] = Range::between(max(start, 0), min(start + window_[axis], x.sizes[axis]));
    };
    const double row_cost = double(counts_[2]) * taps() * planes;
    for (i64 i = 0; i < counts_[0]; ++i) {
      move(0, i);
      for (i64 j = 0; j < counts_[1]; ++j) {
        move(1, j);
        for (i64 k = 0; k < counts_[2]; ++k) {
          move(2, k);
          body(window);
        }
        if (row_cost > kTaskCost && request_.host.stop_after(row_cost)) return;
      }
    }
  }

  Request& request_;
  const PoolOptions& options_;
  const int axes_;
  const Tensor whole_;
  i64 window_[kImageAxes], strides_[kImageAxes], padding_[kImageAxes], counts_[kImageAxes];
  bool has_channels_last_;
};

template <class V, class Lanes>
MKLRNN_INLINE void put(bool adds, real* to, V term, Lanes lanes) {
  if (adds) add_to(to, term, lanes);
  else store(to, term, lanes);
}

#define MKLRNN_WINDOW_BODY \
  [&](const auto& arrays, const Window& window, i64 plane, auto lanes) __attribute__((always_inline))

// (x, window, strides, padding) -> a number for each window
inline void pool(Request& request, const PoolOptions& options) {
  Pooling pooling(request, options);
  pooling.for_planes(
      {pooling.x, pooling.output(true)}, false, MKLRNN_WINDOW_BODY {
        const Images &x = arrays[0], &y = arrays[1];
        const real* const corner = window.corner(x) + plane;
        auto result = load(corner, lanes);
        if (options.mode == kMax) {
          // As in Theano, a NaN wins only if it comes first.
          window.for_elements(x, x, [&](i64 at, i64) {
            const auto value = load(corner + at, lanes);
            result = value > result ? value : result;
          });
        } else {
          result = decltype(result){};
          window.for_elements(x, x, [&](i64 at, i64) { result += load(corner + at, lanes); });
          result /= pooling.divisor(window);
        }
        store(window.own(y) + plane, result, lanes);
      });
}

// (x, the maxima, their gradient, window, strides, padding) -> the gradient for x. Ties each get all of it.
inline void unpool_maxima(Request& request, const PoolOptions& options) {
  Pooling pooling(request, options);
  const Images all[] = {pooling.x, pooling.pooled_input(1), pooling.pooled_input(2), pooling.output(false)};
  const bool adds = !pooling.tiles();
  pooling.for_planes(
      all, adds, MKLRNN_WINDOW_BODY {
        const Images &x = arrays[0], &y = arrays[1], &dy = arrays[2], &dx = arrays[3];
        const real* const from = window.corner(x) + plane;
        real* const to = window.corner(dx) + plane;
        const auto top = load(window.own(y) + plane, lanes), gradient = load(window.own(dy) + plane, lanes);
        window.for_elements(x, dx, [&](i64 in_x, i64 in_dx) {
          put(adds, to + in_dx, load(from + in_x, lanes) == top ? gradient : decltype(top){}, lanes);
        });
      });
}

// (x, the gradient for the sums or averages, window, strides, padding) -> the gradient for x
inline void unpool_sums(Request& request, const PoolOptions& options) {
  Pooling pooling(request, options);
  require(options.mode != kAverageExcPad || !pooling.is_padded());
  const bool adds = !pooling.tiles();
  pooling.for_planes(
      {pooling.pooled_input(1), pooling.output(false)}, adds, MKLRNN_WINDOW_BODY {
        const Images &dy = arrays[0], &dx = arrays[1];
        real* const to = window.corner(dx) + plane;
        const auto gradient = load(window.own(dy) + plane, lanes) / pooling.divisor(window);
        window.for_elements(dx, dx, [&](i64 at, i64) { put(adds, to + at, gradient, lanes); });
      });
}

}  // namespace mklrnn
