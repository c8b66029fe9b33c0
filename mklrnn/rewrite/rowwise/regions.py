"""Finds the regions of a graph that mix nothing along the first `leading` axes of their arrays.

Each such array has a row or a single number for each token.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import theano.tensor as T
from theano import gof, scalar
from theano.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor

from ...cell.ir.dtypes import DTYPES
from ...ops import scalars
from ..graphs import ALL, Variable, constant_of, index_of, made_by, reduced_axes

VIEWS = T.DimShuffle, T.Subtensor
REDUCTIONS = T.elemwise.Sum, T.elemwise.CAReduce, T.MaxAndArgmax, T.basic.Argmax
# These have quick routines of their own, so they join a region only if it would end at them.
_SOFTMAXES = T.nnet.Softmax, T.nnet.LogSoftmax, T.nnet.SoftmaxGrad
# Theano fuses elementwise Ops by itself. With fewer others than this, a cell would not repay its compiler.
_MIN_PASSES = 3
_MAX_NODES = 400


def is_per_token(x: Variable, leading: int) -> bool:
    is_array = type(x.type) is T.TensorType and x.dtype in DTYPES
    return is_array and x.ndim - leading in (0, 1) and not any(x.broadcastable[:leading])


def counted_length(index: Variable, axis: int, leading: int) -> Variable | int | None:
    """n, if `index` is arange(n) along that one of the leading axes."""
    if [i for i, unit in enumerate(index.broadcastable, leading - index.ndim) if not unit] != [axis]:
        return None
    while made_by(index, T.DimShuffle):
        index = index.owner.inputs[0]
    if isinstance(index, gof.Constant):
        return index.data.size if np.array_equal(index.data.ravel(), np.arange(index.data.size)) else None
    is_range = made_by(index, T.ARange) and index.dtype == "int64"
    if not is_range or [*map(constant_of, index.owner.inputs[::2])] != [0, 1]:
        return None
    stop = index.owner.inputs[1]
    return stop if stop.dtype in T.integer_dtypes else None


def index_arrays(node: gof.Apply) -> Sequence[Variable]:
    return node.inputs[1 if type(node.op) is AdvancedSubtensor else 2 :]


def _picks_in_rows(node: gof.Apply, leading: int) -> bool:
    """As x[arange(n), places] does."""
    *counters, places = index = index_arrays(node)
    if not all(type(x.type) is T.TensorType and x.dtype in T.integer_dtypes for x in index):
        return False
    if len(counters) != leading or places.ndim > leading or places.dtype == "uint64":
        return False
    return all(counted_length(x, axis, leading) is not None for axis, x in enumerate(counters))


def _is_rowwise(node: gof.Apply, leading: int) -> bool:
    kind = type(node.op)
    if not node.inputs or not all(is_per_token(y, leading) for y in node.outputs):
        return False
    if getattr(node.op, "destroy_map", None) or not all(
        getattr(x.type, "dtype", "") in DTYPES for x in node.inputs
    ):
        return False
    if kind is T.Elemwise:
        return scalars.is_known(node.op.scalar_op, node.inputs + node.outputs)
    if kind is T.Join:
        return constant_of(node.inputs[0]) in (leading, -1) and node.outputs[0].ndim > leading
    if not is_per_token(x := node.inputs[0], leading):
        return False
    if kind is T.DimShuffle:
        return tuple(node.op.new_order[:leading]) == tuple(range(leading))
    if x.ndim == leading:
        return False
    if kind in _SOFTMAXES:
        return leading == 1 and all(x.type == node.outputs[0].type for x in node.inputs)
    if kind in REDUCTIONS:
        is_known = kind is not T.elemwise.CAReduce or node.op.scalar_op in (scalar.maximum, scalar.minimum)
        return is_known and x.dtype in T.float_dtypes and reduced_axes(node) == [leading]
    if kind in (T.Subtensor, T.IncSubtensor):
        return all(entry == ALL for entry in index_of(node)[:leading])
    return kind in (AdvancedSubtensor, AdvancedIncSubtensor) and _picks_in_rows(node, leading)


def is_total(node: gof.Apply | str, leading: int) -> bool:
    """Whether it adds up whole rows, and then some tokens. A region can do the first part."""
    if isinstance(node, str) or type(node.op) is not T.elemwise.Sum:
        return False
    (x,), axes = node.inputs, reduced_axes(node)
    is_plain = x.dtype == node.outputs[0].dtype and x.dtype in T.float_dtypes
    return is_plain and len(axes) > 1 and axes[-1] == leading and not x.broadcastable[leading]


def _neighbours(node: gof.Apply) -> list[Any]:
    return [x.owner for x in node.inputs] + [reader for y in node.outputs for reader, _ in y.clients]


class Regions:
    """Valid until the graph changes. Sets of nodes are integers, with a bit for each."""

    def __init__(
        self, fgraph: gof.FunctionGraph, leading: int, may_join: Callable[[gof.Apply], bool]
    ) -> None:
        self._order, self._leading = fgraph.toposort(), leading
        self._bits = {node: 1 << i for i, node in enumerate(self._order)}
        self._rowwise = self._set(x for x in self._order if _is_rowwise(x, leading) and may_join(x))
        self._above, self._below = dict(self._bits), dict(self._bits)
        for node in self._order:
            for x in filter(lambda x: x.owner, node.inputs):
                self._above[node] |= self._above[x.owner]
        for node in reversed(self._order):
            for x in filter(lambda x: x.owner, node.inputs):
                self._below[x.owner] |= self._below[node]

    def seeds(self) -> list[gof.Apply]:
        return [node for node in self._nodes(self._rowwise) if type(node.op) in REDUCTIONS]

    def around(self, seed: gof.Apply) -> list[gof.Apply]:
        """A region, in order. No path leaves it and comes back, so that one Op can stand for it."""
        region, above, below = self._bits[seed], self._above[seed], self._below[seed]
        for node in (members := [seed]):  # which grow
            for other in self._neighbours(node):
                if not self._bits.get(other, 0) & self._rowwise & ~region or type(other.op) in _SOFTMAXES:
                    continue
                grown = (above | self._above[other]) & (below | self._below[other])
                if not grown & ~self._rowwise and grown.bit_count() <= _MAX_NODES:
                    members += self._nodes(grown & ~region)
                    region, above, below = grown, above | self._above[other], below | self._below[other]
        return self._nodes(region)

    def pays(self, region: Sequence[gof.Apply]) -> bool:
        passes = [node for node in region if type(node.op) not in (T.Elemwise, *VIEWS)]
        totals = [
            x for node in region for y in node.outputs for x, _ in y.clients if is_total(x, self._leading)
        ]
        return len(passes + totals) >= _MIN_PASSES

    def _neighbours(self, node: gof.Apply) -> list[gof.Apply]:
        """With those beyond a softmax."""
        near = [x for x in _neighbours(node) if x in self._bits]
        return near + [x for each in near if type(each.op) in _SOFTMAXES for x in _neighbours(each)]

    def _set(self, nodes: Iterable[gof.Apply]) -> int:
        return functools.reduce(operator.or_, map(self._bits.__getitem__, nodes), 0)

    def _nodes(self, bits: int) -> list[gof.Apply]:
        return [node for node in self._order if self._bits[node] & bits]
