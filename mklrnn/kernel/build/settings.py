"""The environment variables that choose the engine and the number of threads."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

from .libraries import ENGINES
from .toolchain import SetupError


def requested_engine() -> str:
    name = os.environ.get("MKLRNN_ENGINE", "").strip().lower() or "auto"
    if name not in ("auto", *ENGINES):
        raise SetupError(f"MKLRNN_ENGINE is {os.environ['MKLRNN_ENGINE']!r}; set it to auto, mkl or simd.")
    return name


def thread_count() -> int:
    if text := os.environ.get("MKLRNN_NUM_THREADS", "").strip():
        if not (count := _positive(text)):
            raise SetupError(
                f"MKLRNN_NUM_THREADS is {text!r}; set it to a whole number, 1 or more, or unset it."
            )
        return count
    # OpenMP allows a list, one number for each level of nesting. A bad value is not ours to refuse.
    return _positive(os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()) or available_cpus()


def available_cpus(root: Path = Path("/")) -> int:
    """The CPUs that the affinity mask and the cgroup quotas allow."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *(math.ceil(quota) for quota in _quotas(root))])


def _positive(text: str) -> int:
    return min(int(text), 2**31) if text.isdecimal() else 0


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _quotas(root: Path) -> Iterator[float]:
    """The quota, in CPUs, of this process's cgroup and of each one above it, in version 2 or 1."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        relative = Path(group.lstrip("/"))
        for folder in (relative, *relative.parents):
            words = " ".join(
                _read(root / "sys/fs/cgroup" / controllers / folder / name) for name in names
            ).split()
            if len(words) == 2 and all(map(_positive, words)):
                yield int(words[0]) / int(words[1])
