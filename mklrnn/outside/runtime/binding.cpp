// A Python extension for one dtype, which makes a thunk for Theano's virtual machine of any routine.
#include "request.h"
// The routines
#include "maps.h"
#include "products.h"
#include "rows.h"
#include "softmax.h"

namespace mklrnn {
namespace {

using Routine = void (*)(Request&);

#define MKLRNN_NAMED(routine) {#routine, routine}
constexpr struct {
  const char* name;
  Routine routine;
} kRoutines[] = {MKLRNN_NAMED(product),
                 MKLRNN_NAMED(map),
                 MKLRNN_NAMED(softmax),
                 MKLRNN_NAMED(softmax_gradient),
                 MKLRNN_NAMED(cross_entropy),
                 MKLRNN_NAMED(cross_entropy_gradient),
                 MKLRNN_NAMED(full),
                 MKLRNN_NAMED(increment_rows),
                 MKLRNN_NAMED(sum_rows),
                 MKLRNN_NAMED(add_rows),
                 MKLRNN_NAMED(picked_softmax_gradient)};

// The virtual machine expects the first member to be a list for an exception.
struct Thunk {
  PyObject *error, *stock, *owner;
  Routine routine;
  Setting setting;

  bool call() const try {
    Request request(setting);
    return routine(request), true;
  } catch (const Declined&) {
    PyObject* const result = PyObject_CallNoArgs(stock);
    return Py_XDECREF(result), result;
  } catch (const Raised&) {
    return false;
  } catch (const std::exception&) {
    return PyErr_NoMemory();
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

// The arguments are those that native.py gives.
PyObject* make_thunk(PyObject*, PyObject* args) try {
  auto thunk = std::make_unique<Thunk>();
  Setting& setting = thunk->setting;
  const char* name;
  PyObject* details;
  i64 engine, share;
  if (!PyArg_ParseTuple(args, "sOOOOOOLLL", &name, &details, &setting.input_cells, &setting.output_cells,
                        &thunk->error, &thunk->stock, &setting.allocator, &engine, &share, &setting.threads))
    return nullptr;
  setting.engine = reinterpret_cast<const Engine*>(engine);
  setting.share = reinterpret_cast<decltype(setting.share)>(share);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(details); ++i)
    setting.details.push_back(PyLong_AsLongLong(PyTuple_GET_ITEM(details, i)));
  for (const auto& each : kRoutines)
    if (!strcmp(each.name, name)) thunk->routine = each.routine;
  if (!thunk->routine) return PyErr_Format(PyExc_KeyError, "there is no routine %s", name);
  const auto destroy = [](PyObject* capsule) {
    Py_DECREF(Thunk::in(capsule)->owner), delete Thunk::in(capsule);
  };
  PyObject* const capsule = PyCapsule_New(reinterpret_cast<void*>(Thunk::call_from_vm), nullptr, destroy);
  if (capsule) thunk->owner = Py_NewRef(args), PyCapsule_SetContext(capsule, thunk.release());
  return capsule;
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

PyObject* call_thunk(PyObject*, PyObject* capsule) {
  return Thunk::in(capsule)->call() ? Py_NewRef(Py_None) : nullptr;
}

PyMethodDef methods[] = {
    {"make_thunk", make_thunk, METH_VARARGS, nullptr}, {"call_thunk", call_thunk, METH_O, nullptr}, {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "mklrnn_outside", nullptr, -1, methods};

}  // namespace
}  // namespace mklrnn

PyMODINIT_FUNC PyInit_mklrnn_outside() {
  import_array();
  return PyModule_Create(&mklrnn::module);
}
