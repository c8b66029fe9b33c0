// The entry point: sets a call up, runs its shards and adds up what they found.
#include <memory>
#include <stdexcept>

#include "loop/inner.h"
#include "loop/sources.h"

namespace mklrnn {
namespace {

struct Workspace {
  Scratch weights, buffers;
};

// The process keeps one workspace between calls; a call that finds it taken makes its own.
class BorrowedWorkspace {
 public:
  BorrowedWorkspace() : own_(kept_.exchange(nullptr)) {
    if (!own_) own_ = std::make_unique<Workspace>();
  }
  ~BorrowedWorkspace() {
    if (own_->weights.bytes() + own_->buffers.bytes() <= kMaxKept) delete kept_.exchange(own_.release());
  }
  Workspace* operator->() const { return own_.get(); }

 private:
  static inline std::atomic<Workspace*> kept_{nullptr};
  std::unique_ptr<Workspace> own_;
};

// Where the weights outweigh the tokens, their packed copies take no memory of their own in training. The
// backward pass has them in the arrays of the gradients, and the next forward pass in those, once freed.
void place_weights(const Call& call, const Tuning& tuning, Weights& weights, Scratch& scratch) {
  if (tuning.sums_last && weights.unplaced_bytes()) {
    for (i64 i = 0; i < call.plan->arrays.size; ++i)
      if (call.plan->arrays[i].role == kCoveredSum)
        weights.place({call.arrays[i].data, call.arrays[i].capacity});
    if (!weights.unplaced_bytes()) scratch.release();
  }
  if (weights.unplaced_bytes() > scratch.bytes())
    for (const Memory& memory : call.idle) weights.place(memory);
  const i64 bytes = weights.unplaced_bytes();
  weights.place({scratch.reserve(spread_over_cache(bytes)), bytes});
}

void run_shards(const Tuning& tuning, std::vector<Shard>& shards, Team& team, Range steps) {
  for (Shard& shard : shards) shard.set_stretch(steps);
  if (tuning.shards > 1) {
    std::atomic<i64> running{tuning.shards};
    const i64 helpers = tuning.shard_threads - 1;
    team.start_workers();
    team.run(tuning.shards, true, 0, [&](i64 shard, i64 thread) {
      Team own(team, thread, {tuning.shards + shard * helpers, helpers});
      shards[shard].run(own, tuning.team > 1 ? &running : nullptr);
      --running;
    });
  }
  // All but one are done by now, and that one gets every thread.
  for (Shard& shard : shards) shard.run(team);
}

void add_up_shards(const Call& call, const std::vector<Shard>& shards, Team& team, i64 parts) {
  team.run(parts, true, 0, [&](i64 part, i64) {
    for (i64 i = 0; i < call.plan->arrays.size; ++i) {
      if (!call.plan->arrays[i].is_shared()) continue;
      const Range range = share(call.arrays[i].bytes, part, parts, kCacheLine);
      char* const to = shards[0].data(i) + range.first;
      for (size_t shard = 1; shard < shards.size(); ++shard) {
        char* const from = shards[shard].data(i) + range.first;
        const Number number = call.plan->arrays[i].number;
        add_rows(number, &to, &from, 1, range.size / number.size);
      }
    }
  });
}

// Arrays of width 0 take no memory, so nothing bounds their number of steps or of sequences.
bool has_empty_outputs(const Call& call) {
  for (i64 i = 0; i < call.plan->arrays.size; ++i)
    if (call.plan->arrays[i].role != kInput && call.arrays[i].bytes) return false;
  return true;
}

Status run(const Call& call) {
  const Plan& plan = *call.plan;
  const bool empty = has_empty_outputs(call) && plan.until.storage == kNone && !call.sources.size;
  if (empty && plan.schedule == kDense && plan.keys_array == kNone) return kDone;
  const Schedule schedule(call);
  if (!schedule.valid) return kBadSchedule;
  if (empty) return kDone;
  const Tuning tuning(call, schedule);
  const i64 threads = tuning.threads();
  Weights weights(call, tuning);
  Control control(call);
  Shared shared = {call, schedule, tuning, weights, control, std::vector<TaskArguments>(threads)};
  std::optional<InnerLoops> loops;
  std::vector<Shard> shards;
  std::vector<Window> windows;

  const BorrowedWorkspace workspace;
  place_weights(call, tuning, weights, workspace->weights);
  measure_and_place(workspace->buffers, [&](Arena& arena) {
    shared.zeros = arena.take(plan.widest);
    for (TaskArguments& own : shared.arguments) own = TaskArguments::in(arena, plan, tuning);
    shared.loops = &loops.emplace(call, tuning, control, threads, arena);
    shards.clear();
    shards.reserve(tuning.shards);
    for (i64 shard = 0; shard < tuning.shards; ++shard) shards.emplace_back(shared, shard, arena);
    windows.clear();
    for (const Source& source : call.sources) windows.emplace_back(source, tuning.stretch, arena);
  });

  memset(shared.zeros, 0, plan.widest);
  for (i64 i = 0; i < plan.arrays.size; ++i)
    if (plan.arrays[i].role == kRowSum) memset(call.arrays[i].data, 0, call.arrays[i].bytes);

  Team team(control, *call.pool, call.sharing->team_size(threads, tuning.cost));
  weights.pack(team, threads);
  loops->prepare(team, threads);
  for_each_stretch(shared, windows, shards, team,
                   [&](Range steps) { run_shards(tuning, shards, team, steps); });
  for (const Shard& shard : shards) shard.finish_sums();
  if (tuning.shards > 1) add_up_shards(call, shards, team, threads);
  return control.status();
}

}  // namespace

MKLRNN_EXPORT Status mklrnn_run(const Call* call) {
  try {
    return run(*call);
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  } catch (const std::length_error&) {
    return kOutOfMemory;
  }
}

}  // namespace mklrnn
