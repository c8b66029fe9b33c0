"""Repairs for what Python, setuptools, NumPy and SciPy have removed since Theano 1.0.5."""

from .importer import Repair

NUMPY_ALIASES = Repair(
    "numpy-aliases",
    edits={
        "theano.scalar.basic": {
            "np.complex(": "builtin_complex(",
            "np.complex)": "builtin_complex)",
            "getattr(np, o_type.dtype)": "np.dtype(o_type.dtype).type",
        },
        "theano.tensor.basic": {"np.complex(data)": "builtin_complex(data.item())"},
    },
    # Both modules define a `complex` of their own.
    names={"builtin_complex": complex},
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

# Theano looks for a BLAS in numpy.distutils. With no flags, its products go through NumPy's own OpenBLAS.
BLAS_DEFAULT = Repair(
    "blas-default",
    edits={
        "theano.configdefaults": {"StrParam(default_blas_ldflags)": "StrParam('')"},
        "theano.tensor.blas_headers": {"_logger.warning('Using NumPy C-API": "_logger.info('Using NumPy C-API"},
    },
)

PKG_RESOURCES = Repair(
    "pkg-resources",
    edits={"theano.gpuarray.linalg": {"import pkg_resources": "", ", pkg_resources.DistributionNotFound": ""}},
)

PYTHON_STACK = (NUMPY_ALIASES, DISTUTILS, BLAS_DEFAULT, PKG_RESOURCES)
