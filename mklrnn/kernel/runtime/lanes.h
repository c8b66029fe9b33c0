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

// The rows of a group, where they lie evenly apart. It is passed in two registers.
struct EvenRows {
  char* first;
  i64 stride;

  char* operator[](i64 r) const { return first + r * stride; }
};

// In a run, they move on by `step` bytes at each step.
struct MovingRows {
  EvenRows now;
  i64 step;

  // Those from sequence `first` on, of a location whose `count` rows in a kernel for runs are `rows`.
  MovingRows(char* const* rows, i64 count, i64 first)
      : now{rows[first], count > 2 ? i64(rows[1]) - i64(rows[0]) : 0},
        step(i64(rows[count - 1]) - i64(rows[0])) {}

  // The processor does not foresee long steps.
  template <int kGroup>
  MKLRNN_INLINE void advance() {
    now.first += step;
    if (step > 512 || step < -512)
      for (i64 byte = 0; byte < min(kGroup * now.stride, 2048); byte += kCacheLine)
        __builtin_prefetch(now.first + 3 * step + byte);
  }
};

// Numbers of 4 and 8 bytes move in squares of vectors.
template <class T>
constexpr int kSide = kVectorBytes / sizeof(T);

// A vector of N lanes with section(lane) at each lane from `first` on that is a multiple of W.
template <int W, int N, class Section>
MKLRNN_INLINE auto of_sections(Section section, int first = 0) {
  if constexpr (N == W) return section(first);
  else
    return shuffled(of_sections<W, N / 2>(section, first), of_sections<W, N / 2>(section, first + N / 2),
                    std::make_integer_sequence<int, N>{});
}

// Calls body(lane, the W lanes from it on) for those sections.
template <int W, class V, class Body>
MKLRNN_INLINE void for_sections(V v, Body body, int first = 0) {
  if constexpr (kLanesOf<V> == W) {
    body(first, v);
  } else {
    for_sections<W>(half_of<0>(v), body, first);
    for_sections<W>(half_of<1>(v), body, first + kLanesOf<V> / 2);
  }
}

// Calls body(first column, lanes) for squares of N columns. Where a half or a quarter would hold the rest, as
// many such squares lie side by side in the vectors, and take far fewer shuffles.
template <int N, class T, class Body>
MKLRNN_INLINE void for_squares(i64 width, Body body) {
  constexpr int kHalf = N * sizeof(T) > 16 ? N / 2 : N, kQuarter = kHalf * sizeof(T) > 16 ? kHalf / 2 : kHalf;
  i64 j = 0;
  for (; width - j > (kHalf < N ? kHalf : 0); j += N) body(j, First<N>{min(N, width - j)});
  if constexpr (kQuarter < kHalf)
    if (width - j > kQuarter) return body(j, First<kHalf>{width - j});
  if constexpr (kQuarter < N)
    if (j < width) body(j, First<kQuarter>{width - j});
}

template <class Lanes>
constexpr int kWidthOf = 0;
template <int N>
constexpr int kWidthOf<First<N>> = N;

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

// A group of short rows without gaps is a few vectors, which take fewer shuffles than a square.
template <int kGroup, int kWidth, class T>
constexpr bool kIsShort = kWidth * kWidth < (sizeof(T) < 4 ? 2 : 4 * min(kGroup, kSide<T>));

// Calls body(first token, lanes_of) for each vector's worth of a group's `count` tokens. lanes_of(n) is a
// vector of which at most n lanes are in use.
template <int kGroup, int N, class Body>
MKLRNN_INLINE void for_parts_of_group(i64 count, Body body) {
  MKLRNN_UNROLL
  for (int first = 0; first < kGroup; first += N)
    if (first + N <= count) body(first, [](i64) { return Whole<N>{}; });
    else body(first, [](i64 n) { return First<N>{clamp(n, 0, N)}; });
}

template <int kGroup, int kWidth, class T>
MKLRNN_INLINE void gather_short(T* lanes, const T* numbers, i64 count) {
  constexpr int N = min(kGroup, kSide<T>);
  for_parts_of_group<kGroup, N>(count, [&](int first, auto lanes_of) __attribute__((always_inline)) {
    Vector<T, N> in[kWidth], out[kWidth];
    MKLRNN_UNROLL
    for (int k = 0; k < kWidth; ++k)
      in[k] = load(numbers + first * kWidth + k * N, lanes_of((count - first) * kWidth - k * N));
    transpose_vectors<N, kWidth>(out, in, std::make_integer_sequence<int, kWidth>{});
    MKLRNN_UNROLL
    for (int e = 0; e < kWidth; ++e)
      store(lanes + e * kGroup + first,
            only(out[e], lanes_of(count - first), numbers[(count - 1) * kWidth + e]), Whole<N>{});
  });
}

template <int kGroup, int kWidth, bool kAdds, class T>
MKLRNN_INLINE void scatter_short(const T* lanes, T* numbers, i64 count) {
  constexpr int N = min(kGroup, kSide<T>);
  for_parts_of_group<kGroup, N>(count, [&](int first, auto lanes_of) __attribute__((always_inline)) {
    Vector<T, N> in[kWidth], out[kWidth];
    MKLRNN_UNROLL
    for (int e = 0; e < kWidth; ++e) in[e] = load(lanes + e * kGroup + first, Whole<N>{});
    transpose_vectors<kWidth, N>(out, in, std::make_integer_sequence<int, kWidth>{});
    MKLRNN_UNROLL
    for (int k = 0; k < kWidth; ++k) {
      T* const at = numbers + first * kWidth + k * N;
      const auto used = lanes_of((count - first) * kWidth - k * N);
      store(at, kAdds ? load(at, used) + out[k] : out[k], used);
    }
  });
}

// Calls body(the width as a type) for rows of two to four numbers without gaps. False for any others.
template <class T, i64 kWidth = 4, class Body>
MKLRNN_INLINE bool if_very_short(EvenRows rows, i64 width, Body body) {
  if constexpr (kWidth < 2) return false;
  else if (width != kWidth) return if_very_short<T, kWidth - 1>(rows, width, body);
  else return rows.stride == kWidth * sizeof(T) && (body(std::integral_constant<int, kWidth>{}), true);
}

template <int kGroup, class T, class Table>
MKLRNN_NOINLINE void gather_squares(T* to, Table rows, i64 count, i64 width) {
  constexpr int N = min(kGroup, kSide<T>);
  for (i64 first = 0; first < kGroup; first += N)
    for_squares<N, T>(
        width, MKLRNN_BODY {
          constexpr int W = kWidthOf<decltype(lanes)>;
          Vector<T, N> square[W];
          MKLRNN_UNROLL
          for (int r = 0; r < W; ++r)
            square[r] = of_sections<W, N>([&](int lane) __attribute__((always_inline)) {
              return load(reinterpret_cast<const T*>(rows[min(first + lane + r, count - 1)]) + j, lanes);
            });
          transpose_square(square);
          MKLRNN_UNROLL
          for (int e = 0; e < W; ++e) store(to + (j + e) * kGroup + first, square[e], Whole<N>{});
        });
}

template <int kGroup, bool kAdds, class T, class Table>
MKLRNN_NOINLINE void scatter_squares(const T* from, Table rows, i64 count, i64 width) {
  constexpr int N = min(kGroup, kSide<T>);
  for (i64 first = 0; first < count; first += N)
    for_squares<N, T>(
        width, MKLRNN_BODY {
          constexpr int W = kWidthOf<decltype(lanes)>;
          Vector<T, N> square[W];
          MKLRNN_UNROLL
          for (int e = 0; e < W; ++e) square[e] = load(from + (j + e) * kGroup + first, Whole<N>{});
          transpose_square(square);
          MKLRNN_UNROLL
          for (int r = 0; r < W; ++r)
            for_sections<W>(square[r], [&](int lane, Vector<T, W> row) __attribute__((always_inline)) {
              if (first + lane + r >= count) return;
              T* const at = reinterpret_cast<T*>(rows[first + lane + r]) + j;
              store(at, kAdds ? load(at, lanes) + row : row, lanes);
            });
        });
}

// Rows that take squares however short they are, which spares the compiler the overloads below.
struct InSquares : EvenRows {};

template <int kGroup, class T>
MKLRNN_NOINLINE void gather_squares(T* to, EvenRows rows, i64 count, i64 width) {
  const auto as_short = [&](auto known) {
    gather_short<kGroup, known()>(to, reinterpret_cast<T*>(rows.first), count);
  };
  if (!if_very_short<T>(rows, width, as_short)) gather_squares<kGroup>(to, InSquares{rows}, count, width);
}

template <int kGroup, bool kAdds, class T>
MKLRNN_NOINLINE void scatter_squares(const T* from, EvenRows rows, i64 count, i64 width) {
  const auto as_short = [&](auto known) {
    scatter_short<kGroup, known(), kAdds>(from, reinterpret_cast<T*>(rows.first), count);
  };
  if (!if_very_short<T>(rows, width, as_short))
    scatter_squares<kGroup, kAdds>(from, InSquares{rows}, count, width);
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

// Room for whole squares, so that the lanes of a kernel that knows its sizes can stay in registers.
template <int kGroup, int kWidth, class T>
struct InMemory {
  alignas(kVectorBytes) T lanes[round_up(kWidth, kSide<T>) * kGroup];
};

template <int kGroup, i64 kWidth, class T>
MKLRNN_INLINE void rows_to_lanes(T* lanes, EvenRows rows, i64 count, Literal<kWidth>) {
  const T* const numbers = reinterpret_cast<const T*>(rows.first);
  if (!rows.stride) {
    MKLRNN_UNROLL
    for (int e = 0; e < kWidth; ++e) fill_numbers<1, kGroup>(lanes + e * kGroup, numbers[e]);
    return;
  }
  if constexpr (kIsShort<kGroup, kWidth, T>)
    if (rows.stride == kWidth * sizeof(T) && (kWidth == 1 || count == kGroup))
      return gather_short<kGroup, kWidth>(lanes, numbers, kWidth == 1 ? count : kGroup);
  InMemory<kGroup, kWidth, T> copy;
  rows_to_lanes<kGroup>(copy.lanes, InSquares{rows}, count, i64(kWidth));
  copy_numbers<kWidth, kGroup>(lanes, copy.lanes);
}

template <int kGroup, bool kAdds = false, i64 kWidth, class T>
MKLRNN_INLINE void lanes_to_rows(const T* lanes, EvenRows rows, i64 count, Literal<kWidth>) {
  if constexpr (kIsShort<kGroup, kWidth, T>)
    if (rows.stride == kWidth * sizeof(T) && (kWidth == 1 || count == kGroup))
      return scatter_short<kGroup, kWidth, kAdds>(lanes, reinterpret_cast<T*>(rows.first),
                                                  kWidth == 1 ? count : kGroup);
  InMemory<kGroup, kWidth, T> copy;
  copy_numbers<kWidth, kGroup>(copy.lanes, lanes);
  lanes_to_rows<kGroup, kAdds>(copy.lanes, InSquares{rows}, count, i64(kWidth));
}

template <int kGroup, class T>
MKLRNN_INLINE void copy_lanes(T* to, const T* from, i64 width) {
  for (i64 e = 0; e < width; ++e) copy_numbers<1, kGroup>(to + e * kGroup, from + e * kGroup);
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
