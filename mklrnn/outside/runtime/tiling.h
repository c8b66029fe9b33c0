// Cuts arrays of any strides into blocks of three axes: layers of rows of numbers.
#pragma once

#include "reductions.h"

namespace mklrnn {

// The arrays are the inputs and then the outputs, as rows of reals without gaps that are `strides` apart. An
// input that is a single number is read once.
using MapKernel = void (*)(real* const* arrays, const i64* strides, i64 rows, i64 width);

constexpr i64 kMapBlock = 8192 / kItem;

enum BlockAxis { kLayer, kRow, kColumn, kBlockAxes };

struct Axis {
  i64 size;
  bool is_reduced;
  bool is_apart;            // whether a kept axis of length 1 lies between it and the one before
  i64 strides[kMaxArrays];  // in elements
};

struct MapArray {
  char* data;
  int type, item_size;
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
  i64 pieces = 1;         // into which the outermost reduced axis is cut. Each has partial results of its own
  i64 block_results = 1;  // with their padding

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

  void plan(i64 kernel_cost) {
    choose_block(kMapBlock);
    by_rows_ = kernel && suits_rows(kernel_cost);
    if (needs_no_buffers()) choose_block(clamp(volume() / 64, kMapBlock, 16 * kMapBlock) & -kLine);
    for (int axis = 0; axis < rank_; ++axis)
      if (!axes_[axis].is_reduced) kept_blocks *= add_loop(axis);
    kept_loops_ = loop_count_;
    for (int axis = 0; axis < rank_; ++axis)
      if (axes_[axis].is_reduced) add_loop(axis);
    if (loop_count_ > kept_loops_) choose_pieces();
    if (reduction != Reduction::none) plan_reduction();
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

  // Whether long rows are cut into a few blocks, which are best read one after another.
  bool cuts_kept_rows() const {
    return !along(kColumn).is_reduced && sizes_[kColumn] < along(kColumn).size && kept_blocks <= 32 &&
           blocks_in(piece(0)) >= 16;
  }

 private:
  friend class BlockCursor;

  struct Loop {
    int axis;
    i64 step, turns;
  };

  const Axis& along(int block_axis) const { return axes_[block_[block_axis]]; }

  bool continues(const Axis& outer, const Axis& inner) const {
    for (int i = 0; i < array_count; ++i)
      if (outer.strides[i] != inner.strides[i] * inner.size) return false;
    return outer.is_reduced == inner.is_reduced && !inner.is_apart;
  }

  i64 volume() const {
    i64 numbers = 1;
    for (int axis = 0; axis < rank_; ++axis) numbers *= axes_[axis].size;
    return numbers;
  }

  // Then blocks may be larger. The memory falls idle between two of them.
  bool needs_no_buffers() const {
    for (int i = 0; i < array_count; ++i)
      if (arrays[i].type != kReal || !(arrays[i].is_single_number || along(kColumn).strides[i] == 1))
        return false;
    return by_rows_ && reduction == Reduction::none;
  }

  // Returns its turns.
  i64 add_loop(int axis) {
    i64 step = 1;
    for (int n = 0; n < kBlockAxes; ++n)
      if (block_[n] == axis) step = sizes_[n];
    loops_[loop_count_] = {axis, step, step == axes_[axis].size ? 1 : divide_up(axes_[axis].size, step)};
    return loops_[loop_count_++].turns;
  }

  // A block spans the innermost axes, as a rule. Where there are too few, it has one of length 1.
  void choose_block(i64 room) {
    axes_[rank_].size = 1;
    axes_[rank_].is_reduced = axes_[rank_].is_apart = false;
    fill_items(axes_[rank_].strides, array_count, 0);
    fill_items(block_, kBlockAxes, rank_);
    block_[kColumn] = max(rank_ - 1, 0);
    const Axis& inner = along(kColumn);
    const int adjacent = rank_ > 1 ? rank_ - 2 : rank_;
    const int crossing = last_free_axis([&](const Axis& axis) { return crosses(axis, inner); });
    const bool may_cross = crossing != rank_ && reduction == Reduction::none;
    block_[kRow] = may_cross && inner.size >= kLine ? crossing : adjacent;
    block_[kLayer] = may_cross && crossing != block_[kRow] ? crossing : layer_axis();

    // A block takes whole cache lines of what is transposed to it.
    const bool is_crossed = crossing != rank_ && crossing == block_[kRow];
    const bool will_transpose = after_kept_axis_ && inner.is_reduced && !along(kRow).is_reduced;
    const auto room_across = [&](int n) { return room / min(along(n).size, kLine) & -kLine; };
    const i64 widest = is_crossed || will_transpose ? room_across(kRow) : room;
    i64 width = inner.size;
    if (width > widest) width = round_up(divide_up(width, divide_up(width, widest)), kLine);
    const i64 area = may_cross && crossing == block_[kLayer] ? room_across(kLayer) : room;
    const auto at_most = [](i64 size, i64 limit, i64 each) {
      return size * each <= limit ? size : limit / each;
    };
    sizes_[kColumn] = width;
    sizes_[kRow] = at_most(along(kRow).size, area, width);
    sizes_[kLayer] = width < inner.size ? 1 : at_most(along(kLayer).size, room, width * sizes_[kRow]);
  }

  // Short rows are transposed, so that the lanes lie along a kept axis and the terms go to their result one
  // by one. So are any that a kept axis of length 1 follows, which a longer one would make columns.
  void plan_reduction() {
    const Axis &inner = along(kColumn), &outer = along(kRow);
    const bool is_like_outer = outer.is_reduced == inner.is_reduced && !inner.is_apart;
    // With another reduced axis, a block may have too few results for the lanes.
    const i64 short_row = loop_count_ > kept_loops_ + 1 ? 3 : 12;
    if (inner.is_reduced) transposes_ = after_kept_axis_ || (inner.size <= short_row && !is_like_outer);
    else transposes_ = outer.is_reduced && inner.size * outer.size < 32 && !along(kLayer).is_reduced;
    joins_rows_ = is_like_outer && inner.size < 64 && !transposes_;
    const auto results = [&](int n) { return along(n).is_reduced ? 0 : sizes_[n]; };
    for (const int n : {kRow, kLayer})
      if (transposes_ && results(n) > results(lanes_)) lanes_ = n;
    for (int turn = kBlockAxes; turn; --turn) {
      const int n = (lanes_ + turn) % kBlockAxes;
      result_strides_[n] = results(n) ? block_results : 0;
      block_results *= max(results(n), 1);
      if (block_results > 1 && !(n == kColumn && joins_rows_))
        block_results = round_up(block_results, kDoubleLanes);
    }
    block_results = round_up(block_results, kDoubleLanes);
  }

  // The last that is not in the block and passes the test, or else the one of length 1.
  template <class Test>
  int last_free_axis(Test test) const {
    for (int axis = rank_; axis--;)
      if (axis != block_[kColumn] && axis != block_[kRow] && test(axes_[axis])) return axis;
    return rank_;
  }

  // Whether an input lies along `axis`, and so is transposed to the others.
  bool crosses(const Axis& axis, const Axis& inner) const {
    if (inner.is_reduced || axis.size < 4) return false;
    for (int i = 0; i < input_count; ++i)
      if (axis.strides[i] == 1 && inner.strides[i] > 1) return true;
    return false;
  }

  // The next, or a longer one if the block would be small. Of the reduced axes it can only be the last, or
  // their terms would change places.
  int layer_axis() const {
    const int last_reduced = last_free_axis([](const Axis& axis) { return axis.is_reduced; });
    const i64 area = along(kRow).size * along(kColumn).size;
    const auto may_serve = [&](const Axis& axis) {
      return !axis.is_reduced || &axis == axes_ + last_reduced;
    };
    const int large =
        last_free_axis([&](const Axis& axis) { return may_serve(axis) && area * axis.size >= 128; });
    return large != rank_ ? large : last_free_axis(may_serve);
  }

  // A power of two, for the threads to share evenly.
  void choose_pieces() {
    i64 terms = 1;
    for (int n = kept_loops_; n < loop_count_; ++n) terms *= axes_[loops_[n].axis].size;
    const i64 min_terms = along(kColumn).is_reduced && !after_kept_axis_ ? 8 * kMapBlock : 128;
    const i64 limit = min(min(terms / min_terms, axes_[loops_[kept_loops_].axis].size), 64);
    while (2 * pieces <= limit) pieces *= 2;
  }

  // Whether the kernel had better take the rows where they lie than a copy without gaps. For a row, that
  // weighs the copies against the lanes that its last vector leaves idle.
  bool suits_rows(i64 kernel_cost) const {
    const i64 width = sizes_[kColumn], idle = -width & (kLanes - 1);
    if (width >= kMapBlock / 4) return true;
    i64 copies = 0, waits = 0;
    for (int i = 0; i < array_count; ++i) {
      const i64 stride = along(kRow).strides[i];
      // A bias is copied only once.
      if (arrays[i].type == kReal && along(kColumn).strides[i] == 1)
        copies += stride ? stride != width : volume() <= 2 * kMapBlock || !idle;
      // In place, a load waits for the partial store that it overlaps.
      for (int k = 0; idle && i >= input_count && k < input_count; ++k)
        waits |= arrays[k].data == arrays[i].data;
    }
    const i64 per_row = idle * kernel_cost / kLanes + kMoveCost * (1 + 12 * waits);
    return (2 * kMoveCost * copies * divide_up(width, kLanes) - per_row) * sizes_[kRow] > 24 * kMoveCost;
  }

  Axis axes_[kMaxAxes + 1];
  Loop loops_[kMaxAxes];
  int rank_ = 0, loop_count_ = 0, kept_loops_;
  bool after_kept_axis_ = false;  // of length 1, which is left out
  int block_[kBlockAxes];         // the numbers of its axes
  i64 sizes_[kBlockAxes], result_strides_[kBlockAxes];
  bool by_rows_, transposes_;
  int lanes_ = kColumn;  // the axis of the block along which its results have no gaps
  bool joins_rows_;      // whether a reduction takes the rows of a layer as one
};

}  // namespace mklrnn
