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
from ...cell.primitives.routines import Matmul
from .stages import Program

# A shorter call would not repay the compiler, and a larger batch keeps the usual kernels busy.
_MIN_STEPS, _MAX_BATCH = 128, 8
# The numbers along one axis, in one value, and in all that a step computes.
_MAX_AXIS, MAX_NUMBERS, _MAX_WORK = 64, 256, 2048


def is_long(sizes: Mapping[Unknown, int]) -> bool:
    return sizes.get(STEPS, 0) >= _MIN_STEPS and sizes[BATCH] <= _MAX_BATCH


def may_take_runs(layout: Layout, real: str, sizes: dict[Unknown, int]) -> bool:
    """What can be told without lowering the cell."""
    cell = layout.cell
    if cell.schedule != "dense" or cell.keys or any(out.kind == "shifted" for out in cell.outputs):
        return False
    matrices = [matrix for node in cell.nodes for matrix in node.matrices]
    shapes = [s.node.shape for s in cell.states] + [(m.rows, m.columns) for m in matrices]
    is_small = all(evaluate(volume(shape), sizes) <= MAX_NUMBERS for shape in shapes)
    return is_small and all(resolved(matrix.operand.dtype, real) == real for matrix in matrices)


def literal_sizes(program: Program, sizes: dict[Unknown, int]) -> tuple[tuple[Size, int], ...] | None:
    """The sizes to compile for, or None if the step is not narrow. Those of a table stay arguments."""
    shapes = []
    for work in (work for stage in program.stages for work in stage.work):
        if not work.is_loop and not routine(work.value).is_light:
            return None
        is_scattered = not work.is_loop and isinstance(work.target, int)
        shapes.append(work.value.args[0].shape if is_scattered else work.value.shape)
        if isinstance(work.target, Node) and work.window is not None:
            shapes.append(work.target.shape)
    axes = [size for shape in shapes for size in shape]
    volumes = [evaluate(volume(shape), sizes) for shape in shapes]
    if not volumes or not 0 < min(volumes) <= max(volumes) <= MAX_NUMBERS or sum(volumes) > _MAX_WORK:
        return None
    if any(evaluate(size, sizes) > _MAX_AXIS for size in axes):
        return None
    # A sum over the steps is kept in float64 if its size is known.
    for array in (out.operand for out in program.cell.outputs if "t" not in out.operand.axes):
        if evaluate(array.width or 1, sizes) <= MAX_NUMBERS:
            axes += array.row_shape
    small = [unknown for unknown in unknowns(*axes) if sizes[unknown] <= _MAX_AXIS]
    return tuple((size, evaluate(size, sizes)) for size in dict.fromkeys([*small, *axes]))


def without_products(layout: Layout) -> Layout:
    """With sums of elementwise products in their place. A matrix becomes an array like any other."""

    def make(node: Node, args: list[Node]) -> Node:
        if node.matrices:
            terms = [
                _matmul(x, _block(matrix, node.dtype)) for x, matrix in zip(args, node.matrices, strict=True)
            ]
            return sum(terms[1:], terms[0])
        return _matmul(*args) if isinstance(primitive(node), Matmul) else node.with_args(args)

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
    inner, columns = left.rank - 1, left.rank
    return nodes.contract(left, range(left.rank), right, [*range(right.rank - 2), inner, columns], [inner])


def _outer(left: Node, right: Node) -> Node:
    leading = range(left.rank - 1)
    return nodes.contract(left, range(left.rank), right, [*leading, left.rank], leading)
