// How a call is cut up, by rule from its shapes and its number of threads.
#pragma once

#include <numeric>

#include "costs.h"
#include "engines/cut.h"
#include "engines/engine.h"
#include "loop/plan.h"
#include "loop/schedule.h"
#include "memory.h"
#include "threads/team.h"

namespace mklrnn {

// Enough tokens to hide the reading of weights and of their gradients, and few enough to stay in the cache.
constexpr i64 kChunkTokens = 192;

// Wide tokens, such as the scores of a vocabulary, make a chunk shorter: to this, if it has products to repay
// it, and else to what the second-level cache holds with ease. It has one step at least.
constexpr i64 kChunkBytes = 16 << 20, kPlainChunkBytes = 256 << 10;

// The random numbers that are drawn at a time. A call that may stop goes from the second to the third.
constexpr i64 kStretchBytes = 4 << 20, kFirstStretchBytes = 16 << 10, kShortStretchBytes = 1 << 20;

// A larger batch is taken through the loop in groups, so that a step's rows stay in the cache.
constexpr i64 kGroupRows = 96;

// In a long call, a shard's tasks are cut for a team of at most this size, in case it finishes last.
constexpr i64 kLastShardsTeam = 4;

// Each part of an outer product reads the whole left side, which takes this many columns to repay.
constexpr i64 kOuterPartColumns = 256;

// A product that is too narrow for its team is cut by rows too, into parts of at least this many.
constexpr i64 kPartRows = 6;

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

// The steps whose random numbers take so much memory, and one at least. With holes, it is all of them.
inline i64 steps_within(i64 bytes, const Call& call) {
  double step = 0;
  for (const Source& source : call.sources)
    step += double(source.before) * source.rows * source.after * source.item_size;
  return max(step && call.plan->schedule == kDense ? min(bytes / step, call.steps) : call.steps, 1);
}

// The fewest rows that a token has in a product of this phase.
inline i64 min_repeats(const Plan& plan, Phase phase) {
  i64 repeats = 0;
  for (const Task& task : plan.tasks[phase])
    if (task.products.size || task.kind == kLoop)
      repeats = repeats ? min(repeats, task.repeats) : task.repeats;
  return max(repeats, 1);
}

// Wide tokens make a group smaller too, down to the rows that a product needs.
inline i64 max_group_rows(const Call& call) {
  i64 bytes = 1, repeats = kGroupRows;
  for (const Buffer& buffer : call.plan->buffers) bytes += buffer.bytes;
  for (const auto& tasks : call.plan->tasks)
    for (const Task& task : tasks)
      if (task.products.size) repeats = min(repeats, task.repeats);
  const i64 rows = min(call.plan->tasks[kStep].size ? kGroupRows : kChunkTokens,
                       divide_up(kChunkTokens, min_repeats(*call.plan, kStep)));
  return min(max(kChunkBytes / bytes, divide_up(kGroupRows / 3, repeats)), rows);
}

// How often a token uses each weight. A kernel, such as a convolution's, tells that only by its cost.
inline i64 uses_of_weights(const Call& call) {
  const Plan& plan = *call.plan;
  const Phase phase = plan.tasks[kStep].size ? kStep : kBefore;
  i64 cost = 0, bytes = 1;
  for (const Task& task : plan.tasks[phase]) cost += task.kind == kKernel ? task.cost : 0;
  for (i64 i = 0; i < plan.arrays.size; ++i)
    if (!call.arrays[i].strides[0] && !call.arrays[i].strides[1]) bytes += plan.arrays[i].row_bytes;
  return max(min_repeats(plan, phase), plan.blocks.size ? 1 : cost / bytes * call.engine->item_size);
}

// The tokens that repay a shard's copy of the gradients of the weights, and of any table.
inline i64 shard_tokens(const Call& call) {
  i64 tokens = divide_up(64, uses_of_weights(call));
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
  return cost < kWorthSharing ? 1 : min(max(cost / kWorthAPart, 2), team);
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
      time += double(calls) * (cost / threads + kHandoverCost * (63 - __builtin_clzll(threads)));
    }
  }
  return time;
}

// The sizes of a call's work.
struct Workload {
  i64 batch, steps, chunk;                 // each at least 1; the last is in tokens
  double cost = 0;                         // of the whole call
  i64 costliest[kPhases] = {};             // of one task
  i64 step_weights = 0, call_weights = 0;  // the bytes that a step reads, and that the call does

  Workload(const Call& call, const Schedule& schedule)
      : batch(max(call.batch, 1)), steps(max(schedule.longest(), 1)), chunk(chunk_tokens(call)) {
    for (const Phase phase : {kBefore, kStep, kAfter}) {
      const i64 calls = phase == kStep ? schedule.longest() : 1;
      const i64 max_rows = phase == kStep ? batch : min(schedule.tokens, max(chunk, batch));
      for (const Task& task : call.plan->tasks[phase]) {
        cost += double(calls) * cost_of(task, divide_up(schedule.tokens, max(calls, 1)));
        costliest[phase] = max(costliest[phase], cost_of(task, max_rows));
        if (task.products.size) call_weights += weight_bytes(task, *call.engine);
        if (task.products.size && phase == kStep) step_weights += weight_bytes(task, *call.engine);
      }
    }
    // Weights come slowly from beyond the second-level cache, and each core has one of its own.
    if (call_weights > kCacheBytes) cost += kFetchCost * call_weights;
  }

  bool has_wide_steps() const { return costliest[kStep] >= kWorthSharing; }

 private:
  static i64 weight_bytes(const Task& task, const Engine& engine) {
    return task.cost / task.repeats * engine.item_size;
  }
};

// The sequences that a shard needs. It reads all the weights at each step, and from beyond its own cache that
// takes many rows to hide.
inline i64 shard_rows(const Workload& work) {
  if (work.step_weights > 8 * kCacheBytes) return 32;
  if (work.step_weights > kCacheBytes) return 8;
  return work.costliest[kStep] >= kWorthSharing ? 2 : 1;
}

// The sequences that a group has a multiple of: a vector of them, if a third of a step or more has its lanes
// across tokens. Groups that divided a vector would each take its whole time.
inline i64 sequence_unit(const Call& call) {
  i64 across = 0, all = 0;
  for (const Task& task : call.plan->tasks[kStep]) all += task.cost, across += task.cost * task.across_tokens;
  return across && 3 * across >= all ? kVectorBytes / call.engine->item_size : 1;
}

// How many shards the batch has enough sequences and tokens for.
inline i64 shards_to_fill(const Call& call, const Schedule& schedule, const Workload& work) {
  const i64 mean_rows = schedule.tokens / work.steps;
  const i64 by_rows = min(mean_rows / shard_rows(work), divide_up(work.batch, sequence_unit(call)));
  return max(min(by_rows, schedule.tokens / shard_tokens(call)), 1);
}

// Whether all the steps are best taken before the first outer product.
inline bool should_sum_last(const Call& call, const Workload& work, i64 filled_shards) {
  if (!work.step_weights || call.plan->until.storage != kNone) return false;
  if (filled_shards > 1 && !work.has_wide_steps()) return false;
  return gradients_outweigh(call, double(work.steps) * work.batch);
}

// Whether several threads gain from sharing each task.
inline bool tasks_repay_a_team(const Plan& plan, const Workload& work, i64 filled_shards) {
  if (work.has_wide_steps()) return true;
  if (filled_shards > 1) return false;
  return !plan.tasks[kStep].size || max(work.costliest[kBefore], work.costliest[kAfter]) >= kWorthWakingLate;
}

// So many shards, each with so many threads while the others run.
struct Grid {
  i64 shards, shard_threads;
};

// Of two grids that are as quick, the one with more shards waits less.
MKLRNN_COLD inline Grid quickest_grid(const Plan& plan, const Schedule& schedule, i64 max_shards,
                                      i64 threads) {
  const auto time = [&](i64 shards) { return shard_time(plan, schedule, shards, threads / shards); };
  i64 best = max_shards;
  for (i64 shards = max_shards - 1; shards; --shards)
    if (time(shards) < time(best)) best = shards;
  return {best, threads / best};
}

// The batch is cut into groups, and each shard takes its groups through the whole loop, one after another.
// Shards never wait for each other. Where there are fewer shards than threads, each has a team, which shares
// the columns of each product, so that each core reads only its part of the weights.
// Cores are not equally fast, so in a long call the last of several shards to finish gets the threads of the
// others.
struct Tuning : Grid {
  double cost;  // of the whole call
  i64 team;     // the threads for which tasks are cut
  i64 groups;
  i64 unit;            // of the sequences in each but the last
  i64 rows, min_rows;  // the most sequences in a group, and the fewest
  i64 capacity;        // the most tokens in a chunk
  i64 stretch;         // the most steps between two draws from the sources
  bool sums_last;      // whether all the steps come before the first outer product
  bool steps_at_once;  // whether the step is one kernel on one thread, which then takes a whole chunk
  Usage usage[kPhases];

  Tuning(const Call& call, const Schedule& schedule)
      : line_(kCacheLine / call.engine->item_size),
        unit_(std::lcm(line_, call.engine->column_unit)),
        lanes_(kVectorBytes / call.engine->item_size) {
    if (call.engine->keeps_copies) line_ = unit_;
    const Workload work(call, schedule);
    cost = work.cost;
    const i64 threads = threads_for(cost, kWorthWaking, min(call.threads, kMaxThreads));
    const i64 filled_shards = threads > 1 ? min(shards_to_fill(call, schedule, work), threads) : 1;
    stretch = steps_within(call.plan->until.storage == kNone ? kStretchBytes : kShortStretchBytes, call);
    sums_last = stretch >= call.steps && should_sum_last(call, work, filled_shards);
    static_cast<Grid&>(*this) = choose_grid(call, schedule, work, filled_shards, threads);
    team = shard_threads > 1 ? shard_threads : cost < kAlwaysShared ? 1 : min(shards, kLastShardsTeam);
    choose_groups(call, work);
    choose_chunks(*call.plan, work);
    const Span<const Task> step = call.plan->tasks[kStep];
    steps_at_once = step.size == 1 && step[0].kind == kKernel && cut(step[0], kStep).parts() == 1;
  }

  // For an inner loop, which runs so many times, on a batch that may be smaller.
  Tuning repeated(i64 times) const {
    Tuning result = *this;
    result.min_rows = 1;
    for (Usage& each : result.usage) each.calls *= times;
    return result;
  }

  i64 threads() const { return shards * shard_threads; }

  // Beyond its lag. A run ends wherever a ring does, so one sequence gets a longer one.
  i64 steps_in_a_ring(const Plan& plan) const {
    return capacity / min_rows * (plan.runs && rows == 1 ? 4 : 1);
  }

  // Into how many parts the team cuts work of this cost.
  i64 parts(i64 work) const {
    const i64 threads = sharers(work, team);
    return threads *
           clamp(work / (threads * (team > 1 ? kLargePart : kLongestPart)), 1, kMaxParts / kMaxThreads);
  }

  // The columns of a part: whole units of the engine if that leaves the parts near equal, else whole cache
  // lines.
  Range columns(i64 width, i64 part, i64 parts) const {
    const bool many_units = width >= 8 * min(parts, team) * unit_ && width >= 2 * parts * unit_;
    return share(width, part, parts, many_units ? unit_ : line_);
  }

  // A part of a kernel has a multiple of so many tokens.
  i64 token_unit(const Task& task) const { return task.across_tokens ? lanes_ : 1; }

  // The same whatever rows the task has at the moment, since a product's weights are cut once. The rows of
  // the cut are the task's tokens, or for an outer product the rows of its result.
  Cut cut(const Task& task, Phase phase) const {
    const i64 work = cost_of(task, usage[phase].rows);
    if (task.serial || work < kWorthSharing) return {1, 1};
    i64 wanted = parts(work);
    if (task.kind == kKernel || task.kind == kLoop)
      return {1, min(wanted, divide_up(usage[phase].rows, token_unit(task)))};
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
  Grid choose_grid(const Call& call, const Schedule& schedule, const Workload& work, i64 filled_shards,
                   i64 threads) const {
    const bool repays_a_team = tasks_repay_a_team(*call.plan, work, filled_shards);
    if (repays_a_team && sums_last) return {1, threads};
    const i64 useful_shards = min(filled_shards, max_shards(call));
    if (useful_shards > 1 && useful_shards < threads)
      return quickest_grid(*call.plan, schedule, useful_shards, threads);
    if (repays_a_team && filled_shards < threads) return {1, threads};
    return {filled_shards, 1};
  }

  void choose_groups(const Call& call, const Workload& work) {
    groups = sums_last ? 1 : shards * divide_up(work.batch, shards * max_group_rows(call));
    if (stretch < call.steps) groups = shards;  // all sequences wait for the next numbers
    unit = sequence_unit(call);
    if (groups > divide_up(work.batch, unit)) unit = 1;
    rows = min(divide_up(divide_up(work.batch, unit), groups) * unit, work.batch);
    min_rows = max(
        min(share(work.batch, 0, groups, unit).size, share(work.batch, groups - 1, groups, unit).size), 1);
  }

  void choose_chunks(const Plan& plan, const Workload& work) {
    const i64 steps = min(work.steps, stretch);
    const i64 chunks = sums_last ? 1 : divide_up(steps, max(work.chunk / rows, 1));
    capacity = divide_up(steps, chunks) * rows;
    if (plan.runs) capacity = max(capacity, rows + 1);  // for the tokens that a run lists
    usage[kStep] = {work.steps * groups, rows};
    usage[kBefore] = usage[kAfter] =
        usage[kNoSteps] = {chunks * divide_up(work.steps, steps) * groups, capacity};
  }

  i64 line_, unit_, lanes_;
};

}  // namespace mklrnn
