"""Long, small cells, whose time would go into the loop's bookkeeping.

Such a cell is compiled again for its sizes, as one kernel that takes a run of steps at a time. Its values are
local arrays. If they are few, its loops are unrolled, and the compiler keeps them in registers.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import NamedTuple

from ...cell.ir.dtypes import resolved
from ...cell.ir.layout import Layout
from ...cell.ir.nodes import Node
from ...cell.ir.sizes import BATCH, STEPS, Shape, Size, Unknown, evaluate, unknowns, volume
from ...cell.primitives import routine
from .prepare import access
from .stages import Program
from .strategy import Strategy

# A shorter call would not repay the compiler.
_MIN_STEPS = 128
# Fewer sequences would leave most lanes empty. So many count as one towards those steps.
_MIN_GROUP = 8


class Limits(NamedTuple):
    batches: range
    axis: int
    numbers: int  # of one value
    work: int  # the numbers of all values of a step


_UNROLLED, _LOOPED = Strategy(in_runs=True, unrolled=True), Strategy(in_runs=True)
# This one gains most of its speed with its sizes as arguments too.
OF_ANY_SIZE = _LOOPED._replace(across_tokens=True)

# In the order in which they are tried.
LIMITS = {
    _UNROLLED: Limits(range(9), 64, 256, 2048),
    _LOOPED: Limits(range(3), 256, 1024, 65536),
    _UNROLLED._replace(across_tokens=True): Limits(range(_MIN_GROUP, sys.maxsize), 64, 64, 512),
    OF_ANY_SIZE: Limits(range(_MIN_GROUP, sys.maxsize), 64, 256, 4096),
}


def limits_of(strategy: Strategy) -> Limits:
    return LIMITS[strategy._replace(literal_sizes=())]


def length_class(sizes: Mapping[Unknown, int]) -> tuple[bool, ...]:
    """Calls of one class and with the same widths take the same runs."""
    return tuple(_is_long(sizes, limits) for limits in LIMITS.values())


def _is_long(sizes: Mapping[Unknown, int], limits: Limits) -> bool:
    return (
        sizes.get(BATCH, 0) in limits.batches
        and sizes.get(STEPS, 0) * max(sizes[BATCH] // _MIN_GROUP, 1) >= _MIN_STEPS
    )


def may_take_runs(layout: Layout, real: str, sizes: dict[Unknown, int], limits: Limits) -> bool:
    """What can be told without lowering the cell."""
    cell = layout.cell
    if not _is_long(sizes, limits) or cell.schedule != "dense" or cell.keys:
        return False
    if any(out.kind == "shifted" for out in cell.outputs) or any(node.holds_loop for node in cell.nodes):
        return False
    matrices = [matrix for node in cell.nodes for matrix in node.matrices]
    shapes = [s.node.shape for s in cell.states] + [(m.rows, m.columns) for m in matrices]
    if any(resolved(matrix.operand.dtype, real) != real for matrix in matrices):
        return False
    return all(evaluate(volume(shape), sizes) <= limits.numbers for shape in shapes)


def literal_sizes(program: Program, sizes: dict[Unknown, int]) -> tuple[tuple[Size, int], ...] | None:
    """The sizes to compile for, or None if the step is too large. Those of a table stay arguments."""
    limits, shapes = limits_of(program.strategy), list[Shape]()
    for work in (work for stage in program.stages for work in stage.work):
        if not work.is_loop and not routine(work.value).is_light:
            return None
        is_scattered = not work.is_loop and isinstance(work.target, int)
        shapes.append(work.value.args[0].shape if is_scattered else work.value.shape)
        if isinstance(work.target, Node) and work.window is not None:
            shapes.append(work.target.shape)
        elif not work.is_loop and routine(work.value).multiplies:
            shapes.append(work.value.args[0].shape)
        elif work.value in program.steady:
            shapes.append(access(work.value.args[0]).base.shape)
    axes = [size for shape in shapes for size in shape]
    volumes = [evaluate(volume(shape), sizes) for shape in shapes]
    if not volumes or not 0 < min(volumes) <= max(volumes) <= limits.numbers or sum(volumes) > limits.work:
        return None
    if any(evaluate(size, sizes) > limits.axis for size in axes):
        return None
    # A sum over the steps is kept in float64 if its size is known.
    for array in (out.operand for out in program.cell.outputs if "t" not in out.operand.axes):
        if evaluate(array.width or 1, sizes) <= limits.numbers:
            axes += array.row_shape
    small = [unknown for unknown in unknowns(*axes) if sizes[unknown] <= limits.axis]
    return tuple((size, evaluate(size, sizes)) for size in dict.fromkeys([*small, *axes]))
