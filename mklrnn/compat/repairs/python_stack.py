"""Repairs for what Python, setuptools, NumPy and SciPy have removed since Theano 1.0.5."""

import importlib
import importlib.util
import pkgutil
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..importer import repair


def _deferred(path: str) -> Callable[..., Any]:
    """Stand in for a function, and import its module at the first call."""
    return lambda *args: pkgutil.resolve_name(path)(*args)


# These modules define a `complex` of their own.
edits = repair("numpy-aliases", builtin_complex=complex)
edits["theano.scalar.basic"] = {
    "np.complex(": "builtin_complex(",
    "np.complex)": "builtin_complex)",
    "getattr(np, o_type.dtype)": "np.dtype(o_type.dtype).type",
}
edits["theano.scalar.sharedvar"] = {"getattr(np, dtype)": "np.dtype(dtype).type"}
edits["theano.tensor.basic"] = {"np.complex(data)": "builtin_complex(data.item())"}

# NumPy no longer reads a list of slices as a tuple, which `topk` needs, and pooling in Python.
edits = repair("list-index")
edits["theano.tensor.sort"] = {"axis=axis)[idx]": "axis=axis)[tuple(idx)]"}
edits["theano.tensor.signal.pool"] = {
    "[[region_slices[i][r[i]] for i in xrange(nd)]]": "[tuple(region_slices[i][r[i]] for i in xrange(nd))]",
    "gxk[region_slice]": "gxk[tuple(region_slice)]",
}

# NumPy's sum of no terms is a float. So the C code that writes to `x[()]` declared an array of 2.0 elements.
edits = repair("empty-index")
edits["theano.tensor.subtensor"] = {"np.sum([not isinstance(idx, slice)": "sum([not isinstance(idx, slice)"}

edits = repair("distutils")
edits["theano.configdefaults"] = {
    "import distutils.spawn": "import shutil",
    "distutils.spawn.find_executable": "shutil.which",
    "del distutils": "del shutil",
}
edits["theano.gof.cmodule"] = {
    "import distutils.sysconfig": "import sysconfig",
    "import numpy.distutils": "import numpy",
    "numpy.distutils.misc_util.get_numpy_include_dirs()": "[numpy.get_include()]",
    "distutils.sysconfig.get_python_inc()": "sysconfig.get_path('include')",
    "distutils.sysconfig.get_python_inc(plat_specific=True)": "sysconfig.get_path('platinclude')",
    "distutils.sysconfig.get_python_lib(plat_specific=1,": "sysconfig.get_path('stdlib',",
    "standard_lib=1)": ")",
    "distutils.sysconfig.": "sysconfig.",
}
edits["theano.tensor.blas"] = {
    "import numpy.distutils.__config__": "pass",
    "import numpy.distutils": "",
}

edits = repair("pkg-resources")
edits["theano.gpuarray.linalg"] = {"import pkg_resources": "", ", pkg_resources.DistributionNotFound": ""}

edits = repair("imp", find_spec=importlib.util.find_spec)
edits["theano.tests.breakpoint"] = {"import imp\n": "\n", "imp.find_module": "find_spec"}

# Users test their own Ops with unittest_tools, which should need neither nose nor parameterized.
edits = repair("nose", assert_raises=unittest.TestCase().assertRaises, find_spec=importlib.util.find_spec)
edits["theano.tests.unittest_tools"] = {
    "from parameterized import": "if find_spec('parameterized'): from parameterized import",
    "from nose.tools import assert_raises": "",
    "class SkipTest(Exception):": "class SkipTest(unittest.SkipTest):",
}

# Convolutions that run in Python call private functions of scipy.signal, which have moved.
edits = repair(
    "scipy-signal",
    _valfrommode=_deferred("scipy.signal._signaltools:_valfrommode"),
    _bvalfromboundary=_deferred("scipy.signal._signaltools:_bvalfromboundary"),
    _convolve2d=_deferred("scipy.signal._sigtools:_convolve2d"),
    convolve=_deferred("scipy.signal:convolve"),
)
edits["theano.tensor.nnet.conv"] = {
    "from scipy.signal.signaltools import _valfrommode, _bvalfromboundary": "pass",
    "from scipy.signal.sigtools import _convolve2d": "pass",
}
edits["theano.tensor.nnet.abstract_conv"] = {
    "from scipy.signal.signaltools import _valfrommode, _bvalfromboundary, convolve": "pass",
    "from scipy.signal.sigtools import _convolve2d": "pass",
}

# scipy.stats is half of Theano's import time, for one rare Op. SciPy loads it when it is first used.
edits = repair("scipy-stats")
edits["theano.scalar.basic_scipy"] = {"import scipy.stats": "pass"}

# Importing mpi4py.MPI starts MPI, and fails where there is no runtime. Only Theano's two MPI Ops need it.
edits = repair("lazy-mpi", import_module=importlib.import_module)
edits["theano.tensor.io"] = {
    "from mpi4py import MPI": "import mpi4py",
    "comm = MPI.COMM_WORLD": "pass",
    "comm.I": "import_module('mpi4py.MPI').COMM_WORLD.I",
}

# Extension modules need no libpython, and many builds of Python have only a static one that cannot be linked.
edits = repair("libpython")
edits["theano.gof.cmodule"] = {"= [libname], [libdir]": "= [], [libdir]"}

# Warnings about Theano's own code, which show under pytest and stop a program under `-W error`.
edits = repair("warnings", Path=Path)
edits["theano.gof.lazylinker_c"] = {"open(cfile).read()": "Path(cfile).read_text()"}
edits["theano.gof.cmodule"] = {"numpy.ndarray size changed": "numpy.(ndarray|ufunc) size changed"}
edits["theano.scan_module.scan_perform_ext"] = {"numpy.ndarray size": "numpy.(ndarray|ufunc) size"}
edits["theano.scalar.basic"] = {
    "np.product(": "np.prod(",
    # It tries an integer in each type until one holds it.
    "theano._asarray(x, dtype=dtype)\n            if": (
        "theano._asarray(np.asarray(x), dtype=dtype)\n            if"
    ),
}
