"""Reads the variables of a step into cell nodes, and collects the arguments that the cell needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import theano.tensor as T
from theano import scalar

from ..cell import nodes
from ..cell.layout import Check
from ..cell.nodes import Matrix, Operand
from ..cell.sizes import BATCH, STEPS, Size, Unknown
from .declined import Declined
from .graphs import Variable, constant_of, index_of, is_permutation, made_by, shuffled
from .integers import Integers
from .outside import Outside
from .rules import MIXES_ROWS, RULES, Axis, Value, span, volume
from .step import Kind, unknown_op

Result = TypeVar("Result")


class Reader:
    """Reads from the results of the step back to its inputs, given the batch axis of each state.

    Recurrent values must go into the cell. The others do if a rule can put them there; otherwise they are
    computed outside and become operands. A scan without a batch axis runs as a batch of one.
    """

    def __init__(self, outside: Outside, dtype: str, batch_axes: Mapping[Variable, Axis]) -> None:
        self.outside, self.step, self.dtype, self.batch_axes = outside, outside.step, dtype, batch_axes
        self.batched = any(axis is not None for axis in batch_axes.values())
        self.integers = Integers(self._dimension, lambda x: self._given(x, lambda: outside.once(x)))
        self.values: dict[tuple[Variable, Axis], Value] = {}
        self.arrays: dict[Operand, Variable] = {}
        self.given: dict[Any, tuple[Unknown, Variable]] = {}
        self.checks: dict[Check, None] = {}
        self._matrices: dict[Variable, Matrix] = {}
        self._failures: dict[tuple[Variable, Axis], Declined] = {}

        self.initial: dict[Variable, Operand] = {}
        for state, batch in batch_axes.items():
            if self.batched and batch is None:
                raise Declined(*MIXES_ROWS)
            array = self.step.loop.initial[state]
            operand, shape = self._operand(array.name or "the initial state", array, state, batch, "")
            self.initial[state] = operand
            self.values[state, batch] = Value(nodes.state(operand.name, operand.width), shape)

    def read(self, variable: Variable, batch: Axis) -> Value:
        if batch is not None and variable.broadcastable[batch]:
            batch = None
        key = (variable, batch)
        if key in self._failures:
            raise self._failures[key]
        if key not in self.values:
            try:
                self.values[key] = _fitted(self._read(variable, batch), variable, batch)
            except Declined as declined:
                self._failures[key] = declined
                raise
        return self.values[key]

    def attempt(self, action: Callable[[], Result]) -> Result | None:
        """The result of `action`; or None, with nothing left of what it read, if it is declined."""
        tables: list[dict[Any, Any]] = [self.values, self.arrays, self.given, self.checks, self._matrices]
        lengths = [len(table) for table in tables]
        try:
            return action()
        except Declined:
            for table, length in zip(tables, lengths, strict=True):
                while len(table) > length:
                    table.popitem()
            return None

    def require(self, left: Size, right: Size, message: str) -> None:
        """Check at run time what Theano would."""
        if left != right:
            self.checks[Check(left, right, "shapes do not fit in the scan: " + message)] = None

    def check_precision(self, variable: Variable) -> None:
        """Leave arithmetic in another dtype outside, where it is done as written, if it can be left."""
        as_states = (
            self.step.kind(variable) == Kind.RECURRENT and variable.dtype == next(iter(self.initial)).dtype
        )
        if variable.dtype != self.dtype and not as_states:
            raise Declined(f"the step mixes {variable.dtype} with {self.dtype}", "use one dtype throughout")

    def matrix(self, variable: Variable) -> Matrix:
        """An invariant matrix; a slice or a transpose is a block of the array that it comes from."""
        node = variable.owner
        if node and is_permutation(node):
            whole = self.matrix(node.inputs[0])
            return whole.T if node.op.new_order[0] == 1 else whole
        if made_by(variable, T.Subtensor) and node.inputs[0].ndim == 2:
            rows, columns = index_of(node)
            if rows.step is None and columns.step is None:
                whole = self.matrix(node.inputs[0])
                whole = whole.row_block(*span(self, whole.rows, rows))
                return whole.column_block(*span(self, whole.columns, columns))
        if variable not in self._matrices:
            array = self.outside.once(variable)
            name = self._unique(array.name or variable.name or "a weight matrix")
            operand = Operand(name, "mm", (Unknown(f"{name}.shape[0]"), Unknown(f"{name}.shape[1]")))
            self.arrays[operand] = T.cast(array, self.dtype)
            self._matrices[variable] = Matrix.of(operand)
        return self._matrices[variable]

    def _read(self, variable: Variable, batch: Axis) -> Value:
        kind = self.step.kind(variable)
        if kind == Kind.RECURRENT:
            if not variable.owner or (self.batched and batch is None):
                raise Declined(*MIXES_ROWS)
            return self._by_rule(variable, batch)
        if kind == Kind.INVARIANT:
            if all(variable.broadcastable) and isinstance(number := constant_of(variable), (int, float)):
                return Value(nodes.constant(number), (1,) * variable.ndim)
            inside = made_by(variable, T.DimShuffle, T.Rebroadcast, T.Alloc, scalar.Second) or (
                made_by(variable, T.Subtensor)
                and variable.owner.inputs[0].ndim == variable.ndim == 1
                and batch is None
            )
        elif variable in self.step.kept_outside:
            inside = False
        elif made_by(variable, T.Rebroadcast) and not variable.owner.inputs[0].owner:
            inside = False  # so that a mask declared broadcastable in the step is one number for each token
        else:  # a value that all rows share would be computed again for each
            inside = variable.owner and (batch is not None or not self.batched)
        value = self.attempt(lambda: self._by_rule(variable, batch)) if inside else None
        return value or self._from_outside(variable, batch)

    def _by_rule(self, variable: Variable, batch: Axis) -> Value:
        op = variable.owner.op
        if type(op) not in RULES:
            raise unknown_op(op)
        return RULES[type(op)](self, variable, batch)

    def _from_outside(self, variable: Variable, batch: Axis) -> Value:
        loop = self.step.loop
        if variable.dtype not in (*T.discrete_dtypes, *T.float_dtypes):
            raise Declined(f"the step computes in {variable.dtype}", "use float32 or float64 throughout")
        if not self.step.varies(variable):
            array, time, name = self.outside.once(variable), "", "a non-sequence"
        elif variable in loop.sequences:
            array, time, name = loop.sequences[variable], "t", "a sequence"
        else:
            array, time, name = self.outside.over_time(variable), "t", "a sequence"
        name = array.name or (variable.name or name).removesuffix("[t]")
        operand, shape = self._operand(name, array, variable, batch, time)
        return Value(nodes.read(operand), shape)

    def _operand(
        self, name: str, array: Variable, variable: Variable, batch: Axis, time: str
    ) -> tuple[Operand, tuple[Size, ...]]:
        """Make an operand of `array`, which holds `variable`; also return the shape of `variable`."""
        name, loop, first = self._unique(name), self.step.loop, len(time)
        shape = tuple(
            1 if unit else BATCH if axis == batch else Unknown(f"{name}.shape[{first + axis}]")
            for axis, unit in enumerate(variable.broadcastable)
        )
        # (letter, size, axis of the array)
        axes: list[tuple[str, Size, int | str]] = []
        if time:
            longer = variable in loop.sequences and variable not in loop.exact
            axes.append(("t", Unknown(f"{name}.shape[0]") if longer else STEPS, 0))
        if not self.batched and (time or variable in self.batch_axes):
            axes.append(("b", BATCH, "x"))
        axes += [("b" if i == batch else "c", size, first + i) for i, size in enumerate(shape) if size != 1]
        operand = Operand(name, "".join(axis[0] for axis in axes), tuple(axis[1] for axis in axes))
        array = T.addbroadcast(array, *(first + i for i, size in enumerate(shape) if size == 1))
        self.arrays[operand] = T.cast(shuffled(array, [axis[2] for axis in axes]), self.dtype)
        return operand, shape

    def _unique(self, name: str) -> str:
        taken = {operand.name for operand in self.arrays} | {"mask"}  # the schedule's array has that name
        candidates = (name if n == 1 else f"{name} ({n})" for n in range(1, len(taken) + 2))
        return next(candidate for candidate in candidates if candidate not in taken)

    def _dimension(self, variable: Variable, axis: int) -> Size:
        for batch in (None, *range(variable.ndim)):
            if (variable, batch) in self.values:
                return self.values[variable, batch].shape[axis]
        if variable in self._matrices:
            return self._matrices[variable].operand.shape[axis]
        return self._given((variable, axis), lambda: self.outside.once(variable).shape[axis])

    def _given(self, key: Any, compute: Callable[[], Variable]) -> Size:
        if key not in self.given:
            self.given[key] = Unknown(f"size {len(self.given)}"), T.as_tensor_variable(compute())
        return self.given[key][0]


def _fitted(value: Value, variable: Variable, batch: Axis) -> Value:
    """`value` as a single number if the type of `variable` says that it is one, and as a row otherwise."""
    shape = tuple(1 if unit else size for size, unit in zip(value.shape, variable.broadcastable, strict=True))
    columns = [shape[i] for i, unit in enumerate(variable.broadcastable) if i != batch and not unit]
    return Value(nodes.spread(value.node, volume(columns)) if columns else nodes.row_sum(value.node), shape)
