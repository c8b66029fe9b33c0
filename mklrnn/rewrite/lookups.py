"""Recognises an embedding lookup, `table[indices]`, and runs a cell on the distinct rows that it takes."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import theano.tensor as T
from theano import gof

from ..cell.layout import Layout
from ..cell.passes.tables import tabulate
from ..cell.sizes import BATCH, STEPS
from ..ops.distinct import Distinct
from ..ops.recurrence import Call, Recurrence
from .graphs import ALL, Variable, index_of, made_by, shuffled, with_pattern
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


def run_by_table(call: Call) -> list[Variable] | None:
    """The outputs of `call` without the sequence that it looks up, or None if it has no such sequence."""
    for sequence, array in call.arrays.items():
        if sequence.axes != "tbc" or (lookup := find_lookup(array)) is None:
            continue
        split = tabulate(call.layout.cell, sequence)
        layout = Layout(split.maker, tuple(split.maker.operands), title=call.layout.title)
        if STEPS in layout.row_unknowns or BATCH in layout.row_unknowns:
            continue  # in the maker they mean something else
        sizes = call.sizes()
        taken = lookup.indices if sequence.shape[0] == STEPS else lookup.indices[: sizes[STEPS]]
        indices, keys = Distinct()(taken)
        table = lookup.table[indices]
        assert split.reader.keys is not None
        more = {split.reader.keys: keys, split.table: table}
        if split.products:
            layout = replace(layout, given=tuple(u for u in layout.unknowns if u not in layout.sources))
            arrays = {**call.arrays, split.rows: table.dimshuffle("x", 0, 1)}
            inputs = [arrays[operand] for operand in layout.operands] + [sizes[u] for u in layout.given]
            products = Recurrence(layout)(*inputs, return_list=True)
            for operand, product in zip(split.products, products, strict=True):
                more[operand] = T.addbroadcast(product, 0).dimshuffle(1, 2)
        return call.run(split.reader, more)
    return None
