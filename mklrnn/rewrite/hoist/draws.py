"""Draws the random numbers of all steps before the loop, in the order in which the steps would draw them."""

from __future__ import annotations

from collections.abc import Sequence

import theano.tensor as T
from theano import gof
from theano.sandbox.rng_mrg import mrg_uniform
from theano.tensor.raw_random import RandomFunction

from ...outside.draws import DrawAhead
from ..graphs import Variable, made_by

# NumPy draws these element by element, so one large draw is the same as many small ones.
BY_ELEMENT = ("uniform", "normal", "binomial", "poisson")


def is_draw(update: Variable, state: Variable) -> bool:
    """Whether `update` is the state of a generator after one draw from `state`."""
    return (
        made_by(update, mrg_uniform, RandomFunction) and not update.index and update.owner.inputs[0] is state
    )


def draw(
    op: gof.Op, state: Variable, steps: Variable, shape: Sequence[Variable], arguments: Sequence[Variable]
) -> tuple[Variable, Variable]:
    """The generator's last state, and the numbers of `shape` for each step."""
    sizes = T.stack([T.cast(size, "int64") for size in (steps, *shape)])
    if isinstance(op, mrg_uniform):
        return tuple(DrawAhead(op.output_type.dtype, 1 + len(shape))(state, sizes))
    stacked = T.TensorType(op.outtype.dtype, (False,) * (1 + len(shape)))
    return tuple(RandomFunction(op.fn, stacked)(state, sizes, *arguments))
