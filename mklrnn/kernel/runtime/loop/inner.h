// The loops within a step. Each is a call of its own, whose sequences are the tokens of its task. That call
// is set up once, and its shard starts again at each outer step.
#pragma once

#include <list>

#include "loop/shard.h"

namespace mklrnn {

class InnerLoops final : public Loops {
 public:
  // Those in the plan of `outer`, for any of so many threads.
  InnerLoops(const Call& outer, const Tuning& tuning, Control& control, i64 threads, Arena& arena);

  // Once the arena has real memory.
  void prepare(Team& team, i64 threads) const;

  void run(const Task& task, Rows rows, i64 count, const Team& team, i64 thread) override;

 private:
  class Loop;
  std::list<Loop> loops_;
};

class InnerLoops::Loop {
 public:
  const Task& task;

  // `usage` is that of the task, by one thread.
  MKLRNN_COLD Loop(const Task& task, const Call& outer, Usage usage, Control& control, i64 threads,
                   Arena& arena)
      : task(task),
        first_(task.inner->arrays.size - task.locations.size),
        largest_(task, outer, task.inner->until.storage == kNone ? usage.rows : 1),
        tuning_(Tuning(largest_.call, largest_.schedule).repeated(usage.calls)),
        weights_(largest_.call, tuning_),
        zeros_(arena.take(task.inner->widest)),
        inner_(largest_.call, tuning_, control, threads, arena) {
    const i64 bytes = weights_.unplaced_bytes();
    if (char* const memory = arena.take(bytes)) weights_.place({memory, bytes});
    for (i64 thread = 0; thread < threads; ++thread) {
      std::vector<TaskArguments> arguments(threads);
      arguments[thread] = TaskArguments::in(arena, *task.inner, tuning_);
      workers_.emplace_back(*this, outer, control, std::move(arguments), arena);
    }
  }

  MKLRNN_COLD void prepare(Team& team, i64 threads) const {
    memset(zeros_, 0, task.inner->widest);
    weights_.pack(team, threads);
    inner_.prepare(team, threads);
  }

  void run(Rows rows, i64 count, const Team& team, i64 thread) {
    Worker& worker = *std::next(workers_.begin(), thread);
    Team alone(team, thread, {0, 0});
    for (i64 done = 0; done < count; done += largest_.call.batch) {
      const i64 batch = min(count - done, largest_.call.batch);
      const bool has_same_batch = batch == worker.call.batch;
      if (!list_sequences(worker, rows + (task.inner->schedule_array - first_) * count + done, batch)) return;
      for (i64 i = 0; i < task.locations.size; ++i) {
        const Span<char* const> starts = {rows + i * count + done, batch};
        worker.shard.move_array(first_ + i, starts);
        clear(i, starts, worker.lengths);
      }
      worker.shard.restart(has_same_batch);
      worker.shard.run(alone);
    }
  }

 private:
  // The arrays of the task have no data and no length here: a shard is told where their sequences start.
  struct InnerCall {
    std::vector<i64> lengths;
    std::vector<Array> arrays;
    Call call;
    Schedule schedule;

    MKLRNN_COLD InnerCall(const Task& task, const Call& outer, i64 batch)
        : lengths(batch, task.width),
          arrays(outer.arrays, outer.arrays + task.inner->arrays.size - task.locations.size),
          call(described(task, outer)),
          schedule(call) {}

    Call described(const Task& task, Call made) {
      for (const i64 stride : task.sizes) arrays.push_back({nullptr, {stride, 0}, 0, 0, 0});
      if (task.inner->schedule == kLengths)
        arrays[task.inner->schedule_array] = {
            reinterpret_cast<char*>(lengths.data()), {0, sizeof(i64)}, 0, 0, 0};
      made.plan = task.inner;
      made.arrays = arrays.data();
      made.steps = task.width;
      made.batch = lengths.size();
      made.threads = 1;
      made.sources = {};
      return made;
    }
  };

  // What one thread has for itself.
  struct Worker : InnerCall {
    Shared shared;
    Shard shard;

    Worker(Loop& loop, const Call& outer, Control& control, std::vector<TaskArguments> arguments,
           Arena& arena)
        : InnerCall(loop.task, outer, loop.largest_.call.batch),
          shared{call, schedule, loop.tuning_, loop.weights_, control, arguments, loop.zeros_, &loop.inner_},
          shard(shared, 0, arena) {}
  };

  // False, with the fault reported, if a sequence is to take more steps than it has.
  bool list_sequences(Worker& worker, Rows lengths, i64 batch) const {
    for (i64 row = 0; task.inner->schedule == kLengths && row < batch; ++row) {
      const i64 length = worker.lengths[row] = *reinterpret_cast<const i64*>(lengths[row]);
      if (length >= 0 && length <= task.width) continue;
      worker.shared.fail(kBadIndex, length, task.width);
      return false;
    }
    worker.call.batch = batch;
    worker.schedule.list(worker.call);
    return true;
  }

  // Each sequence's part of a sum, or the steps of a history that it may not take.
  void clear(i64 location, Span<char* const> starts, const std::vector<i64>& lengths) const {
    const ArrayUse& use = task.inner->arrays[first_ + location];
    const bool knows_steps = use.role == kTokenOutput && task.inner->until.storage == kNone;
    for (i64 row = 0; use.role != kInput && row < starts.size; ++row) {
      const i64 first = knows_steps ? lengths[row] : 0, stop = task.sizes[location] ? task.width : 1;
      if (first < stop) memset(starts[row] + first * use.row_bytes, 0, (stop - first) * use.row_bytes);
    }
  }

  const i64 first_;  // of the arrays that the task locates
  const InnerCall largest_;
  const Tuning tuning_;
  Weights weights_;
  char* const zeros_;
  InnerLoops inner_;
  std::list<Worker> workers_;
};

inline InnerLoops::InnerLoops(const Call& outer, const Tuning& tuning, Control& control, i64 threads,
                              Arena& arena) {
  for (const Phase phase : {kBefore, kStep, kAfter})
    for (const Task& task : outer.plan->tasks[phase]) {
      if (task.kind != kLoop) continue;
      const Usage whole = tuning.usage[phase];
      const Usage usage = {whole.calls, divide_up(whole.rows, tuning.cut(task, phase).rows)};
      loops_.emplace_back(task, outer, usage, control, threads, arena);
    }
}

inline void InnerLoops::prepare(Team& team, i64 threads) const {
  for (const Loop& loop : loops_) loop.prepare(team, threads);
}

inline void InnerLoops::run(const Task& task, Rows rows, i64 count, const Team& team, i64 thread) {
  for (Loop& loop : loops_)
    if (&loop.task == &task) loop.run(rows, count, team, thread);
}

}  // namespace mklrnn
