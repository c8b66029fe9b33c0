"""The LAPACK and BLAS that SciPy has loaded, for kernels to call."""

from __future__ import annotations

import ctypes

from scipy.linalg import cython_blas, cython_lapack

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def lapack_address(routine: str, dtype: str) -> int:
    """As "potrf" and "float64" for dpotrf."""
    name = {"float32": "s", "float64": "d"}[dtype] + routine
    capsule = cython_lapack.__pyx_capi__.get(name) or cython_blas.__pyx_capi__[name]
    return int(_pointer_of(capsule, _name_of(capsule)))
