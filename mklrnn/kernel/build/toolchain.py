"""Compiles shared libraries into a cache folder.

A library's file name is a hash of all that went into it, and the file appears by an atomic rename. So there
are no locks, and neither a second process nor a killed one can leave anything that a later run misreads.
"""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ...parallel import side_by_side

RUNTIME = Path(__file__).parents[1] / "runtime"

_BEFORE_USER_FLAGS = ("-O2", "-mcpu=native" if platform.machine() == "aarch64" else "-march=native")
# The activations rely on exact IEEE rounding, and callers on NaN staying NaN.
_AFTER_USER_FLAGS = ("-std=c++17", "-fno-fast-math", "-fno-math-errno", "-ffp-contract=fast", "-Wno-psabi")
_LIBRARY_FLAGS = ("-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-pipe")


class SetupError(RuntimeError):
    """Something about the machine or the environment is wrong. The message has the remedy."""


@dataclass(frozen=True)
class Library:
    """`source` may include the runtime's headers. `version` stands for any others that it includes."""

    name: str
    source: str
    flags: tuple[str, ...] = ()
    version: str = ""


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    flags: tuple[str, ...]
    folder: Path

    @property
    def _options(self) -> tuple[str, ...]:
        return (*_BEFORE_USER_FLAGS, *self.flags, *_AFTER_USER_FLAGS, *_LIBRARY_FLAGS)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with the compiler, the flags, the processor and the runtime's source."""
        found = shutil.which(self.compiler)
        if not found:
            raise SetupError(
                f"mklrnn cannot find the C++ compiler {self.compiler!r}. Install g++, or name another "
                "with THEANO_FLAGS=cxx=/path/to/compiler."
            )
        compiler = Path(found).resolve()
        stamp = f"{compiler} {compiler.stat().st_mtime_ns}"
        return _digest([stamp, *self._options, _processor(), source_version(RUNTIME)])

    def build(self, *libraries: Library) -> list[Path]:
        """The files of `libraries`; missing ones are compiled side by side."""
        paths = [
            self.folder / f"{lib.name}-{_digest([self.fingerprint, lib.source, *lib.flags, lib.version])}.so"
            for lib in libraries
        ]
        missing = {path: library for path, library in zip(paths, libraries, strict=True) if not path.exists()}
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
