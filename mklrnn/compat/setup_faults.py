"""Repairs that answer each fault of the set-up with one message, which gives the remedy."""

import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from types import ModuleType

from .importer import Repair


def _check_numpy(_theano: ModuleType) -> None:
    import numpy

    if not numpy.__version__.startswith("1.26."):
        raise ImportError(
            f"Theano 1.0.5 with mklrnn needs NumPy 1.26, and this is NumPy {numpy.__version__}."
            " Run: python -m pip install 'numpy>=1.26,<2'"
        )


NUMPY_VERSION = Repair("numpy-version", before={"theano": _check_numpy})


def _check_compiler(configdefaults: ModuleType) -> None:
    compiler = configdefaults.config.cxx
    if not compiler:
        return
    if not shutil.which(compiler):
        raise ImportError(
            f"Theano's flag cxx names the compiler {compiler!r}, which was not found."
            " Correct it in THEANO_FLAGS or ~/.theanorc, or remove it to use g++."
        )
    include = sysconfig.get_path("include")
    if (
        not os.path.exists(os.path.join(include, "Python.h"))
        and "-I" not in configdefaults.config.gcc.cxxflags
    ):
        raise ImportError(
            f"Theano compiles against Python.h, which is not in {include}. Install Python's headers"
            f" (on Debian and Ubuntu: apt install python3.{sys.version_info.minor}-dev)."
        )


# Theano warns twice about a missing compiler, and once when it was turned off on purpose.
COMPILER = Repair(
    "compiler",
    edits={
        "theano.configdefaults": {
            'if not config.cxx:\n    warnings.warn("Dep': 'if False:\n    warnings.warn("Dep',
            "'degraded. To remove this warning,": (
                "'degraded. Install g++ (on Debian and Ubuntu: apt install g++). To go on without it,"
            ),
        }
    },
    after={"theano.configdefaults": _check_compiler},
)


def writable(prepare: Callable[[str], str]) -> Callable[[str], str]:
    """Wrap the function that creates Theano's compile folder, so that it proves the folder can be written."""

    def prepare_and_try(path: str) -> str:
        try:
            folder = prepare(path)
            tempfile.TemporaryFile(dir=folder).close()
        except (OSError, ValueError):
            raise ImportError(
                f"Theano cannot write to its compile cache, {path}. Make that folder writable, or choose"
                " another with THEANO_FLAGS=base_compiledir=FOLDER."
            ) from None
        return folder

    return prepare_and_try


WRITABLE_CACHE = Repair(
    "writable-cache",
    edits={"theano.configdefaults": {"filter=filter_compiledir": "filter=writable(filter_compiledir)"}},
    names={"writable": writable},
)

SETUP_FAULTS = (NUMPY_VERSION, COMPILER, WRITABLE_CACHE)
