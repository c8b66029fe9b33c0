// Small things that every part of the runtime uses. It includes nothing, so that cells compile quickly.
#pragma once

#define MKLRNN_EXPORT extern "C" __attribute__((visibility("default")))
#define MKLRNN_INLINE inline __attribute__((always_inline))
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

enum Status { kDone, kCancelled, kOutOfMemory, kBadSchedule, kBadIndex, kZeroDivision };

class Engine;

// What a kernel works with, and where it reports a fault.
struct Tools {
  const Engine* engine;
  char* scratch;
  Status status;
  i64 index, length;  // for kBadIndex
  i64 steps;          // of a run: those that it took, if `until` ended them
  // A kernel that is not shared by its tokens can have `threads` call job(context, part) for some parts.
  i64 threads;
  void* team;
  void (*share)(void* team, i64 parts, void (*job)(const void* context, i64 part), const void* context);
};

// Calls body(part) for each part, on the threads of `tools` if that `is_worth_it`.
template <class Body>
void share_parts(Tools& tools, bool is_worth_it, i64 parts, const Body& body) {
  const auto job = [](const void* context, i64 part) { (*static_cast<const Body*>(context))(part); };
  if (is_worth_it && parts > 1) return tools.share(tools.team, parts, job, &body);
  for (i64 part = 0; part < parts; ++part) job(&body, part);
}

// A cell's generated code. rows[location * count + r] is where row r of a location starts. A kernel for
// runs takes `count` steps, and has only the rows of the first two.
using Kernel = void (*)(char* const* rows, i64 count, const i64* sizes, Tools& tools);

}  // namespace mklrnn
