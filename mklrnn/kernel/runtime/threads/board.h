// Where a thread posts jobs, one at a time, for others to help with.
//
// There are no barriers. A job is cut into parts, and a thread claims its own parts first and then any
// that are left. The leader waits only for parts that have been started, so a helper that has no core to
// run on delays nothing. Results depend on how a job is cut, never on which thread ran a part.
#pragma once

#include <atomic>

#include "base.h"

namespace mklrnn {

constexpr i64 kMaxThreads = 128, kMaxParts = 8 * kMaxThreads;

class JobBoard {
 public:
  using Job = void (*)(const void* context, i64 part, i64 thread);

  // One word, so that a late helper cannot mix up two jobs.
  struct Ticket {
    i64 job, parts, threads;
    i64 packed() const { return job << 20 | parts << 8 | threads; }
    static Ticket of(i64 word) { return {word >> 20, word >> 8 & 0xfff, word & 0xff}; }
  };

  Ticket ticket() const { return Ticket::of(ticket_.load()); }

  // For the leader, once the last job is done.
  Ticket post(Job job, const void* context, i64 parts, i64 threads) {
    job_ = job;
    context_ = context;
    target_ += parts;
    const Ticket ticket = {++jobs_, parts, threads};
    ticket_.store(ticket.packed());
    return ticket;
  }

  // For the leader.
  bool done() const { return finished_.load(std::memory_order_acquire) == target_; }

  // `rank` is the thread's place among those of the job; the leader's is 0.
  void work(Ticket ticket, i64 rank, i64 thread) {
    const Range own = share(ticket.parts, rank, ticket.threads);
    for (i64 i = 0; i < own.size; ++i) try_part(ticket, own.first + i, thread);
    for (i64 i = ticket.parts - 1; i >= own.size && (rank || !done()); --i)
      try_part(ticket, (own.first + i) % ticket.parts, thread);
  }

 private:
  struct alignas(kCacheLine) Claim {
    std::atomic<i64> job{0};
  };

  void try_part(Ticket ticket, i64 part, i64 thread) {
    std::atomic<i64>& claim = claims_[part].job;
    i64 seen = claim.load(std::memory_order_relaxed);
    if (seen >= ticket.job || !claim.compare_exchange_strong(seen, ticket.job)) return;
    job_(context_, part, thread);
    finished_.fetch_add(1, std::memory_order_release);
  }

  alignas(kCacheLine) std::atomic<i64> ticket_{0};
  Job job_ = nullptr;
  const void* context_ = nullptr;
  alignas(kCacheLine) std::atomic<i64> finished_{0};
  alignas(kCacheLine) i64 jobs_ = 0, target_ = 0;
  Claim claims_[kMaxParts];
};

}  // namespace mklrnn
