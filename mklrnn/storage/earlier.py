"""Opens what was stored in formats 1 to 3.

Those pickled the classes of `cell/` themselves. `stored_names` leads their names to the classes here, which
only hold what they are given until the Op that they belong to calls `upgraded`.

In format 1 a node was a row or a single number. Up to format 2 every value was a real: `exact` marked an
integer, which had to be right to 64 bits, and `single` a value that was rounded to float32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..cell.ir import nodes
from ..cell.ir.description import Cell, Output
from ..cell.ir.dtypes import REAL
from ..cell.ir.nodes import Node, apply, cast
from ..cell.primitives import PRIMITIVES
from ..cell.primitives.base import Primitive
from ..cell.primitives.routines import Indexing
from . import cells


def upgraded(attributes: dict[str, Any], version: int | None) -> dict[str, Any]:
    """The attributes of an Op or a layer. In format 2, the subclasses of Theano's Ops had no version."""
    version = version or 2
    if "half" in attributes:
        attributes["number_format"] = "float16" if attributes.pop("half") else None
    if "layout" in attributes:
        layout = cells.decode(_records(attributes["layout"], version))
        cell = layout.cell if version == 3 else _with_dtypes(layout.cell)
        attributes["layout"] = replace(layout, cell=cell.rebuilt(_with_scatters))
    return attributes


class _Stored:
    """An object whose attributes are the fields of its record."""


class StoredLayout(_Stored): ...


class StoredCell(_Stored): ...


class StoredState(_Stored): ...


class StoredOutput(_Stored): ...


class StoredOperand(_Stored): ...


class StoredBlock(_Stored): ...


class StoredShift(_Stored): ...


class StoredUnknown(_Stored): ...


class StoredFormula(_Stored): ...


class StoredNode(_Stored):
    def __init__(self, op: str, args: Any, shape: Any, detail: Any, dtype: str | None = None) -> None:
        self.op, self.args, self.shape, self.detail, self.dtype = op, args, shape, detail, dtype


class StoredPick(NamedTuple):
    start: Any
    steps: Any


class StoredCheck(NamedTuple):
    left: Any
    right: Any
    message: str
    is_index: bool = False


class StoredGeometry(NamedTuple):
    kernel: Any
    strides: Any
    dilations: Any
    before: Any
    groups: int
    channels_first: bool


_TYPE_NAMES: dict[type, str] = {
    kind: kind.__name__.removeprefix("Stored").lower()
    for kind in (*_Stored.__subclasses__(), StoredPick, StoredCheck, StoredGeometry)
}


def _records(layout: StoredLayout, version: int) -> list[cells.Record]:
    records: list[cells.Record] = []
    references: dict[Any, cells.Record] = {}

    def field(value: Any) -> Any:
        if type(value) in (tuple, list):
            return tuple(map(field, value))
        if type(value) not in _TYPE_NAMES:
            return value
        if (key := (type(value), value)) not in references:
            own = value._asdict() if isinstance(value, tuple) else vars(value)  # type: ignore[attr-defined]
            if version == 1 and isinstance(value, StoredNode):
                own = own | _with_shape(value)
            fields = {name: field(x) for name, x in own.items()}
            fields.pop("nodes", None)  # of a cell, in an order that keeps the recursion shallow
            if fields.pop("integer", False):
                fields["dtype"] = "int64"
            references[key] = {"record": len(records)}
            records.append({"type": _TYPE_NAMES[type(value)], **fields})
        return references[key]

    field(layout)
    return records


def _with_scatters(node: Node, args: list[Node]) -> Node:
    """`replace` was a scatter into zeros."""
    if node.op != "replace":
        return node.with_args(args)
    return nodes.scatter(nodes.zeros(node.shape, node.dtype), args[1], args[0], node.detail)


def _with_shape(node: StoredNode) -> dict[str, Any]:
    """The fields that differ for a node of format 1, which had a width."""

    def window(offset: Any) -> tuple[StoredPick]:
        return (StoredPick(offset, ((0, 1),)),)

    changes: dict[str, Callable[[], dict[str, Any]]] = {
        "slice": lambda: {"op": "view", "detail": window(node.detail)},
        "join": lambda: {"detail": tuple(map(window, node.detail))},
        "product": lambda: {"detail": (node.detail,)},
        "sum": lambda: {"detail": (0,)},
    }
    return {"shape": () if node.shape is None else (node.shape,)} | changes.get(node.op, dict)()


# Of integers, these give integers.
_CLOSED = {
    *"add sub mul neg sqr abs sign maximum minimum clip copy stop_grad".split(),
    *"reshape view join sum max prod cumsum take put replace".split(),
    *"lt le eq ne switch unless_zero".split(),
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


def _with_dtypes(cell: Cell) -> Cell:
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
    )


def _primitive(node: Node) -> Primitive:
    return {**PRIMITIVES, "replace": PRIMITIVES["put"]}.get(node.op, Primitive())


def _numbers(node: Node) -> Sequence[Node]:
    return _primitive(node).numbers(node)


def _towards_integers(cell: Cell) -> set[Node]:
    """The integers, and the values whose every digit may matter to them."""
    wide: set[Node] = set()
    pending = [node for node in cell.nodes if node.op == "exact"]
    while pending:
        if (node := pending.pop()) not in wide and not _primitive(node).multiplies:
            wide.add(node)
            pending += () if node.is_comparison else _numbers(node)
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
    elif node.is_comparison or is_wide:
        dtype = REAL if all(x.dtype == REAL for x in numbers) and not is_wide else "float64"
    else:
        dtype = REAL
    first = nodes.leading_tests(node.op)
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
