"""Moves `table[words[:length]]` into the step of an inner scan, so that only the indices are ever padded.

`dot(x[:length], W)` is such a lookup too, in `dot(x, W)`, which all the outer steps then share.
"""

from __future__ import annotations

from dataclasses import replace

import theano.tensor as T
from theano import gof
from theano.gradient import disconnected_grad

from ..graphs import REVERSED, Variable, index_along, like, made_by, substitute
from .projection import find_projections
from .step import Step


def sink_lookups(step: Step, outer: Step) -> Step:
    """Products with weights and elementwise functions of such a lookup go with it."""
    sequences, invariants, new = {}, dict(step.invariants), {}

    def is_cut(indices: Variable) -> bool:
        entry = index_along(indices.owner, 0) if made_by(indices, T.Subtensor) else None
        return step.steps in outer.varying or (isinstance(entry, slice) and entry.stop in outer.varying)

    def invariant(array: Variable) -> Variable:
        invariants[x := array.type(array.name)] = array
        return x

    def row(array: Variable, order: int) -> Variable | None:
        inputs = array.owner.inputs if array.owner else []
        is_lookup = made_by(array, T.subtensor.AdvancedSubtensor1) and inputs[0] in outer.fixed
        if lookup := inputs if is_lookup and is_cut(inputs[1]) else _as_lookup(array, outer):
            table, indices = lookup
            sequences[index := T.scalar(dtype=indices.dtype)] = indices[::-1] if order < 0 else indices
            return invariant(table)[index]
        if made_by(array, T.Subtensor) and index_along(array.owner, 0) == REVERSED:
            return row(inputs[0], -order)
        if made_by(array, T.basic.Dot) and inputs[0].ndim == 2 and inputs[1] in outer.fixed:
            left = row(inputs[0], order)
            return None if left is None else T.dot(left, invariant(inputs[1]))
        if made_by(array, T.Elemwise) and len(array.owner.outputs) == 1 and not array.broadcastable[0]:
            args = [invariant(x[0]) if x.broadcastable[0] else row(x, order) for x in inputs]
            return None if any(x is None for x in args) else array.owner.op(*args)
        return None

    for x, array in step.sequences.items():
        before = dict(sequences), dict(invariants)
        if (value := row(array, 1)) is None:
            sequences, invariants = before[0] | {x: array}, before[1]
        else:
            new[x] = like(value, x)
    return replace(step, sequences=sequences, invariants=invariants).replacing(new)


def _as_lookup(array: Variable, outer: Step) -> tuple[Variable, Variable] | None:
    """The table and the indices, if `array` is a changing slice of an invariant, or a projection of one."""
    join, projections = find_projections(array)
    part, backwards = array, False
    if projections and not join and projections[0].time_axis == 0 and projections[0].unfolding is None:
        part, backwards = projections[0].source, projections[0].reversed
    if made_by(part, T.DimShuffle) and list(part.owner.op.new_order) == list(
        range(part.owner.inputs[0].ndim)
    ):
        part = part.owner.inputs[0]  # as `tensordot` leaves it
    while made_by(part, T.Subtensor) and index_along(part.owner, 0) == REVERSED:
        part, backwards = part.owner.inputs[0], not backwards
    entry = index_along(part.owner, 0) if made_by(part, T.Subtensor) else None
    if not isinstance(entry, slice) or entry.stop not in outer.varying:
        return None
    whole = part.owner.inputs[0]
    table = substitute(array, {part: like(whole, part)})
    if whole not in outer.fixed or not set(outer.moving).isdisjoint(gof.graph.inputs([table])):
        return None
    if projections and whole.dtype in T.float_dtypes:  # a NaN in a row that no step takes has no gradient
        finite = T.switch(T.isnan(whole) | T.isinf(whole), 0, whole)
        clean = substitute(array, {part: like(finite, part)})
        table = clean + disconnected_grad(table - clean)
    places = T.arange(whole.shape[0])
    return table, places[::-1][entry][::-1] if backwards else places[entry]
