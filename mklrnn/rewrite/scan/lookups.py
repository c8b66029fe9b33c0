"""Recognises an embedding lookup, `table[indices]`."""

from __future__ import annotations

from typing import NamedTuple

import theano.tensor as T
from theano import gof, scalar

from ..graphs import ALL, Variable, index_of, made_by, present_size, shuffled, with_pattern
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
    if not made_by(variable, T.Reshape, T.DimShuffle, T.Subtensor, T.Rebroadcast, scalar.Identity):
        return None
    below = find_lookup(node.inputs[0])
    if below is None or (indices := _rearranged(node, below)) is None:
        return None
    return Lookup(below.table, with_pattern(indices, variable.broadcastable[:-1]), ((node, 0), *below.path))


def _rearranged(node: gof.Apply, lookup: Lookup) -> Variable | None:
    """What `node` does to the rows of `lookup`, done to their indices; None if it touches the columns."""
    output, indices = node.outputs[0], lookup.indices
    if output.ndim < 2:
        return None
    if made_by(output, T.DimShuffle):
        *order, last = node.op.new_order
        return shuffled(indices, order) if last == indices.ndim else None
    if made_by(output, T.Subtensor):
        *index, last = index_of(node)
        return indices[tuple(index)] if last == ALL else None
    if made_by(output, T.Reshape):
        integers = plain_integers()
        *rows, width = integers.vector(node.inputs[1], output.ndim)
        if indices.ndim == 1 and made_by(indices, T.Reshape, T.Flatten):
            if rows == integers.shape(original := indices.owner.inputs[0]):  # flattened indices, restored
                return original
        keeps_columns = width in (integers.shape(node.inputs[0])[-1], present_size(lookup.table, 1))
        return indices.reshape(node.inputs[1][:-1], ndim=len(rows)) if keeps_columns else None
    return indices
