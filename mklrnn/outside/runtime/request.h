// One call of a routine: its arrays, the memory for its results, and its threads.
#pragma once

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "engines/engine.h"
#include "loop/recycler.h"
#include "real.h"

namespace mklrnn {

constexpr int kReal = kSingle ? NPY_FLOAT : NPY_DOUBLE;
constexpr i64 kItem = sizeof(real), kAbsent = -1;

// Costs are in multiply-adds, as in threads/tuning.h. A thread takes this much at least.
constexpr double kWorthAThread = 2e6;
// What it costs to read or write a number that is not in the nearest caches.
constexpr i64 kMoveCost = 8;

// Theano's own code takes the case, and reports the error if there is one. No input has been changed.
struct Declined {};
// Python has an exception.
struct Raised {};

inline void require(bool condition) {
  if (!condition) throw Declined{};
}

// A view of a NumPy array.
struct Tensor {
  PyArrayObject* array;

  int rank() const { return PyArray_NDIM(array); }
  int type() const { return PyArray_TYPE(array); }
  const npy_intp* shape() const { return PyArray_DIMS(array); }
  i64 size(int axis) const { return shape()[axis]; }
  i64 stride(int axis) const { return PyArray_STRIDE(array, axis); }  // in bytes
  char* bytes() const { return PyArray_BYTES(array); }
  real* row(i64 i) const { return reinterpret_cast<real*>(bytes() + i * stride(0)); }
  real* reals() const { return reinterpret_cast<real*>(bytes()); }
  bool has_rows() const { return size(rank() - 1) <= 1 || stride(rank() - 1) == kItem; }
  bool same_shape(Tensor other) const { return PyArray_SAMESHAPE(array, other.array); }
};

// What is settled when a function is compiled.
struct Setting {
  using Job = void (*)(const void* context, i64 part);

  std::vector<i64> details;  // each routine says what they are
  const Engine* engine;
  bool (*share)(i64 parts, i64 threads, Job job, const void* context);  // false if memory ran out
  i64 threads;
  PyObject *allocator, *input_cells, *output_cells;
};

class Request {
 public:
  const Setting& setting;

  explicit Request(const Setting& setting) : setting(setting) {}
  Request(const Request&) = delete;
  ~Request() {
    for (PyObject* object : held_) Py_DECREF(object);
  }

  i64 detail(i64 i) const { return setting.details[i]; }
  i64 inputs() const { return PyTuple_GET_SIZE(setting.input_cells); }

  Tensor input(i64 i) {
    PyObject* object = PyList_GET_ITEM(PyTuple_GET_ITEM(setting.input_cells, i), 0);
    if (!PyArray_Check(object)) object = hold(PyArray_FROM_O(object));
    const Tensor x = {reinterpret_cast<PyArrayObject*>(object)};
    require(PyArray_ISBEHAVED_RO(x.array));
    return x;
  }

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

  Span<const npy_int64> integers(i64 i) {
    Tensor x = input(i);
    require(x.rank() <= 1 && PyArray_ISINTEGER(x.array) && x.type() != NPY_UINT64);
    if (x.type() != NPY_INT64 || !PyArray_IS_C_CONTIGUOUS(x.array)) x = copy(x, NPY_INT64);
    return {reinterpret_cast<npy_int64*>(x.bytes()), x.rank() ? x.size(0) : 1};
  }

  Tensor temporary(int rank, const npy_intp* shape, int type = kReal) {
    return {reinterpret_cast<PyArrayObject*>(hold(allocate(rank, shape, type, false)))};
  }

  Tensor copy(Tensor x, int type = kReal) {
    const Tensor result = temporary(x.rank(), x.shape(), type);
    if (PyArray_CopyInto(result.array, x.array)) throw Raised{};
    return result;
  }

  // An array without gaps. It is that of the last call if Theano has left it, and if `fresh` does not say
  // that it may have been an input.
  Tensor output(i64 i, int rank, const npy_intp* shape, bool fresh, int type = kReal, bool fortran = false) {
    PyObject* const cell = PyTuple_GET_ITEM(setting.output_cells, i);
    const Tensor old = {reinterpret_cast<PyArrayObject*>(PyList_GET_ITEM(cell, 0))};
    if (!fresh && PyArray_CheckExact(old.array) && old.type() == type && old.rank() == rank &&
        PyArray_CompareLists(old.shape(), shape, rank) &&
        (fortran ? PyArray_ISFARRAY(old.array) : PyArray_ISCARRAY(old.array)))
      return old;
    PyList_SetItem(cell, 0, Py_NewRef(Py_None));  // first, so that its memory can serve
    PyObject* const array = allocate(rank, shape, type, fortran);
    PyList_SetItem(cell, 0, array);
    return {reinterpret_cast<PyArrayObject*>(array)};
  }

  Tensor output(i64 i, Tensor x) {
    PyList_SetItem(PyTuple_GET_ITEM(setting.output_cells, i), 0, Py_NewRef(x.array));
    return x;
  }

  // Whether a routine that may overwrite x can.
  static bool can_write(Tensor x) {
    for (int axis = 0; axis < x.rank(); ++axis)
      if (x.size(axis) > 1 && !x.stride(axis)) return false;
    return PyArray_ISWRITEABLE(x.array);
  }

  i64 threads(double cost) const {
    return cost >= setting.threads * kWorthAThread ? setting.threads : most(1, cost / kWorthAThread);
  }

  // Calls body(part) for each part. It must not touch Python.
  template <class Body>
  void run(i64 parts, double cost, const Body& body) const {
    const auto resume = [](PyThreadState* state) { PyEval_RestoreThread(state); };
    const std::unique_ptr<PyThreadState, decltype(resume)> released(
        cost >= kWorthAThread ? PyEval_SaveThread() : nullptr, resume);
    const auto job = [](const void* context, i64 part) { (*static_cast<const Body*>(context))(part); };
    if (threads(cost) == 1 || parts == 1)
      for (i64 part = 0; part < parts; ++part) body(part);
    else if (!setting.share(parts, threads(cost), job, &body)) throw std::bad_alloc();
  }

  // Calls body(range) for shares of `count` things. Cores are not equally fast, so each takes several.
  template <class Body>
  void run_ranges(i64 count, double cost, const Body& body) const {
    const i64 parts = threads(cost) == 1 ? 1 : clamp(count, 1, threads(cost) * clamp(cost / 2e7, 1, 8));
    run(parts, cost, [&](i64 part) { body(share(count, part, parts)); });
  }

 private:
  PyObject* hold(PyObject* object) {
    if (!object) throw Raised{};
    return held_.push_back(object), object;
  }

  // Large arrays come from the time loop's recycler.
  PyObject* allocate(int rank, const npy_intp* shape, int type, bool fortran) const {
    double bytes = kItem;
    for (int axis = 0; axis < rank; ++axis) bytes *= shape[axis];
    PyObject* const before = bytes >= Recycler::kSmallest ? PyDataMem_SetHandler(setting.allocator) : nullptr;
    PyObject* const array =
        PyArray_New(&PyArray_Type, rank, shape, type, nullptr, nullptr, 0, fortran, nullptr);
    PyObject* error[3];
    if (before) {
      PyErr_Fetch(&error[0], &error[1], &error[2]);
      Py_XDECREF(PyDataMem_SetHandler(before)), Py_DECREF(before);
      PyErr_Restore(error[0], error[1], error[2]);
    }
    if (!array) throw Raised{};
    return array;
  }

  std::vector<PyObject*> held_;
};

// Room that is the calling thread's own until its next request.
inline char* scratch(i64 bytes) {
  static thread_local Scratch block;
  return block.reserve(bytes);
}

inline void scale_row(real* to, const real* from, real factor, i64 width) {
  // A partial vector has to wait for the store of the row before it, which it overlaps.
  if (width < kLanes / 2)
    for (i64 j = 0; j < width; ++j) to[j] = from[j] * factor;
  else for_vectors(width, MKLRNN_BODY { store(to + j, load(from + j, lanes) * factor, lanes); });
}

}  // namespace mklrnn
