// A small fork-aware thread pool.
//
// Threads are numbered, the caller being 0. A leader's helpers are a range of numbers, and its board is known
// by the first of them. So the caller's board is 1, and while it runs shards, each of those may have another.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>

#include <new>

#include "threads/board.h"
#include "threads/control.h"

namespace mklrnn {

class Pool;

// The process's pool, which one call at a time has.
class SharedPool {
 public:
  // Null if another call has it.
  Pool* acquire();
  void release() { taken_.store(false, std::memory_order_release); }

  // A forked child has none of the workers, so it makes a pool of its own.
  void forget() {
    taken_ = false;
    pool_ = nullptr;
  }

  // For a process in which OpenMP ties the caller to one CPU: the CPUs to take in place of the caller's.
  template <class CpuAt>
  void use_cpus([[maybe_unused]] i64 count, [[maybe_unused]] CpuAt cpu_at) {
#ifdef __linux__
    cpu_set_t set;
    CPU_ZERO(&set);
    for (i64 i = 0; i < count; ++i) CPU_SET(cpu_at(i), &set);
    // An earlier set is never freed, since a call may be reading it.
    if (!given_cpus || !CPU_EQUAL(given_cpus.load(), &set)) given_cpus = new (std::nothrow) cpu_set_t(set);
#endif
  }

#ifdef __linux__
  std::atomic<const cpu_set_t*> given_cpus{nullptr};
#endif

 private:
  std::atomic<bool> taken_{false};
  Pool* pool_ = nullptr;
};

class Pool {
 public:
  static constexpr i64 kCallersBoard = 1;

  SharedPool& owner;

  explicit Pool(SharedPool& owner) : owner(owner) {}

  // For the caller: starts workers until there are so many threads, or one for each CPU.
  void start_workers(i64 threads) {
    follow_caller();
    while (threads_ < min(threads, cpus_) && start_worker()) follow_caller();
  }

  // Runs a job on thread `leader` and on those of the `helpers` that have been started.
  void run(JobBoard::Job job, const void* context, i64 parts, i64 leader, Range helpers, Control& control) {
    helpers.size = clamp(min(threads_, cpus_) - helpers.first, 0, helpers.size);
    JobBoard& board = board_at(helpers.first);
    const JobBoard::Ticket ticket = board.post(job, context, parts, 1 + helpers.size);
    for (i64 i = 0; i < helpers.size; ++i) workers_[helpers.first + i].wake_for(helpers.first);
    board.work(ticket, 0, leader);
    // A leader never yields: beside a busy process, that would cost it a time slice at every step.
    for (i64 patience = 200; !spin_until([&] { return board.done(); }, patience, false); patience = 0) {
      const timespec nap = {0, 50'000};
      nanosleep(&nap, nullptr);
      if (leader == 0) control.poll();
    }
  }

 private:
  // Each sleeps on a semaphore of its own, so that a job wakes only those that it needs.
  struct alignas(kCacheLine) Worker {
    std::atomic<i64> board{kCallersBoard};  // the one that last had a job for it
    std::atomic<bool> asleep{false};
    sem_t wakeup;
    pthread_t handle;
    Pool* pool;

    void wake_for(i64 new_board) {
      if (board.load() != new_board) board.store(new_board);
      if (asleep.load() && asleep.exchange(false)) sem_post(&wakeup);
    }

    template <class Condition>
    void sleep_unless(Condition has_job) {
      asleep.store(true);
      if (has_job() && asleep.exchange(false)) return;
      while (sem_wait(&wakeup)) continue;
    }
  };

  JobBoard& board_at(i64 first_helper) {
    if (first_helper == kCallersBoard) return callers_board_;
    std::atomic<JobBoard*>& board = boards_[first_helper];
    if (!board.load()) board.store(new JobBoard);  // by its leader, before any helper hears of it
    return *board.load();
  }

  // Gives up after `patience` microseconds. A `polite` thread offers its core to others meanwhile.
  template <class Condition>
  static bool spin_until(Condition condition, i64 patience, bool polite) {
    constexpr i64 kSpins = 200;
    for (i64 deadline = 0;;) {
      for (i64 i = 0; i < kSpins; ++i) {
        if (condition()) return true;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#endif
      }
      if (!deadline) deadline = microseconds() + patience;
      else if (microseconds() > deadline) return false;
      if (polite) sched_yield();
    }
  }

  void serve(Worker& self) {
    const FloatMode mode;
    const i64 thread = &self - workers_;
    i64 last_jobs[kMaxThreads] = {}, first;  // by board
    JobBoard::Ticket ticket;
    const auto has_job = [&] {
      ticket = board_at(first = self.board.load()).ticket();
      return ticket.job != last_jobs[first] && thread - first + 1 < ticket.threads;
    };
    for (;;) {
      if (spin_until(has_job, 300, true)) {
        last_jobs[first] = ticket.job;
        board_at(first).work(ticket, thread - first + 1, thread);
      } else {
        self.sleep_unless(has_job);
      }
    }
  }

  // When the other cores look busy, as the spinning threads of a BLAS make them, Linux wakes a worker on
  // the core of its caller, where it cannot help. So workers get the caller's other cores.
  void follow_caller() {
#ifdef __linux__
    const int cpu = sched_getcpu();
    cpu_set_t allowed;
    if (cpu == callers_cpu_ || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    if (const cpu_set_t* const given = owner.given_cpus) allowed = *given;
    callers_cpu_ = cpu;
    cpus_ = CPU_COUNT(&allowed);
    if (cpus_ > 1) CPU_CLR(cpu, &allowed);
    for (i64 i = 1; i < threads_; ++i) pthread_setaffinity_np(workers_[i].handle, sizeof allowed, &allowed);
#endif
  }

  // A worker blocks all signals, which are for the program's own threads.
  bool start_worker() {
    const auto main = [](void* self) -> void* {
      Worker& worker = *static_cast<Worker*>(self);
      worker.pool->serve(worker);
      return nullptr;
    };
    Worker& worker = workers_[threads_];
    worker.pool = this;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool started =
        !sem_init(&worker.wakeup, 0, 0) && !pthread_create(&worker.handle, nullptr, main, &worker);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
#ifdef __linux__
    if (started) pthread_setname_np(worker.handle, "mklrnn");
#endif
    if (started) ++threads_, callers_cpu_ = kNone;
    return started;
  }

  JobBoard callers_board_;
  std::atomic<JobBoard*> boards_[kMaxThreads] = {};
  Worker workers_[kMaxThreads];  // the first stands for the caller
  i64 threads_ = 1, callers_cpu_ = kNone, cpus_ = kMaxThreads;
};

inline Pool* SharedPool::acquire() {
  if (taken_.exchange(true, std::memory_order_acquire)) return nullptr;
  if (!pool_) pool_ = new (std::nothrow) Pool(*this);
  if (!pool_) release();
  return pool_;
}

}  // namespace mklrnn
