"""Indexes the short axes of states by comparisons, which take a whole vector of tokens at once."""

from __future__ import annotations

from ..ir import nodes
from ..ir.description import Cell
from ..ir.dtypes import item_size
from ..ir.nodes import Node, apply
from ..primitives import primitive
from ..primitives.routines import Indexing, Put, Scatter, Take


def index_by_selects(cell: Cell) -> Cell:
    """Those ops that have one index for each row of a table that is in lanes anyway: one that is carried from
    step to step, or in a cell without states one that is computed."""
    carried = nodes.descendants(cell.nodes, cell.state_of).intersection(nodes.walk(cell.carried))
    in_lanes = carried if cell.states else {node for node in cell.nodes if node.args}

    def make(node: Node, args: list[Node]) -> Node:
        entry = primitive(node)
        if not isinstance(entry, Indexing) or node.args[1].rank != node.detail:
            return node.with_args(args)
        table, axis = entry.sides(node)[0], node.detail
        if table not in in_lanes:
            return node.with_args(args)
        shape, length = table.shape, table.shape[axis]
        others, dtype = (
            [i for i in range(table.rank) if i != axis],
            f"int{max(8 * item_size(node.dtype), 32)}",
        )
        place = nodes.cast(apply("place", args[1], nodes.size_of(length)), dtype)
        places = nodes.broadcast(nodes.iota(length, dtype), shape, [axis])
        is_hit = apply("eq", places, nodes.broadcast(nodes.spread(place, args[1].shape), shape, range(axis)))
        if isinstance(entry, Take):  # a sum would lose the sign of a zero
            return nodes.reduce("pick", apply("switch", is_hit, args[0], 0), [axis])
        if isinstance(entry, Put):
            return apply("switch", is_hit, nodes.broadcast(args[0], shape, others), 0)
        assert isinstance(entry, Scatter)
        values = nodes.broadcast(args[2], shape, others)
        return apply("switch", is_hit, args[0] + values if entry.adds else values, args[0])

    return cell.rebuilt(make)
