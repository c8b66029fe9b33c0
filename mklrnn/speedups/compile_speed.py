"""Makes Theano's modules cheap to compile, without a change to their machine code.

Most of the time that the compiler spends on a module goes into the same few headers and into debugging
information. `MKLRNN_PRECOMPILED_HEADER=0` turns all of this off, and leaves Theano's own commands.
"""

import contextlib
import hashlib
import os
import shutil
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ..compat.fallbacks import first_error, report_fallback
from ..compat.importer import Repair

_FIRST_LINES = '#include <Python.h>\n#include <iostream>\n#include "theano_mod_helper.h"\n'
_TENSOR_LINES = "#include <math.h>\n#include <numpy/arrayobject.h>\n#include <numpy/arrayscalars.h>\n"
_HEADER = _FIRST_LINES + _TENSOR_LINES + "#include <vector>\n#include <algorithm>\n"

# The flags on which a precompiled header depends. The compiler checks other macros itself, and reads the
# header as text when one of them matters.
_HEADER_FLAGS = ("-O", "-f", "-m", "-g", "-std=", "-pthread", "-DNPY_NO_DEPRECATED_API")

# No temporary assembly file, and no garbage collection in the compiler below 512 MiB.
_QUICK_FLAGS = ["-pipe", "--param=ggc-min-heapsize=524288"]

_CPU_PROBE = """int main() {
    float offset = -1.3787706641, square = 25;
    return __builtin_fabs(offset + __builtin_sqrt(square) - 3.621229) > 0.01;
}
"""

_HEADER_FOLDER = "precompiled_headers"  # in the compile cache
_HEADER_LOCK = threading.Lock()  # several threads may be compiling


def enabled() -> bool:
    """Whether `MKLRNN_PRECOMPILED_HEADER` leaves these shortcuts on."""
    value = os.environ.get("MKLRNN_PRECOMPILED_HEADER") or "1"
    if value not in ("0", "1"):
        raise ValueError(f"MKLRNN_PRECOMPILED_HEADER is {value!r}; set it to 1 (the default) or 0")
    return value == "1"


def precompiled_header(compiler: str, flags: list[str]) -> Path | None:
    """Return the common header, compiled for these flags; None if that fails. Needs Theano's compile lock."""
    import numpy
    import theano

    command = [compiler, *(flag for flag in flags if flag.startswith(_HEADER_FLAGS))]
    command = ["-O3" if flag == "-O1" else flag for flag in command]  # one header serves both
    command += [f"-I{folder}" for folder in theano.gof.cmodule.std_include_dirs()]
    built_at = os.stat(shutil.which(compiler) or compiler).st_mtime
    key = hashlib.sha256(repr((_HEADER, command, built_at, sys.version, numpy.__version__)).encode())
    header = Path(theano.config.compiledir, _HEADER_FOLDER, f"{key.hexdigest()[:16]}.h")
    compiled = header.with_suffix(".h.gch")
    if header.exists() and compiled.exists():
        return header

    # The compiler of a killed process may still be writing, so each attempt has a name of its own.
    partial = header.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        header.parent.mkdir(exist_ok=True)
        for abandoned in header.parent.glob("*.partial"):
            abandoned.unlink(missing_ok=True)
        header.write_text(_HEADER)
        subprocess.run([*command, "-x", "c++-header", header, "-o", partial], capture_output=True, check=True)
        partial.replace(compiled)
    except (OSError, subprocess.CalledProcessError) as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        cause = error if isinstance(error, OSError) else first_error(error.stderr)
        report_fallback(
            "precompiled-header", f"cannot precompile Theano's headers ({cause}), so compiling is slower."
        )
        return None
    return header


def _uses_common_header(command: list[str]) -> bool:
    source = Path(command[command.index("-o") + 2]).read_text(errors="replace")
    includes = source.partition("////")[0]
    return includes.startswith(_FIRST_LINES) and _TENSOR_LINES in includes


def _quick_command(command: list[str]) -> list[str]:
    """Make a quick command of Theano's `compiler -shared -g FLAGS -o LIBRARY SOURCE LIBRARIES`."""
    compiler, shared, _debug, *rest = command
    flags = list(_QUICK_FLAGS)
    with _HEADER_LOCK:
        header = precompiled_header(compiler, rest) if _uses_common_header(command) else None
    if header:
        flags += ["-include", str(header)]
        if shutil.which("ld.gold"):
            flags.append("-fuse-ld=gold")
    return [compiler, shared, *flags, *rest]


def _compile_quickly(cmodule: ModuleType) -> None:
    enabled()  # a bad value is reported now, not in the middle of an optimization
    run: Callable[[list[str]], Any] = cmodule.run_compiler

    def run_compiler(command: list[str]) -> Any:
        if not enabled():
            return run(command)
        output, quick_errors, status = run(_quick_command(command))
        if status == 0:
            return output, quick_errors, status
        # What the shortcuts break still compiles, and a real error is reported for Theano's own command.
        output, errors, status = run(command)
        if status == 0:
            headers = os.path.join(cmodule.config.compiledir, _HEADER_FOLDER)
            report_fallback(
                "quick-command",
                f"a module compiled only with Theano's own, slower command ({first_error(quick_errors)})."
                f" Delete {headers}, or set MKLRNN_PRECOMPILED_HEADER=0.",
            )
        return output, errors, status

    vars(cmodule)["run_compiler"] = run_compiler


def _probe_quickly(cmodule: ModuleType) -> None:
    """Every process compiles and runs a program to try the CPU's flags; it needs no header."""

    def try_march_flag(flags: list[str]) -> Any:
        folders = [f"-L{folder}" for folder in cmodule.std_lib_dirs()]
        return cmodule.GCC_compiler.try_compile_tmp(_CPU_PROBE, "try_march_", flags + folders, try_run=True)

    vars(cmodule)["try_march_flag"] = try_march_flag


def _speed_up(cmodule: ModuleType) -> None:
    _compile_quickly(cmodule)
    _probe_quickly(cmodule)


COMPILE_SPEED = Repair("compile-speed", after={"theano.gof.cmodule": _speed_up})
