// What a routine outside the time loop gets from the binding: its arrays, memory and threads.
#pragma once

#include "base.h"

namespace mklrnn {

// The dtypes that routines read, by NumPy's numbers.
enum Dtype {
  kBool = 0,
  kInt8 = 1,
  kUint8 = 2,
  kInt16 = 3,
  kInt32 = 5,
  kInt64 = 7,
  kLongLong = 9,
  kUint64 = 8,
  kFloat32 = 11,
  kFloat64 = 12
};

using Extent = long;  // NumPy's type for sizes and strides

// Theano's own code takes the case, and reports the error if there is one. No input has been changed.
struct __attribute__((visibility("default"))) Declined {};

// A NumPy array, which is aligned and in the machine's byte order.
struct HostArray {
  void* object;
  char* data;
  const Extent *sizes, *strides;  // the strides are in bytes
  int axes, dtype, item_size;
  bool is_writable, in_c_order, in_fortran_order;
};

class Host {
 public:
  const void* options;  // one of the structs of outside/runtime/options.h
  i64 input_count, max_threads;

  virtual HostArray input(i64 i) = 0;

  // An array without gaps that lasts as long as the call.
  virtual HostArray temporary(int rank, const Extent* shape, int dtype) = 0;
  virtual void copy(const HostArray& to, const HostArray& from) = 0;

  // An array without gaps. `order` has its axes as they lie in memory, from the outermost, or is null for
  // C's. It is that of the last call if Theano has left it, and if `fresh` does not say that it may have been
  // an input.
  virtual HostArray output(i64 i, int rank, const Extent* shape, bool fresh, int dtype, const int* order) = 0;
  virtual void set_output(i64 i, const HostArray& array) = 0;

  // It is compiled when a routine first asks for it.
  virtual const Engine& engine(bool for_large_product) = 0;

  // Calls job(context, part) for each part, without the GIL. The threads take the caller's floating-point
  // mode. If a signal handler raises an exception meanwhile, so does this.
  virtual void share(i64 parts, i64 threads, double cost, Workers::Job job, const void* context) = 0;

  // For a part, as in `Workers`.
  virtual bool stop_after(double cost) = 0;

 protected:
  ~Host() = default;
};

}  // namespace mklrnn
