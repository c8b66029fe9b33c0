"""The uniform numbers of Theano's MRG generator: for one draw, and for all the steps of a scan at once."""

import math
from collections.abc import Sequence
from typing import Any

import theano.tensor as T
from theano import gof
from theano.gradient import DisconnectedType
from theano.sandbox.rng_mrg import mrg_uniform

from ..cell.primitives.draws import SCALES, WORDS, mrg_in_numpy
from .abi import DrawOptions
from .native import Native, NewOp, Variable, all_real, swap_ops


class NativeUniform(Native, mrg_uniform):
    routine = "draws.h:draw"

    def options(self, node: gof.Apply) -> DrawOptions:
        return DrawOptions(rank=self.ndim, in_place=self.inplace)


class DrawAhead(NewOp):
    """(state, sizes) -> (last state, samples). The first `step_axes` sizes count draws, each of which begins
    again at the first stream."""

    __props__ = ("dtype", "ndim", "step_axes")
    step_axes = 1
    routine = "draws.h:draw"

    def __init__(self, dtype: str, ndim: int, step_axes: int = 1) -> None:
        self.dtype, self.ndim, self.step_axes = dtype, ndim, step_axes

    @property
    def outtype(self) -> T.TensorType:
        return T.TensorType(self.dtype, (False,) * self.ndim)

    def make_node(self, state: Variable, sizes: Variable) -> gof.Apply:
        return gof.Apply(self, [state, sizes], [state.type(), self.outtype()])

    def options(self, node: gof.Apply) -> DrawOptions:
        return DrawOptions(rank=self.ndim, step_axes=self.step_axes)

    def infer_shape(self, node: gof.Apply, shapes: Sequence[Any]) -> list[Any]:
        return [shapes[0], [node.inputs[1][axis] for axis in range(self.ndim)]]

    def connection_pattern(self, node: gof.Apply) -> list[list[bool]]:
        return [[False, False], [False, False]]

    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        return [DisconnectedType()() for _ in inputs]

    def check(self, state: Any, sizes: Any) -> None:
        if len(sizes) != self.ndim or not len(state) or state.shape[1] != WORDS:
            raise ValueError("a generator needs six numbers for each stream, and a size for each axis")

    def perform(
        self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]], params: Any = None
    ) -> None:
        self.check(*inputs)
        shape = inputs[1].tolist()
        draws, count = math.prod(shape[: self.step_axes]), math.prod(shape[self.step_axes :])
        storage[0][0], numbers = mrg_in_numpy(inputs[0], draws, count)
        storage[1][0] = numbers.reshape(shape).astype(self.dtype) * SCALES[self.dtype]


def _native_op(node: gof.Apply) -> gof.Op | None:
    is_draw = type(node.op) is mrg_uniform and all_real(node.outputs[1:])
    return NativeUniform(node.op.output_type, node.op.inplace) if is_draw else None


def native_draws(fgraph: gof.FunctionGraph) -> None:
    swap_ops(fgraph, _native_op)
