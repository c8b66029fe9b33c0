"""Times one call with the rewrite and without it, in a way that a busy machine does not distort."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import theano
from threadpoolctl import threadpool_info, threadpool_limits

from ..kernel.build import machine

_MAX_CALLS = 5
_ENOUGH_SECONDS = 2.0
_BUSY = 0.5  # CPUs that other processes keep working


class Timing(NamedTuple):
    """The seconds of a call: on the clock, or if the machine was `busy`, of CPU time on one thread."""

    ours: float
    stock: float
    busy: bool
    stock_on_one_thread: bool = False  # since it is slower on more

    def __str__(self) -> str:
        method = ""
        if self.busy:
            method = " of CPU time on one thread, since the machine is busy"
        elif self.stock_on_one_thread:
            method = ", with stock on one thread, where it is faster"
        both = f"{1e3 * self.ours:.2f} ms against {1e3 * self.stock:.2f} ms"
        return f"{self.stock / self.ours:.1f}x ({both}{method})"


class Rehearsal:
    """A function with storage of its own. `results` are the outputs and then the updates of its last call."""

    def __init__(self, maker: Any, values: Sequence[Any]) -> None:
        self.maker, self.values = maker, values
        self.results: list[Any] = []
        self.link()

    @classmethod
    def of(cls, function: Any, *arguments: Any) -> Rehearsal:
        """The call `function(*arguments)`, with the shared variables as they are now."""
        inputs = function.maker.inputs
        values = [given.variable.type.filter(x) for given, x in zip(inputs, arguments, strict=False)]
        values += [container.storage[0] for container in function.input_storage[len(values) :]]
        return cls(function.maker, values)

    def link(self) -> None:
        self._storage = [theano.gof.Container(given.variable, [None]) for given in self.maker.inputs]
        with theano.change_flags(compute_test_value="off"):
            self._function = self.maker.create(self._storage)

    def seconds(self, clock: Callable[[], float]) -> float:
        for container, value in zip(self._storage, self.values, strict=True):
            container.storage[0] = copy.deepcopy(value)
        start = clock()
        results = self._function.fn()
        seconds = clock() - start
        self.results = results or [container.data for container in self._function.output_storage]
        return seconds


def measure(ours: Rehearsal, stock: Rehearsal) -> Timing:
    """The best of a few calls of each. Their `results` are those of the program's own thread counts."""
    start, before = time.perf_counter(), _seconds_of_others()
    time.sleep(0.1)  # the kernel counts in hundredths of a second
    seconds, stock_seconds = best_times([ours, stock], time.perf_counter)
    busy = _seconds_of_others() - before > _BUSY * (time.perf_counter() - start)
    results = copy.deepcopy((ours.results, stock.results))  # one thread may round differently
    is_alone = False
    if busy:
        # A short call then fits into a time slice where a long one does not, and OpenBLAS's threads wait for
        # each other. Both flatter us, and neither shows in the CPU time of a single thread.
        with mock.patch.dict(os.environ, MKLRNN_NUM_THREADS="1"):
            ours.link()
        with threadpool_limits(1):
            seconds, stock_seconds = best_times([ours, stock], time.thread_time)
    elif any(pool["num_threads"] > 1 for pool in threadpool_info()):
        # NumPy and SciPy each bring an OpenBLAS, whose idle threads spin against those of the other.
        with threadpool_limits(1):
            (alone,) = best_times([stock], time.perf_counter)
        is_alone, stock_seconds = bool(alone < stock_seconds), min(alone, stock_seconds)
    ours.results, stock.results = results
    return Timing(seconds, stock_seconds, busy, is_alone)


def best_times(rehearsals: Sequence[Any], clock: Callable[[], float]) -> list[float]:
    """They take turns, so that a change of the machine's pace reaches both. A first call is slow."""
    rounds: list[list[float]] = []
    while len(rounds) < 2 or (len(rounds) < _MAX_CALLS and np.sum(rounds) < _ENOUGH_SECONDS):
        rounds.append([rehearsal.seconds(clock) for rehearsal in rehearsals])
    return list(np.min(rounds, axis=0).clip(1e-9))


def _seconds_of_others() -> float:
    """The time that this process's CPUs have given to others, virtual machines included."""
    names = {f"cpu{cpu}" for cpu in machine.allowed_cpus()}
    rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    # After the name: user, nice, system, idle, waiting for a disk, interrupts (twice), stolen.
    ticks = sum(int(count) for row in rows if row[0] in names for count in row[1:4] + row[6:9])
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()
