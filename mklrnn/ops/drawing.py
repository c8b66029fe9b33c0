"""The Op for a cell that draws its random numbers as it goes; see kernel/runtime/loop/sources.h.

A long chain then needs little memory, and a scan that stops early draws little more than it uses.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import theano
import theano.tensor as T
from theano import gof

from ..cell.ir.layout import Layout
from ..cell.sources import source
from ..outside.draws import DrawAhead
from ..storage import Versioned
from .native import NodeFunction
from .recurrence import Recurrence, Variable


class Draw(NamedTuple):
    """`op` takes a generator's state, the sizes and so many more `arguments`. Its samples are the cell's
    array at `position`, once `views` have added or dropped axes of length 1."""

    op: gof.Op
    arguments: int
    position: int
    views: tuple[T.DimShuffle, ...]


class Drawing(Versioned, gof.Op):
    """Gives the outputs of `op`, and then the last state of each generator, unless `op` runs backwards.

    The inputs are those of `op`, with a generator's state in place of its samples, and then each draw's other
    inputs.
    """

    __props__ = ("op", "draws")

    def __init__(self, op: Recurrence, draws: tuple[Draw, ...]) -> None:
        self.op, self.draws = op, draws

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if (kept := self.__dict__.pop("kept", None)) is not None:  # a stored cell may have further outputs
            cell = self.op.layout.cell
            self.op.layout = replace(self.op.layout, cell=replace(cell, outputs=cell.outputs[:kept]))

    def layout_for(self, inputs: Sequence[Variable]) -> Layout:
        return self.op.layout

    def make_node(self, *inputs: Variable) -> gof.Apply:
        cell_node, _ = self._nodes(inputs)
        states = [] if self.op.layout.cell.reverse else [inputs[draw.position] for draw in self.draws]
        return gof.Apply(self, list(inputs), [y.type() for y in cell_node.outputs + states])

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
        cell = NodeFunction(cell_node, impl).compiled()
        inputs, outputs = ([storage_map[x] for x in side] for side in (node.inputs, node.outputs))

        def thunk() -> None:
            results = self._run(cell, draw_nodes, [stored[0] for stored in inputs])
            for y, stored, result in zip(node.outputs, outputs, results, strict=False):
                stored[0], compute_map[y][0] = result, True

        vars(thunk).update(inputs=inputs, outputs=outputs, lazy=False)
        return thunk

    def perform(self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
        cell_node, draw_nodes = self._nodes(node.inputs)
        results = self._run(NodeFunction(cell_node, "py"), draw_nodes, inputs)
        for stored, result in zip(storage, results, strict=False):
            stored[0] = result

    def _run(self, cell: Callable[..., Any], nodes: Sequence[gof.Apply], inputs: Sequence[Any]) -> list[Any]:
        arguments, by_draw = self._split(inputs)
        generators: list[_Mrg | _NumPy] = []
        for draw, node, own in zip(self.draws, nodes, by_draw, strict=True):
            shape = own[1].tolist()
            for view in draw.views:
                shape = [1 if axis == "x" else shape[axis] for axis in view.new_order]
            is_mrg = isinstance(draw.op, DrawAhead)
            generator = _Mrg(node, *own) if is_mrg else _NumPy(node, self.op.layout.cell.reverse, *own)
            arguments[draw.position] = source(
                shape, node.outputs[1].dtype, generator.state, generator, generator.draws
            )
            generators.append(generator)
        return [*cell(*arguments), *(generator.last for generator in generators)]

    def __str__(self) -> str:
        return f"Drawing{{{self.op}}}"


def _drawn(node: gof.Apply, steps: Any, state: Any, sizes: Any, *arguments: Any) -> tuple[Any, Any]:
    """The next state, and the numbers of so many steps."""
    outputs: list[list[Any]] = [[None], [None]]
    node.op.perform(node, [state, np.array([steps, *sizes[1:]], "int64"), *arguments], outputs)
    return outputs[0][0], np.ravel(outputs[1][0])


class _Mrg:
    """The `state` of its source is that of the streams in use."""

    def __init__(self, node: gof.Apply, first: Any, sizes: Any) -> None:
        node.op.check(first, sizes)
        self._node, self._sizes, self.last = node, sizes, np.array(first, "int32", order="C")
        shape = sizes.tolist()
        self.draws = math.prod(shape[1 : node.op.step_axes])
        self.state = self.last[: max(math.prod(shape[node.op.step_axes :]), 1)]

    def __call__(self, steps: Any) -> list[Any]:
        self.state[:], samples = _drawn(self._node, steps, self.state, self._sizes)
        return [samples]


class _NumPy:
    """The `state` of its source counts the steps. Unless it `keeps_all`, it can go back by one draw."""

    draws = None

    def __init__(self, node: gof.Apply, keeps_all: bool, first: Any, *arguments: Any) -> None:
        self._node, self._keeps_all, self._arguments = node, keeps_all, arguments
        self.state, self.last, self._kept = np.zeros((), "int64"), first, {0: first}

    def __call__(self, steps: Any) -> list[Any]:
        before = self._kept[done := int(self.state)]
        self.last, samples = _drawn(self._node, steps, before, *self._arguments)
        if not self._keeps_all:
            self._kept = {done: before}
        self.state += steps
        self._kept[int(self.state)] = self.last
        return [samples]
