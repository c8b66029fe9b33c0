"""The values of one step, as an immutable expression graph.

A node stands for one row of numbers for each token: `width` of them, or a single number (a mask, a mean,
a scalar) if `width` is None. Single numbers broadcast along the row.
"""

from __future__ import annotations

import functools
import operator
import threading
import weakref
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .sizes import Size


@dataclass(frozen=True)
class Operand:
    """An array that a cell reads or writes. `axes` has one letter for each entry of `shape`:

    t  time; an input may be longer than the number of steps
    b  batch
    n  tokens, in place of t and b when sequences are packed end to end
    k  the rows of a table, of which each token takes the one that the cell's `keys` name
    c  columns; several such axes are read as one row
    m  either axis of a matrix

    An input that lacks t or b is the same all along that axis. An output that lacks one is summed along it.
    """

    name: str
    axes: str
    shape: tuple[Size, ...]

    @property
    def width(self) -> Size | None:
        columns = [size for axis, size in zip(self.axes, self.shape, strict=True) if axis == "c"]
        return functools.reduce(operator.mul, columns) if columns else None

    @property
    def per_token(self) -> bool:
        return "n" in self.axes or ("t" in self.axes and "b" in self.axes)

    def named(self, name: str) -> Operand:
        return replace(self, name=name)


@dataclass(frozen=True)
class Matrix:
    """The (rows, columns) block at (row, column) of `operand`, or of its transpose."""

    operand: Operand
    row: Size
    column: Size
    rows: Size
    columns: Size
    transposed: bool = False

    @staticmethod
    def of(operand: Operand) -> Matrix:
        rows, columns = operand.shape
        return Matrix(operand, 0, 0, rows, columns)

    @property
    def T(self) -> Matrix:
        return Matrix(self.operand, self.column, self.row, self.columns, self.rows, not self.transposed)

    def on(self, operand: Operand) -> Matrix:
        """The same block of another array."""
        return replace(self, operand=operand)

    def row_block(self, offset: Size, rows: Size) -> Matrix:
        return replace(self, row=self.row + offset, rows=rows)

    def column_block(self, offset: Size, columns: Size) -> Matrix:
        return replace(self, column=self.column + offset, columns=columns)


@dataclass(frozen=True)
class Shift:
    """`sequence` at the token before (step -1) or after (step 1) this one, and `edge` where there is none.

    Steps are in time order, whichever way the cell runs. A missing operand stands for zeros.
    """

    sequence: Operand | None
    edge: Operand | None
    step: int


class Node:
    """One value. Nodes are interned, so equal expressions are the same object. Build them with the
    functions below and with + - * /.

    op         args      detail
    constant             the number, as `float.hex`
    input                an `Operand`
    shifted              a `Shift`
    state                its name; the value is the one that the previous step left
    product    left      a `Matrix`
    slice      x         the offset
    join       pieces    their offsets; the value is the sum of the pieces, each padded with zeros
    sum        x         None; the sum along the row
    otherwise a key of `pointwise.FUNCTIONS`
    """

    __slots__ = ("__weakref__", "args", "detail", "op", "width")
    op: str
    args: tuple[Node, ...]
    width: Size | None
    detail: Any

    _interned: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()
    _lock = threading.RLock()

    def __new__(cls, op: str, args: tuple[Node, ...], width: Size | None, detail: Any = None) -> Node:
        node = super().__new__(cls)
        node.op, node.args, node.width, node.detail = op, args, width, detail
        with cls._lock:
            return cls._interned.setdefault((op, args, width, detail), node)

    def __reduce__(self) -> tuple[Any, ...]:
        return Node, (self.op, self.args, self.width, self.detail)

    def __repr__(self) -> str:
        return f"<Node {self.op} of {len(self.args)} arguments, width {self.width}>"

    def with_args(self, args: Sequence[Node]) -> Node:
        """The same operation, at the same width, on other arguments."""
        return Node(self.op, tuple(args), self.width, self.detail)

    @property
    def number(self) -> float | None:
        """The value of a constant, else None."""
        return float.fromhex(self.detail) if self.op == "constant" else None

    def __add__(self, other: Value) -> Node:
        return apply("add", self, other)

    def __radd__(self, other: Value) -> Node:
        return apply("add", other, self)

    def __sub__(self, other: Value) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: Value) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Value) -> Node:
        return apply("mul", self, other)

    def __rmul__(self, other: Value) -> Node:
        return apply("mul", other, self)

    def __truediv__(self, other: Value) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: Value) -> Node:
        return apply("div", other, self)

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __matmul__(self, matrix: Matrix) -> Node:
        return Node("product", (spread(self, 1),), matrix.columns, matrix)


Value = Node | float


def constant(number: float) -> Node:
    return Node("constant", (), None, float(number).hex())


def read(operand: Operand) -> Node:
    return Node("input", (), operand.width, operand)


def shifted(sequence: Operand | None, edge: Operand | None, step: int) -> Node:
    source = sequence or edge
    assert source is not None
    return Node("shifted", (), source.width, Shift(sequence, edge, step))


def state(name: str, width: Size | None) -> Node:
    return Node("state", (), width, name)


def apply(function: str, *values: Value) -> Node:
    """A function of `pointwise.FUNCTIONS`. The widths of the arguments are compared at run time."""
    args = tuple(value if isinstance(value, Node) else constant(value) for value in values)
    neutral = {"add": 0, "sub": 0, "mul": 1, "div": 1}.get(function)
    if neutral is not None:
        if args[1].number == neutral:
            return args[0]
        if args[0].number == neutral and function in ("add", "mul"):
            return args[1]
    return Node(function, args, next((arg.width for arg in args if arg.width is not None), None))


def spread(x: Node, width: Size | None) -> Node:
    """`x`, repeated along a row of `width` if it is a single number."""
    return Node("copy", (x,), width) if x.width is None and width is not None else x


def columns(x: Node, offset: Size, width: Size) -> Node:
    """`x[offset:offset + width]`, which must lie within the row; `sizes.window` gives such a pair."""
    if x.width is None or (offset == 0 and width == x.width):
        return spread(x, width)
    if x.op == "slice":
        return columns(x.args[0], x.detail + offset, width)
    return Node("slice", (x,), width, offset)


def join(width: Size, pieces: Iterable[tuple[Size, Node]]) -> Node:
    """A row of zeros to which each (offset, piece) is added."""
    offsets, args = zip(*pieces, strict=True)
    return Node("join", tuple(spread(arg, 1) for arg in args), width, offsets)


def pieces_of(join: Node) -> list[tuple[Size, Node]]:
    return list(zip(join.detail, join.args, strict=True))


def row_sum(x: Node) -> Node:
    return x if x.width is None else Node("sum", (x,), None)


def walk(roots: Iterable[Node], leaves: Container[Node] = ()) -> list[Node]:
    """All that `roots` are computed from, arguments first, without looking inside `leaves`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if node not in leaves:
                stack += [(arg, False) for arg in reversed(node.args)]
    return order


def rebuild(
    roots: Iterable[Node], make: Callable[[Node, list[Node]], Node], leaves: Container[Node] = ()
) -> dict[Node, Node]:
    """Map every node to `make(node, its mapped arguments)`; `leaves` get no arguments."""
    new: dict[Node, Node] = {}
    for node in walk(roots, leaves):
        new[node] = make(node, [] if node in leaves else [new[arg] for arg in node.args])
    return new


def operands_of(nodes: Iterable[Node]) -> list[Operand]:
    """The arrays that `nodes` themselves read."""
    found: list[Operand | None] = []
    for node in nodes:
        if node.op == "input":
            found.append(node.detail)
        elif node.op == "shifted":
            found += [node.detail.sequence, node.detail.edge]
        elif node.op == "product":
            found.append(node.detail.operand)
    return list(dict.fromkeys(operand for operand in found if operand))
