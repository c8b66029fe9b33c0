// L'Ecuyer and Touzin's generator MRG31k3p, with a stream in each lane.
#pragma once

#include "request.h"

namespace mklrnn {

// Two recurrences, of which each has its last three numbers, the newest first.
class Streams {
  using Words = Vector<unsigned, kLanes>;
  static constexpr unsigned kFirst = 2147483647, kShort = 21069, kSecond = kFirst + 1 - kShort;

 public:
  static constexpr i64 kNumbers = 6;

  MKLRNN_INLINE Streams(const int* states, i64 count) {
    unsigned columns[kNumbers][kLanes] = {};
    for (i64 i = 0; i < count; ++i)
      for (int k = 0; k < kNumbers; ++k) columns[k][i] = states[i * kNumbers + k];
    MKLRNN_UNROLL
    for (int k = 0; k < kNumbers; ++k) last_[k] = load(columns[k], Whole<kLanes>{});
  }

  MKLRNN_INLINE void save(int* states, i64 count) const {
    unsigned columns[kNumbers][kLanes];
    MKLRNN_UNROLL
    for (int k = 0; k < kNumbers; ++k) store(columns[k], last_[k], Whole<kLanes>{});
    for (i64 i = 0; i < count; ++i)
      for (int k = 0; k < kNumbers; ++k) states[i * kNumbers + k] = columns[k][i];
  }

  // Only the streams in use move on.
  template <class Lanes>
  MKLRNN_INLINE void draw(real* samples, Lanes lanes) {
    const Words x =
        add<kFirst>(add<kFirst>(doubled<22, kFirst>(last_[1]), doubled<7, kFirst>(last_[2])), last_[2]);
    const Words y = add<kSecond>(doubled<15, kSecond>(add<kSecond>(last_[3], last_[5])), last_[5]);
    const Words next[] = {x, last_[0], last_[1], y, last_[3], last_[4]};
    MKLRNN_UNROLL
    for (int k = 0; k < kNumbers; ++k)
      last_[k] = lanes.count == kLanes ? next[k] : first_lanes<Words>(lanes.count) ? next[k] : last_[k];
    constexpr real kScale = kSingle ? 4.6566126e-10f : 0x1p-31;
    store(samples, convert<real>((Vector<int, kLanes>)(x > y ? x - y : x - y + kFirst)) * kScale, lanes);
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

  Words last_[kNumbers];
};

// (state, sizes) -> (the next state, uniform numbers). Sample i of a step comes from stream i mod their
// number.
inline void draw(Request& request, const DrawOptions& options) {
  const Tensor given = request.input(0);
  const Span<const i64> sizes = request.integers(1);
  const bool has_steps = options.has_steps;
  require(given.type() == kInt32 && given.rank() == 2 && given.size(0) && given.size(1) == Streams::kNumbers);
  require(sizes.size == options.rank);
  Extent shape[kMaxRank];
  double numbers = 1;
  for (i64 axis = 0; axis < sizes.size; ++axis) {
    require((shape[axis] = sizes[axis]) >= 0);
    if (axis || !has_steps) require((numbers *= sizes[axis]) < 0x1p31);
  }
  real* const samples = request.output(1, sizes.size, shape, false).reals();
  const bool overwrites = options.in_place && given.in_c_order && given.can_write();
  const Tensor state =
      overwrites ? request.output(0, given) : request.output(0, 2, given.shape(), true, kInt32);
  if (!overwrites) request.host.copy(state, given);

  const i64 steps = has_steps ? sizes[0] : 1, count = numbers, streams = min(state.size(0), count);
  const double cost = (2 * numbers * steps + 4.0 * Streams::kNumbers * streams) * kMoveCost;
  request.share_ranges(divide_up(streams, kLanes), cost, [&](Range range) {
    for (const i64 vector : range) {
      const i64 first = vector * kLanes;
      int* const states = reinterpret_cast<int*>(state.bytes()) + first * Streams::kNumbers;
      const i64 width = min(kLanes, streams - first);
      Streams own(states, width);
      for (i64 step = 0; step < steps; ++step)
        for (i64 i = first; i < count; i += streams) {
          real* const to = samples + step * count + i;
          if (const i64 live = min(width, count - i); live == kLanes) own.draw(to, Whole<kLanes>{});
          else own.draw(to, First<kLanes>{live});
        }
      own.save(states, width);
    }
  });
}

}  // namespace mklrnn
