// Takes a kernel over arrays of any strides, a block at a time, and may fold its result along some axes.
//
// A kernel sees reals without gaps. An operand that is not so within a block passes through a buffer.
#pragma once

#include "request.h"

namespace mklrnn {

// The operands are the inputs and then the outputs. An input that is a single number is read once.
using MapKernel = void (*)(real* const* operands, i64 count);

constexpr int kMostOperands = 32, kMostAxes = 8;
constexpr i64 kMapBlock = 8192 / kItem;
enum Fold { kNoFold, kSum, kMaximum };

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
  i64 strides[kMostOperands];  // in bytes
};

// Part of an operand, of two axes.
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
        for_vectors(n, MKLRNN_BODY { store(to + j, load(from + j, lanes)); });
      }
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

// Sums are doubles, as in Theano. A NaN wins a maximum.
template <Fold kFold>
struct Folder {
  static constexpr double kStart = kFold == kSum ? 0 : -__builtin_inf();
  static constexpr int kWide = kVectorBytes / sizeof(double);
  typedef double Wide __attribute__((vector_size(kVectorBytes), aligned(sizeof(double)), may_alias));
  typedef real Narrow __attribute__((vector_size(kWide * kItem), aligned(kItem), may_alias));

  template <class T>
  static MKLRNN_INLINE T join(T a, T b) {
    if constexpr (kFold == kSum) return a + b;
    else return b != b ? b : b > a ? b : a;
  }
  static MKLRNN_INLINE Wide widen(const real* p) {
    return __builtin_convertvector(*reinterpret_cast<const Narrow*>(p), Wide);
  }

  static MKLRNN_INLINE double of_row(const real* values, i64 count) {
    double result = kStart;
    i64 j = 0;
    if (count >= 2 * kWide) {
      Wide a = kStart - Wide{}, b = a, c = a, d = a;
      for (; j + 4 * kWide <= count; j += 4 * kWide) {
        a = join(a, widen(values + j)), b = join(b, widen(values + j + kWide));
        c = join(c, widen(values + j + 2 * kWide)), d = join(d, widen(values + j + 3 * kWide));
      }
      for (; j + kWide <= count; j += kWide) a = join(a, widen(values + j));
      a = join(join(a, b), join(c, d));
      for (int i = 0; i < kWide; ++i) result = join<double>(result, a[i]);
    }
    for (; j < count; ++j) result = join<double>(result, values[j]);
    return result;
  }

  // Folds a block into `results`, which lack its folded axes.
  static void take(double* results, const real* values, i64 rows, i64 width, bool along_rows,
                   bool along_width) {
    if (along_rows == along_width) width *= rows, rows = 1;
    // Short rows go by columns, so that no step waits for the last.
    if (width < kWide && rows >= 4) {
      for (i64 j = 0; j < width; ++j) {
        const real* const column = values + j;
        if (along_width) {
          for (i64 i = 0; i < rows; ++i) results[i] = join<double>(results[i], column[i * width]);
          continue;
        }
        double a = results[j], b = kStart;
        for (i64 i = 0; i + 1 < rows; i += 2)
          a = join<double>(a, column[i * width]), b = join<double>(b, column[(i + 1) * width]);
        results[j] = join<double>(join(a, b), rows % 2 ? column[(rows - 1) * width] : kStart);
      }
      return;
    }
    for (i64 i = 0; i < rows; ++i, values += width) {
      if (along_width) {
        results[i] = join(results[i], of_row(values, width));
        continue;
      }
      i64 j = 0;
      for (; j + kWide <= width; j += kWide)
        *reinterpret_cast<Wide*>(results + j) =
            join(*reinterpret_cast<Wide*>(results + j), widen(values + j));
      for (; j < width; ++j) results[j] = join<double>(results[j], values[j]);
    }
  }
};

// The loops over blocks. Those along the axes that are kept lie outside those along the folded ones.
class Walk {
 public:
  struct Operand {
    char* data;
    int type;
    bool single;
  };

  MapKernel kernel;  // null for a plain fold
  Fold fold;
  int inputs, count;
  Operand operands[kMostOperands];
  i64 kept = 1, folded = 1;  // the numbers of blocks

  // Axes come from the outermost to the innermost, and are joined where every operand allows it.
  Axis& next_axis() { return axes_[rank_]; }
  void add_axis() {
    Axis& inner = axes_[rank_];
    bool joins = rank_ && axes_[rank_ - 1].folded == inner.folded;
    for (int i = 0; joins && i < count; ++i)
      joins = axes_[rank_ - 1].strides[i] == inner.strides[i] * inner.size;
    if (!joins) return void(++rank_);
    axes_[rank_ - 1].size *= inner.size;
    copy_items(axes_[rank_ - 1].strides, inner.strides, count);
  }

  // A block spans the innermost axis and the next, or the longest other one if those two are short.
  void plan() {
    const int real_rank = rank_;
    for (; rank_ < 2; ++rank_) {
      axes_[rank_].size = 1, axes_[rank_].folded = false;
      fill_items(axes_[rank_].strides, count, 0);
    }
    inner_ = real_rank < 2 ? 0 : rank_ - 1, outer_ = real_rank < 2 ? 1 : rank_ - 2;
    if (axes_[inner_].size * axes_[outer_].size < 64)
      for (int a = 0; a < rank_ - 2; ++a)
        if (axes_[a].size > axes_[outer_].size) outer_ = a;
    const i64 size = axes_[inner_].size;
    width_ = size <= kMapBlock ? size : round_up(divide_up(size, divide_up(size, kMapBlock)), kLine);
    rows_ = size * axes_[outer_].size <= kMapBlock ? axes_[outer_].size : kMapBlock / width_;
    int loops = 0;
    for (int which = 0; which < 2; ++which)
      for (int a = 0; a < rank_; ++a) {
        if (axes_[a].folded != which) continue;
        const i64 step = a == inner_ ? width_ : a == outer_ ? rows_ : 1;
        loops_[loops] = {a, step, step == axes_[a].size ? 1 : divide_up(axes_[a].size, step)};
        (which ? folded : kept) *= loops_[loops++].turns;
      }
  }

  bool cuts_kept_rows() const { return !axes_[inner_].folded && width_ < axes_[inner_].size && folded >= 16; }

  // Buffers are a little apart from a multiple of a page, and a gather may run a vector past their ends.
  static constexpr i64 kBuffer = kMapBlock + 2 * kLine;

  // One thread's place in the walk.
  class Walker {
   public:
    Walker(const Walk& walk, const Host& host) : walk_(walk) {
      buffers_ = reinterpret_cast<real*>(host.scratch((walk.count * kItem + sizeof(double)) * kBuffer));
      results = reinterpret_cast<double*>(buffers_ + walk.count * kBuffer);
      fill_items(held_, walk.inputs, Held{});
    }

    double* results;  // of a fold, for the current block

    void go_to(i64 block) {
      const Walk& walk = walk_;
      rows_ = walk.rows_, width_ = walk.width_;
      for (int i = 0; i < walk.count; ++i) corners_[i] = walk.operands[i].data;
      for (int n = walk.rank_ - 1; block; --n) {
        const Loop& loop = walk.loops_[n];
        const Axis& axis = walk.axes_[loop.axis];
        const i64 first = block % loop.turns * loop.step;
        block /= loop.turns;
        for (int i = 0; i < walk.count; ++i) corners_[i] += first * axis.strides[i];
        if (loop.axis == walk.inner_) width_ = least(width_, axis.size - first);
        if (loop.axis == walk.outer_) rows_ = least(rows_, axis.size - first);
      }
    }

    // Runs the kernel on the block, and returns the values of the last operand.
    const real* compute() {
      const Walk& walk = walk_;
      real* values[kMostOperands];
      for (int i = 0; i < walk.count; ++i) {
        const Operand& operand = walk.operands[i];
        const Patch own = operand.single ? Patch{operand.data, 1, 1, 0, 0} : patch(i);
        const bool direct = operand.type == kReal && own.is_flat() && (i < walk.inputs || !walk.fold);
        values[i] = direct ? own.row(0) : buffers_ + i * kBuffer;
        // A bias, say, is still there from the last block.
        if (direct || i >= walk.inputs ||
            (held_[i].data == own.data && held_[i].size == own.rows * own.width))
          continue;
        own.gather(values[i], operand.type), held_[i] = {own.data, own.rows * own.width};
      }
      if (!walk.kernel) return values[0];
      walk.kernel(values, rows_ * width_);
      for (int i = walk.inputs; !walk.fold && i < walk.count; ++i)
        if (!patch(i).is_flat()) patch(i).scatter(values[i]);
      return values[walk.count - 1];
    }

    // Where the results of the current block go.
    Patch target() const {
      Patch own = patch(walk_.count - 1);
      if (walk_.axes_[walk_.inner_].folded) own.width = 1;
      if (walk_.axes_[walk_.outer_].folded) own.rows = 1;
      return own.width == 1 ? Patch{own.data, 1, own.rows, 0, own.row_stride} : own;
    }

    // Folds the current block into its results.
    template <Fold kFold>
    void fold(double* into) {
      Folder<kFold>::take(into, compute(), rows_, width_, walk_.axes_[walk_.outer_].folded,
                          walk_.axes_[walk_.inner_].folded);
    }

   private:
    struct Held {
      char* data;
      i64 size;
    };

    Patch patch(int i) const {
      return {corners_[i], rows_, width_, walk_.axes_[walk_.outer_].strides[i],
              walk_.axes_[walk_.inner_].strides[i]};
    }

    const Walk& walk_;
    real* buffers_;
    char* corners_[kMostOperands];
    Held held_[kMostOperands];
    i64 rows_, width_;
  };

 private:
  struct Loop {
    int axis;
    i64 step, turns;
  };

  Axis axes_[kMostAxes + 1];
  Loop loops_[kMostAxes];
  int rank_ = 0, inner_, outer_;
  i64 rows_, width_;
};

template <Fold kFold>
void run_fold(Request& request, const Walk& walk, double cost) {
  const i64 threads = request.threads(cost), pieces = least(threads, walk.folded);
  const bool few = walk.kept < 4 * threads && pieces > 1,
             long_rows = walk.kept <= 32 && walk.cuts_kept_rows();
  if (!few && !long_rows)
    return request.run_ranges(walk.kept, cost, [&](Range range) {
      Walk::Walker walker(walk, request.host);
      for (i64 kept = range.first; kept < range.first + range.size; ++kept) {
        for (i64 block = 0; block < walk.folded; ++block) {
          walker.go_to(kept * walk.folded + block);
          if (!block)
            fill_items(walker.results, walker.target().rows * walker.target().width, Folder<kFold>::kStart);
          walker.fold<kFold>(walker.results);
        }
        walker.target().scatter(walker.results);
      }
    });
  // Each thread folds a piece of all the results, and so reads long rows from end to end.
  double* const partial = request.zeros<double>(walk.kept * pieces * kMapBlock);
  if (kFold != kSum) fill_items(partial, walk.kept * pieces * kMapBlock, Folder<kFold>::kStart);
  request.run(pieces, cost, [&](i64 piece) {
    Walk::Walker walker(walk, request.host);
    const Range blocks = share(walk.folded, piece, pieces);
    for (i64 block = blocks.first; block < blocks.first + blocks.size; ++block)
      for (i64 kept = 0; kept < walk.kept; ++kept)
        walker.go_to(kept * walk.folded + block),
            walker.fold<kFold>(&partial[(kept * pieces + piece) * kMapBlock]);
  });
  Walk::Walker walker(walk, request.host);
  for (i64 kept = 0; kept < walk.kept; ++kept) {
    double* const results = &partial[kept * pieces * kMapBlock];
    for (i64 j = kMapBlock; j < pieces * kMapBlock; ++j)
      results[j % kMapBlock] = Folder<kFold>::join(results[j % kMapBlock], results[j]);
    walker.go_to(kept * walk.folded), walker.target().scatter(results);
  }
}

// Details: the kernel; its cost for an element; the rank; the folded axes, as bits; for each input
// the axes along which it is broadcast, as bits; for each output the input that it may overwrite, or kAbsent.
template <Fold kFold>
void map(Request& request) {
  Walk walk;
  walk.kernel = reinterpret_cast<MapKernel>(request.detail(0)), walk.fold = kFold;
  const int rank = request.detail(2), inputs = walk.inputs = request.inputs();
  const int count = walk.count = request.host.details.size - 4;
  const i64 folded_axes = request.detail(3), *const own_details = &request.host.details[4];

  Tensor tensors[kMostOperands];
  Extent shape[kMostAxes];
  fill_items(shape, rank, kAbsent);
  int guide = kAbsent;  // the operand whose order in memory the walk follows
  bool fortran = !walk.fold && rank > 1;
  for (int i = 0; i < inputs; ++i) {
    const Tensor x = tensors[i] = request.input(i);
    require(x.rank() == rank), with_type(x.type(), [](auto) {});
    for (int axis = 0; axis < rank; ++axis) {
      const bool broadcast = own_details[i] >> axis & 1;
      if (!broadcast && shape[axis] == kAbsent) shape[axis] = x.size(axis);
      require(x.size(axis) == (broadcast ? 1 : shape[axis]));
    }
    walk.operands[i] = {x.bytes(), x.type(), own_details[i] == (1 << rank) - 1};
    if (guide == kAbsent || __builtin_popcountll(own_details[i]) < __builtin_popcountll(own_details[guide]))
      guide = i;
    fortran = fortran && x.in_fortran_order;
  }
  fortran = fortran && !tensors[guide].in_c_order;

  Extent out_shape[kMostAxes];
  int out_axes[kMostAxes], out_rank = 0;
  double size = 1;
  for (int axis = 0; axis < rank; ++axis) {
    size *= shape[axis] = shape[axis] == kAbsent ? 1 : shape[axis];
    out_axes[axis] = out_rank;
    if (!(folded_axes >> axis & 1)) out_shape[out_rank++] = shape[axis];
  }
  require(size || walk.fold != kMaximum);
  for (int i = inputs; i < count; ++i) {
    const i64 reused = own_details[i];
    tensors[i] = reused != kAbsent && tensors[reused].can_write()
                     ? request.output(i - inputs, tensors[reused])
                     : request.output(i - inputs, out_rank, out_shape, reused != kAbsent, kReal, fortran);
    walk.operands[i] = {tensors[i].bytes(), kReal, false};
    if (!size && walk.fold) tensors[i].clear();
  }
  if (!size) return;

  const double cost = size * request.detail(1);
  if (!walk.fold && cost < kWorthAThread) {
    real* values[kMostOperands];
    bool flat = true;
    for (int i = 0; i < count; ++i) {
      const bool whole =
          (i >= inputs || !own_details[i] || walk.operands[i].single) && tensors[i].type() == kReal;
      values[i] = tensors[i].reals(), flat = flat && whole && tensors[i].in_c_order;
    }
    if (flat) return walk.kernel(values, size);  // a walk would take longer than a small array does
  }

  const Tensor order = tensors[walk.fold ? guide : inputs];
  int axes[kMostAxes], used = 0;
  for (int axis = 0; axis < rank; ++axis) {
    if (shape[axis] == 1) continue;
    int n = used++;
    const auto apart = [&](int a) {
      return order.size(a) == 1 ? __LONG_LONG_MAX__ : __builtin_llabs(order.stride(a));
    };
    for (; n && apart(axes[n - 1]) < apart(axis); --n) axes[n] = axes[n - 1];
    axes[n] = axis;
  }
  for (const int a : Span<int>{axes, used}) {
    Axis& axis = walk.next_axis();
    axis.size = shape[a], axis.folded = folded_axes >> a & 1;
    for (int i = 0; i < inputs; ++i) axis.strides[i] = own_details[i] >> a & 1 ? 0 : tensors[i].stride(a);
    for (int i = inputs; i < count; ++i) axis.strides[i] = axis.folded ? 0 : tensors[i].stride(out_axes[a]);
    walk.add_axis();
  }
  walk.plan();

  if constexpr (kFold != kNoFold) {
    run_fold<kFold>(request, walk, cost);
  } else {
    request.run_ranges(walk.kept, cost, [&](Range range) {
      Walk::Walker walker(walk, request.host);
      for (i64 block = range.first; block < range.first + range.size; ++block) {
        walker.go_to(block);
        walker.compute();
      }
    });
  }
}

inline void map_elements(Request& request) { map<kNoFold>(request); }
inline void sum_elements(Request& request) { map<kSum>(request); }
inline void largest_element(Request& request) { map<kMaximum>(request); }

}  // namespace mklrnn
