// The two ways to add up so many floats that the later ones would be lost in the rounding of their sum: along
// a row, and in blocks. Both keep their totals in doubles, as Theano does.
#pragma once

#include "vector.h"

namespace mklrnn {

// The running sum, in T, of vectors of N lanes.
template <class T, int N, bool kInHalves = (N * sizeof(T) > kVectorBytes)>
struct LaneSums {
  Vector<T, N> sum = {};

  template <class V>
  MKLRNN_INLINE void add(V v) {
    sum += convert<T>(v);
  }
  MKLRNN_INLINE T value() const { return total(sum); }
};

// GCC would keep a vector that is wider than a register in memory.
template <class T, int N>
struct LaneSums<T, N, true> {
  LaneSums<T, N / 2> low, high;

  template <class V>
  MKLRNN_INLINE void add(V v) {
    low.add(half_of<0>(v));
    high.add(half_of<1>(v));
  }
  MKLRNN_INLINE T value() const { return total(low.sum + high.sum); }
};

// The sum of a row of `width` elements, which come a vector at a time.
template <class T, int N>
struct RowSum : LaneSums<T, N> {
  explicit RowSum(i64 /*width*/) {}
};

// A long row of floats is added up in doubles, as in Theano.
template <int N>
struct RowSum<float, N> {
  const bool is_long;
  LaneSums<float, N> floats;
  LaneSums<double, N> doubles;

  explicit RowSum(i64 width) : is_long(width > 64 * N) {}

  template <class V>
  MKLRNN_INLINE void add(V v) {
    if (is_long) doubles.add(v);
    else floats.add(v);
  }
  MKLRNN_INLINE float value() const { return is_long ? doubles.value() : floats.value(); }
};

// Sums for each element of an array. A block of terms is added to `block` in its own type, and then moved on
// to `totals`, which need not be cleared.
template <class T>
class BlockSums {
 public:
  BlockSums(T* block, double* totals, i64 size) : block_(block), totals_(totals), size_(size) {}

  // Leaves zeros for the next block.
  void end_block() {
    if (!has_totals_) __builtin_memset(totals_, 0, size_ * sizeof(double));
    for_lanes<kMaxLanes<T>>(size_, MKLRNN_BODY { add_to(totals_ + j, load(block_ + j, lanes), lanes); });
    __builtin_memset(block_, 0, size_ * sizeof(T));
    has_totals_ = true;
    terms_ = 0;
  }

  // Notes that so many terms have been added, and ends the block if it has `limit` by now.
  void count(i64 terms, i64 limit) {
    if ((terms_ += terms) >= limit) end_block();
  }

  // Leaves the whole sums in `block`.
  void finish() const {
    for (i64 j = 0; has_totals_ && j < size_; ++j) block_[j] += totals_[j];
  }

 private:
  T* block_;
  double* totals_;
  i64 size_, terms_ = 0;
  bool has_totals_ = false;
};

// The gradient of a weight over fewer rows than this is one block.
constexpr i64 kLongSumRows = 8192;

}  // namespace mklrnn
