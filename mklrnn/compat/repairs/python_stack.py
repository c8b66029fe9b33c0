"""Repairs for what Python, setuptools, NumPy and SciPy have removed since Theano 1.0.5."""

import importlib
import importlib.util
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..importer import Repair


def _deferred(module: str, name: str) -> Callable[..., Any]:
    """Stand in for a function, and import its module at the first call."""

    def call(*args: Any) -> Any:
        return getattr(importlib.import_module(module), name)(*args)

    return call


NUMPY_ALIASES = Repair(
    "numpy-aliases",
    edits={
        "theano.scalar.basic": {
            "np.complex(": "builtin_complex(",
            "np.complex)": "builtin_complex)",
            "getattr(np, o_type.dtype)": "np.dtype(o_type.dtype).type",
        },
        "theano.scalar.sharedvar": {"getattr(np, dtype)": "np.dtype(dtype).type"},
        "theano.tensor.basic": {"np.complex(data)": "builtin_complex(data.item())"},
    },
    # Both modules define a `complex` of their own.
    names={"builtin_complex": complex},
)

# NumPy no longer reads a list of slices as a tuple, which `topk` needs, and pooling in Python.
LIST_INDEX = Repair(
    "list-index",
    edits={
        "theano.tensor.sort": {"axis=axis)[idx]": "axis=axis)[tuple(idx)]"},
        "theano.tensor.signal.pool": {
            "[[region_slices[i][r[i]] for i in xrange(nd)]]": (
                "[tuple(region_slices[i][r[i]] for i in xrange(nd))]"
            ),
            "gxk[region_slice]": "gxk[tuple(region_slice)]",
        },
    },
)

# NumPy's sum of no terms is a float. So the C code that writes to `x[()]` declared an array of 2.0 elements.
EMPTY_INDEX = Repair(
    "empty-index",
    edits={
        "theano.tensor.subtensor": {"np.sum([not isinstance(idx, slice)": "sum([not isinstance(idx, slice)"}
    },
)

DISTUTILS = Repair(
    "distutils",
    edits={
        "theano.configdefaults": {
            "import distutils.spawn": "import shutil",
            "distutils.spawn.find_executable": "shutil.which",
            "del distutils": "del shutil",
        },
        "theano.gof.cmodule": {
            "import distutils.sysconfig": "import sysconfig",
            "import numpy.distutils": "import numpy",
            "numpy.distutils.misc_util.get_numpy_include_dirs()": "[numpy.get_include()]",
            "distutils.sysconfig.get_python_inc()": "sysconfig.get_path('include')",
            "distutils.sysconfig.get_python_inc(plat_specific=True)": "sysconfig.get_path('platinclude')",
            "distutils.sysconfig.get_python_lib(plat_specific=1,": "sysconfig.get_path('stdlib',",
            "standard_lib=1)": ")",
            "distutils.sysconfig.": "sysconfig.",
        },
        "theano.tensor.blas": {
            "import numpy.distutils.__config__": "pass",
            "import numpy.distutils": "",
        },
    },
)

PKG_RESOURCES = Repair(
    "pkg-resources",
    edits={
        "theano.gpuarray.linalg": {"import pkg_resources": "", ", pkg_resources.DistributionNotFound": ""}
    },
)

IMP = Repair(
    "imp",
    edits={"theano.tests.breakpoint": {"import imp\n": "\n", "imp.find_module": "find_spec"}},
    names={"find_spec": importlib.util.find_spec},
)

# Users test their own Ops with unittest_tools, which should need neither nose nor parameterized.
NOSE = Repair(
    "nose",
    edits={
        "theano.tests.unittest_tools": {
            "from parameterized import": "if find_spec('parameterized'): from parameterized import",
            "from nose.tools import assert_raises": "",
            "class SkipTest(Exception):": "class SkipTest(unittest.SkipTest):",
        }
    },
    names={"assert_raises": unittest.TestCase().assertRaises, "find_spec": importlib.util.find_spec},
)

# Convolutions that run in Python call private functions of scipy.signal, which have moved.
SCIPY_SIGNAL = Repair(
    "scipy-signal",
    edits={
        "theano.tensor.nnet.conv": {
            "from scipy.signal.signaltools import _valfrommode, _bvalfromboundary": "pass",
            "from scipy.signal.sigtools import _convolve2d": "pass",
        },
        "theano.tensor.nnet.abstract_conv": {
            "from scipy.signal.signaltools import _valfrommode, _bvalfromboundary, convolve": "pass",
            "from scipy.signal.sigtools import _convolve2d": "pass",
        },
    },
    names={
        "_valfrommode": _deferred("scipy.signal._signaltools", "_valfrommode"),
        "_bvalfromboundary": _deferred("scipy.signal._signaltools", "_bvalfromboundary"),
        "_convolve2d": _deferred("scipy.signal._sigtools", "_convolve2d"),
        "convolve": _deferred("scipy.signal", "convolve"),
    },
)

# scipy.stats is half of Theano's import time, for one rare Op. SciPy loads it when it is first used.
SCIPY_STATS = Repair("scipy-stats", edits={"theano.scalar.basic_scipy": {"import scipy.stats": "pass"}})

# Importing mpi4py.MPI starts MPI, and fails where there is no runtime. Only Theano's two MPI Ops need it.
LAZY_MPI = Repair(
    "lazy-mpi",
    edits={
        "theano.tensor.io": {
            "from mpi4py import MPI": "import mpi4py",
            "comm = MPI.COMM_WORLD": "pass",
            "comm.I": "import_module('mpi4py.MPI').COMM_WORLD.I",
        }
    },
    names={"import_module": importlib.import_module},
)

# Extension modules need no libpython, and many builds of Python have only a static one that cannot be linked.
LIBPYTHON = Repair("libpython", edits={"theano.gof.cmodule": {"= [libname], [libdir]": "= [], [libdir]"}})

# Warnings about Theano's own code, which show under pytest and stop a program under `-W error`.
WARNINGS = Repair(
    "warnings",
    edits={
        "theano.gof.lazylinker_c": {"open(cfile).read()": "Path(cfile).read_text()"},
        "theano.gof.cmodule": {"numpy.ndarray size changed": "numpy.(ndarray|ufunc) size changed"},
        "theano.scan_module.scan_perform_ext": {"numpy.ndarray size": "numpy.(ndarray|ufunc) size"},
        "theano.scalar.basic": {
            "np.product(": "np.prod(",
            # It tries an integer in each type until one holds it.
            "theano._asarray(x, dtype=dtype)\n            if": (
                "theano._asarray(np.asarray(x), dtype=dtype)\n            if"
            ),
        },
    },
    names={"Path": Path},
)

PYTHON_STACK = (
    NUMPY_ALIASES,
    LIST_INDEX,
    EMPTY_INDEX,
    DISTUTILS,
    PKG_RESOURCES,
    IMP,
    NOSE,
    SCIPY_SIGNAL,
    SCIPY_STATS,
    LAZY_MPI,
    LIBPYTHON,
    WARNINGS,
)
