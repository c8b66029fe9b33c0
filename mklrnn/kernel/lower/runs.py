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
from ...cell.passes.in_place import writes_of
from ...cell.primitives import is_costly, routine
from .prepare import access
from .stages import Program
from .strategy import Strategy

# A shorter call would not repay the compiler.
MIN_STEPS, _MIN_GROUP_TOKENS = 32, 256
# Fewer sequences would leave most lanes empty.
_MIN_GROUP = 8
# From so many sequences on, an engine multiplies faster than a tile within the kernel.
_ENGINE_BATCH = 3
# A batch of states of so many numbers is best taken a sequence at a time, which stays in the nearest cache.
_LARGE_STATE = 64


class Limits(NamedTuple):
    batches: range
    axis: int
    numbers: int  # of a state or a matrix
    passing: int  # of any other value, and of a matrix in float32 whose gradient the cell does not sum
    work: int  # the numbers of all values of a step


_UNROLLED, _LOOPED = Strategy(in_runs=True, unrolled=True), Strategy(in_runs=True)
# This one gains most of its speed with its sizes as arguments too.
OF_ANY_SIZE = _LOOPED._replace(across_tokens=True)

# In the order in which they are tried.
LIMITS = {
    _UNROLLED: Limits(range(9), 64, 256, 256, 2048),
    _UNROLLED._replace(across_tokens=True): Limits(range(_MIN_GROUP, sys.maxsize), 64, 64, 64, 512),
    OF_ANY_SIZE: Limits(range(_MIN_GROUP, sys.maxsize), 64, 256, 512, 8192),
    _LOOPED: Limits(range(sys.maxsize), 256, 4096, 8192, 65536),
}


def limits_of(strategy: Strategy) -> Limits:
    return LIMITS[strategy._replace(literal_sizes=())]


def few_numbers(program: Program) -> int:
    """Up to so many in a row have a register each. A costly function repays a vector sooner."""
    if not program.strategy.unrolled:
        return 0
    return 2 if any(node.shape and is_costly(node) for node in program.cell.nodes) else 5


def length_class(sizes: Mapping[Unknown, int]) -> tuple[bool, bool]:
    """Whether a call is long enough for runs of a sequence, and for those of a group."""
    steps = sizes.get(STEPS, 0)
    return steps >= MIN_STEPS, steps * sizes[BATCH] >= _MIN_GROUP_TOKENS


def may_take_runs(layout: Layout, real: str, sizes: dict[Unknown, int], strategy: Strategy) -> bool:
    """What can be told without lowering the cell."""
    cell, limits, batch = layout.cell, LIMITS[strategy], sizes[BATCH]
    if batch not in limits.batches or not length_class(sizes)[strategy.across_tokens]:
        return False
    if cell.schedule != "dense" or cell.keys or any(out.kind == "shifted" for out in cell.outputs):
        return False
    matrices = [matrix for node in cell.nodes for matrix in node.matrices]
    matrices += [block for out in cell.outputs for block in out.blocks]
    if any(x.holds_loop for x in cell.nodes) or any(
        resolved(m.operand.dtype, real) != real for m in matrices
    ):
        return False
    states = [evaluate(volume(s.node.shape), sizes) for s in cell.states if not writes_of(s)]
    if strategy.has_tiles and batch >= _ENGINE_BATCH:
        if matrices or (batch >= _MIN_GROUP and max(states, default=0) < _LARGE_STATE):
            return False
    is_light = real == "float32" and all(out.kind != "outer" for out in cell.outputs)
    largest = limits.passing if is_light else limits.numbers
    return max(states, default=0) <= limits.numbers and all(
        evaluate(m.rows * m.columns, sizes) <= largest for m in matrices
    )


def literal_sizes(program: Program, sizes: dict[Unknown, int]) -> tuple[tuple[Size, int], ...] | None:
    """The sizes to compile for, or None if the step is too large. Those of a table stay arguments."""
    limits, shapes = limits_of(program.strategy), list[Shape]()
    for work in (work for stage in program.stages for work in stage.work):
        if not work.is_loop and not routine(work.value).is_light:
            return None
        is_scattered = not work.is_loop and isinstance(work.target, int)
        if work.value in program.overwritten:
            shapes.append(work.value.args[2].shape)
        else:
            shapes.append(work.value.args[0].shape if is_scattered else work.value.shape)
        if isinstance(work.target, Node) and work.window is not None:
            shapes.append(work.target.shape)
        elif not work.is_loop and routine(work.value).multiplies:
            shapes.append(work.value.args[0].shape)
        elif work.value in program.steady:
            shapes.append(access(work.value.args[0]).base.shape)
    axes = [size for shape in shapes for size in shape]
    volumes = [evaluate(volume(shape), sizes) for shape in shapes]
    if not volumes or not 0 < min(volumes) <= max(volumes) <= limits.passing or sum(volumes) > limits.work:
        return None
    if any(evaluate(size, sizes) > limits.axis for size in axes):
        return None
    # A sum over the steps is a local array if its size is known.
    for array in (
        out.operand for out in program.cell.outputs if out.kind == "write" and "t" not in out.operand.axes
    ):
        if evaluate(array.width or 1, sizes) <= limits.numbers:
            axes += array.row_shape
    small = [unknown for unknown in unknowns(*axes) if sizes[unknown] <= limits.axis]
    return tuple((size, evaluate(size, sizes)) for size in dict.fromkeys([*small, *axes]))
