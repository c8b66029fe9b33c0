"""Carries a zero of the cell's gradient through what was hoisted out of the step.

In `switch(mask, log(x), 0)`, the logarithm may be taken outside. Its gradient must still be 0 where the mask
is, even if x is 0 there. Theano's rewrites see to that, if the gradient comes out of a switch.
"""

from __future__ import annotations

from collections.abc import Sequence

import theano
import theano.tensor as T
from theano import scalar

from ...storage import Versioned
from ..graphs import Variable, made_by


class KeepZeros(Versioned, theano.compile.ViewOp):
    """The identity, which Theano's first rewrites remove."""

    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        (g,) = output_grads
        return [T.switch(T.neq(g, 0), g, 0)]


def keeping_zeros(array: Variable) -> Variable:
    source = array
    while made_by(source, T.DimShuffle, T.Rebroadcast, scalar.Cast):
        source = source.owner.inputs[0]
    return KeepZeros()(array) if array.dtype in T.float_dtypes and made_by(source, T.Elemwise) else array
