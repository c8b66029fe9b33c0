// x[indices] += y for matrices of floats, a row at a time.

template <typename Real>
static void add_each_row(PyArrayObject* x, PyArrayObject* rows, PyArrayObject* y) {
  for (npy_intp i = 0; i < PyArray_DIM(y, 0); ++i) {
    const npy_intp row = *(npy_intp*)PyArray_GETPTR1(rows, i);
    Real* to = (Real*)PyArray_GETPTR1(x, row < 0 ? row + PyArray_DIM(x, 0) : row);
    const Real* from = (const Real*)PyArray_GETPTR1(y, i);
    for (npy_intp j = 0, width = PyArray_DIM(y, 1); j < width; ++j) to[j] += from[j];
  }
}

static bool has_plain_rows(PyArrayObject* array, int type) {
  return PyArray_NDIM(array) == 2 && PyArray_TYPE(array) == type && PyArray_ISBEHAVED_RO(array) &&
         PyArray_STRIDE(array, 1) == PyArray_ITEMSIZE(array);
}

// False, with nothing changed, for any other case; Theano's own code then does the work or reports the error.
static bool add_rows(PyArrayObject* x, PyArrayObject* indices, PyArrayObject* y) {
  const int type = PyArray_TYPE(x);
  if ((type != NPY_FLOAT && type != NPY_DOUBLE) || !has_plain_rows(x, type) || !has_plain_rows(y, type) ||
      !PyArray_ISWRITEABLE(x) || PyArray_NDIM(indices) != 1 || PyArray_DIM(y, 0) != PyArray_DIM(indices, 0) ||
      PyArray_DIM(y, 1) != PyArray_DIM(x, 1))
    return false;
  PyArrayObject* rows = (PyArrayObject*)PyArray_FROM_OTF((PyObject*)indices, NPY_INTP, NPY_ARRAY_IN_ARRAY);
  if (!rows) return PyErr_Clear(), false;
  bool within = true;
  for (npy_intp i = 0; i < PyArray_DIM(rows, 0); ++i) {
    const npy_intp row = *(npy_intp*)PyArray_GETPTR1(rows, i);
    within = within && row >= -PyArray_DIM(x, 0) && row < PyArray_DIM(x, 0);
  }
  if (within && type == NPY_FLOAT) add_each_row<float>(x, rows, y);
  if (within && type == NPY_DOUBLE) add_each_row<double>(x, rows, y);
  Py_DECREF(rows);
  return within;
}
