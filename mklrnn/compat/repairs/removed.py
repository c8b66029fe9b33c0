"""Repairs for the modules, names, arguments and flags that Theano 0.6 to 0.9 had, and 1.0.5 lacks."""

import functools
import importlib.util
import os
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..importer import after, repair

# Each module, and its file in theano_modules/.
_MODULES = {
    "theano.compat.python2x": "backports",
    "theano.gof.python25": "backports",
    "theano.compat.six": "bundled_six",
    "theano.compat.six.moves": "bundled_six",
    "theano.compile.profilemode": "profilemode",
    "theano.sandbox.scan": "buffered_scan",
    "theano.tensor.signal.downsample": "downsample",
    "theano.sandbox.cuda": "cuda",
    **{f"theano.sandbox.cuda.{name}": "cuda" for name in "basic_ops blas dnn rng_curand type var".split()},
    **{f"theano.tensor.nnet.{name}": "cuda" for name in ("Conv3D", "ConvGrad3D", "ConvTransp3D")},
}


class _ModuleFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _MODULES:
            if name.startswith("theano.sandbox.cuda."):
                raise ModuleNotFoundError(f"{name} runs only on a GPU, and there is none")
            return None
        file = os.path.join(os.path.dirname(__file__), "theano_modules", f"{_MODULES[name]}.py")
        return importlib.util.spec_from_file_location(name, file, submodule_search_locations=[])


@after("theano")
def _serve_modules(_theano: ModuleType) -> None:
    """The finder goes first, since Theano still has a `sandbox.cuda`, which only raises."""
    sys.meta_path.insert(0, _ModuleFinder())


_PROFILE_MODE = {"ProfileMode": "theano.compile.profilemode:ProfileMode"}
_UPDATES = {"Updates": "theano.updates:OrderedUpdates"}
_CONV3D = ("conv3D", "convGrad3D", "convTransp3D", "Conv3D", "ConvGrad3D", "ConvTransp3D")
_LINEAR_ALGEBRA = {
    "kron": "theano.tensor.slinalg:kron",
    **{
        name: f"theano.tensor.nlinalg:{name}"
        for name in ("alloc_diag", "diag", "eig", "eigh", "matrix_dot", "pinv")
    },
}

# For each module, the names that it has lost, and where they are now.
_NAMES = {
    "theano": _PROFILE_MODE | _UPDATES,
    "theano.compile": _PROFILE_MODE,
    "theano.updates": _UPDATES,
    "theano.gof": {"OrderedDict": "collections:OrderedDict"},
    "theano.compat": {
        name: f"theano.compat.python2x:{name}"
        for name in ("all", "any", "combinations", "defaultdict", "deque", "maxsize", "partial", "product")
    },
    "theano.sandbox": {"cuda": "theano.sandbox.cuda:"},
    "theano.sandbox.linalg": _LINEAR_ALGEBRA,
    "theano.sandbox.linalg.ops": _LINEAR_ALGEBRA,
    "theano.tensor": {"shared": "theano:shared", "autocast_float_as": "theano.scalar:autocast_float_as"},
    "theano.tensor.nnet": {name: f"theano.sandbox.cuda:{name}" for name in _CONV3D},
}


def _moved(module: str, name: str) -> Any:
    if name not in _NAMES[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return pkgutil.resolve_name(_NAMES[module][name])


@after(*_NAMES)
def _forward_names(module: ModuleType) -> None:
    vars(module)["__getattr__"] = functools.partial(_moved, module.__name__)


edits = repair("removed-arguments")
edits["theano.tensor.var"] = {
    "flatten(self, ndim=1):\n        return theano.tensor.basic.flatten(self, ndim)": (
        "flatten(self, ndim=1, outdim=None):\n"
        "        return theano.tensor.basic.flatten(self, ndim if outdim is None else outdim)"
    )
}
edits["theano.tensor.basic"] = {
    "def reshape(x, newshape, ndim=None):": "def reshape(x, newshape, ndim=None, name=None):",
    "def batched_dot(a, b):": "def batched_dot(a=None, b=None, x=None, y=None):",
    "a, b = as_tensor_variable(a), as_tensor_variable(b)\n\n    if a.ndim == 0:\n        raise": (
        "a, b = as_tensor_variable(x if a is None else a), as_tensor_variable(y if b is None else b)"
        "\n\n    if a.ndim == 0:\n        raise"
    ),
}
edits["theano.sandbox.rng_mrg"] = {"(self, seed=12345):": "(self, seed=12345, use_cuda=None):"}

# Each flag and its default. They can be read and set, and change nothing.
_FLAGS = {
    "cmodule.mac_framework_link": False,
    "cublas.lib": "cublas",
    "cuda.enabled": False,
    "cuda.nvccflags": "",
    "enable_initial_driver_test": True,
    "experimental.mrg": False,
    "gpuarray.init_device": "",
    "home": "",
    "lib.cnmem": 0.0,
    "nvcc.compiler_bindir": "",
    "nvcc.cudafe": "always",
    "nvcc.fastmath": False,
    "nvcc.flags": "",
    "pycuda.init": False,
}


def add_removed_flags() -> None:
    parser = sys.modules["theano.configparser"]
    kinds = {bool: parser.BoolParam, float: parser.FloatParam, str: parser.StrParam}
    for name, default in _FLAGS.items():
        parser.AddConfigVar(name, "No longer has any effect.", kinds[type(default)](default), in_c_key=False)


edits = repair(
    "removed-flags", add_removed_flags=add_removed_flags, old_modes=("ProfileMode", "PROFILE_MODE")
)
edits["theano.configdefaults"] = {
    "# Check if there are remaining flags": "add_removed_flags()  #",
    "def filter_mode(val):\n    if val in": (
        "def filter_mode(val):\n    if (val := 'Mode' if val in old_modes else val) in"
    ),
}
