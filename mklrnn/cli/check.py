"""`run --check`: one call of a function, with the rewrite and without it.

Both run on copies of the arguments, the shared variables and the random states, so the program sees neither.
"""

from __future__ import annotations

import copy
import math
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import theano
from theano.compile.function_module import FunctionMaker
from threadpoolctl import threadpool_limits

from ..compat.function_copies import ONLY_ONCE
from ..kernel.build import machine

_MOST_CALLS = 5
_ENOUGH_SECONDS = 2.0
_TOLERANCES = {"float32": 1e-4, "float64": 1e-9}
_NOISE = 64  # units in the last place; a sum whose terms cancel leaves tens of them, in stock Theano too
_BUSY = 0.5  # CPUs that other processes keep working


def compare(function: Any) -> str:
    """Describe the call whose arguments are now in the function's storage."""
    maker, values = function.maker, [container.storage[0] for container in function.input_storage]
    try:
        mode = theano.compile.get_mode(maker.mode).excluding("mklrnn", *ONLY_ONCE * maker.accept_inplace)
        plain = FunctionMaker(
            maker.inputs, maker.outputs, mode, maker.accept_inplace, on_unused_input="ignore"
        )
        rehearsals = [_Rehearsal(maker, values), _Rehearsal(plain, values)]
        speed = _speed_up(*rehearsals)
        ours, stock = (rehearsal.results for rehearsal in rehearsals)
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        return f"not done, because of {type(error).__name__}: {first_line}"

    differences = [difference(*pair) for pair in zip(ours, stock, strict=True)]
    for index in _mere_rounding(ours, stock):
        differences[index] = 0.0
    outputs, updates = differences[: len(maker.outputs)], differences[len(maker.outputs) :]
    parts = [f"{max(outputs):.1e} in outputs"] if outputs else []
    if updates:
        worst = [given for given in maker.inputs if given.update is not None][int(np.argmax(updates))]
        parts.append(f"{max(updates):.1e} in updates" + (f" ({worst.name})" if worst.name else ""))
    tolerance = _tolerance(maker.fgraph)
    mark = f"ABOVE THE TOLERANCE of {tolerance:.0e}: " if max(differences, default=0) > tolerance else ""
    if mark and max(outputs, default=0) <= tolerance:
        parts[-1] += ", which may be the rounding of a gradient near zero, or Adam's magnifying of it"
    return f"{mark}difference from stock Theano {' and '.join(parts)}; {speed}"


def _mere_rounding(ours: Sequence[Any], stock: Sequence[Any]) -> list[int]:
    """The results that vanish beside the largest array on both sides, like a softmax bias's gradient."""
    pairs = enumerate(zip(map(np.asarray, ours), map(np.asarray, stock), strict=True))
    floats = {i: (a, b) for i, (a, b) in pairs if b.dtype.kind == "f" and a.shape == b.shape}
    largest = max((np.abs(b[np.isfinite(b)]).max(initial=0) for _, b in floats.values() if b.ndim), default=0)
    noise = _NOISE * largest
    return [i for i, both in floats.items() if np.all(np.abs(both) < noise * np.finfo(both[1].dtype).eps)]


def _tolerance(fgraph: Any) -> float:
    """That of the least precise array on the way: a float64 cost of a float32 network is no more exact."""
    computed = (x for node in fgraph.apply_nodes for x in node.outputs if getattr(x, "ndim", 0))
    return _TOLERANCES["float32" if any(x.dtype == "float32" for x in computed) else "float64"]


class _Rehearsal:
    """A function with storage of its own. `results` are the outputs and then the updates of its last call."""

    def __init__(self, maker: Any, values: Sequence[Any]) -> None:
        self._maker, self._values = maker, values
        self.results: list[Any] = []
        self.link()

    def link(self) -> None:
        self._storage = [theano.gof.Container(given.variable, [None]) for given in self._maker.inputs]
        with theano.change_flags(compute_test_value="off"):
            self._function = self._maker.create(self._storage)

    def seconds(self, clock: Callable[[], float]) -> float:
        for container, value in zip(self._storage, self._values, strict=True):
            container.storage[0] = copy.deepcopy(value)
        start = clock()
        results = self._function.fn()
        seconds = clock() - start
        self.results = results or [container.data for container in self._function.output_storage]
        return seconds


def _speed_up(ours: _Rehearsal, stock: _Rehearsal) -> str:
    start, before = time.perf_counter(), _seconds_of_others()
    time.sleep(0.1)  # the kernel counts in hundredths of a second
    times, method = _best_times([ours, stock], time.perf_counter), ""
    if _seconds_of_others() - before > _BUSY * (time.perf_counter() - start):
        # A short call then fits into a time slice where a long one does not, and OpenBLAS's threads wait for
        # each other. Both flatter us, and neither shows in the CPU time of a single thread.
        with mock.patch.dict(os.environ, MKLRNN_NUM_THREADS="1"):
            ours.link()
        with threadpool_limits(1):
            times = _best_times([ours, stock], time.thread_time)
        method = " of CPU time on one thread, since the machine is busy"
    both = f"{1e3 * times[0]:.2f} ms against {1e3 * times[1]:.2f} ms"
    return f"speed-up {times[1] / times[0]:.1f}x ({both}{method})"


def _best_times(rehearsals: Sequence[_Rehearsal], clock: Callable[[], float]) -> list[float]:
    """They take turns, so that a change of the machine's pace reaches both. A first call is slow."""
    rounds: list[list[float]] = []
    while len(rounds) < 2 or (len(rounds) < _MOST_CALLS and np.sum(rounds) < _ENOUGH_SECONDS):
        rounds.append([rehearsal.seconds(clock) for rehearsal in rehearsals])
    return list(np.min(rounds, axis=0).clip(1e-9))


def _seconds_of_others() -> float:
    """The time that this process's CPUs have given to others, virtual machines included."""
    names = {f"cpu{cpu}" for cpu in machine.allowed_cpus()}
    rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    # After the name: user, nice, system, idle, waiting for a disk, interrupts (twice), stolen.
    ticks = sum(int(count) for row in rows if row[0] in names for count in row[1:4] + row[6:9])
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()


def difference(ours: Any, stock: Any) -> float:
    """The largest difference as a share of stock's largest value; infinite if shapes or NaNs do not match."""
    ours, stock = np.asarray(ours), np.asarray(stock)
    if stock.dtype == object:  # a random state, say
        return 0.0
    finite = np.isfinite(stock)
    if ours.shape != stock.shape or not np.array_equal(ours[~finite], stock[~finite], equal_nan=True):
        return math.inf
    ours, stock = (array[finite].astype(np.result_type(array, "float64")) for array in (ours, stock))
    error = float(np.abs(ours - stock).max(initial=0))
    return error / (float(np.abs(stock).max(initial=0)) or 1) if math.isfinite(error) else math.inf
