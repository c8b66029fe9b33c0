"""Two pictures: our speed over the fastest peer's for every cell and shape, and the whole models."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure

from . import figures
from .cases import TASKS, Shape
from .plans import GRID_SHAPES, PRECISIONS, THREADS
from .results import Results, Row

Lead = Callable[[Row, int], float]

_CELLS = {"lstm": ("LSTM", "#0072B2"), "gru": ("GRU", "#D55E00"), "rnn": ("plain RNN", "#009E73")}


def _panel(axes: Any, title: str, rows: Sequence[Row], shapes: Sequence[Shape], lead: Lead) -> None:
    for index, (cell, (name, colour)) in enumerate(_CELLS.items()):
        own = [row for row in rows if row.case.cell == cell]
        heights = [shapes.index(row.case.shape) + 0.25 * (index - 1) for row in own]
        for n, face in zip(THREADS, (colour, "none"), strict=True):
            label = f"{name}, {n} thread{'s' * (n > 1)}"
            axes.plot([lead(row, n) for row in own], heights, "o", color=colour, mfc=face, label=label)
    leads = [[lead(row, n) for row in rows] for n in THREADS]
    low, high = min(0.8, 0.9 * min(map(min, leads))), max(2.2, 1.1 * max(map(max, leads)))
    powers = range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)
    ticks = [2.0**power for power in powers if len(powers) <= 8 or power % 2 == 0]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.set_xlim(low, high)
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=1)
    axes.grid(axis="x", color="0.85")
    for band in range(0, len(shapes), 2):
        axes.axhspan(band - 0.5, band + 0.5, color="0.95", zorder=0)
    one, two = map(geometric_mean, leads)
    axes.set_title(title, fontsize=11)
    axes.set_xlabel(f"geometric mean:\n{one:.2f}× on 1 thread, {two:.2f}× on 2")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw(results: Results, path: Path) -> None:
    """Draw those of the sections that were measured, if any was."""
    panels: dict[str, tuple[Sequence[Row], Lead]] = {
        f"{task.capitalize()}, float32": (results.sections[task], figures.lead)
        for task in TASKS
        if task in results.sections
    }
    frozen = [row for row in results.sections.get("frozen", ()) if row.case.shape in GRID_SHAPES]
    for precision in PRECISIONS[1:] if frozen else ():
        panels[f"Frozen, {precision}"] = frozen, partial(figures.frozen_lead, precision=precision)
    if not panels:
        return
    shapes = sorted({row.case.shape for rows, _ in panels.values() for row in rows}, key=lambda s: s[1:])
    figure = Figure(figsize=(12, 6), dpi=110, layout="constrained")
    (axes,) = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for panel, (title, (rows, lead)) in zip(axes, panels.items(), strict=True):
        _panel(panel, title, rows, shapes, lead)
    axes[0].set_yticks(range(len(shapes)), ["{} × {} × {}".format(*shape) for shape in shapes])
    axes[0].set_ylim(len(shapes) - 0.5, -0.5)
    axes[0].set_ylabel("steps × batch × width")
    machine = f"{results.machine['processor']}, {results.machine['vectors']}"
    figure.suptitle(
        f"Speed of a theano.scan with mklrnn, over the fastest peer at that precision or above\n{machine}"
    )
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path)


_LIBRARIES = {"mklrnn": "#0072B2", "PyTorch": "#D55E00", "JAX": "#009E73", "stock": "0.6"}


def draw_models(results: Results, path: Path) -> None:
    """Each library's speed on each whole model, over stock Theano's, if they were measured."""
    if not (rows := results.sections.get("models")):
        return
    figure = Figure(figsize=(10, 6), dpi=120, layout="constrained")
    panels = figure.subplots(1, len(THREADS), sharex=True, sharey=True)
    for axes, n in zip(panels, THREADS, strict=True):

        def time(row: Row, name: str, most: int = n) -> float:
            """A rival that is faster on fewer threads may use fewer."""
            return min(row.values[f"{name}/{k}"] for k in range(most if name == "mklrnn" else 1, most + 1))

        for index, (name, colour) in enumerate(_LIBRARIES.items()):
            heights = [place + 0.21 * (index - 1.5) for place in range(len(rows))]
            speeds = [time(row, "stock") / time(row, name) for row in rows]
            bars = axes.barh(heights, speeds, 0.2, color=colour, label=name.replace("stock", "stock Theano"))
            axes.bar_label(
                bars,
                [f"{1e3 * time(row, name):.{3 + (time(row, name) >= 1)}g} ms" for row in rows],
                padding=3,
                fontsize=8,
            )
        mean = geometric_mean(figures.port_ratios(row)[f"vs best port/{n}"] for row in rows)
        axes.set_title(
            f"{n} thread{'s' * (n > 1)}: {mean:.2f}× the better port (geometric mean)", fontsize=11
        )
        axes.set_xlabel("speed over stock Theano")
        axes.xaxis.set_major_formatter("{x:g}×")
        axes.margins(x=0.15)
        axes.grid(axis="x", color="0.9")
        axes.set_axisbelow(True)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    panels[0].set_yticks(range(len(rows)), [row.case.cell.replace("-", " ") for row in rows])
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    machine = f"{results.machine['processor']}, {results.machine['vectors']}, float32"
    figure.suptitle(f"One update of a whole model: longer is faster\n{machine}")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path)
