"""Draws the random numbers of all steps before the loop, in the order in which the steps would draw them."""

from __future__ import annotations

from collections.abc import Sequence

import theano.tensor as T
from theano import gof, scalar
from theano.sandbox.rng_mrg import mrg_uniform
from theano.tensor.raw_random import RandomFunction

from ...outside.draws import DrawAhead
from ..graphs import Variable, made_by

# NumPy draws these element by element, so one large draw is the same as many small ones.
BY_ELEMENT = ("uniform", "normal", "binomial", "poisson")


def is_draw(update: Variable, state: Variable) -> bool:
    """Whether `update` is the state of a generator after one draw from `state`."""
    return (
        made_by(update, mrg_uniform, DrawAhead, RandomFunction)
        and not update.index
        and update.owner.inputs[0] is state
    )


def is_by_element(node: gof.Apply) -> bool:
    """Whether `draw` can stand for many of this draw."""
    if not isinstance(node.op, RandomFunction):
        return isinstance(node.op, (mrg_uniform, DrawAhead))
    size, rank = node.inputs[1], node.outputs[1].ndim
    size = size.owner.inputs[0] if made_by(size, scalar.Cast) else size  # which would hide its length
    return node.op.fn in BY_ELEMENT and (not rank or T.get_vector_length(size) == rank)


def draw(
    op: gof.Op, state: Variable, steps: Variable, shape: Sequence[Variable], arguments: Sequence[Variable]
) -> tuple[Variable, Variable]:
    """The generator's last state, and the numbers of `shape` for each step."""
    sizes = T.stack([T.cast(size, "int64") for size in (steps, *shape)])
    if isinstance(op, mrg_uniform):
        return tuple(DrawAhead(op.output_type.dtype, 1 + len(shape))(state, sizes))
    if isinstance(op, DrawAhead):  # that of an inner scan
        state, numbers = op(state, T.concatenate([sizes[:2].prod(keepdims=True), sizes[2:]]))
        return state, numbers.reshape(sizes, 1 + len(shape))
    stacked = T.TensorType(op.outtype.dtype, (False,) * (1 + len(shape)))
    return tuple(RandomFunction(op.fn, stacked)(state, sizes, *arguments))
