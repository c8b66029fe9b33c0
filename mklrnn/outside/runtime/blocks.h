// Takes a kernel and a reduction over the blocks of a tiling. An array that they cannot take where it lies
// passes through a buffer.
#pragma once

#include "memory.h"
#include "tiling.h"

namespace mklrnn {

// Copies numbers of a NumPy type that `can_convert` takes.
inline void convert_row(real* to, const char* from, int type, CopyLoop loop) {
  const auto convert_from = [&](auto zero) {
    for (i64 j = 0; j < loop.size; ++j)
      to[j * loop.to] = reinterpret_cast<const decltype(zero)*>(from)[j * loop.from];
  };
  switch (type) {
    case kFloat32: return convert_from(float{});
    case kFloat64: return convert_from(double{});
    case kBool:
    case kUint8: return convert_from(uint8{});
    case kInt8: return convert_from(int8{});
    case kInt16: return convert_from(int16{});
    case kInt32: return convert_from(int32{});
    default: return convert_from(i64{});
  }
}

inline bool can_convert(int type) {
  return type <= kInt16 || type == kInt32 || type == kInt64 || type == kLongLong || type == kFloat32 ||
         type == kFloat64;
}

// The block that one thread is at.
class BlockCursor {
 public:
  double* results;  // space for those of a reduction

  explicit BlockCursor(const Tiling& tiling) : tiling_(tiling) {
    const i64 numbers = (tiling.array_count + 1) * kBuffer;
    buffers_ = reals(scratch_.reserve(numbers * kItem + tiling.block_results * sizeof(double)));
    results = reinterpret_cast<double*>(buffers_ + numbers);
    fill_items(gathered_, tiling.input_count, Gathered{});
  }

  // To the first block that has these results.
  void go_to(i64 kept) {
    copy_items(sizes_, tiling_.sizes_, kBlockAxes);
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

  // Runs the kernel on the block. For a reduction, its values are then in the last buffer.
  void compute() {
    const int count = tiling_.array_count;
    const bool is_map = tiling_.reduction == Reduction::none, by_rows = tiling_.by_rows_;
    real* values[kMaxArrays];
    i64 row_strides[kMaxArrays], layer_strides[kMaxArrays];
    for (int i = 0; i < count; ++i) {
      const bool is_input = i < tiling_.input_count;
      const View own = is_input ? input(i, by_rows) : is_map ? where_possible(i, by_rows) : buffer(i);
      values[i] = own.data;
      row_strides[i] = own.row_stride;
      layer_strides[i] = own.layer_stride;
    }
    if (!by_rows) tiling_.kernel(values, row_strides, 1, sizes_[kLayer] * sizes_[kRow] * sizes_[kColumn]);
    for (i64 layer = 0; by_rows && layer < sizes_[kLayer]; ++layer) {
      tiling_.kernel(values, row_strides, sizes_[kRow], sizes_[kColumn]);
      for (int i = 0; i < count; ++i) values[i] += layer_strides[i];
    }
    for (int i = tiling_.input_count; is_map && i < count; ++i)
      if (!lies_well(i, by_rows)) scatter(i, buffer(i), sizes_);
  }

  template <Reduction kHow>
  void reduce(double* into) {
    if (tiling_.kernel) compute();
    const View own = tiling_.kernel ? buffer(tiling_.array_count - 1) : input(0, !tiling_.joins_rows_);
    ReductionLoop layers = {sizes_[kLayer], tiling_.result_strides_[kLayer], own.layer_stride};
    ReductionLoop rows = {sizes_[kRow], tiling_.result_strides_[kRow], own.row_stride};
    i64 width = sizes_[kColumn];
    if (tiling_.joins_rows_) width *= std::exchange(rows.size, 1);
    const bool takes_rows = tiling_.along(kColumn).is_reduced;
    if (tiling_.joins_rows_ || (!takes_rows && rows.results)) std::swap(layers, rows);
    for (const real* values = own.data; layers.size--; into += layers.results, values += layers.values)
      if (takes_rows) Reducer<kHow>::take_rows(into, values, rows, width);
      else Reducer<kHow>::take_columns(into, values, rows, width);
  }

  // Writes the block's results, and spoils them.
  void write(double* finished) const {
    real* const numbers = reinterpret_cast<real*>(finished);
    for (i64 j = 0; kSingle && j < tiling_.block_results; j += kDoubleLanes)
      store(numbers + j, convert<real>(load(finished + j, Whole<kDoubleLanes>{})), Whole<kDoubleLanes>{});
    i64 sizes[kBlockAxes];
    for (int n = 0; n < kBlockAxes; ++n) sizes[n] = tiling_.along(n).is_reduced ? 1 : sizes_[n];
    scatter(tiling_.array_count - 1,
            {numbers, tiling_.result_strides_[kLayer], tiling_.result_strides_[kRow]}, sizes);
  }

 private:
  // Buffers are a little apart from a multiple of a page.
  static constexpr i64 kBuffer = kMapBlock + 2 * kLine;

  // A block whose rows have no gaps.
  struct View {
    real* data;
    i64 layer_stride, row_stride;
  };

  // What an input's buffer holds.
  struct Gathered {
    char* data;
    View view;
    i64 layers;
  };

  // Moves on by so many blocks in the loops from `first` to `stop`, and returns how often they all go round.
  i64 advance(int first, int stop, i64 blocks) {
    for (int n = stop - 1; blocks && n >= first; --n) {
      const Tiling::Loop& loop = tiling_.loops_[n];
      if (loop.turns == 1) continue;
      move(loop.axis, blocks % loop.turns * loop.step, tiling_.axes_[loop.axis].size);
      blocks /= loop.turns;
    }
    return blocks;
  }

  // Along an axis to `first`, where the block must end by `stop`.
  void move(int axis, i64 first, i64 stop) {
    for (int i = 0; i < tiling_.array_count; ++i)
      corners_[i] += first * tiling_.axes_[axis].strides[i] * tiling_.arrays[i].item_size;
    for (int n = 0; n < kBlockAxes; ++n)
      if (axis == tiling_.block_[n]) sizes_[n] = min(sizes_[n], stop - first);
  }

  i64 stride(int i, int block_axis) const { return tiling_.along(block_axis).strides[i]; }
  View buffer(int i) const {
    return {buffers_ + i * kBuffer, sizes_[kRow] * sizes_[kColumn], sizes_[kColumn]};
  }

  // Whether an array has reals, without gaps in the block or only in its rows.
  bool lies_well(int i, bool by_rows) const {
    if (tiling_.arrays[i].type != kReal) return false;
    if (tiling_.arrays[i].is_single_number) return true;
    for (i64 n = kBlockAxes, volume = 1; n-- > (by_rows ? kColumn : kLayer); volume *= sizes_[n])
      if (sizes_[n] > 1 && stride(i, n) != volume) return false;
    return true;
  }

  View where_possible(int i, bool by_rows) const {
    if (!lies_well(i, by_rows)) return buffer(i);
    return {reals(corners_[i]), stride(i, kLayer), stride(i, kRow)};
  }

  View input(int i, bool by_rows) {
    const View own = where_possible(i, by_rows);
    if (own.data == reals(corners_[i])) return own;
    // A bias, say, is still there from the last block.
    Gathered& held = gathered_[i];
    if (held.data != corners_[i] || held.layers != sizes_[kLayer] ||
        held.view.layer_stride != own.layer_stride || held.view.row_stride != own.row_stride)
      gather(i, own);
    held = {corners_[i], own, sizes_[kLayer]};
    return own;
  }

  void gather(int i, View to) const {
    const MapArray& array = tiling_.arrays[i];
    if (array.is_single_number) return convert_row(to.data, array.data, array.type, {1, 0, 0});
    CopyLoop loops[] = {{sizes_[kLayer], to.layer_stride, stride(i, kLayer)},
                        {sizes_[kRow], to.row_stride, stride(i, kRow)},
                        {sizes_[kColumn], 1, stride(i, kColumn)}};
    const real* const from = array.type == kReal ? reals(corners_[i]) : converted(i, loops);
    copy_strided(to.data, from, {loops[0], loops[1], loops[2]});
  }

  // The numbers of an input as reals, each once, in the spare buffer. The loops are made to read that.
  real* converted(int i, CopyLoop* loops) const {
    const MapArray& array = tiling_.arrays[i];
    CopyLoop own[kBlockAxes];
    for (i64 n = kBlockAxes, volume = 1; n--; volume *= own[n].size) {
      own[n] = {loops[n].from ? loops[n].size : 1, volume, loops[n].from};
      if (loops[n].from) loops[n].from = volume;
    }
    for (const int n : {kRow, kLayer})
      if (own[kColumn].size < min(own[n].size, kLine)) std::swap(own[kColumn], own[n]);
    real* const spare = buffer(tiling_.array_count).data;
    for (i64 layer = 0; layer < own[kLayer].size; ++layer)
      for (i64 row = 0; row < own[kRow].size; ++row)
        convert_row(spare + layer * own[kLayer].to + row * own[kRow].to,
                    corners_[i] + (layer * own[kLayer].from + row * own[kRow].from) * array.item_size,
                    array.type, own[kColumn]);
    return spare;
  }

  void scatter(int i, View from, const i64* sizes) const {
    copy_strided(reals(corners_[i]), from.data,
                 {{sizes[kLayer], stride(i, kLayer), from.layer_stride},
                  {sizes[kRow], stride(i, kRow), from.row_stride},
                  {sizes[kColumn], stride(i, kColumn), 1}});
  }

  const Tiling& tiling_;
  BorrowedScratch<BlockCursor> scratch_;
  real* buffers_;
  char* corners_[kMaxArrays];
  Gathered gathered_[kMaxArrays];
  i64 sizes_[kBlockAxes];
};

}  // namespace mklrnn
