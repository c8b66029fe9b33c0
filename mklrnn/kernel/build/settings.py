"""The environment variables that choose the engine and the number of threads."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from . import machine
from .libraries import ENGINES
from .toolchain import SetupError

_Value = TypeVar("_Value")
_settled: contextvars.ContextVar[dict[str, Any]] = contextvars.ContextVar("settled")


@contextlib.contextmanager
def settled_in(known: dict[str, Any]) -> Iterator[None]:
    """Within it, a setting is read only if `known` lacks it, and is kept there. An outer use prevails."""
    token = _settled.set(_settled.get(known))
    try:
        yield
    finally:
        _settled.reset(token)


def _setting(read: Callable[[], _Value]) -> Callable[[], _Value]:
    @functools.wraps(read)
    def value() -> _Value:
        known: dict[str, _Value] = _settled.get({})
        if read.__name__ not in known:
            known[read.__name__] = read()
        return known[read.__name__]

    return value


@_setting
def requested_engine() -> str:
    name = os.environ.get("MKLRNN_ENGINE", "").strip().lower() or "auto"
    if name not in ("auto", *ENGINES):
        raise SetupError(f"MKLRNN_ENGINE is {os.environ['MKLRNN_ENGINE']!r}; set it to auto, mkl or simd.")
    return name


@_setting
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
