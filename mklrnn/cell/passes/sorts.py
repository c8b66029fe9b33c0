"""Where only some ranks of a sorted row are read, they are selected and the others are not sorted."""

from __future__ import annotations

from ..ir import nodes
from ..ir.description import Cell
from ..ir.nodes import Node
from ..ir.windows import Pick


def select_ranks(cell: Cell) -> Cell:
    def make(node: Node, args: list[Node]) -> Node:
        return (_selected(node, args[0]) if node.window else None) or node.with_args(args)

    return cell.rebuilt(make)


def _selected(view: Node, source: Node) -> Node | None:
    is_taken = source.op == "take" and source.detail == source.rank - 1 == source.args[1].rank - 1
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
