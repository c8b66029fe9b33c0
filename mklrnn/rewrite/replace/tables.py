"""Runs a cell on the distinct rows that a lookup takes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import theano.tensor as T

from ...cell.ir.layout import Layout
from ...cell.ir.nodes import Node, Operand
from ...cell.ir.sizes import BATCH, STEPS, TOKENS, Unknown
from ...cell.passes.tables import Tabulated, lookups_in, products_of, tabulate
from ...ops.distinct import Distinct
from ...ops.recurrence import Application, Recurrence
from ..graphs import Variable, shuffled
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


class _Lookup(NamedTuple):
    """Each of `tables` is a value of the cell, with the array of which `indices` name its rows. Those have
    the leading axes of `operand`."""

    operand: Operand
    indices: Variable
    tables: dict[Node, Variable]


def run_by_table(call: Application) -> list[Variable] | None:
    """The outputs of `call` without the rows that it looks up, or None if it looks up none."""
    results = None
    for lookup in list(_lookups(call)) if _is_wanted.get() and not call.layout.cell.until else ():
        if new := _run_by_table(call, lookup):
            results, call = new, new[0].owner.op.call(new[0].owner.inputs)
    return results


def _lookups(call: Application) -> Iterator[_Lookup]:
    cell = call.layout.cell
    for x in cell.nodes:
        is_sequence = x.operand and x.operand.axes == "tbc" and x.is_float
        if is_sequence and (lookup := find_lookup(call.arrays[x.detail])):
            operand = Operand(x.detail.name, "tb", x.detail.shape[:2])
            yield _Lookup(operand, lookup.indices, {x: lookup.table})
            break
    for operand, takes in lookups_in(cell).items():
        if cell.schedule == "starts" or any(products_of(cell, x) for x in takes):
            yield _Lookup(operand, call.arrays[operand], {x: call.arrays[x.args[0].detail] for x in takes})


def _run_by_table(call: Application, lookup: _Lookup) -> list[Variable] | None:
    cell, sizes, operand, taken = call.layout.cell, call.sizes(), lookup.operand, lookup.indices
    name = cell.fresh_prefix("the keys of ") + operand.name
    if (length := operand.shape[0]) != cell.extent:
        taken, length = taken[: sizes[STEPS]], Unknown(f"{name}.shape[0]")
    keys = Operand(name, operand.axes, (length, *operand.shape[1:]), "int64")
    if not cell.keys and not keys.row_shape and not any(x.args[1].shape for x in lookup.tables if x.args):
        cell = replace(cell, keys=keys)
    indices, places = Distinct()(taken)
    more = {keys: places}
    for x, table in lookup.tables.items():
        split, rows = tabulate(cell, x, keys), table[indices]
        if (products := _products(call, split, rows)) is None:
            return None
        cell = split.reader
        for made, array in zip([split.table, *split.products], [rows, *products], strict=True):
            if made in cell.operands:
                more[made] = array if cell.keys == keys else _with_round_length(array)
    return call.run(cell, more)


def _products(call: Application, split: Tabulated, rows: Variable) -> list[Variable] | None:
    if not split.products:
        return []
    real = call.layout.operands[0].dtype  # which the first array gives
    operands = sorted(split.maker.operands, key=lambda operand: operand.dtype != real)
    layout = Layout(split.maker, tuple(operands), title=call.layout.title, rare=call.layout.rare)
    if not {STEPS, BATCH, TOKENS}.isdisjoint(layout.row_unknowns):
        return None  # in the maker they mean something else
    layout = replace(layout, given=tuple(u for u in layout.unknowns if u not in layout.sources))
    arrays, sizes = {**call.arrays, split.rows: T.shape_padleft(rows)}, call.sizes()
    inputs = [arrays[operand] for operand in layout.operands] + [sizes[u] for u in layout.given]
    products = Recurrence(layout)(*inputs, return_list=True)
    return [shuffled(T.addbroadcast(array, 0), range(1, array.ndim)) for array in products]


def _with_round_length(table: Variable) -> Variable:
    """Padded with zeros to a power of 2, since each length of an axis within a step needs a plan."""
    count, *rest = (table.shape[axis] for axis in range(table.ndim))
    powers = T.constant(2 ** np.arange(63, dtype="int64"))
    room = powers[T.lt(powers, count).sum()]
    return T.concatenate([table, T.zeros([room - count, *rest], table.dtype)])
