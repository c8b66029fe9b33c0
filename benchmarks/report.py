"""The results as Markdown: the main figures, the shapes on which we lose, and each section's table."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from statistics import median

from .figures import fastest_peer, lead
from .plans import THREADS
from .results import Results, Row
from .sections import SECTIONS, Section

_PER_UNIT = {"s": 1, "ms": 1e3, "µs": 1e6, "MB": 1e-6}
_CASE = ("cell", "task", "T, B, H")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}" if value < 100 else f"{value:.0f}"


def _case(row: Row) -> list[str]:
    return [row.case.cell, row.case.task, ", ".join(map(str, row.case.shape))]


def _measured(results: Results) -> list[tuple[str, Section, list[Row]]]:
    return [(name, SECTIONS[name], results.sections[name]) for name in SECTIONS if results.sections.get(name)]


def figures_table(results: Results) -> str:
    lines = [
        [name, figure.name, _number(figure.value)]
        for name, section, rows in _measured(results)
        for figure in section.summary(section.ratios)(rows)
    ]
    return _table(["section", "figure", "measured"], lines)


def _losses(results: Results) -> str:
    names = ("inference", "training", "deepbench")
    races = [(row, n) for name in names for row in results.sections.get(name, []) for n in THREADS]
    lines = [
        [*_case(row), str(n), fastest_peer(row, n), f"{lead(row, n):.2f}"]
        for row, n in sorted(races, key=lambda race: lead(*race))
        if lead(row, n) < 1
    ]
    if not lines:
        return "None." if races else "Not measured."
    return _table([*_CASE, "threads", "fastest peer", "our share of its speed"], lines)


def details(section: Section, rows: Sequence[Row]) -> str:
    scale = _PER_UNIT[section.unit]
    cells = [{label: scale * v for label, v in row.values.items()} for row in rows]
    for own, row in zip(cells, rows, strict=True):
        with contextlib.suppress(KeyError, ValueError):  # a contender was left out
            own |= section.ratios(row)
        if "2 threads vs 1" in own:
            own["time on 2 ÷ on 1"] = 1 / own.pop("2 threads vs 1")
    labels = dict.fromkeys(label for row in rows for label in row.values)
    columns = list(labels | dict.fromkeys(name for row in cells for name in row))
    lines = [
        [*_case(row), *map(_number, map(own.get, columns))] for row, own in zip(rows, cells, strict=True)
    ]
    return f"{section.about} Measurements are in {section.unit}.\n\n{_table([*_CASE, *columns], lines)}"


def markdown(results: Results) -> str:
    machine = dict(results.machine)
    rows = [row for rows in results.sections.values() for row in rows if "FMA" in row.values]
    if rows:
        limit = median(row.case.flops / row.values["FMA"] for row in rows)
        machine["FMA limit"] = f"{limit / 1e9:.0f} GFLOP/s a core in float32"
    parts = [
        "# Benchmark results",
        "Written by `python -m benchmarks`. T is the number of steps, B the batch, and H the width of the "
        "input and the state. /1 and /2 are numbers of threads.",
        _table(["machine", ""], machine.items()),
        f"## Main figures\n\n{figures_table(results)}",
        f"## Where a peer is faster\n\n{_losses(results)}",
        *(f"## {name}\n\n{details(section, rows)}" for name, section, rows in _measured(results)),
    ]
    return "\n\n".join(parts) + "\n"
