"""A cell holds integers as reals. A kernel starts again in float64 if one outgrows float32, which a model
cannot do cheaply. So there the integers, and they alone, are in float64 from the start."""

from __future__ import annotations

import copy
from collections.abc import Mapping

from ...cell.description import Cell
from ...cell.nodes import Node
from .primitives import EXPORTS
from .tokens import Part, Tokens

_TESTS = ("lt", "le", "eq", "ne")
_INDEXING = ("take", "put", "replace")


def _numbers(node: Node) -> tuple[Node, ...]:
    """The arguments whose every digit may matter to the result: no index, and no condition."""
    if node.op in _INDEXING:
        return node.args[:1]
    return () if node.op in _TESTS else node.args[node.op == "switch" :]


def wide_nodes(cell: Cell) -> frozenset[Node]:
    """The integers that could be large, and what they are computed from."""
    wide: set[Node] = set()
    pending = [node for node in cell.nodes if node.op == "exact"]
    pending += [node for node in cell.nodes if pending and node.op in ("constant", "size")]
    while pending:
        if (node := pending.pop()) not in wide:
            wide.add(node)
            pending += [cell.state_of(node).update] if node.op == "state" else _numbers(node)
    return frozenset(wide)


def export_node(tokens: Tokens, node: Node, values: Mapping[Node, Part], wide: frozenset[Node]) -> Part:
    """`node`, from the `values` of its arguments."""
    own = copy.copy(tokens)
    if node in wide or (node.op in _TESTS and any(x in wide and x.number is None for x in node.args)):
        own.dtype = "float64"
    args = [values[x] for x in node.args]
    for i, (value, shape) in enumerate(args[:1] if node.op in _INDEXING else args):
        args[i] = Part(tokens.g.cast(value, own.dtype), shape)
    return EXPORTS[node.op](own, node, *args)
