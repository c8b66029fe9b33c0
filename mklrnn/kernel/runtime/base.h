// Small things that every part of the runtime uses. It includes nothing, so that cells compile quickly.
#pragma once

#define MKLRNN_EXPORT extern "C" __attribute__((visibility("default")))
#define MKLRNN_INLINE inline __attribute__((always_inline))
#define MKLRNN_NOINLINE __attribute__((noinline))
// For code that runs once in a long call, which is then compiled for its size, and sooner.
#define MKLRNN_COLD __attribute__((cold, noinline))
#define MKLRNN_UNROLL _Pragma("GCC unroll 32")

namespace mklrnn {

using i64 = long long;

// NumPy's names, for generated code. A truth value is a uint8.
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = i64;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

constexpr i64 kCacheLine = 64;

constexpr i64 min(i64 a, i64 b) { return a < b ? a : b; }
constexpr i64 max(i64 a, i64 b) { return a > b ? a : b; }
constexpr i64 clamp(i64 x, i64 low, i64 high) { return max(low, min(x, high)); }
constexpr i64 divide_up(i64 a, i64 b) { return (a + b - 1) / b; }
constexpr i64 round_up(i64 a, i64 b) { return divide_up(a, b) * b; }

// A size that is compiled in.
template <i64 N>
struct Literal {
  constexpr operator i64() const { return N; }
};

template <class T>
struct Span {
  T* items;
  i64 size;
  T* begin() const { return items; }
  T* end() const { return items + size; }
  T& operator[](i64 i) const { return items[i]; }
};

// Some memory, aligned to a cache line.
using Memory = Span<char>;

struct Range {
  i64 first, size;

  static Range between(i64 first, i64 stop) { return {first, stop - first}; }
  i64 stop() const { return first + size; }

  // For a loop over its numbers.
  struct Iterator {
    i64 number;
    i64 operator*() const { return number; }
    void operator++() { ++number; }
    bool operator!=(Iterator end) const { return number < end.number; }
  };
  Iterator begin() const { return {first}; }
  Iterator end() const { return {stop()}; }
};

// Part `part` of `total` things cut into `parts` near-equal ranges, at multiples of `unit`.
inline Range share(i64 total, i64 part, i64 parts, i64 unit = 1) {
  if (parts == 1) return {0, total};
  const i64 units = divide_up(total, unit);
  const i64 first = min(units * part / parts * unit, total);
  return {first, min(units * (part + 1) / parts * unit, total) - first};
}

// The functions of a cell that an engine computes, a block at a time.
enum class Math { sigmoid, tanh, exp };

// Replaces `count` values, a whole number of vectors, by their images.
using MathFunction = void (*)(Math function, void* values, i64 count);

enum Status {
  kDone,
  kCancelled,  // by a Python exception
  kOutOfMemory,
  kBadSchedule,
  kBadIndex,
  kZeroDivision,
  kSingular,
  kNotPositiveDefinite,
  kNotFinite
};

// False if the function raised an exception; see `routines::call`.
using CallPython = bool (*)(i64 function, void* const* arrays, const long* form);

class Engine;

// The threads that a kernel or a routine can call on.
class Workers {
 public:
  using Job = void (*)(const void* context, i64 part);

  // Calls body(part) for each part, on so many threads.
  template <class Body>
  void for_each_part(i64 parts, i64 threads, const Body& body) {
    const auto job = [](const void* context, i64 part) { (*static_cast<const Body*>(context))(part); };
    share(parts, threads, job, &body);
  }

  // A long part tells now and then the cost of what it has done. True if it should give up, as after Ctrl-C.
  // Signal handlers may run meanwhile, and call us again on this thread.
  virtual bool stop_after(double cost) = 0;

 protected:
  virtual void share(i64 parts, i64 threads, Job job, const void* context) = 0;
  ~Workers() = default;
};

// What a kernel works with, and where it reports a fault.
struct Tools {
  const Engine* engine;
  char* scratch;
  Status status;
  i64 index, length;  // for kBadIndex
  i64 steps;          // of a run. A kernel that `until` stops says how many it took
  i64 threads;        // that the kernel may ask for; 1 if its tokens are shared among threads
  Workers* workers;
  // If a kernel gets several steps at once, how many tokens each has. Otherwise none depends on another.
  const i64* tokens_of_steps;
  CallPython call_python;
};

// A cell's generated code. rows[location * count + r] is where row r of a location starts. A kernel for
// runs has the rows of its first step, and last the first of its second.
using Kernel = void (*)(char* const* rows, i64 count, const i64* sizes, Tools& tools);

}  // namespace mklrnn
