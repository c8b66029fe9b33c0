"""The ratios that each section's rows give, and the figures that sum them up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import geometric_mean
from typing import NamedTuple

from .plans import BUILDS, LARGE_BATCH, OWN_CELLS, PEERS, PRECISIONS, THREADS
from .results import Row

Ratios = dict[str, float]


class Figure(NamedTuple):
    name: str
    value: float


Summary = Callable[[Sequence[Row]], Iterable[Figure]]


def fastest_peer(row: Row, threads: int) -> str:
    """Its label. A peer that is faster on fewer threads may use fewer."""
    labels = [f"{peer}/{n}" for peer in PEERS for n in THREADS if n <= threads]
    return min((label for label in labels if label in row.values), key=row.values.__getitem__)


def lead(row: Row, threads: int) -> float:
    """Our speed over that of the fastest peer."""
    return row.values[fastest_peer(row, threads)] / row.values[f"mklrnn/{threads}"]


def frozen_lead(row: Row, threads: int, precision: str) -> float:
    """The same when frozen, where a peer may take that precision or a higher one."""
    allowed = PRECISIONS[: PRECISIONS.index(precision) + 1]
    labels = [f"{peer} {own}/{n}" for peer in PEERS for own in allowed for n in THREADS if n <= threads]
    fastest = min(row.values[label] for label in labels if label in row.values)
    return fastest / row.values[f"frozen {precision}/{threads}"]


def frozen_ratios(row: Row) -> Ratios:
    pairs = [(p, n) for p in PRECISIONS for n in THREADS if f"frozen {p}/{n}" in row.values]
    return {f"{precision} vs best peer/{n}": frozen_lead(row, n, precision) for precision, n in pairs}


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
    if "mklrnn/1" in values and "mklrnn/2" in values:
        ratios["2 threads vs 1"] = values["mklrnn/1"] / values["mklrnn/2"]
    return ratios


def speed_over(base: str, ours: str = "mklrnn") -> Callable[[Row], Ratios]:
    """On each number of threads that `base` has."""

    def ratios(row: Row) -> Ratios:
        ends = [label.removeprefix(base) for label in row.values if label.startswith(base)]
        return {f"vs {base}{end}": row.values[base + end] / row.values[ours + end] for end in ends}

    return ratios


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


def _mean_and_worst(name: str, values: Sequence[float]) -> Iterator[Figure]:
    if values:
        yield Figure(f"{name}: geometric mean", geometric_mean(values))
        yield Figure(f"{name}: worst case", min(values))


def against_peers(rows: Sequence[Row]) -> Iterator[Figure]:
    for n in THREADS:
        name = f"speed over the fastest peer, {_threads(n)}"
        yield from _mean_and_worst(name, _column(rows, peer_ratios, f"vs best peer/{n}"))
    shares = _column(rows, peer_ratios, "of FMA limit")
    yield from _mean_and_worst(f"share of the FMA limit, batches of {LARGE_BATCH} and more", shares)
    gains = _column([row for row in rows if row.case.batch >= 32], peer_ratios, "2 threads vs 1")
    yield from _mean_and_worst("2 threads over 1, batches of 32 and more", gains)
    yield from _mean_and_worst("speed over stock scan, 1 thread", _column(rows, peer_ratios, "vs stock/1"))


def speeds(ratios: Callable[[Row], Ratios]) -> Summary:
    """For ratios of which more is better."""

    def summary(rows: Sequence[Row]) -> Iterator[Figure]:
        for name in ratios(rows[0]):
            mean, worst = _mean_and_worst(name, _column(rows, ratios, name))
            case = next(row.case for row in rows if ratios(row).get(name) == worst.value)
            yield mean
            yield Figure(f"{worst.name} ({case.cell}, {' × '.join(map(str, case.shape))})", worst.value)

    return summary


def costs(ratios: Callable[[Row], Ratios]) -> Summary:
    """For ratios of which less is better."""
    return lambda rows: [
        Figure(f"{name}: worst case", max(_column(rows, ratios, name))) for name in ratios(rows[0])
    ]


def by_task(summary: Summary) -> Summary:
    return lambda rows: [
        Figure(f"{task}, {name}", value)
        for task in dict.fromkeys(row.case.task for row in rows)
        for name, value in summary([row for row in rows if row.case.task == task])
    ]
