// Draws the random numbers of a call a stretch of steps at a time, so that a long call needs little memory.
// The shards wait at the end of each stretch.
#pragma once

#include "host.h"
#include "loop/shard.h"
#include "mrg.h"

namespace mklrnn {

// The numbers of one source, for the steps of a stretch.
class Window {
 public:
  Window(const Source& source, i64 steps, Arena& arena)
      : source_(source),
        piece_(source.after * source.item_size),
        step_bytes_(source.before * source.rows * piece_),
        drawn_(arena.take(steps, step_bytes_)),
        by_rows_(source.before > 1 && source.rows > 1 ? arena.take(steps, step_bytes_) : drawn_) {}

  // Moves the generator on. False after an exception.
  MKLRNN_NOINLINE bool draw(i64 steps, const Call& call, Team& team) const {
    if (source_.function) {
      const long form[] = {1, kInt64, 0, source_.dtype, 1, steps * step_bytes_ / source_.item_size};
      void* const arrays[] = {drawn_, nullptr, &steps};
      return call.call_python(source_.function, arrays, form);
    }
    if (source_.dtype == kFloat32) draw_uniform<float>(steps, call.threads, team);
    else draw_uniform<double>(steps, call.threads, team);
    return true;
  }

  // Hands the numbers that were drawn last to the shards, as those of these times.
  MKLRNN_NOINLINE void show(Range times, std::vector<Shard>& shards) const {
    const i64 row = source_.before * piece_;
    for (i64 step = 0; by_rows_ != drawn_ && step < times.size; ++step)
      for (i64 i = 0; i < source_.before; ++i)
        for (i64 r = 0; r < source_.rows; ++r)
          memcpy(by_rows_ + step * step_bytes_ + r * row + i * piece_,
                 drawn_ + step * step_bytes_ + (i * source_.rows + r) * piece_, piece_);
    char* const start = reinterpret_cast<char*>(i64(by_rows_) - times.first * step_bytes_);
    for (Shard& shard : shards)
      shard.move_array(source_.array, start, step_bytes_, source_.rows > 1 ? row : 0);
  }

  MKLRNN_COLD void push_state() { saved_.insert(saved_.end(), source_.state.begin(), source_.state.end()); }
  void forget_states() { saved_.clear(); }
  MKLRNN_COLD void pop_state() {
    std::copy(saved_.end() - source_.state.size, saved_.end(), source_.state.begin());
    saved_.resize(saved_.size() - source_.state.size);
  }

 private:
  template <class T>
  void draw_uniform(i64 steps, i64 threads, Team& team) const {
    const UniformDraws<T> work = {reinterpret_cast<int*>(source_.state.items),
                                  source_.state.size / (kStreamWords * i64(sizeof(int))),
                                  reinterpret_cast<T*>(drawn_), steps * source_.draws,
                                  step_bytes_ / source_.item_size / max(source_.draws, 1)};
    const i64 parts = min(sharers(work.cost(), min(threads, kMaxThreads)), work.vectors());
    team.run(parts, true, work.cost(), [&](i64 part, i64) { work(share(work.vectors(), part, parts)); });
  }

  const Source& source_;
  const i64 piece_, step_bytes_;
  char* const drawn_;
  char* const by_rows_;  // the same numbers, with those of each token side by side
  std::vector<char> saved_;
};

// Calls take_steps(stretch) for one stretch after another, once its numbers are there. Without sources, there
// is one. A call that runs backwards first takes the generators forwards, and keeps their states on the way.
template <class TakeSteps>
void for_each_stretch(const Shared& shared, std::vector<Window>& windows, std::vector<Shard>& shards,
                      Team& team, TakeSteps take_steps) {
  const Call& call = shared.call;
  const bool reverse = call.plan->reverse, may_stop = call.plan->until.storage != kNone;
  const i64 longest = shared.tuning.stretch;
  const auto draw = [&](Window& window, i64 steps) {
    if (!shared.control.stopped() && !window.draw(steps, call, team)) shared.control.stop(kCancelled);
  };
  // Backwards, the first stretch is the short one. A call that may stop begins with short ones too.
  i64 length = reverse ? (call.steps - 1) % longest + 1 : longest;
  if (may_stop) length = min(steps_within(kFirstStretchBytes, call), longest);
  for (Window& window : windows)
    for (i64 time = 0; reverse && time < call.steps - length && !shared.control.stopped(); time += longest) {
      window.push_state();
      draw(window, longest);
    }

  for (i64 done = 0; !shared.control.stopped(); length = reverse ? longest : min(2 * length, longest)) {
    const Range stretch = {done, min(length, call.steps - done)};
    for (Window& window : windows) {
      if (reverse && done) window.pop_state();
      if (may_stop) window.forget_states(), window.push_state();
      draw(window, stretch.size);
      window.show({reverse ? call.steps - stretch.stop() : done, stretch.size}, shards);
    }
    take_steps(stretch);
    if (const i64 taken = call.outcome->steps; taken != kNone) {
      for (Window& window : windows) window.pop_state(), draw(window, taken - done);
      return;
    }
    if ((done = stretch.stop()) == call.steps) return;
  }
}

}  // namespace mklrnn
