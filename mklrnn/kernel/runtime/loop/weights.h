// The weight matrices of a call, cut into strips of columns and packed for the engine.
#pragma once

#include <vector>

#include "loop/strips.h"
#include "memory.h"
#include "threads/tuning.h"

namespace mklrnn {

// Packing is redone on every call, since users change weights in place. A frozen engine knows better.
class Weights {
 public:
  Weights(const Call& call, const Tuning& tuning)
      : engine_(*call.engine), first_strips_(call.plan->blocks.size) {
    for (int phase = 0; phase < kPhases; ++phase)
      for (const Task& task : call.plan->tasks[phase]) {
        if (task.kind != kMultiply) continue;
        const Cut cut = tuning.cut(task, Phase(phase));
        const Usage usage = {tuning.usage[phase].calls,
                             divide_up(tuning.usage[phase].rows, cut.rows) * task.repeats};
        const i64 parts = cut.columns;
        for (const Product& product : task.products)
          for (const Term& term : product.terms) {
            const Block& block = call.plan->blocks[term.block];
            const Array& array = call.arrays[block.array];
            first_strips_[term.block] = strips_.size();
            for (i64 part = 0; part < parts; ++part) {
              const Range columns = tuning.columns(product.width, part, parts);
              Matrix matrix = strip_of(block, array.data, array, columns, engine_.item_size);
              matrix.usage = usage;
              engine_.keep(block, array, columns, matrix);
              const bool may_pack = !matrix.kept && columns.size && usage.calls > 1;
              strips_.push_back({matrix, may_pack ? round_up(engine_.packed_bytes(matrix), kCacheLine) : 0});
            }
          }
      }
  }

  const Matrix& strip(i64 block, i64 part) const { return strips_[first_strips_[block] + part].matrix; }

  // Of the copies that have no place yet.
  i64 unplaced_bytes() const {
    i64 bytes = 0;
    for (const Strip& strip : strips_) bytes += strip.matrix.packed ? 0 : strip.bytes;
    return bytes;
  }

  // Gives a place in `memory` to as many of those as fit.
  void place(Memory memory) {
    for (Strip& strip : strips_)
      if (strip.bytes && strip.bytes <= memory.size && !strip.matrix.packed) {
        strip.matrix.packed = memory.items;
        memory.items += strip.bytes;
        memory.size -= strip.bytes;
      }
  }

  MKLRNN_NOINLINE void pack(Team& team, i64 threads) const {
    const i64 parts = min(threads, strips_.size());
    i64 cost = 0;
    for (const Strip& strip : strips_)
      if (strip.bytes) cost += 2 * kMoveCost * strip.matrix.rows * strip.matrix.columns;
    if (!cost) return;
    team.run(parts, cost >= kWorthSharing, cost / parts, [&](i64 part, i64) {
      for (size_t i = part; i < strips_.size(); i += parts)
        if (strips_[i].bytes) engine_.pack(strips_[i].matrix);
    });
  }

 private:
  struct Strip {
    Matrix matrix;
    i64 bytes;
  };

  const Engine& engine_;
  std::vector<i64> first_strips_;
  std::vector<Strip> strips_;
};

}  // namespace mklrnn
