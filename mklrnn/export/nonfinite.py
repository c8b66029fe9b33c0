"""Gives the results of an LSTM, GRU or RNN node the NaNs and infinities that the cell would have.

A runtime's node turns a NaN into a number, and multiplies an infinity by the zeros that fill its matrices,
which finite stand-ins prevent. If a number is not finite, the cell's own step is applied to the node's
states, at all tokens at once. That shows the first NaN of each sequence, which the next product spreads to
every unit. Only the signs of the weights bear on this, so only they are stored again.
"""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from . import reduce
from .graph import Value
from .operators import Operator, Visits
from .scope import CellScope

_INFINITY = 1e30  # its stand-in, which saturates any gate
_FROM_INFINITY = 1e20  # what weights may leave of that
_TINY = 1e-10  # a weight with which no finite sum overflows
_SIGNS_PER_BYTE = 5

# Given a scope and the states before each token, the states after it.
Step = Callable[[CellScope, Sequence[Value]], list[Value]]


class Results(NamedTuple):
    h: Value  # gathered
    last_c: list[Value]  # if it is needed
    heeds_lengths: Value  # whether the node stopped each sequence at its end
    is_finite: Value  # whether all that it read and wrote is


def run(
    scope: CellScope, visits: Visits, operator: Operator, firsts: Sequence[Value], step: Step, needs_c: bool
) -> Results:
    g, x, (h0, *c0) = scope.g, operator.x, firsts
    weights = [w for w in (operator.w, operator.r, operator.b) if w.data is None]
    is_finite = g.all_finite(x, *firsts, *weights)
    finite_x = _without_nonfinite(x, operator.w, is_finite)
    finite_h0 = _without_nonfinite(h0, operator.r, is_finite)
    padded, (last_h, *last_c) = visits.run(operator._replace(x=finite_x), [finite_h0, *c0], needs_c)
    last_c = last_c if needs_c else []
    heeds_lengths = ~g.any(abs(last_h - visits.held(finite_h0, visits.cropped(padded))[2]) > 0)
    is_ordinary = is_finite if operator.is_bounded else is_finite & g.all_finite(padded, *last_c)

    def as_they_are() -> list[Value]:
        return [visits.cropped(padded), *last_c]

    def restored() -> list[Value]:
        sums = sum((reduce.total(y, [0, 2]) for y in firsts), reduce.total(x, [0, 2]))
        had_infinity = g.unsqueeze(~g.is_finite(sums), [1])
        results = [g.where(had_infinity & (abs(y) > _FROM_INFINITY), y * math.inf, y) for y in as_they_are()]
        signs = functools.partial(step, _with_signs(scope, ~is_ordinary))
        marks = _marks(visits, signs, firsts, results[0], operator.is_bounded)
        return [g.where(g.is_finite(mark), y, mark) for y, mark in zip(results, marks, strict=False)]

    h, *last_c = g.either(is_ordinary, [3] * (1 + len(last_c)), as_they_are, restored)
    return Results(h, last_c, heeds_lengths, is_ordinary)


def _marks(
    visits: Visits, step: Callable[..., list[Value]], firsts: Sequence[Value], h: Value, is_bounded: bool
) -> list[Value]:
    """A gathered h and any last c whose NaNs and infinities are right, and whose other numbers are not."""
    g, (h0, *c0) = h.graph, firsts
    h_before = visits.held(h0, h)[0]
    states = [visits.gathered(y) for y in step([h_before, *(g.expand(c, g.shape(h)) for c in c0)])]
    if c0 and not is_bounded:  # once c is infinite, it stays so or becomes a NaN
        c = c0[0] + g.op("CumSum", g.where(g.is_finite(states[1]), 0, states[1]), g.integer(0))
        states = [visits.gathered(y) for y in step([h_before, visits.held(c0[0], c)[0]])]
    nans = reduce.total(g.cast(g.is_nan(states[0]), "float32"), [2])
    is_after_a_nan = g.unsqueeze(g.op("CumSum", nans, g.integer(0), exclusive=1) > 0, [2])
    new_h, *new_c = (g.where(is_after_a_nan, math.nan, y) for y in states)
    return [new_h, *(visits.held(c0[0], y)[2] for y in new_c)]


def _without_nonfinite(x: Value, matrix: Value, is_finite: Value) -> Value:
    """`x`, with stand-ins if `matrix` has zeros."""
    if matrix.data is None or matrix.data.all():
        return x
    g = x.graph
    stand_ins = functools.partial(g.op, "Clip", x, -_INFINITY, _INFINITY)
    return g.either(is_finite, [3], lambda: [x], lambda: [g.where(g.is_nan(x), 0, stand_ins())])[0]


def _with_signs(scope: CellScope, true: Value) -> CellScope:
    """With tiny numbers of the same sign for constant weights. `true` keeps a runtime from folding them."""
    g, other = scope.g, copy.copy(scope)
    digits = np.array(list(itertools.product((-1, 0, 1), repeat=_SIGNS_PER_BYTE)))
    table = g.constant(digits * _TINY, "float32") * g.cast(true, "float32")

    def signs(data: np.ndarray) -> Value:
        flat = (np.sign(data) + 1).astype("uint8").reshape(-1)
        groups = np.pad(flat, (0, -data.size % _SIGNS_PER_BYTE)).reshape(-1, _SIGNS_PER_BYTE)
        codes = g.constant(np.ravel_multi_index(tuple(groups.T), (3,) * _SIGNS_PER_BYTE), "uint8")
        unpacked = g.op("Gather", table, g.converted(codes, "int32"))
        return g.reshape(g.cut(g.reshape(unpacked, [-1]), 0, 0, data.size), data.shape)

    other.arrays = {
        operand: signs(x.data) if operand.axes == "mm" and x.data is not None else x
        for operand, x in scope.arrays.items()
    }
    return other
