"""Pooling and its gradients, in vectors and on all threads."""

from __future__ import annotations

from theano import gof
from theano.tensor.signal import pool

from .abi import IMAGE_AXES, PoolMode, PoolOptions
from .layouts import is_private
from .native import Native, all_real, recast, swap_ops


class NativePooling(Native):
    def options(self, node: gof.Apply) -> PoolOptions:
        return PoolOptions(
            image_axes=node.op.ndim,
            mode=PoolMode[node.op.mode.upper()],
            is_private=is_private(node),
            ignores_border=bool(node.op.ignore_border),
        )


class NativePool(NativePooling, pool.Pool):
    @property
    def routine(self) -> str:  # type: ignore[override]
        return "pooling.h:pool_maxima" if self.mode == "max" else "pooling.h:pool_sums"


class NativeMaxPoolGrad(NativePooling, pool.MaxPoolGrad):
    routine = "pooling.h:unpool_maxima"


class NativeAveragePoolGrad(NativePooling, pool.AveragePoolGrad):
    routine = "pooling.h:unpool_sums"


_NATIVE = {kind.__bases__[1]: kind for kind in NativePooling.__subclasses__()}


def _native_op(node: gof.Apply) -> gof.Op | None:
    kind, arrays = _NATIVE.get(type(node.op)), node.inputs[:-3]  # an old pickle's node lacks the last three
    if kind and arrays and all_real(arrays + node.outputs) and node.op.ndim <= IMAGE_AXES:
        return recast(node.op, kind)
    return None


def native_pooling(fgraph: gof.FunctionGraph) -> None:
    swap_ops(fgraph, _native_op)
