"""An argument of a cell that is in no memory: its numbers are drawn as the steps need them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .primitives.base import Array

Draw = Callable[[Any], list[Array]]


class Source(np.ndarray[Any, Any]):
    """Has the shape and the dtype of all the numbers, with the time in front, and none of their values."""

    draw: Draw
    for_the_loop: tuple[Array, int, int]  # the last fields of a `Source` of kernel/runtime/loop/plan.h

    def next_steps(self, steps: int) -> Array:
        return self.draw(steps)[0].reshape(steps, *self.shape[1:])


def source(
    shape: Sequence[int], dtype: str, state: Array, draw: Draw, mrg_draws: int | None = None
) -> Source:
    """`draw(steps)` gives a list of one vector, and moves `state` on in place. To set `state` back is to
    draw the same again. With `mrg_draws`, a step is so many of MRG's draws, which the time loop makes."""
    made = Source(shape, dtype, bytes(8), strides=[0] * len(shape))
    made.draw, made.for_the_loop = draw, (state, id(draw) if mrg_draws is None else 0, mrg_draws or 0)
    return made
