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

from ..cell import costs
from . import kernels
from .abi import ABSENT, MAX_ARRAYS, MAX_AXES, MapOptions
from .layouts import is_private
from .native import Native, NewOp, Variable, all_real, applied, swap_ops

MAX_OPERANDS = MAX_ARRAYS - 1  # NumPy's limit too


def kernel_of(node: gof.Apply) -> kernels.MapSource | None:
    """For an elementwise node or a `Reduce`; None if it is best left to Theano."""
    inputs = node.inputs
    if not all(type(x.type) is T.TensorType and x.ndim == inputs[0].ndim <= MAX_AXES for x in inputs):
        return None
    if all(all(x.broadcastable) for x in inputs) or len(inputs + node.outputs) > MAX_OPERANDS:
        return None
    if node.op.scalar_op is None or not all_real(node.outputs):
        return None
    return kernels.write(node.op.scalar_op, inputs, [y.dtype for y in node.outputs])


def _bits(flags: Sequence[bool]) -> int:
    return sum(flag << axis for axis, flag in enumerate(flags))


def _options(node: gof.Apply, **fields: int) -> MapOptions:
    dtype = node.outputs[0].dtype

    def others() -> Iterator[kernels.MapSource]:
        for other in node.fgraph.apply_nodes if hasattr(node, "fgraph") else ():
            if isinstance(other.op, (Map, Reduce)) and other.outputs[0].dtype == dtype:
                yield from filter(None, [kernel_of(other)])

    kernel = kernel_of(node)
    if node.op.scalar_op and not kernel:  # an Op that was applied to other inputs than the rewrite's
        raise NotImplementedError(f"{node.op} has no kernel for these inputs")
    return MapOptions(
        kernel=kernels.address(kernel, dtype, others()) if kernel else 0,
        cost=kernel.cost if kernel else costs.MOVE,
        rank=node.inputs[0].ndim,
        output_count=len(node.outputs),
        broadcast_axes=tuple(_bits(x.broadcastable) for x in node.inputs),
        overwritten=(ABSENT,) * len(node.outputs),
        **fields,
    )


class Map(Native, Elemwise):
    routine = "maps.h:map_elements"

    def options(self, node: gof.Apply) -> MapOptions:
        options = _options(node, is_private=node.outputs[0].ndim > 1 and is_private(node))
        for output, position in self.inplace_pattern.items():
            options.overwritten[output] = position
        return options

    def reusable(self, node: gof.Apply) -> Mapping[int, Sequence[int]]:
        return dict.fromkeys(range(len(node.outputs)), range(len(node.inputs)))

    def overwriting(self, inputs: Mapping[int, int]) -> gof.Op:
        return Map(self.scalar_op, frozendict(inputs), nfunc_spec=self.nfunc_spec)

    def __str__(self) -> str:
        return super().__str__().replace("Elemwise", "Map", 1)


class Reduce(NewOp):
    """The sum or the maximum along `axes` of an elementwise expression, which is never stored.

    With no `scalar_op`, that of the one input.
    """

    __props__ = ("scalar_op", "is_sum", "axes")

    def __init__(self, scalar_op: Any, is_sum: bool, axes: tuple[int, ...]) -> None:
        self.scalar_op, self.is_sum, self.axes = scalar_op, is_sum, axes

    @property
    def routine(self) -> str:  # type: ignore[override]
        return "maps.h:sum_elements" if self.is_sum else "maps.h:max_element"

    def make_node(self, *inputs: Variable) -> gof.Apply:
        x = Elemwise(self.scalar_op).make_node(*inputs).outputs[0] if self.scalar_op else inputs[0]
        kept = [flag for axis, flag in enumerate(x.broadcastable) if axis not in self.axes]
        return gof.Apply(self, list(inputs), [T.TensorType(x.dtype, kept)()])

    def options(self, node: gof.Apply) -> MapOptions:
        return _options(node, reduced_axes=sum(1 << axis for axis in set(self.axes)))

    def perform(
        self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]], params: Any = None
    ) -> None:
        values = [[inputs[0]]]
        if self.scalar_op:
            mapped = Elemwise(self.scalar_op).make_node(*(x.type() for x in node.inputs))
            mapped.op.perform(mapped, inputs, values)
        reduce = functools.partial(np.sum, dtype="float64") if self.is_sum else np.max
        storage[0][0] = np.asarray(reduce(values[0][0], self.axes), node.outputs[0].dtype)

    def __str__(self) -> str:
        """By its name in the manual and in earlier pickles."""
        return f"Fold{{{'sum' if self.is_sum else 'max'} of {self.scalar_op or 'i0'}, axes={self.axes}}}"


def is_mappable(node: gof.Apply) -> bool:
    return type(node.op) is Elemwise and not node.op.inplace_pattern and kernel_of(node) is not None


def _reduce(fgraph: gof.FunctionGraph, node: gof.Apply) -> None:
    op, x = node.op, node.inputs[0]
    is_sum = type(op) is Sum and op._acc_dtype(x.dtype) == "float64"
    is_maximum = type(op) is CAReduce and type(op.scalar_op) is scalar.Maximum
    if not (is_sum or is_maximum) or not all_real([x, *node.outputs]):
        return
    if all(x.broadcastable) or x.ndim > MAX_AXES:
        return
    axes = tuple(sorted(axis % x.ndim for axis in (range(x.ndim) if op.axis is None else op.axis)))
    if x.owner and isinstance(x.owner.op, Map) and len(x.owner.outputs) == len(x.clients) == 1:
        new = applied(Reduce(x.owner.op.scalar_op, is_sum, axes), x.owner.inputs, node.outputs)
    else:
        new = applied(Reduce(None, is_sum, axes), [x], node.outputs)
    fgraph.replace(node.outputs[0], new[0], reason="mklrnn")


def native_maps(fgraph: gof.FunctionGraph) -> None:
    swap_ops(fgraph, lambda n: Map(n.op.scalar_op, nfunc_spec=n.op.nfunc_spec) if is_mappable(n) else None)
    for node in fgraph.toposort():
        if isinstance(node.op, CAReduce):
            _reduce(fgraph, node)
