"""Shape and integer arithmetic in a Theano graph, read as `Size` formulas."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import theano
import theano.tensor as T
from theano import gof, scalar
from theano.tensor.opt import Assert, MakeVector

from ...cell.ir.sizes import Size, combine
from ..graphs import Variable, constant_of, made_by

_FORMULAS = {scalar.Add: "+", scalar.Sub: "-", scalar.Mul: "*", scalar.Minimum: "min", scalar.Maximum: "max"}
_TESTS = {
    scalar.LT: operator.lt,
    scalar.LE: operator.le,
    scalar.GT: operator.gt,
    scalar.GE: operator.ge,
    scalar.EQ: operator.eq,
    scalar.NEQ: operator.ne,
}
_UNCHANGED = (T.ScalarFromTensor, T.TensorFromScalar, T.DimShuffle, T.Rebroadcast)
_LONGEST = 32  # a longer vector is no shape


@dataclass(frozen=True)
class Integers:
    """`dimension(x, axis)` is the size of an axis, and `opaque(x)` names a scalar that has no formula.

    No size is `varying`.
    """

    dimension: Callable[[Variable, int], Size]
    opaque: Callable[[Variable], Size]
    varying: Container[Variable] = ()
    _found: dict[Variable, list[Size] | None] = field(default_factory=dict)

    def formula(self, variable: Variable) -> Size | None:
        """A scalar, if it is made of sizes."""
        entries = self._entries(variable)
        return entries[0] if entries else None

    def scalar(self, variable: Variable | int) -> Size:
        if isinstance(variable, int):
            return variable
        while made_by(variable, T.ScalarFromTensor, T.TensorFromScalar):
            variable = variable.owner.inputs[0]
        size = self.formula(variable)
        return self.opaque(variable) if size is None else size

    def vector(self, variable: Variable, length: int) -> list[Size]:
        entries = self._entries(variable)
        known = entries is not None and len(entries) == length
        return entries if entries is not None and known else [self.opaque(variable[i]) for i in range(length)]

    def shape(self, variable: Variable) -> list[Size]:
        return [1 if unit else self.dimension(variable, i) for i, unit in enumerate(variable.broadcastable)]

    def _entries(self, variable: Variable) -> list[Size] | None:
        """The entries of an integer scalar or vector, or None if they are not plain to see."""
        if variable not in self._found:
            self._found[variable] = self._worked_out(variable)
        return self._found[variable]

    def _worked_out(self, variable: Variable) -> list[Size] | None:
        if variable.type.dtype not in T.discrete_dtypes or getattr(variable.type, "ndim", 0) > 1:
            return None
        if variable in self.varying:
            return None
        if isinstance(variable, gof.Constant):
            data = np.ravel(variable.data)
            return [int(entry) for entry in data] if len(data) <= _LONGEST else None
        if not variable.owner:
            return None
        op, inputs = variable.owner.op, variable.owner.inputs
        if made_by(variable, *_UNCHANGED):
            return self._entries(inputs[0])
        if made_by(variable, Assert):
            holds = all(self._entries(condition) == [1] for condition in inputs[1:])
            return self._entries(inputs[0]) if holds else None
        if made_by(variable, T.Shape):
            entries = self._entries(inputs[0]) if inputs[0].ndim == 1 else None
            return self.shape(inputs[0]) if entries is None else [len(entries)]
        if made_by(variable, theano.compile.Shape_i):
            entries = self._entries(inputs[0]) if inputs[0].ndim == 1 else None
            return [self.shape(inputs[0])[op.i] if entries is None else len(entries)]
        if made_by(variable, MakeVector):
            return [self.scalar(x) for x in inputs]
        if made_by(variable, T.Join):
            parts = [self._entries(x) for x in inputs[1:]]
            return None if None in parts else [entry for part in parts for entry in part or ()]
        if made_by(variable, T.Subtensor):
            return self._indexed(variable.owner)
        if made_by(variable, T.Elemwise):
            return self._elementwise(variable)
        if (
            made_by(variable, T.elemwise.Prod)
            and variable.ndim == 0
            and (entries := self._entries(inputs[0]))
        ):
            return [functools.reduce(operator.mul, entries)]
        return None

    def _indexed(self, node: gof.Apply) -> list[Size] | None:
        entries = self._entries(node.inputs[0])
        if entries is None or len(node.op.idx_list) != 1:
            return None
        (entry,) = T.subtensor.get_idx_list(node.inputs, node.op.idx_list)
        parts = (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else (entry,)
        numbers: list[Any] = [None if part is None else self.scalar(part) for part in parts]
        if not all(number is None or isinstance(number, int) for number in numbers):
            return None
        if isinstance(entry, slice):
            return entries[slice(*numbers)]
        return [entries[numbers[0]]] if -len(entries) <= numbers[0] < len(entries) else None

    def _elementwise(self, variable: Variable) -> list[Size] | None:
        inputs = variable.owner.inputs
        if any(x.dtype not in T.discrete_dtypes for x in inputs):
            return None
        parts = [self._entries(x) if x.ndim else [self.scalar(x)] for x in inputs]
        length = max(len(part or ()) for part in parts)
        rows = [
            (part or []) * (length if x.broadcastable == (True,) else 1)
            for x, part in zip(inputs, parts, strict=True)
        ]
        if not length or any(len(row) != length for row in rows):
            return None
        results = [_apply(variable, args) for args in zip(*rows, strict=True)]
        return None if None in results else [result for result in results if result is not None]


def _apply(variable: Variable, args: tuple[Any, ...]) -> Size | None:
    kind = type(variable.owner.op.scalar_op)
    if kind in _TESTS:
        return int(_TESTS[kind](*args)) if all(isinstance(arg, int) for arg in args) else None
    if kind is scalar.Switch and isinstance(args[0], int):
        return args[1] if args[0] else args[2]
    if variable.dtype not in ("int32", "int64"):  # narrower arithmetic can wrap round
        return constant_of(variable)
    if kind in _FORMULAS:
        return functools.reduce(functools.partial(combine, _FORMULAS[kind]), args)
    if kind is scalar.IntDiv and isinstance(args[1], int) and args[1] > 0:
        return combine("//", *args)
    if kind is scalar.Mod and isinstance(args[1], int) and args[1] > 0:
        return args[0] - combine("//", *args) * args[1]
    if kind is scalar.Sqr:
        return args[0] * args[0]
    if kind is scalar.Neg:
        return combine("-", 0, args[0])
    return args[0] if kind in (scalar.Cast, scalar.Identity) else None
