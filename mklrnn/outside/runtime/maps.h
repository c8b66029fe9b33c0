// Elementwise expressions, and their sums and maxima along some axes.
#pragma once

#include "tiling.h"

namespace mklrnn {

// Each thread folds whole blocks of the result.
template <Fold kFold>
void fold_by_results(Request& request, const Tiling& tiling, double cost) {
  request.run_ranges(tiling.kept_blocks, cost, [&](Range range) {
    BlockCursor cursor(tiling, request.host);
    for (i64 kept = range.first; kept < range.first + range.size; ++kept) {
      for (i64 block = 0; block < tiling.folded_blocks; ++block) {
        cursor.go_to(kept * tiling.folded_blocks + block);
        if (!block)
          fill_items(cursor.results, cursor.target().rows * cursor.target().width, Folder<kFold>::kStart);
        cursor.fold<kFold>(cursor.results);
      }
      cursor.target().scatter(cursor.results);
    }
  });
}

// Each thread folds a piece of all the results, and so reads long rows from end to end.
template <Fold kFold>
void fold_by_pieces(Request& request, const Tiling& tiling, double cost, i64 pieces) {
  const i64 size = tiling.kept_blocks * pieces * kMapBlock;
  double* const memory = request.zeros<double>(size);
  if (kFold != kSum) fill_items(memory, size, Folder<kFold>::kStart);
  const auto partial = [=](i64 kept, i64 piece) { return memory + (kept * pieces + piece) * kMapBlock; };
  request.run(pieces, cost, [&](i64 piece) {
    BlockCursor cursor(tiling, request.host);
    const Range blocks = share(tiling.folded_blocks, piece, pieces);
    for (i64 block = blocks.first; block < blocks.first + blocks.size; ++block)
      for (i64 kept = 0; kept < tiling.kept_blocks; ++kept) {
        cursor.go_to(kept * tiling.folded_blocks + block);
        cursor.fold<kFold>(partial(kept, piece));
      }
  });
  BlockCursor cursor(tiling, request.host);
  for (i64 kept = 0; kept < tiling.kept_blocks; ++kept) {
    double* const results = partial(kept, 0);
    for (i64 piece = 1; piece < pieces; ++piece)
      for (i64 j = 0; j < kMapBlock; ++j)
        results[j] = Folder<kFold>::join(results[j], partial(kept, piece)[j]);
    cursor.go_to(kept * tiling.folded_blocks);
    cursor.target().scatter(results);
  }
}

template <Fold kFold>
void run_blocks(Request& request, const Tiling& tiling, double cost) {
  if constexpr (kFold == kNoFold) {
    request.run_ranges(tiling.kept_blocks, cost, [&](Range range) {
      BlockCursor cursor(tiling, request.host);
      for (i64 block = range.first; block < range.first + range.size; ++block) {
        cursor.go_to(block);
        cursor.compute();
      }
    });
  } else {
    const i64 threads = request.threads(cost), pieces = min(threads, tiling.folded_blocks);
    const bool has_few_results = tiling.kept_blocks < 4 * threads && pieces > 1;
    const bool has_long_rows = tiling.kept_blocks <= 32 && tiling.cuts_kept_rows();
    if (has_few_results || has_long_rows) fold_by_pieces<kFold>(request, tiling, cost, pieces);
    else fold_by_results<kFold>(request, tiling, cost);
  }
}

// The arrays of one call, checked and allocated.
class MapCall {
 public:
  double size = 1;  // the elements that the kernel is applied to

  // Details: the kernel; its cost for an element; the rank; the folded axes, as bits; for each input the axes
  // along which it is broadcast, as bits; for each output the input that it may overwrite, or kAbsent.
  MapCall(Request& request, Fold fold)
      : kernel_(reinterpret_cast<MapKernel>(request.detail(0))),
        fold_(fold),
        rank_(request.detail(2)),
        input_count_(request.inputs()),
        array_count_(request.host.details.size - 4),
        folded_axes_(request.detail(3)),
        array_details_(&request.host.details[4]) {
    read_inputs(request);
    require(size || fold != kMaximum);
    make_outputs(request);
  }

  // Calls the kernel once, if all the arrays are reals of one shape without gaps.
  bool run_if_flat() const {
    real* values[kMaxArrays];
    for (int i = 0; i < array_count_; ++i) {
      const bool is_repeated = i < input_count_ && array_details_[i] && !is_single_number(i);
      if (is_repeated || tensors_[i].type() != kReal || !tensors_[i].in_c_order) return false;
      values[i] = tensors_[i].reals();
    }
    kernel_(values, size);
    return true;
  }

  void describe(Tiling& tiling) const {
    tiling.kernel = kernel_;
    tiling.fold = fold_;
    tiling.input_count = input_count_;
    tiling.array_count = array_count_;
    for (int i = 0; i < array_count_; ++i)
      tiling.arrays[i] = {tensors_[i].bytes(), tensors_[i].type(), i < input_count_ && is_single_number(i)};
    int axes[kMaxAxes];
    sort_axes(tensors_[fold_ ? fullest_input_ : input_count_], axes);
    for (const int a : Span<int>{axes, rank_}) {
      if (shape_[a] == 1) continue;
      Axis& axis = tiling.next_axis();
      axis.size = shape_[a];
      axis.folded = is_folded(a);
      for (int i = 0; i < input_count_; ++i) axis.strides[i] = is_broadcast(i, a) ? 0 : tensors_[i].stride(a);
      for (int i = input_count_; i < array_count_; ++i)
        axis.strides[i] = axis.folded ? 0 : tensors_[i].stride(output_axes_[a]);
      tiling.add_axis();
    }
    tiling.plan();
  }

 private:
  bool is_folded(int axis) const { return folded_axes_ >> axis & 1; }
  bool is_broadcast(int input, int axis) const { return array_details_[input] >> axis & 1; }
  bool is_single_number(int input) const { return array_details_[input] == (1 << rank_) - 1; }
  int broadcast_axes(int input) const { return __builtin_popcountll(array_details_[input]); }

  void read_inputs(Request& request) {
    fill_items(shape_, rank_, kAbsent);
    for (int i = 0; i < input_count_; ++i) {
      const Tensor x = tensors_[i] = request.input(i);
      require(x.rank() == rank_);
      with_type(x.type(), [](auto) {});  // which declines a dtype that cannot be read
      for (int axis = 0; axis < rank_; ++axis) {
        if (!is_broadcast(i, axis) && shape_[axis] == kAbsent) shape_[axis] = x.size(axis);
        require(x.size(axis) == (is_broadcast(i, axis) ? 1 : shape_[axis]));
      }
      if (broadcast_axes(i) < broadcast_axes(fullest_input_)) fullest_input_ = i;
    }
    for (int axis = 0; axis < rank_; ++axis) {
      if (shape_[axis] == kAbsent) shape_[axis] = 1;
      size *= shape_[axis];
    }
  }

  void make_outputs(Request& request) {
    int order[kMaxAxes];
    const bool follows_input =
        !fold_ && is_transposed(tensors_[fullest_input_]) && tensors_[fullest_input_].has_shape(shape_);
    if (follows_input) sort_axes(tensors_[fullest_input_], order);
    Extent shape[kMaxAxes];
    int rank = 0;
    for (int axis = 0; axis < rank_; ++axis) {
      output_axes_[axis] = rank;
      if (!is_folded(axis)) shape[rank++] = shape_[axis];
    }
    for (int i = input_count_; i < array_count_; ++i) {
      const i64 output = i - input_count_, reused = array_details_[i];
      if (reused != kAbsent && tensors_[reused].can_write())
        tensors_[i] = request.output(output, tensors_[reused]);
      else
        tensors_[i] =
            request.output(output, rank, shape, reused != kAbsent, kReal, follows_input ? order : nullptr);
      if (!size && fold_) tensors_[i].clear();
    }
  }

  // Whether its rows run along another axis than the last, as in a transposed matrix or in images that have
  // their channels last.
  bool is_transposed(const Tensor& x) const {
    int last = rank_ - 1;
    while (last > 0 && x.size(last) == 1) --last;
    for (int axis = 0; axis < last; ++axis)
      if (x.size(axis) > 1 && x.stride(axis) == x.item_size) return true;
    return false;
  }

  // From the largest stride of `model` to the smallest.
  void sort_axes(const Tensor& model, int* axes) const {
    const auto distance = [&](int axis) {
      return model.size(axis) == 1 ? __LONG_LONG_MAX__ : __builtin_llabs(model.stride(axis));
    };
    for (int axis = 0; axis < rank_; ++axis) {
      int place = axis;
      for (; place && distance(axes[place - 1]) < distance(axis); --place) axes[place] = axes[place - 1];
      axes[place] = axis;
    }
  }

  const MapKernel kernel_;
  const Fold fold_;
  const int rank_, input_count_, array_count_;
  const i64 folded_axes_;
  const i64* const array_details_;
  Tensor tensors_[kMaxArrays];
  Extent shape_[kMaxAxes];
  int output_axes_[kMaxAxes];
  int fullest_input_ = 0;
};

template <Fold kFold>
void map(Request& request) {
  const MapCall call(request, kFold);
  if (!call.size) return;
  const double cost = call.size * request.detail(1);
  // To plan the blocks takes longer than a small array does.
  if (kFold == kNoFold && cost < kWorthAThread && call.run_if_flat()) return;
  Tiling tiling;
  call.describe(tiling);
  run_blocks<kFold>(request, tiling, cost);
}

inline void map_elements(Request& request) { map<kNoFold>(request); }
inline void sum_elements(Request& request) { map<kSum>(request); }
inline void largest_element(Request& request) { map<kMaximum>(request); }

}  // namespace mklrnn
