"""Theano's scalar ops. They have the formulas that a cell has for them, but integers stay integers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import theano.tensor as T
from theano import gof, scalar

from ....rewrite.read.rules.functions import ARITHMETIC, COMPARISONS
from ..graph import Graph, Value
from ..pointwise import formula
from ..refusal import Unsupported
from ..translator import Rule, Translator, dtype_of

_LOGIC = {scalar.AND: "And", scalar.OR: "Or", scalar.XOR: "Xor", scalar.Invert: "Not"}
_ROUNDING = (scalar.Floor, scalar.Ceil, scalar.Trunc, scalar.RoundHalfToEven, scalar.RoundHalfAwayFromZero)


def _arctan2(g: Graph, y: Value, x: Value) -> Value:
    angle = g.where(y, formula(g, ARITHMETIC[scalar.ArcTan], y / x), 0)
    return g.where(x < 0, g.where(y < 0, angle - np.pi, angle + np.pi), angle)


_FOR_INTEGERS: Mapping[type, Callable[..., Value]] = {
    scalar.IntDiv: lambda g, a, b: a // b,
    scalar.Mod: lambda g, a, b: g.op("Mod", a, b),
    scalar.Pow: lambda g, a, b: g.op("Pow", a, b),
}
_FOR_REALS: Mapping[type, Callable[..., Value]] = {
    scalar.ArcTan2: _arctan2,
    scalar.RoundHalfToEven: lambda g, x: g.op("Round", x),
}


def apply(g: Graph, op: Any, args: Sequence[Value], dtypes: Sequence[str]) -> list[Value]:
    if not isinstance(op, scalar.Composite) or type(op) in ARITHMETIC:
        return [g.cast(_function(g, op, args, dtypes[0]), dtypes[0])]
    values = dict(zip(op.inputs, args, strict=True))

    def value(x: Any) -> Value:
        return values[x] if x in values else g.constant(x.data, dtype_of(x))

    for node in gof.graph.io_toposort(op.inputs, op.outputs):
        results = apply(g, node.op, [value(x) for x in node.inputs], [dtype_of(y) for y in node.outputs])
        values.update(zip(node.outputs, results, strict=True))
    return [value(y) for y in op.outputs]


def _function(g: Graph, op: Any, args: Sequence[Value], dtype: str) -> Value:
    kind = type(op)
    if kind in (scalar.Cast, scalar.Identity) or (kind in _ROUNDING and args[0].dtype in T.discrete_dtypes):
        return args[0]
    if kind is scalar.Second:
        return g.expand(args[1], g.shape(args[0]))
    if kind in _LOGIC:
        name = _LOGIC[kind] if dtype == "bool" else f"Bitwise{_LOGIC[kind]}"
        first, *rest = (g.cast(x, "bool" if dtype == "bool" else "int64") for x in args)
        return functools.reduce(functools.partial(g.op, name), rest, first) if rest else g.op(name, first)
    if kind in COMPARISONS:
        dtype = scalar.upcast(*(x.dtype for x in args))
    # Runtimes have every operator in these types. A narrower integer wraps round when it is cast back.
    working = {"float16": "float32", "float32": "float32", "float64": "float64"}.get(dtype, "int64")
    if kind is scalar.Switch:
        return g.where(args[0], *(g.cast(x, working) for x in args[1:]))
    args = [g.cast(x, working) for x in args]
    if special := (_FOR_INTEGERS if working == "int64" else _FOR_REALS).get(kind):
        return special(g, *args)
    if kind is scalar.IsInf and working == "int64":
        return args[0] < args[0]
    if (function := ARITHMETIC.get(kind) or COMPARISONS.get(kind)) is None:
        raise Unsupported(f"ONNX has no {op}")
    return formula(g, function, *args)


def _elemwise(t: Translator, node: gof.Apply, *args: Value) -> list[Value]:
    g, op = t.g, getattr(node.op, "scalar_op", node.op)
    # A constant of one element is a number, to which a formula can fit itself.
    bare = [x if x.data is None or x.data.size != 1 else g.constant(x.data.reshape(())) for x in args]
    spreads = isinstance(op, (scalar.Composite, scalar.Second)) or all(x.data is not None for x in args)
    return apply(g, op, args if spreads else bare, [dtype_of(y) for y in node.outputs])


RULES: dict[type, Rule] = {T.Elemwise: _elemwise, scalar.ScalarOp: _elemwise}
