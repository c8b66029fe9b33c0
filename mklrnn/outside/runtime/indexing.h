// Indexing by arrays of integers, as in NumPy: reading the numbers that they pick, and adding to or setting
// those. Both go in the order of the indices.
#pragma once

#include "request.h"

namespace mklrnn {

// A part of `table` is picked, and `values` has the shape of that part.
class Selection {
 public:
  int rank = 0;
  Extent shape[kMaxAxes];

  // The inputs from `first` on stand for the axes of the table.
  Selection(Request& request, const IndexOptions& options, const Tensor& table, i64 first)
      : request_(request), indexed_axes_(options.indexed_axes) {
    require(table.type() == kReal);
    for (int axis = 0; axis < table.rank(); ++axis)
      if (is_indexed(axis)) add_index(request.input(first + axis), table.size(axis));
    // The axes of the indices stand where those that they index did, if these are adjacent, and else first.
    const i64 run = indexed_axes_ >> __builtin_ctzll(indexed_axes_);
    first_index_axis_ = run & (run + 1) ? 0 : __builtin_ctzll(indexed_axes_);
    rank = table.rank() - index_count_ + index_rank_;
    require(rank <= kMaxAxes);
    fill_items(shape, rank, 1);
    for_whole_axes(table, [&](int own, int axis) { shape[own] = table.size(axis); });
    for (int n = 0; n < index_count_; ++n) {
      const Tensor& index = indices_[n];
      Extent* const sizes = shape + first_index_axis_ + index_rank_ - index.rank();
      for (int axis = 0; axis < index.rank(); ++axis) {
        if (sizes[axis] == 1) sizes[axis] = index.size(axis);
        require(index.size(axis) == 1 || index.size(axis) == sizes[axis]);
      }
    }
  }

  bool broadcasts(const Tensor& values) const {
    if (values.type() != kReal || values.rank() > rank) return false;
    for (int axis = 0; axis < values.rank(); ++axis)
      if (values.size(axis) != 1 && values.size(axis) != shape[rank - values.rank() + axis]) return false;
    return true;
  }

  // Calls move(place in the table, place in `values`, lanes) for all the numbers.
  template <bool kWritesTable, class Move>
  void visit(const Tensor& table, const Tensor& values, Move move) {
    double count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
    if (!count) return;
    plan(table, values);
    const i64 width = row_.size, apart = row_.strides[kTable], values_apart = row_.strides[kValues];
    const double cost = 3 * kMoveCost * count;
    // A thread owns the rows that begin in every so many pages of what is written.
    const i64 parts = width >= kLanes ? request_.threads(cost) : 1;
    request_.share_parts(parts, cost, [&](i64 part) {
      for_blocks([&](const i64* places, i64 size, i64 first) {
        real *const in_table = table.reals(), *given = values.reals() + first;
        const i64 step = run_.strides[kValues];
        if (width == 1) {
          for (i64 i = 0; i < size; ++i) move(in_table + places[i], given + i * step, Whole<1>{});
          return;
        }
        for (i64 i = 0; i < size; ++i, given += step) {
          real* const picked = in_table + places[i];
          if (parts > 1 && reinterpret_cast<i64>(kWritesTable ? picked : given) / 4096 % parts != part)
            continue;
          if (apart == 1 && values_apart == 1 && !is_short_row(width))
            for_vectors(width, MKLRNN_BODY { move(picked + j, given + j, lanes); });
          else
            for (i64 j = 0; j < width; ++j) move(picked + j * apart, given + j * values_apart, Whole<1>{});
        }
      });
    });
  }

 private:
  enum { kTable, kValues, kIndices, kArrays = kIndices + kMaxAxes };
  static constexpr i64 kBlock = 256;

  struct Loop {
    i64 size = 1;
    bool is_of_indices = false;
    i64 strides[kArrays] = {};  // in elements
  };

  bool is_indexed(int axis) const { return indexed_axes_ >> axis & 1; }

  void add_index(Tensor index, i64 length) {
    require(index.type() >= kInt8 && index.type() <= kLongLong && index.type() != kUint64);
    if (index.type() != kInt64 || !index.in_c_order) index = request_.copy(index, kInt64);
    const i64* const numbers = reinterpret_cast<i64*>(index.bytes());
    Vector<i64> outside = {};
    for_lanes<kMaxLanes<i64>>(
        index.count(), MKLRNN_BODY {
          const Vector<i64> own = load(numbers + j, lanes);
          outside |= (own < -length) | (own >= length);
        });
    require(!any(outside));
    index_rank_ = max(index_rank_, index.rank());
    lengths_[index_count_] = length;
    indices_[index_count_++] = index;
  }

  // Calls body(axis of the selection, axis of the table) for those that have no index.
  template <class Body>
  void for_whole_axes(const Tensor& table, Body body) const {
    for (int axis = 0, own = 0; axis < table.rank(); ++axis) {
      if (own == first_index_axis_) own += index_rank_;
      if (!is_indexed(axis)) body(own++, axis);
    }
  }

  // Only the order of the loops along the indices matters to a sum.
  void plan(const Tensor& table, const Tensor& values) {
    const auto follow = [&](int array, const Tensor& x, int stop) {
      for (int axis = 0; axis < x.rank(); ++axis)
        if (x.size(axis) > 1) loops_[stop - x.rank() + axis].strides[array] = x.step(axis);
    };
    follow(kValues, values, rank);
    for (int axis = 0, n = 0; axis < table.rank(); ++axis)
      if (is_indexed(axis)) {
        follow(kIndices + n, indices_[n], first_index_axis_ + index_rank_);
        table_strides_[n++] = table.step(axis);
      }
    for_whole_axes(table, [&](int own, int axis) { loops_[own].strides[kTable] = table.step(axis); });
    for (int axis = 0; axis < rank; ++axis) {
      Loop loop = loops_[axis];
      if (shape[axis] == 1) continue;
      loop.size = shape[axis];
      loop.is_of_indices = axis >= first_index_axis_ && axis < first_index_axis_ + index_rank_;
      if (loop_count_ && continues(loops_[loop_count_ - 1], loop)) loop.size *= loops_[--loop_count_].size;
      loops_[loop_count_++] = loop;
    }
    if (loop_count_ && !loops_[loop_count_ - 1].is_of_indices) row_ = loops_[--loop_count_];
    if (loop_count_) run_ = loops_[--loop_count_];
  }

  static bool continues(const Loop& outer, const Loop& inner) {
    for (int i = 0; i < kArrays; ++i)
      if (outer.strides[i] != inner.strides[i] * inner.size) return false;
    return outer.is_of_indices == inner.is_of_indices;
  }

  // Calls body(places of rows in the table, their number, place of the first in the values).
  template <class Body>
  void for_blocks(Body body) const {
    i64 turns[kMaxAxes] = {}, at[kArrays] = {}, places[kBlock];
    for (int n = 0; n >= 0;) {
      for (i64 first = 0; first < run_.size; first += kBlock) {
        const i64 size = min(kBlock, run_.size - first);
        find_places(places, at, first, size);
        body(places, size, at[kValues] + first * run_.strides[kValues]);
        if (request_.host.stop_after(kMoveCost * size * row_.size)) return;
      }
      for (n = loop_count_ - 1; n >= 0; --n) {
        const i64 steps = turns[n] + 1 < loops_[n].size ? 1 : -turns[n];
        for (int i = 0; i < kIndices + index_count_; ++i) at[i] += steps * loops_[n].strides[i];
        if ((turns[n] += steps)) break;
      }
    }
  }

  // An index has no gaps along the last loop of the indices, or is the same along it.
  MKLRNN_INLINE void find_places(i64* places, const i64* at, i64 first, i64 size) const {
    using Places = Vector<i64>;
    for_lanes<kMaxLanes<i64>>(
        size, MKLRNN_BODY {
          Places sum = at[kTable] + counting_from<Places>(first + j) * run_.strides[kTable];
          for (int n = 0; n < index_count_; ++n) {
            const i64* const numbers = reinterpret_cast<i64*>(indices_[n].bytes()) + at[kIndices + n];
            const Places own =
                run_.strides[kIndices + n] ? load(numbers + first + j, lanes) : filled<Places>(*numbers);
            sum += (own < 0 ? own + lengths_[n] : own) * table_strides_[n];
          }
          store(places + j, sum, Whole<kMaxLanes<i64>>{});
        });
  }

  Request& request_;
  const i64 indexed_axes_;
  Tensor indices_[kMaxAxes];
  i64 lengths_[kMaxAxes], table_strides_[kMaxAxes];  // of the axes that they index
  int index_count_ = 0, index_rank_ = 0, first_index_axis_, loop_count_ = 0;
  Loop loops_[kMaxAxes], run_, row_;  // from the outermost. A row has one place in the table
};

// (table, indices...) -> what they pick
inline void read_at(Request& request, const IndexOptions& options) {
  const Tensor table = request.input(0);
  Selection selection(request, options, table, 1);
  selection.visit<false>(
      table, request.output(0, selection.rank, selection.shape, false),
      [](real* picked, real* value, auto lanes) { store(value, load(picked, lanes), lanes); });
}

// (table, values, indices...) -> the table with the values added, or set. Of those at one place the last
// stays.
inline void write_at(Request& request, const IndexOptions& options) {
  const Tensor table = request.input(0), values = request.input(1);
  Selection selection(request, options, table, 2);
  require(selection.broadcasts(values));
  int reversed[kMaxAxes];
  for (int axis = 0; axis < table.rank(); ++axis) reversed[axis] = table.rank() - 1 - axis;
  const int* const order =
      options.keeps_order && table.in_fortran_order && !table.in_c_order ? reversed : nullptr;
  const Tensor changed =
      request.input_to_change(options.in_place, table.in_c_order || options.keeps_order, order);
  selection.visit<true>(changed, values, [adds = options.adds](real* picked, real* value, auto lanes) {
    if (adds) store(picked, load(picked, lanes) + load(value, lanes), lanes);
    else store(picked, load(value, lanes), lanes);
  });
}

}  // namespace mklrnn
