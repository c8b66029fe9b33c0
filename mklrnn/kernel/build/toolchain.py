"""Compiles shared libraries into a cache folder.

A library's file name is a hash of all that went into it, and the file appears by an atomic rename. So there
are no locks, and neither a second process nor a killed one can leave anything that a later run misreads.
"""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ...parallel import side_by_side

RUNTIME = Path(__file__).parents[1] / "runtime"

_NATIVE = "-mcpu=native" if platform.machine() == "aarch64" else "-march=native"
# The activations rely on exact IEEE rounding, and callers on NaN staying NaN.
_AFTER_USER_FLAGS = ("-std=c++17", "-fno-fast-math", "-fno-math-errno", "-ffp-contract=fast", "-Wno-psabi")
_LIBRARY_FLAGS = ("-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-pipe")

_FEATURE = re.compile(
    r"#define __(?:ARM_FEATURE_)?"
    r"((?:S?SSE|AVX|AMX|FMA|F16C|BMI|LZCNT|POPCNT|MOVBE|GFNI|XOP|DOTPROD|SVE|ATOMICS|MATMUL|BF16)"
    r"\w*?)(?:__)? "
)
_FEATURE_NAMES = {"SSE3": "pni", "BMI": "bmi1", "LZCNT": "abm", "DOTPROD": "asimddp", "MATMUL_INT8": "i8mm"}


class SetupError(RuntimeError):
    """Something about the machine or the environment is wrong. The message has the remedy."""


class NotBuilt(SetupError, NotImplementedError):
    """The cache lacks a library, and there is no compiler. Theano then runs the Op in Python."""


@dataclass(frozen=True)
class Library:
    """`source` may include the runtime's headers. `version` stands for any others that it includes."""

    name: str
    source: str
    flags: tuple[str, ...] = ()
    version: str = ""


@dataclass(frozen=True)
class Toolchain:
    """With a `recorded_stamp`, it stands for a compiler that is not there, and only finds what that built."""

    compiler: str
    flags: tuple[str, ...]
    folder: Path
    recorded_stamp: str | None = None

    @property
    def _is_native(self) -> bool:
        targets = [flag for flag in self.flags if flag.startswith(("-march=", "-mcpu="))]
        return not targets or targets[-1].endswith("=native")

    @property
    def _options(self) -> tuple[str, ...]:
        return ("-O2", *[_NATIVE] * self._is_native, *self.flags, *_AFTER_USER_FLAGS, *_LIBRARY_FLAGS)

    @functools.cached_property
    def stamp(self) -> str:
        """Changes with the compiler, and with the processor unless the flags name one."""
        if self.recorded_stamp:
            return self.recorded_stamp
        found = shutil.which(self.compiler)
        if not found:
            raise SetupError(
                f"mklrnn cannot find the C++ compiler {self.compiler!r}. Install g++, or name another "
                "with THEANO_FLAGS=cxx=/path/to/compiler."
            )
        compiler = Path(found).resolve()
        return _digest([f"{compiler} {compiler.stat().st_mtime_ns}", _processor() * self._is_native])

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes also with the flags and the runtime's source."""
        return _digest([self.stamp, *self._options, source_version(RUNTIME)])

    def features(self) -> set[str]:
        """The instructions that its code may use, as /proc/cpuinfo names them, but with no underscores."""
        command = [self.compiler, *self._options, "-dM", "-E", "-x", "c++", os.devnull]
        macros = _FEATURE.findall(subprocess.run(command, capture_output=True, text=True, check=False).stdout)
        return {_FEATURE_NAMES.get(name, name.lower().replace("_", "")) for name in macros}

    def path_of(self, library: Library) -> Path:
        digest = _digest([self.fingerprint, library.source, *library.flags, library.version])
        return self.folder / f"{library.name}-{digest}.so"

    def build(self, *libraries: Library) -> list[Path]:
        """The files of `libraries`; missing ones are compiled side by side."""
        paths = list(map(self.path_of, libraries))
        missing = {path: library for path, library in zip(paths, libraries, strict=True) if not path.exists()}
        if missing and self.recorded_stamp:
            raise NotBuilt(
                f"there is no compiler, and the cache lacks {next(iter(missing))}. Install g++, or make "
                "such a call once where the cache is filled."
            )
        jobs = [functools.partial(self._compile, library, path) for path, library in missing.items()]
        list(side_by_side(jobs, threads=len(jobs)))
        return paths

    def publish(self, path: Path, content: bytes) -> None:
        """Create or replace a file of the cache folder in one step."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".part", delete=False) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.chmod(file.name, 0o644)
            os.replace(file.name, path)
        except OSError as error:
            raise SetupError(
                f"mklrnn cannot write to its cache folder {self.folder} ({error.strerror}). Make it "
                "writable, or choose another with THEANO_FLAGS=base_compiledir=/some/folder."
            ) from error

    def _compile(self, library: Library, path: Path) -> None:
        source = path.with_suffix(".cpp")
        self.publish(source, library.source.encode())
        with tempfile.TemporaryDirectory(prefix="mklrnn-") as folder:
            output = Path(folder, path.name)
            command = [
                self.compiler,
                *self._options,
                f"-I{RUNTIME}",
                str(source),
                "-o",
                str(output),
                *library.flags,
            ]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            if result.returncode:
                raise SetupError(
                    f"mklrnn could not compile {source}. It needs a C++17 compiler (g++ 9 or later) and "
                    "Python's headers; check also THEANO_FLAGS=gcc.cxxflags. The compiler said:\n"
                    f"{result.stderr[:4000]}"
                )
            self.publish(path, output.read_bytes())


def source_version(folder: Path) -> str:
    """Changes with the C++ in `folder`."""
    return _digest(path.read_text() for path in sorted(folder.rglob("*")) if path.suffix in (".h", ".cpp"))


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:20]


def _processor() -> str:
    """What -march=native depends on: machines that share a home folder may differ in it."""
    try:
        with open("/proc/cpuinfo") as file:
            lines = iter(file.readline, "\n")
            keys = ("model name", "flags", "Features", "CPU part")
            return "".join(line for line, _ in zip(lines, range(100), strict=False) if line.startswith(keys))
    except OSError:
        return platform.processor()
