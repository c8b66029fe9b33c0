"""The libraries that a call needs: the time loop, an engine for its dtype, and its cell's kernels."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from ..lower import abi, codegen
from . import machine
from .toolchain import Library, SetupError

ENGINES = ("mkl", "simd")
LOOP = Library("loop", '#include "loop/run.cpp"\n' + abi.assertions(), hand_optimised=True)


@dataclass(frozen=True)
class Mkl:
    library: Path
    include: Path
    version: str


@functools.cache
def find_mkl() -> Mkl | None:
    """The MKL of the `mkl` and `mkl-include` packages, if both are installed: by conda, or else by pip."""
    prefix = Path(sys.prefix)
    for record in prefix.glob("conda-meta/mkl-include-[0-9]*.json"):
        for path in prefix.glob("lib/libmkl_rt.so.*"):
            return Mkl(path, prefix / "include", record.name.split("-")[2])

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
            "MKLRNN_ENGINE is mkl, but MKL is not installed. Install mkl and mkl-include with pip or conda "
            "(x86-64 only), or set MKLRNN_ENGINE to auto or simd."
        )
    return mkl


def real_flag(dtype: str) -> str:
    return "-DMKLRNN_REAL=" + {"float32": "float", "float64": "double"}[dtype]


def engine_library(
    engine: str, dtype: str, number_format: str | None = None, frozen: bool = False
) -> Library:
    """One of `ENGINES`, whose products are in `number_format`. A `frozen` one keeps its packed matrices."""
    name = "-".join(filter(None, ["frozen" * frozen, engine, number_format or dtype]))
    own = "mkl_formats.h" if engine == "mkl" and number_format else f"{engine}_engine.h"
    files = f"{number_format or 'plain'}.h", own, "frozen.cpp" if frozen else "engine.cpp"
    source = "".join(f'#include "engines/{file}"\n' for file in files)
    flags = real_flag(dtype), f"-DMKLRNN_FORMAT={(number_format or 'plain').title()}"
    if engine != "mkl":
        return Library(name, source, flags, hand_optimised=not (number_format or frozen))
    mkl = require_mkl()
    folder = str(mkl.library.parent)
    link = (f"-L{folder}", f"-l:{mkl.library.name}", "-Xlinker", "-rpath", "-Xlinker", folder)
    return Library(name, source, (*flags, f"-I{mkl.include}", *link), mkl.version)


def cell_library(kernels: Sequence[codegen.KernelSource], dtype: str) -> Library:
    return Library("cell", codegen.source(kernels), (real_flag(dtype), "-fwrapv"), interleaved=True)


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


def load_engine(path: Path, asked_for: bool = True) -> ctypes.CDLL:
    """An engine's library. Unless it was `asked_for`, it brings no OpenMP runtime into the process."""
    is_new = not asked_for and not machine.has_loaded_mkl()
    library = load(path)
    if hasattr(library, "mklrnn_use_sequential_mkl") and (is_new or not _prepare_mkl_threads()):
        library.mklrnn_use_sequential_mkl()
    return library


def engine_address(path: Path, asked_for: bool = True) -> int:
    """The engine in the library at `path`."""
    library = load_engine(path, asked_for)
    library.mklrnn_engine.restype = ctypes.c_void_p
    return int(library.mklrnn_engine())


def _prepare_mkl_threads() -> bool:
    """Whether MKL can load its threading layer. It ends the process if it tries and fails.

    We run it on one thread whatever the layer. But a process has one layer, and others may want threads.
    """
    folder, layer = require_mkl().library.parent, os.environ.get("MKL_THREADING_LAYER", "").upper()
    if layer == "TBB":
        _load_tbb(folder)
    if layer:
        return True
    # The default layer takes Intel's OpenMP, which refuses to start beside another copy, or beside LLVM's.
    intel = folder / "libiomp5.so"
    rivals = [path for path in machine.openmp_runtimes() if not path.name.startswith("libgomp")]
    return all(path == intel for path in rivals) and intel.exists()


@functools.cache
def _load_tbb(folder: Path) -> ctypes.CDLL:
    """MKL looks for it only where the system keeps libraries, and pip puts it beside MKL."""
    for name in ("libtbb.so.12", str(folder / "libtbb.so.12")):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    raise SetupError(
        "MKL_THREADING_LAYER is TBB, but libtbb.so.12 is not installed. Run `pip install tbb`, or unset it."
    )
