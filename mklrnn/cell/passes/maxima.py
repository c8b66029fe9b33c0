"""Spares the gradient of log(sum(exp(x - max(x)))) its passes for the maximum, whose slope is always -1.

Where the program adds the maximum again, the two slopes cancel.
"""

from __future__ import annotations

from ..ir import nodes
from ..ir.description import Cell
from ..ir.nodes import Node, apply
from ..primitives import primitive


def _log_total(x: Node, shift: Node, axes: tuple[int, ...]) -> Node:
    kept = [axis for axis in range(x.rank) if axis not in axes]
    return apply("log", nodes.reduce("sum", apply("exp", x - nodes.broadcast(shift, x.shape, kept)), axes))


def hold_shifts(cell: Cell) -> Cell:
    def make(old: Node, args: list[Node]) -> Node:
        way = [node := old.with_args(args)]
        while len(way) < 5 and way[-1].args:
            way.append(way[-1].args[0])
        if len(way) < 5 or not node.is_float or not primitive(way[1]).reducer:
            return node
        x, axes = way[4], way[1].detail
        top = nodes.reduce("max", x, axes)
        if x.shape != way[2].shape or node is not _log_total(x, top, axes):
            return node
        held = _log_total(x, apply("stop_grad", top), axes)
        return apply("with_grad_of", held, held - top)

    return cell.rebuilt(make)
