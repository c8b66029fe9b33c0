"""Repairs that answer each fault of the set-up with one message, which gives the remedy."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..fallbacks import first_error
from ..importer import after, around, before, repair
from ..releases import numpy_fault
from .compile_cache import is_writable
from .no_compiler import adopted


@before("theano")
def _check_numpy(_theano: ModuleType) -> None:
    if fault := numpy_fault():
        raise ImportError(fault)


@after("theano.configdefaults")
def _check_compiler(configdefaults: ModuleType) -> None:
    compiler, flags = configdefaults.config.cxx, configdefaults.config.gcc.cxxflags
    if not compiler or adopted():
        return
    if not shutil.which(compiler):
        raise ImportError(
            f"Theano's flag cxx names the compiler {compiler!r}, which was not found."
            " Correct it in THEANO_FLAGS or ~/.theanorc, or remove it to use g++."
        )
    include = sysconfig.get_path("include")
    if not os.path.exists(os.path.join(include, "Python.h")) and "-I" not in flags:
        raise ImportError(
            f"Theano compiles against Python.h, which is not in {include}. Install Python's headers"
            f" (on Debian and Ubuntu: apt install python3.{sys.version_info.minor}-dev)."
        )
    if targets := [flag for flag in flags.split() if flag.startswith(("-march=", "-mcpu=", "-mtune="))]:
        result = subprocess.run([compiler, *targets, "-E", "-x", "c++", os.devnull], capture_output=True)
        if result.returncode:
            raise ImportError(
                f"Theano's flag gcc.cxxflags names a processor that {compiler} does not know"
                f" ({first_error(result.stderr)}). Name an older one or a level such as x86-64-v3, or"
                " install a newer compiler."
            )


# Theano warns twice about a missing compiler, and once when it was turned off on purpose.
edits = repair("compiler")
edits["theano.configdefaults"] = {
    'if not config.cxx:\n    warnings.warn("Dep': 'if False:\n    warnings.warn("Dep',
    "'degraded. To remove this warning,": (
        "'degraded. Install g++ (on Debian and Ubuntu: apt install g++). To go on without it,"
    ),
}


def if_possible(prepare: Callable[[str], str]) -> Callable[[str], str]:
    """Wrap the function that creates Theano's compile folder. A process that compiles nothing needs none."""

    def try_to_prepare(path: str) -> str:
        folder = os.path.realpath(os.path.expanduser(path))
        if sys.modules["theano.configdefaults"].config.cxx or not os.path.isdir(folder):
            with contextlib.suppress(OSError, ValueError):
                prepare(path)
        return folder

    return try_to_prepare


@after("theano.configdefaults")
def _check_cache(configdefaults: ModuleType) -> None:
    config = configdefaults.config
    if config.cxx and not adopted() and not is_writable(config.compiledir):
        raise ImportError(
            f"Theano cannot write to its compile cache, {config.compiledir}. Make that folder writable, or"
            " choose another with THEANO_FLAGS=base_compiledir=FOLDER."
        )


edits = repair("writable-cache", if_possible=if_possible)
edits["theano.configdefaults"] = {"filter=filter_compiledir": "filter=if_possible(filter_compiledir)"}


def blas_fault() -> str | None:
    """What is wrong with the library that `blas.ldflags` names, with the remedy; None if it loads."""
    import theano
    from theano.tensor.blas import ldflags

    if adopted() or not (theano.config.blas.ldflags and shutil.which(theano.config.cxx)):
        return None
    flags = [*ldflags(libs=False, flags=True), *(f"-L{folder}" for folder in ldflags(False, libs_dir=True))]
    flags += [f"-l{name}" for name in ldflags()]
    with tempfile.TemporaryDirectory(dir=theano.config.compiledir, prefix="blas-") as folder:
        library = os.path.join(folder, "probe.so")
        command = [theano.config.cxx, "-shared", "-fPIC", "-o", library, "-x", "c++", "-", *flags]
        source = 'extern "C" void sgemm_(); void product() { sgemm_(); }'
        linked = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
        cause = linked.stderr.strip().partition("\n")[0]
        if not linked.returncode:
            try:
                ctypes.CDLL(library)
                return None
            except OSError as error:
                cause = str(error).removeprefix(f"{library}: ")
    return (
        f"Theano's flag blas.ldflags is {theano.config.blas.ldflags!r}, which gives no BLAS ({cause})."
        " Remove it from THEANO_FLAGS and ~/.theanorc to use NumPy's, or install that library."
    )


class _NoBlas(ImportError):
    """Raised some twenty calls deep in Theano, none of which concerns the user."""


@around("theano.gof.cmodule", "run_compiler")
def _explain_failed_link(run: Callable[[list[str]], Any], command: list[str]) -> Any:
    output, errors, status = run(command)
    names_blas = not set(command).isdisjoint(sys.modules["theano.configdefaults"].config.blas.ldflags.split())
    if status and names_blas and (fault := blas_fault()):
        raise _NoBlas(fault)
    return output, errors, status


@around("theano.gof.cmodule", "dlimport")
def _explain_failed_import(load: Callable[[str], ModuleType], path: str) -> ModuleType:
    try:
        return load(path)
    except ImportError:
        if not (fault := blas_fault()):
            raise
    raise _NoBlas(fault)


@around("theano.compile.function_module", "orig_function")
def _shorten_traceback(stock: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return stock(*arguments, **keywords)
    except _NoBlas as error:
        raise ImportError(error.msg) from None


# A .theanorc often outlives the library that it names. A program that needs no product never meets the fault.
edits = repair("missing-blas")
edits["theano.tensor.blas"] = {
    "for d in dirs:": "for d in (dirs := [d for d in dirs if os.path.isdir(d.strip('\"'))]):"
}
edits["theano.gof.cmodule"] = {
    "print_command_line_error()\n            raise": (
        "isinstance(sys.exc_info()[1], ImportError) or print_command_line_error()\n            raise"
    )
}
