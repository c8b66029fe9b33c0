"""Lets a cell read the blocks of a gate matrix where they lie.

Lasagne joins the matrices of its gates on every call, which is most of the time of a call of one step.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import theano
import theano.tensor as T
from theano import gof
from theano.compile.ops import Shape_i

from ..cell.ir import nodes
from ..cell.ir.equalities import Equalities
from ..cell.ir.layout import Check
from ..cell.ir.nodes import Node, Operand
from ..cell.ir.sizes import Size, Unknown
from ..cell.ir.windows import along
from ..ops.recurrence import Recurrence
from .native import Variable

# Narrower blocks, or ones that leave more of their last vector empty, would slow a long sequence down.
_NARROWEST = 128
_VECTOR = 16
_MAX_PADDING = 1.04


def _blocks(x: Variable) -> list[Variable]:
    """The shared variables that x joins side by side, if they are worth keeping apart as they are now."""
    axis, *blocks = x.owner.inputs
    if T.extract_constant(axis) not in (1, -1):
        return []
    if not all(isinstance(block, theano.compile.SharedVariable) and block.type == x.type for block in blocks):
        return []
    widths = [block.get_value(borrow=True).shape[1] for block in blocks]
    return blocks if all(map(_fills_vectors, widths)) else []


def _fills_vectors(width: int) -> bool:
    padded = math.ceil(width / _VECTOR) * _VECTOR
    return width >= _NARROWEST and padded <= width * _MAX_PADDING


def _takes_whole_rows(node: gof.Apply | str, index: int) -> bool:
    """Whether it is a cell that only multiplies by all the columns of that input. No gradient's does."""
    if isinstance(node, str) or type(node.op) is not Recurrence or index >= len(node.op.layout.operands):
        return False
    layout = node.op.layout
    operand = layout.operands[index]
    same = Equalities((check.left, check.right) for check in layout.checks).same

    def has_all_columns(matrix: nodes.Block) -> bool:
        return not matrix.transposed and matrix.column == 0 and same(matrix.columns, operand.shape[1])

    used = [matrix for value in layout.cell.nodes for matrix in value.matrices if matrix.operand == operand]
    return bool(used) and all(map(has_all_columns, used))


def _apart(node: gof.Apply, index: int, blocks: list[Variable]) -> list[Variable]:
    """The outputs of a cell that takes `blocks` in place of its input `index`."""
    layout = node.op.layout
    whole = layout.operands[index]
    widths = [Unknown(f"the columns of block {i} of {whole.name}") for i in range(len(blocks))]
    parts = [Operand(f"block {i} of {whole.name}", "mm", (whole.shape[0], n)) for i, n in enumerate(widths)]
    offsets: list[Size] = [0, *itertools.accumulate(widths, lambda a, b: a + b)]

    def product(left: Node, matrix: nodes.Block) -> Node:
        if matrix.operand != whole:
            return left @ matrix
        pieces = [left @ replace(matrix, operand=part, columns=part.shape[1]) for part in parts]
        leading = tuple(map(along, range(left.rank - 1)))
        places = [(*leading, along(left.rank - 1, offset)) for offset in offsets]
        return nodes.join((*left.shape[:-1], matrix.columns), zip(places, pieces, strict=False))

    def make(old: Node, args: list[Node]) -> Node:
        if all(matrix.operand != whole for matrix in old.matrices):
            return old.with_args(args)
        first, *others = map(product, args, old.detail)
        return sum(others, first)

    message = f"the blocks of {whole.name} have {{0}} columns in all, and it needs {{1}}"
    new = replace(
        layout,
        cell=layout.cell.rebuilt(make),
        operands=(*layout.operands[:index], *parts, *layout.operands[index + 1 :]),
        checks=(*layout.checks, Check(offsets[-1], whole.shape[1], message)),
    )
    arguments = [*node.inputs[:index], *blocks, *node.inputs[index + 1 :]]
    # A size that only the whole matrix gave is now an argument.
    for unknown, source in layout.sources.items():
        if source == (index, 1) and unknown not in new.sources:
            new = replace(new, given=(*new.given, unknown))
            arguments.append(T.add(*map(Shape_i(1), blocks)))
    return list(Recurrence(new)(*arguments, return_list=True))


def keep_blocks_apart(fgraph: gof.FunctionGraph) -> None:
    for joined in [node.outputs[0] for node in fgraph.toposort() if type(node.op) is T.Join]:
        blocks = _blocks(joined) if joined.ndim == 2 else []
        if not blocks or not all(_takes_whole_rows(node, index) for node, index in joined.clients):
            continue
        while joined.clients:
            node, index = joined.clients[0]
            with theano.change_flags(compute_test_value="off"):
                outputs = _apart(node, index, blocks)
            fgraph.replace_all(zip(node.outputs, outputs, strict=True), reason="mklrnn")
