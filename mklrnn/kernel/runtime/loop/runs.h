// The schedule of a plan in runs: as many steps at a time as can be, of one sequence or of a whole group.
//
// Within a run, the rows of every location lie evenly apart. So a kernel needs only those of the first step,
// and one of the second. A run ends where a location passes from an edge to its storage, or round a ring. The
// tasks after the kernel see only the last step of a run, and so every step that is at an edge.
#pragma once

#include "loop/schedule.h"

namespace mklrnn {

class RunReader {
 public:
  RunReader(const Call& call, Span<const Sequence> sequences, Range steps)
      : call_(call),
        steps_(steps),
        direction_(call.plan->reverse ? -1 : 1),
        rows_(call.plan->runs == kOfAGroup ? sequences.size : 1),
        sequences_(sequences) {}

  // The sequences of a run.
  i64 rows() const { return rows_; }

  // Writes the tokens of the next run's first step and one of its second, and returns its steps.
  // period_of(storage) is that of a ring, or 0.
  template <class Period>
  i64 next_run(Tokens tokens, Period period_of) {
    if ((step_ += length_) == steps_.stop()) {
      step_ = steps_.first;
      sequence_ += rows_;
    }
    if (sequence_ >= sequences_.size || !steps_.size) return 0;
    length_ = min(steps_.stop() - step_, call_.plan->runs == kOfAGroup ? kLongestOfAGroup : kLongestRun);
    for (const Phase phase : {kStep, kAfter})
      for (const Task& task : call_.plan->tasks[phase]) {
        for (const Location& location : task.locations) end_within(location, period_of(location.storage));
        // The last steps, whose rows are kept, come one at a time.
        if (task.kind == kAddLast)
          length_ = clamp(call_.steps - call_.arrays[task.locations[0].storage].length - step_, 1, length_);
      }
    write_step(tokens, 0, rows_);
    write_step(tokens.part({rows_, 1}), length_ > 1, 1);
    return length_;
  }

  // The tokens that are so many steps into the run.
  void write_step(Tokens tokens, i64 steps) const { write_step(tokens, steps, rows_); }

  void end() { sequences_.size = 0; }

 private:
  // The kernel for a group sums in the cell's own precision, and so must not take too many terms.
  static constexpr i64 kLongestRun = 4096, kLongestOfAGroup = 64;

  i64 time(i64 step) const { return direction_ > 0 ? step : call_.steps - 1 - step; }

  // For so many rows. A buffer has one for each sequence of the group, whatever its lifetime. The schedule is
  // dense, so the sequences are adjacent.
  void write_step(Tokens tokens, i64 steps, i64 rows) const {
    using Indices = Vector<i64, kIndexLanes>;
    const i64 now = time(step_ + steps), first = sequences_[sequence_].row;
    for (i64 j = 0; j < rows; j += kIndexLanes) {
      const auto put = [&](i64 column, Indices v) { store(tokens[column] + j, v, Whole<kIndexLanes>{}); };
      const Indices row = counting_from<Indices>(j);
      for (i64 column = kPlace; column < kTokenColumns; ++column) put(column, sequence_ + row);
      put(kKey, Indices{});
      put(kSequence, first + row);
      put(kTime - 1, filled<Indices>(now > 0 ? now - 1 : kNone));
      put(kTime, filled<Indices>(now));
      put(kTime + 1, filled<Indices>(now + 1 < call_.steps ? now + 1 : kNone));
    }
  }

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
  const Range steps_;
  const i64 direction_, rows_;
  Span<const Sequence> sequences_;
  i64 sequence_ = 0, step_ = steps_.first, length_ = 0;
};

}  // namespace mklrnn
