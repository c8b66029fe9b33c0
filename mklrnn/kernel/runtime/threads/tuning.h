// How a call is cut up, by rule from its shapes and its number of threads.
#pragma once

#include <numeric>

#include "engines/cut.h"
#include "engines/engine.h"
#include "loop/plan.h"
#include "loop/schedule.h"
#include "memory.h"
#include "threads/team.h"

namespace mklrnn {

// Costs are in multiply-adds, of which a core does some 50,000 in a microsecond.
constexpr i64 kWorthWaking = 5'000'000;    // a call that repays waking the workers
constexpr i64 kWorthSharing = 120'000;     // a task that repays handing half of it to a waiting worker
constexpr i64 kSmallPart = 150'000;        // more than two threads take at least this much each
constexpr i64 kLargePart = 32'000'000;     // a team cuts larger parts further, for balance
constexpr i64 kLongestPart = 500'000'000;  // so does a single thread, to hear Ctrl-C

constexpr i64 kFetchCost = 4;  // of a byte of weights

// Enough tokens to hide the reading of weights and of their gradients, and few enough to stay in the cache.
constexpr i64 kChunkTokens = 192;

// Wide tokens, such as the scores of a vocabulary, make a chunk shorter: to this, if it has products to repay
// it, and else to what the second-level cache holds with ease. It has one step at least.
constexpr i64 kChunkBytes = 16 << 20, kPlainChunkBytes = 256 << 10;

// A larger batch is taken through the loop in groups, so that a step's rows stay in the cache.
constexpr i64 kGroupRows = 96;

// A shard's tasks are cut for a team of at most this size, in case it finishes last.
constexpr i64 kLastShardsTeam = 4;

// Each part of an outer product reads the whole left side, which takes this many columns to repay.
constexpr i64 kOuterPartColumns = 256;

// A product that is too narrow for its team is cut by rows too, into parts of at least this many.
constexpr i64 kPartRows = 6;

// Handing a task out and waiting for its end, for each doubling of the threads that share it.
constexpr i64 kHandover = 40'000;

// What further shards may hold, as a share of the memory that the call's arrays take.
constexpr double kShardsMemory = 0.25;

// With fewer rows than this, a product takes as long as reading its weights does.
constexpr i64 kRowsToHideLoads = 4;

inline i64 cost_of(const Task& task, i64 rows) {
  if (!task.products.size) return task.cost * rows;
  return task.cost * max(rows, task.repeats > 1 ? 1 : kRowsToHideLoads);
}

inline i64 chunk_tokens(const Call& call) {
  if (call.plan->until.storage != kNone) return 1;
  i64 bytes = 1, repeats = 0;
  for (const Buffer& buffer : call.plan->buffers)
    if (buffer.lifetime & kWholeChunk) bytes += buffer.bytes * (buffer.lifetime & kUntilNextStep ? 2 : 1);
  for (const Phase phase : {kBefore, kAfter})
    for (const Task& task : call.plan->tasks[phase])
      if (task.products.size) repeats = repeats ? min(repeats, task.repeats) : task.repeats;
  const i64 affordable = (repeats ? kChunkBytes : kPlainChunkBytes) / bytes;
  return clamp(affordable, 1, kChunkTokens / max(repeats, 1));
}

// Wide tokens make a group smaller too, down to the rows that a product needs.
inline i64 max_group_rows(const Call& call) {
  i64 bytes = 1, repeats = kGroupRows;
  for (const Buffer& buffer : call.plan->buffers) bytes += buffer.bytes;
  for (const auto& tasks : call.plan->tasks)
    for (const Task& task : tasks)
      if (task.products.size) repeats = min(repeats, task.repeats);
  return clamp(kChunkBytes / bytes, divide_up(kGroupRows / 3, repeats),
               call.plan->tasks[kStep].size ? kGroupRows : kChunkTokens);
}

// The tokens that repay a shard's copy of the gradients of the weights, and of any table.
inline i64 shard_tokens(const Call& call) {
  i64 tokens = 64;
  for (i64 i = 0; i < call.plan->arrays.size; ++i)
    if (call.plan->arrays[i].keyed && call.plan->arrays[i].is_shared())
      tokens = max(tokens, call.arrays[i].length / 2);
  return tokens;
}

// Whether the weights' gradients take more memory than the rows of a chunk of so many tokens.
inline bool gradients_outweigh(const Call& call, double tokens) {
  i64 bytes = 0, width = 0;
  for (i64 i = 0; i < call.plan->arrays.size; ++i)
    if (call.plan->arrays[i].role == kCoveredSum) bytes += call.arrays[i].bytes;
  for (const Buffer& buffer : call.plan->buffers)
    if (buffer.lifetime & kWholeChunk) width += buffer.bytes;
  return bytes > tokens * max(width, call.plan->widest);
}

// Each shard but the first has a copy of the gradients that all sequences add to. So many shards are
// affordable.
inline i64 max_shards(const Call& call) {
  double arrays = 0, shard = 0;
  for (i64 i = 0; i < call.plan->arrays.size; ++i) {
    arrays += call.arrays[i].bytes;
    if (call.plan->arrays[i].is_shared()) shard += call.arrays[i].bytes;
  }
  return shard ? std::clamp(1 + kShardsMemory * arrays / shard, 2.0, double(kMaxThreads)) : kMaxThreads;
}

// How many threads of a team share a task of this cost.
inline i64 sharers(i64 cost, i64 team) {
  return clamp(cost / kSmallPart, cost < kWorthSharing ? 1 : min(2, team), team);
}

// The time that one of so many shards takes with a team of its own, in multiply-adds.
inline double shard_time(const Plan& plan, const Schedule& schedule, i64 shards, i64 team) {
  const i64 tokens = divide_up(schedule.tokens, shards);
  double time = 0;
  for (int phase = kBefore; phase <= kAfter; ++phase) {
    const i64 calls = max(phase == kStep ? schedule.longest() : divide_up(tokens, kChunkTokens), 1);
    for (const Task& task : plan.tasks[phase]) {
      const i64 cost = cost_of(task, divide_up(tokens, calls)),
                threads = task.serial ? 1 : sharers(cost, team);
      time += double(calls) * (cost / threads + kHandover * (63 - __builtin_clzll(threads)));
    }
  }
  return time;
}

// The batch is cut into groups, and each shard takes its groups through the whole loop, one after another.
// Shards never wait for each other. Where there are fewer shards than threads, each has a team, which shares
// the columns of each product, so that each core reads only its part of the weights.
// Cores are not equally fast, so the last of several shards to finish gets the threads of the others.
struct Tuning {
  i64 shards = 1, groups;
  i64 shard_threads = 1;  // that each shard has while the others run
  i64 team = 1;           // the threads for which tasks are cut
  i64 rows, min_rows;     // the most sequences in a group, and the fewest
  i64 capacity;           // the most tokens in a chunk
  bool sums_last;         // whether all the steps come before the first outer product
  bool
      steps_at_once;  // whether the step is one kernel on one thread, which then takes a whole chunk in order
  Usage usage[kPhases];

  Tuning(const Call& call, const Schedule& schedule)
      : line_(kCacheLine / call.engine->item_size), unit_(std::lcm(line_, call.engine->column_unit)) {
    if (call.engine->keeps_copies) line_ = unit_;
    const Plan& plan = *call.plan;
    const i64 item = call.engine->item_size, batch = max(call.batch, 1);
    i64 weights = 0, all_weights = 0;  // the bytes that a step reads, and that the call does
    const i64 chunk = chunk_tokens(call);
    double cost = 0;
    i64 costliest[kPhases] = {};  // of one task
    for (int phase = kBefore; phase <= kAfter; ++phase)
      for (const Task& task : plan.tasks[phase]) {
        const i64 calls = phase == kStep ? schedule.longest() : 1;
        cost += double(calls) * cost_of(task, divide_up(schedule.tokens, max(calls, 1)));
        const i64 rows = phase == kStep ? batch : min(schedule.tokens, max(chunk, batch));
        costliest[phase] = max(costliest[phase], cost_of(task, rows));
        const i64 bytes = task.products.size ? task.cost / task.repeats * item : 0;
        weights += phase == kStep ? bytes : 0;
        all_weights += bytes;
      }
    // Weights come slowly from beyond the second-level cache, and each core has one of its own.
    if (all_weights > kCacheBytes) cost += kFetchCost * all_weights;

    const i64 threads = std::clamp(2 * cost / kWorthWaking, 1.0, double(min(call.threads, kMaxThreads)));
    // Workers fall asleep during steps that they have no part in.
    const bool wide = costliest[kStep] >= kWorthSharing, very_wide = costliest[kStep] >= 1.5 * kWorthSharing;
    const bool heavy = max(costliest[kBefore], costliest[kAfter]) >= 2 * kWorthWaking;
    // Every shard reads all the weights at each step. From beyond its own cache, that takes many rows to
    // hide.
    const i64 shard_rows = weights <= kCacheBytes ? 1 + very_wide : weights <= 8 * kCacheBytes ? 8 : 32;
    const i64 mean_rows = schedule.tokens / max(schedule.longest(), 1);
    const i64 filled = clamp(min(mean_rows / shard_rows, schedule.tokens / shard_tokens(call)), 1, threads);
    const i64 steps = max(schedule.longest(), 1);
    sums_last = weights && plan.until.storage == kNone && (wide || filled == 1) &&
                gradients_outweigh(call, double(steps) * batch);
    const bool shards_leave_threads = filled < threads || sums_last;
    const bool tasks_repay_a_team = wide || (filled == 1 && (heavy || !plan.tasks[kStep].size));
    if (shards_leave_threads && tasks_repay_a_team) shard_threads = threads;
    else shards = filled;
    const i64 max_useful = min(filled, max_shards(call));
    const bool needs_one_team = sums_last && shard_threads > 1;
    if (!needs_one_team && max_useful > 1 && max_useful < threads)
      choose_grid(plan, schedule, max_useful, threads);
    team = shard_threads > 1 ? shard_threads : min(shards, kLastShardsTeam);

    const i64 group_rows = max_group_rows(call);
    groups = sums_last ? 1 : shards * divide_up(batch, shards * group_rows);
    rows = divide_up(batch, groups);
    min_rows = max(batch / groups, 1);

    const i64 chunks = sums_last ? 1 : divide_up(steps, max(chunk / rows, 1));
    capacity = max(divide_up(steps, chunks) * rows, 2 * plan.in_runs);

    usage[kStep] = {steps * groups, rows};
    usage[kBefore] = usage[kAfter] = usage[kNoSteps] = {chunks * groups, capacity};
    const Span<const Task> step = plan.tasks[kStep];
    steps_at_once = step.size == 1 && step[0].kind == kKernel && cut(step[0], kStep).parts() == 1;
  }

  i64 threads() const { return shards * shard_threads; }

  // Into how many parts the team cuts work of this cost.
  i64 parts(i64 cost) const {
    const i64 threads = sharers(cost, team);
    return threads *
           clamp(cost / (threads * (team > 1 ? kLargePart : kLongestPart)), 1, kMaxParts / kMaxThreads);
  }

  // The columns of a part: whole units of the engine if that leaves the parts near equal, else whole cache
  // lines.
  Range columns(i64 width, i64 part, i64 parts) const {
    const bool many_units = width >= 8 * min(parts, team) * unit_ && width >= 2 * parts * unit_;
    return share(width, part, parts, many_units ? unit_ : line_);
  }

  // The same whatever rows the task has at the moment, since a product's weights are cut once. The rows of
  // the cut are the task's tokens, or for an outer product the rows of its result.
  Cut cut(const Task& task, Phase phase) const {
    i64 wanted = task.serial ? 1 : parts(cost_of(task, usage[phase].rows));
    if (task.kind == kKernel) return {1, min(wanted, usage[phase].rows)};
    if (wanted == 1 || !task.products.size) return {wanted, 1};
    if (task.kind == kOuter) {
      wanted = min(wanted, max(team, task.width / kOuterPartColumns));
      const i64 height = task.cost / task.repeats / max(task.width, 1) / task.products[0].terms.size;
      return cut_product(wanted, {max(task.width / kOuterPartColumns, 2), height / line_});
    }
    i64 width = 0;
    for (const Product& product : task.products) width = max(width, product.width);
    return cut_product(wanted, {width / unit_, usage[phase].rows / kPartRows});
  }

 private:
  // For more threads than there can be shards. Of two grids that are as quick, the one with more shards waits
  // less.
  void choose_grid(const Plan& plan, const Schedule& schedule, i64 max_shards, i64 threads) {
    double best = 0;
    for (i64 count = max_shards; count; --count) {
      const double time = shard_time(plan, schedule, count, threads / count);
      if (best && time >= best) continue;
      best = time;
      shards = count;
      shard_threads = threads / count;
    }
  }

  i64 line_, unit_;
};

}  // namespace mklrnn
