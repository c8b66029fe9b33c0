// What the parts of the binding share: Python's objects, recycled arrays and the process's threads.
#pragma once

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>

#include <utility>
#include <vector>

#include "loop/recycler.h"
#include "threads/team.h"

namespace mklrnn {

// A reference to a Python object, or null.
class Owned {
 public:
  Owned(PyObject* object = nullptr) : object_(object) {}
  Owned(Owned&& other) : object_(other.release()) {}
  ~Owned() { Py_XDECREF(object_); }

  explicit operator bool() const { return object_; }
  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_;
};

inline Owned hold(PyObject* object) { return Owned(Py_NewRef(object)); }
inline PyArrayObject* as_array(PyObject* object) { return reinterpret_cast<PyArrayObject*>(object); }
inline i64 integer_at(PyObject* tuple, int i) { return PyLong_AsLong(PyTuple_GET_ITEM(tuple, i)); }

// Theano keeps each value in a list of one item. `storage` is a tuple of those.
inline PyObject* stored_at(PyObject* storage, i64 i) {
  return PyList_GET_ITEM(PyTuple_GET_ITEM(storage, i), 0);
}
inline void store_at(PyObject* storage, i64 i, PyObject* value) {
  PyList_SetItem(PyTuple_GET_ITEM(storage, i), 0, Py_NewRef(value));
}

inline SharedPool shared_pool;
inline thread_local Sharing sharing;
inline Recycler recycler;  // guarded by the GIL

// While one of these lives, NumPy takes the memory of new arrays from the recycler, to which they return it
// when they die.
class Recycling {
 public:
  static bool made(PyArrayObject* array) {
    return PyArray_HANDLER(array) && PyArray_HANDLER(array) == handler();
  }

  explicit Recycling(bool wanted)
      : before_(wanted && handler() ? PyDataMem_SetHandler(handler()) : nullptr) {}

  ~Recycling() {
    if (!before_) return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(PyDataMem_SetHandler(before_.get()));
    PyErr_Restore(type, value, traceback);
  }

 private:
  static PyObject* handler() {
    static PyDataMem_Handler functions = {
        "mklrnn",
        1,
        {nullptr, [](void*, size_t bytes) { return recycler.take(bytes); },
         [](void*, size_t count, size_t size) { return calloc(count, size); },
         [](void*, void* block, size_t bytes) { return realloc(block, bytes); },
         [](void*, void* block, size_t) { recycler.give_back(block); }}};
    static PyObject* const capsule = PyCapsule_New(&functions, "mem_handler", nullptr);
    return capsule;
  }

  const Owned before_;
};

}  // namespace mklrnn
