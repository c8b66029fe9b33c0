// The schedule of a plan in runs: one sequence after another, and in each as many steps at a time as can be.
//
// Within a run, the rows of every location lie evenly apart. So a kernel needs only those of the first two
// steps. A run ends where a location passes from an edge to its storage, or round a ring. The tasks after the
// kernel see only the last step of a run, and so every step that is at an edge.
#pragma once

#include "loop/schedule.h"

namespace mklrnn {

class RunReader {
 public:
  RunReader(const Call& call, Span<const Sequence> sequences)
      : call_(call), direction_(call.plan->reverse ? -1 : 1), sequences_(sequences) {}

  // Writes the first two tokens of the next run, and returns its steps. period_of(storage) is that of a ring,
  // or 0.
  template <class Period>
  i64 next_run(Tokens tokens, Period period_of) {
    if ((step_ += length_) == call_.steps) {
      step_ = 0;
      ++sequence_;
    }
    if (sequence_ >= sequences_.size || !call_.steps) return 0;
    length_ = min(call_.steps - step_, kLongestRun);
    for (const Phase phase : {kStep, kAfter})
      for (const Task& task : call_.plan->tasks[phase]) {
        for (const Location& location : task.locations) end_within(location, period_of(location.storage));
        // The last steps, whose rows are kept, come one at a time.
        if (task.kind == kAddLast)
          length_ = clamp(call_.steps - call_.arrays[task.locations[0].storage].length - step_, 1, length_);
      }
    write_token(tokens, 0, 0);
    write_token(tokens, 1, length_ > 1);
    return length_;
  }

  // The token that is so many steps into the run. A buffer has one row, whatever its lifetime.
  void write_token(Tokens tokens, i64 position, i64 steps) const {
    const i64 now = time(step_ + steps);
    for (i64 column = 0; column < kTokenColumns; ++column) tokens[column][position] = 0;
    tokens[kSequence][position] = sequences_[sequence_].row;
    tokens[kTime - 1][position] = now > 0 ? now - 1 : kNone;
    tokens[kTime][position] = now;
    tokens[kTime + 1][position] = now + 1 < call_.steps ? now + 1 : kNone;
  }

  void end() { sequences_.size = 0; }

 private:
  static constexpr i64 kLongestRun = 4096;

  i64 time(i64 step) const { return direction_ > 0 ? step : call_.steps - 1 - step; }

  void end_within(const Location& location, i64 period) {
    const i64 there = step_ + location.step * direction_;
    if (there >= call_.steps) return;
    length_ = min(length_, there < 0 ? -there : call_.steps - there);
    if (period && there >= 0) {
      const i64 place = time(there) % period;
      length_ = min(length_, direction_ > 0 ? period - place : place + 1);
    }
  }

  const Call& call_;
  const i64 direction_;
  Span<const Sequence> sequences_;
  i64 sequence_ = 0, step_ = 0, length_ = 0;
};

}  // namespace mklrnn
