"""The Op that runs any cell, and its derivatives."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import theano.tensor as T
from theano import gof
from theano.compile import Shape_i
from theano.gradient import DisconnectedType

from ..cell import reference
from ..cell.derive.adjoint import differentiate
from ..cell.derive.tangent import push_forward
from ..cell.ir.description import Cell, Output, per_token, write
from ..cell.ir.dtypes import resolved
from ..cell.ir.layout import Layout
from ..cell.ir.loops import all_nodes
from ..cell.ir.nodes import Operand
from ..cell.ir.sizes import ARITHMETIC, STEPS, Size, Unknown, evaluate, unknowns
from ..cell.primitives import primitive
from ..kernel.call import NativeCall
from ..storage import Versioned
from . import native
from .arguments import as_arguments

Variable = Any  # Theano has no type annotations

SYMBOLIC_ARITHMETIC: Mapping[str, Callable[[Any, Any], Any]] = {
    **ARITHMETIC,
    "//": lambda left, right: left // (right or 1 if isinstance(right, int) else right + T.eq(right, 0)),
    "==": lambda left, right: T.cast(T.eq(left, right), "int64"),
    "min": T.minimum,
    "max": T.maximum,
    "bound": lambda index, length: T.clip(index + length * T.lt(index, 0), 0, length),
}


class Application:
    """A layout with Theano variables for its arguments."""

    def __init__(self, layout: Layout, inputs: Sequence[Variable]) -> None:
        self.layout = layout
        self.arrays: dict[Operand, Variable] = dict(zip(layout.arrays, inputs, strict=False))
        self.integers: dict[Unknown, Variable] = dict(
            zip(layout.given, inputs[len(self.arrays) :], strict=True)
        )

    def sizes(self) -> dict[Unknown, Variable]:
        return self.layout.solve(
            [array.shape for array in self.arrays.values()], list(self.integers.values())
        )

    def run(self, cell: Cell, more: Mapping[Operand, Variable] | None = None) -> list[Variable]:
        """Apply another cell to those of these arguments, and of `more`, that it reads."""
        arrays = {**self.arrays, **(more or {})}
        unread = set(self.layout.cell.operands).union(more or ()).difference(cell.operands)
        operands = [operand for operand in (*self.layout.operands, *(more or ())) if operand not in unread]
        first = self.layout.operands[0]  # which gives the dtype
        if not operands or operands[0].dtype != first.dtype:
            operands.insert(0, first)
        layout = replace(self.layout, cell=cell, operands=tuple(operands), given=())
        missing = [u for u in layout.unknowns if u in self.integers or u not in layout.sources]
        sizes = self.sizes() if set(missing).difference(self.integers) else self.integers
        layout = replace(layout, given=tuple(missing))
        inputs = [arrays[array] for array in layout.arrays] + [sizes[unknown] for unknown in missing]
        return list(Recurrence(layout)(*inputs, return_list=True))


class CellOp(Versioned, native.CallsParams, gof.Op):
    """An Op that is a cell and a layout. A subclass says which, and gets all the rest."""

    def layout_for(self, inputs: Sequence[Variable]) -> Layout:
        """The layout for these inputs, of which only the number and the ranks may matter."""
        raise NotImplementedError

    def call(self, inputs: Sequence[Variable]) -> Application:
        return Application(self.layout_for(inputs), inputs)

    def make_node(self, *inputs: Any) -> gof.Apply:
        layout = self.layout_for(inputs)
        variables = as_arguments(layout, inputs)
        dtype = variables[0].dtype
        arrays = [out.operand for out in layout.cell.outputs]
        outputs = [T.TensorType(resolved(a.dtype, dtype), [False] * len(a.axes))() for a in arrays]
        return gof.Apply(self, variables, outputs)

    def infer_shape(self, node: gof.Apply, shapes: Sequence[Sequence[Variable]]) -> list[list[Variable]]:
        layout = self.layout_for(node.inputs)
        sizes = layout.solve(shapes, node.inputs[len(layout.arrays) :])

        def size_of(y: Variable, axis: int, size: Size) -> Variable:
            if layout.cell.until and STEPS in unknowns(size):  # which are known only afterwards
                return Shape_i(axis)(y)
            return T.cast(evaluate(size, sizes, SYMBOLIC_ARITHMETIC), "int64")

        return [
            [size_of(y, axis, size) for axis, size in enumerate(out.operand.shape)]
            for y, out in zip(node.outputs, layout.cell.outputs, strict=True)
        ]

    def connection_pattern(self, node: gof.Apply) -> list[list[bool]]:
        floats = [operand.is_float for operand in self.layout_for(node.inputs).operands]
        return [[real] * len(node.outputs) for real in floats + [False] * (len(node.inputs) - len(floats))]

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> list[Variable]:
        call = self.call(inputs)
        cell = call.layout.cell
        given: dict[Output, Variable] = {}
        for out, g in zip(cell.outputs, output_grads, strict=True):
            if not isinstance(g.type, DisconnectedType) and out.operand.is_float:
                g = g.astype(resolved(out.operand.dtype, inputs[0].dtype))
                given[out] = given[out] + g if out in given else g
        prefix = cell.fresh_prefix("the gradient of output ")
        gradients = {out: out.operand.named(f"{prefix}{i}") for i, out in enumerate(given)}
        adjoint = differentiate(cell, gradients)

        # The saved values come from a second application to the same arguments, which `fusion` merges.
        more = {gradients[out]: g for out, g in given.items()}
        if kept := adjoint.kept:
            saving = Recurrence(replace(call.layout, cell=cell.producing(kept.values())))
            more.update(zip(kept, saving(*inputs, return_list=True), strict=True))
        if cell.until:
            (stops,) = call.run(
                cell.producing([write(per_token("", None, dtype=cell.until.dtype), cell.until)])
            )
            call.integers[STEPS] = stops.shape[0]
        terms = call.run(adjoint.cell, more) if adjoint.targets else []

        def gradient(operand: Operand) -> Variable:
            x = call.arrays[operand]
            if not operand.is_float:
                return DisconnectedType()()
            own = [term for target, term in zip(adjoint.targets, terms, strict=True) if target == operand]
            return (
                T.patternbroadcast(functools.reduce(operator.add, own), x.broadcastable)
                if own
                else x.zeros_like()
            )

        floats = [gradient(operand) for operand in call.layout.operands]
        return floats + [DisconnectedType()() for _ in inputs[len(floats) :]]

    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        return self.L_op(inputs, [], output_grads)

    def R_op(self, inputs: Sequence[Variable], eval_points: Sequence[Variable | None]) -> list[Variable]:
        call = self.call(inputs)
        prefix = call.layout.cell.fresh_prefix("the direction of ")
        pairs = zip(call.layout.operands, eval_points, strict=False)
        points = {operand: point for operand, point in pairs if point is not None and operand.is_float}
        directions = {operand: operand.named(prefix + operand.name) for operand in points}
        more = {directions[x]: point.astype(call.arrays[x].dtype) for x, point in points.items()}
        return call.run(push_forward(call.layout.cell, directions), more)

    def do_constant_folding(self, node: gof.Apply) -> bool:
        # Folding would also compute, and keep, the outputs that `fusion` is about to drop.
        return False

    def prepare_node(self, node: gof.Apply, storage_map: Any, compute_map: Any, impl: Any) -> None:
        for value in all_nodes(self.layout_for(node.inputs).cell):
            if primitive(value).calls_python:
                value.detail[0].compile()

    def get_params(self, node: gof.Apply) -> NativeCall:
        layout = self.layout_for(node.inputs)
        dtype, promises = node.inputs[0].dtype, native.promises(layout, node)
        return NativeCall(layout, dtype, native.toolchain(), native.rounding_engine(node), promises=promises)

    def perform(
        self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]], params: Any = None
    ) -> None:
        results = reference.run(self.layout_for(node.inputs), inputs, node.inputs[0].dtype)
        for cell, result in zip(storage, results, strict=True):
            cell[0] = result

    def make_c_thunk(self, node: gof.Apply, storage_map: Any, compute_map: Any, no_recycling: Any) -> Any:
        with native.linking():
            call, is_rare = self.get_params(node), self.layout_for(node.inputs).rare
            if native.builds_for_any_size():
                call.build_for_any_size()
            return native.thunk_of(call.on_storage, node, storage_map, compute_map, at_first_call=is_rare)


class Recurrence(CellOp):
    """Runs `layout.cell`. The inputs are the layout's arguments and the outputs are the cell's."""

    __props__ = ("layout",)

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def layout_for(self, inputs: Sequence[Variable]) -> Layout:
        return self.layout

    def __str__(self) -> str:
        cell = self.layout.cell
        direction = "reverse" if cell.reverse else "forward"
        return f"Recurrence{{{len(cell.states)} states, {cell.schedule}, {direction}}}"
