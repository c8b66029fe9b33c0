"""Elementwise expressions, and their sums and maxima, in vectors and on all threads."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import theano.tensor as T
from theano import gof, scalar
from theano.misc.frozendict import frozendict
from theano.tensor.elemwise import CAReduce, Elemwise, Sum

from . import kernels
from .native import ABSENT, Native, NewOp, Variable, all_real, applied, swap_ops

# As in runtime/maps.h. NumPy, too, takes at most 32 operands.
MOST_OPERANDS, _MOST_AXES = 31, 8
_READING_COST = 8


def kernel_of(node: gof.Apply) -> kernels.MapSource | None:
    """For an elementwise node or a `Fold`; None if it is best left to Theano."""
    inputs = node.inputs
    if not all(type(x.type) is T.TensorType and x.ndim == inputs[0].ndim <= _MOST_AXES for x in inputs):
        return None
    if all(all(x.broadcastable) for x in inputs) or len(inputs + node.outputs) > MOST_OPERANDS:
        return None
    if node.op.scalar_op is None or not all_real(node.outputs):
        return None
    return kernels.write(node.op.scalar_op, inputs, [y.dtype for y in node.outputs])


def _bits(flags: Sequence[bool]) -> int:
    return sum(flag << axis for axis, flag in enumerate(flags))


def _details(node: gof.Apply, folded: Sequence[bool], reused: Mapping[int, int]) -> Sequence[int]:
    dtype = node.outputs[0].dtype

    def others() -> Iterator[kernels.MapSource]:
        for other in node.fgraph.apply_nodes if hasattr(node, "fgraph") else ():
            if isinstance(other.op, (Map, Fold)) and other.outputs[0].dtype == dtype:
                yield from filter(None, [kernel_of(other)])

    kernel = kernel_of(node)
    if node.op.scalar_op and not kernel:  # an Op that was applied to other inputs than the rewrite's
        raise NotImplementedError(f"{node.op} has no kernel for these inputs")
    return (
        *((kernels.address(kernel, dtype, others()), kernel.cost) if kernel else (0, _READING_COST)),
        node.inputs[0].ndim,
        _bits(folded),
        *(_bits(x.broadcastable) for x in node.inputs),
        *(reused.get(i, ABSENT) for i in range(len(node.outputs))),
    )


class Map(Native, Elemwise):
    routine = "maps.h:map_elements"

    def details(self, node: gof.Apply) -> Sequence[int]:
        return _details(node, (), self.inplace_pattern)

    def reusable(self, node: gof.Apply) -> Mapping[int, Sequence[int]]:
        return dict.fromkeys(range(len(node.outputs)), range(len(node.inputs)))

    def overwriting(self, inputs: Mapping[int, int]) -> gof.Op:
        return Map(self.scalar_op, frozendict(inputs), nfunc_spec=self.nfunc_spec)

    def __str__(self) -> str:
        return super().__str__().replace("Elemwise", "Map", 1)


class Fold(NewOp):
    """The sum or the maximum along `axes` of an elementwise expression, which is never stored.

    With no `scalar_op`, that of the one input.
    """

    __props__ = ("scalar_op", "is_sum", "axes")

    def __init__(self, scalar_op: Any, is_sum: bool, axes: tuple[int, ...]) -> None:
        self.scalar_op, self.is_sum, self.axes = scalar_op, is_sum, axes

    @property
    def routine(self) -> str:  # type: ignore[override]
        return "maps.h:sum_elements" if self.is_sum else "maps.h:largest_element"

    def make_node(self, *inputs: Variable) -> gof.Apply:
        x = Elemwise(self.scalar_op).make_node(*inputs).outputs[0] if self.scalar_op else inputs[0]
        kept = [flag for axis, flag in enumerate(x.broadcastable) if axis not in self.axes]
        return gof.Apply(self, list(inputs), [T.TensorType(x.dtype, kept)()])

    def details(self, node: gof.Apply) -> Sequence[int]:
        folded = [axis in self.axes for axis in range(node.inputs[0].ndim)]
        return _details(node, folded, {})

    def perform(
        self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]], params: Any = None
    ) -> None:
        values = [[inputs[0]]]
        if self.scalar_op:
            mapped = Elemwise(self.scalar_op).make_node(*(x.type() for x in node.inputs))
            mapped.op.perform(mapped, inputs, values)
        fold = functools.partial(np.sum, dtype="float64") if self.is_sum else np.max
        storage[0][0] = np.asarray(fold(values[0][0], self.axes), node.outputs[0].dtype)

    def __str__(self) -> str:
        return f"Fold{{{'sum' if self.is_sum else 'max'} of {self.scalar_op or 'i0'}, axes={self.axes}}}"


def is_mappable(node: gof.Apply) -> bool:
    return type(node.op) is Elemwise and not node.op.inplace_pattern and kernel_of(node) is not None


def _fold(fgraph: gof.FunctionGraph, node: gof.Apply) -> None:
    op, x = node.op, node.inputs[0]
    is_sum = type(op) is Sum and op._acc_dtype(x.dtype) == "float64"
    is_maximum = type(op) is CAReduce and type(op.scalar_op) is scalar.Maximum
    if not (is_sum or is_maximum) or not all_real([x, *node.outputs]):
        return
    if all(x.broadcastable) or x.ndim > _MOST_AXES:
        return
    axes = tuple(sorted(axis % x.ndim for axis in (range(x.ndim) if op.axis is None else op.axis)))
    if x.owner and isinstance(x.owner.op, Map) and len(x.owner.outputs) == len(x.clients) == 1:
        new = applied(Fold(x.owner.op.scalar_op, is_sum, axes), x.owner.inputs, node.outputs)
    else:
        new = applied(Fold(None, is_sum, axes), [x], node.outputs)
    fgraph.replace(node.outputs[0], new[0], reason="mklrnn")


def native_maps(fgraph: gof.FunctionGraph) -> None:
    swap_ops(fgraph, lambda n: Map(n.op.scalar_op, nfunc_spec=n.op.nfunc_spec) if is_mappable(n) else None)
    for node in fgraph.toposort():
        if isinstance(node.op, CAReduce):
            _fold(fgraph, node)
