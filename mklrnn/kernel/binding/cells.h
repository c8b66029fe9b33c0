// From NumPy arrays to the time loop.
//
// All checks are Python's (cell/ir/layout.py). Their verdict is remembered for each set of shapes, so a call
// with shapes seen before runs no Python at all.
#pragma once

#include <optional>

#include "calls.h"
#include "loop/plan.h"
#include "python.h"

namespace mklrnn {

// The fields of native.Setup and of native.Bound.
enum { kBinder, kSeen, kInputTypes, kOutputTypes, kRun, kEngine, kThreads, kHasMask };
enum { kPlanAddress, kSteps, kBatch, kOutputShapes, kInputAxes, kOutputAxes };

constexpr Py_ssize_t kMaxRemembered = 512;

// Whether half the tokens or more are real, with no holes between those of a sequence.
inline bool is_nearly_dense(PyArrayObject* mask) {
  if (PyArray_TYPE(mask) != NPY_BOOL || PyArray_NDIM(mask) != 2) return false;
  const npy_intp steps = PyArray_DIM(mask, 0), stride = PyArray_STRIDE(mask, 0);
  i64 tokens = 0;
  for (npy_intp row = 0; steps && row < PyArray_DIM(mask, 1); ++row) {
    const char* const live = PyArray_BYTES(mask) + row * PyArray_STRIDE(mask, 1);
    npy_intp first = 0, stop = steps;
    while (first < stop && !live[first * stride]) ++first;
    while (first < stop && !live[(stop - 1) * stride]) --stop;
    for (npy_intp time = first; time < stop; ++time)
      if (!live[time * stride]) return false;
    tokens += stop - first;
  }
  return 2 * tokens >= PyArray_SIZE(mask);
}

// What the binder says of these inputs.
inline Owned bound_for(PyObject* setup, PyObject* inputs) {
  std::vector<i64> signature;
  signature.reserve(5 * PyTuple_GET_SIZE(inputs) + 1);
  const Py_ssize_t arrays = PyTuple_GET_SIZE(PyTuple_GET_ITEM(setup, kInputTypes));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(inputs); ++i) {
    PyObject* const input = PyTuple_GET_ITEM(inputs, i);
    PyArrayObject* const array = as_array(input);
    signature.push_back(PyArray_TYPE(array) << 8 | PyArray_NDIM(array));
    signature.insert(signature.end(), PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
    if (i >= arrays) signature.push_back(PyArray_PyIntAsIntp(input));
  }
  if (PyErr_Occurred()) return nullptr;
  const bool has_mask = PyTuple_GET_ITEM(setup, kHasMask) == Py_True && arrays <= PyTuple_GET_SIZE(inputs);
  const bool may_take_all = !has_mask || is_nearly_dense(as_array(PyTuple_GET_ITEM(inputs, arrays - 1)));
  signature.push_back(may_take_all);
  const Owned key(
      PyBytes_FromStringAndSize(reinterpret_cast<char*>(signature.data()), signature.size() * sizeof(i64)));
  if (!key) return nullptr;
  PyObject* const seen = PyTuple_GET_ITEM(setup, kSeen);
  if (PyObject* const known = PyDict_GetItem(seen, key.get())) return hold(known);
  Owned bound(PyObject_CallMethod(PyTuple_GET_ITEM(setup, kBinder), "bind", "ON", inputs,
                                  PyBool_FromLong(may_take_all)));
  if (PyDict_Size(seen) >= kMaxRemembered) PyDict_Clear(seen);
  return bound && PyDict_SetItem(seen, key.get(), bound.get()) == 0 ? std::move(bound) : nullptr;
}

// Whether the time loop can read `array` where it lies: see struct Array.
inline bool is_readable(PyArrayObject* array, const char* axes) {
  if (!PyArray_ISALIGNED(array) || !PyArray_ISNOTSWAPPED(array)) return false;
  const npy_intp *shape = PyArray_DIMS(array), *strides = PyArray_STRIDES(array),
                 item = PyArray_ITEMSIZE(array);
  if (axes[0] == 'm') {
    const auto runs_along = [&](int axis) {
      return strides[axis] == item && strides[!axis] >= shape[axis] * item;
    };
    return runs_along(0) || runs_along(1);
  }
  npy_intp expected = item;
  for (int axis = PyArray_NDIM(array) - 1; axis >= 0; --axis) {
    if (axes[axis] != 'c') continue;
    if (shape[axis] > 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

// An array in memory that the system grants whatever its size, and provides page by page. Null on a fault.
inline Owned reserve_array(int type, int rank, const npy_intp* shape, const npy_intp* strides, i64 bytes) {
  const Owned module(PyImport_ImportModule("mmap"));
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  PyObject* const memory =
      module ? PyObject_CallMethod(module.get(), "mmap", "iLi", -1, bytes, flags) : nullptr;
  if (!memory) return nullptr;
  return PyObject_CallFunction(reinterpret_cast<PyObject*>(&PyArray_Type), "NNNiN",
                               PyArray_IntTupleFromIntp(rank, shape), PyArray_DescrFromType(type), memory, 0,
                               PyArray_IntTupleFromIntp(rank, strides));
}

// An uninitialised array without gaps, whose columns are adjacent in memory wherever they stand in `axes`. If
// the call `may_stop`, most of it may never be written.
inline Owned new_array(int type, const char* axes, int rank, const npy_intp* shape, bool may_stop = false) {
  PyArray_Descr* const descr = PyArray_DescrFromType(type);
  npy_intp strides[NPY_MAXDIMS], bytes = descr->elsize;
  bool fits = true;
  for (const bool columns : {true, false})
    for (int axis = rank - 1; axis >= 0; --axis)
      if ((axes[axis] == 'c') == columns) {
        strides[axis] = bytes;
        fits &= !__builtin_mul_overflow(bytes, max(shape[axis], 1), &bytes);
      }
  const Recycling recycling(fits && bytes >= Recycler::kSmallest);
  if (!fits) Py_DECREF(descr);
  else if (Owned array =
               PyArray_NewFromDescr(&PyArray_Type, descr, rank, shape, strides, nullptr, 0, nullptr))
    return array;
  PyErr_Clear();
  if (Owned array = fits && may_stop ? reserve_array(type, rank, shape, strides, bytes) : nullptr)
    return array;
  PyErr_Clear();
  const Owned sizes(PyArray_IntTupleFromIntp(rank, shape));
  return sizes ? PyErr_Format(PyExc_MemoryError, "there is not enough memory for an array of shape %R",
                              sizes.get())
               : nullptr;
}

inline Array describe(PyArrayObject* array, const char* axes) {
  Array found = {PyArray_BYTES(array), {0, 0}, 0, PyArray_NBYTES(array), 0};
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    const char role = axes[axis];
    if (role == 't' || role == 'n' || role == 'k') found.length = PyArray_DIM(array, axis);
    if (role != 'c') found.strides[role == 'm' ? axis : role == 'b'] = PyArray_STRIDE(array, axis);
  }
  return found;
}

// For a `Source` of cell/sources.py, and for no other array.
inline std::optional<Source> source_of(PyObject* input, i64 index, const char* axes) {
  if (PyArray_CheckExact(input) || !PyObject_HasAttrString(input, "for_the_loop")) return {};
  const Owned fields(PyObject_GetAttrString(input, "for_the_loop"));
  PyArrayObject *const array = as_array(input), *const state = as_array(PyTuple_GET_ITEM(fields.get(), 0));
  i64 shape[] = {1, 1, 1};
  for (int axis = 1, part = 0; axis < PyArray_NDIM(array); ++axis) {
    shape[axes[axis] == 'b' ? 1 : part] *= PyArray_DIM(array, axis);
    if (axes[axis] == 'b') part = 2;
  }
  return Source{index,
                PyArray_TYPE(array),
                PyArray_ITEMSIZE(array),
                shape[0],
                shape[1],
                shape[2],
                {PyArray_BYTES(state), PyArray_NBYTES(state)},
                integer_at(fields.get(), 1),
                integer_at(fields.get(), 2)};
}

// Runs Python's signal handlers. If one raises, its exception is the call's.
inline bool interrupted(void* context) {
  PyThreadState*& state = *static_cast<PyThreadState**>(context);
  PyEval_RestoreThread(state);
  const bool raised = PyErr_CheckSignals() != 0;
  state = PyEval_SaveThread();
  return raised;
}

// Gives the outputs the number of steps that were taken. A small result does not keep a huge array alive.
inline bool shorten(PyObject* axes, PyObject* outputs, i64 steps) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(outputs); ++i) {
    if (*PyBytes_AS_STRING(PyTuple_GET_ITEM(axes, i)) != 't') continue;
    PyObject* const whole = PyTuple_GET_ITEM(outputs, i);
    PyObject* taken = PySequence_GetSlice(whole, 0, steps);
    if (taken && PyArray_NBYTES(as_array(whole)) > kMaxKept && PyArray_NBYTES(as_array(taken)) < kMaxKept / 8)
      Py_SETREF(taken, PyArray_NewCopy(as_array(taken), NPY_KEEPORDER));
    if (!taken || PyTuple_SetItem(outputs, i, taken)) return false;
  }
  return true;
}

inline PyObject* linear_algebra_error(const char* message) {
  const Owned module(PyImport_ImportModule("numpy.linalg"));
  const Owned type(module ? PyObject_GetAttrString(module.get(), "LinAlgError") : nullptr);
  return type ? PyErr_Format(type.get(), "%s", message) : nullptr;
}

// The tuple of outputs for a new tuple of inputs, whose items it may replace.
inline PyObject* run_cell(PyObject* setup, PyObject* inputs) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(inputs); ++i) {
    if (PyArray_Check(PyTuple_GET_ITEM(inputs, i))) continue;
    PyObject* const array = PyArray_FROM_O(PyTuple_GET_ITEM(inputs, i));
    if (!array || PyTuple_SetItem(inputs, i, array)) return nullptr;
  }
  const Owned bound = bound_for(setup, inputs);
  if (!bound) return nullptr;
  PyObject* const input_axes = PyTuple_GET_ITEM(bound.get(), kInputAxes);
  PyObject* const output_axes = PyTuple_GET_ITEM(bound.get(), kOutputAxes);
  std::vector<Owned> copies;
  std::vector<Source> sources;
  std::vector<Array> arrays;
  arrays.reserve(PyTuple_GET_SIZE(input_axes) + PyTuple_GET_SIZE(output_axes));

  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(input_axes); ++i) {
    const char* const axes = PyBytes_AS_STRING(PyTuple_GET_ITEM(input_axes, i));
    PyArrayObject* input = as_array(PyTuple_GET_ITEM(inputs, i));
    const int type = integer_at(PyTuple_GET_ITEM(setup, kInputTypes), i);
    if (const auto source = source_of(PyTuple_GET_ITEM(inputs, i), i, axes)) {
      sources.push_back(*source);
    } else if (type != PyArray_TYPE(input) || !is_readable(input, axes)) {
      copies.push_back(new_array(type, axes, PyArray_NDIM(input), PyArray_DIMS(input)));
      if (!copies.back() || PyArray_CopyInto(as_array(copies.back().get()), input)) return nullptr;
      input = as_array(copies.back().get());
    }
    arrays.push_back(describe(input, axes));
  }

  const auto plan = reinterpret_cast<const Plan*>(integer_at(bound.get(), kPlanAddress));
  Owned outputs(PyTuple_New(PyTuple_GET_SIZE(output_axes)));
  for (Py_ssize_t i = 0; outputs && i < PyTuple_GET_SIZE(output_axes); ++i) {
    const char* const axes = PyBytes_AS_STRING(PyTuple_GET_ITEM(output_axes, i));
    PyObject* const sizes = PyTuple_GET_ITEM(PyTuple_GET_ITEM(bound.get(), kOutputShapes), i);
    npy_intp shape[NPY_MAXDIMS];
    for (int axis = 0; axis < PyTuple_GET_SIZE(sizes); ++axis) shape[axis] = integer_at(sizes, axis);
    Owned output = new_array(integer_at(PyTuple_GET_ITEM(setup, kOutputTypes), i), axes,
                             PyTuple_GET_SIZE(sizes), shape, plan->until.storage != kNone);
    if (!output) return nullptr;
    arrays.push_back(describe(as_array(output.get()), axes));
    if (Recycling::made(as_array(output.get())))
      arrays.back().capacity = Recycler::usable_part(arrays.back().data).size;
    PyTuple_SET_ITEM(outputs.get(), i, output.release());
  }
  if (!outputs) return nullptr;

  Recycler lent;
  recycler.move_to(lent);
  PyThreadState* state;
  Outcome outcome = {kNone, 0, 0};
  Call call = {};
  call.plan = plan;
  call.engine = reinterpret_cast<const Engine*>(integer_at(setup, kEngine));
  call.arrays = arrays.data();
  call.steps = integer_at(bound.get(), kSteps);
  call.batch = integer_at(bound.get(), kBatch);
  call.threads = integer_at(setup, kThreads);
  call.pool = &shared_pool;
  call.sharing = &sharing;
  call.idle = lent.idle();
  call.cancelled = interrupted;
  call.context = &state;
  call.outcome = &outcome;
  call.call_python = call_python;
  call.sources = {sources.data(), i64(sources.size())};
  const Lending lending(inputs);
  const auto loop = reinterpret_cast<Status (*)(const Call*)>(integer_at(setup, kRun));
  state = PyEval_SaveThread();
  const Status status = loop(&call);
  PyEval_RestoreThread(state);
  lent.move_to(recycler);

  if (PyErr_Occurred()) return nullptr;
  if (status == kOutOfMemory)
    return PyErr_Format(PyExc_MemoryError, "there is not enough memory for the recurrence's scratch");
  if (status == kBadSchedule)
    return PyObject_CallMethod(PyTuple_GET_ITEM(setup, kBinder), "refuse", "(O)", inputs);
  if (status == kBadIndex)
    return PyErr_Format(PyExc_IndexError, "index %lld is out of bounds for an axis of size %lld in the scan",
                        outcome.index, outcome.length);
  if (status == kZeroDivision)
    return PyErr_Format(PyExc_ZeroDivisionError, "integer division or modulo by zero in the scan");
  if (status == kSingular) return linear_algebra_error("Singular matrix in the scan");
  if (status == kNotPositiveDefinite)
    return linear_algebra_error("a matrix in the scan is not positive definite");
  if (status == kNotFinite) return PyErr_Format(PyExc_ValueError, "array must not contain infs or NaNs");
  if (status != kDone) return PyErr_Format(PyExc_RuntimeError, "an Op in the scan failed on another thread");
  return outcome.steps == kNone || shorten(output_axes, outputs.get(), outcome.steps) ? outputs.release()
                                                                                      : nullptr;
}

// The same between Theano's storage. False, with an exception set, on a fault.
inline bool run_cell(PyObject* setup, PyObject* input_storage, PyObject* output_storage) {
  const Owned inputs(PyTuple_New(PyTuple_GET_SIZE(input_storage)));
  if (!inputs) return false;
  for (i64 i = 0; i < PyTuple_GET_SIZE(input_storage); ++i)
    PyTuple_SET_ITEM(inputs.get(), i, Py_NewRef(stored_at(input_storage, i)));
  // The last call's outputs go first, so that their memory can serve again.
  for (i64 i = 0; i < PyTuple_GET_SIZE(output_storage); ++i) store_at(output_storage, i, Py_None);
  const Owned outputs(run_cell(setup, inputs.get()));
  for (i64 i = 0; outputs && i < PyTuple_GET_SIZE(output_storage); ++i)
    store_at(output_storage, i, PyTuple_GET_ITEM(outputs.get(), i));
  return bool(outputs);
}

}  // namespace mklrnn
