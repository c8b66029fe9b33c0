// How a call is cut up, by rule from its shapes and the size of the cache.
#pragma once

#include <numeric>

#include "engines/engine.h"
#include "memory.h"
#include "loop/plan.h"
#include "loop/schedule.h"
#include "threads/threads.h"

namespace mklrnn {

// Costs are in multiply-adds, of which a core does some 50,000 in a microsecond.
constexpr i64 kWorthWaking = 5'000'000;    // a call that repays waking the workers
constexpr i64 kWorthSharing = 120'000;     // a task that repays handing half of it to a waiting worker
constexpr i64 kSmallPart = 150'000;        // more than two threads take at least this much each
constexpr i64 kLargePart = 32'000'000;     // a team cuts larger parts further, for balance
constexpr i64 kLongestPart = 500'000'000;  // so does a single thread, to hear Ctrl-C

// Enough tokens to hide the reading of weights and of their gradients, and few enough to stay in the cache.
constexpr i64 kChunkTokens = 192;

// A larger batch is taken through the loop in groups, so that a step's rows stay in the cache.
constexpr i64 kGroupRows = 96;

// A lane's tasks are cut for a team of at most this size, in case it finishes last.
constexpr i64 kLastLanesTeam = 4;

// Each part of an outer product reads the whole left side, which takes this many columns to repay.
constexpr i64 kOuterPartColumns = 256;

// With fewer rows than this, a product takes as long as reading its weights does.
constexpr i64 kRowsToHideLoads = 4;

inline i64 cost_of(const Task& task, i64 rows) {
  return task.cost * (task.products.size ? most(rows, kRowsToHideLoads) : rows);
}

// The tokens that repay a lane's copy of the gradients of the weights, and of any table.
inline i64 lane_tokens(const Call& call) {
  i64 tokens = 64;
  for (i64 i = 0; i < call.plan->arrays.size; ++i)
    if (call.plan->arrays[i].keyed && call.plan->arrays[i].is_shared())
      tokens = most(tokens, call.arrays[i].length / 2);
  return tokens;
}

// Whether the weights' gradients take more memory than the rows of a chunk of so many tokens.
inline bool gradients_outweigh(const Call& call, double tokens) {
  i64 bytes = 0, width = 0;
  for (i64 i = 0; i < call.plan->arrays.size; ++i)
    if (call.plan->arrays[i].role == kCoveredSum) bytes += call.arrays[i].bytes;
  for (const Buffer& buffer : call.plan->buffers)
    if (buffer.life & kWholeChunk) width += buffer.width;
  return bytes > tokens * most(width, call.plan->widest) * call.engine->item_size;
}

// The batch is cut into groups, and each lane takes its groups through the whole loop, one after another.
// Either there is one lane for each thread, and they never wait for each other; or there is one lane,
// whose team shares the columns of each product, so that each core reads only its part of the weights.
// Cores are not equally fast, so the last of several lanes to finish gets a team too.
struct Tuning {
  i64 lanes = 1, team = 1, groups;
  i64 rows;        // the most sequences in a group
  i64 capacity;    // the most tokens in a chunk
  bool sums_last;  // whether all the steps come before the first outer product
  Usage usage[kPhases];

  Tuning(const Call& call, const Schedule& schedule)
      : line_(kCacheLine / call.engine->item_size), unit_(std::lcm(line_, call.engine->column_unit)) {
    const Plan& plan = *call.plan;
    const i64 item = call.engine->item_size, cache = second_level_cache(), batch = most(call.batch, 1);
    i64 weights = 0;  // the bytes that a step reads
    double cost = 0;
    i64 costliest[kPhases] = {};  // of one task
    for (int phase = kBefore; phase <= kAfter; ++phase)
      for (const Task& task : plan.tasks[phase]) {
        const i64 calls = phase == kStep ? schedule.longest() : 1;
        cost += double(calls) * cost_of(task, divide_up(schedule.tokens, most(calls, 1)));
        const i64 rows = phase == kStep ? batch : least(schedule.tokens, kChunkTokens);
        costliest[phase] = most(costliest[phase], cost_of(task, rows));
        if (phase == kStep && task.products.size) weights += task.cost * item;
      }

    const i64 threads = std::clamp(2 * cost / kWorthWaking, 1.0, double(least(call.threads, kMaxThreads)));
    // Workers fall asleep during steps that they have no part in.
    const bool wide = costliest[kStep] >= kWorthSharing, very_wide = costliest[kStep] >= 1.5 * kWorthSharing;
    const bool heavy = most(costliest[kBefore], costliest[kAfter]) >= 2 * kWorthWaking;
    // Every lane reads all the weights at each step. From beyond its own cache, that takes many rows to hide.
    const i64 fewest_rows = weights <= cache ? 1 + very_wide : weights <= 8 * cache ? 8 : 32;
    const i64 mean_rows = schedule.tokens / most(schedule.longest(), 1);
    const i64 filled = clamp(least(mean_rows / fewest_rows, schedule.tokens / lane_tokens(call)), 1, threads);
    const i64 steps = most(schedule.longest(), 1);
    sums_last = weights && (wide || filled == 1) && gradients_outweigh(call, double(steps) * batch);
    if ((filled < threads || sums_last) && (wide || (filled == 1 && heavy))) team = threads;
    else lanes = filled, team = least(filled, kLastLanesTeam);

    const i64 group_rows = plan.tasks[kStep].size ? kGroupRows : kChunkTokens;
    groups = sums_last ? 1 : lanes * divide_up(batch, lanes * group_rows);
    rows = divide_up(batch, groups);

    const i64 chunks = sums_last ? 1 : divide_up(steps, most(kChunkTokens / rows, 1));
    capacity = divide_up(steps, chunks) * rows;

    usage[kStep] = {steps * groups, rows};
    usage[kBefore] = usage[kAfter] = usage[kNoSteps] = {chunks * groups, capacity};
  }

  // Into how many parts the team cuts work of this cost.
  i64 parts(i64 cost) const {
    const i64 threads = clamp(cost / kSmallPart, cost < kWorthSharing ? 1 : least(2, team), team);
    return threads *
           clamp(cost / (threads * (team > 1 ? kLargePart : kLongestPart)), 1, kMaxParts / kMaxThreads);
  }

  // The columns of a part: whole units of the engine if that leaves the parts near equal, else whole cache
  // lines.
  Range columns(i64 width, i64 part, i64 parts) const {
    return share(width, part, parts,
                 width >= 8 * least(parts, team) * unit_ && width >= 2 * parts * unit_ ? unit_ : line_);
  }

  // The same whatever rows the task has at the moment, since a product's weights are cut once.
  i64 parts(const Task& task, Phase phase) const {
    const i64 wanted = parts(cost_of(task, usage[phase].rows));
    return task.kind == kOuter ? least(wanted, most(team, task.width / kOuterPartColumns)) : wanted;
  }

 private:
  i64 line_, unit_;
};

}  // namespace mklrnn
