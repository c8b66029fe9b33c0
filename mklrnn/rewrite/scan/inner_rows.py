"""Moves what is done row by row around an inner scan into its step, where no row is padding.

Before the scan, that is `table[words[:length]]` or `x[:length]`, of which only the indices are then padded,
with their products and elementwise functions. After it, that is whatever leads to a score or to a sum.
"""

import functools
from collections.abc import Mapping
from dataclasses import replace

import theano.tensor as T
from theano import config, gof, scalar
from theano.scan_module.scan_utils import equal_computations

from ...cell.ir.sizes import Size
from ..graphs import (
    REVERSED,
    Variable,
    constant_of,
    index_along,
    like,
    made_by,
    present_size,
    reduced_axes,
    shuffled,
    with_pattern,
)
from .lookups import find_lookup
from .projection import plain_integers, way_to_weights
from .step import Step


class _NoRows(Exception):
    """An array cannot be computed a row at a time."""


class _Rows:
    """Writes arrays of `outer` for one step of an inner scan, and collects the inputs which that takes.

    `histories` has the result of the step for each output of the scan, of which the arrays may be functions.
    `later` has all that follows from those.
    """

    def __init__(self, step: Step, outer: Step, histories: Mapping[Variable, Variable]) -> None:
        self.sequences: dict[Variable, Variable] = {}
        self.invariants: dict[Variable, Variable] = {}
        self._step, self._outer, self._integers = step, outer, plain_integers()
        self._found = {(array, 1): x for array, x in histories.items()}
        self.later, self._scan_types = set(histories), {type(y.owner.op) for y in histories}
        for node in outer.nodes:
            if not self.later.isdisjoint(node.inputs):
                self.later.update(node.outputs)

    def row(self, array: Variable, order: int) -> Variable:
        """The row of `array[::order]`."""
        if (array, order) not in self._found:
            # One number for each row costs little to pad, and another scan's history is padded anyway.
            is_cheap = array.ndim == 1 or array.broadcastable[-1] or made_by(array, *self._scan_types)
            is_given = is_cheap and self.later and array not in self.later
            row = self._sequence(array, order) if is_given else self._computed(array, order, ())
            self._found[array, order] = with_pattern(row, array.broadcastable[1:])
        return self._found[array, order]

    def _computed(self, array: Variable, order: int, fold: tuple[Size, ...]) -> Variable:
        """With a `fold`, the first axis of `array` stands for two of those sizes, as within `tensordot`."""
        node, outer = array.owner, self._outer
        if node is None or not node.inputs or len(node.outputs) > 1 or array.broadcastable[0]:
            raise _NoRows
        source = node.inputs[0]

        def row(x: Variable) -> Variable:
            return self._computed(x, order, fold) if fold else self.row(x, order)

        if made_by(array, T.Elemwise):
            return node.op(*(self._invariant(x[0]) if x.broadcastable[0] else row(x) for x in node.inputs))
        if made_by(array, T.basic.Dot) and source.ndim == 2 and node.inputs[1] in outer.fixed:
            return T.dot(row(source), self._invariant(node.inputs[1]))
        if made_by(array, T.Rebroadcast):
            return row(source)
        if not fold and (row_of_table := self._looked_up(array, order)) is not None:
            return row_of_table
        if made_by(array, T.Reshape):
            return self._reshaped(node, order, fold)
        if fold:
            raise _NoRows
        if made_by(array, T.DimShuffle) and node.op.new_order[0] == 0:
            return shuffled(
                row(source), [axis if axis == "x" else axis - 1 for axis in node.op.new_order[1:]]
            )
        if made_by(array, T.Join) and (axis := constant_of(source)) and axis % array.ndim:
            return T.join(axis % array.ndim - 1, *map(row, node.inputs[1:]))
        if made_by(array, T.elemwise.Sum) and 0 not in (axes := reduced_axes(node)):
            return row(source).sum([axis - 1 for axis in axes], node.op.dtype, acc_dtype=node.op.acc_dtype)
        if made_by(array, T.Subtensor) and index_along(node, 0) == REVERSED:
            return self.row(source, -order)
        raise _NoRows

    def _looked_up(self, array: Variable, order: int) -> Variable | None:
        table = array.owner.inputs[0]
        if entry := self._cut(array):
            indices = T.arange(table.shape[0])[entry]
        elif made_by(array, T.subtensor.AdvancedSubtensor1):
            indices = array.owner.inputs[1]
        elif made_by(array, T.Reshape) and array.ndim == 3 and (lookup := find_lookup(array)):
            table, indices = lookup.table, lookup.indices
        else:
            return None
        if table not in self._outer.fixed or not (
            self._cut(indices) or self._step.steps in self._outer.varying
        ):
            return None
        return self._invariant(table)[self._sequence(indices, order)]

    def _reshaped(self, node: gof.Apply, order: int, fold: tuple[Size, ...]) -> Variable:
        source, (array,) = node.inputs[0], node.outputs
        stated, shape = self._integers.vector(node.inputs[1], array.ndim), self._integers.shape(source)
        if not fold and array.ndim == source.ndim + 1 and source.ndim in (1, 2):
            return self._computed(source, order, tuple(stated[:2]))
        if not fold and array.ndim == source.ndim == 2 and source.broadcastable[1]:  # a column, unfolded
            return self._computed(source, order, tuple(stated)).dimshuffle(0)
        is_folded = fold and source.ndim == array.ndim + 1 and tuple(shape[:2]) == fold
        if is_folded and (stated[0] in (fold[0] * fold[1], fold[1] * fold[0]) or stated[1:] == shape[2:]):
            return self.row(source, order)
        raise _NoRows

    def _cut(self, array: Variable) -> slice | None:
        """The slice that makes `array`, if its end changes with the outer step."""
        entry = index_along(array.owner, 0) if made_by(array, T.Subtensor) else None
        return entry if isinstance(entry, slice) and entry.stop in self._outer.varying else None

    def _sequence(self, array: Variable, order: int) -> Variable:
        if array in self.later or array.broadcastable[0]:
            raise _NoRows
        array = array[::-1] if order < 0 else array
        known = {**self._step.sequences, **self.sequences}
        x = next((x for x, other in known.items() if equal_computations([array], [other])), None)
        if x is None:
            x = T.TensorType(array.dtype, array.broadcastable[1:])()
        self.sequences[x] = array
        return x

    def _invariant(self, array: Variable) -> Variable:
        if not self.later.isdisjoint([array, *getattr(array.owner, "inputs", ())]):
            raise _NoRows
        self.invariants[x := array.type(array.name)] = array
        return x

    def added_to(self, step: Step) -> Step:
        return replace(
            step,
            sequences={**step.sequences, **self.sequences},
            invariants={**step.invariants, **self.invariants},
        )


def sink_lookups(step: Step, outer: Step) -> Step:
    """With no sequence that is made of lookups alone."""
    for x, array in step.sequences.items():
        rows = _Rows(step, outer, {})
        try:
            row = like(rows.row(array, 1), x)
        except _NoRows:
            continue
        others = {other: own for other, own in step.sequences.items() if other is not x}
        step = rows.added_to(replace(step, sequences=others)).replacing({x: row})
    return step


def with_reader(
    step: Step, histories: Mapping[Variable, Variable], outer: Step, node: gof.Apply
) -> tuple[Step, int, list[Variable]] | None:
    """The step with one more result, for a `node` of `outer` that narrows what it reads of the histories.
    With it come the order of that result's rows, and the arrays that must have as many."""
    if not made_by(y := node.outputs[0], T.elemwise.Sum, T.basic.Dot, T.Reshape):
        return None
    if y.dtype not in T.float_dtypes or y.dtype != (x := node.inputs[0]).dtype:
        return None
    is_sum = made_by(y, T.elemwise.Sum) and not _may_be_log_sum_exp(x)
    is_total = (is_sum and reduced_axes(node) == [0]) or (made_by(y, T.basic.Dot) and x.ndim == 1)
    if not (is_total or (is_sum and y.ndim and 0 not in reduced_axes(node)) or _is_score(y)):
        return None
    dtype = "float64" if config.warn_float64 == "ignore" else y.dtype  # Theano adds up in float64
    for order in (1, -1):
        rows = _Rows(step, outer, histories)
        if y not in rows.later:
            break
        try:
            if is_total:
                row = T.cast(functools.reduce(T.mul, (rows.row(x, order) for x in node.inputs)), dtype)
            else:
                row = rows.row(y, order)
        except _NoRows:
            continue
        summed = step.summed | {len(step.results)} if is_total else step.summed
        step = replace(rows.added_to(step), results=[*step.results, row], summed=summed)
        return step, order, list(rows.sequences.values())
    return None


def _may_be_log_sum_exp(x: Variable) -> bool:
    """Theano stabilises that, if it sees the whole of it."""
    while made_by(x, T.DimShuffle):
        x = x.owner.inputs[0]
    return made_by(x, scalar.Exp)


def _is_score(y: Variable) -> bool:
    """Whether it is a product with one column."""
    product = y.owner.inputs[0] if made_by(y, T.Reshape) else y
    if not made_by(product, T.basic.Dot) or not y.ndim:
        return False
    node, position = way_to_weights(product.owner)[-1] if product.ndim == 2 else (product.owner, 1)
    weights = node.inputs[position]
    return weights.ndim == 1 or weights.broadcastable[1] or present_size(weights, 1) == 1
