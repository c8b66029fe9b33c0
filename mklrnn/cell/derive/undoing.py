"""States whose history is not kept: those that change in a few places, and windows that slide.

The gradient starts from the last value, and undoes each step with a log of what that step replaced.
"""

import itertools
from collections.abc import Callable, Collection

from ..ir import nodes
from ..ir.description import Cell, State
from ..ir.nodes import Node
from ..ir.sizes import Size, when_large
from ..ir.windows import shifted_by
from ..passes.in_place import writes_of


def undone_states(cell: Cell, known: Collection[Node]) -> dict[State, list[Node]]:
    """Each with its versions within a step."""
    found = {s: writes_of(s) or ([s.update] if _slide_of(s) else []) for s in cell.states}
    return {s: [s.node, *later] for s, later in found.items() if later and s.update not in known}


def _slide_of(state: State) -> tuple[int, Node, Size] | None:
    """If the update is a concatenation with most of the old value: the axis, that part, and its new start."""
    for axis in range(state.node.rank if state.lag == 1 and state.update.pieces else 0):
        pieces, shape = state.update.args, state.node.shape
        if any(x.rank != len(shape) for x in pieces):
            return None
        starts = list(itertools.accumulate((x.shape[axis] for x in pieces[:-1]), initial=0))
        if state.update.detail != tuple(shifted_by(len(shape), axis, at) for at in starts):
            continue
        for x, at in zip(pieces, starts, strict=True):
            is_view = x.window is not None and x.args[0] is state.node
            is_cut = is_view and x is nodes.cut(state.node, axis, x.detail[axis].start, x.shape[axis])
            if is_cut and 2 * when_large(x.shape[axis]) > when_large(shape[axis]):
                return axis, x, at
    return None


def undone(state: State, update: Node, load: Callable[[Node], Node]) -> dict[Node, Node]:
    """Each version of a state within a step, from its `update` and what `load` keeps of the forward pass."""
    old = state.node
    if slide := _slide_of(state):
        axis, kept, at = slide
        start, length = kept.detail[axis].start, kept.shape[axis]
        ends = (0, start), (start + length, old.shape[axis] - start - length)
        parts = {first: load(nodes.cut(old, axis, first, count)) for first, count in ends if count != 0}
        pieces = [*parts.items(), (start, nodes.cut(update, axis, at, length))]
        windows = ((shifted_by(old.rank, axis, first), x) for first, x in pieces)
        return {state.update: update, old: nodes.join(old.shape, windows)}
    versions = {}
    for scatter in reversed(writes_of(state)):
        (before, index, _), axis = scatter.args, scatter.detail
        update = versions[scatter] = nodes.reshape(update, scatter.shape)
        update = nodes.scatter(update, load(index), load(nodes.take(before, index, axis)), axis)
    return versions | {old: nodes.reshape(update, old.shape)}
