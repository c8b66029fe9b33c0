// A small fork-aware thread pool.
//
// There are no barriers. A job is cut into parts, and a thread claims its own parts first and then any
// that are left. The caller waits only for parts that have been started, so a worker that has no core to
// run on delays nothing. Results depend on how a job is cut, never on which thread ran a part.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include <atomic>
#include <new>

#include "threads/control.h"

namespace mklrnn {

constexpr i64 kMaxThreads = 128, kMaxParts = 8 * kMaxThreads;

class Pool {
 public:
  using Job = void (*)(const void* context, i64 part, i64 thread);

  // The process's pool, for the caller alone until `release`; null if another call has it.
  static Pool* acquire() {
    // A forked child has none of the workers, so it forgets the pool and makes its own.
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, [] { taken_ = false, pool_ = nullptr; });
    if (taken_.exchange(true, std::memory_order_acquire)) return nullptr;
    if (!pool_ && !(pool_ = new (std::nothrow) Pool)) release();
    return pool_;
  }

  static void release() { taken_.store(false, std::memory_order_release); }

  // For a process in which OpenMP ties the caller to one CPU: the CPUs to take in place of the caller's.
  static void use_cpus([[maybe_unused]] Span<const int> cpus) {
#ifdef __linux__
    cpu_set_t set;
    CPU_ZERO(&set);
    for (const int cpu : cpus) CPU_SET(cpu, &set);
    // An earlier set is never freed, since a call may be reading it.
    if (!given_cpus_ || !CPU_EQUAL(given_cpus_.load(), &set)) given_cpus_ = new (std::nothrow) cpu_set_t(set);
#endif
  }

  void run(Job job, const void* context, i64 parts, i64 threads, Control& control) {
    follow_caller();
    threads = least(threads, cores_);
    while (workers_ < threads - 1 && start_worker()) follow_caller();
    job_ = job, context_ = context;
    const i64 target = finished_.load(std::memory_order_relaxed) + parts;
    const Ticket ticket = {++jobs_, parts, threads};
    ticket_.store(ticket.packed());
    if (sleepers_.load()) wake();

    const auto done = [&] { return finished_.load(std::memory_order_acquire) == target; };
    work(ticket, 0, done);
    // The caller never yields: beside a busy process, that would cost it a time slice at every step.
    for (i64 patience = 200; !spin_until(done, patience, false); patience = 0) {
      const timespec nap = {0, 50'000};
      nanosleep(&nap, nullptr);
      control.poll();
    }
  }

 private:
  // One word, so that a late worker cannot mix up two jobs.
  struct Ticket {
    i64 job, parts, threads;
    i64 packed() const { return job << 20 | parts << 8 | threads; }
    static Ticket of(i64 word) { return {word >> 20, word >> 8 & 0xfff, word & 0xff}; }
  };

  struct alignas(kCacheLine) Claim {
    std::atomic<i64> job{0};
  };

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

  bool try_part(Ticket ticket, i64 part, i64 thread) {
    std::atomic<i64>& claim = claims_[part].job;
    i64 seen = claim.load(std::memory_order_relaxed);
    if (seen >= ticket.job || !claim.compare_exchange_strong(seen, ticket.job)) return false;
    job_(context_, part, thread);
    finished_.fetch_add(1, std::memory_order_release);
    return true;
  }

  template <class Condition>
  void work(Ticket ticket, i64 thread, Condition done) {
    const Range own = share(ticket.parts, thread, ticket.threads);
    for (i64 i = 0; i < own.size; ++i) try_part(ticket, own.first + i, thread);
    for (i64 i = ticket.parts - 1; i >= own.size && !done(); --i)
      try_part(ticket, (own.first + i) % ticket.parts, thread);
  }

  void serve(i64 thread) {
    const FloatMode mode;
    for (i64 seen = 0, took_part = true;;) {
      const auto has_news = [&] { return ticket_.load() != seen; };
      if (!took_part || !spin_until(has_news, 300, true)) {
        pthread_mutex_lock(&mutex_);
        ++sleepers_;
        if (!has_news()) pthread_cond_wait(&news_, &mutex_);
        pthread_mutex_unlock(&mutex_);
      }
      const Ticket ticket = Ticket::of(seen = ticket_.load());
      took_part = thread < ticket.threads;
      if (took_part) work(ticket, thread, [] { return false; });
    }
  }

  void wake() {
    pthread_mutex_lock(&mutex_);
    sleepers_ = 0;
    pthread_mutex_unlock(&mutex_);
    pthread_cond_broadcast(&news_);
  }

  // When the other cores look busy, as the spinning threads of a BLAS make them, Linux wakes a worker on
  // the core of its caller, where it cannot help. So workers get the caller's other cores.
  void follow_caller() {
#ifdef __linux__
    const int core = sched_getcpu();
    cpu_set_t allowed;
    if (core == callers_core_ || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    if (const cpu_set_t* const given = given_cpus_) allowed = *given;
    callers_core_ = core;
    cores_ = CPU_COUNT(&allowed);
    if (cores_ > 1) CPU_CLR(core, &allowed);
    for (i64 i = 0; i < workers_; ++i) pthread_setaffinity_np(handles_[i], sizeof allowed, &allowed);
#endif
  }

  // A worker blocks all signals, which are for the program's own threads.
  bool start_worker() {
    const auto main = [](void* self) -> void* {
      Pool* const pool = static_cast<Pool*>(self);
      pool->serve(++pool->named_);
      return nullptr;
    };
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool started = pthread_create(&handles_[workers_], nullptr, main, this) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (started) ++workers_, callers_core_ = kNone;
    return started;
  }

  static inline std::atomic<bool> taken_{false};
  static inline Pool* pool_ = nullptr;
#ifdef __linux__
  static inline std::atomic<const cpu_set_t*> given_cpus_{nullptr};
#endif

  alignas(kCacheLine) std::atomic<i64> ticket_{0};
  Job job_ = nullptr;
  const void* context_ = nullptr;
  alignas(kCacheLine) std::atomic<i64> finished_{0};
  alignas(kCacheLine) std::atomic<i64> sleepers_{0}, named_{0};
  i64 jobs_ = 0, workers_ = 0, callers_core_ = kNone, cores_ = kMaxThreads;
  pthread_t handles_[kMaxThreads];
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t news_ = PTHREAD_COND_INITIALIZER;
  Claim claims_[kMaxParts];
};

// The threads that work on one thing together. A team of one runs everything on the thread that has it.
class Team {
 public:
  // `thread` is the number of that thread; 0 is the one that made the call.
  Team(Control& control, i64 size, i64 thread = 0)
      : control_(control), pool_(size > 1 ? Pool::acquire() : nullptr), size_(size), thread_(thread) {}
  Team(const Team&) = delete;
  ~Team() {
    if (pool_) Pool::release();
  }

  // Calls body(part, thread) for each part, on several threads if `shared`. `cost` is that of one part.
  template <class Body>
  void run(i64 parts, bool shared, i64 cost, const Body& body) {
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
      pool_->run(job, &guarded, parts, least(size_, parts), control_);
    } else {
      for (i64 part = 0; part < parts; ++part) guarded(part, thread_);
    }
  }

 private:
  Control& control_;
  Pool* const pool_;
  const i64 size_, thread_;
};

}  // namespace mklrnn
