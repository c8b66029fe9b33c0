// One call of a routine, in the terms of its dtype: its arrays, the memory for its results, and its threads.
#pragma once

#include "copies.h"
#include "costs.h"
#include "host.h"
#include "options.h"
#include "prefetch.h"

// Makes `routine` an entry point of the library.
#define MKLRNN_ROUTINE(routine) \
  MKLRNN_EXPORT void mklrnn_##routine(mklrnn::Host& host) { mklrnn::call_routine(mklrnn::routine, host); }

namespace mklrnn {

constexpr int kReal = kSingle ? kFloat32 : kFloat64, kMaxRank = 32;
constexpr i64 kItem = sizeof(real);

inline void require(bool condition) {
  if (!condition) throw Declined{};
}

struct Tensor : HostArray {
  int rank() const { return axes; }
  int type() const { return dtype; }
  const Extent* shape() const { return sizes; }
  i64 size(int axis) const { return sizes[axis]; }
  i64 stride(int axis) const { return strides[axis]; }                            // in bytes
  i64 step(int axis) const { return strides[axis] >> __builtin_ctz(item_size); }  // in elements
  char* bytes() const { return data; }
  real* row(i64 i) const { return reinterpret_cast<real*>(data + i * stride(0)); }
  real* reals() const { return reinterpret_cast<real*>(data); }
  bool has_rows() const { return size(rank() - 1) <= 1 || stride(rank() - 1) == kItem; }

  i64 count() const {
    i64 product = 1;
    for (int axis = 0; axis < axes; ++axis) product *= sizes[axis];
    return product;
  }

  bool has_shape(const Extent* other) const {
    for (int axis = 0; axis < axes; ++axis)
      if (sizes[axis] != other[axis]) return false;
    return true;
  }

  // Whether a routine that is allowed to overwrite it can.
  bool can_write() const {
    for (int axis = 0; axis < axes; ++axis)
      if (sizes[axis] > 1 && !strides[axis]) return false;
    return is_writable;
  }

  // For an array without gaps.
  void clear() const { __builtin_memset(data, 0, count() * item_size); }
};

// The threads for work of some cost. Unless it is brief, they release the GIL and hear Ctrl-C.
class RoutineWorkers final : public Workers {
 public:
  RoutineWorkers(Host& host, double cost) : host_(host), cost_(cost) {}

  // What a routine of a cell works with.
  Tools tools() {
    Tools tools = {};
    tools.engine = &host_.engine(false);
    tools.threads = threads_for(cost_, kWorthWaking, host_.max_threads);
    tools.workers = this;
    return tools;
  }

  bool stop_after(double cost) override { return host_.stop_after(cost); }

 private:
  // Not inlined, so that a body is compiled once.
  MKLRNN_NOINLINE void share(i64 parts, i64 threads, Job job, const void* context) override {
    if (cost_ >= kWorthWaking) return host_.share(parts, min(parts, threads), cost_, job, context);
    for (i64 part = 0; part < parts; ++part) job(context, part);
  }

  Host& host_;
  const double cost_;
};

class Request {
 public:
  Host& host;

  explicit Request(Host& host) : host(host) {}

  i64 inputs() const { return host.input_count; }
  Tensor input(i64 i) { return {host.input(i)}; }

  Tensor reals(i64 i, int rank) {
    const Tensor x = input(i);
    require(x.type() == kReal && x.rank() == rank);
    return x;
  }

  // An input whose last axis has no gaps, or else a copy.
  Tensor rows(i64 i, int rank) {
    const Tensor x = reals(i, rank);
    return x.has_rows() ? x : copy(x);
  }

  // NumPy copies the short rows of a matrix slowly.
  Tensor copy_into(const Tensor& to, const Tensor& from) {
    // NumPy's `memmove` pays beyond the cache. Within it, Zen 3 can take several times as long.
    const bool is_large = from.in_c_order && from.count() * kItem >= 512 << 10;
    if (from.rank() != 2 || is_large || from.type() != kReal || to.type() != kReal) host.copy(to, from);
    else
      copy_strided(to.reals(), from.reals(),
                   {{to.size(0), to.step(0), from.step(0)}, {to.size(1), to.step(1), from.step(1)}});
    return to;
  }

  // The first input as the output: itself if that is allowed and it `lies_well`, else a copy.
  Tensor input_to_change(bool in_place, bool lies_well, const int* order = nullptr) {
    const Tensor x = input(0);
    if (in_place && lies_well && x.can_write()) return output(0, x);
    return copy_into(output(0, x.rank(), x.shape(), in_place, kReal, order), x);
  }

  Span<const i64> integers(i64 i) {
    Tensor x = input(i);
    require(x.rank() <= 1 && x.type() >= kInt8 && x.type() <= kLongLong && x.type() != kUint64);
    if (x.type() != kInt64 || !x.in_c_order) x = copy(x, kInt64);
    return {reinterpret_cast<i64*>(x.bytes()), x.count()};
  }

  Tensor temporary(int rank, const Extent* shape, int type = kReal) {
    return {host.temporary(rank, shape, type)};
  }

  // Numbers of eight bytes, all 0, that last as long as the call.
  template <class T>
  T* zeros(Extent count) {
    static_assert(sizeof(T) == 8);
    const Tensor array = temporary(1, &count, kInt64);
    array.clear();
    return reinterpret_cast<T*>(array.bytes());
  }

  Tensor copy(const Tensor& x, int type = kReal) {
    return copy_into(temporary(x.rank(), x.shape(), type), x);
  }

  Tensor output(i64 i, int rank, const Extent* shape, bool fresh, int type = kReal,
                const int* order = nullptr) {
    return {host.output(i, rank, shape, fresh, type, order)};
  }

  Tensor output(i64 i, Tensor x) {
    host.set_output(i, x);
    return x;
  }

  i64 threads(double cost) const { return threads_for(cost, kWorthWaking, host.max_threads); }

  // Calls body(part) for each part. It must not ask the host for arrays.
  template <class Body>
  void share_parts(i64 parts, double cost, const Body& body) const {
    share_ranges(parts, parts, cost, [&](Range range) { body(range.first); });
  }

  // Calls body(range) for shares of `count` things. Cores are not equally fast, so each takes several.
  template <class Body>
  void share_ranges(i64 count, double cost, const Body& body) const {
    share_ranges(count, kAbsent, cost, body);
  }

 private:
  using RangeJob = void (*)(const void* body, Range range);

  template <class Body>
  void share_ranges(i64 count, i64 parts, double cost, const Body& body) const {
    share_job(
        count, parts, cost, [](const void* own, Range range) { (*static_cast<const Body*>(own))(range); },
        &body);
  }

  // Neither a template nor inlined, so that it and each body are compiled once.
  MKLRNN_NOINLINE void share_job(i64 count, i64 parts, double cost, RangeJob job, const void* body) const {
    if (cost < kWorthWaking && parts <= 1) return job(body, {0, count});
    const i64 several = threads(cost) == 1 ? 1 : threads_for(cost, kLargePart, 8);
    if (parts == kAbsent) parts = clamp(count, 1, max(threads(cost) * several, cost / kLongestPart));
    RoutineWorkers(host, cost).for_each_part(parts, threads(cost), [&](i64 part) {
      job(body, share(count, part, parts));
      if (parts > 1) host.stop_after(cost / parts);
    });
  }
};

inline void call_routine(void (*routine)(Request&), Host& host) {
  Request request(host);
  routine(request);
}

template <class Options>
void call_routine(void (*routine)(Request&, const Options&), Host& host) {
  Request request(host);
  routine(request, *static_cast<const Options*>(host.options));
}

// to[:count] = from[:count], converted.
template <class To, class From>
MKLRNN_INLINE void copy_items(To* __restrict to, const From* __restrict from, i64 count) {
  for (i64 i = 0; i < count; ++i) to[i] = from[i];
}

template <class T, class Value>
MKLRNN_INLINE void fill_items(T* items, i64 count, Value value) {
  for (i64 i = 0; i < count; ++i) items[i] = value;
}

// A partial vector has to wait for the store of the row before it, which it overlaps.
constexpr bool is_short_row(i64 width) { return width < kLanes / 2; }

inline void add_row(real* to, const real* from, real factor, i64 width) {
  if (is_short_row(width))
    for (i64 j = 0; j < width; ++j) to[j] += factor * from[j];
  else
    for_vectors(
        width, MKLRNN_BODY { store(to + j, load(to + j, lanes) + factor * load(from + j, lanes), lanes); });
}

inline void scale_row(real* to, const real* from, real factor, i64 width) {
  if (is_short_row(width))
    for (i64 j = 0; j < width; ++j) to[j] = from[j] * factor;
  else for_vectors(width, MKLRNN_BODY { store(to + j, load(from + j, lanes) * factor, lanes); });
}

}  // namespace mklrnn
