// Cuts arrays of any strides into blocks, and takes a kernel over those.
//
// A kernel sees reals without gaps. An array that is not so within a block passes through a buffer.
#pragma once

#include "memory.h"
#include "reductions.h"
#include "transpose.h"

namespace mklrnn {

// The arrays are the inputs and then the outputs. An input that is a single number is read once.
using MapKernel = void (*)(real* const* arrays, i64 count);

constexpr i64 kMapBlock = 8192 / kItem;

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
  bool is_reduced;
  bool is_apart;            // whether a kept axis of length 1 lies between it and the one before
  i64 strides[kMaxArrays];  // in bytes
};

// to[i * times + j] = from[i], for a vector of numbers or more.
inline void repeat_each(real* to, const real* from, i64 count, i64 times) {
  for (i64 k = 0; k < times; ++k) {
    const Mask sources = convert<Item<Mask>>(counting_from<Vec>(k * kLanes) / real(times));
    for (i64 i = 0; i < count; i += kLanes) {
      const i64 first = min(i, count - kLanes);
      const Vec numbers = load(from + first);
#if defined(__clang__)
      for (int lane = 0; lane < kLanes; ++lane)
        to[first * times + k * kLanes + lane] = numbers[sources[lane]];
#else
      store(to + first * times + k * kLanes, __builtin_shuffle(numbers, sources));
#endif
    }
  }
}

// Part of an array, of two axes.
struct BlockView {
  char* data;
  i64 rows, width, row_stride, stride;

  bool is_flat() const {
    return (width == 1 || stride == kItem) && (rows == 1 || row_stride == width * kItem);
  }
  real* row(i64 i) const { return reinterpret_cast<real*>(data + i * row_stride); }

  // Whether it is best moved a column at a time, by body(its number, the place in a block without gaps).
  bool is_narrow() const { return width < 6 && rows > width; }
  template <class Body>
  void for_columns(Body body) const {
    const BlockView own = *this;
    for (i64 j = 0; j < own.width; ++j)
      for (i64 i = 0; i < own.rows; ++i)
        body(*reals(own.data + i * own.row_stride + j * own.stride), i * own.width + j);
  }

  void gather(real* to, int type) const {
    const i64 n = width;
    if (type == kReal && stride == kItem && n > 1)
      for (i64 i = 0; i < rows; ++i, to += n) {
        const real* const from = row(i);
        for_vectors(n, MKLRNN_BODY { store(to + j, load(from + j, lanes)); });
      }
    else if (type == kReal && row_stride == kItem && !stride && n < kLanes && rows >= kLanes)
      repeat_each(to, row(0), rows, n);
    else if (type == kReal && is_narrow()) for_columns([=](const real& own, i64 place) { to[place] = own; });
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
    if (is_narrow()) return for_columns([=](real& own, i64 place) { own = from[place]; });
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

// The loops over blocks. Those along the axes that are kept lie outside those along the reduced ones.
//
// The order in which a sum takes its terms goes by the reduced axes alone. So its bits depend neither on the
// number of other sums, even if there are none, nor on the threads.
class Tiling {
 public:
  MapKernel kernel;  // null for a plain reduction
  Reduction reduction;
  int input_count, array_count;
  MapArray arrays[kMaxArrays];
  i64 kept_blocks = 1;
  i64 pieces = 1;  // into which the outermost reduced axis is cut. Each has partial results of its own

  // Fill in `next_axis`, then call `add_axis`. Axes come from the outermost to the innermost, and are joined
  // where every array allows it.
  Axis& next_axis() { return axes_[rank_]; }
  void add_axis() {
    Axis& axis = axes_[rank_];
    if (axis.size == 1) {
      after_kept_axis_ = after_kept_axis_ || (!axis.is_reduced && reduction == Reduction::sum);
      return;
    }
    axis.is_apart = after_kept_axis_ && axis.is_reduced;
    after_kept_axis_ = false;
    if (!rank_ || !continues(axes_[rank_ - 1], axis)) {
      ++rank_;
      return;
    }
    axes_[rank_ - 1].size *= axis.size;
    copy_items(axes_[rank_ - 1].strides, axis.strides, array_count);
  }

  void plan() {
    choose_block();
    for (int axis = 0; axis < rank_; ++axis)
      if (!axes_[axis].is_reduced) kept_blocks *= add_loop(axis);
    kept_loops_ = loop_count_;
    for (int axis = 0; axis < rank_; ++axis)
      if (axes_[axis].is_reduced) add_loop(axis);
    if (loop_count_ > kept_loops_) choose_pieces();
  }

  Range piece(i64 number) const {
    return loop_count_ > kept_loops_ ? share(axes_[loops_[kept_loops_].axis].size, number, pieces)
                                     : Range{0, 1};
  }

  // For each block of results.
  i64 blocks_in(Range piece) const {
    i64 blocks = loop_count_ > kept_loops_ ? divide_up(piece.size, loops_[kept_loops_].step) : 1;
    for (int n = kept_loops_ + 1; n < loop_count_; ++n) blocks *= loops_[n].turns;
    return blocks;
  }

  i64 block_results() const { return (how_.reduces_rows ? 1 : rows_) * (how_.reduces_width ? 1 : width_); }

  // Whether long rows are cut into a few blocks, which are best read one after another.
  bool cuts_kept_rows() const {
    return !how_.reduces_width && width_ < axes_[inner_].size && kept_blocks <= 32 &&
           blocks_in(piece(0)) >= 16;
  }

 private:
  friend class BlockCursor;

  struct Loop {
    int axis;
    i64 step, turns;
  };

  bool continues(const Axis& outer, const Axis& inner) const {
    for (int i = 0; i < array_count; ++i)
      if (outer.strides[i] != inner.strides[i] * inner.size) return false;
    return outer.is_reduced == inner.is_reduced && !inner.is_apart;
  }

  // Returns its turns.
  i64 add_loop(int axis) {
    const i64 size = axes_[axis].size, step = axis == inner_ ? width_ : axis == outer_ ? rows_ : 1;
    loops_[loop_count_] = {axis, step, step == size ? 1 : divide_up(size, step)};
    return loops_[loop_count_++].turns;
  }

  // A block spans the innermost axis and the next, or a longer one if those two are short.
  void choose_block() {
    inner_ = rank_ < 2 ? 0 : rank_ - 1;
    outer_ = rank_ < 2 ? 1 : rank_ - 2;
    for (; rank_ < 2; ++rank_) {
      axes_[rank_].size = 1;
      axes_[rank_].is_reduced = false;
      fill_items(axes_[rank_].strides, array_count, 0);
    }
    const bool is_short = axes_[inner_].size * axes_[outer_].size < 64;
    const int crossing = axes_[inner_].size < kLine || axes_[inner_].is_reduced ? kAbsent : crossing_axis();
    if (crossing != kAbsent) outer_ = crossing;
    else if (is_short) outer_ = longest_outer_axis();
    const Axis &inner = axes_[inner_], &outer = axes_[outer_];
    width_ = inner.size;
    const i64 widest = crossing == kAbsent ? kMapBlock : kMapBlock / kLine;
    if (width_ > widest) width_ = round_up(divide_up(width_, divide_up(width_, widest)), kLine);
    rows_ = width_ * outer.size <= kMapBlock ? outer.size : kMapBlock / width_;

    how_.reduces_rows = outer.is_reduced;
    how_.reduces_width = inner.is_reduced;
    if (inner.is_reduced) how_.as_one_row = outer.is_reduced && !inner.is_apart && !is_short;
    else how_.as_one_row = !outer.is_reduced;
    how_.in_order = after_kept_axis_;
  }

  // One along which an input lies that is transposed to the others. In a reduction no axis changes its place.
  int crossing_axis() const {
    for (int axis = outer_; axis >= (reduction == Reduction::none ? 0 : outer_); --axis)
      for (int i = 0; i < input_count; ++i)
        if (axes_[axis].strides[i] == kItem && axes_[inner_].strides[i] > kItem && axes_[axis].size >= kLine)
          return axis;
    return kAbsent;
  }

  // Of the reduced axes it can only be the last, or their terms would change places.
  int longest_outer_axis() const {
    int longest = outer_;
    bool has_reduced = axes_[outer_].is_reduced;
    for (int axis = rank_ - 3; axis >= 0; --axis) {
      const bool may_serve = !axes_[axis].is_reduced || !has_reduced;
      if (may_serve && axes_[axis].size > axes_[longest].size) longest = axis;
      has_reduced = has_reduced || axes_[axis].is_reduced;
    }
    return longest;
  }

  // A power of two, for the threads to share evenly.
  void choose_pieces() {
    i64 terms = 1;
    for (int n = kept_loops_; n < loop_count_; ++n) terms *= axes_[loops_[n].axis].size;
    const i64 min_terms = how_.reduces_width && !after_kept_axis_ ? 8 * kMapBlock : 128;
    const i64 limit = min(min(terms / min_terms, axes_[loops_[kept_loops_].axis].size), 64);
    while (2 * pieces <= limit) pieces *= 2;
  }

  Axis axes_[kMaxAxes + 1];
  Loop loops_[kMaxAxes];
  int rank_ = 0, loop_count_ = 0, kept_loops_;
  bool after_kept_axis_ = false;  // of length 1, which is left out
  int inner_, outer_;             // the axes of a block
  i64 rows_, width_;              // of a whole block
  BlockReduction how_;
};

// The block that one thread is at.
class BlockCursor {
 public:
  double* results;  // space for those of a reduction

  explicit BlockCursor(const Tiling& tiling) : tiling_(tiling) {
    buffers_ = reals(scratch_.reserve((tiling.array_count * kItem + sizeof(double)) * kBuffer));
    results = reinterpret_cast<double*>(buffers_ + tiling.array_count * kBuffer);
    fill_items(gathered_, tiling.input_count, Gathered{});
  }

  // To the first block that has these results.
  void go_to(i64 kept) {
    rows_ = tiling_.rows_;
    width_ = tiling_.width_;
    for (int i = 0; i < tiling_.array_count; ++i) corners_[i] = tiling_.arrays[i].data;
    advance(0, tiling_.kept_loops_, kept);
  }

  // To one of their blocks within a piece.
  void go_to(i64 kept, Range piece, i64 block) {
    go_to(kept);
    if (tiling_.loop_count_ == tiling_.kept_loops_) return;
    const Tiling::Loop& loop = tiling_.loops_[tiling_.kept_loops_];
    const i64 turn = advance(tiling_.kept_loops_ + 1, tiling_.loop_count_, block);
    move(loop.axis, piece.first + turn * loop.step, piece.stop());
  }

  // Runs the kernel on the block, and returns the values that are to be reduced.
  const real* compute() {
    const Tiling& tiling = tiling_;
    const bool is_map = tiling.reduction == Reduction::none;
    real* values[kMaxArrays];
    if (is_map && has_long_rows()) {
      for (i64 row = 0; row < rows_; ++row) {
        for (int i = 0; i < tiling.array_count; ++i) values[i] = view(i).row(row);
        tiling.kernel(values, width_);
      }
      return nullptr;
    }
    for (int i = 0; i < tiling.input_count; ++i) values[i] = input(i);
    if (!tiling.kernel) return values[0];
    for (int i = tiling.input_count; i < tiling.array_count; ++i)
      values[i] = is_map && view(i).is_flat() ? view(i).row(0) : buffer(i);
    tiling.kernel(values, rows_ * width_);
    for (int i = tiling.input_count; is_map && i < tiling.array_count; ++i)
      if (!view(i).is_flat()) view(i).scatter(values[i]);
    return values[tiling.array_count - 1];
  }

  // Where the block's results go.
  BlockView target() const {
    BlockView own = view(tiling_.array_count - 1);
    if (inner().is_reduced) own.width = 1;
    if (outer().is_reduced) own.rows = 1;
    if (own.width > 1) return own;
    return {.data = own.data, .rows = 1, .width = own.rows, .row_stride = 0, .stride = own.row_stride};
  }

  template <Reduction kHow>
  void reduce(double* into) {
    const BlockView own = view(0);
    const bool reads_in_place = !tiling_.kernel && !tiling_.how_.as_one_row && own.stride == kItem &&
                                own.row_stride >= width_ * kItem;
    Reducer<kHow>::take(into, reads_in_place ? own.row(0) : compute(), rows_, width_,
                        reads_in_place ? own.row_stride / kItem : width_, tiling_.how_);
  }

 private:
  // Buffers are a little apart from a multiple of a page, and a gather may run a vector past their ends.
  static constexpr i64 kBuffer = kMapBlock + 2 * kLine;

  // What an input's buffer holds.
  struct Gathered {
    char* data;
    i64 rows, width;
  };

  // Moves on by so many blocks in the loops from `first` to `stop`, and returns how often they all go round.
  i64 advance(int first, int stop, i64 blocks) {
    for (int n = stop - 1; blocks && n >= first; --n) {
      const Tiling::Loop& loop = tiling_.loops_[n];
      move(loop.axis, blocks % loop.turns * loop.step, tiling_.axes_[loop.axis].size);
      blocks /= loop.turns;
    }
    return blocks;
  }

  // Along an axis to `first`, where the block must end by `stop`.
  void move(int axis, i64 first, i64 stop) {
    for (int i = 0; i < tiling_.array_count; ++i) corners_[i] += first * tiling_.axes_[axis].strides[i];
    if (axis == tiling_.inner_) width_ = min(width_, stop - first);
    if (axis == tiling_.outer_) rows_ = min(rows_, stop - first);
  }

  const Axis& inner() const { return tiling_.axes_[tiling_.inner_]; }
  const Axis& outer() const { return tiling_.axes_[tiling_.outer_]; }
  real* buffer(int i) const { return buffers_ + i * kBuffer; }
  BlockView view(int i) const { return {corners_[i], rows_, width_, outer().strides[i], inner().strides[i]}; }

  // Whether the kernel is best given one row after another, where they lie.
  bool has_long_rows() const {
    if (width_ < (width_ % kLanes ? 8 : 2) * kLanes) return false;
    bool has_gaps = false;
    for (int i = 0; i < tiling_.array_count; ++i) {
      const MapArray& array = tiling_.arrays[i];
      if (array.type != kReal || (inner().strides[i] != kItem && !array.is_single_number)) return false;
      has_gaps = has_gaps || (outer().strides[i] && !view(i).is_flat());
    }
    return has_gaps;
  }

  // The block of an input, as reals without gaps.
  real* input(int i) {
    const MapArray& array = tiling_.arrays[i];
    const BlockView own = array.is_single_number ? BlockView{array.data, 1, 1, 0, 0} : view(i);
    if (array.type == kReal && own.is_flat()) return own.row(0);
    // A bias, say, is still there from the last block.
    Gathered& held = gathered_[i];
    if (held.data != own.data || held.rows != own.rows || held.width != own.width) {
      own.gather(buffer(i), array.type);
      held = {own.data, own.rows, own.width};
    }
    return buffer(i);
  }

  const Tiling& tiling_;
  BorrowedScratch<BlockCursor> scratch_;
  real* buffers_;
  char* corners_[kMaxArrays];
  Gathered gathered_[kMaxArrays];
  i64 rows_, width_;
};

}  // namespace mklrnn
