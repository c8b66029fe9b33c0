"""Recognises an embedding lookup, `table[indices]`."""

from __future__ import annotations

from typing import NamedTuple

import theano.tensor as T
from theano import gof

from ..graphs import ALL, Variable, index_of, made_by, shuffled, with_pattern
from .projection import Path, plain_integers


class Lookup(NamedTuple):
    """A variable is `table[indices]`, and `path` leads from it to the matrix `table`."""

    table: Variable
    indices: Variable
    path: Path


def find_lookup(variable: Variable) -> Lookup | None:
    node = variable.owner
    if made_by(variable, T.subtensor.AdvancedSubtensor1):
        table, indices = node.inputs
        usable = table.ndim == 2 and indices.dtype != "uint64"
        return Lookup(table, indices, ((node, 0),)) if usable else None
    if not made_by(variable, T.Reshape, T.DimShuffle, T.Subtensor, T.Rebroadcast):
        return None
    below = find_lookup(node.inputs[0])
    if below is None or (indices := _rearranged(node, below.indices)) is None:
        return None
    return Lookup(below.table, with_pattern(indices, variable.broadcastable[:-1]), ((node, 0), *below.path))


def _rearranged(node: gof.Apply, indices: Variable) -> Variable | None:
    """What `node` does to the rows of a lookup, done to their `indices`; None if it touches the columns."""
    output = node.outputs[0]
    if output.ndim < 2:
        return None
    if made_by(output, T.DimShuffle):
        *order, last = node.op.new_order
        return shuffled(indices, order) if last == indices.ndim else None
    if made_by(output, T.Subtensor):
        *index, last = index_of(node)
        return indices[tuple(index)] if last == ALL else None
    if made_by(output, T.Reshape):
        # Only the reshape that gives flattened indices their shape back.
        if indices.ndim != 1 or not made_by(indices, T.Reshape, T.Flatten):
            return None
        integers, original = plain_integers(), indices.owner.inputs[0]
        return (
            original
            if integers.vector(node.inputs[1], output.ndim)[:-1] == integers.shape(original)
            else None
        )
    return indices
