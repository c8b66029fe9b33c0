"""The arguments of one application of a cell, seen as a grid of tokens: time by batch."""

import functools
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from ..cell.ir.dtypes import resolved
from ..cell.ir.layout import Layout
from ..cell.ir.nodes import Block, Node, Operand
from ..cell.ir.sizes import ARITHMETIC, BATCH, STEPS, Shape, Size, Unknown, evaluate
from . import reduce
from .graph import END, Graph, Integer, Value
from .pointwise import holder

TIME = Unknown("the length of the grid")


class Part(NamedTuple):
    """A node's value. `shape` is (time, batch, *node.shape), but 1 on any axis along which it repeats."""

    value: Value
    shape: Shape


def widest(*shapes: Shape) -> Shape:
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*shapes, strict=True))


def _arithmetic(g: Graph) -> Mapping[str, Callable[[Any, Any], Any]]:
    def is_equal(a: Integer, b: Integer) -> Value:
        return g.integer(g.op("Equal", a, b))

    def bound(index: Integer, length: Integer) -> Integer:
        return g.min(g.max(index + length * g.integer(g.integer(index) < 0), 0), length)

    symbolic: dict[str, Callable[[Any, Any], Any]] = {
        **ARITHMETIC,
        "//": lambda a, b: a // (b or 1 if isinstance(b, int) else b + is_equal(b, 0)),
        "==": is_equal,
        "min": g.min,
        "max": g.max,
        "bound": bound,
    }

    def either(op: str, a: Integer, b: Integer) -> Any:
        return (ARITHMETIC if isinstance(a, int) and isinstance(b, int) else symbolic)[op](a, b)

    return {op: functools.partial(either, op) for op in ARITHMETIC}


class CellScope:
    """`live` says which tokens the schedule visits, or is None for all. Packed sequences get padded."""

    def __init__(self, g: Graph, layout: Layout, arguments: Sequence[Value]) -> None:
        self.g, self.cell, self.dtype = g, layout.cell, arguments[0].dtype
        self.arrays = dict(zip(layout.arrays, arguments, strict=False))
        shapes = [g.dimensions(x, len(array.axes)) for array, x in self.arrays.items()]
        given = [g.integer(n) if n.data is None else int(n.data) for n in arguments[len(self.arrays) :]]
        self.sizes: dict[Any, Any] = layout.solve(shapes, given)
        stated = zip(chain(*(array.shape for array in self.arrays)), chain(*shapes), strict=True)
        known = [(size, n) for size, n in (*stated, *self.sizes.items()) if isinstance(n, int)]
        self.sizes |= layout.implied({size: n for size, n in known if isinstance(size, Unknown)})
        self.schedule, self._arithmetic = self.arrays[layout.arrays[-1]], _arithmetic(g)
        self.live: Part | None = None
        if self.cell.schedule == "starts":
            firsts = g.cut(self.schedule, 0, 0, -1)
            lengths = g.cut(self.schedule, 0, 1, END) - firsts
            self.sizes[TIME] = g.max(reduce.maximum(lengths, [0]), 0)
            self.live = Part(self._times < lengths, (TIME, BATCH))
            self._rows = g.where(self.live.value, self._times + firsts, 0)
            return
        self.sizes[TIME] = self.sizes[STEPS]
        if self.cell.schedule != "dense":
            live = self.schedule if self.cell.schedule == "mask" else self._times < self.schedule
            self.live = Part(live, (TIME, BATCH))

    @property
    def _times(self) -> Value:
        return self.g.unsqueeze(self.g.arange(self.size(TIME)), [1])

    def size(self, size: Size) -> Integer:
        return evaluate(size, self.sizes, self._arithmetic)

    def shape(self, shape: Shape) -> list[Integer]:
        return [self.size(size) for size in shape]

    def filled(self, part: Part, shape: Shape) -> Value:
        """`part`, repeated to fill `shape`."""
        repeats = any(own == 1 != size for own, size in zip(part.shape, shape, strict=True))
        return self.g.expand(part.value, self.shape(shape)) if repeats else part.value

    def reshaped(self, x: Value, old: Shape, new: Shape) -> Value:
        return x if old == new else self.g.reshape(x, self.shape(new))

    def choose(self, test: Part, a: Part, b: Part | None = None) -> Part:
        """`a` at the tokens where `test` holds, and `b` or zeros at the others."""
        more = range(2, len(a.shape))
        value = self.g.where(self.g.unsqueeze(test.value, more), a.value, b.value if b else 0)
        return Part(value, widest((*test.shape, *[1] * len(more)), a.shape, (b or a).shape))

    def load(self, operand: Operand | None, node: Node) -> Part:
        g, dtype = self.g, holder(resolved(node.dtype, self.dtype))
        if operand is None:
            ones = (1,) * (2 + node.rank)
            return Part(g.reshape(g.constant(0, dtype), ones), ones)
        axes = operand.axes
        order = sorted(range(len(axes)), key=lambda i: "tnkbc".index(axes[i]))
        x = g.transpose(self.arrays[operand], order)
        lead: Shape = (TIME if "t" in axes else 1, BATCH if "b" in axes else 1)
        if "k" in axes or "n" in axes:
            x, lead = g.take(x, self.keys if "k" in axes else self._rows), (TIME, BATCH)
        else:
            if "t" in axes and operand.shape[axes.index("t")] != STEPS:
                x = g.cut(x, 0, 0, self.size(TIME))
            x = g.unsqueeze(x, [i for i, axis in enumerate("tb") if axis not in axes])
        columns = [size for axis, size in zip(axes, operand.shape, strict=True) if axis == "c"]
        shape = (*lead, *node.shape)
        return Part(self.reshaped(g.cast(x, dtype), (*lead, *columns), shape), shape)

    @property
    def keys(self) -> Value:
        assert self.cell.keys is not None
        keys = self.arrays[self.cell.keys]
        return (
            self.g.take(keys, self._rows)
            if "n" in self.cell.keys.axes
            else self.g.cut(keys, 0, 0, self.size(TIME))
        )

    def matrix(self, matrix: Block) -> Value:
        x, whole = self.g.cast(self.arrays[matrix.operand], self.dtype), matrix.operand.shape
        spans = [(matrix.row, matrix.rows), (matrix.column, matrix.columns)]
        for axis, (start, length) in enumerate(spans[::-1] if matrix.transposed else spans):
            if (start, length) != (0, whole[axis]):
                x = self.g.cut(x, axis, self.size(start), self.size(start + length))
        return self.g.transpose(x, [1, 0]) if matrix.transposed else x

    def neighbour(self, part: Part, step: int, time: Size = TIME) -> tuple[Part, Part]:
        """Whether each token has a live one `step` away in its sequence, and `part` there."""
        g, grid = self.g, (time, BATCH)
        steps, batch = self.shape(grid)
        live = self.live.value if self.live else g.expand(g.constant(True), [steps, batch])
        counts = g.integer(live)
        place = g.op("CumSum", counts, g.integer(0)) + (step - 1)
        exists = live & (place > -1) & (place < reduce.total(counts, [0]))
        # The live tokens come one sequence after another in `rows`.
        rows = g.unsqueeze(g.arange(steps), [1]) * batch + g.arange(batch)
        rows = g.op("Compress", g.transpose(rows, [1, 0]), g.reshape(g.transpose(live, [1, 0]), [-1]))
        rows = g.concatenate([rows, g.integers([0])], 0)
        firsts = g.op("CumSum", reduce.total(counts, [0]), g.integer(0), exclusive=1)
        shape = (*grid, *part.shape[2:])
        flat = self.reshaped(self.filled(part, shape), shape, (time * BATCH, *shape[2:]))
        moved = g.take(flat, g.take(rows, g.where(exists, firsts + place, -1)))
        return Part(exists, grid), Part(moved, shape)
