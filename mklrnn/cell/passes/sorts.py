"""Spares a sort the ranks, or the places, that nothing reads."""

from __future__ import annotations

from ..ir import nodes
from ..ir.description import Cell
from ..ir.nodes import Node
from ..ir.windows import Pick


def select_ranks(cell: Cell) -> Cell:
    def make(node: Node, args: list[Node]) -> Node:
        return (_selected(node, args[0]) if node.window else None) or node.with_args(args)

    return cell.rebuilt(make)


def sort_values(cell: Cell) -> Cell:
    """Whole rows that are taken in their own order are sorted without their places."""
    uses = cell.count_uses()

    def make(node: Node, args: list[Node]) -> Node:
        if _takes_from_rows(node) and uses[node.args[1]] == 1 and args[1] == nodes.argsort(args[0]):
            return Node("sort", (args[0],), node.shape, None, node.dtype)
        return node.with_args(args)

    return cell.rebuilt(make)


def _takes_from_rows(node: Node) -> bool:
    return node.op == "take" and node.detail == node.rank - 1 == node.args[1].rank - 1


def _selected(view: Node, source: Node) -> Node | None:
    is_taken = _takes_from_rows(source)
    order = source.args[1] if is_taken else source
    if order.op != "argsort" or len((pick := view.detail[-1]).steps) > 1:
        return None
    ((axis, step),) = pick.steps or [(None, 1)]
    if step not in (1, -1):
        return None
    count = 1 if axis is None else view.shape[axis]
    start = 0 if step == 1 else count - 1
    part = nodes.argsort(order.args[0], order.detail + pick.start - start, count)
    part = nodes.take(source.args[0], part, source.detail) if is_taken else part
    return nodes.view(part, view.shape, (*view.detail[:-1], Pick(start, pick.steps)))
