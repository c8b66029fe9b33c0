"""Repairs that send Theano's products through NumPy's OpenBLAS, unless the user sets `blas.ldflags`."""

import ctypes
import functools
import itertools
import zlib
from pathlib import Path

from ..importer import repair

# Theano looks for a BLAS in numpy.distutils, which no longer describes one.
edits = repair("blas-default")
edits["theano.configdefaults"] = {"StrParam(default_blas_ldflags)": "StrParam('')"}


@functools.cache
def numpy_blas_code() -> str:
    """The C++ that forwards to NumPy's OpenBLAS; empty for a NumPy that was built with another BLAS."""
    from numpy.core import _multiarray_umath  # type: ignore[attr-defined]

    if not hasattr(ctypes.CDLL(_multiarray_umath.__file__), "sgemm_64_"):
        return ""
    return Path(__file__).with_name("numpy_blas.h").read_text()


def numpy_blas_version() -> int:
    """A number for the cache keys of Ops that include that code."""
    return zlib.crc32(numpy_blas_code().encode())


# With no flags, Theano's C code emulates gemm with NumPy's iterators, at 1.3 to 10 times the cost.
edits = repair("gemm", numpy_blas_code=numpy_blas_code, numpy_blas_version=numpy_blas_version)
edits["theano.tensor.blas_headers"] = {
    "blas_code += dblas_code": "blas_code = numpy_blas_code() or blas_code + dblas_code",
    "version = (9,)": "version = (9, numpy_blas_version())",
    # Theano's warning of that stays, where it is true.
    "_logger.warning('Using NumPy C": "numpy_blas_code() or _logger.warning('Using NumPy C",
}

# For `vector.dot(matrix)`, SciPy's gemv copies the matrix at every call. NumPy's dot takes either layout.
edits = repair("gemv")
edits["theano.tensor.blas"] = {"if (have_fblas and y.shape": "if (False and y.shape"}

# NumPy now gives an empty array strides of 0, which Gemm and BatchedDot refuse. They copy any other array
# that has such a stride, so 0 means empty, and then any layout will do.
edits = repair("empty-products")
edits["theano.tensor.blas"] = {
    "return (13, blas_header_version())": "return (14, blas_header_version())",
    "return (4, blas_header_version())": "return (5, blas_header_version())",
    **{
        f"|= ((S{array}[{axis}] ==": f"|= ((!S{array}[{axis}] || S{array}[{axis}] =="
        for array, axis in itertools.product("xyz", (1, 2))
    },
    **{
        f"> 1) ? S{array}[{axis}]": f"> 1 && S{array}[{axis}]) ? S{array}[{axis}]"
        for array, axis in itertools.product("xyz", (0, 1, 2))
    },
}
