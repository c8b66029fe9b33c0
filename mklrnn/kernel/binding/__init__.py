"""The Python extension through which every cell and routine is called. It owns the threads and the memory."""

import functools
import importlib.util
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..build import machine
from ..build.toolchain import Library, source_version

_FOLDER = Path(__file__).parent

LIBRARY = Library(
    "binding",
    '#include "module.cpp"\n',
    ("-O1", *(f"-I{folder}" for folder in (_FOLDER, sysconfig.get_path("include"), np.get_include()))),
    f"{sys.version} {np.__version__} {source_version(_FOLDER)}",
)


class RoutineSetup(NamedTuple):
    """What routines.h needs to know of a node. `stock_thunk` takes the calls that the routine declines."""

    address: int
    options: bytes  # a struct of outside/runtime/options.h
    threads: int
    find_engine: Callable[[bool], int]
    stock_thunk: Callable[[], None]


def load(path: Path) -> ModuleType:
    """The extension that `LIBRARY` was compiled to."""
    module = _import(path)
    if machine.openmp_may_pin():
        module.use_cpus(*machine.allowed_cpus())
    return module


@functools.cache
def _import(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("mklrnn_binding", path)
    assert spec is not None
    return importlib.util.module_from_spec(spec)
