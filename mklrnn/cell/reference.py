"""What a cell means, in plain NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .description import Output
from .layout import Layout
from .nodes import Matrix, Node, Operand
from .pointwise import FUNCTIONS
from .schedule import token_times
from .sizes import BATCH, Size, Unknown, evaluate

Array = NDArray[Any]
_NO_TOKEN = -1


def run(layout: Layout, arguments: Sequence[Array], dtype: str) -> list[Array]:
    """The outputs of `layout.cell` for `arguments`, which are in the layout's order."""
    cell, count, arguments = layout.cell, len(layout.arrays), [np.asarray(a) for a in arguments]
    sizes = layout.bind_arrays(arguments, dtype)
    layout.check_widths(sizes)
    layout.check_integers(arguments, sizes)
    schedule = None if cell.schedule == "dense" else arguments[count - 1]
    times = token_times(cell.schedule, schedule, sizes[cell.extent], sizes[BATCH])
    with np.errstate(all="ignore"):
        return _Run(layout, arguments, sizes, dtype).over(times)


class _Run:
    """Step k handles the k-th token of every sequence that has one; a value is a (rows, width) array."""

    def __init__(self, layout: Layout, arguments: Sequence[Array], sizes: dict[Unknown, int], dtype: str):
        self.cell, self.sizes, self.dtype = layout.cell, sizes, dtype
        self.arrays = dict(zip(layout.arrays, arguments, strict=False))
        self.values: dict[Node, Array] = {}
        self.states: dict[Node, Array] = {}
        # The live sequences, and for each the time of its token (0) and of that token's neighbours (-1, 1).
        self.rows = np.arange(sizes[BATCH])
        self.times = {0: np.zeros_like(self.rows)}

    def over(self, times: list[Array]) -> list[Array]:
        cell, everyone = self.cell, (self.rows, self.times)
        results = [np.zeros([self.size(n) for n in out.operand.shape], self.dtype) for out in cell.outputs]
        self.states = {s.node: self.load(s.initial, s.node) for s in cell.states}
        lengths = np.array([len(t) for t in times], int)
        padded = [np.concatenate([[_NO_TOKEN], t, [_NO_TOKEN]]) for t in times]
        for k in range(lengths.max(initial=0)):
            self.rows = np.flatnonzero(lengths > k)
            places = [(padded[row], lengths[row] - k if cell.reverse else k + 1) for row in self.rows]
            self.times = {step: np.array([t[i + step] for t, i in places]) for step in (-1, 0, 1)}
            for node in cell.nodes:
                shape = (len(self.rows), self.size(node.width))
                self.values[node] = np.broadcast_to(np.asarray(self.compute(node), self.dtype), shape)
            for out, result in zip(cell.outputs, results, strict=True):
                self.emit(out, result)
            for s in cell.states:
                self.states[s.node][self.rows] = self.values[s.update]
        self.rows, self.times = everyone
        for out, result in zip(cell.outputs, results, strict=True):
            if out.kind == "final":
                self.add(out.operand, result, self.states[out.values[0]])
        return results

    def compute(self, node: Node) -> Any:
        args = [self.values[arg] for arg in node.args]
        match node.op:
            case "constant":
                return node.number
            case "input":
                return self.load(node.detail, node)
            case "shifted":
                shift = node.detail
                at_edge = self.times[shift.step][:, None] == _NO_TOKEN
                return np.where(
                    at_edge, self.load(shift.edge, node), self.load(shift.sequence, node, shift.step)
                )
            case "state":
                return self.states[node][self.rows]
            case "product":
                return args[0] @ self.block(self.arrays[node.detail.operand], node.detail)
            case "slice":
                return args[0][:, self.span(node.detail, node.width)]
            case "join":
                row = np.zeros((len(self.rows), self.size(node.width)), self.dtype)
                for offset, piece, value in zip(node.detail, node.args, args, strict=True):
                    row[:, self.span(offset, piece.width)] += value
                return row
            case "sum":
                return args[0].sum(axis=1, keepdims=True)
        return FUNCTIONS[node.op].compute(*args)

    def emit(self, out: Output, result: Array) -> None:
        value = self.values[out.values[0]]
        if out.kind == "write":
            self.add(out.operand, result, value)
        elif out.kind in ("shifted", "edge"):
            wanted = (self.times[out.step] == _NO_TOKEN) == (out.kind == "edge")
            self.add(out.operand, result, np.where(wanted[:, None], value, 0), out.step)
        elif out.kind == "outer":
            for left, right, block in out.outer_terms:
                self.block(result, block)[...] += self.values[left].T @ self.values[right]

    def by_token(self, operand: Operand, array: Array, step: int) -> tuple[Array, tuple[Array, ...]]:
        """A view of `array` with the columns last, and the index of the live rows in it."""
        leading = [i for i, axis in enumerate(operand.axes) if axis != "c"]
        index = tuple(self.positions(operand.axes[i], step) for i in leading)
        return np.moveaxis(array, leading, range(len(leading)))[None], (np.zeros_like(self.rows), *index)

    def positions(self, axis: str, step: int) -> Array:
        if axis == "k":
            assert self.cell.keys is not None
            return self.arrays[self.cell.keys][self.times[step], self.rows]
        return self.rows if axis == "b" else self.times[step]

    def load(self, operand: Operand | None, node: Node, step: int = 0) -> Array:
        shape = (len(self.rows), self.size(node.width))
        if operand is None:
            return np.zeros(shape, self.dtype)
        view, index = self.by_token(operand, self.arrays[operand], step)
        return view[index].reshape(shape)

    def add(self, operand: Operand, result: Array, value: Array, step: int = 0) -> None:
        view, index = self.by_token(operand, result, step)
        np.add.at(view, index, value.reshape(len(self.rows), *view.shape[len(index) :]))

    def block(self, array: Array, matrix: Matrix) -> Array:
        array = array.T if matrix.transposed else array
        return array[self.span(matrix.row, matrix.rows), self.span(matrix.column, matrix.columns)]

    def size(self, size: Size | None) -> int:
        return 1 if size is None else int(evaluate(size, self.sizes))

    def span(self, offset: Size, width: Size | None) -> slice:
        return slice(self.size(offset), self.size(offset) + self.size(width))
