// Theano's pooling and its gradients. Each lane of a vector takes a plane, which is one channel of one image.
// Where planes are few, four windows go at once instead.
#pragma once

#include "image_arrays.h"
#include "memory.h"

namespace mklrnn {

// The numbers that one array has for some windows: side by side, four that lie apart, or a single one.
template <class Lanes>
struct Adjacent {
  real* first;
  Lanes lanes;

  MKLRNN_INLINE Vec read(i64 at = 0) const { return load(first + at, lanes); }
  MKLRNN_INLINE void write(i64 at, Vec v, bool adds) const {
    store(first + at, adds ? read(at) + v : v, lanes);
  }
};

struct FourApart {
  real* first;
  i64 stride;

  MKLRNN_INLINE Vector<real, 4> read(i64 at = 0) const {
    const real* const p = first + at;
    return Vector<real, 4>{p[0], p[stride], p[2 * stride], p[3 * stride]};
  }
  MKLRNN_INLINE void write(i64 at, Vector<real, 4> v, bool adds) const {
    real* const p = first + at;
    if (adds) v += read(at);
    MKLRNN_UNROLL
    for (int i = 0; i < 4; ++i) p[i * stride] = v[i];
  }
};

struct Single {
  real* first;

  MKLRNN_INLINE real read(i64 at = 0) const { return first[at]; }
  MKLRNN_INLINE void write(i64 at, real v, bool adds) const { first[at] = adds ? first[at] + v : v; }
};

// The arrays of a call. One that a routine does not have repeats another of the same sizes.
enum PoolArray { kImages, kImageSlopes, kPooled, kPooledSlopes, kPoolArrays };

struct PoolLoop {
  i64 size, strides[kPoolArrays];
};

// The part of a window that lies within the image.
struct Window {
  PoolLoop loops[kImageAxes];
  real divisor;

  // Calls body(offset in the images, offset in their slopes) for each element. There is one at least.
  template <class Body>
  MKLRNN_INLINE void for_elements(Body body) const {
    const PoolLoop &a = loops[0], &b = loops[1], &c = loops[2];
    if (a.size < 1 || b.size < 1 || c.size < 1) __builtin_unreachable();
    for (i64 i = 0; i < a.size; ++i)
      for (i64 j = 0; j < b.size; ++j) {
        const i64 in_x = i * a.strides[0] + j * b.strides[0], in_dx = i * a.strides[1] + j * b.strides[1];
        for (i64 k = 0; k < c.size; ++k) body(in_x + k * c.strides[0], in_dx + k * c.strides[1]);
      }
  }
};

// Applies a routine's formula to the windows of two loops. The inner one has no gaps if it is `in_vectors`.
using PoolKernel = void (*)(real* const* arrays, const PoolLoop* loops, const Window& window, bool in_vectors,
                            bool adds);

template <class Formula>
void pool_kernel(real* const* arrays, const PoolLoop* loops, const Window& given, bool in_vectors,
                 bool adds) {
  const Window window = given;
  const PoolLoop outer = loops[0], inner = loops[1];
  for (i64 i = 0; i < outer.size; ++i) {
    const auto row = [&](int n) __attribute__((always_inline)) { return arrays[n] + i * outer.strides[n]; };
    if (in_vectors) {
      for_vectors(
          inner.size, MKLRNN_BODY {
            Formula::apply(window, adds, [&](int n) { return Adjacent<decltype(lanes)>{row(n) + j, lanes}; });
          });
      continue;
    }
    i64 j = 0;
    for (; j + 4 <= inner.size; j += 4)
      Formula::apply(window, adds,
                     [&](int n) { return FourApart{row(n) + j * inner.strides[n], inner.strides[n]}; });
    for (; j < inner.size; ++j)
      Formula::apply(window, adds, [&](int n) { return Single{row(n) + j * inner.strides[n]}; });
  }
}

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

  void run(PoolKernel kernel, const Images (&given)[kPoolArrays], PoolArray written) const {
    bool joins = !has_channels_last_;
    for (const Images& array : given) joins = joins && array.has_even_planes();
    const i64 count = joins ? 1 : x.count, planes = joins ? x.count * x.channels : x.channels;
    const i64 width = planes_at_once(planes), strips = divide_up(planes, width);
    const double reads = double(x.count) * x.channels * counts_[0] * counts_[1] * counts_[2] * taps();
    const double cost = (2.0 * x.volume() + (width == 1 ? reads : reads / kLanes)) * kMoveCost;
    request_.share_ranges(count * strips, cost, [&](Range range) {
      for (const i64 n : range) {
        const i64 image = n < strips ? 0 : n / strips, first = (n - image * strips) * width;
        Images part[kPoolArrays];
        for (int i = 0; i < kPoolArrays; ++i) {
          Images& own = part[i] = given[i];
          if (joins && own.channels == 1) own.channel_stride = own.step;
          own.data += image * own.step + first * own.channel_stride;
          own.count = 1;
          own.channels = min(width, planes - first);
        }
        if (part[0].channels < min_planes()) pool_part(kernel, part, written, false);
        else pool_with_channels_last(kernel, part, written);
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

  // Whether each element lies in exactly one window.
  bool tiles() const {
    for (int axis = 0; axis < kImageAxes; ++axis) {
      const bool reaches_end = counts_[axis] * window_[axis] - padding_[axis] >= x.sizes[axis];
      if (strides_[axis] != window_[axis] || !reaches_end) return false;
    }
    return true;
  }

  // Planes that lie apart are transposed for the lanes, unless they are too few or too large to repay it.
  i64 min_planes() const { return has_channels_last_ ? 4 : max(max(kLanes / 2, 4), 512 / x.pixels()); }
  i64 planes_at_once(i64 planes) const {
    if (has_channels_last_) return planes;
    if (x.pixels() * kVectorBytes > 8 * kCacheBytes || (x.pixels() > 4096 && planes < min_planes())) return 1;
    return max(kLanes, 4) * max(256 / x.pixels(), 1);
  }

  // Arrays that do not lie so pass through scratch.
  void pool_with_channels_last(PoolKernel kernel, const Images* given, PoolArray written) const {
    BorrowedScratch<Pooling> scratch;
    Images arrays[kPoolArrays];
    const auto repeats = [&](int i) {
      return i % 2 && given[i].data == given[i - 1].data && given[i].lies_like(given[i - 1]);
    };
    measure_and_place(scratch, [&](Arena& arena) {
      for (int i = 0; i < kPoolArrays; ++i) {
        if (repeats(i)) arrays[i] = arrays[i - 1];
        else if (given[i].has_channels_last()) arrays[i] = given[i];
        else arrays[i] = given[i].laid_out(arena.take<real>(given[i].volume()), false);
      }
    });
    for (int i = 0; i < kPoolArrays; ++i)
      if (arrays[i].data != given[i].data && given[i].data != given[written].data && !repeats(i))
        copy_images(arrays[i], given[i]);
    pool_part(kernel, arrays, written, true);
    if (arrays[written].data != given[written].data) copy_images(given[written], arrays[written]);
  }

  // Along an axis, the windows from `first` on that cover as many rows of x as it does.
  struct Run {
    Range windows, rows;  // the rows of the first
  };
  Run run_from(int axis, i64 first) const {
    const i64 start = first * strides_[axis] - padding_[axis], room = x.sizes[axis] - start - window_[axis];
    const i64 count =
        start < 0 || room < strides_[axis] ? 1 : min(room / strides_[axis] + 1, counts_[axis] - first);
    return {{first, count}, Range::between(max(start, 0), min(start + window_[axis], x.sizes[axis]))};
  }

  void pool_part(PoolKernel kernel, const Images* arrays, PoolArray written, bool in_vectors) const {
    const bool adds = written == kImageSlopes && !tiles();
    if (adds) arrays[written].clear();
    Run runs[kImageAxes];
    for (i64 i = 0; i < counts_[0]; i = runs[0].windows.stop()) {
      runs[0] = run_from(0, i);
      for (i64 j = 0; j < counts_[1]; j = runs[1].windows.stop()) {
        runs[1] = run_from(1, j);
        for (i64 k = 0; k < counts_[2]; k = runs[2].windows.stop()) {
          runs[2] = run_from(2, k);
          if (!pool_runs(kernel, arrays, runs, in_vectors, adds)) return;
        }
      }
    }
  }

  // False if the call was stopped.
  bool pool_runs(PoolKernel kernel, const Images* arrays, const Run* runs, bool in_vectors, bool adds) const {
    Window window;
    PoolLoop loops[kImageAxes + 1];
    real* corners[kPoolArrays];
    PoolLoop* const along = in_vectors ? loops : loops + 1;
    PoolLoop& planes = loops[in_vectors ? kImageAxes : 0];
    planes.size = arrays[0].channels;
    for (int n = 0; n < kPoolArrays; ++n) {
      corners[n] = arrays[n].data;
      planes.strides[n] = arrays[n].channel_stride;
    }
    i64 elements = 1;
    for (int axis = 0; axis < kImageAxes; ++axis) {
      along[axis].size = runs[axis].windows.size;
      elements *= window.loops[axis].size = runs[axis].rows.size;
      for (int n = 0; n < kPoolArrays; ++n) {
        const i64 stride = window.loops[axis].strides[n] = arrays[n].strides[axis];
        along[axis].strides[n] = n < kPooled ? stride * strides_[axis] : stride;
        corners[n] += stride * (n < kPooled ? runs[axis].rows : runs[axis].windows).first;
      }
    }
    const bool counts_padding = options_.mode == kAverageIncPad && options_.ignores_border;
    window.divisor = options_.mode == kSum ? 1 : counts_padding ? taps() : elements;
    // The inner loops should be long ones. The elements keep their order.
    for (const int axis : {1, 0})
      if (window.loops[2].size == 1) std::swap(window.loops[2], window.loops[axis]);
    for (int inner = in_vectors ? 2 : 3; inner >= 2; --inner)
      for (int n = inner; n--;)
        if (loops[inner].size < min(loops[n].size, 8)) std::swap(loops[inner], loops[n]);

    const double row_cost = double(loops[3].size) * elements;
    const i64 band = clamp(kPollCost / row_cost, 1, loops[2].size), rows = loops[2].size;
    for (i64 i = 0; i < loops[0].size; ++i)
      for (i64 j = 0; j < loops[1].size; ++j)
        for (i64 k = 0; k < rows; k += band) {
          real* at[kPoolArrays];
          for (int n = 0; n < kPoolArrays; ++n)
            at[n] = corners[n] + i * loops[0].strides[n] + j * loops[1].strides[n] + k * loops[2].strides[n];
          loops[2].size = min(band, rows - k);
          kernel(at, loops + 2, window, in_vectors, adds);
          if (band * row_cost > kTaskCost && request_.host.stop_after(band * row_cost)) return false;
        }
    return true;
  }

  Request& request_;
  const PoolOptions& options_;
  const int axes_;
  const Tensor whole_;
  i64 window_[kImageAxes], strides_[kImageAxes], padding_[kImageAxes], counts_[kImageAxes];
  bool has_channels_last_;
};

// A formula gets the numbers of each array for some windows from of(array).
struct Maximum {
  // As in Theano, a NaN wins only if it comes first.
  template <class Of>
  static MKLRNN_INLINE void apply(const Window& window, bool, Of of) {
    const auto x = of(kImages);
    auto top = x.read();
    window.for_elements([&](i64 at, i64) {
      const auto value = x.read(at);
      top = value > top ? value : top;
    });
    of(kPooled).write(0, top, false);
  }
};

struct Average {
  template <class Of>
  static MKLRNN_INLINE void apply(const Window& window, bool, Of of) {
    const auto x = of(kImages);
    decltype(x.read()) sum = {};
    window.for_elements([&](i64 at, i64) { sum += x.read(at); });
    of(kPooled).write(0, sum / window.divisor, false);
  }
};

struct MaximumSlopes {
  // Ties each get all of it.
  template <class Of>
  static MKLRNN_INLINE void apply(const Window& window, bool adds, Of of) {
    const auto x = of(kImages), dx = of(kImageSlopes);
    const auto top = of(kPooled).read(), slope = of(kPooledSlopes).read();
    window.for_elements(
        [&](i64 in_x, i64 in_dx) { dx.write(in_dx, x.read(in_x) == top ? slope : decltype(top){}, adds); });
  }
};

struct AverageSlopes {
  template <class Of>
  static MKLRNN_INLINE void apply(const Window& window, bool adds, Of of) {
    const auto dx = of(kImageSlopes);
    const auto slope = of(kPooledSlopes).read() / window.divisor;
    window.for_elements([&](i64, i64 at) { dx.write(at, slope, adds); });
  }
};

// (x, window, strides, padding) -> a number for each window
inline void pool_maxima(Request& request, const PoolOptions& options) {
  Pooling pooling(request, options);
  const Images y = pooling.output(true);
  pooling.run(pool_kernel<Maximum>, {pooling.x, pooling.x, y, y}, kPooled);
}

inline void pool_sums(Request& request, const PoolOptions& options) {
  Pooling pooling(request, options);
  const Images y = pooling.output(true);
  pooling.run(pool_kernel<Average>, {pooling.x, pooling.x, y, y}, kPooled);
}

// (x, the maxima, their gradient, window, strides, padding) -> the gradient for x
inline void unpool_maxima(Request& request, const PoolOptions& options) {
  Pooling pooling(request, options);
  const Images y = pooling.pooled_input(1), dy = pooling.pooled_input(2);
  pooling.run(pool_kernel<MaximumSlopes>, {pooling.x, pooling.output(false), y, dy}, kImageSlopes);
}

// (x, the gradient for the sums or averages, window, strides, padding) -> the gradient for x
inline void unpool_sums(Request& request, const PoolOptions& options) {
  Pooling pooling(request, options);
  require(options.mode != kAverageExcPad || !pooling.is_padded());
  const Images dy = pooling.pooled_input(1), dx = pooling.output(false);
  pooling.run(pool_kernel<AverageSlopes>, {dx, dx, dy, dy}, kImageSlopes);
}

}  // namespace mklrnn
