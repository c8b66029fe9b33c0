// The entry point: sets a call up, runs its lanes and adds up what they found.
#include <memory>
#include <stdexcept>

#include "lane.h"

namespace mklrnn {
namespace {

// The process keeps one block of scratch between calls; a call that finds it taken makes its own.
class BorrowedScratch {
 public:
  BorrowedScratch() : scratch_(kept_.exchange(nullptr)) {
    if (!scratch_) scratch_ = std::make_unique<Scratch>();
  }
  ~BorrowedScratch() {
    if (scratch_->bytes() <= kMostKept) delete kept_.exchange(scratch_.release());
  }
  char* reserve(i64 bytes) { return scratch_->reserve(bytes); }

 private:
  static inline std::atomic<Scratch*> kept_{nullptr};
  std::unique_ptr<Scratch> scratch_;
};

// The most views, products or terms that one task has.
i64 most_views(const Plan& plan) {
  i64 found = 0;
  for (const auto& tasks : plan.tasks)
    for (const Task& task : tasks) {
      i64 views = task.views.size;
      for (const Product& product : task.products) views += 1 + product.terms.size;
      found = most(found, views);
    }
  return found;
}

void add_up_lanes(const Call& call, const std::vector<Lane>& lanes, Team& team) {
  const i64 item = call.engine->item_size, parts = lanes.size();
  team.run(parts, true, 0, [&](i64 part, i64) {
    for (i64 i = 0; i < call.plan->arrays.size; ++i) {
      if (!call.plan->arrays[i].is_shared()) continue;
      const Range range = share(call.arrays[i].bytes, part, parts, kCacheLine);
      char* const to = lanes[0].data(i) + range.first;
      for (i64 lane = 1; lane < parts; ++lane) {
        char* const from = lanes[lane].data(i) + range.first;
        call.engine->add(&to, &from, 1, range.size / item);
      }
    }
  });
}

Status run(const Call& call) {
  const Plan& plan = *call.plan;
  const Schedule schedule(call);
  if (!schedule.valid) return kBadSchedule;
  const Tuning tuning(call, schedule);
  const i64 threads = most(tuning.lanes, tuning.team), views = most_views(plan);
  Weights weights(call, tuning);
  Control control(call);
  Shared shared = {call, schedule, tuning, weights, control, std::vector<Desk>(threads), nullptr};
  std::vector<Lane> lanes;

  const auto lay_out = [&](Arena arena) {
    weights.place(arena);
    shared.zeros = arena.take(plan.widest, call.engine->item_size);
    for (Desk& desk : shared.desks)
      desk = {arena.take<char*>(views * tuning.capacity), arena.take<Sum>(views), arena.take<Factor>(views),
              arena.take<Matrix>(views)};
    lanes.clear(), lanes.reserve(tuning.lanes);
    for (i64 lane = 0; lane < tuning.lanes; ++lane) lanes.emplace_back(shared, lane, arena);
    return arena.used();
  };
  BorrowedScratch scratch;
  lay_out(Arena(scratch.reserve(lay_out(Arena()))));

  memset(shared.zeros, 0, plan.widest * call.engine->item_size);
  for (i64 i = 0; i < plan.arrays.size; ++i)
    if (plan.arrays[i].role == kRowSum) memset(call.arrays[i].data, 0, call.arrays[i].bytes);

  Team team(control, threads);
  weights.pack(team, threads);
  if (tuning.lanes > 1) {
    std::atomic<i64> running{tuning.lanes};
    team.run(tuning.lanes, true, 0, [&](i64 lane, i64 thread) {
      Team alone(control, 1, thread);
      lanes[lane].run(alone, [&] { return running.load(std::memory_order_relaxed) == 1; });
      --running;
    });
  }
  // All but one are done by now, and that one gets every thread.
  for (Lane& lane : lanes) lane.run(team, [] { return false; });
  if (tuning.lanes > 1) add_up_lanes(call, lanes, team);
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
