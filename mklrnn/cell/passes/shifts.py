"""Reads the pieces of a join where they lie, if it only shifts a value along an axis.

So it is with stacks, sliding windows and the tables of an alignment. The join then takes no pass of its own.
"""

from __future__ import annotations

import functools
import operator

from ..ir import nodes
from ..ir.description import Cell
from ..ir.nodes import Node
from ..ir.sizes import volume, when_large
from ..ir.windows import Window, mentioned
from ..primitives import POINTWISE, is_pointwise

_MAX_PIECES = 10
# One piece must fill so much of the join.
_MIN_SHARE = 0.6


def inline_shifts(cell: Cell) -> Cell:
    feeding = set(nodes.walk(cell.carried))
    uses = cell.count_uses()

    def is_pushed(x: Node) -> bool:
        return uses[x] == 1 and bool(x.shape) and is_pointwise(x) and POINTWISE[x.op].keeps_zeros

    def is_cut(x: Node) -> bool:
        return any(map(is_cut, x.args)) if is_pushed(x) else x.window is not None

    def is_shift(join: Node) -> bool:
        if not 0 < len(join.pieces) <= _MAX_PIECES or not join.is_float or join not in feeding:
            return False
        is_boxes = all(_is_box(window, piece) for window, piece in join.pieces)
        in_memory = [x for x in join.args if is_cut(x) or join.args.count(x) > 1]
        largest = max((when_large(volume(x.shape)) for x in in_memory), default=0)
        return is_boxes and largest > _MIN_SHARE * when_large(volume(join.shape))

    def padded(x: Node, window: Window, piece: Node, join: Node) -> Node:
        if is_pushed(x):
            return Node(x.op, tuple(padded(arg, window, piece, join) for arg in x.args), join.shape)
        return Node("pad", (new[x],), join.shape, (window, piece.shape))

    new: dict[Node, Node] = {}
    for node in cell.nodes:
        if is_shift(node):
            pieces = [
                padded(x, window, x, node)
                for window, x in node.pieces
                if x is not nodes.zeros(x.shape, x.dtype)
            ]
            total = functools.reduce(operator.add, pieces)
            new[node] = total if is_pointwise(total) else Node("copy", (total,), node.shape)
        else:
            new[node] = node.with_args([new[arg] for arg in node.args])
    return cell.mapped(new)


def _is_box(window: Window, piece: Node) -> bool:
    steps = [[step for _, step in pick.steps] for pick in window]
    return mentioned(window) == list(range(piece.rank)) and all(own in ([], [1]) for own in steps)
