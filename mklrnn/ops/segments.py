"""Runs a cell that reads random numbers a segment of steps at a time, and draws only those of the segment.

A long chain then needs little memory, and a scan that stops early draws little more than it uses.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import theano
import theano.tensor as T
from theano import gof

from ..cell.ir.description import Output
from ..cell.ir.layout import Layout
from ..cell.ir.sizes import STEPS, evaluate
from ..storage import Versioned
from .native import NodeFunction
from .recurrence import Recurrence, Variable

# The random numbers of a segment: at most, and at first if the scan may stop.
_MAX_NUMBERS, _FIRST_NUMBERS = 1 << 20, 1 << 12


class Draw(NamedTuple):
    """`op` takes a generator's state, the sizes and so many more `arguments`. Its samples are the cell's
    array at `position`, once `views` have added or dropped axes of length 1."""

    op: gof.Op
    arguments: int
    position: int
    views: tuple[T.DimShuffle, ...]


class InSegments(Versioned, gof.Op):
    """Gives the first `kept` outputs of `op`, and then the last state of each generator.

    The inputs are those of `op`, with a generator's state in place of its samples, and then each draw's other
    inputs. The further outputs of `op` are the last value of each state, and any condition to stop.
    """

    __props__ = ("op", "kept", "draws")

    def __init__(self, op: Recurrence, kept: int, draws: tuple[Draw, ...]) -> None:
        self.op, self.kept, self.draws = op, kept, draws

    def layout_for(self, inputs: Sequence[Variable]) -> Layout:
        return self.op.layout

    def make_node(self, *inputs: Variable) -> gof.Apply:
        cell_node, _ = self._nodes(inputs)
        outputs = [*cell_node.outputs[: self.kept], *(inputs[draw.position] for draw in self.draws)]
        return gof.Apply(self, list(inputs), [y.type() for y in outputs])

    def do_constant_folding(self, node: gof.Apply) -> bool:
        return False

    def _split(self, inputs: Sequence[Any]) -> tuple[list[Any], list[list[Any]]]:
        """The arguments of the cell, and those of each draw."""
        layout, given = self.op.layout, iter(inputs)
        arguments = [next(given) for _ in (*layout.arrays, *layout.given)]
        return arguments, [
            [arguments[d.position], *(next(given) for _ in range(1 + d.arguments))] for d in self.draws
        ]

    def _nodes(self, inputs: Sequence[Variable]) -> tuple[gof.Apply, list[gof.Apply]]:
        """Of the cell and of the draws, outside any function. Constants stay, for a frozen Op to pack."""
        arguments, by_draw = self._split(
            [x.clone() if isinstance(x, gof.Constant) else x.type() for x in inputs]
        )
        nodes = []
        for draw, own in zip(self.draws, by_draw, strict=True):
            nodes.append(gof.Apply(draw.op, own, [own[0].type(), draw.op.outtype()]))
            array = self.op.layout.arrays[draw.position]
            arguments[draw.position] = T.TensorType(array.dtype, [False] * len(array.axes))()
        return self.op.make_node(*arguments), nodes

    def make_thunk(
        self, node: gof.Apply, storage_map: Any, compute_map: Any, no_recycling: Any, impl: str | None = None
    ) -> Any:
        with theano.change_flags(compute_test_value="off"):
            cell_node, draw_nodes = self._nodes(node.inputs)
        cell_node.tag = node.tag
        cell, *draws = (NodeFunction(each, impl).compiled() for each in (cell_node, *draw_nodes))
        inputs, outputs = ([storage_map[x] for x in side] for side in (node.inputs, node.outputs))

        def thunk() -> None:
            results = self._run(cell, draws, [stored[0] for stored in inputs])
            for y, stored, result in zip(node.outputs, outputs, results, strict=True):
                stored[0], compute_map[y][0] = result, True

        vars(thunk).update(inputs=inputs, outputs=outputs, lazy=False)
        return thunk

    def perform(self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
        cell_node, draw_nodes = self._nodes(node.inputs)
        results = self._run(
            NodeFunction(cell_node, "py"), [NodeFunction(x, "py") for x in draw_nodes], inputs
        )
        for stored, result in zip(storage, results, strict=True):
            stored[0] = result

    def _run(
        self, cell: Callable[..., Any], draws: Sequence[Callable[..., Any]], inputs: Sequence[Any]
    ) -> list[Any]:
        layout, (arguments, by_draw) = self.op.layout, self._split(inputs)
        until, outputs = layout.cell.until, layout.cell.outputs[: self.kept]
        steps = int(by_draw[0][1][0])
        numbers = max(sum(math.prod(own[1][1:].tolist()) for own in by_draw), 1)
        longest = max(_MAX_NUMBERS // numbers, 1)
        length = min(max(_FIRST_NUMBERS // numbers, 1), longest) if until else longest
        pieces: list[list[Any]] = [[] for _ in outputs]
        done = 0
        while True:
            count = min(length, steps - done)
            segment = self._segment(arguments, done, count, is_last=done + count == steps)
            for draw, function, own in zip(self.draws, draws, by_draw, strict=True):
                own[0], samples = function(own[0], np.array([count, *own[1][1:]], "int64"), *own[2:])
                segment[draw.position] = _viewed(samples, draw.views)
            results = cell(*segment)
            for out, kept, result in zip(outputs, pieces, results, strict=False):
                _keep(out, kept, result, done, None if until or count == steps else steps)
            done += count
            if done == steps or (until and results[-1][-1].any()):
                break
            for s, last in zip(layout.cell.states, results[self.kept :], strict=False):
                assert s.initial is not None
                arguments[layout.arrays.index(s.initial)] = (
                    last if "b" in s.initial.axes else _first_row(last)
                )
            length = min(2 * length, longest)
        joined = [kept[0] if len(kept) == 1 else np.concatenate(kept) for kept in pieces]
        return joined + [own[0] for own in by_draw]

    def _segment(self, arguments: Sequence[Any], done: int, count: int, is_last: bool) -> list[Any]:
        layout, drawn = self.op.layout, {draw.position for draw in self.draws}
        segment = list(arguments)
        for i, array in enumerate(layout.arrays):
            if array.axes.startswith("t") and i not in drawn:
                segment[i] = segment[i][done : None if is_last else done + count]
        if STEPS in layout.given:
            segment[len(layout.arrays) + layout.given.index(STEPS)] = np.array(count, "int64")
        return segment

    def __str__(self) -> str:
        return f"InSegments{{{self.op}}}"


def _keep(out: Output, kept: list[Any], result: Any, done: int, steps: int | None) -> None:
    """Add a segment's `result` to the pieces of an output. With `steps`, a history is filled in place."""
    if out.kind == "write" and steps is not None:
        if not kept:
            kept.append(np.empty((steps, *result.shape[1:]), result.dtype))
        kept[0][done : done + len(result)] = result
    elif out.kind == "write":
        kept.append(result)
    elif out.kind == "tail" and kept:
        rows = evaluate(out.operand.shape[0], {STEPS: len(kept[0]) + len(result)})
        kept[0] = np.concatenate([kept[0], result])[-rows:]
    elif not kept or (out.kind, out.step) != ("edge", -1):
        kept[:] = [result]


def _first_row(array: Any) -> Any:
    """Of rows that are all the same, or zeros if there is none."""
    return np.asarray(array[:1].sum(0, array.dtype))


def _viewed(array: Any, views: Sequence[T.DimShuffle]) -> Any:
    for view in views:
        array = array.reshape([1 if axis == "x" else array.shape[axis] for axis in view.new_order])
    return array
