// L'Ecuyer and Touzin's generator MRG31k3p, for many streams side by side.
#include <vector>

// `states` has six numbers for each stream. Within each step, sample i comes from stream i mod `streams`.
template <typename Real>
static void mklrnn_draw(npy_int32* states, npy_intp streams, Real* samples, npy_intp steps, npy_intp count) {
  const npy_uint64 kFirst = 2147483647, kSecond = 2147462579;  // 2^31 - 1 and 2^31 - 21069
  const Real scale = sizeof(Real) == 4 ? Real(4.6566126e-10f) : Real(1) / 2147483648.0;
  const npy_intp used = streams < count ? streams : count;
  std::vector<npy_uint32> columns(6 * used);
  for (npy_intp i = 0; i < 6 * used; ++i) columns[i % 6 * used + i / 6] = states[i];
  npy_uint32* __restrict a0 = columns.data(), * __restrict a1 = a0 + used, * __restrict a2 = a1 + used;
  npy_uint32* __restrict b0 = a2 + used, * __restrict b1 = b0 + used, * __restrict b2 = b1 + used;
  for (npy_intp step = 0; step < steps; ++step)
    for (npy_intp first = 0; first < count; first += used) {
      const npy_intp live = count - first < used ? count - first : used;
      Real* __restrict out = samples + step * count + first;
#pragma GCC ivdep
      for (npy_intp i = 0; i < live; ++i) {
        npy_uint64 a = (npy_uint64(a1[i]) << 22) + (npy_uint64(a2[i]) << 7) + a2[i];
        npy_uint64 b = ((npy_uint64(b0[i]) + b2[i]) << 15) + b2[i];
        a = (a & kFirst) + (a >> 31);
        b = (b & kFirst) + (b >> 31) * (kFirst + 1 - kSecond);
        b = (b & kFirst) + (b >> 31) * (kFirst + 1 - kSecond);
        const npy_int32 x = a >= kFirst ? a - kFirst : a, y = b >= kSecond ? b - kSecond : b;
        a2[i] = a1[i];
        a1[i] = a0[i];
        a0[i] = x;
        b2[i] = b1[i];
        b1[i] = b0[i];
        b0[i] = y;
        out[i] = Real(x > y ? x - y : x - y + npy_int32(kFirst)) * scale;
      }
    }
  for (npy_intp i = 0; i < 6 * used; ++i) states[i] = columns[i % 6 * used + i / 6];
}

// False, with an exception set, on a fault.
template <typename Real>
static bool mklrnn_draw_ahead(PyArrayObject* state, PyArrayObject* sizes, int rank, int type,
                              PyArrayObject** last, PyArrayObject** samples) {
  if (PyArray_DIM(sizes, 0) != rank || !PyArray_DIM(state, 0) || PyArray_DIM(state, 1) != 6) {
    PyErr_SetString(PyExc_ValueError,
                    "a generator needs six numbers for each stream, and a size for each axis");
    return false;
  }
  npy_intp shape[NPY_MAXDIMS];
  for (int axis = 0; axis < rank; ++axis) shape[axis] = *(npy_int64*)PyArray_GETPTR1(sizes, axis);
  Py_XSETREF(*samples, (PyArrayObject*)PyArray_SimpleNew(rank, shape, type));
  if (!*samples) return false;
  Py_XSETREF(*last, (PyArrayObject*)PyArray_NewCopy(state, NPY_CORDER));
  if (!*last) return false;
  if (const npy_intp total = PyArray_SIZE(*samples))
    mklrnn_draw((npy_int32*)PyArray_DATA(*last), PyArray_DIM(state, 0), (Real*)PyArray_DATA(*samples),
                shape[0], total / shape[0]);
  return true;
}
