"""What a cell means, in plain NumPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from .ir.description import Cell, Output
from .ir.dtypes import resolved
from .ir.layout import Layout
from .ir.loops import LENGTHS, cell_for, siblings
from .ir.nodes import Block, Node, Operand
from .ir.sizes import BATCH, Shape, Size, Unknown, evaluate
from .primitives import PRIMITIVES
from .primitives.base import Array
from .schedule import token_times
from .sources import Source

_NO_TOKEN = -1


def run(layout: Layout, arguments: Sequence[Array], dtype: str) -> list[Array]:
    """The outputs of `layout.cell` for `arguments`, which are in the layout's order."""
    sources = {x: a for x, a in zip(layout.arrays, arguments, strict=False) if isinstance(a, Source)}
    cell, count, arguments = layout.cell, len(layout.arrays), [np.asarray(a) for a in arguments]
    sizes = layout.bind_arrays(arguments, dtype)
    layout.check_widths(sizes)
    layout.check_integers(arguments, sizes)
    schedule = None if cell.schedule == "dense" else arguments[count - 1]
    times = token_times(cell.schedule, schedule, sizes[cell.extent], sizes[BATCH])
    with np.errstate(all="ignore"):
        arrays = dict(zip(layout.arrays, arguments, strict=False))
        if cell.reverse or cell.schedule != "dense" or not (times and sizes[cell.extent]):
            arrays |= {x: source.next_steps(sizes[cell.extent]) for x, source in sources.items()}
            sources = {}
        return _Reference(cell, arrays, sizes, dtype, len(times)).over(times, sources)


class _Reference:
    """Step k handles the k-th token of every sequence that has one; a value has a row for each in front."""

    def __init__(
        self, cell: Cell, arrays: dict[Operand, Array], sizes: dict[Unknown, int], real: str, batch: int
    ) -> None:
        self.cell, self.arrays, self.sizes, self.real, self.batch = cell, arrays, sizes, real, batch
        self.siblings = siblings(cell.nodes)
        self.values: dict[Node, Array] = {}
        self.states: dict[Node, Array] = {}  # by the step modulo the lag, and then by sequence
        self.step = 0
        # The live sequences, and for each the time of its token (0) and of that token's neighbours (-1, 1).
        self.rows = np.arange(batch)
        self.times = {0: np.zeros_like(self.rows)}

    def over(self, times: list[Array], sources: Mapping[Operand, Source]) -> list[Array]:
        cell, everyone = self.cell, (self.rows, self.times)
        results = [self.zeros(out.operand) for out in cell.outputs]
        self.states = {s.node: np.stack([self.load(s.initial, s.node)] * s.lag) for s in cell.states}
        lengths = np.array([len(t) for t in times], int)
        padded = [np.concatenate([[_NO_TOKEN], t, [_NO_TOKEN]]) for t in times]
        steps = {-1, 0, 1, *(out.step for out in cell.outputs)}
        steps.update(node.shift.step for node in cell.nodes if node.shift)
        for k in range(lengths.max(initial=0)):
            self.step, self.rows = k, np.flatnonzero(lengths > k)
            self.arrays |= {x: np.broadcast_to(s.next_steps(1), s.shape) for x, s in sources.items()}
            places = [(padded[row], lengths[row] - k if cell.reverse else k + 1) for row in self.rows]
            self.times = {
                step: np.array([t[np.clip(i + step, 0, len(t) - 1)] for t, i in places]) for step in steps
            }
            for node in cell.nodes:
                value = PRIMITIVES[node.op].compute(self, node, *(self.values[arg] for arg in node.args))
                shape = (len(self.rows), *self.shape(node.shape))
                self.values[node] = np.broadcast_to(np.asarray(value, self.dtype(node)), shape)
            if stops := cell.until and self.values[cell.until].any():
                self.times[1][:] = _NO_TOKEN
                pairs = zip(cell.outputs, results, strict=True)
                results = [result[: k + 1] if "t" in out.operand.axes else result for out, result in pairs]
            for out, result in zip(cell.outputs, results, strict=True):
                self.emit(out, result)
            for s in cell.states:
                self.states[s.node][k % s.lag, self.rows] = self.values[s.update]
            if stops:
                break
        self.rows, self.times = everyone
        for out, result in zip(cell.outputs, results, strict=True):
            if out.kind == "final":
                self.add(out.operand, result, self.states[out.values[0]][0])
        return results

    def loop(self, node: Node, args: Sequence[Array]) -> Array:
        """The first of some siblings computes them all."""
        if node is self.siblings[node][0]:
            loop, cell = node.detail.loop, cell_for(self.siblings[node])
            steps, count = self.size(loop.steps), len(self.rows)
            parts = []
            for rows in np.arange(count).reshape(-1, 1 if cell.until else count):
                arrays = {x: _time_first(x, arg[rows]) for x, arg in zip(loop.operands, args, strict=True)}
                lengths = arrays.get(LENGTHS, np.full(len(rows), steps))
                for length in lengths[(lengths < 0) | (lengths > steps)][:1]:
                    raise IndexError(
                        f"index {length} is out of bounds for an axis of size {steps} in the scan"
                    )
                inner = _InnerReference(cell, self.arrays | arrays, self.sizes, self.real, len(rows))
                parts.append(inner.padded(steps, lengths))
            self.values.update(
                zip(self.siblings[node], map(np.concatenate, zip(*parts, strict=True)), strict=True)
            )
        return self.values[node]

    def emit(self, out: Output, result: Array) -> None:
        value = self.values[out.values[0]]
        if out.kind == "write":
            self.add(out.operand, result, value)
        elif out.kind == "tail":
            if (time := self.times[0][0] - self.sizes[self.cell.extent]) >= -len(result):
                self.add(out.operand, result[time:][:1], value, times=np.zeros_like(self.rows))
        elif out.kind in ("shifted", "edge"):
            wanted = self.at_edge(out.step) == (out.kind == "edge")
            self.add(
                out.operand,
                result,
                np.where(wanted, value.T, np.zeros((), value.dtype)).T,
                self.times[out.step],
            )
        elif out.kind == "outer":
            for left, right, block in out.outer_terms:
                axes = list(range(left.rank))
                self.block(result, block)[...] += np.tensordot(
                    self.values[left], self.values[right], (axes, axes)
                )

    def by_token(self, operand: Operand, array: Array, times: Array) -> tuple[Array, tuple[Array, ...]]:
        """A view of `array` with the columns last, and the index of the live rows in it."""
        leading = [i for i, axis in enumerate(operand.axes) if axis != "c"]
        index = tuple(self.positions(operand.axes[i], times) for i in leading)
        return np.moveaxis(array, leading, range(len(leading)))[None], (np.zeros_like(self.rows), *index)

    def positions(self, axis: str, times: Array) -> Array:
        if axis == "k":
            assert self.cell.keys is not None
            return self.arrays[self.cell.keys][(times, self.rows)[: len(self.cell.keys.axes)]]
        return self.rows if axis == "b" else times

    def load(self, operand: Operand | None, node: Node, step: int = 0) -> Array:
        shape = (len(self.rows), *self.shape(node.shape))
        if operand is None:
            return np.zeros(shape, self.dtype(node))
        view, index = self.by_token(operand, self.arrays[operand], self.times[step])
        return view[index].reshape(shape).astype(self.dtype(node), copy=False)

    def add(self, operand: Operand, result: Array, value: Array, times: Array | None = None) -> None:
        view, index = self.by_token(operand, result, self.times[0] if times is None else times)
        np.add.at(view, index, value.reshape(len(self.rows), *view.shape[len(index) :]))

    def at_edge(self, step: int) -> Array:
        return self.times[step] == _NO_TOKEN

    def state(self, node: Node) -> Array:
        return self.states[node][self.step % len(self.states[node]), self.rows]

    def dtype(self, value: Node | Operand) -> str:
        return resolved(value.dtype, self.real)

    def zeros(self, operand: Operand) -> Array:
        return np.zeros(self.shape(operand.shape), self.dtype(operand))

    def matrix(self, matrix: Block) -> Array:
        return self.block(self.arrays[matrix.operand], matrix)

    def block(self, array: Array, matrix: Block) -> Array:
        row, column, rows, columns = self.shape((matrix.row, matrix.column, matrix.rows, matrix.columns))
        return (array.T if matrix.transposed else array)[row : row + rows, column : column + columns]

    def size(self, size: Size) -> int:
        return int(evaluate(size, self.sizes))

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self.size, shape))


class _InnerReference(_Reference):
    lengths: dict[str, int]  # of the axes t and b
    outputs: list[Array]

    def padded(self, steps: int, lengths: Array) -> list[Array]:
        """The outputs, with the sequences in front, and zeros for the steps that were not taken."""
        self.lengths, self.outputs = {"t": steps, "b": self.batch}, []
        self.over([np.arange(length) for length in lengths], {})
        return [_time_first(out.operand, x) for out, x in zip(self.cell.outputs, self.outputs, strict=True)]

    def zeros(self, operand: Operand) -> Array:
        leading = [self.lengths[axis] for axis in operand.axes.rstrip("c")]
        self.outputs.append(np.zeros((*leading, *self.shape(operand.row_shape)), self.dtype(operand)))
        return self.outputs[-1]


def _time_first(operand: Operand, array: Array) -> Array:
    """Or back again."""
    return array.swapaxes(0, 1) if "t" in operand.axes else array
