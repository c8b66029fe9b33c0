// The uniform numbers of Theano's MRG generator.
#pragma once

#include "mrg.h"
#include "request.h"

namespace mklrnn {

// (state, sizes) -> (the next state, uniform numbers).
inline void draw(Request& request, const DrawOptions& options) {
  const Tensor given = request.input(0);
  const Span<const i64> sizes = request.integers(1);
  require(given.type() == kInt32 && given.rank() == 2 && given.size(0) && given.size(1) == kStreamWords);
  require(sizes.size == options.rank);
  Extent shape[kMaxRank];
  double draws = 1, count = 1;
  for (i64 axis = 0; axis < sizes.size; ++axis) {
    require((shape[axis] = sizes[axis]) >= 0);
    if (axis < options.step_axes) require((draws *= sizes[axis]) < 0x1p53);
    else require((count *= sizes[axis]) < 0x1p31);
  }
  real* const samples = request.output(1, sizes.size, shape, false).reals();
  const bool overwrites = options.in_place && given.in_c_order && given.can_write();
  const Tensor state =
      overwrites ? request.output(0, given) : request.output(0, 2, given.shape(), true, kInt32);
  if (!overwrites) request.host.copy(state, given);

  const UniformDraws<real> work = {reinterpret_cast<int*>(state.bytes()), state.size(0), samples, i64(draws),
                                   i64(count)};
  request.share_ranges(work.vectors(), work.cost(), work);
}

}  // namespace mklrnn
