// The one Python extension. It makes a thunk for Theano's virtual machine of any cell or routine.
#include "cells.h"
#include "routines.h"

namespace mklrnn {
namespace {

using Runner = bool (*)(PyObject* setup, PyObject* input_storage, PyObject* output_storage);

// The virtual machine expects the first member to be a list for an exception.
struct Thunk {
  PyObject *error, *setup, *input_storage, *output_storage, *on_miss;
  Owned owner;  // of all five
  Runner runner;

  bool call() const try {
    return runner(setup, input_storage, output_storage) || recover();
  } catch (const std::exception&) {
    return PyErr_NoMemory();
  }

  // A call may need a library that the cache lacks. `on_miss` then does the work, or raises the error again.
  bool recover() const {
    if (!PyErr_ExceptionMatches(PyExc_NotImplementedError)) return false;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    const Owned owned[] = {Owned(type), Owned(value), Owned(traceback)};
    return bool(Owned(PyObject_CallOneArg(on_miss, value)));
  }

  static int call_from_vm(void* self) {
    const Thunk& thunk = *static_cast<Thunk*>(self);
    if (thunk.call()) return 0;
    PyObject* exception[3];
    PyErr_Fetch(&exception[0], &exception[1], &exception[2]);
    for (int i = 0; i < 3; ++i)
      PyList_SetItem(thunk.error, i, exception[i] ? exception[i] : Py_NewRef(Py_None));
    return 1;
  }

  static Thunk* in(PyObject* capsule) { return static_cast<Thunk*>(PyCapsule_GetContext(capsule)); }
};

// (a list for an exception, setup, input storage, output storage, on_miss) -> capsule
template <Runner kRunner>
PyObject* make_thunk(PyObject*, PyObject* args) {
  const auto destroy = [](PyObject* capsule) { delete Thunk::in(capsule); };
  Owned capsule(PyCapsule_New(reinterpret_cast<void*>(Thunk::call_from_vm), nullptr, destroy));
  if (!capsule) return nullptr;
  PyObject** const items = PySequence_Fast_ITEMS(args);
  Thunk* const thunk =
      new (std::nothrow) Thunk{items[0], items[1], items[2], items[3], items[4], hold(args), kRunner};
  if (!thunk) return PyErr_NoMemory();
  PyCapsule_SetContext(capsule.get(), thunk);
  return capsule.release();
}

PyObject* call_thunk(PyObject*, PyObject* capsule) {
  return Thunk::in(capsule)->call() ? Py_NewRef(Py_None) : nullptr;
}

// (setup, *inputs) -> outputs
PyObject* call_cell(PyObject*, PyObject* args) try {
  const Owned inputs(PyTuple_GetSlice(args, 1, PyTuple_GET_SIZE(args)));
  return inputs ? run_cell(PyTuple_GET_ITEM(args, 0), inputs.get()) : nullptr;
} catch (const std::exception&) {
  return PyErr_NoMemory();
}

// (*cpus)
PyObject* use_cpus(PyObject*, PyObject* args) {
  shared_pool.use_cpus(PyTuple_GET_SIZE(args), [=](i64 i) { return integer_at(args, i); });
  Py_RETURN_NONE;
}

// (whether this thread is to) -> the work for which it has had that choice since it last said so
PyObject* work_alone(PyObject*, PyObject* is_alone) {
  return PyFloat_FromDouble(std::exchange(sharing, {is_alone == Py_True}).work);
}

PyMethodDef methods[] = {{"cell_thunk", make_thunk<run_cell>, METH_VARARGS, nullptr},
                         {"routine_thunk", make_thunk<run_routine>, METH_VARARGS, nullptr},
                         {"call_thunk", call_thunk, METH_O, nullptr},
                         {"call_cell", call_cell, METH_VARARGS, nullptr},
                         {"use_cpus", use_cpus, METH_VARARGS, nullptr},
                         {"work_alone", work_alone, METH_O, nullptr},
                         {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "mklrnn_binding", nullptr, -1, methods};

}  // namespace
}  // namespace mklrnn

PyMODINIT_FUNC PyInit_mklrnn_binding() {
  import_array();
  pthread_atfork(nullptr, nullptr, [] { mklrnn::shared_pool.forget(); });
  return PyModule_Create(&mklrnn::module);
}
