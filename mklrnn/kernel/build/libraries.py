"""The libraries that a call needs: the time loop, an engine for its dtype, and its cell's kernels."""

from __future__ import annotations

import ctypes
import functools
import os
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from ..lower import codegen
from ..lower.stages import Program
from .toolchain import Library, SetupError

ENGINES = ("mkl", "simd")
LOOP = Library("loop", '#include "loop/run.cpp"\n')


@dataclass(frozen=True)
class Mkl:
    library: Path
    include: Path
    version: str


@functools.cache
def find_mkl() -> Mkl | None:
    """The MKL of the `mkl` and `mkl-include` packages, if both are installed."""

    def find(package: str, pattern: str) -> Path | None:
        paths = (file.locate() for file in metadata.files(package) or () if re.fullmatch(pattern, file.name))
        return next((Path(str(path)).resolve() for path in paths if os.path.exists(str(path))), None)

    try:
        library, header = find("mkl", r"libmkl_rt\.so\.\d+"), find("mkl-include", r"mkl_cblas\.h")
    except metadata.PackageNotFoundError:
        return None
    return Mkl(library, header.parent, metadata.version("mkl")) if library and header else None


def require_mkl() -> Mkl:
    mkl = find_mkl()
    if mkl is None:
        raise SetupError(
            "MKLRNN_ENGINE is mkl, but MKL is not installed. Run `pip install mkl mkl-include` "
            "(x86-64 only), or set MKLRNN_ENGINE to auto or simd."
        )
    return mkl


def _real(dtype: str) -> str:
    return "-DMKLRNN_REAL=" + {"float32": "float", "float64": "double"}[dtype]


def engine_library(engine: str, dtype: str) -> Library:
    name, source = f"{engine}-{dtype}", f'#include "engines/{engine}_engine.cpp"\n'
    if engine == "simd":
        return Library(name, source, (_real(dtype),))
    mkl = require_mkl()
    folder = str(mkl.library.parent)
    link = (f"-L{folder}", f"-l:{mkl.library.name}", "-Xlinker", "-rpath", "-Xlinker", folder)
    return Library(name, source, (_real(dtype), f"-I{mkl.include}", *link), mkl.version)


def cell_library(program: Program, dtype: str) -> Library:
    return Library("cell", codegen.source(program.kernels), (_real(dtype),))


@functools.cache
def load(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise SetupError(
            f"mklrnn cannot load a library that it compiled ({error}). Delete {path}."
        ) from error


def address_of(path: Path, function: str) -> int:
    return ctypes.cast(load(path)[function], ctypes.c_void_p).value or 0


def engine_address(path: Path, sequential_mkl: bool) -> int:
    """The engine in the library at `path`. `sequential_mkl`: nothing else wants MKL's threads."""
    library = load(path)
    if sequential_mkl:
        library.mklrnn_use_sequential_mkl()
    library.mklrnn_engine.restype = ctypes.c_void_p
    return int(library.mklrnn_engine())
