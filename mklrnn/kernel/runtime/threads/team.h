// The threads that work on one thing together.
#pragma once

#include "threads/pool.h"

namespace mklrnn {

// A calling thread may have found that it is quicker alone, and then does all the parts of short work itself.
// See speedups/sharing.py.
struct Sharing {
  bool is_alone = false;
  double work = 0;  // for which it has had that choice

  i64 team_size(i64 threads, double cost) {
    if (threads == 1 || cost >= kAlwaysShared) return threads;
    work += cost;
    return is_alone ? 1 : threads;
  }
};

// A team with no helpers runs everything on the thread that leads it.
class Team {
 public:
  // That of the thread which made the call.
  Team(Control& control, SharedPool& shared, i64 size)
      : control_(control),
        pool_(size > 1 ? shared.acquire() : nullptr),
        helpers_{Pool::kCallersBoard, size - 1} {}

  // A team within a part of a job of `whole`, whose `start_workers` has been called. Its helpers are its own.
  Team(const Team& whole, i64 leader, Range helpers)
      : control_(whole.control_),
        pool_(helpers.size ? whole.pool_ : nullptr),
        leader_(leader),
        helpers_(helpers) {}

  Team(const Team&) = delete;
  ~Team() {
    if (pool_ && is_whole()) pool_->owner.release();
  }

  i64 leader() const { return leader_; }

  void start_workers() {
    if (pool_) pool_->start_workers(1 + helpers_.size);
  }

  // Calls body(part, thread) for each part, on several threads if `shared`. `cost` is that of one part. A
  // single thread may go `backwards`, to begin with what the last job has left in its cache.
  template <class Body>
  void run(i64 parts, bool shared, i64 cost, const Body& body, bool backwards = false) {
    const auto guarded = [&control = control_, body, cost](i64 part, i64 thread) {
      if (control.stopped()) return;
      try {
        body(part, thread);
      } catch (const std::bad_alloc&) {
        control.stop(kOutOfMemory);
      }
      if (thread == 0) control.worked(cost);
    };
    if (pool_ && shared && parts > 1) {
      const auto job = [](const void* context, i64 part, i64 thread) {
        (*static_cast<const decltype(guarded)*>(context))(part, thread);
      };
      const Range helpers = {helpers_.first, min(helpers_.size, parts - 1)};
      if (is_whole()) pool_->start_workers(1 + helpers.size);
      pool_->run(job, &guarded, parts, leader_, helpers, control_);
    } else {
      for (i64 part = 0; part < parts; ++part) guarded(backwards ? parts - 1 - part : part, leader_);
    }
  }

  // Calls job(context, part) for any number of parts, in the floating-point `mode`.
  void share(i64 parts, Workers::Job job, const void* context, unsigned long mode) {
    const i64 claims = min(parts, kMaxParts);
    run(claims, true, 0, [=](i64 claim, i64) {
      const FloatMode own(mode);
      for (i64 part = claim; part < parts && !control_.stopped(); part += claims) job(context, part);
    });
  }

 private:
  bool is_whole() const { return helpers_.first == Pool::kCallersBoard; }

  Control& control_;
  Pool* const pool_;
  const i64 leader_ = 0;
  const Range helpers_;
};

}  // namespace mklrnn
