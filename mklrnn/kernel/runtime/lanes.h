// What a kernel is written in whose vectors lie across tokens; see kernel/lower/across_tokens.py.
//
// In `lanes`, element e of token r of a group is at e * kGroup + r. There is room for whole squares.
#pragma once
#include "kernel.h"
#include "transpose.h"

namespace mklrnn {

// Goes through the tokens of a kernel in groups, none of which has tokens of two steps.
template <int kGroup>
class TokenGroup {
 public:
  i64 first = 0, size = 0;

  TokenGroup(i64 count, const Tools& tools) : count_(count), steps_(tools.tokens_of_steps) {}

  MKLRNN_INLINE bool next() {
    if ((first += size) == count_) return false;
    if (first == step_end_) step_end_ = steps_ ? first + *steps_++ : count_;
    size = min(kGroup, step_end_ - first);
    return true;
  }

 private:
  const i64 count_;
  const i64* steps_;
  i64 step_end_ = 0;
};

// A row in scratch for each token of a group.
template <int kGroup>
class LocalRows {
 public:
  LocalRows(char* first, i64 stride) {
    for (int r = 0; r < kGroup; ++r) rows_[r] = first + r * stride;
  }
  operator char* const*() const { return rows_; }

 private:
  char* rows_[kGroup];
};

// Numbers of 4 and 8 bytes move in squares of vectors.
template <class T>
constexpr int kSide = kVectorBytes / sizeof(T);

template <int kGroup, class T>
__attribute__((noinline)) void gather_squares(T* lanes, char* const* rows, i64 count, i64 width) {
  constexpr int N = min(kGroup, kSide<T>);
  for (i64 first = 0; first < kGroup; first += N)
    for (i64 column = 0; column < width; column += N) {
      const First<N> part = {min(N, width - column)};
      Vector<T, N> square[N];
      MKLRNN_UNROLL
      for (int r = 0; r < N; ++r)
        square[r] = load(reinterpret_cast<const T*>(rows[min(first + r, count - 1)]) + column, part);
      transpose_square(square);
      MKLRNN_UNROLL
      for (int e = 0; e < N; ++e) store(lanes + (column + e) * kGroup + first, square[e], Whole<N>{});
    }
}

template <int kGroup, bool kAdds, class T>
__attribute__((noinline)) void scatter_squares(const T* lanes, char* const* rows, i64 count, i64 width) {
  constexpr int N = min(kGroup, kSide<T>);
  for (i64 first = 0; first < count; first += N)
    for (i64 column = 0; column < width; column += N) {
      const First<N> part = {min(N, width - column)};
      Vector<T, N> square[N];
      MKLRNN_UNROLL
      for (int e = 0; e < N; ++e) square[e] = load(lanes + (column + e) * kGroup + first, Whole<N>{});
      transpose_square(square);
      MKLRNN_UNROLL
      for (int r = 0; r < N; ++r) {
        if (first + r >= count) break;
        T* const at = reinterpret_cast<T*>(rows[first + r]) + column;
        store(at, kAdds ? load(at, part) + square[r] : square[r], part);
      }
    }
}

// The columns that go in squares. One that is left over is not worth another.
template <class T>
MKLRNN_INLINE i64 squared_columns(i64 width) {
  return sizeof(T) < 4 ? 0 : width - (width % kSide<T> == 1);
}

// The lanes beyond `count` repeat the last token, so that they meet no fault that it does not.
template <int kGroup, class T>
MKLRNN_INLINE void rows_to_lanes(T* lanes, char* const* rows, i64 count, i64 width) {
  const i64 squared = squared_columns<T>(width);
  if constexpr (sizeof(T) >= 4)
    if (squared) gather_squares<kGroup>(lanes, rows, count, squared);
  for (i64 e = squared; e < width; ++e)
    for (i64 r = 0; r < kGroup; ++r)
      lanes[e * kGroup + r] = reinterpret_cast<const T*>(rows[min(r, count - 1)])[e];
}

template <int kGroup, class T>
MKLRNN_INLINE void lanes_to_rows(const T* lanes, char* const* rows, i64 count, i64 width) {
  const i64 squared = squared_columns<T>(width);
  if constexpr (sizeof(T) >= 4)
    if (squared) scatter_squares<kGroup, false>(lanes, rows, count, squared);
  for (i64 e = squared; e < width; ++e)
    for (i64 r = 0; r < count; ++r) reinterpret_cast<T*>(rows[r])[e] = lanes[e * kGroup + r];
}

// Several tokens may have one row.
template <int kGroup, class T>
MKLRNN_INLINE void add_lanes_to_rows(const T* lanes, char* const* rows, i64 count, i64 width) {
  const i64 squared = squared_columns<T>(width);
  if constexpr (sizeof(T) >= 4)
    if (squared) scatter_squares<kGroup, true>(lanes, rows, count, squared);
  for (i64 e = squared; e < width; ++e)
    for (i64 r = 0; r < count; ++r) reinterpret_cast<T*>(rows[r])[e] += lanes[e * kGroup + r];
}

template <int kGroup, class T>
void add_up_lanes(T* row, const T* lanes, i64 width) {
  for (i64 e = 0; e < width; ++e) row[e] += total(load(lanes + e * kGroup, Whole<kGroup>{}));
}

// The running maximum in each lane. NaNs are kept apart, so that each step waits for one instruction only.
template <class T, int N>
class Maximum {
 public:
  explicit Maximum(T lowest) : largest_(filled<V>(lowest)) {}

  MKLRNN_INLINE void add(Vector<T, N> v) {
    largest_ = v > largest_ ? v : largest_;
    if constexpr (kIsFloat<T>) nans_ = v != v ? v : nans_;
  }
  MKLRNN_INLINE Vector<T, N> value() const { return nans_ != 0 ? nans_ : largest_; }

 private:
  using V = Vector<T, N>;
  V largest_, nans_ = {};
};

}  // namespace mklrnn
