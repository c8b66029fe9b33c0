// Elementwise expressions, and their sums and maxima along some axes.
#pragma once

#include "blocks.h"

namespace mklrnn {

inline void map_blocks(Request& request, const Tiling& tiling, double cost) {
  request.share_ranges(tiling.kept_blocks, cost, [&](Range range) {
    BlockCursor cursor(tiling);
    for (const i64 block : range) {
      cursor.go_to(block);
      cursor.compute();
    }
  });
}

// A thread finishes one block of results after another. Or the threads share the partial results of all the
// pieces, which are then combined in their order.
template <Reduction kHow>
void reduce_blocks(Request& request, const Tiling& tiling, double cost) {
  const i64 kept_blocks = tiling.kept_blocks, size = tiling.block_results,
            count = tiling.pieces * kept_blocks;
  const i64 together = tiling.cuts_kept_rows() ? kept_blocks : 1;
  BorrowedScratch<Tiling> memory;
  const bool has_partials = tiling.pieces > 1 || together > 1;
  double* const partials =
      has_partials ? reinterpret_cast<double*>(memory.reserve(count * size * sizeof(double))) : nullptr;
  constexpr Whole<kDoubleLanes> kWhole = {};
  request.share_ranges(count, cost, [&](Range range) {
    BlockCursor cursor(tiling);
    for (i64 first = range.first, stop; first < range.stop(); first = stop) {
      stop = min(round_up(first + 1, together), range.stop());
      double* const results = partials ? partials + first * size : cursor.results;
      for (i64 j = 0; j < (stop - first) * size; j += kDoubleLanes)
        store(results + j, filled<Doubles>(Reducer<kHow>::kIdentity), kWhole);
      const Range piece = tiling.piece(first / kept_blocks);
      for (i64 block = 0, blocks = tiling.blocks_in(piece); block < blocks; ++block) {
        // A reduction of a broadcast expression can be far longer than its arrays.
        if (block % 1024 == 1023 && request.host.stop_after(kPollCost)) return;
        for (i64 n = 0; n < stop - first; ++n) {
          cursor.go_to(first % kept_blocks + n, piece, block);
          cursor.reduce<kHow>(results + n * size);
        }
      }
      if (!partials) cursor.write(results);
    }
  });
  if (!partials) return;
  for (i64 piece = 1; piece < tiling.pieces; ++piece)
    for (i64 j = 0, first = piece * kept_blocks * size; j < kept_blocks * size; j += kDoubleLanes)
      store(partials + j,
            Reducer<kHow>::combine(load(partials + j, kWhole), load(partials + first + j, kWhole)), kWhole);
  BlockCursor cursor(tiling);
  for (i64 kept = 0; kept < kept_blocks; ++kept) {
    cursor.go_to(kept);
    cursor.write(partials + kept * size);
  }
}

// The arrays of one call, checked and allocated.
class MapCall {
 public:
  double size = 1;  // the elements that the kernel is applied to

  MapCall(Request& request, const MapOptions& options, Reduction reduction)
      : options_(options),
        kernel_(reinterpret_cast<MapKernel>(options.kernel)),
        reduction_(reduction),
        rank_(options.rank),
        input_count_(request.inputs()),
        array_count_(input_count_ + options.output_count) {
    read_inputs(request);
    require(size || reduction != Reduction::max);
    make_outputs(request);
  }

  // To plan the blocks takes longer than a small array does. So the kernel is called once, on arrays that lie
  // as the result does or on small copies that do, with any reduced axes first. A sum would get other bits.
  template <Reduction kHow>
  bool compute_at_once() const {
    constexpr i64 kRoom = 512, kCopies = 6;
    alignas(kCacheLine) real copies[kCopies + 1][kRoom];
    i64 strides[kMaxAxes], volume = 1, results = 1, used = 0;
    if (kHow != Reduction::none && (size > kRoom || size > 32 * tensors_[input_count_].count())) return false;
    const bool in_c_order = tensors_[input_count_].in_c_order;
    for (const bool reduced : {false, true}) {
      results = volume;
      for (int n = 0; n < rank_; ++n)
        if (const int axis = in_c_order ? rank_ - 1 - n : n; is_reduced(axis) == reduced)
          strides[axis] = std::exchange(volume, volume * shape_[axis]);
    }
    real* values[kMaxArrays];
    for (int i = 0; i < array_count_; ++i) {
      const Tensor& x = tensors_[i];
      const bool is_input = i < input_count_, is_flat = in_c_order ? x.in_c_order : x.in_fortran_order;
      if (x.type() != kReal || (!is_input && !is_flat)) return false;
      values[i] = x.reals();
      if (!is_input || is_single_number(i)) continue;
      if (kHow == Reduction::none && is_flat && !options_.broadcast_axes[i]) continue;
      if (size > kRoom || rank_ > 4 || used == kCopies) return false;
      const auto along = [&](int axis) {
        if (axis >= rank_) return CopyLoop{1, 0, 0};
        return CopyLoop{shape_[axis], strides[axis], is_broadcast(i, axis) ? 0 : x.step(axis)};
      };
      copy_strided(values[i] = copies[used++], x.reals(), {along(0), along(1), along(2), along(3)});
    }
    static constexpr i64 kNoStrides[kMaxArrays] = {};
    real* const out = values[input_count_];
    if (kHow != Reduction::none) values[input_count_] = kernel_ ? copies[kCopies] : values[0];
    if (kernel_) kernel_(values, kNoStrides, 1, size);
    if constexpr (kHow == Reduction::max)
      for_vectors(
          results, MKLRNN_BODY {
            Vec top = splat(Reducer<kHow>::kIdentity);
            for (i64 at = j; at < volume; at += results)
              top = Reducer<kHow>::combine(top, load(values[input_count_] + at, lanes));
            store(out + j, top, lanes);
          });
    return true;
  }

  void describe(Tiling& tiling) const {
    tiling.kernel = kernel_;
    tiling.reduction = reduction_;
    tiling.input_count = input_count_;
    tiling.array_count = array_count_;
    for (int i = 0; i < array_count_; ++i)
      tiling.arrays[i] = {tensors_[i].bytes(), tensors_[i].type(), tensors_[i].item_size,
                          i < input_count_ && is_single_number(i)};
    int axes[kMaxAxes];
    sort_axes(reduction_ == Reduction::none ? input_count_ : fullest_input_, axes);
    for (const int a : Span<int>{axes, rank_}) {
      if (always_broadcast_ >> a & 1) continue;
      Axis& axis = tiling.next_axis();
      axis.size = shape_[a];
      axis.is_reduced = is_reduced(a);
      for (int i = 0; i < input_count_; ++i) axis.strides[i] = is_broadcast(i, a) ? 0 : tensors_[i].step(a);
      for (int i = input_count_; i < array_count_; ++i)
        axis.strides[i] = axis.is_reduced ? 0 : tensors_[i].step(output_axes_[a]);
      tiling.add_axis();
    }
    tiling.plan(options_.cost);
  }

 private:
  bool is_reduced(int axis) const { return options_.reduced_axes >> axis & 1; }
  bool is_broadcast(int input, int axis) const { return options_.broadcast_axes[input] >> axis & 1; }
  int broadcast_count(int input) const { return __builtin_popcountll(options_.broadcast_axes[input]); }
  bool is_single_number(int input) const { return broadcast_count(input) == rank_; }

  void read_inputs(Request& request) {
    fill_items(shape_, rank_, kAbsent);
    for (int i = 0; i < input_count_; ++i) {
      const Tensor x = tensors_[i] = request.input(i);
      require(x.rank() == rank_ && can_convert(x.type()));
      for (int axis = 0; axis < rank_; ++axis) {
        if (!is_broadcast(i, axis) && shape_[axis] == kAbsent) shape_[axis] = x.size(axis);
        require(x.size(axis) == (is_broadcast(i, axis) ? 1 : shape_[axis]));
      }
      if (broadcast_count(i) < broadcast_count(fullest_input_)) fullest_input_ = i;
      always_broadcast_ &= options_.broadcast_axes[i];
    }
    for (int axis = 0; axis < rank_; ++axis) {
      if (shape_[axis] == kAbsent) shape_[axis] = 1;
      size *= shape_[axis];
    }
  }

  void make_outputs(Request& request) {
    int sorted[kMaxAxes];
    const int* order = nullptr;
    if (reduction_ == Reduction::none && follows_fullest_input()) {
      sort_axes(fullest_input_, sorted);
      order = sorted;
    }
    Extent shape[kMaxAxes];
    int rank = 0;
    for (int axis = 0; axis < rank_; ++axis) {
      output_axes_[axis] = rank;
      if (!is_reduced(axis)) shape[rank++] = shape_[axis];
    }
    for (int i = 0; i < options_.output_count; ++i) {
      const i64 reused = options_.overwritten[i];
      Tensor& output = tensors_[input_count_ + i];
      if (reused != kAbsent && tensors_[reused].can_write()) output = request.output(i, tensors_[reused]);
      else output = request.output(i, rank, shape, reused != kAbsent, kReal, order);
      if (!size && reduction_ != Reduction::none) output.clear();
    }
  }

  // Whether new outputs lie as that does, and not in C order. Theano's do if all inputs are in Fortran order.
  bool follows_fullest_input() const {
    if (!is_transposed(tensors_[fullest_input_]) || !tensors_[fullest_input_].has_shape(shape_)) return false;
    if (options_.is_private) return true;
    for (int i = 0; i < input_count_; ++i)
      if (!is_single_number(i) && (tensors_[i].in_c_order || !tensors_[i].in_fortran_order)) return false;
    return true;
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

  // From the largest stride of an array to the smallest. An axis of length 1 goes where a longer one would
  // lie: inside one of the same stride, or if it has no stride, inside the axis before it.
  void sort_axes(int array, int* axes) const {
    const Tensor& x = tensors_[array];
    constexpr i64 kOutermost = __LONG_LONG_MAX__;
    i64 keys[kMaxAxes];
    for (int axis = 0; axis < rank_; ++axis) {
      const i64 key = 2 * __builtin_llabs(x.stride(axis));
      if (array < input_count_ && is_broadcast(array, axis)) keys[axis] = kOutermost;
      else if (x.size(axis) > 1) keys[axis] = key;
      else if (key) keys[axis] = key - 1;
      else keys[axis] = axis ? keys[axis - 1] : kOutermost;
      int place = axis;
      for (; place && keys[axes[place - 1]] < keys[axis]; --place) axes[place] = axes[place - 1];
      axes[place] = axis;
    }
  }

  const MapOptions& options_;
  const MapKernel kernel_;
  const Reduction reduction_;
  const int rank_, input_count_, array_count_;
  Tensor tensors_[kMaxArrays];
  Extent shape_[kMaxAxes];
  int output_axes_[kMaxAxes];
  int fullest_input_ = 0;
  i64 always_broadcast_ = -1;  // the axes along which all the inputs are
};

template <Reduction kHow>
void map(Request& request, const MapOptions& options) {
  const MapCall call(request, options, kHow);
  if (!call.size) return;
  const double cost = call.size * options.cost;
  if constexpr (kHow != Reduction::sum)
    if (cost < kWorthWaking && call.compute_at_once<kHow>()) return;
  Tiling tiling;
  call.describe(tiling);
  if constexpr (kHow == Reduction::none) map_blocks(request, tiling, cost);
  else reduce_blocks<kHow>(request, tiling, cost);
}

inline void map_elements(Request& request, const MapOptions& options) {
  map<Reduction::none>(request, options);
}
inline void sum_elements(Request& request, const MapOptions& options) {
  map<Reduction::sum>(request, options);
}
inline void max_element(Request& request, const MapOptions& options) {
  map<Reduction::max>(request, options);
}

}  // namespace mklrnn
