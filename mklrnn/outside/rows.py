"""The gradient of an embedding, which is zeros with some rows added, and the updates that need only those."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import theano
import theano.tensor as T
from theano import gof, scalar
from theano.tensor.elemwise import Elemwise, Sum
from theano.tensor.subtensor import AdvancedIncSubtensor1

from .abi import IndexOptions, RowsOptions
from .indexing import has_routine
from .native import Native, NewOp, Variable, all_real, applied, are_indices, recast, swap_ops


class NativeAlloc(Native, T.Alloc):
    routine = "rows.h:full"


class NativeAdvancedIncSubtensor1(Native, AdvancedIncSubtensor1):
    routine = "indexing.h:write_at"

    def options(self, node: gof.Apply) -> IndexOptions:
        adds = not self.set_instead_of_inc
        return IndexOptions(indexed_axes=1, adds=adds, in_place=self.inplace, keeps_order=True)


class SumRows(NewOp):
    """(length, width, rows, indices, ...) -> (sums, places): the rows of the gradient that were used."""

    __props__ = ()
    routine = "rows.h:sum_rows"

    def make_node(self, *inputs: Variable) -> gof.Apply:
        return gof.Apply(self, list(inputs), [T.matrix(dtype=inputs[2].dtype), T.lvector()])

    def perform(
        self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]], params: Any = None
    ) -> None:
        length, width, *terms = inputs
        table, touched = np.zeros((length, width), node.outputs[0].dtype), []
        for rows, indices in zip(terms[::2], terms[1::2], strict=True):
            np.add.at(table, indices, rows)
            touched += np.arange(length)[indices].tolist()
        places = np.array(list(dict.fromkeys(touched)), "int64")
        storage[0][0], storage[1][0] = table[places], places


class AddRows(NewOp):
    """(table, rows, places, length, rest) -> table + sign * (`rows` at their places, and `rest` elsewhere)"""

    __props__ = ("sign", "inplace")
    routine = "rows.h:add_rows"

    def __init__(self, sign: int, inplace: bool = False) -> None:
        self.sign, self.inplace = sign, inplace
        self.destroy_map = {0: [0]} if inplace else {}

    def make_node(self, *inputs: Variable) -> gof.Apply:
        return gof.Apply(self, list(inputs), [inputs[0].type()])

    def options(self, node: gof.Apply) -> RowsOptions:
        return RowsOptions(in_place=self.inplace, sign=self.sign)

    def reusable(self, node: gof.Apply) -> Mapping[int, Sequence[int]]:
        return {0: [0]}

    def overwriting(self, inputs: Mapping[int, int]) -> gof.Op:
        return AddRows(self.sign, True)

    def perform(
        self, node: gof.Apply, inputs: Sequence[Any], storage: Sequence[list[Any]], params: Any = None
    ) -> None:
        table, rows, places, length, rest = inputs
        if table.shape != (shape := (int(length), rows.shape[1])):
            raise ValueError(f"a table of shape {table.shape} has a gradient of shape {shape}")
        change = np.full_like(table, rest.item())
        change[places] = rows
        storage[0][0] = np.add(table, self.sign * change, out=table if self.inplace else None)


def _writes_rows(node: gof.Apply | None) -> bool:
    if node is None or type(node.op) is not AdvancedIncSubtensor1:
        return False
    table, rows, indices = node.inputs
    plain = table.broadcastable == rows.broadcastable == (False, False)
    return plain and all_real([table, rows]) and are_indices([indices])


def _fills(node: gof.Apply | None) -> bool:
    return node is not None and type(node.op) is T.Alloc and all(node.inputs[0].broadcastable)


def is_zeros(x: Variable) -> bool:
    return _fills(x.owner) and T.extract_constant(x.owner.inputs[0], only_process_constants=True) == 0


def _native_op(node: gof.Apply) -> gof.Op | None:
    if _fills(node) and all_real(node.outputs) and are_indices(node.inputs[1:]):
        return NativeAlloc()
    is_ours = type(node.op) is AdvancedIncSubtensor1 and has_routine(node, 2)
    return recast(node.op, NativeAdvancedIncSubtensor1) if is_ours else None


def copy_into_zeros(fgraph: gof.FunctionGraph) -> None:
    """The gradient of a slice is added to zeros. A copy takes half the time."""

    def setting(node: gof.Apply) -> gof.Op | None:
        adds = type(node.op) is T.IncSubtensor and not (node.op.set_instead_of_inc or node.op.inplace)
        is_plain = adds and all_real(node.inputs[:2]) and is_zeros(node.inputs[0])
        return T.IncSubtensor(node.op.idx_list, set_instead_of_inc=True) if is_plain else None

    swap_ops(fgraph, setting)


def native_rows(fgraph: gof.FunctionGraph) -> None:
    swap_ops(fgraph, _native_op)


class _Sparse(NamedTuple):
    """A table with these rows at some places. All its other numbers are `rest`, or 0 if that is None."""

    rows: Variable
    rest: Variable | None


def _read_gradient(x: Variable) -> list[Variable] | None:
    """The inputs of `SumRows`, if x is zeros with rows added."""
    terms: list[Variable] = []
    while _writes_rows(x.owner) and not x.owner.op.set_instead_of_inc and (not terms or len(x.clients) == 1):
        x, rows, indices = x.owner.inputs
        terms = [rows, indices, *terms]
    if not terms or not is_zeros(x):
        return None
    _, length, width = x.owner.inputs
    return [length, width, *terms]


def _is_number(x: Variable) -> bool:
    return all(getattr(x, "broadcastable", [False]))


def _mapped(op: Elemwise, operands: Sequence[_Sparse], zero: Variable) -> _Sparse:
    rows = op(*(x.rows for x in operands))
    if type(op.scalar_op) in (scalar.Sqr, scalar.Abs) and operands[0].rest is None:
        return _Sparse(rows, None)
    return _Sparse(rows, op(*(zero if x.rest is None else x.rest for x in operands)))


def _sign_of_update(node: gof.Apply, table: Variable) -> int | None:
    """1 for `table + change`, -1 for `table - change`, and None for anything else."""
    # A table that is computed, such as Adam's decayed mean, is best served in the same pass.
    if table.owner or len(node.inputs) != 2:
        return None
    if type(node.op.scalar_op) is scalar.Add:
        return 1
    return -1 if type(node.op.scalar_op) is scalar.Sub and node.inputs[0] is table else None


def _replacements(order: Sequence[gof.Apply], gradient: Variable, terms: Sequence[Variable]) -> list[Any]:
    """For the readers of a gradient, if none of them needs the whole table."""
    length = terms[0]
    sums, places = SumRows()(*terms)
    zero = T.constant(np.zeros((1, 1), gradient.dtype))
    sparse = {gradient: _Sparse(sums, None)}
    pairs = []
    for node in order:
        if sparse.keys().isdisjoint(node.inputs):
            continue
        op, result = node.op, node.outputs[0]
        tables = [x for x in node.inputs if x not in sparse and not _is_number(x)]
        if type(op) is Sum and result.ndim == 0 and sparse[node.inputs[0]].rest is None:
            pairs.append((result, op(sparse[node.inputs[0]].rows)))
        elif type(op) is not Elemwise or len(node.outputs) > 1 or op.inplace_pattern:
            return []
        elif not tables:
            sparse[result] = _mapped(op, [sparse.get(x) or _Sparse(x, x) for x in node.inputs], zero)
        else:
            sign = _sign_of_update(node, tables[0])
            if sign is None or any(x.type != gradient.type for x in node.inputs):
                return []
            (change,) = (sparse[x] for x in node.inputs if x in sparse)
            rest = zero if change.rest is None else change.rest
            (updated,) = applied(AddRows(sign), [tables[0], change.rows, places, length, rest], [result])
            pairs.append((result, updated))
    is_returned = any(reader == "output" for x in sparse for reader, _ in x.clients)
    return [] if is_returned else pairs


def update_used_rows(fgraph: gof.FunctionGraph) -> None:
    """`table - f(gradient)` becomes f on the rows that were used, and on one zero that stands for the rest.

    So any rate or clipping is covered, and if f(0) is not 0, as with a rate of NaN, the whole table changes.
    """
    for node in reversed(fgraph.toposort()):
        if node in fgraph.apply_nodes and (terms := _read_gradient(node.outputs[0])):
            with theano.change_flags(compute_test_value="off"):
                pairs = _replacements(fgraph.toposort(), node.outputs[0], terms)
            fgraph.replace_all(pairs[::-1], reason="mklrnn")
