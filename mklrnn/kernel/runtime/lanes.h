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

// The rows of a group, where they lie evenly apart. In a run, they move on by `step` bytes at each step.
struct EvenRows {
  char* first;
  i64 stride, step = 0;

  // Those from sequence `first` on, of a location whose `count` rows in a kernel for runs are `rows`.
  static EvenRows of_a_run(char* const* rows, i64 count, i64 first) {
    return {rows[first], count > 2 ? i64(rows[1]) - i64(rows[0]) : 0, i64(rows[count - 1]) - i64(rows[0])};
  }
  char* operator[](i64 r) const { return first + r * stride; }

  // The processor does not foresee steps of a page or so.
  template <int kGroup>
  MKLRNN_INLINE void advance() {
    first += step;
    if (step > 1024 || step < -1024)
      for (i64 byte = 0; byte < min(kGroup * stride, 2048); byte += kCacheLine)
        __builtin_prefetch(first + 3 * step + byte);
  }
};

// Numbers of 4 and 8 bytes move in squares of vectors.
template <class T>
constexpr int kSide = kVectorBytes / sizeof(T);

template <int kGroup, class T, class Table>
__attribute__((noinline)) void gather_squares(T* lanes, Table rows, i64 count, i64 width) {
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

template <int kGroup, bool kAdds, class T, class Table>
__attribute__((noinline)) void scatter_squares(const T* lanes, Table rows, i64 count, i64 width) {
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
template <int kGroup, class T, class Table>
MKLRNN_INLINE void rows_to_lanes(T* lanes, Table rows, i64 count, i64 width) {
  const i64 squared = squared_columns<T>(width);
  if constexpr (sizeof(T) >= 4)
    if (squared) gather_squares<kGroup>(lanes, rows, count, squared);
  for (i64 e = squared; e < width; ++e)
    for (i64 r = 0; r < kGroup; ++r)
      lanes[e * kGroup + r] = reinterpret_cast<const T*>(rows[min(r, count - 1)])[e];
}

// If it adds, several tokens may have one row.
template <int kGroup, bool kAdds = false, class T, class Table>
MKLRNN_INLINE void lanes_to_rows(const T* lanes, Table rows, i64 count, i64 width) {
  const i64 squared = squared_columns<T>(width);
  if constexpr (sizeof(T) >= 4)
    if (squared) scatter_squares<kGroup, kAdds>(lanes, rows, count, squared);
  for (i64 e = squared; e < width; ++e)
    for (i64 r = 0; r < count; ++r) {
      T& number = reinterpret_cast<T*>(rows[r])[e];
      number = kAdds ? number + lanes[e * kGroup + r] : lanes[e * kGroup + r];
    }
}

// Vector kOut of a matrix of kRows by kColumns once it is transposed, which takes its lanes from each of the
// matrix's vectors in turn.
template <int kRows, int kColumns, int kOut, int kIn = 1, class V, int... kLane>
MKLRNN_INLINE V transposed_vector(const V* in, V found, std::integer_sequence<int, kLane...> all) {
  constexpr int N = sizeof...(kLane);
  if constexpr (kIn * N >= kRows * kColumns) {
    return found;
  } else {
    constexpr auto pick = [](int lane) {
      const int to = kOut * N + lane, from = to % kRows * kColumns + to / kRows;
      return from / N == kIn ? N + from % N : kIn == 1 ? from % N : lane;
    };
    found = shuffled(found, in[kIn], std::integer_sequence<int, pick(kLane)...>{});
    return transposed_vector<kRows, kColumns, kOut, kIn + 1>(in, found, all);
  }
}

template <int kRows, int kColumns, class V, int... kOut>
MKLRNN_INLINE void transpose_vectors(V* out, const V* in, std::integer_sequence<int, kOut...>) {
  ((out[kOut] =
        transposed_vector<kRows, kColumns, kOut>(in, in[0], std::make_integer_sequence<int, kLanesOf<V>>{})),
   ...);
}

// Room for whole squares, so that the lanes of a kernel that knows its sizes can stay in registers.
template <int kGroup, int kWidth, class T>
struct InMemory {
  alignas(kVectorBytes) T lanes[round_up(kWidth, kSide<T>) * kGroup];
};

// A whole group of short rows without gaps is a few vectors, which take fewer shuffles than a square.
template <int kGroup, int kWidth, class T>
constexpr bool kIsShort = kWidth * kWidth <= (sizeof(T) < 4 ? 1 : 4 * min(kGroup, kSide<T>));

template <int kGroup, i64 kWidth, class T>
MKLRNN_INLINE void rows_to_lanes(T* lanes, EvenRows rows, i64 count, Literal<kWidth>) {
  constexpr int N = min(kGroup, kSide<T>);
  if (!rows.stride) {
    MKLRNN_UNROLL
    for (int e = 0; e < kWidth; ++e)
      fill_numbers<1, kGroup>(lanes + e * kGroup, reinterpret_cast<const T*>(rows.first)[e]);
    return;
  }
  if constexpr (kIsShort<kGroup, kWidth, T>)
    if (count == kGroup && rows.stride == kWidth * sizeof(T)) {
      MKLRNN_UNROLL
      for (int first = 0; first < kGroup; first += N) {
        Vector<T, N> in[kWidth], out[kWidth];
        MKLRNN_UNROLL
        for (int k = 0; k < kWidth; ++k)
          in[k] = load(reinterpret_cast<const T*>(rows[first]) + k * N, Whole<N>{});
        transpose_vectors<N, kWidth>(out, in, std::make_integer_sequence<int, kWidth>{});
        MKLRNN_UNROLL
        for (int e = 0; e < kWidth; ++e) store(lanes + e * kGroup + first, out[e], Whole<N>{});
      }
      return;
    }
  if constexpr (kWidth == 1 && N == kGroup)
    if (rows.stride == sizeof(T)) {
      const T* const numbers = reinterpret_cast<const T*>(rows.first);
      return store(lanes, only(load(numbers, First<N>{count}), First<N>{count}, numbers[count - 1]),
                   Whole<N>{});
    }
  InMemory<kGroup, kWidth, T> copy;
  rows_to_lanes<kGroup>(copy.lanes, rows, count, i64(kWidth));
  copy_numbers<kWidth, kGroup>(lanes, copy.lanes);
}

template <int kGroup, bool kAdds = false, i64 kWidth, class T>
MKLRNN_INLINE void lanes_to_rows(const T* lanes, EvenRows rows, i64 count, Literal<kWidth>) {
  constexpr int N = min(kGroup, kSide<T>);
  if constexpr (kIsShort<kGroup, kWidth, T>)
    if (count == kGroup && rows.stride == kWidth * sizeof(T)) {
      MKLRNN_UNROLL
      for (int first = 0; first < kGroup; first += N) {
        Vector<T, N> in[kWidth], out[kWidth];
        MKLRNN_UNROLL
        for (int e = 0; e < kWidth; ++e) in[e] = load(lanes + e * kGroup + first, Whole<N>{});
        transpose_vectors<kWidth, N>(out, in, std::make_integer_sequence<int, kWidth>{});
        MKLRNN_UNROLL
        for (int k = 0; k < kWidth; ++k) {
          T* const at = reinterpret_cast<T*>(rows[first]) + k * N;
          store(at, kAdds ? load(at, Whole<N>{}) + out[k] : out[k], Whole<N>{});
        }
      }
      return;
    }
  if constexpr (kWidth == 1 && N == kGroup && !kAdds)
    if (rows.stride == sizeof(T))
      return store(reinterpret_cast<T*>(rows.first), load(lanes, Whole<N>{}), First<N>{count});
  InMemory<kGroup, kWidth, T> copy;
  copy_numbers<kWidth, kGroup>(copy.lanes, lanes);
  lanes_to_rows<kGroup, kAdds>(copy.lanes, rows, count, i64(kWidth));
}

template <int kGroup, class T>
MKLRNN_INLINE void add_up_lanes(T* row, const T* lanes, i64 width) {
  for (i64 e = 0; e < width; ++e) row[e] += total(load(lanes + e * kGroup, Whole<kGroup>{}));
}

// The running maximum in each lane. NaNs are kept apart, so that each step waits for one instruction only.
template <class T, int N>
class Maximum {
 public:
  explicit Maximum(T lowest) : largest_(filled<V>(lowest)) {}

  MKLRNN_INLINE void add(Vector<T, N> v) {
    largest_ = greater(v, largest_);
    if constexpr (kIsFloat<T>) nans_ = v != v ? v : nans_;
  }
  MKLRNN_INLINE Vector<T, N> value() const { return nans_ != 0 ? nans_ : largest_; }

 private:
  using V = Vector<T, N>;
  V largest_, nans_ = {};
};

}  // namespace mklrnn
