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
      const View own = is_input                          ? input(i, by_rows)
                       : is_map && lies_well(i, by_rows) ? in_place(i)
                                                         : buffer(i);
      values[i] = own.data;
      row_strides[i] = own.strides[kRow];
      layer_strides[i] = own.strides[kLayer];
    }
    if (!by_rows) tiling_.kernel(values, row_strides, 1, sizes_[kLayer] * sizes_[kRow] * sizes_[kColumn]);
    for (i64 layer = 0; by_rows && layer < sizes_[kLayer]; ++layer) {
      tiling_.kernel(values, row_strides, sizes_[kRow], sizes_[kColumn]);
      for (int i = 0; i < count; ++i) values[i] += layer_strides[i];
    }
    for (int i = tiling_.input_count; is_map && i < count; ++i)
      if (!lies_well(i, by_rows)) copy(in_place(i), buffer(i), sizes_);
  }

  template <Reduction kHow>
  void reduce(double* into) {
    if (tiling_.kernel) compute();
    View own = tiling_.kernel        ? buffer(tiling_.array_count - 1)
               : tiling_.transposes_ ? in_place(0)
                                     : input(0, !tiling_.joins_rows_);
    const auto loop = [&](int n) {
      return ReductionLoop{sizes_[n], tiling_.result_strides_[n], own.strides[n]};
    };
    ReductionLoop layers = loop(kLayer), rows = loop(kRow);
    i64 width = sizes_[kColumn];
    const bool takes_rows = tiling_.along(kColumn).is_reduced && !tiling_.transposes_;
    if (tiling_.transposes_) own.data = transposed(own, layers, rows, width);
    if (tiling_.joins_rows_) width *= std::exchange(rows.size, 1);
    // The inner loop is the reduced one, unless there are rows enough to be reduced side by side.
    const bool swaps = rows.results && (!takes_rows || (rows.size < kDoubleLanes && !layers.results));
    if (tiling_.joins_rows_ || (swaps && layers.size > 1)) std::swap(layers, rows);
    for (; layers.size--; into += layers.results, own.data += layers.values)
      if (takes_rows) Reducer<kHow>::take_rows(into, own.data, rows, width);
      else Reducer<kHow>::take_columns(into, own.data, rows, width);
  }

  // Writes the block's results, and spoils them.
  void write(double* finished) const {
    real* const numbers = reinterpret_cast<real*>(finished);
    for (i64 j = 0; kSingle && j < tiling_.block_results; j += kDoubleLanes)
      store(numbers + j, convert<real>(load(finished + j, Whole<kDoubleLanes>{})), Whole<kDoubleLanes>{});
    const i64* const strides = tiling_.result_strides_;
    i64 sizes[kBlockAxes];
    for (int n = 0; n < kBlockAxes; ++n) sizes[n] = strides[n] ? sizes_[n] : 1;
    copy(in_place(tiling_.array_count - 1), {numbers, {strides[0], strides[1], strides[2]}}, sizes);
  }

 private:
  // Buffers are a little apart from a multiple of a page.
  static constexpr i64 kBuffer = kMapBlock + 2 * kLine;

  struct View {
    real* data;
    i64 strides[kBlockAxes];
  };

  // What an input's buffer holds.
  struct Gathered {
    char* data;
    i64 layers, rows, width;
  };

  static void copy(const View& to, const View& from, const i64* sizes) {
    const auto along = [&](int n) { return CopyLoop{sizes[n], to.strides[n], from.strides[n]}; };
    copy_strided(to.data, from.data, {along(kLayer), along(kRow), along(kColumn)});
  }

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
  View in_place(int i) const {
    return {reals(corners_[i]), {stride(i, kLayer), stride(i, kRow), stride(i, kColumn)}};
  }
  View buffer(int i) const {
    return {buffers_ + i * kBuffer, {sizes_[kRow] * sizes_[kColumn], sizes_[kColumn], 1}};
  }
  View spare_buffer() const { return buffer(tiling_.array_count); }

  // Whether an array has reals, without gaps in the block or only in its rows.
  bool lies_well(int i, bool by_rows) const {
    if (tiling_.arrays[i].type != kReal) return false;
    if (tiling_.arrays[i].is_single_number) return true;
    for (i64 n = kBlockAxes, volume = 1; n-- > (by_rows ? kColumn : kLayer); volume *= sizes_[n])
      if (sizes_[n] > 1 && stride(i, n) != volume) return false;
    return true;
  }

  View input(int i, bool by_rows) {
    if (lies_well(i, by_rows)) return in_place(i);
    // A bias, say, is still there from the last block.
    const Gathered wanted = {corners_[i], sizes_[kLayer], sizes_[kRow], sizes_[kColumn]};
    const Gathered held = std::exchange(gathered_[i], wanted);
    if (held.data != wanted.data || held.layers != wanted.layers || held.rows != wanted.rows ||
        held.width != wanted.width)
      copy(buffer(i), tiling_.arrays[i].type == kReal ? in_place(i) : converted(i), sizes_);
    return buffer(i);
  }

  // The numbers of an input as reals, each once.
  View converted(int i) const {
    const MapArray& array = tiling_.arrays[i];
    View result = spare_buffer();
    CopyLoop loops[kBlockAxes];
    for (int n = 0; n < kBlockAxes; ++n) {
      if (!stride(i, n)) result.strides[n] = 0;
      loops[n] = {stride(i, n) ? sizes_[n] : 1, result.strides[n], stride(i, n)};
    }
    for (const int n : {kRow, kLayer})
      if (loops[kColumn].size < min(loops[n].size, kLine)) std::swap(loops[kColumn], loops[n]);
    const CopyLoop a = loops[kLayer], b = loops[kRow];
    for (i64 j = 0; j < a.size; ++j)
      for (i64 k = 0; k < b.size; ++k)
        convert_row(result.data + j * a.to + k * b.to,
                    corners_[i] + (j * a.from + k * b.from) * array.item_size, array.type, loops[kColumn]);
    return result;
  }

  // Copies the values so that each term of a result is a row, and describes that copy.
  real* transposed(const View& values, ReductionLoop& layers, ReductionLoop& rows, i64& width) const {
    View result = spare_buffer();
    const i64* const results = tiling_.result_strides_;
    i64 volume = width = results[tiling_.lanes_] ? sizes_[tiling_.lanes_] : 1;
    result.strides[tiling_.lanes_] = 1;
    rows = {1, 0, width};
    for (int n = kBlockAxes; n--;)
      if (!results[n]) {
        result.strides[n] = std::exchange(volume, volume * sizes_[n]);
        rows.size *= sizes_[n];
      }
    layers = {1, 0, 0};
    for (int n = 0; n < kBlockAxes; ++n)
      if (results[n] && n != tiling_.lanes_) layers = {sizes_[n], results[n], result.strides[n] = volume};
    copy(result, values, sizes_);
    return result.data;
  }

  const Tiling& tiling_;
  BorrowedScratch<BlockCursor> scratch_;
  real* buffers_;
  char* corners_[kMaxArrays];
  Gathered gathered_[kMaxArrays];
  i64 sizes_[kBlockAxes];
};

}  // namespace mklrnn
