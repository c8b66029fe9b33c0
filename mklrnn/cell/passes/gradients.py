"""Shortens the gradient of a row as Theano's rewrites leave it.

That of a log-sum-exp or a mean divides each element by one number, and that of slices adds up padded rows.
"""

from __future__ import annotations

from ..ir import nodes
from ..ir.description import Cell
from ..ir.nodes import Node, apply
from ..primitives import primitive
from ..primitives.base import SUM
from ..primitives.pointwise import Pointwise


def _is_quotient(node: Node) -> bool:
    """Of a row of floats and a single number."""
    entry = primitive(node)
    is_division = isinstance(entry, Pointwise) and entry.powers == (1, -1)
    return is_division and node.is_float and bool(node.args[0].shape) and not node.args[1].shape


def shorten_gradients(cell: Cell) -> Cell:
    known: set[Node] = set()

    def known_sum(x: Node) -> Node | None:
        """The sum of x, from one that the cell has anyway."""
        entry = primitive(x)
        if (total := nodes.reduce("sum", x)) in known:
            return total
        is_scaled = _is_quotient(x) or (isinstance(entry, Pointwise) and entry.negates)
        inner = known_sum(x.args[0]) if is_scaled else None
        return inner and apply(x.op, inner, *x.args[1:])

    def make(old: Node, args: list[Node]) -> Node:
        node = old.with_args(args)
        if (entry := primitive(node)).reducer is SUM and not node.shape:
            node = known_sum(args[0]) or node
        elif _is_quotient(node) and nodes.is_truth(args[0]):
            node = apply("switch", args[0], 1 / args[1], 0 / args[1])
        elif isinstance(entry, Pointwise) and entry.sums_rows and all(x.pieces for x in args):
            node = nodes.join(node.shape, [piece for x in args for piece in x.pieces])
        known.add(node)
        return node

    return cell.rebuilt(make)
