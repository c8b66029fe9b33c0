// L'Ecuyer and Touzin's generator MRG31k3p, with a stream in each lane.
#pragma once

#include "costs.h"
#include "vector.h"

namespace mklrnn {

constexpr i64 kStreamWords = 6;

// Two recurrences, of which each has its last three numbers, the newest first.
template <class T>
class Streams {
  static constexpr int kLanes = kMaxLanes<T>;
  using Words = Vector<unsigned, kLanes>;
  static constexpr unsigned kFirst = 2147483647, kShort = 21069, kSecond = kFirst + 1 - kShort;

 public:
  MKLRNN_INLINE Streams(const int* states, i64 count) {
    unsigned columns[kStreamWords][kLanes] = {};
    for (i64 i = 0; i < count; ++i)
      for (int k = 0; k < kStreamWords; ++k) columns[k][i] = states[i * kStreamWords + k];
    MKLRNN_UNROLL
    for (int k = 0; k < kStreamWords; ++k) last_[k] = load(columns[k], Whole<kLanes>{});
  }

  MKLRNN_INLINE void save(int* states, i64 count) const {
    unsigned columns[kStreamWords][kLanes];
    MKLRNN_UNROLL
    for (int k = 0; k < kStreamWords; ++k) store(columns[k], last_[k], Whole<kLanes>{});
    for (i64 i = 0; i < count; ++i)
      for (int k = 0; k < kStreamWords; ++k) states[i * kStreamWords + k] = columns[k][i];
  }

  // Only the streams in use move on.
  template <class Lanes>
  MKLRNN_INLINE void draw(T* samples, Lanes lanes) {
    const Words x =
        add<kFirst>(add<kFirst>(doubled<22, kFirst>(last_[1]), doubled<7, kFirst>(last_[2])), last_[2]);
    const Words y = add<kSecond>(doubled<15, kSecond>(add<kSecond>(last_[3], last_[5])), last_[5]);
    const Words next[] = {x, last_[0], last_[1], y, last_[3], last_[4]};
    MKLRNN_UNROLL
    for (int k = 0; k < kStreamWords; ++k)
      last_[k] = lanes.count == kLanes ? next[k] : first_lanes<Words>(lanes.count) ? next[k] : last_[k];
    constexpr T kScale = !kIsFloat<T> ? 1 : sizeof(T) == 4 ? 4.6566126e-10f : 0x1p-31;
    store(samples, convert<T>((Vector<int, kLanes>)(x > y ? x - y : x - y + kFirst)) * kScale, lanes);
  }

 private:
  // For a sum under twice the modulus.
  template <unsigned kModulus>
  static MKLRNN_INLINE Words add(Words a, Words b) {
    const Words sum = a + b, less = sum - kModulus;
    return less < sum ? less : sum;
  }

  // x 2^kBits, where 2^31 is the same as 2^31 - kModulus.
  template <int kBits, unsigned kModulus>
  static MKLRNN_INLINE Words doubled(Words x) {
    return add<kModulus>(x << kBits & kFirst, (x >> (31 - kBits)) * (kFirst + 1 - kModulus));
  }

  Words last_[kStreamWords];
};

// So many draws of `count` uniform numbers, which as ints are not scaled. Number i of each comes from stream
// i mod the streams.
template <class T>
struct UniformDraws {
  static constexpr int kLanes = kMaxLanes<T>;
  int* states;
  i64 streams;
  T* samples;
  i64 draws, count;

  // Threads can share these.
  i64 vectors() const { return divide_up(min(streams, count), kLanes); }
  double cost() const { return (2.0 * draws * count + 4 * kStreamWords * min(streams, count)) * kMoveCost; }

  void operator()(Range vectors) const {
    for (const i64 vector : vectors) {
      const i64 first = vector * kLanes, width = min(kLanes, min(streams, count) - first);
      Streams<T> own(states + first * kStreamWords, width);
      for (i64 draw = 0; draw < draws; ++draw)
        for (i64 i = first; i < count; i += streams) {
          T* const to = samples + draw * count + i;
          if (const i64 live = min(width, count - i); live == kLanes) own.draw(to, Whole<kLanes>{});
          else own.draw(to, First<kLanes>{live});
        }
      own.save(states + first * kStreamWords, width);
    }
  }
};

namespace routines {

// The primitive of cell/primitives/draws.py.
inline void mrg(int* row, const int* state, i64 streams, i64 draws, i64 count, Tools&) {
  __builtin_memcpy(row, state, streams * kStreamWords * sizeof(int));
  const UniformDraws<int> work = {row, streams, row + streams * kStreamWords, draws, count};
  work({0, work.vectors()});
}

}  // namespace routines
}  // namespace mklrnn
