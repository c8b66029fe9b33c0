"""Gates that are interleaved, as in z[:, k::4] or z.reshape((batch, -1, 4))[:, :, k].

A cell takes only columns that are side by side, so such an index is moved up to the weights and inputs.
"""

from __future__ import annotations

from typing import Any

import theano.tensor as T

from .graphs import ALL, Variable, constant_of, made_by, with_pattern
from .step import Kind, Step


def index_moved_up(step: Step, variable: Variable, entry: Any) -> Variable | None:
    """`variable[..., entry]` with the index applied to values that are not recurrent, if that can be done."""
    moved: dict[Variable, Variable | None] = {}

    def index(x: Variable) -> Variable | None:
        if x not in moved:
            moved[x] = move(x)
        return moved[x]

    def move(x: Variable) -> Variable | None:
        before = (ALL,) * (x.ndim - 1)
        if x.broadcastable[-1] and x is not variable:
            return x if isinstance(entry, slice) else x.dimshuffle(list(range(x.ndim - 1)))
        if step.kind(x) != Kind.RECURRENT:
            return x[(*before, entry)]
        if made_by(x, T.Elemwise):
            args = [index(arg) for arg in x.owner.inputs]
            return None if any(arg is None for arg in args) else x.owner.op(*args)
        if made_by(x, T.basic.Dot) and isinstance(entry, slice):
            left, right = x.owner.inputs
            return T.dot(left, right[:, entry]) if right.ndim == 2 and not step.varies(right) else None
        if made_by(x, T.Reshape) and isinstance(entry, int):
            flat, shape = x.owner.inputs
            gates = constant_of(shape[x.ndim - 1])
            if flat.ndim == x.ndim - 1 and gates is not None and -gates <= entry < gates:
                result = index_moved_up(step, flat, slice(entry % gates, None, gates))
                return None if result is None else with_pattern(result, x.broadcastable[:-1])
        return None

    return index(variable)
