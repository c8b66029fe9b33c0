"""Whether two steps of a scan are the same formula, written in different ways.

Theano 0.7 and 0.8 add the terms of a gradient in another order than 1.0.5, and move signs across sums. So a
gradient scan that they stored does not look like the one that `T.grad` makes today, and would not be fused.

Both steps are evaluated on random vectors modulo a large prime. Arithmetic keeps its meaning, a linear Op is
a random matrix, and any other Op a random function. Formulas that do not follow from one another by algebra
alone then differ, but for a chance of the order of 2**-50.
"""

import functools
import itertools
import random
from fractions import Fraction
from typing import Any

import numpy as np
import theano.tensor as T
from theano import gof, scalar

_PRIME = 2**61 - 1
_SIZE = 4


def _draw(key: object, *shape: int) -> np.ndarray:
    source = random.Random(repr(key))
    return np.array([source.randrange(_PRIME) for _ in range(np.prod(shape))], object).reshape(shape)


def _inverse(value: np.ndarray) -> np.ndarray:
    return np.array([pow(x, _PRIME - 2, _PRIME) for x in value], object)


def _unknown(key: object, *values: np.ndarray) -> np.ndarray:
    return _draw((key, [value.tolist() for value in values]), _SIZE)


_ALGEBRA: dict[type, Any] = {
    scalar.Add: lambda *terms: sum(terms),
    scalar.Sub: lambda a, b: a - b,
    scalar.Neg: lambda a: -a,
    scalar.Mul: lambda *factors: functools.reduce(np.multiply, factors),
    scalar.Sqr: lambda a: a * a,
    scalar.TrueDiv: lambda a, b: a * _inverse(b),
    scalar.Identity: lambda a: a,
    scalar.Abs: lambda a: _unknown("abs", a),
    scalar.Sgn: lambda a: a * _inverse(_unknown("abs", a)),
    scalar.Second: lambda like, a: a * _unknown("second", like),
    scalar.Switch: lambda condition, a, b: b + (a - b) * _unknown("switch", condition),
}


def _restores_axes_of_one(node: gof.Apply) -> bool:
    """Old gradients sum over axes of length one, and put them back."""
    summed = node.inputs[0].owner if isinstance(node.op, T.DimShuffle) else None
    if summed is None or type(summed.op) is not T.elemwise.Sum or summed.op.axis is None:
        return False
    x, kept = summed.inputs[0], itertools.count()
    order = tuple("x" if axis in summed.op.axis else next(kept) for axis in range(x.ndim))
    return node.op.new_order == order and node.outputs[0].type == x.type


class _Evaluation:
    def __init__(self) -> None:
        self._ops: list[Any] = []

    def outputs(self, scan: Any) -> list[list[int]]:
        values = {x: _draw(("input", i), _SIZE) for i, x in enumerate(scan.inputs)}
        for x in gof.graph.inputs(scan.outputs, scan.inputs):
            if x not in values:
                values[x] = self._constant(x)
        for node in gof.graph.io_toposort(scan.inputs, scan.outputs):
            if _restores_axes_of_one(node):
                values[node.outputs[0]] = values[node.inputs[0].owner.inputs[0]]
                continue
            for output in node.outputs:
                values[output] = self._apply(node, output, [values[x] for x in node.inputs]) % _PRIME
        return [values[x].tolist() for x in scan.outputs]

    def _constant(self, x: gof.Constant) -> np.ndarray:
        if getattr(x.type, "dtype", "") in T.float_dtypes + T.integer_dtypes and np.size(x.data) == 1:
            if np.isfinite(x.data).all():
                exact = Fraction(np.asarray(x.data).item())
                residue = exact.numerator * pow(exact.denominator, -1, _PRIME) % _PRIME
                return np.full(_SIZE, residue, object)
        return _draw(("constant", find_or_append(self._ops, x.signature())), _SIZE)

    def _apply(self, node: gof.Apply, output: gof.Variable, values: list[np.ndarray]) -> np.ndarray:
        op = node.op
        real = getattr(output.type, "dtype", "") in T.float_dtypes
        if isinstance(op, T.Elemwise):
            kind = type(op.scalar_op)
            if real and kind in _ALGEBRA:
                return _ALGEBRA[kind](*values)
            if real and kind is scalar.Cast:
                return values[0]
            # The result of a comparison was an int8, and is now a bool.
            if issubclass(kind, scalar.LogicalComparison | scalar.AND | scalar.OR):
                return _unknown(kind.__name__, *values)
        # An Op is linear only among arguments that broadcast alike.
        patterns = [getattr(x.type, "broadcastable", ()) for x in node.inputs]
        key = find_or_append(self._ops, op), output.index, patterns

        def mapped(position: int, indices: list[np.ndarray]) -> np.ndarray:
            matrix = _draw((key, position, [x.tolist() for x in indices]), _SIZE, _SIZE)
            return matrix.dot(values[position])

        if real and type(op) in (T.DimShuffle, T.elemwise.Sum, T.Subtensor):
            return mapped(0, values[1:])
        if real and type(op) is T.IncSubtensor:
            return mapped(0, values[2:]) + mapped(1, values[2:])
        if real and type(op) is T.basic.Dot:
            return mapped(0, []) * mapped(1, [])
        return _unknown(key, *values)


def same_step(first: Any, second: Any) -> bool:
    """For two Scan Ops. Their results may still differ by rounding."""

    def outline(scan: Any) -> tuple[Any, ...]:
        ignored = ("mode", "profile", "allow_gc", "strict")
        info = {name: value for name, value in scan.info.items() if name not in ignored}
        return info, [x.type for x in scan.inputs], [x.type for x in scan.outputs]

    evaluation = _Evaluation()
    return outline(first) == outline(second) and evaluation.outputs(first) == evaluation.outputs(second)


def find_or_append(known: list[Any], op: Any) -> int:
    """The index of `op`, which is appended if it is new. A gradient scan that an old Theano stored counts as
    any other with the same step."""
    for index, other in enumerate(known):
        is_old = any(getattr(each, "old_gradient", False) for each in (op, other))
        if type(op) is type(other) and (op == other or (is_old and same_step(op, other))):
            return index
    known.append(op)
    return len(known) - 1
