"""Pooling and its gradients, in vectors and on all threads."""

from __future__ import annotations

from collections.abc import Sequence

from theano import gof
from theano.tensor.signal import pool

from .native import Native, all_real, recast, swap_ops

# As in runtime/pooling.h.
_MODES, _MOST_AXES = ("max", "sum", "average_inc_pad", "average_exc_pad"), 3


class NativePooling(Native):
    def details(self, node: gof.Apply) -> Sequence[int]:
        return node.op.ndim, _MODES.index(node.op.mode), node.op.ignore_border


class NativePool(NativePooling, pool.Pool):
    routine = "pooling.h:pool"


class NativeMaxPoolGrad(NativePooling, pool.MaxPoolGrad):
    routine = "pooling.h:unpool_maxima"


class NativeAveragePoolGrad(NativePooling, pool.AveragePoolGrad):
    routine = "pooling.h:unpool_sums"


_NATIVE = {kind.__bases__[1]: kind for kind in NativePooling.__subclasses__()}


def _native_op(node: gof.Apply) -> gof.Op | None:
    kind, arrays = _NATIVE.get(type(node.op)), node.inputs[:-3]  # an old pickle's node lacks the last three
    if kind and arrays and all_real(arrays + node.outputs) and node.op.ndim <= _MOST_AXES:
        return recast(node.op, kind)
    return None


def native_pooling(fgraph: gof.FunctionGraph) -> None:
    swap_ops(fgraph, _native_op)
