"""The environment variables that choose the engine and the number of threads."""

from __future__ import annotations

import os
from pathlib import Path

from . import machine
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
    """The cores that the affinity mask and the cgroup quotas allow."""
    cores = machine.physical_cores(machine.allowed_cpus(), root)
    return min(cores, machine.quota(root) or cores)


def _positive(text: str) -> int:
    return min(int(text), 2**31) if text.isdecimal() else 0
