"""The ratios that each section's rows give, and the targets that they are held to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import geometric_mean
from typing import NamedTuple

from .cases import INFERENCE, Case
from .plans import BUILDS, LARGE_BATCH, OWN_CELLS, PADDED, PEERS, THREADS
from .results import Row

Ratios = dict[str, float]

# Times within this share of each other count as equal, where a target says "never slower".
_NOISE = 0.03


class Target(NamedTuple):
    name: str
    measured: float
    goal: float
    at_least: bool = True

    @property
    def met(self) -> bool:
        return self.measured >= self.goal if self.at_least else self.measured <= self.goal


def fastest_peer(row: Row, threads: int) -> str:
    """Its label. A peer that is faster on fewer threads may use fewer."""
    labels = [f"{peer}/{n}" for peer in PEERS for n in THREADS if n <= threads]
    return min((label for label in labels if label in row.values), key=row.values.__getitem__)


def lead(row: Row, threads: int) -> float:
    """Our speed over that of the fastest peer."""
    return row.values[fastest_peer(row, threads)] / row.values[f"mklrnn/{threads}"]


def peer_ratios(row: Row) -> Ratios:
    values, ours = row.values, row.values["mklrnn/1"]
    ratios = {f"vs best peer/{n}": lead(row, n) for n in THREADS}
    ratios["2 threads vs 1"] = ours / values["mklrnn/2"]
    others = {"vs stock/1": "stock/1", "of FMA limit": "FMA"}
    return ratios | {name: values[label] / ours for name, label in others.items() if label in values}


def port_ratios(row: Row) -> Ratios:
    """Our speed over that of the better port and of stock, as far as they were measured."""
    values, ratios = row.values, {}
    for n in THREADS:
        for name, rivals in {"best port": ("JAX", "PyTorch"), "stock": ("stock",)}.items():
            labels = [f"{rival}/{fewer}" for rival in rivals for fewer in THREADS if fewer <= n]
            if f"mklrnn/{n}" in values and (times := [values[label] for label in labels if label in values]):
                ratios[f"vs {name}/{n}"] = min(times) / values[f"mklrnn/{n}"]
    return ratios


def stock_ratios(row: Row) -> Ratios:
    ends = [label.removeprefix("stock") for label in row.values if label.startswith("stock")]
    return {f"vs stock{end}": row.values[f"stock{end}"] / row.values[f"mklrnn{end}"] for end in ends}


def relative_to(base: str, labels: Iterable[str] = ()) -> Callable[[Row], Ratios]:
    """The values of `labels` (by default all the others), as multiples of that of `base`."""
    return lambda row: {
        f"{label} ÷ {base}": row.values[label] / row.values[base]
        for label in labels or row.values
        if label != base
    }


def per_flop_ratios(row: Row) -> Ratios:
    built_in = row.values["built-in"] / row.case.flops
    return {
        f"{cell} ÷ built-in, per FLOP": row.values[cell] / replace(row.case, cell=cell).flops / built_in
        for cell in OWN_CELLS
    }


def build_ratios(row: Row) -> Ratios:
    names = ("native", "float64", *BUILDS)
    return {f"{name}, of its limit": row.values[f"{name} FMA"] / row.values[name] for name in names}


def _column(rows: Sequence[Row], ratios: Callable[[Row], Ratios], name: str) -> list[float]:
    return [ratios(row)[name] for row in rows if name in ratios(row)]


def _threads(n: int) -> str:
    return f"{n} thread{'s' * (n > 1)}"


def _title(case: Case) -> str:
    return f"{case.cell}, width {case.width}"


def against_peers(rows: Sequence[Row]) -> Iterator[Target]:
    inference = rows[0].case.task == INFERENCE
    rival, mean, worst, share = (
        ("the fastest peer", 1.1, 0.9, 0.85) if inference else ("PyTorch", 3, 1.1, 0.75)
    )
    for n in THREADS:
        leads = [lead(row, n) for row in rows]
        yield Target(f"speed over {rival}, {_threads(n)}: geometric mean", geometric_mean(leads), mean)
        yield Target(f"speed over {rival}, {_threads(n)}: worst shape", min(leads), worst)
    shares = _column(rows, peer_ratios, "of FMA limit")
    name = f"share of the FMA limit, batches of {LARGE_BATCH} and more: geometric mean"
    yield Target(name, geometric_mean(shares), share)
    gains = _column([row for row in rows if row.case.batch >= 32], peer_ratios, "2 threads vs 1")
    yield Target("2 threads over 1, batches of 32 and more: geometric mean", geometric_mean(gains), 1.7)
    gains = _column(rows, peer_ratios, "2 threads vs 1")
    yield Target(f"2 threads over 1: worst shape, with {_NOISE:.0%} for noise", min(gains), 1 - _NOISE)
    if over_stock := _column(rows, peer_ratios, "vs stock/1"):
        yield Target("speed over stock scan, 1 thread: worst shape", min(over_stock), 1)


def over_stock(goal: Callable[[Case], float]) -> Callable[[Sequence[Row]], list[Target]]:
    return lambda rows: [
        Target(f"speed over stock scan: {_title(row.case)}", stock_ratios(row)["vs stock"], goal(row.case))
        for row in rows
    ]


def mkl(rows: Sequence[Row]) -> Iterator[Target]:
    for task in dict.fromkeys(row.case.task for row in rows):
        for n in THREADS:
            gains = _column([row for row in rows if row.case.task == task], stock_ratios, f"vs stock/{n}")
            name = f"speed over stock scan on MKL, {task}, {_threads(n)}: geometric mean"
            yield Target(name, geometric_mean(gains), 2)


def _at_most(rows: Sequence[Row], ratios: Callable[[Row], Ratios], goal: float) -> list[Target]:
    return [
        Target(f"{name}: worst case", max(_column(rows, ratios, name)), goal, at_least=False)
        for name in ratios(rows[0])
    ]


def padding(rows: Sequence[Row]) -> list[Target]:
    return _at_most(rows, relative_to("full", PADDED), 0.65)


def own_cells(rows: Sequence[Row]) -> list[Target]:
    return _at_most(rows, per_flop_ratios, 1.3)


def growth(rows: Sequence[Row]) -> list[Target]:
    """Linear, with a fifth to spare for the caches that a larger problem outgrows."""
    return _at_most(rows, relative_to("usual"), 12)


def memory(rows: Sequence[Row]) -> list[Target]:
    return _at_most(rows, relative_to("stock"), 1)


def builds(rows: Sequence[Row]) -> list[Target]:
    """A vector holds at least two numbers, so scalar code cannot pass half of the limit."""
    names = build_ratios(rows[0])
    return [Target(f"{name}: worst case", min(_column(rows, build_ratios, name)), 0.5) for name in names]


def crowding(rows: Sequence[Row]) -> list[Target]:
    """In proportion, with a quarter to spare."""
    goals = {"two jobs": 2.5, "4 threads a core": 1.25}
    return [t for label, goal in goals.items() for t in _at_most(rows, relative_to("alone", [label]), goal)]


def first_call(rows: Sequence[Row]) -> Iterator[Target]:
    (values,) = (row.values for row in rows)
    yield Target("time with an empty cache ÷ stock", values["mklrnn"] / values["stock"], 0.5, at_least=False)
    yield Target("libraries of ours compiled with a warm cache", values["libraries, warm"], 0, at_least=False)
