"""Cells of a few numbers a step, whose time would go into the loop's bookkeeping.

Such a cell is compiled again for its sizes, as one kernel that takes a run of steps at a time. Its values are
local arrays, which the compiler keeps in registers.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ...cell.ir import nodes
from ...cell.ir.description import Cell, Output, write
from ...cell.ir.dtypes import resolved
from ...cell.ir.layout import Layout
from ...cell.ir.nodes import Block, Node, Operand
from ...cell.ir.sizes import BATCH, STEPS, Size, Unknown, evaluate, unknowns, volume
from ...cell.ir.windows import Window, along
from ...cell.primitives import primitive, routine
from .stages import Program

# A shorter call would not repay the compiler, and a larger batch keeps the usual kernels busy.
_MIN_STEPS, _LARGEST_BATCH = 128, 8
# The numbers along one axis, in one value, and in all that a step computes.
_LONGEST_AXIS, MAX_NUMBERS, _MAX_WORK = 64, 256, 2048

Fixed = tuple[tuple[Size, int], ...]


def is_long(sizes: Mapping[Unknown, int]) -> bool:
    return sizes.get(STEPS, 0) >= _MIN_STEPS and sizes[BATCH] <= _LARGEST_BATCH


def may_take_runs(layout: Layout, real: str, sizes: dict[Unknown, int]) -> bool:
    """What can be told without lowering the cell."""
    cell = layout.cell
    if cell.schedule != "dense" or cell.keys or any(out.kind == "shifted" for out in cell.outputs):
        return False
    matrices = [matrix for node in cell.nodes for matrix in node.matrices]
    shapes = [s.node.shape for s in cell.states] + [(m.rows, m.columns) for m in matrices]
    is_small = all(evaluate(volume(shape), sizes) <= MAX_NUMBERS for shape in shapes)
    return is_small and all(resolved(matrix.operand.dtype, real) == real for matrix in matrices)


def fixed_sizes(program: Program, sizes: dict[Unknown, int]) -> Fixed | None:
    """The sizes to compile for, or None if the step is not narrow. Those of a table stay arguments."""
    shapes = []
    for work in (work for stage in program.stages for work in stage.work):
        if not work.is_loop and routine(work.value).header != "routines.h":
            return None
        is_scattered = not work.is_loop and isinstance(work.target, int)
        shapes += [(work.value.args[0] if is_scattered else work.value).shape]
        shapes += [work.target.shape] if isinstance(work.target, Node) and work.window is not None else []
    axes = [size for shape in shapes for size in shape]
    volumes = [evaluate(volume(shape), sizes) for shape in shapes]
    if not volumes or not 0 < min(volumes) <= max(volumes) <= MAX_NUMBERS or sum(volumes) > _MAX_WORK:
        return None
    if any(evaluate(size, sizes) > _LONGEST_AXIS for size in axes):
        return None
    # A sum over the steps is kept in float64 if its size is known.
    for array in (out.operand for out in program.cell.outputs if "t" not in out.operand.axes):
        if evaluate(array.width or 1, sizes) <= MAX_NUMBERS:
            axes += [size for axis, size in zip(array.axes, array.shape, strict=True) if axis == "c"]
    small = [unknown for unknown in unknowns(*axes) if sizes[unknown] <= _LONGEST_AXIS]
    return tuple((size, evaluate(size, sizes)) for size in dict.fromkeys([*small, *axes]))


def without_products(layout: Layout) -> Layout:
    """With sums of elementwise products in their place. A matrix becomes an array like any other."""

    def make(node: Node, args: list[Node]) -> Node:
        if node.matrices:
            terms = [
                _matmul(x, _block(matrix, node.dtype)) for x, matrix in zip(args, node.matrices, strict=True)
            ]
            return sum(terms[1:], terms[0])
        is_matmul = primitive(node).multiplies and routine(node).header == "routines.h"
        return _matmul(*args) if is_matmul else node.with_args(args)

    def output(out: Output) -> Output:
        if out.kind != "outer":
            return out
        pieces = [(_window(block), _outer(left, right)) for left, right, block in out.outer_terms]
        return write(_plain(out.operand), nodes.join(out.operand.shape, pieces))

    cell: Cell = layout.cell.rebuilt(make)
    cell = replace(cell, outputs=tuple(map(output, cell.outputs)))
    return replace(layout, cell=cell, operands=tuple(map(_plain, layout.operands)))


def _plain(operand: Operand) -> Operand:
    return replace(operand, axes=operand.axes.replace("m", "c"))


def _window(block: Block) -> Window:
    picks = along(0, block.row), along(1, block.column)
    return picks[::-1] if block.transposed else picks


def _block(block: Block, dtype: str) -> Node:
    whole = nodes.read(_plain(block.operand), block.operand.shape)
    return nodes.cast(nodes.view(whole, (block.rows, block.columns), _window(block)), dtype)


def _matmul(left: Node, right: Node) -> Node:
    """`right` is one matrix, or has the axes that `left` has in front."""
    shape, inner = (*left.shape, right.shape[-1]), left.rank - 1
    a = nodes.broadcast(left, shape, range(left.rank))
    b = nodes.broadcast(right, shape, [*range(right.rank - 2), inner, inner + 1])
    return nodes.reduce("sum", a * b, [inner])


def _outer(left: Node, right: Node) -> Node:
    shape, lead = (*left.shape, right.shape[-1]), range(left.rank - 1)
    terms = nodes.broadcast(left, shape, range(left.rank)) * nodes.broadcast(right, shape, [*lead, left.rank])
    return nodes.reduce("sum", terms, lead)
