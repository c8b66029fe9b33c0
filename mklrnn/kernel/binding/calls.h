// From a kernel back to Python: the primitive of cell/primitives/calls.py.
#pragma once

#include <cstring>

#include "python.h"

namespace mklrnn {

// While one of these lives, a called function gets views of these arrays, and copies of any other memory.
// So it may keep what it gets.
class Lending {
 public:
  explicit Lending(PyObject* arrays) : before_(std::exchange(arrays_, arrays)) {}
  ~Lending() { arrays_ = before_; }

  static PyObject* array_of(void* data, int type, int rank, const npy_intp* shape) {
    const npy_intp count = PyArray_MultiplyList(shape, rank);
    for (Py_ssize_t i = 0; arrays_ && count > kWorthAView && i < PyTuple_GET_SIZE(arrays_); ++i) {
      PyArrayObject* const own = as_array(PyTuple_GET_ITEM(arrays_, i));
      PyArray_Dims dims = {const_cast<npy_intp*>(shape), rank};
      if (PyArray_DATA(own) == data && PyArray_SIZE(own) == count && PyArray_TYPE(own) == type &&
          PyArray_IS_C_CONTIGUOUS(own))
        return PyArray_Newshape(own, &dims, NPY_CORDER);
    }
    PyObject* const copy = PyArray_SimpleNew(rank, shape, type);
    if (copy && count) memcpy(PyArray_DATA(as_array(copy)), data, PyArray_NBYTES(as_array(copy)));
    return copy;
  }

 private:
  static constexpr npy_intp kWorthAView = 256;
  static inline thread_local PyObject* arrays_ = nullptr;
  PyObject* const before_;
};

inline bool call_with_the_gil(PyObject* function, void* const* arrays, const npy_intp* form) {
  const Owned arguments(PyTuple_New(*form++));
  if (!arguments) return false;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(arguments.get()); ++i, form += 2 + form[1]) {
    PyObject* const array = Lending::array_of(arrays[2 + i], form[0], form[1], form + 2);
    if (!array) return false;
    PyTuple_SET_ITEM(arguments.get(), i, array);
  }
  const Owned results(PyObject_CallObject(function, arguments.get()));
  if (!results) return false;
  char* to = static_cast<char*>(arrays[0]);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(results.get()); ++i, form += 2 + form[1]) {
    const Owned result(PyArray_FROM_OTF(PyList_GET_ITEM(results.get(), i), form[0],
                                        NPY_ARRAY_IN_ARRAY | NPY_ARRAY_FORCECAST));
    if (!result) return false;
    PyArrayObject* const array = as_array(result.get());
    if (PyArray_NDIM(array) != form[1] || !PyArray_CompareLists(PyArray_DIMS(array), form + 2, form[1])) {
      const Owned found(PyArray_IntTupleFromIntp(PyArray_NDIM(array), PyArray_DIMS(array)));
      const Owned expected(PyArray_IntTupleFromIntp(form[1], form + 2));
      if (found && expected)
        PyErr_Format(PyExc_ValueError, "%S gave the shape %R in the scan, where infer_shape says %R",
                     function, found.get(), expected.get());
      return false;
    }
    memcpy(to, PyArray_DATA(array), PyArray_NBYTES(array));
    to += PyArray_NBYTES(array);
  }
  return true;
}

// A CallPython. A cell that calls has one shard and serial kernels, so an exception stays with the caller.
inline bool call_python(i64 function, void* const* arrays, const long* form) {
  const FloatMode plain;
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool is_done = call_with_the_gil(reinterpret_cast<PyObject*>(function), arrays, form);
  PyGILState_Release(state);
  return is_done;
}

}  // namespace mklrnn
