"""The values of one step, as an immutable expression graph.

A node stands for one array of numbers for each token. In memory that array is one flat row, in C order.
`primitives` says what each op means.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from . import windows
from .dtypes import REAL, converted, is_float
from .sizes import Shape, Size, Symbolic, volume
from .windows import Window, along

# Pointwise functions whose first argument is a test, which may have any dtype.
SELECTIONS = ("switch", "unless_zero")
# Those that give 0 or 1, in the dtype of their arguments.
COMPARISONS = ("lt", "le", "eq", "ne")
# The positions and values of the arguments that leave the other one as it is.
_NEUTRAL = {"add": [(1, 0), (0, 0)], "sub": [(1, 0)], "mul": [(1, 1), (0, 1)], "div": [(1, 1)]}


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
    shape: Shape
    dtype: str = REAL

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    @property
    def row_shape(self) -> Shape:
        return tuple(size for axis, size in zip(self.axes, self.shape, strict=True) if axis == "c")

    @property
    def width(self) -> Size | None:
        return volume(self.row_shape) if self.row_shape else None

    @property
    def per_token(self) -> bool:
        return "n" in self.axes or ("t" in self.axes and "b" in self.axes)

    def named(self, name: str) -> Operand:
        return replace(self, name=name)


@dataclass(frozen=True)
class Block:
    """The (rows, columns) block at (row, column) of `operand`, or of its transpose."""

    operand: Operand
    row: Size
    column: Size
    rows: Size
    columns: Size
    transposed: bool = False

    @staticmethod
    def of(operand: Operand) -> Block:
        rows, columns = operand.shape
        return Block(operand, 0, 0, rows, columns)

    @property
    def T(self) -> Block:
        return Block(self.operand, self.column, self.row, self.columns, self.rows, not self.transposed)

    def on(self, operand: Operand) -> Block:
        """The same block of another array."""
        return replace(self, operand=operand)

    def row_block(self, offset: Size, rows: Size) -> Block:
        return replace(self, row=self.row + offset, rows=rows)

    def column_block(self, offset: Size, columns: Size) -> Block:
        return replace(self, column=self.column + offset, columns=columns)


@dataclass(frozen=True)
class Shift:
    """`sequence` at the token before (step -1) or after (step 1) this one, and `edge` where there is none.

    With a dense schedule the step may be longer.

    Steps are in time order, whichever way the cell runs. A missing operand stands for zeros.
    """

    sequence: Operand | None
    edge: Operand | None
    step: int


class Node:
    """One value: `op` of `args`. Nodes are interned, so equal expressions are the same object.

    Build them with the functions below and with + - * /. The dtype defaults to that of the arguments.
    """

    __slots__ = ("__weakref__", "args", "detail", "dtype", "op", "shape")
    op: str
    args: tuple[Node, ...]
    shape: Shape
    detail: Any
    dtype: str

    _interned: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()
    _lock = threading.RLock()

    def __new__(
        cls, op: str, args: tuple[Node, ...], shape: Shape, detail: Any = None, dtype: str | None = None
    ) -> Node:
        dtype = dtype or (args[leading_tests(op)].dtype if args else REAL)
        node = super().__new__(cls)
        node.op, node.args, node.shape, node.detail, node.dtype = op, args, shape, detail, dtype
        with cls._lock:
            return cls._interned.setdefault((op, args, shape, detail, dtype), node)

    def __repr__(self) -> str:
        return f"<Node {self.op} of {len(self.args)} arguments, shape ({', '.join(map(str, self.shape))})>"

    def with_args(self, args: Sequence[Node]) -> Node:
        """The same operation, with the same shape and dtype, on other arguments."""
        return Node(self.op, tuple(args), self.shape, self.detail, self.dtype)

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def width(self) -> Size | None:
        """The length of the row, or None for a single number."""
        return volume(self.shape) if self.shape else None

    @property
    def number(self) -> float | None:
        """The value of a constant, else None."""
        if self.op != "constant":
            return None
        return float.fromhex(self.detail) if self.is_float else self.detail

    @property
    def size(self) -> Size | None:
        """The size that it is the value of, if that is not a constant."""
        return self.detail if isinstance(self.detail, Symbolic) and not self.args else None

    @property
    def window(self) -> Window | None:
        """Where it lies in its argument, if it is a view."""
        return self.detail if self.op == "view" else None

    @property
    def is_comparison(self) -> bool:
        return self.op in COMPARISONS

    @property
    def operand(self) -> Operand | None:
        """The array of which it is the token's own part, if any."""
        return self.detail if isinstance(self.detail, Operand) else None

    @property
    def shift(self) -> Shift | None:
        return self.detail if isinstance(self.detail, Shift) else None

    @property
    def matrices(self) -> tuple[Block, ...]:
        """The weights by which it multiplies its arguments, if it is a product."""
        return self.detail if self.op == "product" else ()

    @property
    def holds_loop(self) -> bool:
        """Whether it is a result of a loop within the step; see `loops`."""
        return self.op == "loop"

    @property
    def pieces(self) -> list[tuple[Window, Node]]:
        """Its arguments, each with its place in the result, if it is a join."""
        return list(zip(self.detail, self.args, strict=True)) if self.op == "join" else []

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

    def __matmul__(self, matrix: Block) -> Node:
        return Node("product", (spread(self, (1,)),), (*self.shape[:-1], matrix.columns), (matrix,))


Value = Node | float


def leading_tests(op: str) -> int:
    """How many of its first arguments are tests."""
    return int(op in SELECTIONS)


def as_shape(shape: Shape | Size | None) -> Shape:
    """A shape, or that of a row of a width, or that of a single number."""
    return shape if isinstance(shape, tuple) else () if shape is None else (shape,)


def constant(number: float, dtype: str = REAL) -> Node:
    value = converted(number, dtype)
    return Node("constant", (), (), value.hex() if is_float(dtype) else value, dtype)


def zeros(shape: Shape, dtype: str) -> Node:
    return spread(constant(0, dtype), shape)


def size_of(size: Size, dtype: str = "int64") -> Node:
    return constant(size, dtype) if isinstance(size, int) else Node("size", (), (), size, dtype)


def iota(length: Size, dtype: str = "int64") -> Node:
    return Node("iota", (), (length,), None, dtype)


def read(operand: Operand, shape: Shape | None = None) -> Node:
    """A token's part of `operand`: as a row, or in any `shape` that has as many elements."""
    return Node("input", (), as_shape(operand.width) if shape is None else shape, operand, operand.dtype)


def shifted(sequence: Operand | None, edge: Operand | None, step: int, shape: Shape) -> Node:
    dtype = next(operand.dtype for operand in (sequence, edge) if operand)
    return Node("shifted", (), shape, Shift(sequence, edge, step), dtype)


def state(name: str, shape: Shape | Size | None, dtype: str = REAL) -> Node:
    return Node("state", (), as_shape(shape), name, dtype)


def apply(function: str, *values: Value) -> Node:
    """A pointwise function. Its arguments are single numbers, or have one shape.

    They have one dtype, which constants and sizes take from the others.
    """
    shape = next((x.shape for x in values if isinstance(x, Node) and x.shape), ())
    if function != "clip_grad":  # which acts on the gradient of each element
        values = tuple(_unspread(x) if isinstance(x, Node) else x for x in values)
    tests = leading_tests(function)
    given = [x for x in values[tests:] if isinstance(x, Node)] or [x for x in values if isinstance(x, Node)]
    dtype = min(given, key=lambda x: (_is_number(x), x.dtype == REAL)).dtype if given else REAL

    def typed(x: Value) -> Node:
        return constant(x, dtype) if not isinstance(x, Node) else cast(x, dtype) if _is_number(x) else x

    args = (*(_tested(x) for x in values[:tests]), *map(typed, values[tests:]))
    for position, neutral in _NEUTRAL.get(function, ()):
        if args[position].number == neutral:
            return spread(args[1 - position], shape)
    return spread(Node(function, args, next((arg.shape for arg in args if arg.shape), ())), shape)


def cast(x: Node, dtype: str) -> Node:
    """As in C: a float is truncated, an integer wraps round, and all but 0 are true."""
    if x.dtype == dtype:
        return x
    shape, x = x.shape, _unspread(x)
    if is_truth(x) or (_uncast(x).dtype, x.dtype) == ("float32", "float64"):
        x = _uncast(x)
    if x.dtype == dtype:
        return spread(x, shape)
    if x.number is not None:
        return spread(constant(x.number, dtype), shape)
    if x.size is not None and x.dtype == "int64" and dtype != "bool":
        return spread(size_of(x.size, dtype), shape)
    if dtype == "bool" and not is_truth(x):
        x = apply("ne", x, 0)
    return spread(Node("cast", (x,), x.shape, None, dtype), shape)


def is_truth(x: Node) -> bool:
    """Whether `x` is plainly 0 or 1."""
    return x.dtype == "bool" or x.is_comparison or (_uncast(x) is not x and is_truth(_uncast(x)))


def _uncast(x: Node) -> Node:
    return x.args[0] if x.op == "cast" else x


def _tested(x: Value) -> Node:
    if not isinstance(x, Node):
        return constant(x)
    return _uncast(x) if is_truth(x) else x


def _is_number(x: Node) -> bool:
    return x.number is not None or x.size is not None


def spread(x: Node, shape: Shape) -> Node:
    """`x`, repeated to fill `shape` if it is a single number."""
    return Node("copy", (x,), shape) if shape and not x.shape else x


def _unspread(x: Node) -> Node:
    return x.args[0] if x.op == "copy" and x.shape and not x.args[0].shape else x


def view(x: Node, shape: Shape, window: Window) -> Node:
    """The part of `x` that has `shape` and lies at `window`, which must be within `x`."""
    if not _unspread(x).shape:
        return spread(_unspread(x), shape)
    if x.window is not None:
        window, x = windows.compose(x.window, window), x.args[0]
    if unreshaped(x) is not x and unreshaped(x).rank == 1:
        flat = (windows.Pick(0, tuple(enumerate(windows.strides_of(x.shape)))),)
        return view(x.args[0], shape, windows.compose(flat, window))
    if shape == x.shape and window == windows.shifted_by(x.rank):
        return x
    return Node("view", (x,), shape, window)


def broadcast(x: Node, shape: Shape, axes: Sequence[int]) -> Node:
    """`x` with its axes at `axes` of `shape`, and repeated along the others."""
    return x if list(axes) == list(range(len(shape))) else view(x, shape, tuple(map(along, axes)))


def transpose(x: Node, order: Sequence[int]) -> Node:
    return broadcast(x, tuple(x.shape[axis] for axis in order), [order.index(i) for i in range(x.rank)])


def cut(x: Node, axis: int, start: Size, length: Size, step: Size = 1) -> Node:
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return view(x, shape, windows.shifted_by(x.rank, axis, start, step))


def columns(x: Node, offset: Size, width: Size) -> Node:
    """`x[offset:offset + width]` of a row."""
    return view(x, (width,), (along(0, offset),))


def unreshaped(x: Node) -> Node:
    """What `x` is a reshape of, or else `x`."""
    return x.args[0] if x.op == "reshape" else x


def reshape(x: Node, shape: Shape) -> Node:
    x = unreshaped(_unspread(x))
    if not x.shape:
        return spread(x, shape)
    return x if x.shape == shape else Node("reshape", (x,), shape)


def join(shape: Shape, pieces: Iterable[tuple[Window, Node]]) -> Node:
    """Zeros, to which each piece is added at its window."""
    places, args = zip(*pieces, strict=True)
    return Node("join", args, shape, places)


def reduce(op: str, x: Node, axes: Iterable[int] | None = None) -> Node:
    """The sum, product or maximum of `x` along `axes`, or along all."""
    gone = tuple(range(x.rank) if axes is None else sorted(axes))
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in gone)
    return Node(op, (x,), shape, gone) if gone else x


def argmax(x: Node, axes: Iterable[int]) -> Node:
    top = reduce("max", x, axes)
    return zeros(x.shape, "int64") if top is x else Node("argmax", (x,), top.shape, top.detail, "int64")


def take(x: Node, index: Node, axis: int) -> Node:
    """For x of (*a, n, *rest) and `index` of (*a, *more), where a has `axis` sizes: (*a, *more, *rest)."""
    return Node("take", (x, cast(index, "int64")), (*index.shape, *x.shape[axis + 1 :]), axis)


def put(values: Node, index: Node, axis: int, length: Size) -> Node:
    """Zeros, to which `values` are added where `take` would find them. `axis` has `length` elements."""
    shape = (*index.shape[:axis], length, *values.shape[index.rank :])
    return Node("put", (values, cast(index, "int64")), shape, axis)


def scatter(x: Node, index: Node, values: Node, axis: int, adds: bool = False) -> Node:
    """`x` with `values` where `take` would find them, or with `values` added there."""
    return Node("scatter_add" if adds else "scatter", (x, cast(index, "int64"), values), x.shape, axis)


def cumsum(x: Node, axis: int, backwards: bool = False) -> Node:
    return Node("cumsum", (x,), x.shape, (axis, backwards))


def cumprod(x: Node, axis: int) -> Node:
    return Node("cumprod", (x,), x.shape, axis)


def argsort(x: Node, first: Size = 0, count: Size | None = None) -> Node:
    """Along the last axis, the places of `count` numbers from rank `first` on, or of all. The smallest comes
    first and a NaN last, and equal numbers keep their order."""
    return Node("argsort", (x,), x.shape if count is None else (*x.shape[:-1], count), first, "int64")


def matmul(left: Node, right: Node) -> Node:
    """The products of the matrices in the last two axes. For weights there is `left @ matrix`."""
    return Node("matmul", (left, right), (*left.shape[:-1], right.shape[-1]))


def contract(
    left: Node, left_axes: Sequence[int], right: Node, right_axes: Sequence[int], summed: Iterable[int]
) -> Node:
    """A product without an engine: both sides are broadcast to these axes of one shape, multiplied, and added
    up along some."""
    sizes = dict(zip(right_axes, right.shape, strict=True)) | dict(zip(left_axes, left.shape, strict=True))
    shape = tuple(sizes[axis] for axis in range(len(sizes)))
    return reduce("sum", broadcast(left, shape, left_axes) * broadcast(right, shape, right_axes), summed)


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


def descendants(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """`sources`, and the nodes of `order` that are computed from them."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def operands_of(nodes: Iterable[Node]) -> list[Operand]:
    """The arrays that `nodes` themselves read."""
    found: list[Operand | None] = []
    for node in nodes:
        found += [node.operand, *(matrix.operand for matrix in node.matrices)]
        if node.holds_loop:
            found += node.detail.weights
        if node.shift:
            found += [node.shift.sequence, node.shift.edge]
    return list(dict.fromkeys(operand for operand in found if operand))
