// From NumPy arrays to a routine outside the time loop.
#pragma once

#include "cells.h"
#include "host.h"
#include "python.h"

namespace mklrnn {

static_assert(kBool == int(NPY_BOOL) && kInt8 == int(NPY_INT8) && kUint8 == int(NPY_UINT8) &&
              kInt16 == int(NPY_INT16) && kInt32 == int(NPY_INT32) && kInt64 == int(NPY_INT64) &&
              kLongLong == int(NPY_LONGLONG) && kUint64 == int(NPY_UINT64) && kFloat32 == int(NPY_FLOAT) &&
              kFloat64 == int(NPY_DOUBLE));

// The fields of RoutineSetup in __init__.py.
enum { kRoutineAddress, kOptions, kRoutineThreads, kFindEngine, kStockThunk };

// Python has an exception.
struct Raised {};

class PythonHost final : public Host {
 public:
  PythonHost(PyObject* setup, PyObject* input_storage, PyObject* output_storage)
      : setup_(setup), inputs_(input_storage), outputs_(output_storage) {
    options = PyBytes_AS_STRING(PyTuple_GET_ITEM(setup, kOptions));
    input_count = PyTuple_GET_SIZE(input_storage);
    max_threads = integer_at(setup, kRoutineThreads);
  }

  HostArray input(i64 i) override {
    PyObject* object = stored_at(inputs_, i);
    if (!PyArray_Check(object)) object = keep(PyArray_FROM_O(object));
    if (!PyArray_ISBEHAVED_RO(as_array(object))) throw Declined{};
    return described(object);
  }

  HostArray temporary(int rank, const Extent* shape, int dtype) override {
    return described(keep(allocate_array(rank, shape, dtype, nullptr)));
  }

  void copy(const HostArray& to, const HostArray& from) override {
    if (PyArray_CopyInto(static_cast<PyArrayObject*>(to.object), static_cast<PyArrayObject*>(from.object)))
      throw Raised{};
  }

  HostArray output(i64 i, int rank, const Extent* shape, bool fresh, int dtype, const int* order) override {
    Extent strides[NPY_MAXDIMS], bytes = item_size(dtype);
    for (int place = order ? rank : 0; place--;) {
      strides[order[place]] = bytes;
      if (__builtin_mul_overflow(bytes, max(shape[order[place]], 1), &bytes)) throw std::bad_alloc();
    }
    PyArrayObject* const old = as_array(stored_at(outputs_, i));
    const bool serves =
        !fresh && PyArray_CheckExact(old) && PyArray_TYPE(old) == dtype && PyArray_NDIM(old) == rank &&
        PyArray_CompareLists(PyArray_DIMS(old), shape, rank) &&
        (order ? PyArray_ISBEHAVED(old) && PyArray_CompareLists(PyArray_STRIDES(old), strides, rank)
               : PyArray_ISCARRAY(old));
    if (!serves) {
      store_at(outputs_, i, Py_None);  // first, so that its memory can serve
      store_at(outputs_, i, Owned(allocate_array(rank, shape, dtype, order ? strides : nullptr)).get());
    }
    return described(stored_at(outputs_, i));
  }

  void set_output(i64 i, const HostArray& array) override {
    store_at(outputs_, i, static_cast<PyObject*>(array.object));
  }

  const Engine& engine(bool for_large_product) override {
    const Owned address(
        PyObject_CallOneArg(PyTuple_GET_ITEM(setup_, kFindEngine), for_large_product ? Py_True : Py_False));
    if (!address) throw Raised{};
    return *static_cast<const Engine*>(PyLong_AsVoidPtr(address.get()));
  }

  void share(i64 parts, i64 threads, double cost, Workers::Job job, const void* context) override {
    // A signal handler or another thread may meanwhile give a shared variable a new array.
    for (PyObject* const storage : {inputs_, outputs_})
      for (i64 i = 0; i < PyTuple_GET_SIZE(storage); ++i) kept_.push_back(hold(stored_at(storage, i)));
    PyThreadState* state;
    Call call = {};
    call.cancelled = interrupted;
    call.context = &state;
    const auto callers_mode = FloatMode::get();
    Control control(call);
    control_ = &control;
    state = PyEval_SaveThread();
    Team(control, shared_pool, sharing.team_size(min(threads, kMaxThreads), cost))
        .share(parts, job, context, callers_mode);
    PyEval_RestoreThread(state);
    control_ = nullptr;
    if (PyErr_Occurred()) throw Raised{};
    if (control.stopped()) throw std::bad_alloc();
  }

  bool stop_after(double cost) override { return control_ && control_->stop_after(cost); }

 private:
  static HostArray described(PyObject* object) {
    PyArrayObject* const array = as_array(object);
    HostArray found;
    found.object = object;
    found.data = PyArray_BYTES(array);
    found.sizes = PyArray_DIMS(array);
    found.strides = PyArray_STRIDES(array);
    found.axes = PyArray_NDIM(array);
    found.dtype = PyArray_TYPE(array);
    found.item_size = PyArray_ITEMSIZE(array);
    found.is_writable = PyArray_ISWRITEABLE(array);
    found.in_c_order = PyArray_IS_C_CONTIGUOUS(array);
    found.in_fortran_order = PyArray_IS_F_CONTIGUOUS(array);
    return found;
  }

  static int item_size(int dtype) { return dtype == kFloat32 || dtype == kInt32 ? 4 : 8; }

  static PyObject* allocate_array(int rank, const Extent* shape, int dtype, const Extent* strides) {
    double bytes = item_size(dtype);
    for (int axis = 0; axis < rank; ++axis) bytes *= shape[axis];
    const Recycling recycling(bytes >= Recycler::kSmallest);
    PyObject* const array = PyArray_New(&PyArray_Type, rank, shape, dtype, strides, nullptr, 0, 0, nullptr);
    if (!array) throw Raised{};
    return array;
  }

  PyObject* keep(PyObject* object) {
    if (!object) throw Raised{};
    return kept_.emplace_back(object).get();
  }

  PyObject *const setup_, *const inputs_, *const outputs_;
  std::vector<Owned> kept_;
  Control* control_ = nullptr;  // while it shares work
};

// False, with an exception set, on a fault.
inline bool run_routine(PyObject* setup, PyObject* input_storage, PyObject* output_storage) try {
  PythonHost host(setup, input_storage, output_storage);
  reinterpret_cast<void (*)(Host&)>(integer_at(setup, kRoutineAddress))(host);
  return true;
} catch (const Declined&) {
  return bool(Owned(PyObject_CallNoArgs(PyTuple_GET_ITEM(setup, kStockThunk))));
} catch (const Raised&) {
  return false;
}

}  // namespace mklrnn
