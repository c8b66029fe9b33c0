// What all threads of a call share: the floating-point mode, and the decision to stop.
#pragma once

#include <pthread.h>
#include <time.h>

#include <atomic>

#include "costs.h"
#include "loop/plan.h"

namespace mklrnn {

inline i64 microseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

// Sets this thread's floating-point mode for as long as the object lives.
class FloatMode {
 public:
#if defined(__x86_64__)
  // Both round to nearest, with no traps.
  static constexpr unsigned long kPlain = 0x1f80, kFlushDenormals = 0x9fc0;
  static unsigned long get() { return __builtin_ia32_stmxcsr(); }
  static void set(unsigned long mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
  static constexpr unsigned long kPlain = 0, kFlushDenormals = 1 << 24;
  static unsigned long get() {
    unsigned long mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(unsigned long mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr unsigned long kPlain = 0, kFlushDenormals = 0;
  static unsigned long get() { return 0; }
  static void set(unsigned long) {}
#endif

  const unsigned long before = get();

  explicit FloatMode(unsigned long mode = kPlain) { set(mode); }
  ~FloatMode() { set(before); }
};

// Turns the flushing of denormals on and off, in a thread whose mode is plain. A change takes as long as a
// small task does, so there is none between two tasks that agree.
class Flushing {
 public:
  ~Flushing() { set(false); }

  void set(bool wanted) {
    if (wanted != is_on_) FloatMode::set(wanted ? FloatMode::kFlushDenormals : FloatMode::kPlain);
    is_on_ = wanted;
  }

 private:
  bool is_on_ = false;
};

class Control {
 public:
  explicit Control(const Call& call) : call_(call) {}

  Status status() const { return status_.load(std::memory_order_relaxed); }
  bool stopped() const { return status() != kDone; }
  void stop(Status status) { status_.store(status, std::memory_order_relaxed); }

  // The calling thread reports work here, so that the clock is read only every millisecond or so.
  void worked(double cost) {
    if ((unpolled_cost_ += cost) > kPollCost) poll();
  }

  // The same for any thread. True if the call is to end.
  bool stop_after(double cost) {
    if (pthread_equal(pthread_self(), caller_)) worked(cost);
    return stopped();
  }

  // For the calling thread only.
  void poll() {
    unpolled_cost_ = 0;
    const i64 now = microseconds();
    if (!next_poll_) next_poll_ = now + kPollMicroseconds;
    if (now < next_poll_ || stopped()) return;
    const FloatMode callers(mode_.before);
    if (call_.cancelled(call_.context)) stop(kCancelled);
    next_poll_ = microseconds() + kPollMicroseconds;
  }

 private:
  static constexpr i64 kPollMicroseconds = 100'000;
  std::atomic<Status> status_{kDone};
  const Call& call_;
  const FloatMode mode_;
  const pthread_t caller_ = pthread_self();
  alignas(kCacheLine) double unpolled_cost_ = 0;
  i64 next_poll_ = 0;
};

}  // namespace mklrnn
