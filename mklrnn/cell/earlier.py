"""Brings a cell of stored format 1 or 2 up to date.

There every value was a real. `exact` marked an integer, which had to be right to 64 bits, and `single` a
value that was rounded to float32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from . import nodes
from .description import Cell, Output
from .dtypes import REAL
from .nodes import COMPARISONS, SELECTIONS, Node, apply, cast
from .primitives import PRIMITIVES
from .primitives.base import Primitive
from .primitives.routines import Indexing

# Of integers, these give integers.
_CLOSED = {
    *"add sub mul neg sqr abs sign maximum minimum clip copy stop_grad".split(),
    *"reshape view join sum max prod cumsum take put replace".split(),
    *COMPARISONS,
    *SELECTIONS,
}
# The leaves, and the ops that are gone. Each entry takes the node and its new arguments.
_RETYPED: dict[str, Callable[..., Node]] = {
    "constant": lambda node: node,
    "input": lambda node: nodes.read(node.detail, node.shape),
    "shifted": lambda node: nodes.shifted(
        node.detail.sequence, node.detail.edge, node.detail.step, node.shape
    ),
    "size": lambda node: Node("size", (), (), node.detail, "int64"),
    "iota": lambda node: nodes.iota(*node.shape),
    "exact": lambda node, x: cast(x, "int64"),
    "single": lambda node, x: cast(cast(x, "float32"), REAL),
}


def upgraded(cell: Cell) -> Cell:
    if "vanishes" in vars(cell):  # which format 3 added
        return cell
    new: dict[Node, Node] = {}
    wide = _towards_integers(cell)
    for node in cell.nodes:
        new[node] = _retyped(cell, node, new, node in wide)

    def output(out: Output) -> Output:
        return replace(out, values=tuple(cast(new[x], out.operand.dtype) for x in out.values))

    return replace(
        cell,
        states=tuple(
            replace(s, node=new[s.node], update=cast(new[s.update], new[s.node].dtype)) for s in cell.states
        ),
        outputs=tuple(map(output, cell.outputs)),
        until=cell.until and new[cell.until],
        vanishes=_is_gradient_of_gates(cell),
    )


def _is_gradient_of_gates(cell: Cell) -> bool:
    """The slopes of sigmoid and tanh have a factor 1 - y."""
    is_gradient = any(s.node.detail.startswith("d_") for s in cell.states)
    return is_gradient and any(node.op == "sub" and node.args[0].number == 1 for node in cell.nodes)


def _primitive(node: Node) -> Primitive:
    return PRIMITIVES.get(node.op, Primitive())


def _numbers(node: Node) -> Sequence[Node]:
    return _primitive(node).numbers(node)


def _towards_integers(cell: Cell) -> set[Node]:
    """The integers, and the values whose every digit may matter to them."""
    wide: set[Node] = set()
    pending = [node for node in cell.nodes if node.op == "exact"]
    while pending:
        if (node := pending.pop()) not in wide and not _primitive(node).multiplies:
            wide.add(node)
            pending += () if node.op in COMPARISONS else _numbers(node)
    return wide


def _retyped(cell: Cell, node: Node, new: dict[Node, Node], is_wide: bool) -> Node:
    args = [new[arg] for arg in node.args]
    if state := cell.state_of.get(node):
        return nodes.state(node.detail, node.shape, state.initial.dtype if state.initial else REAL)
    if retyped := _RETYPED.get(node.op):
        return retyped(node, *args)
    if node.op == "floor" and (quotient := _floor_of_quotient(node.args[0], new)):
        return quotient
    numbers = [new[x] for x in _numbers(node)]
    if node.op in _CLOSED and _are_integers(numbers, is_wide):
        dtype = "int64"
    elif node.op in COMPARISONS or is_wide:
        dtype = REAL if all(x.dtype == REAL for x in numbers) and not is_wide else "float64"
    else:
        dtype = REAL
    first = int(node.op in SELECTIONS)
    args[first : first + len(numbers)] = [cast(x, dtype) for x in numbers]
    if isinstance(_primitive(node), Indexing):
        args[1] = cast(args[1], "int64")
    return Node(node.op, tuple(args), node.shape, node.detail, dtype)


def _are_integers(values: list[Node], is_wide: bool) -> bool:
    def is_whole(x: Node) -> bool:
        if x.number is not None:
            return abs(x.number) < 2**63 and x.number == math.floor(x.number)
        return not x.is_float or (is_wide and nodes.is_truth(x))

    return all(map(is_whole, values)) and (is_wide or any(not x.is_float for x in values))


def _floor_of_quotient(x: Node, new: dict[Node, Node]) -> Node | None:
    """floor(a / b) or floor(a * 2**-k) in integers. They stood for `//`, `%` and wrapping round."""
    if x.op not in ("div", "mul"):
        return None
    a, b = (new[arg] for arg in x.args)
    if x.op == "mul":
        if not b.number or math.frexp(b.number)[0] != 0.5:
            return None
        b = nodes.constant(1 / b.number)
    if not _are_integers([a, b], False):
        return None
    a, b = cast(a, "int64"), cast(b, "int64")
    return a / b - apply("ne", apply("fmod", a, b), 0) * apply("ne", apply("lt", a, 0), apply("lt", b, 0))
