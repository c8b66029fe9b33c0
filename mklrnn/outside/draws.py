"""The uniform numbers of Theano's MRG generator: for one draw, and for all the steps of a scan at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import theano.tensor as T
from theano import gof
from theano.gradient import DisconnectedType
from theano.sandbox.rng_mrg import mrg_uniform

from .abi import DrawOptions
from .native import Native, NewOp, Variable, all_real, swap_ops

DRAWN = "the random numbers"  # the name of all that a scan draws from one generator

_MODULI = 2**31 - 1, 2**31 - 21069


class NativeUniform(Native, mrg_uniform):
    routine = "draws.h:draw"

    def options(self, node: gof.Apply) -> DrawOptions:
        return DrawOptions(rank=self.ndim, in_place=self.inplace)


class DrawAhead(NewOp):
    """(state, sizes) -> (last state, samples). The first size is the steps, each of which begins again at
    the first stream."""

    __props__ = ("dtype", "ndim")
    routine = "draws.h:draw"

    def __init__(self, dtype: str, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim

    @property
    def outtype(self) -> T.TensorType:
        return T.TensorType(self.dtype, (False,) * self.ndim)

    def make_node(self, state: Variable, sizes: Variable) -> gof.Apply:
        return gof.Apply(self, [state, sizes], [state.type(), self.outtype()])

    def options(self, node: gof.Apply) -> DrawOptions:
        return DrawOptions(rank=self.ndim, has_steps=True)

    def infer_shape(self, node: gof.Apply, shapes: Sequence[Any]) -> list[Any]:
        return [shapes[0], [node.inputs[1][axis] for axis in range(self.ndim)]]

    def connection_pattern(self, node: gof.Apply) -> list[list[bool]]:
        return [[False, False], [False, False]]

    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        return [DisconnectedType()() for _ in inputs]

    def perform(
        self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]], params: Any = None
    ) -> None:
        if len(inputs[1]) != self.ndim or not len(inputs[0]) or inputs[0].shape[1] != 6:
            raise ValueError("a generator needs six numbers for each stream, and a size for each axis")
        state, samples = inputs[0].astype("int64"), np.empty(inputs[1], self.dtype)
        scale = np.float32(4.6566126e-10) if self.dtype == "float32" else 2.0**-31
        for row in samples.reshape(len(samples), samples[:1].size):
            for first in range(0, len(row), len(state)):
                live = state[: len(row) - first]
                x = (2**22 * live[:, 1] + (2**7 + 1) * live[:, 2]) % _MODULI[0]
                y = (2**15 * live[:, 3] + (2**15 + 1) * live[:, 5]) % _MODULI[1]
                live[:] = np.column_stack([x, live[:, :2], y, live[:, 3:5]])
                row[first : first + len(live)] = (x - y + (x <= y) * _MODULI[0]).astype(self.dtype) * scale
        storage[0][0], storage[1][0] = state.astype("int32"), samples


def _native_op(node: gof.Apply) -> gof.Op | None:
    is_draw = type(node.op) is mrg_uniform and all_real(node.outputs[1:])
    return NativeUniform(node.op.output_type, node.op.inplace) if is_draw else None


def native_draws(fgraph: gof.FunctionGraph) -> None:
    swap_ops(fgraph, _native_op)
