"""Runs a cell on the distinct rows that a lookup takes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace

import theano.tensor as T

from ...cell.ir.layout import Layout
from ...cell.ir.sizes import BATCH, STEPS
from ...cell.passes.tables import tabulate
from ...ops.distinct import Distinct
from ...ops.recurrence import Application, Recurrence
from ..graphs import Variable
from ..scan.lookups import find_lookup

_is_wanted = ContextVar("is_wanted", default=True)


@contextlib.contextmanager
def without_tables() -> Iterator[None]:
    """For an export, since ONNX's operators multiply their input themselves."""
    token = _is_wanted.set(False)
    try:
        yield
    finally:
        _is_wanted.reset(token)


def is_for_export() -> bool:
    return not _is_wanted.get()


def run_by_table(call: Application) -> list[Variable] | None:
    """The outputs of `call` without the sequence that it looks up, or None if it has no such sequence."""
    for sequence, array in call.arrays.items() if _is_wanted.get() else ():
        if sequence.axes != "tbc" or not sequence.is_float or call.layout.cell.until:
            continue
        if (lookup := find_lookup(array)) is None:
            continue
        split = tabulate(call.layout.cell, sequence)
        real = call.layout.operands[0].dtype  # which the first array gives
        operands = sorted(split.maker.operands, key=lambda operand: operand.dtype != real)
        layout = Layout(split.maker, tuple(operands), title=call.layout.title, rare=call.layout.rare)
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
