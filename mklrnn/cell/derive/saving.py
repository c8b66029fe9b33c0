"""Which forward values training keeps for the backward cell, and which that cell recomputes."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ..description import Cell
from ..nodes import Node
from ..pointwise import is_costly


def choose_saved(cell: Cell, wanted: Collection[Node], known: Iterable[Node]) -> list[Node]:
    """Values of `cell` from which `wanted` follow without a product or a sum; `known` ones are free.

    A value is recomputed if that keeps no more arrays alive than saving it would.
    """
    kept = dict.fromkeys(known)
    kept.update((s.update, None) for s in cell.states if s.node in wanted)

    def cost(node: Node, seen: dict[Node, list[Node]]) -> list[Node]:
        """What else must be kept in order to have `node`."""
        if node not in seen:
            seen[node] = [] if node in kept else new_values(node, seen)
        return seen[node]

    def new_values(node: Node, seen: dict[Node, list[Node]]) -> list[Node]:
        if node.op == "state":
            update = cell.state_of(node).update
            return [] if update in kept else [update]
        if node.op == "input":
            large = node.detail.per_token or "k" in node.detail.axes
            return [node] if large and node.width is not None else []
        if node.op in ("product", "sum"):
            return [node]
        below = list(dict.fromkeys(value for arg in node.args for value in cost(arg, seen)))
        rows = sum(value.width is not None for value in below)
        # A slice is narrower than what it is cut from, and a costly function is worth an array.
        allowed = 0 if node.op == "slice" or is_costly(node) else 1
        return below if rows <= allowed else [node]

    for node in cell.nodes:
        if node in wanted:
            kept.update(dict.fromkeys(cost(node, {})))
    # An input is at hand anyway, unless it is the history of a state.
    updates = {s.update for s in cell.states}
    return [node for node in kept if node.op != "input" or node in updates]
