"""Compiles shared libraries into a cache folder.

A library's file name is a hash of all that went into it, and the file appears by an atomic rename. So there
are no locks, and neither a second process nor a killed one can leave anything that a later run misreads.
Each library ends in a checksum, because loading one that was damaged later would end the process.
"""

from __future__ import annotations

import errno
import functools
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...parallel import side_by_side

RUNTIME = Path(__file__).parents[1] / "runtime"

_NATIVE = "-mcpu=native" if platform.machine() == "aarch64" else "-march=native"
# The activations rely on exact IEEE rounding, and callers on NaN staying NaN.
_AFTER_USER_FLAGS = ("-std=c++17", "-fno-fast-math", "-fno-math-errno", "-ffp-contract=fast", "-Wno-psabi")
# Without these passes GCC takes a third less time. Code that spells out its vectors and its unrolling gains
# little from them, while at -O1 its arrays of sums would stay in memory.
_SKIPPED_PASSES = """
    inline-functions partial-inlining devirtualize-speculatively ipa-cp ipa-sra ipa-icf ipa-vrp ipa-bit-cp
    tree-vrp thread-jumps tree-pre code-hoisting tree-tail-merge tree-vectorize store-merging optimize-strlen
    tree-loop-distribute-patterns gcse rerun-cse-after-loop cse-follow-jumps crossjumping peephole2
    schedule-insns2
"""
# With these it interleaves independent chains, such as those of two gates. That pays where a core looks only
# a few dozen vector instructions ahead, as those without AVX-512 do.
_INTERLEAVING = ("-fschedule-insns", "-fsched-pressure")
_LIBRARY_FLAGS = ("-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-pipe")

_DISK_IS_FULL = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
_SEAL_BYTES = 4


class SetupError(RuntimeError):
    """Something about the machine or the environment is wrong. The message has the remedy."""


class NotBuilt(SetupError, NotImplementedError):
    """The cache lacks a library, and cannot get it. The Op then runs in Python."""


class NotWritten(NotBuilt):
    """There is a compiler, but the disk is full or the cache is read-only."""


@dataclass(frozen=True)
class Library:
    """`source` may include the runtime's headers. `version` stands for any others that it includes.

    Those that are `joinable` and differ only in their source may be compiled as one, so that their headers
    are read once. Each then finds its own exports in a file that also has the others'.
    """

    name: str
    source: str
    flags: tuple[str, ...] = ()
    version: str = ""
    joinable: bool = False
    hand_optimised: bool = False  # so that the compiler may skip passes
    interleaved: bool = False

    @property
    def skipped_passes(self) -> list[str]:
        return _SKIPPED_PASSES.split() if self.hand_optimised else []


@dataclass(frozen=True)
class Toolchain:
    """With a `recorded_stamp`, it stands for a compiler that is not there, and only finds what that built."""

    compiler: str
    flags: tuple[str, ...]
    folder: Path
    recorded_stamp: str | None = None
    _not_written: dict[Library, str] = field(default_factory=dict, init=False, compare=False)

    @property
    def is_native(self) -> bool:
        targets = [flag for flag in self.flags if flag.startswith(("-march=", "-mcpu="))]
        return not targets or targets[-1].endswith("=native")

    @property
    def _options(self) -> tuple[str, ...]:
        flags = (_NATIVE, *self.flags) if self.is_native else self.flags
        return ("-O2", *flags, *_AFTER_USER_FLAGS, *_LIBRARY_FLAGS)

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
        return _digest([f"{compiler} {compiler.stat().st_mtime_ns}", _processor() if self.is_native else ""])

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes also with the flags and the runtime's source."""
        return _digest([self.stamp, *self._options, source_version(RUNTIME)])

    @functools.cached_property
    def macros(self) -> list[str]:
        """The names of those that the compiler defines."""
        result = self._run("-dM", "-E", "-x", "c++", os.devnull)
        return [line.split()[1] for line in result.stdout.splitlines()]

    def path_of(self, library: Library) -> Path:
        digest = _digest(
            [self.fingerprint, library.source, *library.flags, *library.skipped_passes, library.version]
        )
        return self.folder / f"{library.name}-{digest}.so"

    def has(self, library: Library) -> bool:
        """Whether the cache holds it, undamaged."""
        path = self.path_of(library)
        try:
            status = path.stat()
            return _is_sealed(path, status.st_ino, status.st_size, status.st_mtime_ns)
        except OSError:
            return False

    def build(self, *libraries: Library) -> list[Path]:
        """The files of `libraries`; missing and damaged ones are compiled side by side."""
        missing = [library for library in dict.fromkeys(libraries) if not self.has(library)]
        if missing and self.recorded_stamp:
            raise NotBuilt(
                f"{self.path_of(missing[0])} is missing or damaged, and there is no compiler to build it. "
                "Install g++, or make such a call once where the cache is filled."
            )
        groups: dict[Library, list[Library]] = {}
        for library in missing:
            groups.setdefault(replace(library, source="") if library.joinable else library, []).append(
                library
            )
        jobs = [functools.partial(self._add, group) for group in groups.values()]
        list(side_by_side(jobs, threads=len(jobs)))
        return list(map(self.path_of, libraries))

    def publish(self, path: Path, content: bytes) -> None:
        """Create or replace a file of the cache folder in one step."""
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / f"{uuid.uuid4().hex}.part"
        try:
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _add(self, group: Sequence[Library]) -> None:
        # A full disk is often found only after the compiler has run, which must not happen at every call.
        if group[0] not in self._not_written:
            try:
                return self._compile_together(group)
            except OSError as error:
                self._not_written.update(dict.fromkeys(group, str(error)))
        raise NotWritten(
            f"mklrnn cannot write to its cache folder {self.folder} ({self._not_written[group[0]]}). Make it "
            "writable, free some space, or choose another with THEANO_FLAGS=base_compiledir=/some/folder."
        )

    def _compile_together(self, group: Sequence[Library]) -> None:
        first, *others = map(self.path_of, group)
        self._compile(replace(group[0], source="".join(library.source for library in group)), first)
        for path in others:
            link = self.folder / f"{uuid.uuid4().hex}.part"
            try:
                link.hardlink_to(first)
            except OSError:  # not every file system has links
                self.publish(path, first.read_bytes())
            else:
                link.replace(path)

    def _compile(self, library: Library, path: Path) -> None:
        source = path.with_suffix(".cpp")
        self.publish(source, library.source.encode())
        with tempfile.TemporaryDirectory(prefix="mklrnn-") as folder:
            output = Path(folder, path.name)
            own = self._gcc_flags(library)
            result = self._run(*own, f"-I{RUNTIME}", str(source), "-o", str(output), *library.flags)
            if not result.returncode:
                content = output.read_bytes()
                return self.publish(path, content + _seal(content))
        for cause in _DISK_IS_FULL:
            if cause in result.stderr:
                raise OSError(f"{cause}, in {tempfile.gettempdir()}")
        raise SetupError(
            f"mklrnn could not compile {source}. It needs a C++17 compiler (g++ 9 or later) and "
            "Python's headers; check also THEANO_FLAGS=gcc.cxxflags. The compiler said:\n"
            f"{result.stderr[:4000]}"
        )

    def _gcc_flags(self, library: Library) -> list[str]:
        """GCC need collect no garbage below 512 MiB."""
        flags = ["--param=ggc-min-heapsize=524288", *(f"-fno-{name}" for name in library.skipped_passes)]
        if library.interleaved and "__AVX512VL__" not in self.macros:
            flags += _INTERLEAVING
        return [] if "__clang__" in self.macros else flags

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command, in_english = [self.compiler, *self._options, *arguments], os.environ | {"LC_ALL": "C"}
        return subprocess.run(command, env=in_english, capture_output=True, text=True, errors="replace")


def _seal(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(_SEAL_BYTES)


@functools.lru_cache(maxsize=1024)
def _is_sealed(path: Path, *version: int) -> bool:
    content = path.read_bytes()
    return content[-_SEAL_BYTES:] == _seal(content[:-_SEAL_BYTES])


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
