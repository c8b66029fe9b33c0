"""The three kinds of measurement: time, peak memory, and the first call. Each gives one row of results."""

from __future__ import annotations

import contextlib
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .cases import Case
from .pool import Contender, Pool

TOLERANCE = 1e-4  # relative to an output's largest value


class Effort(NamedTuple):
    """A timing ends after `rounds`, or sooner once it has had its fewest rounds and `seconds`."""

    rounds: int
    seconds: float


class Entry(NamedTuple):
    """A contender on a case. With several `jobs`, as many of its processes run at once."""

    contender: Contender
    case: Case
    jobs: int = 1

    @property
    def processes(self) -> list[Contender]:
        return [replace(self.contender, copy=copy) for copy in range(self.jobs)]


def check_agreement(
    name: str, outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray], tolerance: float = TOLERANCE
) -> None:
    for index, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
        if actual.shape != wanted.shape:
            raise RuntimeError(f"{name}: output {index} has shape {actual.shape}, not {wanted.shape}")
        error = np.abs(actual - wanted).max() / (np.abs(wanted).max() or 1)
        if not error <= tolerance:
            raise RuntimeError(f"{name}: output {index} differs from ours by {error:.1e}")


def _shown(label: str) -> str:
    """Without the setting that follows it in parentheses."""
    return label.partition(" (")[0]


def _is_outrun(label: str, samples: Mapping[str, Sequence[float]]) -> bool:
    """Whether a port is so much slower than another on 1 thread that more rounds would change no figure."""
    ports = {name: min(times) for name, times in samples.items() if name.startswith(("JAX", "PyTorch"))}
    on_one = [time for name, time in ports.items() if _shown(name).endswith("/1")]
    return label in ports and ports[label] > 3 * min(on_one, default=math.inf)


@dataclass(frozen=True)
class Timing:
    """Seconds a call, over rounds in each of which every entry has one turn.

    Other tenants of a machine only ever add time, and for seconds on end, so the best round counts.
    """

    case: Case
    entries: Mapping[str, Entry]
    turn_seconds: float = 0.02
    fewest_rounds: int = 3
    statistic: Callable[[Sequence[float]], float] = min
    tolerance: float = TOLERANCE
    compared_calls: int = 1
    drops_slow_peers: bool = False

    def run(self, pool: Pool, effort: Effort) -> dict[str, float]:
        self._load(pool)
        for _ in range(self.compared_calls):
            self._warm_and_compare(pool)
        samples: dict[str, list[float]] = {label: [] for label in self.entries}
        labels, start = list(self.entries), time.perf_counter()
        for done in range(effort.rounds):
            if done >= self.fewest_rounds and time.perf_counter() - start > effort.seconds:
                break
            for label in labels:
                entry = self.entries[label]
                requests = dict.fromkeys(entry.processes, (entry.case, self.turn_seconds))
                samples[label].append(statistics.fmean(pool.ask_together("seconds", requests)))
            labels.reverse()
            if self.drops_slow_peers and done + 1 >= self.fewest_rounds:
                labels = [label for label in labels if not _is_outrun(label, samples)]
        best: dict[str, float] = {}
        for label, times in samples.items():
            best[_shown(label)] = min(self.statistic(times), best.get(_shown(label), math.inf))
        return best

    def _load(self, pool: Pool) -> None:
        cases: dict[Contender, list[Case]] = {}
        for entry in self.entries.values():
            for process in entry.processes:
                cases.setdefault(process, []).append(entry.case)
        pool.ask_together("load", {process: (own,) for process, own in cases.items()})

    def _warm_and_compare(self, pool: Pool) -> None:
        """The first entry on a case sets the outputs that the others must give. The FMA loop has none."""
        expected: dict[Case, list[np.ndarray]] = {}
        for label, entry in self.entries.items():
            for outputs in pool.ask_together("outputs", dict.fromkeys(entry.processes, (entry.case,))):
                if outputs:
                    name = f"{label} on {entry.case}"
                    check_agreement(name, outputs, expected.setdefault(entry.case, outputs), self.tolerance)


@dataclass(frozen=True)
class PeakMemory:
    """Bytes that a call needs beyond its inputs and weights."""

    case: Case
    entries: Mapping[str, Entry]

    def run(self, pool: Pool, effort: Effort) -> dict[str, float]:
        peaks = {}
        for label, entry in self.entries.items():
            # Freed arrays go back to the system, so that a call cannot reuse pages that are resident.
            contender = entry.contender.using(MALLOC_MMAP_THRESHOLD_="65536")
            pool.ask(contender, "load", [entry.case])
            peaks[label] = pool.ask(contender, "peak_bytes", entry.case)
        return peaks


@dataclass(frozen=True)
class FirstCall:
    """CPU seconds from the start of Python to the first result, and the libraries that each run compiles."""

    case: Case
    ours: Contender
    stock: Contender

    def run(self, pool: Pool, effort: Effort) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as stock:
            values = {"mklrnn": self._seconds(self.ours, ours), "stock": self._seconds(self.stock, stock)}
            before = self._libraries(ours)
            values["mklrnn, warm"] = self._seconds(self.ours, ours)
            values["libraries, empty"] = len(before)
            values["libraries, warm"] = len(self._libraries(ours) - before)
        return values

    def _seconds(self, contender: Contender, cache: str) -> float:
        contender = contender.using(f"compiledir={cache}")
        with contextlib.closing(Pool()) as pool:
            pool.ask(contender, "load", [self.case])
            pool.ask(contender, "outputs", self.case)
            return float(pool.ask(contender, "cpu_seconds"))

    @staticmethod
    def _libraries(cache: str) -> set[tuple[Path, int]]:
        return {(path, path.stat().st_mtime_ns) for path in Path(cache, "mklrnn").glob("*.so")}


Trial = Timing | PeakMemory | FirstCall


def beside(trials: Iterable[Trial], checkout: Path) -> Iterator[Trial]:
    """Each timing of ours, and the same by the mklrnn of another `checkout`, labelled "base"."""
    for trial in trials:
        if isinstance(trial, Timing):
            twins = {
                f"base {label}": entry._replace(contender=replace(entry.contender, checkout=checkout))
                for label, entry in trial.entries.items()
                if label.startswith(("mklrnn", "frozen", "float16"))
            }
            yield replace(trial, entries={**trial.entries, **twins})


def with_stock(trials: Iterable[Trial]) -> Iterator[Trial]:
    """Each timing of a whole program gains the same without our rewrites, labelled "stock"."""
    for trial in trials:
        if isinstance(trial, Timing):
            twins = {
                label.replace("mklrnn", "stock"): Entry(
                    entry.contender.using("optimizer_excluding=mklrnn"), entry.case
                )
                for label, entry in trial.entries.items()
                if label.startswith("mklrnn/") and entry.contender.module == "theano_program"
            }
            trial = replace(trial, entries={**trial.entries, **twins})
        yield trial


def narrowed(trials: Iterable[Trial], cells: Sequence[str], names: Sequence[str]) -> Iterator[Trial]:
    """The trials of some cells, between some contenders (`JAX`, or `JAX/1`). An empty choice is all."""
    for trial in trials:
        if cells and trial.case.cell not in cells:
            continue
        if not names or isinstance(trial, FirstCall):
            yield trial
        elif kept := {k: v for k, v in trial.entries.items() if {_shown(k), k.partition("/")[0]} & {*names}}:
            yield replace(trial, entries=kept)
