// Cuts arrays of any strides into blocks, and takes a kernel over those.
//
// A kernel sees reals without gaps. An array that is not so within a block passes through a buffer.
#pragma once

#include "folds.h"
#include "transpose.h"

namespace mklrnn {

// The arrays are the inputs and then the outputs. An input that is a single number is read once.
using MapKernel = void (*)(real* const* arrays, i64 count);

constexpr int kMaxArrays = 32, kMaxAxes = 8;
constexpr i64 kMapBlock = 8192 / kItem;

// to[:count] = from[:count], converted.
template <class To, class From>
MKLRNN_INLINE void copy_items(To* __restrict to, const From* __restrict from, i64 count) {
  for (i64 i = 0; i < count; ++i) to[i] = from[i];
}

// Calls body(a value of the C type) for a NumPy type.
template <class Body>
void with_type(int type, Body body) {
  switch (type) {
    case kFloat32: return body(float{});
    case kFloat64: return body(double{});
    case kBool:
    case kUint8: return body(uint8{});
    case kInt8: return body(int8{});
    case kInt16: return body(int16{});
    case kInt32: return body(int32{});
    case kInt64:
    case kLongLong: return body(i64{});
    default: throw Declined{};
  }
}

struct Axis {
  i64 size;
  bool folded;
  i64 strides[kMaxArrays];  // in bytes
};

// Part of an array, of two axes.
struct Patch {
  char* data;
  i64 rows, width, row_stride, stride;

  bool is_flat() const {
    return (width == 1 || stride == kItem) && (rows == 1 || row_stride == width * kItem);
  }
  real* row(i64 i) const { return reinterpret_cast<real*>(data + i * row_stride); }

  void gather(real* to, int type) const {
    const i64 n = width;
    if (type == kReal && stride == kItem)
      for (i64 i = 0; i < rows; ++i, to += n) {
        const real* const from = row(i);
        for_vectors(
            n, MKLRNN_BODY { store(to + j, load(from + j, lanes)); });
      }
    else if (type == kReal && row_stride == kItem && stride)
      transpose(to, n, n, rows, [&](i64 j) { return reinterpret_cast<const real*>(data + j * stride); });
    else
      with_type(type, [&](auto zero) {
        using Item = decltype(zero);
        for (i64 i = 0; i < rows; ++i, to += n) {
          const char* const from = data + i * row_stride;
          const Item* const items = reinterpret_cast<const Item*>(from);
          if (!stride) for_vectors(n, [&, v = splat(*items)](i64 j, auto) { store(to + j, v); });
          else if (stride == sizeof(Item)) copy_items(to, items, n);
          else
            for (i64 j = 0, step = stride; j < n; ++j)
              to[j] = *reinterpret_cast<const Item*>(from + j * step);
        }
      });
  }

  template <class Number>
  void scatter(const Number* from) const {
    for (i64 i = 0; i < rows; ++i, from += width)
      if (stride == kItem) copy_items(row(i), from, width);
      else
        for (i64 j = 0; j < width; ++j)
          *reinterpret_cast<real*>(data + i * row_stride + j * stride) = from[j];
  }
};

struct MapArray {
  char* data;
  int type;
  bool is_single_number;
};

// The loops over blocks. Those along the axes that are kept lie outside those along the folded ones.
class Tiling {
 public:
  MapKernel kernel;  // null for a plain fold
  Fold fold;
  int input_count, array_count;
  MapArray arrays[kMaxArrays];
  i64 kept_blocks = 1, folded_blocks = 1;

  // Fill in `next_axis`, then call `add_axis`. Axes come from the outermost to the innermost, and are joined
  // where every array allows it.
  Axis& next_axis() { return axes_[rank_]; }
  void add_axis() {
    if (!rank_ || !runs_on(axes_[rank_ - 1], axes_[rank_])) {
      ++rank_;
      return;
    }
    axes_[rank_ - 1].size *= axes_[rank_].size;
    copy_items(axes_[rank_ - 1].strides, axes_[rank_].strides, array_count);
  }

  void plan() {
    choose_block();
    int loop = 0;
    for (int folded = 0; folded < 2; ++folded)
      for (int axis = 0; axis < rank_; ++axis) {
        if (axes_[axis].folded != folded) continue;
        const i64 size = axes_[axis].size;
        const i64 step = axis == inner_ ? width_ : axis == outer_ ? rows_ : 1;
        const i64 turns = step == size ? 1 : divide_up(size, step);
        loops_[loop++] = {axis, step, turns};
        if (folded) folded_blocks *= turns;
        else kept_blocks *= turns;
      }
  }

  bool cuts_kept_rows() const {
    return !axes_[inner_].folded && width_ < axes_[inner_].size && folded_blocks >= 16;
  }

 private:
  friend class BlockCursor;

  struct Loop {
    int axis;
    i64 step, turns;
  };

  bool runs_on(const Axis& outer, const Axis& inner) const {
    for (int i = 0; i < array_count; ++i)
      if (outer.strides[i] != inner.strides[i] * inner.size) return false;
    return outer.folded == inner.folded;
  }

  // A block spans the innermost axis and the next, or the longest other one if those two are short.
  void choose_block() {
    inner_ = rank_ < 2 ? 0 : rank_ - 1;
    outer_ = rank_ < 2 ? 1 : rank_ - 2;
    for (; rank_ < 2; ++rank_) {
      axes_[rank_].size = 1;
      axes_[rank_].folded = false;
      fill_items(axes_[rank_].strides, array_count, 0);
    }
    if (axes_[inner_].size * axes_[outer_].size < 64)
      for (int axis = 0; axis < rank_ - 2; ++axis)
        if (axes_[axis].size > axes_[outer_].size) outer_ = axis;
    const i64 width = axes_[inner_].size, rows = axes_[outer_].size;
    width_ = width <= kMapBlock ? width : round_up(divide_up(width, divide_up(width, kMapBlock)), kLine);
    rows_ = width * rows <= kMapBlock ? rows : kMapBlock / width_;
  }

  Axis axes_[kMaxAxes + 1];
  Loop loops_[kMaxAxes];
  int rank_ = 0;
  int inner_, outer_;  // the axes of a block
  i64 rows_, width_;   // of a whole block
};

// The block that one thread is at.
class BlockCursor {
 public:
  double* results;  // space for those of a fold

  BlockCursor(const Tiling& tiling, const Host& host) : tiling_(tiling) {
    buffers_ = reinterpret_cast<real*>(host.scratch((tiling.array_count * kItem + sizeof(double)) * kBuffer));
    results = reinterpret_cast<double*>(buffers_ + tiling.array_count * kBuffer);
    fill_items(gathered_, tiling.input_count, Gathered{});
  }

  void go_to(i64 block) {
    const Tiling& tiling = tiling_;
    rows_ = tiling.rows_;
    width_ = tiling.width_;
    for (int i = 0; i < tiling.array_count; ++i) corners_[i] = tiling.arrays[i].data;
    for (int n = tiling.rank_ - 1; block; --n) {
      const Tiling::Loop& loop = tiling.loops_[n];
      const Axis& axis = tiling.axes_[loop.axis];
      const i64 first = block % loop.turns * loop.step;
      block /= loop.turns;
      for (int i = 0; i < tiling.array_count; ++i) corners_[i] += first * axis.strides[i];
      if (loop.axis == tiling.inner_) width_ = min(width_, axis.size - first);
      if (loop.axis == tiling.outer_) rows_ = min(rows_, axis.size - first);
    }
  }

  // Runs the kernel on the block, and returns the values of the last array.
  const real* compute() {
    const Tiling& tiling = tiling_;
    real* values[kMaxArrays];
    for (int i = 0; i < tiling.input_count; ++i) values[i] = input(i);
    if (!tiling.kernel) return values[0];
    for (int i = tiling.input_count; i < tiling.array_count; ++i)
      values[i] = !tiling.fold && patch(i).is_flat() ? patch(i).row(0) : buffer(i);
    tiling.kernel(values, rows_ * width_);
    for (int i = tiling.input_count; !tiling.fold && i < tiling.array_count; ++i)
      if (!patch(i).is_flat()) patch(i).scatter(values[i]);
    return values[tiling.array_count - 1];
  }

  // Where the block's results go.
  Patch target() const {
    Patch own = patch(tiling_.array_count - 1);
    if (inner().folded) own.width = 1;
    if (outer().folded) own.rows = 1;
    if (own.width > 1) return own;
    return {.data = own.data, .rows = 1, .width = own.rows, .row_stride = 0, .stride = own.row_stride};
  }

  template <Fold kFold>
  void fold(double* into) {
    Folder<kFold>::take(into, compute(), rows_, width_, outer().folded, inner().folded);
  }

 private:
  // Buffers are a little apart from a multiple of a page, and a gather may run a vector past their ends.
  static constexpr i64 kBuffer = kMapBlock + 2 * kLine;

  // What an input's buffer holds.
  struct Gathered {
    char* data;
    i64 size;
  };

  const Axis& inner() const { return tiling_.axes_[tiling_.inner_]; }
  const Axis& outer() const { return tiling_.axes_[tiling_.outer_]; }
  real* buffer(int i) const { return buffers_ + i * kBuffer; }
  Patch patch(int i) const { return {corners_[i], rows_, width_, outer().strides[i], inner().strides[i]}; }

  // The block of an input, as reals without gaps.
  real* input(int i) {
    const MapArray& array = tiling_.arrays[i];
    const Patch own = array.is_single_number ? Patch{array.data, 1, 1, 0, 0} : patch(i);
    if (array.type == kReal && own.is_flat()) return own.row(0);
    // A bias, say, is still there from the last block.
    const i64 size = own.rows * own.width;
    if (gathered_[i].data != own.data || gathered_[i].size != size) {
      own.gather(buffer(i), array.type);
      gathered_[i] = {own.data, size};
    }
    return buffer(i);
  }

  const Tiling& tiling_;
  real* buffers_;
  char* corners_[kMaxArrays];
  Gathered gathered_[kMaxArrays];
  i64 rows_, width_;
};

}  // namespace mklrnn
