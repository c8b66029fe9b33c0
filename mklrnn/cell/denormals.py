"""Where a cell may take denormal numbers for 0.

Intel's processors take about 150 cycles for each operation on one, and tiny inputs and vanishing gradients
make many. But the last probabilities of a long product are denormals too, and their logarithm is an ordinary
number. So only those values are flushed that end in a saturating function, or are part of a gradient that
such functions shrink.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from .ir.description import Cell
from .ir.nodes import Node, descendants
from .primitives import has_weights, primitive
from .primitives.pointwise import POINTWISE, is_ordinary


def flushable(cell: Cell) -> frozenset[Node]:
    """The values that may be computed with denormals flushed, both those read and those made."""
    magnified = {node: args for node in cell.nodes if (args := _magnified(node, cell.vanishes))}
    seen = [x for args in magnified.values() for x in args]
    if not cell.vanishes:
        seen += [value for out in cell.outputs for value in out.values] + ([cell.until] if cell.until else [])
    return frozenset(cell.nodes).difference(magnified, _sources(cell, seen, _absorbs))


def saturates(cell: Cell) -> bool:
    """Whether the states go through products, and each of those through a saturating function."""
    states = [s.node for s in cell.states]
    feeding = _sources(cell, cell.carried, lambda node: False)
    if not any(has_weights(node) for node in feeding & descendants(cell.nodes, states)):
        return False

    def squashes(node: Node) -> bool:
        entry = POINTWISE.get(node.op)
        return entry is not None and (entry.squashes or entry.absorbs(node))

    unsquashed = descendants((node for node in cell.nodes if not squashes(node)), states)
    return not any(has_weights(node) for node in unsquashed & _sources(cell, cell.carried, squashes))


def _sources(cell: Cell, values: Iterable[Node], stops: Callable[[Node], bool]) -> set[Node]:
    """`values`, and all that reaches them in this step or a later one, but for what `stops` hides."""
    found: set[Node] = set()
    pending = list(values)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            if state := cell.state_of.get(node):
                pending.append(state.update)
            elif not stops(node):
                pending += node.args
    return found


def _magnified(node: Node, vanishes: bool) -> list[Node]:
    if primitive(node).magnifies_all:
        return list(node.args)
    entry = POINTWISE.get(node.op)
    if entry is None or entry.absorbs(node):
        return []
    places = (
        entry.magnifies_gradient if vanishes and entry.magnifies_gradient is not None else entry.magnifies
    )
    return [node.args[i] for i in places if node.args[i].is_float and not is_ordinary(node.args[i])]


def _absorbs(node: Node) -> bool:
    entry = POINTWISE.get(node.op)
    return entry is not None and entry.absorbs(node)
