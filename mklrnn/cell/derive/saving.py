"""Which forward values training keeps for the backward cell, and which that cell recomputes."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ..ir.description import Cell
from ..ir.dtypes import item_size
from ..ir.nodes import Node, descendants, unreshaped, walk
from ..ir.sizes import Size
from ..primitives import is_costly, is_pointwise, primitive
from ..primitives.reductions import MAX, Argmax
from ..primitives.routines import Take
from .undoing import undone_states


def choose_saved(cell: Cell, wanted: Collection[Node], known: Iterable[Node]) -> list[Node]:
    """Values of `cell` from which `wanted` follow; `known` ones are free.

    A bulky or a broadcast value is always recomputed. Of the others, products and reductions never are, and
    the rest if that keeps no more arrays alive than saving them would.
    """
    kept = dict.fromkeys(known)
    undone = {version for versions in undone_states(cell, kept).values() for version in versions}
    kept.update((s.update, None) for s in cell.states if s.node in wanted and s.node not in undone)
    bulky = _bulky(cell)
    needs: dict[Node, list[Node]] = {}  # what must be kept in order to have each node

    def needed_for(node: Node) -> list[Node]:
        if node in undone:
            return []
        if isinstance(primitive(node), Take) and unreshaped(node.args[0]) in undone:
            return [node]
        if state := cell.state_of.get(node):
            return [state.update]
        if node.operand:
            return [node] if node.shape and (node.operand.per_token or "k" in node.operand.axes) else []
        below = [x for x in dict.fromkeys(x for arg in node.args for x in needs[arg]) if x not in kept]
        if node in bulky or (node.window is not None and primitive(node).repeated(node)):
            return below
        if primitive(node).contracts:
            return [node]
        # A view is narrower than what it is cut from, and a costly function is worth an array.
        is_part = primitive(node).is_alias and not primitive(node).keeps_elements
        allowed = 0 if is_part or is_costly(node) else 1
        rows = sum(bool(x.shape) for x in below)
        return below if rows <= allowed and (node.shape or not rows) else [node]

    for node in cell.nodes:
        needs[node] = [] if node in kept and node not in cell.state_of else needed_for(node)
        if node in wanted:
            kept.update(dict.fromkeys(needs[node]))
    # An input is at hand anyway, unless it is the history of a state.
    updates = {s.update for s in cell.states}
    return [node for node in kept if not node.operand or node in updates]


def inner_history_bytes(cell: Cell) -> Size:
    """About what each token saves only if the cell `keeps_loops`."""
    rank, total = _rank_of_recurrence(cell), list[Size]()
    for loop in dict.fromkeys(node.detail.loop for node in cell.nodes if node.holds_loop):
        values = choose_saved(loop.cell, loop.cell.nodes, ())
        total += [loop.steps * (x.width or 1) * item_size(x.dtype) for x in values if x.rank >= rank]
    return sum(total)


def _rank_of_recurrence(cell: Cell) -> int:
    states = [s.node for s in cell.states]
    products = [node for node in descendants(cell.nodes, states) if node.matrices]
    return min((node.rank for node in products or states if node.shape), default=1)


def _finds_a_maximum(node: Node) -> bool:
    return primitive(node).reducer is MAX or isinstance(primitive(node), Argmax)


def _bulky(cell: Cell) -> set[Node]:
    """The values that may be much larger than the state: those with more axes than the recurrence has, as in
    attention, and those with an element for each word of a vocabulary."""
    rank, feeding = _rank_of_recurrence(cell), set(walk(cell.carried))
    products = [node for node in cell.nodes if node.matrices]

    # A vocabulary shows by a product that feeds no state, by a softmax or an argmax, or by one-hot rows.
    scores = {node.args[0] for node in cell.nodes if _finds_a_maximum(node) and node.detail == (node.rank,)}
    for node in reversed(cell.nodes):
        if node in scores and is_pointwise(node):
            scores.update(arg for arg in node.args if arg.shape)
    # A product that is added up over the steps, column for column, is as good as one that feeds a state.
    for out in cell.outputs:
        if out.kind == "write" and "b" in out.operand.axes and not out.operand.per_token:
            feeding.update(node for node in walk(out.values) if node.rank <= out.values[0].rank)
    words = {node for node in products if node not in feeding or node in scores}
    for node in cell.nodes:
        inherits = primitive(node).keeps_elements and node.shape and not words.isdisjoint(node.args)
        if inherits or primitive(node).spans_indices:
            words.add(node)

    # A product of the shape of a state is worth its memory, as the history of that state is.
    undone = undone_states(cell, ())
    shapes = {s.node.shape for s in cell.states if s not in undone}

    def is_kept(node: Node) -> bool:
        return cell.keeps_loops if node.holds_loop else primitive(node).multiplies and node.shape in shapes

    return words.union(node for node in cell.nodes if node.rank > rank and not is_kept(node))
