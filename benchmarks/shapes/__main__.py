"""Lists the shapes at which an Op of ours loses to stock's: `python -m benchmarks.shapes [KIND...]`.

A loss is more than 1.15 times stock's CPU time on one thread, or 1.25 times its memory plus 64 MB.
"""

import argparse
import json
import multiprocessing
import re
import statistics
import sys
import time
import timeit
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import theano

import mklrnn  # noqa: F401

from .kinds import KINDS, Draw, Graph

MAX_RATIO = 1.15


class Trial(NamedTuple):
    case: str
    microseconds: tuple[float, float]  # ours, and stock's
    megabytes: tuple[float, float]

    @property
    def ratio(self) -> float:
        return self.microseconds[0] / self.microseconds[1]

    @property
    def excess(self) -> float:
        """Our time or our memory, over what is allowed."""
        return max(self.ratio / MAX_RATIO, self.megabytes[0] / (1.25 * self.megabytes[1] + 64))

    @property
    def is_loss(self) -> bool:
        return self.excess > 1

    def __str__(self) -> str:
        costs = "{:.1f} µs for {:.1f}, {:.0f} MB for {:.0f}".format(*self.microseconds, *self.megabytes)
        return f"{self.ratio:.2f}x ({costs}) {self.case}"


def megabytes_of(call: Callable[[], Any]) -> float:
    """By how much it raises the peak of resident memory."""

    def peak() -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    call()
    return (peak() - before) / 1024


def microseconds_of(calls: list[Callable[[], Any]]) -> list[float]:
    """The best of turns that alternate. What seems a loss gets more of them, since it may be noise."""
    timers = [timeit.Timer(call, timer=time.process_time) for call in calls]
    best = [timer.timeit(1) for timer in timers]
    for turn in range(25):
        number = 1 + int(3e-4 / max(best))
        best = [min(old, timer.timeit(number) / number) for old, timer in zip(best, timers, strict=True)]
        if best[0] <= best[1] * (MAX_RATIO if turn >= 2 else 0.7):
            break
    return [1e6 * seconds for seconds in best]


def described(x: Any) -> str:
    if x.dtype.kind == "i" and x.size <= 5:
        return str(x.tolist())
    return f"{x.shape}{'' if x.flags.c_contiguous else '.T' if x.flags.f_contiguous else ' sliced'}"


def trial(graph: Graph, functions: list[Any], dtype: str, *seed: int) -> Trial:
    """In a process of its own, which has none of the memory that earlier calls have kept."""

    def measure() -> None:
        arguments = graph.arguments(Draw(dtype, *seed))
        calls: list[Callable[[], Any]] = [partial(function, *arguments) for function in functions]
        megabytes = [megabytes_of(call) for call in calls]
        case = f"{graph.name}: {', '.join(map(described, arguments))}"
        sender.send((case, microseconds_of(calls), megabytes))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=measure)
    child.start()
    sender.close()
    result = Trial(*receiver.recv())
    child.join()
    return result


def trials(kind: str, dtype: str, seed: int, count: int) -> Iterator[Trial]:
    modes = None, theano.compile.get_default_mode().excluding("mklrnn")
    attempts = []
    for graph in KINDS[kind](Draw(dtype, seed)):
        functions = [theano.function(graph.inputs, graph.output, m, on_unused_input="ignore") for m in modes]
        for function in functions:
            function.trust_input = True  # or the checks would hide a small Op
        for number in range(count):
            attempts.append(
                partial(trial, graph, functions, dtype, seed, zlib.crc32(graph.name.encode()), number)
            )
    for attempt, first in [(attempt, attempt()) for attempt in attempts]:
        # A loser runs twice more, later and in new processes, and its median counts.
        yield sorted([first, attempt(), attempt()], key=lambda t: t.excess)[1] if first.is_loss else first


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.shapes", description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"of {', '.join(KINDS)} (default: all)")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=25, help="shapes for each graph (default: %(default)s)")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "results" / "shapes.json")
    options = parser.parse_args()
    if unknown := set(options.kinds) - KINDS.keys():
        parser.error(f"there is no kind {', '.join(sorted(unknown))}")
    theano.config.floatX = options.dtype
    results = {}
    for kind in options.kinds or KINDS:
        done = sorted(trials(kind, options.dtype, options.seed, options.count), key=lambda t: -t.ratio)
        mean, losses = statistics.geometric_mean(t.ratio for t in done), [str(t) for t in done if t.is_loss]
        results[kind] = {"shapes": len(done), "mean": round(mean, 2), "worst": str(done[0]), "losses": losses}
        print(f"{kind}: {len(losses)} of {len(done)} lose; {mean:.2f}x stock's time", *losses, sep="\n  ")
    settings = {name: getattr(options, name) for name in ("dtype", "seed")}
    options.output.write_text(json.dumps(settings | {"kinds": results}, indent=1, ensure_ascii=False) + "\n")
    sys.exit(any(result["losses"] for result in results.values()))


if __name__ == "__main__":
    main()
