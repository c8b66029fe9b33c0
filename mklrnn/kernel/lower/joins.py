"""Spares the memory of a joined row whose pieces lie in another one anyway.

A GRU's backward step joins the gradients of its gates twice, once for each weight matrix. The row that feeds
no state is only multiplied and summed, which can as well be done piece by piece.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, replace

from ...cell import nodes
from ...cell.description import Cell, Output, outer
from ...cell.nodes import Node, pieces_of
from ...cell.sizes import Size


@dataclass(frozen=True)
class SumOfPieces(Output):
    """A "write" that sums over tokens, and adds each of its values at its own offset in the row."""

    offsets: tuple[Size, ...] = ()


def drop_repeated_joins(cell: Cell) -> Cell:
    dropped = _repeated_joins(cell)

    def make(node: Node, args: list[Node]) -> Node:
        if node.op != "product" or node.args[0] not in dropped:
            return node.with_args(args)
        terms = (piece @ node.detail.row_block(at, piece.width) for at, piece in pieces_of(args[0]))
        return functools.reduce(operator.add, terms)

    new = nodes.rebuild(cell.roots, make)

    def output(out: Output, mapped: Output) -> Output:
        if dropped.isdisjoint(out.values):
            return mapped
        if out.kind == "write":
            (join,) = mapped.values
            return SumOfPieces(out.operand, join.args, offsets=join.detail)
        terms = []
        for left, right, block in out.outer_terms:
            pieces = pieces_of(new[right]) if right in dropped else [(0, new[right])]
            terms += [(new[left], piece, block.column_block(at, piece.width or 1)) for at, piece in pieces]
        return outer(out.operand, terms)

    result = cell.mapped(new)
    return replace(result, outputs=tuple(map(output, cell.outputs, result.outputs)))


def _repeated_joins(cell: Cell) -> set[Node]:
    feeding = set(nodes.walk(s.update for s in cell.states))
    housed = {piece for node in feeding if node.op == "join" for piece in node.args}
    whole = feeding | {arg for node in cell.nodes if node.op != "product" for arg in node.args}
    for out in cell.outputs:
        if out.kind == "outer":
            whole.update(left for left, _, _ in out.outer_terms)
        elif out.kind != "write" or out.operand.per_token:
            whole.update(out.values)
    joins = (node for node in cell.nodes if node.op == "join" and node not in whole)
    return {join for join in joins if not housed.isdisjoint(join.args)}
